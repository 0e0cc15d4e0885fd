"""Outline the objects that prompts mark, in a 2-D image, a volume or a cine loop."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.core.prompts import Reading
from vqseg.core.threads import parallel_map
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline import MOST_CLASSES
from vqseg.presets.outline.appearance import blend_channels
from vqseg.presets.outline.channels import ChannelSearch
from vqseg.presets.outline.compositing import Compositor, Objects, field_of
from vqseg.presets.outline.inputs import widest_gap
from vqseg.presets.outline.marks import Marks, Plane, marks_by_frame
from vqseg.presets.outline.roles import Roles, find_roles
from vqseg.presets.outline.segmenter import SegmenterFactory, segmenter_factory
from vqseg.presets.outline.volume import PromptedVolume, cut_slice
from vqseg.presets.outline.window import LogitMap, doubt

_NOTEWORTHY = 0.1  # the fraction of an object that may be cut off without a note


def segment_prompted(task: Task) -> Outcome:
    if len(task.marked_classes) > MOST_CLASSES:
        raise InputError(
            f"The prompts hold {len(task.marked_classes)} values; expected at most "
            f"{MOST_CLASSES}. Mark each class with one value."
        )
    scan = _PromptedScan(task)
    outcome = scan.outline(task.prompts.reading)
    return replace(outcome, readings=lambda: scan.readings, alternatives=scan.list_alternatives)


class _PromptedScan:
    """A scan's prompts and their readings. Roles are judged on one 2-D image: the key slice."""

    def __init__(self, task: Task) -> None:
        assert task.model is not None
        image, make = task.image, segmenter_factory(task.model)
        self.task, self.marks = task, marks_by_frame(task)
        frame, key = _choose_key_frame(self.marks)
        channels, spacing = whole = image.stack[frame], np.array(image.grid.steps)
        self.plane, self.shown, on_slice = None, key, key
        if image.grid.ndim == 3:  # any class that the key slice lacks is projected on it
            self.plane = plane = key.key_plane(spacing)
            on_slice = key.on_slice(*plane)
            projected = {v: np.delete(own, plane[0], 1) for v, own in key.strokes.items()}
            self.shown = replace(key, strokes={**projected, **on_slice.strokes})
            channels, spacing = cut_slice(channels, spacing, plane)
        self.roles = find_roles(
            make(channels[0], spacing), self.shown, task.marked_classes, task.prompts.background
        )
        self.prompted = (
            PromptedVolume(*whole, key, self.roles, make)
            if self.plane and image.frames == 1
            else _PromptedImage(channels, spacing, on_slice, self.roles, make)
        )

    def outline(self, reading: Reading | None) -> Outcome:
        roles = replace(self.roles, reading=reading)
        if self.task.image.frames > 1:
            return _segment_series(self.task, self.marks, roles, self.plane)
        return _segment_frame(self.task, self.shown, roles, partial(self.prompted.objects, reading))

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        """The readings of the most uncertain prompt that has several.

        If a reading was chosen, the prompts of its class come first.
        """
        chosen = self.task.prompts.reading
        listed = self.prompted.list_readings(first=chosen.value if chosen else None)
        return next((own for own in listed if len(own) > 1), ())

    def list_alternatives(self) -> list[Stack]:
        chosen, readings = self.task.prompts.reading, self.readings
        taken = chosen.find_like(readings) if chosen and readings else 0
        return [self.outline(own).labels for n, own in enumerate(readings) if n != taken]


class _PromptedImage:
    """A 2-D image's ``channels``, and what is marked in it. It answers as ``PromptedVolume``."""

    def __init__(
        self,
        channels: np.ndarray,
        spacing: np.ndarray,
        marks: Marks,
        roles: Roles,
        make: SegmenterFactory,
    ) -> None:
        self.searches = {
            value: [ChannelSearch(make, channels, spacing, prompt) for prompt in prompts]
            for value, prompts in roles.prompts(marks, channels.shape[1:]).items()
        }

    def objects(self, reading: Reading | None) -> Objects:
        objects: dict[int, list[LogitMap]] = {value: [] for value in self.searches}
        for value, own in self.searches.items():
            like = reading if reading and reading.value == value else None
            objects[value] += itertools.chain(*(search.choose(like).objects for search in own))
        return objects

    def list_readings(self, first: int | None) -> Iterator[tuple[Reading, ...]]:
        pairs = [(value, search) for value, own in self.searches.items() for search in own]
        pairs.sort(key=lambda pair: (pair[0] != first, -doubt(pair[1].likeliest.objects)))
        for value, search in pairs:
            yield search.describe(value, [reading.objects for reading in search.readings])


def _segment_frame(task: Task, marks: Marks, roles: Roles, find: Callable[[], Objects]) -> Outcome:
    """Label an image or a volume with the objects that ``find`` outlines."""
    assert task.model is not None
    # The field is found meanwhile. In the caller's context, outlining keeps its threads.
    jobs: list[Callable[[], Any]] = [partial(copy_context().run, find), partial(field_of, task, {})]
    objects = parallel_map(operator.call, jobs)[0]
    classes = tuple(sorted({roles.background, *objects, *task.marked_classes}))
    field = field_of(task, objects)
    compositor = Compositor(classes, roles.background, task.image.grid.shape, field, roles.nested)
    return Outcome(
        compositor.labels(objects)[np.newaxis],
        classes,
        task.model,
        {"probabilities": lambda: compositor.probabilities(objects)[np.newaxis]},
        notes=tuple(_write_notes(task, marks, roles, objects, field)),
        checks={"doubt": doubt(itertools.chain(*objects.values()))},
        background=roles.background,
    )


def _segment_series(
    task: Task, marks: Mapping[int, Marks], roles: Roles, plane: Plane | None
) -> Outcome:
    """Follow objects through time, on the blend of channels that shows the first one best."""
    from vqseg.presets.outline.cine.segment import segment_loop
    from vqseg.presets.outline.cine.volumes import segment_series

    image, model = task.image, task.model
    assert model is not None
    if image.channels > 1:
        weights = _choose_weights(task, marks, roles, plane)
        stack = map_frames(lambda frame: blend_channels(frame, weights)[np.newaxis], image.stack)
        task = replace(task, image=replace(image, stack=stack, colour=False), cache={})
    if plane is None:
        return segment_loop(task, model, marks, roles)
    return segment_series(task, model, marks, roles, plane)


def _choose_weights(
    task: Task, marks: Mapping[int, Marks], roles: Roles, plane: Plane | None
) -> np.ndarray:
    """Find the blend of channels that shows the first prompted object best."""
    assert task.model is not None
    make = segmenter_factory(task.model)
    for frame, own in marks.items():
        channels, spacing = task.image.stack[frame], np.array(task.image.grid.steps)
        if plane:
            own = own.on_slice(*plane)
            channels, spacing = cut_slice(channels, spacing, plane)
        for prompt in itertools.chain(*roles.prompts(own, channels.shape[1:]).values()):
            return ChannelSearch(make, channels, spacing, prompt).choose(prompt.like).weights
    return np.ones(task.image.channels)


def _choose_key_frame(marks: Mapping[int, Marks]) -> tuple[int, Marks]:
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


def _write_notes(
    task: Task, marks: Marks, roles: Roles, objects: Objects, field: np.ndarray | None
) -> Iterator[str]:
    """Tell the user of whatever had to be assumed, or was cut off."""
    if not any(objects.values()):
        yield "Only the background is marked, so nothing is outlined. Mark the object too."
    if task.image.grid.ndim == 3 and task.image.grid.spacing is None:
        yield "The volume has no spacing, so its voxels were taken for cubes. If not, give one."
    if len(marks.strokes) == 1 and not (roles.is_stated or marks.enclosures):
        ((value, pixels),) = marks.strokes.items()
        if value != roles.background and _is_open_ring(pixels):
            yield (
                "The strokes go most of the way round, but were taken to lie in the object. If "
                "they are a ring around it, close the gap."
            )
    if field is not None and task.find_field and not task.has_mask:
        samples = (own.sample_pixels(field.shape) for own in itertools.chain(*objects.values()))
        shares = [np.mean(~field[tuple(own.T)]) for own in samples if len(own)]
        if (share := max(shares, default=0)) > _NOTEWORTHY:
            yield (
                f"An outline went on into the screen's blank border, and lost {share:.0%} there. "
                "The preset 'outline' keeps that part."
            )


def _is_open_ring(pixels: np.ndarray) -> bool:
    """Tell whether long strokes go most of the way round an empty middle."""
    offsets = (pixels - (pixels.min(axis=0) + pixels.max(axis=0)) / 2) @ [1, 1j]
    is_hollow = abs(offsets).min() > 0.3 * abs(offsets).max()
    return bool(len(pixels) > 50 and is_hollow and widest_gap(offsets) < 0.3)
