"""Tell an image's contrast from its signals in the brain's structures.

Multinomial logistic regression, fitted to simulated heads. The signals are taken relative to the
white matter nearby, so that a bias field hardly matters.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import softmax

from vqseg.imaging.filters import block_means, gaussian
from vqseg.imaging.morphology import erode
from vqseg.presets.brain.extraction import Signal
from vqseg.presets.brain.labeller import Posteriors
from vqseg.presets.brain.networks import shipped_model
from vqseg.presets.brain.structure_names import CEREBRAL_WHITE

CONTRASTS = ("T1w", "T2w", "PDw", "FLAIR", "CT")

_GROUPS = {
    "ventricles": (4,),
    "cortex": (3,),
    "medial temporal lobe": (17, 18),
    "caudate": (11,),
    "putamen": (12,),
    "white matter and lesions": (2, 78),
}
_QUANTILES = (0.25, 0.5, 0.85)
FEATURES = (
    *(f"{name}, quantile {quantile}" for name in _GROUPS for quantile in _QUANTILES),
    *("spread", "ventricles over white matter", "bone over white matter"),
)
_BLOCK, _NEARBY = 4, 1.5  # white matter is averaged in blocks of cells, and over so many blocks
_PURE = 0.8  # of a structure's highest posterior
_LEAST_SPREAD = 0.005  # of white matter's signal


def classify_contrast(signal: Signal, posteriors: Posteriors) -> dict[str, float]:
    """Give the posterior of each of ``CONTRASTS``. The structures may come from another channel."""
    features = contrast_features(signal.on(posteriors.cells), posteriors.of)
    arrays = shipped_model("contrasts").arrays
    found = softmax(arrays["prototypes"] @ features + arrays["offsets"])
    return dict(zip(CONTRASTS, found.tolist(), strict=True))


def contrast_features(
    image: np.ndarray, fraction_of: Callable[[Iterable[int]], np.ndarray]
) -> np.ndarray:
    """Compute the ``FEATURES`` of an image of 2 mm cells, in which air and all unseen is 0."""
    is_shown = erode(image > 0, 1)  # a stripped scan's outermost cells are partly blank
    white = fraction_of([CEREBRAL_WHITE]) ** 2 * is_shown
    sums, weights = (gaussian(block_means(v, _BLOCK), _NEARBY) for v in (white * image, white))
    overall = sums.sum() / (weights.sum() + 1e-30) + 1e-30
    nearby = (sums + 1e-3 * overall) / (weights + 1e-3)

    def relative_signals(fraction: np.ndarray) -> np.ndarray:
        fraction = fraction * is_shown
        cells = np.unravel_index(np.flatnonzero(fraction > _PURE * fraction.max()), image.shape)
        ratios = image[cells] / nearby[tuple(index // _BLOCK for index in cells)]
        return np.quantile(ratios, _QUANTILES) - 1 if len(ratios) else np.zeros(len(_QUANTILES))

    levels = np.array([relative_signals(fraction_of(g)) for g in _GROUPS.values()])
    fluid = levels[0, np.abs(levels[0]).argmax()]  # narrow ventricles are seldom pure
    spread = abs(fluid) / 2 + np.abs(levels[1:, 1]).mean() + _LEAST_SPREAD
    scaled = np.arcsinh(3 * levels.ravel() / spread)
    bone = np.log1p(np.quantile(image[::2, ::2, ::2], 0.97) / overall)
    return np.array([*scaled, np.log(spread), np.tanh(fluid), bone])
