"""Shapes in 2-D and 3-D boolean arrays. Only volumes pay for importing SciPy."""

import cv2
import numpy as np


def dilate(region: np.ndarray, radius: int) -> np.ndarray:
    """Grow by a box that reaches ``radius`` cells along each axis."""
    out = region.copy()
    for axis in range(region.ndim):
        lines, reached = out.swapaxes(0, axis), 0
        while reached < radius:
            step = min(reached + 1, radius - reached)
            before = lines.copy(order="K")
            lines[step:] |= before[:-step]
            lines[:-step] |= before[step:]
            reached += step
    return out


def components(region: np.ndarray) -> tuple[np.ndarray, int]:
    """The connected parts of a 2-D or 3-D region, numbered from 1, and how many there are."""
    if region.ndim == 2:
        count, numbers = cv2.connectedComponents(region.view(np.uint8))
        return numbers, count - 1
    from scipy import ndimage

    return ndimage.label(region, np.ones((3, 3, 3)))


def distance_to(region: np.ndarray) -> np.ndarray:
    """In cells; very large if the region is empty."""
    return np.minimum(cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 5), 1e4)
