"""Filters made of the local mean and mean square, in one pass. Borders are reflected."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.compiler import inline, kernel, read_only
from vqseg.kernels.smoothing import reflected
from vqseg.kernels.threads import in_blocks

_VOXELS_PER_BLOCK = 1 << 17


class Rule(IntEnum):
    """What to make of a voxel x, its window's mean m and mean square q, and constants a, b, c."""

    MEAN = 0  # m
    ROOT = 1  # a·√(q + b) + c
    ADAPTIVE = 2  # m + β(x − m), with β = max(1 − (a + b·m + c·m²) / (q − m²), 0)


def from_moments(
    array: np.ndarray, sizes: Sequence[int], rule: Rule, constants: Sequence[float] = (0, 0, 0)
) -> np.ndarray:
    """Apply ``rule`` with a window of odd ``sizes``. The result is float32."""
    volume = np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.float32)
    volume = read_only(volume.reshape(-1, *array.shape[-2:]))
    out = np.empty(volume.shape, np.float32)
    rows = max(_VOXELS_PER_BLOCK // volume.shape[2], 4 * sizes[-2])
    in_blocks(
        _filter_rows, volume.shape[0] * volume.shape[1], rows, volume, np.array([1, *sizes][-3:]),
        int(rule), np.array(constants, np.float32), out,
    )  # fmt: skip
    return out.reshape(array.shape)


def mean_within(array: np.ndarray, labels: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The mean over those voxels of each window that have its centre's label, in float32."""
    margins = [(size // 2, size // 2) for size in sizes]
    margins[-1] = (sizes[-1] // 2, sizes[-1] // 2 + lanes.TILE)
    values, classes = (
        np.ascontiguousarray(np.pad(each, margins, mode="symmetric"), np.float32)
        for each in (array, labels)
    )
    offsets = np.ravel_multi_index(np.indices(sizes).reshape(len(sizes), -1), values.shape)
    firsts = np.indices((*array.shape[:-1], 1)).reshape(array.ndim, -1)
    starts = np.ravel_multi_index(firsts, values.shape)
    # Tiles read at these offsets cover all their windows: a tile is at least 32 voxels wide.
    columns = sorted({*range(0, sizes[-1], 32), sizes[-1] - 1})
    probes = offsets.reshape(-1, sizes[-1])[:, columns].ravel()
    out = from_moments(array, sizes, Rule.MEAN).reshape(starts.size, -1)
    rows = max(_VOXELS_PER_BLOCK // array.shape[-1], 1)
    in_blocks(
        _mend_borders, len(out), rows, values.ravel(), classes.ravel(), starts, offsets, probes, out
    )
    return out.reshape(array.shape)


@inline
def _sum_shifts(
    source: np.ndarray, at: int, stride: int, count: int, out: np.ndarray, to: int, length: int
) -> None:
    """out[to + i] = Σ source[at + t·stride + i] over t < count, in whole tiles."""
    zero = lanes.zeros(out, 4)
    for x in range(0, length, lanes.width(zero)):
        total = zero
        for t in range(count):
            total += lanes.load(zero, source, at + t * stride + x)
        lanes.store(total, out, to + x)


@kernel
def _filter_rows(
    start: int,
    stop: int,
    volume: np.ndarray,
    sizes: np.ndarray,
    rule: int,
    constants: np.ndarray,
    out: np.ndarray,
) -> None:
    depth, height, length = volume.shape
    planes, rows, columns = sizes[0], sizes[1], sizes[2]
    margin, pitch = columns // 2, (length + columns) // lanes.TILE * lanes.TILE + 2 * lanes.TILE
    # For x, then for x²: a line summed over planes, the latest such lines summed along, and those.
    lines, sums = np.zeros((2, pitch), np.float32), np.zeros((2, pitch), np.float32)
    recent = np.zeros((2, rows, pitch), np.float32)
    first, last = int(rule == 1), int(rule != 0)  # the moments that the rule needs
    share, zero = np.float32(1 / (planes * rows * columns)), np.float32(0)
    a, b, c = constants[0], constants[1], constants[2]
    for row in range(start, stop):
        z, y = row // height, row % height
        for ahead in range(0 if y == 0 or row == start else rows - 1, rows):
            source = reflected(y + ahead - rows // 2, height)
            for moment in range(first, last + 1):
                line = lines[moment, margin:]
                for plane in range(planes):
                    values = volume[reflected(z + plane - planes // 2, depth), source]
                    for x in range(length):
                        value = np.float32(values[x])
                        line[x] = (value * value if moment else value) + (
                            line[x] if plane else zero
                        )
                for t in range(margin):
                    lines[moment, t] = line[reflected(t - margin, length)]
                    line[length + t] = line[reflected(length + t, length)]
                slot = (moment * rows + (y + ahead) % rows) * pitch
                _sum_shifts(lines, moment * pitch, 1, columns, recent, slot, length)
        for moment in range(first, last + 1):
            _sum_shifts(recent, moment * rows * pitch, pitch, rows, sums, moment * pitch, length)
        if rule == 0:
            for x in range(length):
                out[z, y, x] = sums[0, x] * share
        elif rule == 1:
            for x in range(length):
                out[z, y, x] = a * np.sqrt(sums[1, x] * share + b) + c
        else:
            for x in range(length):
                mean = sums[0, x] * share
                noise, variance = a + mean * (b + mean * c), sums[1, x] * share - mean * mean
                gain = (variance - noise) / variance if variance > abs(noise) else zero
                out[z, y, x] = mean + gain * (np.float32(volume[z, y, x]) - mean)


@kernel
def _mend_borders(
    start: int,
    stop: int,
    values: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    probes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Replace the plain mean in ``out``, in the tiles whose windows hold more than one label."""
    length = out.shape[1]
    sums, counts = np.empty(lanes.TILE, np.float32), np.empty(lanes.TILE, np.float32)
    zero = lanes.zeros(sums, 4)
    for row in range(start, stop):
        for x in range(0, length, lanes.width(zero)):
            at, variety = starts[row] + x, zero
            for offset in probes:
                gap = lanes.load(zero, classes, at + offset) - classes[at]
                variety += gap * gap
            if lanes.total(variety) == 0:
                continue
            own = lanes.load(zero, classes, at + offsets[len(offsets) // 2])
            total, count = zero, zero
            for offset in offsets:
                gap = lanes.load(zero, classes, at + offset) - own
                same = lanes.if_less(gap * gap, 0.5, 1, 0)
                total += same * lanes.load(zero, values, at + offset)
                count += same
            lanes.store(total, sums, 0)
            lanes.store(count, counts, 0)
            for i in range(min(lanes.width(zero), length - x)):
                out[row, np.uint64(x + i)] = sums[i] / counts[i]
