"""Recall of a codebook of windows at every voxel, without ever listing the windows.

‖x − w‖² = ‖x‖² − 2(w·x − ‖w‖²/2), so each prototype's score is a linear filter of the squares.
Two rows of results share products, as in Karatsuba's multiplication. With h and g two rows of a
filter, and a, b and c three rows of squares:

    h·a + g·b = (h + g)·b + h·(a − b)
    h·b + g·c = (h + g)·b − g·(b − c)

A pair of rows then takes 11 of a 7×7 filter's rows, in place of 14.
"""

from functools import lru_cache

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import buffer, inline, kernel, read_only
from vqseg.prototypes.kernels.lanes import TILE
from vqseg.prototypes.kernels.products import weighted_sums

_ROWS = 30  # of a band, whose squares stay in the second cache; even
_COLUMNS = 16 * TILE  # scored at a time

Parts = tuple[np.ndarray, ...]  # for both rows of a pair, for the upper and for the lower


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
    window = (1, *squares.shape[2:])[-3:]

    # Scores are taken against one prototype, which then needs no filter. It is the darkest, so
    # that no large sum hides the difference between two small ones.
    blocks = np.asarray(squares, float).reshape(count, -1, *window[1:])
    energies = np.square(blocks).sum(axis=(1, 2, 3))
    order = np.argsort(energies, kind="stable")
    biases = ((energies[order[0]] - energies[order[1:]]) / 2).astype(np.float32)
    filters = blocks[order[1:]] - blocks[order[0]]
    upper, lower = filters[:, :, ::2], filters[:, :, 1::2]
    both = upper.copy()
    both[:, :, : lower.shape[2]] += lower
    taps = _taps(blocks.shape[1], *window[1:], shape[-1])
    parts = tuple(
        np.ascontiguousarray(part, np.float32).reshape(count - 1, len(at))
        for part, at in zip((both, upper, -lower), taps, strict=True)
    )

    labels = np.empty(volume.shape[1:], values.dtype)
    scores = np.zeros((count * scored, *labels.shape), np.float32)
    bands = volume.shape[1] * -(-volume.shape[2] // _ROWS)
    in_blocks(
        _recall_bands, bands, max(bands // 64, 2), read_only(volume), np.float32(scale), window,
        parts, taps, biases, order, values[order].astype(np.float32), labels, scores,
    )  # fmt: skip
    return labels.reshape(shape), scores.reshape(-1, *shape)


@lru_cache(maxsize=8)
def _taps(planes: int, high: int, wide: int, length: int) -> Parts:
    """Where each part's coefficients apply in a band, for its first pair of rows."""
    pitch = length + wide - 1
    plane, row, column = np.indices((planes, high, wide))
    differences = (plane * (_ROWS + high) + row) * 2 * pitch + column
    parts = differences[:, ::2] + 3 * pitch, differences[:, ::2], differences[:, 1::2]
    return tuple(part.flatten() for part in parts)


@inline
def _reflected(index: int, length: int) -> int:
    """Where ``index`` falls in ``d c b a | a b c d | d c b a``."""
    while not 0 <= index < length:
        index = -1 - index if index < 0 else 2 * length - 1 - index
    return index


@inline
def _fill_band(
    volume: np.ndarray, scale: float, z: int, y: int, window: tuple[int, ...], band: np.ndarray
) -> None:
    """Two lines for each that the windows reach: its squares less the next line's; its squares."""
    channels, depth, height, length = volume.shape
    rows, margin = _ROWS + window[1], window[2] // 2
    for plane in range(channels * window[0]):
        channel, k = plane // window[0], _reflected(z + plane % window[0] - window[0] // 2, depth)
        for row in range(rows):
            r = np.uint64(_reflected(y + row - window[1] // 2, height))
            line = np.uint64(2 * (plane * rows + row) + 1)
            for i in range(length):
                value = np.float32(volume[np.uint64(channel), np.uint64(k), r, i]) * scale
                band[line, np.uint64(margin + i)] = value * value
            for i in range(margin):
                band[line, i] = band[line, margin + _reflected(i - margin, length)]
                band[line, margin + length + i] = band[
                    line, margin + _reflected(length + i, length)
                ]
            for i in range(band.shape[1] if row else 0):
                band[line - np.uint64(3), i] = band[line - np.uint64(2), i] - band[line, i]


@kernel
def _recall_bands(
    start: int,
    stop: int,
    volume: np.ndarray,
    scale: float,
    window: tuple[int, ...],
    filters: Parts,
    taps: Parts,
    biases: np.ndarray,
    order: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    channels, _, height, length = volume.shape
    pitch, lines = length + window[2] - 1, 2 * channels * window[0] * (_ROWS + window[1])
    band = buffer(lines + TILE // pitch + 1, pitch)  # the last tile may run on
    shared, own = buffer(len(biases), _COLUMNS + TILE), buffer(len(biases), _COLUMNS + TILE)
    winners, zero, bands = buffer(1, _COLUMNS + TILE), lanes.zeros(band, 4), -(-height // _ROWS)

    for job in range(start, stop):
        z, top = job // bands, job % bands * _ROWS
        _fill_band(volume, scale, z, top, window, band)
        for x in range(0, length, _COLUMNS):
            count = min(_COLUMNS, length - x)
            for y in range(top, min(top + _ROWS, height)):
                corner, is_lower = (y - top) // 2 * 4 * pitch + x, (y - top) % 2
                for part in range(is_lower * 2, is_lower + 2):
                    sums = own if part else shared
                    weighted_sums(filters[part], band, taps[part], corner, max(count, TILE), sums)
                for at in range(0, count, lanes.width(zero)):
                    best, winner = zero, zero + values[0]
                    for j in range(len(biases)):
                        place = j * own.shape[1] + at
                        score = lanes.load(zero, shared, place) + lanes.load(zero, own, place)
                        score += biases[j]
                        winner = lanes.if_less(best, score, values[j + 1], winner)
                        best = lanes.if_less(best, score, score, best)
                    lanes.store(winner, winners, at)
                for i in range(count):
                    labels[z, y, np.uint64(x + i)] = np.int32(winners[0, i])
                for j in range(len(scores) - 1):
                    for i in range(count):
                        total = shared[j, i] + own[j, i] + biases[j]
                        scores[order[j + 1], z, y, np.uint64(x + i)] = total
