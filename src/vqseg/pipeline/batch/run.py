"""Segment a whole study."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.analysis.measure import parse_features
from vqseg.analysis.quality import alarms, find_outliers, ranked
from vqseg.analysis.report.privacy import anonymise
from vqseg.core import progress
from vqseg.core.claims import claim
from vqseg.core.errors import CheckWarning, InputError
from vqseg.core.files import PathLike, protect_edits, remove_partial_files
from vqseg.core.model import Model
from vqseg.core.threads import thread_count
from vqseg.io.datasets import bids
from vqseg.io.datasets.cases import Case, name_key
from vqseg.io.formats import DICOM, find_format, split_series
from vqseg.io.label_values import describe_classes, require_consistent_classes
from vqseg.io.read import read_labels
from vqseg.pipeline.batch import derivatives
from vqseg.pipeline.batch.records import Job, Place, Record, digest
from vqseg.pipeline.batch.study import (
    BEATS,
    PAGE,
    REGIONS,
    STUDY_FILES,
    TABLE,
    VENTRICLE,
    VOLUMES,
    Entry,
    Study,
    compare_contrasts,
    update_index,
)
from vqseg.pipeline.batch.summaries import (
    make_tables,
    write_frequency_maps,
    write_overview,
    write_tables,
)
from vqseg.pipeline.batch.worker import update_case
from vqseg.pipeline.cases import Cases, Spacing, as_cases, memory_guess
from vqseg.pipeline.executors import Workers, open_workers
from vqseg.pipeline.segment import check_numbers, stated_preset
from vqseg.presets.models import as_model

Words = str | Sequence[str] | None  # a list, or one text with commas between its items
WITHHELD = "(A message that may name a file is in the table only.)"


def batch(
    cases: Cases,
    output: PathLike,
    preset: str | None = None,
    *,
    model: Model | PathLike | None = None,
    classes: int | None = None,
    spacing: Spacing = None,
    seed: int = 0,
    contrasts: Words = None,
    subjects: Words = None,
    sessions: Words = None,
    runs: Words = None,
    acquisitions: Words = None,
    morphometry: bool = False,
    mni: bool = False,
    ventricle: bool = False,
    features: Words = None,
    background: bool = True,
    save_mask: bool = False,
    object_class: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_failure: Callable[[str, str], None] = lambda case, cause: None,
) -> Study:
    """Segment every case into ``output/<case>/labels.<ext>``, and write tables and a page.

    The results of a BIDS data set are written as BIDS derivatives instead.

    A bad case never stops the rest: look at the result's ``failures``. Cases whose inputs, model
    and settings are as they were in an earlier run are not segmented again. A file that vqseg did
    not write, or that someone has edited, is renamed and never replaced.

    Parameters
    ----------
    cases
        A table with the columns case, image (or image_t1, ...) and optionally mask, scribbles,
        labels, spacing, click, box and polygon; a folder of scans; or a BIDS data set.
    output
        The folder for the results. Runs on different cases may share it, also at the same time,
        and its tables then hold the cases of all.
    preset, model, classes, spacing, seed
        As for ``segment``. A case's own spacing comes first.
    contrasts
        For a BIDS data set: the channels of every scan, such as ["T1w", "FLAIR"]. By default,
        the model's, or else all that a session has.
    subjects, sessions, runs, acquisitions
        For a BIDS data set: keep only these labels, such as ["01", "sub-02"] or "01,02".
    morphometry
        For brains: also write and measure the cortex's regions and thickness, and write a tidy
        table of regions that is joined with ``participants.tsv``.
    mni
        For brains: also write the maps in MNI space, their frequency maps, and that table.
    ventricle
        For cine loops of an apical view: also tabulate volumes and ejection fraction.
    features
        Further columns of the table of measurements, as for ``measure``.
    background
        Whether the table has rows for ``Result.background``.
    save_mask, object_class
        Also write ``output/<case>/mask.<ext>``: the ``object_mask`` of that class, which is also
        the ventricle's.
    jobs
        Work on at most this many cases at once. By default, as cores and memory allow.
    scheduler
        The address of a Dask scheduler whose workers see the same files.
    on_failure
        Called with a case's name and the cause as soon as it is known; missing files come first.

    Returns
    -------
    Study
        The files written, the table's rows, the failures, and the order in which to check cases.

    Examples
    --------
    >>> import tempfile
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/a.npy", speckle)
    ...     study = batch(folder, f"{folder}/results", "l2lvq")
    >>> study.ranking, study.failures
    (('a',), {})
    """
    files = [Path(given) for given in (cases, model) if isinstance(given, str | os.PathLike)]
    model = None if model is None else as_model(model)
    job = Job(
        output=Path(output).absolute(),
        preset=stated_preset(preset, model),
        model=model,
        classes=classes,
        spacing=None if spacing is None else np.atleast_1d(spacing).astype(float).tolist(),
        seed=seed,
        save_mask=save_mask,
        object_class=object_class,
        requested=tuple(name for name, on in [("morphometry", morphometry), ("mni", mni)] if on),
        features=parse_features(features or ()),
        ventricle=ventricle,
    )
    _check_settings(job)
    filters = {"sub": subjects, "ses": sessions, "run": runs, "acq": acquisitions}
    run = _list_cases(job, cases, _split(contrasts), {k: _split(v) for k, v in filters.items()})
    files += [path for case in run.cases for path in case.files]
    _protect_inputs(job.output, map(job.place, run.cases), files)
    missing = {case.name: cause for case in run.cases if (cause := case.missing())}
    present = [case for case in run.cases if case.name not in missing]
    _check_cases(job, present)

    if jobs is None and scheduler is None:
        jobs = thread_count()
    with (
        open_workers(jobs, scheduler, memory_guess=memory_guess(present)) as workers,
        claim(job.output, "cases", [name_key(case.name) for case in run.cases]),
    ):
        if run.dataset:
            with claim(job.output, "tables", wait=True):
                derivatives.describe_dataset(job.output, run.dataset.root)
        run.segment(workers, missing, on_failure)
        with claim(job.output, "tables", wait=True):
            study = run.summarise(background)
    if flagged := [name for name in study.ranking if alarms(study.checks[name])]:
        message = f"Check {bids.name_some(flagged)}: see study.reasons(case), or {study.page}."
        warnings.warn(f"{len(flagged)} case(s) fail a check. {message}", CheckWarning, stacklevel=2)
    return study


@dataclass
class _Run:
    """The cases of one call of ``batch``, and what has become of them.

    Attributes
    ----------
    source
        As in ``Entry``. A list of cases has none.
    attributes
        As in ``Entry``, by the cases' names.
    """

    job: Job
    cases: Sequence[Case]
    source: str | None = None
    dataset: bids.Dataset | None = None
    attributes: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    segmented: set[str] = field(default_factory=set)
    retired: list[Path] = field(default_factory=list)

    def segment(
        self, workers: Workers, missing: Mapping[str, str], on_failure: Callable[[str, str], None]
    ) -> None:
        """Bring each case up to date, or note why it fails."""
        job, waiting = self.job, []

        def fail(case: Case, cause: str) -> None:
            self.failures[case.name] = cause
            earlier = Record.load(job.place(case))
            # An input that is merely out of reach does not make its result out of date.
            if earlier and (case.name not in missing or earlier.settings != job.settings):
                with suppress(OSError, InputError):
                    self.retired += earlier.retire(job.place(case))
            on_failure(case.name, cause)

        for case in self.cases:
            if case.name in missing:
                fail(case, missing[case.name])
            elif record := job.find_current_record(case):
                self.records[case.name] = record
            else:
                waiting.append(case)
        if waiting:
            _require_consistent_truths(self.cases)
        update = partial(update_case, job)
        for index, result in workers.results(update, waiting, "Segmenting cases"):
            case = waiting[index]
            if isinstance(result, BaseException):
                kind = "" if isinstance(result, InputError) else f"{type(result).__name__}: "
                fail(case, f"{kind}{result}")
            else:
                self.records[case.name], is_new = result
                if is_new:
                    self.segmented.add(case.name)
        for case in waiting:
            place = job.place(case)
            remove_partial_files(place.folder, place.may_write)
            if case.name in self.failures:
                with suppress(OSError):
                    place.folder.rmdir()

    def summarise(self, background: bool) -> Study:
        """Write the tables and the page, for these cases and those of other runs."""
        output, own = self.job.output, [self._make_entry(case) for case in self.cases]
        remove_partial_files(output, lambda name: name.startswith((*STUDY_FILES, ".vqseg-")))
        entries, remarks = update_index(output, own, self.job.settings, self._is_withdrawn)
        records = {entry.name: entry.record for entry in entries if entry.record}
        outliers = find_outliers({name: r.rows_without_background() for name, r in records.items()})
        ranking = ranked({name: records[name].checks for name in (*outliers, *records)}, outliers)
        reasons = {name: alarms(records[name].checks) + outliers.get(name, []) for name in ranking}
        tables = make_tables(entries, reasons, background)
        with protect_edits(set_aside=True) as in_the_way:
            write_tables(output, tables)
            shared = [*compare_contrasts(entries), *write_frequency_maps(output, entries)]
            notes = self.dataset.notes if self.dataset else []
            write_overview(output, entries, reasons, outliers, [*notes, *shared])

        names = {case.name for case in self.cases}
        done = [(entry, entry.record) for entry in own if entry.record]
        rows = {file: [row for row in tables[file] if row["case"] in names] for file in tables}
        fresh = [(entry, record) for entry, record in done if entry.name in self.segmented]
        kept = [output / entry.folder / name for entry, record in fresh for name in record.kept]
        return Study(
            table=output / TABLE,
            page=output / PAGE,
            rows=rows[TABLE],
            volumes=rows[VOLUMES],
            regions=rows[REGIONS],
            beats=rows[BEATS],
            ventricle=rows[VENTRICLE],
            labels={e.name: output / e.folder / record.label_file for e, record in done},
            failures={e.name: self.failures[e.name] for e in own if not e.record},
            outliers={name: why for name, why in outliers.items() if name in names},
            checks={entry.name: record.checks for entry, record in done},
            ranking=tuple(name for name in ranking if name in names),
            segmented=tuple(entry.name for entry, _ in fresh),
            set_aside=(*sorted(self.retired), *kept, *in_the_way),
            notes=Counter(note for entry, _ in done for note in entry.notes),
            remarks=(*notes, *remarks, *shared),
        )

    def _make_entry(self, case: Case) -> Entry:
        record, identifiers = self.records.get(case.name), {}
        notes = [*case.notes, *record.notes] if record else [self.failures[case.name]]
        notes = list(map(self.job.shorten_paths, notes))
        if isinstance(case, bids.BidsCase):
            identifiers = case.identifiers | {"contrasts": " ".join(case.suffixes)}
        return Entry(
            name=case.name,
            folder=self.job.place(case).folder.relative_to(self.job.output).as_posix(),
            source=self.source or "a list",
            identifiers=identifiers,
            attributes=self.attributes.get(case.name, {}),
            notes=notes,
            page_notes=anonymise(notes, case.files, WITHHELD),
            status="ok" if record else "failed",
            record=record,
        )

    def _is_withdrawn(self, entry: Entry) -> bool:
        """Whether this run would have listed another run's case, if it were still in the study."""
        if self.dataset:
            return entry.name not in self.dataset.sessions.get(entry.folder, [entry.name])
        return entry.source == self.source


def _split(words: Words) -> list[str]:
    given = [] if words is None else np.atleast_1d(words).tolist()
    return [word.strip() for text in given for word in str(text).split(",")]


def _check_settings(job: Job) -> None:
    """Refuse here, once, the settings that would fail every case."""
    abilities = presets.abilities(job.preset) if job.preset else None
    check_numbers(job.classes, job.seed)
    if not all(size > 0 for size in job.spacing or ()):
        raise InputError(
            f"Found the spacing {job.spacing}; expected positive numbers of millimetres."
        )
    if job.object_class is not None and not (job.save_mask or job.ventricle):
        raise InputError("Found an object's class, but no mask to save. Add --save-mask.")
    if job.requested and abilities and abilities.finds_objects:
        raise InputError(f"--{job.requested[0]} is for brains, not for the preset {job.preset!r}.")


def _check_cases(job: Job, cases: Sequence[Case]) -> None:
    """Refuse cases that need a preset, or another one."""
    takes_shapes = job.preset is None or "boxes" in presets.abilities(job.preset).prompts
    if any(case.prompts for case in cases) and not takes_shapes:
        raise InputError(
            f"The cases have clicks, boxes or polygons, but the preset {job.preset!r} takes none. "
            "Choose another preset, or start the columns' names with 'note_'."
        )
    first_images = (split_series(case.images[0])[0] for case in cases)
    readable = (path for path in first_images if os.access(path, os.R_OK))
    if job.preset is None and not any(find_format(path) is DICOM for path in readable):
        raise InputError(
            f"No file says what kind of scan it is. Give a preset ({', '.join(presets.NAMES)}) "
            "or a model."
        )


def _require_consistent_truths(cases: Sequence[Case]) -> None:
    """Refuse true labels whose values would put different classes in one class's scores."""
    truths, classes = {case.name: case.labels for case in cases if case.labels}, {}
    for name, path in progress.track(truths.items(), "Reading labels", len(truths)):
        with suppress(InputError):  # which fails only its own case
            classes[name] = describe_classes(read_labels(path))
    require_consistent_classes(classes)


def _list_cases(job: Job, source: Cases, contrasts: Sequence[str], filters: bids.Filters) -> _Run:
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    if path and bids.is_dataset(path):
        return _list_bids_cases(job, path, contrasts, filters)
    if contrasts or any(filters.values()):
        raise InputError(
            "Found contrasts, subjects or sessions to choose, but no BIDS data set to choose them "
            "from. Leave them out: a table's rows and columns name its cases and channels."
        )
    cases = as_cases(source, job.preset, job.output)
    if path is None:
        return _Run(job, cases)
    job = replace(job, source_folder=path if path.is_dir() else path.parent)
    with suppress(ValueError):  # on another drive; else a study stays the same when it is moved
        path = Path(os.path.relpath(path, job.output))
    return _Run(job, cases, digest(path.as_posix()))


def _list_bids_cases(job: Job, path: Path, contrasts: Sequence[str], filters: bids.Filters) -> _Run:
    if not contrasts and job.model:
        names = job.model.features[: job.model.channels]
        contrasts = names if set(names) <= set(bids.CONTRASTS.values()) else []
    dataset = bids.read_dataset(path, contrasts, filters)
    derivatives.check_output(job.output, dataset.root)
    attributes = bids.read_attributes(dataset) if job.requested else {}
    lacking = [name for name, columns in attributes.items() if not columns]
    if lacking and any(attributes.values()):
        dataset.notes.append(f"participants.tsv has no row for {bids.name_some(lacking)}.")
    job = replace(job, source_folder=dataset.root)
    return _Run(job, dataset.cases, dataset=dataset, attributes=attributes)


def _protect_inputs(output: Path, places: Iterable[Place], inputs: Sequence[Path]) -> None:
    """Refuse an output folder in which any case's result would land on any input."""
    top = os.path.realpath(output).casefold()
    own = {os.path.realpath(place.folder).casefold(): place for place in places}
    for path in inputs:
        for form in (os.path.realpath(split_series(path)[0]), os.fspath(path.absolute())):
            folder, name = os.path.split(form.casefold())
            is_result = folder == top and name.startswith(STUDY_FILES)
            if place := own.get(folder):
                earlier = Record.load(place)
                is_result = place.may_write(name) or bool(
                    earlier and place.folder / name in earlier.manifest(place)
                )
            if is_result or form.casefold() == top or form.casefold() in own:
                raise InputError(
                    f"{path} is an input, and results in {output} would be written over or "
                    "into it. Choose another output folder."
                )
