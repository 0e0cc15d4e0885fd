"""A label map as runs: stretches of one value along the axis that is contiguous in memory.

A map has far fewer runs than voxels, so objects and their figures are quick to find from them.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np

from vqseg.core.threads import parallel_map

Pairs = tuple[np.ndarray, np.ndarray]  # of runs' indices

# (slice, row) steps to half of the eight lines around a line. A picture has only the first.
NEXT_LINES = ((0, 1), (1, 0), (1, -1), (1, 1))
_BLOCK = 4096  # runs


class Runs:
    """The runs of all values but 0, by value and then in raster order.

    Attributes
    ----------
    order, shape
        The array's axes, from the slowest in memory to the fastest, and their lengths.
    values, starts, lengths
        Each run's label, the flat index of its first voxel, and its number of voxels.
    first, last
        The keys of its ends. Keys count the voxels of one padded volume for each value, so that a
        step to any neighbour is a fixed difference that never reaches another line or value.
    width, height
        The keys in a line, and the lines in a slice.
    """

    def __init__(
        self, labels: np.ndarray, without: Collection[int] = (), order: np.ndarray | None = None
    ) -> None:
        order = memory_order(labels) if order is None else order
        self.order, self.shape = order, tuple(labels.shape[axis] for axis in order)
        flat, (slices, rows, columns) = self.flat(labels), (1, *self.shape)[-3:]
        begins = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
        begins[::columns] = True
        bounds = np.flatnonzero(begins)
        values = flat[bounds[:-1]]
        is_wanted = values != 0
        for value in without:
            is_wanted &= values != value
        chosen = np.flatnonzero(is_wanted)
        chosen = chosen[np.argsort(values[chosen], kind="stable")]
        self._bounds, self._chosen = bounds, chosen
        self.values, self.starts = values[chosen].astype(np.int64), bounds[chosen]
        self.lengths = bounds[chosen + 1] - self.starts

        self.width, self.height = columns + 2, rows + 1
        lines = self.starts // columns
        padding = 2 * lines + lines // rows * self.width
        self.first = self.values * ((slices + 1) * self.height * self.width) + self.starts + padding
        self.last = self.first + self.lengths - 1

    def __len__(self) -> int:
        return len(self.starts)

    def flat(self, array: np.ndarray) -> np.ndarray:
        """An array on the same grid, as ``starts`` index it."""
        return array.transpose(self.order).ravel()

    def sums(self, flat: np.ndarray) -> np.ndarray:
        """The sum of a ``flat`` array over each run."""
        bounds, sums = self._bounds, np.zeros(len(self._bounds))
        dtype = "u4" if flat.dtype in (np.uint8, bool) else "f8"
        last = self._chosen.max() + 1
        for low in range(self._chosen.min(), last, _BLOCK):  # NumPy converts all that it is given
            high = min(low + _BLOCK, last)
            part, starts = flat[bounds[low] : bounds[high]], bounds[low:high] - bounds[low]
            sums[low:high] = np.add.reduceat(part, starts, dtype=dtype)
        return sums[self._chosen]

    def places(self, chosen: np.ndarray) -> np.ndarray:
        """The slice, the row, and the first and last column of the ``chosen`` runs."""
        lines, first = np.divmod(self.starts[chosen], self.shape[-1])
        return np.array(
            [*np.divmod(lines, self.shape[-2]), first, first + self.lengths[chosen] - 1]
        )

    def hold(self, keys: np.ndarray) -> np.ndarray:
        """Which ``keys`` lie in a run."""
        before = np.searchsorted(self.first, keys, "right") - 1
        return (before >= 0) & (keys <= self.last[before])

    @cached_property
    def neighbours(self) -> dict[int, Pairs]:
        """For the step in keys to each of ``NEXT_LINES``: the runs that touch, if by a corner."""
        lines = NEXT_LINES if len(self.shape) == 3 else NEXT_LINES[:1]
        steps = [(k * self.height + j) * self.width for k, j in lines]
        first, last = self.first, self.last
        pairs = parallel_map(
            lambda s: overlapping(first + (s - 1), last + (s + 1), first, last), steps
        )
        return dict(zip(steps, pairs, strict=True))

    @cached_property
    def objects(self) -> np.ndarray:
        """Each run's connected object, numbered from 0 in the order of their first runs."""
        return components(len(self), self.neighbours.values())

    @cached_property
    def object_values(self) -> np.ndarray:
        values = np.empty(self.objects.max(initial=-1) + 1, np.int64)
        values[self.objects] = self.values
        return values


def memory_order(array: np.ndarray) -> np.ndarray:
    """Its axes, from the slowest to the fastest."""
    return np.argsort([-abs(step) for step in array.strides], kind="stable")


def overlapping(low: np.ndarray, high: np.ndarray, first: np.ndarray, last: np.ndarray) -> Pairs:
    """Each span ``low`` to ``high``, with each run ``first`` to ``last`` that it meets.

    All four ascend.
    """
    begin = _fewer(last, low)
    counts = _fewer(first, high + 1) - begin
    spans = np.repeat(np.arange(len(low)), counts)
    return spans, np.arange(len(spans)) + (begin + counts - np.cumsum(counts))[spans]


def _fewer(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """As ``np.searchsorted``, but twice as quick: both ascend, so a stable sort only merges."""
    order = np.argsort(np.concatenate([keys, values]), kind="stable")
    return np.flatnonzero(order < len(keys)) - np.arange(len(keys))


def components(count: int, edges: Iterable[Pairs]) -> np.ndarray:
    """The connected part of each node of a graph, numbered in the order of their first nodes."""
    roots = nodes = np.arange(count)
    for one, other in edges:
        while len(apart := np.flatnonzero((one := roots[one]) != (other := roots[other]))):
            one, other, roots = one[apart], other[apart], roots.copy()
            np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
            while not np.array_equal(roots, above := roots[roots]):
                roots = above
    return (np.cumsum(roots == nodes) - 1)[roots]


def changes(values: np.ndarray) -> np.ndarray:
    """The index at which each stretch of equal values starts."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))


def count_values(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and how often each occurs. Label maps have far fewer runs than voxels."""
    starts = changes(flat)
    values, lengths = flat[starts], np.diff(starts, append=len(flat))
    if flat.dtype.kind == "u" and flat.itemsize <= 2:  # with no sorting
        counts = np.bincount(values, lengths)
        return np.flatnonzero(counts), counts[counts > 0]
    found, which = np.unique(values, return_inverse=True)
    return found, np.bincount(which, lengths)
