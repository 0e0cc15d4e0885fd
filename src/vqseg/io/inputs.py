"""Turn what callers pass (paths, arrays, objects) into images and labels on one grid."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.frames import LazyStack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, image_from_bare_array
from vqseg.io.channels import join_channels
from vqseg.io.placement import place_labels

ImageLike = (
    Image | np.ndarray | PathLike | Sequence[PathLike] | Sequence[np.ndarray] | Sequence[Image]
)
LabelsLike = Labels | np.ndarray | PathLike
_OVERHANG = 0.05  # the fraction of an ImageJ ROI that may have been dragged beyond its image


def as_image(source: ImageLike, label_shape: tuple[int, ...] | None = None) -> Image:
    """Read or wrap ``source``. A list is the channels of one scan."""
    if isinstance(source, Image):
        return source
    if hasattr(source, "__array__"):
        return image_from_bare_array(np.asarray(source), label_shape)
    parts: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        from vqseg.io.read import read_image

        return read_image(*parts)
    if all(isinstance(part, Image) for part in parts):
        return join_channels(parts)
    if not isinstance(source, list | tuple) or not all(hasattr(p, "__array__") for p in parts):
        raise InputError(
            f"Found a {type(source).__name__} for the image; expected a path, a NumPy array or an "
            "Image, or a list of one of those for the channels."
        )
    arrays = [np.asarray(part) for part in parts]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise InputError(f"The channels have the shapes {sorted(shapes)}; expected one shape.")
    return Image.from_array(np.stack(arrays), channel_axis=0)


def as_labels(source: LabelsLike, on: Grid | None = None, frames: int = 1) -> Labels:
    """Read or wrap ``source``, and put it on the grid ``on`` if one is given."""
    if isinstance(source, str | os.PathLike):
        from vqseg.io.read import read_labels

        labels = read_labels(source)
    elif isinstance(source, Labels):
        labels = source
    elif not (hasattr(source, "__array__") or isinstance(source, list | tuple)):
        raise InputError(
            f"Found a {type(source).__name__} for labels; expected a path, a NumPy array or "
            "Labels, such as result.labels or what read_labels gives."
        )
    else:
        is_loop = on is not None and np.shape(source)[1:] == on.shape
        labels = Labels.from_array(source, frame_axis=0 if is_loop else None)
    return labels if on is None else align_labels(labels, on, frames)


def read_if_mask_file(source: LabelsLike) -> LabelsLike:
    """Read a path as a mask, in which white is inside. Anything else is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    from vqseg.io.read import read_mask

    return read_mask(source)


def align_labels(labels: Labels, grid: Grid, frames: int = 1) -> Labels:
    """Put ``labels`` on ``grid``, which must hold the same voxels, in any axis order.

    ``frames`` is the image's number of frames. Open-ended labels are filled up to it.
    """
    if lacks_size(labels):
        labels = _pad_to_image(labels, grid)
    if grid.squeezed().ndim == 2 and not (grid.oriented and labels.grid.oriented):
        labels = _depth_as_frames(labels)
    place = place_labels(labels.grid, grid, labels.name, labels.cropped)
    if place is None:
        raise InputError(
            f"{labels.name} is on the grid {labels.grid}, but the image is on {grid}. "
            "Check that they belong together. Resample the labels to the image's grid if so, by "
            "nearest neighbour, as vqseg.resample does."
        )
    stack = map_frames(place, labels.stack)
    if labels.cropped and np.count_nonzero(stack[0]) < np.count_nonzero(labels.stack[0]):
        raise InputError(
            f"{labels.name} has labels outside the image, which is on the grid {grid}. "
            "Check that it was drawn on this scan."
        )
    if labels.open_ended and 1 < len(stack) < frames:
        drawn, empty = stack, np.zeros_like(stack[0])
        stack = LazyStack(frames, lambda index: drawn[index] if index < len(drawn) else empty)
    return replace(labels, stack=stack, grid=grid, cropped=False)


def lacks_size(labels: Labels) -> bool:
    """Tell whether labels, like ImageJ's ROIs, start at their image's corner but end anywhere."""
    return labels.cropped and labels.grid.order == "zyx" and not labels.grid.oriented


def give_common_size(drawn: Sequence[Labels]) -> list[Labels]:
    """Pad labels that all lack a size to one that holds them all. Others are left as they are."""
    if not all(map(lacks_size, drawn)) or len({labels.grid.ndim for labels in drawn}) > 1:
        return list(drawn)
    shape = np.max([labels.grid.shape for labels in drawn], axis=0).tolist()
    grid, frames = Grid(tuple(shape), order="zyx"), max(labels.frames for labels in drawn)
    return [align_labels(labels, grid, frames) for labels in drawn]


def _pad_to_image(labels: Labels, grid: Grid) -> Labels:
    """Give ImageJ's ROIs, which do not record their image's size, the size of ``grid``."""
    wanted = grid.squeezed().in_order("zyx").shape[-labels.grid.ndim :]
    shape = (*labels.grid.shape[: -len(wanted)], *wanted)
    shared = tuple(map(slice, np.minimum(shape, labels.grid.shape)))

    def pad(frame: np.ndarray) -> np.ndarray:
        padded = np.zeros(shape, frame.dtype)
        padded[shared] = frame[shared]
        if np.count_nonzero(padded) < (1 - _OVERHANG) * np.count_nonzero(frame):
            raise InputError(
                f"{labels.name} has ROIs outside the image, which is on the grid {grid}. "
                "Check that they were drawn on this scan."
            )
        return padded

    stack = map_frames(pad, labels.stack)
    return replace(labels, stack=stack, grid=Grid(shape, order="zyx"), cropped=False)


def _depth_as_frames(labels: Labels) -> Labels:
    """Turn slices into frames, since most programs save a cine loop's labels as a volume."""
    grid = labels.grid
    if labels.frames > 1 or grid.squeezed().ndim == 2:
        return labels
    time = 2 if grid.order == "xyz" else 0
    plane = grid.transposed([axis for axis in range(3) if axis != time])
    return replace(labels, stack=np.moveaxis(labels.stack[0], time, 0), grid=plane, cropped=False)
