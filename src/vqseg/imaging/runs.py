"""Run-length encoding of label maps, along the axis that is contiguous in memory.

A map has far fewer runs than voxels, so objects and their figures are quick to find from them.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np

from vqseg.core.threads import parallel_map

Pairs = tuple[np.ndarray, np.ndarray]  # of runs' indices

# (slice, row) steps to half of the eight lines around a line. A 2-D image has only the first.
NEXT_LINES = ((0, 1), (1, 0), (1, -1), (1, 1))
_BLOCK = 4096  # runs


class Runs:
    """The runs of all values but 0, by value and then in raster order.

    Attributes
    ----------
    order, shape
        The array's axes, from the slowest in memory to the fastest, and their lengths.
    values, lengths
        Each run's label and its number of voxels.
    first, last
        The keys of its ends. Keys count the voxels of one padded volume for each value, so that a
        step to any neighbour is a fixed difference that never reaches another line or value.
    first_columns, last_columns
        Its ends' indices along the last axis.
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
        self.values = values[chosen].astype(np.int64)

        self.width, self.height = columns + 2, rows + 1
        volume = (slices + 1) * self.height * self.width
        # 32-bit keys halve the time. They leave room for ``overlapping`` to double them.
        is_small = (int(self.values.max(initial=0)) + 2) * volume < 2**30
        kind: type = np.int32 if is_small else np.int64
        starts: np.ndarray = bounds.take(chosen).astype(kind)
        self.lengths: np.ndarray = bounds[1:].take(chosen).astype(kind) - starts
        lines = self._lines = starts // columns
        self.first_columns = starts - lines * columns
        self.last_columns = self.first_columns + self.lengths - 1
        padding = 2 * lines + lines // rows * self.width
        self.first = self.values.astype(kind) * volume + starts + padding
        self.last = self.first + self.lengths - 1

    def __len__(self) -> int:
        return len(self.values)

    def flat(self, array: np.ndarray) -> np.ndarray:
        """Flatten an array on the same grid, in the order of the voxels in memory."""
        return array.transpose(self.order).ravel()

    def sums(self, flat: np.ndarray) -> np.ndarray:
        """Sum a ``flat`` array over each run."""
        bounds, sums = self._bounds, np.zeros(len(self._bounds))
        dtype = "u4" if flat.dtype in (np.uint8, bool) else "f8"
        last = self._chosen.max() + 1
        for low in range(self._chosen.min(), last, _BLOCK):  # NumPy converts all that it is given
            high = min(low + _BLOCK, last)
            part, starts = flat[bounds[low] : bounds[high]], bounds[low:high] - bounds[low]
            sums[low:high] = np.add.reduceat(part, starts, dtype=dtype)
        return sums[self._chosen]

    def places(self, chosen: np.ndarray) -> np.ndarray:
        """Give the slice, the row, and the first and last column of the ``chosen`` runs."""
        lines, rows = self._lines[chosen], self.shape[-2]
        slices = lines // rows
        columns = self.first_columns[chosen], self.last_columns[chosen]
        return np.array([slices, lines - slices * rows, *columns], np.int64)

    def draw(self, chosen: np.ndarray) -> tuple[tuple[slice, ...], np.ndarray]:
        """Decode ``chosen`` runs of one value, ascending, into a bounding box and a mask in it."""
        places = self.places(chosen)
        low, high = places[:3].min(axis=1), places[[0, 1, 3]].max(axis=1) + 1
        starts = np.ravel_multi_index(tuple(places[:3] - low[:, None]), high - low)
        bounds = np.column_stack([starts, starts + self.lengths[chosen]]).ravel()
        lengths = np.diff(bounds, prepend=0, append=np.prod(high - low))
        mask = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        axes = np.argsort(self.order)
        low, high = low[-len(axes) :], high[-len(axes) :]
        box = tuple(slice(int(low[axis]), int(high[axis])) for axis in axes)
        return box, mask.reshape(high - low).transpose(axes)

    def contain(self, keys: np.ndarray) -> np.ndarray:
        """Tell which ``keys`` lie in a run."""
        before = np.searchsorted(self.first, keys, "right") - 1
        return (before >= 0) & (keys <= self.last[before])

    @cached_property
    def neighbours(self) -> list[Pairs]:
        """For each of ``NEXT_LINES``: the runs that touch, if by a corner."""
        lines = NEXT_LINES if len(self.shape) == 3 else NEXT_LINES[:1]
        steps = [(k * self.height + j) * self.width for k, j in lines]
        first, last = self.first, self.last
        return parallel_map(
            lambda step: overlapping(first + (step - 1), last + (step + 1), first, last), steps
        )

    @cached_property
    def objects(self) -> np.ndarray:
        """Each run's connected object, numbered from 0 in the order of their first runs."""
        return components(len(self), self.neighbours)

    @cached_property
    def object_values(self) -> np.ndarray:
        values = np.empty(self.objects.max(initial=-1) + 1, np.int64)
        values[self.objects] = self.values
        return values


def memory_order(array: np.ndarray) -> np.ndarray:
    """List an array's axes, from the slowest to the fastest."""
    return np.argsort([-abs(step) for step in array.strides], kind="stable")


def overlapping(low: np.ndarray, high: np.ndarray, first: np.ndarray, last: np.ndarray) -> Pairs:
    """Pair each span ``low`` to ``high`` with each run ``first`` to ``last`` that it meets.

    All four ascend.
    """
    begin = _count_smaller(last, low)
    # Few spans meet more than one run, and only those need a second search.
    beyond = high[-1:] + 1
    padded = np.concatenate([first, beyond, beyond])
    counts = (padded.take(begin) <= high).astype(np.intp)
    several = np.flatnonzero(padded[1:].take(begin) <= high)
    counts[several] = np.searchsorted(first, high[several], "right") - begin[several]
    spans = np.repeat(np.arange(len(low)), counts)
    return spans, np.arange(len(spans)) + (begin + counts - np.cumsum(counts)).take(spans)


def _count_smaller(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Do ``np.searchsorted`` twice as fast: both ascend, so a stable sort only merges them."""
    merged = np.concatenate([2 * keys, 2 * values + 1])  # the last bit tells them apart
    merged.sort(kind="stable")
    return np.flatnonzero(merged & 1 == 0) - np.arange(len(keys))


def components(count: int, edges: Iterable[Pairs]) -> np.ndarray:
    """Label a graph's connected components by union-find, in the order of their first nodes."""
    labels = np.arange(count)
    for one, other in edges:
        one, other = labels.take(one), labels.take(other)
        while len(apart := np.flatnonzero(one != other)):
            # Join what these edges connect, and go on with the far fewer joined nodes.
            one, other, roots = one.take(apart), other.take(apart), np.arange(count)
            np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
            is_root = roots == np.arange(count)
            while (roots != (above := roots.take(roots))).any():
                roots = above
            joined = (np.cumsum(is_root) - 1).take(roots)
            labels, one, other = joined.take(labels), joined.take(one), joined.take(other)
            count = int(np.count_nonzero(is_root))
    return labels


def changes(values: np.ndarray) -> np.ndarray:
    """Find the index at which each stretch of equal values starts."""
    starts_here = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts_here[1:])
    return starts_here.nonzero()[0]


def count_values(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count how often each distinct value occurs. Return the values and their counts."""
    starts = changes(flat)
    values, lengths = flat[starts], np.diff(starts, append=len(flat))
    if flat.dtype.kind == "u" and flat.itemsize <= 2:  # with no sorting
        counts = np.bincount(values, lengths)
        return np.flatnonzero(counts), counts[counts > 0]
    found, which = np.unique(values, return_inverse=True)
    return found, np.bincount(which, lengths)
