"""Which frame and slice napari shows, which way up, and the letters that say so.

Layers stay on the file's own voxel grid. The camera does the flipping.
"""

from dataclasses import replace

import napari
import numpy as np
from napari.components.overlays import TextOverlay

from vqseg.analysis.report.views import View, views_of
from vqseg.viewer.edits import Plane
from vqseg.viewer.napari.selection import convert_unit
from vqseg.viewer.session import Session

_SIDES = ("middle_left", "middle_right", "top_center", "bottom_center")


class Navigation:
    """Converts between napari's axes and a session's grid.

    Attributes
    ----------
    views
        The planes on offer, each at the slice with most strokes, or else in the middle.
    scale, units
        Of the layers' axes: frames if there are several, then space. Beside layers of the user's
        that have a length for their unit, ours take the same.
    """

    def __init__(self, viewer: napari.Viewer, session: Session) -> None:
        self._viewer, self._grid = viewer, session.image.grid
        self._frames = session.image.frames
        self._is_loop = self._frames > 1
        self._steps, self.units = np.array(self._grid.steps), None
        axes = self._is_loop + self._grid.ndim
        other_units = viewer.layers.extent.units if viewer.layers else None
        if other_units and len(other_units) >= axes and self._grid.spacing:
            sizes = [convert_unit(unit, "mm") for unit in other_units[-self._grid.ndim :]]
            if all(sizes):
                self._steps, self.units = self._steps / sizes, other_units[-axes:]
        interval = session.image.frame_interval
        seconds = convert_unit(self.units[0], "s") if self.units and self._is_loop else 0
        between_frames = interval / seconds if interval and seconds else 1.0
        self.scale = (between_frames,) * self._is_loop + tuple(self._steps.tolist())
        first = session.state.strokes[0][np.newaxis]
        self.views = views_of(replace(session.scribbles, stack=first, grid=self._grid))
        self._first_frame = min(session.state.key_frames, default=0)
        self._ends: dict[int, str] = {}  # axis -> the letters at its low and high end
        for view in self.views:
            pairs = (view.letters[2:], view.letters[:2])
            for axis, letters, flip in zip(view.axes, pairs, view.flips, strict=False):
                self._ends[axis] = letters[::flip]
        self._orientation = viewer.scene.camera.orientation2d
        self._events = (viewer.dims.events.order, viewer.scene.camera.events.orientation)

    def start(self) -> None:
        """Go to the first view. Call it once the layers are there."""
        voxel = [length // 2 for length in self._grid.shape]
        if self._grid.ndim == 3:
            for view in self.views:
                voxel[view.axes[2]] = view.index
        dims = self._viewer.dims
        names = ["frame"] * self._is_loop + [*"ijk"[: self._grid.ndim]]
        dims.set_axis_label(range(dims.ndim - len(names), dims.ndim), names)
        self.go_to(self._first_frame, voxel)
        for event in self._events:
            event.connect(self._show_letters)
        self.show(self.views[0])

    def close(self) -> None:
        for event in self._events:
            event.disconnect(self._show_letters)
        self._write(("",) * 4)
        self._viewer.scene.camera.orientation2d = self._orientation

    @property
    def frame(self) -> int:
        if not self._is_loop:
            return 0
        frame = round(self._viewer.dims.point[-len(self.scale)] / self.scale[0])
        return int(np.clip(frame, 0, self._frames - 1))

    @property
    def plane(self) -> Plane | None:
        """The slice of a volume that is in view."""
        hidden = set(range(self._grid.ndim)) - set(self._displayed())
        if self._grid.ndim == 2 or len(hidden) != 1:
            return None
        axis = hidden.pop()
        index = round(self._viewer.dims.point[self._first + axis] / self._steps[axis])
        return axis, int(np.clip(index, 0, self._grid.shape[axis] - 1))

    @property
    def view(self) -> View | None:
        return next((v for v in self.views if {*v.axes[:2]} == {*self._displayed()}), None)

    def show(self, view: View) -> None:
        dims = self._viewer.dims
        shown = [self._first + axis for axis in view.axes[:2]]
        dims.ndisplay = 2
        dims.order = (*(axis for axis in range(dims.ndim) if axis not in shown), *shown)
        down, right = (flip > 0 for flip in view.flips)
        self._viewer.scene.camera.orientation2d = (
            "down" if down else "up",
            "right" if right else "left",
        )
        if dims.not_displayed:  # which the arrow keys then move along
            dims.last_used = dims.not_displayed[-1 if self._grid.squeezed().ndim == 3 else 0]
        self._viewer.reset_view()
        self._show_letters()

    def go_to(self, frame: int, voxel: tuple[int, ...] | list[int]) -> np.ndarray:
        """Show the slices through a voxel. Return its place in napari's world."""
        dims = self._viewer.dims
        place = np.multiply([frame] * self._is_loop + [*voxel], self.scale)
        dims.set_point(range(dims.ndim - len(place), dims.ndim), place.tolist())
        return place

    def go_to_frame(self, frame: int) -> None:
        dims = self._viewer.dims
        dims.set_point(dims.ndim - len(self.scale), frame * self.scale[0])

    def bring_into_view(self, place: np.ndarray) -> None:
        """Move the camera there only if the place is near the canvas's edge, or beyond it."""
        camera = self._viewer.scene.camera
        target = place[[axis + self._is_loop for axis in self._displayed()[-2:]]]
        offset = np.abs(target - camera.center[-2:]) * camera.zoom
        if (offset > 0.47 * np.array(self._viewer.canvas.size)).any():
            camera.center = tuple(target)

    def voxel_at(self, position: tuple[float, ...]) -> tuple[int, ...] | None:
        """Find the voxel at a place in napari's world, if there is one."""
        voxel = self.nearest_voxel(position)
        return voxel if (self._indices(position) == voxel).all() else None

    def nearest_voxel(self, position: tuple[float, ...]) -> tuple[int, ...]:
        return tuple(self._indices(position).clip(0, np.subtract(self._grid.shape, 1)).tolist())

    def _indices(self, position: tuple[float, ...]) -> np.ndarray:
        return np.rint(position[-self._grid.ndim :] / self._steps).astype(int)

    @property
    def _first(self) -> int:
        """napari's number for the grid's first axis. Other layers may have more axes."""
        return self._viewer.dims.ndim - self._grid.ndim

    def _displayed(self) -> list[int]:
        return [axis - self._first for axis in self._viewer.dims.displayed]

    def _show_letters(self) -> None:
        """Derive the letters from napari's view, so that they stay true when it is turned."""
        ends = [self._ends.get(axis, "") for axis in self._displayed()]
        if len(ends) != 2 or not all(ends):
            return self._write(("",) * 4)
        vertical, horizontal = self._viewer.scene.camera.orientation2d
        top_bottom = ends[0] if vertical == "down" else ends[0][::-1]
        left_right = ends[1] if horizontal == "right" else ends[1][::-1]
        self._write((*left_right, *top_bottom))

    def _write(self, letters: tuple[str, ...]) -> None:
        overlays = self._viewer.canvas.overlays
        for side, letter in zip(_SIDES, letters, strict=True):
            if (key := f"vqseg_{side}") not in overlays:
                overlays[key] = TextOverlay(position=side, font_size=14, box=False)
            overlays[key].text, overlays[key].visible = letter, bool(letter)
