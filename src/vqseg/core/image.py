"""Arrays with geometry: scans and label maps."""

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, as_array
from vqseg.core.grid import Grid


class SpacingNote(str):
    """A reader's note on a missing spacing. An image that has a spacing drops it."""


class Originals(NamedTuple):
    """The acquired channels that were resampled to make ``stack`` on ``grid``."""

    channels: Mapping[int, "Image"]
    stack: Stack
    grid: Grid


class _Frames:
    """What images and labels share: a stack of frames on a grid, and their times."""

    stack: Stack
    grid: Grid
    frame_interval: float | None
    frame_times: tuple[float, ...] | None

    @property
    def affine(self) -> np.ndarray | None:
        """4×4, from array indices to RAS millimetres, or None if uncalibrated."""
        return self.grid.affine

    @property
    def frames(self) -> int:
        """The number of frames; 1 for a still or a volume."""
        return len(self.stack)

    @property
    def times(self) -> np.ndarray | None:
        """Each frame's seconds after the first, evenly spaced or not; None if unknown."""
        if self.frame_times and len(self.frame_times) == self.frames:
            return np.array(self.frame_times)
        return np.arange(self.frames) * self.frame_interval if self.frame_interval else None


@dataclass(frozen=True, eq=False)
class Image(_Frames):
    """A scan: one or more channels, in one or more frames, on a grid.

    Attributes
    ----------
    stack
        One array of shape ``(channels, *grid.shape)`` for each frame.
    grid
        Where the voxels are.
    channel_names
        One for each channel, if known. Never taken from a patient's data.
    modality
        "US" or "MR", if a header says so.
    frame_interval
        Seconds between frames, if known; their median if they are uneven.
    frame_times
        Each frame's seconds after the first, only if they are uneven. ``times`` serves both cases.
    colour
        Whether the channels are red, green and blue.
    sources
        The files that it was read from. A DICOM series lists its folder, then its files.
    notes
        What the reader has to tell the user, such as a spacing that it did not trust.
    originals
        Kept so that a channel can be registered before it is resampled. A copy of the image with
        another ``stack`` or ``grid`` loses them.

    Examples
    --------
    >>> image = vqseg.phantoms.lesion_phantom(shape=(64, 80)).image
    >>> image.frames, image.channels, image.array.shape
    (1, 1, (64, 80))
    >>> image.grey().shape
    (64, 80)
    """

    stack: Stack = field(repr=False)
    grid: Grid
    channel_names: tuple[str, ...] = ()
    modality: str | None = None
    frame_interval: float | None = None
    colour: bool = False
    sources: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    originals: Originals | None = field(default=None, repr=False, kw_only=True)
    frame_times: tuple[float, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        kept = self.originals
        if kept and not (kept.stack is self.stack and kept.grid is self.grid):
            object.__setattr__(self, "originals", None)
        if self.grid.affine is not None:
            notes = tuple(note for note in self.notes if not isinstance(note, SpacingNote))
            object.__setattr__(self, "notes", notes)

    @classmethod
    def from_array(
        cls,
        array: ArrayLike,
        *,
        spacing: float | Sequence[float] | None = None,
        affine: ArrayLike | None = None,
        channel_axis: int | None = None,
        frame_axis: int | None = None,
    ) -> "Image":
        """Wrap an array, without copying it. Axes that are not named are space.

        Parameters
        ----------
        array
            Real numbers, with two or three axes of space.
        spacing
            Millimetres between voxels: one value, or one for each axis of space.
        affine
            4×4, from array indices to RAS millimetres. ``spacing`` rescales it.
        channel_axis, frame_axis
            The array's axes of channels and of time, if it has them.

        Returns
        -------
        Image
            Uncalibrated, if there is neither a spacing nor an affine.

        Examples
        --------
        >>> Image.from_array(np.ones((30, 240, 320)), spacing=0.3, frame_axis=0).frames
        30
        """
        stack = _move_to_front(_require_numbers(array), frame_axis, channel_axis)
        return cls(stack, _make_grid(stack.shape[2:], spacing, affine))

    @property
    def channels(self) -> int:
        """The number of channels; 3 for a colour image."""
        return len(self.stack[0])

    @property
    def array(self) -> np.ndarray:
        """Axes: frames if there are several, channels if there are several, then space."""
        array = as_array(self.stack)
        return array.squeeze(tuple(axis for axis in (0, 1) if array.shape[axis] == 1))

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.sources[0]) if self.sources else "The image"

    def grey(self, frame: int = 0) -> np.ndarray:
        """Return the only channel of a ``frame``, or the luma of a colour image."""
        channels = self.stack[frame]
        if len(channels) == 1:
            return channels[0]
        if not self.colour:
            raise InputError(
                f"{self.name} has {len(channels)} channels, where one is expected. "
                "Give one channel, or use the preset 'multispectral'."
            )
        return luma(channels)


@dataclass(frozen=True, eq=False)
class Labels(_Frames):
    """Non-negative integers on a grid: a result, a mask or scribbles.

    Attributes
    ----------
    stack
        One array of shape ``grid.shape`` for each frame.
    grid
        Where the voxels are.
    names, colours
        The name and the "#rrggbb" of those values that have one.
    sources
        The files that it was read or computed from, the image first. None is ever written over.
    cropped
        Whether its format may leave out empty margins, as 3D Slicer's, DICOM's and ImageJ's do.
    open_ended
        Whether its format may leave out a cine loop's last frames, if they are empty.
    painted
        Whether its file held colours, from which the values were derived.
    frame_interval
        Seconds between frames, if known; their median if they are uneven.
    frame_times
        Each frame's seconds after the first, only if they are uneven. ``times`` serves both cases.

    Examples
    --------
    >>> truth = vqseg.phantoms.lesion_phantom(shape=(64, 80)).truth
    >>> truth.array.shape, np.unique(truth.array).tolist()
    ((64, 80), [1, 2])
    """

    stack: Stack = field(repr=False)
    grid: Grid
    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, str] = field(default_factory=dict)
    frame_interval: float | None = None
    sources: tuple[Path, ...] = ()
    cropped: bool = False
    frame_times: tuple[float, ...] | None = field(default=None, repr=False, kw_only=True)
    open_ended: bool = field(default=False, repr=False, kw_only=True)
    painted: bool = field(default=False, repr=False, kw_only=True)

    @classmethod
    def from_array(
        cls,
        array: ArrayLike,
        *,
        spacing: float | Sequence[float] | None = None,
        affine: ArrayLike | None = None,
        frame_axis: int | None = None,
    ) -> "Labels":
        """Wrap an array of whole numbers or booleans.

        Parameters
        ----------
        array
            Values from 0 to 2³² − 1. NaN becomes 0.
        spacing, affine, frame_axis
            As for ``Image.from_array``.

        Returns
        -------
        Labels
            In the smallest unsigned type that holds the values.

        Examples
        --------
        >>> Labels.from_array(np.eye(2, dtype=bool), spacing=0.5).array.tolist()
        [[1, 0], [0, 1]]
        """
        stack = _move_to_front(whole_numbers(np.asarray(array), "The label array"), frame_axis)
        return cls(stack, _make_grid(stack.shape[1:], spacing, affine))

    @property
    def array(self) -> np.ndarray:
        """Axes: frames if there are several, then space."""
        return self.stack[0] if self.frames == 1 else as_array(self.stack)

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.sources[0]) if self.sources else "The label array"


def image_from_bare_array(array: np.ndarray, label_shape: tuple[int, ...] | None = None) -> Image:
    """Wrap an array whose axes are not named. All are space, except a last axis of channels.

    The last axis is channels if it is the fourth, if labels for the array lack it, or if it is a
    third axis of 2 to 4 entries and there are no labels to tell.
    """
    if array.ndim == 3:
        has_channels = label_shape == array.shape[:2] if label_shape else 2 <= array.shape[2] <= 4
    else:
        has_channels = array.ndim == 4
    if has_channels and array.ndim == 3 and _is_rgb(array):
        return replace(Image.from_array(array[..., :3], channel_axis=-1), colour=True)
    return Image.from_array(array, channel_axis=-1 if has_channels else None)


def _is_rgb(array: np.ndarray) -> bool:
    """Tell whether the last axis is RGB or opaque RGBA: bytes, or equal channels."""
    if array.shape[2] not in (3, 4) or (array[..., 3:] != array[:1, :1, 3:]).any():
        return False
    return array.dtype == np.uint8 or bool((array[..., :2] == array[..., 1:3]).all())


def luma(rgb: np.ndarray) -> np.ndarray:
    """Compute the luma (ITU-R BT.601) of red, green and blue, which lie on the first axis."""
    return np.einsum("c,c...", np.array([0.299, 0.587, 0.114], np.float32), rgb)


def is_grey(rgb: np.ndarray) -> bool:
    """Tell whether red, green and blue, which lie on the first axis, are equal everywhere."""
    return np.array_equal(rgb[0], rgb[1]) and np.array_equal(rgb[0], rgb[2])


def to_grey(rgb: np.ndarray) -> np.ndarray:
    """Convert a colour frame to one channel of the same type."""
    return (rgb[0].copy() if is_grey(rgb) else np.rint(luma(rgb)).astype(rgb.dtype))[np.newaxis]


def lowest_unused(values: Container[int]) -> int:
    """Find the lowest label value, from 1, that is not among ``values``."""
    return next(value for value in itertools.count(1) if value not in values)


def whole_numbers(array: np.ndarray, name: str) -> np.ndarray:
    """Convert ``array`` to the smallest unsigned type that holds it. NaN becomes 0."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype}, where labels are whole numbers.")
    if array.dtype == bool:
        return array.astype(np.uint8)
    if array.dtype == np.uint8 or array.size == 0:
        return array
    if array.dtype.kind == "f":
        values = np.nan_to_num(array)
        array = np.rint(values)
        stray = values[np.abs(values - array) > 0.01]
        if stray.size:
            raise InputError(
                f"{name} holds values such as {stray[0]:.4g}, where labels are whole numbers. "
                "Threshold it, or resample labels by nearest neighbour."
            )
    low, high = array.min(), array.max()
    if low < 0 or high >= 2**32:
        raise InputError(
            f"{name} runs from {low:g} to {high:g}, where labels run from 0 to {2**32 - 1}. "
            "Use 0 for unlabelled voxels."
        )
    return array.astype(np.min_scalar_type(int(high)), copy=False)


def _require_numbers(array: ArrayLike) -> np.ndarray:
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise InputError(f"Found an array of type {array.dtype}; expected real numbers.")
    return array


def _move_to_front(array: np.ndarray, *axes: int | None) -> np.ndarray:
    """Move ``axes`` to the front; None stands for a new axis of length 1."""
    named = [axis for axis in axes if axis is not None]
    array = np.moveaxis(array, named, range(len(named)))
    return np.expand_dims(array, [place for place, axis in enumerate(axes) if axis is None])


def _make_grid(
    shape: tuple[int, ...], spacing: float | Sequence[float] | None, affine: ArrayLike | None
) -> Grid:
    grid = Grid(shape, None if affine is None else np.array(affine, dtype=float))
    return grid if spacing is None else grid.with_spacing(spacing)
