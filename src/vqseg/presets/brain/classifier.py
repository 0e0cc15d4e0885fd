"""Fit and apply the GRBF classifier that learns a user's classes, from strokes or whole scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.imaging.masker import Masker
from vqseg.presets import supervised
from vqseg.presets.brain import LESION_FEATURE, MOST_CLASSES, feature_names
from vqseg.presets.brain.contrasts import DESCRIPTIONS
from vqseg.presets.brain.features import Columns
from vqseg.presets.brain.tissues import unscale
from vqseg.presets.supervised import Examples
from vqseg.prototypes.grbf import GRBF, fit_grbf

_LESION_SHARE = 0.25
_RARE = 0.15  # classes below this share of the examples are drawn more often


def draw(
    features: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Examples]:
    """Draw about ``count`` labelled voxels, with plenty of even the rarest class."""
    classes = len(np.unique(labels[labels != 0]))
    if classes > MOST_CLASSES:
        raise InputError(
            f"The labels hold {classes} values; the preset 'brain' learns up to "
            f"{MOST_CLASSES} classes. Check that they are labels, or merge some."
        )
    voxels, weights = supervised.sample_voxels(labels, count, count // (4 * max(classes, 1)), rng)
    return voxels, Examples(features[voxels], labels[voxels], weights)


def fit(
    examples: Examples, classes: Sequence[int], prototypes: int, steps: int, batch: int, seed: int
) -> GRBF:
    """Fit about ``prototypes`` in all. The outputs follow ``classes``."""
    targets = np.searchsorted(classes, examples.labels)
    masses = np.bincount(targets, examples.weights) + 1e-9
    boosts = np.sqrt(np.maximum(min(_RARE, 1 / len(masses)) * masses.sum() / masses, 1))
    network = fit_grbf(
        np.ascontiguousarray(examples.features),
        targets,
        prototypes_per_class=max(prototypes // len(classes), 4),
        weights=examples.weights * boosts[targets],
        steps=steps,
        batch=batch,
        seed=seed,
    )
    # Activations sum to 1, so this takes the boosts out of the logits again.
    return replace(network, outputs=network.outputs - np.log(boosts)[:, None])


def find_lesion_class(examples: Examples, columns: Columns) -> int | None:
    """Find the class that lies most within the lesions found without labels, if any does."""
    if not columns.is_guided:
        return None
    is_lesion = examples.features[:, columns.index(LESION_FEATURE)] > 0.5
    values, targets = np.unique(examples.labels, return_inverse=True)
    shares = np.bincount(targets, is_lesion) / np.bincount(targets)
    return int(values[shares.argmax()]) if shares.max() > _LESION_SHARE else None


def as_model(
    network: GRBF,
    classes: Sequence[int],
    columns: Columns,
    channels: Sequence[str],
    contrasts: Sequence[str],
    tissues: np.ndarray,
    settings: Mapping[str, Any],
) -> Model:
    """Pack a network as a model.

    ``tissues`` is (3, channels) in the input's units. Of the ``settings``, "places" says where the
    features of place hold: in the "own" scan, in any whose directions are "known", or in "none".
    "lesions" is their class or None, and "abnormal" lists the classes of abnormal tissue.
    """
    settings = {**settings, "contrasts": [DESCRIPTIONS[name] for name in contrasts]}
    prototypes = network.prototypes
    for signals in map(columns.indices, (columns.signals, columns.smooth_signals)):
        prototypes[:, signals] = unscale(prototypes[:, signals], tissues)
    return supervised.pack_model(
        network, classes, prototypes, {"tissues": tissues}, preset="brain",
        kind="guided context" if columns.is_guided else "context", channels=len(channels),
        features=feature_names(channels, columns.is_guided),
        settings=settings,
    )  # fmt: skip


def classify(
    model: Model, table: np.ndarray, masker: Masker, plane: tuple[int, int] | None, prior: float
) -> np.ndarray:
    """Give each row of (voxels, features) its most probable class."""
    labels = supervised.classify(model, table, masker, plane)
    if prior:
        either = (labels == model.settings["lesions"]) | (_is_lesion(model, table) & (labels > 0))
        if either.any():
            found = probabilities(model, table[either], model.classes, prior)
            labels[either] = np.take(model.classes, found.argmax(axis=0))
    return labels


def probabilities(
    model: Model, table: np.ndarray, classes: Sequence[int], prior: float
) -> np.ndarray:
    """Compute (classes, voxels). The lesions found without labels have the weight ``prior``."""
    found = supervised.probabilities(model, table, classes)
    if prior:
        is_lesion = _is_lesion(model, table)
        expected = (found + 1e-20) * ~is_lesion
        expected[list(classes).index(model.settings["lesions"])] = is_lesion
        found += np.float32(prior) * (expected / expected.sum(axis=0) - found)
    return found


def _is_lesion(model: Model, table: np.ndarray) -> np.ndarray:
    return table[:, Columns.of_model(model).index(LESION_FEATURE)] > 0.5
