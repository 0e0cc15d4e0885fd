"""Online competitive learning, one sample after another."""

from typing import Any

import numpy as np

from vqseg.prototypes.kernels import lanes
from vqseg.prototypes.kernels.compiler import inline, kernel
from vqseg.prototypes.kernels.registers import REGISTERS

CONSTANT, INVERSE_TIME, INVERSE_COUNT = range(3)
ROW_MULTIPLE = REGISTERS.bits // 32  # rows of weights are padded with zeros to a multiple of this
GROUP = 4  # and rows of infinity are added, up to a multiple of this
_AHEAD = 12  # samples are fetched this many steps early, as their order may be random


@inline
def _squared(value: Any) -> Any:
    return value * value


@kernel
def learn(
    samples: np.ndarray,
    visits: np.ndarray,
    square: bool,
    sample_weights: np.ndarray,
    targets: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    time: int,
    schedule: int,
    step: float,
    radius: int,
    shrink_time: int,
    floor: float,
) -> None:
    """Present ``samples[visits]`` in turn; update ``weights`` and ``counts`` in place (eq. 3).

    With ``targets``, a winner of another class is pushed away, but not below ``floor`` (LVQ1).
    Empty ``sample_weights`` are all 1.
    """
    features = samples.shape[1]
    prototypes, padded = len(counts), weights.shape[1]
    x = np.zeros(padded, weights.dtype)
    zero = lanes.zeros(weights, 1)
    width = lanes.width(zero)
    for turn in range(len(visits)):
        row = visits[turn]
        soon = visits[min(turn + _AHEAD, len(visits) - 1)] * features
        for at in range(0, padded, width):
            lanes.prefetch(samples, soon + at)
            value = lanes.load_some(zero, samples, row * features + at, features - at)
            lanes.store(value * value if square else value, x, at)
        lanes.prefetch(samples, soon + features - 1)

        winner, least = 0, weights.dtype.type(np.inf)
        for j in range(0, prototypes, GROUP):
            a = b = c = d = zero
            for at in range(0, padded, width):
                value, first = lanes.load(zero, x, at), j * padded + at
                a += _squared(value - lanes.load(zero, weights, first))
                b += _squared(value - lanes.load(zero, weights, first + padded))
                c += _squared(value - lanes.load(zero, weights, first + 2 * padded))
                d += _squared(value - lanes.load(zero, weights, first + 3 * padded))
            totals = (lanes.total(a), lanes.total(b), lanes.total(c), lanes.total(d))
            for k in range(GROUP):
                winner = j + k if totals[k] < least else winner
                least = min(least, totals[k])

        time += 1
        importance = sample_weights[row] if len(sample_weights) else 1.0
        reach = 0
        if time <= shrink_time:
            reach = (radius + 1) * (shrink_time - time) // shrink_time
        for j in range(max(winner - reach, 0), min(winner + reach + 1, prototypes)):
            counts[j] += importance
            rate = step * importance
            if schedule == INVERSE_TIME:
                rate /= time
            elif schedule == INVERSE_COUNT:
                rate /= max(counts[j], 1e-300)
            rate = min(rate, 1.0)
            if len(targets) and targets[row] != classes[j]:
                rate = -rate
            for at in range(0, padded, width):
                weight = lanes.load(zero, weights, j * padded + at)
                weight += (lanes.load(zero, x, at) - weight) * rate
                lanes.store(lanes.if_less(weight, floor, floor, weight), weights, j * padded + at)
