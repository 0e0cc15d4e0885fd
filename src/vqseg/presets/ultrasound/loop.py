"""Objects in a loop: outlined on the prompted frames, and guided from each frame to the next."""

from collections.abc import Callable, Mapping

import numpy as np

from vqseg.frames import Stack, collect
from vqseg.model import Model
from vqseg.prepare.prompts import Prompts
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.ultrasound.canvas import Canvas, Objects
from vqseg.presets.ultrasound.outliner import outliners
from vqseg.presets.ultrasound.prompted import box_of, field_of, outline_all
from vqseg.presets.ultrasound.roles import Roles, Strokes


def segment_loop(task: Task, model: Model, strokes: Mapping[int, Strokes], roles: Roles) -> Outcome:
    image, make, spacing = task.image, outliners(model), np.array(task.image.grid.steps)
    key = 0 if task.box else min(strokes)
    prompts = roles.prompts(strokes.get(key, {}), image.grid.shape, box_of(task))
    found = {key: outline_all(make(image.grey(key), spacing), prompts)}
    for frame in [*range(key + 1, image.frames), *range(key - 1, -1, -1)]:
        picture, before = make(image.grey(frame), spacing), frame - np.sign(frame - key)
        found[frame] = {
            value: [picture.glance(Prompts(guide=each)) for each in own]
            for value, own in found[before].items()
        }
    classes = tuple(sorted({roles.background, *prompts, *task.scribbled_classes}))
    field = field_of(task, found[key])
    canvas = Canvas(classes, roles.background, image.grid.shape, field, roles.nested)

    def painted(paint: Callable[[Objects], np.ndarray]) -> Stack:
        return collect((paint(found[frame]) for frame in range(image.frames)), image.frames)

    maps = {"probabilities": lambda: painted(canvas.probabilities)}
    return Outcome(painted(canvas.labels), classes, model, maps, background=roles.background)
