"""Learn the user's classes from a few dabs or a few slices of one scan.

Dabs say nothing about borders, and slices nothing about the rest of the brain. So unpainted voxels
are examples too, each with a guess at its class, except where strokes contradict the guesses. The
more is painted, the more the user's convention prevails.
"""

import numpy as np

from vqseg.codebooks.grbf import GRBF, standardisation
from vqseg.kernels.nearest import nearest
from vqseg.presets.brain import network
from vqseg.presets.brain.guesses import Looks, guess_classes
from vqseg.presets.brain.network import Examples

_PAINTED = 40_000  # voxels to learn from
_UNPAINTED = 20_000
_LEAST_SAY = 2000  # the unpainted voxels weigh as much as the painted ones, or as this many
_CELLS = 128
_TOLERANCE = 2.0  # contradictions in a cell that halve the say of its unpainted voxels
_PROTOTYPES = 24
_STEPS = 600


def learn_strokes(
    features: np.ndarray, tissues: np.ndarray, strokes: np.ndarray, seed: int
) -> tuple[GRBF, tuple[int, ...]]:
    """A network and its classes, from each voxel's features, tissue probabilities and stroke."""
    rng = np.random.default_rng(seed)
    voxels, painted = network.draw(features, strokes, _PAINTED, rng)
    others = np.sort(rng.integers(len(strokes), size=_UNPAINTED))
    unpainted = features[:, others].T
    centre, scale = standardisation(unpainted[::8])
    marked, usual = (
        Looks(((rows - centre) / scale).astype(np.float32), tissues[:, at].argmax(axis=0))
        for rows, at in ((painted.features, voxels), (unpainted, others))
    )
    checks, guesses = guess_classes(painted.labels, marked, usual)

    cells, is_wrong = usual.features[:: _UNPAINTED // _CELLS], checks != painted.labels
    doubts = np.bincount(nearest(marked.features, cells), painted.weights * is_wrong, len(cells))
    trust = 1 / (1 + (doubts / _TOLERANCE) ** 2)
    say = max(painted.weights.sum(), _LEAST_SAY) / _UNPAINTED
    guessed = Examples(unpainted, guesses, say * trust[nearest(usual.features, cells)])
    examples = Examples.joined([painted, guessed])
    classes = tuple(np.unique(examples.labels).tolist())
    return network.fit(examples, classes, _PROTOTYPES, _STEPS, 256, seed), classes
