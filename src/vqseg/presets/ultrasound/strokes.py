"""Objects from strokes, in a still, a loop or a volume."""

import itertools
from collections.abc import Callable

import numpy as np

from vqseg import progress
from vqseg.errors import InputError
from vqseg.frames import SpooledStack, Stack
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.ultrasound import networks
from vqseg.presets.ultrasound.loop import follow
from vqseg.presets.ultrasound.picture import Canvas, Objects, find_objects
from vqseg.presets.ultrasound.roles import strokes_in


def segment_strokes(task: Task) -> Outcome:
    image, model = task.image, task.model or networks.shipped_model()
    if not networks.outlines_objects(model):
        raise InputError(
            "The model finds regions of speckle and cannot use strokes. Leave out the scribbles "
            "or the model, or give a model from 'vqseg train --preset ultrasound'."
        )
    stages, spacing = networks.stages_of(model), np.array(image.grid.steps)
    strokes = {frame: strokes_in(painted) for frame, painted in task.scribbles.items()}
    unused = next(value for value in itertools.count(1) if value not in task.scribbled_classes)
    first = min(strokes)
    roles, objects = find_objects(image.grey(first), spacing, strokes[first], stages, unused)
    classes = tuple(sorted({roles.background, *task.scribbled_classes}))
    canvas = Canvas(classes, roles, image.grid.shape, task.mask)

    def painted_with(paint: Callable[[Objects], np.ndarray]) -> Stack:
        if image.frames == 1:
            return paint(objects)[np.newaxis]
        stack = SpooledStack(image.frames)
        frames = follow(image, spacing, strokes, roles, (first, objects), stages)
        for frame, found in progress.track(frames, "Following the outline", image.frames):
            stack[frame] = paint(found)
        return stack

    maps = {"probabilities": lambda: painted_with(canvas.probabilities)}
    return Outcome(painted_with(canvas.labels), classes, model, maps)
