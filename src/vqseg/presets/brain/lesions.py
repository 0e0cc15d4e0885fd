"""Detect white-matter lesions as outliers that are bright in a FLAIR, and grow them from cores.

The approach is that of lesion growth [1]_, with thresholds that follow the structures' posteriors.

References
----------
.. [1] P. Schmidt, C. Gaser, M. Arsic and others, "An automated tool for detection of
   FLAIR-hyperintense white-matter lesions in multiple sclerosis", NeuroImage 59(4), 3774-3783,
   2012.
"""

import numpy as np

from vqseg.core.progress import announce
from vqseg.imaging.filters import gaussian
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import components
from vqseg.presets.brain import GREY, WHITE
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.structure_names import (
    CEREBRAL_WHITE,
    CORTEX,
    LATERAL_VENTRICLE,
    NUCLEI,
    OUTER_CSF,
)
from vqseg.presets.brain.tissues import Channels, tissue_ranges

# In deviations of white matter's signal: how bright a lesion must be, and how much less where the
# labeller sees one, and beside a lesion's core.
_BRIGHT, _EXPECTED, _BESIDE = 3.5, 1.25, 1.0
# How much more amid what is bright in health: cortex, nuclei and septum pellucidum.
_CORTEX, _NUCLEI, _SEPTUM = 7.0, 1.0, 12.0
_EDGE = 0.64  # of the core's brightness
_NEAR = 0.004  # the density of cores within which lesions grow
_SLOPE = 1.2  # logits for each deviation
_LEAST_DEVIATION = 0.07  # of white matter's signal
_SMOOTHING, _AROUND = 0.7, 2.0  # mm
_SMALLEST = 6.0  # mm³


def detect_lesions(
    recognition: Recognition, masker: Masker, channels: Channels
) -> np.ndarray | None:
    """Estimate each voxel's probability of lying in a lesion. None if no channel is a FLAIR."""
    if (channel := recognition.flair) is None:
        return None
    announce("Finding lesions")
    posteriors = recognition.posteriors
    tissues = channels.pure[:, channel] - recognition.signals[channel].air
    span, white_signal = np.float32(tissue_ranges(tissues)), np.float32(tissues[WHITE])
    flair = channels.values[channel] * span + white_signal
    priors = masker.resample(posteriors.of([CEREBRAL_WHITE]), posteriors.cells)[::5]
    white = flair[::5][priors >= 0.9 * priors.max()]
    level = float(np.median(white))
    deviation = max(1.48 * float(np.median(np.abs(white - level))), _LEAST_DEVIATION * level)
    scores = ((flair + masker.local_mean(flair, _SMOOTHING)) / 2 - level) / (deviation + 1e-30)
    contrast = float(tissues[GREY] - tissues[WHITE]) / (deviation + 1e-30)
    least = masker.resample(_compute_thresholds(recognition, contrast), posteriors.cells)

    cores = _remove_specks(scores > least, masker)
    density = masker.local_mean(cores.astype(np.float32), _AROUND)
    near = np.flatnonzero(density > _NEAR)
    core_level = masker.local_mean(scores * cores, _AROUND)[near] / density[near]
    beside = least[near] - _BESIDE * np.minimum(3 * density[near], 1)
    least[near] = np.maximum(beside, _EDGE * core_level)
    found = np.zeros_like(cores)
    found[near] = scores[near] > least[near]
    found = _remove_specks(found, masker)

    # The logit is proportional to the margin over the threshold. Specks get just under a half.
    logits = _SLOPE * (scores - least)
    logits = np.where(found, np.maximum(logits, 0.01), np.minimum(logits, -0.01))
    probability = 0.5 + 0.5 * np.tanh(logits / 2)
    probability[channels.inferred.get(channel, [])] = 0
    return probability


def _compute_thresholds(recognition: Recognition, contrast: float) -> np.ndarray:
    """Give each cell's threshold. Grey matter lies ``contrast`` deviations above white."""
    posteriors = recognition.posteriors
    least = _BRIGHT - _EXPECTED * np.sqrt(recognition.lesions)
    cortex = posteriors.of(CORTEX + OUTER_CSF) * (1 - recognition.lesions)
    least += _CORTEX * max(contrast / 2, 1) * (gaussian(cortex, 1) + 2 * (cortex - 0.4).clip(0))
    least += _NUCLEI * max(contrast, 1) * gaussian(posteriors.of(NUCLEI), 0.7)
    # The septum is where both lateral ventricles are near.
    left, right = (
        gaussian(posteriors.of([LATERAL_VENTRICLE]) * side, 1.5)
        for side in (1 - posteriors.right, posteriors.right)
    )
    return least + _SEPTUM * np.sqrt(np.maximum(left * right, 0))


def _remove_specks(found: np.ndarray, masker: Masker) -> np.ndarray:
    voxels = np.flatnonzero(found)
    parts = components(masker.to_box(found))[0].take(masker.indices[voxels])
    found[voxels] = np.bincount(parts)[parts] >= max(_SMALLEST / masker.steps.prod(), 2)
    return found
