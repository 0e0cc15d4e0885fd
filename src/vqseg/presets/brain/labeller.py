"""The probability of each structure in 2 mm cells, from one channel of any contrast."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg.features.region import Box, Region
from vqseg.prepare.bias import BiasField
from vqseg.prepare.head import (
    ANSWERS,
    FINDER_CELL,
    LABELLER_CELL,
    LABELLER_INPUTS,
    LESIONS,
    SINGLE,
    depth_in,
    labeller_signal,
)
from vqseg.presets.brain.finder import Finding, Signal
from vqseg.presets.brain.lattice import Lattice, box_of
from vqseg.presets.brain.shipped import shipped
from vqseg.presets.brain.survey import take_survey
from vqseg.presets.brain.tissues import first_fields

NUMBERS = ANSWERS[:-1]  # both sides go by the left's number
VENTRICLES, OUTER_CSF, LESION = (4, 5, 14, 15), (0, 24), LESIONS[:1]
CORTEX, WHITE_MATTER, STEM = (3, 8, 17, 18), (2, 7), (16, 28)
NUCLEI = (10, 11, 12, 13, 26)

_PAIRED = slice(1, len(NUMBERS) - len(SINGLE))
_FEWEST = 6000  # cells to fit a bias field to
_MARGIN = 12.0  # mm, on both sides together
_OVERLAP = 0.3  # how far each hemisphere's answer counts beyond the middle, as a place
_FAR, _DEEP = -0.93, 0.85  # depths about 11 mm outside the brain, and 9 mm inside


@dataclass(frozen=True, eq=False)
class Atlas:
    """One scan's own atlas.

    Attributes
    ----------
    chances
        For each of ``NUMBERS``, its probability in each of the ``cells``.
    right
        The probability that a cell is in the right hemisphere.
    """

    cells: Lattice
    chances: np.ndarray
    right: np.ndarray

    def of(self, numbers: Iterable[int]) -> np.ndarray:
        """The probability of any of these structures."""
        return self.chances[[NUMBERS.index(number) for number in numbers]].sum(axis=0)

    def at(self, region: Region, values: np.ndarray) -> np.ndarray:
        """Values of the cells at a region's voxels, as a flat list."""
        return Lattice.of_region(region).take(np.asfortranarray(values), self.cells).T[region.mask]


def cells_around(finding: Finding) -> Lattice:
    around = finding.cells.cut(box_of(finding.brain > 0.5))
    centre = around.first + (around.extents - FINDER_CELL) / 2
    return Lattice.around(centre, around.extents + _MARGIN, LABELLER_CELL)


def evenly_lit(signal: Signal, finding: Finding) -> np.ndarray:
    """A channel in the cells around the brain, without the bias that shows before any labelling."""
    cells = cells_around(finding)
    values = np.ascontiguousarray(signal.on(cells))
    brain = Box((cells.take(finding.brain, finding.cells) > 0.5) & (values > 0), cells.steps)
    if np.count_nonzero(brain.mask) > _FEWEST:
        survey = take_survey(brain, [values * brain.mask], _FEWEST)
        bias = BiasField(cells.shape, survey.lattice, survey.positions)
        bias.remove(values, first_fields(survey, bias)[0])
    return values


def label_structures(values: np.ndarray, finding: Finding) -> Atlas:
    """From what ``evenly_lit`` gives."""
    cells = cells_around(finding)
    depth = cells.take(depth_in(finding.brain, FINDER_CELL) + 1, finding.cells) - 1
    sample = values[(cells.take(finding.brain, finding.cells) > 0.5) & (values > 0)][::7]
    inputs = [labeller_signal(values, sample), depth, *finding.pose.places(cells.points())]

    # The network knows only left hemispheres, so it sees the right one in a mirror.
    answers = np.zeros((2, len(ANSWERS), *cells.shape), np.float32)
    for answer, sign in zip(answers, (1, -1), strict=True):
        view = dict(zip(LABELLER_INPUTS, (each[::sign] for each in inputs), strict=True))
        view["right"] = sign * view["right"]
        reach = box_of((view["right"] < _OVERLAP) & (view["depth"] > -0.5))[0].stop
        reach = max(8 * -(-reach // 8), 8)
        found = shipped("labeller").probabilities({n: each[:reach] for n, each in view.items()})
        found *= np.clip(2 - 2 * view["right"][:reach] / _OVERLAP, 1e-3, 1)
        answer[:, ::sign][:, :reach] = found
    own, other = answers[:, _PAIRED].sum(axis=1), answers[:, -1]
    votes = own + other[::-1] + 0.01 * answers.sum(axis=1)
    right = votes[1] / (votes.sum(axis=0) + 1e-12)
    chances = answers[0, :-1] * (1.001 - right) + answers[1, :-1] * (0.001 + right)
    chances[0] += 1e-12
    chances /= chances.sum(axis=0)
    _make_whole(chances, depth)
    return Atlas(cells, chances, right)


def _make_whole(chances: np.ndarray, depth: np.ndarray) -> None:
    """Leave one brain, in which whatever is no structure, such as a cavity, counts as CSF."""
    is_brain = ((chances[0] < 0.5) & (depth > _FAR)) | (depth > _DEEP)
    whole = ~_largest(np.pad(~_largest(is_brain), 1, constant_values=True))[1:-1, 1:-1, 1:-1]
    hollow = whole & (chances[0] >= 0.5)
    chances[NUMBERS.index(24)][hollow] += chances[0][hollow]
    chances[0][hollow] = 0
    chances[:, (is_brain & ~whole) | (depth <= _FAR)] = np.eye(len(NUMBERS), 1)


def _largest(mask: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else mask
