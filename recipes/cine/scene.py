"""What the simulated loops share: their grid, their motion, and the scanner that shows them.

Points are complex numbers, column + i × row.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.presets.outline.trained.augment import smooth_noise

SIDE = 128
SHAPE = (SIDE, SIDE)
ROWS, COLUMNS = np.indices(SHAPE, np.float32)
PIXELS = (COLUMNS + 1j * ROWS).astype(np.complex64)


@dataclass(frozen=True)
class Frame:
    """An image in bytes, and for each pixel the point of the scene at rest that it shows."""

    image: np.ndarray
    sources: np.ndarray


def warp(values: np.ndarray, points: np.ndarray, border: int = cv2.BORDER_REFLECT) -> np.ndarray:
    """Interpolate real or complex ``values`` at ``points``."""
    if values.dtype == np.complex64:
        return warp(values[..., np.newaxis].view(np.float32), points, border).view(np.complex64)[
            ..., 0
        ]
    pairs = np.ascontiguousarray(points, np.complex64)[..., np.newaxis].view(np.float32)
    return cv2.remap(values, pairs, None, cv2.INTER_LINEAR, None, border)


def noise(rng: np.random.Generator, size: float, stretch: float = 1) -> np.ndarray:
    return smooth_noise(rng, SHAPE, size, stretch)


def vector_noise(rng: np.random.Generator, size: float) -> np.ndarray:
    return noise(rng, size) + 1j * noise(rng, size)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values)


def crop_tissue(rng: np.random.Generator, scans: list[np.ndarray]) -> np.ndarray:
    """Cut a random part out of one of some real scans."""
    scan = scans[rng.integers(len(scans))]
    size = (rng.uniform(0.4, 0.8) * np.array(scan.shape)).astype(int)
    top, left = rng.integers(0, scan.shape - size)
    part = scan[top : top + size[0], left : left + size[1]]
    return cv2.resize(part, SHAPE, interpolation=cv2.INTER_AREA).astype(np.float32)


class ChangingNoise:
    """Smooth noise that is renewed as its parameter goes from 0 to 1, as a slice's content is."""

    def __init__(self, rng: np.random.Generator, size: float, stretch: float = 1) -> None:
        self._patterns = noise(rng, size, stretch), noise(rng, size, stretch)

    def at(self, change: float) -> np.ndarray:
        angle = change * np.pi / 2
        return float(np.cos(angle)) * self._patterns[0] + float(np.sin(angle)) * self._patterns[1]


def compress(image: np.ndarray, quality: int) -> np.ndarray:
    """Round to bytes and, below a ``quality`` of 100, pass through JPEG."""
    image = image.clip(0, 255).astype(np.uint8)
    if quality >= 100:
        return image
    packed = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)
