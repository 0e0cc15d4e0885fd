"""Count lesions, and score them one by one. A lesion is a connected object; corners connect."""

from collections.abc import Iterable
from math import nan
from typing import NamedTuple

import numpy as np

from vqseg.analysis.runs import Runs, overlapping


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
    return len(Runs(region).object_values)


def match_lesions(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int
) -> list[LesionCounts]:
    """Count over frames, each (labels, truth) with the classes 1 to ``classes``."""
    totals = np.zeros((3, classes + 1), int)
    for labels, truth in pairs:
        true = Runs(truth)
        given = Runs(labels, order=true.order)
        found, confirmed = overlapping(true.first, true.last, given.first, given.last)
        is_detected = np.zeros(len(true.object_values), bool)
        is_false = np.ones(len(given.object_values), bool)
        is_detected[true.objects[found]], is_false[given.objects[confirmed]] = True, False
        counted = true.object_values, true.object_values[is_detected], given.object_values[is_false]
        totals += [np.bincount(values, minlength=classes + 1) for values in counted]
    return [LesionCounts(*counts) for counts in totals.T[1:].tolist()]
