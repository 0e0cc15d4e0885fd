"""Turn a caller's clicks, boxes and polygons into prompts, and check them against the scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.model import Model
from vqseg.core.prompts import (
    Box,
    Point,
    Polygon,
    Prompts,
    Shape,
    default_object_class,
    map_corners,
    whole_pixels,
)
from vqseg.presets.contract import Task
from vqseg.presets.models import kind_of

# One, or a list of several.
Clicks = Sequence[int] | Sequence[Sequence[int]]
Boxes = Sequence[int] | Sequence[Sequence[int]]
Polygons = Sequence[Sequence[float]] | Sequence[Sequence[Sequence[float]]]

_SINGULAR = {"points": "click", "boxes": "box", "polygons": "polygon", "scribbles": "scribbles"}


def parse_prompts(
    grid: Grid,
    click: Clicks | None = None,
    box: Boxes | None = None,
    polygon: Polygons | None = None,
) -> Prompts:
    """Convert the shorthands of ``segment`` to prompts in array indices.

    Two coordinates are a row and a column as a screen shows them, whichever comes first in the
    file. Three are array indices already.
    """
    axes = sorted({grid.squeezed().ndim, grid.ndim})
    points = [Point(whole_pixels(given, "click", axes)) for given in _as_list(click, 1)]
    boxes = [Box(whole_pixels(given, "box", [2 * n for n in axes])) for given in _as_list(box, 1)]
    polygons = [Polygon(vertices) for vertices in _list_polygons(polygon, axes[0])]
    return _swap_if_columns_first(Prompts(points, boxes, polygons), grid)


def check_prompts(prompts: Prompts, grid: Grid, task: Task, preset: str) -> Prompts:
    """Check the shapes that were marked on ``grid``, and bring them to the task's grid.

    Boxes are clipped to the image. A point of no class gets the object's, if that is known.
    """
    if refused := prompts.kinds - presets.abilities(preset).prompts:
        kind = min(refused)
        able = " or ".join(repr(n) for n in presets.NAMES if kind in presets.abilities(n).prompts)
        raise InputError(
            f"The preset {preset!r} takes no {_SINGULAR[kind]}. Use {able}, or give scribbles."
        )
    for shape in prompts.shapes:
        _check_class_and_frame(shape, prompts.background, task.image.frames)
    clicked = _object_class(task.model, prompts.background)
    points = [_check_point(point, grid, task) for point in prompts.points]
    return replace(
        prompts,
        points=[replace(p, value=clicked) if p.value is None else p for p in points],
        boxes=[_check_box(box, grid, task) for box in prompts.boxes],
        polygons=[_check_polygon(polygon, grid, task) for polygon in prompts.polygons],
    )


def describe_prompts(checked: Prompts, given: Prompts, grid: Grid) -> dict[str, Any]:
    """List prompts for ``Result.settings``, as the command's options take them."""
    shown = _swap_if_columns_first(checked, grid)
    boxes = [list(box.bounds) for box in shown.boxes]
    described: dict[str, Any] = {
        "click": [list(point.index) for point in shown.points] or None,
        "box": boxes[0] if len(boxes) == 1 else boxes or None,
    }
    if shown.polygons:
        described["polygon"] = [np.ravel(polygon.vertices).tolist() for polygon in shown.polygons]
    for name, values in (
        ("class", {shape.value for shape in given.shapes}),
        ("frame", {shape.frame for shape in given.shapes}),
    ):
        if len(values) == 1 and any(values):
            described[name] = values.pop()
    if shown.background is not None:
        described["background"] = shown.background
    if shown.reading is not None:
        described["reading"] = list(shown.reading)
    return described


def _as_list(given: Any, depth: int) -> list[Any]:
    """List the shapes in an argument that holds one, of ``depth`` nested lists, or several."""
    if given is None:
        return []
    first, levels = given, 0
    while isinstance(first, list | tuple | np.ndarray) and np.iterable(first) and len(first):
        first, levels = first[0], levels + 1
    return list(given) if levels > depth else [given]


def _list_polygons(given: Polygons | None, axes: int) -> list[Any]:
    """List each polygon's vertices. A command or a table gives its numbers in one flat list."""
    rows = _as_list(given, 1)
    arrays = [np.array(row, object) for row in rows]
    if rows and all(array.ndim == 1 and len(array) >= 6 for array in arrays):
        return [[row[n : n + axes] for n in range(0, len(row), axes)] for row in rows]
    return _as_list(given, 2)


def _swap_if_columns_first(prompts: Prompts, grid: Grid) -> Prompts:
    """Exchange pairs of coordinates in a 2-D NIfTI or NRRD image, and leave triples alone."""
    if grid.order != "xyz":
        return prompts

    def swap(corners: np.ndarray) -> np.ndarray:
        return corners[:, ::-1] if corners.shape[1] == 2 else corners

    return map_corners(prompts, swap)


def _object_class(model: Model | None, background: int | None) -> int | None:
    """Choose the class of a bare click. A model with several has to settle that itself."""
    if model is None or kind_of(model).needs_prompt:
        return default_object_class(background)
    objects = [value for value in model.classes if value != model.settings.get("background")]
    return objects[0] if len(objects) == 1 else None


def _check_class_and_frame(shape: Shape, background: int | None, frames: int) -> None:
    what = type(shape).__name__.lower()
    if shape.frame >= frames:
        raise InputError(
            f"A {what} is on frame {shape.frame}, but the image has {frames}, counted from 0."
        )
    if shape.value is None:
        return
    if shape.value == background and not isinstance(shape, Point):
        raise InputError(f"A {what} has the background's class; expected that of an object.")
    if shape.value == 0 and background != 0:
        raise InputError(f"A {what} has the class 0, which stands for unlabelled. Start from 1.")


def _on_task_grid(corners: np.ndarray, grid: Grid, what: str) -> np.ndarray:
    """Check the number of coordinates, and drop that of the flat axis of a one-slice volume."""
    axes = grid.squeezed().ndim
    if corners.shape[1] == axes:
        return corners
    if corners.shape[1] != grid.ndim:
        raise InputError(
            f"Found a {what} with {corners.shape[1]} coordinates a corner, but the image has "
            f"{axes} axes."
        )
    flat = grid.shape.index(1)
    if not corners[:, flat].min() <= 0 <= corners[:, flat].max():
        raise InputError(f"A {what} lies outside the image, which has one slice along axis {flat}.")
    return np.delete(corners, flat, axis=1)


def _check_point(point: Point, grid: Grid, task: Task) -> Point:
    index = _on_task_grid(np.array([point.index]), grid, "point")[0]
    found = f"The click {_as_typed([index], task)}"
    if (index < 0).any() or (index >= task.image.grid.shape).any():
        raise InputError(f"{found} {_outside_image(task)}")
    if task.mask is not None and not task.mask[tuple(index)]:
        raise InputError(f"{found} lies outside the mask. Move it, or leave the mask out.")
    return replace(point, index=tuple(index))


def _check_box(box: Box, grid: Grid, task: Task) -> Box:
    corners = _on_task_grid(np.reshape(box.bounds, (2, -1)), grid, "box")
    found = f"The box {_as_typed(corners, task)}"
    low, high = corners.clip(0, task.image.grid.shape)
    if (low >= high).any():
        raise InputError(f"{found} {_outside_image(task)}")
    if task.mask is not None and not task.mask[tuple(map(slice, low, high))].any():
        raise InputError(f"{found} lies outside the mask. Move it, or leave the mask out.")
    return replace(box, bounds=(*low, *high))


def _check_polygon(polygon: Polygon, grid: Grid, task: Task) -> Polygon:
    shape = np.array(task.image.grid.shape)
    vertices = _on_task_grid(np.array(polygon.vertices), grid, "polygon")
    low, high = np.rint([vertices.min(axis=0), vertices.max(axis=0)]).astype(int)
    if (high < 0).any() or (low >= shape).any():
        raise InputError(f"A polygon {_outside_image(task)}")
    if (low < high).sum() > 2:
        raise InputError("A polygon lies in one slice, but these corners lie in several.")
    vertices = np.where(low < high, vertices, low).clip(-shape, 2 * shape)
    if np.linalg.matrix_rank(vertices - vertices[0]) < 2:
        raise InputError("A polygon encloses nothing. Draw it all the way around the object.")
    if task.mask is not None and not task.mask[tuple(map(slice, low.clip(0), high + 1))].any():
        raise InputError("A polygon lies outside the mask. Move it, or leave the mask out.")
    return replace(polygon, vertices=tuple(vertices))


def _as_typed(corners: Sequence[Sequence[int]] | np.ndarray, task: Task) -> str:
    """Write array indices as the shorthands take them."""
    grid = task.image.grid
    step = -1 if grid.ndim == 2 and grid.order == "xyz" else 1
    return ",".join(str(number) for corner in corners for number in corner[::step])


def _outside_image(task: Task) -> str:
    grid = task.image.grid
    if grid.ndim == 3:
        size = "×".join(map(str, grid.shape))
        return f"lies outside the image, which is {size}. Give array indices, counted from 0."
    rows, columns = grid.in_order("zyx").shape
    return (
        f"lies outside the image, which has {rows} rows and {columns} columns. Give the row first, "
        "in pixels, counted from 0."
    )
