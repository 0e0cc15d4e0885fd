"""Resampling between axis-aligned lattices, with a triangle filter that prevents aliasing."""

from collections.abc import Sequence
from math import prod

import numpy as np

from vqseg.kernels.compiler import inline, kernel, read_only


def resample(
    array: np.ndarray, origin: Sequence[float], step: Sequence[float], shape: Sequence[int]
) -> np.ndarray:
    """Cells of ``step`` voxels whose first has its low corner at ``origin``, in float32.

    Voxel i spans i to i + 1. Small cells interpolate linearly, and large ones average. Cells
    beyond the array repeat its edge.

    >>> resample(np.array([[0, 2]]), (0, 0), (1, 0.5), (1, 4)).tolist()
    [[0.0, 0.5, 1.5, 2.0]]
    """
    needed = []
    for length, low, size, count in zip(array.shape, origin, step, shape, strict=True):
        first = min(max(int(low - size - 1), 0), length - 1)
        needed.append(slice(first, max(int(low + (count + 1) * size + 2), first + 1)))
    out = np.ascontiguousarray(array[tuple(needed)], np.float32)
    # The last axis does not vectorise, so it is done while the array is smallest.
    axes = range(array.ndim) if prod(shape) < out.size else reversed(range(array.ndim))
    for axis in axes:
        before, after = out.shape[:axis], out.shape[axis + 1 :]
        source = read_only(out.reshape(prod(before), -1, prod(after)))
        out = np.zeros((*before, shape[axis], *after), np.float32)
        target = out.reshape(len(source), shape[axis], -1)
        _resample_middle_axis(
            source, float(origin[axis] - needed[axis].start), step[axis] * 1.0, target
        )
    return out


@kernel
def _resample_middle_axis(source: np.ndarray, origin: float, step: float, out: np.ndarray) -> None:
    outer, length, inner = source.shape
    reach = max(0.75 * step, 1.0)
    taps = np.empty(int(2 * reach) + 2, np.float32)
    for cell in range(out.shape[1]):
        centre = min(max(origin + (cell + 0.5) * step - 0.5, 0.0), length - 1.0)
        first = max(int(centre - reach + 1), 0)
        count = min(int(centre + reach) + 1, length) - first
        total = 0.0
        for t in range(count):
            taps[t] = 1 - abs(first + t - centre) / reach
            total += taps[t]
        for t in range(count):
            weight, row = np.float32(taps[t] / total), np.uint64(first + t)
            if inner == 1:
                for o in range(outer):
                    out[o, cell, 0] += weight * source[o, row, 0]
            else:
                for o in range(outer):
                    for i in range(inner):
                        out[o, cell, i] += weight * source[o, row, i]


def sample_at(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A 2-D or 3-D array at ``places`` (axes, ...), interpolated linearly and held at its edge."""
    volume = np.ascontiguousarray(array, np.float32).reshape(-1, *array.shape[-2:])
    out = np.empty(places.shape[1:], np.float32)
    _interpolate(volume, places.astype(np.float32, copy=False).reshape(array.ndim, -1), out.ravel())
    return out


@inline
def _neighbours(place: float, length: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """The indices either side of ``place``, and the second's share."""
    held = min(float(place), length - 1.0) if place > 0 else 0.0
    low = int(held)
    return np.uint32(low), np.uint32(min(low + 1, length - 1)), np.float32(held - low)


@inline
def _in_plane(volume: np.ndarray, z: np.uint32, y: float, x: float) -> float:
    top, bottom, down = _neighbours(y, volume.shape[1])
    left, right, along = _neighbours(x, volume.shape[2])
    upper = volume[z, top, left] + along * (volume[z, top, right] - volume[z, top, left])
    lower = volume[z, bottom, left] + along * (volume[z, bottom, right] - volume[z, bottom, left])
    return upper + down * (lower - upper)


@kernel
def _interpolate(volume: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    planes, rows, columns = places[0], places[-2], places[-1]
    for i in range(len(out)):
        near, far, share = _neighbours(planes[i], len(volume))
        out[i] = _in_plane(volume, near, rows[i], columns[i])
        if share > 0:
            out[i] += share * (_in_plane(volume, far, rows[i], columns[i]) - out[i])
