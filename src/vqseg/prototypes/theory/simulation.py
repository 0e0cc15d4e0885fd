"""Check a prediction by running the learning kernel that ``L2LVQ`` itself uses."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.threads import parallel_map
from vqseg.prototypes.lvq import Learner
from vqseg.prototypes.theory.checks import check_count, checked_times
from vqseg.prototypes.theory.curve import Arbitrary, Falling, LearningCurve

_BATCH = 1 << 16  # samples drawn at a time


@dataclass(frozen=True, eq=False)
class Simulation:
    """The errors of repeated runs of learning, as ``simulate`` gives them.

    Attributes
    ----------
    times
        The numbers of samples after which errors were noted.
    errors
        The error u, as (runs, times, prototypes, features).

    Examples
    --------
    >>> from vqseg.theory import LearningCurve, analyse, rayleigh, simulate
    >>> curve = LearningCurve(analyse(rayleigh()), initial_error=[0.3, 0.4], step=0.01)
    >>> round(float(simulate(curve, [0, 100], runs=10).mean_square_error[0]), 6)
    0.25
    """

    times: np.ndarray
    errors: np.ndarray

    @property
    def mean_error(self) -> np.ndarray:
        """The estimate of E[u(t)]."""
        return self.errors.mean(axis=0)

    @property
    def mean_error_uncertainty(self) -> np.ndarray:
        """Its standard error."""
        return _standard_error(self.errors)

    @property
    def mean_square_error(self) -> np.ndarray:
        """The estimate of J(t)."""
        return np.square(self.errors).sum(axis=(-2, -1)).mean(axis=0)

    @property
    def mean_square_error_uncertainty(self) -> np.ndarray:
        """Its standard error."""
        return _standard_error(np.square(self.errors).sum(axis=(-2, -1)))


def simulate(curve: LearningCurve, times: ArrayLike, runs: int = 200, seed: int = 0) -> Simulation:
    """Run the learning that a curve predicts, and note its errors.

    A density gives fresh samples; given samples are drawn with replacement.

    Parameters
    ----------
    curve
        Gives the source of samples, the start and the steps.
    times
        The numbers of samples after which to note the error.
    runs
        How often to learn.
    seed
        Of the samples and the starts.

    Returns
    -------
    Simulation
        To compare with the curve's ``mean_error`` and ``mean_square_error``.

    Examples
    --------
    >>> from vqseg.theory import LearningCurve, analyse, rayleigh
    >>> curve = LearningCurve(analyse(rayleigh()), initial_error=[0.3, 0.4], step=0.01)
    >>> simulate(curve, [0, 100, 1000], runs=10).errors.shape
    (10, 3, 2, 1)
    """
    check_count("runs", runs, 2)
    times = np.rint(checked_times(times)).astype(int)
    convergence, law = curve.convergence, curve.law
    centre = convergence.weights + curve.initial_error
    if convergence.order != 1 and centre.min() < 0:
        raise InputError("initial_error makes a squared weight negative. Start nearer.")
    rng = np.random.default_rng(seed)
    scatter = rng.multivariate_normal(
        np.zeros(centre.size), curve.initial_covariance, runs, method="eigh", check_valid="ignore"
    )
    starts = centre + scatter.reshape(runs, *centre.shape)
    last = int(times.max(initial=0))
    stops = np.union1d(times, np.arange(0, last, _BATCH))
    steps = law.steps(np.arange(1.0, last + 1)) if isinstance(law, Arbitrary) else None

    def run(job: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
        weights, rng = job
        learner = Learner(weights, convergence.order, curve.schedule, getattr(law, "step", 1.0))
        if isinstance(law, Falling):
            learner.time, learner.counts = law.start, law.start * convergence.masses
        path = [weights]
        for first, stop in pairwise(stops):
            if first % _BATCH == 0:
                samples, visits = convergence.draw(min(_BATCH, last - first), rng)
            now = visits[first % _BATCH :][: stop - first]
            if steps is None:
                learner.learn(samples, now)
            else:  # a sample's weight multiplies its step
                learner.learn(samples[now], sample_weights=steps[first:stop])
            path.append(learner.weights)
        return np.array(path)[np.searchsorted(stops, times)] - convergence.weights

    return Simulation(times, np.array(parallel_map(run, zip(starts, rng.spawn(runs), strict=True))))


def _standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))
