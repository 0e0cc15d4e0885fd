"""The paper's speckle densities, and integration against any continuous SciPy distribution."""

from typing import Any

import numpy as np
from scipy import special, stats

from vqseg.core.errors import InputError
from vqseg.prototypes.theory.checks import check_positive


def rayleigh(sigma: float = 1.0) -> Any:
    """Give the distribution of the envelope of fully developed speckle.

    Parameters
    ----------
    sigma
        Its scale.

    Returns
    -------
    distribution
        A frozen SciPy distribution, for ``analyse``.

    References
    ----------
    .. [1] R. F. Wagner, S. W. Smith, J. M. Sandrik and H. Lopez, "Statistics of speckle in
       ultrasound B-scans", IEEE Transactions on Sonics and Ultrasonics 30(3), 156-163, 1983.

    Examples
    --------
    >>> round(float(rayleigh(2.0).moment(2)), 6)
    8.0
    """
    check_positive("sigma", sigma)
    return stats.rayleigh(scale=sigma)


def contaminated_rayleigh(sigma: float = 1.0, other_sigma: float = 2.0, share: float = 0.2) -> Any:
    """Give a mixture of two Rayleigh distributions.

    Parameters
    ----------
    sigma, other_sigma
        The scale of most samples, and that of the rest.
    share
        Of the samples that have ``other_sigma``.

    Returns
    -------
    distribution
        A frozen SciPy distribution, for ``analyse``.

    Examples
    --------
    >>> round(float(contaminated_rayleigh().moment(2)), 6)
    3.2
    """
    check_positive("sigma", sigma)
    check_positive("other_sigma", other_sigma)
    if not 0 <= share <= 1:
        raise InputError(f"Found share={share!r}; expected a number from 0 to 1.")
    return _Contaminated(a=0, name="contaminated_rayleigh")(other_sigma / sigma, share, scale=sigma)


class _Contaminated(stats.rv_continuous):
    def _argcheck(self, ratio: Any, share: Any) -> Any:
        return (ratio > 0) & (share >= 0) & (share <= 1)

    def _pdf(self, x: Any, ratio: Any, share: Any) -> Any:
        other = share / ratio**2 * np.exp(-((x / ratio) ** 2) / 2)
        return x * ((1 - share) * np.exp(-(x**2) / 2) + other)

    def _cdf(self, x: Any, ratio: Any, share: Any) -> Any:
        return (share - 1) * np.expm1(-(x**2) / 2) - share * np.expm1(-((x / ratio) ** 2) / 2)

    def _munp(self, n: Any, ratio: Any, share: Any) -> Any:
        return 2 ** (n / 2) * special.gamma(1 + n / 2) * (1 - share + share * ratio**n)

    def _rvs(self, ratio: Any, share: Any, size: Any = None, random_state: Any = None) -> Any:
        scales = np.where(random_state.random(size) < share, ratio, 1.0)
        return scales * np.sqrt(2 * random_state.standard_exponential(size))


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_QUANTILES = np.union1d(special.expit(np.linspace(-10, 10, 11)), np.linspace(0.1, 0.9, 9))
_MOMENTS: dict[float, str] = {1: "variance", 2: "fourth moment"}  # that each order needs
_DOUBLINGS = 120  # of the range, past the last quantile, before a tail counts as endless
_NEGATIVE_MASS = 1e-3  # up to this much, as in a Gaussian well above 0, loses its sign in squaring


class Density:
    """A distribution as panels of Gauss–Legendre nodes, which integrate its moments.

    The panels follow the quantiles, are halved around kinks and jumps, and run as far into the
    tails as the moment of twice ``order`` needs. Unless ``order`` is 1, it is the density of |x|.
    """

    def __init__(self, distribution: Any, order: float, least_panels: int) -> None:
        self.distribution, self.order = distribution, order
        self._classic = hasattr(distribution, "ppf")  # SciPy has two families of distributions
        edges = self._quantiles()
        low, high = distribution.support()
        self._folded = order != 1 and low < 0
        parts = -(-least_panels // (len(edges) - 1))
        edges = np.linspace(edges[:-1], edges[1:], parts + 1).ravel()
        self.edges = np.unique(edges if order == 1 else np.abs(edges))
        self._remainders = np.ones(2)  # factors of the outermost panels, for what lies beyond
        span = np.ptp(self.edges)
        self._extend_tail(0, low if order == 1 else max(low, 0), span)
        self._extend_tail(-1, high, span)
        self._halve_rough_panels()
        total = self.nodes()[1].sum()
        if not abs(total - 1) < 1e-3:
            raise InputError(
                f"The density integrates to {total:.4g}; expected 1. Check its parameters, or pass"
                " samples of it."
            )

    def pdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # far tails overflow inside many of SciPy's formulas
            values = self.distribution.pdf(x)
            if self._folded:
                values = values + self.distribution.pdf(-x)
        return np.nan_to_num(values, posinf=0)

    def nodes(self, cuts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Points and their probabilities, a row for each panel. No panel straddles a cut."""
        edges = self.edges if cuts is None else np.union1d(self.edges, cuts)
        points, masses = self._panels(edges[:-1], edges[1:])
        masses[[0, -1]] *= self._remainders[:, None]
        return points, masses

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self._classic:
            values = self.distribution.rvs(size=count, random_state=rng)
        else:
            values = self.distribution.sample(count, rng=rng)
        return (values if self.order == 1 else np.abs(values))[:, None], np.arange(count)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.distribution.cdf(x) - (self.distribution.cdf(-x) if self._folded else 0)

    def _quantiles(self) -> np.ndarray:
        distribution = self.distribution
        if not hasattr(distribution, "support"):
            raise InputError(
                "Found a multivariate distribution; expected a scalar one, or samples."
            )
        try:
            low = distribution.support()[0]
        except TypeError as error:
            raise InputError(
                "The distribution lacks its parameters; expected one like scipy.stats.gamma(2)."
            ) from error
        if np.ndim(low) or np.isnan(low):
            raise InputError("The distribution's parameters are not valid single numbers.")
        quantiles = (distribution.ppf if self._classic else distribution.icdf)(_QUANTILES)
        if not hasattr(distribution, "pdf") or np.isinf(distribution.pdf(quantiles)).all():
            raise InputError("Found a discrete distribution; expected a density. Pass its samples.")
        if self.order != 1 and (negative := float(distribution.cdf(0))) > _NEGATIVE_MASS:
            raise InputError(
                f"{negative:.1%} of the distribution is negative, and squaring loses the sign."
                " Shift it, or pass order=1 for ordinary LVQ."
            )
        return quantiles[np.isfinite(quantiles)]

    def _panels(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        halves = (highs - lows)[:, None] / 2
        points = lows[:, None] + halves * (1 + _NODES)
        return points, np.abs(halves) * _WEIGHTS * self.pdf(points)

    def _extend_tail(self, side: int, limit: float, span: float) -> None:
        """Add panels on one side (0 or -1), to the support's end or until the tail is spent."""
        end = self.edges[side]
        reaches = span * (2.0 ** np.arange(-6, _DOUBLINGS) - 2.0**-6)
        further = np.minimum(end + reaches, limit) if side else np.maximum(end - reaches, limit)
        moments = []
        total = self._moment(self.edges[:-1], self.edges[1:])
        for panel in range(1, len(further)):
            moments.append(self._moment(further[panel - 1 : panel], further[panel : panel + 1]))
            total += moments[-1]
            if moments[-1] <= 1e-14 * total < np.inf:
                break
        else:  # a power law: the panels' shares form a geometric series
            if not moments[-1] < 0.999 * moments[-2]:
                name = _MOMENTS.get(self.order, f"moment of order {2 * self.order:g}")
                raise InputError(
                    f"The distribution has no finite {name}, so D (eq. 21) is infinite and no step"
                    " keeps the mean square error bounded. Truncate its tail."
                )
            self._remainders[side] = 1 / (1 - moments[-1] / moments[-2])
        self.edges = np.union1d(self.edges, further[: panel + 1])

    def _moment(self, lows: np.ndarray, highs: np.ndarray) -> float:
        points, masses = self._panels(lows, highs)
        with np.errstate(all="ignore"):
            return float(np.sum(masses * np.abs(points) ** (2 * self.order), where=masses > 0))

    def _halve_rough_panels(self) -> None:
        lows, highs = self.edges[:-1], self.edges[1:]
        for _ in range(30):
            middles = (lows + highs) / 2
            whole, left, right = (
                self._panels(*ends)[1].sum(axis=1)
                for ends in [(lows, highs), (lows, middles), (middles, highs)]
            )
            # A narrow peak can hide between all the nodes, but not from the distribution function.
            missed = np.abs(self._cdf(highs) - self._cdf(lows) - whole)
            rough = (np.abs(left + right - whole) > 1e-10) | (missed > 1e-6)
            if not rough.any() or len(self.edges) > 5000:
                break
            self.edges = np.union1d(self.edges, middles[rough])
            lows, highs = np.r_[lows[rough], middles[rough]], np.r_[middles[rough], highs[rough]]
