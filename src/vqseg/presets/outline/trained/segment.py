"""Apply a user's trained model, which needs no prompt, and correct it by any that are given.

Cine loops and volumes are labelled frame by frame and slice by slice.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import SpooledStack, Stack, spread
from vqseg.core.image import Image
from vqseg.core.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.compositing import Compositor
from vqseg.presets.outline.corrections import apply_corrections
from vqseg.presets.outline.inputs import no_pixels
from vqseg.presets.outline.marks import Marks, marks_by_frame, pixels_on
from vqseg.presets.outline.orientation import Orientation, axis_codes, coarsest_axis
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import segmenter_factory
from vqseg.presets.outline.trained.automatic import AutomaticSegmenter, Findings, list_object_values
from vqseg.presets.outline.trained.channels import blend_for
from vqseg.presets.outline.trained.quick import QuickSegmenter
from vqseg.presets.outline.window import LogitMap, doubt

_CLEARLY_LOWER = 0.9  # a ratio of novelties


@dataclass(frozen=True, eq=False)
class _Labelled:
    """One 2-D image's labels: as the model ``found`` them, and after the user's corrections."""

    compositor: Compositor
    findings: Findings
    found: np.ndarray
    labels: np.ndarray

    def probabilities(self) -> np.ndarray:
        probabilities = self.compositor.probabilities(self.findings.objects)
        changed = self.labels != self.found
        probabilities[:, changed] = np.equal.outer(self.compositor.classes, self.labels[changed])
        return probabilities


def segment_automatically(task: Task) -> Outcome:
    image, model = task.image, task.model
    assert model is not None
    if image.grid.ndim == 3 and image.frames > 1:
        raise InputError(f"{image.name} is a loop of volumes; give one volume, or a 2-D loop.")
    task = replace(task, image=blend_for(model, image))
    return _choose_orientation(task.image, model).run(_segment_slices, task)


def _choose_orientation(image: Image, model: Model) -> Orientation:
    """Turn a volume so that the slices along its first axis are like those that the model saw."""
    grid = image.grid
    standard = Orientation.rows_first(grid)
    if grid.ndim == 2:
        return standard
    coarsest, learned_axis = coarsest_axis(grid), model.settings.get("slice_axis")
    turned = Orientation.between(axis_codes(grid), model.settings.get("axis_codes") or "")
    is_thick = learned_axis is None and coarsest is not None
    if turned and not (is_thick and turned.axes[0] != coarsest):
        return turned
    axis = coarsest if learned_axis is None else standard.axes[learned_axis]
    chosen = standard.with_first(standard.axes[0] if axis is None else axis)
    if "slice_axis" in model.settings or grid.order != "xyz":
        return chosen
    # Release 0.2.0 cut NIfTI volumes as they are stored, and its models do not record whether they
    # learned from such slices. Their novelty tells which orientation they know.
    relative_steps = np.round(grid.steps / np.max(grid.steps), 1)
    stored = Orientation((0, 1, 2)).with_first(int(relative_steps.argmax()))
    novelties = [_average_novelty(image, model, option) for option in (chosen, stored)]
    return chosen if novelties[0] < _CLEARLY_LOWER * novelties[1] else stored


def _average_novelty(image: Image, model: Model, orientation: Orientation) -> float:
    slices = orientation.apply(image.grey())
    spacing = np.take(image.grid.steps, orientation.axes[1:])
    return fmean(
        AutomaticSegmenter.from_model(model, slices[index], spacing).measure_novelty()
        for index in spread(len(slices), 5)
    )


def _segment_slices(task: Task) -> Outcome:
    image, model = task.image, task.model
    assert model is not None
    aliases, marks = _map_background(task, model), marks_by_frame(task)
    if unknown := sorted(set(task.marked_classes) - {*model.classes, *aliases}):
        raise InputError(
            f"The prompts hold the value {unknown[0]}, but the model's classes are "
            f"{list(model.classes)}. Use those, or leave the model out."
        )
    checks: list[dict[str, float]] = []

    @lru_cache(1)  # so that a still's probabilities need no second run
    def label_frame(frame: int) -> list[_Labelled]:
        given = marks.get(frame, Marks())
        own = Marks(enclosures=given.enclosures)
        for value, pixels in given.strokes.items():
            own = own.with_strokes({aliases.get(value, value): pixels})
        return list(_label_frame(task, model, frame, own))

    def collect_frames(paint: Callable[[_Labelled], np.ndarray]) -> Stack:
        stack = SpooledStack(image.frames) if image.frames > 1 else [np.empty(0)]
        for frame in progress.track(range(image.frames), "Segmenting frames", image.frames):
            parts = [paint(labelled) for labelled in label_frame(frame)]
            checks.extend(filter(None, (part.findings.checks for part in label_frame(frame))))
            stack[frame] = np.stack(parts, -3) if image.grid.ndim == 3 else parts[0]
        return stack

    labels = collect_frames(lambda labelled: labelled.labels)
    return Outcome(
        labels,
        model.classes,
        model,
        {"probabilities": lambda: collect_frames(_Labelled.probabilities)},
        checks={name: fmean(own[name] for own in checks) for name in checks[0]},
        background=model.settings["background"],
        stroke_values=aliases,
    )


def _map_background(task: Task, model: Model) -> dict[int, int]:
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


def _label_frame(task: Task, model: Model, frame: int, marks: Marks) -> Iterator[_Labelled]:
    image, spacing = task.image.grey(frame), np.array(task.image.grid.steps)
    unnamed = [p.index for p in task.prompts.points if p.value is None and p.frame == frame]
    clicks = np.array(unnamed, int).reshape(-1, image.ndim)
    if image.ndim == 2:
        yield _label_image(model, image, spacing, marks, clicks)
        return
    # A box through several slices bounds the object in depth too, and may be empty on some.
    is_bounded = any(own.is_box and own.bounds.size[0] > 1 for own in marks.enclosures)
    for index, plane in enumerate(image):
        slice_marks, slice_clicks = marks.on_slice(0, index), pixels_on(clicks, 0, index)
        yield _label_image(model, plane, spacing[1:], slice_marks, slice_clicks, is_bounded)


def _label_image(
    model: Model,
    image: np.ndarray,
    spacing: np.ndarray,
    marks: Marks,
    clicks: np.ndarray,
    is_bounded: bool = False,
) -> _Labelled:
    """Label one 2-D image. ``clicks`` have no class, and take the one that the model finds."""
    kind = AutomaticSegmenter if model.kind == "automatic" else QuickSegmenter
    automatic = kind.from_model(model, image, spacing)
    prompted, background = segmenter_factory(model)(image, spacing), model.settings["background"]
    values = list_object_values(model)
    roles = Roles(background, values[0])
    enclosures = [
        (value, replace(prompt, inside=prompt.inside[:0]))
        for value, prompts in roles.prompts(marks, image.shape).items()
        for prompt in prompts
        if prompt.box or prompt.ring is not None
    ]
    windows = [prompt.first_window(image.shape, spacing) for _, prompt in enclosures]
    findings = automatic.find(windows) if windows or not is_bounded else Findings({}, {})
    # A box tells the prompted network more about a compact object than a few labels can.
    prefers_prompt = model.kind == "quick" and model.settings["is_compact"]
    if enclosures and not is_bounded and (prefers_prompt or not any(findings.objects.values())):
        objects: dict[int, list[LogitMap]] = {}
        for value, prompt in enclosures:
            objects.setdefault(value, []).extend(outline_objects(prompted, prompt))
        uncertainty = doubt(itertools.chain(*objects.values()))
        findings = Findings(objects, {**findings.checks, "doubt": uncertainty})
    elif not enclosures and model.kind == "quick" and model.settings["parts"] == 1:
        findings = _drop_misplaced(findings, marks)
    compositor = Compositor(model.classes, background, image.shape)
    found = compositor.labels(findings.objects)
    if (found[tuple(clicks.T)] == background).any():
        raise InputError(
            f"A click lies where the model finds none of its classes {values}, so it may "
            "mean any of them. Say which, with --class or vqseg.Point(index, value)."
        )
    labels = apply_corrections(found, marks.strokes, roles, prompted)
    return _Labelled(compositor, findings, found, labels)


def _drop_misplaced(findings: Findings, marks: Marks) -> Findings:
    """Drop the one object that an image should have, if the user marks it elsewhere."""
    marked = [pixels for value, pixels in marks.strokes.items() if value in findings.objects]
    pixels = np.concatenate([no_pixels(), *marked])
    if not len(pixels):
        return findings
    objects = {
        value: [found for found in own if found.window.contains(pixels).any()]
        for value, own in findings.objects.items()
    }
    return replace(findings, objects=objects)
