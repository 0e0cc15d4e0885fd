"""The mouse tools, with their buttons: napari's brush and eraser, and ours."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import napari
import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QInputDialog, QLabel, QSpinBox, QVBoxLayout, QWidget

from vqseg import presets
from vqseg.core.prompts import Box
from vqseg.viewer.edits import trace_prompt
from vqseg.viewer.napari.controls import button, choice, row
from vqseg.viewer.napari.layers import GUIDE_COLOUR, Layers
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.session import Session
from vqseg.viewer.state import State


class Tool(NamedTuple):
    title: str
    key: str
    hint: str
    needs: str = "scribbles"  # the kind of prompt that the preset has to take


TOOLS = {
    "click": Tool("Click", "K", "Click the object; right-click background.", "points"),
    "box": Tool("Box", "B", "Drag a box that just holds the object.", "boxes"),
    "lasso": Tool("Lasso", "L", "Draw a loose line around the object.", "polygons"),
    "paint": Tool("Brush", "P", "Paint the chosen class. [ and ] change the width."),
    "erase": Tool("Erase", "E", "Rub out strokes and prompts. [ and ] change the width."),
    "ruler": Tool("Calibrate", "M", "Drag along a known length, such as the depth scale."),
    "pan_zoom": Tool("Move", "Z", "Drag the image. With any tool, hold Space to do so."),
}
ENCLOSING = ("box", "lasso")
_OURS = ("click", *ENCLOSING, "ruler")
_HOST = "pick"  # napari's mode while one of ours is in hand: a cross, and no panning
_LEFT = 1
_KEYS = (
    "Wheel: zoom. Space and drag: move.\n"
    "← and →, or Ctrl and wheel: next slice or frame.\n"
    "1 to 9: class. S: overlay. C: channel. O: plane."
)


class Tools:
    """Turns mouse gestures into edits. ``edit(method, *arguments)`` changes the session."""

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
        return self._ours if mode == _HOST else mode

    def is_offered(self, tool: str) -> bool:
        return TOOLS[tool].needs in self._session.state.abilities.prompts

    def use(self, tool: str | None) -> None:
        """Take up one of ``TOOLS``; None hides the strokes."""
        tool = tool if tool is None or self.is_offered(tool) else "paint"
        self._ours = tool if tool in _OURS else self._ours
        self._layers.use_mode(_HOST if tool in _OURS else tool, tool in _OURS)
        self._show_hint()

    def _disable_picking(self) -> None:
        """Remove the host mode's own callback, which would change the class."""
        callbacks = self._layers.strokes.mouse_drag_callbacks
        callbacks[:] = [callback for callback in callbacks if callback.__name__ != _HOST]

    def _show_hint(self) -> None:
        """Replace napari's hint, which names keys that mean something else here."""
        strokes = self._layers.strokes
        hint = TOOLS[self.tool].hint if self.tool in TOOLS and strokes.visible else ""
        strokes.help = self._viewer.help = hint

    def _drag(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        tool, is_left, frame = self.tool, event.button == _LEFT, self._navigation.frame
        if (
            tool not in (*_OURS, "erase")
            or viewer.layers.selection.active is not self._layers.strokes
        ):
            return
        is_inside = self._navigation.voxel_at(event.position) is not None
        points = [self._navigation.nearest_voxel(event.position)]
        yield
        while event.type == "mouse_move":
            points.append(self._navigation.nearest_voxel(event.position))
            if tool not in ("click", "erase") and is_left:
                line = np.array(points if tool == "lasso" else [points[0], points[-1]])
                if tool == "box":
                    line = trace_prompt(Box((*line.min(axis=0), *line.max(axis=0) + 1)))
                self._layers.draw_guides([(line, GUIDE_COLOUR)])
            yield
        points.append(self._navigation.nearest_voxel(event.position))
        session, value = self._session, self._layers.strokes.selected_label
        if tool == "click" and is_inside:
            self._edit(
                session.click, value if is_left else session.state.background, points[0], frame
            )
        elif tool == "erase" and session.state.prompts:  # napari erases only the strokes
            self._edit(session.paint, 0, points, self._layers.strokes.brush_size, frame)
        elif tool == "ruler" and is_left and points[0] != points[-1]:
            # The dialog waits for the mouse's event to end.
            return QTimer.singleShot(0, partial(self._calibrate, [points[0], points[-1]]))
        elif tool == "box" and is_left:
            self._edit(session.draw_box, value, [points[0], points[-1]], frame)
        elif tool == "lasso" and is_left:
            self._edit(session.draw_lasso, value, points, frame)
        self._layers.draw_guides([])

    def _calibrate(self, ends: list[tuple[int, ...]]) -> None:
        grid = self._session.image.grid
        now = np.linalg.norm(np.subtract(ends[1], ends[0]) * grid.steps) if grid.spacing else 10
        question = "How long is this line, in millimetres?"
        length, is_given = QInputDialog.getDouble(
            self._parent, "Calibrate", question, float(now), 0.001, 100_000, 3
        )
        self._layers.draw_guides([])
        if is_given:
            self._edit(self._session.calibrate, ends, length)


class ToolPage(QWidget):
    """The tools' buttons, the brush's width, the preset, and a hint on what to do next."""

    def __init__(
        self,
        layers: Layers,
        tools: Tools,
        use_tool: Callable[[str], None],
        use_preset: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._strokes, self._tools = layers.strokes, tools
        self._buttons = {
            name: button(f"{tool.title} ({tool.key})", tool.hint, partial(use_tool, name))
            for name, tool in TOOLS.items()
        }
        for control in self._buttons.values():
            control.setCheckable(True)
        self.brush = QSpinBox(minimum=1, maximum=200)
        self.brush.setToolTip("The brush's width, in voxels")
        self.brush.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.brush.valueChanged.connect(partial(setattr, self._strokes, "brush_size"))
        self.preset = choice(presets.NAMES, "What learns from the strokes")
        self.preset.textActivated.connect(use_preset)
        self.hint = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        keys = QLabel(_KEYS)
        keys.setStyleSheet("color: #9aa0a8")
        click, box, lasso, paint, erase, ruler, move = self._buttons.values()
        layout = QVBoxLayout(self)
        layout.addLayout(row(click, box, lasso))
        layout.addLayout(row(paint, erase, self.brush))
        layout.addLayout(row(move, ruler, self.preset))
        layout.addWidget(self.hint)
        layout.addStretch()
        layout.addWidget(keys)

    def refresh(self, state: State, has_labels: bool) -> None:
        for name, control in self._buttons.items():
            control.setChecked(self._tools.tool == name)
            control.setEnabled(self._tools.is_offered(name))
        with QSignalBlocker(self.brush):
            self.brush.setValue(self._strokes.brush_size)
        self.preset.setCurrentText(state.preset)
        tool = TOOLS.get(self._tools.tool)
        how = f"\n{tool.hint}" if tool else ""
        self.hint.setText(_suggest_step(state, has_labels) + how)


def _suggest_step(state: State, has_labels: bool) -> str:
    if state.is_empty:
        return "Marked as having no object. Mark one to take that back."
    if state.is_outlining and not has_labels:
        return "Mark the object, with any tool."
    missing = [name for value, name in state.names.items() if value not in state.prompted]
    if missing and not state.is_outlining and (state.prompted or not has_labels):
        return f"Choose a class and paint a little of it. Not painted: {', '.join(missing)}."
    hint = "Correct what is wrong."
    if state.strokes.frames > 1 and state.is_outlining:
        hint += " Frames on both sides follow."
    return hint
