"""Learn the user's classes from a few dabs or a few slices of one scan.

Dabs say nothing about borders, and slices nothing about the rest of the brain. So unpainted voxels
are examples too, each with a pseudo-label, except where strokes contradict those. The
more is painted, the more the user's convention prevails.
"""

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.preset import classifier
from vqseg.presets.brain.pseudo_labels import Samples, pseudo_labels
from vqseg.presets.contract import Task
from vqseg.presets.supervised import Examples
from vqseg.prototypes.grbf import standardisation
from vqseg.prototypes.kernels.nearest import nearest

_PAINTED = 40_000  # voxels to learn from
_UNPAINTED = 20_000
_LEAST_WEIGHT = 2000  # the unpainted voxels weigh as much as the painted ones, or as this many
_CELLS = 128
_TOLERANCE = 2.0  # contradictions in a cell that halve the weight of its unpainted voxels
_PROTOTYPES = 24
_STEPS = 600


def learn_strokes(task: Task, anatomy: Anatomy, features: np.ndarray) -> Model:
    """A network for the task's strokes, on ``features`` as (features, voxels)."""
    announce("Learning from the strokes")
    strokes, tissues = anatomy.region.transform(task.merged_strokes()), anatomy.probabilities
    if not strokes.any():
        raise InputError(f"{task.image.name}: no stroke lies on the brain. Paint inside it.")
    rng = np.random.default_rng(task.seed)
    voxels, painted = classifier.draw(features, strokes, _PAINTED, rng)
    others = np.sort(rng.integers(len(strokes), size=_UNPAINTED))
    unpainted = features[:, others].T
    centre, scale = standardisation(unpainted[::8])
    channels, found = len(anatomy.names), anatomy.lesions
    is_lesion = np.zeros(len(strokes), bool) if found is None else found
    marked, usual = (
        Samples(
            ((rows - centre) / scale).astype(np.float32),
            tissues[:, at].argmax(axis=0),
            is_lesion[at],
            range(channels, 2 * channels),
        )
        for rows, at in ((painted.features, voxels), (unpainted, others))
    )
    lesions = None if found is None else classifier.lesion_class(painted, channels)
    expected, assumed = pseudo_labels(painted.labels, marked, usual, lesions)

    cells, is_wrong = usual.features[:: _UNPAINTED // _CELLS], expected != painted.labels
    conflicts = np.bincount(nearest(marked.features, cells), painted.weights * is_wrong, len(cells))
    trust = 1 / (1 + (conflicts / _TOLERANCE) ** 2)
    weight = max(painted.weights.sum(), _LEAST_WEIGHT) / _UNPAINTED
    rest = Examples(unpainted, assumed, weight * trust[nearest(usual.features, cells)])
    examples = Examples.joined([painted, rest])
    classes = tuple(np.unique(examples.labels).tolist())
    fitted = classifier.fit(examples, classes, _PROTOTYPES, _STEPS, 256, task.seed)
    return classifier.as_model(fitted, classes, anatomy.names, anatomy.tissues, "own", lesions)
