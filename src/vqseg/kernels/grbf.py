"""The GRBF network's forward pass."""

import numpy as np

from vqseg.kernels.buffers import buffer
from vqseg.kernels.compiler import kernel
from vqseg.kernels.products import combine, squared_distances
from vqseg.kernels.softmax import softmax

_COLUMNS = 128  # samples at a time: the buffers stay in the first two caches


@kernel
def forward(
    start: int,
    stop: int,
    columns: np.ndarray,
    centre: np.ndarray,
    metric: np.ndarray,
    prototypes: np.ndarray,
    gains: np.ndarray,
    outputs: np.ndarray,
    output_gain: float,
    out: np.ndarray,
) -> None:
    """out[:, start:stop] = outputs @ activations, through a softmax if ``output_gain`` > 0."""
    features, classes = len(columns), len(outputs)
    inputs = buffer(features, _COLUMNS)
    mapped = buffer(len(metric), _COLUMNS)
    distances = buffer(len(prototypes), _COLUMNS)
    activations = buffer(len(prototypes), _COLUMNS)
    scores = buffer(classes, _COLUMNS)
    answers = buffer(classes, _COLUMNS) if output_gain > 0 else scores
    peaks = buffer(2, _COLUMNS)
    no_biases = np.zeros(max(len(prototypes), classes), np.float32)
    output_gains = np.zeros(classes, np.float32)
    for c in range(classes):
        output_gains[c] = output_gain
    for first in range(start, stop, _COLUMNS):
        count = min(_COLUMNS, stop - first)
        for f in range(features):
            middle = centre[f]
            for i in range(count):
                inputs[f, i] = columns[f, np.uint64(first + i)] - middle
        combine(metric, inputs, mapped)
        squared_distances(mapped, prototypes, distances)
        softmax(distances, gains, no_biases, activations, peaks)
        combine(outputs, activations, scores)
        if output_gain > 0:
            softmax(scores, output_gains, no_biases, answers, peaks)
        for c in range(classes):
            for i in range(count):
                out[c, np.uint64(first + i)] = answers[c, i]
