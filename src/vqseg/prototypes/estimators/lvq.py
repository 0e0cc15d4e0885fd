"""The L2 learning vector quantizer, unsupervised and supervised."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array

from vqseg.prototypes import lloyd
from vqseg.prototypes.estimators import base
from vqseg.prototypes.estimators.base import Quantizer
from vqseg.prototypes.kernels.nearest import nearest, nearest_with_distances, search
from vqseg.prototypes.lvq import SCHEDULES, Learner, Schedule, fit_lvq1, from_power, to_power

_SEEDING = 4096  # samples


class L2LVQ(Quantizer):
    """A vector quantizer whose prototypes are the L2 means of their cells.

    The winner c minimises ‖x² − w_c²‖, and w_c² += α(x² − w_c²): eqs. 2 and 3 of Kotropoulos,
    Pitas and co-authors. The L2 mean is the maximum-likelihood estimator under Rayleigh speckle.

    Parameters
    ----------
    n_prototypes
        How many prototypes.
    order
        Of the mean. 1 is ordinary LVQ; any other refuses negative input.
    method
        "online" learns one sample at a time; "batch" iterates eq. 6 (w² is the mean of its
        cell's squares); "both" does one, then the other, since online learning ends slowly.
    schedule
        α is ``step`` ("constant"), ``step``/t ("1/t"), or ``step``/n at a prototype's n-th
        update ("1/n").
    step
        By default 0.01 if constant, and else 1.
    n_presentations
        Samples that ``fit`` presents online. By default each once, but at least 1,000 for each
        prototype.
    neighbourhood, shrink_time
        Prototypes lie on a chain, and those within ``neighbourhood`` of the winner learn too. It
        falls evenly to 0 over ``shrink_time`` samples: by default, 500 for each prototype.
    shuffle
        Whether ``fit`` presents samples in random order. ``partial_fit`` never does.
    init
        Starting prototypes, in the input's units. By default, k-means++ on the powers.
    max_iter, tol
        Batch iterations end when the error falls by less than the share ``tol``.
    random_state
        The seed.

    Attributes
    ----------
    prototypes_
        (n_prototypes, n_features), in the input's units.
    labels_, inertia_
        From ``fit``: each sample's prototype, and the summed squared error between powers.
    n_iter_
        Batch iterations done.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> L2LVQ(n_prototypes=1).fit([[1.0], [7.0]]).prototypes_
    array([[5.]])
    >>> L2LVQ(n_prototypes=1).partial_fit([[1.0]]).partial_fit([[7.0]]).prototypes_.shape
    (1, 1)
    """

    def __init__(
        self,
        n_prototypes: int = 8,
        *,
        order: float = 2,
        method: Literal["both", "online", "batch"] = "both",
        schedule: Schedule = "1/n",
        step: float | None = None,
        n_presentations: int | None = None,
        neighbourhood: int = 0,
        shrink_time: int | None = None,
        shuffle: bool = True,
        init: ArrayLike | None = None,
        max_iter: int = 300,
        tol: float = 1e-6,
        random_state: Any = 0,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.order = order
        self.method = method
        self.schedule = schedule
        self.step = step
        self.n_presentations = n_presentations
        self.neighbourhood = neighbourhood
        self.shrink_time = shrink_time
        self.shuffle = shuffle
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn a codebook from scratch.

        Parameters
        ----------
        X
            Samples × features; none negative, unless ``order`` is 1.
        y
            Ignored.
        sample_weight
            Multiplies a sample's step, and its share of a mean.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, weights, rng = self._start(X, sample_weight)
        learner, powers = self._learner, to_power(samples, self.order)
        if self.method == "both" and self.init is None and not self.neighbourhood:
            _start_at_cell_means(learner, *lloyd.subsample(powers, weights, _SEEDING, rng))
        if self.method != "batch":
            sample_weights = None if weights is None else weights / weights.mean()
            total = self.n_presentations or max(len(samples), 1000 * self.n_prototypes)
            epochs = np.tile(np.arange(len(samples)), (-(-total // len(samples)), 1))
            visits = rng.permuted(epochs, axis=1, out=epochs) if self.shuffle else epochs
            learner.learn(samples, visits.ravel()[:total], sample_weights)
        self.n_iter_ = 0
        if self.method != "online":
            learner.weights, self.n_iter_ = lloyd.polish(
                powers, learner.weights, weights, rng,
                max_iterations=self.max_iter, tolerance=self.tol,
            )  # fmt: skip
        self.prototypes_ = from_power(learner.weights, self.order).astype(samples.dtype)
        found = search(powers, to_power(self.prototypes_, self.order), weights, winners=True)
        self.labels_, self.inertia_ = found.winners, found.error
        return self

    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Present each sample once, in order, and go on from where learning stopped.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.

        Returns
        -------
        self
            The estimator, with its prototypes moved.
        """
        if hasattr(self, "prototypes_"):
            samples = base.checked_samples(self, X, fitting=False, order=self.order)
            weights = base.checked_weights(sample_weight, samples)
        else:
            samples, weights, _ = self._start(X, sample_weight)
        self._learner.learn(samples, sample_weights=weights)
        self.prototypes_ = from_power(self._learner.weights, self.order).astype(samples.dtype)
        return self

    def _start(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray | None, np.random.Generator]:
        base.check_parameters(
            self,
            counts=["n_prototypes", "n_presentations", "shrink_time", "max_iter"],
            positive=["order", "step"],
            method=["both", "online", "batch"],
            schedule=SCHEDULES,
            neighbourhood=range(self.n_prototypes + 1),
        )
        samples = base.checked_samples(self, X, fitting=True, order=self.order)
        weights = base.checked_weights(sample_weight, samples)
        rng = np.random.default_rng(base.seed_of(self.random_state))
        if self.init is None:
            base.check_enough(samples, self.n_prototypes)
            some, sample_weights = lloyd.subsample(
                samples, weights, max(64 * self.n_prototypes, 1024), rng
            )
            start = lloyd.seed_prototypes(
                to_power(some, self.order), self.n_prototypes, sample_weights, rng
            )
        else:
            given = check_array(self.init, dtype=float, ensure_non_negative=self.order != 1)
            if given.shape != (expected := (self.n_prototypes, samples.shape[1])):
                raise ValueError(f"init has shape {given.shape}; expected {expected}.")
            start = to_power(given, self.order)
        self._learner = Learner(
            start, self.order, self.schedule,
            step=self.step or (0.01 if self.schedule == "constant" else 1.0),
            radius=self.neighbourhood,
            shrink_time=self.shrink_time or 500 * self.n_prototypes,
        )  # fmt: skip
        return samples, weights, rng


def _start_at_cell_means(learner: Learner, powers: np.ndarray, weights: np.ndarray | None) -> None:
    """With many features a lone sample is far from all others, and as a prototype wins none."""
    cells = search(powers, learner.weights, weights, sums=True)
    alive = cells.masses > 0
    learner.weights = learner.weights.astype(float)
    learner.weights[alive] = cells.sums[alive] / cells.masses[alive, None]
    learner.counts = cells.masses / cells.masses.mean() * len(powers) / len(alive)


class L2LVQClassifier(ClassifierMixin, BaseEstimator):
    """LVQ1 on squares: the winner moves towards a sample of its class, and away from any other.

    Parameters
    ----------
    prototypes_per_class
        Fewer if a class has fewer distinct samples.
    order
        Of the mean. 1 is ordinary LVQ1; any other refuses negative input.
    step
        The first step; it falls evenly to 0.
    n_presentations
        Samples presented, drawn by weight. By default 500 for each prototype.
    random_state
        The seed.

    Attributes
    ----------
    prototypes_, prototype_classes_
        The prototypes, in the input's units, and the class of each.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.
    .. [2] T. Kohonen, "The self-organizing map", Proceedings of the IEEE 78(9), 1464-1480, 1990.

    Examples
    --------
    >>> lvq = L2LVQClassifier().fit([[1], [2], [8], [9]], list("aabb"))
    >>> lvq.predict([[3], [7]]).tolist()
    ['a', 'b']
    >>> np.sign(lvq.decision_function([[3], [7]])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        prototypes_per_class: int = 4,
        *,
        order: float = 2,
        step: float = 0.01,
        n_presentations: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.prototypes_per_class = prototypes_per_class
        self.order = order
        self.step = step
        self.n_presentations = n_presentations
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Quantise each class, then reward and punish.

        Parameters
        ----------
        X
            Samples × features; none negative, unless ``order`` is 1.
        y
            Each sample's class.
        sample_weight
            How often each sample is drawn, relative to the others.

        Returns
        -------
        self
            The fitted estimator.
        """
        base.check_parameters(
            self, counts=["prototypes_per_class", "n_presentations"], positive=["order", "step"]
        )
        samples = base.checked_samples(self, X, fitting=True, order=self.order, scaled=True)
        self._unit = base.unit_of(samples)
        samples = self._in_unit(samples)
        self.classes_, targets = base.checked_targets(y, samples)
        powers, indices = fit_lvq1(
            samples, targets, np.random.default_rng(base.seed_of(self.random_state)),
            prototypes_per_class=self.prototypes_per_class, order=self.order, step=self.step,
            presentations=self.n_presentations,
            sample_weights=base.checked_weights(sample_weight, samples),
        )  # fmt: skip
        self.prototypes_ = (from_power(powers, self.order) * self._unit).astype(samples.dtype)
        self.prototype_classes_ = self.classes_[indices]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Classify samples.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            The class of each sample's nearest prototype.
        """
        winners = nearest(*self._powers(X))
        return self.prototype_classes_[winners]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Give scores for an ROC curve: differences of squared distances to the nearest prototypes.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        numpy.ndarray
            With two classes, how much nearer the second is; with more, one column for each class:
            how much nearer it is than the best of the others.
        """
        samples, prototypes = self._powers(X)
        distances = np.full((len(samples), len(self.classes_)), np.inf)
        for column, value in enumerate(self.classes_):
            if len(own := prototypes[self.prototype_classes_ == value]):
                distances[:, column] = nearest_with_distances(samples, own)[1]
        least, second = np.partition(distances, 1, axis=1)[:, :2].T[..., None]
        margins = np.where(distances == least, second, least) - distances
        return margins[:, 1] if len(self.classes_) == 2 else margins

    def _powers(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        samples = base.checked_samples(self, X, fitting=False, order=self.order, scaled=True)
        samples, prototypes = self._in_unit(samples), self._in_unit(self.prototypes_)
        return to_power(samples, self.order), to_power(prototypes, self.order)

    def _in_unit(self, values: np.ndarray) -> np.ndarray:
        values = values if self._unit == 1 else values / np.float64(self._unit)
        base.check_range(values, self.order, fitting=False)
        return values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.order != 1
        return tags
