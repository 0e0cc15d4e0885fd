"""Redraw the hippocampus, amygdala and thalamus from a T1-weighted scan at 1 mm.

At 2 mm, a thin layer of fluid beside white matter has the signal of grey matter, so the labeller
reads little of these structures' atrophy. A second U-Net sees the finer image beside the labeller's
posteriors, and gives the fraction of each 2 mm cell that each structure fills.
"""

import math
from dataclasses import replace

import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.filters import block_means
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain.labeller import NUMBERS, Posteriors
from vqseg.presets.brain.network_inputs import (
    REFINED,
    REFINER_CELL,
    REFINER_INPUTS,
    refiner_inputs,
)
from vqseg.presets.brain.networks import shipped
from vqseg.presets.brain.structure_names import CEREBRAL_WHITE, EXTRACEREBRAL_CSF

_MARGIN, _MULTIPLE = 4, 4  # cells around the structures; the network halves its cells twice
_ROWS = [NUMBERS.index(number) for number in REFINED]
_FLUID, _WHITE = NUMBERS.index(EXTRACEREBRAL_CSF), NUMBERS.index(CEREBRAL_WHITE)


def refine_deep_structures(
    volume: np.ndarray, grid: Grid, air: float, posteriors: Posteriors
) -> Posteriors:
    """Give new posteriors. ``volume`` is the channel that they came from, with ``air`` as its 0."""
    is_present = posteriors.probabilities[_ROWS].sum(axis=0) > 0.5
    if not is_present.any():
        return posteriors
    box = _round_box(bounding_box(is_present, _MARGIN), is_present.shape)
    fine = posteriors.cells.cut(box).filling(REFINER_CELL)
    image = np.maximum(resample_array(volume, grid, fine) - np.float32(air), 0)
    gains = posteriors.signal[box] / (block_means(image, 2) + 1e-30)  # these remove the bias field
    image *= gains.repeat(2, 0).repeat(2, 1).repeat(2, 2)

    probabilities = posteriors.probabilities.copy()
    part = probabilities[:, *box]
    inputs = dict(zip(REFINER_INPUTS, refiner_inputs(image, part[_ROWS]), strict=True))
    rest, *structures, fluid = shipped("refiner").probabilities(inputs)

    # What the structures give up goes to fluid or white matter. What they gain comes from all.
    freed = np.maximum(part[_ROWS].sum(axis=0) - sum(structures), 0) / (rest + fluid + 1e-6)
    part[_FLUID] += freed * fluid
    part[_WHITE] += freed * rest
    part[_ROWS] = 0
    part *= (rest + fluid) / (part.sum(axis=0) + 1e-12)
    part[_ROWS] = structures
    return replace(posteriors, probabilities=probabilities)


def _round_box(box: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Widen a box within ``shape`` until its sides are multiples of ``_MULTIPLE``."""
    sides = [math.ceil((part.stop - part.start) / _MULTIPLE) * _MULTIPLE for part in box]
    starts = [min(part.start, n - side) for part, side, n in zip(box, sides, shape, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
