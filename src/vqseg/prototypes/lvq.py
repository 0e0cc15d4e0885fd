"""The L2 learning vector quantizer: competitive learning on squares.

Everything here holds weights raised to the order of the mean: squares for L2, and the values
themselves for ordinary LVQ. ``to_power`` and ``from_power`` convert.

References
----------
C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image processing
based on signal-adaptive filters and self-organizing neural networks", IEEE Transactions on Image
Processing 3(1), 65-77, 1994. Equation numbers are that paper's.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vqseg.prototypes import lloyd
from vqseg.prototypes.kernels import competitive
from vqseg.prototypes.kernels.compiler import buffer, read_only
from vqseg.prototypes.kernels.nearest import nearest_with_distances

Schedule = Literal["constant", "1/t", "1/n"]
SCHEDULES = {
    "constant": competitive.CONSTANT,
    "1/t": competitive.INVERSE_TIME,
    "1/n": competitive.INVERSE_COUNT,
}


def to_power(values: np.ndarray, order: float) -> np.ndarray:
    return values if order == 1 else values**order


def from_power(values: np.ndarray, order: float) -> np.ndarray:
    return values if order == 1 else values ** (1 / order)


@dataclass
class Learner:
    """The state of online learning, and its rules.

    Attributes
    ----------
    weights
        (prototypes, features), raised to ``order``.
    schedule, step
        α is ``step``; ``step``/t at the t-th sample; or ``step``/n at a prototype's n-th update.
    radius, shrink_time
        Prototypes lie on a chain. Those within ``radius`` of the winner learn too (eq. 3); the
        radius falls evenly to 0 over the first ``shrink_time`` samples.
    classes
        Each prototype's class, for supervised learning.
    counts, time
        Each prototype's updates, and the samples seen, so far.
    """

    weights: np.ndarray
    order: float = 2
    schedule: Schedule = "1/n"
    step: float = 1.0
    radius: int = 0
    shrink_time: int = 0
    classes: np.ndarray | None = None
    counts: np.ndarray | None = None
    time: int = 0

    def learn(
        self,
        samples: np.ndarray,
        visits: np.ndarray | None = None,
        sample_weights: np.ndarray | None = None,
        targets: np.ndarray | None = None,
    ) -> None:
        """Present ``samples[visits]`` (by default all, in order), in the input's own units.

        With ``targets``, a winner of the right class is rewarded and any other punished (LVQ1).
        """
        count, features = self.weights.shape
        if samples.shape[1] != features:
            raise ValueError(f"Found {samples.shape[1]} features; expected {features}.")
        dtype = np.float64 if samples.dtype == np.float64 else np.float32
        samples = np.ascontiguousarray(samples, dtype)
        if self.order != 2:  # the kernel squares as it goes
            samples = to_power(samples, self.order).astype(dtype, copy=False)
        visits = np.arange(len(samples)) if visits is None else visits
        padded = _pad_weights(self.weights, samples.dtype)
        self.counts = np.zeros(count) if self.counts is None else np.array(self.counts, float)
        competitive.learn(
            read_only(samples), _as_vector(visits, np.int64), self.order == 2,
            _as_vector(sample_weights, np.float64), _as_vector(targets, np.int64),
            _as_vector(self.classes, np.int64), padded, self.counts, int(self.time),
            SCHEDULES[self.schedule], float(self.step), int(self.radius), int(self.shrink_time),
            -np.inf if self.order == 1 else 0.0,
        )  # fmt: skip
        self.weights = padded[:count, :features].astype(float)
        self.time += len(visits)


def fit_lvq1(
    samples: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
    *,
    prototypes_per_class: int = 4,
    order: float = 2,
    step: float = 0.01,
    presentations: int | None = None,
    sample_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Quantise each class, then reward and punish with a step that falls evenly to 0.

    Returns the weights, raised to ``order``, and each one's class index.
    """
    parts, classes = [], []
    for target in np.unique(targets if sample_weights is None else targets[sample_weights > 0]):
        rows = np.flatnonzero(targets == target)
        own = None if sample_weights is None else sample_weights[rows]
        rows, own = lloyd.subsample(rows, own, 512 * prototypes_per_class, rng)
        parts.append(lloyd.quantise(to_power(samples[rows], order), prototypes_per_class, own, rng))
        classes += [target] * len(parts[-1])
    learner = Learner(np.concatenate(parts), order, "constant", classes=np.array(classes))
    # LVQ1 drifts if it runs long: a few hundred samples for each prototype is the usual rule.
    presentations = presentations or 500 * len(classes)
    stages = 10
    for stage in range(stages):
        learner.step = step * (1 - stage / stages)
        visits = lloyd.draw(len(samples), sample_weights, -(-presentations // stages), rng)
        learner.learn(samples[visits], targets=targets[visits])
    return learner.weights, np.array(classes)


def border_width(powers: np.ndarray, weights: np.ndarray, classes: np.ndarray) -> float:
    """Estimate the samples' spread about their winners, towards the nearest other class.

    As the width of Gaussian activations it gives calibrated posteriors at borders, even where
    features are as correlated as neighbouring pixels.
    """
    distances = np.stack([nearest_with_distances(powers, w[np.newaxis])[1] for w in weights], 1)
    winners = distances.argmin(axis=1)
    rivals = np.where(classes == classes[winners, None], np.inf, distances).argmin(axis=1)
    across = weights[rivals] - weights[winners]
    offsets = np.einsum("nf,nf->n", powers - weights[winners], across)
    variance = np.square(offsets).sum() / max(np.square(across).sum(), 1e-300)
    return max(float(np.sqrt(variance)), 1e-4 * float(weights.max()))


def _as_vector(values: np.ndarray | None, dtype: type) -> np.ndarray:
    return read_only(np.ascontiguousarray(() if values is None else values, dtype))


def _pad_weights(weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Pad the weights for the kernel, so that each row starts on a cache line, which is faster."""
    count, features = weights.shape
    rows = -(-count // competitive.GROUP) * competitive.GROUP
    length = -(-features // competitive.ROW_MULTIPLE) * competitive.ROW_MULTIPLE
    padded = buffer(rows, length * dtype.itemsize // 4).view(dtype)
    padded[:count, :features], padded[count:] = weights, np.inf
    return padded
