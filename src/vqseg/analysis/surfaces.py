"""Distances between the borders of two regions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import nan

import numpy as np

from vqseg.analysis.runs import changes, memory_order
from vqseg.kernels.threads import parallel_map

_EXACT_TREE = {"algorithm": 4, "leaf_max_size": 16}  # FLANN's single k-d tree


def hausdorff95(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int, steps: Sequence[float]
) -> list[float]:
    """The larger of the two directed 95th percentiles of the distance between border voxels.

    ``pairs`` are frames with the classes 1 to ``classes``, whose distances are pooled. Frames that
    lack either region of a class are left out; NaN if all do.
    """
    pooled = defaultdict(list)
    for pair in pairs:
        order = memory_order(pair[0])
        first, second = (_borders(np.ascontiguousarray(each.transpose(order))) for each in pair)
        for key, found in _directed(first, second, np.take(steps, order)).items():
            pooled[key].append(found)
    directed = {key: np.percentile(np.concatenate(parts), 95) for key, parts in pooled.items()}
    return [
        float(max(directed.get((value, way), nan) for way in (0, 1)))
        for value in range(1, classes + 1)
    ]


def _borders(labels: np.ndarray) -> np.ndarray:
    """The labels of the voxels that have a face on anything else, the image's edge included."""
    is_border = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        marks, values = is_border.swapaxes(0, axis), labels.swapaxes(0, axis)
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[[0, -1]] = True
    return labels * is_border


def _directed(
    first: np.ndarray, second: np.ndarray, steps: np.ndarray
) -> dict[tuple[int, int], np.ndarray]:
    """By class and direction, the distance from each border voxel to the other map's nearest."""
    import cv2

    borders, voxels = (first, second), (_by_value(first), _by_value(second))

    def positions(flat: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(flat, first.shape)) * steps

    def distances(key: tuple[int, int]) -> np.ndarray:
        value, way = key
        source, found = voxels[way][value], np.zeros(len(voxels[way][value]))
        if len(apart := positions(source[borders[1 - way].take(source) != value])):
            target = positions(voxels[1 - way][value])
            tree = cv2.flann.Index(target.astype(np.float32), _EXACT_TREE)
            nearest = tree.knnSearch(apart.astype(np.float32), 1, params={})[0][:, 0]
            found[: len(apart)] = np.linalg.norm(apart - target[nearest], axis=1)
        return found

    keys = [(value, way) for value in voxels[0].keys() & voxels[1].keys() for way in (0, 1)]
    return dict(zip(keys, parallel_map(distances, keys), strict=True))


def _by_value(labels: np.ndarray) -> dict[int, np.ndarray]:
    """The flat indices of each value above 0."""
    flat = np.flatnonzero(labels != 0)
    flat = flat[np.argsort(labels.take(flat), kind="stable")]
    starts = changes(labels.take(flat))
    return dict(zip(labels.take(flat[starts]).tolist(), np.split(flat, starts[1:]), strict=False))
