"""The structures on the scan's own voxels."""

from functools import reduce

import numpy as np

from vqseg.prepare.head import PAIRED
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.labeller import (
    CORTEX,
    LESION,
    NUCLEI,
    NUMBERS,
    OUTER_CSF,
    VENTRICLES,
    Atlas,
)
from vqseg.presets.brain.lattice import Lattice, box_of
from vqseg.presets.brain.tissues import CSF, GREY, WHITE

_DETAIL = 1.0
_POSSIBLE = 0.03
_MERGED = {24: OUTER_CSF, 2: (2, *LESION)}
_TISSUES = dict.fromkeys(VENTRICLES + OUTER_CSF, CSF) | dict.fromkeys(CORTEX + NUCLEI, GREY)


def structures_of(anatomy: Anatomy, atlas: Atlas) -> np.ndarray:
    """FreeSurfer's number for each of the region's voxels.

    The atlas has 2 mm cells. What the tissues' fractions show within a cell moves its borders.
    """
    region, voxels = anatomy.region, Lattice.of_region(anatomy.region)
    groups = {n: _MERGED.get(n, (n,)) for n in NUMBERS if n not in (0, *LESION)}
    chances = {number: np.asfortranarray(atlas.of(group)) for number, group in groups.items()}
    best, numbers = (
        np.zeros(voxels.shape, np.float32, "F"),
        np.full(voxels.shape, 24, np.uint8, "F"),
    )
    for tissue, fractions in enumerate(anatomy.fractions):
        members = [number for number in chances if _TISSUES.get(number, WHITE) == tissue]
        total = reduce(np.add, (chances[number] for number in members))
        fine = region.spread(fractions - np.float32(tissue == CSF)).T  # all around is CSF
        coarse = total - _DETAIL * atlas.cells.take(fine, voxels)
        gain = voxels.take(np.asfortranarray(coarse), atlas.cells) + _DETAIL * fine
        for number in members:
            if not (is_possible := chances[number] > _POSSIBLE).any():
                continue
            box = voxels.within(atlas.cells.cut(box_of(is_possible, 1)))
            part = voxels.cut(box)
            score = part.take(chances[number], atlas.cells) * gain[box]
            score /= part.take(total, atlas.cells) + _POSSIBLE
            np.copyto(numbers[box], number, where=score > best[box])
            np.maximum(best[box], score, out=best[box])
    flat = numbers.T[region.mask]
    if anatomy.lesions is not None:
        flat[anatomy.lesions & ~np.isin(flat, (7, 16))] = 2
    mirrored = np.arange(256, dtype=np.uint8)
    mirrored[[left for left, _ in PAIRED]] = [right for _, right in PAIRED]
    return np.where(atlas.at(region, atlas.right) > 0.5, mirrored[flat], flat)
