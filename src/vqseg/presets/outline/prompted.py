"""Objects from clicks, strokes, rings and boxes, in a still, a volume or a loop."""

import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.threads import parallel_map
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline import MOST_CLASSES
from vqseg.presets.outline.compositing import Compositor, Objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.marks import Marks, marks_by_frame
from vqseg.presets.outline.roles import find_roles
from vqseg.presets.outline.segmenter import PromptedSegmenter, segmenter_factory, shipped_model
from vqseg.presets.outline.volume import Volume
from vqseg.presets.outline.window import doubt


def segment_prompted(task: Task) -> Outcome:
    image, model = task.image, task.model or shipped_model()
    if len(task.marked_classes) > MOST_CLASSES:
        raise InputError(
            f"The prompts hold {len(task.marked_classes)} values; expected at most "
            f"{MOST_CLASSES}. Mark each class with one value."
        )
    make, spacing, marks = (
        segmenter_factory(model),
        np.array(image.grid.steps),
        marks_by_frame(task),
    )
    frame, key = _key_marks(marks)
    grey = image.grey(frame)
    volume = Volume(grey, spacing, make)
    if grey.ndim == 3:
        plane = volume.key_plane(key)
        projected = {value: np.delete(voxels, plane[0], 1) for value, voxels in key.strokes.items()}
        picture = volume.slice(*plane)
        shown = replace(key, strokes={**projected, **key.on_slice(*plane).strokes})
    else:
        picture, shown = make(grey, spacing), key
    roles = find_roles(picture, shown, task.marked_classes, task.prompts.background)

    if image.frames > 1 and grey.ndim == 3:
        from vqseg.presets.outline.cine.volumes import segment_series

        return segment_series(task, model, marks, roles, plane)
    if image.frames > 1:
        from vqseg.presets.outline.cine.segment import segment_loop

        return segment_loop(task, model, marks, roles)
    if grey.ndim == 3:
        objects = volume.objects(key, roles)
    else:
        jobs: list[Callable[[], Any]] = [  # the field is found meanwhile, on another core
            lambda: outline_all(picture, roles.prompts(key, grey.shape)),
            lambda: field_of(task, {}),
        ]
        objects = parallel_map(operator.call, jobs)[0]
    classes = tuple(sorted({roles.background, *objects, *task.marked_classes}))
    canvas = Compositor(
        classes, roles.background, grey.shape, field_of(task, objects), roles.nested
    )
    return Outcome(
        canvas.labels(objects)[np.newaxis],
        classes,
        model,
        {"probabilities": lambda: canvas.probabilities(objects)[np.newaxis]},
        checks={"doubt": doubt(itertools.chain(*objects.values()))},
        background=roles.background,
    )


def outline_all(outliner: PromptedSegmenter, prompts: Mapping[int, list[ObjectPrompt]]) -> Objects:
    return {
        value: [found for each in own for found in outliner.outline(each)]
        for value, own in prompts.items()
    }


def field_of(task: Task, objects: Objects) -> np.ndarray | None:
    """Where objects may be. A mask replaces the imaging field, and an object beyond it voids it."""
    if task.has_mask or task.find_field is None:
        return task.mask
    field = task.cached("field", partial(task.find_field, task.image))
    for each in (each for own in objects.values() for each in own):
        cells = np.argwhere(each.logits > 0)[::7] + 0.5
        pixels = each.window.low + cells * each.window.size / each.logits.shape
        pixels = pixels.clip(0, np.subtract(field.shape, 1)).astype(int)
        if 2 * field[tuple(pixels.T)].sum() < len(pixels):
            return None
    return field


def _key_marks(marks: Mapping[int, Marks]) -> tuple[int, Marks]:
    """Choose the frame that shows the classes' roles best, and give it every frame's enclosures.

    If no frame has strokes of two classes, it also gets each class's earliest strokes.
    """
    frame = max(marks, key=lambda frame: len(marks[frame].strokes))
    strokes = marks[frame].strokes
    if len(strokes) <= 1:
        latest_first = [own.strokes for own in reversed(list(marks.values()))]
        strokes = {value: pixels for own in latest_first for value, pixels in own.items()}
    enclosures = itertools.chain(*(own.enclosures for own in marks.values()))
    return frame, Marks(strokes, tuple(enclosures))
