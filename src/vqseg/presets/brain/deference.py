"""How far a trained model defers to the lesions that are found with no labels.

A few patients teach a network their own scanners and lesions, and it then does worse on the next
than no labels do. So it has its way only as far as that pays on scans that it has not seen.
"""

from collections.abc import Callable, Sequence

import numpy as np

from vqseg.model import Model
from vqseg.presets import supervised
from vqseg.presets.declarations.brain import LESION_FEATURE
from vqseg.presets.supervised import Examples

_CHOICES = (0.51, 0.4, 0.25, 0.0)  # from the first, the network no longer decides what is a lesion
_FOLDS = 3


def choose_deference(parts: Sequence[Examples], fit: Callable[[list[int]], Model]) -> float:
    """By cross-validation. ``fit`` gives a model of the ``parts`` with those indices."""
    folds, scores = min(len(parts), _FOLDS), np.zeros(len(_CHOICES))
    if folds < _FOLDS:
        return _CHOICES[0]
    for fold in range(folds):
        model = fit([index for index in range(len(parts)) if index % folds != fold])
        if (value := model.settings["lesions"]) is None:
            continue
        for part in parts[fold::folds]:
            true = part.weights * (part.labels == value)
            for place, choice in enumerate(_CHOICES):
                chances = deferring(model, part.features, choice)
                found = np.take(model.classes, chances.argmax(axis=0)) == value
                scores[place] += 2 * true @ found / (true.sum() + part.weights @ found + 1e-30)
    return _CHOICES[scores.argmax()]


def deferring(model: Model, table: np.ndarray, deference: float) -> np.ndarray:
    """The classes' probabilities for (voxels, features), drawn towards the lesions found."""
    chances = supervised.probabilities(model, table, model.classes)
    row = model.classes.index(model.settings["lesions"])
    is_found = is_lesion(model, table)
    found = (chances + 1e-20) * ~is_found
    found[row] = is_found
    return chances + np.float32(deference) * (found / found.sum(axis=0) - chances)


def is_lesion(model: Model, table: np.ndarray) -> np.ndarray:
    return table[:, model.features.index(LESION_FEATURE, 2 * model.channels)] > 0.5
