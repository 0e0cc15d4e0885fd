"""The structures on the scan's own voxels."""

from functools import reduce

import numpy as np

from vqseg.core.threads import one_blas_thread
from vqseg.imaging.lattice import crop_grid
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.labeller import LESION, NUMBERS, Atlas
from vqseg.presets.brain.structure_names import CORTEX, NUCLEI, OUTER_CSF, PAIRED, VENTRICLES
from vqseg.presets.brain.tissues import CSF, GREY, WHITE

_POSSIBLE = 0.03
_MERGED = {24: OUTER_CSF, 2: (2, *LESION)}
_TISSUES = dict.fromkeys(VENTRICLES + OUTER_CSF, CSF) | dict.fromkeys(CORTEX + NUCLEI, GREY)


@one_blas_thread()
def structures_of(anatomy: Anatomy, atlas: Atlas) -> np.ndarray:
    """FreeSurfer's number for each of the region's voxels.

    The atlas has 2 mm cells. What the tissues' fractions show within a cell moves its borders.
    """
    region, cells, voxels = anatomy.region, atlas.cells, anatomy.region.box_grid
    best = np.zeros(voxels.shape, np.float32)
    numbers = np.full(voxels.shape, 24, np.uint8)
    for tissue, fractions in enumerate(anatomy.fractions):
        members = {
            number: atlas.of(_MERGED.get(number, [number]))
            for number in NUMBERS
            if number not in (0, *LESION) and _TISSUES.get(number, WHITE) == tissue
        }
        total = reduce(np.add, members.values())
        # The tissue's probability in each cell, with the voxels' detail about the cell's mean.
        sharp = region.to_box(fractions - np.float32(tissue == CSF))  # all around is CSF
        sharp += resample_array(total - resample_array(sharp, voxels, cells), cells, voxels)
        sharp /= resample_array(total + _POSSIBLE, cells, voxels) + 1e-6
        for number, probabilities in members.items():
            if (is_possible := probabilities > _POSSIBLE).any():
                box = overlap(voxels, cells.cut(bounding_box(is_possible, 1)))
                if not best[box].size:
                    continue
                score = resample_array(probabilities, cells, crop_grid(voxels, box))
                score *= sharp[box]
                np.copyto(numbers[box], number, where=score > best[box])
                np.maximum(best[box], score, out=best[box])
    flat = numbers[region.mask]
    if anatomy.lesions is not None:
        flat[anatomy.lesions & ~np.isin(flat, (7, 16))] = 2
    mirrored = np.arange(256, dtype=np.uint8)
    mirrored[[left for left, _ in PAIRED]] = [right for _, right in PAIRED]
    return np.where(region.resample(atlas.right, cells) > 0.5, mirrored[flat], flat)
