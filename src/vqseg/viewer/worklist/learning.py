"""Train on the checked cases of a worklist, and propose labels for the others."""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case
from vqseg.io.write import default_extension, write
from vqseg.pipeline.cases import open_scan, stated_contrasts
from vqseg.pipeline.train import Training, run_training
from vqseg.presets.models import load_model
from vqseg.viewer.exchange import export_labels
from vqseg.viewer.suggestions import compute_uncertainty
from vqseg.viewer.worklist.record import Status
from vqseg.viewer.worklist.worklist import Worklist

_FOLDS = 3


def train(worklist: Worklist) -> Training:
    """Learn from the checked cases alone, and make the model the worklist's."""
    record = worklist.record
    names = [name for name in worklist.names if worklist.status(name).is_checked]
    with tempfile.TemporaryDirectory() as folder:
        cases: list[Case] = []
        for name in progress.track(names, "Gathering labels", len(names)):
            try:
                session = worklist.load(name)
            except InputError:
                continue  # it is among the worklist's problems
            if worklist.is_checked(name, session):
                labels = export_labels(session.engine, session.state)
                write(labels, path := Path(folder, f"{len(cases)}{default_extension(labels)}"))
                case = replace(
                    worklist.cases[name],
                    labels=path,
                    scribbles=None,
                    box=None,
                    click=None,
                    polygon=None,
                )
                cases.append(replace(case, spacing=session.state.spacing))
        if not cases:
            raise InputError("No case is accepted yet. Label a few, and accept each with Enter.")
        training = run_training(cases, record.preset, _FOLDS, None, record.seed, 1, None)
    named = {v: name for v, name in record.classes.names.items() if v in training.model.classes}
    worklist.use_model(model := replace(training.model, class_names=named))
    return replace(training, model=model)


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


def propose(worklist: Worklist) -> None:
    """Rank the cases without work by estimated error. Their labels are made when they open."""
    if not (path := worklist.model_file) or not (names := list_unranked(worklist)):
        return
    model, record, checks = load_model(path), worklist.record, {}
    for name in progress.track(names, "Proposing labels", len(names)):
        try:
            with progress.listening(lambda *_: None):  # a scan's own stages would hide the count
                scan = open_scan(case := worklist.cases[name], record.spacing)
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
