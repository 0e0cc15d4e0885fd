"""Find tumours with their oedema, infarcts and cavities, in any of T1w, T2w and FLAIR.

A U-Net sees the brain in a standard pose, beside its mirror image. It has learned from simulated
disease alone, and to pass over white-matter lesions, wide sulci and large ventricles.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Image
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import components
from vqseg.imaging.resample import resample, resample_array
from vqseg.presets.brain.extraction import Detection, Signal
from vqseg.presets.brain.labeller import Posteriors
from vqseg.presets.brain.network_inputs import (
    ABNORMAL_INPUTS,
    BLANK_SIGNAL,
    STANDARD_CELL,
    STANDARD_SHAPE,
    Pose,
    abnormal_inputs,
    abnormal_signal,
)
from vqseg.presets.brain.networks import shipped

# The contrasts that may fill each of the network's three image inputs, the preferred one first.
_READ_AS = (("T1w",), ("T2w", "PDw"), ("FLAIR",))
_CERTAIN, _LEAST_CERTAIN_VOLUME = 0.9, 1000.0  # a finding needs so many mm³ with this posterior
_EXTENT = 0.2  # the posterior down to which a finding reaches


def predict_abnormal(
    signals: Sequence[Signal],
    contrasts: Sequence[str],
    detection: Detection,
    posteriors: Posteriors,
) -> np.ndarray | None:
    """Give the posterior of abnormal tissue in each cell, without small or faint findings.

    ``contrasts`` names each signal in BIDS's words. The result is None if none can be read.
    """
    cells, grid = posteriors.cells, _standard_grid(detection.pose, posteriors.cells)
    coarse = resample_array(detection.brain, detection.cells, cells)
    brain = np.maximum(1 - posteriors.probabilities[0], np.clip(2 * coarse - 0.5, 0, 1))
    images = np.zeros((len(_READ_AS), *STANDARD_SHAPE), np.float32)
    for image, names in zip(images, _READ_AS, strict=True):
        if channels := [contrasts.index(name) for name in names if name in contrasts]:
            scaled = abnormal_signal(signals[channels[0]].on(cells), brain)
            image[:] = _resample(scaled, cells, grid, BLANK_SIGNAL)
    if not images.any():
        return None
    inputs = dict(zip(ABNORMAL_INPUTS, abnormal_inputs(images), strict=True))
    logs = np.log(shipped("abnormal").probabilities(inputs) + 1e-7)
    logits = logs[1] - logs[0]
    if logits.max() < 0:
        return np.zeros(cells.shape, np.float32)
    logits = _resample(logits, _standard_grid(detection.pose, cells, 2), cells, logits.min())
    posterior = (brain > 0.1) / (1 + np.exp(-logits))
    return posterior * _findings(posterior, float(np.prod(cells.steps)))


def _standard_grid(pose: Pose, cells: Lattice, stride: int = 1) -> Grid:
    """Make the grid on which the brain is level, centred and of the usual size."""
    shape, to_cells = np.array(STANDARD_SHAPE) // stride, np.eye(4)
    steps = pose.standard_axes() * STANDARD_CELL * stride
    to_cells[:3, :3] = steps / np.array(cells.steps)[:, None]
    to_cells[:3, 3] = (pose.centre - steps @ (shape - 1) / 2 - cells.first) / cells.steps
    return Grid(tuple(shape.tolist()), cells.world_affine @ to_cells)


def _resample(values: np.ndarray, source: Grid, target: Grid, fill: float) -> np.ndarray:
    return resample(Image(values[None, None], source), target, fill=fill).array


def _findings(posterior: np.ndarray, cell_volume: float) -> np.ndarray:
    """Mark the connected components that have a large and certain core (hysteresis)."""
    labels, count = components(posterior > _EXTENT)
    cores = cell_volume * np.bincount(labels[posterior > _CERTAIN], minlength=count + 1)
    return (cores >= _LEAST_CERTAIN_VOLUME)[labels]
