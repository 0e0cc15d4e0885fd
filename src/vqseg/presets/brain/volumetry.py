"""Make the structures agree with the tissues, and measure them.

A structure's map may take in narrow sulci, as its training labels do. Its volume counts only its
own tissue, and each fraction of each voxel counts towards exactly one structure. So the grey
structures add up to the grey matter, and all of them to the mask less what is abnormal. The
structures that the refiner draws get as much grey matter as it gives them in each cell, so that a
loss thinner than a voxel counts too.
"""

from collections.abc import Iterator

import numpy as np

from vqseg.imaging.morphology import bounding_box, dilate
from vqseg.imaging.resample import aligned_weights, resample_array
from vqseg.presets.brain import CSF, GREY, WHITE
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.labeller import Posteriors
from vqseg.presets.brain.network_inputs import REFINED
from vqseg.presets.brain.structure_names import (
    CORTEX,
    EXTRACEREBRAL_CSF,
    NUCLEI,
    STEM,
    STRUCTURE_NAMES,
    VENTRICLES,
    WHITE_MATTER,
)
from vqseg.presets.brain.structures import ON_THE_RIGHT

# The structures that hold each tissue, by the left's numbers. The first takes what no other claims.
_UNREFINED = tuple(number for number in CORTEX + NUCLEI + STEM if number not in REFINED)
_MEMBERS = {CSF: (EXTRACEREBRAL_CSF, *VENTRICLES), GREY: _UNREFINED, WHITE: WHITE_MATTER + STEM}
_CLAIM = 0.2  # the posterior from which another does
_CEREBELLUM = {7: 8, 8: 7}  # each claims its own tissue within the other
_POOL, _POOL_FLUID = 2.0, 0.85  # a pool of fluid has this fraction within so many millimetres
_TOUCHING = 2.0  # mm


def reconcile_structures(
    structures: np.ndarray, anatomy: Anatomy, posteriors: Posteriors
) -> np.ndarray:
    """Remove abnormal voxels from flat structures, and give pools of fluid to CSF."""
    masker, fluid = anatomy.masker, anatomy.fractions[CSF]
    is_pool = masker.blur_flat(fluid, _POOL) > _POOL_FLUID
    is_pool = dilate(is_pool, np.rint(2 * _POOL / masker.steps).astype(int))[masker.mask]
    is_pool &= (fluid > _POOL_FLUID) & ~_holds(CSF)[structures]
    structures = np.where(is_pool, _find_most_probable(CSF, anatomy, posteriors), structures)
    return structures if anatomy.abnormal is None else structures * ~anatomy.abnormal


def measure_structures(
    structures: np.ndarray, anatomy: Anatomy, posteriors: Posteriors
) -> dict[str, float]:
    """Give each structure's millilitres, and mark those that abnormal tissue touches.

    The brainstem and the ventral diencephalon hold both grey and white matter. Their grey matter is
    given apart too, as the last part of the whole brain's.
    """
    millilitres = abs(np.linalg.det(anatomy.masker.grid.world_affine)) / 1000
    volumes = np.zeros((3, len(ON_THE_RIGHT)))
    for tissue, fractions in enumerate(anatomy.fractions):
        owners = find_owners(tissue, structures, anatomy, posteriors)
        volumes[tissue] = millilitres * np.bincount(owners, fractions, len(ON_THE_RIGHT))
    row = {f"{STRUCTURE_NAMES[n]}_ml": volumes[:, n].sum() for n in sorted(STRUCTURE_NAMES)}
    stem = np.union1d(STEM, ON_THE_RIGHT[list(STEM)])
    row["brainstem_grey_matter_ml"] = volumes[GREY, stem].sum()
    return row | {f"{STRUCTURE_NAMES[n]}_abnormal": 1 for n in _find_touched(structures, anatomy)}


def find_owners(
    tissue: int, structures: np.ndarray, anatomy: Anatomy, posteriors: Posteriors
) -> np.ndarray:
    """Find the structure towards which each voxel's fraction of a tissue counts."""
    owners = _find_most_probable(tissue, anatomy, posteriors)
    is_taken = _holds(tissue)[structures]
    np.copyto(owners, structures, where=is_taken)
    if tissue == GREY:
        _claim_refined(owners, is_taken, anatomy, posteriors)
    return owners


def _claim_refined(
    owners: np.ndarray, is_taken: np.ndarray, anatomy: Anatomy, posteriors: Posteriors
) -> None:
    """Give each refined structure its most probable voxels until it has its volume, in place."""
    masker, cells, grey = anatomy.masker, posteriors.cells, anatomy.fractions[GREY]
    in_cells = resample_array(masker.to_box(grey), masker.box_grid, cells)
    available = np.minimum(in_cells / (posteriors.of(REFINED) + 1e-6), 1)
    available *= np.prod(cells.steps) / abs(np.linalg.det(masker.grid.world_affine))  # in voxels
    is_right = masker.resample(posteriors.right, cells) > 0.5
    for number in REFINED:
        own = posteriors.of([number])
        ranks = masker.resample(own, cells)
        candidates = np.flatnonzero((ranks > 0) & ~is_taken)
        candidates = candidates[np.argsort(-ranks[candidates], kind="stable")]
        for side, owner in enumerate((number, ON_THE_RIGHT[number])):
            volume = (own * available)[(posteriors.right > 0.5) == side].sum(dtype=float)
            order = candidates[is_right[candidates] == side]
            claimed = order[np.cumsum(grey[order], dtype=float) - grey[order] / 2 < volume]
            owners[claimed], is_taken[claimed] = owner, True


def _holds(tissue: int) -> np.ndarray:
    """Tell for each number whether that structure holds a tissue."""
    members = list(_MEMBERS[tissue])
    return np.isin(np.arange(len(ON_THE_RIGHT)), [*members, *ON_THE_RIGHT[members]])


def _find_most_probable(tissue: int, anatomy: Anatomy, posteriors: Posteriors) -> np.ndarray:
    """Find, at each voxel's nearest cell, the most probable structure that holds a tissue."""
    default, *others = _MEMBERS[tissue]
    best = posteriors.of([default]) + np.float32(_CLAIM)
    numbers = np.full(best.shape, default, np.uint8)
    for number in others:
        score = posteriors.of([number])
        if number in _CEREBELLUM:
            score += posteriors.of([_CEREBELLUM[number]]) / 2
        numbers[score > best] = number
        np.maximum(best, score, out=best)
    numbers = np.where(posteriors.right > 0.5, ON_THE_RIGHT[numbers], numbers)
    axes, weights = aligned_weights(posteriors.cells, anatomy.masker.box_grid)
    numbers = np.ascontiguousarray(numbers.transpose(axes))
    for axis in (2, 1, 0):
        numbers = numbers.take(weights[axis].argmax(axis=1), axis)
    return numbers[anatomy.masker.mask]


def _find_touched(structures: np.ndarray, anatomy: Anatomy) -> Iterator[int]:
    """List the structures that lie next to abnormal tissue, or that it has replaced."""
    if anatomy.abnormal is None or not anatomy.abnormal.any():
        return
    masker = anatomy.masker
    reach = np.maximum(np.rint(_TOUCHING / masker.steps), 1).astype(int)
    abnormal = masker.to_box(anatomy.abnormal)
    box = bounding_box(abnormal, reach)
    beside = np.unique(masker.to_box(structures)[box][dilate(abnormal[box], reach)])
    counts = np.bincount(structures, minlength=len(ON_THE_RIGHT))
    yield from (n for n in sorted(STRUCTURE_NAMES) if n in beside or not counts[n])
