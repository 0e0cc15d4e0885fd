"""From class scores to posteriors and labels: softmax and argmax."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import buffer, inline, kernel, read_only
from vqseg.prototypes.kernels.products import combine

_LEAST_EXPONENT = -60  # clear of slow subnormal numbers
_COLUMNS = 256  # samples at a time, so that the buffers stay in the first cache
_BLOCK = 1 << 16  # samples that one thread labels at a time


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


def linear_softmax(
    inputs: Sequence[np.ndarray], slopes: np.ndarray, intercepts: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """``outputs @ softmax(slopes @ vstack(inputs) + intercepts[:, None])``, in float32."""
    slopes, intercepts, outputs = (
        np.array(part, np.float32, order="C") for part in (slopes, intercepts, outputs)
    )
    out = np.empty((len(outputs), inputs[0].shape[1]), np.float32)

    def block(start: int, stop: int) -> None:
        columns = np.concatenate([rows[:, start:stop] for rows in inputs], dtype=np.float32)
        _forward(np.ascontiguousarray(columns), slopes, intercepts, outputs, out, start)

    in_blocks(block, out.shape[1], 32768)
    return out


@kernel
def _forward(
    columns: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    outputs: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    inputs = buffer(len(columns), _COLUMNS)
    scores = buffer(len(slopes), _COLUMNS)
    posteriors = buffer(len(slopes), _COLUMNS)
    products = buffer(len(outputs), _COLUMNS)
    peaks = buffer(2, _COLUMNS)
    gains = np.zeros(len(slopes), np.float32)
    for j in range(len(slopes)):
        gains[j] = 1
    for first in range(0, columns.shape[1], _COLUMNS):
        count = min(_COLUMNS, columns.shape[1] - first)
        for r in range(len(columns)):
            for i in range(count):
                inputs[r, i] = columns[r, np.uint64(first + i)]
        combine(slopes, inputs, scores)
        softmax(scores, gains, intercepts, posteriors, peaks)
        combine(outputs, posteriors, products)
        for r in range(len(outputs)):
            for i in range(count):
                out[r, np.uint64(at + first + i)] = products[r, i]


def argmax_labels(scores: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """``classes[scores.argmax(axis=0)]`` in the smallest type, many times faster than NumPy."""
    values = np.array(classes, np.min_scalar_type(max(classes)))
    rows = np.ascontiguousarray(scores, np.float32).reshape(len(values), scores[0].size)
    labels = np.empty(rows.shape[1], values.dtype)
    in_blocks(_argmax, len(labels), _BLOCK, read_only(rows), values, labels)
    return labels.reshape(scores.shape[1:])


@kernel
def _argmax(
    start: int, stop: int, rows: np.ndarray, values: np.ndarray, labels: np.ndarray
) -> None:
    best, out = np.empty(stop - start, np.float32), labels[start:stop]
    for c in range(len(values)):
        row, value = rows[c, start:stop], values[c]
        for i in range(len(out)):
            wins = (c == 0) | (row[i] > best[i])
            out[i] = value if wins else out[i]
            best[i] = row[i] if wins else best[i]
