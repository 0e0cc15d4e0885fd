"""The paper's figures of merit: detection and false alarms, in per cent of pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Roc:
    """The rates of calling "lesion" whatever exceeds each of ``thresholds``, which descend."""

    thresholds: np.ndarray
    false_alarms: np.ndarray
    detections: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, lesion: np.ndarray) -> "Roc":
        scores, lesion = scores.ravel(), lesion.ravel()
        thresholds = np.r_[np.unique(scores)[::-1], -np.inf]
        false_alarms, detections = (
            100 - np.divide(np.sort(part).searchsorted(thresholds, "right"), len(part)) * 100
            for part in (scores[~lesion], scores[lesion])
        )
        return cls(thresholds, false_alarms, detections)

    def detection_at(self, false_alarms: float | np.ndarray) -> np.ndarray:
        """The paper's P̂D: interpolated between the two thresholds on either side."""
        return np.interp(false_alarms, self.false_alarms, self.detections)

    def bracket(self, false_alarms: float) -> np.ndarray:
        """Those two thresholds, the higher first, each as (false alarms, detection, threshold)."""
        above = int(self.false_alarms[:-1].searchsorted(false_alarms, "right"))
        rows = [above - 1, above]
        return np.column_stack(
            [self.false_alarms[rows], self.detections[rows], self.thresholds[rows]]
        )


def rates(called: np.ndarray, lesion: np.ndarray) -> tuple[float, float]:
    """False alarms and detection of one decision."""
    called, lesion = called.ravel(), lesion.ravel()
    return 100 * float(called[~lesion].mean()), 100 * float(called[lesion].mean())


class Estimate(NamedTuple):
    """A mean over seeds, and half the width of its 95 % interval."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: np.ndarray | list[float]) -> "Estimate":
        margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        return cls(float(np.mean(values)), float(margin))

    def __str__(self) -> str:
        return f"{self.mean:.1f} ± {self.margin:.1f}"
