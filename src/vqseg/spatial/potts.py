"""Potts smoothing by mean field, with the weight estimated from the image.

Each prototype j is a mixture f_j of classes. Its log-prior at a voxel is offset_j + weight·f_j·n,
where n is the neighbours' mean mixture. With one prototype for each class this is Potts's model.
"""

import numpy as np

from vqseg.features.region import Box
from vqseg.kernels.linear_softmax import linear_softmax
from vqseg.kernels.smoothing import separable
from vqseg.kernels.threads import parallel_map

_SAMPLE = 8192
_SIDE = 0.3  # a face neighbour's weight; an edge neighbour has its square
_MAX_WEIGHT = 60.0
SWEEPS = 1


def mean_field(
    box: Box,
    evidence: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    mixtures: np.ndarray,
    outputs: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Average ``outputs`` over the prototypes' posterior at each voxel. Also gives the weight.

    Parameters
    ----------
    evidence, slopes, intercepts
        The prototypes' log-likelihoods are ``slopes @ evidence + intercepts[:, None]``, where
        ``evidence`` has a column for each voxel of ``box``.
    mixtures, outputs
        (prototypes, classes), with rows that sum to 1, and (prototypes, anything).
    """
    some = slice(None, None, max(evidence.shape[1] // _SAMPLE, 1))
    scores = slopes @ evidence[:, some] + intercepts[:, None]
    likelihoods = np.exp(np.maximum(scores - scores.max(axis=0), -60))
    offsets = np.log(_proportions(likelihoods))
    # The mixtures sum to 1, so the last class says nothing new.
    free, contrasts = mixtures[:, :-1], mixtures[:, :-1] - mixtures[:, -1:]
    shares = linear_softmax([evidence], slopes, intercepts + offsets, free.T)
    weight = 0.0
    for sweep in range(SWEEPS):
        around = neighbour_means(box, shares)
        weight, offsets = fit_prior(
            likelihoods, contrasts @ around[:, some] + mixtures[:, -1:], mixtures
        )
        shares = linear_softmax(
            [evidence, around],
            np.hstack([slopes, weight * contrasts]),
            intercepts + offsets + weight * mixtures[:, -1],
            (outputs if sweep == SWEEPS - 1 else free).T,
        )
    return shares, weight


def neighbour_means(box: Box, rows: np.ndarray) -> np.ndarray:
    """Each row's mean over a voxel's 26 neighbours in the mask, the nearer counting for more."""
    taps = [np.array([side, 1, side]) for side in _SIDE * (box.steps.min() / box.steps) ** 2]
    total = separable(box.mask, taps)[box.mask] - np.float32(1 - 1e-3)

    def mean(row: np.ndarray) -> np.ndarray:
        # A trace of the voxel itself serves one that has no neighbours.
        return (separable(box.spread(row), taps)[box.mask] - np.float32(1 - 1e-3) * row) / total

    return np.array(parallel_map(mean, rows))


def fit_prior(
    likelihoods: np.ndarray, agreement: np.ndarray, mixtures: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weight and offsets under which the neighbours best predict each voxel's own data.

    Both arrays are (prototypes, voxels). A voxel's noise is not its neighbours', so this
    pseudo-likelihood needs no labels. It is climbed by scoring with the gradients' outer product.
    """
    closeness = agreement - 0.5 * (mixtures**2).sum(axis=1, keepdims=True)

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        prior = np.exp(parameters[0] * closeness + parameters[1:, None])
        prior /= prior.sum(axis=0)
        joint = prior * likelihoods
        marginal = joint.sum(axis=0) + 1e-6  # an outlier must not decide
        pull = (joint - prior * (marginal - 1e-6)) / marginal
        return np.log(marginal).mean(), np.vstack([(pull * closeness).sum(axis=0), pull])

    parameters = np.r_[10.0, 0.5 * np.log(_proportions(likelihoods))]
    value, gradients = evaluate(parameters)
    damping = np.diag([1e-7] + [1e-4] * len(mixtures))
    size = 1.0
    for _ in range(12):
        curvature = gradients @ gradients.T / gradients.shape[1] + damping
        trial = parameters + size * np.linalg.solve(curvature, gradients.mean(axis=1))
        trial[0] = np.clip(trial[0], 0, _MAX_WEIGHT)
        new_value, new_gradients = evaluate(trial)
        if new_value > value:
            parameters, value, gradients = trial, new_value, new_gradients
        else:
            size /= 2
    weight = float(parameters[0])
    return weight, parameters[1:] - 0.5 * weight * (mixtures**2).sum(axis=1)


def _proportions(likelihoods: np.ndarray) -> np.ndarray:
    """Each prototype's share of the voxels, by expectation-maximisation."""
    proportions = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(15):
        proportions *= likelihoods @ (1 / (proportions @ likelihoods)) / likelihoods.shape[1]
    return proportions + 1e-4
