"""The generalised radial basis function classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array

from vqseg.prototypes import lloyd
from vqseg.prototypes.estimators import base
from vqseg.prototypes.grbf import Rule, Widths, fit_grbf, standardisation

_USUAL = 0.8  # the quantile of deviations from a class's median that is called usual
_WILD = 20  # times that is an outlier
_LEAST_KNEE = 8.0  # standard deviations


@dataclass(frozen=True, eq=False)
class RobustScaling:
    """Linear up to each feature's ``knee``, which only outliers pass, and logarithmic beyond."""

    centre: np.ndarray
    scale: np.ndarray
    knee: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> Self:
        """Fit to the samples that lie near the rest of their class, however far that class lies."""
        weights = np.ones(len(samples)) if weights is None else weights
        samples, targets, weights = (array[weights > 0] for array in (samples, targets, weights))
        classes, targets = np.unique(targets, return_inverse=True)
        rows = [np.flatnonzero(targets == k) for k in range(len(classes))]
        fitted = []
        for column in samples.T:
            column = column.astype(float)
            medians = [np.quantile(column[own], 0.5, method="nearest") for own in rows]
            deviations = np.abs(column - np.take(medians, targets))
            varied = deviations[deviations > 0]
            usual = np.quantile(varied, _USUAL, method="lower") if len(varied) else 0
            kept = deviations <= _WILD * usual
            unit = 2.0 ** np.frexp(np.abs(column[kept]).max())[1]  # keeps squares within range
            centre, scale = (x * unit for x in standardisation(column[kept] / unit, weights[kept]))
            knee = max(np.abs(column[kept] - centre).max() / scale, _LEAST_KNEE)
            fitted.append((centre, scale, knee))
        return cls(*np.array(fitted).T)

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """Standardise at full precision, and return float32."""
        with np.errstate(over="ignore"):
            standard = (samples - self.centre) / self.scale
            return self._map_tails(standard, np.log1p).astype(np.float32)

    def undo(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * self._map_tails(standard.astype(float), np.expm1)

    def _map_tails(self, values: np.ndarray, function: np.ufunc) -> np.ndarray:
        """Apply ``function``, in place, to the part of each value that lies beyond the knee."""
        far = np.nonzero(np.abs(values) > self.knee)
        knees, beyond = self.knee[far[1]], np.nan_to_num(values[far])
        values[far] = np.sign(beyond) * (knees + function(np.abs(beyond) - knees))
        return values


class GRBFClassifier(ClassifierMixin, BaseEstimator):
    """y(x) = Σ_j s_j·a_j(x) over normalised Gaussian activations, after Wismüller and co-authors.

    Features are standardised first. Outliers take no part in that, and are then drawn in
    logarithmically.

    Parameters
    ----------
    prototypes_per_class
        Each class is quantised into at most this many prototypes.
    prototypes
        Or start from this codebook, such as ``AnnealedVQ().fit(X).prototypes_``.
    rule
        "local": s_j = Σ a_j·y / Σ a_j. "global": least squares. "tuned": gradient descent on
        prototypes, widths, a linear metric and softmax outputs.
    widths
        "shared" or "individual".
    n_steps, batch_size, learning_rate
        Of gradient descent. By default, a step for every 16 samples: from 400 to 8,000.
    random_state
        The seed.

    Attributes
    ----------
    prototypes_, prototype_classes_
        The prototypes, in the input's units, and the class that each votes for.
    widths_, metric_, output_weights_
        ρ_j; the map from centred input to the space where ρ_j is measured; s_j, a row a class.
    relevances_
        Each feature's share, summing to 1: how much the class probabilities change when that
        feature is shuffled among the training samples.

    References
    ----------
    .. [1] A. Wismüller, F. Vietze and D. R. Dersch, "Segmentation with neural networks", in
       Handbook of Medical Imaging, Academic Press, 2000.
    .. [2] J. Moody and C. J. Darken, "Fast learning in networks of locally-tuned processing units",
       Neural Computation 1(2), 281-294, 1989.

    Examples
    --------
    >>> grbf = GRBFClassifier().fit([[1], [2], [8], [9]], list("aabb"))
    >>> grbf.predict([[3], [7]]).tolist()
    ['a', 'b']
    >>> grbf.predict_proba([[1]]).round().tolist(), grbf.outputs([[1]]).shape
    ([[1.0, 0.0]], (1, 2))
    """

    def __init__(
        self,
        prototypes_per_class: int = 8,
        *,
        prototypes: ArrayLike | None = None,
        rule: Rule = "tuned",
        widths: Widths = "individual",
        n_steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 0.03,
        random_state: Any = 0,
    ) -> None:
        self.prototypes_per_class = prototypes_per_class
        self.prototypes = prototypes
        self.rule = rule
        self.widths = widths
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Place the prototypes and learn the outputs.

        Parameters
        ----------
        X
            Samples × features.
        y
            Each sample's class.
        sample_weight
            How much each sample counts.

        Returns
        -------
        self
            The fitted estimator.
        """
        base.check_parameters(
            self,
            counts=["prototypes_per_class", "n_steps", "batch_size"],
            positive=["learning_rate"],
            rule=["tuned", "local", "global"],
            widths=["individual", "shared"],
        )
        given = base.checked_samples(self, X, fitting=True, scaled=True)
        self.classes_, targets = base.checked_targets(y, given)
        weights = base.checked_weights(sample_weight, given)
        self._scaling = RobustScaling.of(given, targets, weights)
        samples, codebook = self._scaling.apply(given), None
        if self.prototypes is not None:
            codebook = check_array(self.prototypes, input_name="prototypes")
            if codebook.shape[1] != samples.shape[1]:
                raise ValueError(
                    f"prototypes have {codebook.shape[1]} features, but X has {samples.shape[1]}."
                )
            codebook = self._scaling.apply(codebook)
        seed = base.seed_of(self.random_state)
        steps = self.n_steps or int(np.clip(len(samples) // 16, 400, 8000))
        self._network = network = fit_grbf(
            samples, targets, prototypes_per_class=self.prototypes_per_class, weights=weights,
            rule=self.rule, widths=self.widths, codebook=codebook, steps=steps,
            batch=self.batch_size, learning_rate=self.learning_rate, seed=seed,
        )  # fmt: skip
        self.prototypes_ = self._scaling.undo(network.prototypes).astype(given.dtype)
        self.prototype_classes_ = self.classes_[network.prototype_classes]
        self.widths_, self.output_weights_ = network.widths, network.outputs
        self.metric_ = network.metric / self._scaling.scale
        rng = np.random.default_rng(seed)
        self.relevances_ = network.relevances(samples[lloyd.draw(len(samples), weights, 2048, rng)])
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give class probabilities. Least-squares outputs are cut off at 0 and normalised.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            Samples × ``classes_``.
        """
        samples = self._checked(X)
        probabilities = self._network.probabilities(samples).T.astype(float)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Classify samples.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            Each sample's most probable class.
        """
        samples = self._checked(X)
        return self.classes_[self._network.probabilities(samples).argmax(axis=0)]

    def outputs(self, X: ArrayLike) -> np.ndarray:
        """Give y(x) itself. Only under the local rule are these probabilities.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            Samples × ``classes_``.
        """
        samples = self._checked(X)
        return self._network.scores(samples).T

    def _checked(self, X: ArrayLike) -> np.ndarray:
        samples = base.checked_samples(self, X, fitting=False, scaled=True)
        return self._scaling.apply(samples)
