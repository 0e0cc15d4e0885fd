"""Prompts: the points, boxes, polygons and scribbles by which a user marks objects."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.image import Labels

PROMPT_KINDS = frozenset({"points", "boxes", "polygons", "scribbles"})


@dataclass(frozen=True)
class Point:
    """One voxel of a class.

    Attributes
    ----------
    index
        Its array indices.
    value
        Its class, which may be the background. None stands for the object: 2, or the class of a
        trained model.
    frame
        The frame of a cine loop that it marks.

    Examples
    --------
    >>> Point([40, 64], value=3)
    Point(index=(40, 64), value=3, frame=0)
    """

    index: tuple[int, ...]
    value: int | None = None
    frame: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", whole_pixels(self.index, "point", (2, 3)))
        _check_class_and_frame(self)


@dataclass(frozen=True)
class Box:
    """A box that just holds an object.

    Attributes
    ----------
    bounds
        The start along each array axis, then the stop along each, as in a slice. A box that is one
        slice thick bounds the object on that slice only.
    value, frame
        As for ``Point``.

    Examples
    --------
    >>> Box((10, 20, 30, 60)).bounds
    (10, 20, 30, 60)
    """

    bounds: tuple[int, ...]
    value: int | None = None
    frame: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "bounds", whole_pixels(self.bounds, "box", (4, 6)))
        _check_class_and_frame(self)
        low, high = np.reshape(self.bounds, (2, -1))
        if (low >= high).any():
            raise InputError(
                f"The box {','.join(map(str, self.bounds))} is empty; expected its starts and then "
                "its greater stops, such as top,left,bottom,right. They are not a width and a "
                "height."
            )


@dataclass(frozen=True)
class Polygon:
    """A lasso around an object. What lies outside it is not part of that object.

    Attributes
    ----------
    vertices
        The array indices of three or more corners, which may be fractions. In a volume, they all
        lie in one slice.
    value, frame
        As for ``Point``.

    Examples
    --------
    >>> len(Polygon([(5, 30), (50, 5), (50, 55)]).vertices)
    3
    """

    vertices: tuple[tuple[float, ...], ...]
    value: int | None = None
    frame: int = 0

    def __post_init__(self) -> None:
        given = np.array(self.vertices, object)
        is_table = given.ndim == 2 and len(given) >= 3 and given.shape[1] in (2, 3)
        if not (is_table and all(isinstance(n, Real) and math.isfinite(n) for n in given.flat)):
            raise InputError(
                "A polygon needs three or more corners, each of two numbers, or three in a volume."
            )
        object.__setattr__(self, "vertices", tuple(map(tuple, given.astype(float).tolist())))
        _check_class_and_frame(self)


Shape = Point | Box | Polygon


class Reading(NamedTuple):
    """One object that an ambiguous prompt may mean, described so that its like can be chosen.

    Attributes
    ----------
    value
        Its class.
    share
        Its area over the image's, on the prompted slice or frame.
    slenderness
        Its area over that of the largest disc within it: 1 if round, and more for a layer or wall.

    Examples
    --------
    >>> cavity, wall = Reading(2, 0.1, 1.6), Reading(2, 0.08, 15)
    >>> Reading(2, 0.1, 12).find_like([cavity, wall])
    1
    """

    value: int
    share: float
    slenderness: float

    def find_like(self, readings: Sequence["Reading"]) -> int:
        """Return the index of the one among ``readings`` that is most like this."""
        ratios = np.divide([own[1:] for own in readings], self[1:])
        return int(np.square(np.log(ratios)).sum(axis=1).argmin())


@dataclass(frozen=True, eq=False)
class Prompts:
    """All that a user has marked on one scan. It is true if anything is marked.

    Attributes
    ----------
    points, boxes, polygons
        Any number of each, in the array indices of the image's grid.
    scribbles
        Painted strokes, with 0 for unlabelled: ``Labels``, an array, a file, or an array for each
        of some frames, by their index.
    background
        The class of the background. If it is None, it is inferred from the prompts.
    reading
        One of a ``Result.readings``, of this scan or another. Where a prompt of its class is
        ambiguous, the reading most like it is taken, in place of the likeliest.

    Examples
    --------
    >>> image = vqseg.phantoms.lesion_phantom(contrast=-9, shape=(96, 96)).image
    >>> prompts = Prompts(boxes=[Box((24, 24, 72, 72), value=7)], background=3)
    >>> result = vqseg.segment(image, "ultrasound", prompts=prompts)
    >>> result.classes, result.background
    ((3, 7), 3)
    """

    points: Sequence[Point] = ()
    boxes: Sequence[Box] = ()
    polygons: Sequence[Polygon] = ()
    scribbles: Labels | np.ndarray | PathLike | Mapping[int, np.ndarray] | None = field(
        default=None, repr=False
    )
    background: int | None = None
    reading: Reading | None = None

    def __post_init__(self) -> None:
        for name, kind in (("points", Point), ("boxes", Box), ("polygons", Polygon)):
            given = getattr(self, name)
            if not (isinstance(given, Sequence) and all(isinstance(s, kind) for s in given)):
                raise InputError(f"Expected the {name} as a list of vqseg.{kind.__name__}.")
            object.__setattr__(self, name, tuple(given))
        if self.background is not None:
            object.__setattr__(self, "background", _whole_number(self.background, "background"))
        if self.reading is not None:
            is_reading = isinstance(self.reading, Reading)
            if not (is_reading and all(0 < number < math.inf for number in self.reading[1:])):
                raise InputError(f"Found the reading {self.reading!r}; expected one of a result's.")

    def __bool__(self) -> bool:
        return bool(self.kinds)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The points, boxes and polygons together."""
        return (*self.points, *self.boxes, *self.polygons)

    @property
    def kinds(self) -> frozenset[str]:
        """Those of "points", "boxes", "polygons" and "scribbles" that are given."""
        given = {name for name in ("points", "boxes", "polygons") if getattr(self, name)}
        return frozenset(given if self.scribbles is None else given | {"scribbles"})


def default_object_class(background: int | None) -> int:
    """Return the class of an object whose prompt names none: 2, unless that is the background."""
    return 1 if background == 2 else 2


def map_corners(prompts: Prompts, move: Callable[[np.ndarray], np.ndarray]) -> Prompts:
    """Apply ``move`` to each shape's coordinates, which it gets as an array (corners, axes).

    A box's corners are its first and its last voxel.
    """

    def move_box(box: Box) -> Box:
        stop = np.array([[0], [1]])
        corners = move(np.reshape(box.bounds, (2, -1)) - stop)
        return replace(box, bounds=tuple((np.sort(corners, axis=0) + stop).ravel()))

    return replace(
        prompts,
        points=[replace(p, index=tuple(move(np.array([p.index]))[0])) for p in prompts.points],
        boxes=[move_box(box) for box in prompts.boxes],
        polygons=[replace(p, vertices=tuple(move(np.array(p.vertices)))) for p in prompts.polygons],
    )


def whole_pixels(given: object, what: str, counts: Sequence[int]) -> tuple[int, ...]:
    """Check that a prompt's coordinates are whole numbers, and as many as one of ``counts``."""
    numbers = np.array(given, object)
    is_row = numbers.ndim == 1 and len(numbers) in counts
    if not (is_row and all(isinstance(n, Real) and float(n).is_integer() for n in numbers)):
        words = {2: "two", 3: "three", 4: "four", 6: "six"}
        expected = " or ".join(words[count] for count in counts)
        raise InputError(
            f"Found the {what} {given!r}; expected {expected} whole numbers of pixels."
        )
    return tuple(int(number) for number in numbers)


def _check_class_and_frame(shape: Shape) -> None:
    object.__setattr__(shape, "frame", _whole_number(shape.frame, "frame"))
    if shape.value is not None:
        object.__setattr__(shape, "value", _whole_number(shape.value, "class"))


def _whole_number(given: Any, what: str) -> int:
    if not (isinstance(given, Integral) and 0 <= int(given) < 2**32):
        raise InputError(f"Found the {what} {given!r}; expected a whole number from 0.")
    return int(given)
