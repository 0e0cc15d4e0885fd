"""Segment a whole study."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from vqseg import presets
from vqseg.atomic import PathLike
from vqseg.cohort import records
from vqseg.cohort.job import Job
from vqseg.cohort.records import Record
from vqseg.cohort.summary import Study, summarise
from vqseg.errors import InputError
from vqseg.io.cases import Case
from vqseg.io.formats import DICOM, find_format, split_series
from vqseg.kernels.threads import thread_count
from vqseg.model import Model, load_model
from vqseg.pipeline.cases import Cases, Spacing, as_cases, memory_guess
from vqseg.pipeline.workers import open_workers


def batch(
    cases: Cases,
    output: PathLike,
    preset: str | None = None,
    *,
    model: Model | PathLike | None = None,
    classes: int | None = None,
    spacing: Spacing = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_failure: Callable[[str, str], None] = lambda case, cause: None,
) -> Study:
    """Segment every case into ``output/<case>/labels.<ext>``, and write a table and a page.

    A bad case never stops the rest: look at the result's ``failures``. Cases whose inputs, model
    and settings are as they were in an earlier run are not segmented again.

    Parameters
    ----------
    cases
        A table with the columns case, image (or image_t1, ...) and optionally mask, scribbles
        and labels; or a folder of scans.
    preset, model, classes, spacing, seed
        As for ``segment``.
    jobs
        Work on at most this many cases at once. By default, as cores and memory allow.
    scheduler
        The address of a Dask scheduler whose workers see the same files.
    on_failure
        Called with a case's name and the cause as soon as it is known; missing files come first.
    """
    given = [path for path in (cases, model) if isinstance(path, str | os.PathLike)]
    job = _job(Path(output).absolute(), preset, model, classes, spacing, seed)
    listed = as_cases(cases, job.preset, job.output)
    _protect_inputs(job, listed, [Path(path) for path in given])
    missing = {case.name: cause for case in listed if (cause := case.missing())}
    present = [case for case in listed if case.name not in missing]
    readable = (
        path for case in present if os.access(path := split_series(case.images[0])[0], os.R_OK)
    )
    if job.preset is None and not any(find_format(path) is DICOM for path in readable):
        raise InputError(
            f"No file says what kind of scan it is. Give a preset ({', '.join(presets.NAMES)}) "
            "or a model."
        )
    failures: dict[str, str] = {}
    segmented = set()

    def fail(case: Case, cause: str) -> None:
        failures[case.name] = cause
        earlier = Record.load(job.folder(case))
        # An input that is merely out of reach does not make its result out of date.
        if earlier and (case.name not in missing or earlier.settings != job.settings):
            with suppress(OSError):
                records.set_aside(job.folder(case), earlier, "outdated")
        on_failure(case.name, cause)

    if jobs is None and scheduler is None:
        jobs = thread_count()
    with open_workers(jobs, scheduler, memory_guess=memory_guess(present)) as workers:
        _prepare(job.output)
        for case in listed:
            if case.name in missing:
                fail(case, missing[case.name])
        done = {case.name: record for case in present if (record := job.untouched(case))}
        waiting = [case for case in present if case.name not in done]
        for index, result in workers.results(job, waiting, "Segmenting cases"):
            case = waiting[index]
            if isinstance(result, BaseException):
                kind = "" if isinstance(result, InputError) else f"{type(result).__name__}: "
                fail(case, f"{kind}{result}")
                with suppress(OSError):
                    records.remove_partial_files(job.folder(case))
                    job.folder(case).rmdir()
            else:
                done[case.name], is_new = result
                segmented |= {case.name} if is_new else set()
    return summarise(job.output, listed, done, failures, segmented)


def _job(
    output: Path,
    preset: str | None,
    model: Model | PathLike | None,
    classes: int | None,
    spacing: Spacing,
    seed: int,
) -> Job:
    """Refuse here, once, the settings that would fail every case."""
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    if model is not None:
        if preset not in (None, model.preset):
            raise InputError(
                f"The model is a {model.preset!r} one. Leave the preset {preset!r} out."
            )
        preset = model.preset
    if preset not in (None, *presets.NAMES):
        presets.load(preset)
    sizes = None if spacing is None else np.atleast_1d(spacing).astype(float).tolist()
    if seed < 0 or (classes is not None and classes < 1) or not all(s > 0 for s in sizes or ()):
        raise InputError(
            f"Found the seed {seed}, classes {classes} and the spacing {sizes}; expected a seed of "
            "0 or more, and the others positive or left out."
        )
    return Job(output, preset, model, classes, sizes, seed)


def _protect_inputs(job: Job, cases: Sequence[Case], others: Sequence[Path]) -> None:
    """Refuse an output folder in which any case's result would land on any input."""
    output = os.path.realpath(job.output)
    places = [output, *(os.path.realpath(job.folder(case)) for case in cases)]
    folders = {place.casefold() for place in places}
    own = (f"{records.LABELS}.", records.RECORD, records.THUMBNAIL, records.TABLE, records.PAGE)
    for path in [*others, *(path for case in cases for path in case.files)]:
        for form in (os.path.realpath(split_series(path)[0]), os.fspath(path.absolute())):
            folder, name = os.path.split(form.casefold())
            if form.casefold() in folders or (folder in folders and name.startswith(own)):
                raise InputError(
                    f"{path} is an input, and results in {job.output} would be written over or "
                    "into it. Choose another output folder."
                )


def _prepare(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
        records.remove_partial_files(output)
    except OSError as error:
        raise InputError(
            f"{output} cannot be written to: {error.strerror}. Choose another output folder."
        ) from error
