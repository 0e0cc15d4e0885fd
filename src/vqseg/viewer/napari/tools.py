"""The mouse tools, with their buttons: napari's brush and eraser, and ours."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import napari
import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QGridLayout, QInputDialog, QLabel, QSpinBox, QVBoxLayout, QWidget

from vqseg.core.prompts import Box
from vqseg.viewer.edits import trace_prompt
from vqseg.viewer.napari.controls import button, row
from vqseg.viewer.napari.guides import Guides
from vqseg.viewer.napari.layers import Layers
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.outlines import Outline, find_nearest
from vqseg.viewer.session import Session
from vqseg.viewer.state import Distance, State


class Tool(NamedTuple):
    title: str
    key: str
    hint: str
    needs: str = "scribbles"  # the kind of prompt that the preset has to take


TOOLS = {
    "click": Tool("Click", "K", "Click the object; right-click background.", "points"),
    "box": Tool("Box", "B", "Drag a box that just holds the object.", "boxes"),
    "lasso": Tool("Lasso", "L", "Draw a loose line around the object.", "polygons"),
    "paint": Tool("Brush", "P", "Paint the chosen class."),
    "erase": Tool("Erase", "E", "Rub out strokes, prompts and distances."),
    "outline": Tool("Outline", "V", "Drag a point of the outline.", "points"),
    "ruler": Tool("Ruler", "D", "Drag to measure a distance."),
    "calibrate": Tool("Calibrate", "M", "Drag along a known length, such as the depth scale."),
    "pan_zoom": Tool("Move", "Z", "Drag the image. With any tool, hold Space to do so."),
}
ENCLOSING = ("box", "lasso")
MARKING = ("click", *ENCLOSING, "paint")  # the tools with which a scan can be started
_OUR_TOOLS = ("click", *ENCLOSING, "outline", "ruler", "calibrate")  # the others are napari's
_OUR_MODE = "pick"  # napari's mode while one of ours is in hand: a cross, and no panning
_LEFT = 1
_GRAB_DISTANCE = 15  # pixels of the screen, from an outline


class Tools:
    """Turns mouse gestures into edits. ``edit(method, *arguments)`` changes the session."""

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        layers: Layers,
        guides: Guides,
        navigation: Navigation,
        edit: Callable[..., Any],
        parent: QWidget,
    ) -> None:
        self._viewer, self._session, self._layers = viewer, session, layers
        self._navigation, self._edit, self._parent = navigation, edit, parent
        self._guides, self._our_tool = guides, _OUR_TOOLS[0]
        layers.strokes.events.mode.connect(self._disable_picking)
        layers.strokes.events.help.connect(self._show_hint)
        viewer.mouse_drag_callbacks.append(self._drag)

    def close(self) -> None:
        self._layers.strokes.events.mode.disconnect(self._disable_picking)
        self._layers.strokes.events.help.disconnect(self._show_hint)
        self._viewer.mouse_drag_callbacks.remove(self._drag)

    @property
    def tool(self) -> str:
        mode = self._layers.strokes.mode
        return self._our_tool if mode == _OUR_MODE else mode

    def is_offered(self, tool: str) -> bool:
        if tool == "calibrate":  # a scanner's volume knows its size better than a drawn line
            grid = self._session.engine.file_image.grid
            return not (grid.oriented and grid.squeezed().ndim == 3)
        return TOOLS[tool].needs in self._session.state.abilities.prompts

    def use(self, tool: str | None) -> None:
        """Take up one of ``TOOLS``; None hides the strokes."""
        if tool is not None and not self.is_offered(tool):
            tool = "paint"
        if tool in _OUR_TOOLS:
            self._our_tool = tool
            self._layers.use_mode(_OUR_MODE, with_guides=True)
        else:
            self._layers.use_mode(tool, with_guides=False)
        self._guides.has_handles = tool == "outline"
        self._guides.draw()
        self._show_hint()

    def _disable_picking(self) -> None:
        """Remove the pick mode's own callback, which would change the class."""
        callbacks = self._layers.strokes.mouse_drag_callbacks
        callbacks[:] = [callback for callback in callbacks if callback.__name__ != _OUR_MODE]

    def _show_hint(self) -> None:
        """Replace napari's hint, which names keys that mean something else here."""
        strokes = self._layers.strokes
        hint = TOOLS[self.tool].hint if self.tool in TOOLS and strokes.visible else ""
        strokes.help = self._viewer.help = hint

    def _drag(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        tool, is_left, frame = self.tool, event.button == _LEFT, self._navigation.frame
        if viewer.layers.selection.active is not self._layers.strokes:
            return
        if tool not in (*_OUR_TOOLS, "erase") or not (is_left or tool == "click"):
            return
        is_inside = self._navigation.voxel_at(event.position) is not None
        points = [self._navigation.nearest_voxel(event.position)]
        outline = self._grab_outline(points[0]) if tool == "outline" else None
        yield
        while event.type == "mouse_move":
            points.append(self._navigation.nearest_voxel(event.position))
            self._preview(tool, np.array(points), outline)
            yield
        points.append(self._navigation.nearest_voxel(event.position))
        session, value = self._session, self._layers.strokes.selected_label
        ends, has_moved = [points[0], points[-1]], points[0] != points[-1]
        if tool == "calibrate" and has_moved:  # its dialog waits for the mouse's event to end
            return QTimer.singleShot(0, partial(self._calibrate, ends))
        self._guides.gesture = self._guides.ruler = None
        if tool == "click" and is_inside:
            clicked = value if is_left else session.state.background
            self._edit(session.click, clicked, ends[0], frame)
        elif tool == "erase" and (session.state.prompts or session.state.distances):
            self._edit(session.paint, 0, points, self._layers.strokes.brush_size, frame)
        elif tool == "box":
            self._edit(session.draw_box, value, ends, frame)
        elif tool == "lasso":
            self._edit(session.draw_lasso, value, points, frame)
        elif tool == "ruler" and has_moved:
            self._edit(session.measure_distance, ends, frame)
        elif outline and has_moved:
            self._guides.anchor, plane = self._guides.to_slice(ends[1]), self._navigation.plane
            self._edit(session.move_outline, outline.value, ends, frame, plane and plane[0])
        self._guides.draw()

    def _grab_outline(self, voxel: tuple[int, ...]) -> Outline | None:
        """Find the outline under the mouse. Of two that coincide, take the chosen class's."""
        guides, chosen = self._guides, self._layers.strokes.selected_label
        if not (outlines := sorted(guides.list_outlines(), key=lambda o: o.value != chosen)):
            return None
        outline = find_nearest(outlines, point := guides.to_slice(voxel))
        scale = guides.to_slice(self._navigation.scale[-len(voxel) :])
        gap = np.linalg.norm((outline.points[0] - point) * scale) * self._viewer.scene.camera.zoom
        return outline if gap <= _GRAB_DISTANCE else None

    def _preview(self, tool: str, points: np.ndarray, outline: Outline | None) -> None:
        """Draw the gesture so far."""
        guides, ends = self._guides, points[[0, -1]]
        if tool == "ruler":
            guides.ruler = Distance(tuple(map(tuple, ends.tolist())), self._navigation.frame)
        elif tool == "box":
            guides.gesture = trace_prompt(Box((*ends.min(axis=0), *ends.max(axis=0) + 1)))
        elif tool in ("lasso", "calibrate"):
            guides.gesture = points if tool == "lasso" else ends
        elif outline:
            bent = outline.bend(guides.to_slice(ends[1]), guides.slice_shape)[1]
            guides.gesture = guides.from_slice(bent)
        else:
            return
        guides.draw()

    def _calibrate(self, ends: list[tuple[int, ...]]) -> None:
        grid = self._session.image.grid
        now = np.linalg.norm(np.subtract(ends[1], ends[0]) * grid.steps) if grid.spacing else 10
        question = "How long is this line, in millimetres?"
        length, is_given = QInputDialog.getDouble(
            self._parent, "Calibrate", question, float(now), 0.001, 100_000, 3
        )
        self._guides.gesture = None
        self._guides.draw()
        if is_given:
            self._edit(self._session.calibrate, ends, length)


class ToolPage(QWidget):
    """The buttons of the tools that apply, the options of the one in hand, and a hint."""

    def __init__(
        self,
        layers: Layers,
        tools: Tools,
        use_tool: Callable[[str], None],
        grow: Callable[[int], None],
    ) -> None:
        super().__init__()
        self._strokes, self._tools = layers.strokes, tools
        self._buttons = {
            name: button(f"{tool.title} ({tool.key})", tool.hint, partial(use_tool, name))
            for name, tool in TOOLS.items()
        }
        for control in self._buttons.values():
            control.setCheckable(True)
            control.setFixedHeight(24)  # wrapped text beside it would otherwise squeeze it
        self._offered: list[str] = []
        self.brush = QSpinBox(minimum=1, maximum=200, prefix="Width: ")
        self.brush.setToolTip("The brush's width, in voxels. [ and ] change it.")
        self.brush.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.brush.valueChanged.connect(partial(setattr, self._strokes, "brush_size"))
        self._margins = [
            button("Grow (+)", "Move the chosen class's outline out by a pixel", partial(grow, 1)),
            button("Shrink (−)", "Move it in by a pixel", partial(grow, -1)),
        ]
        self.hint = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.hint.setMinimumHeight(self.fontMetrics().lineSpacing())
        self._grid = QGridLayout()
        self._grid.setSpacing(4)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 0)
        layout.addLayout(self._grid)
        layout.addLayout(row(self.brush, *self._margins))
        layout.addWidget(self.hint)
        layout.addStretch()

    def refresh(self, state: State, has_labels: bool) -> None:
        tool = self._tools.tool
        offered = list(filter(self._tools.is_offered, TOOLS))
        if self._offered != offered:
            self._offered = offered
            for name, control in self._buttons.items():
                self._grid.removeWidget(control)
                if name in offered:
                    self._grid.addWidget(control, *divmod(offered.index(name), 3))
                control.setVisible(name in offered)
        for name, control in self._buttons.items():
            control.setChecked(name == tool)
        with QSignalBlocker(self.brush):
            self.brush.setValue(self._strokes.brush_size)
        self.brush.setVisible(tool in ("paint", "erase"))
        for control in self._margins:
            control.setVisible(tool == "outline")
        hints = []
        if tool in MARKING or not has_labels:
            hints.append(_suggest_step(state, has_labels))
        if tool in TOOLS and not (tool in MARKING and has_labels):
            hints.append(TOOLS[tool].hint)
        if tool == "box" and sum(length > 1 for length in state.strokes.shape) == 3:
            hints.append("Draw across it in another plane (O) to give it a depth.")
        self.hint.setText(" ".join(hints))


def _suggest_step(state: State, has_labels: bool) -> str:
    if state.is_empty:
        return "Marked as having no object. Mark one to take that back."
    if state.is_outlining and not has_labels:
        return "Mark the object."
    own = state.abilities.own_classes  # which the preset finds without strokes
    missing = [n for v, n in state.names.items() if v not in state.prompted and own.get(v) != n]
    if missing and not state.is_outlining and (state.prompted or not has_labels):
        return f"Choose a class and paint a little of it. Not painted: {', '.join(missing)}."
    is_tracked = state.strokes.frames > 1 and state.is_outlining
    return "Correct any frame; its neighbours follow." if is_tracked else "Correct what is wrong."
