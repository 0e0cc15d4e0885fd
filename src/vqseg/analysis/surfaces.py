"""Distances between the borders of two regions."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from vqseg.kernels.threads import thread_count


def hausdorff95(pairs: Iterable[tuple[np.ndarray, np.ndarray]], steps: Sequence[float]) -> float:
    """The larger of the two directed 95th percentiles of the distance between border voxels.

    ``pairs`` are boolean frames, whose distances are pooled. Frames that lack either region are
    left out; NaN if all do.
    """
    directed: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    for first, second in pairs:
        if first.any() and second.any():
            borders = _border(first), _border(second)
            directed[0].append(_distances(*borders, steps))
            directed[1].append(_distances(borders[1], borders[0], steps))
    if not directed[0]:
        return float("nan")
    return max(float(np.percentile(np.concatenate(parts), 95)) for parts in directed)


def _border(region: np.ndarray) -> np.ndarray:
    """The region's voxels that have a face on anything else, the image's edge included."""
    interior = region.copy(order="K")
    for axis in np.flatnonzero(np.array(region.shape) > 1):
        inner, whole = np.moveaxis(interior, axis, 0), np.moveaxis(region, axis, 0)
        inner[1:] &= whole[:-1]
        inner[:-1] &= whole[1:]
        inner[[0, -1]] = False
    return region & ~interior


def _distances(source: np.ndarray, target: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    from scipy.spatial import KDTree

    apart = _positions(source & ~target, steps)
    distances = np.zeros(np.count_nonzero(source))
    if len(apart):
        tree = KDTree(_positions(target, steps), balanced_tree=False, compact_nodes=False)
        distances[: len(apart)] = tree.query(apart, workers=thread_count())[0]
    return distances


def _positions(region: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    order: Literal["F", "C"] = "F" if region.flags.f_contiguous else "C"
    flat = np.flatnonzero(region.ravel(order))
    return np.column_stack(np.unravel_index(flat, region.shape, order)) * steps
