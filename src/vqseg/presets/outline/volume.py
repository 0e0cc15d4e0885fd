"""Outline the objects that prompts mark in a volume.

A solid box goes straight to the 3-D network. A prompt on one slice is first outlined there, by the
2-D network, and that section is the 3-D network's hint.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vqseg.presets.outline.appearance import blend_channels, fit_discriminant
from vqseg.presets.outline.channels import ChannelSearch
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.marks import Enclosure, Marks, Plane
from vqseg.presets.outline.readings import MEMBERSHIP, measure_overlap, select_alternatives
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import SegmenterFactory
from vqseg.presets.outline.slicewise import SlicewiseVolume
from vqseg.presets.outline.solid_inputs import NO_VOXELS, Section, SolidPrompt, lift
from vqseg.presets.outline.surface import SolidNetwork, shipped_network
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

_CLICK = 5  # voxels, that a click spans at most
_FEWEST_SLICES = 16  # for a slice across them to show an object
_TOUCHING = 0.01  # Dice


@dataclass(frozen=True, eq=False)
class Volume:
    """A volume, with or without a first axis of channels."""

    image: np.ndarray
    spacing: np.ndarray
    make_segmenter: SegmenterFactory

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[-3:]

    @property
    def channels(self) -> np.ndarray:
        return self.image if self.image.ndim == 4 else self.image[np.newaxis]

    @property
    def is_slicewise(self) -> bool:
        """Whether the model holds a network of one reading, as 0.2.0's, which keeps its method."""
        encoder = self.make_segmenter(self.channels[0, 0], self.spacing[1:]).encoder
        return encoder.layout.classes < MEMBERSHIP.shape[1]

    def cut(self, axis: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Give a slice's channels and spacing."""
        return np.moveaxis(self.channels, axis + 1, 0)[index], np.delete(self.spacing, axis)

    def key_plane(self, marks: Marks) -> Plane:
        """Choose the slice that shows the most classes, or else the middle of a solid box."""
        if planes := list(marks.planes(self.spacing)):
            return max(planes, key=lambda plane: len(marks.on_slice(*plane).strokes))
        axis = int(self.spacing.argmax())
        return axis, int(marks.enclosures[0].vertices[:, axis].mean())

    def objects(self, marks: Marks, roles: Roles) -> Objects:
        """Outline the object in each solid box, and then those that the prompted slices add."""
        found: dict[int, list[LogitMap]] = {}
        strokes = marks.strokes or {roles.background: NO_VOXELS}
        boxes = [enclosure for enclosure in marks.enclosures if enclosure.plane is None]
        for box in boxes:
            value = _class_of(box, marks, roles)
            solid = self._outline_box(box.bounds, SolidPrompt(*roles.split(value, strokes)))
            found.setdefault(value, []).append(solid)
        flat = marks.without_solid_boxes()
        for plane in flat.planes(self.spacing):
            prompted = roles.prompts(flat.on_slice(*plane), self.cut(*plane)[0].shape[1:])
            for value, prompts in prompted.items():
                solids, voxels = found.setdefault(value, []), roles.split(value, strokes)
                for prompt in prompts:
                    self._add_solids(solids, plane, prompt, SolidPrompt(*voxels))
        return found

    def _outline_box(self, box: Window, strokes: SolidPrompt) -> LogitMap:
        inside = strokes.inside[box.scale(1.2).contains(strokes.inside)]
        if len(inside):  # the user may have marked the object beyond its box
            own = Window.around(inside)
            box = Window(np.minimum(box.low, own.low), np.maximum(box.high, own.high))
        weights = np.ones(1)
        if len(self.channels) > 2:
            middle = LogitMap(box.scale(0.6), np.full((4, 4, 4), MAX_LOGIT, np.float32))
            weights = fit_discriminant(self.channels, self.spacing, middle).weights
        return self._outline([replace(strokes, inside=inside, box=box)], weights)

    def _add_solids(
        self, solids: list[LogitMap], plane: Plane, prompt: ObjectPrompt, strokes: SolidPrompt
    ) -> None:
        """Add the objects that a slice's prompt marks, unless they are among ``solids`` already."""
        voxels = lift(prompt.inside, plane)
        if len(voxels) and _is_inside(solids, voxels).all():
            return
        search = self._search(plane, prompt)
        objects, weights = search.choose(prompt.like)
        strokes = strokes.add_strokes(outside=lift(prompt.border(search.channels.shape[1:]), plane))
        for found in objects:
            section = Section.of(found, plane, self.shape)
            if not section.region.any() or _is_inside(solids, section.voxels).mean() > 0.5:
                continue
            if self.is_slicewise:
                grey = blend_channels(self.channels, weights)
                slices = SlicewiseVolume(grey, self.spacing, self.make_segmenter)
                solid = slices.grow(section, strokes)
            else:
                solid = self._outline(self._complete(section, search, strokes), weights)
            solids.append(replace(solid, error=max(solid.doubt, found.doubt)))

    def _complete(
        self, section: Section, search: ChannelSearch, strokes: SolidPrompt
    ) -> list[SolidPrompt]:
        """Make prompts of a section. The more the user said about it, the more firmly it holds."""
        prompt, hints = search.prompt, [section]
        marked = lift(prompt.inside[section.region[tuple(prompt.inside.T)]], section.plane)
        if prompt.like:
            strokes = strokes.add_strokes(section.core, section.surroundings)
        elif prompt.is_bounded:
            strokes = strokes.add_strokes(section.core)
        elif len(marked) and not len(prompt.outside) and np.ptp(marked, axis=0).max() < _CLICK:
            hints += self._find_more_hints(search, section.plane, marked[len(marked) // 2])
        return [replace(strokes, section=hint) for hint in hints]

    def _find_more_hints(
        self, search: ChannelSearch, plane: Plane, click: np.ndarray
    ) -> Iterator[Section]:
        """A click may well mislead on one slice. Give its other readings, and the slices across."""
        readings = [(plane, reading) for reading in search.readings[1:]]
        if self.shape[plane[0]] >= _FEWEST_SLICES:
            for axis in {0, 1, 2} - {plane[0]}:
                across = axis, int(click[axis])
                own = self._search(across, ObjectPrompt(np.delete(click, axis)[np.newaxis]))
                readings.append((across, own.likeliest))
        for place, reading in readings:
            for found in reading.objects:
                section = Section.of(found, place, self.shape)
                if section.region[tuple(np.delete(click, place[0]))]:
                    yield section

    def _search(self, plane: Plane, prompt: ObjectPrompt) -> ChannelSearch:
        return ChannelSearch(self.make_segmenter, *self.cut(*plane), prompt)

    def _outline(self, prompts: list[SolidPrompt], weights: np.ndarray) -> LogitMap:
        """The network sees two channels. Of more, the second is their blend by ``weights``."""
        channels = self.channels
        if len(channels) > 2:
            channels = np.array([channels[0], blend_channels(channels, weights)])
        return SolidNetwork(shipped_network(), channels, self.spacing).outline(prompts)


def rank_sections(
    readings: list[list[LogitMap]], solids: Sequence[LogitMap], plane: Plane
) -> list[list[LogitMap]]:
    """Put first, among a slice's readings, what the 3-D network made of the likeliest."""
    cuts = [solid.cut(*plane) for solid in solids]
    first = [cut for cut in cuts if measure_overlap([cut], readings[0]) > _TOUCHING]
    return [first, *select_alternatives(first, readings)] if first else readings


def _class_of(box: Enclosure, marks: Marks, roles: Roles) -> int:
    """Give a box its own class, or else that of the most strokes in it."""
    counts = {v: box.bounds.contains(own).sum() for v, own in marks.strokes.items()}
    held = [value for value in counts if counts[value] and value != roles.background]
    return box.value or max(held, key=counts.__getitem__, default=roles.unmarked)


def _is_inside(solids: list[LogitMap], voxels: np.ndarray) -> np.ndarray:
    return reduce(
        np.logical_or, (own.at(voxels) > 0 for own in solids), np.zeros(len(voxels), bool)
    )
