"""A human head: an average brain's structures, with procedural folds, skull and scalp.

The average's sources and terms are in ``presets/brain/networks/NOTICE.md``.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg.core.image import Labels
from vqseg.phantoms.brain import (
    draw_folds,
    make_centred_grid,
    place_lesions,
    simulate_scan,
    supersample_grid,
    to_fraction,
)
from vqseg.phantoms.phantom import Phantom
from vqseg.presets.brain.structure_names import PAIRED, STRUCTURE_NAMES

AVERAGE_BRAIN = Path(__file__).with_name("average_brain.npz")

_VOXEL = 2.0  # mm, in the average
_FIELD = np.array([172.0, 208.0, 180.0])  # mm
_LENGTH = 175.0  # mm
_GYRUS, _SULCUS, _CORTEX = 14.0, 0.7, 3.0  # mm: from sulcus to sulcus, half one's width, thickness
_SHALLOW = 10.0  # mm: so deep do sulci cut even into the average's white matter

# FreeSurfer's numbers, of the left side.
_WHITE, _GREY, _THALAMUS, _PALLIDUM, _CSF = 2, 3, 10, 13, 24
_FLUIDS = (4, 5, 14, 15, _CSF)  # the ventricles too
# The fraction of white matter in each structure that has any.
_WHITENESS = {_WHITE: 1, 7: 1, _THALAMUS: 0.5, 11: 0.1, 12: 0.35, _PALLIDUM: 0.75, 16: 0.9, 28: 0.8}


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

    rng, grid = np.random.default_rng(seed), make_centred_grid(_FIELD, spacing)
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

    depth, core = depth_in(average > 0), depth_in(average == _WHITE)
    across = np.minimum(np.abs(draw_folds(points, _GYRUS, voxel, rng)), np.abs(points[0]))
    sulci = np.hypot(across, np.maximum(np.minimum(core + _CORTEX, depth - _SHALLOW), 0))
    pial = np.minimum(depth - 0.5, sulci - _SULCUS)
    is_cortex = np.isin(structures, (_WHITE, _GREY))
    whiteness = np.zeros(256, np.float32)
    whiteness[list(_WHITENESS)] = list(_WHITENESS.values())
    solid = to_fraction(np.where(is_cortex, pial, depth), voxel) * ~np.isin(structures, _FLUIDS)
    white = solid * np.where(is_cortex, to_fraction(pial - _CORTEX, voxel), whiteness[structures])
    lesion_depth = place_lesions(points, core > 4, lesions, rng)
    lesion = white * (structures == _WHITE) * to_fraction(lesion_depth, voxel)
    scalp = to_fraction(2.5 - np.abs(depth + 9), voxel)
    fine = np.stack(
        [to_fraction(depth, voxel) - solid, solid - white, white - lesion, lesion, scalp]
    )
    phantom = simulate_scan(fine, grid, _LENGTH, noise, bias, True, rng)

    structures = _label_structures(structures, phantom.truth.array)
    phantom.truth.array[np.isin(structures, (_THALAMUS, _PALLIDUM))] = 2  # grey matter
    right = structures[len(structures) // 2 :]
    for number, opposite in PAIRED:
        right[right == number] = opposite
    return replace(phantom, structures=Labels(structures[np.newaxis], grid, STRUCTURE_NAMES))


def _label_structures(fine: np.ndarray, tissues: np.ndarray) -> np.ndarray:
    """Sample the average's structures at each voxel, but follow the tissues in the cerebrum."""
    splits = np.floor_divide(fine.shape, tissues.shape)
    structures = fine[tuple(slice(n // 2, None, n) for n in splits)]
    cerebrum = np.array([0, _CSF, _GREY, _WHITE, _WHITE], np.uint8)[tissues]
    return np.where(np.isin(structures, (0, _WHITE, _GREY)) | (tissues == 0), cerebrum, structures)
