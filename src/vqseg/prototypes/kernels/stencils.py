"""The magnitudes of small linear filters, summed over coarse cells."""

import math
from collections.abc import Sequence

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import kernel, read_only

_VOXELS_PER_BLOCK = 1 << 16


def pooled_magnitudes(
    array: np.ndarray,
    weights: np.ndarray,
    stencils: np.ndarray,
    lags: Sequence[int],
    cell: Sequence[int],
) -> np.ndarray:
    """(len(stencils), *cells): Σ weights·|stencil ⋆ array| in each cell; the last may be partial.

    A stencil's entries are ``lags`` voxels apart. ``weights`` must be 0 wherever a stencil reaches
    beyond the array.
    """
    owners, *indices = np.nonzero(stencils)
    strides = np.cumprod([1, *array.shape[:0:-1]])[::-1]
    offsets = (np.transpose(indices) - np.array(stencils.shape[1:]) // 2) @ (strides * lags)
    starts = np.searchsorted(owners, np.arange(len(stencils) + 1))
    taps = stencils[stencils != 0].astype(np.float32)
    margin = np.abs(offsets).max() + lanes.TILE
    source = np.zeros(array.size + 2 * margin, np.float32)
    source[margin:-margin].reshape(array.shape)[...] = array
    counts = [-(-length // size) for length, size in zip(array.shape, cell, strict=True)]
    out = np.empty((len(stencils), math.prod(counts[:-1]), counts[-1]), np.float32)
    volume = read_only(np.ascontiguousarray(weights, np.float32).reshape(-1, *array.shape[-2:]))
    block = max(_VOXELS_PER_BLOCK * out.shape[1] // array.size, 1)
    in_blocks(
        _pool, out.shape[1], block, source, volume, np.array([1, *cell][-3:]), starts,
        offsets + margin, taps, out,
    )  # fmt: skip
    return out.reshape(len(stencils), *counts)


@kernel
def _pool(
    start: int,
    stop: int,
    source: np.ndarray,
    weights: np.ndarray,
    cell: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    taps: np.ndarray,
    out: np.ndarray,
) -> None:
    depth, height, length = weights.shape
    rows = (height + cell[1] - 1) // cell[1]
    pitch = out.shape[2] * cell[2] + lanes.TILE
    sums = np.zeros(len(out) * pitch, np.float32)
    zero = lanes.zeros(sums, 4)
    for line in range(start, stop):
        top, left = line // rows * cell[0], line % rows * cell[1]
        for z in range(top, min(top + cell[0], depth)):
            for y in range(left, min(left + cell[1], height)):
                for x in range(0, length, lanes.width(zero)):
                    at = (z * height + y) * length + x
                    weight = lanes.load_some(zero, weights, at, length - x)
                    for k in range(len(out)):
                        change = zero
                        for t in range(starts[k], starts[k + 1]):
                            change += lanes.load(zero, source, at + offsets[t]) * taps[t]
                        size = lanes.if_less(change, zero, zero - change, change)
                        so_far = lanes.load(zero, sums, k * pitch + x)
                        lanes.store(so_far + size * weight, sums, k * pitch + x)
        for k in range(len(out)):
            for column in range(out.shape[2]):
                first, total = np.uint64(k * pitch + column * cell[2]), np.float32(0)
                for i in range(first, first + np.uint64(cell[2])):
                    total += sums[i]
                    sums[i] = 0
                out[k, line, column] = total
