"""Segment a whole study."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import presets
from vqseg.core.claims import lock_directory
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.model import Model
from vqseg.core.threads import thread_count
from vqseg.io.datasets import bids
from vqseg.io.datasets.cases import Case
from vqseg.io.formats import DICOM, find_format, split_series
from vqseg.pipeline.batch import derivatives
from vqseg.pipeline.batch.job import Job
from vqseg.pipeline.batch.layout import STUDY_FILES, Place, remove_partial_files
from vqseg.pipeline.batch.records import Record
from vqseg.pipeline.batch.summary import Study, summarise
from vqseg.pipeline.cases import Cases, Spacing, as_cases, memory_guess
from vqseg.pipeline.executors import open_workers
from vqseg.pipeline.segment import check_numbers, stated_preset
from vqseg.presets.models import as_model


def batch(
    cases: Cases,
    output: PathLike,
    preset: str | None = None,
    *,
    model: Model | PathLike | None = None,
    classes: int | None = None,
    spacing: Spacing = None,
    seed: int = 0,
    contrasts: str | Sequence[str] | None = None,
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
        labels, spacing, box and click; a folder of scans; or a BIDS data set.
    output
        The folder for the results. One run at a time works in it.
    preset, model, classes, spacing, seed
        As for ``segment``. A case's own spacing comes first.
    contrasts
        For a BIDS data set: the channels of every scan, such as ["T1w", "FLAIR"]. By default,
        the model's, or else all that a session has.
    background
        Whether the table has rows for ``Result.background``.
    save_mask, object_class
        Also write ``output/<case>/mask.<ext>``: the ``object_mask`` of that class.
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
    given = [path for path in (cases, model) if isinstance(path, str | os.PathLike)]
    job = _job(Path(output).absolute(), preset, model, classes, spacing, seed)
    if object_class is not None and not save_mask:
        raise InputError("Found an object's class, but no mask to save. Add --save-mask.")
    job = replace(job, save_mask=save_mask, object_class=object_class)
    dataset = _dataset(cases, contrasts, job)
    listed = as_cases(dataset.cases if dataset else cases, job.preset, job.output)
    places = {case.name: job.place(case) for case in listed}
    is_prompted = any(case.box or case.click for case in listed)
    if is_prompted and job.preset and not presets.abilities(job.preset).takes_box:
        raise InputError(
            f"The cases have boxes or clicks, but the preset {job.preset!r} takes none. Choose "
            "another preset, or start the columns' names with 'note_'."
        )
    inputs = [*map(Path, given), *(path for case in listed for path in case.files)]
    _protect_inputs(job.output, places.values(), inputs)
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
    segmented, retired = set(), []

    def fail(case: Case, cause: str) -> None:
        failures[case.name] = cause
        earlier = Record.load(places[case.name])
        # An input that is merely out of reach does not make its result out of date.
        if earlier and (case.name not in missing or earlier.settings != job.settings):
            with suppress(OSError, InputError):
                retired.extend(earlier.retire(places[case.name]))
        on_failure(case.name, cause)

    if jobs is None and scheduler is None:
        jobs = thread_count()
    with (
        open_workers(jobs, scheduler, memory_guess=memory_guess(present)) as workers,
        lock_directory(job.output),
    ):
        if dataset:
            derivatives.describe(job.output, dataset.root)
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
            else:
                done[case.name], is_new = result
                segmented |= {case.name} if is_new else set()
        remove_partial_files(job.output, [places[case.name] for case in waiting])
        for name in failures:
            with suppress(OSError):
                places[name].folder.rmdir()
        study = summarise(
            job.output, listed, places, done, failures, segmented, background=background,
            remarks=dataset.notes if dataset else (),
        )  # fmt: skip
    return replace(study, set_aside=(*sorted(retired), *study.set_aside))


def _job(
    output: Path,
    preset: str | None,
    model: Model | PathLike | None,
    classes: int | None,
    spacing: Spacing,
    seed: int,
) -> Job:
    """Refuse here, once, the settings that would fail every case."""
    model = None if model is None else as_model(model)
    if (preset := stated_preset(preset, model)) is not None:
        presets.abilities(preset)
    check_numbers(classes, seed)
    sizes = None if spacing is None else np.atleast_1d(spacing).astype(float).tolist()
    if not all(size > 0 for size in sizes or ()):
        raise InputError(f"Found the spacing {sizes}; expected positive numbers of millimetres.")
    return Job(output, preset, model, classes, sizes, seed)


def _dataset(cases: Cases, contrasts: str | Sequence[str] | None, job: Job) -> bids.Dataset | None:
    if not (isinstance(cases, str | os.PathLike) and bids.is_dataset(Path(cases))):
        if contrasts:
            raise InputError(
                "Found contrasts to choose, but no BIDS data set to choose them from. Leave them "
                "out: a table's columns name its channels."
            )
        return None
    if isinstance(contrasts, str):
        contrasts = contrasts.split(",")
    if not contrasts and job.model:
        names = job.model.features[: job.model.channels]
        contrasts = names if set(names) <= set(bids.CONTRASTS.values()) else None
    dataset = bids.read_dataset(Path(cases), contrasts)
    derivatives.check_output(job.output, dataset.root)
    return dataset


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
                is_result = place.may_write(name) or bool(earlier and name in earlier.digests)
            if is_result or form.casefold() == top or form.casefold() in own:
                raise InputError(
                    f"{path} is an input, and results in {output} would be written over or "
                    "into it. Choose another output folder."
                )
