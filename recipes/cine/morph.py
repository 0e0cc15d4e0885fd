"""A loop between a real end-diastolic and end-systolic frame, for tests. Only its ends are real."""

import numpy as np

from recipes.cine.scene import compress, warp
from vqseg.imaging.morphology import signed_distance
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise


def morph_loop(
    images: list[np.ndarray], masks: list[np.ndarray], shares: np.ndarray, quality: int = 70
) -> tuple[np.ndarray, np.ndarray]:
    """Warp and dissolve the first image into the second, and return the frames and their masks.

    ``shares`` says how far each frame has gone, from 0 to 1. Each gets new noise and is compressed.
    """
    rng, shape = np.random.default_rng(0), images[0].shape
    rows, columns = np.indices(shape, np.float32)
    pixels, distances = columns + 1j * rows, [signed_distance(mask) for mask in masks]
    motion = _register(pixels, *distances)
    field = np.maximum(*images) > 0
    frames, truth = [], []
    for share in shares.tolist():
        image, distance = (
            (1 - share) * warp(np.float32(first), pixels - share * motion)
            + share * warp(np.float32(second), pixels + (1 - share) * motion)
            for first, second in (images, distances)
        )
        frames.append(compress((image + 4 * smooth_noise(rng, shape, 1, 1.5)) * field, quality))
        truth.append(distance < 0)
    return np.array(frames), np.array(truth)


def _register(pixels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Find the motion that matches two signed distances halfway, by the demons algorithm."""
    radius, motion = np.sqrt(np.count_nonzero(first < 0) / np.pi), np.zeros_like(pixels)
    for _ in range(40):
        one, other = warp(first, pixels - motion / 2), warp(second, pixels + motion / 2)
        down, across = np.gradient((one + other) / 2)
        step = (one - other) * (across + 1j * down) * np.exp(-np.square(one / radius))
        motion = motion + 0.5 * step
        motion = blur_quickly(motion.real, 0.12 * radius) + 1j * blur_quickly(
            motion.imag, 0.12 * radius
        )
    return motion
