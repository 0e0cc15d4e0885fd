"""Ways to find the phantom's lesion: Table 1's, and other readings of the paper's network."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from vqseg.imaging.speckle_filters import l2_mean_filter, mean_filter, median_filter
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.pipeline.segment import segment
from vqseg.prototypes.estimators.lvq import L2LVQ, L2LVQClassifier
from vqseg.prototypes.kernels.nearest import nearest_with_distances
from vqseg.theory import windows

_TRAINING_WINDOWS = 16_384


class Scene:
    """One phantom, and what the methods need of it."""

    def __init__(self, seed: int) -> None:
        phantom = lesion_phantom(seed)
        self.seed, self.image, self.lesion = seed, phantom.image, phantom.truth.array == 2

    @cached_property
    def windows(self) -> np.ndarray:
        """One for each pixel."""
        return windows(self.image, most=self.lesion.size)

    @cached_property
    def training(self) -> tuple[np.ndarray, np.ndarray]:
        """Random windows, and whether each is centred in the lesion."""
        chosen = np.random.default_rng(self.seed).choice(self.lesion.size, _TRAINING_WINDOWS, False)
        return self.windows[chosen], self.lesion.ravel()[chosen]


class Detection(NamedTuple):
    """Each pixel's score, and the method's own decision. A filter makes none."""

    scores: np.ndarray
    decision: np.ndarray | None = None


def score_by_filter(scene: Scene, by: Callable[[np.ndarray], np.ndarray]) -> Detection:
    """In whole grey levels, as the paper's thresholds are."""
    return Detection(np.rint(by(scene.image.array), dtype=np.float32))


def score_by_preset(scene: Scene, name: str) -> Detection:
    """With its defaults. Classes are numbered from the darkest; all others count as lesion."""
    result = segment(scene.image, name)
    return Detection(-result.probabilities.stack[0][0], result.labels.array > 1)


def score_unsupervised(scene: Scene, count: int = 2, **options: Any) -> Detection:
    """The brighter half of the prototypes count as lesion."""
    network = L2LVQ(count, random_state=scene.seed, **options).fit(scene.training[0])
    powers = network.prototypes_**network.order
    samples = scene.windows**network.order
    dark, bright = (
        nearest_with_distances(samples, half)[1]
        for half in np.split(powers[np.argsort(powers.sum(axis=1))], [count // 2])
    )
    return Detection(dark - bright, dark > bright)


def score_supervised(scene: Scene, per_class: int = 1, unseen: bool = False) -> Detection:
    """LVQ1 with the classes equally likely, trained on this phantom's truth or on another's."""
    samples, targets = (Scene(scene.seed + 1) if unseen else scene).training
    network = L2LVQClassifier(per_class, random_state=scene.seed)
    network.fit(samples, targets, sample_weight=1 / np.bincount(targets)[targets.astype(int)])
    margins = network.decision_function(scene.windows)
    return Detection(margins, margins > 0)


Method = Callable[[Scene], Detection]
BASELINE, NETWORK, BEST = "L2 mean 7×7", "L2 LVQ", "Preset ultrasound"
TABLE: dict[str, Method] = {
    "Image thresholding": partial(score_by_filter, by=np.asarray),
    "Median 7×7": partial(score_by_filter, by=median_filter),
    "Arithmetic mean 7×7": partial(score_by_filter, by=mean_filter),
    BASELINE: partial(score_by_filter, by=l2_mean_filter),
    NETWORK: partial(score_by_preset, name="l2lvq"),
    "Supervised L2 LVQ": score_supervised,
    "Ordinary LVQ": partial(score_unsupervised, order=1),
    BEST: partial(score_by_preset, name="ultrasound"),
}
_online = partial(score_unsupervised, method="online")
READINGS: dict[str, Method] = {
    "Constant step of 0.01": partial(_online, schedule="constant", step=0.01),
    "Constant step of 0.001": partial(_online, schedule="constant", step=0.001),
    "Step 1/t": partial(_online, schedule="1/t"),
    "Step 1/n": _online,
    "Step 1/n, with a shrinking neighbourhood": partial(_online, neighbourhood=1),
    "The stationary codebook (eq. 6)": partial(score_unsupervised, method="batch"),
    "4 neurons, the brighter 2 for the lesion": partial(_online, count=4),
    "8 neurons, the brighter 4 for the lesion": partial(_online, count=8),
    "Supervised, 2 neurons": score_supervised,
    "Supervised, 8 neurons": partial(score_supervised, per_class=4),
}
# Far more neurons than the paper has. These show what memorising an image gains.
MEMORISING: dict[str, Method] = {
    "Supervised, 256 neurons, on the phantom that trained them": partial(
        score_supervised, per_class=128
    ),
    "Supervised, 256 neurons, on another phantom": partial(
        score_supervised, per_class=128, unseen=True
    ),
}
