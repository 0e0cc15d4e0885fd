"""Quality checks, and the order in which a person should review results."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from math import fsum, inf, isnan
from typing import Any, TypeVar

import numpy as np

from vqseg.core.errors import CheckWarning

Name = TypeVar("Name")
Checks = Mapping[str, float]

NOVEL = "Unlike the training set"
# "doubt" is the estimated Dice error. The other checks are scaled so that their limit is 1.
DOUBT_LIMIT = 0.3
# What it means if a check is past its limit.
_MEANINGS = {
    "novelty": f"{NOVEL}: its features lie far from every prototype",
    "doubt": f"Uncertain result: its estimated Dice is below {1 - DOUBT_LIMIT:g}",
    "registration": "Failed registration: a channel does not overlay the first",
    "template fit": "Poor fit: the warped structures do not overlay the template's",
    "cut-off brain": "Cut-off brain: part of it lies outside the scan",
    "implausible mask": "Implausible mask: it does not fit the brain",
    "abnormal": "Abnormal tissue: a tumour, infarct or cavity is left out of the volumes",
    "contrast": "Misnamed channel: it looks like another contrast",
    "ghosting": "Ghosts: the air around the head holds signal, as after motion",
}


def is_novel(checks: Checks) -> bool:
    """Whether the scan is unlike those that the model was trained on."""
    return _severity(checks, "novelty") > 1


def failed(checks: Checks) -> list[str]:
    """List the checks besides novelty and doubt that are above 1 or undefined, the worst first."""
    past = [n for n in checks if n not in ("novelty", "doubt") and _severity(checks, n) > 1]
    return sorted(past, key=lambda name: -_severity(checks, name))


def _severity(checks: Checks, name: str) -> float:
    """Look up a check. One that is absent has passed, and one that is undefined has failed."""
    return inf if isnan(value := checks.get(name, 0.0)) else value


def alarms(checks: Checks) -> list[str]:
    """Put each check above its limit in words. Novelty and doubt follow what may be their cause."""
    names = failed(checks)
    if is_novel(checks):
        names.append("novelty")
    if _severity(checks, "doubt") > DOUBT_LIMIT:
        names.append("doubt")
    return [_MEANINGS.get(name, f"Fails the check '{name}'") for name in names]


def warn_of_alarms(checks: Checks, subject: str = "this result") -> None:
    """Issue a ``CheckWarning`` at the caller's caller, if any check is above its limit."""
    if found := alarms(checks):
        # Python shows each text once. With the figures, each scan of a loop has its own.
        figures = ", ".join(f"{name} {value:.4g}" for name, value in checks.items())
        message = f"Check {subject}. {'. '.join(found)}. Its checks: {figures}."
        warnings.warn(message, CheckWarning, stacklevel=3)


def ranked(checks_by_case: Mapping[Name, Checks], odd: Container[Name] = ()) -> list[Name]:
    """Rank cases for review: the most novel, those that fail a check, the most uncertain.

    A model's doubt means little on a scan unlike its training set. Where there is no doubt, the
    ``odd`` cases are next, and then those nearest to any check's limit. Ties keep their order.

    Examples
    --------
    >>> ranked({"a": {"doubt": 0.1}, "b": {"doubt": 0.4}, "c": {"doubt": 0.0, "novelty": 2.0}})
    ['c', 'b', 'a']
    """

    def urgency(name: Name) -> tuple[float, ...]:
        checks = {key: _severity(checks_by_case[name], key) for key in checks_by_case[name]}
        novelty = checks["novelty"] if is_novel(checks) else 0.0
        failure = max((checks[check] for check in failed(checks)), default=0.0)
        nearness = 0.0 if "doubt" in checks else max(checks.values(), default=0.0)
        return novelty, failure, checks.get("doubt", -1.0), inf if name in odd else nearness

    return sorted(checks_by_case, key=urgency, reverse=True)


LEAST_CASES = 5  # fewer say nothing about what is usual
LIMIT = 3.5  # robust standard deviations from the median (Iglewicz and Hoaglin)
# Of log size and of Dice: a study of near twins has no outliers, and healthy organs differ so much.
SIZE_SPREAD, DICE_SPREAD = 0.08, 0.05
USUAL_SHARE = 0.8  # of the cases have a class, if to lack it is odd

Rows = Sequence[Mapping[str, Any]]


def find_outliers(cases: Mapping[str, Rows]) -> dict[str, list[str]]:
    """Say why each outlier is one, by its name, the most extreme first."""
    found: list[tuple[float, str, str]] = []
    present = {name: [row for row in rows if row["voxels"]] for name, rows in cases.items()}
    names = {r["class"]: f" ({r['name']})" for rs in cases.values() for r in rs if r.get("name")}
    sizes = _average_frames(present, "class", lambda key: key.startswith(("area_", "volume_")))
    for (value, key), by_case in sizes.items():
        usual, what = np.median(list(by_case.values())), key.partition("_")[0]
        for name, score in _score_outliers(by_case, np.log, SIZE_SPREAD):
            ratio = by_case[name] / usual
            reason = f"Class {value}{names.get(value, '')} has {ratio:.2g} times the usual {what}"
            found.append((abs(score), name, reason))
    counts = _average_frames(present, "class", lambda key: key == "voxels")
    for (value, _), by_case in counts.items():
        if len(cases) >= LEAST_CASES and len(by_case) >= USUAL_SHARE * len(cases):
            found += [(np.inf, n, f"Class {value} is absent") for n in cases if n not in by_case]
    overlaps = _average_frames(cases, "true_class", lambda key: key == "dice")
    for (value, _), by_case in overlaps.items():
        found += [
            (-score, name, f"Dice of class {value} is only {by_case[name]:.2f}")
            for name, score in _score_outliers(by_case, np.asarray, DICE_SPREAD)
            if score < 0
        ]
    reasons = defaultdict(list)
    for _, name, reason in sorted(found, key=lambda entry: -entry[0]):
        reasons[name].append(reason)
    return dict(reasons)


def _average_frames(
    cases: Mapping[str, Rows], by: str, is_wanted: Callable[[str], bool]
) -> dict[tuple[int, str], dict[str, float]]:
    """Average each figure over a case's frames, as (class, key) -> case -> mean."""
    values: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, rows in cases.items():
        for row in (row for row in rows if by in row):
            for key in filter(is_wanted, row):
                if row[key] is not None:
                    values[row[by], key][name].append(row[key])
    return {
        group: {name: fsum(frames) / len(frames) for name, frames in by_case.items()}
        for group, by_case in values.items()
    }


def _score_outliers(
    by_case: Mapping[str, float], scale: Callable[..., Any], least_spread: float
) -> list[tuple[str, float]]:
    """List the cases beyond the limit, with their modified z-scores."""
    if len(by_case) < LEAST_CASES:
        return []
    offsets = scale(list(by_case.values()))
    offsets = offsets - np.median(offsets)
    scores = offsets / max(1.4826 * np.median(np.abs(offsets)), least_spread)
    return [pair for pair in zip(by_case, scores.tolist(), strict=True) if abs(pair[1]) > LIMIT]
