"""Gradient descent on a GRBF network's cross-entropy."""

import numpy as np

from vqseg.codebooks import lloyd
from vqseg.kernels.grbf_gradient import adam_step, gradient
from vqseg.kernels.lanes import TILE

_STEPS_AT_ONCE = 16  # whose batches are gathered together


def tune(
    samples: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    centre: np.ndarray,
    scale: np.ndarray,
    centres: np.ndarray,
    widths: np.ndarray,
    outputs: np.ndarray,
    *,
    shared_width: bool,
    steps: int,
    batch: int,
    rate: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Adam with a cosine schedule. Returns metric, centres, widths and outputs.

    The metric starts as the identity on standardised features. Batches are drawn by weight.
    """
    batch = -(-batch // TILE) * TILE
    parts = [np.eye(samples.shape[1]), centres, np.log(widths), outputs]
    # Outputs are logits, with far to go; the metric moves every sample at once.
    paces = [1 / np.sqrt(samples.shape[1]), 1.0, 0.5, 5.0]
    values = np.concatenate([part.ravel() for part in parts], dtype=np.float32)
    pace = np.repeat(paces, [part.size for part in parts]).astype(np.float32)
    slopes, mean, square = np.zeros((3, len(values)), np.float32)
    parameters, gradients = _views(values, parts), _views(slopes, parts)
    batches = lloyd.draw(len(samples), weights, steps * batch, rng).reshape(steps, batch)
    centre, scale = centre.astype(np.float32), scale.astype(np.float32)

    counts = np.arange(1, steps + 1)
    sizes = rate * (1 + np.cos(np.pi * (counts - 1) / steps)) / 2
    sizes *= np.sqrt(1 - 0.99**counts) / (1 - 0.9**counts)  # the averages start at 0

    for first in range(0, steps, _STEPS_AT_ONCE):
        rows = batches[first : first + _STEPS_AT_ONCE]
        standard = (samples[rows] - centre) / scale
        inputs = np.ascontiguousarray(standard.transpose(0, 2, 1), np.float32)
        for columns, wanted, size in zip(
            inputs, targets[rows].astype(np.int64), sizes[first:], strict=False
        ):
            gradient(columns, wanted, *parameters, *gradients)
            if shared_width:
                gradients[2][:] = gradients[2].sum()
            adam_step(values, slopes, mean, square, pace, size)

    metric, centres, log_widths, outputs = parameters
    return metric, centres, np.exp(log_widths), outputs


def _views(flat: np.ndarray, like: list[np.ndarray]) -> list[np.ndarray]:
    pieces = np.split(flat, np.cumsum([part.size for part in like])[:-1])
    return [piece.reshape(part.shape) for piece, part in zip(pieces, like, strict=True)]
