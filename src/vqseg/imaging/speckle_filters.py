"""Local estimates of the signal under speckle, on 2-D and 3-D arrays. Results are float32.

``size`` is the window's odd width in voxels, for all axes or for each. Borders are reflected.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.imaging.filters import box_mean
from vqseg.imaging.median import median, suits_opencv
from vqseg.imaging.morphology import bounding_box

Size = int | Sequence[int]
_TILE_VOXELS, _TILES = 400, 100
_VOXELS_PER_BAND = 1 << 17  # so that a band's arrays stay in the cache


class Noise(NamedTuple):
    """Noise with the variance σ²·m^exponent around a signal m.

    The exponent is 0 after log compression, 1 for signal-dependent noise and 2 for an envelope.
    """

    sigma: float
    exponent: int = 1


def median_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    narrow = array if array.dtype in (np.uint8, np.uint16) else array.astype(np.float32, copy=False)
    sizes = np.full(array.ndim, size).tolist()
    if suits_opencv(narrow, sizes):
        return _in_bands(median, sizes, narrow)
    return median(narrow, sizes).astype(np.float32)  # many short calls: threads would only queue


def mean_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    return box_mean(array, size)


def l2_mean_filter(array: np.ndarray, size: Size = 7) -> np.ndarray:
    """Estimate the mean under Rayleigh speckle by maximum likelihood: (√π/2)·√mean(x²)."""

    def rule(band: np.ndarray, sizes: list[int]) -> np.ndarray:
        power = box_mean(np.square(band, dtype=np.float32), sizes)
        power *= math.pi / 4
        return np.sqrt(power, out=power)

    return _in_bands(rule, size, array)


def likelihood_filter(array: np.ndarray, size: Size, sigma: float) -> np.ndarray:
    """Estimate m in x = m + √m·n, for Gaussian n, as −σ²/2 + √(σ⁴/4 + mean(x²))."""

    def rule(band: np.ndarray, sizes: list[int]) -> np.ndarray:
        power = box_mean(np.square(band, dtype=np.float32), sizes)
        power += sigma**4 / 4
        return np.subtract(np.sqrt(power, out=power), sigma**2 / 2, out=power)

    return _in_bands(rule, size, array)


def adaptive_filter(array: np.ndarray, size: Size, noise: Noise) -> np.ndarray:
    """m + β(x − m): m is the local mean, and β the share of the local variance that is signal."""
    dtype = np.float32 if array.dtype == np.uint8 else np.float64  # a variance on a large offset

    def rule(band: np.ndarray, sizes: list[int]) -> np.ndarray:
        values: np.ndarray = band.astype(dtype)
        mean = box_mean(values, sizes, dtype)
        scratch = np.square(values)
        variance = box_mean(scratch, sizes, dtype)
        variance -= np.square(mean, out=scratch)
        expected = np.abs(mean, out=scratch)
        expected **= noise.exponent
        expected *= noise.sigma**2
        expected += np.finfo(dtype).tiny
        expected /= np.maximum(variance, expected, out=variance)  # now 1 − β
        mean -= values
        mean *= expected
        return np.add(values, mean, out=mean)

    return _in_bands(rule, size, array)


def region_filter(array: np.ndarray, size: Size, labels: np.ndarray) -> np.ndarray:
    """Average over the part of the window that is in its centre's region."""

    def rule(band: np.ndarray, regions: np.ndarray, sizes: list[int]) -> np.ndarray:
        smooth, left = np.empty(band.shape, np.float32), np.ones(band.shape, bool)
        while left.flat[first := left.argmax()]:
            own = regions == regions.flat[first]
            if own.all():
                return box_mean(band, sizes)
            box = bounding_box(own, np.floor_divide(sizes, 2))
            own = own[box]
            total, count = box_mean(band[box] * own, sizes), box_mean(own.view(np.uint8), sizes)
            np.divide(total, count, out=smooth[box], where=own)
            left[box] &= ~own
        return smooth

    return _in_bands(rule, size, array, labels)


def _in_bands(rule: Callable[..., np.ndarray], size: Size, *arrays: np.ndarray) -> np.ndarray:
    """Apply ``rule(*bands, sizes)`` to overlapping bands, which share the cores."""
    out = np.empty(arrays[0].shape, np.float32)
    sizes = np.full(out.ndim, size).tolist()
    margin = sizes[0] // 2

    def fill(start: int, stop: int) -> None:
        first = max(start - margin, 0)
        smooth = rule(*(array[first : stop + margin] for array in arrays), sizes)
        out[start:stop] = smooth[start - first : stop - first]

    in_blocks(fill, len(out), max(_VOXELS_PER_BAND // out[0].size, 16 * margin, 1))
    return out


def estimate_noise(
    array: np.ndarray, inside: np.ndarray | None = None, exponents: Sequence[int] = (1, 0, 2)
) -> Noise:
    """Fit the noise to the means and variances of tiles ``inside``. Flat tiles are left out."""
    if inside is None:
        tiles = _tiles(array).astype(np.float32)
        means, variances = tiles.mean(axis=1), tiles.var(axis=1)
    else:
        box = bounding_box(inside)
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
            misfit = np.abs(logs - middle).mean() / usable.mean()
            fits.append((misfit, Noise(math.exp(middle / 2), exponent)))
    return min(fits)[1] if fits else Noise(0.0)


def _tiles(array: np.ndarray) -> np.ndarray:
    """Cut evenly spread tiles from an array, as (tiles, voxels)."""
    sides = np.minimum(round(_TILE_VOXELS ** (1 / array.ndim)), array.shape)
    windows = np.lib.stride_tricks.sliding_window_view(array, sides.tolist())
    count = round(_TILES ** (1 / array.ndim))
    corners = (np.arange(1, 2 * count, 2) * n // (2 * count) for n in windows.shape[: array.ndim])
    return windows[np.ix_(*corners)].reshape(count**array.ndim, -1)
