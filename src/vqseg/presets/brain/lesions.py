"""White-matter lesions: what is brighter on a FLAIR than the structure there can explain."""

import numpy as np
from scipy import ndimage

from vqseg.features.region import Region
from vqseg.kernels.smoothing import gaussian
from vqseg.prepare.structures import CORTEX, NUCLEI, OUTER_CSF
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.tissues import GREY, WHITE

# In deviations of white matter's signal: how bright a lesion must be, how much less where the
# labeller sees one, and how much more amid cortex, which may itself be bright.
_BRIGHT, _EXPECTED, _AMID_CORTEX = 3.3, 1.0, 9.0
_LEAST_DEVIATION = 0.07  # of white matter's signal
_SMOOTHING, _AROUND = 0.7, 2.0  # mm
_SMALLEST = 6.0  # mm³


def find_lesions(
    recognition: Recognition, region: Region, flair: np.ndarray, tissues: np.ndarray
) -> np.ndarray:
    """Flat booleans. ``flair`` is free of bias and 0 in air, and has these pure ``tissues``."""
    atlas, gap = recognition.atlas, float(tissues[GREY] - tissues[WHITE])
    probabilities = atlas.cells.gather(atlas.of([2]), region)[::5]
    white = flair[::5][probabilities >= 0.9 * probabilities.max()]
    level = float(np.median(white))
    deviation = max(1.48 * float(np.median(np.abs(white - level))), _LEAST_DEVIATION * level)

    cortex, unit = atlas.of(CORTEX + OUTER_CSF) * (1 - recognition.lesions), max(deviation, gap / 2)
    least = deviation * (_BRIGHT - _EXPECTED * np.sqrt(recognition.lesions))
    least += unit * (_AMID_CORTEX * gaussian(cortex, 1) + 20 * np.maximum(cortex - 0.4, 0))
    least += max(deviation, gap) * gaussian(atlas.of(NUCLEI), 0.7)
    excess = (flair + region.local_mean(flair, _SMOOTHING)) / 2 - np.float32(level)
    found = excess > atlas.cells.gather(least, region)
    # A bright lesion ends where it has fallen to half its brightness.
    sums, counts = (
        region.local_mean(each.astype(np.float32), _AROUND) for each in (excess * found, found)
    )
    found &= 2 * excess * counts > sums
    parts = ndimage.label(region.spread(found), np.ones((3, 3, 3)))[0][region.mask]
    return found & (np.bincount(parts)[parts] >= max(_SMALLEST / region.steps.prod(), 2))
