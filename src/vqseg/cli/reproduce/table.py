"""Table 1 of the L2 LVQ paper, by its own procedure, over many phantoms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from vqseg.cli.reproduce.methods import BASELINE, NETWORK, Method, Scene
from vqseg.core import progress
from vqseg.core.threads import parallel_map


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


def rates(decision: np.ndarray, lesion: np.ndarray) -> tuple[float, float]:
    """False alarms and detection of one decision."""
    decision, lesion = decision.ravel(), lesion.ravel()
    return 100 * float(decision[~lesion].mean()), 100 * float(decision[lesion].mean())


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


PAPER_FALSE_ALARMS = 15.06
ROC_FALSE_ALARMS = np.r_[0:5:0.25, 5:101:1.0]  # where ROC curves are averaged
_SEEDS_AT_ONCE = 10


class Printed(NamedTuple):
    """The paper's P̂D, and the (false alarms, detection, threshold) that it lies between."""

    detection: float
    bracket: tuple[tuple[float, float, int], ...] = ()


PRINTED = {
    "Image thresholding": Printed(31.99, ((13.04, 29.34, 24), (15.19, 32.18, 23))),
    "Median 7×7": Printed(38.13, ((14.85, 37.85, 20), (18.88, 43.33, 19))),
    "Arithmetic mean 7×7": Printed(41.28, ((13.78, 38.95, 20), (17.59, 45.90, 19))),
    BASELINE: Printed(42.39, ((13.79, 40.05, 19), (17.85, 47.55, 18))),
    NETWORK: Printed(59.07),
}


@dataclass(frozen=True)
class Row:
    """One method, averaged over the phantoms.

    Attributes
    ----------
    at_network, at_paper
        Detection at the false alarms of our network on the same phantom, and at the paper's.
    over_baseline
        ``at_paper``, less the L2 mean filter's on the same phantom.
    own
        For a network, the false alarms and detection of its own decision.
    bracket
        For a filter, the two thresholds behind ``at_network``, as in ``Roc.bracket``.
    curve
        Detection at each of ``ROC_FALSE_ALARMS``.
    """

    at_network: Estimate
    at_paper: Estimate
    over_baseline: Estimate
    own: tuple[Estimate, ...]
    bracket: np.ndarray | None
    curve: np.ndarray


class _Trial(NamedTuple):
    at_network: float
    at_paper: float
    own: tuple[float, ...]
    bracket: np.ndarray
    curve: np.ndarray


def compare(methods: Mapping[str, Method], seeds: range, what: str) -> dict[str, Row]:
    """Run each method on each seed's phantom. They must include the network and the baseline."""
    trials: list[dict[str, _Trial]] = []
    for first in range(0, len(seeds), _SEEDS_AT_ONCE):
        progress.announce(what, first, len(seeds))
        some = seeds[first : first + _SEEDS_AT_ONCE]
        trials += parallel_map(lambda seed: _run_trial(methods, Scene(seed)), some)
    baseline = np.array([trial[BASELINE].at_paper for trial in trials])
    return {name: _average([trial[name] for trial in trials], baseline) for name in methods}


def _run_trial(methods: Mapping[str, Method], scene: Scene) -> dict[str, _Trial]:
    detections = {name: method(scene) for name, method in methods.items()}
    own = {
        name: rates(found.decision, scene.lesion)
        for name, found in detections.items()
        if found.decision is not None
    }
    false_alarms, trials = own[NETWORK][0], {}
    for name, found in detections.items():
        roc = Roc.of(found.scores, scene.lesion)
        at_network, at_paper = roc.detection_at(np.array([false_alarms, PAPER_FALSE_ALARMS]))
        trials[name] = _Trial(
            at_network, at_paper, own.get(name, ()), roc.bracket(false_alarms),
            roc.detection_at(ROC_FALSE_ALARMS),
        )  # fmt: skip
    return trials


def _average(trials: list[_Trial], baseline: np.ndarray) -> Row:
    at_network, at_paper, own, brackets, curves = map(np.array, zip(*trials, strict=True))
    return Row(
        at_network=Estimate.of(at_network),
        at_paper=Estimate.of(at_paper),
        over_baseline=Estimate.of(at_paper - baseline),
        own=tuple(map(Estimate.of, own.T)),
        bracket=None if own.size else brackets.mean(axis=0),
        curve=curves.mean(axis=0),
    )
