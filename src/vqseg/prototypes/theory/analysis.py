"""Check a density or samples, and find their ``Convergence``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.prototypes.lvq import to_power
from vqseg.prototypes.theory.checks import check_count, check_positive, checked_like
from vqseg.prototypes.theory.convergence import Convergence
from vqseg.prototypes.theory.samples import FOLDS, analyse_samples
from vqseg.prototypes.theory.scalar import analyse_density

MOST_PROTOTYPES = 128
MOST_WEIGHTS = 2048  # prototypes × features: the side of B


def analyse(
    source: Any,
    n_prototypes: int = 2,
    *,
    order: float = 2,
    init: ArrayLike | None = None,
    seed: int = 0,
) -> Convergence:
    """Find the stationary codebook (eq. 6), and B and D there (eqs. 10 and 21).

    Parameters
    ----------
    source
        A continuous SciPy distribution, or samples: (samples, features), or flat for one feature.
    n_prototypes
        At most 128, and at most 2,048 weights in all.
    order
        Of the mean: 2 for L2 LVQ, 1 for ordinary LVQ.
    init
        Prototypes to start from, in the input's units, such as a fitted ``prototypes_``. There may
        be several stationary codebooks; by default it is the one with the least error; in several
        dimensions, among five starts.
    seed
        Of those starts.

    Returns
    -------
    Convergence
        The codebook, and what B and D say about learning near it.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> from scipy import stats
    >>> analyse(stats.uniform(), n_prototypes=2, order=1).prototypes.ravel().round(6)
    array([0.25, 0.75])
    """
    check_count("n_prototypes", n_prototypes)
    check_positive("n_prototypes", n_prototypes, MOST_PROTOTYPES)
    check_positive("order", order)
    if hasattr(source, "cdf"):
        return analyse_density(source, n_prototypes, order, _start(init, n_prototypes, 1, order))
    samples = _checked_samples(source, n_prototypes, order)
    start = _start(init, n_prototypes, samples.shape[1], order)
    return analyse_samples(samples, n_prototypes, order, start, seed)


def _start(init: ArrayLike | None, count: int, features: int, order: float) -> np.ndarray | None:
    if init is None:
        return None
    prototypes = checked_like("init", init, (count, features))
    _check_sign("init", prototypes, order)
    return to_power(prototypes, order)


def _checked_samples(source: Any, count: int, order: float) -> np.ndarray:
    samples = np.asarray(source)
    if samples.dtype.kind not in "biuf" or samples.ndim not in (1, 2) or not samples.size:
        raise InputError(
            f"Found {type(source).__name__} of shape {samples.shape} and type {samples.dtype};"
            " expected a SciPy distribution, or real numbers as (samples, features). For an image,"
            " pass theory.windows(image)."
        )
    samples = samples.reshape(len(samples), -1)
    if count * samples.shape[1] > MOST_WEIGHTS:
        raise InputError(
            f"Found {count} prototypes of {samples.shape[1]} features; expected at most"
            f" {MOST_WEIGHTS} weights in all. Use fewer of either."
        )
    if len(samples) < FOLDS * count:
        raise InputError(f"Found {len(samples)} samples; expected {FOLDS} for each prototype.")
    samples = checked_like("The data", np.array(samples, float, order="C"), samples.shape)
    _check_sign("The data", samples, order)
    return samples


def _check_sign(name: str, values: np.ndarray, order: float) -> None:
    if order != 1 and values.min() < 0:
        raise InputError(
            f"{name} goes down to {values.min():g}, and squaring loses the sign. Shift it, or pass"
            " order=1 for ordinary LVQ."
        )
