"""Strokes that never change, and are small enough to keep every version of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from vqseg.core.grid import Grid

Order = Literal["C", "F"]
Runs = tuple[np.ndarray, np.ndarray]  # values, and how often each repeats


@dataclass(frozen=True, eq=False)
class Strokes:
    """The class of each painted voxel, and 0 elsewhere. A ``Stack`` of run-length coded frames.

    Attributes
    ----------
    order
        How voxels follow each other in a run. The image's own memory order is quickest.
    runs
        For each frame that has any paint.
    """

    shape: tuple[int, ...]
    frames: int
    order: Order = "C"
    runs: Mapping[int, Runs] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.frames

    def __getitem__(self, frame: int, /) -> np.ndarray:
        """A new array, which the caller may change."""
        if frame not in self.runs:
            return np.zeros(self.shape, np.uint8, self.order)
        return np.repeat(*self.runs[frame]).reshape(self.shape, order=self.order)

    def __iter__(self) -> "map[np.ndarray]":
        return map(self.__getitem__, range(self.frames))

    @cached_property
    def values(self) -> set[int]:
        """The classes that are painted anywhere."""
        return set().union(*map(self.values_in, self.runs))

    @cached_property
    def is_dense(self) -> bool:
        """Whether they cover most of a frame, as finished labels do."""
        runs = self.runs.values()
        return any(2 * lengths[values != 0].sum() > lengths.sum() for values, lengths in runs)

    def values_in(self, frame: int) -> set[int]:
        return set(np.unique(self.runs[frame][0]).tolist()) - {0} if frame in self.runs else set()

    def with_frame(self, frame: int, array: np.ndarray) -> "Strokes":
        """These strokes with one frame replaced; the same object if that changes nothing."""
        flat = array.ravel(self.order)
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        values, lengths = flat[starts].astype(np.uint8), np.diff(starts, append=flat.size)
        if all(map(np.array_equal, self.runs.get(frame, ([0], [flat.size])), (values, lengths))):
            return self
        runs = {**self.runs, frame: (values, lengths)}
        if not values.any():
            del runs[frame]
        return replace(self, runs=runs)

    def without(self, value: int) -> "Strokes":
        strokes = self
        for frame in self.runs:
            array = self[frame]
            strokes = strokes.with_frame(frame, array * (array != value))
        return strokes


def order_of(array: np.ndarray) -> Order:
    return "F" if array.flags.f_contiguous else "C"


def draw_line(array: np.ndarray, grid: Grid, points: np.ndarray, width: float, value: int) -> None:
    """Paint through ``points``, (n, axes), with a round brush ``width`` of the finest voxels wide.

    In a volume, points that share a slice paint only that slice.
    """
    steps = np.array(grid.steps) / min(grid.steps)
    reach = np.ceil(width / 2 / steps)
    if grid.ndim == 3 and (flat := np.flatnonzero(np.ptp(points, axis=0) == 0)).size:
        reach[_thickest(flat.tolist(), grid)] = 0
    for start, end in pairwise([points[0], *points]):
        low = np.maximum(np.rint(np.minimum(start, end)) - reach, 0).astype(int)
        high = np.minimum(np.rint(np.maximum(start, end)) + reach + 1, grid.shape).astype(int)
        high = np.maximum(high, low)
        offsets = (np.moveaxis(np.indices(high - low), 0, -1) + low - start) * steps
        line = (end - start) * steps
        along = (offsets @ line / (line @ line or 1)).clip(0, 1)
        distances = np.linalg.norm(offsets - along[..., np.newaxis] * line, axis=-1)
        array[tuple(map(slice, low, high))][distances <= max(width, 1) / 2] = value


def _thickest(axes: Sequence[int], grid: Grid) -> int:
    """The axis that slices are most likely stacked along."""
    stacked = 2 if grid.order == "xyz" else 0
    return max(axes, key=lambda axis: (grid.shape[axis] == 1, grid.steps[axis], axis == stacked))
