"""The range of an array in one pass."""

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import kernel, read_only


def extremes(array: np.ndarray) -> tuple[float, float]:
    """Find the least and the greatest of float32 or float64 values; NaN if any is not finite."""
    flat = read_only(array.ravel(order="K"))
    parts = np.array(in_blocks(_extremes, len(flat), 1 << 20, flat))
    nan_or_zero = parts[:, 2].sum()
    return float(parts[:, 0].min() + nan_or_zero), float(parts[:, 1].max() + nan_or_zero)


@kernel
def _extremes(start: int, stop: int, flat: np.ndarray) -> tuple[float, float, float]:
    zero = lanes.zeros(flat, 2)
    width = lanes.width(zero)
    low, high, nan_or_zero = zero + np.inf, zero - np.inf, zero
    whole = stop - (stop - start) % width
    for at in range(start, whole, width):
        value = lanes.load(zero, flat, at)
        low = lanes.if_less(value, low, value, low)
        high = lanes.if_less(high, value, value, high)
        nan_or_zero += value * 0
    ends = np.zeros((2, width), flat.dtype)
    lanes.store(low, ends, 0)
    lanes.store(high, ends, width)
    least, greatest, rest = np.inf, -np.inf, lanes.total(nan_or_zero)
    for i in range(width):
        least, greatest = min(least, ends[0, i]), max(greatest, ends[1, i])
    for i in range(whole, stop):
        least, greatest, rest = min(least, flat[i]), max(greatest, flat[i]), rest + flat[i] * 0
    return least, greatest, rest
