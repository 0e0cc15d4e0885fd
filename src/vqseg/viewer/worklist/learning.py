"""Train on the checked cases of a worklist, and propose labels for the others."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.io.write import default_extension, write
from vqseg.pipeline.cases import open_scan, stated_contrasts
from vqseg.pipeline.train import Training, run_training
from vqseg.presets.models import load_model
from vqseg.presets.outline import renew_prototypes
from vqseg.viewer.exchange import export_labels
from vqseg.viewer.suggestions import compute_uncertainty
from vqseg.viewer.worklist.record import Status
from vqseg.viewer.worklist.worklist import Worklist

_FOLDS = 3


class _LabelFiles:
    """The checked cases' labels as files, each written anew only when its work has changed."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="vqseg-"))
        self._cases: dict[str, tuple[object, Case]] = {}
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def list_cases(self, worklist: Worklist) -> list[Case]:
        names, cases = [name for name in worklist.names if worklist.status(name).is_checked], []
        for name in progress.track(names, "Gathering labels", len(names)):
            version = worklist.version(name)
            if name not in self._cases or self._cases[name][0] != version:
                if (case := self._write_labels(worklist, name)) is None:
                    continue
                self._cases[name] = version, case
            cases.append(self._cases[name][1])
        return cases

    def _write_labels(self, worklist: Worklist, name: str) -> Case | None:
        try:
            session = worklist.load(name)
        except InputError:
            return None  # it is among the worklist's problems
        if not worklist.is_checked(name, session):
            return None
        labels, case = export_labels(session.engine, session.state), worklist.cases[name]
        path = self._folder / f"{folder_name(case)}{default_extension(labels)}"
        write(labels, path)
        case = replace(case, scribbles=None, box=None, click=None, polygon=None)
        return replace(case, labels=path, spacing=session.state.spacing)


_label_files: weakref.WeakKeyDictionary[Worklist, _LabelFiles] = weakref.WeakKeyDictionary()


def train(worklist: Worklist) -> Training:
    """Learn from the checked cases alone, and make the model the worklist's.

    If it has a quick model's prototypes, ``update`` goes on fitting those.
    """
    training = _learn(worklist, _LabelFiles(), quick=False)
    if training.model.kind in ("quick", "combined"):
        worklist.learn_on_from(training.model)
    else:
        worklist.use_model(training.model)
    return training


def update(worklist: Worklist) -> Training | None:
    """Fit prototypes to the checked cases, in place of the last ones, once a case has an object."""
    if not any(worklist.status(n) in (Status.ACCEPTED, Status.GIVEN) for n in worklist.names):
        return None
    if worklist not in _label_files:
        _label_files[worklist] = _LabelFiles()
    training = _learn(worklist, _label_files[worklist], quick=True)
    if (path := worklist.model_file) and path.exists():
        training = replace(training, model=renew_prototypes(load_model(path), training.model))
    worklist.use_model(training.model, is_interim=True)
    return training


def _learn(worklist: Worklist, files: _LabelFiles, quick: bool) -> Training:
    record, folds = worklist.record, 0 if quick else _FOLDS
    if not (cases := files.list_cases(worklist)):
        raise InputError("No case is accepted yet. Label a few, and accept each with Enter.")
    training = run_training(cases, record.preset, folds, quick=quick, seed=record.seed)
    named = {v: name for v, name in record.classes.names.items() if v in training.model.classes}
    return replace(training, model=replace(training.model, class_names=named))


def summarise(worklist: Worklist, training: Training) -> str:
    """Say what the model was trained on, and its Dice on held-out cases."""
    text = f"Trained on {training.scans}."
    if started := sum(worklist.status(name) == Status.STARTED for name in worklist.names):
        text = f"Trained on {training.scans}, without {started} started but not accepted."
    if unread := [name for name in worklist.problems if worklist.status(name).is_checked]:
        text += f" Left out {len(unread)} that cannot be read, such as {unread[0]}."
    background = worklist.record.classes.background
    scores = {
        name: [dice for value, dice in by_class.items() if value != background]
        for name, by_class in training.scores.items()
    }
    if dice := {name: fmean(own) for name, own in scores.items() if own}:
        worst = min(dice, key=dice.__getitem__)
        text += f" Dice {fmean(dice.values()):.2f} on {len(dice)} held out"
        text += f"; lowest {dice[worst]:.2f}, in {worst}." if len(dice) > 1 else "."
    return text


def list_unranked(worklist: Worklist) -> list[str]:
    """List the cases whose proposal has not been made yet."""
    proposed = (name for name in worklist.names if worklist.status(name) == Status.PROPOSED)
    return [name for name in proposed if worklist.checks(name) is None]


def propose(worklist: Worklist, names: Sequence[str] | None = None) -> None:
    """Rank these cases, or all unranked ones, by how much a label would teach the model.

    That is uncertainty sampling, with the cases that are unlike any checked one first. Their labels
    are made when they open.
    """
    names = list_unranked(worklist) if names is None else names
    if not (path := worklist.model_file) or not names:
        return
    model, record, checks = load_model(path), worklist.record, {}
    for name in progress.track(names, "Proposing labels", len(names)):
        case = worklist.cases[name]
        try:
            with progress.listening(None):  # a scan's own stages would hide the count
                scan = open_scan(case, record.spacing)
                contrasts = stated_contrasts(case, scan.image, record.preset)
                result = scan.segment(model=model, contrasts=contrasts, seed=record.seed)
            checks[name] = dict(result.checks)
            if "doubt" not in result.checks:
                labelled = result.labels.stack[0] != 0
                uncertainty = compute_uncertainty(result.probabilities.stack[0])
                checks[name]["doubt"] = float(uncertainty.sum() / max(labelled.sum(), 1))
        except InputError as error:
            worklist.problems[name] = str(error)
    if worklist.model_file == path:
        worklist.rank(checks)
