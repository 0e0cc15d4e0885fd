"""The user's classes, prompts and assignment. States are immutable, so undo is a list of them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.image import Image, lowest_unused
from vqseg.core.model import Model
from vqseg.core.prompts import Box, Point, Polygon, Reading, Shape
from vqseg.io.display import colour_of
from vqseg.presets.declaration import Abilities
from vqseg.presets.models import kind_of
from vqseg.viewer.stacks import Strokes, require_label

Mode = Literal["paint", "assign"]
SHAPE_KINDS: dict[type[Shape], str] = {Point: "points", Box: "boxes", Polygon: "polygons"}
BACKGROUND_NAME, OBJECT_NAME = "background", "object"  # until the user chooses others


class Distance(NamedTuple):
    """A line that the user has measured: the voxel indices of its two ends, and its frame."""

    ends: tuple[tuple[float, ...], ...]
    frame: int


@dataclass(frozen=True)
class Classes:
    """The classes of a scan or of a study.

    Attributes
    ----------
    names, colours
        By label value. Missing colours are filled in.
    background
        The class around objects, whatever its name. None if the preset finds no objects.
    """

    names: Mapping[int, str]
    colours: Mapping[int, str] = field(default_factory=dict)
    background: int | None = None

    def __post_init__(self) -> None:
        require_label(max(self.names))
        object.__setattr__(self, "names", dict(sorted(self.names.items())))
        keys = self.keys  # the first standard colours are the clearest, so they go with the keys
        colours = {v: self.colours.get(v) or colour_of(keys.get(v, v)) for v in self.names}
        object.__setattr__(self, "colours", colours)
        for colour in colours.values():
            if not re.fullmatch("#[0-9a-f]{6}", colour):
                raise InputError(f"Found the colour {colour!r}; expected one such as '#ff8800'.")

    @classmethod
    def default(cls, preset: str) -> "Classes":
        abilities = presets.abilities(preset)
        if abilities.finds_objects:
            return cls({1: BACKGROUND_NAME, 2: OBJECT_NAME}, background=1)
        return cls(abilities.own_classes or {1: "class 1", 2: "class 2"})

    @property
    def keys(self) -> dict[int, int]:
        """Class -> its key, 1 to 9: its value or, for a higher one, a key that is free."""
        free = [key for key in range(1, 10) if key not in self.names]
        high = dict(zip([value for value in self.names if value > 9], free, strict=False))
        return {value: value for value in self.names if value <= 9} | high

    @property
    def objects(self) -> list[int]:
        return [value for value in self.names if value != self.background]

    @property
    def dtype(self) -> np.dtype:
        """The smallest type that holds every class."""
        return np.min_scalar_type(max(self.names))

    def is_default(self, preset: str) -> bool:
        return self.names == Classes.default(preset).names

    def require(self, value: int) -> None:
        if value not in self.names:
            raise InputError(
                f"There is no class {value}; there are {list(self.names)}. Add it first."
            )

    def add(self, values: Collection[int], names: Mapping[int, str]) -> "Classes":
        """Add the ``values`` that are new, with their ``names`` where they have any."""
        new = {value: names.get(value, f"class {value}") for value in values}
        return replace(self, names=new | dict(self.names))

    def for_objects(
        self, values: Collection[int], names: Mapping[int, str], background: int | None = None
    ) -> "Classes":
        """Make the classes for these objects and a background, keeping names that were chosen."""
        is_unnamed = set(self.names.values()) == {BACKGROUND_NAME, OBJECT_NAME}
        known = ({} if is_unnamed else {v: self.names[v] for v in self.objects}) | dict(names)
        new = {v: known.get(v, f"class {v}" if len(values) > 1 else OBJECT_NAME) for v in values}
        if not background:
            is_free = self.background and self.background not in values
            background = self.background if is_free else lowest_unused(new)
        assert background
        old_name = self.names[background] if background == self.background else BACKGROUND_NAME
        new[background] = names.get(background, old_name)
        return Classes(new, self.colours, background)

    def for_model(self, model: Model) -> "Classes":
        """Make the classes with which a model is corrected."""
        if kind_of(model).needs_prompt:
            return self
        if (background := model.settings.get("background")) is not None:
            objects = set(model.classes) - {0, background}
            return self.for_objects(objects, model.class_names, background)
        known = {**self.names, **model.class_names}
        names = {value: known.get(value, f"class {value}") for value in model.classes}
        return Classes(names, self.colours, self.background if self.background in names else None)


@dataclass(frozen=True)
class State:
    """Everything that the user has decided about one scan.

    Attributes
    ----------
    preset
        What learns from the strokes. Prototypes always come from an annealed codebook.
    prompts
        The clicks, boxes and lassos, in the order in which they were drawn.
    assignment
        Prototype, from 1 -> class.
    mode
        Whether the labels come from the strokes and prompts, or from the assignment.
    is_empty
        Whether the scan is marked as having no object.
    spacing
        Millimetres between voxels, in place of the file's own.
    contrasts
        Of the channels, if the user stated them. No edit changes them.
    distances
        The lines that were measured. They change no label.
    reading
        The chosen reading of an ambiguous prompt, or one like it; None for the likeliest.
    """

    preset: str
    classes: Classes
    strokes: Strokes
    prompts: tuple[Shape, ...] = ()
    assignment: Mapping[int, int] = field(default_factory=dict)
    mode: Mode = "paint"
    is_empty: bool = False
    spacing: tuple[float, ...] | None = None
    contrasts: tuple[str, ...] | None = None
    distances: tuple[Distance, ...] = ()
    reading: Reading | None = None

    @property
    def names(self) -> Mapping[int, str]:
        return self.classes.names

    @property
    def colours(self) -> Mapping[int, str]:
        return self.classes.colours

    @property
    def abilities(self) -> Abilities:
        return presets.abilities(self.preset)

    @property
    def is_outlining(self) -> bool:
        """Whether the preset outlines objects from prompts, and need not be shown a background."""
        return "points" in self.abilities.prompts

    @property
    def background(self) -> int | None:
        """The class around objects. The classes remember it while another preset is in use."""
        return self.classes.background if self.abilities.finds_objects else None

    @property
    def cache_key(self) -> tuple[object, ...]:
        """The fields that the labels depend on."""
        if self.mode == "assign":
            return (self.assignment,)
        # A preset with classes of its own reads the painted ones' names, such as "tumour".
        painted = sorted(self.strokes.values) if self.abilities.own_classes else []
        names = [self.names[value] for value in painted]
        marks = self.strokes, self.prompts, self.reading, self.is_empty
        return self.preset, *marks, self.background, names

    @property
    def work(self) -> tuple[object, ...]:
        """The fields that count as unsaved changes."""
        marks = self.strokes, self.prompts, self.reading, self.is_empty, self.assignment
        return self.classes, self.spacing, self.distances, *marks

    @property
    def active_prompts(self) -> list[Shape]:
        """The prompts that the preset takes."""
        return [p for p in self.prompts if SHAPE_KINDS[type(p)] in self.abilities.prompts]

    @property
    def prompted(self) -> set[int]:
        """The classes that have a stroke or an active prompt."""
        return self.strokes.values | {p.value for p in self.active_prompts if p.value}

    @property
    def used_classes(self) -> set[int]:
        prompted = {prompt.value for prompt in self.prompts if prompt.value}
        return self.strokes.values | prompted | set(self.assignment.values())

    @property
    def key_frames(self) -> set[int]:
        """The frames that have a stroke or an active prompt."""
        return {*self.strokes.runs, *(prompt.frame for prompt in self.active_prompts)}

    @property
    def is_blank(self) -> bool:
        """Whether nothing has been marked, assigned or measured."""
        return not (self.used_classes or self.is_empty or self.distances)

    def with_classes(self, classes: Classes) -> "State":
        """Take these classes. Keep its own that are in use, and its background if they lack one."""
        background = classes.background or self.background
        kept = {v: self.names[v] for v in self.names if v in {*self.used_classes, background}}
        colours = {**self.colours, **classes.colours}
        return replace(self, classes=Classes(kept | dict(classes.names), colours, background))

    def with_preset(self, preset: str) -> "State":
        """Change the preset, and with it the classes if they are still the default ones."""
        state = replace(self, preset=preset)
        if self.is_blank and self.classes.is_default(self.preset):
            return replace(state, classes=replace(Classes.default(preset), colours=self.colours))
        return state

    def with_model(self, model: Model) -> "State":
        """Take the model's preset and classes. A codebook opens with its present assignment."""
        state = self.with_preset(model.preset)
        if not kind_of(model).assignable:
            return replace(state, mode="paint").with_classes(state.classes.for_model(model))
        state = replace(state, mode="assign", assignment={})
        if not model.class_names and len(model.classes) == len(model.prototypes):
            return state
        state = state.with_classes(state.classes.for_model(model))
        return replace(state, assignment=dict(enumerate(model.prototype_classes.tolist(), 1)))


def guess_modality(image: Image) -> str:
    """Take a scan for ultrasound, "US", or for MRI, "MR"."""
    is_volume = image.grid.squeezed().ndim == 3
    is_grey = (image.colour or image.channels == 1) and not image.channel_names
    is_video = image.frames > 1 and image.stack[0].dtype == "uint8"
    is_mr = image.modality == "MR" or (image.grid.oriented and not is_video)
    return "US" if image.modality == "US" or (is_grey and not (is_volume or is_mr)) else "MR"


def guess_preset(image: Image, has_mask: bool) -> str:
    """Choose a first preset from the scan alone. The window shows it, and offers the others."""
    abilities, modality = {n: presets.abilities(n) for n in presets.NAMES}, guess_modality(image)
    if modality == "MR" and image.grid.squeezed().ndim == 3 and image.frames == 1:
        for name, able in abilities.items():
            if able.own_classes and (has_mask or able.recognises(image)):
                return name
    return next(name for name, able in abilities.items() if able.modality == modality)
