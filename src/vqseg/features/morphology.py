"""Shapes in small boolean arrays, without the cost of importing SciPy."""

import numpy as np

from vqseg.kernels.regions import DIRECTIONS, link_runs


def dilate(region: np.ndarray, radius: int) -> np.ndarray:
    """Grow by a box that reaches ``radius`` cells along each axis."""
    out = region.copy()
    for axis in range(region.ndim):
        lines, reached = out.swapaxes(0, axis), 0
        while reached < radius:
            step = min(reached + 1, radius - reached)
            before = lines.copy(order="K")
            lines[step:] |= before[:-step]
            lines[:-step] |= before[step:]
            reached += step
    return out


def components(region: np.ndarray) -> tuple[np.ndarray, int]:
    """The connected parts of a 2-D or 3-D region, numbered from 1, and how many there are."""
    runs, stride = _runs(region)
    objects = np.empty(len(runs), np.int64)
    count = link_runs(runs, stride, np.zeros(len(DIRECTIONS)), objects, np.empty(len(runs)))
    numbers = np.zeros(region.shape, np.int64)
    numbers[region] = np.repeat(objects + 1, runs[:, 2] - runs[:, 1] + 1)
    return numbers, count


def _runs(region: np.ndarray) -> tuple[np.ndarray, int]:
    """Runs, and lines in a slice, as ``kernels.regions`` takes them."""
    *slices, rows, columns = region.shape
    padded = np.zeros((*slices, rows + 1, columns + 2), bool)
    padded[..., :rows, 1:-1] = region
    flat = padded.ravel()
    starts, stops = np.flatnonzero(flat[1:] != flat[:-1]).reshape(-1, 2).T
    lines, first = np.divmod(starts, columns + 2)
    return np.column_stack([lines, first, first + stops - starts - 1]), rows + 1
