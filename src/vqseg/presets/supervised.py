"""The supervised path that presets share: draw examples, pack a network, and label with it.

Strokes and labelled scans both take it. A preset supplies the features, and how to fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.core.threads import in_blocks
from vqseg.imaging.masker import Masker
from vqseg.prototypes.grbf import GRBF
from vqseg.prototypes.softmax import argmax_labels

_BLOCK = 1 << 14  # voxels whose probabilities are held at once


@dataclass(frozen=True, eq=False)
class Examples:
    """Voxels to learn from.

    Attributes
    ----------
    features
        (voxels, features)
    labels
        Each one's class value.
    weights
        How many labelled voxels each stands for.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def by_class(self) -> Self:
        """Sort the examples by their class."""
        order = np.argsort(self.labels, kind="stable")
        return type(self)(self.features[order], self.labels[order], self.weights[order])

    def classes(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The class values, which must be 2 to ``most``, and each example's index among them."""
        classes, targets = np.unique(self.labels, return_inverse=True)
        if not 2 <= len(classes) <= most:
            raise InputError(
                f"The labels hold {len(classes)} class(es); expected 2 to {most}. Check that they "
                "are labels, with 0 for unlabelled voxels."
            )
        return classes, targets


def sample_voxels(
    labels: np.ndarray, count: int, least: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the voxels that are not 0 in flat ``labels``. Returns their indices and weights.

    About ``count`` are drawn in the classes' own proportions, but ``least`` of even the rarest.
    """
    marked = np.flatnonzero(labels)
    values, sizes = np.unique(labels[marked], return_counts=True)
    quotas = np.maximum(sizes * count // max(len(marked), 1), least)
    chances = np.minimum(quotas / sizes, 1)[np.searchsorted(values, labels[marked])]
    kept = rng.random(len(marked)) < chances
    return marked[kept], 1 / chances[kept]


def pack_model(
    network: GRBF,
    classes: Sequence[int],
    prototypes: np.ndarray,
    arrays: Mapping[str, np.ndarray] = {},
    **fields: Any,
) -> Model:
    """Make a model of a network whose outputs follow ``classes``; see ``GRBF.from_arrays``.

    ``prototypes`` are the network's, in the units to show. ``fields`` are the model's others.
    """
    values = np.array(classes, np.min_scalar_type(max(classes)))
    shown = {"prototypes": prototypes, "prototype_classes": values[network.prototype_classes]}
    packed = {**shown, **arrays, **network.to_arrays()}
    return Model(classes=tuple(values.tolist()), arrays=packed, **fields)


def classify(
    model: Model, table: np.ndarray, voxels: Masker, plane: tuple[int, int] | None
) -> np.ndarray:
    """Classify each row of (voxels, features). With a ``plane``, the other rows get 0."""
    network = GRBF.from_arrays(model.arrays)
    wanted = slice(None) if plane is None else voxels.voxels_in_plane(*plane)
    rows, labels = table[wanted], np.zeros(len(table), np.min_scalar_type(max(model.classes)))

    def block(start: int, stop: int) -> np.ndarray:
        return argmax_labels(network.probabilities(rows[start:stop]), model.classes)

    labels[wanted] = np.concatenate([labels[:0], *in_blocks(block, len(rows), _BLOCK)])
    return labels


def probabilities(model: Model, table: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Compute posteriors as (classes, voxels). Those of ``classes`` that the model lacks get 0."""
    rows = np.zeros((len(classes), len(table)), np.float32)
    network = GRBF.from_arrays(model.arrays)
    rows[np.searchsorted(classes, model.classes)] = network.probabilities(table)
    return rows
