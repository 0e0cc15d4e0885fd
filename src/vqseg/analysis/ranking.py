"""The order in which a person should check results."""

from collections.abc import Container, Mapping
from math import inf
from typing import TypeVar

Name = TypeVar("Name")
Checks = Mapping[str, float]

NOVEL = "Unlike the training set"
# What it means if a check is past its limit.
_MEANINGS = {
    "novelty": f"{NOVEL}: its features lie far from every prototype",
    "registration": "Failed registration: a channel does not overlay the first",
    "cut-off brain": "Cut-off brain: part of it lies outside the scan",
    "implausible mask": "Implausible mask: it does not fit the brain",
    "ghosting": "Ghosts: the air around the head holds signal, as after motion",
}


def is_novel(checks: Checks) -> bool:
    """Whether the scan is unlike those that the model was trained on."""
    return checks.get("novelty", 0.0) > 1


def failed(checks: Checks) -> list[str]:
    """The checks besides novelty that are past their limit, which is 1; the worst first."""
    past = [name for name, value in checks.items() if value > 1 and name != "novelty"]
    return sorted(past, key=lambda name: -checks[name])


def alarms(checks: Checks) -> list[str]:
    """In words, each check that is past its limit. Novelty is last: any other may be its cause."""
    names = failed(checks) + ["novelty"] * is_novel(checks)
    return [_MEANINGS.get(name, f"Fails the check '{name}'") for name in names]


def ranked(checks_by_case: Mapping[Name, Checks], odd: Container[Name] = ()) -> list[Name]:
    """The cases to check, in order: the most novel, those that fail a check, the most doubtful.

    A model's doubt means little on a scan unlike its training set. Where there is no doubt, the
    ``odd`` cases are next, and then those nearest to any check's limit. Ties keep their order.

    Examples
    --------
    >>> ranked({"a": {"doubt": 0.1}, "b": {"doubt": 0.4}, "c": {"doubt": 0.0, "novelty": 2.0}})
    ['c', 'b', 'a']
    """

    def urgency(name: Name) -> tuple[float, ...]:
        checks = checks_by_case[name]
        novelty = checks["novelty"] if is_novel(checks) else 0.0
        failure = max((checks[each] for each in failed(checks)), default=0.0)
        nearness = 0.0 if "doubt" in checks else max(checks.values(), default=0.0)
        return novelty, failure, checks.get("doubt", -1.0), inf if name in odd else nearness

    return sorted(checks_by_case, key=urgency, reverse=True)
