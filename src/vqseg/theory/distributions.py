"""The paper's speckle densities, as frozen SciPy distributions."""

from typing import Any

import numpy as np
from scipy import special, stats

from vqseg.errors import InputError
from vqseg.theory.checks import check_positive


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
