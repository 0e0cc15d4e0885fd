"""Recall of a codebook of windows at every voxel, without ever listing the windows."""

import numpy as np

from vqseg.kernels import lanes
from vqseg.kernels.compiler import kernel, read_only
from vqseg.kernels.lanes import TILE
from vqseg.kernels.smoothing import reflected
from vqseg.kernels.threads import in_blocks

_GROUP = 4  # filters at a time: with four registers each they keep the multipliers busy
_ROWS = 50


def recall(
    channels: np.ndarray, squares: np.ndarray, scale: float, values: np.ndarray
) -> np.ndarray:
    """``values[j]`` for the j whose ``squares[j]`` is nearest the window of (channels·scale)².

    ``channels`` is (channels, *space); ``squares`` is (prototypes, channels, *window), with odd
    sizes. Windows are reflected at the borders. At most 256 prototypes.
    """
    if values.dtype != np.uint8:
        return values[recall(channels, squares, scale, np.arange(len(values), dtype=np.uint8))]
    return _run(channels, squares, scale, values, False)[0]


def window_scores(channels: np.ndarray, squares: np.ndarray, scale: float) -> np.ndarray:
    """−½ of each prototype's squared distance, up to a term common to all; prototypes first."""
    return _run(channels, squares, scale, np.zeros(len(squares), np.uint8), True)[1]


def _run(
    channels: np.ndarray, squares: np.ndarray, scale: float, values: np.ndarray, scored: bool
) -> tuple[np.ndarray, np.ndarray]:
    shape, count = channels.shape[1:], len(squares)
    if squares.shape[1] != len(channels) or squares.ndim != channels.ndim + 1:
        raise ValueError(f"windows of {squares.shape[1:]} do not fit an image of {channels.shape}")
    dtype = np.uint8 if channels.dtype == np.uint8 else np.float32
    volume = np.ascontiguousarray(channels, dtype).reshape(len(channels), -1, *shape[-2:])
    window = np.array((1, *squares.shape[2:])[-3:])

    # ‖x − w‖² = ‖x‖² − 2(w·x − ‖w‖²/2). Taking off the mean filter changes no winner, and
    # keeps float32 sums small.
    flat = squares.reshape(count, -1).astype(float)
    filters = np.zeros((-(-count // _GROUP) * _GROUP, flat.shape[1]), np.float32)
    biases = np.full(len(filters), -np.inf, np.float32)
    filters[:count] = flat - flat.mean(axis=0)
    energies = np.square(flat).sum(axis=1)
    biases[:count] = (energies.mean() - energies) / 2

    labels = np.empty(volume.shape[1:], values.dtype)
    scores = np.empty((count * scored, *labels.shape), np.float32)
    bands = volume.shape[1] * -(-volume.shape[2] // _ROWS)
    in_blocks(
        _recall_bands, bands, max(bands // 64, 2), read_only(volume), np.float32(scale), window,
        filters, biases, np.array(values, np.float32), labels, scores,
    )  # fmt: skip
    return labels.reshape(shape), scores.reshape(-1, *shape)


@kernel
def _fill_squares(
    volume: np.ndarray, scale: float, z: int, y: int, x: int, out: np.ndarray
) -> None:
    """Square the box of ``volume`` that starts at (z, y, x), outside it too, into ``out``."""
    _, depth, height, length = volume.shape
    for c in range(out.shape[0]):
        for k in range(out.shape[1]):
            for r in range(out.shape[2]):
                source = volume[c, reflected(z + k, depth), reflected(y + r, height)]
                target = out[c, k, r]
                for i in range(length):
                    value = np.float32(source[i]) * scale
                    target[np.uint64(i - x)] = value * value
                for i in range(-x):
                    target[i] = target[reflected(x + i, length) - x]
                    target[length - x + i] = target[reflected(length + i, length) - x]


@kernel
def _recall_bands(
    start: int,
    stop: int,
    volume: np.ndarray,
    scale: float,
    window: np.ndarray,
    filters: np.ndarray,
    biases: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    channels, _, height, length = volume.shape
    deep, high, wide = window[0], window[1], window[2]
    # Rows run on into each other, so that only the band's end needs padding to a whole tile.
    pitch, rows = length + wide - 1, _ROWS + high - 1
    memory = np.zeros(channels * deep * rows * pitch + TILE + wide, np.float32)
    squares = memory[: -TILE - wide].reshape((channels, deep, rows, pitch))
    taps = filters.shape[1]
    offsets = np.zeros(taps, np.int64)
    for t in range(taps):
        offsets[t] = (t // (wide * high) * rows + t // wide % high) * pitch + t % wide
    span = _ROWS * pitch + TILE
    winners = np.zeros(span, np.float32)
    kept = np.zeros(span * len(filters) if len(scores) else 0, np.float32)
    zero = lanes.zeros(memory, 4)
    bands = -(-height // _ROWS)

    for job in range(start, stop):
        z, top = job // bands, job % bands * _ROWS
        count = min(_ROWS, height - top)
        _fill_squares(volume, scale, z - deep // 2, top - high // 2, -(wide // 2), squares)
        for at in range(0, count * pitch, lanes.width(zero)):
            best, winner = zero - np.inf, zero + values[0]
            for j in range(0, len(filters), _GROUP):
                a, b = zero + biases[j], zero + biases[j + 1]
                c, d = zero + biases[j + 2], zero + biases[j + 3]
                for t in range(taps):
                    x = lanes.load(zero, memory, offsets[t] + at)
                    a += x * filters[np.uint64(j), t]
                    b += x * filters[np.uint64(j + 1), t]
                    c += x * filters[np.uint64(j + 2), t]
                    d += x * filters[np.uint64(j + 3), t]
                for k, score in ((j, a), (j + 1, b), (j + 2, c), (j + 3, d)):
                    winner = lanes.if_less(best, score, values[min(k, len(values) - 1)], winner)
                    best = lanes.if_less(best, score, score, best)
                    if len(scores):
                        lanes.store(score, kept, k * span + at)
            lanes.store(winner, winners, at)
        for r in range(count):
            line = labels[z, top + r]
            for i in range(length):
                line[i] = np.int32(winners[np.uint64(r * pitch + i)])
            for k in range(len(scores)):
                for i in range(length):
                    scores[k, z, top + r, i] = kept[np.uint64(k * span + r * pitch + i)]
