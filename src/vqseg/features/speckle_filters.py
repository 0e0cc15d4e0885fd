"""Local estimates of the signal under speckle, on 2-D and 3-D arrays. Results are float32.

``size`` is the window's odd width in voxels, for all axes or for each. Borders are reflected.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqseg.kernels.median import median
from vqseg.kernels.moments import Rule, from_moments, mean_within

Size = int | Sequence[int]
_TILE_VOXELS, _TILES = 400, 100


class Noise(NamedTuple):
    """Noise with the variance σ²·m^exponent around a signal m.

    The exponent is 0 after log compression, 1 for signal-dependent noise and 2 for an envelope.
    """

    sigma: float
    exponent: int = 1


def median_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    narrow = array if array.dtype in (np.uint8, np.uint16) else array.astype(np.float32, copy=False)
    return median(narrow, _sizes(array, size)).astype(np.float32)


def mean_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    return from_moments(array, _sizes(array, size), Rule.MEAN)


def l2_mean_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    """(√π/2)·√mean(x²): the maximum-likelihood estimate of the mean under Rayleigh speckle."""
    return from_moments(array, _sizes(array, size), Rule.ROOT, (math.sqrt(math.pi) / 2, 0, 0))


def likelihood_filter(array: np.ndarray, size: Size, sigma: float) -> np.ndarray:
    """−σ²/2 + √(σ⁴/4 + mean(x²)): the same for x = m + √m·n, where n is Gaussian."""
    return from_moments(array, _sizes(array, size), Rule.ROOT, (1, sigma**4 / 4, -(sigma**2) / 2))


def adaptive_filter(array: np.ndarray, size: Size, noise: Noise) -> np.ndarray:
    """m + β(x − m): m is the local mean, and β the share of the local variance that is signal."""
    constants = [noise.sigma**2 * (power == noise.exponent) for power in range(3)]
    return from_moments(array, _sizes(array, size), Rule.ADAPTIVE, constants)


def region_filter(array: np.ndarray, size: Size, labels: np.ndarray) -> np.ndarray:
    """The mean over the part of the window that is in its centre's region."""
    return mean_within(array, labels, _sizes(array, size))


def estimate_noise(
    array: np.ndarray, inside: np.ndarray | None = None, exponents: Sequence[int] = (1, 0, 2)
) -> Noise:
    """The noise that best explains the variances of tiles ``inside``. Flat tiles are left out."""
    if inside is None:
        tiles = _tiles(array).astype(np.float32)
        means, variances = tiles.mean(axis=1), tiles.var(axis=1)
    else:
        box = tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(inside))
        tiles, valid = _tiles(array[box]).astype(np.float32), _tiles(inside[box])
        kept = valid.mean(axis=1) > 0.5
        tiles, valid = tiles[kept], valid[kept]
        means, variances = tiles.mean(axis=1, where=valid), tiles.var(axis=1, where=valid)
    fits = []
    for exponent in exponents:
        usable = (variances > 0) & ((means > 0) | (exponent == 0))
        if usable.any():
            logs = np.sort(np.log(variances[usable] / means[usable] ** exponent))
            middle = logs[len(logs) // 2]
            fits.append(
                (np.abs(logs - middle).mean() / usable.mean(), math.exp(middle / 2), exponent)
            )
    return Noise(*min(fits)[1:]) if fits else Noise(0.0)


def _tiles(array: np.ndarray) -> np.ndarray:
    """(tiles, voxels): evenly spread."""
    sides = np.minimum(round(_TILE_VOXELS ** (1 / array.ndim)), array.shape)
    windows = np.lib.stride_tricks.sliding_window_view(array, sides.tolist())
    count = round(_TILES ** (1 / array.ndim))
    corners = (np.arange(1, 2 * count, 2) * n // (2 * count) for n in windows.shape[: array.ndim])
    return windows[np.ix_(*corners)].reshape(count**array.ndim, -1)


def _sizes(array: np.ndarray, size: Size) -> list[int]:
    return [size] * array.ndim if isinstance(size, int) else list(size)
