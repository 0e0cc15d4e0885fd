"""The generalised radial basis function network: y(x) = Σ_j s_j·a_j(x).

a_j(x) = exp(−‖z − w_j‖²/2ρ_j²) / Σ_i exp(−‖z − w_i‖²/2ρ_i²), where z = metric·(x − centre).

References
----------
A. Wismüller, F. Vietze and D. R. Dersch, in the Handbook of Medical Imaging.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes import lloyd
from vqseg.prototypes.kernels.compiler import read_only
from vqseg.prototypes.kernels.grbf import adam_step, forward, gradient
from vqseg.prototypes.kernels.lanes import TILE
from vqseg.prototypes.kernels.nearest import nearest_with_distances

Rule = Literal["local", "global", "tuned"]
Widths = Literal["shared", "individual"]

_RULE_SAMPLES = 50_000  # enough to estimate output weights
_STEPS_AT_ONCE = 16  # of gradient descent, whose batches are gathered together


@dataclass(frozen=True, eq=False)
class GRBF:
    """A fitted network.

    Attributes
    ----------
    centre, metric
        (features,) and (features, features): the linear map into the prototypes' space.
    centres, widths
        (prototypes, features) and (prototypes,), in that space.
    outputs
        (classes, prototypes): the weights s_j.
    gain
        Probabilities are softmax(gain·y); or if the gain is 0, y cut off at 0 and normalised.
    """

    centre: np.ndarray
    metric: np.ndarray
    centres: np.ndarray
    widths: np.ndarray
    outputs: np.ndarray
    gain: float

    def probabilities(self, samples: np.ndarray) -> np.ndarray:
        """(classes, samples) in float32. Fastest if ``samples.T`` is float32 in C order."""
        out = self._forward(samples, self.gain)
        if not self.gain:
            np.maximum(out, 0, out=out)
            out /= out.sum(axis=0)
        return out

    def _forward(self, samples: np.ndarray, gain: float) -> np.ndarray:
        if samples.shape[1] != len(self.centre):
            raise ValueError(f"Found {samples.shape[1]} features; expected {len(self.centre)}.")
        columns = read_only(np.ascontiguousarray(samples.T, np.float32))
        out = np.empty((len(self.outputs), len(samples)), np.float32)
        parts = (self.centre, self.metric, self.centres, -0.5 / self.widths**2, self.outputs)
        arrays = [np.array(part, np.float32, order="C") for part in parts]
        block = min(max(-(-len(samples) // 2), 1024), 8192)  # two threads even for a small image
        in_blocks(forward, len(samples), block, columns, *arrays, float(gain), out)
        return out

    def scores(self, samples: np.ndarray) -> np.ndarray:
        """y(x), as (classes, samples)."""
        return self._forward(samples, 0)

    def activations(self, samples: np.ndarray) -> np.ndarray:
        """a(x), as (prototypes, samples)."""
        return replace(self, outputs=np.eye(len(self.centres))).scores(samples)

    def relevances(self, samples: np.ndarray) -> np.ndarray:
        """Compute each feature's permutation importance, normalised to sum to 1.

        That is how far the probabilities move when the feature is taken from another sample.
        ``samples`` must be in random order.
        """
        before, changes = self.probabilities(samples), []
        for feature in range(samples.shape[1]):
            mixed = np.array(samples, order="F")
            mixed[:, feature] = np.roll(samples[:, feature], 1)
            changes.append(np.square(self.probabilities(mixed) - before).mean(dtype=float) + 1e-30)
        return np.array(changes) / np.sum(changes)

    @property
    def prototypes(self) -> np.ndarray:
        """The centres in the input's units."""
        scale = np.linalg.norm(self.metric, axis=0) + 1e-30  # features may differ by any factor
        return self.centre + self.centres @ np.linalg.pinv(self.metric / scale).T / scale

    @property
    def prototype_classes(self) -> np.ndarray:
        """The index of the class that each prototype votes for."""
        return self.outputs.argmax(axis=0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Pack the network for ``Model.arrays``."""
        return {f"grbf_{f.name}": np.asarray(getattr(self, f.name)) for f in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "GRBF":
        """Unpack what ``to_arrays`` made. Shapes are checked, as the kernels check none."""
        centre, metric, centres, widths, outputs, gain = (
            np.asarray(arrays[f"grbf_{f.name}"], np.float32) for f in fields(cls)
        )
        count, features = len(widths), len(centre)
        found = (centre.ndim, widths.ndim, metric.shape, centres.shape, outputs.shape[1:])
        if found != (1, 1, (features, features), (count, features), (count,)):
            raise ValueError("the network's arrays do not fit together")
        return cls(centre, metric, centres, widths, outputs, float(gain))


def fit_grbf(
    samples: np.ndarray,
    targets: np.ndarray,
    *,
    prototypes_per_class: int = 16,
    weights: np.ndarray | None = None,
    rule: Rule = "tuned",
    widths: Widths = "individual",
    codebook: np.ndarray | None = None,
    steps: int = 400,
    batch: int = 256,
    learning_rate: float = 0.03,
    seed: int = 0,
) -> GRBF:
    """Fit a network to samples whose ``targets`` are class indices from 0.

    The features are standardised. Prototypes come from quantising each class, or from
    ``codebook``, in the input's units. Then by ``rule``:

    - "local": s_j = Σ a_j·y / Σ a_j, whose outputs are probabilities.
    - "global": least squares, whose outputs can be negative.
    - "tuned": ``steps`` of gradient descent on the cross-entropy of softmax outputs, each on
      ``batch`` samples, which move prototypes, widths, metric and outputs.
    """
    rng = np.random.default_rng(seed)
    classes = int(targets.max()) + 1
    centre, scale = standardisation(*lloyd.subsample(samples, weights, _RULE_SAMPLES, rng))
    if codebook is None:
        parts = []
        for target in range(classes):
            rows = np.flatnonzero(targets == target)
            own = None if weights is None else weights[rows]
            if len(rows) and (own is None or own.any()):
                rows, own = lloyd.subsample(rows, own, 128 * prototypes_per_class, rng)
                standard = ((samples[rows] - centre) / scale).astype(np.float32)
                parts.append(lloyd.quantise(standard, prototypes_per_class, own, rng))
        centres = np.concatenate(parts)
    else:
        centres = (codebook - centre) / scale

    enough = 64 * len(centres) if rule == "tuned" else _RULE_SAMPLES
    rows, row_weights = lloyd.subsample(np.arange(len(samples)), weights, enough, rng)
    some, row_weights = samples[rows], np.ones(len(rows)) if row_weights is None else row_weights
    standard = ((some - centre) / scale).astype(np.float32)
    radii = _initial_widths(standard, centres, row_weights, widths)
    network = GRBF(centre, np.diag(1 / scale), centres, radii, np.empty(0), 0.0)
    activations = network.activations(some)
    desired = np.equal.outer(np.arange(classes), targets[rows]) * row_weights
    if rule == "global":
        return _least_squares(network, activations.astype(float), desired, row_weights)
    votes = np.einsum("cn,jn->cj", desired.astype(np.float32), activations)
    votes = votes + 1e-9 * row_weights.mean()  # a prototype that no sample activates votes evenly
    local = votes / votes.sum(axis=0)
    if rule == "local":
        return replace(network, outputs=local)

    logits = 2 * np.log(local + 0.02)
    metric, centres, radii, outputs = _tune(
        samples, targets, weights, centre, scale, centres, radii, logits - logits.mean(axis=0),
        shared_width=widths == "shared", steps=steps, batch=batch, rate=learning_rate, rng=rng,
    )  # fmt: skip
    return GRBF(centre, metric / scale, centres, radii, outputs, 1.0)


def standardisation(
    samples: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation; 1 for a constant feature."""
    samples = samples.astype(float)
    centre = np.average(samples, axis=0, weights=weights)
    scale = np.sqrt(np.average((samples - centre) ** 2, axis=0, weights=weights))
    return centre, np.where(scale > 1e-7 * np.abs(centre), scale, np.maximum(np.abs(centre), 1))


def _initial_widths(
    samples: np.ndarray, centres: np.ndarray, weights: np.ndarray, kind: Widths
) -> np.ndarray:
    """Set each width from its cluster's spread, shrunk towards the mean so that none collapses."""
    winners, distances = nearest_with_distances(samples, centres)
    # Distances in many dimensions vary by their mean over √d, which is what a width must resolve.
    spread = distances / np.sqrt(samples.shape[1])
    floor = 0.25 / len(centres) ** (2 / samples.shape[1])  # few samples say little about spread
    overall = max(np.average(spread, weights=weights), floor)
    if kind == "shared":
        return np.full(len(centres), np.sqrt(overall))
    own = np.bincount(winners, weights * spread, len(centres))
    masses = np.bincount(winners, weights, len(centres))
    return np.sqrt(0.75 * overall + 0.25 * own / np.maximum(masses, 1e-30))


def _least_squares(
    network: GRBF, activations: np.ndarray, desired: np.ndarray, weights: np.ndarray
) -> GRBF:
    gram = (activations * weights) @ activations.T
    ridge = 1e-6 * np.trace(gram) / len(gram) * np.eye(len(gram))
    outputs = np.linalg.solve(gram + ridge, activations @ desired.T).T
    return replace(network, outputs=outputs)


def _tune(
    samples: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    centre: np.ndarray,
    scale: np.ndarray,
    centres: np.ndarray,
    widths: np.ndarray,
    outputs: np.ndarray,
    *,
    shared_width: bool,
    steps: int,
    batch: int,
    rate: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Minimise the cross-entropy by Adam with a cosine schedule.

    The metric starts as the identity on standardised features, and batches are drawn by weight.
    Returns the metric, centres, widths and outputs.
    """
    batch = -(-batch // TILE) * TILE
    parts = [np.eye(samples.shape[1]), centres, np.log(widths), outputs]
    # Outputs are logits, with far to go; the metric moves every sample at once.
    relative_rates = [1 / np.sqrt(samples.shape[1]), 1.0, 0.5, 5.0]
    values = np.concatenate([part.ravel() for part in parts], dtype=np.float32)
    rates = np.repeat(relative_rates, [part.size for part in parts]).astype(np.float32)
    flat_gradient, mean, square = np.zeros((3, len(values)), np.float32)
    parameters, gradients = _split_like(values, parts), _split_like(flat_gradient, parts)
    batches = lloyd.draw(len(samples), weights, steps * batch, rng).reshape(steps, batch)
    centre, scale = centre.astype(np.float32), scale.astype(np.float32)

    counts = np.arange(1, steps + 1)
    step_sizes = rate * (1 + np.cos(np.pi * (counts - 1) / steps)) / 2
    step_sizes *= np.sqrt(1 - 0.99**counts) / (1 - 0.9**counts)  # the averages start at 0

    for first in range(0, steps, _STEPS_AT_ONCE):
        rows = batches[first : first + _STEPS_AT_ONCE]
        standard = (samples[rows] - centre) / scale
        inputs = np.ascontiguousarray(standard.transpose(0, 2, 1), np.float32)
        for columns, desired, size in zip(
            inputs, targets[rows].astype(np.int64), step_sizes[first:], strict=False
        ):
            gradient(columns, desired, *parameters, *gradients)
            if shared_width:
                gradients[2][:] = gradients[2].sum()
            adam_step(values, flat_gradient, mean, square, rates, size)

    metric, centres, log_widths, outputs = parameters
    return metric, centres, np.exp(log_widths), outputs


def _split_like(flat: np.ndarray, like: list[np.ndarray]) -> list[np.ndarray]:
    pieces = np.split(flat, np.cumsum([part.size for part in like])[:-1])
    return [piece.reshape(part.shape) for piece, part in zip(pieces, like, strict=True)]
