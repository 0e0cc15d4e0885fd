"""The user's edits. Each checks its arguments and returns a new state; none computes labels."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.prompts import Box, Point, Polygon, Shape
from vqseg.viewer.stacks import Strokes
from vqseg.viewer.state import BACKGROUND_NAME, OBJECT_NAME, Classes, Distance, State

Plane = tuple[int, int]  # a volume's axis, and a slice's index along it
CLICK_WIDTH = 5  # voxels, of a click as it is drawn
_MIN_SIDE = 3  # voxels, of a box or a lasso
_REDRAWN = 0.3  # a box or a lasso replaces one of its class that it overlaps by more than this


def edit_class(state: State, value: int, name: str | None, colour: str | None) -> State:
    names = {**state.names, value: (name or "").strip() or state.names.get(value, f"class {value}")}
    colours = {**state.colours, **({value: colour.lower()} if colour else {})}
    return replace(state, classes=replace(state.classes, names=names, colours=colours))


def remove_class(state: State, value: int) -> State:
    if value == state.background:
        raise InputError(f"{state.names[value]!r} is the background, so it has to stay.")
    if not (names := {other: name for other, name in state.names.items() if other != value}):
        raise InputError("The last class cannot be removed.")
    background = None if value == state.classes.background else state.classes.background
    return replace(
        state,
        classes=Classes(names, state.colours, background),
        strokes=state.strokes.renumber({value: 0}),
        prompts=tuple(prompt for prompt in state.prompts if prompt.value != value),
        assignment={key: other for key, other in state.assignment.items() if other != value},
    )


def set_background(state: State, value: int) -> State:
    """Make a class the background. Names that the user did not choose follow their roles."""
    names, old = dict(state.names), state.classes.background
    if names.get(value, OBJECT_NAME) in (OBJECT_NAME, f"class {value}"):
        names[value] = BACKGROUND_NAME
    if old and old != value and names[old] == BACKGROUND_NAME:
        names[old] = f"class {old}" if OBJECT_NAME in names.values() else OBJECT_NAME
    prompts = tuple(p for p in state.prompts if p.value != value or isinstance(p, Point))
    return replace(state, classes=Classes(names, state.colours, value), prompts=prompts)


def exchange_values(state: State, one: int, other: int) -> State:
    """Exchange two classes' strokes and prompts."""
    new = {one: other, other: one}
    prompts = tuple(replace(p, value=new.get(p.value or 0, p.value)) for p in state.prompts)
    state = replace(state, strokes=state.strokes.renumber(new), prompts=prompts)
    return replace(state, classes=state.classes.add(state.used_classes, {}))


def set_strokes(state: State, strokes: Strokes) -> State:
    """Replace the strokes. New values become classes."""
    classes = state.classes.add(strokes.values, {})
    is_empty = state.is_empty and not strokes.runs
    return replace(state, strokes=strokes, classes=classes, is_empty=is_empty, mode="paint")


def set_frame(state: State, array: np.ndarray, frame: int) -> State:
    """Replace the strokes of one frame."""
    old = state.strokes
    if array.shape != old.shape or array.dtype.kind != "u" or frame not in range(len(old)):
        raise InputError(
            f"Found {array.dtype} strokes of shape {array.shape} for frame {frame}; expected "
            f"unsigned integers of shape {old.shape}, for a frame from 0 to {len(old) - 1}."
        )
    return set_strokes(state, old.with_frame(frame, array))


def paint(
    state: State, grid: Grid, value: int, points: ArrayLike, width: float, frame: int
) -> State:
    """Draw a stroke. The value 0 erases strokes, and the prompts and distances it touches."""
    line = check_points(state, points, frame)
    if value:
        state.classes.require(value)
    else:
        state = erase_prompts(state, grid, line, width, frame)
    array = state.strokes[frame].astype(state.classes.dtype, copy=False)
    draw_line(array, grid, line, width, value)
    return set_frame(state, array, frame)


def erase_prompts(state: State, grid: Grid, line: np.ndarray, width: float, frame: int) -> State:
    """Remove the clicks, boxes, lassos and distances that a line of this width touches."""
    erased = np.zeros(grid.shape, bool)
    draw_line(erased, grid, line, width + CLICK_WIDTH, 1)

    def is_kept(mark: Shape | Distance) -> bool:
        path = trace_prompt(mark)
        ends = pairwise([path[0], *path])
        samples = [np.linspace(a, b, int(np.abs(b - a).max()) + 1) for a, b in ends]
        return mark.frame != frame or not erased[*np.rint(np.vstack(samples)).astype(int).T].any()

    prompts, distances = filter(is_kept, state.prompts), filter(is_kept, state.distances)
    return replace(state, prompts=tuple(prompts), distances=tuple(distances))


def make_point(state: State, value: int, voxel: ArrayLike, frame: int) -> Point:
    state.classes.require(value)
    return Point(tuple(np.rint(check_points(state, voxel, frame)[0])), value, frame)


def make_box(state: State, value: int, corners: ArrayLike, frame: int) -> Box:
    voxels = np.rint(_clip(state, check_points(state, corners, frame))).astype(int)
    low, high = voxels.min(axis=0), voxels.max(axis=0)
    if np.count_nonzero(high - low >= _MIN_SIDE) < 2:
        raise InputError("The box is too small. Drag from one corner of the object to the other.")
    return Box((*low.tolist(), *(high + 1).tolist()), object_class(state, value), frame)


def make_polygon(state: State, value: int, points: ArrayLike, frame: int) -> Polygon:
    vertices = _clip(state, check_points(state, points, frame))
    in_plane = vertices[:, np.ptp(vertices, axis=0) > 0]
    if in_plane.shape[1] > 2:
        raise InputError("A lasso lies in one slice; these points lie in several.")
    if in_plane.shape[1] < 2 or cv2.contourArea(in_plane.astype(np.float32)) < _MIN_SIDE**2:
        raise InputError("The lasso encloses nothing. Draw it all the way around the object.")
    return Polygon(tuple(map(tuple, vertices.tolist())), object_class(state, value), frame)


def add_prompt(state: State, new: Shape) -> State:
    """Add a click, a box or a lasso. It replaces one that it is drawn over.

    In a volume, a box that is drawn across another, in another plane, makes it a 3-D box.
    """
    for old in state.prompts:
        if isinstance(old, Box) and isinstance(new, Box) and (joined := _join_boxes(old, new)):
            return replace(state, prompts=tuple(joined if p is old else p for p in state.prompts))

    def is_replaced(old: Shape) -> bool:
        if isinstance(old, Point) or isinstance(new, Point):
            return replace(old, value=new.value) == new
        return (old.value, old.frame) == (new.value, new.frame) and _overlap(old, new) > _REDRAWN

    kept = [old for old in state.prompts if not is_replaced(old)]
    return replace(state, prompts=(*kept, new), is_empty=False, mode="paint")


def clear(state: State) -> State:
    state = replace(state, strokes=state.strokes.clear(), prompts=(), distances=())
    return replace(state, assignment={}, is_empty=False)


def mark_empty(state: State) -> State:
    if not state.abilities.finds_objects:
        raise InputError(f"The preset {state.preset!r} has no background to fill it with.")
    return replace(state, strokes=state.strokes.clear(), prompts=(), is_empty=True, mode="paint")


def add_distance(state: State, ends: ArrayLike, frame: int) -> State:
    line = check_points(state, ends, frame)
    if len(line) != 2 or (line[0] == line[1]).all() or (line != _clip(state, line)).any():
        raise InputError(f"Expected two different points within the image; found {line.tolist()}.")
    distance = Distance(tuple(map(tuple, line.tolist())), frame)
    return replace(state, distances=(*state.distances, distance))


def measure_length(distance: Distance, grid: Grid) -> float:
    """Measure a distance in millimetres, or in pixels on a grid with no spacing."""
    start, end = np.array(distance.ends)
    return float(np.linalg.norm(grid.world_affine[:3, : grid.ndim] @ (end - start)))


def calibrate(state: State, grid: Grid, ends: ArrayLike, millimetres: float) -> State:
    line, steps = check_points(state, ends, 0), np.array(grid.steps)
    length = np.linalg.norm((line[-1] - line[0]) * steps)
    if not (length > 0 and 0 < millimetres < math.inf):
        raise InputError(
            f"Found {millimetres} mm for a line of length {length:g}; expected both above 0."
        )
    return replace(state, spacing=tuple((steps * millimetres / length).tolist()))


def assign(state: State, prototypes: int | Iterable[int], value: int, count: int) -> State:
    """Give some of the codebook's ``count`` prototypes a class, or none for the value 0."""
    if value:
        state.classes.require(value)
    chosen = [int(k) for k in (prototypes if isinstance(prototypes, Iterable) else [prototypes])]
    if not all(1 <= prototype <= count for prototype in chosen):
        raise InputError(f"Found the prototypes {chosen}; expected numbers from 1 to {count}.")
    merged = {**state.assignment, **dict.fromkeys(chosen, int(value))}
    return replace(state, assignment={k: v for k, v in sorted(merged.items()) if v}, mode="assign")


def object_class(state: State, value: int | None) -> int:
    """Return ``value`` or, in place of None or the background, the first class of objects."""
    if value is not None:
        state.classes.require(value)
    if not (objects := state.classes.objects):
        raise InputError("There is only the background. Add a class for the object.")
    return value if value in objects else objects[0]


def check_points(state: State, points: ArrayLike, frame: int) -> np.ndarray:
    """Return voxel indices as (points, axes), or refuse them or the frame."""
    line, axes = np.atleast_2d(np.asarray(points, float)), len(state.strokes.shape)
    if line.shape[1:] != (axes,) or not np.isfinite(line).all():
        raise InputError(f"Expected points of {axes} indices each; found {line.tolist()}.")
    check_frame(state, frame)
    return line


def check_frame(state: State, frame: int) -> None:
    if frame not in range(state.strokes.frames):
        raise InputError(f"Found frame {frame}; expected one from 0 to {state.strokes.frames - 1}.")


def trace_prompt(prompt: Shape | Distance) -> np.ndarray:
    """List the corners of a prompt's closed line, or a distance's ends, as (points, axes)."""
    if isinstance(prompt, Distance):
        return np.array(prompt.ends)
    if isinstance(prompt, Point):
        return np.array([prompt.index], float)
    if isinstance(prompt, Polygon):
        return np.array([*prompt.vertices, prompt.vertices[0]], float)
    low, high = np.reshape(prompt.bounds, (2, -1)) - [[0.0], [1.0]]
    corners = np.array([low, low, high, high, low])
    axis = np.argmax(high > low)
    corners[[1, 3], axis] = high[axis], low[axis]
    return corners


def draw_line(array: np.ndarray, grid: Grid, points: np.ndarray, width: float, value: int) -> None:
    """Paint through ``points``, (n, axes), with a round brush ``width`` of the finest voxels wide.

    In a volume, points that share a slice paint only that slice.
    """
    steps = np.array(grid.steps) / min(grid.steps)
    reach = np.ceil(width / 2 / steps)
    if plane := find_plane(points, grid):
        reach[plane[0]] = 0
    for start, end in pairwise([points[0], *points]):
        low = np.maximum(np.rint(np.minimum(start, end)) - reach, 0).astype(int)
        high = np.minimum(np.rint(np.maximum(start, end)) + reach + 1, grid.shape).astype(int)
        high = np.maximum(high, low)
        offsets = (np.moveaxis(np.indices(high - low), 0, -1) + low - start) * steps
        line = (end - start) * steps
        along = (offsets @ line / (line @ line or 1)).clip(0, 1)
        distances = np.linalg.norm(offsets - along[..., np.newaxis] * line, axis=-1)
        array[tuple(map(slice, low, high))][distances <= max(width, 1) / 2] = value


def find_plane(points: np.ndarray, grid: Grid) -> Plane | None:
    """Find the slice of a volume that holds all points; of several, the thickest."""
    flat = np.flatnonzero(np.ptp(points, axis=0) == 0).tolist()
    if grid.ndim == 2 or not flat:
        return None
    stacked = 2 if grid.order == "xyz" else 0
    axis = max(flat, key=lambda axis: (grid.shape[axis] == 1, grid.steps[axis], axis == stacked))
    return axis, round(points[0, axis])


def slice_at(plane: Plane | None) -> tuple[slice, ...]:
    """Make the index that selects a plane and keeps its axis; for None, the whole array."""
    if plane is None:
        return ()
    axis, index = plane
    return (slice(None),) * axis + (slice(index, index + 1),)


def lies_in(prompt: Shape | Distance, frame: int, plane: Plane | None) -> bool:
    """Tell whether a prompt lies wholly in one frame and, if it is given, in one plane."""
    is_in_plane = plane is None or (np.rint(trace_prompt(prompt)[:, plane[0]]) == plane[1]).all()
    return bool(prompt.frame == frame and is_in_plane)


def _clip(state: State, points: np.ndarray) -> np.ndarray:
    return points.clip(0, np.subtract(state.strokes.shape, 1))


def _join_boxes(old: Box, new: Box) -> Box | None:
    """Give a box that was drawn on a slice the depth of an older one, if it cuts through that."""
    (old_low, old_high), (low, high) = (np.reshape(box.bounds, (2, -1)) for box in (old, new))
    shared, is_flat = np.minimum(old_high, high) - np.maximum(old_low, low), high - low == 1
    if (old.value, old.frame) != (new.value, new.frame) or (shared <= 0).any():
        return None
    if not (is_flat & (old_high - old_low > 1)).any():
        return None
    return replace(new, bounds=tuple(np.where(np.tile(is_flat, 2), old.bounds, new.bounds)))


def _overlap(one: Shape, other: Shape) -> float:
    """Compute the intersection of two prompts' bounding boxes, over the larger box."""
    paths = [trace_prompt(prompt) for prompt in (one, other)]
    lows, highs = [path.min(axis=0) for path in paths], [path.max(axis=0) + 1 for path in paths]
    shared = (np.minimum(*highs) - np.maximum(*lows)).clip(0).prod()
    return float(shared / np.subtract(highs, lows).prod(axis=1).max())
