"""The predicted course of learning: the mean error, C(t), J(t) and the bounds on J.

``progress(times)`` is A(t) = ∫α. ``noise(rates, times)`` is ∫α(s)²·exp(−rate·(A(t) − A(s))) ds,
as (times, rates): how much of the steps' noise is left in a mode that forgets at that rate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from vqseg.core.errors import InputError
from vqseg.prototypes.lvq import SCHEDULES, Schedule
from vqseg.prototypes.theory.checks import check_count, check_positive, checked_like, checked_times
from vqseg.prototypes.theory.convergence import Convergence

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


class Modes:
    """Coordinates z, with u = ``basis``·z, in which each error decays alone, at one of ``rates``.

    Under 1/n, a prototype that wins a share F of the samples has the step α/F: ``gains`` holds
    that factor. Then diag(gains)·B is similar to a symmetric matrix, so repeated eigenvalues need
    no special care under any schedule.
    """

    def __init__(self, convergence: Convergence, schedule: Schedule) -> None:
        masses = convergence.weight_masses
        self.gains = 1 / masses if schedule == "1/n" else np.ones_like(masses)
        roots = np.sqrt(self.gains)
        self.rates, vectors = np.linalg.eigh(convergence.B * np.outer(roots, roots))
        self.basis, self.inverse = roots[:, None] * vectors, vectors.T / roots
        self.noise = self.basis.T @ convergence.D @ self.basis
        self.pair_rates = np.add.outer(self.rates, self.rates)


class LearningCurve:
    """How the error u = w² − (stationary w²) evolves, to first order in u and in the step.

    Parameters
    ----------
    convergence
        From ``analyse``.
    initial_error
        The mean of u at time 0: shaped like the weights, or flat.
    step, schedule
        As for ``L2LVQ``. For any other schedule, ``step`` is a function of the sample's number,
        counted from 1.
    start
        For 1/t and 1/n, the samples seen before time 0.
    initial_covariance
        Of u at time 0, if the start is random.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> convergence = vqseg.theory.analyse(vqseg.theory.contaminated_rayleigh())
    >>> curve = LearningCurve(convergence, initial_error=[0.2, 1.0], step=0.002)
    >>> curve.mean_error(0).ravel().round(6).tolist()
    [0.2, 1.0]
    >>> curve.transition([0, 1000]).shape, curve.correlation(1000).shape
    ((2, 2, 2), (2, 2))
    >>> error, (lower, upper) = curve.mean_square_error(100_000), curve.bounds(100_000)
    >>> round(float(error), 3), bool(lower < error < upper)
    (0.169, True)
    >>> bool(curve.paper_bounds(100_000)[0] < error)
    False
    """

    def __init__(
        self,
        convergence: Convergence,
        initial_error: ArrayLike,
        step: Step,
        schedule: Schedule = "constant",
        *,
        start: int | None = None,
        initial_covariance: ArrayLike | None = None,
    ) -> None:
        self.convergence, self.schedule = convergence, schedule
        self.law = step_law(step, schedule, start)
        self.initial_error = checked_like("initial_error", initial_error, convergence.weights.shape)
        self.initial_covariance = np.zeros_like(convergence.B)
        if initial_covariance is not None:
            given = checked_like("initial_covariance", initial_covariance, convergence.B.shape)
            least = -1e-9 * np.abs(given).max()
            if (given - given.T).min() < least or np.linalg.eigvalsh(given)[0] < least:
                raise InputError("initial_covariance is not symmetric and positive semidefinite.")
            self.initial_covariance = given
        self._initial = np.outer(self.initial_error, self.initial_error) + self.initial_covariance
        self._modes = Modes(convergence, schedule)

    def transition(self, times: ArrayLike) -> np.ndarray:
        """Give Y(t), which takes the mean error from time 0 to time t (eqs. 8 and 14 to 16).

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        numpy.ndarray
            (..., weights, weights).
        """
        return self._modes.basis * self._decays(times)[..., None, :] @ self._modes.inverse

    def mean_error(self, times: ArrayLike) -> np.ndarray:
        """Give E[u(t)] (eq. 7).

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        numpy.ndarray
            (..., prototypes, features).
        """
        modes = self._decays(times) * (self._modes.inverse @ self.initial_error.ravel())
        return (modes @ self._modes.basis.T).reshape(np.shape(times) + self.initial_error.shape)

    def correlation(self, times: ArrayLike) -> np.ndarray:
        """Give C(t) = E[u·uᵀ] (eqs. 20 and 22).

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        numpy.ndarray
            (..., weights, weights).
        """
        basis = self._modes.basis
        entries = self._in_modes(times, np.ones(basis.shape, bool))
        return basis @ entries.reshape(np.shape(times) + basis.shape) @ basis.T

    def mean_square_error(self, times: ArrayLike) -> np.ndarray:
        """Give J(t), the trace of C(t) (eq. 23).

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        numpy.ndarray
            Shaped like ``times``.
        """
        overlaps = self._modes.basis.T @ self._modes.basis
        needed = np.abs(overlaps) > 1e-12  # only the diagonal, unless the schedule is 1/n
        return self._in_modes(times, needed) @ overlaps[needed]

    def bounds(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Valid lower and upper bounds on J(t), from B's extreme eigenvalues and tr D alone.

        For a constant step they are J(0)·e + α·tr D·(1 − e)/2λ, with e = exp(−2αλt).

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        lower, upper
            Shaped like ``times``.
        """
        gains = self._modes.gains
        drift = gains[:, None] * self.convergence.B
        rates = np.linalg.eigvalsh(drift + drift.T)[[-1, 0]]
        noise = gains**2 @ np.diag(self.convergence.D)
        both = self._evolve(times, rates, np.trace(self._initial), noise)
        return both[..., 0][()], both[..., 1][()]

    def paper_bounds(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Eq. 24 as printed. Its lower "bound" is false: it grows without limit. See ``bounds``.

        Parameters
        ----------
        times
            A number of samples presented, or an array of them.

        Returns
        -------
        lower, upper
            Shaped like ``times``.
        """
        if not isinstance(self.law, Constant):
            raise InputError("Eq. 24 is for a constant step only. Use bounds().")
        times, step = checked_times(times), self.law.step
        lower, upper = (
            np.trace(self._initial) * np.exp(-2 * step * eigenvalue * times)
            + step**2 * np.trace(self.convergence.D) * times
            for eigenvalue in self.convergence.eigenvalues[[-1, 0]]
        )
        return lower, upper

    def _decays(self, times: ArrayLike) -> np.ndarray:
        return self._evolve(times, self._modes.rates, 1.0)

    def _in_modes(self, times: ArrayLike, entries: np.ndarray) -> np.ndarray:
        """The chosen entries of E[z·zᵀ]."""
        modes = self._modes
        initial = modes.inverse @ self._initial @ modes.inverse.T
        return self._evolve(
            times, modes.pair_rates[entries], initial[entries], modes.noise[entries]
        )

    def _evolve(
        self,
        times: ArrayLike,
        rates: np.ndarray,
        initial: np.ndarray | float,
        noise: np.ndarray | None = None,
    ) -> np.ndarray:
        """Solve ċ = −α·rate·c + α²·noise for each rate; (..., rates)."""
        times = checked_times(times)
        values = initial * np.exp(-np.outer(self.law.progress(times.ravel()), rates))
        if noise is not None:
            values += noise * self.law.noise(rates, times.ravel())
        return values.reshape(times.shape + rates.shape)
