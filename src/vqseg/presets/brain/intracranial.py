"""The space inside the skull, by which studies allow for the size of the head.

A U-Net marks it from the skull. It has learned from brains that shrink within their
skulls, so the volume does not follow atrophy, as the volume of the brain's mask does.
"""

from functools import cache

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Labels
from vqseg.core.result import Map
from vqseg.core.threads import parallel_map
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain.extraction import Signal, predict_cranium
from vqseg.presets.brain.network_inputs import FINDER_CELL, finder_signal
from vqseg.presets.brain.recognition import Recognition

_MOST_MISSING = 0.1  # of the brain; the network completes a smaller part that the scan cuts off
_SHIFTS = (-2, -1, 0, 1)  # cells, along every axis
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


def find_cranium(signal: Signal, cells: Lattice) -> np.ndarray:
    """Give the fraction inside the skull in each of the finder's ``cells``.

    A single answer's volume varies by up to 1 % with where the network's strides fall. So this is
    the mean over shifted windows, and their mirror images.
    """
    centre = cells.first + (cells.extents - FINDER_CELL) / 2

    def predict_shifted(shift: int) -> np.ndarray:
        window = cells.around(centre + FINDER_CELL * shift, cells.extents, FINDER_CELL)
        scaled = finder_signal(signal.on(window))
        inside = (predict_cranium(scaled) + predict_cranium(scaled[::-1])[::-1]) / 2
        return resample_array(inside, window.coarser(2), cells)

    return np.mean(parallel_map(predict_shifted, _SHIFTS), axis=0)


def intracranial_map(recognition: Recognition, grid: Grid) -> Map:
    """Offer the mask on the scan's grid. Its volume is the sum of the network's fractions."""
    cells, posteriors = recognition.detection.cells, recognition.posteriors
    fractions = cache(lambda: find_cranium(recognition.signals[recognition.reference], cells))

    def compute() -> Labels:
        inside = resample_array(fractions(), cells, grid) > 0.5
        inside |= resample_array(posteriors.probabilities[0] - 0.5, posteriors.cells, grid) < 0
        return Labels(inside.view(np.uint8)[np.newaxis], grid, _NAMES)

    def measure() -> dict[str, float]:
        return {"intracranial_ml": float(fractions().sum()) * FINDER_CELL**3 / 1000}

    return Map(compute, _NAMES, figures=measure)
