"""Compare an object's intensities with those around it, in 2-D or 3-D and in any channels."""

from typing import NamedTuple

import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import dilate
from vqseg.presets.outline.window import LogitMap, Window

_CELLS = 48
_BAND = 1, 6  # cells from an object: where its surroundings begin and end
_BINS = 32
_STRUCTURE = 0.45, 0.65  # the share of the variance that survives a blur: in speckle, and in MRI


class Discriminant(NamedTuple):
    """The blend of channels that sets an object apart best, and the contrast that it gives.

    The contrast is the difference of the means, in pooled standard deviations.
    """

    weights: np.ndarray
    contrast: float


def fit_discriminant(channels: np.ndarray, spacing: np.ndarray, found: LogitMap) -> Discriminant:
    """Fit Fisher's linear discriminant between an object and a band around it."""
    shape = channels.shape[1:]
    window = found.extent.with_margin(shape, spacing)
    inside = found.on(window, (_CELLS,) * len(shape)) > 0
    around = dilate(inside, _BAND[1]) & ~dilate(inside, _BAND[0])
    around &= window.cover(Window.whole(shape), _CELLS) > 0.5
    weights = np.eye(len(channels))[0]
    if min(inside.sum(), around.sum()) < 3:
        return Discriminant(weights, 0.0)
    values = np.array([gaussian(window.view(own, _CELLS), 1) for own in channels], float)
    difference = values[:, inside].mean(axis=1) - values[:, around].mean(axis=1)
    scatter = np.atleast_2d(np.cov(values[:, inside]) + np.cov(values[:, around])) / 2
    scatter += np.diag(0.02 * scatter.diagonal() + 1e-6 * difference**2 + 1e-100)
    if not difference.any():
        return Discriminant(weights, 0.0)
    weights = np.linalg.solve(scatter, difference)
    return Discriminant(weights, float(np.sqrt(weights @ difference)))


def blend_channels(channels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the channels with these weights. A single channel stays as it is."""
    if len(channels) == 1:
        return channels[0]
    return np.einsum(
        "c,c...", weights.astype(np.float32), channels, dtype=np.float32, casting="unsafe"
    )


def measure_clarity(values: np.ndarray) -> float:
    """Give 1 if the intensities' variance is mostly anatomy, and 0 if it is speckle or noise."""
    structure = gaussian(values, 1.5).var(dtype=float) / (values.var(dtype=float) or 1)
    return float(np.interp(structure, _STRUCTURE, (0, 1)))


def log_likelihood_ratios(values: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    """Compute how much likelier each cell's intensity is in the object than near it.

    Both likelihoods are histograms, weighted by the object's present ``posteriors``.
    """
    values = gaussian(values, 0.7)
    low, high = np.quantile(values.ravel()[::7], [0.005, 0.995])
    bins = ((values - low) * (_BINS / (high - low or 1))).clip(0, _BINS - 1).astype(np.intp)
    around = (gaussian(posteriors, 5) > 0.03) * (1 - posteriors)
    counts = np.array([np.bincount(bins.ravel(), w.ravel(), _BINS) for w in (posteriors, around)])
    inside, outside = gaussian(counts / (counts.sum(axis=1, keepdims=True) + 1e-6), (0, 1)) + 0.002
    return gaussian(np.log(inside / outside)[bins], 0.7)
