"""The controls and keys of one open session. They edit it, and show what ``Live`` computes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import napari
from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel, QTabWidget, QToolTip, QVBoxLayout, QWidget

from vqseg.analysis.measure import size_keys
from vqseg.analysis.report.page import heading
from vqseg.analysis.ventricle import Ventricle
from vqseg.viewer.edits import object_class
from vqseg.viewer.live import Live, Snapshot, describe_error
from vqseg.viewer.napari.controls import CurvePlot, Level, button, row
from vqseg.viewer.napari.display import Display
from vqseg.viewer.napari.guides import Guides, describe_length
from vqseg.viewer.napari.layers import OVERLAYS, Layers
from vqseg.viewer.napari.lists import ClassList, CodebookTree
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.napari.tools import ENCLOSING, MARKING, TOOLS, ToolPage, Tools
from vqseg.viewer.session import Session
from vqseg.viewer.suggestions import Suggestion

_BUSY_DELAY = 400  # ms before slow work is announced
_NO_LIMIT = (1 << 24) - 1  # Qt's largest size
_MODES = ("paint", "assign")
_HOW_TO_ASSIGN = (
    "Click the image or a row, then press a class's key; 0 clears. W adds the most similar "
    "prototype, and Shift+W takes it back. A class in brackets is that of the nearest assigned one."
)


class ToolSettings(NamedTuple):
    """The settings that carry over to the next scan's editor."""

    tool: str = "paint"
    brush: int | None = None
    cavity: int = 0  # the class to measure as a ventricle
    overlay: str = ""


class Editor(QWidget):
    """The part of the panel that belongs to one session."""

    edited = Signal()  # the session may have changed
    _progressed = Signal()

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        show_message: Callable[[str, Level], None],
        settings: ToolSettings,
        earlier: Layers | None,
    ) -> None:
        super().__init__()
        self._show_message = show_message
        self._reading: tuple[object, str] = None, ""  # a state, and a note on its reading
        self.viewer, self.session = viewer, session
        self.live = Live(session, self._progressed.emit)
        self.navigation = Navigation(viewer, session)
        self.layers = Layers(viewer, session, self.navigation, self.live.snapshot, earlier)
        self.guides = Guides(session, self.layers, self.navigation, self.live.snapshot)
        self.tools = Tools(
            viewer, session, self.layers, self.guides, self.navigation, self.edit, self
        )
        self._tool = settings.tool if settings.tool in MARKING else "paint"
        self._cavity = settings.cavity
        self.navigation.start()
        self._places: list[Suggestion] | None = None
        self._visits = 0
        self._frame, self._mode = self.navigation.frame, ""
        self._status: tuple[str, Level] | None = None
        self._was_busy = self._is_detached = False
        self._busy_timer = QTimer(self, singleShot=True, interval=_BUSY_DELAY)
        self._busy_timer.timeout.connect(self._show)
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.edit)
        self._build(settings)
        self._progressed.connect(self._show, Qt.ConnectionType.QueuedConnection)
        strokes = self.layers.strokes
        self._links = [
            # napari announces some edits just before it makes them.
            (strokes.events.paint, lambda: self._soon.start()),
            (strokes.events.mode, self._show_tools),
            (strokes.events.brush_size, self._show_tools),
            (strokes.events.selected_label, lambda: self.classes.choose(strokes.selected_label)),
            (viewer.dims.events.order, self.display.refresh),
            (viewer.dims.events.order, self._follow_frame),
            (viewer.dims.events.point, self._follow_frame),
        ]
        for event, slot in self._links:
            event.connect(slot)
        viewer.mouse_drag_callbacks.append(self._click)
        self.edit()

    @property
    def settings(self) -> ToolSettings:
        """The present settings, with the last tool that marks something."""
        overlay = self.display.overlay_name if self.display.overlay_name in OVERLAYS else ""
        return ToolSettings(self._tool, int(self.layers.strokes.brush_size), self._cavity, overlay)

    def detach(self) -> None:
        self._is_detached = True
        self.live.close()
        self.tools.close()
        self.navigation.close()
        for event, slot in self._links:
            event.disconnect(slot)
        self.viewer.mouse_drag_callbacks.remove(self._click)
        self._progressed.disconnect()
        self._busy_timer.stop()
        self._soon.stop()

    def bind_keys(self, more: Mapping[str, Callable[[], Any]]) -> None:
        """Bind the keys, and ``more``, to the session's layers, so that they leave with them."""
        actions: dict[str, Callable[[], Any]] = {
            **{str(key): partial(self.press_key, key) for key in range(10)},
            **{tool.key: partial(self.use_tool, name) for name, tool in TOOLS.items()},
            "C": partial(_choose_next, self.display.channel),
            "O": partial(_choose_next, self.display.plane),
            "S": partial(_choose_next, self.display.overlay),
            "N": self.suggest,
            "A": self.next_reading,
            "W": self.tree.widen,
            "Shift-W": self.tree.narrow,
            "X": partial(self.edit, self.session.mark_empty),
            "Escape": self.tree.clearSelection,
            **dict.fromkeys(("=", "+", "Shift-="), partial(self.grow, 1)),
            "-": partial(self.grow, -1),
            "Control-Z": partial(self.edit, self.session.undo),
            "Control-Shift-Z": partial(self.edit, self.session.redo),
        }
        for layer in self.layers.all:
            for key, action in (actions | dict(more)).items():
                layer.bind_key(key, lambda _, action=action: action(), overwrite=True)

    def edit(self, change: Callable[..., Any] | None = None, *arguments: Any) -> None:
        """Change the session, and start computing its labels."""
        before = self.session.state
        try:
            self.layers.commit()
            if change:
                change(*arguments)
            if self.session.state is not before:
                self._status = None  # so that "Saved" or an earlier refusal gives way
        except Exception as error:
            self._show_message(describe_error(error), "error")
        frame, plane = self.navigation.frame, self.navigation.plane
        cavity = self._cavity if self._is_2d_loop() else 0
        self.live.update(frame, plane, self.display.overlay_name, cavity)
        self._show()
        self.edited.emit()

    def use_tool(self, tool: str) -> None:
        if self.session.state.mode == "paint":
            self._tool = tool if tool in MARKING else self._tool
            self.tools.use(tool)
            self._show_tools()

    def press_key(self, key: int) -> None:
        values = {own: value for value, own in self.session.state.classes.keys.items()}
        self.press_class(values.get(key, key))

    def press_class(self, value: int) -> None:
        """Paint with a class from now on, or give it to the chosen prototypes."""
        self.classes.choose(value)
        if self.session.state.mode == "assign":
            if prototypes := self.tree.prototypes:
                self.edit(self.session.assign, prototypes, value)
                self.layers.highlight(())  # which would hide the outcome
        elif value in self.session.state.names:
            if value == self.session.state.background:  # which has no box, lasso or outline
                self.tools.use("paint" if self._tool in ENCLOSING else self._tool)
            else:
                self.tools.use("outline" if self.tools.tool == "outline" else self._tool)
            self._show_tools()

    def grow(self, voxels: int) -> None:
        """Grow or shrink the chosen class, or the first object's if the background is chosen."""
        if self.tools.is_offered("outline"):
            self.edit(lambda: self.session.grow(self._object(), voxels, self.navigation.frame))

    def next_reading(self) -> None:
        """Show the next object that an ambiguous prompt may mean."""

        def step() -> None:
            number, count = self.session.next_reading()
            self._reading = self.session.state, f"Reading {number} of {count}. A shows the next."

        self.edit(step)

    def suggest(self) -> None:
        """Go to the most uncertain place; asked again, to the next."""
        if self._places is None:
            self.live.suggest()
        else:
            self._visit(self._places)

    def _build(self, settings: ToolSettings) -> None:
        session = self.session
        self.layers.strokes.brush_size = settings.brush or self.layers.strokes.brush_size
        overlay = settings.overlay or _default_overlay(session)
        self.display = Display(session.image, self.layers, self.navigation, overlay)
        self.display.overlay.currentIndexChanged.connect(lambda: self.edit())
        self.classes = ClassList(session, self.edit)
        self.classes.itemSelectionChanged.connect(self._show_tools)
        self.classes.itemClicked.connect(lambda: self.press_class(self.classes.value))
        self.paint = ToolPage(self.layers, self.tools, self.use_tool, self.grow)
        self.display.preset.textActivated.connect(self._use_preset)
        self.curve = CurvePlot(session.image.frames, self.navigation.go_to_frame)
        self.ventricle = QCheckBox("Left ventricle")
        self.ventricle.setChecked(bool(self._cavity))
        self.ventricle.setToolTip(
            "Measure the chosen class in an apical view, by the method of discs"
        )
        self.ventricle.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.ventricle.toggled.connect(lambda is_on: self.edit(self._choose_cavity, is_on))
        self.figures = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.where_next = button("Where next? (N)", "Go to the most uncertain place", self.suggest)
        self.tree = CodebookTree()
        self.tree.itemSelectionChanged.connect(self._show_choice)
        self._assign_page = QWidget()
        assign = QVBoxLayout(self._assign_page)
        assign.setContentsMargins(2, 4, 2, 2)
        assign.addWidget(QLabel(_HOW_TO_ASSIGN, wordWrap=True))
        assign.addWidget(self.tree)
        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.setStyleSheet("QTabWidget::pane { border: 0 }")
        self.tabs.addTab(self.paint, "Paint")
        self.tabs.addTab(self._assign_page, "Assign")
        self.tabs.currentChanged.connect(lambda tab: self.edit(session.use, None, _MODES[tab]))
        edits = row(
            button("Add class", "Add a class", self._add_class),
            button("Remove", "Remove the chosen class and its strokes", self._remove_class),
            button("Clear", "Remove all strokes and prompts", partial(self.edit, session.clear)),
            button("Undo", "Ctrl+Z", partial(self.edit, session.undo)),
            button("Redo", "Ctrl+Shift+Z", partial(self.edit, session.redo)),
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.display)
        layout.addWidget(self.classes)
        layout.addLayout(edits)
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.curve)
        layout.addWidget(self.figures)
        keys = button("Keys", "List the keys that apply to this scan", self._show_keys)
        layout.addLayout(row(self.ventricle, self.where_next, keys))

    def _show(self) -> None:
        if self._is_detached:  # its layers may be another scan's by now
            return
        snapshot, state = self.live.snapshot, self.session.state
        self.display.offer_maps(snapshot.maps)
        self.layers.show(snapshot)
        self.guides.draw(snapshot)
        self.classes.show_classes(snapshot.measurements)
        if snapshot.codebook:
            self.tree.show_codebook(snapshot.codebook, state)
        if state.mode != self._mode:
            self._mode = state.mode
            self.tree.clearSelection()
            self.tools.use(self._tool if state.mode == "paint" else None)
        self._show_curve(snapshot)
        self._show_figures(snapshot)
        self._show_tools()
        self._show_status(snapshot)
        if snapshot.places is not self._places:
            self._places, self._visits = snapshot.places, 0
            self.layers.mark(None)
            if snapshot.places is not None:
                self._visit(snapshot.places)

    def _show_curve(self, snapshot: Snapshot) -> None:
        """Plot a cine loop's areas, or its ventricle's volume."""
        state, view = self.session.state, snapshot.apical_view
        is_loop = state.strokes.frames > 1 and state.abilities.labels_each_frame
        has_curve = is_loop and state.mode == "paint"
        self.curve.setVisible(has_curve)
        self.ventricle.setVisible(self._is_2d_loop())
        if has_curve:
            title, curves = heading(size_keys(self.session.image.grid)[0]), snapshot.areas or {}
            if view:
                title = "Volume (ml)" if view.calibrated else "Volume (px³)"
                curves = {view.value: view.volumes}
            colours = snapshot.labels.colours
            self.curve.show_curves(curves, colours, title, state.key_frames, self._frame)

    def _show_figures(self, snapshot: Snapshot) -> None:
        """List the ventricle's medians, and the distances on this frame."""
        grid, distances = self.session.image.grid, self.session.state.distances
        lengths = [describe_length(line, grid) for line in distances if line.frame == self._frame]
        lines = [] if isinstance(snapshot.beats, str) else [_summarise_beats(snapshot.beats)]
        if lengths:
            lines.append(f"Distances: {', '.join(lengths)}")
        self.figures.setText("\n".join(lines))
        self.figures.setVisible(bool(lines))

    def _is_2d_loop(self) -> bool:
        state, ndim = self.session.state, self.session.image.grid.squeezed().ndim
        is_outlining = state.is_outlining and state.mode == "paint"
        return is_outlining and state.strokes.frames > 1 and ndim == 2

    def _object(self) -> int:
        return object_class(self.session.state, self.classes.value)

    def _choose_cavity(self, is_on: bool) -> None:
        self._cavity = self._object() if is_on else 0

    def _show_keys(self) -> None:
        state, display = self.session.state, self.display
        keys = {
            "Wheel: zoom. Space and drag: move": True,
            "1 to 9: choose a class": True,
            "S: next overlay": True,
            "C: next channel": display.channel.isVisible(),
            "O: next plane": display.plane.isVisible(),
            "← and →, or Ctrl and wheel: next slice or frame": self.viewer.dims.ndim > 2,
            "[ and ]: the brush's width": True,
            "A: another reading of the prompt": state.is_outlining,
            "+ and −: grow and shrink the outline": state.is_outlining,
            "X: no object": state.abilities.finds_objects,
            "Ctrl+Z, Ctrl+Shift+Z: undo, redo": True,
        }
        QToolTip.showText(QCursor.pos(), "\n".join(key for key in keys if keys[key]))

    def _show_choice(self) -> None:
        self.layers.highlight(chosen := self.tree.prototypes)
        if chosen and (codebook := self.live.snapshot.codebook):
            share = sum(codebook.branches(prototype)[0].share for prototype in chosen)
            self._show_message(f"{len(chosen)} chosen, with {share:.1%} of the voxels.", "note")

    def _show_status(self, snapshot: Snapshot) -> None:
        """Show errors, progress, alarms and notes. Announcing quick work would only flicker."""
        if snapshot.busy and not self._was_busy:
            self._busy_timer.start()
        self._was_busy = bool(snapshot.busy)
        if snapshot.busy and self._busy_timer.isActive():
            return
        status = self._describe_status(snapshot)
        if status != self._status:  # leave other messages standing
            self._status = status
            self._show_message(*status)

    def _describe_status(self, snapshot: Snapshot) -> tuple[str, Level]:
        if snapshot.error:
            return snapshot.error, "error"
        if snapshot.busy:
            return f"{snapshot.busy}…", "note"
        notes = [*(f"{alarm}." for alarm in snapshot.alarms), *self.session.notes, *snapshot.notes]
        state, reading_note = self._reading
        if state is self.session.state:
            notes.append(reading_note)
        if not isinstance(snapshot.beats, str):
            notes += snapshot.beats.notes
        elif snapshot.beats:  # why there are none
            notes.append(snapshot.beats)
        return " ".join(dict.fromkeys(notes)), "alarm" if snapshot.alarms else "note"

    def _show_tools(self) -> None:
        state = self.session.state
        has_labels = self.session.engine.can_label(state)
        self.paint.refresh(state, has_labels)
        self.where_next.setEnabled(has_labels)
        self.display.preset.setCurrentText(state.preset)
        can_assign = not state.is_outlining or state.mode == "assign" or bool(state.assignment)
        self.tabs.tabBar().setVisible(can_assign)
        self._assign_page.setMaximumHeight(_NO_LIMIT if can_assign else 0)
        if self.classes.currentItem():
            self.layers.strokes.selected_label = self.classes.value
        with QSignalBlocker(self.tabs):
            self.tabs.setCurrentIndex(_MODES.index(self.session.state.mode))

    def _use_preset(self, preset: str) -> None:
        self.edit(self.session.use, preset)
        self.display.overlay.setCurrentText(_default_overlay(self.session).title())
        self.use_tool(self._tool)

    def _follow_frame(self) -> None:
        self.guides.draw()
        if self.navigation.frame != self._frame:
            self._frame = self.navigation.frame
            self.edit()

    def _add_class(self) -> None:
        before = self.session.state.names
        self.edit(self.session.add_class)
        for value in self.session.state.names.keys() - before:
            self.press_class(value)
            self.classes.start_renaming()

    def _remove_class(self) -> None:
        self.edit(self.session.remove_class, self.classes.value)

    def _click(self, viewer: napari.Viewer, event: Any) -> Any:
        """Choose the prototype of the voxel under a click that is no drag."""
        start, voxel = event.pos, self.navigation.voxel_at(event.position)
        yield
        while event.type == "mouse_move":
            yield
        codebook = self.live.snapshot.codebook
        if codebook and self._mode == "assign" and abs(event.pos - start).max() < 4:
            self.tree.choose(int(codebook.winners[voxel]) if voxel else 0)
            self.layers.highlight(self.tree.prototypes)

    def _visit(self, places: list[Suggestion]) -> None:
        if not places:
            return self._show_message("No place is uncertain.", "note")
        _, frame, voxel = places[self._visits % len(places)]
        self._visits += 1
        frame = frame if self.live.snapshot.labels.frames > 1 else self._frame
        place = self.navigation.go_to(frame, voxel)
        self.layers.mark(place)
        self.navigation.bring_into_view(place)
        self._show_message("Mark what lies in the ring. N goes on to the next place.", "note")


def _summarise_beats(beats: Ventricle) -> str:
    medians = beats.medians
    text = f"EF {medians['ejection_fraction']:.0%}, strain {medians['longitudinal_strain']:.0%}"
    if "edv_ml" in medians:
        text += f", EDV {medians['edv_ml']:.0f} ml, ESV {medians['esv_ml']:.0f} ml"
    return f"{text} (median of {len(beats)})" if len(beats) > 1 else text


def _default_overlay(session: Session) -> str:
    return "outlines" if session.state.is_outlining else "filled"


def _choose_next(box: QComboBox) -> None:
    if not box.isHidden():
        box.setCurrentIndex((box.currentIndex() + 1) % box.count())
