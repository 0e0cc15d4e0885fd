"""Annealed vector quantization."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vqseg.prototypes.annealing import Scheme, anneal, memberships
from vqseg.prototypes.estimators import base
from vqseg.prototypes.estimators.base import Quantizer

_CELL_VALUES = 1 << 13  # cells × features, or × prototypes


class AnnealedVQ(Quantizer):
    """Minimal free energy vector quantization, after Wismüller, Vietze and Dersch.

    At each width ρ, w_j = Σ a_j(x)·x / Σ a_j(x) is iterated with soft memberships
    a_j ∝ exp(−‖x − w_j‖²/2ρ²). As ρ falls, clusters split, and the splits form a tree.

    Parameters
    ----------
    n_prototypes
        How many prototypes; fewer if there are fewer distinct samples.
    scheme
        "splitting" weights each membership by its prototype's mass, and splits the cluster with
        the largest mass × eigenvalue. "plain" is the source's: all prototypes start at the centre.
    initial_width, final_width
        By default, from just above the first critical width; to half the last split's width, or
        for the plain scheme to a hundredth of the first.
    n_steps
        Outer steps of the plain scheme's exponential schedule.
    inner_iterations
        The most iterations at one width.
    polish
        Whether to end at width 0, on all samples. Annealing itself runs on a weighted summary.
    random_state
        The seed of the summary, and of the plain scheme's perturbations.

    Attributes
    ----------
    prototypes_, masses_
        The prototypes, and the share of the data nearest each.
    widths_, free_energies_
        ρ and the free energy per sample at the end of each stage.
    stages_
        For each stage: its width, the free energy at each iteration, and the prototypes.
    splits_
        The tree: (parent, child, width, critical_width) in the order that they happened.
    labels_, inertia_
        Each sample's prototype, and the summed squared error.

    References
    ----------
    .. [1] A. Wismüller, F. Vietze and D. R. Dersch, "Segmentation with neural networks", in
       Handbook of Medical Imaging, Academic Press, 2000.
    .. [2] K. Rose, E. Gurewitz and G. C. Fox, "Vector quantization by deterministic annealing",
       IEEE Transactions on Information Theory 38(4), 1249-1257, 1992.

    Examples
    --------
    >>> X = [[0.0], [2.0], [10.0], [12.0]]
    >>> vq = AnnealedVQ(n_prototypes=2).fit(X)
    >>> vq.masses_
    array([0.5, 0.5])
    >>> vq.memberships([[6.0]]).round(2).tolist()
    [[0.5, 0.5]]
    """

    def __init__(
        self,
        n_prototypes: int = 32,
        *,
        scheme: Scheme = "splitting",
        initial_width: float | None = None,
        final_width: float | None = None,
        n_steps: int = 60,
        inner_iterations: int = 50,
        polish: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.scheme = scheme
        self.initial_width = initial_width
        self.final_width = final_width
        self.n_steps = n_steps
        self.inner_iterations = inner_iterations
        self.polish = polish
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Anneal a codebook.

        Parameters
        ----------
        X
            Samples × features.
        y
            Ignored.
        sample_weight
            How much each sample counts.

        Returns
        -------
        self
            The fitted estimator.
        """
        base.check_parameters(
            self,
            counts=["n_prototypes", "n_steps", "inner_iterations"],
            positive=["initial_width", "final_width"],
            scheme=["splitting", "plain"],
        )
        samples = base.checked_samples(self, X, fitting=True)
        weights = base.checked_weights(sample_weight, samples)
        annealing = anneal(
            samples, self.n_prototypes, weights=weights, scheme=self.scheme,
            initial_width=self.initial_width, final_width=self.final_width, steps=self.n_steps,
            inner_iterations=self.inner_iterations, polish=self.polish,
            cells=_summary_cells(len(samples), samples.shape[1], self.n_prototypes),
            seed=base.seed_of(self.random_state),
        )  # fmt: skip
        self.prototypes_ = annealing.prototypes.astype(samples.dtype)
        self.masses_ = annealing.masses
        self.stages_, self.splits_ = annealing.stages, annealing.splits
        self.labels_, self.inertia_ = annealing.winners, annealing.error
        self.widths_ = np.array([stage.width for stage in self.stages_])
        self.free_energies_ = np.array([stage.free_energies[-1] for stage in self.stages_])
        return self

    def memberships(self, X: ArrayLike, width: float | None = None) -> np.ndarray:
        """Share each sample among the prototypes.

        Parameters
        ----------
        X
            Samples × features.
        width
            ρ; by default, the last width of the annealing.

        Returns
        -------
        numpy.ndarray
            Samples × prototypes. Each row sums to 1.
        """
        samples, prototypes = self._powers(X)
        masses = self.masses_ if self.scheme == "splitting" else None
        return memberships(samples, prototypes, width or self.widths_[-1], masses)


def _summary_cells(count: int, features: int, n_prototypes: int) -> int:
    """Choose the size of the summary that is annealed.

    It is small where annealing would take longer than the polishing, which makes up for the lost
    detail: for a wide table, and for a short one with many prototypes.
    """
    affordable = min(_CELL_VALUES // features, max(count // 8, _CELL_VALUES // n_prototypes))
    return max(min(affordable, max(32 * n_prototypes, 1024)), 8 * n_prototypes)
