"""Count lesions, and score them one by one. A lesion is a connected object; corners connect."""

from collections.abc import Iterable
from math import nan
from typing import NamedTuple

import numpy as np

from vqseg.analysis.surfaces import regions_by_class


class LesionCounts(NamedTuple):
    """One class's true lesions, those that a label touches, and labelled ones that touch none."""

    true: int
    detected: int
    false: int

    @property
    def detection(self) -> float:
        return self.detected / self.true if self.true else nan


def count_lesions(region: np.ndarray) -> int:
    """How many connected objects a boolean array has."""
    return _count(region, region)[0]


def match_lesions(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int
) -> list[LesionCounts]:
    """Count over frames, each (labels, truth) with the classes 1 to ``classes``."""
    totals = np.zeros((classes, 3), int)
    for place, given, true in regions_by_class(pairs, classes):
        (labelled, confirmed), (real, detected) = _count(given, true), _count(true, given)
        totals[place] += real, detected, labelled - confirmed
    return [LesionCounts(*counts) for counts in totals.tolist()]


def _count(region: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    """The objects of ``region``, and those of them that overlap ``other``."""
    from scipy.ndimage import label

    if region.flags.f_contiguous:  # SciPy is several times quicker in memory's order
        region, other = region.T, other.T
    objects, count = label(region, np.ones((3,) * region.ndim))
    return count, int(np.count_nonzero(np.bincount(objects[other])[1:]))
