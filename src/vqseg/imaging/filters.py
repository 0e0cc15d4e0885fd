"""Linear filters on 2-D and 3-D arrays, by OpenCV. Nothing here loads Numba or SciPy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from vqseg.core.threads import in_blocks

_VOXELS_PER_BLOCK = 1 << 18
_ONE = np.ones(1)
_BRIGHTEST = 0.999  # the quantile of magnitudes that still counts as signal
_SPIKE = 10  # times that is a spike

# What lies beyond the array's edge. The names are SciPy's; "constant" is 0.
Border = Literal["reflect", "nearest", "mirror", "constant"]
_BORDERS = {
    "reflect": cv2.BORDER_REFLECT,
    "nearest": cv2.BORDER_REPLICATE,
    "mirror": cv2.BORDER_REFLECT_101,
    "constant": cv2.BORDER_CONSTANT,
}


def gaussian(
    array: np.ndarray,
    sigma: float | Sequence[float] | np.ndarray,
    *,
    truncate: float = 3,
    border: Border = "reflect",
    overwrite: bool = False,
) -> np.ndarray:
    """Blur with a Gaussian that is cut off at ``truncate`` σ, and return float32.

    ``sigma`` is in voxels, for all axes or for each. An axis whose σ is 0 is left alone. With
    ``overwrite``, the result may take the place of ``array``.
    """
    taps = [_gaussian_taps(width, truncate) for width in np.full(array.ndim, sigma).tolist()]
    return separable(array, taps, border=border, overwrite=overwrite)


@lru_cache(maxsize=256)
def _gaussian_taps(sigma: float, truncate: float) -> np.ndarray:
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
    return weights / weights.sum()


def block_means(array: np.ndarray, factor: int | Sequence[int] | np.ndarray) -> np.ndarray:
    """Downsample to the means of blocks of ``factor`` voxels, for all axes or for each.

    Voxels beyond the last whole block are dropped. The result is float32, in C order.
    """
    factors = np.full(array.ndim, factor)
    shape = array.shape // factors
    array = array[tuple(map(slice, shape * factors))]
    if array.ndim == 2 and array.size:
        return cv2.resize(np.asarray(array, np.float32), shape[::-1], interpolation=cv2.INTER_AREA)
    dtype = np.uint16 if array.dtype == bool and factors.prod() < 1 << 16 else np.float32
    for axis, size in enumerate(factors.tolist()):
        if size > 1:
            before = (slice(None),) * axis
            first, second, *rest = (array[*before, start::size] for start in range(size))
            array = np.add(first, second, dtype=dtype)
            for part in rest:
                array += part
    return np.multiply(array, 1 / factors.prod(), dtype=np.float32, order="C")


def box_mean(
    array: np.ndarray, size: int | Sequence[int] | np.ndarray, dtype: type = np.float32
) -> np.ndarray:
    """Average over a window of ``size`` voxels, for all axes or for each. Borders are reflected."""
    sizes = np.full(array.ndim, size).tolist()
    # Running sums are exact in integers. In floats, one wild value would spoil all after it.
    if array.dtype == np.uint8 and array.ndim == 2 and dtype == np.float32:
        return cv2.boxFilter(array, cv2.CV_32F, sizes[::-1], borderType=cv2.BORDER_REFLECT)
    return separable(array, [np.full(n, 1 / n) for n in sizes], dtype)


def separable(
    array: np.ndarray,
    taps: Sequence[np.ndarray],
    dtype: type = np.float32,
    border: Border = "reflect",
    overwrite: bool = False,
) -> np.ndarray:
    """Correlate each axis with its own ``taps``. The result is in C order. See ``gaussian``."""
    source: np.ndarray = np.ascontiguousarray(array, dtype)
    out = source if overwrite or not np.may_share_memory(source, array) else np.empty_like(source)

    def correlate(plane: np.ndarray, down: np.ndarray, along: np.ndarray, into: np.ndarray) -> None:
        down, along = np.asarray(down, dtype), np.asarray(along, dtype)
        cv2.sepFilter2D(plane, -1, along, down, into, borderType=_BORDERS[border])

    if source.ndim == 2:
        correlate(source, taps[0], taps[1], out)
        return out
    lines, blended = source.reshape(len(out), -1), out.reshape(len(out), -1)

    def across_planes(start: int, stop: int) -> None:
        correlate(lines[:, start:stop], taps[0], _ONE, blended[:, start:stop])

    def within_planes(start: int, stop: int) -> None:
        for plane in out[start:stop]:
            correlate(plane, taps[1], taps[2], plane)

    in_blocks(across_planes, lines.shape[1], max(_VOXELS_PER_BLOCK // len(out), 1))
    in_blocks(within_planes, len(out), max(_VOXELS_PER_BLOCK // lines.shape[1], 1))
    return out


def clip_spikes(values: np.ndarray) -> None:
    """Clip extreme outliers among floats, in place. All other values stay as they are."""
    step = (values.size // 8192 + 1) | 1  # odd, so that it does not keep to a few columns
    sample = np.abs(values.flat[::step])
    if ceiling := _SPIKE * float(np.quantile(sample, _BRIGHTEST, method="lower")):
        np.clip(values, -ceiling, ceiling, out=values)
