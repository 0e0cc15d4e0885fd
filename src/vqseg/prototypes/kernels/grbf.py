"""The GRBF network's forward pass, and the gradient of its cross-entropy."""

import numpy as np

from vqseg.prototypes.kernels.compiler import buffer, kernel
from vqseg.prototypes.kernels.products import combine, correlate, squared_distances
from vqseg.prototypes.kernels.softmax import softmax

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


@kernel
def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = np.zeros((matrix.shape[1], matrix.shape[0]), np.float32)
    for r in range(matrix.shape[0]):
        for c in range(matrix.shape[1]):
            out[c, r] = matrix[r, c]
    return out


@kernel
def gradient(
    inputs: np.ndarray,
    targets: np.ndarray,
    metric: np.ndarray,
    centres: np.ndarray,
    log_widths: np.ndarray,
    outputs: np.ndarray,
    d_metric: np.ndarray,
    d_centres: np.ndarray,
    d_log_widths: np.ndarray,
    d_outputs: np.ndarray,
) -> None:
    """Fill each ``d_name`` with the derivative by ``name``. ``inputs`` is (features, batch)."""
    features, batch = inputs.shape
    classes, count = outputs.shape
    mapped = buffer(features, batch)
    distances = buffer(count, batch)
    activations = buffer(count, batch)
    scores = buffer(classes, batch)
    d_scores = buffer(classes, batch)
    peaks = buffer(2, batch)
    gains = np.zeros(count, np.float32)
    ones = np.zeros(classes, np.float32)
    no_biases = np.zeros(max(count, classes), np.float32)
    for j in range(count):
        gains[j] = -0.5 * np.exp(-2 * log_widths[j])
    for c in range(classes):
        ones[c] = 1

    combine(metric, inputs, mapped)
    squared_distances(mapped, centres, distances)
    softmax(distances, gains, no_biases, activations, peaks)
    combine(outputs, activations, scores)
    softmax(scores, ones, no_biases, d_scores, peaks)

    expected = np.zeros(batch, np.float32)  # Σ_j a_j·∂/∂a_j, which is Σ_c y_c·∂/∂y_c
    for c in range(classes):
        for i in range(batch):
            d_scores[c, i] = (d_scores[c, i] - np.float32(targets[i] == c)) / np.float32(batch)
            expected[i] += scores[c, i] * d_scores[c, i]
    correlate(d_scores, activations, d_outputs)

    pulls = buffer(count, batch)  # 2·∂/∂distances
    combine(_transposed(outputs), d_scores, pulls)
    by_sample, by_centre = np.zeros(batch, np.float32), np.zeros(count, np.float32)
    for j in range(count):
        gain, stretch, pull = np.float32(2) * gains[j], np.float32(0), np.float32(0)
        for i in range(batch):
            value = gain * activations[j, i] * (pulls[j, i] - expected[i])
            pulls[j, i] = value
            by_sample[i] += value
            pull += value
            stretch += value * distances[j, i]
        by_centre[j], d_log_widths[j] = pull, -stretch

    correlate(pulls, mapped, d_centres)
    for j in range(count):
        for f in range(features):
            d_centres[j, f] = by_centre[j] * centres[j, f] - d_centres[j, f]
    d_mapped = buffer(features, batch)
    combine(_transposed(centres), pulls, d_mapped)
    for f in range(features):
        for i in range(batch):
            d_mapped[f, i] = by_sample[i] * mapped[f, i] - d_mapped[f, i]
    correlate(d_mapped, inputs, d_metric)


@kernel
def adam_step(
    values: np.ndarray,
    slopes: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    pace: np.ndarray,
    size: float,
) -> None:
    """Update the running ``mean`` and ``square`` of the slopes, and move ``values`` downhill."""
    for i in range(len(values)):
        mean[i] += 0.1 * (slopes[i] - mean[i])
        square[i] += 0.01 * (slopes[i] * slopes[i] - square[i])
        values[i] -= size * pace[i] * mean[i] / (np.sqrt(square[i]) + 1e-5)
