"""The cases of a worklist: how far each has come, their order, and their model."""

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
from vqseg.core.model import Model
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.io.inputs import as_image, as_labels
from vqseg.pipeline.cases import as_cases, case_spacing
from vqseg.presets.models import as_model, kind_of
from vqseg.viewer import project
from vqseg.viewer.session import Session
from vqseg.viewer.state import (
    classes_of,
    colours_for,
    first_classes,
    likely_preset,
    object_classes,
)
from vqseg.viewer.worklist import truth
from vqseg.viewer.worklist.record import EXTENSION, Entry, Record, Status, read_record


class Cases:
    """The part of a ``Worklist`` that needs no open case. It holds the folder until ``close``."""

    def __init__(
        self,
        source: PathLike,
        folder: PathLike | None,
        preset: str | None,
        model: Model | PathLike | None,
        spacing: float | Sequence[float] | None,
        seed: int | None,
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
                claim.enter_context(lock_directory(self.folder))
            except InputError as error:
                raise InputError(f"{error} -o names the folder for the work.") from error
            self._resume(read_record(self.folder), preset, given)
            if spacing is not None:
                self.record.spacing = np.atleast_1d(spacing).tolist()
            self.record.seed = self.record.seed if seed is None else seed
            self._claim = claim.pop_all()

    def close(self) -> None:
        """Let another window have the folder."""
        self._claim.close()

    @property
    def names(self) -> list[str]:
        """The cases in order. Proposals come last, the most doubtful first."""
        return [name for name in self.record.cases if name in self.cases]

    @property
    def model_file(self) -> Path | None:
        return self.folder / self.record.model if self.record.model else None

    def status(self, name: str) -> Status:
        case = self.cases[name]
        if own := self.record.cases[name].status:
            return own
        if case.labels:
            return Status.GIVEN
        if self.came_with_work(name):
            return Status.STARTED
        return Status.PROPOSED if self._proposes else Status.TO_DO

    def came_with_work(self, name: str) -> bool:
        """Whether the folder or the table gives a case labels or a prompt."""
        case = self.cases[name]
        return bool(case.labels or case.scribbles or case.box or case.click)

    def is_checked(self, name: str, loaded: Session) -> bool:
        """Whether a person stands for the labels that ``load`` gave. It may be edited meanwhile."""
        return self.status(name).is_checked and loaded.engine.saved(loaded.state) is not None

    def checks(self, name: str) -> Mapping[str, float] | None:
        """Those of a case's proposal; None if it is none, or has not been made yet."""
        return self.record.cases[name].checks if self.status(name) == Status.PROPOSED else None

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
                self.record.add_classes(classes_of(model, record.names), set(model.classes))
            record.model, self._proposes = (
                project.relative_path(path, self.folder),
                _needs_no_prompt(model),
            )
            for entry in record.cases.values():
                entry.checks = None
            record.save(self.folder)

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
                session.start_from(case.scribbles, case.box, case.click)
        session.state = session.state.with_classes(record.names, record.colours)
        session.notes += case.notes
        return session

    def _resume(self, record: Record | None, preset: str, model: Model | None) -> None:
        source, names = project.relative_path(self.source, self.folder), first_classes(preset)
        self.record = record = record or Record(source, preset, names, colours_for(names, {}))
        if record.preset != preset:
            record.preset, record.model = preset, None
            if not self.record.classes_in_use():
                record.names, record.colours = names, colours_for(names, {})
        record.source = source
        self._proposes = bool(self.model_file and _needs_no_prompt(as_model(self.model_file)))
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
            self.record.add_classes(
                object_classes(values, known) if finds_objects else plain, values
            )
        for name, own in found.items():
            record.cases[name].classes = sorted(own)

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


def _needs_no_prompt(model: Model) -> bool:
    return not kind_of(model).needs_prompt
