"""The median filter: OpenCV's where it has one, and else a sorting network on many voxels at once.

The network sorts each column of the window once, for all windows that hold it, and likewise merges
each run of 2, 4, ... columns. Comparisons that cannot reach the middle rank are left out.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

_TILE_BYTES = 1 << 16  # of each wire: enough to hide the cost of a call
_MOST_BYTES = 1 << 25  # of all wires
Wire = tuple[int, int]  # a value's number, and how many voxels to the right it is read
Step = tuple[np.ufunc, int, Wire, Wire]  # minimum or maximum, where it goes, and of what


def median(array: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Take the median of uint8, uint16 or float32 in a window of odd ``sizes``."""
    margins = [size // 2 for size in sizes]
    padded = np.ascontiguousarray(np.pad(array, np.transpose([margins] * 2), mode="symmetric"))
    if suits_opencv(array, sizes):
        smooth, starts = cv2.medianBlur(padded, sizes[0]), margins
    else:
        smooth, starts = _by_network(padded, sizes), [0] * array.ndim
    return smooth[tuple(slice(at, at + n) for at, n in zip(starts, array.shape, strict=True))]


def suits_opencv(array: np.ndarray, sizes: Sequence[int]) -> bool:
    """Tell whether OpenCV has it: square 2-D windows, of any size on bytes and else up to 5."""
    return array.ndim == 2 and sizes[0] == sizes[1] and (array.dtype == np.uint8 or sizes[0] <= 5)


def _by_network(padded: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Run the sorting network, and store each window's median at its first corner."""
    strides = np.array(padded.strides[:-1]) // padded.itemsize
    rows = np.array(list(itertools.product(*map(range, sizes[:-1])))) @ strides
    program, slots = _program(len(rows), sizes[-1])
    source, out, reach = padded.ravel(), np.empty_like(padded), sizes[-1] - 1
    count = padded.size - rows[-1] - reach
    tiles = math.ceil(count * padded.itemsize / min(_TILE_BYTES, _MOST_BYTES / slots))
    tile = math.ceil(count / tiles)
    length = tile + reach
    wires = np.zeros((slots, (length + reach) // 64 * 64 + 64), padded.dtype)
    steps = [
        (extreme, wires[a, i : i + length], wires[b, j : j + length], wires[slot, :length])
        for extreme, slot, (a, i), (b, j) in program
    ]
    for start in range(0, count, tile):
        first = min(start, count - tile)
        for wire, row in zip(wires, rows, strict=False):
            wire[:length] = source[first + row :][:length]
        for extreme, one, other, result in steps:
            extreme(one, other, out=result)
        out.ravel()[first : first + tile] = wires[len(rows) if steps else 0, :tile]
    return out


class _Network:
    """Batcher's odd-even merges. Values 0 to ``inputs`` − 1 are the window's rows."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.steps: list[tuple[np.ufunc, Wire, Wire]] = []

    def exchange(self, a: Wire, b: Wire) -> list[Wire]:
        self.steps += [(np.minimum, a, b), (np.maximum, a, b)]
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
def _program(rows: int, columns: int) -> tuple[list[Step], int]:
    """List the comparisons that lead to the median, and count the buffers that they reuse."""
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
    for value, (extreme, a, b) in reversed(list(enumerate(network.steps, rows))):
        if value in slot_of:
            for source, _ in (a, b):
                if source not in slot_of:
                    if not free:
                        free.append(slots)
                        slots += 1
                    slot_of[source] = free.pop()
            program.append((extreme, slot_of[value], (slot_of[a[0]], a[1]), (slot_of[b[0]], b[1])))
            free.append(slot_of[value])
    return program[::-1], slots
