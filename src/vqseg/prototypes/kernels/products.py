"""Small matrix products, in blocks that fill the processor's registers.

Buffers are float32, with one row for each feature or prototype and one column for each sample.
Their number of columns is a multiple of ``lanes.TILE``.
"""

from typing import Any

import numpy as np

from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import buffer, inline, kernel

ROWS = 4  # of a block: with two registers or more in each, they keep the multipliers busy


def as_columns(samples: np.ndarray) -> np.ndarray:
    """``samples.T`` as a buffer, padded with zeros."""
    tiles = -(-len(samples) // lanes.TILE) | 1  # rows a power of two apart evict each other
    columns = buffer(samples.shape[1], tiles * lanes.TILE)
    columns[:, : len(samples)] = samples.T
    return columns


@inline
def distance_block(zero: Any, columns: np.ndarray, at: int, prototypes: np.ndarray, j: int) -> Any:
    """The squared distances of ``prototypes[j:]`` from ``columns[:, at:]``, shaped as ``zero``.

    Differences are exact where ‖x‖² − 2x·w + ‖w‖² would cancel.
    """
    distances = zero
    for f in range(prototypes.shape[1]):
        values = lanes.load(zero, columns, f * columns.shape[1] + at)
        distances = lanes.add_squared_differences(distances, values, prototypes, j, f)
    return distances


@kernel
def squared_distances(columns: np.ndarray, prototypes: np.ndarray, out: np.ndarray) -> None:
    """out[j, i] = ‖columns[:, i] − prototypes[j]‖²"""
    count, zero = columns.shape[1], lanes.block(out, ROWS, 2)
    for start in range(0, count, lanes.width(zero)):
        at = min(start, count - lanes.width(zero))  # the last block overlaps the one before
        for j in range(0, len(prototypes), ROWS):
            lanes.store_rows(distance_block(zero, columns, at, prototypes, j), out, j, at)


@inline
def _sum_rows(
    zero: Any,
    coefficients: np.ndarray,
    j: int,
    source: np.ndarray,
    offsets: np.ndarray,
    first: int,
    count: int,
    out: np.ndarray,
) -> None:
    for start in range(0, count, lanes.width(zero)):
        at, sums = min(start, count - lanes.width(zero)), zero
        for t in range(len(offsets)):
            values = lanes.load(zero, source, offsets[t] + first + at)
            sums = lanes.add_products(sums, values, coefficients, j, t)
        lanes.store_rows(sums, out, j, at)


@kernel
def weighted_sums(
    coefficients: np.ndarray,
    source: np.ndarray,
    offsets: np.ndarray,
    first: int,
    count: int,
    out: np.ndarray,
) -> None:
    """out[j, i] = Σ_t coefficients[j, t]·source.flat[first + offsets[t] + i], for i < count.

    ``count`` is at least ``TILE``.
    """
    for j in range(0, len(coefficients), ROWS):
        left = len(coefficients) - j
        if left >= ROWS:
            _sum_rows(
                lanes.block(out, ROWS, 1), coefficients, j, source, offsets, first, count, out
            )
        elif left > 1:
            _sum_rows(lanes.block(out, 3, 1), coefficients, j, source, offsets, first, count, out)
        else:
            _sum_rows(lanes.block(out, 1, 1), coefficients, j, source, offsets, first, count, out)


@kernel
def combine(coefficients: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = coefficients @ rows"""
    offsets = np.empty(len(rows), np.int64)
    for r in range(len(rows)):
        offsets[r] = r * rows.shape[1]
    first: Any = np.int64(0)  # a literal 0 would compile the sums a second time
    weighted_sums(coefficients, rows, offsets, first, rows.shape[1], out)


@kernel
def correlate(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """out = first @ second.T"""
    zero, step = lanes.block(out, ROWS, 1), lanes.width(lanes.zeros(out, 1))
    for j in range(0, len(first), lanes.width(zero) // step):
        for r in range(0, len(second), ROWS):
            sums = zero
            for at in range(0, first.shape[1], step):
                across = lanes.load_rows(zero, first, j, at)
                sums = lanes.add_row_products(sums, across, second, r, at)
            lanes.store_totals(sums, out, j, r)
