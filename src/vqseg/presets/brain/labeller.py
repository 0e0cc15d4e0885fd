"""Segment the brain's structures in 2 mm cells, from one channel of any contrast."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vqseg.core.threads import parallel_map, thread_count, thread_limit
from vqseg.imaging.bias import bias_gains
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import bounding_box, fill_holes, largest_component
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain.extraction import Detection, Signal
from vqseg.presets.brain.network_inputs import (
    FINDER_CELL,
    LABELLER_CELL,
    LABELLER_CLASSES,
    LABELLER_INPUTS,
    depth_in,
    labeller_signal,
)
from vqseg.presets.brain.networks import shipped, shipped_model
from vqseg.presets.brain.structure_names import EXTRACEREBRAL_CSF, LESIONS, SINGLE
from vqseg.prototypes.softmax import linear_softmax

NUMBERS = LABELLER_CLASSES[:-1]  # both sides go by the left's number
LESION = LESIONS[:1]

_PAIRED = slice(1, len(NUMBERS) - len(SINGLE))
_NEGLIGIBLE = 0.003  # a probability
_MARGIN = 12.0  # mm, on both sides together
_OVERLAP = 0.3  # of the brain's radius: how far each hemisphere's labels count beyond the middle
_FAR, _DEEP = -0.93, 0.85  # depths about 11 mm outside the brain, and 9 mm inside


@dataclass(frozen=True, eq=False)
class Posteriors:
    """The probability of each structure in one scan.

    Attributes
    ----------
    signal
        The channel that it was found from, without its bias, in each of the ``cells``.
    probabilities
        Of each of ``NUMBERS``.
    right
        The probability of the right hemisphere.
    """

    cells: Lattice
    signal: np.ndarray
    probabilities: np.ndarray
    right: np.ndarray

    @property
    def brain(self) -> np.ndarray:
        return self.probabilities[0] < 0.5

    def of(self, numbers: Iterable[int]) -> np.ndarray:
        """Sum the posteriors of these structures. Tiny values become 0, which saves time later."""
        total = np.zeros(self.cells.shape, np.float32)
        for number in numbers:
            total += self.probabilities[NUMBERS.index(number)]
        total *= total > _NEGLIGIBLE
        return total


def label_structures(signal: Signal, detection: Detection) -> Posteriors:
    """Correct the bias field, run the U-Net on each hemisphere, and merge the two."""
    bounds = detection.cells.cut(bounding_box(detection.brain > 0.5))
    centre = bounds.first + (bounds.extents - FINDER_CELL) / 2
    cells = bounds.around(centre, bounds.extents + _MARGIN, LABELLER_CELL)
    brain = detection.mask_on(cells)
    values = signal.on(cells)
    values *= bias_gains(values, brain, cells.steps)
    depth = resample_array(depth_in(detection.brain, FINDER_CELL) + 1, detection.cells, cells) - 1
    scaled = labeller_signal(values, values[brain & (values > 0)][::7])
    inputs = [scaled, depth, *detection.pose.coordinates(cells.points())]

    shipped("labeller")  # loaded once, before two threads ask for it
    near, threads = depth > _FAR, max(thread_count() // 2, 1)
    sides = parallel_map(lambda sign: _label_hemisphere(inputs, near, sign, threads), (1, -1))
    votes = np.full((2, near.size), 1e-12, np.float32)  # for the left and the right
    for side, (indices, found) in enumerate(sides):
        votes[side, indices] += found[_PAIRED].sum(axis=0) + 0.01 * found.sum(axis=0)
        votes[1 - side, indices] += found[-1]
    votes /= votes.sum(axis=0)
    probabilities = np.zeros((len(NUMBERS), near.size), np.float32)
    for (indices, found), share in zip(sides, votes, strict=True):
        found *= 0.001 + share[indices]
        for total, row in zip(probabilities, found[:-1], strict=True):
            np.add.at(total, indices, row)
    probabilities = probabilities.reshape(-1, *cells.shape)
    _keep_one_brain(probabilities, depth)
    return Posteriors(cells, values, probabilities, votes[1].reshape(cells.shape))


def _label_hemisphere(
    inputs: list[np.ndarray], near: np.ndarray, sign: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the flat indices of the cells ``near`` one hemisphere, and the posteriors there.

    These fade out past the middle. The network knows only left hemispheres, so with the ``sign``
    −1 it is given a mirror image.
    """
    view = dict(zip(LABELLER_INPUTS, (values[::sign] for values in inputs), strict=True))
    view["right"] = sign * view["right"]
    reach = bounding_box((view["right"] < _OVERLAP) & (view["depth"] > -0.5))[0].stop
    part = slice(8 * max(math.ceil(reach / 8), 1))  # the U-Net takes multiples of 8
    wanted = near[::sign][part]
    with thread_limit(threads):
        features = shipped("labeller").features({name: view[name][part] for name in view})
        features = np.array([feature[wanted] for feature in features])
        # The GRBF layer would take more memory than the U-Net, if it ran on the far cells too.
        arrays = shipped_model("labeller").arrays
        offsets = -np.square(arrays["prototypes"]).sum(axis=1) / 2
        found = linear_softmax([features], arrays["prototypes"], offsets, arrays["outputs"].T)
    found *= np.clip(2 - 2 * view["right"][part][wanted] / _OVERLAP, 1e-3, 1)
    return np.arange(near.size).reshape(near.shape)[::sign][part][wanted], found


def _keep_one_brain(probabilities: np.ndarray, depth: np.ndarray) -> None:
    """Normalise, and leave one brain, in which a cavity or any other hole counts as CSF."""
    background, fluid = probabilities[0], probabilities[NUMBERS.index(EXTRACEREBRAL_CSF)]
    background += 1e-12
    total = probabilities.sum(axis=0)
    is_labelled = 2 * background < total
    is_brain = is_labelled | (depth > _DEEP)
    whole = fill_holes(largest_component(is_brain, diagonal=False))
    hole, stray = whole & ~is_labelled, is_brain & ~whole
    fluid[hole] += background[hole]
    background[hole] = 0
    probabilities *= ~stray / total
    background[stray] = 1
