"""The blank background that stripping, defacing and resampling leave in a scan."""

import numpy as np


def background_of(volume: np.ndarray) -> float | None:
    """Find the value that at least half of the corners share, if there is one."""
    corners = volume[np.ix_(*[[0, -1]] * volume.ndim)]
    values, counts = np.unique(corners, return_counts=True)
    return values[counts.argmax()] if 2 * counts.max() >= corners.size else None


def blank_value(volume: np.ndarray) -> float:
    """Give the value for no signal: the background's, which z-scoring moves, or else 0."""
    background = background_of(volume)
    return 0 if background is None or not np.isfinite(background) else background


def reaching_the_edge(blank: np.ndarray) -> np.ndarray:
    """Keep the solid parts of ``blank`` that reach the array's edge, as beyond a field of view."""
    from scipy import ndimage

    from vqseg.imaging.morphology import fill_holes  # which loads OpenCV

    cores = ndimage.binary_erosion(blank, border_value=1)
    return ndimage.binary_dilation(~fill_holes(~cores), iterations=2, mask=blank)
