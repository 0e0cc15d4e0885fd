"""Compare an object's intensities with those around it, in 2-D or 3-D and in any channels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import dilate
from vqseg.presets.outline.window import LogitMap, Window

_CELLS = 48
_BAND = 1, 6  # cells from an object: where its surroundings begin and end
_BINS, _RANGE = 32, 3.5  # of histograms, which reach so many standard deviations each way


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


def compare_intensities(greys: Sequence[np.ndarray], guess: np.ndarray) -> np.ndarray:
    """Compute half the log of how much likelier a cell's values are in an object than near it.

    ``greys`` are one or two standardised volumes. Both likelihoods are their joint histograms,
    weighted by a ``guess`` that runs from −1 for surely not the object, to 1.
    """
    levels = [(gaussian(own, 0.7) + _RANGE) * (_BINS / 2 / _RANGE) for own in greys]
    shape = (_BINS,) * len(greys)
    bins = np.ravel_multi_index([own.astype(np.intp) for own in levels], shape, mode="clip")
    some = (slice(None, None, 2),) * 3
    inside, outside = (np.maximum(sign * guess[some], 0) ** 3 for sign in (1, -1))
    outside *= (spread := gaussian(inside, 3)) > 0.01 * spread.max()

    def estimate_density(weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(bins[some].ravel(), weights.ravel(), _BINS ** len(greys))
        density = gaussian(counts.reshape(_BINS, -1), 0.8).ravel() / (counts.sum() + 1e-6)
        return density + 0.1 / counts.size

    ratios = estimate_density(inside) / estimate_density(outside)
    return np.log(ratios, dtype=np.float32)[bins] / 2
