"""The softmax over prototypes, for other kernels."""

from typing import Any

import numpy as np

from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import inline, kernel

_LEAST_EXPONENT = -60  # clear of slow subnormal numbers


@inline
def _exp(x: Any) -> Any:
    """exp(x) of lanes up to 0, within 1e-5 relative."""
    power = lanes.if_less(x, _LEAST_EXPONENT, _LEAST_EXPONENT, x) * 1.4426950409
    rest, factor = lanes.split_power(power)
    series = (rest * 0.0013400432 + 0.0096760363) * rest + 0.0555032721
    return (((series * rest + 0.2402210737) * rest + 0.6931471880) * rest + 1) * factor


@kernel
def softmax(
    values: np.ndarray, gains: np.ndarray, biases: np.ndarray, out: np.ndarray, peaks: np.ndarray
) -> None:
    """Normalise exp(gains[j]·values[j] + biases[j]) over j.

    The two rows of ``peaks`` get each column's largest exponent, and its sum over exp of that.
    """
    rows, count = values.shape
    zero = lanes.zeros(out, 4)
    for at in range(0, count, lanes.width(zero)):
        peak, total = zero - np.inf, zero
        for j in range(rows):
            exponent = lanes.load(zero, values, j * count + at) * gains[j] + biases[j]
            lanes.store(exponent, out, j * count + at)
            peak = lanes.if_less(peak, exponent, exponent, peak)
        for j in range(rows):
            exponential = _exp(lanes.load(zero, out, j * count + at) - peak)
            lanes.store(exponential, out, j * count + at)
            total += exponential
        lanes.store(peak, peaks, at)
        lanes.store(total, peaks, count + at)
        reciprocal = (zero + 1) / total
        for j in range(rows):
            lanes.store(lanes.load(zero, out, j * count + at) * reciprocal, out, j * count + at)
