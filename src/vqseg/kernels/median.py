"""The median filter, as a fixed network of minima and maxima that runs on many pixels at once.

Each column of the window is sorted once and shared by all windows that hold it, as is each merged
run of 2, 4, ... columns. Comparisons that cannot reach the middle rank are left out. Wide windows
on 8-bit pictures use running histograms instead, whose cost does not grow with the window.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from vqseg.kernels.buffers import buffer
from vqseg.kernels.compiler import kernel
from vqseg.kernels.threads import in_blocks

_TILE_BYTES = 2048  # of each wire, so that the network's wires stay in the nearest caches
_TILES_PER_BLOCK = 32
_WIDE = 100  # pixels in a window, beyond which histograms are quicker
Wire = tuple[int, int]  # a value's number, and how many pixels to the right it is read


def median(array: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The median over a window of odd ``sizes``. Borders are reflected; the type is kept."""
    padded = np.pad(array, [(size // 2,) * 2 for size in sizes], mode="symmetric")
    padded = np.ascontiguousarray(padded)
    if (
        array.dtype == np.uint8
        and array.ndim == 2
        and math.prod(sizes) > _WIDE
        and max(sizes) < 256
    ):
        out = np.empty(array.shape, np.uint8)
        in_blocks(_count, len(out), 8 * sizes[0], padded, sizes[0], sizes[1], out)
        return out
    strides = np.array(padded.strides[:-1]) // padded.itemsize
    rows = np.array(list(itertools.product(*map(range, sizes[:-1])))) @ strides
    program, slots = _program(len(rows), sizes[-1])
    out = np.empty_like(padded)
    count = padded.size - rows[-1] - sizes[-1] + 1
    tile = max(_TILE_BYTES // padded.itemsize, 4 * sizes[-1])
    block = _TILES_PER_BLOCK * (tile - sizes[-1] + 1)
    in_blocks(
        _run, count, block, padded.ravel(), rows, sizes[-1], program, slots, tile, out.ravel()
    )
    return out[tuple(map(slice, array.shape))]


class _Network:
    """Batcher's odd-even merges. Values 0 to ``inputs`` − 1 are the window's rows."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.steps: list[tuple[bool, Wire, Wire]] = []  # whether the maximum, and of what

    def exchange(self, a: Wire, b: Wire) -> list[Wire]:
        self.steps += [(False, a, b), (True, a, b)]
        last = self.inputs + len(self.steps) - 1
        return [(last - 1, 0), (last, 0)]

    def merge(self, a: list[Wire], b: list[Wire]) -> list[Wire]:
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return self.exchange(a[0], b[0])
        (first, *even), odd = self.merge(a[::2], b[::2]), self.merge(a[1::2], b[1::2])
        pairs = [wire for x, y in zip(odd, even, strict=False) for wire in self.exchange(x, y)]
        return [first, *pairs, *even[len(odd) :], *odd[len(even) :]]

    def sort(self, wires: list[Wire]) -> list[Wire]:
        half = len(wires) // 2
        return self.merge(self.sort(wires[:half]), self.sort(wires[half:])) if half else wires


def _shifted(wires: list[Wire], by: int) -> list[Wire]:
    return [(value, shift + by) for value, shift in wires]


@cache
def _program(rows: int, columns: int) -> tuple[np.ndarray, int]:
    """Steps (is maximum, slot, slot a, shift a, slot b, shift b), and how many slots they use."""
    network = _Network(rows)
    runs = [network.sort([(row, 0) for row in range(rows)])]
    for level in range(int(math.log2(columns))):
        runs.append(network.merge(runs[-1], _shifted(runs[-1], 1 << level)))
    window: list[Wire] = []
    for level in reversed(range(len(runs))):
        if columns >> level & 1:
            window = network.merge(window, _shifted(runs[level], len(window) // rows))

    # Backwards from the median, which gets the slot after the inputs': a value holds a slot from
    # its last use to its making.
    slot_of = {window[len(window) // 2][0]: rows} | {row: row for row in range(rows)}
    free: list[int] = []
    slots, program = rows + 1, []
    for value, (is_maximum, a, b) in reversed(list(enumerate(network.steps, rows))):
        if value in slot_of:
            for source, _ in (a, b):
                if source not in slot_of:
                    if not free:
                        free.append(slots)
                        slots += 1
                    slot_of[source] = free.pop()
            program.append((is_maximum, slot_of[value], slot_of[a[0]], a[1], slot_of[b[0]], b[1]))
            free.append(slot_of[value])
    return np.array(program[::-1], np.int64).reshape(-1, 6), slots


@kernel
def _run(
    start: int,
    stop: int,
    source: np.ndarray,
    rows: np.ndarray,
    columns: int,
    program: np.ndarray,
    slots: int,
    tile: int,
    out: np.ndarray,
) -> None:
    pitch = tile + 64
    wires = buffer(slots + 1, pitch * source.itemsize // 4).ravel().view(source.dtype)
    result = np.uint64(len(rows) * pitch if len(program) else 0)
    for first in range(start, stop, tile - columns + 1):
        count = min(tile - columns + 1, stop - first)
        for row in range(len(rows)):
            to, at = np.uint64(row * pitch), np.uint64(first + rows[row])
            for i in range(np.uint64(count + columns - 1)):
                wires[to + i] = source[at + i]
        for step in range(len(program)):
            to = np.uint64(program[step, 1] * pitch)
            a = np.uint64(program[step, 2] * pitch + program[step, 3])
            b = np.uint64(program[step, 4] * pitch + program[step, 5])
            if program[step, 0]:
                for i in range(np.uint64(tile)):
                    x, y = wires[a + i], wires[b + i]
                    wires[to + i] = x if x > y else y
            else:
                for i in range(np.uint64(tile)):
                    x, y = wires[a + i], wires[b + i]
                    wires[to + i] = x if x < y else y
        for i in range(np.uint64(count)):
            out[np.uint64(first) + i] = wires[result + i]


@kernel
def _count(
    start: int, stop: int, padded: np.ndarray, rows: int, columns: int, out: np.ndarray
) -> None:
    """Keep, for each column of the window and for all of it, how many values are at most each v."""
    width = padded.shape[1]
    steps = np.empty((257, 256), np.uint8)  # what one value adds; the last row is for none
    for value in range(257):
        for v in range(256):
            steps[value, v] = v >= value
    counts = np.zeros((width + columns, 256), np.uint8)  # after ``columns`` empty ones
    window, half = np.empty(256, np.uint16), np.uint16(rows * columns // 2)
    for bottom in range(start, stop + rows - 1):
        y = bottom - rows + 1
        for v in range(256):
            window[v] = 0
        for x in range(np.uint64(width)):
            new, old = padded[bottom, x], np.uint16(padded[y - 1, x] if y > start else 256)
            here, below = x + np.uint64(columns), np.uint16(0)
            for v in range(256):
                counts[here, v] += steps[new, v] - steps[old, v]
            if y >= start:
                for v in range(256):
                    total = np.uint16(window[v] + counts[here, v] - counts[x, v])
                    window[v] = total
                    below = np.uint16(below + np.uint16(total <= half))
                if np.int64(x) >= columns - 1:
                    out[y, np.int64(x) - columns + 1] = below
