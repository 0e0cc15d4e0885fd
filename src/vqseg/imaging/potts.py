"""Potts smoothing by mean field, with the weight estimated from the image.

Each prototype j is a mixture f_j of classes. Its log-prior at a voxel is
offset_j + slope_j·place − weight·‖f_j − n‖²/2, where n is the neighbours' mean mixture. With one
prototype for each class and no slopes this is Potts's model. One sweep is made: further ones
count a voxel's own noise again, as it comes back from its neighbours. The weight maximises a
pseudo-likelihood [1]_.

References
----------
.. [1] J. Besag, "Statistical analysis of non-lattice data", The Statistician 24(3), 179-195, 1975.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.imaging.filters import separable
from vqseg.imaging.masker import Masker
from vqseg.prototypes.softmax import linear_softmax

_SAMPLE = 8192  # voxels to fit the prior to
_ORDINARY = 0.85  # beyond this quantile of place, the slopes would mislead that fit
_SIDE = 0.3  # a face neighbour's weight; an edge neighbour has its square
_SELF = np.float32(0.999)  # taken out again; the trace left serves a voxel with no neighbours
_MAX_WEIGHT = 60.0
_ANCHOR = 0.005  # holds the offsets where prototypes look alike, so that data cannot choose
_OUTLIER = 1e-6  # the least likelihood, relative to the best prototype's


@dataclass(frozen=True, eq=False)
class Codebook:
    """Gaussian prototypes with independent channels.

    Attributes
    ----------
    prototypes, widths
        (prototypes, channels). The widths may be (channels,), for all prototypes alike.
    mixtures
        (prototypes, classes), with rows that sum to 1.
    offsets
        The logarithm of how common each prototype is expected to be.
    place_slopes
        How much that rises with a voxel's place, which is any one number such as its depth.
    """

    prototypes: np.ndarray
    widths: np.ndarray
    mixtures: np.ndarray
    offsets: np.ndarray
    place_slopes: np.ndarray


def mean_field(
    masker: Masker,
    channels: np.ndarray,
    places: np.ndarray,
    codebook: Codebook,
    outputs: np.ndarray,
    priors: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Average ``outputs`` over the prototypes' posterior at each voxel. Return the weight too.

    ``channels`` is (channels, voxels of ``masker``), ``places`` is (voxels,), and ``outputs`` is
    (prototypes, anything). ``priors``, as (classes, voxels), adds to each prototype's log-prior by
    its mixture.
    """
    mixtures = codebook.mixtures
    widths = np.broadcast_to(codebook.widths, codebook.prototypes.shape)
    signals, slopes = [channels], codebook.prototypes / widths**2
    intercepts = -(0.5 * slopes * codebook.prototypes + np.log(widths / widths[0])).sum(axis=1)
    if (widths != widths[0]).any():
        signals.append(np.square(channels))
        slopes = np.hstack([slopes, 0.5 * (widths[0] ** -2 - widths**-2)])
    own = [*signals, places[np.newaxis]]
    own_slopes = np.column_stack([slopes, codebook.place_slopes])
    if priors is not None:
        own, own_slopes = [*own, priors], np.hstack([own_slopes, mixtures])
    # Mixtures sum to 1, so the last class says nothing new.
    around = linear_softmax(own, own_slopes, intercepts + codebook.offsets, mixtures.T[:-1])
    average_neighbours(masker, around)
    pulls, constants = mixtures[:, :-1] - mixtures[:, -1:], mixtures[:, -1].copy()
    constants -= 0.5 * (mixtures**2).sum(axis=1)

    sample = np.arange(0, len(places), max(len(places) // _SAMPLE, 1))
    sample = sample[places[sample] <= np.quantile(places[sample], _ORDINARY)]
    scores = slopes @ np.vstack([rows[:, sample] for rows in signals]) + intercepts[:, None]
    closeness = pulls @ around[:, sample] + constants[:, None]
    local = np.outer(codebook.place_slopes, places[sample])
    if priors is not None:
        local += mixtures @ priors[:, sample]
    weight, offsets = fit_prior(scores, closeness, local, codebook.offsets)
    slopes, intercepts = np.hstack([own_slopes, weight * pulls]), intercepts + weight * constants
    return linear_softmax([*own, around], slopes, intercepts + offsets, outputs.T), weight


def average_neighbours(masker: Masker, rows: np.ndarray) -> None:
    """Average each row over a voxel's 26 neighbours in the mask, weighted by nearness. In place."""
    taps = [np.array([side, 1, side]) for side in _SIDE * (masker.steps.min() / masker.steps) ** 2]

    weights = separable(masker.mask, taps)[masker.mask]
    weights -= _SELF
    for row in rows:
        box = separable(masker.to_box(row), taps, overwrite=True)
        row *= -_SELF
        row += box[masker.mask]
        row /= weights


def fit_prior(
    scores: np.ndarray, closeness: np.ndarray, local: np.ndarray, offsets: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit the weight and offsets under which neighbours best predict each voxel's own data.

    ``scores`` holds log-likelihoods, ``closeness`` what the weight multiplies and ``local`` the
    fixed part of the log-prior, all as (prototypes, voxels). A voxel's noise is not its
    neighbours', so this pseudo-likelihood needs no labels. It is maximised by scoring, with the
    outer product of gradients for the curvature.
    """
    likelihoods = np.exp(np.maximum(scores - scores.max(axis=0), -60))
    start = np.r_[10.0, offsets]
    anchors = np.r_[1e-7, np.full(len(offsets), _ANCHOR)]

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute the objective, and the step that should raise it."""
        prior = np.exp(parameters[0] * closeness + parameters[1:, None] + local)
        prior /= prior.sum(axis=0)
        joint = prior * likelihoods
        marginal = joint.sum(axis=0)
        pull = (joint - prior * marginal) / (marginal + _OUTLIER)
        gradients = np.vstack([(pull * closeness).sum(axis=0), pull])
        curvature = gradients @ gradients.T / len(marginal) + np.diag(anchors)
        moved = parameters - start
        step = np.linalg.solve(curvature, gradients.mean(axis=1) - anchors * moved)
        return np.log(marginal + _OUTLIER).mean() - 0.5 * anchors @ moved**2, step

    parameters, (value, step) = start, evaluate(start)
    for _ in range(10):
        trial = parameters + step
        trial[0] = np.clip(trial[0], 0, _MAX_WEIGHT)
        new_value, new_step = evaluate(trial)
        if new_value > value:
            parameters, value, step = trial, new_value, new_step
        else:
            step = step / 2
    return float(parameters[0]), parameters[1:]
