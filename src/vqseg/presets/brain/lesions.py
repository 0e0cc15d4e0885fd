"""White-matter lesions: what is brighter on a FLAIR than the structure there can explain."""

import numpy as np
from scipy import ndimage

from vqseg.imaging.filters import gaussian
from vqseg.imaging.masker import Masker
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.structure_names import CORTEX, NUCLEI, OUTER_CSF, VENTRICLES
from vqseg.presets.brain.tissues import GREY, WHITE

# In deviations of white matter's signal: how bright a lesion must be, and how much less where the
# labeller sees one, and beside a lesion's core.
_BRIGHT, _EXPECTED, _BESIDE = 3.5, 1.25, 1.0
# How much more amid what is bright in health: cortex, choroid plexus and septum pellucidum.
_CORTEX, _PLEXUS, _SEPTUM = 7.0, 2.0, 24.0
_EDGE = 0.58  # of the core's brightness
_LEAST_DEVIATION = 0.07  # of white matter's signal
_SMOOTHING, _AROUND = 0.7, 2.0  # mm
_SMALLEST = 6.0  # mm³


def find_lesions(
    recognition: Recognition, region: Masker, flair: np.ndarray, tissues: np.ndarray
) -> np.ndarray:
    """Flat booleans. ``flair`` is free of bias and 0 in air, and has these pure ``tissues``."""
    atlas = recognition.atlas
    priors = region.resample(atlas.of([2]), atlas.cells)[::5]
    white = flair[::5][priors >= 0.9 * priors.max()]
    level = float(np.median(white))
    deviation = max(1.48 * float(np.median(np.abs(white - level))), _LEAST_DEVIATION * level)
    scores = ((flair + region.local_mean(flair, _SMOOTHING)) / 2 - level) / (deviation + 1e-30)
    contrast = float(tissues[GREY] - tissues[WHITE]) / (deviation + 1e-30)
    least = region.resample(_thresholds(recognition, contrast), atlas.cells)

    cores = _without_specks(scores > least, region)
    density = region.local_mean(cores.astype(np.float32), _AROUND)
    found = (scores > least - _BESIDE * np.minimum(3 * density, 1)) & (density > 0.004)
    found &= scores * density > _EDGE * region.local_mean(scores * cores, _AROUND)
    return _without_specks(found, region)


def _thresholds(recognition: Recognition, contrast: float) -> np.ndarray:
    """For each of the atlas's cells. Grey matter lies ``contrast`` deviations above white."""
    atlas = recognition.atlas
    least = _BRIGHT - _EXPECTED * np.sqrt(recognition.lesions)
    cortex = atlas.of(CORTEX + OUTER_CSF) * (1 - recognition.lesions)
    least += _CORTEX * max(contrast / 2, 1) * (gaussian(cortex, 1) + 2 * (cortex - 0.4).clip(0))
    least += max(contrast, 1) * gaussian(atlas.of(NUCLEI), 0.7)
    least += _PLEXUS * atlas.of(VENTRICLES) ** 2
    left, right = (gaussian(atlas.of([4]) * side, 1.5) for side in (1 - atlas.right, atlas.right))
    return least + _SEPTUM * np.sqrt(np.maximum(left * right, 0))


def _without_specks(found: np.ndarray, region: Masker) -> np.ndarray:
    voxels = np.flatnonzero(found)
    parts = ndimage.label(region.to_box(found), np.ones((3, 3, 3)))[0].take(region.indices[voxels])
    found[voxels] = np.bincount(parts)[parts] >= max(_SMALLEST / region.steps.prod(), 2)
    return found
