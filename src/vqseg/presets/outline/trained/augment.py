"""Random changes to a labelled image, after which its labels still hold."""

import cv2
import numpy as np

from vqseg.imaging.filters import gaussian


def random_warp(
    rng: np.random.Generator,
    image: np.ndarray,
    labels: np.ndarray,
    scale: float,
    angle: float,
    stretch: float,
    elastic: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Zoom an image and its labels by ``scale``, turn them by ``angle``, and deform them at random.

    ``stretch`` is the spread of the log aspect ratio and the shear, and ``elastic`` that of a
    smooth displacement, as a fraction of the image. What was not in the image is black.
    """
    cosine, sine = np.cos(angle), np.sin(angle)
    aspect = np.exp(rng.normal(0, stretch / 2))
    matrix = scale * np.array([[cosine, -sine], [sine, cosine]])
    matrix = matrix @ [[aspect, rng.normal(0, stretch / 2)], [0, 1 / aspect]]
    size = np.array(image.shape[::-1])
    width, height = np.maximum(abs(matrix) @ size / (abs(cosine) + abs(sine)), 8).astype(int)
    knots = (np.indices((6, 6))[::-1].transpose(1, 2, 0) - 2.5) / 4 * [width, height]
    sources = knots @ np.linalg.inv(matrix).T + (size - 1) / 2
    sources += elastic * size.min() * rng.normal(size=sources.shape)
    # The outer knots lie beyond the image, where interpolation would flatten out.
    margin = np.array([width, height]) // 4
    places = cv2.resize(sources.astype(np.float32), [width, height] + 2 * margin)
    places = np.ascontiguousarray(places[margin[1] : -margin[1], margin[0] : -margin[0]])
    if scale < 0.7:  # against aliasing; unlike ``gaussian``, this keeps bytes as bytes
        image = cv2.GaussianBlur(image, (0, 0), 0.4 / scale)
    return (
        cv2.remap(image, places, None, cv2.INTER_LINEAR),
        cv2.remap(labels, places, None, cv2.INTER_NEAREST),
    )


def random_contrast(rng: np.random.Generator, image: np.ndarray, strength: float = 1) -> np.ndarray:
    """Give an 8-bit image another grey curve, gain field, sharpness and noise."""
    black = strength * rng.uniform(0, 0.12) * (rng.random() < 0.3)
    curve = (np.linspace(0, 1, 256) - black).clip(0) ** np.exp(strength * rng.normal(-0.05, 0.35))
    values = cv2.LUT(image, (255 * curve / curve[-1]).astype(np.float32))
    if rng.random() < 0.5:
        values *= 1 + 0.15 * strength * smooth_noise(rng, image.shape, max(image.shape) / 2)
    if rng.random() < 0.3 * strength:
        values += rng.uniform(-1, 1) * (blur_quickly(values, rng.uniform(0.7, 2)) - values)
    if rng.random() < 0.25 * strength:
        grain = random_grain(rng, image.shape)
        values += rng.uniform(0.2, 1.4) * np.sqrt(values.clip(0)) * grain
    return values.clip(0, 255)


def random_grain(
    rng: np.random.Generator, shape: tuple[int, ...], coarsest: float = 3
) -> np.ndarray:
    """Draw noise like speckle, in grains of up to ``coarsest`` pixels that are wider than deep."""
    return smooth_noise(rng, shape, rng.uniform(1.2, coarsest), rng.uniform(1, 2.5))


def smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], size: float, stretch: float = 1
) -> np.ndarray:
    """Draw 2-D noise of about unit variance, in grains of ``size`` pixels, wider by ``stretch``."""
    if size > 16:  # so smooth that a quarter of the pixels along each axis will do
        coarse = smooth_noise(rng, (shape[0] // 4 + 1, shape[1] // 4 + 1), size / 4, stretch)
        return cv2.resize(coarse, shape[::-1])
    step = np.array([max(size, 1), max(size, 1) * stretch])
    coarse = rng.standard_normal((shape / step).astype(int) + 3, np.float32)
    fine = cv2.resize(coarse, None, fx=step[1], fy=step[0], interpolation=cv2.INTER_CUBIC)
    top, left = rng.integers(0, np.subtract(fine.shape, shape))
    return 1.15 * fine[top : top + shape[0], left : left + shape[1]]


def blur_quickly(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur roughly like a Gaussian. In simulation, speed counts more than the exact kernel."""
    values = values.astype(np.float32)
    if sigma > 3:  # nearly as smooth, at a cost that does not grow
        return cv2.stackBlur(values, (2 * int(2.2 * sigma) + 1,) * 2)
    return gaussian(values, sigma, truncate=4, border="mirror")
