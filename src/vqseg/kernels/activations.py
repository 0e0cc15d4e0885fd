"""Normalised Gaussian activations, and the small products around them.

All buffers are float32, with one row for each feature or prototype and one column for each
sample. Their number of columns is a multiple of ``lanes.TILE``.
"""

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.buffers import buffer
from vqseg.kernels.compiler import kernel
from vqseg.kernels.elementary import fast_exp, fast_log


def as_columns(samples: np.ndarray) -> np.ndarray:
    """``samples.T`` as a buffer, padded with zeros."""
    tiles = -(-len(samples) // lanes.TILE) | 1  # rows a power of two apart evict each other
    columns = buffer(samples.shape[1], tiles * lanes.TILE)
    columns[:, : len(samples)] = samples.T
    return columns


@kernel
def squared_distances(columns: np.ndarray, prototypes: np.ndarray, out: np.ndarray) -> None:
    """out[j, i] = ‖columns[:, i] − prototypes[j]‖²"""
    features, count = columns.shape
    zero = lanes.zeros(out, 4)
    for at in range(0, count, lanes.width(zero)):
        for j in range(0, len(prototypes), 2):  # two prototypes share each load
            k = min(j + 1, len(prototypes) - 1)
            to_j, to_k = zero, zero
            for f in range(features):
                values = lanes.load(zero, columns, f * count + at)
                from_j, from_k = values - prototypes[j, f], values - prototypes[np.uint64(k), f]
                to_j += from_j * from_j
                to_k += from_k * from_k
            lanes.store(to_j, out, j * count + at)
            lanes.store(to_k, out, k * count + at)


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
        for j in range(0, len(coefficients), 2):
            k = min(j + 1, len(coefficients) - 1)
            blend_j, blend_k = zero, zero
            for r in range(len(rows)):
                values = lanes.load(zero, rows, r * count + at)
                blend_j += values * coefficients[j, r]
                blend_k += values * coefficients[np.uint64(k), r]
            lanes.store(blend_j, out, j * count + at)
            lanes.store(blend_k, out, k * count + at)


@kernel
def correlate(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """out = first @ second.T, three rows of each at a time: six loads serve nine products."""
    count = first.shape[1]
    zero = lanes.zeros(first, 1)
    for j in range(0, len(first), 3):
        k, m = min(j + 1, len(first) - 1), min(j + 2, len(first) - 1)
        for r in range(0, len(second), 3):
            s, t = min(r + 1, len(second) - 1), min(r + 2, len(second) - 1)
            jr = js = jt = kr = ks = kt = mr = ms = mt = zero
            for at in range(0, count, lanes.width(zero)):
                at_r = lanes.load(zero, second, r * count + at)
                at_s = lanes.load(zero, second, s * count + at)
                at_t = lanes.load(zero, second, t * count + at)
                left = lanes.load(zero, first, j * count + at)
                jr, js, jt = jr + left * at_r, js + left * at_s, jt + left * at_t
                left = lanes.load(zero, first, k * count + at)
                kr, ks, kt = kr + left * at_r, ks + left * at_s, kt + left * at_t
                left = lanes.load(zero, first, m * count + at)
                mr, ms, mt = mr + left * at_r, ms + left * at_s, mt + left * at_t
            out[j, r], out[j, s], out[j, t] = lanes.total(jr), lanes.total(js), lanes.total(jt)
            out[k, r], out[k, s], out[k, t] = lanes.total(kr), lanes.total(ks), lanes.total(kt)
            out[m, r], out[m, s], out[m, t] = lanes.total(mr), lanes.total(ms), lanes.total(mt)
