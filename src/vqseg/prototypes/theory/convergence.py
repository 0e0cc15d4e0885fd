"""A stationary codebook, and what B and D say about learning near it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from vqseg.core.errors import InputError
from vqseg.prototypes.lvq import from_power
from vqseg.prototypes.theory.checks import check_positive, checked_like

# (how many, generator) -> samples, and the order in which to present them
Draw = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False, repr=False)
class Convergence:
    """What ``analyse`` finds. Matrices run over ``weights.ravel()``.

    Attributes
    ----------
    weights
        The stationary squared weights (eq. 6), as (prototypes, features).
    masses
        The probability of each prototype's cell.
    B, D
        The pull towards the stationary weights (eq. 10), and the noise of a step (eq. 21).
    B_uncertainty, eigenvalue_uncertainty
        Standard uncertainties of an estimate from samples; 0 for a density.
    order
        The power that "squared" stands for: 2, or 1 for ordinary LVQ.
    draw
        The source of samples, for ``simulate``.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> convergence = vqseg.theory.analyse(vqseg.theory.contaminated_rayleigh())
    >>> convergence.require_convergence()
    >>> least, most = convergence.time_constant_bounds(0.002)
    >>> least < convergence.time_constant(0.002, [0.2, 1.0]) < most
    True
    >>> convergence.time_constants(0.002).shape
    (2,)
    >>> step = convergence.largest_step(allowed_error=0.1)
    >>> round(convergence.steady_error(step), 6), convergence.step_bound(0.1) < step
    (0.1, True)
    """

    weights: np.ndarray
    masses: np.ndarray
    B: np.ndarray
    D: np.ndarray
    B_uncertainty: np.ndarray
    eigenvalue_uncertainty: np.ndarray
    order: float
    draw: Draw

    @property
    def prototypes(self) -> np.ndarray:
        """The stationary codebook, in the input's units."""
        return from_power(self.weights, self.order)

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """Of B, ascending."""
        return np.linalg.eigvalsh(self.B)

    @property
    def converges(self) -> bool:
        """Whether learning converges in the mean: B is positive definite, by two uncertainties."""
        scaled = self.B / np.sqrt(np.outer(self.weight_masses, self.weight_masses))
        definite = np.linalg.eigvalsh(scaled)[0] > 1e-7  # at this scale, above quadrature's error
        return bool(definite and self.eigenvalues[0] > 2 * self.eigenvalue_uncertainty[0])

    @property
    def weight_masses(self) -> np.ndarray:
        """For each row of B, its prototype's mass."""
        return np.repeat(self.masses, self.weights.shape[1])

    def time_constants(self, step: float) -> np.ndarray:
        """Find how fast the error falls along each eigenvector of B (eq. 17).

        Parameters
        ----------
        step
            The constant step α.

        Returns
        -------
        numpy.ndarray
            Samples until it has fallen to 1/e; the slowest first.
        """
        check_positive("step", step, 1)
        self.require_convergence()
        return 1 / (step * self.eigenvalues)

    def time_constant_bounds(self, step: float) -> tuple[float, float]:
        """Bound ``time_constant`` over all starts (eq. 18).

        Parameters
        ----------
        step
            The constant step α.

        Returns
        -------
        least, most
            In samples.
        """
        constants = self.time_constants(step)
        return float(constants[-1]), float(constants[0])

    def time_constant(self, step: float, initial_error: ArrayLike) -> float:
        """Find how fast the mean error falls from one start.

        Parameters
        ----------
        step
            The constant step α.
        initial_error
            The start's squared weights, less the stationary ones.

        Returns
        -------
        float
            Samples until the error's norm has fallen to 1/e.
        """
        constants = self.time_constants(step)
        error = checked_like("initial_error", initial_error, self.weights.shape).ravel()
        if not error.any():
            raise InputError("initial_error is 0, so it has no time constant.")
        modes = np.linalg.eigh(self.B).eigenvectors.T @ error / np.linalg.norm(error)
        return brentq(
            lambda t: np.linalg.norm(modes * np.exp(-t / constants)) - np.exp(-1),
            0,
            2 * constants[0],
        )

    def steady_error(self, step: float) -> float:
        """Find J(∞), the mean square error at which learning settles.

        Parameters
        ----------
        step
            The constant step α.

        Returns
        -------
        float
            The trace of C in BC + CB = αD.
        """
        check_positive("step", step, 1)
        self.require_convergence()
        return step * float(np.trace(np.linalg.solve(self.B, self.D))) / 2

    def step_bound(self, allowed_error: float) -> float:
        """Give the paper's sufficient step (eq. 25).

        Parameters
        ----------
        allowed_error
            What J is to stay below.

        Returns
        -------
        float
            A constant step, up to 1.
        """
        check_positive("allowed_error", allowed_error)
        self.require_convergence()
        return 1 / max(float(2 * np.trace(self.D) / (allowed_error * self.eigenvalues[0])), 1)

    def largest_step(self, allowed_error: float) -> float:
        """Invert ``steady_error``.

        Parameters
        ----------
        allowed_error
            What J is to settle at.

        Returns
        -------
        float
            A constant step, up to 1.
        """
        check_positive("allowed_error", allowed_error)
        return 1 / max(self.steady_error(1) / allowed_error, 1)

    def require_convergence(self) -> None:
        """Raise unless ``converges``."""
        if not self.converges:
            raise InputError(
                f"Learning is not shown to converge here: B's least eigenvalue is {self._least()};"
                " expected one clearly above 0. Try fewer prototypes, another start, or more"
                " samples."
            )

    def _least(self) -> str:
        uncertainty = self.eigenvalue_uncertainty[0]
        return f"{self.eigenvalues[0]:.4g}" + (f" ± {uncertainty:.2g}" if uncertainty else "")

    def __repr__(self) -> str:
        return (
            f"<Convergence of {' × '.join(map(str, self.weights.shape))} weights:"
            f" eigenvalues of B from {self._least()} to {self.eigenvalues[-1]:.4g},"
            f" tr D = {np.trace(self.D):.4g}, converges={self.converges}>"
        )
