"""Edit outlines by hand: drag their points, and grow or shrink them.

An edited slice is stored as strokes that cover all of it. Its labels are then exactly the user's,
and in a cine loop or a volume it is a key frame or slice for the others.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vqseg.analysis.contours import arc_lengths, trace_contours
from vqseg.core.errors import InputError
from vqseg.core.prompts import Point, Shape
from vqseg.imaging.morphology import bounding_box, dilate, distance_to, seeded_components
from vqseg.io.annotations.shapes import fill_polygons
from vqseg.viewer import edits
from vqseg.viewer.edits import Plane, slice_at
from vqseg.viewer.engine import Engine
from vqseg.viewer.stacks import renumber
from vqseg.viewer.state import State

_HANDLES = 12  # on an outline of usual size
_MIN_SPACING = 8  # pixels between handles
_MAX_SPACING = 1 / 8  # of the image's longer side


class Outline(NamedTuple):
    """A closed line of (points, 2) around an object of a class, or around a hole in one."""

    value: int
    points: np.ndarray

    def handle_spacing(self, shape: tuple[int, ...]) -> float:
        """Choose the distance between handles, so that a whole number of them goes around."""
        length = self.arc_lengths()[-1]
        wanted = max(min(length / _HANDLES, _MAX_SPACING * max(shape)), _MIN_SPACING)
        return float(length / max(round(length / wanted), 3))

    def arc_lengths(self) -> np.ndarray:
        return arc_lengths(np.vstack([self.points, self.points[:1]]))

    def start_near(self, point: np.ndarray) -> "Outline":
        first = np.linalg.norm(self.points - point, axis=1).argmin()
        return Outline(self.value, np.roll(self.points, -first, axis=0))

    def place_handles(self, shape: tuple[int, ...]) -> np.ndarray:
        """Place evenly spaced points on the outline, from its first point."""
        lengths, spacing = self.arc_lengths(), self.handle_spacing(shape)
        return self.points[lengths.searchsorted(np.arange(0, lengths[-1] - spacing / 2, spacing))]

    def bend(self, target: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Move the first point to ``target``. Return the stretch that follows, before and after.

        The displacement falls off as a raised cosine, to zero at the neighbouring handles.
        """
        lengths = self.arc_lengths()
        along = (lengths[:-1] + lengths[-1] / 2) % lengths[-1] - lengths[-1] / 2
        along /= self.handle_spacing(shape)
        stretch = np.argsort(along)[np.abs(np.sort(along)) <= 1]
        weights = (1 + np.cos(np.pi * along[stretch, np.newaxis])) / 2
        return self.points[stretch], self.points[stretch] + weights * (target - self.points[0])


def trace_outlines(labels: np.ndarray, values: list[int]) -> list[Outline]:
    """Trace the outlines of some classes in a 2-D array."""
    masks = {value: mask for value in values if (mask := labels == value).any()}
    return [Outline(v, points) for v, mask in masks.items() for points in trace_contours(mask)]


def find_nearest(outlines: list[Outline], point: np.ndarray) -> Outline:
    """Find the outline nearest to a point, and start it there. The first wins a tie."""
    started = [outline.start_near(point) for outline in outlines]
    return min(started, key=lambda outline: float(np.linalg.norm(outline.points[0] - point)))


def move_outline(
    engine: Engine, state: State, value: int, ends: ArrayLike, frame: int, axis: int | None
) -> State:
    """Drag the point of a class's outline that is nearest to the first of ``ends`` to the last."""
    line, grid = edits.check_points(state, ends, frame), engine.file_image.grid
    plane = edits.find_plane(line, grid) if axis is None else (axis, round(line[0, axis]))
    if grid.ndim == 3 and (plane is None or plane[1] not in range(grid.shape[plane[0]])):
        raise InputError("An outline is dragged within one slice of the image.")
    labels = _copy_labels(engine, state, value, frame, plane)
    flat = labels.squeeze(plane[0]) if plane else labels
    start, end = np.delete(line[[0, -1]], plane[0] if plane else [], axis=1)
    if not (outlines := trace_outlines(flat, [value])):
        raise InputError(f"There is no outline of {state.names[value]!r} here. Mark it first.")
    before, after = find_nearest(outlines, start).bend(end, flat.shape)
    corners = np.vstack([before, after[::-1]]) + 0.5  # there, a pixel's centre is at a half
    swept, mask = fill_polygons([corners], flat.shape[::-1]).T, flat == value
    touched = np.zeros(flat.shape, bool)
    touched[tuple(before.clip(0).astype(int).T)] = True
    own = seeded_components(mask, dilate(touched, 1))  # another object that it runs into stays
    _reshape_class(flat, value, (mask | swept) & ~(swept & own), np.ones(2))
    return _finish_slice(state, labels, frame, plane)


def grow(engine: Engine, state: State, value: int, voxels: float, frame: int) -> State:
    """Move a class's border outwards in one frame, by a number of the finest voxels."""
    edits.check_frame(state, frame)
    if not np.isfinite(voxels):
        raise InputError(f"Found {voxels} voxels to grow by; expected a number.")
    labels, steps = _copy_labels(engine, state, value, frame, None), engine.grid(state).steps
    if not (labels == value).any():
        raise InputError(f"There is no outline of {state.names[value]!r} here. Mark it first.")
    part = labels[bounding_box(labels == value, int(abs(voxels)) + 1)]
    mask, spacing, limit = part == value, np.divide(steps, min(steps)), abs(voxels) + 1e-3
    new = distance_to(mask, spacing) < limit if voxels > 0 else distance_to(~mask, spacing) > limit
    if not new.any():
        raise InputError(f"Nothing would be left of {state.names[value]!r}.")
    _reshape_class(part, value, new, spacing)
    return _finish_slice(state, labels, frame, None)


def add_prompt(engine: Engine, state: State, prompt: Shape) -> State:
    """Add a prompt. On a finished slice, outline its object alone and paint that in."""
    path, strokes = edits.trace_prompt(prompt), state.strokes[prompt.frame]
    flat = np.flatnonzero(np.ptp(path, axis=0) == 0).tolist() if strokes.ndim == 3 else []
    planes: list[Plane | None] = [None, *((axis, round(path[0, axis])) for axis in flat)]
    finished = [plane for plane in planes if strokes[slice_at(plane)].all()]
    if not finished:
        return edits.add_prompt(state, prompt)
    value, strokes = prompt.value or 0, strokes.astype(state.classes.dtype)
    if isinstance(prompt, Point) and value in (state.background, strokes[prompt.index]):
        width = edits.CLICK_WIDTH
        return edits.paint(state, engine.grid(state), value, path, width, prompt.frame)
    alone = replace(state, strokes=state.strokes.clear(), prompts=(prompt,))
    found = engine.segment_part(alone, prompt.frame, finished[0], use_model=not engine.is_automatic)
    strokes[slice_at(finished[0])][found.labels.stack[0] == value] = value
    return edits.set_frame(state, strokes, prompt.frame)


def _copy_labels(
    engine: Engine, state: State, value: int, frame: int, plane: Plane | None
) -> np.ndarray:
    """Copy a slice's or a frame's labels, with the background's class around the objects."""
    state.classes.require(value)
    if not (state.is_outlining and state.background and state.mode == "paint"):
        raise InputError("Outlines can be edited only with a preset that outlines objects.")
    if value == state.background:
        raise InputError("The background has no outline of its own. Choose an object's class.")
    labels = state.strokes[frame][slice_at(plane)]
    if not labels.all():
        others = dict.fromkeys([0, engine.outcome(state).background or 0], state.background)
        labels = renumber(engine.labels(state).stack[frame][slice_at(plane)], others)
    return labels.astype(state.classes.dtype)


def _finish_slice(state: State, labels: np.ndarray, frame: int, plane: Plane | None) -> State:
    """Paint a slice all over. The prompts in it have had their effect, and go."""
    strokes = state.strokes[frame].astype(labels.dtype)
    strokes[slice_at(plane)] = labels
    prompts = tuple(p for p in state.prompts if not edits.lies_in(p, frame, plane))
    return edits.set_frame(replace(state, prompts=prompts), strokes, frame)


def _reshape_class(labels: np.ndarray, value: int, new: np.ndarray, spacing: np.ndarray) -> None:
    """Give a class the mask ``new``, in place. What it loses goes to the nearest other class."""
    lost, others = (labels == value) & ~new, np.unique(labels[labels != value])
    if len(others) > 1:
        distances = [distance_to(labels == other, spacing)[lost] for other in others]
        others = others[np.argmin(distances, axis=0)]
    if lost.any() and len(others):
        labels[lost] = others
    labels[new] = value
