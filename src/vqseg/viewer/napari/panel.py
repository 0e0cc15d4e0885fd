"""The plugin's widget: opening, saving and messages, around the editor of one session."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, cast

import napari
from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QApplication,
    QLabel,
    QMainWindow,
    QMenu,
    QMessageBox,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from vqseg.io.write import default_extension
from vqseg.presets.models import load_model
from vqseg.viewer.live import explained
from vqseg.viewer.napari import choosing, keys
from vqseg.viewer.napari.case_list import CaseList
from vqseg.viewer.napari.controls import Message, button, row
from vqseg.viewer.napari.editor import Editor, Habits
from vqseg.viewer.napari.layers import Layers
from vqseg.viewer.opening import Work
from vqseg.viewer.project import EXTENSION
from vqseg.viewer.rescue import Rescue, left_behind
from vqseg.viewer.session import Session
from vqseg.viewer.worklist import Worklist

Answer = QMessageBox.StandardButton


class Panel(QWidget):
    """``cases`` is there while a worklist is open. ``is_waiting`` holds while a scan is read."""

    _finished = Signal(object, object)  # a future, and what to call with its result

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which layers do not compare as themselves.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.editor: Editor | None = None
        self.cases: CaseList | None = None
        self.rescue = Rescue()
        self._waits = 0
        self._window: QMainWindow | None = None
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.message = Message(lines=3)
        self.say = self.message.say
        self.model = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.open_button = _menu_button(
            "Open",
            {
                "Scan, project or table…": partial(self._open_chosen, choosing.files),
                "Folder…": partial(self._open_chosen, choosing.folder),
                "The selected layers": partial(self._open_chosen, choosing.selected_layers),
                "Strokes for this scan…": self._open_strokes,
                "A model…": self._open_model,
                "No model": lambda: self._change(Session.with_model, None),
                "A mask for this scan…": self._open_mask,
            },
        )
        self.save_button = button("Save project", "Strokes, classes and labels (Ctrl+S)", self.save)
        exports = {f"{what.title()}…": partial(self.export, what) for what in _EXPORTS}
        self.export_button = _menu_button(
            "Export", exports | {"Project as…": partial(self.save, anew=True)}
        )
        self._layout = QVBoxLayout(self)
        self._layout.addLayout(row(self.open_button, self.save_button, self.export_button))
        self._layout.addWidget(self.model)
        self._layout.addWidget(self.message, 1, Qt.AlignmentFlag.AlignTop)
        self.setMinimumWidth(400)
        self._enable()
        self.say("Open a scan, or a folder of scans. Several files are the channels of one scan.")

    @property
    def is_waiting(self) -> bool:
        return self._waits > 0

    def show_work(self, work: Work) -> None:
        """In place of whatever is open, without asking; see ``may_close``."""
        habits = self._habits_for(work.session if isinstance(work, Worklist) else work)
        self.close_work()
        if isinstance(work, Session):
            if copy := left_behind(work):
                work.notes += (f"An earlier window left unsaved work in {copy.name}.",)
            return self.show_session(work, habits)
        self.cases = CaseList(self, work)
        self._main_window().addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, self.cases)
        self.cases.show()
        QApplication.processEvents()  # so that the scan is fitted to the narrower canvas
        self.show_session(work.session, Habits(work.record.tool, work.record.brush))
        self.cases.propose()

    def show_session(self, session: Session, habits: Habits | None = None) -> None:
        """The next scan of the same work."""
        habits = habits or self._habits_for(session)
        earlier = self._close_editor()
        self.say("")
        self.editor = Editor(self.viewer, session, self.say, habits, earlier)
        self.editor.edited.connect(self.autosave)
        self.editor.paint.preset.setEnabled(not self.cases and "model" not in session.sources)
        keys.bind(self.editor, self.save, self.cases)
        self._layout.insertWidget(2, self.editor, 1000)
        self._enable()
        self.autosave()

    def later(self, job: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Read in the background. The present session stays if that fails."""
        worker = ThreadPoolExecutor(1)
        self.when_done(worker.submit(job), then)
        worker.shutdown(wait=False)

    def when_done(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self._waits += 1
        future.add_done_callback(lambda _: self._finished.emit(future, then))

    def autosave(self) -> bool:
        """After each edit: in the worklist, or else in a copy. Whether that went well."""
        if not self.editor:
            return True
        self.editor.layers.commit()
        try:
            if not self.cases:
                self.rescue.update(self.editor.session)
                return True
            self.cases.worklist.save()
            self.cases.worklist.remember_tool(*self.editor.habits[:2])
            self.cases.refresh_open_case()
        except Exception as error:
            self.say(f"Your work is not being saved automatically. {explained(error)}", True)
            return False
        return True

    def save(self, anew: bool = False) -> bool:
        """Whether the project was written."""
        if not self.editor:
            return False
        if self.cases and not anew:
            self.say("Every edit is saved as you make it.")
            return self.autosave()
        session = self.editor.session
        self.editor.layers.commit()
        path, notes = session.path, len(session.notes)
        if anew or not path:
            path = choosing.output(self, session, "project", EXTENSION)
        try:
            if path:
                session.save(path)
                self.say(" ".join([f"Saved {path.name}.", *session.notes[notes:]]))
                self.autosave()
        except Exception as error:
            self.say(explained(error), True)
            return False
        return bool(path)

    def export(self, what: str) -> None:
        if not self.editor:
            return
        write, extension = _EXPORTS[what]
        session = self.editor.session
        if path := choosing.output(
            self, session, what, extension or default_extension(session.image)
        ):
            self.say(f"Writing {path.name}…")
            job = self.editor.live.run(lambda session: write(session, path))
            box = session.state.box if what == "strokes" else None
            rest = f" The box is --box {','.join(map(str, box.bounds))}." if box else ""
            self.when_done(job, lambda _: self.say(f"Wrote {path.name}.{rest}"))

    def may_close(self, can_cancel: bool = True) -> bool:
        """Ask about unsaved work. Where closing cannot be stopped, ask until there is an answer."""
        if self.autosave() and self.cases:
            return True
        answers = Answer.Save | Answer.Discard | (Answer.Cancel if can_cancel else Answer.NoButton)
        while self.editor and self.editor.session.unsaved:
            question = "Your strokes, classes or assignments have changed. Save the project?"
            answer = QMessageBox.question(self._window, "vqseg", question, answers, Answer.Save)
            if answer == Answer.Discard or (answer == Answer.Save and self.save()):
                break
            if can_cancel:
                return False
        return True

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show and self._window is None:
            self._main_window()
        elif event.type() == QEvent.Type.ParentChange and self._window and not self.parent():
            self.may_close(can_cancel=False)  # napari has closed the dock
            self.close_work()
            self._window.removeEventFilter(self)
        return super().event(event)

    def eventFilter(self, window: QObject, event: Any) -> bool:
        """The main window's closing, and Ctrl+S, which would otherwise save a layer."""
        if event.type() == QEvent.Type.Close and self.editor:
            event.ignore()
            if not self.may_close():
                return True
            self.close_work()
        is_shortcut = self.editor and event.type() == QEvent.Type.ShortcutOverride
        if is_shortcut and event.matches(QKeySequence.StandardKey.Save):
            event.accept()  # so it arrives as a key
            return True
        return False

    def close_work(self) -> None:
        """Without asking; see ``may_close``."""
        if cases := self.cases:
            self.cases = None
            cases.shut()
            self._main_window().removeDockWidget(cases)
            cases.deleteLater()
        if layers := self._close_editor():
            layers.remove()
        self.rescue.discard()
        self._enable()

    def _close_editor(self) -> Layers | None:
        """Its layers stay in napari."""
        if (editor := self.editor) is None:
            return None
        self.editor = None
        editor.shut()
        editor.hide()
        self._layout.removeWidget(editor)
        editor.deleteLater()
        return editor.layers

    def _main_window(self) -> QMainWindow:
        """Whose closing is watched from the first call on."""
        if self._window is None:
            window = self.window()
            self._window = cast(QMainWindow, window.parentWidget() or window)  # of a floating dock
            self._window.installEventFilter(self)
        return self._window

    def _habits_for(self, session: Session) -> Habits:
        editor = self.editor
        is_alike = editor and editor.session.state.preset == session.state.preset
        return editor.habits if editor and is_alike else Habits()

    def _enable(self) -> None:
        session = self.editor.session if self.editor else None
        is_alone, source = (
            bool(session and not self.cases),
            session and session.sources.get("model"),
        )
        self.save_button.setEnabled(is_alone)
        self.export_button.setEnabled(bool(session))
        states = (bool(session), bool(session), is_alone and bool(source), is_alone)
        for action, state in zip(self.open_button.menu().actions()[-4:], states, strict=True):
            action.setEnabled(state)
        name = next((path.name for path in source.paths), "given") if source else "none"
        case = f"Case: {self.cases.worklist.current}.  " if self.cases else ""
        self.model.setText(f"{case}Model: {name}" if session else "")

    def _open_chosen(self, choose: Callable[[Any], choosing.Opener | None]) -> None:
        """A new scan takes the classes and the model of the one before."""

        earlier = self.editor.session if self.editor else None

        def read(opener: choosing.Opener) -> Work:
            work = opener()
            if earlier and isinstance(work, Session) and work.path is None:
                return work.following(earlier)
            return work

        try:
            if self.may_close() and (opener := choose(self)):
                self._open(partial(read, opener), self.show_work)
        except Exception as error:
            self.say(explained(error), True)

    def _open(self, job: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self.say("Opening…")
        self.setEnabled(False)
        self.later(job, then)

    def _change(self, change: Callable[[Session, Any], Session], given: Path | None) -> None:
        if self.editor:
            self._open(partial(change, self.editor.session, given), self.show_session)

    def _open_mask(self) -> None:
        if path := choosing.one_file(self, "mask"):
            self._change(Session.with_mask, path)

    def _open_model(self) -> None:
        if not (path := choosing.one_file(self, "model")):
            return
        if cases := self.cases:
            self._open(
                lambda: cases.worklist.use_model(load_model(path)), lambda _: cases.propose()
            )
        else:
            self._change(Session.with_model, path)

    def _open_strokes(self) -> None:
        if self.editor and (path := choosing.one_file(self, "strokes")):
            self.editor.edit(self.editor.session.load_strokes, path)

    def _deliver(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self._waits -= 1
        if not self.isEnabled():
            self.setEnabled(True)
            self.say("")
        try:
            then(future.result())
        except Exception as error:
            self.say(explained(error), True)
        if self.cases:
            self.cases.refresh()


# What writes each, and its extension unless that depends on the scan.
_EXPORTS: dict[str, tuple[Callable[[Session, Path], None], str]] = {
    "labels": (Session.save_labels, ""),
    "strokes": (Session.save_strokes, ""),
    "model": (Session.save_model, ".vqseg"),
    "report": (Session.save_report, ".html"),
}


def _menu_button(text: str, actions: dict[str, Callable[[], Any]]) -> QPushButton:
    made = button(text, "")
    menu = QMenu(made)
    for name, action in actions.items():
        menu.addAction(name).triggered.connect(lambda _=False, action=action: action())
    made.setMenu(menu)
    return made
