"""Distances between the borders of two regions."""

from collections.abc import Iterable, Iterator, Sequence
from math import nan
from typing import Literal

import numpy as np

from vqseg.kernels.threads import thread_count


def hausdorff95(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int, steps: Sequence[float]
) -> list[float]:
    """The larger of the two directed 95th percentiles of the distance between border voxels.

    ``pairs`` are frames with the classes 1 to ``classes``, whose distances are pooled. Frames that
    lack either region of a class are left out; NaN if all do.
    """
    directed: list[tuple[list[np.ndarray], list[np.ndarray]]] = [([], []) for _ in range(classes)]
    for place, *regions in regions_by_class(pairs, classes):
        if all(region.any() for region in regions):
            (first, second), (forth, back) = map(_border, regions), directed[place]
            forth.append(_distances(first, second, steps))
            back.append(_distances(second, first, steps))
    return [
        max(float(np.percentile(np.concatenate(parts), 95)) for parts in both) if both[0] else nan
        for both in directed
    ]


def regions_by_class(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each class that a pair of frames has: its place from 0, and its two regions in one box."""
    for first, second in pairs:
        for place, both in enumerate(
            zip(*(_boxes(f, classes) for f in (first, second)), strict=True)
        ):
            if boxes := list(filter(None, both)):
                # With a margin, a box is one voxel thick only where the scan is.
                box = tuple(
                    slice(max(min(s.start for s in spans) - 1, 0), max(s.stop for s in spans) + 1)
                    for spans in zip(*boxes, strict=True)
                )
                yield place, first[box] == place + 1, second[box] == place + 1


def _boxes(frame: np.ndarray, classes: int) -> list[tuple[slice, ...] | None]:
    """Each class's bounding box, if the frame has it."""
    from scipy.ndimage import find_objects

    if frame.flags.f_contiguous:
        return [box and box[::-1] for box in find_objects(frame.T, classes)]
    return find_objects(frame, classes)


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
        threads = thread_count() if len(apart) > 1000 else 1
        tree = KDTree(_positions(target, steps), balanced_tree=False, compact_nodes=False)
        distances[: len(apart)] = tree.query(apart, workers=threads)[0]
    return distances


def _positions(region: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    order: Literal["F", "C"] = "F" if region.flags.f_contiguous else "C"
    flat = np.flatnonzero(region.ravel(order))
    return np.column_stack(np.unravel_index(flat, region.shape, order)) * steps
