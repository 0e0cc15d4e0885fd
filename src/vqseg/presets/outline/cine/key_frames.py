"""The key frames of a loop: from prompts, from corrections, or painted whole."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vqseg.core.model import Model
from vqseg.imaging.field import imaging_field
from vqseg.imaging.morphology import erode, seeded_components
from vqseg.presets.contract import Task
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.cine.track import Track, to_logits
from vqseg.presets.outline.compositing import Compositor, Objects, field_of
from vqseg.presets.outline.corrections import apply_corrections
from vqseg.presets.outline.inputs import ObjectPrompt, logits_from_mask
from vqseg.presets.outline.marks import Marks
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter, segmenter_factory
from vqseg.presets.outline.window import doubt, pixels_of

_PAINTED = 0.98  # the fraction of the imaging field that a finished outline paints
_RINGED = 0.97  # the fraction of an object that lies within a ring which it obeys


class KeyFrames:
    """The key frames of a loop, which start with the earliest frame that marks an object.

    Other prompted frames join as tracks reach them, since a correction needs an outline.

    Attributes
    ----------
    labels
        Of each key frame.
    finished
        The frames whose scribbles leave nothing unpainted.
    doubt
        Of the first outline.
    """

    def __init__(self, task: Task, model: Model, marks: Mapping[int, Marks], roles: Roles) -> None:
        self.task, self._marks, self._make_segmenter = task, marks, segmenter_factory(model)
        tissue = task.cached("field", lambda: imaging_field(task.image))
        area = tissue if task.mask is None else tissue & task.mask
        self._shape, self._spacing = tissue.shape, np.array(task.image.grid.steps)
        self.finished = frozenset(
            frame
            for frame, painted in task.scribbles.items()
            if np.count_nonzero(area & (painted != 0)) >= _PAINTED * max(int(area.sum()), 1)
        )
        is_enclosed = any(own.enclosures for own in marks.values())
        if self.finished and not (roles.is_stated or is_enclosed):
            roles = replace(roles, background=_find_outermost(task.scribbles[min(self.finished)]))
        self._roles = roles
        prompted = sorted(marks)
        values = {frame: self._list_marked_classes(frame) for frame in prompted}
        self.first = next((frame for frame in prompted if values[frame]), prompted[0])
        classes = {roles.background, *task.marked_classes}.union(*values.values())

        if self.first in self.finished:
            painted = task.scribbles[self.first]
            objects: Objects = {
                v: [logits_from_mask(painted == v, self._spacing)] for v in values[self.first]
            }
            self.doubt = 0.0
        else:
            segmenter = self._open_segmenter(self.first)
            objects = {
                value: [found for prompt in prompts for found in outline_objects(segmenter, prompt)]
                for value, prompts in self._list_prompts(self.first).items()
            }
            self.doubt = doubt(estimate for own in objects.values() for estimate in own)
        field = field_of(task, objects)
        self.compositor = Compositor(
            tuple(sorted(classes)), roles.background, self._shape, field, roles.nested
        )
        ignores_field = field_of(replace(task, has_mask=False), objects) is None
        self._seen = tissue | ignores_field
        self.labels = {self.first: self._add_scribbles(self.first, self.compositor.labels(objects))}

    def start_track(self, key: int, direction: int) -> Track:
        """Prepare to follow a key frame's objects, forwards (1) or backwards (-1)."""
        labels, background = self.labels[key], self._roles.background
        image = self.task.image.grey(key)
        return Track(image, self._spacing, labels, background, self._seen, key, direction)

    def correct(self, frame: int, track: Track) -> bool:
        """Make a frame a key frame if its prompts change what a track found. Tell if it is one."""
        if frame not in self._marks:
            return False
        found = labels = self._draw(frame, track)
        if frame not in self.finished:
            segmenter = self._open_segmenter(frame)
            labels = self._outline_again(labels, self._list_prompts(frame), segmenter)
            labels = apply_corrections(labels, self._marks[frame].strokes, self._roles, segmenter)
        labels = self._add_scribbles(frame, labels)
        if frame in self.finished or (labels != found).any():
            self.labels[frame] = labels
        return frame in self.labels

    def adopt(self, key: int, track: Track) -> None:
        """Give a key frame the objects that were marked later, as a track brought them back."""
        if key not in self.finished:
            labels, found = self.labels[key], self._draw(key, track)
            background = self._roles.background
            for value in set(np.unique(found).tolist()) - {background}:
                new = (found == value) & ~seeded_components(found == value, labels == value)
                labels = np.where(new & (labels == background), found, labels)
            self.labels[key] = self._add_scribbles(key, labels)

    def _outline_again(
        self,
        labels: np.ndarray,
        prompts: Mapping[int, list[ObjectPrompt]],
        segmenter: PromptedSegmenter,
    ) -> np.ndarray:
        """Outline afresh in each box, and in each ring that holds no object of its class."""
        for value, prompt in ((v, prompt) for v in prompts for prompt in prompts[v]):
            if prompt.box is None and prompt.ring is None:
                continue
            own, ringed = labels == value, np.zeros(labels.shape, bool)
            pixels = pixels_of(own)
            ringed[own] = prompt.encloses(pixels)
            met = seeded_components(own, ringed)
            if prompt.box or not ringed.any() or ringed.sum() < _RINGED * met.sum():
                fresh = self.compositor.labels({value: outline_objects(segmenter, prompt)})
                labels = np.where(met | (fresh == value), fresh, labels)
        return labels

    def _add_scribbles(self, frame: int, labels: np.ndarray) -> np.ndarray:
        is_finished = frame in self.finished
        labels = np.full_like(labels, self._roles.background) if is_finished else labels.copy()
        for value, pixels in self._marks.get(frame, Marks()).strokes.items():
            labels[tuple(pixels.T)] = value
        return labels

    def _draw(self, frame: int, track: Track) -> np.ndarray:
        return replace(self.compositor, nested=()).labels(to_logits(track.outlines(frame)))

    def _list_marked_classes(self, frame: int) -> set[int]:
        """List the classes whose objects a frame marks."""
        marked = self._marks[frame].strokes if frame in self.finished else self._list_prompts(frame)
        return set(marked) - {self._roles.background}

    def _list_prompts(self, frame: int) -> dict[int, list[ObjectPrompt]]:
        return self._roles.prompts(self._marks[frame], self._shape)

    def _open_segmenter(self, frame: int) -> PromptedSegmenter:
        return self._make_segmenter(self.task.image.grey(frame), self._spacing)


def _find_outermost(painted: np.ndarray) -> int:
    """Find the value that most of the rim of the painted area has."""
    area = np.pad(painted != 0, 1)
    rim = (area & ~erode(area, 1))[1:-1, 1:-1]
    values, counts = np.unique(painted[rim], return_counts=True)
    return int(values[counts.argmax()])
