"""The average brain, on which the head phantom is built."""

from collections.abc import Sequence

import numpy as np

from recipes.brain.heads import REGIONS, RIM, Head
from vqseg.presets.brain.network_inputs import LABELLER_CELL
from vqseg.presets.brain.structure_names import PAIRED

_SHAPE = (38, 96, 84)


def average_brain(heads: Sequence[Head]) -> np.ndarray:
    """Find a left hemisphere's commonest structure in each 2 mm voxel, with poses matched."""
    numbers = np.where(np.arange(REGIONS) < RIM, np.arange(REGIONS), 0)
    numbers[[right for _, right in PAIRED]] = [left for left, _ in PAIRED]
    values, classes = np.unique(numbers, return_inverse=True)
    middle = np.array([_SHAPE[0] - 0.5, _SHAPE[1] / 2, _SHAPE[2] / 2 + 2])
    points = LABELLER_CELL * (np.indices(_SHAPE).reshape(3, -1) - middle[:, None])
    nod = np.mean([np.arctan2(head.pose.axes[1, 2], head.pose.axes[1, 1]) for head in heads])
    axes = np.array([[1, 0, 0], [0, np.cos(nod), np.sin(nod)], [0, -np.sin(nod), np.cos(nod)]])
    places = axes @ points / np.mean([head.pose.radii for head in heads], axis=0)[:, None]
    votes, voxels = np.zeros((points.shape[1], len(values)), np.uint16), np.arange(points.shape[1])
    for head in heads:
        for side in (1, -1):
            pose = head.pose
            at = (pose.axes.T * pose.radii * (side, 1, 1)) @ places + pose.centre[:, None]
            indices = tuple(np.rint(at / LABELLER_CELL).astype(int))
            codes = head.codes.take(np.ravel_multi_index(indices, head.codes.shape, "clip"))
            votes[voxels, classes[codes >> 8]] += 1
    is_brain = votes[:, 0] < len(heads)
    return (is_brain * values[1 + votes[:, 1:].argmax(axis=1)]).astype(np.uint8).reshape(_SHAPE)
