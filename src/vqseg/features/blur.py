"""A Gaussian blur by OpenCV, for work that should not have to load the compiled kernels."""

from collections.abc import Sequence

import cv2
import numpy as np


def gaussian(array: np.ndarray, sigma: Sequence[float] | np.ndarray) -> np.ndarray:
    """Smooth a picture or a volume, with σ in voxels for each axis. Borders are reflected."""
    *across, down, along = (cv2.getGaussianKernel(2 * int(3 * s + 0.5) + 1, s) for s in sigma)
    planes = np.array(array, np.float32, order="C", ndmin=3)
    for plane in planes:
        cv2.sepFilter2D(plane, -1, along, down, plane, borderType=cv2.BORDER_REFLECT)
    if across:
        rows = planes.reshape(len(planes), -1)
        planes = cv2.filter2D(rows, -1, across[0], borderType=cv2.BORDER_REFLECT)
    return planes.reshape(array.shape)
