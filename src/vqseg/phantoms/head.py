"""A human head: an average brain's structures, with procedural folds, skull and scalp.

The average's sources and terms are in ``presets/brain/networks/NOTICE.md``.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg.core.image import Labels
from vqseg.phantoms.brain import (
    centred_grid,
    lesion_depth,
    simulate_scan,
    sum_random_waves,
    supersample_grid,
)
from vqseg.phantoms.phantom import Phantom
from vqseg.presets.brain.structure_names import PAIRED, STRUCTURE_NAMES

AVERAGE_BRAIN = Path(__file__).with_name("average_brain.npz")

_VOXEL = 2.0  # mm, in the average
_FIELD = np.array([172.0, 208.0, 180.0])  # mm
_LENGTH = 175.0  # mm
_GYRUS, _SULCUS, _CORTEX = 14.0, 0.7, 3.0  # mm: from sulcus to sulcus, half one's width, thickness
_SHALLOW = 10.0  # mm: so deep do sulci cut even into the average's white matter
_FLUIDS = (4, 5, 14, 15, 24)
_WHITENESS = {2: 1, 7: 1, 10: 0.5, 11: 0.1, 12: 0.35, 13: 0.75, 16: 0.9, 28: 0.8}


def head_phantom(
    seed: int = 0,
    *,
    spacing: float | Sequence[float] = 2.0,
    noise: float = 0.03,
    bias: float = 0.2,
    lesions: int = 0,
) -> Phantom:
    """Simulate a whole head with the channels t1, t2, pd and ir.

    Parameters
    ----------
    seed, spacing, noise, bias, lesions
        As for ``brain_phantom``.

    Returns
    -------
    Phantom
        With the brain's mask and its true ``structures``. The truth is as in ``brain_phantom``, and
        the deep nuclei are grey matter.

    Examples
    --------
    >>> head_phantom(spacing=4).structures.names[17]
    'Left-Hippocampus'
    """
    from scipy import ndimage

    rng, grid = np.random.default_rng(seed), centred_grid(_FIELD, spacing)
    points, voxel = supersample_grid(grid)
    left = np.load(AVERAGE_BRAIN)["left"]
    average = np.pad(np.concatenate([left, left[::-1]]), 5)
    middle = (np.array(average.shape) - 1) / 2
    places = [axis / _VOXEL + m for axis, m in zip(points, middle, strict=True)]
    indices = np.array(np.broadcast_arrays(*places))
    structures = ndimage.map_coordinates(average, indices, order=0)

    def depth_in(region: np.ndarray) -> np.ndarray:
        inside, outside = (ndimage.distance_transform_edt(side) for side in (region, ~region))
        signed = ndimage.gaussian_filter(np.where(region, inside - 0.5, 0.5 - outside), 0.7)
        return _VOXEL * ndimage.map_coordinates(signed, indices, np.float32, 1, "nearest")

    def partial_volume(distance: np.ndarray) -> np.ndarray:
        return np.clip(0.5 + distance / voxel, 0, 1)

    depth, core = depth_in(average > 0), depth_in(average == 2)
    folds = sum_random_waves(points, 2 * _GYRUS, 16, rng)
    slope = np.sqrt(sum(part**2 for part in np.gradient(folds, voxel)))
    across = np.minimum(np.abs(folds / (slope + 0.03)), np.abs(points[0]))
    sulci = np.hypot(across, np.maximum(np.minimum(core + _CORTEX, depth - _SHALLOW), 0))
    pial = np.minimum(depth - 0.5, sulci - _SULCUS)
    is_cortex = np.isin(structures, (2, 3))
    whiteness = np.zeros(256, np.float32)
    whiteness[list(_WHITENESS)] = list(_WHITENESS.values())
    solid = partial_volume(np.where(is_cortex, pial, depth)) * ~np.isin(structures, _FLUIDS)
    white = solid * np.where(is_cortex, partial_volume(pial - _CORTEX), whiteness[structures])
    lesion = (
        white * (structures == 2) * partial_volume(lesion_depth(points, core > 4, lesions, rng))
    )
    scalp = partial_volume(2.5 - np.abs(depth + 9))
    fine = np.stack([partial_volume(depth) - solid, solid - white, white - lesion, lesion, scalp])
    phantom = simulate_scan(fine, grid, _LENGTH, noise, bias, True, rng)

    splits = np.floor_divide(structures.shape, grid.shape)
    structures = structures[tuple(slice(n // 2, None, n) for n in splits)]
    truth = phantom.truth.array
    cerebrum = np.array([0, 24, 3, 2, 2], np.uint8)[truth]
    structures = np.where(np.isin(structures, (0, 2, 3)) | (truth == 0), cerebrum, structures)
    truth[np.isin(structures, (10, 13))] = 2
    for number, opposite in PAIRED:
        right = structures[len(structures) // 2 :]
        right[right == number] = opposite
    return replace(phantom, structures=Labels(structures[np.newaxis], grid, STRUCTURE_NAMES))
