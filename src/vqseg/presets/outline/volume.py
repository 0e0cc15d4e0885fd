"""Outline the objects that prompts mark in a volume.

A solid box goes straight to the 3-D network. A prompt on one slice is first outlined there, by the
2-D network, and that section is the 3-D network's hint. Other readings are found on one slice, too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from vqseg.core.prompts import Reading
from vqseg.presets.outline.appearance import blend_channels, fit_discriminant
from vqseg.presets.outline.channels import ChannelSearch
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.marks import Enclosure, Marks, Plane, pixels_on
from vqseg.presets.outline.readings import MEMBERSHIP, is_distinct, select_alternatives
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import SegmenterFactory
from vqseg.presets.outline.slicewise import SlicewiseVolume
from vqseg.presets.outline.solid_inputs import NO_VOXELS, Section, SolidPrompt, lift
from vqseg.presets.outline.surface import NetworkFactory, shipped_network
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, doubt

_CLICK = 5  # voxels, that a click spans at most
_FEWEST_SLICES = 16  # for a slice across them to show an object


@dataclass(frozen=True, eq=False)
class _Prompt:
    """A prompt of one class: as it shows on a slice, and its strokes and any solid box in 3-D."""

    value: int
    plane: Plane
    search: ChannelSearch
    solid: SolidPrompt


class _Grown(NamedTuple):
    """A reading's objects on the prompted slice, and in 3-D."""

    sections: list[LogitMap]
    solids: list[LogitMap]


@dataclass(frozen=True, eq=False)
class PromptedVolume:
    """A volume's ``channels``, and what is marked in it."""

    channels: np.ndarray
    spacing: np.ndarray
    marks: Marks
    roles: Roles
    make_segmenter: SegmenterFactory
    make_network: NetworkFactory = shipped_network
    _grown: dict[_Prompt, list[_Grown]] = field(default_factory=dict, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels.shape[1:]

    def objects(self, reading: Reading | None = None) -> Objects:
        """Take each prompt's likeliest solids or, in the class of ``reading``, its like."""
        found: dict[int, list[LogitMap]] = {}
        for prompt, likeliest in self._likeliest.items():
            solids = found.setdefault(prompt.value, [])
            if not reading or reading.value != prompt.value:
                solids += likeliest
            elif not likeliest:  # its object was an earlier prompt's, which may have shrunk
                solids += self._outline_likeliest(prompt, solids)
            else:
                solids += self._readings(prompt)[reading.find_like(self._describe(prompt))].solids
        return found

    def list_readings(self, first: int | None) -> Iterator[tuple[Reading, ...]]:
        """Give each prompt's readings: of the class ``first``, and then the most uncertain."""
        doubts = {prompt: doubt(solids) for prompt, solids in self._likeliest.items() if solids}
        for prompt in sorted(doubts, key=lambda own: (own.value != first, -doubts[own])):
            yield self._describe(prompt)

    @cached_property
    def _likeliest(self) -> dict[_Prompt, list[LogitMap]]:
        """The object in each solid box, and then those that the prompted slices add."""
        found: dict[_Prompt, list[LogitMap]] = {}
        for prompt in (*self._box_prompts(), *self._slice_prompts()):
            earlier = [solid for own in found if own.value == prompt.value for solid in found[own]]
            found[prompt] = self._outline_likeliest(prompt, earlier)
        return found

    def _box_prompts(self) -> Iterator[_Prompt]:
        """A solid box shows on the slice through its strokes, or else through its middle."""
        for enclosure in self.marks.enclosures:
            if enclosure.plane is None:
                value, box = _class_of(enclosure, self.marks, self.roles), enclosure.bounds
                inside, outside = self._split_strokes(value)
                inside = inside[box.scale(1.2).contains(inside)]
                box = Window.around(np.vstack([enclosure.vertices, inside]))
                axis = int(self.spacing.argmax())
                places = inside if len(inside) else enclosure.vertices
                plane = axis, int(np.median(places[:, axis]))
                flat = pixels_on(inside, *plane), pixels_on(outside, *plane), box.without(axis)
                search = self._search(plane, ObjectPrompt(*flat))
                yield _Prompt(value, plane, search, SolidPrompt(inside, outside, box))

    def _slice_prompts(self) -> Iterator[_Prompt]:
        flat = self.marks.without_solid_boxes()
        for plane in flat.planes(self.spacing):
            shape = tuple(np.delete(self.shape, plane[0]))
            for value, prompts in self.roles.prompts(flat.on_slice(*plane), shape).items():
                strokes = SolidPrompt(*self._split_strokes(value))
                for own in prompts:
                    solid = strokes.add_strokes(outside=lift(own.border(shape), plane))
                    yield _Prompt(value, plane, self._search(plane, own), solid)

    def _split_strokes(self, value: int) -> tuple[np.ndarray, np.ndarray]:
        return self.roles.split(value, self.marks.strokes or {value: NO_VOXELS})

    def _search(self, plane: Plane, prompt: ObjectPrompt) -> ChannelSearch:
        channels, spacing = cut_slice(self.channels, self.spacing, plane)
        return ChannelSearch(self.make_segmenter, channels, spacing, prompt)

    def _describe(self, prompt: _Prompt) -> tuple[Reading, ...]:
        sections = [reading.sections for reading in self._readings(prompt)]
        return prompt.search.describe(prompt.value, sections)

    def _readings(self, prompt: _Prompt) -> list[_Grown]:
        if prompt not in self._grown:
            self._grown[prompt] = self._grow_readings(prompt)
        return self._grown[prompt]

    def _grow_readings(self, prompt: _Prompt) -> list[_Grown]:
        """Give the likeliest solids, and those of the slice's readings that differ in 3-D too."""
        likeliest = self._likeliest[prompt]
        first = [solid.cut(*prompt.plane) for solid in likeliest]
        readings = [_Grown(first, likeliest)]
        for other in select_alternatives(first, (own.objects for own in prompt.search.readings)):
            solids = self._grow(prompt, other, [], is_chosen=True)
            if solids and all(is_distinct(solids, own.solids) for own in readings):
                readings.append(_Grown(other, solids))
        return readings

    def _outline_likeliest(self, prompt: _Prompt, earlier: list[LogitMap]) -> list[LogitMap]:
        """Outline a prompt's objects, unless they are among the ``earlier`` ones."""
        if box := prompt.solid.box:
            middle = LogitMap(box.scale(0.6), np.full((4, 4, 4), MAX_LOGIT, np.float32))
            return [self._outline([prompt.solid], (self.channels, self.spacing, middle))]
        voxels = lift(prompt.search.prompt.inside, prompt.plane)
        if len(voxels) and _is_inside(earlier, voxels).all():
            return []
        return self._grow(prompt, prompt.search.likeliest.objects, earlier, is_chosen=False)

    def _grow(
        self, prompt: _Prompt, objects: list[LogitMap], earlier: list[LogitMap], is_chosen: bool
    ) -> list[LogitMap]:
        """Make solids of a slice's objects, unless they are among the ``earlier`` ones."""
        search, solids = prompt.search, list(earlier)
        segmenter = self.make_segmenter(search.channels[0], search.spacing)
        for found in objects:
            section = Section.of(found, prompt.plane, self.shape)
            if not section.region.any() or _is_inside(solids, section.voxels).mean() > 0.5:
                continue
            if segmenter.encoder.layout.classes < MEMBERSHIP.shape[1]:  # a model of 0.2.0
                grey = blend_channels(self.channels, search.likeliest.weights)
                slices = SlicewiseVolume(grey, self.spacing, self.make_segmenter)
                solids.append(slices.grow(section, prompt.solid))
            else:
                hinted = self._add_hints(prompt, section, is_chosen)
                solids.append(self._outline(hinted, (search.channels, search.spacing, found)))
        return solids[len(earlier) :]

    def _add_hints(self, prompt: _Prompt, section: Section, is_chosen: bool) -> list[SolidPrompt]:
        """Make prompts of a section. The more the user said about it, the more firmly it holds."""
        flat, solid, hints = prompt.search.prompt, prompt.solid, [section]
        marked = lift(flat.inside[section.region[tuple(flat.inside.T)]], section.plane)
        if is_chosen:
            solid = solid.add_strokes(section.core, section.surroundings)
        elif flat.is_bounded:
            solid = solid.add_strokes(section.core)
        elif len(marked) and not len(flat.outside) and np.ptp(marked, axis=0).max() < _CLICK:
            hints += self._find_more_hints(prompt, marked[len(marked) // 2])
        return [replace(solid, section=hint) for hint in hints]

    def _find_more_hints(self, prompt: _Prompt, click: np.ndarray) -> Iterator[Section]:
        """A click may well mislead on one slice. Give its other readings, and the slices across."""
        plane = prompt.plane
        readings = [(plane, reading) for reading in prompt.search.readings[1:]]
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

    def _outline(
        self, prompts: list[SolidPrompt], sample: tuple[np.ndarray, np.ndarray, LogitMap]
    ) -> LogitMap:
        """The network sees two channels. Of more, the second is the blend that shows ``sample``.

        That is a guess at the object, with the channels and the spacing of its slice or volume.
        """
        channels = self.channels
        if len(channels) > 2:
            blend = blend_channels(channels, fit_discriminant(*sample).weights)
            channels = np.array([channels[0], blend])
        return self.make_network(channels, self.spacing).outline(prompts)


def cut_slice(
    channels: np.ndarray, spacing: np.ndarray, plane: Plane
) -> tuple[np.ndarray, np.ndarray]:
    """Give the channels and the spacing of a volume's slice."""
    axis, index = plane
    return np.moveaxis(channels, axis + 1, 0)[index], np.delete(spacing, axis)


def _class_of(box: Enclosure, marks: Marks, roles: Roles) -> int:
    """Give a box its own class, or else that of the most strokes in it."""
    counts = {v: box.bounds.contains(own).sum() for v, own in marks.strokes.items()}
    held = [value for value in counts if counts[value] and value != roles.background]
    return box.value or max(held, key=counts.__getitem__, default=roles.unmarked)


def _is_inside(solids: list[LogitMap], voxels: np.ndarray) -> np.ndarray:
    return reduce(
        np.logical_or, (own.at(voxels) > 0 for own in solids), np.zeros(len(voxels), bool)
    )
