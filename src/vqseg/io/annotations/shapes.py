"""What annotation formats share: shapes drawn on an image, and their conversion to pixels.

Coordinates are (x, y), and the pixel in row r and column c covers c to c + 1 and r to r + 1.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack

Size = tuple[int, int]  # rows, columns
MAX_VALUE = 65535
_BACKGROUND = ("background", "_background_", "__background__", "__ignore__")
_COCO_SCALE = 5  # COCO walks along a polygon's edges on a grid that is this much finer
_MAX_COORDINATE = 1e5


class Shape(NamedTuple):
    """One shape of the class ``name``. ``draw`` gives its mask in an image of a given size.

    A higher layer covers a lower one. Within a layer the smaller shape lies on top, so that a
    cavity stays visible inside its wall.
    """

    name: str
    draw: Callable[[Size], np.ndarray]
    layer: int = 0
    frame: int = 0
    depth: int = 0


@dataclass(frozen=True)
class Drawing:
    """The shapes on one image, volume or cine loop.

    Attributes
    ----------
    values, colours
        Each class's value and "#rrggbb", by its name, as far as the file gives them.
    has_size
        False if the file does not record the image's size. ``shape`` then just encloses the shapes.
    """

    shape: tuple[int, ...]
    shapes: Sequence[Shape]
    values: Mapping[str, int] = field(default_factory=dict)
    colours: Mapping[str, str] = field(default_factory=dict)
    frames: int = 1
    has_size: bool = True

    def rasterise(self, values: Mapping[str, int]) -> Stack:
        """Paint the shapes with their classes' ``values``, a frame at a time."""
        rows, columns = self.shape[-2:]
        dtype = np.min_scalar_type(max(values.values(), default=0))
        planes: dict[int, dict[int, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        for shape in self.shapes:
            planes[shape.frame][shape.depth].append(shape)

        def paint_frame(frame: int) -> np.ndarray:
            labels = np.zeros(self.shape, dtype).reshape(-1, rows * columns)
            for depth, shapes in planes[frame].items():
                drawn = [(shape, np.flatnonzero(shape.draw((rows, columns)))) for shape in shapes]
                drawn.sort(key=lambda pair: (pair[0].layer, -len(pair[1])))
                for shape, pixels in drawn:
                    labels[depth, pixels] = values[shape.name]
            return labels.reshape(self.shape)

        return LazyStack(self.frames, paint_frame)


def is_background(name: str) -> bool:
    return name.casefold() in _BACKGROUND


def name_class(value: int, names: Mapping[int, str]) -> str:
    """Name a class for a format that requires a name."""
    return " ".join(names.get(value, "").split()) or f"Class {value}"


def find_stated_value(name: str) -> int | None:
    """Return the value in a name that is only a number, such as "3" or "Class 3"."""
    found = re.fullmatch(r"(?:Class )?([0-9]{1,4})", name)
    return int(found[1]) if found else None


def number_classes(names: Sequence[str]) -> dict[str, int]:
    """Number classes from 1 in the order given. A background is 0, and a number is itself."""
    values = {name: 0 if is_background(name) else find_stated_value(name) for name in names}
    taken = set(values.values())
    free = (value for value in range(1, MAX_VALUE + 1) if value not in taken)
    return {name: next(free) if value is None else value for name, value in values.items()}


def as_points(coordinates: ArrayLike) -> np.ndarray:
    """Convert x, y, x, y, ... to an array with a row for each point."""
    points = np.asarray(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise InputError("A shape lies far outside its image. Check that they belong together.")
    return points


def trace_ellipse(centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
    """Approximate an upright ellipse by a polygon."""
    angles = np.radians(np.arange(360))
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre


def fill_polygons(polygons: Sequence[np.ndarray], size: Size) -> np.ndarray:
    """Mark the pixels whose centres are inside, by the even-odd rule, so that holes stay open."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first, last = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0) - 0.5).clip(0, size[1])
    edges, offsets = _enumerate_steps((last - first).astype(int))
    columns, (x, y), (dx, dy) = first[edges] + offsets, starts[edges].T, (ends - starts)[edges].T
    return _fill_below(columns, y + (columns + 0.5 - x) * dy / dx - 0.5, size)


def fill_coco_polygon(polygon: np.ndarray, size: Size) -> np.ndarray:
    """Fill a polygon as COCO's tools and CVAT do, which round it to fifths of a pixel."""
    corners = np.trunc(_COCO_SCALE * polygon + 0.5)
    following = np.roll(corners, -1, axis=0)
    extents = np.abs(following - corners)
    lengths = extents.max(axis=1).astype(int)
    # Each edge is walked in unit steps along its longer axis, from its lower end on that axis.
    is_reversed = np.take_along_axis(corners > following, extents.argmax(axis=1)[:, None], 1)
    starts, ends = np.where(is_reversed, [following, corners], [corners, following])
    edges, steps = _enumerate_steps(lengths)
    slopes = ((ends - starts) / np.maximum(lengths, 1)[:, None])[edges]
    walked = [starts[edges] + slopes * (steps[:, None] + step) + 0.5 for step in (0, 1)]
    # The longer axis holds whole numbers, which must not be rounded towards 0.
    before, after = (np.where(np.abs(slopes) == 1, np.floor(at), np.trunc(at)) for at in walked)
    x, y = ((np.minimum(before, after) + 0.5) / _COCO_SCALE - 0.5).T
    crosses = (before[:, 0] != after[:, 0]) & (x == np.floor(x)) & (x >= 0) & (x < size[1])
    return _fill_below(x[crosses], y[crosses], size)


def _enumerate_steps(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the pairs (i, j) with j below ``counts[i]``."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _fill_below(columns: np.ndarray, rows: np.ndarray, size: Size) -> np.ndarray:
    """Scan-line fill: each crossing of a column toggles the pixels from its row down."""
    toggles = np.zeros((size[0] + 1, size[1]), bool)
    places = np.ceil(rows).clip(0, size[0]).astype(int), columns.astype(int)
    np.logical_xor.at(toggles, places, True)
    return np.logical_xor.accumulate(toggles[:-1], axis=0)


def decode_runs(counts: ArrayLike, length: int) -> np.ndarray:
    """Expand a run-length encoding whose runs alternate between outside and inside."""
    runs = np.asarray(counts, np.int64)
    if runs.min(initial=0) < 0 or runs.max(initial=0) > length or runs.sum() != length:
        raise InputError(f"A mask's run lengths do not add up to its {length:,} pixels.")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def paste_mask(patch: np.ndarray, top: int, left: int, size: Size) -> np.ndarray:
    """Put a small mask into an empty image. What falls outside is dropped."""
    mask = np.zeros(size, bool)
    patch = patch[max(-top, 0) :, max(-left, 0) :]
    window = mask[max(top, 0) :, max(left, 0) :][: patch.shape[0], : patch.shape[1]]
    window[:] = patch[: window.shape[0], : window.shape[1]]
    return mask


def trace_outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Trace polygons along the pixels' edges, holes included, which fill to exactly ``mask``."""
    import cv2

    # At twice the resolution, each pixel on a contour touches one corner of an original pixel.
    doubled = np.pad(mask.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1), 1)
    contours = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    corners = (contour[:, 0] // 2 for contour in contours)
    return [points[(points != np.roll(points, 1, axis=0)).any(axis=1)] for points in corners]
