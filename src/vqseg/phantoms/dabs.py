"""Dabs of paint, as a person puts them on a few slices of a volume."""

import numpy as np
from scipy import ndimage


def dabs(truth: np.ndarray, seed: int = 0, slices: int = 3, each: int = 6) -> np.ndarray:
    """``each`` small dabs for each class of ``truth``, on some axial slices, away from borders."""
    rng = np.random.default_rng(seed)
    painted = np.zeros_like(truth)
    occupied = np.flatnonzero(truth.any(axis=(0, 1)))
    for index in np.quantile(occupied, np.linspace(0.35, 0.7, slices)).astype(int):
        plane = truth[:, :, index]
        for value in np.unique(plane[plane != 0]):
            core = ndimage.binary_erosion(plane == value)
            if core.any():
                centres = np.zeros_like(core)
                centres.flat[rng.choice(np.flatnonzero(core), each)] = True
                painted[:, :, index][ndimage.binary_dilation(centres, iterations=2) & core] = value
    return painted
