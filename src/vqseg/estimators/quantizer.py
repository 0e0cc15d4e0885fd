"""What the two unsupervised estimators share: recall of a fitted codebook."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags

from vqseg.codebooks.lvq import to_power
from vqseg.estimators import checks
from vqseg.kernels.nearest import nearest, search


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
            samples = checks.as_floats(self, X, fitting=False)
            if checks.suits_float32(np.abs(self.prototypes_).max()):
                found = search(samples, self.prototypes_, winners=True)
                if checks.suits_float32(np.sqrt(found.error)):
                    return found.winners
            return nearest(checks.in_range(self, samples, fitting=False), self.prototypes_)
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
        return -search(samples, prototypes, checks.checked_weights(sample_weight, samples)).error

    def _powers(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        samples = checks.checked_samples(self, X, fitting=False, order=self.order)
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
