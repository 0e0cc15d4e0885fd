"""Step schedules α(t), and the two integrals of them that the theory needs.

``progress(times)`` is A(t) = ∫α. ``noise(rates, times)`` is ∫α(s)²·exp(−rate·(A(t) − A(s))) ds,
as (times, rates): how much of the steps' noise is left in a mode that forgets at that rate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from vqseg.codebooks.lvq import SCHEDULES
from vqseg.errors import InputError
from vqseg.theory.checks import check_count, check_positive

Step = float | Callable[[float], float]


@dataclass(frozen=True)
class Constant:
    step: float

    def progress(self, times: np.ndarray) -> np.ndarray:
        return self.step * times

    def noise(self, rates: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.step**2 * times[:, None] * exprel(-np.outer(self.progress(times), rates))


@dataclass(frozen=True)
class Falling:
    """α = step/(start + t)."""

    step: float
    start: int

    def progress(self, times: np.ndarray) -> np.ndarray:
        return self.step * np.log1p(times / self.start)

    def noise(self, rates: np.ndarray, times: np.ndarray) -> np.ndarray:
        logs, clock = np.log1p(times / self.start)[:, None], (self.start + times)[:, None]
        return self.step**2 / clock * logs * exprel((1 - self.step * rates) * logs)


@dataclass(frozen=True)
class Arbitrary:
    """Any function of the sample's number, taken as constant over each thousandth of the time."""

    function: Callable[[float], float]

    def steps(self, numbers: np.ndarray) -> np.ndarray:
        steps = np.array([self.function(number) for number in numbers], float)
        if len(bad := np.flatnonzero(~((steps >= 0) & (steps <= 1)))):
            raise InputError(
                f"The step is {steps[bad[0]]:g} at sample {numbers[bad[0]]:g}; expected 0 to 1."
            )
        return steps

    def progress(self, times: np.ndarray) -> np.ndarray:
        edges, steps = self._pieces(times)
        return np.r_[0, np.cumsum(steps * np.diff(edges))][np.searchsorted(edges, times)]

    def noise(self, rates: np.ndarray, times: np.ndarray) -> np.ndarray:
        edges, steps = self._pieces(times)
        noises, noise = np.zeros((len(times), len(rates))), np.zeros(len(rates))
        for end, length, step in zip(edges[1:], np.diff(edges), steps, strict=True):
            decay = -rates * step * length
            noise = noise * np.exp(decay) + step**2 * length * exprel(decay)
            noises[times == end] = noise
        return noises

    def _pieces(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        last = times.max(initial=0)
        grid = np.floor(np.exp(np.arange(0, np.log(max(last, 1)), 1e-3)))
        edges = np.unique(np.r_[0, grid, times])
        return edges, self.steps(np.floor((edges[:-1] + edges[1:]) / 2) + 1)


def step_law(step: Step, schedule: str, start: int | None) -> Constant | Falling | Arbitrary:
    """The law that ``L2LVQ``'s ``step`` and ``schedule`` name."""
    if schedule not in SCHEDULES:
        raise InputError(f"Found schedule={schedule!r}; expected one of {', '.join(SCHEDULES)}.")
    if schedule == "constant":
        if callable(step):
            return Arbitrary(step)
        check_positive("step", step, 1)
        return Constant(step)
    check_positive("step", step)
    if start is None:
        raise InputError(
            f"The schedule {schedule} needs start=, the samples seen before time 0. 1 gives eq. 16,"
            " but real learning follows the theory only once steps are small, as from start=1000."
        )
    check_count("start", start)
    return Falling(step, start)  # type: ignore[arg-type]
