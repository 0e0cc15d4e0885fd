"""The worklist beside the image: its cases, and accepting, training and exporting."""

import html
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtGui import QBrush, QColor
from qtpy.QtWidgets import (
    QApplication,
    QDockWidget,
    QHeaderView,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from vqseg.analysis.quality import alarms
from vqseg.core import progress
from vqseg.core.threads import thread_count, thread_limit
from vqseg.io.tables import readable
from vqseg.networks.pretrained import DOWNLOAD, WeightsUnavailableError, needs_download
from vqseg.pipeline.train import Training
from vqseg.viewer.live import describe_error
from vqseg.viewer.napari.controls import RIGHT, List, Message, button, menu_button, row
from vqseg.viewer.napari.editor import Editor
from vqseg.viewer.session import Session
from vqseg.viewer.worklist import Status, Worklist, learning
from vqseg.viewer.worklist.export import (
    FAILED,
    FORMATS,
    Export,
    export,
    export_as,
    name_cases_to_check,
)

NAME, STATE, DOUBT = range(3)
_GREEN, _AMBER, _RED = "#5fd3a5", "#f0c05a", "#ff7b7b"
_ENOUGH = 10  # cases to start training with
_RANKED_AT_ONCE = 4  # cases, after which a newly accepted one gets its turn


class _Stopped(BaseException):
    """Ends a job at its next step."""


class Host(Protocol):
    """What the list needs from the panel that shows the open case."""

    editor: Editor | None
    cases: "CaseList | None"

    @property
    def is_waiting(self) -> bool: ...
    def run_later(self, job: Callable[[], Any], then: Callable[[Any], None]) -> None: ...
    def when_done(self, future: Future[Any], then: Callable[[Any], None]) -> None: ...
    def autosave(self) -> bool: ...
    def show_session(self, session: Session) -> None: ...


class CaseList(QDockWidget):
    """The cases with their states, and the buttons that act on the whole study."""

    _progressed = Signal(str)
    _ended = Signal(object, object)  # a job's future, and what to call with its result
    _caught_up = Signal(object)  # the future of a step of learning in the background

    def __init__(self, panel: Host, worklist: Worklist) -> None:
        super().__init__()
        self.setObjectName("vqseg cases")
        self._panel, self.worklist = panel, worklist
        self._worker, self._stop = ThreadPoolExecutor(1, "vqseg-worklist"), threading.Event()
        self.is_working = self.is_learning = False
        self._has_new_labels = self._is_closed = False
        self._can_learn = True
        self._cells: list[tuple[str, ...]] = []
        self._build()
        self._progressed.connect(self.message.show_message, Qt.ConnectionType.QueuedConnection)
        self._ended.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self._caught_up.connect(self._deliver_learning, Qt.ConnectionType.QueuedConnection)
        advice = f"After about {_ENOUGH} accepted cases, train: the rest are then proposed."
        if worklist.learns_as_it_goes:
            advice = "Each accepted case improves the proposals for the rest."
            if needs_download():
                advice = f"To propose labels, the first accepted case downloads {DOWNLOAD}."
        self.message.show_message(f"{advice} Every edit is saved in {worklist.folder.name}.")

    def detach(self) -> None:
        self._is_closed = True
        self._stop.set()
        self._caught_up.disconnect()
        self._ended.disconnect()
        self._worker.shutdown()
        self.worklist.close()

    def list_keys(self) -> dict[str, Callable[[], Any]]:
        steps = {"Down": 1, "PageDown": 1, "Up": -1, "PageUp": -1}
        moves = {key: partial(self.step, step) for key, step in steps.items()}
        return {"Enter": self.accept, "X": self.mark_empty, "T": self.train, **moves}

    def step(self, step: int) -> None:
        if names := self.worklist.neighbours(step):
            self.go_to(names)

    def go_to(self, names: Sequence[str]) -> None:
        """Open the first of them that can be read."""
        if not self._panel.is_waiting:
            self._panel.run_later(partial(self.worklist.load_first, names), self._show)

    def accept(self) -> None:
        """Accept the labels once they are whole, unless the user has gone on drawing meanwhile."""
        if (editor := self._panel.editor) is None or self._panel.is_waiting:
            return
        editor.edit()
        cache_key = editor.session.state.cache_key

        def finish(session: Session) -> None:
            if session.engine.can_label(session.state):
                session.engine.keep(session.state)

        def go_on(_: None) -> None:
            if editor.session.state.cache_key == cache_key:
                self.worklist.accept()
                self._has_new_labels = True
                self._catch_up()
                if names := self.worklist.unchecked():
                    self.go_to(names)
                elif not self.is_working:
                    self.message.show_message(
                        "Every case is checked. Export all writes the results."
                    )
                self.refresh()

        self._panel.when_done(editor.live.run(finish), go_on)

    def mark_empty(self) -> None:
        if (editor := self._panel.editor) and not self._panel.is_waiting:
            editor.edit(editor.session.mark_empty)
            if editor.session.state.is_empty:
                self.accept()

    def train(self) -> None:
        self._start(learning.train, self._trained)

    def propose(self, outcome: str = "") -> None:
        """Rank the proposals that have not been made yet, if there are any."""
        if self.worklist.learns_as_it_goes and not outcome:
            self._catch_up()
        elif learning.list_unranked(self.worklist):
            self._start(learning.propose, partial(self._proposed, outcome))
        elif outcome:
            self.message.show_message(outcome)

    def export(self) -> None:
        self._start(export, self._exported)

    def list_exports(self) -> dict[str, Callable[[], Any]]:
        """List the other tools' formats, for the panel's menu."""
        return {
            f"Checked cases as {title}": partial(
                self._start, partial(export_as, kind), self._exported
            )
            for kind, title in FORMATS.items()
            if not self.is_working
        }

    def refresh_open_case(self) -> None:
        """Refresh only if the open case's row has changed, since a long list is slow."""
        name = self.worklist.current
        self.calibrate_button.setVisible(bool(self.worklist.record.cases[name].spacing))
        if self._describe_case(name) not in self._cells:
            self.refresh()

    def refresh(self) -> None:
        worklist, table = self.worklist, self.table
        cells = [self._describe_case(name) for name in worklist.names]
        for place, own in enumerate(cells):
            if self._cells[place : place + 1] != [own]:
                item = table.topLevelItem(place) or QTreeWidgetItem(table)
                *texts, colour, tip = own
                for column, text in enumerate(texts):
                    item.setText(column, text)
                    item.setToolTip(column, f"<p>{html.escape(tip or texts[NAME])}</p>")
                item.setForeground(STATE, QBrush(QColor(colour)) if colour else QBrush())
                item.setTextAlignment(DOUBT, RIGHT)
        self._cells = cells
        table.setColumnHidden(DOUBT, not any(own[DOUBT] for own in cells))
        table.setCurrentIndex(table.model().index(worklist.names.index(worklist.current), NAME))
        checked = sum(worklist.status(name).is_checked for name in worklist.names)
        table.headerItem().setText(NAME, f"{checked} of {len(cells)} checked")
        self.no_object.setVisible(worklist.session.state.abilities.finds_objects)
        self.train_button.setText("Stop" if self.is_working else "Train (T)")
        self.export_button.setEnabled(not self.is_working)

    def _build(self) -> None:
        self.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
        self.setTitleBarWidget(QWidget())
        self.message, self.table = Message(lines=2), List()
        self.table.setHeaderLabels(["Case", "State", "Doubt"])
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.table.header().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self.table.header().setStretchLastSection(False)
        self.table.setMinimumHeight(60)
        self.table.setRootIsDecorated(False)
        self.table.setUniformRowHeights(True)
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.itemClicked.connect(lambda item: self.go_to([item.text(NAME)]))
        self.no_object = button("No object (X)", "Accept the scan as empty", self.mark_empty)
        self.train_button = button(
            "",
            "Train fully on the checked cases, and propose labels for the others",
            lambda: self._stop.set() if self.is_working else self.train(),
        )
        self.export_button = button("Export all", "Write all labels and measurements", self.export)
        self.calibrate_button = menu_button("Calibrate all", self._list_calibrations)
        self.calibrate_button.setToolTip("Give this case's calibration to other cases")
        back = button("↑", "The previous case (Up, or Page Up)", partial(self.step, -1))
        on = button("↓", "The next case (Down, or Page Down)", partial(self.step, 1))
        accept = button("Accept (Enter)", "These labels are right; go on", self.accept)
        layout = QVBoxLayout(page := QWidget())
        layout.setSpacing(4)
        layout.setContentsMargins(4, 2, 4, 0)
        layout.addLayout(top := row(accept, self.no_object, back, on))
        top.setStretch(0, 1)
        top.setStretch(1, 1)
        layout.addWidget(self.table, 1)
        layout.addLayout(row(self.train_button, self.export_button, self.calibrate_button))
        layout.addWidget(self.message)
        self.setWidget(page)

    def _list_calibrations(self) -> dict[str, Callable[[], Any]]:
        size = "×".join(map(str, self.worklist.session.image.grid.shape))
        return {
            f"Cases of {size} pixels": partial(self._calibrate, True),
            "Cases of any size": partial(self._calibrate, False),
        }

    def _calibrate(self, same_size: bool) -> None:
        if editor := self._panel.editor:
            editor.edit(self.worklist.calibrate_study, same_size)
            steps = " × ".join(map(readable, editor.session.image.grid.steps))
            which = "of this size" if same_size else "of any size"
            self.message.show_message(
                f"Cases {which} now have {steps} mm a pixel, unless they have another spacing "
                "of their own."
            )

    def _describe_case(self, name: str) -> tuple[str, ...]:
        """Return a row's three texts, its state's colour, and a tooltip."""
        if problem := self.worklist.problems.get(name):
            return name, FAILED, "", _RED, problem
        status, checks = self.worklist.status(name), self.worklist.checks(name) or {}
        doubt = f"{checks['doubt']:.2f}" if "doubt" in checks else ""
        if reasons := alarms(checks):
            return name, "check", doubt, _RED, f"Proposed. {'. '.join(reasons)}."
        if status.is_checked:
            return name, str(status), doubt, _GREEN, ""
        return name, str(status), doubt, _AMBER if status == Status.STARTED else "", ""

    def _show(self, loaded: tuple[str, Session]) -> None:
        """Open a loaded case, unless a stroke is being drawn or the open one cannot be saved."""
        is_new = loaded[0] != self.worklist.current or self.worklist.session.state.is_blank
        is_drawing = QApplication.mouseButtons() != Qt.MouseButton.NoButton
        if self._panel.cases is self and not is_drawing and self._panel.autosave() and is_new:
            self._panel.show_session(self.worklist.show(*loaded))

    def _start(self, job: Callable[[Worklist], Any], then: Callable[[Any], None]) -> None:
        def report(what: str, done: int, total: int | None) -> None:
            if self._stop.is_set():
                raise _Stopped
            self._progressed.emit(f"{what}: {done} of {total}…" if total else f"{what}…")

        def run() -> Any:
            with progress.listening(report):
                return job(self.worklist)

        if not self.is_working:
            self._panel.autosave()
            self.is_working = True
            self._stop.clear()
            self._worker.submit(run).add_done_callback(lambda done: self._ended.emit(done, then))
            self.refresh()

    def _deliver(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self.is_working = False
        self.message.show_message("Stopped.")
        try:
            with suppress(_Stopped):
                then(future.result())
        except Exception as error:
            self.message.show_message(describe_error(error), "error")
        self.refresh()
        self._catch_up()

    def _catch_up(self) -> None:
        """Take the next step in the background: learn from new labels, or else rank a few cases."""
        worklist = self.worklist
        is_busy = self.is_working or self.is_learning
        if is_busy or not (self._can_learn and worklist.learns_as_it_goes):
            return
        names = [name for name in learning.list_unranked(worklist) if name not in worklist.problems]
        job: Callable[[], Training | None]
        if self._has_new_labels:
            job = partial(learning.update, worklist)
        elif names:
            job = partial(learning.propose, worklist, names[:_RANKED_AT_ONCE])
        else:
            return

        def report(what: str, *_: object) -> None:
            if self._is_closed:
                raise _Stopped
            if DOWNLOAD in what:
                self._progressed.emit(f"{what}, once. No scan is sent.")

        def run() -> Training | None:
            with progress.listening(report), thread_limit(max(thread_count() - 1, 1)):
                return job()

        def announce_end(future: Future[Training | None]) -> None:
            if not self._is_closed:
                self._caught_up.emit(future)

        self.is_learning, self._has_new_labels = True, False
        self._worker.submit(run).add_done_callback(announce_end)

    def _deliver_learning(self, future: Future[Training | None]) -> None:
        self.is_learning = False
        if self._is_closed:
            return
        if error := future.exception():
            self._can_learn = not isinstance(error, WeightsUnavailableError)
            return self.message.show_message(f"No new proposals. {describe_error(error)}", "note")
        if training := future.result():
            if not self.is_working and self.worklist.unchecked():
                self.message.show_message(f"Proposals are learned from {training.scans} checked.")
            self._reopen_proposal()
        self.refresh()
        self._catch_up()

    def _reopen_proposal(self) -> None:
        """Show the new model's labels in the open case, if the user has not touched it."""
        worklist = self.worklist
        if self._panel.is_waiting:  # a case is being opened, perhaps with the last model
            QTimer.singleShot(50, self, self._reopen_proposal)
        elif not self._is_closed and worklist.status(worklist.current) == Status.PROPOSED:
            self.go_to([worklist.current])

    def _trained(self, training: Training) -> None:
        self.propose(learning.summarise(self.worklist, training))

    def _proposed(self, outcome: str, _: None) -> None:
        """Go to the most uncertain proposal, unless the user is busy with the open case."""
        worklist = self.worklist
        names = [name for name in worklist.names if worklist.checks(name) is not None]
        text = f"{outcome} {len(names)} proposed, the most uncertain first.".strip()
        self._report(text, {name: alarms(worklist.checks(name) or {}) for name in names})
        session = worklist.session
        is_idle = not session.engine.can_label(session.state)
        is_idle |= worklist.status(worklist.current).is_checked
        if names and is_idle:
            self.go_to(names)

    def _exported(self, done: Export) -> None:
        self._report(done.summarise(), done.alarms)

    def _report(self, text: str, reasons: Mapping[str, list[str]]) -> None:
        advice = name_cases_to_check(reasons)
        self.message.show_message(f"{text} {advice}".strip(), "alarm" if advice else "note")
