"""The order in which a person should check results."""

from collections.abc import Mapping
from typing import TypeVar

Name = TypeVar("Name")
Checks = Mapping[str, float]


def is_novel(checks: Checks) -> bool:
    """Whether the scan is unlike those that the model was trained on."""
    return checks.get("novelty", 0.0) > 1


def ranked(checks_by_case: Mapping[Name, Checks]) -> list[Name]:
    """The cases to check, in order: novel ones, most novel first; then the most doubtful.

    A model's doubt means little on a scan unlike its training set. Ties keep their order.

    Examples
    --------
    >>> ranked({"a": {"doubt": 0.1}, "b": {"doubt": 0.4}, "c": {"doubt": 0.0, "novelty": 2.0}})
    ['c', 'b', 'a']
    """

    def urgency(name: Name) -> tuple[float, float]:
        checks = checks_by_case[name]
        return checks["novelty"] if is_novel(checks) else 0.0, checks.get("doubt", -1.0)

    return sorted(checks_by_case, key=urgency, reverse=True)
