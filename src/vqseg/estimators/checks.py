"""Input checks that the estimators share."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from vqseg.kernels.extremes import extremes

_MOST_DIGITS = 280


def checked_samples(
    estimator: BaseEstimator, X: ArrayLike, *, fitting: bool, order: float = 1, scaled: bool = False
) -> np.ndarray:
    """``X`` as finite floats, in a type that can hold distances between its ``order``-th powers.

    If even float64 cannot, it is refused, unless the estimator is going to have it ``scaled``.
    """
    samples = as_floats(estimator, X, fitting=fitting)
    return in_range(estimator, samples, fitting=fitting, order=order, scaled=scaled)


def as_floats(estimator: BaseEstimator, X: ArrayLike, *, fitting: bool) -> np.ndarray:
    """The first half of ``checked_samples``, which reads no values."""
    if not fitting:
        check_is_fitted(estimator)
    return validate_data(
        estimator, X, reset=fitting, dtype=[np.float64, np.float32], ensure_all_finite=False
    )


def in_range(
    estimator: BaseEstimator,
    samples: np.ndarray,
    *,
    fitting: bool,
    order: float = 1,
    scaled: bool = False,
) -> np.ndarray:
    """The second half of ``checked_samples``."""
    name = type(estimator).__name__
    low, high = extremes(samples)
    if np.isnan(low):
        assert_all_finite(samples, estimator_name=name, input_name="X")
    if order != 1 and low < 0:
        raise ValueError(
            f"Negative values in data passed to {name}: the least is {low:g}, and a mean of order "
            f"{order:g} loses the sign. Use magnitudes, or order=1."
        )
    if not suits_float32(max(-low, high), order):
        samples = samples.astype(np.float64, copy=False)
        if not scaled:
            check_range(samples, order, fitting=fitting)
    return samples


def suits_float32(magnitude: float, order: float = 1) -> bool:
    """Whether float32 can sum squares of its ``order``-th power. False for NaN."""
    return bool(magnitude == 0 or abs(order * np.log10(magnitude)) <= 14)


def check_range(samples: np.ndarray, order: float, *, fitting: bool) -> None:
    """Refuse samples whose squared distances, between ``order``-th powers, float64 cannot hold."""
    if samples.dtype == np.float32 or not (largest := np.abs(extremes(samples)).max()):
        return
    digits = 2 * order * np.log10(largest)
    if digits > _MOST_DIGITS or (fitting and digits < -_MOST_DIGITS):
        raise ValueError(
            f"The largest magnitude in X is {largest:g}; expected at most "
            f"1e±{_MOST_DIGITS / 2 / order:.0f}. Rescale X, and remove any placeholder values."
        )


def unit_of(samples: np.ndarray) -> float:
    """1, unless most samples are so far from that as to need another unit: then a power of 2."""
    some = np.abs(samples[:: len(samples) // 1024 + 1])
    exponent = int(np.frexp(np.median(some[some > 0]))[1]) if some.any() else 0
    return 2.0**exponent if samples.dtype == np.float64 and abs(exponent) > 64 else 1.0


def checked_targets(y: ArrayLike | None, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each sample's index among them."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    if len(labels) != len(samples):
        raise ValueError(f"X has {len(samples)} samples, but y has {len(labels)}.")
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has one class, {classes[0]}; a classifier needs at least two.")
    return classes, targets


def checked_weights(sample_weight: ArrayLike | None, samples: np.ndarray) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (len(samples),):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(len(samples),)}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("Sample weights must not be negative, and at least one must be non-zero.")
    return weights


def check_enough(samples: np.ndarray, n_prototypes: int) -> None:
    if len(samples) < n_prototypes:
        raise ValueError(f"n_samples={len(samples)} should be >= n_prototypes={n_prototypes}.")


def check_parameters(
    estimator: BaseEstimator,
    counts: Collection[str] = (),
    positive: Collection[str] = (),
    **choices: Collection[Any],
) -> None:
    """Check parameters by name. None passes as a number: it asks for the default."""
    for names, kind in ((counts, Integral), (positive, Real)):
        for name in names:
            if (value := getattr(estimator, name)) is not None:
                check_scalar(value, name, kind, min_val=0, include_boundaries="neither")
    for name, allowed in choices.items():
        if (value := getattr(estimator, name)) not in allowed:
            raise ValueError(f"{name} is {value!r}; expected one of {list(allowed)}.")


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
