"""Learn a lab's labelling convention from whole scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.model import Model
from vqseg.core.threads import one_blas_thread
from vqseg.presets.brain import MOST_CLASSES, PLACES, classifier
from vqseg.presets.brain.anatomy import analyse
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.features import (
    NOWHERE,
    Columns,
    compute_features,
    has_places,
    with_default_structures,
)
from vqseg.presets.contract import Task
from vqseg.presets.supervised import Examples

_EXAMPLES = 40_000  # voxels from one scan
_PROTOTYPES = 144
_STEPS = 5000
_UNPLACED = 10  # one example in this many hides its place
_LESION_PRIORS = (0.51, 0.4, 0.25, 0.0)  # at the first, the network no longer decides on lesions
_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """The labelled voxels that are drawn from one scan."""

    examples: Examples
    columns: Columns
    channel_names: tuple[str, ...]
    contrasts: tuple[str, ...]
    tissues: np.ndarray
    is_placed: bool


@one_blas_thread()
def sample(task: Task, truth: Stack) -> Sample:
    anatomy = analyse(task)
    labels = anatomy.masker.transform(task.training_labels(truth[0]))
    if not labels.any():
        raise InputError("Its labels are 0 throughout the mask. Check that they are this scan's.")
    rng = np.random.default_rng(task.seed)
    _, examples = classifier.draw(compute_features(anatomy), labels, _EXAMPLES, rng)
    examples = replace(examples, weights=examples.weights / examples.weights.sum())
    return Sample(
        examples,
        Columns.of_scan(anatomy),
        anatomy.names,
        anatomy.contrasts,
        anatomy.channels.pure,
        has_places(anatomy.masker),
    )


def learn(samples: Sequence[Sample], seed: int) -> Model:
    model = _fit(samples, seed)
    if model.settings["lesions"] is None:
        return model
    guided = [part for part in samples if part.columns.is_guided]
    prior = _choose_lesion_prior(guided, seed)
    return replace(model, settings={**model.settings, "lesion_prior": prior})


def _choose_lesion_prior(samples: Sequence[Sample], seed: int) -> float:
    """Choose the weight of the lesions that are found without labels, by cross-validation.

    A few patients teach a network their own scanners and lesions, and it then does worse on the
    next than no labels do. So it departs from those only as far as that pays on unseen scans.
    """
    if len(samples) < _FOLDS:
        return _LESION_PRIORS[0]
    scores = np.zeros(len(_LESION_PRIORS))
    for fold in range(_FOLDS):
        model = _fit([part for index, part in enumerate(samples) if index % _FOLDS != fold], seed)
        if (value := model.settings["lesions"]) is None:
            continue
        for held_out in (part.examples for part in samples[fold::_FOLDS]):
            true = held_out.weights * (held_out.labels == value)
            for index, prior in enumerate(_LESION_PRIORS):
                rows = classifier.probabilities(model, held_out.features, model.classes, prior)
                found = np.take(model.classes, rows.argmax(axis=0)) == value
                scores[index] += 2 * true @ found / (true.sum() + held_out.weights @ found + 1e-30)
    return _LESION_PRIORS[scores.argmax()]


def _fit(samples: Sequence[Sample], seed: int) -> Model:
    first = samples[0]
    for place, part in enumerate(samples, 1):
        if part.contrasts != first.contrasts:
            require_like(
                first.tissues, part.tissues, part.contrasts, f"Scan {place}", "the first scan"
            )
    columns = Columns(first.columns.channels, any(part.columns.is_guided for part in samples))
    parts = []
    for part in samples:
        table = part.examples.features
        if part.columns != columns:
            table = with_default_structures(table, part.columns)
        parts.append(replace(part.examples, features=table))
    examples = Examples.joined(parts)
    lesions = classifier.find_lesion_class(examples, columns)
    classes = examples.classes(MOST_CLASSES)[0].tolist()
    # Some examples hide their place and structure, so that a slab or a bare array is served too.
    is_placed = np.concatenate([np.full(len(s.examples.labels), s.is_placed) for s in samples])
    is_placed[::_UNPLACED] = False
    examples.features[np.flatnonzero(~is_placed)[:, None], columns.indices(PLACES)] = NOWHERE
    if columns.is_guided:
        hidden = examples.features[::_UNPLACED]
        hidden[:] = with_default_structures(hidden, columns)
    fitted = classifier.fit(examples, classes, _PROTOTYPES, _STEPS, 512, seed)
    places = "known" if is_placed.any() else "none"
    settings = {"places": places, "lesions": lesions}
    return classifier.as_model(
        fitted, classes, columns, first.channel_names, first.contrasts, first.tissues, settings
    )
