"""Other contrasts for a head, and what scanners and people do to a picture."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from recipes.brain.heads import EYE, REGIONS, RIM, VESSEL, WHITE_LEVEL, Head
from vqseg.presets.brain.structure_names import PAIRED

# The ranges of CSF, grey matter and lesions, with white matter at 1.
_CONTRASTS = {
    "t1": ((0.05, 0.5), (0.5, 0.88), (0.2, 0.85)),
    "t2": ((2.0, 4.5), (1.2, 1.7), (1.4, 2.6)),
    "pd": ((0.9, 1.7), (1.12, 1.35), (1.25, 1.6)),
    "flair": ((0.05, 0.6), (1.06, 1.4), (1.2, 1.9)),
}
_BYTES = np.arange(256)
_IRON = {13: 0.4, 12: 0.2, 10: 0.1, 28: 0.15, 11: 0.08}  # the most signal that it takes on T2


@dataclass(frozen=True, eq=False)
class Contrast:
    """A signal for each of a head's codes, and that of lesions. White matter is 1."""

    table: np.ndarray
    lesion: float
    gap: float  # between grey and white matter


def random_contrast(head: Head, kind: str, rng: np.random.Generator) -> Contrast:
    """``kind`` is t1, t2, pd, flair, or "own" for the head's own signals."""
    fluid, grey, lesion = (rng.uniform(*each) for each in _CONTRASTS.get(kind, _CONTRASTS["t1"]))
    table = np.tile(np.float32(_BYTES / WHITE_LEVEL), (REGIONS, 1))
    low, middle, high = head.anchors
    if kind == "own":
        return Contrast(table.ravel(), 0.3 + 0.7 * lesion, 1 - middle / high)
    if kind == "t1":
        fluid = min(fluid, grey - 0.25)
        lesion = fluid + (1 - fluid) * lesion
    elif kind == "flair":
        lesion = max(lesion, grey + 0.08)
    knots = [0, low, (low + middle) / 2, middle, high, 1.25 * high]
    halfway = fluid + (grey - fluid) * rng.uniform(0.4, 0.95 if kind == "flair" else 0.6)
    darkest = fluid * (1 if fluid > 1 else 0.4)
    table[:] = np.interp(_BYTES, knots, [darkest, fluid, halfway, grey, 1, 1 + (1 - grey) * 0.25])
    iron = rng.uniform(0, 1) * (kind != "t1") / (2 if kind == "pd" else 1)
    for pair in PAIRED:
        if pair[0] not in (2, 3):
            shift = rng.normal(0, 0.12 * abs(1 - grey))
            table[list(pair)] *= 1 + shift - iron * _IRON.get(pair[0], 0)

    steps = np.array([0, 0.15, 0.4, 0.7, 1.1, 1.7, 2.55])
    others = steps * rng.lognormal(0, 0.3, len(steps)) * rng.lognormal(0, 0.3)
    if kind != "t1" and rng.random() < 0.5:  # fat is suppressed
        others = np.minimum(others, rng.uniform(0.3, 1.0, len(steps)))
    table[0] = np.interp(_BYTES, steps * WHITE_LEVEL, others)
    share = np.interp(_BYTES, [0.3 * low, low, middle], [0.3, 1, 0.5]) * min(rng.uniform(0, 2), 1)
    table[RIM] = table[0] + share * (table[24] - table[0])
    table[EYE] = table[24]
    table[VESSEL] = table[0] * rng.choice([0.2, 1, 3], p=[0.45, 0.4, 0.15])
    if kind == "t1" and rng.random() < 0.08:  # a ratio of two pictures is noise where there is air
        table[0, :10] = rng.uniform(0.2, 1.0, 10)
    return Contrast(table.ravel(), lesion, abs(1 - grey))


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], knots: int) -> np.ndarray:
    """(channels, *cells): normal values at so many knots along each axis, interpolated."""
    return stretched(rng.standard_normal((shape[0], *[knots] * (len(shape) - 1))), shape[1:])


def stretched(knots: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(channels, *shape), with the first and last knots on the first and last cells."""
    mode = "trilinear" if len(shape) == 3 else "bilinear"
    values = torch.from_numpy(knots.astype(np.float32))[None]
    return functional.interpolate(values, shape, mode=mode, align_corners=True)[0].numpy()


def sampled(volumes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Volumes (channels, ...) at fractional indices (3, ...); 0 beyond their edges."""
    pairs = zip(indices[::-1], volumes.shape[:0:-1], strict=True)
    grid = np.stack([(along + 0.5) * (2 / length) - 1 for along, length in pairs], axis=-1)
    inputs = (torch.from_numpy(np.asarray(each, np.float32))[None] for each in (volumes, grid))
    return functional.grid_sample(*inputs, align_corners=False)[0].numpy()


def along(matrix: np.ndarray, volume: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(np.tensordot(matrix.astype(np.float32), volume, (1, axis)), 0, axis)


def sharpened(volume: np.ndarray, amount: float) -> np.ndarray:
    """Undo the blur of interpolation, or with a negative ``amount`` add to it."""
    for axis, length in enumerate(volume.shape):
        matrix = -amount * (np.eye(length, k=1) + np.eye(length, k=-1))
        volume = along(matrix + np.diag(1 - matrix.sum(axis=1)), volume, axis)
    return volume


def in_slices(volume: np.ndarray, axis: int, apart: float, rng: np.random.Generator) -> np.ndarray:
    """Scan in slices so many cells apart, perhaps with gaps, and interpolate between them."""
    cells = np.arange(volume.shape[axis])
    centres = np.arange(-rng.uniform(0, apart), len(cells) + apart, apart)
    distances = np.abs(np.clip(centres, 0, cells[-1])[:, None] - cells)
    profiles = np.clip(apart * rng.uniform(0.35, 0.55) + 0.5 - distances, 0, 1)
    profiles *= rng.lognormal(0, 0.015, (len(centres), 1)) / profiles.sum(axis=1, keepdims=True)
    return along(
        np.maximum(1 - np.abs(cells[:, None] - centres) / apart, 0) @ profiles, volume, axis
    )
