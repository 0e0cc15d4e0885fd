"""The structures on the scan's own voxels."""

from functools import reduce

import numpy as np

from vqseg.core.threads import one_blas_thread
from vqseg.imaging.lattice import crop_grid
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain import CSF, GREY, WHITE
from vqseg.presets.brain.labeller import LESION, NUMBERS, Posteriors
from vqseg.presets.brain.structure_names import (
    CEREBRAL_WHITE,
    CORTEX,
    EXTRACEREBRAL_CSF,
    NUCLEI,
    OUTER_CSF,
    PAIRED,
    VENTRICLES,
)

ON_THE_RIGHT = np.arange(256, dtype=np.uint8)  # a left structure's number -> its right one's
ON_THE_RIGHT[[left for left, _ in PAIRED]] = [right for _, right in PAIRED]

_POSSIBLE = 0.03
_MERGED = {EXTRACEREBRAL_CSF: OUTER_CSF, CEREBRAL_WHITE: (CEREBRAL_WHITE, *LESION)}
_TISSUES = dict.fromkeys(VENTRICLES + OUTER_CSF, CSF) | dict.fromkeys(CORTEX + NUCLEI, GREY)


@one_blas_thread()
def refine_structures(
    masker: Masker, tissues: np.ndarray, posteriors: Posteriors, lesions: np.ndarray | None
) -> np.ndarray:
    """Give FreeSurfer's number to each of the mask's voxels.

    The posteriors have 2 mm cells. The tissues' fractions within a cell move its borders.
    """
    cells, voxels = posteriors.cells, masker.box_grid
    best, sharp = np.zeros((2, *voxels.shape), np.float32)
    numbers = np.full(voxels.shape, EXTRACEREBRAL_CSF, np.uint8)
    for tissue, fractions in enumerate(tissues):
        members = {
            number: posteriors.of(_MERGED.get(number, [number]))
            for number in NUMBERS
            if number not in (0, *LESION) and _TISSUES.get(number, WHITE) == tissue
        }
        total = reduce(np.add, members.values())
        # The tissue's probability in each cell, with the voxels' detail about the cell's mean.
        sharp.fill(0)
        sharp[masker.mask] = fractions - np.float32(tissue == CSF)  # all around is CSF
        sharp += resample_array(total - resample_array(sharp, voxels, cells), cells, voxels)
        scale = resample_array(total + _POSSIBLE, cells, voxels)
        scale += 1e-6
        sharp /= scale
        del scale
        for number, probabilities in members.items():
            if (is_possible := probabilities > _POSSIBLE).any():
                box = overlap(voxels, cells.cut(bounding_box(is_possible, 1)))
                if not best[box].size:
                    continue
                score = resample_array(probabilities, cells, crop_grid(voxels, box))
                score *= sharp[box]
                np.copyto(numbers[box], number, where=score > best[box])
                np.maximum(best[box], score, out=best[box])
                del score  # at 0.5 mm, each such volume takes 100 MB
    flat = numbers[masker.mask]
    if lesions is not None:
        flat[lesions & ~np.isin(flat, (7, 16))] = CEREBRAL_WHITE  # unless in cerebellum or stem
    return np.where(masker.resample(posteriors.right, cells) > 0.5, ON_THE_RIGHT[flat], flat)
