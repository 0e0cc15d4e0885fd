"""Local estimates of the signal under speckle, on 2-D and 3-D arrays. Results are float32."""

import math

import numpy as np

from vqseg.kernels.median import median
from vqseg.kernels.smoothing import box_mean


def median_filter(array: np.ndarray, size: int = 7) -> np.ndarray:
    return median(array, (size,) * array.ndim).astype(np.float32)


def mean_filter(array: np.ndarray, size: int = 7) -> np.ndarray:
    return box_mean(array, size)


def l2_mean_filter(array: np.ndarray, size: int = 7) -> np.ndarray:
    """(√π/2)·√mean(x²): the maximum-likelihood estimate of the mean under Rayleigh speckle."""
    return math.sqrt(math.pi) / 2 * np.sqrt(box_mean(np.square(array, dtype=np.float32), size))
