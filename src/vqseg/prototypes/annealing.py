"""Minimal free energy vector quantization: cool a soft codebook until it has split enough.

Activations are a_j(x) ∝ p_j·exp(−‖x − w_j‖²/2ρ²). The plain scheme has p_j = 1; the splitting
scheme sets p_j to the prototype's mass. A cluster becomes unstable when ρ² falls below the largest
eigenvalue of its covariance.

References
----------
A. Wismüller, F. Vietze and D. R. Dersch, in the Handbook of Medical Imaging.
"""

from typing import Literal, NamedTuple

import numpy as np

from vqseg.prototypes import lloyd
from vqseg.prototypes.kernels.annealing import principal_axes, relax
from vqseg.prototypes.kernels.compiler import buffer
from vqseg.prototypes.kernels.nearest import cell_sums, search
from vqseg.prototypes.kernels.products import as_columns

Scheme = Literal["splitting", "plain"]

_COOLING = 0.9  # of the width, at each outer step of the splitting scheme
_TOLERANCE = 3e-2  # the inner loop ends when nothing moves by this fraction of the width
_LEAST_WIDTH = 1e-4  # of the data's spread; float32 resolves no less


class Split(NamedTuple):
    """Prototype ``child`` left prototype ``parent``, which kept its number."""

    parent: int
    child: int
    width: float
    critical_width: float  # the root of the parent's largest eigenvalue


class Stage(NamedTuple):
    """The inner loop at one width. ``free_energies`` are per sample, one for each iteration."""

    width: float
    free_energies: np.ndarray
    prototypes: np.ndarray


class Annealing(NamedTuple):
    """The final codebook, how it divides the samples, and the way there."""

    prototypes: np.ndarray
    masses: np.ndarray  # each prototype's fraction of the data
    winners: np.ndarray  # each sample's nearest prototype
    error: float  # the weighted sum of squared distances from those
    stages: list[Stage]
    splits: list[Split]


def anneal(
    samples: np.ndarray,
    n_prototypes: int,
    *,
    weights: np.ndarray | None = None,
    scheme: Scheme = "splitting",
    initial_width: float | None = None,
    final_width: float | None = None,
    steps: int = 60,
    inner_iterations: int = 50,
    cells: int | None = None,
    polish: bool = True,
    seed: int = 0,
) -> Annealing:
    """Anneal on a weighted summary of ``samples``, then polish on all of them at width 0.

    The plain scheme starts all prototypes at the data's centre, and lowers the width
    exponentially in ``steps`` from ``initial_width`` (just above the first critical width) to
    ``final_width``. The splitting scheme starts with one, and splits the cluster with the largest
    mass × eigenvalue as soon as it is unstable; it gives fewer than ``n_prototypes`` only if there
    are too few distinct samples. The summary has ``cells``: by default 32 for each prototype, and
    at least 1,024.
    """
    rng = np.random.default_rng(seed)
    points, point_weights = _summarise(samples, weights, cells or max(32 * n_prototypes, 1024), rng)
    codebook = _SoftCodebook(points, point_weights, inner_iterations)
    start = initial_width / codebook.scale if initial_width else 1.05 * codebook.critical_width()
    end = final_width / codebook.scale if final_width else None
    if scheme == "plain":
        widths = np.geomspace(start, end or start / 100, steps + 1)
        _cool_on_schedule(codebook, n_prototypes, widths, rng)
    else:
        distinct = len({row.tobytes() for row in points[point_weights > 0] + 0.0})  # −0 is 0
        _cool_by_splitting(codebook, min(n_prototypes, distinct), start, end)

    prototypes = codebook.stages[-1].prototypes
    while len(prototypes) < n_prototypes:  # detail that the summary could not show
        prototypes = lloyd.refine(samples, prototypes, weights, max_iterations=3)[0]
        grown = np.vstack([prototypes, prototypes[-1]])
        if not lloyd.revive(samples, grown, np.arange(len(grown)) < len(prototypes), weights):
            break
        parent = np.square(prototypes - grown[-1]).sum(axis=1).argmin()
        codebook.splits.append(Split(int(parent), len(prototypes), 0.0, 0.0))
        prototypes = grown
    if polish:
        prototypes = lloyd.polish(samples, prototypes, weights, rng)[0]
    found = search(samples, prototypes, weights, winners=True, sums=True)
    masses = found.masses / found.masses.sum()
    return Annealing(
        prototypes, masses, found.winners, found.error, codebook.stages, codebook.splits
    )


def memberships(
    samples: np.ndarray, prototypes: np.ndarray, width: float, masses: np.ndarray | None = None
) -> np.ndarray:
    """Compute the activations a_j(x), as (samples, prototypes)."""
    centre = prototypes.mean(axis=0)
    scaled = (prototypes - centre) / width
    logits = (samples - centre) / width @ scaled.T - np.square(scaled).sum(axis=1) / 2
    if masses is not None:
        logits += np.log(masses + 1e-300)
    activations = np.exp(logits - logits.max(axis=1, keepdims=True))
    return activations / activations.sum(axis=1, keepdims=True)


def _summarise(
    samples: np.ndarray, weights: np.ndarray | None, cells: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce the samples to the means and weights of many small clusters."""
    if len(samples) <= 2 * cells:
        return samples, np.ones(len(samples)) if weights is None else weights
    samples, weights = lloyd.subsample(samples, weights, 64 * cells, rng)
    sums, masses, _ = cell_sums(samples, lloyd.subsample(samples, weights, cells, rng)[0], weights)
    return sums[masses > 0] / masses[masses > 0, None], masses[masses > 0]


class _SoftCodebook:
    """A soft codebook on weighted points, held centred and at unit spread."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, inner_iterations: int) -> None:
        weights = weights / weights.sum(dtype=float)
        self.centre = np.average(points, axis=0, weights=weights)
        spread = np.average(np.square(points - self.centre).sum(axis=1), weights=weights)
        self.scale = float(np.sqrt(spread)) or 1.0
        self.columns = as_columns((points - self.centre) / self.scale)
        self.weights = as_columns(weights[:, None])[0]
        self.prototypes = np.zeros((1, points.shape[1]), np.float32)
        self.masses = np.ones(1, np.float32)
        self.responsibilities = self.weights[None].copy()
        self.inner_iterations = inner_iterations
        self.stages: list[Stage] = []
        self.splits: list[Split] = []

    def relax(self, width: float, use_masses: bool, tolerance: float = _TOLERANCE) -> None:
        self.responsibilities = buffer(len(self.prototypes), len(self.weights))
        energies = np.empty(self.inner_iterations)
        done = relax(
            self.columns, self.weights, self.prototypes, self.masses, float(width), use_masses,
            float(tolerance * width), self.responsibilities, energies,
        )  # fmt: skip
        prototypes = self.centre + self.scale * self.prototypes.astype(float)
        self.stages.append(Stage(width * self.scale, energies[:done] * self.scale**2, prototypes))

    def axes(self, iterations: int = 6) -> tuple[np.ndarray, np.ndarray]:
        """Find each cluster's principal axis, and the variance along it."""
        axes, variances = np.empty_like(self.prototypes), np.empty_like(self.masses)
        principal_axes(
            self.columns, self.responsibilities, self.prototypes, iterations, axes, variances
        )
        return axes, variances

    def critical_width(self) -> float:
        return max(float(np.sqrt(self.axes(100)[1].max())), _LEAST_WIDTH)

    def record_split(self, parent: int, child: int, width: float, variance: float) -> None:
        critical = float(np.sqrt(variance))
        self.splits.append(Split(parent, child, float(width * self.scale), critical * self.scale))


def _cool_by_splitting(
    codebook: _SoftCodebook, count: int, width: float, end: float | None
) -> None:
    codebook.relax(width, use_masses=True)
    while len(codebook.prototypes) < count and width > _LEAST_WIDTH:
        axes, variances = codebook.axes()
        parent = int(np.argmax(codebook.masses * variances))
        # Just below its critical width a pair parts too slowly to be worth the iterations.
        if _COOLING**2 * variances[parent] > width**2:
            codebook.record_split(parent, len(codebook.prototypes), width, variances[parent])
            offset = 0.5 * np.sqrt(variances[parent]) * axes[parent]
            codebook.prototypes = np.vstack(
                [codebook.prototypes, codebook.prototypes[parent] + offset]
            )
            codebook.prototypes[parent] -= offset
            codebook.masses[parent] /= 2
            codebook.masses = np.append(codebook.masses, codebook.masses[parent])
        else:
            width *= _COOLING
        codebook.relax(width, use_masses=True)
    end = end or width / 2
    while width > end:
        width = max(width * _COOLING, end)
        codebook.relax(width, use_masses=True)


def _cool_on_schedule(
    codebook: _SoftCodebook, count: int, widths: np.ndarray, rng: np.random.Generator
) -> None:
    codebook.prototypes = np.repeat(codebook.prototypes, count, axis=0)
    codebook.masses = np.full(count, 1 / count, np.float32)
    codebook.responsibilities = np.repeat(codebook.responsibilities / count, count, axis=0)
    leaders = np.zeros(count, int)  # the lowest-numbered prototype that each still lies with
    variances = codebook.axes()[1]
    for width in widths:
        # Prototypes that lie together stay together unless perturbed.
        codebook.prototypes += 1e-2 * width * rng.standard_normal(codebook.prototypes.shape)
        codebook.relax(width, use_masses=False, tolerance=1e-4)
        before = leaders.copy()
        for j in range(count):
            if np.linalg.norm(codebook.prototypes[j] - codebook.prototypes[leaders[j]]) > width / 4:
                near = (
                    np.linalg.norm(codebook.prototypes - codebook.prototypes[j], axis=1)
                    <= width / 4
                )
                leaders[near & (leaders == before[j]) & (np.arange(count) >= j)] = j
                codebook.record_split(int(before[j]), j, width, variances[before[j]])
        variances = codebook.axes()[1]
