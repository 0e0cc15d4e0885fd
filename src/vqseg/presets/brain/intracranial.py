"""The space inside the skull, by which studies allow for the size of the head.

Brain extraction marks it from the skull. It has learned from brains that shrink within their
skulls, so the volume does not follow atrophy, as the volume of the brain's mask does.
"""

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Labels
from vqseg.core.result import Map
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain.recognition import Recognition

_MOST_MISSING = 0.1  # of the brain; the network completes a smaller part that the scan cuts off
_NAMES = {1: "intracranial"}


def explain_no_intracranial(recognition: Recognition | None) -> str | None:
    """Say why a scan has no intracranial volume, or give None if it has one."""
    if recognition is None:
        return "no human head was recognised."
    if recognition.is_stripped:
        return "the scan is stripped, so it shows no skull. Give the whole head."
    if recognition.detection.missing > _MOST_MISSING:
        return "the scan cuts off too much of the head."
    return None


def intracranial_map(recognition: Recognition, grid: Grid) -> Map:
    """Make the mask on the scan's grid. Its volume is the sum of the network's fractions."""
    detection, posteriors = recognition.detection, recognition.posteriors
    millilitres = float(detection.intracranial.sum() * np.prod(detection.cells.steps)) / 1000

    def compute() -> Labels:
        inside = resample_array(detection.intracranial, detection.cells, grid) > 0.5
        inside |= resample_array(posteriors.probabilities[0] - 0.5, posteriors.cells, grid) < 0
        return Labels(inside.view(np.uint8)[np.newaxis], grid, _NAMES)

    return Map(compute, _NAMES, figures=lambda: {"intracranial_ml": millilitres})
