"""Divide the cortex into the 98 regions of the Neuromorphometrics protocol, with a U-Net.

The network sees no image, only the posteriors and tissue fractions of one hemisphere, so it suits
every contrast. The hemisphere is put in a standard pose, and a right one is mirrored.
"""

import numpy as np

from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import dilate
from vqseg.imaging.warp import apply_affine
from vqseg.presets.brain.labeller import LESION, Posteriors
from vqseg.presets.brain.morphometry.parcel_names import RIGHT_PARCELS
from vqseg.presets.brain.network_inputs import Pose
from vqseg.presets.brain.networks import shipped
from vqseg.presets.brain.structure_names import CEREBRAL_CORTEX, CEREBRAL_WHITE
from vqseg.prototypes.kernels.warps import interpolate

INPUTS = ("cortex", "white", "deep", "tissue", "lateral", "front", "top")
SHAPE, STRIDE = (40, 88, 64), 2

# The cells' size and the middle of a left hemisphere's box, in mm of a brain of the usual size.
_STEPS, _MIDDLE = np.array([2.0, 2.15, 2.05]), np.array([-32.0, 5.0, 7.0])
_DEEP_GREY = (10, 11, 12, 13, 17, 18, 26)
_POSSIBLE = 0.02  # some region is likelier than this in every cell, as there are 49


def stack_anatomy(posteriors: Posteriors, tissue: np.ndarray, side: int) -> np.ndarray:
    """Stack the first four ``INPUTS`` on the posteriors' cells. The left ``side`` is 0.

    ``tissue`` runs from 0 in CSF and outside the brain, through 1 in grey matter, to 2 in white.
    """
    own = posteriors.right if side else 1 - posteriors.right
    groups = [(CEREBRAL_CORTEX,), (CEREBRAL_WHITE, *LESION), _DEEP_GREY]
    return np.array([*(own * posteriors.of(group) for group in groups), tissue / 2], np.float32)


def place_hemisphere(pose: Pose, cells: Lattice, side: int) -> np.ndarray:
    """Give the 4×4 matrix from the network's indices to those of ``cells``."""
    axes, matrix = pose.standard_axes() * (1 - 2 * side, 1, 1), np.eye(4)
    corner = _MIDDLE - _STEPS * (np.array(SHAPE) - 1) / 2
    matrix[:3, :3] = axes * _STEPS / np.array(cells.steps)[:, np.newaxis]
    matrix[:3, 3] = (pose.centre + axes @ corner - cells.first) / cells.steps
    return matrix


def cell_positions() -> list[np.ndarray]:
    """Give the last three ``INPUTS``."""
    axes = [np.linspace(-1.5, 1.5, length, dtype=np.float32) for length in SHAPE]
    return list(np.meshgrid(*axes, indexing="ij", copy=False))


def label_parcels(
    posteriors: Posteriors, tissue: np.ndarray, pose: Pose, points: np.ndarray, side: int
) -> np.ndarray:
    """Give the region's number at points (3, n) of one hemisphere, in the posteriors' cells."""
    anatomy = stack_anatomy(posteriors, tissue, side)
    matrix = place_hemisphere(pose, posteriors.cells, side)
    indices = apply_affine(matrix, np.indices(SHAPE)).astype(np.float32)
    inputs = [*(interpolate(volume, indices) for volume in anatomy), *cell_positions()]
    probabilities = shipped("parcels").probabilities(dict(zip(INPUTS, inputs, strict=True)))

    places = (apply_affine(np.linalg.inv(matrix), points) + 0.5) / STRIDE - 0.5
    nearest = tuple(np.rint(places).astype(np.intp))
    nearest_cells = np.ravel_multi_index(nearest, probabilities.shape[1:], "clip")
    best, numbers = np.full(len(nearest_cells), -np.inf), np.zeros(len(nearest_cells), np.uint8)
    for right, volume in zip(RIGHT_PARCELS, probabilities, strict=True):
        near = np.flatnonzero(dilate(volume > _POSSIBLE, 1).take(nearest_cells))
        scores = interpolate(np.log(volume + 1e-7), places[:, near])
        wins = scores > best[near]
        best[near[wins]], numbers[near[wins]] = scores[wins], right + 1 - side
    return numbers
