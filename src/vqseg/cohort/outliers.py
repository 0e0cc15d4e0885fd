"""Which cases of a study to look at first."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

LEAST_CASES = 5  # fewer say nothing about what is usual
LIMIT = 3.5  # robust standard deviations from the median (Iglewicz and Hoaglin)
# Of log size and of Dice: a study of near twins has no outliers, and healthy organs differ so much.
SIZE_SPREAD, DICE_SPREAD = 0.08, 0.05
USUAL_SHARE = 0.8  # of the cases have a class, if to lack it is odd

Rows = Sequence[Mapping[str, Any]]


def find_outliers(cases: Mapping[str, Rows]) -> dict[str, list[str]]:
    """Why each odd case is odd, by its name, the oddest first."""
    found: list[tuple[float, str, str]] = []
    present = {name: [row for row in rows if row["voxels"]] for name, rows in cases.items()}
    names = {r["class"]: f" ({r['name']})" for rs in cases.values() for r in rs if r.get("name")}
    sizes = _means(present, "class", lambda key: key.startswith(("area_", "volume_")))
    for (value, key), by_case in sizes.items():
        usual, what = np.median(list(by_case.values())), key.partition("_")[0]
        for name, score in _deviations(by_case, np.log, SIZE_SPREAD):
            ratio = by_case[name] / usual
            reason = f"Class {value}{names.get(value, '')} has {ratio:.2g} times the usual {what}"
            found.append((abs(score), name, reason))
    for (value, _), by_case in _means(present, "class", "voxels".__eq__).items():
        if len(cases) >= LEAST_CASES and len(by_case) >= USUAL_SHARE * len(cases):
            found += [(np.inf, n, f"Class {value} is absent") for n in cases if n not in by_case]
    for (value, _), by_case in _means(cases, "true_class", "dice".__eq__).items():
        found += [
            (-score, name, f"Dice of class {value} is only {by_case[name]:.2f}")
            for name, score in _deviations(by_case, np.asarray, DICE_SPREAD)
            if score < 0
        ]
    reasons = defaultdict(list)
    for _, name, reason in sorted(found, key=lambda entry: -entry[0]):
        reasons[name].append(reason)
    return dict(reasons)


def _means(
    cases: Mapping[str, Rows], by: str, is_wanted: Callable[[str], bool]
) -> dict[tuple[int, str], dict[str, float]]:
    """(class, key) -> case -> the mean of that figure over the case's frames."""
    values: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, rows in cases.items():
        for row in (row for row in rows if by in row):
            for key in filter(is_wanted, row):
                if row[key] is not None:
                    values[row[by], key][name].append(row[key])
    return {
        group: {name: fmean(each) for name, each in by_case.items()}
        for group, by_case in values.items()
    }


def _deviations(
    by_case: Mapping[str, float], scale: Callable[..., Any], least_spread: float
) -> list[tuple[str, float]]:
    """The cases beyond the limit, with their distance from the median."""
    if len(by_case) < LEAST_CASES:
        return []
    offsets = scale(list(by_case.values()))
    offsets = offsets - np.median(offsets)
    scores = offsets / max(1.4826 * np.median(np.abs(offsets)), least_spread)
    return [pair for pair in zip(by_case, scores.tolist(), strict=True) if abs(pair[1]) > LIMIT]
