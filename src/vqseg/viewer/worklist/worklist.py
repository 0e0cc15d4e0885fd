"""A study's cases, labelled in turn: their state and order, their model, and the open case."""

import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import presets
from vqseg.analysis.quality import ranked
from vqseg.core import progress
from vqseg.core.claims import lock_directory
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.grid import Grid
from vqseg.core.model import Model
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.io.inputs import as_image, as_labels
from vqseg.io.label_values import describe_classes, require_consistent_classes
from vqseg.pipeline.cases import as_cases, case_spacing, read_channels, stated_contrasts
from vqseg.presets.models import as_model, kind_of
from vqseg.viewer import project
from vqseg.viewer.exchange import adopt_classes, import_labels, zero_background
from vqseg.viewer.session import Session
from vqseg.viewer.state import Classes, guess_preset
from vqseg.viewer.worklist.record import EXTENSION, Entry, Record, Status, read_record

_INTERIM_MODEL = "models/latest.vqseg"  # replaced whenever a case is accepted


class Worklist:
    """Scans to label in turn, with the same classes and model. All work is kept in one folder.

    Parameters
    ----------
    source
        A folder or table of cases, as ``batch`` takes it; or the folder of earlier work.
    folder
        Where the work is kept. By default ``labels.vqwork`` in the source, or beside a table. It is
        locked until ``close``.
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
        self.source, self.folder = _resolve_folders(Path(source).absolute(), folder)
        self.problems: dict[str, str] = {}
        self._changed: set[str] = set()  # cases whose inputs differ from their project's, for now
        self._visited: set[str] = set()  # proposals that were opened in this sitting
        self._lock = threading.RLock()  # training and exporting run beside the window
        given = None if model is None else as_model(model)
        record = read_record(self.folder)
        if given and preset not in (None, given.preset):
            raise InputError(f"The model is for the preset {given.preset!r}. Leave out {preset!r}.")
        preset = preset or (given and given.preset) or (record and record.preset) or None
        preset = preset or _guess_study_preset(as_cases(self.source, None, self.folder))
        self.cases = {case.name: case for case in as_cases(self.source, preset, self.folder)}
        with ExitStack() as held:
            try:
                held.enter_context(lock_directory(self.folder))
            except InputError as error:
                raise InputError(f"{error} -o names the folder for the work.") from error
            self._resume(read_record(self.folder), preset, given)
            if spacing is not None and (steps := np.ravel(spacing).tolist()) != self.record.spacing:
                self.record.spacing, self.record.calibrations = steps, {}
            self.record.seed = self.record.seed if seed is None else seed
            self.show(*self.load_first([n for n in (self.current, *self.names) if n in self.cases]))
            self._folder_lock = held.pop_all()

    def __enter__(self) -> "Worklist":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Unlock the folder."""
        self._folder_lock.close()

    @property
    def names(self) -> list[str]:
        """The cases in order. Proposals come last, the most uncertain first."""
        return [name for name in self.record.cases if name in self.cases]

    @property
    def current(self) -> str:
        return self.record.current or ""

    @property
    def model_file(self) -> Path | None:
        return self.folder / self.record.model if self.record.model else None

    @property
    def learns_as_it_goes(self) -> bool:
        """Whether accepted cases update the model: not if that was given, or is a U-Net alone."""
        can_be_quick = presets.abilities(self.record.preset).validates_itself
        return can_be_quick and self.record.model in (None, _INTERIM_MODEL)

    def version(self, name: str) -> object:
        """Return a value that changes whenever a case's saved work or its spacing does."""
        record, path = self.record, self._project_path(name)
        saved = path.read_bytes() if path.exists() else b""
        return hash(saved), repr((record.cases[name].spacing, record.calibrations, record.spacing))

    def status(self, name: str) -> Status:
        if own := self.record.cases[name].status:
            return Status.STARTED if name in self._changed else own
        if self.cases[name].labels:
            return Status.GIVEN
        if _comes_with_work(self.cases[name]):
            return Status.STARTED
        return Status.PROPOSED if self._proposes else Status.TO_DO

    def is_checked(self, name: str, loaded: Session) -> bool:
        """Tell whether the labels that ``load`` gave are approved. The case may be edited since."""
        return self.status(name).is_checked and loaded.engine.saved(loaded.state) is not None

    def checks(self, name: str) -> Mapping[str, float] | None:
        """Return the checks of a case's proposal; None if it has none, or none yet."""
        return self.record.cases[name].checks if self.status(name) == Status.PROPOSED else None

    def neighbours(self, step: int) -> list[str]:
        """List the cases after the open one, for a ``step`` of 1; or those before it, for -1."""
        names = self.names[::step]
        return names[names.index(self.current) + 1 :]

    def unchecked(self) -> list[str]:
        """List the other cases that need a look, the next one first.

        Proposals that were not opened yet come in their rank. The rest follow from the open case
        on, and then from the top.
        """
        new = [
            n for n in self.names if n not in self._visited and self.status(n) == Status.PROPOSED
        ]
        others = self.neighbours(1) + self.neighbours(-1)[::-1]
        return [name for name in dict.fromkeys(new + others) if not self.status(name).is_checked]

    def rank(self, checks: Mapping[str, Mapping[str, float]]) -> None:
        """Record proposals' checks, and put the proposals in order."""
        with self._lock:
            entries = self.record.cases
            for name, own in checks.items():
                entries[name].checks = dict(own)
            proposed = {name: c for name in self.names if (c := self.checks(name)) is not None}
            waiting = [n for n in self.names if self.status(n) == Status.PROPOSED]
            last = dict.fromkeys([*ranked(proposed), *waiting])
            order = [*(name for name in entries if name not in last), *last]
            self.record.cases = {name: entries[name] for name in order}
            self.record.save(self.folder)

    def use_model(self, model: Model, is_interim: bool = False) -> None:
        """Propose with this model from now on. A case with work keeps the one that it had.

        But a model that ``is_interim`` replaces the last such one, in those cases too. Accepted
        labels stay as they are.
        """
        if model.preset != self.record.preset:
            raise InputError(
                f"The model is for the preset {model.preset!r}, and this worklist for "
                f"{self.record.preset!r}. Start 'vqseg label' with --model to change both."
            )
        with self._lock:
            record, latest = self.record, self.model_file
            if is_interim:
                if not self.learns_as_it_goes:  # the user has chosen a model meanwhile
                    return
                path = self.folder / _INTERIM_MODEL
                model.save(path)
            else:
                paths = (self.folder / "models" / f"model-{n}.vqseg" for n in itertools.count(1))
                path = next(path for path in paths if not path.exists())
                model.save(path)
                if latest and latest.exists() and latest.read_bytes() == path.read_bytes():
                    return path.unlink()
            if not kind_of(model).assignable:
                record.add_classes(record.classes.for_model(model), set(model.classes))
            record.model = project.relative_path(path, self.folder)
            self._proposes = not kind_of(model).needs_prompt
            for entry in record.cases.values():
                entry.checks = None
            record.save(self.folder)

    def learn_on_from(self, model: Model) -> None:
        """Keep this model, and propose with a copy that accepted cases update."""
        with self._lock:
            self.use_model(model)
            self.record.model = None
            self.use_model(model, is_interim=True)

    def load(self, name: str) -> Session:
        """Open a case as it was left, without making it the open one."""
        try:
            session = self._load(self.cases[name])
        except InputError as error:
            self.problems[name] = str(error)
            raise
        self.problems.pop(name, None)
        return session

    def load_first(self, names: Sequence[str]) -> tuple[str, Session]:
        """Load the first case that can be read. Those before it get their ``problems``."""
        if not names:
            raise InputError("There is no further case.")
        for name in names:
            with suppress(InputError):
                return name, self.load(name)
        raise InputError(f"{names[0]}: {self.problems[names[0]]}")

    def show(self, name: str, session: Session) -> Session:
        """Make what ``load`` gave the open case."""
        with self._lock:
            record = self.record
            if not (self._project_path(name).exists() or self.cases[name].labels):
                session.state = replace(session.state, reading=record.reading)
            session.state = state = adopt_classes(session.engine, session.state, record.classes)
            session.shared_classes = record.classes_in_use(without=name)
            session.start_from()
            self.session, record.current, self._opened = session, name, state
            self._offered, self._reading = record.classes, state.reading
            if self.status(name) == Status.PROPOSED:
                self._visited.add(name)
            self._written: object = state.cache_key, state.distances
            self._checked = state.cache_key if self.status(name).is_checked else None
            record.save(self.folder)
        return session

    def go_to(self, *names: str) -> Session:
        """Save the open case, and open the first of these that can be read."""
        self.save()
        return self.show(*self.load_first(names))

    def save(self) -> None:
        """Write whatever has changed in the open case. Call it after each edit."""
        with self._lock:
            record, state = self.record, self.session.state
            entry = record.cases[self.current]
            before = replace(entry), record.classes, record.reading
            if state.reading != self._reading:
                record.reading = self._reading = state.reading
            if state.classes != self._offered:
                added = record.classes.names.keys() - self._offered.names.keys()  # by a new model
                record.classes = state.classes.add(added, record.classes.names)
                self._offered = state.classes
            if state.spacing != self._opened.spacing or entry.spacing:
                entry.spacing = list(state.spacing) if state.spacing else None
            if (state.cache_key, state.distances) != self._written:
                if entry.status and entry.status.is_checked:  # first, in case of a crash
                    entry.status = Status.STARTED
                    record.save(self.folder)
                entry.status, entry.classes = self._write_project()
                self._written = state.cache_key, state.distances
                self._changed.discard(self.current)
            if before != (entry, record.classes, record.reading):
                record.save(self.folder)

    def accept(self) -> None:
        """Approve the open case's labels, and keep them as they are now."""
        state = self.session.state
        if state.mode == "assign" and not state.assignment:
            raise InputError("No prototype has a class yet. Assign some, or go back to Paint.")
        if not self.session.engine.can_label(state):
            raise InputError("There is nothing to accept. Mark the object, or say there is none.")
        self.session.engine.keep(state)
        if state.cache_key != self._checked:
            self._checked, self._written = state.cache_key, ()
        self.save()

    def calibrate_study(self, same_size: bool) -> None:
        """Give the open case's spacing to the cases whose files state the same spacing as its file.

        Files that state none count as alike. With ``same_size``, their shapes must match too. A
        case keeps a spacing that was drawn on it, or that the table gives it.
        """
        session, record = self.session, self.record
        if not session.state.spacing:
            raise InputError("This case has no spacing to pass on. Calibrate it first.")
        with self._lock:
            self.save()
            sized, general = _describe_grid(session.engine.file_image.grid)
            if not same_size:  # which replaces those for single sizes
                old = record.calibrations.items()
                record.calibrations = {key: own for key, own in old if not key.endswith(general)}
            record.calibrations[sized if same_size else general] = list(session.state.spacing)
            case = self.cases[self.current]
            if not (case.spacing or case.pixel_size):  # it follows the study from now on
                record.cases[self.current].spacing, self._opened = None, session.state
            session.start_from()  # undo could not take this back in the other cases
            record.save(self.folder)

    def remember_tool(self, tool: str, brush: int | None, cavity: int = 0) -> None:
        with self._lock:
            record = self.record
            if (record.tool, record.brush, record.cavity) != (tool, brush, cavity):
                record.tool, record.brush, record.cavity = tool, brush, cavity
                record.save(self.folder)

    def _load(self, case: Case) -> Session:
        if missing := case.missing():
            raise InputError(missing)
        record, path, image = self.record, self._project_path(case.name), read_channels(case)
        drawn = filter(None, map(record.calibrations.get, _describe_grid(image.grid)))
        default = next(drawn, record.spacing)
        spacing = record.cases[case.name].spacing or case_spacing(case, image, default)
        if path.exists():
            session = Session.open(path, image=image, mask=case.mask)
            steps = None if spacing is None else tuple(np.atleast_1d(spacing).tolist())
            session.state = replace(session.state, spacing=steps)
            if session.changed_inputs:
                self._changed.add(case.name)
            else:
                self._changed.discard(case.name)
        else:
            session = Session(
                image, record.preset, mask=case.mask, spacing=spacing, seed=record.seed,
                model=None if case.labels else self.model_file,
                contrasts=stated_contrasts(case, image, record.preset),
            )  # fmt: skip
            session.state = session.state.with_classes(record.classes)
            if case.labels:
                session.state = import_labels(session.engine, session.state, as_labels(case.labels))
            else:
                session.start_from(case.scribbles, **case.prompts)
        session.state = adopt_classes(session.engine, session.state, record.classes)
        session.add_notes(*case.notes)
        return session

    def _write_project(self) -> tuple[Status | None, list[int] | None]:
        """Bring the open case's project up to date. Return its status and the classes in use."""
        session, state, path = self.session, self.session.state, self._project_path(self.current)
        is_checked, used = state.cache_key == self._checked, state.used_classes
        if state.is_blank and not (is_checked or _comes_with_work(self.cases[self.current])):
            path.unlink(missing_ok=True)
            return None, None
        if is_checked:
            used |= set(session.engine.keep(state).classes) & set(state.names)
        work, model = session.project, session.sources.get("model")
        if model and model.paths[0].resolve() == (self.folder / _INTERIM_MODEL).resolve():
            # That file changes, so the project must not insist on its contents.
            work = replace(work, sources={**work.sources, "model": replace(model, checksum="")})
        project.write_project(work, path)
        checked = Status.NO_OBJECT if state.is_empty else Status.ACCEPTED
        return checked if is_checked else Status.STARTED, sorted(used)

    def _resume(self, record: Record | None, preset: str, model: Model | None) -> None:
        source = project.relative_path(self.source, self.folder)
        self.record = record = record or Record(source, preset, Classes.default(preset))
        if record.preset != preset:
            record.preset, record.model = preset, None
            if not record.classes_in_use():
                record.classes = Classes.default(preset)
        record.source, file = source, self.model_file
        self._proposes = bool(file and not kind_of(as_model(file)).needs_prompt)
        for name in self.cases:
            has_project = self._project_path(name).exists()
            entry = record.cases.setdefault(name, Entry())
            entry.status = (entry.status or Status.STARTED) if has_project else None
        self._read_given_classes()
        if model:
            self.use_model(model)

    def _read_given_classes(self) -> None:
        """Take the classes of the labels that came with the cases, so that new labels match."""
        record, finds_objects = self.record, presets.abilities(self.record.preset).finds_objects
        given = {name: case.labels for name, case in self.cases.items() if case.labels}
        new = [name for name in given if record.cases[name].classes is None]
        found: dict[str, set[int]] = {}
        names: dict[int, str] = {}
        for name in progress.track(new, "Reading labels", len(new)):
            with suppress(InputError):  # it is reported when the case is opened
                labels, found[name] = zero_background(as_labels(given[name]), finds_objects)
                record.cases[name].given = describe_classes(labels)
                names |= labels.names
        require_consistent_classes({name: record.cases[name].given or {} for name in given})
        if values := set().union(*found.values()):
            if finds_objects:
                classes = record.classes.for_objects(values, names)
            else:
                known = {**record.classes.names, **names}
                classes = Classes({value: known.get(value, f"class {value}") for value in values})
            record.add_classes(classes, values)
        for name, own in found.items():
            record.cases[name].classes = sorted(own)

    def _project_path(self, name: str) -> Path:
        return self.folder / "projects" / f"{folder_name(self.cases[name])}{project.EXTENSION}"


def _comes_with_work(case: Case) -> bool:
    return bool(case.labels or case.scribbles or case.prompts)


def _describe_grid(grid: Grid) -> tuple[str, str]:
    """Describe a file's grid as a key to ``Record.calibrations``: with its size, and without."""
    steps = "×".join(f"{step:.4g}" for step in grid.spacing) if grid.spacing else "no spacing"
    general = f"{grid.ndim}-D, {steps}"
    return f"{'×'.join(map(str, grid.shape))}, {general}", general


def _resolve_folders(source: Path, folder: PathLike | None) -> tuple[Path, Path]:
    """Return the cases' folder or table, and the work's folder."""
    if source.is_dir() and (record := read_record(source)):
        return Path(os.path.normpath(source.resolve() / record.source)), source
    usual = source / f"labels{EXTENSION}" if source.is_dir() else source.with_suffix(EXTENSION)
    place = Path(folder).absolute() if folder else usual
    if place.resolve() == source.resolve():
        raise InputError(f"{source} holds the cases. Give another folder for the work, with -o.")
    if record := read_record(place):
        other = (place.resolve() / record.source).resolve()
        if other.exists() and other != source.resolve():
            raise InputError(f"{place} holds the work on {other}. Give another folder with -o.")
    return source, place


def _guess_study_preset(cases: Iterable[Case]) -> str:
    """Choose the preset by the first case that can be read."""
    errors = []
    for case in cases:
        try:
            return guess_preset(as_image(case.images), has_mask=case.mask is not None)
        except InputError as error:
            errors.append(error)
    raise errors[0]
