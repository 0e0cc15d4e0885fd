"""A stationary codebook, and what B and D say about learning near it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from vqseg.codebooks.lvq import from_power
from vqseg.errors import InputError
from vqseg.theory.checks import check_positive, checked_like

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
        """Samples until each eigenvector's error falls to 1/e (eq. 17); the slowest first."""
        check_positive("step", step, 1)
        self.require_convergence()
        return 1 / (step * self.eigenvalues)

    def time_constant_bounds(self, step: float) -> tuple[float, float]:
        """The least and the most that ``time_constant`` can be, from any start (eq. 18)."""
        constants = self.time_constants(step)
        return float(constants[-1]), float(constants[0])

    def time_constant(self, step: float, initial_error: ArrayLike) -> float:
        """Samples until the norm of the mean error falls to 1/e."""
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
        """J(∞) at a constant step: the trace of C in BC + CB = αD."""
        check_positive("step", step, 1)
        self.require_convergence()
        return step * float(np.trace(np.linalg.solve(self.B, self.D))) / 2

    def step_bound(self, allowed_error: float) -> float:
        """The paper's sufficient step for J to stay below ``allowed_error`` (eq. 25), up to 1."""
        check_positive("allowed_error", allowed_error)
        self.require_convergence()
        return 1 / max(float(2 * np.trace(self.D) / (allowed_error * self.eigenvalues[0])), 1)

    def largest_step(self, allowed_error: float) -> float:
        """The constant step at which J settles at ``allowed_error``, up to 1."""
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
