"""Working memory for kernels."""

import numpy as np

from vqseg.kernels.compiler import kernel


@kernel
def buffer(rows: int, columns: int) -> np.ndarray:
    """Zeros in float32 that start on a cache line: a load across two lines takes twice as long."""
    memory = np.zeros(rows * columns + 16, np.float32)
    start = (64 - np.int64(memory.ctypes.data) % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)
