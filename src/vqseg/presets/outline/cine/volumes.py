"""Objects in a series of volumes: followed on one slice, and grown from it in each volume."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from vqseg.core import progress
from vqseg.core.frames import LazyStack, Stack, collect
from vqseg.core.grid import Grid
from vqseg.core.model import Model
from vqseg.imaging.morphology import distance_to
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.cine.segment import segment_loop
from vqseg.presets.outline.compositing import Compositor, Objects, field_of
from vqseg.presets.outline.marks import Marks, Strokes
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import segmenter_factory
from vqseg.presets.outline.volume import PromptedVolume
from vqseg.presets.outline.window import pixels_of

_CLEARANCE = 0.4  # of an object's depth, between its followed outline and strokes made from that


def segment_series(
    task: Task, model: Model, marks: Mapping[int, Marks], roles: Roles, place: tuple[int, int]
) -> Outcome:
    """Outline every volume. ``place`` is the axis and the index of the slice to follow."""
    image, (axis, index) = task.image, place
    spacing, flat = np.array(image.grid.steps), _cut_slice(task, axis, index)
    drawn = {frame: own.on_slice(axis, index) for frame, own in marks.items()}
    followed = segment_loop(flat, model, {frame: own for frame, own in drawn.items() if own}, roles)

    def outline_volume(frame: int) -> Objects:
        strokes = _make_strokes(followed.labels[frame], roles.background)
        voxels = {value: np.insert(pixels, axis, index, 1) for value, pixels in strokes.items()}
        own = marks.get(frame, Marks()).with_strokes(voxels)
        return PromptedVolume(
            image.stack[frame], spacing, own, roles, segmenter_factory(model)
        ).objects()

    shape = image.grid.shape
    compositor = Compositor(
        followed.classes, roles.background, shape, field_of(task, {}), roles.nested
    )

    def paint_frames(paint: Callable[[Objects], np.ndarray]) -> Stack:
        frames = progress.track(range(image.frames), "Outlining each volume", image.frames)
        return collect(map(paint, map(outline_volume, frames)), image.frames)

    maps = {"probabilities": lambda: paint_frames(compositor.probabilities)}
    return replace(followed, labels=paint_frames(compositor.labels), maps=maps)


def _cut_slice(task: Task, axis: int, index: int) -> Task:
    image = task.image
    shape, steps = (np.delete(each, axis).tolist() for each in (image.grid.shape, image.grid.steps))
    stack = LazyStack(image.frames, lambda frame: image.stack[frame].take(index, axis + 1))
    scribbles = {frame: each.take(index, axis) for frame, each in task.scribbles.items()}
    return replace(
        task.with_scribbles({frame: each for frame, each in scribbles.items() if each.any()}),
        image=replace(image, stack=stack, grid=Grid(tuple(shape)).with_spacing(steps)),
        mask=None if task.mask is None else task.mask.take(index, axis),
        cache={},
    )


def _make_strokes(labels: np.ndarray, background: int) -> Strokes:
    """Scribble the core of each class, and a line of background around them all."""
    values = [value for value in np.unique(labels).tolist() if value != background]
    if not values:
        return {}
    depths = {value: distance_to(labels != value) for value in values}
    strokes = {v: pixels_of(depth >= _CLEARANCE * depth.max()) for v, depth in depths.items()}
    gap = 2 + _CLEARANCE * distance_to(labels == background).max()
    return strokes | {background: pixels_of(abs(distance_to(labels != background) - gap) < 1)}
