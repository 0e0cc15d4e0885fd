"""The blocks of pixels that the L2 LVQ paper feeds its network."""

import numpy as np

from vqseg.core.grid import Grid

WINDOW = 7


def window_shape(grid: Grid) -> tuple[int, ...]:
    """Choose 7×7 in 2-D; in a volume, 7 along the finest axis and as many millimetres across."""
    if grid.ndim == 2:
        return (WINDOW, WINDOW)
    reach = WINDOW // 2 * min(grid.steps)
    return tuple(2 * int(reach / step + 0.5) + 1 for step in grid.steps)


def windows_at(
    channels: np.ndarray, flat_indices: np.ndarray, window: tuple[int, ...]
) -> np.ndarray:
    """Gather each voxel's window in every channel as a row, reflecting at the image's borders."""
    padded = np.pad(channels, [(0, 0), *[(size // 2,) * 2 for size in window]], mode="symmetric")
    blocks = np.lib.stride_tricks.sliding_window_view(padded, (len(channels), *window))[0]
    centres = np.unravel_index(flat_indices, channels.shape[1:])
    return blocks[centres].reshape(len(flat_indices), -1).astype(np.float32)
