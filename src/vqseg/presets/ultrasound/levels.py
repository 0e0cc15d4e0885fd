"""Find an image's echo levels, their number, and the region of each.

The regions minimise a convex relaxation of the Potts model, by total variation. Unlike mean field
that has no local minima, so it finds regions whose evidence is too weak to show in any one
neighbourhood. Levels are added one at a time where the fit is worst. Each is kept if it lowers the
cost by more than its borders add. Costs are negative log-likelihoods, in nats.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import components, dilate
from vqseg.prototypes.kernels.total_variation import descend
from vqseg.prototypes.softmax import argmax_labels

PART_COST = 4.0  # of each connected part
_CLASS_COST = 6.0
# A cell's face of border costs this much for each standard deviation of contrast. Noise alone then
# draws no border, however close two prototypes are. In a plane, and in space.
_BORDER = (1.1, 0.22)
_CONTRASTS = (0.3, 1.3)  # beyond these the penalty stays the same
_TESTED_BORDER = 0.85  # counted on whole cells, a border seems longer than it is
_MERGED = 0.06  # standard deviations; prototypes that come this close do not part again
_ROUNDS, _ITERATIONS = 8, 40
_FORBIDDEN = 100  # a cost that no border can outweigh, in units of the mean penalty


class Partition:
    """Each class's fraction of each cell, in one or more separate frames of one shape.

    Costs and fractions are (classes, frames, *cells), and ``steps`` are a cell's sides. Each class
    has a penalty for its border, per largest face of a cell; a border between two classes costs the
    sum of their penalties. Each ``improve`` starts where the last one ended.
    """

    def __init__(self, shape: tuple[int, ...], steps: np.ndarray) -> None:
        self.fractions = np.full(shape, 1 / shape[0], np.float32)
        self._links = np.empty((len(steps), *shape[1:]), np.float32)
        for axis, step in enumerate(steps):
            self._links[axis] = min(steps) / step
            self._links[axis].swapaxes(0, axis + 1)[-1] = 0
        self._strides = np.cumprod([1, *shape[:2:-1]])[::-1].copy()
        self._flows = np.zeros((shape[0], len(steps), self.fractions[0].size), np.float32)

    @property
    def labels(self) -> np.ndarray:
        return argmax_labels(self.fractions, range(len(self.fractions)))

    def improve(self, costs: np.ndarray, penalties: np.ndarray, iterations: int) -> None:
        unit = np.float32(penalties.mean())
        excess = np.minimum((costs - costs.min(axis=0)) / unit, _FORBIDDEN, dtype="f4", order="C")
        descend(
            excess.reshape(len(costs), -1), (penalties / unit).astype(np.float32),
            self._links.reshape(len(self._links), -1), self._strides, iterations,
            self.fractions.reshape(len(costs), -1), self._flows,
        )  # fmt: skip

    def border(self, fractions: np.ndarray) -> np.ndarray:
        """Measure the length of one class's border in each cell."""
        squares = np.zeros_like(fractions)
        for axis, links in enumerate(self._links, 1):
            squares += np.square(links * (np.roll(fractions, -1, axis) - fractions))
        return np.sqrt(squares)

    def forbid_specks(self, costs: np.ndarray, penalties: np.ndarray, least: float) -> np.ndarray:
        """Raise the ``costs`` so as to forbid each connected part that saves less than ``least``.

        The part that saves most in its class is always allowed.
        """
        costs = costs.copy()
        if len(costs) == 1:
            return costs
        for index, frame in enumerate(self.labels):
            for label, penalty in enumerate(penalties):
                own = frame == label
                numbers, count = components(own)
                if count < 2:
                    continue
                parts = numbers[own] - 1
                totals = np.array([np.bincount(parts, cost[own]) for cost in costs[:, index]])
                # Counting faces overstates a round border by 4/π in a plane, and by 3/2 in space.
                length = (
                    np.bincount(parts, self._measure_faces(own)[own]) / (1.27, 1.5)[own.ndim - 2]
                )
                saving = np.delete(totals, label, 0).min(axis=0) - totals[label]
                saving -= length * (penalty + penalties.min())
                is_speck = np.append(False, saving < min(least, saving.max()))
                costs[label, index][is_speck[numbers]] += _FORBIDDEN * penalties.mean()
        return costs

    def _measure_faces(self, region: np.ndarray) -> np.ndarray:
        """Measure how much of each cell's surface is on the region's border."""
        faces = np.zeros(region.shape, np.float32)
        for axis, links in enumerate(self._links[:, 0]):
            ahead = links * (region != np.roll(region, -1, axis))
            faces += ahead + np.roll(ahead, 1, axis)
        return faces


class Observations(NamedTuple):
    """Noisy levels in the cells of one or more frames."""

    levels: np.ndarray  # (frames, *cells)
    weights: np.ndarray  # (*cells)
    variance: float
    steps: np.ndarray
    penalty_scale: float = 1.0  # of borders

    def costs(self, prototypes: np.ndarray) -> np.ndarray:
        """Compute each cell's cost under each prototype, as (prototypes, frames, *cells)."""
        misfit = np.subtract.outer(prototypes.astype(np.float32), self.levels)
        return np.square(misfit) * (self.weights / np.float32(2 * self.variance))

    def contrasts(self, prototypes: np.ndarray) -> np.ndarray:
        """Measure each prototype's distance to the nearest, in standard deviations of a cell."""
        gaps = np.abs(np.subtract.outer(prototypes, prototypes)) / np.sqrt(self.variance)
        return np.where(np.eye(len(gaps)), np.inf, np.maximum(gaps, 1e-6)).min(axis=1)

    def interpolate(self, plane: float, space: float) -> float:
        """Choose a constant between its 2-D and 3-D values. Thick slices are much like 2-D."""
        if len(self.steps) == 2:
            return plane
        depth = np.interp(min(self.weights.shape), (3, 12), (0, 1))
        return plane * (space / plane) ** (depth * min(1.5 * min(self.steps) / max(self.steps), 1))

    def penalties(self, prototypes: np.ndarray) -> np.ndarray:
        border = self.penalty_scale * self.interpolate(*_BORDER) / 2
        return border * self.contrasts(prototypes).clip(*_CONTRASTS)

    def widths(self, cells: float) -> np.ndarray:
        """Give the σ along each axis of a round Gaussian as large as one of σ = ``cells``."""
        return cells * np.exp(np.log(self.steps).mean()) / self.steps


class Fit(NamedTuple):
    """Prototypes, ascending, and their cells."""

    prototypes: np.ndarray
    labels: np.ndarray
    saving: float  # the least that the cost would rise if two classes were merged
    penalty_scale: float

    @property
    def is_significant(self) -> bool:
        return self.saving > _CLASS_COST and self.penalty_scale == 1


def fit_prototypes(cells: Observations, classes: int | None, most: int) -> Fit:
    """Fit ``classes`` prototypes, or else as many as stand out from the speckle, up to ``most``."""
    weights = np.broadcast_to(cells.weights, cells.levels.shape)
    mean = np.array([np.average(cells.levels, weights=weights)], float)
    fit = Fit(mean, np.zeros(cells.levels.shape, np.uint8), np.inf, 1.0)
    while len(fit.prototypes) < (classes or most):
        trial = _add_prototype(cells, fit)
        if classes is None and not trial.is_significant:
            break
        while trial.saving <= 0 and cells.penalty_scale > 0.3:  # cheaper borders, to fill the class
            cells = cells._replace(penalty_scale=0.7 * cells.penalty_scale)
            trial = _add_prototype(cells, fit)
        fit = trial
    return fit


def _add_prototype(cells: Observations, fit: Fit) -> Fit:
    trials = []
    for level in _propose_levels(cells, fit):
        trials.append(_alternate(cells, np.append(fit.prototypes, level)))
        if trials[-1].saving > 25 * _CLASS_COST:  # beyond doubt
            break
    return max(trials, key=lambda trial: trial.saving)


def _propose_levels(cells: Observations, fit: Fit) -> list[float]:
    """Propose the levels of the brightest and the darkest residual patch, the stronger first."""
    residuals = (cells.levels - fit.prototypes[fit.labels]) * cells.weights
    best = {1: (-np.inf, 0.0), -1: (-np.inf, 0.0)}
    for scale in (1.5, 3, 6, 12):
        widths = cells.widths(scale)
        smooth = np.array([gaussian(frame, widths) for frame in residuals])
        for sign in best:
            place = np.argmax(sign * smooth)
            peak = float(smooth.flat[place])
            score = sign * peak * scale ** (len(widths) / 2)
            if score > best[sign][0]:
                best[sign] = score, fit.prototypes[fit.labels.flat[place]] + peak
    return [level for _, level in sorted(best.values(), reverse=True)]


def _alternate(cells: Observations, prototypes: np.ndarray) -> Fit:
    """Alternate the best partition for the prototypes with the mean level of each part."""
    prototypes = np.sort(prototypes)
    partition = Partition((len(prototypes), *cells.levels.shape), cells.steps)
    partition.improve(cells.costs(prototypes), cells.penalties(prototypes), _ITERATIONS)
    for _ in range(_ROUNDS):
        partition.improve(cells.costs(prototypes), cells.penalties(prototypes), _ITERATIONS)
        before, prototypes = prototypes, _average_levels(cells, partition.fractions, prototypes)
        moves = np.abs(prototypes - before) / np.sqrt(cells.variance)
        contrasts = cells.contrasts(prototypes)
        if (moves < 0.02 * contrasts).all() or contrasts.min() < _MERGED:
            break
    penalties = cells.penalties(prototypes)
    costs = partition.forbid_specks(cells.costs(prototypes), penalties, PART_COST)
    partition.improve(costs, penalties, _ITERATIONS)
    prototypes = _average_levels(cells, partition.fractions, prototypes)
    order = np.argsort(prototypes)
    labels = np.argsort(order).astype(np.uint8)[partition.labels]
    saving = _measure_saving(cells, partition, labels, prototypes[order])
    return Fit(prototypes[order], labels, saving, cells.penalty_scale)


def _average_levels(
    cells: Observations, fractions: np.ndarray, prototypes: np.ndarray
) -> np.ndarray:
    fractions = (fractions * cells.weights).reshape(len(fractions), -1)
    sums, masses = (fractions * cells.levels.ravel()).sum(axis=1), fractions.sum(axis=1)
    return np.where(masses > 0.01, sums / np.maximum(masses, 0.01), prototypes)


def _measure_saving(
    cells: Observations, partition: Partition, labels: np.ndarray, prototypes: np.ndarray
) -> float:
    """Compute ``Fit.saving``: 0 if a class is empty, or is only the blur between two others."""
    measured, penalties = cells.weights > 0, cells.penalties(prototypes)
    regions = [labels == label for label in range(len(prototypes))]
    for label, region in enumerate(regions):
        darker, brighter = (
            np.array([dilate(frame & measured, 2) for frame in side])
            for side in (labels < label, labels > label)
        )
        if not (region & measured).any() or (darker & brighter)[region & measured].mean() > 0.5:
            return 0.0
    rises = []
    for label, (one, other) in enumerate(pairwise(regions)):
        a, b = (float((region * cells.weights).sum()) for region in (one, other))
        gap = prototypes[label + 1] - prototypes[label]
        lengths = [partition.border(r.astype(np.float32)).sum() for r in (one, other, one | other)]
        shared = (lengths[0] + lengths[1] - lengths[2]) / 2
        misfit = a * b / (a + b) * gap**2 / (2 * cells.variance)
        rises.append(misfit - _TESTED_BORDER * shared * penalties[label : label + 2].sum())
    # Frames may show the same speckle, and then are no further evidence.
    return min(rises) / np.sqrt(len(labels))
