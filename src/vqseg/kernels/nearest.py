"""Each sample's nearest prototype, and the sums over each prototype's cell."""

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.compiler import kernel, read_only
from vqseg.kernels.lanes import TILE
from vqseg.kernels.threads import in_blocks

_WORK_PER_BLOCK = 1 << 22  # multiplications: enough to hide the cost of a call


def nearest(samples: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """The index of each sample's nearest prototype; the first of several that tie."""
    return _search(samples, prototypes, want_distances=False)[0]


def nearest_with_distances(
    samples: np.ndarray, prototypes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Like ``nearest``, and the squared distances too."""
    return _search(samples, prototypes, want_distances=True)


def cell_sums(
    samples: np.ndarray, prototypes: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell's weighted sum of samples and its weight; and the weighted squared error."""
    samples, prototypes = _conform(samples, prototypes)
    weights = read_only(np.ascontiguousarray(() if weights is None else weights, np.float64))
    parts = in_blocks(_sum_block, len(samples), _block(prototypes), samples, prototypes, weights)
    table = np.sum(parts, axis=0)
    return table[:, :-2], table[:, -2], float(table[:, -1].sum())


def _search(
    samples: np.ndarray, prototypes: np.ndarray, want_distances: bool
) -> tuple[np.ndarray, np.ndarray]:
    samples, prototypes = _conform(samples, prototypes)
    winners = np.empty(len(samples), np.int32)
    distances = np.empty(len(samples) * want_distances, samples.dtype)
    in_blocks(
        _search_block, len(samples), _block(prototypes), samples, prototypes, winners, distances
    )
    return winners, distances


def _conform(samples: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if samples.shape[1] != prototypes.shape[1]:
        raise ValueError(f"Samples are {samples.shape}, but prototypes are {prototypes.shape}.")
    dtype = np.float64 if samples.dtype == np.float64 else np.float32
    return read_only(np.ascontiguousarray(samples, dtype)), np.array(prototypes, dtype, order="C")


def _block(prototypes: np.ndarray) -> int:
    count, features = prototypes.shape
    return max(_WORK_PER_BLOCK // ((count + 8) * features) // TILE, count // 8, 1) * TILE


@kernel
def _search_tile(
    samples: np.ndarray, first: int, count: int, prototypes: np.ndarray, tile: np.ndarray
) -> None:
    """Fill ``tile`` with one row for each feature, then one of distances and one of winners."""
    features = samples.shape[1]
    for f in range(features):
        for i in range(count):
            tile[f, i] = samples[np.uint64(first + i), f]
    zero = lanes.zeros(tile, 4)
    for at in range(0, count, lanes.width(zero)):
        least, winner = zero + np.inf, zero
        for j in range(len(prototypes)):
            distance = zero
            for f in range(features):
                difference = lanes.load(zero, tile, f * TILE + at) - prototypes[j, f]
                distance += difference * difference
            winner = lanes.if_less(distance, least, j, winner)
            least = lanes.if_less(distance, least, distance, least)
        lanes.store(least, tile, features * TILE + at)
        lanes.store(winner, tile, (features + 1) * TILE + at)


@kernel
def _search_block(
    start: int,
    stop: int,
    samples: np.ndarray,
    prototypes: np.ndarray,
    winners: np.ndarray,
    distances: np.ndarray,
) -> None:
    features = samples.shape[1]
    tile = np.zeros((features + 2, TILE), samples.dtype)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        _search_tile(samples, first, count, prototypes, tile)
        for i in range(count):
            winners[np.uint64(first + i)] = np.int32(tile[features + 1, i])
        if len(distances):
            for i in range(count):
                distances[np.uint64(first + i)] = tile[features, i]


@kernel
def _sum_block(
    start: int, stop: int, samples: np.ndarray, prototypes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    features = samples.shape[1]
    tile = np.zeros((features + 2, TILE), samples.dtype)
    table = np.zeros((len(prototypes), features + 2), np.float64)  # sums, weight, error
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        _search_tile(samples, first, count, prototypes, tile)
        for i in range(count):
            winner = np.uint64(np.int32(tile[features + 1, i]))
            weight = weights[first + i] if len(weights) else 1.0
            for f in range(features):
                table[winner, f] += weight * samples[np.uint64(first + i), f]
            table[winner, features] += weight
            table[winner, features + 1] += weight * tile[features, i]
    return table
