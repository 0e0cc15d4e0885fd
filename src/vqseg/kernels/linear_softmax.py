"""Posterior means under scores that are linear in the inputs."""

from collections.abc import Sequence

import numpy as np

from vqseg.kernels.buffers import buffer
from vqseg.kernels.compiler import kernel
from vqseg.kernels.products import combine
from vqseg.kernels.softmax import softmax
from vqseg.kernels.threads import in_blocks

_COLUMNS = 256  # samples at a time: the buffers stay in the first cache


def linear_softmax(
    inputs: Sequence[np.ndarray], slopes: np.ndarray, intercepts: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """``outputs @ softmax(slopes @ vstack(inputs) + intercepts[:, None])``, in float32."""
    slopes, intercepts, outputs = (
        np.array(part, np.float32, order="C") for part in (slopes, intercepts, outputs)
    )
    out = np.empty((len(outputs), inputs[0].shape[1]), np.float32)

    def block(start: int, stop: int) -> None:
        columns = np.concatenate([rows[:, start:stop] for rows in inputs], dtype=np.float32)
        _forward(np.ascontiguousarray(columns), slopes, intercepts, outputs, out, start)

    in_blocks(block, out.shape[1], 32768)
    return out


@kernel
def _forward(
    columns: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    outputs: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    inputs = buffer(len(columns), _COLUMNS)
    scores = buffer(len(slopes), _COLUMNS)
    posteriors = buffer(len(slopes), _COLUMNS)
    answers = buffer(len(outputs), _COLUMNS)
    peaks = buffer(2, _COLUMNS)
    gains = np.zeros(len(slopes), np.float32)
    for j in range(len(slopes)):
        gains[j] = 1
    for first in range(0, columns.shape[1], _COLUMNS):
        count = min(_COLUMNS, columns.shape[1] - first)
        for r in range(len(columns)):
            for i in range(count):
                inputs[r, i] = columns[r, np.uint64(first + i)]
        combine(slopes, inputs, scores)
        softmax(scores, gains, intercepts, posteriors, peaks)
        combine(outputs, posteriors, answers)
        for r in range(len(outputs)):
            for i in range(count):
                out[r, np.uint64(at + first + i)] = answers[r, i]
