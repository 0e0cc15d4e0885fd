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
from vqseg.presets.outline.compositing import Compositor
from vqseg.presets.outline.corrections import apply_corrections
from vqseg.presets.outline.marks import Marks, marks_by_frame, pixels_on
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import segmenter_factory
from vqseg.presets.outline.trained.detector import Detection, Detector
from vqseg.presets.outline.window import LogitMap


@dataclass(frozen=True, eq=False)
class _Segmented:
    """One picture's result, before and after its strokes."""

    canvas: Compositor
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
    aliases, marks = _background_aliases(task, model), marks_by_frame(task)
    if image.grid.ndim == 3 and image.frames > 1:
        raise InputError(f"{image.name} is a loop of volumes; give one volume, or a 2-D loop.")
    if unknown := sorted(set(task.marked_classes) - {*model.classes, *aliases}):
        raise InputError(
            f"The prompts hold the value {unknown[0]}, but the model's classes are "
            f"{list(model.classes)}. Use those, or leave the model out."
        )
    checks: list[dict[str, float]] = []

    @lru_cache(1)  # so a still's probabilities need no second run
    def pictures(frame: int) -> list[_Segmented]:
        given = marks.get(frame, Marks())
        own = Marks(enclosures=given.enclosures)
        for value, pixels in given.strokes.items():
            own = own.with_strokes({aliases.get(value, value): pixels})
        return list(_pictures(task, model, frame, own))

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
        stroke_values=aliases,
    )


def slice_axis(steps: tuple[float, ...]) -> int:
    """A volume is learned and labelled slice by slice: across its coarsest axis, or its first."""
    return int(np.argmax(np.round(np.divide(steps, max(steps)), 1)))


def _background_aliases(task: Task, model: Model) -> dict[int, int]:
    """Map the prompts' values for the background to the model's.

    If the caller states none, every painted value that the model lacks is background.
    """
    background, stated = model.settings["background"], task.prompts.background
    if stated is None:
        return {v: background for v in task.scribbled_classes if v not in model.classes}
    if stated != background and stated in model.classes:
        raise InputError(
            f"The background is given as {stated}, which is one of the model's objects. Give "
            f"{background}, or a value that the model lacks."
        )
    return {stated: background}


def _pictures(task: Task, model: Model, frame: int, marks: Marks) -> Iterator[_Segmented]:
    grey, steps = task.image.grey(frame), task.image.grid.steps
    clicks = [p.index for p in task.prompts.points if p.value is None and p.frame == frame]
    points = np.array(clicks, int).reshape(-1, grey.ndim)
    if grey.ndim == 2:
        yield _label(model, grey, steps, marks, points)
        return
    axis = slice_axis(steps)
    for index, plane in enumerate(np.moveaxis(grey, axis, 0)):
        own = marks.on_slice(axis, index), pixels_on(points, axis, index)
        yield _label(model, plane, steps[:axis] + steps[axis + 1 :], *own)


def _label(
    model: Model, grey: np.ndarray, steps: tuple[float, ...], marks: Marks, clicks: np.ndarray
) -> _Segmented:
    """Label one 2-D image. ``clicks`` have no class, and take the one that the model finds."""
    background, spacing = model.settings["background"], np.array(steps)
    values = [value for value in model.classes if value != background]
    roles = Roles(background, values[0])
    enclosures = [
        (value, replace(prompt, inside=prompt.inside[:0]))
        for value, prompts in roles.prompts(marks, grey.shape).items()
        for prompt in prompts
        if prompt.box or prompt.ring is not None
    ]

    detector = Detector.of(model, grey, spacing)
    detection = detector.find(
        [prompt.first_window(grey.shape, spacing) for _, prompt in enclosures]
    )
    prompted = segmenter_factory(model)(grey, spacing)
    if enclosures and not any(detection.objects.values()):
        objects: dict[int, list[LogitMap]] = {}
        for value, prompt in enclosures:
            objects.setdefault(value, []).extend(prompted.outline(prompt))
        detection = replace(detection, objects=objects)
    canvas = Compositor(model.classes, background, grey.shape)
    found = canvas.labels(detection.objects)
    if (found[tuple(clicks.T)] == background).any():
        raise InputError(
            f"A click lies where the model finds none of its classes {values}, so it may mean any "
            "of them. Say which, with --class or vqseg.Point(index, value), or paint a stroke."
        )
    return _Segmented(
        canvas, detection, found, apply_corrections(found, marks.strokes, roles, prompted)
    )
