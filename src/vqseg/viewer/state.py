"""What a person has decided about a scan. Each edit makes a new state, so undo is a list."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.image import Image, lowest_unused
from vqseg.core.model import Model
from vqseg.io.display import colour_of
from vqseg.presets.declaration import Abilities
from vqseg.presets.models import kind_of
from vqseg.viewer.strokes import Strokes

Mode = Literal["paint", "assign"]
MOST_CLASSES = 255
REST = "background"  # the name of whatever is no object
_ONE_OBJECT = (REST, "object")


class Box(NamedTuple):
    """An object's class, and its (top, left, bottom, right) in a picture or a first frame."""

    value: int
    bounds: tuple[int, ...]


@dataclass(frozen=True)
class State:
    """Classes, prompts and assignment.

    Attributes
    ----------
    preset
        What learns from the strokes. Prototypes always come from an annealed codebook.
    names, colours
        Of every class, by its label value.
    assignment
        Prototype, from 1 -> class.
    mode
        Whether the labels come from the strokes or from the assignment.
    is_empty
        Whether the scan is marked as having no object.
    spacing
        Millimetres between voxels, in place of the file's own.
    """

    preset: str
    names: Mapping[int, str]
    colours: Mapping[int, str]
    strokes: Strokes
    assignment: Mapping[int, int] = field(default_factory=dict)
    mode: Mode = "paint"
    box: Box | None = None
    is_empty: bool = False
    spacing: tuple[float, ...] | None = None

    @property
    def abilities(self) -> Abilities:
        return presets.abilities(self.preset)

    @property
    def recipe(self) -> tuple[object, ...]:
        """All that the labels depend on."""
        if self.mode == "assign":
            return (self.assignment,)
        return self.preset, self.strokes, self.box, self.is_empty

    @property
    def work(self) -> tuple[object, ...]:
        """All that would be a loss."""
        marks = self.strokes, self.box, self.is_empty, self.assignment
        return self.names, self.colours, self.spacing, *marks

    @property
    def prompted(self) -> set[int]:
        """The classes that a stroke or the box marks."""
        return self.strokes.values | ({self.box.value} if self.box else set())

    @property
    def key_frames(self) -> set[int]:
        """The frames that have strokes or the box."""
        return {*self.strokes.runs, *([0] if self.box else [])}

    @property
    def is_blank(self) -> bool:
        """Whether nothing has been said about this scan's labels."""
        return not (self.prompted or self.assignment or self.is_empty)

    @property
    def background(self) -> int | None:
        """The class that is called "background"."""
        return background_in(self.names)

    def with_classes(self, names: Mapping[int, str], colours: Mapping[int, str]) -> "State":
        """These classes, and those of its own that are in use."""
        used = self.prompted | set(self.assignment.values())
        names = dict(sorted(({v: self.names[v] for v in used} | dict(names)).items()))
        return replace(self, names=names, colours=colours_for(names, {**self.colours, **colours}))

    def with_model(self, model: Model) -> "State":
        """Offer the model's classes. A codebook is opened for assigning, as far as it has come."""
        state, is_codebook = self, kind_of(model).assignable
        if state.preset != model.preset and state.is_blank:
            state = state.with_classes(first_classes(model.preset), {})
        state = replace(state, preset=model.preset, mode="assign" if is_codebook else "paint")
        if not is_codebook:
            return state.with_classes(classes_of(model, state.names), {})
        state = replace(state, assignment={})
        if not model.class_names and len(model.classes) == len(model.prototypes):
            return state
        state = state.with_classes(classes_of(model, state.names), {})
        return replace(state, assignment=dict(enumerate(model.prototype_classes.tolist(), 1)))

    def with_background(self) -> "State":
        """With a class called "background", if it has none yet."""
        return self.with_classes(with_background(self.names), {})


def first_classes(preset: str) -> dict[int, str]:
    """The classes that a new session offers."""
    abilities = presets.abilities(preset)
    usual = _ONE_OBJECT if abilities.finds_objects else ("class 1", "class 2")
    return dict(abilities.own_classes or enumerate(usual, 1))


def classes_of(model: Model, known: Mapping[int, str]) -> dict[int, str]:
    """The classes to paint with a model. Those that it does not name keep their ``known`` names."""
    if max(model.classes) > MOST_CLASSES:
        raise InputError(f"The model has classes above {MOST_CLASSES}, the viewer's limit.")
    if kind_of(model).needs_prompt:
        return dict(known)
    known = {**known, **model.class_names}
    if (rest := model.settings.get("background")) is None:
        return {value: known.get(value, f"class {value}") for value in model.classes}
    if rest:
        known = {value: name for value, name in known.items() if name != REST} | {rest: REST}
    return object_classes(set(model.classes) - {0, rest}, known)


def object_classes(values: set[int], known: Mapping[int, str]) -> dict[int, str]:
    """Names for these objects, and a class with which to paint the background."""
    known = {} if tuple(known.values()) == _ONE_OBJECT else known  # nobody chose those names
    rest = background_in(known)
    names = {v: known[v] for v in values & known.keys() if v != rest}
    names = {v: names.get(v, f"class {v}" if len(values) > 1 else "object") for v in values}
    return with_background(names if rest is None or rest in values else {**names, rest: REST})


def background_in(names: Mapping[int, str]) -> int | None:
    return next((value for value, name in names.items() if name.casefold() == REST), None)


def with_background(names: Mapping[int, str]) -> dict[int, str]:
    if background_in(names) is not None:
        return dict(sorted(names.items()))
    return dict(sorted({**names, free_class(names): REST}.items()))


def free_class(names: Mapping[int, str]) -> int:
    if (value := lowest_unused(names)) > MOST_CLASSES:
        raise InputError(f"There are {MOST_CLASSES} classes already, which is the limit.")
    return value


def class_keys(names: Mapping[int, str]) -> dict[int, int]:
    """Class -> its key, 1 to 9: its value or, for a higher one, a key that is free."""
    free = [key for key in range(1, 10) if key not in names]
    high = dict(zip([value for value in names if value > 9], free, strict=False))
    return {value: value for value in names if value <= 9} | high


def colours_for(names: Mapping[int, str], given: Mapping[int, str]) -> dict[int, str]:
    """By default that of its key, since the first colours are the clearest."""
    keys = class_keys(names)
    return {value: given.get(value) or colour_of(keys.get(value, value)) for value in names}


def likely_preset(image: Image, has_mask: bool) -> str:
    """A first choice, from the scan alone. The window shows it, and offers the others."""
    able = {name: presets.abilities(name) for name in presets.NAMES}
    is_volume = image.grid.squeezed().ndim == 3
    is_picture = (image.colour or image.channels == 1) and not image.channel_names
    is_video = image.frames > 1 and image.stack[0].dtype == "uint8"
    is_mr = image.modality == "MR" or (image.grid.oriented and not is_video)
    modality = "US" if image.modality == "US" or (is_picture and not (is_volume or is_mr)) else "MR"
    if modality == "MR" and is_volume and has_mask and image.frames == 1:
        return next(name for name in able if able[name].own_classes)
    return next(name for name in able if able[name].modality == modality)
