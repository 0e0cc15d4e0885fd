"""The best scalar codebook, by dynamic programming over a histogram."""

import numpy as np

from vqseg.theory.checks import check_cells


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
