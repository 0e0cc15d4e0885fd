"""The controls of one open session. They edit it, and show what ``Live`` makes of that."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import napari
from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtWidgets import QLabel, QTabWidget, QVBoxLayout, QWidget

from vqseg.analysis.measure import size_keys
from vqseg.analysis.report.page import heading
from vqseg.viewer.advice import Suggestion
from vqseg.viewer.live import Live, Shown, explained
from vqseg.viewer.napari.class_list import ClassList
from vqseg.viewer.napari.codebook_tree import CodebookTree
from vqseg.viewer.napari.controls import button, row
from vqseg.viewer.napari.curve import AreaCurve
from vqseg.viewer.napari.layers import Layers
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.napari.pages import Display, PaintPage
from vqseg.viewer.napari.tools import ENCLOSING, TOOLS, Tools
from vqseg.viewer.session import Session
from vqseg.viewer.state import class_keys

Say = Callable[[str, bool], None]  # a message, and whether it is an error

_PATIENCE = 400  # ms
_MODES = ("paint", "assign")
_HOW_TO_ASSIGN = (
    "Click the image or a row, then press a class's key; 0 clears. W adds the most similar "
    "prototype, and Shift+W takes it back. A class in brackets is that of the nearest assigned one."
)


class Habits(NamedTuple):
    """What carries over to the next scan's editor."""

    tool: str = "paint"
    brush: int | None = None
    overlay: str = ""


class Editor(QWidget):
    edited = Signal()  # the session may have changed
    _progressed = Signal()

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        say: Say,
        habits: Habits,
        earlier: Layers | None,
    ) -> None:
        super().__init__()
        self._say = say
        self.viewer, self.session = viewer, session
        self.live = Live(session, self._progressed.emit)
        self.navigation = Navigation(viewer, session)
        self.layers = Layers(viewer, session, self.navigation, self.live.shown, earlier)
        self.tools = Tools(viewer, session, self.layers, self.navigation, self.edit, self)
        self._tool = habits.tool if habits.tool in TOOLS else "paint"
        self.navigation.start()
        self._places: list[Suggestion] | None = None
        self._visits = 0
        self._frame, self._mode = self.navigation.frame, ""
        self._said: tuple[str, bool] | None = None
        self._was_busy = self._is_shut = False
        self._patience = QTimer(self, singleShot=True, interval=_PATIENCE)
        self._patience.timeout.connect(self._show)
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.edit)
        self._build(habits)
        self._progressed.connect(self._show, Qt.ConnectionType.QueuedConnection)
        strokes = self.layers.strokes
        self._links = [
            # napari announces some edits just before it makes them.
            (strokes.events.paint, lambda: self._soon.start()),
            (strokes.events.mode, self._show_tools),
            (strokes.events.brush_size, self._show_tools),
            (strokes.events.selected_label, lambda: self.classes.choose(strokes.selected_label)),
            (viewer.dims.events.order, self.display.refresh),
            (viewer.dims.events.point, self._follow_frame),
        ]
        for event, slot in self._links:
            event.connect(slot)
        viewer.mouse_drag_callbacks.append(self._click)
        self.edit()

    @property
    def habits(self) -> Habits:
        """The next scan starts with a tool that marks something."""
        tool = "paint" if self._tool == "erase" else self._tool
        return Habits(tool, int(self.layers.strokes.brush_size), self.display.overlay.currentText())

    def shut(self) -> None:
        self._is_shut = True
        self.live.close()
        self.tools.close()
        self.navigation.close()
        for event, slot in self._links:
            event.disconnect(slot)
        self.viewer.mouse_drag_callbacks.remove(self._click)
        self._progressed.disconnect()
        self._patience.stop()
        self._soon.stop()

    def edit(self, change: Callable[..., Any] | None = None, *arguments: Any) -> None:
        """Change the session, and set the labels on their way."""
        before = self.session.state
        try:
            self.layers.commit()
            if change:
                change(*arguments)
            if self.session.state is not before:
                self._said = None  # so that "Saved" or an earlier refusal gives way
        except Exception as error:
            self._say(explained(error), True)
        where = self.navigation
        self.live.update(
            where.frame, where.plane, self.display.overlay.currentText() == "Uncertainty"
        )
        self._show()
        self.edited.emit()

    def use_tool(self, tool: str) -> None:
        if self.session.state.mode == "paint":
            self._tool = self._tool if tool in ("pan_zoom", "ruler") else tool
            self.tools.use(tool)
            self._show_tools()

    def press_key(self, key: int) -> None:
        values = {own: value for value, own in class_keys(self.session.state.names).items()}
        self.press_class(values.get(key, key))

    def press_class(self, value: int) -> None:
        """A class's key: paint with it from now on, or give it to the chosen prototypes."""
        self.classes.choose(value)
        if self.session.state.mode == "assign":
            if prototypes := self.tree.prototypes:
                self.edit(self.session.assign, prototypes, value)
                self.layers.light_up(())  # which would hide the outcome
        elif value in self.session.state.names:
            is_rest = value == self.session.state.background and self._tool in ENCLOSING
            self.tools.use("paint" if is_rest or self._tool == "erase" else self._tool)
            self._show_tools()

    def suggest(self) -> None:
        """Go to the most doubtful place; asked again, to the next."""
        if self._places is None:
            self.live.suggest()
        else:
            self._visit(self._places)

    def _build(self, habits: Habits) -> None:
        session = self.session
        self.layers.strokes.brush_size = habits.brush or self.layers.strokes.brush_size
        overlay = habits.overlay or _usual_overlay(session)
        self.display = Display(session.image, self.layers, self.navigation, overlay)
        self.display.overlay.currentIndexChanged.connect(lambda: self.edit())
        self.classes = ClassList(session, self.edit)
        self.classes.itemSelectionChanged.connect(self._show_tools)
        self.classes.itemClicked.connect(lambda: self.press_class(self.classes.value))
        self.paint = PaintPage(self.layers, self.tools, self.use_tool, self._use_preset)
        self.curve = AreaCurve(session.image.frames, self.navigation.go_to_frame)
        self.tree = CodebookTree()
        self.tree.itemSelectionChanged.connect(self._show_choice)
        assign = QVBoxLayout(page := QWidget())
        assign.setContentsMargins(2, 4, 2, 2)
        assign.addWidget(QLabel(_HOW_TO_ASSIGN, wordWrap=True))
        assign.addWidget(self.tree)
        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.addTab(self.paint, "Paint")
        self.tabs.addTab(page, "Assign")
        self.tabs.currentChanged.connect(lambda tab: self.edit(session.use, None, _MODES[tab]))
        edits = row(
            button("Add class", "Add a class", self._add_class),
            button("Remove", "Remove the chosen class and its strokes", self._remove_class),
            button("Clear", "Remove all strokes and the box", partial(self.edit, session.clear)),
            button("Undo", "Ctrl+Z", partial(self.edit, session.undo)),
            button("Redo", "Ctrl+Shift+Z", partial(self.edit, session.redo)),
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.display)
        layout.addWidget(self.classes)
        layout.addLayout(edits)
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.curve)
        layout.addWidget(button("Where next? (N)", "Go to the most doubtful place", self.suggest))

    def _show(self) -> None:
        if self._is_shut:  # its layers may be another scan's by now
            return
        shown, state = self.live.shown, self.session.state
        self.layers.show(shown)
        self.classes.show_classes(shown.measurements)
        if shown.codebook:
            self.tree.show_codebook(shown.codebook, state)
        if state.mode != self._mode:
            self._mode = state.mode
            self.tree.clearSelection()
            self.tools.use(self._tool if state.mode == "paint" else None)
        self._show_curve(shown)
        self._show_tools()
        self._show_message(shown)
        if shown.places is not self._places:
            self._places, self._visits = shown.places, 0
            self.layers.mark(None)
            if shown.places is not None:
                self._visit(shown.places)

    def _show_curve(self, shown: Shown) -> None:
        state = self.session.state
        is_loop = state.strokes.frames > 1 and state.mode == "paint"
        self.curve.setVisible(is_loop := is_loop and state.abilities.labels_each_frame)
        if is_loop:
            title = heading(size_keys(self.session.image.grid)[0])
            areas, colours = shown.areas or {}, self.layers.colours
            self.curve.show_areas(areas, colours, title, state.key_frames, self._frame)

    def _show_choice(self) -> None:
        self.layers.light_up(chosen := self.tree.prototypes)
        if chosen and (codebook := self.live.shown.codebook):
            share = sum(codebook.branches(prototype)[0].share for prototype in chosen)
            self._say(f"{len(chosen)} chosen, with {share:.1%} of the voxels.", False)

    def _show_message(self, shown: Shown) -> None:
        """Quick work goes unannounced: the words would flicker, and repainting delays it."""
        if shown.busy and not self._was_busy:
            self._patience.start()
        self._was_busy = bool(shown.busy)
        if shown.busy and self._patience.isActive():
            return
        notes = " ".join(dict.fromkeys(self.session.notes + shown.notes))
        said = shown.error or (shown.busy and f"{shown.busy}…") or notes, bool(shown.error)
        if said != self._said:  # leave other messages standing
            self._said = said
            self._say(*said)

    def _show_tools(self) -> None:
        state = self.session.state
        self.paint.refresh(state, self.session.engine.can_label(state))
        if self.classes.currentItem():
            self.layers.strokes.selected_label = self.classes.value
        with QSignalBlocker(self.tabs):
            self.tabs.setCurrentIndex(_MODES.index(self.session.state.mode))

    def _use_preset(self, preset: str) -> None:
        self.edit(self.session.use, preset)
        self.display.overlay.setCurrentText(_usual_overlay(self.session))
        self.use_tool(self._tool)

    def _follow_frame(self) -> None:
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
        """A click that is no drag chooses the prototype of the voxel under it."""
        start, voxel = event.pos, self.navigation.voxel_at(event.position)
        yield
        while event.type == "mouse_move":
            yield
        codebook = self.live.shown.codebook
        if codebook and self._mode == "assign" and abs(event.pos - start).max() < 4:
            self.tree.choose(int(codebook.winners[voxel]) if voxel else 0)
            self.layers.light_up(self.tree.prototypes)

    def _visit(self, places: list[Suggestion]) -> None:
        if not places:
            return self._say("No place is in doubt.", False)
        _, frame, voxel = places[self._visits % len(places)]
        self._visits += 1
        frame = frame if self.live.shown.labels.frames > 1 else self._frame
        place = self.navigation.go_to(frame, voxel)
        self.layers.mark(place)
        self.navigation.bring_into_view(place)
        self._say("Mark what lies in the ring. N goes on to the next place.", False)


def _usual_overlay(session: Session) -> str:
    return "Outlines" if session.state.abilities.takes_box else "Filled"
