"""What a person has decided about a scan. Each edit makes a new state, so undo is a list."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vqseg.image import Image
from vqseg.io.palette import colour_of
from vqseg.viewer.strokes import Strokes

Mode = Literal["paint", "assign"]
MOST_CLASSES = 255
REST = "background"  # the name of whatever no stroke marks

_FIRST_CLASSES = {
    "brain": ("CSF", "grey matter", "white matter"),
    "multispectral": ("class 1", "class 2"),
}


@dataclass(frozen=True)
class State:
    """Classes, strokes and assignment.

    Attributes
    ----------
    preset
        What learns from the strokes. Prototypes always come from "multispectral".
    names, colours
        Of every class, by its label value.
    assignment
        Prototype, from 1 -> class.
    mode
        Whether the labels come from the strokes or from the assignment.
    """

    preset: str
    names: Mapping[int, str]
    colours: Mapping[int, str]
    strokes: Strokes
    assignment: Mapping[int, int] = field(default_factory=dict)
    mode: Mode = "paint"

    @property
    def recipe(self) -> tuple[object, ...]:
        """All that the labels depend on."""
        return (self.assignment,) if self.mode == "assign" else (self.preset, self.strokes)

    @property
    def work(self) -> tuple[object, ...]:
        """All that would be a loss."""
        return self.names, self.colours, self.strokes, self.assignment


def first_classes(preset: str) -> dict[int, str]:
    """The classes that a new session offers."""
    return dict(enumerate(_FIRST_CLASSES.get(preset, (REST, "object")), 1))


def colours_for(names: Mapping[int, str], given: Mapping[int, str]) -> dict[int, str]:
    return {value: colour_of(value, given) for value in names}


def likely_preset(image: Image, has_mask: bool) -> str:
    """A first choice where no header makes one. The window shows it, and offers the others."""
    if image.grid.squeezed().ndim == 3:
        return "brain" if has_mask and image.frames == 1 else "multispectral"
    is_picture = (image.colour or image.channels == 1) and not image.channel_names
    is_mr = image.modality == "MR" or image.grid.oriented
    return "ultrasound" if is_picture and not is_mr else "multispectral"
