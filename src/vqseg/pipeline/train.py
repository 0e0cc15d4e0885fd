"""Learn a model from labelled scans, and find out how well it does on scans that it never saw."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, cast

import numpy as np

from vqseg import presets
from vqseg.analysis.metrics import Contingency
from vqseg.core import progress
from vqseg.core.errors import GreyScaleError, InputError
from vqseg.core.files import PathLike
from vqseg.core.image import Labels
from vqseg.core.model import Model
from vqseg.io.datasets.cases import Case
from vqseg.io.inputs import as_labels
from vqseg.io.label_values import describe_classes, require_consistent_classes
from vqseg.pipeline.cases import Cases, Spacing, as_cases, memory_guess, open_scan
from vqseg.pipeline.executors import Job, Workers, open_workers
from vqseg.pipeline.segment import choose_preset
from vqseg.presets.contract import Scores, SelfValidating, TrainingOptions


@dataclass(frozen=True)
class Training:
    """A model, and each held-out case's Dice under a model that was fitted without it."""

    model: Model
    scans: int
    scores: dict[str, Scores]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Sampled:
    sample: Any
    channels: int
    class_names: dict[int, str]
    class_meanings: dict[int, str]
    notes: tuple[str, ...]


def train(
    cases: Cases,
    preset: str | None = None,
    *,
    quick: bool = False,
    weights: PathLike | None = None,
    folds: int = 3,
    spacing: Spacing = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Model:
    """Learn a model from labelled scans, with one scan in memory at a time.

    Parameters
    ----------
    cases
        A table with the columns case, image (or image_t1, ...), labels and optionally mask;
        or a folder of scans. Cases without labels are passed over.
    preset
        As for ``segment``. The first scan's DICOM header may settle it.
    quick
        For "ultrasound" and "outline": fit only prototypes, on DINOv2's features. That takes
        seconds, works from one labelled image up, and needs no PyTorch.
    weights
        A folder with DINOv2-small's ``model.safetensors``, for those presets. Without it, or the
        environment variable ``VQSEG_WEIGHTS``, that file is downloaded once.
    folds
        Groups of scans for cross-validation; 0 skips it. The Dice of each class is then in
        ``model.settings["cross_validation"]``. "ultrasound" and "outline" choose their own groups.
    spacing, seed
        As for ``segment``.
    jobs
        Work on up to this many scans at once, each in a process of its own.
    scheduler
        The address of a Dask scheduler whose workers see the same files.

    Returns
    -------
    Model
        It gives the labels' own values, and holds no case's name.

    Examples
    --------
    >>> for seed in range(2):
    ...     phantom = vqseg.phantoms.lesion_phantom(seed, contrast=-9, shape=(64, 64))
    ...     vqseg.write(phantom.image, f"labelled/{seed}.png")
    ...     vqseg.write(phantom.truth, f"labelled/{seed}_labels.png")
    >>> train("labelled", preset="l2lvq", folds=0).classes
    (1, 2)
    """
    training = run_training(
        cases, preset, folds, quick=quick, weights=weights, spacing=spacing, seed=seed, jobs=jobs,
        scheduler=scheduler,
    )  # fmt: skip
    return training.model


def run_training(
    source: Cases,
    preset: str | None,
    folds: int,
    *,
    quick: bool = False,
    weights: PathLike | None = None,
    spacing: Spacing = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Training:
    """Run ``train``, and add what a model must not hold: figures and notes by the cases' names."""
    if folds == 1 or folds < 0 or seed < 0:
        raise InputError(
            f"Found {folds} folds and the seed {seed}; expected 2 folds or more (or 0, to skip "
            "cross-validation) and a seed of 0 or more."
        )
    listed = as_cases(source, preset)
    cases = _keep_labelled(listed)
    preset = preset or choose_preset(None, None, open_scan(cases[0], spacing).image)
    validates_itself = presets.abilities(preset).validates_itself
    if (quick or weights) and not validates_itself:
        raise InputError(
            "'quick' and 'weights' are for the presets 'ultrasound' and 'outline'. Leave them "
            f"out: {preset!r} always fits prototypes alone."
        )
    people = _number_people(cases)
    folds = min(folds, max(people) + 1) if max(people) > 0 else 0
    seeded = [(case, seed + place) for place, case in enumerate(cases)]

    with open_workers(jobs, scheduler, memory_guess=memory_guess(cases)) as workers:
        sampled = _run_all(workers, partial(_sample, preset, spacing), seeded, "Sampling scans")
        _require_same_channels(cases, sampled)
        require_consistent_classes(
            {case.name: part.class_meanings for case, part in zip(cases, sampled, strict=True)}
        )
        samples, method = [part.sample for part in sampled], presets.load(preset)
        notes = [note for part in sampled for note in part.notes]
        if validates_itself:
            options = TrainingOptions(quick, weights, wants_scores=folds > 0, people=people)
            learned = cast(SelfValidating, method).learn_and_validate(samples, seed, options)
            model, scores = learned.model, learned.scores if folds else {}
            folds = 1  # it holds out one part
            notes += learned.notes
        else:
            # People take turns among the folds, so a table sorted by site or date is mixed.
            fold_of = [person % folds for person in people] if folds else []
            subsets = [
                [samples[index] for index, own in enumerate(fold_of) if own != fold]
                for fold in range(folds)
            ]
            model, *fold_models = (
                method.learn(subset, seed)
                for subset in progress.track([samples, *subsets], "Learning", folds + 1)
            )
            trials = [(cases[index], fold_models[fold]) for index, fold in enumerate(fold_of)]
            score = partial(_score, spacing)
            scores = dict(enumerate(_run_all(workers, score, trials, "Cross-validating")))

    names = {value: name for part in sampled for value, name in part.class_names.items()}
    names = {value: name for value, name in names.items() if value in model.classes}
    settings = dict(model.settings)
    if dice := _average_by_class(list(scores.values())):
        settings["cross_validation"] = {"folds": folds, "scans": len(scores), "dice": dice}
    if len(cases) < len(listed):
        notes.insert(0, f"Passed over {len(listed) - len(cases)} case(s) without labels.")
    return Training(
        replace(model, settings=settings, class_names={**model.class_names, **names}),
        len(cases),
        {cases[place].name: score for place, score in scores.items()},
        tuple(dict.fromkeys(notes)),
    )


def _average_by_class(scores: Sequence[Scores]) -> dict[str, float]:
    """Average each class's Dice over the scans whose labels have it. Keys are text, for JSON."""
    values = sorted({value for score in scores for value in score})
    return {str(v): fmean(score[v] for score in scores if v in score) for v in values}


def _number_people(cases: Sequence[Case]) -> list[int]:
    """Number each case's person from 0. Names that start with one BIDS subject are one person."""
    numbers: dict[str, int] = {}
    subjects = (re.sub(r"^(sub-[a-zA-Z0-9]+)[_/].*", r"\1", case.name) for case in cases)
    return [numbers.setdefault(subject, len(numbers)) for subject in subjects]


def _keep_labelled(listed: Sequence[Case]) -> list[Case]:
    cases = [replace(case, scribbles=None) for case in listed if case.labels]
    if not cases:
        raise InputError(
            "No case has labels to learn from. Name the files of true labels or outlines in a "
            "column 'labels' ('mask' is the region to segment), or NAME_labels in a folder."
        )
    if problems := [f"{case.name}: {problem}" for case in cases if (problem := case.missing())]:
        raise InputError("\n  ".join(["Fix or remove these cases, then train again:", *problems]))
    return cases


def _require_same_channels(cases: Sequence[Case], sampled: Sequence[_Sampled]) -> None:
    for case, part in zip(cases, sampled, strict=True):
        if part.channels != sampled[0].channels:
            raise InputError(
                f"The case {case.name} has {part.channels} channels, but {cases[0].name} has "
                f"{sampled[0].channels}. Give every case the same channels."
            )


def _run_all(workers: Workers, job: Job, items: Sequence[tuple[Any, ...]], what: str) -> list[Any]:
    """Run a job on items that start with their case, in order. The first failure ends it."""
    results = {}
    for index, result in workers.results(job, items, what):
        if isinstance(result, InputError):
            raise InputError(f"Case {items[index][0].name}: {result}") from result
        if isinstance(result, BaseException):
            raise result
        results[index] = result
    return [results[index] for index in range(len(items))]


def _sample(preset: str, spacing: Spacing, item: tuple[Case, int]) -> _Sampled:
    case, seed = item
    scan, truth = open_scan(case, spacing), _read_truth(case)
    task = replace(scan.task_for(preset), seed=seed)
    sample = presets.load(preset).sample(task, scan.frames_of(truth, preset))
    channels = 1 if scan.image.colour else scan.image.channels
    notes = (*case.notes, *task.image.notes)
    return _Sampled(sample, channels, dict(truth.names), describe_classes(truth), notes)


def _score(spacing: Spacing, item: tuple[Case, Model]) -> Scores:
    """Segment a held-out scan as a user would."""
    case, model = item
    scan = open_scan(case, spacing)
    truth = scan.frames_of(_read_truth(case), model.preset)
    try:
        labels = scan.segment(model=model).labels
    except GreyScaleError:  # the model fails on it, which is what validation is there to show
        return {value: 0.0 for frame in truth for value in np.unique(frame).tolist() if value}
    pairs = zip(labels.stack, truth, strict=False)
    table = Contingency.of(_keep_drawn(found.reshape(true.shape), true) for found, true in pairs)
    rates = table.rates({value: value for value in table.labels})
    return {value: rates[value][0] for value in table.truth if value}


def _keep_drawn(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the slices that nobody labelled, if a volume has those between labelled ones."""
    if truth.ndim != 3:
        return found, truth
    for axis in range(3):
        drawn = np.flatnonzero(truth.any(axis=tuple({0, 1, 2} - {axis})))
        if len(drawn) and (len(drawn) < 3 or 2 * len(drawn) < np.ptp(drawn) + 3):
            found, truth = found.take(drawn, axis), truth.take(drawn, axis)
    return found, truth


def _read_truth(case: Case) -> Labels:
    assert case.labels is not None
    return as_labels(case.labels)
