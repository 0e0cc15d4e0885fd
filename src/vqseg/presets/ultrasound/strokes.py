"""Objects from strokes, in a still, a loop or a volume."""

from collections.abc import Callable, Mapping

import numpy as np

from vqseg import progress
from vqseg.features.field import imaging_field
from vqseg.frames import SpooledStack, Stack
from vqseg.image import lowest_unused
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.ultrasound import networks
from vqseg.presets.ultrasound.canvas import Canvas
from vqseg.presets.ultrasound.faint import outline_clearest
from vqseg.presets.ultrasound.loop import Loop
from vqseg.presets.ultrasound.outline import Objects
from vqseg.presets.ultrasound.roles import Strokes, find_roles, strokes_in


def segment_strokes(task: Task) -> Outcome:
    image, model = task.image, task.model or networks.shipped_model()
    stages, spacing = networks.stages_of(model), np.array(image.grid.steps)
    strokes = {frame: strokes_in(painted) for frame, painted in sorted(task.scribbles.items())}
    frame, telling = _telling_strokes(strokes)
    grey = image.grey(frame)
    unused = lowest_unused(task.scribbled_classes)
    roles = find_roles(grey, spacing, telling, stages, unused)
    classes = tuple(sorted({roles.background, *task.scribbled_classes}))
    marks = [v for own in strokes.values() for value, v in own.items() if value != roles.background]
    canvas = Canvas(classes, roles, image.grid.shape, _field(task, np.hstack(marks)))

    if image.frames == 1:
        objects = {
            value: outline_clearest(roles.scene(value, grey, spacing, telling), stages)
            for value in classes
            if value != roles.background
        }
        maps = {"probabilities": lambda: canvas.probabilities(objects)[np.newaxis]}
        return Outcome(
            canvas.labels(objects)[np.newaxis], classes, model, maps, background=roles.background
        )

    loop = Loop(image, strokes, roles, stages)

    def followed(paint: Callable[[Objects], np.ndarray]) -> Stack:
        stack = SpooledStack(image.frames)
        for index, found in progress.track(loop.frames(), "Following the outline", image.frames):
            stack[index] = paint(found)
        return stack

    labels, notes = followed(canvas.labels), []
    if loop.lost:
        notes.append(
            f"An object was not found in {len(loop.lost)} of {image.frames} frames, first in frame "
            f"{min(loop.lost)} (counting from 0), and its last outline was kept. Add strokes there."
        )
    return Outcome(
        labels,
        classes,
        model,
        {"probabilities": lambda: followed(canvas.probabilities)},
        tuple(notes),
        background=roles.background,
    )


def _telling_strokes(strokes: Mapping[int, Strokes]) -> tuple[int, Strokes]:
    """The frame that shows the classes' roles best; if none has two classes, all strokes on it."""
    frame = max(strokes, key=lambda frame: len(strokes[frame]))
    if len(strokes[frame]) > 1:
        return frame, strokes[frame]
    earliest = {value: v for own in reversed(list(strokes.values())) for value, v in own.items()}
    return frame, earliest


def _field(task: Task, marks: np.ndarray) -> np.ndarray | None:
    """Where objects may be. A mask replaces the field; so do strokes that show it to be wrong."""
    if task.has_mask:
        return task.mask
    if "field" not in task.cache:
        task.cache["field"] = imaging_field(task.image)
    field = task.cache["field"]
    return field if field[tuple(marks)].mean() > 0.9 else None
