"""Put a scan, its mask and its strokes on one grid, as a preset's task."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack, lazy_stack, map_frames
from vqseg.core.image import Image, Labels
from vqseg.imaging.resample import resample
from vqseg.io.inputs import LabelsLike, as_labels
from vqseg.presets.contract import Task

MOST_SCRIBBLED_CLASSES = 128


def on_first_grid(labels: LabelsLike, image: Image, transforms: Mapping[int, np.ndarray]) -> Labels:
    """Place labels that were drawn on any channel, by that channel's transform."""
    try:
        return as_labels(labels, image.grid, image.frames)
    except InputError:
        originals = image.originals.channels if image.originals else {}
        for channel, original in originals.items():
            with suppress(InputError):
                drawn = as_labels(labels, original.grid)
                return resample(drawn, image.grid, transforms.get(channel))
        raise


def as_mask(mask: Labels) -> np.ndarray:
    """Convert a mask to booleans, which must be the same in all frames."""
    inside = mask.stack[0] != 0
    if any(not np.array_equal(mask.stack[index] != 0, inside) for index in range(1, mask.frames)):
        raise InputError(f"{mask.name} differs from frame to frame; give one mask for all frames.")
    if not inside.any():
        raise InputError(f"{mask.name} is an empty mask. Mark the voxels to segment with 1.")
    return inside


def make_task(image: Image, mask: np.ndarray | None) -> Task:
    """Make a task of an image. A volume of one slice becomes 2-D.

    Voxels that are NaN or infinite in every frame become 0, and leave the mask.
    """
    if (grid := image.grid.squeezed()) is not image.grid:
        stack = map_frames(lambda frame: frame.reshape(-1, *grid.shape), image.stack)
        image = replace(image, stack=stack, grid=grid)
    mask = None if mask is None else mask.reshape(grid.shape)
    if image.stack[0].dtype.kind != "f" or all(np.isfinite(f).all() for f in image.stack):
        return Task(image, mask, has_mask=mask is not None)
    return _fill_missing(image, mask)


def _fill_missing(image: Image, mask: np.ndarray | None) -> Task:
    """Make a task of an image with NaN. Those voxels are read from the nearest other frame."""
    source = image.stack
    measured = LazyStack(len(source), lambda frame: np.isfinite(source[frame]).all(axis=0))
    inside = reduce(np.logical_or, measured) & (True if mask is None else mask)
    if not inside.any():
        raise InputError(f"{image.name} is NaN in every voxel to segment. Check how it was made.")

    def fill_gaps(frame: int) -> np.ndarray:
        values = np.nan_to_num(source[frame], posinf=0, neginf=0)
        missing = inside & ~measured[frame]
        for other in sorted(range(len(source)), key=lambda other: abs(other - frame))[1:]:
            if not missing.any():
                break
            found = missing & measured[other]
            values[:, found] = source[other][:, found]
            missing &= ~found
        return values

    stack = lazy_stack(len(source), fill_gaps)
    task = Task(replace(image, stack=stack), inside, has_mask=mask is not None)
    gaps = [str(n) for n, frame in enumerate(measured) if (inside & ~frame).any()]
    if not gaps:
        return task
    listed = ", ".join(gaps if len(gaps) <= 6 else [*gaps[:6], "..."])
    frames = f"frames {listed}" if len(gaps) > 1 else f"frame {listed}"
    note = (
        f"Some voxels are NaN only in {frames} ({len(gaps)} of {len(source)}). They were read from "
        "the nearest frame, and where frames have labels of their own, they are 0."
    )
    return replace(task, image=replace(task.image, notes=(*image.notes, note)), measured=measured)


def with_strokes(task: Task, strokes: Stack, name: str) -> Task:
    """Give a task those of the ``strokes`` that lie in its mask."""
    scribbles, values = {}, set()
    for index, frame in enumerate(strokes):
        if task.mask is not None:
            frame = frame * task.mask
        flat = frame.ravel(order="K")
        if painted := set(np.unique(flat[flat != 0]).tolist()):
            scribbles[index] = frame
            values |= painted
    if not values:
        where = "" if task.mask is None else " inside the mask"
        raise InputError(f"{name} has no strokes{where}. Paint with values above 0.")
    if len(values) > MOST_SCRIBBLED_CLASSES:
        raise InputError(
            f"{name} holds {len(values)} values; expected strokes of up to "
            f"{MOST_SCRIBBLED_CLASSES} classes. Check that it is not a scan."
        )
    return replace(task.with_scribbles(scribbles), scribbled_classes=tuple(sorted(values)))


def with_points_painted(task: Task) -> Task:
    """Add the points to the strokes, so that a result keeps the class of a clicked voxel too."""
    points = [point for point in task.prompts.points if point.value]
    dtype = np.min_scalar_type(max(task.marked_classes, default=0))
    scribbles, blank = dict(task.scribbles), np.broadcast_to(0, task.image.grid.shape)
    for frame in {point.frame for point in points}:
        scribbles[frame] = scribbles.get(frame, blank).astype(dtype)
    for point in points:
        scribbles[point.frame][point.index] = point.value
    return task.with_scribbles(scribbles)
