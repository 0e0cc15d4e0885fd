"""Filters on 2-D and 3-D arrays. Nothing here loads Numba.

Borders are reflected, as in SciPy.
"""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from vqseg.core.threads import in_blocks

_VOXELS_PER_BLOCK = 1 << 18
_ONE = np.ones(1)


def gaussian(array: np.ndarray, sigma: float | Sequence[float] | np.ndarray) -> np.ndarray:
    """Smooth with a Gaussian cut off at 3σ. ``sigma`` is in voxels, for all axes or for each."""
    widths = np.full(array.ndim, sigma).tolist()
    return separable(array, [_gaussian_taps(width) for width in widths])


@lru_cache(maxsize=256)
def _gaussian_taps(sigma: float) -> np.ndarray:
    radius = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
    return weights / weights.sum()


def box_mean(
    array: np.ndarray, size: int | Sequence[int] | np.ndarray, dtype: type = np.float32
) -> np.ndarray:
    """The mean over a window of ``size`` voxels, for all axes or for each."""
    sizes = np.full(array.ndim, size).tolist()
    # Running sums are exact in integers. In floats, one wild value would spoil all after it.
    if array.dtype == np.uint8 and array.ndim == 2 and dtype == np.float32:
        return cv2.boxFilter(array, cv2.CV_32F, sizes[::-1], borderType=cv2.BORDER_REFLECT)
    return separable(array, [np.full(n, 1 / n) for n in sizes], dtype)


def separable(
    array: np.ndarray, taps: Sequence[np.ndarray], dtype: type = np.float32
) -> np.ndarray:
    """Correlate each axis with its own ``taps``. The result is in C order."""
    source: np.ndarray = np.ascontiguousarray(array, dtype)
    out = np.empty_like(source)
    if source.ndim == 2:
        return _filter(source, taps[0], taps[1], out)
    lines, blended = source.reshape(len(out), -1), out.reshape(len(out), -1)

    def across_planes(start: int, stop: int) -> None:
        _filter(lines[:, start:stop], taps[0], _ONE, blended[:, start:stop])

    def within_planes(start: int, stop: int) -> None:
        for plane in out[start:stop]:
            _filter(plane, taps[1], taps[2], plane)

    in_blocks(across_planes, lines.shape[1], max(_VOXELS_PER_BLOCK // len(out), 1))
    in_blocks(within_planes, len(out), max(_VOXELS_PER_BLOCK // lines.shape[1], 1))
    return out


def _filter(source: np.ndarray, down: np.ndarray, along: np.ndarray, out: np.ndarray) -> np.ndarray:
    down, along = np.asarray(down, out.dtype), np.asarray(along, out.dtype)
    return cv2.sepFilter2D(source, -1, along, down, out, borderType=cv2.BORDER_REFLECT)


_BRIGHTEST = 0.999  # the quantile of magnitudes that still counts as signal
_SPIKE = 10  # times that is a spike


def clip_spikes(values: np.ndarray) -> None:
    """Clip floats in place. All but the wildest stay as they are."""
    some = np.abs(values.flat[:: values.size // 8192 + 1 | 1])
    if ceiling := _SPIKE * float(np.quantile(some, _BRIGHTEST, method="lower")):
        np.clip(values, -ceiling, ceiling, out=values)
