"""From class scores to posteriors and labels: softmax and argmax over many voxels.

These are plain NumPy, so that a brain without labels never waits for Numba to load or compile.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.core.threads import in_blocks

_LEAST_EXPONENT = -60  # clear of slow subnormal numbers
_SOFTMAX_BLOCK, _ARGMAX_BLOCK = 1 << 13, 1 << 16  # voxels at a time, to stay in the cache


def linear_softmax(
    inputs: Sequence[np.ndarray], slopes: np.ndarray, intercepts: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """Compute ``outputs @ softmax(slopes @ vstack(inputs) + intercepts[:, None])``, in float32."""
    # Rows of ones let the two matrix products add the intercepts, and sum the exponentials.
    weights = np.column_stack([slopes, intercepts]).astype(np.float32)
    mixing = np.vstack([outputs, np.ones(len(slopes))], dtype=np.float32)
    out = np.empty((len(outputs), inputs[0].shape[1]), np.float32)

    def block(start: int, stop: int) -> None:
        ones = np.ones(stop - start, np.float32)
        columns = np.vstack([*(rows[:, start:stop] for rows in inputs), ones], dtype=np.float32)
        scores = weights @ columns
        scores -= scores.max(axis=0)
        np.maximum(scores, _LEAST_EXPONENT, out=scores)
        sums = mixing @ np.exp(scores, out=scores)
        np.divide(sums[:-1], sums[-1], out=out[:, start:stop])

    in_blocks(block, out.shape[1], _SOFTMAX_BLOCK)
    return out


def argmax_labels(scores: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Compute ``classes[scores.argmax(axis=0)]`` in the smallest type, ten times as fast."""
    values = np.array(classes, np.min_scalar_type(max(classes)))
    indices = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
    rows = scores.reshape(len(values), scores[0].size)
    labels = np.empty(rows.shape[1], values.dtype)

    def block(start: int, stop: int) -> None:
        best, winners = rows[0, start:stop].copy(), np.zeros(stop - start, indices.dtype)
        for index, row in zip(indices[1:], rows[1:, start:stop], strict=True):
            np.maximum(winners, index * (row > best), out=winners)  # as the indices rise
            np.maximum(best, row, out=best)
        labels[start:stop] = values.take(winners)

    in_blocks(block, len(labels), _ARGMAX_BLOCK)
    return labels.reshape(scores.shape[1:])
