"""The plugin's widget: opening, saving and messages, around the editor of one session."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QLabel, QMenu, QMessageBox, QPushButton, QVBoxLayout, QWidget

from vqseg.io.write import default_extension
from vqseg.viewer.live import explained
from vqseg.viewer.project import EXTENSION
from vqseg.viewer.qt import choosing, keys
from vqseg.viewer.qt.controls import button, row
from vqseg.viewer.qt.editor import Editor
from vqseg.viewer.session import Session

Answer = QMessageBox.StandardButton
_ERROR_STYLE = "color: white; background: #a33; padding: 3px"


class Panel(QWidget):
    _finished = Signal(object, object)  # a future, and what to call with its result

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which layers do not compare as themselves.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.editor: Editor | None = None
        self._window: QWidget | None = None
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.message = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.open_button = _menu_button(
            "Open",
            {
                "Scan or project…": partial(self._open_chosen, choosing.scan_or_project),
                "DICOM folder…": partial(self._open_chosen, choosing.dicom_folder),
                "The selected layers": partial(self._open_chosen, choosing.selected_layers),
                "A mask for this scan…": self._open_mask,
                "Strokes for this scan…": self._open_strokes,
            },
        )
        self.save_button = button(
            "Save project", "Strokes, classes, assignment (Ctrl+S)", self.save
        )
        exports = {f"{what.title()}…": partial(self.export, what) for what in _EXPORTS}
        self.export_button = _menu_button(
            "Export", exports | {"Project as…": partial(self.save, anew=True)}
        )
        self._layout = QVBoxLayout(self)
        self._layout.addLayout(row(self.open_button, self.save_button, self.export_button))
        self._layout.addWidget(self.message, 1, Qt.AlignmentFlag.AlignTop)
        self.setMinimumWidth(420)
        self._enable()
        self.say("Open a scan to begin. Several files are the channels of one scan.")

    def say(self, text: str, is_error: bool = False) -> None:
        self.message.setText(text)
        if (style := _ERROR_STYLE * is_error) != self.message.styleSheet():  # it always repaints
            self.message.setStyleSheet(style)

    def show_session(self, session: Session) -> None:
        self.close_session()
        self.say("")
        self.editor = Editor(self.viewer, session, self.say)
        keys.bind(self.editor, self.save)
        self._layout.insertWidget(1, self.editor, 1000)
        self._enable()

    def open(self, opener: Callable[[], Session]) -> None:
        """Read in the background. The present session stays if that fails."""
        self.say("Opening…")
        self.setEnabled(False)
        worker = ThreadPoolExecutor(1)
        self._await(worker.submit(opener), self.show_session)
        worker.shutdown(wait=False)

    def save(self, anew: bool = False) -> bool:
        """Whether the project was written."""
        if not self.editor:
            return False
        session = self.editor.session
        self.editor.layers.commit()
        path = session.path
        if anew or not path:
            path = choosing.output(self, session, "project", EXTENSION)
        try:
            if path:
                session.save(path)
                self.say(f"Saved {path.name}.")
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
            self._await(job, lambda _: self.say(f"Wrote {path.name}."))

    def may_close(self, can_cancel: bool = True) -> bool:
        """Ask about unsaved work. Where closing cannot be stopped, ask until there is an answer."""
        if self.editor:
            self.editor.layers.commit()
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
            self._watch_window()
        elif event.type() == QEvent.Type.ParentChange and self._window and not self.parent():
            self.may_close(can_cancel=False)  # napari has closed the dock
            self.close_session()
            self._window.removeEventFilter(self)
        return super().event(event)

    def eventFilter(self, window: QObject, event: Any) -> bool:
        """The main window's closing, and Ctrl+S, which would otherwise save a layer."""
        if event.type() == QEvent.Type.Close and self.editor:
            event.ignore()
            if not self.may_close():
                return True
            self.close_session()
        is_shortcut = self.editor and event.type() == QEvent.Type.ShortcutOverride
        if is_shortcut and event.matches(QKeySequence.StandardKey.Save):
            event.accept()  # so it arrives as a key
            return True
        return False

    def _watch_window(self) -> None:
        window = self.window()
        self._window = window.parentWidget() or window  # a floating dock is a window too
        self._window.installEventFilter(self)

    def close_session(self) -> None:
        """Without asking; see ``may_close``."""
        if editor := self.editor:
            self.editor = None
            editor.shut()
            editor.layers.remove()
            editor.hide()
            self._layout.removeWidget(editor)
            editor.deleteLater()
        self._enable()

    def _enable(self) -> None:
        for control in (self.save_button, self.export_button):
            control.setEnabled(self.editor is not None)
        for action in self.open_button.menu().actions()[-2:]:
            action.setEnabled(self.editor is not None)

    def _open_chosen(self, choose: Callable[[Any], Callable[[], Session] | None]) -> None:
        try:
            if self.may_close() and (opener := choose(self)):
                self.open(opener)
        except Exception as error:
            self.say(explained(error), True)

    def _open_mask(self) -> None:
        if self.editor and (path := choosing.labels_file(self, "mask")):
            self.open(partial(self.editor.session.with_mask, path))

    def _open_strokes(self) -> None:
        if self.editor and (path := choosing.labels_file(self, "strokes")):
            self.editor.edit(self.editor.session.load_strokes, path)

    def _await(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        future.add_done_callback(lambda _: self._finished.emit(future, then))

    def _deliver(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self.setEnabled(True)
        try:
            then(future.result())
        except Exception as error:
            self.say(explained(error), True)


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
