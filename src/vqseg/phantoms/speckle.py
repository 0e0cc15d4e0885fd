"""Simulated speckle images with known regions."""

from collections.abc import Sequence

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels
from vqseg.imaging.filters import gaussian
from vqseg.phantoms.phantom import Phantom

CONTRASTS = {"bright": 10 * np.log10(1.66), "dark": -10 * np.log10(1.66), "none": 0.0}  # dB
OUTLINES = ("disc", "ellipse", "lobed", "square")
DISPLAYS = ("envelope", "log", "signal-dependent")
RAYLEIGH_SCALE = 12.1  # of the background's envelope, in grey levels
PIXEL_MM = 40 / 256
Blur = float | Sequence[float]


def speckle(amplitude: np.ndarray, rng: np.random.Generator, blur: Blur = (2.0, 3.0)) -> np.ndarray:
    """Simulate the envelope of complex Gaussian scatterers under a Gaussian point-spread function.

    Where ``amplitude`` is constant the result is Rayleigh with σ = ``amplitude``, up to the
    borders. ``blur`` is in pixels: one value, or one for each axis. The last of two values serves
    both lateral axes of a volume.
    """
    widths = np.atleast_1d(blur)
    widths = np.pad(widths, (0, amplitude.ndim - len(widths)), mode="edge")
    margins = [int(3 * width) + 1 for width in widths]
    padding = [(margin, margin) for margin in margins]
    padded = np.pad(amplitude.astype(np.float32), padding, mode="edge")
    parts = [
        gaussian(padded * rng.standard_normal(padded.shape, np.float32), widths) for _ in range(2)
    ]
    impulse = np.pad(np.ones((1,) * amplitude.ndim), padding)
    gain = np.linalg.norm(gaussian(impulse, widths))
    return np.hypot(*parts)[tuple(slice(m, -m) for m in margins)] / gain


def lesion_phantom(
    seed: int = 0,
    *,
    contrast: str | float = "bright",
    outline: str = "disc",
    shape: Sequence[int] = (256, 256),
    radius: float | None = None,
    blur: Blur = (2.0, 3.0),
    display: str = "envelope",
) -> Phantom:
    """Simulate a central lesion (truth 2) in uniform tissue (truth 1).

    The defaults match the first rows of Table 1 in the L2 LVQ paper: 4 cm of tissue, and a disc of
    2 cm with 1.66 times its power.

    Parameters
    ----------
    seed
        Of the speckle.
    contrast
        "bright" (+2.2 dB), "dark" (−2.2 dB), "none", or the lesion's relative power in dB.
    outline
        "disc", "ellipse", "lobed" or "square".
    shape
        Two lengths, or three for a volume.
    radius
        In pixels; a quarter of the shortest side if not given.
    blur, display
        See ``region_phantom``.

    Returns
    -------
    Phantom
        A still or a volume, with 6.4 pixels to the millimetre.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> lesion_phantom(contrast="dark", shape=(64, 64)).truth.array[32, [4, 32]].tolist()
    [1, 2]
    """
    if isinstance(contrast, str):
        _check_choice("contrast", contrast, tuple(CONTRASTS))
        contrast = CONTRASTS[contrast]
    inside = _measure_from_centre(outline, shape) <= (min(shape) / 4 if radius is None else radius)
    truth = 1 + (inside & (contrast != 0)).astype(np.uint8)
    return region_phantom(truth, [0, contrast], seed, blur=blur, display=display)


def region_phantom(
    truth: np.ndarray,
    decibels: Sequence[float],
    seed: int = 0,
    *,
    blur: Blur = (2.0, 3.0),
    display: str = "envelope",
) -> Phantom:
    """Simulate speckle over any map of regions.

    Parameters
    ----------
    truth
        The regions, numbered from 1, in 2-D or 3-D.
    decibels
        Each region's power, in order.
    seed
        Of the speckle.
    blur
        The point-spread function's σ in pixels: axial (down the rows), then lateral.
    display
        "envelope": Rayleigh, with σ = 12.1 at 0 dB. "log": 50 dB of the envelope in 256 grey
        levels, as on a scanner's screen. "signal-dependent": x = m + √m·n, with m = 80 at 0 dB
        and n Gaussian with σ = 2, correlated by ``blur``.

    Returns
    -------
    Phantom
        In whole grey levels, with 6.4 pixels to the millimetre.

    References
    ----------
    .. [1] R. F. Wagner, S. W. Smith, J. M. Sandrik and H. Lopez, "Statistics of speckle in
       ultrasound B-scans", IEEE Transactions on Sonics and Ultrasonics 30(3), 156-163, 1983.

    Examples
    --------
    >>> halves = np.repeat([[1, 2]], 64, axis=0).repeat(64, axis=1)
    >>> grey = region_phantom(halves, [0, 20]).image.array
    >>> bool(grey[:, 64:].mean() > 5 * grey[:, :64].mean())
    True
    """
    _check_choice("display", display, DISPLAYS)
    rng = np.random.default_rng(seed)
    amplitude = (10 ** (np.asarray(decibels) / 20))[truth - 1]
    if display == "envelope":
        grey = RAYLEIGH_SCALE * speckle(amplitude, rng, blur)
    elif display == "log":
        level = 20 * np.log10(np.maximum(speckle(amplitude, rng, blur), 1e-6))
        grey = np.minimum(140 + level * 255 / 50, 255)
    else:
        # Gaussian noise with the grain of the speckle: the same quantiles as its power.
        from scipy.special import ndtri

        power = speckle(np.ones(truth.shape), rng, blur).astype(float) ** 2 / 2
        grey = 80 * amplitude + np.sqrt(80 * amplitude) * 2 * -ndtri(np.exp(-power))
    grey = np.rint(np.maximum(grey, 0))
    grey = grey.astype(np.min_scalar_type(int(grey.max())))
    return Phantom(
        Image.from_array(grey, spacing=PIXEL_MM), Labels.from_array(truth, spacing=PIXEL_MM)
    )


def _measure_from_centre(outline: str, shape: Sequence[int]) -> np.ndarray:
    """Compute a distance from the centre, whose level lines have the shape ``outline``."""
    _check_choice("outline", outline, OUTLINES)
    offsets = np.stack(np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in shape), indexing="ij"))
    if outline == "square":
        return np.abs(offsets).max(axis=0)
    if outline == "ellipse":
        offsets[0] *= 1.4
        offsets[-1] /= 1.4
    distance = np.linalg.norm(offsets, axis=0)
    if outline == "lobed":
        distance /= 1 + 0.2 * np.cos(5 * np.arctan2(offsets[0], offsets[-1]))
    return distance


def _check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"Found the {option} {value!r}; expected one of {', '.join(choices)}.")
