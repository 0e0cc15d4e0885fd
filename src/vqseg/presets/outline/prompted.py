"""Objects from clicks, strokes, rings and boxes, in a still, a volume or a loop."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.threads import parallel_map
from vqseg.imaging.field import imaging_field
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.canvas import Canvas, Objects
from vqseg.presets.outline.inputs import Prompts
from vqseg.presets.outline.outliner import Outliner, outliners, shipped_model
from vqseg.presets.outline.roles import Strokes, find_roles, strokes_in
from vqseg.presets.outline.volume import Volume, prompted_slices, strokes_on
from vqseg.presets.outline.window import Window, doubt
from vqseg.presets.ultrasound import MOST_CLASSES


def segment_prompted(task: Task) -> Outcome:
    image, model = task.image, task.model or shipped_model()
    if len(task.scribbled_classes) > MOST_CLASSES:
        raise InputError(
            f"The scribbles hold {len(task.scribbled_classes)} values; expected at most "
            f"{MOST_CLASSES}. Paint each class with one value."
        )
    make, spacing, box = outliners(model), np.array(image.grid.steps), box_of(task)
    strokes = {frame: strokes_in(painted) for frame, painted in sorted(task.scribbles.items())}
    frame, key = _key_strokes(strokes)
    grey = image.grey(frame)
    volume = Volume(grey, spacing, make)
    if grey.ndim == 3:
        slices = {place: strokes_on(key, *place) for place in prompted_slices(key)}
        place = max(slices, key=lambda place: len(slices[place]))
        flat = {value: np.delete(voxels, place[0], 1) for value, voxels in key.items()}
        picture, shown = volume.slice(*place), {**flat, **slices[place]}
    else:
        picture, shown = make(grey, spacing), dict(key)
    roles = find_roles(picture, shown, task.scribbled_classes, box is not None)

    if image.frames > 1 and grey.ndim == 3:
        from vqseg.presets.outline.cine.volumes import segment_series

        return segment_series(task, model, strokes, roles, place)
    if image.frames > 1:
        from vqseg.presets.outline.cine.segment import segment_loop

        return segment_loop(task, model, strokes, roles)
    if grey.ndim == 3:
        objects = volume.objects(key, roles)
    else:
        jobs: list[Callable[[], Any]] = [  # the field is found meanwhile, on another core
            lambda: outline_all(picture, roles.prompts(key, grey.shape, box)),
            lambda: field_of(task, {}),
        ]
        objects = parallel_map(operator.call, jobs)[0]
    classes = tuple(sorted({roles.background, *objects, *task.scribbled_classes}))
    canvas = Canvas(classes, roles.background, grey.shape, field_of(task, objects), roles.nested)
    return Outcome(
        canvas.labels(objects)[np.newaxis],
        classes,
        model,
        {"probabilities": lambda: canvas.probabilities(objects)[np.newaxis]},
        checks={"doubt": doubt(itertools.chain(*objects.values()))},
        background=roles.background,
    )


def outline_all(outliner: Outliner, prompts: Mapping[int, list[Prompts]]) -> Objects:
    return {
        value: [found for each in own for found in outliner.outline(each)]
        for value, own in prompts.items()
    }


def box_of(task: Task) -> Window | None:
    return None if task.box is None else Window(*np.reshape(task.box, (2, 2)))


def field_of(task: Task, objects: Objects) -> np.ndarray | None:
    """Where objects may be. A mask replaces the imaging field, and an object beyond it voids it."""
    if task.has_mask:
        return task.mask
    field = task.cached("field", lambda: imaging_field(task.image))
    for each in (each for own in objects.values() for each in own):
        cells = np.argwhere(each.odds > 0)[::7] + 0.5
        pixels = each.window.low + cells * each.window.size / each.odds.shape
        pixels = pixels.clip(0, np.subtract(field.shape, 1)).astype(int)
        if 2 * field[tuple(pixels.T)].sum() < len(pixels):
            return None
    return field


def _key_strokes(strokes: Mapping[int, Strokes]) -> tuple[int, Strokes]:
    """The frame that shows the classes' roles best; if none has two classes, all strokes on it."""
    frame = max(strokes, key=lambda frame: len(strokes[frame]), default=0)
    if len(strokes.get(frame, ())) > 1:
        return frame, strokes[frame]
    earliest = {value: v for own in reversed(list(strokes.values())) for value, v in own.items()}
    return frame, earliest
