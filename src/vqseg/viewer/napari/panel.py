"""The plugin's widget: opening, saving and messages, around the editor of one session."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, cast

import napari
from napari.layers import Image as ImageLayer
from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QFileDialog,
    QLabel,
    QMainWindow,
    QMessageBox,
    QVBoxLayout,
    QWidget,
)

from vqseg.analysis.measure import Row
from vqseg.core.errors import InputError
from vqseg.core.files import refuse_overwrite, write_bytes
from vqseg.core.outputs import OUTPUTS
from vqseg.io.tables import as_csv
from vqseg.io.write import default_extension
from vqseg.presets.models import load_model
from vqseg.viewer.live import describe_error
from vqseg.viewer.napari.case_list import CaseList
from vqseg.viewer.napari.controls import Message, as_title, button, menu_button, row
from vqseg.viewer.napari.editor import Editor, ToolSettings
from vqseg.viewer.napari.layers import Layers
from vqseg.viewer.napari.selection import session_from_layers
from vqseg.viewer.opening import RecoveryCopy, Work, find_recovery_copy, name_beside, open_work
from vqseg.viewer.project import EXTENSION
from vqseg.viewer.session import Session
from vqseg.viewer.worklist import Worklist

Answer = QMessageBox.StandardButton
Opener = Callable[[], Work]
Actions = dict[str, Callable[[], Any]]


class Panel(QWidget):
    """The dock's contents. It has an ``editor`` while a scan is open, and ``cases`` for a study."""

    _finished = Signal(object, object)  # a future, and what to call with its result

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which layers do not compare as themselves.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.editor: Editor | None = None
        self.cases: CaseList | None = None
        self.recovery = RecoveryCopy()
        self._waits = 0
        self._window: QMainWindow | None = None
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.message = Message(lines=1)
        self.show_message = self.message.show_message
        self.model = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.open_button = menu_button("Open", self._list_inputs)
        self.save_button = button("Save project", "Strokes, classes and labels (Ctrl+S)", self.save)
        self.export_button = menu_button("Export", self._list_exports)
        self._layout = QVBoxLayout(self)
        self._layout.addLayout(row(self.open_button, self.save_button, self.export_button))
        self._layout.addWidget(self.model)
        self._layout.addWidget(self.message, 1, Qt.AlignmentFlag.AlignTop)
        self.setMinimumWidth(320)
        self._layout.setSpacing(4)
        self._layout.setContentsMargins(4, 2, 4, 0)
        self._refresh()
        self.show_message(
            "Open a scan, or a folder of scans. Several files are the channels of one scan."
        )

    @property
    def is_waiting(self) -> bool:
        """Whether a file is being read or written."""
        return self._waits > 0

    def show_work(self, work: Work) -> None:
        """Replace whatever is open, without asking; see ``may_close``."""
        settings = self._settings_for(work.session if isinstance(work, Worklist) else work)
        self.close_work()
        if isinstance(work, Session):
            if copy := find_recovery_copy(work):
                work.add_notes(f"An earlier window left unsaved work in {copy.name}.")
            return self.show_session(work, settings)
        self.cases, record = CaseList(self, work), work.record
        self._main_window().addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.cases)
        self.cases.show()
        self.show_session(work.session, ToolSettings(record.tool, record.brush, record.cavity))
        self._main_window().resizeDocks(
            [self.cases], [self._main_window().height()], Qt.Orientation.Vertical
        )
        self.cases.propose()

    def show_session(self, session: Session, settings: ToolSettings | None = None) -> None:
        """Show the next scan of the same work."""
        settings = settings or self._settings_for(session)
        earlier = self._close_editor()
        self.show_message("")
        self.editor = Editor(self.viewer, session, self.show_message, settings, earlier)
        self.editor.edited.connect(self.autosave)
        self.editor.display.preset.setVisible(not self.cases and "model" not in session.sources)
        save = partial(QTimer.singleShot, 0, self.save)  # its dialog waits for the key to end
        self.editor.bind_keys({"Control-S": save, **(self.cases.list_keys() if self.cases else {})})
        self._layout.insertWidget(2, self.editor, 1000)
        self._refresh()
        self.autosave()

    def run_later(self, job: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Read in the background. The present session stays if that fails."""
        worker = ThreadPoolExecutor(1)
        self.when_done(worker.submit(job), then)
        worker.shutdown(wait=False)

    def when_done(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self._waits += 1
        future.add_done_callback(lambda _: self._finished.emit(future, then))

    def autosave(self) -> bool:
        """Save an edit in the worklist, or else in the recovery copy. Return whether it worked."""
        if not self.editor:
            return True
        self.editor.layers.commit()
        try:
            if not self.cases:
                self.recovery.update(self.editor.session)
                return True
            self.cases.worklist.save()
            settings = self.editor.settings
            self.cases.worklist.remember_tool(settings.tool, settings.brush, settings.cavity)
            self.cases.refresh_open_case()
        except Exception as error:
            self.show_message(
                f"Your work is not being saved automatically. {describe_error(error)}", "error"
            )
            return False
        return True

    def save(self, anew: bool = False) -> bool:
        """Save the project, under a new name if ``anew``. Return whether it was written."""
        if not self.editor:
            return False
        if self.cases and not anew:
            self.show_message("Every edit is saved as you make it.")
            return self.autosave()
        session = self.editor.session
        self.editor.layers.commit()
        path, notes = session.path, len(session.notes)
        if anew or not path:
            path = self._ask_output(session, "project", EXTENSION)
        try:
            if path:
                session.save(path)
                self.show_message(" ".join([f"Saved {path.name}.", *session.notes[notes:]]))
                self.autosave()
        except Exception as error:
            self.show_message(describe_error(error), "error")
            return False
        return bool(path)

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
        """Catch the main window's closing, and Ctrl+S, which would otherwise save a layer."""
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
        """Close the scan or study without asking; see ``may_close``."""
        if cases := self.cases:
            self.cases = None
            cases.detach()
            self._main_window().removeDockWidget(cases)
            cases.deleteLater()
        if layers := self._close_editor():
            layers.remove()
        self.recovery.discard()
        self._refresh()

    def _close_editor(self) -> Layers | None:
        """Remove the editor, and return its layers, which stay in napari."""
        if (editor := self.editor) is None:
            return None
        self.editor = None
        editor.detach()
        editor.hide()
        self._layout.removeWidget(editor)
        editor.deleteLater()
        return editor.layers

    def _main_window(self) -> QMainWindow:
        """Find the main window, and watch for its closing from now on."""
        if self._window is None:
            window = self.window()
            self._window = cast(QMainWindow, window.parentWidget() or window)  # of a floating dock
            self._window.installEventFilter(self)
        return self._window

    def _settings_for(self, session: Session) -> ToolSettings:
        editor = self.editor
        is_alike = editor and editor.session.state.preset == session.state.preset
        return editor.settings if editor and is_alike else ToolSettings()

    def _refresh(self) -> None:
        session = self.editor.session if self.editor else None
        source = session.sources.get("model") if session else None
        self.save_button.setVisible(bool(session and not self.cases))
        self.export_button.setVisible(bool(session))
        self.model.setVisible(bool(source))
        if source:
            self.model.setText(f"Model: {next((path.name for path in source.paths), 'given')}")

    def _list_inputs(self) -> Actions:
        actions: Actions = {
            "Scan, project or table…": partial(self._open_chosen, self._choose_files),
            "Folder…": partial(self._open_chosen, self._choose_folder),
            "The selected layers": partial(self._open_chosen, self._choose_layers),
        }
        if self.editor:
            actions |= {"Strokes for this scan…": self._open_strokes, "A model…": self._open_model}
        if self.editor and not self.cases:
            if "model" in self.editor.session.sources:
                actions["No model"] = partial(self._change, Session.with_model, None)
            actions["A mask for this scan…"] = self._open_mask
        return actions

    def _list_exports(self) -> Actions:
        if not self.editor:
            return {}
        session, maps = self.editor.session, self.editor.live.snapshot.maps
        extension = default_extension(session.image)
        writers: dict[str, tuple[Callable[[Session, Path], None], str]] = {
            "labels": (Session.save_labels, extension),
            "strokes": (Session.save_strokes, extension),
            "model": (Session.save_model, ".vqseg"),
            "report": (Session.save_report, ".html"),
        }
        if session.state.distances:
            writers["distances"] = partial(_save_table, session.distances()), ".csv"
        if not isinstance(beats := self.editor.live.snapshot.beats, str):
            writers["ventricle"] = partial(_save_table, beats), ".csv"
            writers["report"] = partial(Session.save_report, ventricle=True), ".html"
        for output in OUTPUTS.values():
            if output.name in maps and output.kind != "transform" and not output.space:
                own = extension if output.is_labels else extension.replace(".png", ".tif")
                writers[output.name] = partial(_save_map, output.name), own
        actions: Actions = {
            f"{as_title(what)}…": partial(self._export, session, what, *writer)
            for what, writer in writers.items()
        }
        actions["Project as…"] = partial(self.save, anew=True)
        return actions | (self.cases.list_exports() if self.cases else {})

    def _export(
        self, session: Session, what: str, write: Callable[[Session, Path], None], extension: str
    ) -> None:
        if self.editor and (path := self._ask_output(session, what, extension)):
            self.show_message(f"Writing {path.name}…")
            job = self.editor.live.run(lambda session: write(session, path))
            text = f"Wrote {path.name}."
            if what == "strokes" and session.state.active_prompts:
                text += " Clicks, boxes and lassos are no strokes: only the project holds them."
            self.when_done(job, lambda _: self.show_message(text))

    def _open_chosen(self, choose: Callable[[], Opener | None]) -> None:
        """Open what the user chooses. A new scan takes the classes and model of the one before."""
        earlier = self.editor.session if self.editor else None

        def read(opener: Opener) -> Work:
            work = opener()
            if earlier and isinstance(work, Session) and work.path is None:
                return work.following(earlier)
            return work

        try:
            if self.may_close() and (opener := choose()):
                self._open(partial(read, opener), self.show_work)
        except Exception as error:
            self.show_message(describe_error(error), "error")

    def _open(self, job: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self.show_message("Opening…")
        self.setEnabled(False)
        self.run_later(job, then)

    def _change(self, change: Callable[[Session, Any], Session], given: Path | None) -> None:
        if self.editor:
            self._open(partial(change, self.editor.session, given), self.show_session)

    def _open_mask(self) -> None:
        if path := self._ask_file("mask"):
            self._change(Session.with_mask, path)

    def _open_model(self) -> None:
        if not (path := self._ask_file("model")):
            return
        if cases := self.cases:
            self._open(
                lambda: cases.worklist.use_model(load_model(path)), lambda _: cases.propose()
            )
        else:
            self._change(Session.with_model, path)

    def _open_strokes(self) -> None:
        if self.editor and (path := self._ask_file("strokes")):
            self.editor.edit(self.editor.session.load_strokes, path)

    def _deliver(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self._waits -= 1
        if not self.isEnabled():
            self.setEnabled(True)
            self.show_message("")
        try:
            then(future.result())
        except Exception as error:
            self.show_message(describe_error(error), "error")
        if self.cases:
            self.cases.refresh()

    def _choose_files(self) -> Opener | None:
        title = "Open a scan, a file for each channel, a project or a table of cases"
        names = QFileDialog.getOpenFileNames(self, title, self._start_folder())[0]
        return partial(open_work, [Path(name) for name in names]) if names else None

    def _choose_folder(self) -> Opener | None:
        title = "Open a folder of scans, or a DICOM series"
        name = QFileDialog.getExistingDirectory(self, title, self._start_folder())
        return partial(open_work, [Path(name)]) if name else None

    def _choose_layers(self) -> Opener:
        listed, own = self.viewer.layers, self.editor.layers.all if self.editor else ()
        layers = [x for x in listed if x in listed.selection and isinstance(x, ImageLayer)]
        layers = [layer for layer in layers if layer not in own]
        if not layers:
            raise InputError("No image layer of yours is selected. Select one for each channel.")
        return partial(session_from_layers, layers)

    def _ask_file(self, what: str) -> Path | None:
        name = QFileDialog.getOpenFileName(self, f"Open the {what}", self._start_folder())[0]
        return Path(name) if name else None

    def _ask_output(self, session: Session, what: str, extension: str) -> Path | None:
        """Ask for a file name. Qt asks before a file is replaced."""
        path = name_beside(session, extension if what == "project" else f"-{what}{extension}")
        dialog = QFileDialog(self, f"Save the {what}", str(path.parent))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(extension[1:])
        dialog.selectFile(path.name)
        return Path(dialog.selectedFiles()[0]) if dialog.exec() else None

    def _start_folder(self) -> str:
        return str(name_beside(self.editor.session, ".").parent) if self.editor else ""


def _save_table(rows: list[Row], session: Session, path: Path) -> None:
    refuse_overwrite(path, session.image.sources)
    write_bytes(path, as_csv(rows).encode())


def _save_map(name: str, session: Session, path: Path) -> None:
    session.save_map(name, path)
