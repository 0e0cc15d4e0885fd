"""Apply prototypes of absolute grey levels only to a scan on their scale."""

from collections.abc import Callable, Sequence

import numpy as np

from vqseg.core.errors import GreyScaleError
from vqseg.imaging.filters import box_mean

# One grey level of a byte, as programs store it: in bytes, in 16 bits in two ways, and from 0 to 1.
_STEPS = (1.0, 257.0, 256.0, 1 / 255)
_SAMPLES, _LEAST_SAMPLES = 1 << 13, 225
_WINDOW = 9  # samples across, to average speckle out
_LEAST_ECHO = 0.1  # with less that is not black, a scan says too little about its scale
_BEYOND = 1.2  # in amplitude: how far past the last prototype a scan of one class may lie
_GAIN = 1.45  # in amplitude; scans of one study seldom differ by more in all their levels
_FAR_BRIGHTER, _FAR_DARKER = 2.5, 30

Power = Callable[[np.ndarray], np.ndarray]


def model_gain(
    frames: Sequence[np.ndarray],
    inside: np.ndarray | None,
    greys: np.ndarray,
    power: Power,
    name: str,
    *,
    is_quantizer: bool = False,
) -> float:
    """Find the factor that puts the grey levels of a model's classes on the scale of ``frames``.

    It is 1, unless the scan is an image in bytes that was only stored in another type. A scan on
    any other scale, where nearly all would fall to one class, is refused. ``power`` gives the
    echo's power at grey levels of the model's scale. The classes of a quantizer divide up the
    levels of its own scan, so a scan whose levels all lie well above them is refused too.
    """
    stride = int(np.ceil((frames[0].size / _SAMPLES) ** (1 / frames[0].ndim)))
    some = (slice(None, None, stride),) * frames[0].ndim
    values = np.array([frame[some] for frame in frames], np.float32)
    within = np.full(values.shape, True if inside is None else inside[some])
    counted = within & (values != 0)  # black is black on any scale
    least = max(_LEAST_SAMPLES, _LEAST_ECHO * np.count_nonzero(within))
    if len(greys) < 2 or np.count_nonzero(counted) < least:
        return 1.0
    classes = np.sort(np.sqrt(power(greys)))

    def amplitudes(gain: float, window: int) -> np.ndarray:
        with np.errstate(over="ignore"):
            powers = np.minimum(power(values / np.float32(gain)), 1e30) * counted
        means = np.array([box_mean(frame, window) for frame in powers])
        if inside is not None:
            np.divide(means, box_mean(within[0], window), out=means, where=counted)
        return np.sqrt(np.maximum(means[counted], 0))

    def suits(gain: float) -> bool:
        # An image that fills the range of the model's bytes may be as dark as it likes.
        fills_bytes = greys.max() < 256 and values.max() > 127 * gain and _is_bytes(values / gain)
        if not _reaches(amplitudes(gain, _WINDOW), classes, fills_bytes):
            return False
        return not (is_quantizer and _is_amplified(amplitudes(gain, _WINDOW // 2), classes))

    if suits(1.0):
        return 1.0
    own = [step for step in _STEPS if _is_bytes(values[counted] / step)][:1]
    for gain in (step / theirs for step in own for theirs in _STEPS):
        if suits(gain):
            return gain
    raise GreyScaleError(
        f"{name} is on another grey scale than the model, and most of it would get the wrong "
        f"class: its typical level is {np.median(values[counted]):.3g}, and the model's classes "
        f"lie from {greys.min():.3g} to {greys.max():.3g}. Rescale it, or fit a model to it."
    )


def _is_bytes(values: np.ndarray) -> bool:
    whole = np.rint(values)
    return bool(whole.min() >= 0 and 1 < whole.max() < 256 and np.abs(values - whole).max() < 0.01)


def _reaches(amplitudes: np.ndarray, classes: np.ndarray, may_be_dark: bool) -> bool:
    """Whether local ``amplitudes`` can be on the scale of the ascending ``classes``."""
    low, typical, high = np.sort(amplitudes)[[len(amplitudes) // 20, len(amplitudes) // 2, -1]]
    is_all_brightest, is_all_darkest = low > classes[-2:].mean(), high < classes[:2].mean()
    return not (
        typical > classes[-1] * (_BEYOND if is_all_brightest else _FAR_BRIGHTER)
        or (is_all_darkest and not may_be_dark and typical < classes[0] / _BEYOND)
        or high < classes[-1] / _FAR_DARKER
    )


def _is_amplified(amplitudes: np.ndarray, classes: np.ndarray) -> bool:
    """Whether as many levels, by Lloyd's algorithm, each lie well above their class."""
    roots, count = np.sqrt(amplitudes), len(classes)
    low, high = np.quantile(roots, [0.02, 0.98])
    levels = np.linspace(low, high, count)
    for _ in range(10):
        cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, roots)
        sizes = np.bincount(cells, minlength=count)
        np.divide(np.bincount(cells, roots, count), sizes, out=levels, where=sizes > 0)
    return bool((np.square(levels) > _GAIN * classes).all())
