"""Distances to a region, and an image's values across and along the level sets of a distance."""

from functools import lru_cache

import numpy as np

from vqseg.kernels.compiler import kernel


def distance_to(region: np.ndarray, limit: int) -> np.ndarray:
    """Each cell's Euclidean distance to the nearest cell of ``region``, or ``limit`` if less."""
    squares = np.multiply(~region, np.float32(limit**2), order="C")
    last_first = (region.ndim - 1, *range(region.ndim - 1))
    for _ in range(region.ndim):
        source = np.ascontiguousarray(squares.transpose(last_first))
        squares = source.copy()
        _lower_envelope(source.ravel(), source[0].size, min(limit, len(source)), squares.ravel())
    return np.sqrt(squares, out=squares)


@kernel
def _lower_envelope(source: np.ndarray, stride: int, limit: int, out: np.ndarray) -> None:
    for shift in range(1, limit):
        cost = np.float32(shift * shift)
        later, later_out = source[shift * stride :], out[shift * stride :]
        for i in range(len(later)):
            value = later[i] + cost
            out[i] = value if value < out[i] else out[i]
        for i in range(len(later)):
            value = source[i] + cost
            later_out[i] = value if value < later_out[i] else later_out[i]


@lru_cache(maxsize=64)
def places_in(shape: tuple[int, ...]) -> np.ndarray:
    """(axes, cells): each cell's indices. The array is shared: never write to it."""
    return np.indices(shape, np.float32).reshape(len(shape), -1)


def across_contours(image: np.ndarray, normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(offsets, *shape): ``image`` at its cell that is nearest to x + offset × normal(x)."""
    out = np.empty((len(offsets), *image.shape), np.float32)
    places = places_in(image.shape)
    lengths = np.array(image.shape, np.int32)
    _gather(
        image.ravel(),
        lengths,
        places,
        normals.reshape(places.shape),
        offsets,
        out.reshape(len(out), -1),
    )
    return out


@kernel
def _gather(
    image: np.ndarray,
    lengths: np.ndarray,
    places: np.ndarray,
    normals: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    index = np.empty(len(image), np.float32)  # exact up to 2²⁴ cells, and it vectorises
    for k in range(len(offsets)):
        offset = offsets[k]
        for axis in range(len(lengths)):
            scale, last = np.float32(lengths[axis] * (axis > 0)), np.float32(lengths[axis] - 1)
            for i in range(len(image)):
                place = np.rint(places[axis, i] + offset * normals[axis, i])
                place = place if place > 0 else np.float32(0)
                place = place if place < last else last
                index[i] = index[i] * scale + place if axis else place
        for i in range(len(image)):
            out[k, i] = image[np.uint32(index[i])]


def along_contours(image: np.ndarray, distance: np.ndarray, reach: int, skip: int) -> np.ndarray:
    """Average ``image`` over cells at much the same ``distance``, in the plane of the last axes.

    The average takes in every ``skip``-th cell up to ``reach`` cells away.
    """
    *planes, rows, columns = image.shape
    # Padding of an impossible distance gets no weight, so rows can be read as one flat run.
    padded = np.full((2, *planes, rows + reach, columns + reach), 1e6, np.float32)
    padded[0, ..., :rows, :columns] = image
    padded[1, ..., :rows, :columns] = distance
    sums = np.zeros_like(padded)
    _pool(padded.reshape(2, -1), columns + reach, reach, skip, sums.reshape(2, -1))
    return sums[0, ..., :rows, :columns] / sums[1, ..., :rows, :columns]


@kernel
def _pool(padded: np.ndarray, stride: int, reach: int, skip: int, sums: np.ndarray) -> None:
    values, levels, total, mass = padded[0], padded[1], sums[0], sums[1]
    for down in range(-reach, reach + 1, skip):
        for right in range(-reach, reach + 1, skip):
            if down * down + right * right > reach * (reach + 1):
                continue
            shift = down * stride + right
            here, there = max(-shift, 0), max(shift, 0)
            own, other, value = levels[here:], levels[there:], values[there:]
            to_total, to_mass = total[here:], mass[here:]
            for i in range(len(values) - abs(shift)):
                weight = np.float32(1.25) - abs(own[i] - other[i])
                weight = weight if weight > 0 else np.float32(0)
                to_total[i] += weight * value[i]
                to_mass[i] += weight
