"""The stationary codebook, B and D of a scalar density, by quadrature and Newton's method."""

from typing import Any, NamedTuple

import numpy as np

from vqseg.core.errors import InputError
from vqseg.prototypes.lvq import from_power, to_power
from vqseg.prototypes.theory.checks import check_cells
from vqseg.prototypes.theory.convergence import Convergence
from vqseg.prototypes.theory.distributions import Density


def best_partition(masses: np.ndarray, sums: np.ndarray, count: int) -> np.ndarray:
    """The least-error weights whose cells are runs of bins, from each bin's mass and sum."""
    centre = sums.sum() / masses.sum()
    bins = np.stack([masses, sums - centre * masses])[:, masses > 0]
    check_cells(np.arange(count) < bins.shape[1])
    # [i, j] sums over bins i to j. Differences of one running sum would lose the far tail.
    masses, sums = (np.triu(np.tile(row, (len(row), 1))).cumsum(axis=1) for row in bins)
    gains = np.divide(sums**2, masses, out=np.full_like(sums, -np.inf), where=masses > 0)
    best, firsts = gains[0], [np.zeros(len(gains), int)]
    for _ in range(count - 1):
        totals = np.r_[-np.inf, best[:-1]][:, None] + gains
        best = totals.max(axis=0)
        firsts.append(totals.argmax(axis=0))
    weights, last = [], len(gains) - 1
    for first in reversed(firsts):
        weights.append(centre + sums[first[last], last] / masses[first[last], last])
        last = first[last] - 1
    return np.array(weights[::-1])


class _Cells(NamedTuple):
    masses: np.ndarray
    means: np.ndarray
    scatters: np.ndarray  # ∫ (x² − w²)² f over each cell: the diagonal of D
    jacobian: np.ndarray  # of weights − means


def analyse_density(
    distribution: Any, count: int, order: float, start: np.ndarray | None
) -> Convergence:
    """``start`` holds weights raised to ``order``; without it, the best codebook is found."""
    density = Density(distribution, order, least_panels=max(256, 8 * count))
    if start is None:
        points, probabilities = density.nodes()
        sums = (probabilities * to_power(points, order)).sum(axis=1)
        start = best_partition(probabilities.sum(axis=1), sums, count)
    weights = np.sort(start.ravel())
    back = np.argsort(np.argsort(start.ravel()))  # to the order in which they were given
    check_cells((_cells(density, weights).masses * np.r_[True, np.diff(weights) > 0])[back])
    weights, cells = _solve(density, weights)
    B = cells.masses[:, None] * cells.jacobian
    return Convergence(
        weights=weights[back, None],
        masses=cells.masses[back],
        B=((B + B.T) / 2)[np.ix_(back, back)],
        D=np.diag(cells.scatters[back]),
        B_uncertainty=np.zeros_like(B),
        eigenvalue_uncertainty=np.zeros(count),
        order=order,
        draw=density.draw,
    )


def _solve(density: Density, weights: np.ndarray) -> tuple[np.ndarray, _Cells]:
    """Newton's method on eq. 6. A step that does not help gives way to a plain iteration of it."""
    cells = _cells(density, weights)
    for _ in range(2000):
        residual = weights - cells.means
        radii = np.sqrt(cells.scatters / cells.masses)
        if np.all(np.abs(residual) <= 1e-9 * radii + 1e-14 * np.abs(weights)):
            return weights, cells
        newton = np.linalg.lstsq(cells.jacobian, residual)[0]
        for trial in [weights - newton, weights - newton / 4]:
            if np.all(np.diff(trial) > 0) and (density.order == 1 or trial[0] >= 0):
                there = _cells(density, trial)
                left = np.linalg.norm((trial - there.means) / radii)
                if there.masses.all() and left < 0.9 * np.linalg.norm(residual / radii):
                    weights, cells = trial, there
                    break
        else:
            weights = cells.means
            cells = _cells(density, weights)
            check_cells(cells.masses)
    raise InputError("Newton's method found no stationary codebook. Try other starting prototypes.")


def _cells(density: Density, weights: np.ndarray) -> _Cells:
    order, count = density.order, len(weights)
    borders = (weights[:-1] + weights[1:]) / 2
    cuts = from_power(borders, order)
    points, probabilities = (part.ravel() for part in density.nodes(cuts))
    powers, cell = to_power(points, order), np.searchsorted(cuts, points)
    masses = np.bincount(cell, probabilities, count)
    divisors = np.where(masses > 0, masses, 1)
    means = weights + np.bincount(cell, probabilities * (powers - weights[cell]), count) / divisors
    scatters = np.bincount(cell, probabilities * (powers - weights[cell]) ** 2, count)

    # A border moves half as far as either weight beside it, and drags both cells' means along.
    flow = density.pdf(cuts) / (order * cuts ** (order - 1)) / 2
    jacobian, below = np.eye(count), np.arange(count - 1)
    for row, sign in [(below, 1), (below + 1, -1)]:
        for column in (below, below + 1):
            jacobian[row, column] -= sign * flow * (borders - means[row]) / divisors[row]
    return _Cells(masses, means, scatters, jacobian)
