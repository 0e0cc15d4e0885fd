"""Random fields and interpolation for the simulation."""

from functools import cache

import numpy as np
import torch
from scipy import fft, ndimage
from torch.nn import functional

Range = tuple[float, float]

_NOISE_SIDE = 160  # voxels


def draw_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Cut a random part from a stored field of unit variance, smooth over ``sigma`` voxels."""
    field = _noise_field(round(2 * np.log2(max(sigma, 0.25))))
    starts = rng.integers(_NOISE_SIDE - np.array(shape) + 1)
    part = field[tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))]
    return part[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])] * np.float32(rng.choice([-1, 1]))


@cache
def _noise_field(half_octaves: int) -> np.ndarray:
    white = np.random.default_rng(half_octaves + 8).standard_normal((_NOISE_SIDE,) * 3, np.float32)
    spectrum = ndimage.fourier_gaussian(fft.rfftn(white), 2 ** (half_octaves / 2), _NOISE_SIDE)
    field = fft.irfftn(spectrum)
    return ((field - field.mean()) / field.std()).astype(np.float32)


def draw_spline(shape: tuple[int, ...], knots: int, rng: np.random.Generator) -> np.ndarray:
    """Interpolate normal values at so many knots along each axis."""
    return stretch(rng.standard_normal((1, knots, knots, knots)), shape)[0]


def draw_log_uniform(bounds: Range, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))


def ramp(values: np.ndarray, width: float) -> np.ndarray:
    """Threshold softly at 0: rise from 0 to 1 over ``width``."""
    return np.clip(values * np.float32(1 / width) + np.float32(0.5), 0, 1)


def stretch(knots: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate (channels, *knots) linearly, with the first and last knots on the end voxels."""
    values = knots.astype(np.float32)
    for axis, length in enumerate(shape, 1):
        count = values.shape[axis]
        distances = np.subtract.outer(np.linspace(0, count - 1, length), np.arange(count))
        values = multiply_axis(np.maximum(1 - np.abs(distances), 0), values, axis)
    return values


def multiply_axis(matrix: np.ndarray, volume: np.ndarray, axis: int) -> np.ndarray:
    """Apply a matrix along one axis."""
    matrix = matrix.astype(np.float32)
    if axis == volume.ndim - 1:
        return (volume.reshape(-1, volume.shape[-1]) @ matrix.T).reshape(*volume.shape[:-1], -1)
    product = matrix @ volume.reshape(*volume.shape[: axis + 1], -1)
    return product.reshape(*volume.shape[:axis], len(matrix), *volume.shape[axis + 1 :])


def interpolate(volumes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Sample volumes (channels, ...) at fractional indices (3, ...); 0 beyond their edges."""
    pairs = zip(indices[::-1], volumes.shape[:0:-1], strict=True)
    grid = np.stack([(along + 0.5) * (2 / length) - 1 for along, length in pairs], axis=-1)
    inputs = (torch.from_numpy(np.asarray(part, np.float32))[None] for part in (volumes, grid))
    return functional.grid_sample(*inputs, align_corners=False)[0].numpy()
