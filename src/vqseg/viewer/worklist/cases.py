"""The cases of a worklist: which is open, how far each has come, and saving as the user goes."""

import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import presets, progress
from vqseg.analysis.ranking import ranked
from vqseg.atomic import PathLike, claiming
from vqseg.errors import InputError
from vqseg.io.cases import Case, folder_name
from vqseg.io.inputs import as_image, as_labels
from vqseg.model import Model
from vqseg.pipeline.cases import as_cases, case_spacing
from vqseg.presets.models import as_model, kind_of
from vqseg.viewer import project
from vqseg.viewer.session import Session
from vqseg.viewer.state import (
    background_in,
    classes_of,
    colours_for,
    first_classes,
    likely_preset,
    object_classes,
)
from vqseg.viewer.worklist import truth
from vqseg.viewer.worklist.record import EXTENSION, Entry, Record, Status, read_record


class Worklist:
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
        self.source, self.folder = _places(Path(source).absolute(), folder)
        self.problems: dict[str, str] = {}
        self._lock = threading.RLock()  # training and exporting run beside the window
        given = None if model is None else as_model(model)
        record = read_record(self.folder)
        if given and preset not in (None, given.preset):
            raise InputError(f"The model is for the preset {given.preset!r}. Leave out {preset!r}.")
        preset = preset or (given and given.preset) or (record and record.preset) or None
        preset = preset or _likely_preset(as_cases(self.source, None, self.folder))
        self.cases = {case.name: case for case in as_cases(self.source, preset, self.folder)}
        with ExitStack() as claim:
            try:
                claim.enter_context(claiming(self.folder))
            except InputError as error:
                raise InputError(f"{error} -o names the folder for the work.") from error
            self._resume(read_record(self.folder), preset, given)
            if spacing is not None:
                self.record.spacing = np.atleast_1d(spacing).tolist()
            self.record.seed = self.record.seed if seed is None else seed
            names = [name for name in (self.current, *self.names) if name in self.cases]
            self.show(*self.load_first(names))
            self._claim = claim.pop_all()

    def close(self) -> None:
        """Let another window have the folder."""
        self._claim.close()

    def __enter__(self) -> "Worklist":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The list

    @property
    def names(self) -> list[str]:
        """The cases in order. Proposals come last, the most doubtful first."""
        return [name for name in self.record.cases if name in self.cases]

    @property
    def current(self) -> str:
        return self.record.current or ""

    @property
    def model_file(self) -> Path | None:
        return self.folder / self.record.model if self.record.model else None

    def status(self, name: str) -> Status:
        case = self.cases[name]
        if own := self.record.cases[name].status:
            return own
        if case.labels:
            return Status.GIVEN
        if case.scribbles or case.box:
            return Status.STARTED
        return Status.PROPOSED if self._proposes else Status.TO_DO

    def is_checked(self, name: str, loaded: Session) -> bool:
        """Whether a person stands for the labels that ``load`` gave. It may be edited meanwhile."""
        return self.status(name).is_checked and loaded.engine.saved(loaded.state) is not None

    def checks(self, name: str) -> Mapping[str, float] | None:
        """Those of a case's proposal; None if it is none, or has not been made yet."""
        return self.record.cases[name].checks if self.status(name) == Status.PROPOSED else None

    def neighbours(self, step: int) -> list[str]:
        """The cases after the open one, for a ``step`` of 1; or those before it, for -1."""
        names = self.names[::step]
        return names[names.index(self.current) + 1 :]

    def unchecked(self) -> list[str]:
        """The other cases that need a look: from the open one on, then from the top."""
        others = self.neighbours(1) + self.neighbours(-1)[::-1]
        return [name for name in others if not self.status(name).is_checked]

    def rank(self, checks: Mapping[str, Mapping[str, float]]) -> None:
        """Record proposals' checks, and put the proposals in order."""
        with self._lock:
            entries = self.record.cases
            for name, own in checks.items():
                entries[name].checks = dict(own)
            proposed = {name: c for name in self.names if (c := self.checks(name)) is not None}
            order = [*(name for name in entries if name not in proposed), *ranked(proposed)]
            self.record.cases = {name: entries[name] for name in order}
            self.record.save(self.folder)

    def use_model(self, model: Model) -> None:
        """Propose with this model from now on. A case with work keeps the one that it had."""
        if model.preset != self.record.preset:
            raise InputError(
                f"The model is for the preset {model.preset!r}, and this worklist for "
                f"{self.record.preset!r}. Start 'vqseg label' with --model to change both."
            )
        with self._lock:
            record, latest = self.record, self.model_file
            paths = (self.folder / "models" / f"model-{n}.vqseg" for n in itertools.count(1))
            model.save(path := next(path for path in paths if not path.exists()))
            if latest and latest.exists() and latest.read_bytes() == path.read_bytes():
                return path.unlink()
            if not kind_of(model).assignable:
                self._add_classes(classes_of(model, record.names), set(model.classes))
            record.model, self._proposes = project.relative_path(path, self.folder), _alone(model)
            for entry in record.cases.values():
                entry.checks = None
            record.save(self.folder)

    # The open case

    def go_to(self, *names: str) -> Session:
        """Save the open case, and open the first of these that can be read."""
        self.save()
        return self.show(*self.load_first(names))

    def load_first(self, names: Sequence[str]) -> tuple[str, Session]:
        """The first case that can be read. Those before it get their ``problems``."""
        if not names:
            raise InputError("There is no further case.")
        for name in names:
            with suppress(InputError):
                return name, self.load(name)
        raise InputError(f"{names[0]}: {self.problems[names[0]]}")

    def load(self, name: str) -> Session:
        """A case as it was left, without making it the open one."""
        try:
            session = self._load(self.cases[name])
        except InputError as error:
            self.problems[name] = str(error)
            raise
        self.problems.pop(name, None)
        return session

    def show(self, name: str, session: Session) -> Session:
        """Make what ``load`` gave the open case."""
        with self._lock:
            record, state = self.record, session.state
            session.state = state = state.with_classes(record.names, record.colours)
            session.shared_classes = self._classes_in_use(without=name)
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
        session, state, case = self.session, self.session.state, self.cases[self.current]
        is_checked = state.recipe == self._checked
        if state.is_blank and not (is_checked or case.labels or case.scribbles or case.box):
            path.unlink(missing_ok=True)
            return None, None
        used = state.prompted | set(state.assignment.values())
        if is_checked:
            used |= set(session.engine.keep(state).classes) & set(state.names)
        project.write_project(session.project, path)
        checked = Status.NO_OBJECT if state.is_empty else Status.ACCEPTED
        return checked if is_checked else Status.STARTED, sorted(used)

    def _load(self, case: Case) -> Session:
        if missing := case.missing():
            raise InputError(missing)
        record, path, image = self.record, self._project(case.name), as_image(case.images)
        entry = record.cases[case.name]
        if len(case.channel_names) == image.channels:
            image = replace(image, channel_names=case.channel_names)
        spacing = entry.spacing or case_spacing(case, image, record.spacing)
        if path.exists():
            session = Session.open(path, image=image, mask=case.mask)
            steps = None if spacing is None else tuple(np.atleast_1d(spacing).tolist())
            session.state = replace(session.state, spacing=steps)
            if session.changed_inputs:
                entry.status = Status.STARTED
        else:
            session = Session(
                image, record.preset, mask=case.mask, spacing=spacing, seed=record.seed,
                model=None if case.labels else self.model_file,
            )  # fmt: skip
            session.state = session.state.with_classes(record.names, record.colours)
            if case.labels:
                truth.start_from(session, as_labels(case.labels))
            else:
                session.start_from(case.scribbles, case.box)
        session.state = session.state.with_classes(record.names, record.colours)
        session.notes += case.notes
        return session

    def _resume(self, record: Record | None, preset: str, model: Model | None) -> None:
        source, names = project.relative_path(self.source, self.folder), first_classes(preset)
        self.record = record = record or Record(source, preset, names, colours_for(names, {}))
        if record.preset != preset:
            record.preset, record.model = preset, None
            if not self._classes_in_use():
                record.names, record.colours = names, colours_for(names, {})
        record.source = source
        self._proposes = bool(self.model_file and _alone(as_model(self.model_file)))
        for name in self.cases:
            has_project = self._project(name).exists()
            entry = record.cases.setdefault(name, Entry())
            entry.status = (entry.status or Status.STARTED) if has_project else None
        self._read_given_classes()
        if model:
            self.use_model(model)

    def _read_given_classes(self) -> None:
        """Labels that came with the cases settle the classes, so that new ones match them."""
        record, finds_objects = self.record, presets.abilities(self.record.preset).finds_objects
        given = {name: case.labels for name, case in self.cases.items() if case.labels}
        new = [name for name in given if record.cases[name].classes is None]
        found: dict[str, set[int]] = {}
        names: dict[int, str] = {}
        for name in progress.track(new, "Reading labels", len(new)):
            with suppress(InputError):  # it is told when the case is opened
                labels, found[name] = truth.given_labels(as_labels(given[name]), finds_objects)
                names |= labels.names
        if values := set().union(*found.values()):
            known = {**record.names, **names}
            plain = {value: known.get(value, f"class {value}") for value in values}
            self._add_classes(object_classes(values, known) if finds_objects else plain, values)
        for name, own in found.items():
            record.cases[name].classes = sorted(own)

    def _add_classes(self, names: Mapping[int, str], meant: set[int]) -> None:
        """Before any work they replace the classes. Later, they only add the ``meant`` values."""
        record, used = self.record, self._classes_in_use()
        if used or record.names != first_classes(record.preset):
            rest = background_in(record.names)
            if rest in meant and rest != background_in(names):
                raise InputError(
                    f"The value {rest} is the background in the work so far, but an object in the "
                    "new labels or model. Renumber them, or start in another folder, with -o."
                )
            names = {**{v: names[v] for v in meant & names.keys()}, **record.names}
        record.names = dict(sorted(names.items()))
        record.colours = colours_for(record.names, record.colours)

    def _classes_in_use(self, without: str | None = None) -> set[int]:
        entries = self.record.cases.items()
        return {
            value for name, entry in entries if name != without for value in entry.classes or ()
        }

    def _project(self, name: str) -> Path:
        return self.folder / "projects" / f"{folder_name(self.cases[name])}{project.EXTENSION}"


def _places(source: Path, folder: PathLike | None) -> tuple[Path, Path]:
    """The cases' folder or table, and the work's folder."""
    if source.is_dir() and (record := read_record(source)):
        return Path(os.path.normpath(source.resolve() / record.source)), source
    usual = source / f"labels{EXTENSION}" if source.is_dir() else source.with_suffix(EXTENSION)
    place = Path(folder).absolute() if folder else usual
    if place.resolve() == source.resolve():
        raise InputError(f"{source} holds the cases. Give another folder for the work, with -o.")
    other = (place.resolve() / record.source).resolve() if (record := read_record(place)) else None
    if other and other.exists() and other != source.resolve():
        raise InputError(f"{place} holds the work on {other}. Give another folder with -o.")
    return source, place


def _likely_preset(cases: Iterable[Case]) -> str:
    """That of the first case that can be read."""
    errors = []
    for case in cases:
        try:
            return likely_preset(as_image(case.images), has_mask=case.mask is not None)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _alone(model: Model) -> bool:
    return not kind_of(model).needs_prompt
