"""Normalised Gaussian activations, and the small products around them.

All buffers are float32, with one row for each feature or prototype and one column for each
sample. Their number of columns is a multiple of ``lanes.TILE``.
"""

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.compiler import kernel
from vqseg.kernels.elementary import fast_exp, fast_log


def as_columns(samples: np.ndarray) -> np.ndarray:
    """``samples.T`` as such a buffer, padded with zeros."""
    columns = np.zeros((samples.shape[1], -(-len(samples) // lanes.TILE) * lanes.TILE), np.float32)
    columns[:, : len(samples)] = samples.T
    return columns


@kernel
def squared_distances(columns: np.ndarray, prototypes: np.ndarray, out: np.ndarray) -> None:
    """out[j, i] = ‖columns[:, i] − prototypes[j]‖²"""
    features, count = columns.shape
    zero = lanes.zeros(out, 4)
    for at in range(0, count, lanes.width(zero)):
        for j in range(len(prototypes)):
            distance = zero
            for f in range(features):
                difference = lanes.load(zero, columns, f * count + at) - prototypes[j, f]
                distance += difference * difference
            lanes.store(distance, out, j * count + at)


@kernel
def softmax(
    values: np.ndarray, gains: np.ndarray, biases: np.ndarray, out: np.ndarray, log_sum: np.ndarray
) -> None:
    """Normalise exp(gains[j]·values[j] + biases[j]) over j. ``out`` is not ``values``."""
    rows, count = values.shape
    sums = np.zeros(count, np.float32)
    for i in range(count):
        log_sum[i] = -np.inf
    for j in range(rows):
        gain, bias = gains[j], biases[j]
        for i in range(count):
            log_sum[i] = max(log_sum[i], gain * values[j, i] + bias)
    for j in range(rows):
        gain, bias = gains[j], biases[j]
        for i in range(count):
            out[j, i] = fast_exp(gain * values[j, i] + bias - log_sum[i])
            sums[i] += out[j, i]
    for i in range(count):
        log_sum[i] += fast_log(sums[i])
        sums[i] = np.float32(1) / sums[i]
    for j in range(rows):
        for i in range(count):
            out[j, i] *= sums[i]


@kernel
def combine(coefficients: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = coefficients @ rows"""
    count = rows.shape[1]
    zero = lanes.zeros(out, 4)
    for at in range(0, count, lanes.width(zero)):
        for j in range(len(coefficients)):
            blend = zero
            for r in range(len(rows)):
                blend += lanes.load(zero, rows, r * count + at) * coefficients[j, r]
            lanes.store(blend, out, j * count + at)


@kernel
def correlate(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """out = first @ second.T"""
    count = first.shape[1]
    zero = lanes.zeros(first, 4)
    for j in range(len(first)):
        for r in range(len(second)):
            products = zero
            for at in range(0, count, lanes.width(zero)):
                left = lanes.load(zero, first, j * count + at)
                products += left * lanes.load(zero, second, r * count + at)
            out[j, r] = lanes.total(products)
