"""Each sample's nearest prototype, and the sums over each prototype's cell."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import buffer, kernel, read_only
from vqseg.prototypes.kernels.lanes import (
    QUAD,
    TILE,
    add_quad,
    load_quads,
    running_least,
    store_winners,
)
from vqseg.prototypes.kernels.products import ROWS, distance_block

_WORK_PER_BLOCK = 1 << 23  # multiplications: enough to hide the cost of a call
_ALL_ONE = read_only(np.empty(0))  # as weights
_NOTHING, _SUMS, _CHANGES = range(3)  # what is summed over each cell
_CANCELLED = 1e-4


class Cells(NamedTuple):
    """What ``search`` finds. Arrays that were not asked for are empty."""

    winners: np.ndarray  # each sample's nearest prototype; the first of several that tie
    distances: np.ndarray  # from it, squared
    sums: np.ndarray  # each cell's weighted sum of samples
    masses: np.ndarray  # and of weights
    error: float  # the weighted sum of all distances; not finite if any sample is not


def nearest(samples: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Find the index of each sample's nearest prototype; the first of several that tie."""
    return search(samples, prototypes, winners=True).winners


def nearest_with_distances(
    samples: np.ndarray, prototypes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find each sample's nearest prototype, and its squared distance from it."""
    return search(samples, prototypes, winners=True, distances=True)[:2]


def cell_sums(
    samples: np.ndarray, prototypes: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Sum each Voronoi cell's weighted samples and weights, and the weighted squared error."""
    return search(samples, prototypes, weights, sums=True)[2:]


def search(
    samples: np.ndarray,
    prototypes: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    winners: bool = False,
    distances: bool = False,
    sums: bool = False,
) -> Cells:
    """Make one pass over ``samples``, in float64 if they are, and else in float32."""
    table = _Table(samples, prototypes, weights, winners=winners, distances=distances)
    totals, error = table.search(prototypes, _SUMS if sums else _NOTHING)
    return Cells(
        table.winners, table.distances, totals[:, : samples.shape[1]], totals[:, -1], error
    )


def cell_tracker(
    samples: np.ndarray, prototypes: np.ndarray, weights: np.ndarray | None = None
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, float]]:
    """``cell_sums`` for prototypes that move. It sums again only the samples that change cell."""
    table, totals = _Table(samples, prototypes, weights, winners=True), None

    def update(prototypes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        nonlocal totals
        if totals is not None:
            changes, error = table.search(prototypes, _CHANGES)
            totals = totals + changes
            if (np.abs(totals) < _CANCELLED * np.abs(changes)).any():
                totals = None  # a wild value or a whole cell has gone, and left mostly rounding
        if totals is None:
            totals, error = table.search(prototypes, _SUMS)
        return totals[:, : samples.shape[1]], totals[:, -1], error

    return update


class _Table:
    """Samples as the kernel takes them, and room for what it finds of each."""

    def __init__(
        self,
        samples: np.ndarray,
        like: np.ndarray,
        weights: np.ndarray | None,
        *,
        winners: bool,
        distances: bool = False,
    ) -> None:
        count, features = like.shape
        if samples.shape[1] != features:
            raise ValueError(f"Samples are {samples.shape}, but prototypes are {like.shape}.")
        dtype = np.float64 if samples.dtype == np.float64 else np.float32
        self.samples = read_only(np.ascontiguousarray(samples, dtype))
        self.weights = (
            _ALL_ONE if weights is None else read_only(np.ascontiguousarray(weights, float))
        )
        self.winners = np.empty(len(samples) * winners, np.int32)
        self.distances = np.empty(len(samples) * distances, dtype)
        self.block = max(_WORK_PER_BLOCK // ((count + 8) * features) // TILE, count // 8, 1) * TILE

    def search(self, prototypes: np.ndarray, summing: int) -> tuple[np.ndarray, float]:
        (totals, error), *others = in_blocks(
            _search_block, max(len(self.samples), 1), self.block, self.samples,
            np.array(prototypes, self.samples.dtype, order="C"), self.weights, self.winners,
            self.distances, summing,
        )  # fmt: skip
        for other_totals, other_error in others:
            totals, error = totals + other_totals, error + other_error
        return totals, error


@kernel
def _search_block(
    start: int,
    stop: int,
    samples: np.ndarray,
    prototypes: np.ndarray,
    weights: np.ndarray,
    winners: np.ndarray,
    distances: np.ndarray,
    summing: int,
) -> tuple[np.ndarray, float]:
    """Fill what is not empty. Returns each cell's sums and then its mass, and the error."""
    stop, features = min(stop, len(samples)), samples.shape[1]
    padded = -(-features // QUAD) * QUAD
    zero, step = lanes.block(prototypes, ROWS, 6), lanes.width(lanes.zeros(prototypes, 1))
    span = TILE // lanes.width(zero) * lanes.width(zero)  # samples at a time
    tile = buffer(padded, span * samples.itemsize // 4).view(samples.dtype)
    least_of, winner_of = np.empty(span, samples.dtype), np.empty(span, np.int32)
    cells, pitch = 0 if summing == _NOTHING else len(prototypes), padded + QUAD
    weight_of = np.empty(span)
    for i in range(span):
        weight_of[i] = 1
    table, error = buffer(cells, 2 * pitch).view(np.float64), 0.0

    # A quad can reach past its sample's end, so the last samples are searched in a padded copy.
    whole = start + max(min(stop, len(samples) - QUAD) - start, 0) // span * span
    tail = np.zeros((2 * span + QUAD, features), samples.dtype)
    for i in range(whole, stop):
        for f in range(features):
            tail[i - whole, f] = samples[i, f]
    for is_tail in range(2):
        source, base = (tail, whole) if is_tail else (samples, 0)
        for first in range(whole if is_tail else start, stop if is_tail else whole, span):
            count, offset = min(span, stop - first), (first - base) * features
            for f in range(0, features, QUAD):
                for at in range(0, span, step):
                    quads = load_quads(zero, source, offset + at * features + f, features)
                    lanes.store_rows(quads, tile, f, at)
            for at in range(0, span, lanes.width(zero)):
                least, winner = lanes.zero_row(zero) + np.inf, lanes.zero_row(zero)
                for j in range(0, len(prototypes), ROWS):
                    squares = distance_block(zero, tile, at, prototypes, j)
                    least, winner = running_least(squares, j, least, winner)
                lanes.store(least, least_of, at)
                store_winners(winner, winner_of, at)

            for i in range(count if len(weights) else 0):
                weight_of[i] = weights[np.uint64(first + i)]
            for i in range(count):
                error += least_of[i] * weight_of[i]
            if summing == _SUMS:
                for f in range(0, features, QUAD):
                    for i in range(count):
                        at = offset + i * features + f
                        add_quad(table, winner_of[i] * pitch + f, source, at, weight_of[i])
                for i in range(count):
                    table[np.uint32(winner_of[i]), np.uint64(pitch - 1)] += weight_of[i]
            for i in range(count if summing == _CHANGES else 0):
                new, old = winner_of[i], winners[np.uint64(first + i)]
                if new != old:
                    for f in range(0, features, QUAD):
                        at = offset + i * features + f
                        add_quad(table, new * pitch + f, source, at, weight_of[i])
                        add_quad(table, old * pitch + f, source, at, -weight_of[i])
                    table[new, pitch - 1] += weight_of[i]
                    table[old, pitch - 1] -= weight_of[i]
            for i in range(count if len(winners) else 0):
                winners[np.uint64(first + i)] = winner_of[i]
            for i in range(count if len(distances) else 0):
                distances[np.uint64(first + i)] = least_of[i]
    return table, error
