"""Immutable, compressed stacks of label frames: the user's strokes, and saved labels."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from isal import isal_zlib

from vqseg.core.errors import InputError
from vqseg.imaging.runs import changes

MAX_LABEL = 65535
Order = Literal["C", "F"]
Runs = tuple[np.ndarray, np.ndarray]  # values, and how often each repeats


@dataclass(frozen=True, eq=False)
class Strokes:
    """The class of each painted voxel, and 0 elsewhere, as a run-length coded ``Stack``.

    It is small enough for the undo history to keep every version.

    Attributes
    ----------
    order
        The order of voxels in a run. The image's own memory order is fastest.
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
        """Decode a frame into a new array, of the smallest type that holds every class."""
        dtype = np.min_scalar_type(max(self.values, default=0))
        if frame not in self.runs:
            return np.zeros(self.shape, dtype, self.order)
        values, lengths = self.runs[frame]
        return np.repeat(values.astype(dtype), lengths).reshape(self.shape, order=self.order)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(self.frames))

    @cached_property
    def values(self) -> set[int]:
        """The classes that are painted anywhere."""
        return {v for values, _ in self.runs.values() for v in np.unique(values).tolist()} - {0}

    def coverage(self, frame: int) -> float:
        """Compute the fraction of a frame that is painted."""
        if frame not in self.runs:
            return 0.0
        values, lengths = self.runs[frame]
        return float(lengths[values != 0].sum() / lengths.sum())

    def with_frame(self, frame: int, array: np.ndarray) -> "Strokes":
        """Replace one frame. Return the same object if that changes nothing."""
        flat = array.ravel(self.order)
        starts = changes(flat)
        require_label(int(flat[starts].max()))
        values, lengths = flat[starts].astype(np.uint16), np.diff(starts, append=flat.size)
        if all(map(np.array_equal, self.runs.get(frame, ([0], [flat.size])), (values, lengths))):
            return self
        runs = {**self.runs, frame: (values, lengths)}
        if not values.any():
            del runs[frame]
        return replace(self, runs=runs)

    def renumber(self, new_values: Mapping[int, int]) -> "Strokes":
        """Give some classes other values. The value 0 erases a class."""
        if self.values.isdisjoint(new_values):
            return self
        strokes = self
        for frame in self.runs:
            strokes = strokes.with_frame(frame, renumber(self[frame], new_values))
        return strokes

    def clear(self) -> "Strokes":
        return replace(self, runs={}) if self.runs else self


@dataclass(frozen=True, eq=False)
class SavedLabels:
    """Labels as the user saw them, so that no later model or release can change them.

    It is a ``Stack`` of zlib-compressed frames. The other attributes are those of the ``Result``
    that gave the labels, with only the names of its ``maps``.
    """

    shape: tuple[int, ...]
    packed: tuple[bytes, ...] = field(repr=False)
    classes: tuple[int, ...]
    background: int | None
    notes: tuple[str, ...] = ()
    checks: Mapping[str, float] = field(default_factory=dict)
    maps: tuple[str, ...] = ()

    @classmethod
    def compress(
        cls, frames: Iterable[np.ndarray], classes: Iterable[int], background: int | None
    ) -> "SavedLabels":
        classes, packed = tuple(sorted(classes)), []
        for frame in frames:
            packed.append(isal_zlib.compress(frame.astype(_storage_type(classes)).tobytes(), 2))
        return cls(frame.shape, tuple(packed), classes, background)

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, frame: int, /) -> np.ndarray:
        dtype = _storage_type(self.classes)
        limit = math.prod(self.shape) * dtype.itemsize + 1  # a damaged file cannot exhaust memory
        data = zlib.decompressobj().decompress(self.packed[frame], limit)
        return np.frombuffer(data, dtype).reshape(self.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def renumber(self, new_values: Mapping[int, int]) -> "SavedLabels":
        """Give some classes other values."""
        frames = (renumber(frame, new_values) for frame in self)
        classes = {new_values.get(value, value) for value in self.classes}
        background = self.background and new_values.get(self.background, self.background)
        new = SavedLabels.compress(frames, classes, background)
        return replace(new, notes=self.notes, checks=self.checks, maps=self.maps)


def renumber(labels: np.ndarray, new_values: Mapping[int, int]) -> np.ndarray:
    """Replace some label values by others, all at once."""
    dtype = np.min_scalar_type(max(new_values.values(), default=0))
    result = labels.astype(np.promote_types(labels.dtype, dtype))
    for old, new in new_values.items():
        result[labels == old] = new
    return result


def require_label(value: int) -> None:
    if value > MAX_LABEL:
        raise InputError(
            f"Found the class {value}; the viewer takes classes from 1 to {MAX_LABEL}. "
            "Renumber them."
        )


def memory_order(array: np.ndarray) -> Order:
    return "F" if array.flags.f_contiguous else "C"


def _storage_type(classes: tuple[int, ...]) -> np.dtype:
    return np.min_scalar_type(max(classes, default=0)).newbyteorder("<")
