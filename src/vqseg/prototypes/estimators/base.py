"""What the estimators share: input checks, and recall of a fitted codebook."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, assert_all_finite, check_array, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from vqseg.prototypes.kernels.extremes import extremes
from vqseg.prototypes.kernels.nearest import nearest, search
from vqseg.prototypes.lvq import to_power

_MOST_DIGITS = 280


def checked_samples(
    estimator: BaseEstimator, X: ArrayLike, *, fitting: bool, order: float = 1, scaled: bool = False
) -> np.ndarray:
    """Convert ``X`` to finite floats that can hold distances between its ``order``-th powers.

    If even float64 cannot, it is refused, unless the estimator is going to have it ``scaled``.
    """
    samples = as_floats(estimator, X, fitting=fitting)
    return in_range(estimator, samples, fitting=fitting, order=order, scaled=scaled)


def as_floats(estimator: BaseEstimator, X: ArrayLike, *, fitting: bool) -> np.ndarray:
    """Check the shape of ``X`` and convert it to floats, without reading its values."""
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
    """Check that the samples are finite and in range, and widen them to float64 if need be."""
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
    if samples.dtype == np.float32:
        return
    largest = np.abs(extremes(samples)).max()
    if largest == 0:
        return
    digits = 2 * order * np.log10(largest)
    if digits > _MOST_DIGITS or (fitting and digits < -_MOST_DIGITS):
        raise ValueError(
            f"The largest magnitude in X is {largest:g}; expected at most "
            f"1e±{_MOST_DIGITS / 2 / order:.0f}. Rescale X, and remove any placeholder values."
        )


def unit_of(samples: np.ndarray) -> float:
    """Choose a power of 2 to divide extreme samples by. It is 1 for ordinary ones."""
    some = np.abs(samples[:: len(samples) // 1024 + 1])
    exponent = int(np.frexp(np.median(some[some > 0]))[1]) if some.any() else 0
    return 2.0**exponent if samples.dtype == np.float64 and abs(exponent) > 64 else 1.0


def checked_targets(y: ArrayLike | None, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Check the targets. Return the classes, and each sample's index among them."""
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


class Quantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Distances are between powers of samples and of ``prototypes_``, of the mean's order.

    Not a ``ClusterMixin``, whose contract takes negative input and an ``n_clusters`` for granted.
    """

    order: float = 1
    prototypes_: np.ndarray

    def fit_predict(self, X: ArrayLike, y: Any = None, **options: Any) -> np.ndarray:
        """Fit, and find each sample's nearest prototype.

        Parameters
        ----------
        X, y, **options
            As for ``fit``.

        Returns
        -------
        numpy.ndarray
            A prototype's index for each sample.

        Examples
        --------
        >>> vqseg.L2LVQ(1).fit_predict([[1.0], [7.0]]).tolist()
        [0, 0]
        """
        return self.fit(X, **options).labels_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find each sample's nearest prototype.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            A prototype's index for each sample.

        Examples
        --------
        >>> vqseg.L2LVQ(2, init=[[1], [7]]).fit([[1.0], [7.0]]).predict([[6.0], [2.0]]).tolist()
        [1, 0]
        """
        if self.order == 1:
            # A moderate error shows that every sample is finite and in range, and saves a pass.
            samples = as_floats(self, X, fitting=False)
            if suits_float32(np.abs(self.prototypes_).max()):
                found = search(samples, self.prototypes_, winners=True)
                if suits_float32(np.sqrt(found.error)):
                    return found.winners
            return nearest(in_range(self, samples, fitting=False), self.prototypes_)
        return nearest(*self._powers(X))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Measure each sample's distance from each prototype.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            Samples × prototypes.

        Examples
        --------
        >>> vqseg.AnnealedVQ(1).fit([[1.0], [7.0]]).transform([[0.0]]).round(3).tolist()
        [[4.0]]
        """
        samples, prototypes = self._powers(X)
        return cdist(samples, prototypes).astype(samples.dtype, copy=False)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Tell how well the codebook stands for samples.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.

        Returns
        -------
        float
            Minus the summed squared distance from the nearest prototypes.

        Examples
        --------
        >>> round(vqseg.AnnealedVQ(1).fit([[1.0], [7.0]]).score([[2.0]]), 3)
        -4.0
        """
        samples, prototypes = self._powers(X)
        return -search(samples, prototypes, checked_weights(sample_weight, samples)).error

    def _powers(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        samples = checked_samples(self, X, fitting=False, order=self.order)
        return to_power(samples, self.order), to_power(self.prototypes_, self.order)

    @property
    def _n_features_out(self) -> int:
        return len(self.prototypes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "clusterer"
        tags.input_tags.positive_only = self.order != 1
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
