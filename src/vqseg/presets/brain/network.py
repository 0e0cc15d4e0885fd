"""The network behind strokes and labelled scans alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF, fit_grbf
from vqseg.errors import InputError
from vqseg.model import Model
from vqseg.presets import supervised
from vqseg.presets.brain.anatomy import in_input_units
from vqseg.presets.declarations.brain import MOST_CLASSES, feature_names
from vqseg.presets.supervised import Examples

_RARE = 0.15  # classes below this share of the examples are drawn more often


def draw(
    features: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Examples]:
    """About ``count`` labelled voxels, with plenty of even the rarest class, and their indices."""
    classes = len(np.unique(labels[labels != 0]))
    if classes > MOST_CLASSES:
        raise InputError(
            f"The labels hold {classes} values; the preset 'brain' learns up to "
            f"{MOST_CLASSES} classes. Check that they are labels, or merge some."
        )
    voxels, weights = supervised.draw(labels, count, count // (4 * max(classes, 1)), rng)
    return voxels, Examples(features[:, voxels].T, labels[voxels], weights)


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
    # Activations sum to 1, so this takes the boosts out of the odds again.
    return replace(network, outputs=network.outputs - np.log(boosts)[:, None])


def as_model(
    network: GRBF, classes: Sequence[int], channels: Sequence[str], tissues: np.ndarray, places: str
) -> Model:
    """``tissues`` is (3, channels) in the input's units: what kind each channel is.

    ``places`` says where the features of place hold: in the "own" scan, in any whose directions
    are "known", or in "none".
    """
    prototypes = network.prototypes
    signals = prototypes[:, : 2 * len(channels)]
    signals[:] = in_input_units(signals, np.tile(tissues, 2))
    return supervised.pack(
        network, classes, prototypes, {"tissues": tissues}, preset="brain", kind="context",
        channels=len(channels), features=feature_names(channels), settings={"places": places},
    )  # fmt: skip
