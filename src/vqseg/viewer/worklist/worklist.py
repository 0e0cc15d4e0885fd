"""The open case of a worklist: moving from one to the next, and saving as the user goes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.model import Model
from vqseg.viewer import project
from vqseg.viewer.session import Session
from vqseg.viewer.state import (
    colours_for,
)
from vqseg.viewer.worklist.cases import Cases
from vqseg.viewer.worklist.record import Status


class Worklist(Cases):
    """Scans to label in turn, with the same classes and model. All work is kept in one folder.

    Parameters
    ----------
    source
        A folder or table of cases, as ``batch`` takes it; or the folder of earlier work.
    folder
        Where the work is kept. By default ``labels.vqwork`` in the source, or beside a table.
    preset, model, spacing, seed
        As for ``segment``. They are remembered.

    Attributes
    ----------
    session
        The open case.
    problems
        Why a case could not be opened or segmented, by its name.

    Examples
    --------
    >>> import tempfile, vqseg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in "ab":
    ...         vqseg.write(vqseg.Image.from_array(np.eye(32, dtype="u1")), f"{folder}/{name}.png")
    ...     with Worklist(folder) as worklist:
    ...         worklist.session.mark_empty()
    ...         worklist.accept()
    ...         print(worklist.status("a"), worklist.unchecked())
    no object ['b']
    """

    session: Session

    def __init__(
        self,
        source: PathLike,
        folder: PathLike | None = None,
        *,
        preset: str | None = None,
        model: Model | PathLike | None = None,
        spacing: float | Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, folder, preset, model, spacing, seed)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            names = [name for name in (self.current, *self.names) if name in self.cases]
            self.show(*self.load_first(names))
            on_failure.pop_all()

    def __enter__(self) -> "Worklist":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def current(self) -> str:
        return self.record.current or ""

    def neighbours(self, step: int) -> list[str]:
        """The cases after the open one, for a ``step`` of 1; or those before it, for -1."""
        names = self.names[::step]
        return names[names.index(self.current) + 1 :]

    def unchecked(self) -> list[str]:
        """The other cases that need a look: from the open one on, then from the top."""
        others = self.neighbours(1) + self.neighbours(-1)[::-1]
        return [name for name in others if not self.status(name).is_checked]

    def go_to(self, *names: str) -> Session:
        """Save the open case, and open the first of these that can be read."""
        self.save()
        return self.show(*self.load_first(names))

    def show(self, name: str, session: Session) -> Session:
        """Make what ``load`` gave the open case."""
        with self._lock:
            record, state = self.record, session.state
            session.state = state = state.with_classes(record.names, record.colours)
            session.shared_classes = self.record.classes_in_use(without=name)
            session.start_from()
            self.session, record.current, self._opened = session, name, state
            self._written, self._offered = state.recipe, dict(record.names)
            self._checked = state.recipe if self.status(name).is_checked else None
            record.save(self.folder)
        return session

    def save(self) -> None:
        """Write whatever has changed in the open case. Call it after each edit."""
        with self._lock:
            record, state = self.record, self.session.state
            entry, path = record.cases[self.current], self._project(self.current)
            before = (replace(entry), record.names, record.colours)
            # A model that arrived meanwhile may have brought classes.
            added = {v: name for v, name in record.names.items() if v not in self._offered}
            record.names = dict(sorted({**added, **state.names}.items()))
            record.colours = colours_for(record.names, {**record.colours, **state.colours})
            self._offered = dict(state.names)
            if state.spacing != self._opened.spacing or entry.spacing:
                entry.spacing = list(state.spacing) if state.spacing else None
            if state.recipe != self._written:
                if entry.status and entry.status.is_checked:  # first, in case of a crash
                    entry.status = Status.STARTED
                    record.save(self.folder)
                entry.status, entry.classes = self._write(path)
                self._written = state.recipe
            if before != (entry, record.names, record.colours):
                record.save(self.folder)

    def accept(self) -> None:
        """Take the open case's labels as right, and keep them as they are now."""
        state = self.session.state
        if state.mode == "assign" and not state.assignment:
            raise InputError("No prototype has a class yet. Assign some, or go back to Paint.")
        if not self.session.engine.can_label(state):
            raise InputError("There is nothing to accept. Mark the object, or say there is none.")
        self.session.engine.keep(state)
        if state.recipe != self._checked:
            self._checked, self._written = state.recipe, ()
        self.save()

    def remember_tool(self, tool: str, brush: int | None) -> None:
        with self._lock:
            if (self.record.tool, self.record.brush) != (tool, brush):
                self.record.tool, self.record.brush = tool, brush
                self.record.save(self.folder)

    def _write(self, path: Path) -> tuple[Status | None, list[int] | None]:
        """Bring the open case's project up to date. Returns its status and the classes in use."""
        session, state = self.session, self.session.state
        is_checked = state.recipe == self._checked
        if state.is_blank and not (is_checked or self.came_with_work(self.current)):
            path.unlink(missing_ok=True)
            return None, None
        used = state.prompted | set(state.assignment.values())
        if is_checked:
            used |= set(session.engine.keep(state).classes) & set(state.names)
        project.write_project(session.project, path)
        checked = Status.NO_OBJECT if state.is_empty else Status.ACCEPTED
        return checked if is_checked else Status.STARTED, sorted(used)
