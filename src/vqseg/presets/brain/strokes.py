"""Learn the user's classes from a few dabs or a few slices of one scan.

Dabs say nothing about borders, and slices nothing about the rest of the brain. So unlabelled
voxels are examples too, each in the class that was painted on its tissue, except where strokes
contradict that. The more is painted, the more the user's convention prevails.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF, standardisation
from vqseg.kernels.nearest import nearest, nearest_with_distances
from vqseg.presets.brain import network
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.context import PLACES
from vqseg.presets.brain.network import Examples
from vqseg.presets.brain.tissues import CSF, GREY, WHITE

_PAINTED = 40_000  # voxels to learn from
_UNPAINTED = 20_000
_LEAST_SAY = 2000  # the unpainted voxels weigh as much as the painted ones, or as this many
_CELLS = 128
_TOLERANCE = 2.0  # contradictions in a cell that halve the say of its unpainted voxels
_TYPICAL = 2.5  # standard deviations
_PROTOTYPES = 24
_STEPS = 600


def learn_strokes(
    anatomy: Anatomy, features: np.ndarray, strokes: np.ndarray, seed: int
) -> tuple[GRBF, tuple[int, ...]]:
    """A network and its classes. If only one is painted, the rest takes the lowest free value."""
    rng = np.random.default_rng(seed)
    voxels, painted = network.draw(features, strokes, _PAINTED, rng)
    others = np.sort(rng.integers(len(strokes), size=_UNPAINTED))
    unpainted = features[:, others].T
    painted_tissues, tissues = (
        anatomy.probabilities[:, at].argmax(axis=0) for at in (voxels, others)
    )

    centre, scale = standardisation(unpainted[::8])
    painted_looks, looks = (
        ((rows - centre) / scale).astype(np.float32) for rows in (painted.features, unpainted)
    )
    channels = len(anatomy.channels)
    owners = _owners(painted.labels, painted_looks, painted_tissues, looks, tissues, channels)
    classes = tuple(np.union1d(painted.labels, owners).tolist())

    # Strokes of a class that is no tissue, such as lesions, contradict nothing around them.
    wrong = (owners[painted_tissues] != painted.labels) & np.isin(painted.labels, owners)
    looks, painted_looks = looks[:, : -len(PLACES)], painted_looks[:, : -len(PLACES)]
    cells = looks[:: len(looks) // _CELLS]
    doubts = np.zeros(len(cells))
    if wrong.any():
        doubts = np.bincount(
            nearest(painted_looks[wrong], cells), painted.weights[wrong], len(cells)
        )
    say = max(painted.weights.sum(), _LEAST_SAY) / len(others)
    trust = 1 / (1 + (doubts / _TOLERANCE) ** 2)
    guessed = Examples(unpainted, owners[tissues], say * trust[nearest(looks, cells)])
    if not np.isin(classes, owners).all():
        guessed = _with_rare_classes(painted, guessed, classes, owners, seed)
    examples = Examples.joined([painted, guessed])
    return network.fit(examples, classes, _PROTOTYPES, _STEPS, 256, seed), classes


def _owners(
    labels: np.ndarray,
    painted_looks: np.ndarray,
    painted_tissues: np.ndarray,
    looks: np.ndarray,
    tissues: np.ndarray,
    channels: int,
) -> np.ndarray:
    """The class value that CSF, grey and white matter each belong to."""
    values = np.unique(labels)
    signal, appearance = slice(channels, 2 * channels), slice(-len(PLACES))
    owners = np.zeros(3, np.int64)
    for tissue in range(3):
        usual = looks[tissues == tissue][: 2000 * 10 : 5]
        if len(usual) < 2:
            continue
        precision = np.linalg.inv(np.cov(usual[:, signal].T) + 0.01 * np.eye(channels))
        distances = {}
        for value in values:
            own = painted_looks[(labels == value) & (painted_tissues == tissue)]
            if len(own) < 0.15 * np.count_nonzero(labels == value):
                continue
            offset = own[:, signal].mean(axis=0) - usual[:, signal].mean(axis=0)
            if offset @ precision @ offset < _TYPICAL**2:
                exemplars = own[:: len(own) // 64 + 1, appearance]
                distances[value] = nearest_with_distances(usual[:, appearance], exemplars)[1].mean()
        owners[tissue] = min(distances, key=distances.__getitem__, default=0)

    if len(values) == 1:
        rest = 2 if values[0] == 1 else 1
        return np.where(owners != 0, owners, rest) if 0 in owners else np.full(3, rest)
    heir = owners[GREY] or owners[WHITE] or owners[CSF] or np.bincount(labels).argmax()
    return np.where(owners != 0, owners, heir)


def _with_rare_classes(
    painted: Examples, guessed: Examples, classes: Sequence[int], owners: np.ndarray, seed: int
) -> Examples:
    """Move the unpainted voxels that resemble a class which owns no tissue into that class.

    A first network takes them all for tissue. That lowers the class's probability by one factor
    everywhere, which its own strokes reveal (Elkan and Noto's positive-unlabelled learning).
    """
    first = network.fit(
        Examples.joined([painted, guessed]), classes, _PROTOTYPES, _STEPS // 2, 256, seed
    )
    odds = first.probabilities(guessed.features)
    labels, best = guessed.labels.copy(), np.full(odds.shape[1], 0.5)
    for index in np.flatnonzero(~np.isin(classes, owners)):
        own = painted.features[painted.labels == classes[index]]
        likeness = odds[index] / first.probabilities(own)[index].mean()
        labels[likeness > best] = classes[index]
        best = np.maximum(best, likeness)
    return replace(guessed, labels=labels)
