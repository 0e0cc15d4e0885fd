"""How large a step to take, and how long to train."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from vqseg.core.errors import InputError
from vqseg.prototypes.lvq import Schedule, to_power
from vqseg.prototypes.theory.checks import check_positive, checked_like
from vqseg.prototypes.theory.convergence import Convergence
from vqseg.prototypes.theory.curve import Modes

_NOISE_SHARE = 0.8  # of the allowed mean square error; the rest is for what is left of the start
_LARGEST_STEP = 0.02  # above it a constant step's noise is no longer small or Gaussian
_SEEDED_TIME = 2  # a seed may lie far out in a tail, where it wins less often than at its place


@dataclass(frozen=True)
class Recommendation:
    """How to learn to a wanted accuracy, as ``recommend`` gives it.

    Attributes
    ----------
    schedule, step
        As ``L2LVQ`` takes them.
    n_samples
        How many samples to present.
    parameters
        All the arguments for ``L2LVQ``.

    Examples
    --------
    >>> advice = vqseg.theory.recommend(vqseg.theory.analyse(vqseg.theory.rayleigh()))
    >>> vqseg.L2LVQ(**advice.parameters).n_presentations == advice.n_samples
    True
    """

    schedule: Schedule
    step: float
    n_samples: int
    parameters: dict[str, Any]


def recommend(
    convergence: Convergence,
    accuracy: float = 0.03,
    *,
    schedule: Schedule = "constant",
    confidence: float = 0.95,
    relative: bool = True,
    init: ArrayLike | None = None,
) -> Recommendation:
    """A step and a length of online learning that bring each prototype within ``accuracy``.

    Parameters
    ----------
    convergence
        From ``analyse``.
    accuracy, relative
        The distance of a prototype's squared weights from their stationary values: as a share of
        the norm of those, or in their own units if not ``relative``.
    schedule
        "1/n" needs several times fewer samples; "constant" can follow data that drift.
    confidence
        The least chance that a given prototype ends within that distance; 0.8 or more.
    init
        The starting prototypes, in the input's units and in the order of the stationary ones. By
        default ``L2LVQ`` seeds itself.

    Returns
    -------
    Recommendation
        ``L2LVQ(**recommendation.parameters)`` learns that way.

    Examples
    --------
    >>> from vqseg.theory import analyse, contaminated_rayleigh
    >>> advice = recommend(analyse(contaminated_rayleigh()), accuracy=0.03)
    >>> round(advice.step, 4)
    0.0004
    """
    if schedule not in ("constant", "1/n"):
        raise InputError(
            f"Found schedule={schedule!r}; expected constant or 1/n. A step of 1/t is no faster"
            " than 1/n, and can strand a prototype that starts far out."
        )
    convergence.require_convergence()
    weights = convergence.weights
    allowed = _allowed_errors(weights, accuracy, confidence, relative)
    parameters = {"n_prototypes": len(weights), "order": convergence.order, "method": "online"}
    if init is None:  # each seed is taken as a sample of its own cell
        initial = np.sum(np.diag(convergence.D) / convergence.weight_masses)
    else:
        parameters["init"] = init = checked_like("init", init, weights.shape)
        initial = np.square(to_power(init, convergence.order) - weights).sum()
    shrinkage = max(initial / ((1 - _NOISE_SHARE) * allowed.min()), np.exp(1))  # of J(0)

    modes = Modes(convergence, schedule)
    safety_factor = 1 - convergence.eigenvalue_uncertainty[0] / convergence.eigenvalues[0]
    slowest = modes.rates[0] * safety_factor

    def excess(correlation: np.ndarray) -> float:
        """The worst prototype's mean square error, over what noise may take."""
        variances = np.sum(modes.basis @ correlation * modes.basis, axis=1).reshape(weights.shape)
        return float(np.max(variances.sum(axis=1) / allowed) / (_NOISE_SHARE * safety_factor))

    if schedule == "constant":  # C settles at α·X
        step = 1 / max(excess(modes.noise / modes.pair_rates), 1 / _LARGEST_STEP)
        samples = np.log(shrinkage) / (2 * step * slowest) * (_SEEDED_TIME if init is None else 1)
    else:  # with this step C falls as X/t, and the start's share as 1/t²
        step = 1 / slowest
        samples = max(
            excess(step**2 * modes.noise / (step * modes.pair_rates - 1)),
            step * modes.gains.max() * np.sqrt(shrinkage),
        )
    step, samples = float(step), int(np.ceil(samples))
    parameters |= {"schedule": schedule, "step": step, "n_presentations": samples}
    return Recommendation(schedule, step, samples, parameters)


def _allowed_errors(
    weights: np.ndarray, accuracy: float, confidence: float, relative: bool
) -> np.ndarray:
    """Each prototype's allowed mean square error."""
    check_positive("accuracy", accuracy, 1 if relative else np.inf)
    if not 0.8 <= confidence < 1:
        raise InputError(f"Found confidence={confidence!r}; expected at least 0.8, and below 1.")
    norms = np.linalg.norm(weights, axis=1) if relative else np.ones(len(weights))
    if norms.min() <= 1e-8 * norms.max():
        raise InputError("A prototype lies at 0, so it has no relative error. Pass relative=False.")
    # From 0.8 up, a Gaussian error of a given mean square strays most often in one dimension.
    return (accuracy * norms / ndtri((1 + confidence) / 2)) ** 2
