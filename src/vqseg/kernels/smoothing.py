"""Separable linear filters on 2-D and 3-D arrays. Borders are reflected, as in SciPy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.compiler import inline, kernel, read_only
from vqseg.kernels.threads import in_blocks

_VOXELS_PER_BLOCK = 1 << 17


def gaussian(array: np.ndarray, sigma: float | Sequence[float] | np.ndarray) -> np.ndarray:
    """Smooth with a Gaussian cut off at 3σ. ``sigma`` is in voxels, for all axes or for each."""
    widths = np.full(array.ndim, sigma).tolist()
    return separable(array, [_gaussian_taps(width) for width in widths])


@lru_cache(maxsize=256)
def _gaussian_taps(sigma: float) -> np.ndarray:
    radius = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def box_mean(array: np.ndarray, size: int | Sequence[int] | np.ndarray) -> np.ndarray:
    """The mean over a window of ``size`` voxels, for all axes or for each."""
    return separable(array, [np.full(n, 1 / n) for n in np.broadcast_to(size, array.ndim)])


def separable(array: np.ndarray, taps: Sequence[np.ndarray]) -> np.ndarray:
    """Correlate each axis with its own ``taps``. The result is float32, in C order."""
    volume = np.ascontiguousarray(array, np.float32).reshape(-1, *array.shape[-2:])
    across, down, along = (np.asarray(t, np.float32) for t in [[1], *taps][-3:])
    out = np.empty_like(volume)
    depth, height, length = volume.shape
    rows = max(_VOXELS_PER_BLOCK // length, 1)
    if depth > 1:
        rows = -(-rows // height) * height  # whole planes, so that none is blended twice
    in_blocks(_filter_rows, depth * height, rows, read_only(volume), across, down, along, out)
    return out.reshape(array.shape)


@inline
def reflected(index: int, length: int) -> int:
    """Where ``index`` falls in ``d c b a | a b c d | d c b a``."""
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@inline
def _blend_tiles(
    zero: Any,
    source: np.ndarray,
    offsets: np.ndarray,
    taps: np.ndarray,
    out: np.ndarray,
    at: int,
    count: int,
) -> None:
    for tile in range(0, count, lanes.width(zero)):
        first = min(tile, count - lanes.width(zero))  # the last tile overlaps the one before
        blend = zero
        for t in range(len(taps)):
            blend += lanes.load(zero, source, offsets[t] + first) * taps[t]
        lanes.store(blend, out, at + first)


@kernel
def _blend(
    source: np.ndarray, offsets: np.ndarray, taps: np.ndarray, out: np.ndarray, at: int, count: int
) -> None:
    """out[at + i] = Σ taps[t]·source[offsets[t] + i], on flat arrays."""
    wide, narrow = lanes.zeros(out, 4), lanes.zeros(out, 1)
    if count >= lanes.width(wide):
        _blend_tiles(wide, source, offsets, taps, out, at, count)
    elif count >= lanes.width(narrow):
        _blend_tiles(narrow, source, offsets, taps, out, at, count)
    else:
        for i in range(count):
            blend = np.float32(0)
            for t in range(len(taps)):
                blend += taps[t] * source[offsets[t] + i]
            out[at + i] = blend


@kernel
def _filter_rows(
    start: int,
    stop: int,
    volume: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    along: np.ndarray,
    out: np.ndarray,
) -> None:
    depth, height, length = volume.shape
    source, target = volume.reshape(-1), out.reshape(-1)
    is_flat = len(across) == 1 and across[0] == 1
    plane = np.empty(0 if is_flat else height * length, np.float32)
    margin = len(along) // 2
    line = np.empty(length + len(along), np.float32)
    offsets = np.empty(max(len(across), len(down), len(along)), np.int64)
    for row in range(start, stop):
        z, y = row // height, row % height
        if not is_flat and (y == 0 or row == start):
            for t in range(len(across)):
                offsets[t] = reflected(z + t - len(across) // 2, depth) * height * length
            _blend(source, offsets, across, plane, y * 0, height * length)
        for t in range(len(down)):
            offsets[t] = (z * height * is_flat + reflected(y + t - len(down) // 2, height)) * length
        _blend(source if is_flat else plane, offsets, down, line, margin, length)
        for t in range(margin):
            line[t] = line[margin + reflected(t - margin, length)]
            line[margin + length + t] = line[margin + reflected(length + t, length)]
        for t in range(len(along)):
            offsets[t] = t
        _blend(line, offsets, along, target, row * length, length)
