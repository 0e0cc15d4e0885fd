"""The lines, handles and text that are drawn over the visible slice."""

from collections.abc import Sequence

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.prompts import Box, Point, Shape
from vqseg.io.tables import readable
from vqseg.viewer.edits import lies_in, measure_length, trace_prompt
from vqseg.viewer.live import Snapshot
from vqseg.viewer.napari.layers import Layers, brighten
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.outlines import Outline, trace_outlines
from vqseg.viewer.session import Session
from vqseg.viewer.state import Distance

PROMPT_COLOUR, RULER_COLOUR, AXIS_COLOUR, DISC_COLOUR = "#ffff00", "#00e5ff", "#ffffff", "#ffb347"
Line = tuple[np.ndarray, str]  # the voxels that it runs through, and its colour
_MOST_OUTLINES = 40  # that get handles; the longest come first


class Guides:
    """Draws prompts, distances, the ventricle's discs, the outlines' handles and a gesture.

    Attributes
    ----------
    gesture, ruler
        The line or the distance that is being dragged.
    anchor
        Where a handle was last dropped. The others are spaced from there, so that it stays.
    """

    def __init__(
        self, session: Session, layers: Layers, navigation: Navigation, snapshot: Snapshot
    ) -> None:
        self._session, self._layers, self._navigation = session, layers, navigation
        self._snapshot = snapshot
        self.gesture: np.ndarray | None = None
        self.ruler: Distance | None = None
        self.anchor = np.zeros(2)
        self.has_handles = False
        self._traced: tuple[object, list[Outline]] = None, []

    @property
    def slice_shape(self) -> tuple[int, ...]:
        return tuple(self.to_slice(self._session.state.strokes.shape).astype(int).tolist())

    def to_slice(self, voxels: Sequence[float] | np.ndarray) -> np.ndarray:
        """Drop the coordinate along which the visible slice lies."""
        plane = self._navigation.plane
        return np.delete(np.asarray(voxels, float), plane[0] if plane else [], axis=-1)

    def from_slice(self, points: np.ndarray) -> np.ndarray:
        plane = self._navigation.plane
        return np.insert(points, *plane, axis=-1) if plane else points

    def list_outlines(self) -> list[Outline]:
        """Trace the objects in the visible slice, once for each set of labels."""
        labels, frame, plane = self._snapshot.labels, self._navigation.frame, self._navigation.plane
        key = labels, frame, plane
        if self._traced[0] != key:
            array = labels.stack[min(frame, labels.frames - 1)]
            array = array.take(plane[1], plane[0]) if plane else array
            found = trace_outlines(array, list(labels.colours)) if array.ndim == 2 else []
            self._traced = key, sorted(found, key=lambda outline: -len(outline.points))
        return self._traced[1]

    def draw(self, snapshot: Snapshot | None = None) -> None:
        self._snapshot = snapshot or self._snapshot
        state, frame = self._session.state, self._navigation.frame
        lines = [line for prompt in state.active_prompts for line in self._trace(prompt)]
        lines += self._trace_ventricle()
        if self.gesture is not None:
            lines.append((self.gesture, PROMPT_COLOUR))
        texts, grid = [], self._session.image.grid
        for distance in filter(None, [*state.distances, self.ruler]):
            if lies_in(distance, frame, self._navigation.plane):
                ends = np.array(distance.ends)
                lines += [(arm, RULER_COLOUR) for end in ends for arm in self._make_cross(end, 0.5)]
                lines.append((ends, RULER_COLOUR))
                texts.append((self._place_text(ends), describe_length(distance, grid)))
        outlines = self.list_outlines()[:_MOST_OUTLINES] if self.has_handles else []
        handles = [o.start_near(self.anchor).place_handles(self.slice_shape) for o in outlines]
        texts += [(voxel, "") for points in handles for voxel in self.from_slice(points)]
        self._layers.draw_lines(lines, frame)
        self._layers.draw_points(texts, RULER_COLOUR, frame)

    def _trace(self, prompt: Shape) -> list[Line]:
        frame, plane = self._navigation.frame, self._navigation.plane
        if isinstance(prompt, Box) and plane:  # a 3-D box shows on every slice that cuts it
            low, high = np.reshape(prompt.bounds, (2, -1))
            if low[plane[0]] <= plane[1] < high[plane[0]]:
                low[plane[0]], high[plane[0]] = plane[1], plane[1] + 1
                prompt = Box((*low, *high), prompt.value, prompt.frame)
        if not lies_in(prompt, frame, plane):
            return []
        if not isinstance(prompt, Point):
            return [(trace_prompt(prompt), PROMPT_COLOUR)]
        colour = brighten(self._session.state.colours[prompt.value or 0])
        return [(arm, colour) for arm in self._make_cross(np.array(prompt.index), 1)]

    def _trace_ventricle(self) -> list[Line]:
        view = self._snapshot.apical_view
        if not (tracing := view and view.tracings[self._navigation.frame]):
            return []
        axis, mitral_plane, *discs = self.from_slice(tracing.segments())
        straight = [(axis, AXIS_COLOUR), (mitral_plane, AXIS_COLOUR)]
        return [(disc, DISC_COLOUR) for disc in discs] + straight

    def _place_text(self, ends: np.ndarray) -> np.ndarray:
        """Find a place beside the middle of a line, far enough for a text not to cross it."""
        grid, view = self._session.image.grid, self._navigation.view
        down, across = view.axes[:2] if view else (-2, -1)
        along, size = (ends[1] - ends[0]) * grid.steps, max(np.multiply(grid.shape, grid.steps))
        along /= np.linalg.norm(along) or 1
        offset = np.zeros(grid.ndim)
        offset[[down, across]] = -along[across] * size / 30, along[down] * size / 12
        return (ends.mean(axis=0) + offset / grid.steps).clip(0, np.subtract(grid.shape, 1))

    def _make_cross(self, voxel: np.ndarray, size: float) -> list[np.ndarray]:
        """Make the two arms of a cross in the visible plane, of equal length on the screen."""
        grid, plane = self._session.image.grid, self._navigation.plane
        lengths = size * max(np.multiply(grid.shape, grid.steps)) / 70 / np.array(grid.steps)
        arms = np.delete(np.diag(lengths), plane[0] if plane else [], axis=0)
        return [np.array([voxel - arm, voxel + arm]) for arm in arms]


def describe_length(distance: Distance, grid: Grid) -> str:
    return f"{readable(measure_length(distance, grid))} {'mm' if grid.spacing else 'px'}"
