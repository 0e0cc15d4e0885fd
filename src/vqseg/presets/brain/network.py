"""The network behind strokes and labelled scans alike, and the models that hold it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqseg.codebooks.grbf import GRBF, fit_grbf
from vqseg.errors import InputError
from vqseg.kernels.likeliest import likeliest
from vqseg.kernels.threads import in_blocks
from vqseg.model import Model
from vqseg.presets.brain.anatomy import in_input_units
from vqseg.presets.declarations.brain import MOST_CLASSES

NOWHERE = (0, 0, 0, -2)  # stands for a place that is not known: no voxel is less than 0 lateral
_RARE = 0.15  # classes below this share of the examples are drawn more often


@dataclass(frozen=True, eq=False)
class Examples:
    """Voxels to learn from: ``features`` is (voxels, features), ``labels`` holds class values."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def draw(
    features: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Examples]:
    """About ``count`` labelled voxels, with plenty of even the rarest class, and their indices.

    Each weighs as much as the labelled voxels that it stands for.
    """
    marked = np.flatnonzero(labels)
    values, sizes = np.unique(labels[marked], return_counts=True)
    if len(values) > MOST_CLASSES:
        raise InputError(
            f"The labels hold {len(values)} values; the preset 'brain' learns up to "
            f"{MOST_CLASSES} classes. Check that they are labels, or merge some."
        )
    quotas = np.maximum(sizes * count // max(len(marked), 1), count // (4 * max(len(values), 1)))
    odds = np.minimum(quotas / sizes, 1)[np.searchsorted(values, labels[marked])]
    kept = rng.random(len(marked)) < odds
    voxels = marked[kept]
    return voxels, Examples(features[:, voxels].T, labels[voxels], 1 / odds[kept])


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


def classify(network: GRBF, features: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Each voxel's class value, without holding all probabilities at once."""

    def block(start: int, stop: int) -> np.ndarray:
        return likeliest(network.probabilities(features[:, start:stop].T), classes)

    nothing = np.zeros(0, np.min_scalar_type(max(classes)))
    return np.concatenate([nothing, *in_blocks(block, features.shape[1], 16384)])


def as_model(
    network: GRBF,
    classes: Sequence[int],
    features: tuple[str, ...],
    tissues: np.ndarray,
    settings: Mapping[str, Any],
) -> Model:
    """``tissues`` is (3, channels) in the input's units: what kind each channel is."""
    channels = tissues.shape[1]
    prototypes = network.prototypes
    signals = prototypes[:, : 2 * channels]
    signals[:] = in_input_units(signals, np.tile(tissues, 2))
    arrays = {
        "prototypes": prototypes,
        "prototype_classes": np.array(classes)[network.prototype_classes],
        "tissues": tissues,
        **network.to_arrays(),
    }
    return Model(
        "brain", tuple(classes), channels, arrays, settings, kind="context", features=features
    )
