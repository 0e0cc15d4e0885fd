"""The classes of a user's own trained model, found with no prompt and corrected by any."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import SpooledStack, Stack
from vqseg.core.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.canvas import Canvas, Objects
from vqseg.presets.outline.corrections import corrected
from vqseg.presets.outline.outliner import outliners
from vqseg.presets.outline.prompted import box_of
from vqseg.presets.outline.roles import Roles, strokes_in
from vqseg.presets.outline.trained.detector import Detection, Detector


@dataclass(frozen=True, eq=False)
class _Segmented:
    """One picture's result, before and after its strokes."""

    canvas: Canvas
    detection: Detection
    found: np.ndarray
    labels: np.ndarray

    def probabilities(self) -> np.ndarray:
        probabilities, changed = (
            self.canvas.probabilities(self.detection.objects),
            self.labels != self.found,
        )
        probabilities[:, changed] = np.equal.outer(self.canvas.classes, self.labels[changed])
        return probabilities


def segment_automatically(task: Task) -> Outcome:
    image, model = task.image, task.model
    assert model is not None
    background, axis = model.settings["background"], slice_axis(image.grid.steps)
    unknown = {value: background for value in task.scribbled_classes if value not in model.classes}
    if image.grid.ndim == 3 and image.frames > 1:
        raise InputError(f"{image.name} is a loop of volumes; give one volume, or a 2-D loop.")
    checks: list[dict[str, float]] = []

    @lru_cache(1)  # so a still's probabilities need no second run
    def pictures(frame: int) -> list[_Segmented]:
        return list(_pictures(task, model, frame))

    def frames(paint: Callable[[_Segmented], np.ndarray]) -> Stack:
        stack = SpooledStack(image.frames) if image.frames > 1 else [np.empty(0)]
        for frame in progress.track(range(image.frames), "Segmenting frames", image.frames):
            parts = []
            for each in pictures(frame):
                parts.append(paint(each))
                checks.append(each.detection.checks)
            stack[frame] = np.stack(parts, axis - 3) if image.grid.ndim == 3 else parts[0]
        return stack

    labels = frames(lambda each: each.labels)
    return Outcome(
        labels,
        model.classes,
        model,
        {"probabilities": lambda: frames(_Segmented.probabilities)},
        checks={name: fmean(each[name] for each in checks) for name in checks[0]},
        background=background,
        stroke_values=unknown,
    )


def slice_axis(steps: tuple[float, ...]) -> int:
    """A volume is learned and labelled slice by slice: across its coarsest axis, or its first."""
    return int(np.argmax(np.round(np.divide(steps, max(steps)), 1)))


def _pictures(task: Task, model: Model, frame: int) -> Iterator[_Segmented]:
    grey, steps = task.image.grey(frame), task.image.grid.steps
    scribbles = task.scribbles.get(frame)
    if grey.ndim == 2:
        yield _label(replace(task, box=None) if frame else task, model, grey, steps, scribbles)
        return
    axis = slice_axis(steps)
    for index, plane in enumerate(np.moveaxis(grey, axis, 0)):
        painted = None if scribbles is None else scribbles.take(index, axis)
        yield _label(task, model, plane, steps[:axis] + steps[axis + 1 :], painted)


def _label(
    task: Task,
    model: Model,
    grey: np.ndarray,
    steps: tuple[float, ...],
    scribbles: np.ndarray | None,
) -> _Segmented:
    background, spacing = model.settings["background"], np.array(steps)
    values = [value for value in model.classes if value != background]
    painted = {} if scribbles is None else strokes_in(scribbles)
    strokes = {value: painted.pop(value) for value in values if value in painted}
    if painted:
        strokes[background] = np.vstack(list(painted.values()))
    roles = Roles(background, values[0])
    prompts = [
        each for own in roles.prompts(strokes, grey.shape, box_of(task)).values() for each in own
    ]
    enclosures = [
        replace(each, inside=each.inside[:0])
        for each in prompts
        if each.box or each.ring is not None
    ]

    detector = Detector.of(model, grey, spacing)
    detection = detector.find([each.first_window(grey.shape, spacing) for each in enclosures])
    prompted = outliners(model)(grey, spacing)
    if enclosures and not any(detection.objects.values()):
        objects: Objects = {values[0]: [e for each in enclosures for e in prompted.outline(each)]}
        detection = replace(detection, objects=objects)
    canvas = Canvas(model.classes, background, grey.shape)
    found = canvas.labels(detection.objects)
    return _Segmented(canvas, detection, found, corrected(found, strokes, roles, prompted))
