"""Find the prototypes' levels, and how many there are.

Prototypes are added one at a time where the image is explained worst. Each is kept if it pays for
the borders that it brings.
"""

from typing import NamedTuple

import numpy as np

from vqseg.features.morphology import dilate
from vqseg.kernels.smoothing import gaussian
from vqseg.spatial.partition import Partition

BORDER = 0.6  # what a cell's side of border costs, in nats
MOST_CLASSES = 6  # unless more are asked for
_CLASS_COST = 8.0  # nats
_LEAST_SHARE_OF_GAIN = 0.02
_ROUNDS, _ITERATIONS = 4, 50


class Evidence(NamedTuple):
    """Noisy levels in the cells of one or more frames."""

    levels: np.ndarray  # (frames, *cells)
    weights: np.ndarray  # (*cells)
    variance: float
    steps: np.ndarray

    def costs(self, prototypes: np.ndarray) -> np.ndarray:
        """Each prototype's negative log-likelihood in each cell, in units of ``BORDER``."""
        misfit = np.subtract.outer(prototypes.astype(np.float32), self.levels)
        return np.square(misfit) * (self.weights / np.float32(2 * self.variance * BORDER))

    def widths(self, cells: float) -> np.ndarray:
        """A Gaussian's σ along each axis, for a ball as large as one of σ = ``cells``."""
        return cells * np.exp(np.log(self.steps).mean()) / self.steps


class _Fit(NamedTuple):
    prototypes: np.ndarray
    labels: np.ndarray
    energy: float  # nats


def fit_prototypes(evidence: Evidence, classes: int | None) -> tuple[np.ndarray, int]:
    """The levels, ascending; and how many of them stand out from the speckle."""
    fit = _settle(evidence, np.zeros(1))
    whole, found = fit.energy, 1
    while len(fit.prototypes) < (classes or MOST_CLASSES):
        trials = []
        for level in _proposals(evidence, fit):
            trial = _settle(evidence, np.sort(np.append(fit.prototypes, level)))
            gain = fit.energy - trial.energy
            # Frames may show the same speckle, and then are no further evidence.
            enough = max(_CLASS_COST * len(evidence.levels), 0.0)
            trials.append((gain > enough and _are_regions(evidence, trial), gain, trial))
            if trials[-1][0]:
                break
        is_real, _, trial = max(trials, key=lambda entry: entry[:2])
        if not is_real and classes is None:
            break
        fit, found = trial, found + is_real
    return fit.prototypes, found


def _proposals(evidence: Evidence, fit: _Fit) -> list[float]:
    """The levels of the brightest and the darkest patch that is unexplained, the surer first."""
    residuals = (evidence.levels - fit.prototypes[fit.labels]) * evidence.weights
    best = {1: (-1.0, 0.0), -1: (-1.0, 0.0)}
    for scale in (1.5, 3, 6, 12):
        widths = evidence.widths(scale)
        smooth = np.array([gaussian(frame, widths) for frame in residuals])
        for sign in best:
            peak = float((sign * smooth).max())
            surprise = peak * scale ** (len(widths) / 2)
            if surprise > best[sign][0]:
                label = fit.labels.flat[np.argmax(sign * smooth)]
                best[sign] = surprise, fit.prototypes[label] + sign * 0.85 * peak
    return [level for _, level in sorted(best.values(), reverse=True)]


def _settle(evidence: Evidence, prototypes: np.ndarray) -> _Fit:
    """Alternate the best partition for the prototypes with the mean level of each part."""
    costs = evidence.costs(prototypes)
    partition = Partition(costs, evidence.steps)
    for _ in range(_ROUNDS if len(prototypes) > 1 else 1):
        partition.improve(costs, _ITERATIONS if len(prototypes) > 1 else 0)
        shares = (partition.shares * evidence.weights).reshape(len(prototypes), -1)
        sums, masses = (shares * evidence.levels.ravel()).sum(axis=1), shares.sum(axis=1)
        prototypes = np.where(masses > 0.01, sums / np.maximum(masses, 0.01), prototypes)
        costs = evidence.costs(prototypes)
    order = np.argsort(prototypes)
    labels = partition.shares[order].argmax(axis=0)
    return _Fit(prototypes[order], labels, BORDER * partition.energy(costs))


def _are_regions(evidence: Evidence, fit: _Fit) -> bool:
    """Whether each class is in use, and none is just the blurred border between two others."""
    measured = evidence.weights > 0
    for label in range(len(fit.prototypes)):
        own = (fit.labels == label) & measured
        darker, brighter = (
            np.array([dilate(frame & measured, 2) for frame in side])
            for side in (fit.labels < label, fit.labels > label)
        )
        if not own.any() or (darker & brighter)[own].mean() > 0.5:
            return False
    return True
