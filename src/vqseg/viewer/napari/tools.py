"""The tool in hand: napari's brush and eraser, and our click, box, lasso and ruler."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import napari
import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QInputDialog, QWidget

from vqseg.viewer.napari.layers import Layers
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.prompts import CLICK
from vqseg.viewer.session import Session


class Tool(NamedTuple):
    title: str
    key: str
    hint: str


TOOLS = {
    "click": Tool("Click", "K", "Click the object; right-click background."),
    "box": Tool("Box", "B", "Drag a box that just holds the object."),
    "lasso": Tool("Lasso", "L", "Draw a loose line around the object."),
    "paint": Tool("Brush", "P", "Paint the chosen class. [ and ] change the width."),
    "erase": Tool("Erase", "E", "Rub out strokes. [ and ] change the width."),
    "ruler": Tool("Calibrate", "M", "Drag along a known length, such as the depth scale."),
    "pan_zoom": Tool("Move", "Z", "Drag the image. With any tool, hold Space to do so."),
}
ENCLOSING = ("box", "lasso")
_OURS = ("click", *ENCLOSING, "ruler")
_HOST = "pick"  # napari's mode while one of ours is in hand: a cross, and no panning
_LEFT = 1


class Tools:
    """``edit(method, *arguments)`` changes the session."""

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        layers: Layers,
        navigation: Navigation,
        edit: Callable[..., Any],
        parent: QWidget,
    ) -> None:
        self._viewer, self._session, self._layers = viewer, session, layers
        self._navigation, self._edit, self._parent = navigation, edit, parent
        self._ours = _OURS[0]
        layers.strokes.events.mode.connect(self._take_over)
        layers.strokes.events.help.connect(self._hint)
        viewer.mouse_drag_callbacks.append(self._drag)

    def close(self) -> None:
        self._layers.strokes.events.mode.disconnect(self._take_over)
        self._layers.strokes.events.help.disconnect(self._hint)
        self._viewer.mouse_drag_callbacks.remove(self._drag)

    @property
    def tool(self) -> str:
        mode = self._layers.strokes.mode
        return self._ours if mode == _HOST else mode

    def is_offered(self, tool: str) -> bool:
        return tool not in ENCLOSING or self._session.state.abilities.takes_box

    def use(self, tool: str | None) -> None:
        """One of ``TOOLS``; None hides the strokes."""
        tool = tool if tool is None or self.is_offered(tool) else "paint"
        self._ours = tool if tool in _OURS else self._ours
        self._layers.use_mode(_HOST if tool in _OURS else tool, tool in _OURS[1:])
        self._hint()

    def _take_over(self) -> None:
        """The mode's own callback would change the class."""
        callbacks = self._layers.strokes.mouse_drag_callbacks
        callbacks[:] = [callback for callback in callbacks if callback.__name__ != _HOST]

    def _hint(self) -> None:
        """In place of napari's, which names keys that mean something else here."""
        strokes = self._layers.strokes
        hint = TOOLS[self.tool].hint if self.tool in TOOLS and strokes.visible else ""
        strokes.help = self._viewer.help = hint

    def _drag(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        tool, button, frame = self.tool, event.button, self._navigation.frame
        if tool not in _OURS or viewer.layers.selection.active is not self._layers.strokes:
            return
        is_inside = self._navigation.voxel_at(event.position) is not None
        points = [self._navigation.nearest_voxel(event.position)]
        yield
        while event.type == "mouse_move":
            points.append(self._navigation.nearest_voxel(event.position))
            if tool != "click" and button == _LEFT:
                points = points if tool == "lasso" else [points[0], points[-1]]
                self._layers.guide(_frame_of(*points) if tool == "box" else points, frame)
            yield
        points.append(self._navigation.nearest_voxel(event.position))
        session, value = self._session, self._layers.strokes.selected_label
        if tool == "click" and is_inside:
            value = value if button == _LEFT else session.state.background or 0
            self._edit(session.paint, value, points[0], CLICK, frame)
        elif tool == "ruler" and button == _LEFT and points[0] != points[-1]:
            # The dialog waits for the mouse's event to end.
            return QTimer.singleShot(0, partial(self._calibrate, [points[0], points[-1]]))
        elif tool == "box" and button == _LEFT:
            self._edit(session.draw_box, value, [points[0], points[-1]], frame)
        elif tool == "lasso" and button == _LEFT:
            self._edit(session.draw_lasso, value, points, frame)
        self._layers.guide([], frame)

    def _calibrate(self, ends: list[tuple[int, ...]]) -> None:
        grid = self._session.image.grid
        now = np.linalg.norm(np.subtract(ends[1], ends[0]) * grid.steps) if grid.spacing else 10
        question = "How long is this line, in millimetres?"
        length, is_given = QInputDialog.getDouble(
            self._parent, "Calibrate", question, float(now), 0.001, 100_000, 3
        )
        self._layers.guide([], 0)
        if is_given:
            self._edit(self._session.calibrate, ends, length)


def _frame_of(corner: tuple[int, ...], opposite: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The closed line around a box that lies in one slice."""
    axis = int(np.argmax(np.not_equal(corner, opposite)))
    second = (*corner[:axis], opposite[axis], *corner[axis + 1 :])
    fourth = (*opposite[:axis], corner[axis], *opposite[axis + 1 :])
    return [corner, second, opposite, fourth, corner]
