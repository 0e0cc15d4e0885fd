"""Measure a trained network's activations, so that it can run in bytes."""

from collections.abc import Mapping

import numpy as np

from vqseg.networks.inference import Encoder
from vqseg.networks.training.trainer import Examples
from vqseg.networks.unet import Layout

_BATCHES = 40
_HELD = 0.995  # the share of the examples whose outputs fit in a layer's bytes


def with_peaks(
    layout: Layout, arrays: Mapping[str, np.ndarray], examples: Examples
) -> dict[str, np.ndarray]:
    """Add each layer's highest output on some examples to a network's arrays."""
    encoder, peaks = Encoder(layout, arrays), []
    for _ in range(_BATCHES):
        batch = [dict(zip(layout.inputs, own, strict=True)) for own in examples.batch()[0]]
        examples.answered(np.array([encoder.probabilities(inputs) for inputs in batch]))
        peaks += map(encoder.peaks, batch)
    return {**arrays, "peaks": np.quantile(peaks, _HELD, axis=0).astype(np.float32)}
