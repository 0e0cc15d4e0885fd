"""From class scores to labels."""

from collections.abc import Sequence

import numpy as np

from vqseg.kernels.compiler import kernel, read_only
from vqseg.kernels.threads import in_blocks

_BLOCK = 1 << 16


def likeliest(scores: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """``classes[scores.argmax(axis=0)]`` in the smallest type, many times faster than NumPy."""
    values = np.array(classes, np.min_scalar_type(max(classes)))
    rows = np.ascontiguousarray(scores, np.float32).reshape(len(values), scores[0].size)
    labels = np.empty(rows.shape[1], values.dtype)
    in_blocks(_choose, len(labels), _BLOCK, read_only(rows), values, labels)
    return labels.reshape(scores.shape[1:])


@kernel
def _choose(
    start: int, stop: int, rows: np.ndarray, values: np.ndarray, labels: np.ndarray
) -> None:
    best, out = np.empty(stop - start, np.float32), labels[start:stop]
    for c in range(len(values)):
        row, value = rows[c, start:stop], values[c]
        for i in range(len(out)):
            wins = (c == 0) | (row[i] > best[i])
            out[i] = value if wins else out[i]
            best[i] = row[i] if wins else best[i]
