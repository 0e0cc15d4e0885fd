"""What scanners do to an image. Each transform takes a volume and returns a new one."""

from dataclasses import dataclass

import numpy as np

from recipes.brain.fields import Range, draw_noise, draw_spline, multiply_axis, stretch

_SLICE_AXES = (0.15, 0.15, 0.7)  # how often slices are sagittal, coronal and axial


def draw_slice_axis(rng: np.random.Generator) -> int:
    return int(rng.choice(3, p=_SLICE_AXES))


def sharpen(volume: np.ndarray, amount: float) -> np.ndarray:
    """Undo the blur of interpolation, or with a negative ``amount`` add to it."""
    for axis, length in enumerate(volume.shape):
        matrix = -amount * (np.eye(length, k=1) + np.eye(length, k=-1))
        volume = multiply_axis(matrix + np.diag(1 - matrix.sum(axis=1)), volume, axis)
    return volume


@dataclass(frozen=True)
class Sharpness:
    amount: Range = (0.03, 0.2)

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sharpen(image, rng.uniform(*self.amount))


@dataclass(frozen=True)
class BiasField:
    """Multiply by a smooth field, whose logarithm has this deviation at so many knots a side."""

    strength: Range = (0, 0.11)
    knots: int = 2

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        field = draw_spline(image.shape, self.knots, rng)
        return image * np.exp(rng.uniform(*self.strength) * field)


@dataclass(frozen=True)
class RadialBias:
    """Brighten or darken the middle of a whole brain, as high fields and array coils do."""

    strength: float = 0.13

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for axis, exponent in enumerate(self.strength * (rng.normal() + rng.normal(0, 0.7, 3))):
            places = np.linspace(-1, 1, image.shape[axis], dtype=np.float32) + rng.normal(0, 0.15)
            gains = np.exp(np.float32(exponent) * places**2)
            image = image * gains.reshape(-1, *[1] * (2 - axis))
        return image


@dataclass(frozen=True)
class CoilShading:
    """Brighten what lies near a few surface coils, just outside a volume that a brain fills."""

    count: int = 3
    gain: Range = (0.1, 0.9)
    reach: Range = (0.25, 0.6)  # in half-widths of the volume

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        places = np.array(np.meshgrid(*[np.linspace(-1, 1, 16)] * 3, indexing="ij")).T
        gains = np.ones(places.shape[:-1])
        for coil in rng.standard_normal((self.count, 3)):
            distances = np.linalg.norm(places - coil / np.linalg.norm(coil), axis=-1)
            gains += rng.uniform(*self.gain) * np.exp(
                -((distances / rng.uniform(*self.reach)) ** 2)
            )
        return image * stretch(gains[None], image.shape)[0]


@dataclass(frozen=True)
class Texture:
    """Multiply by a field that is smooth over ``sigma`` voxels, as tissue itself varies."""

    strength: Range = (0, 0.04)
    sigma: Range = (1, 6)

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        field = draw_noise(image.shape, rng.uniform(*self.sigma), rng)
        return image * (1 + rng.uniform(*self.strength) * field)


@dataclass(frozen=True)
class Noise:
    """Add Gaussian noise wherever the image is not blank. Low levels are the commonest."""

    most: float = 0.08
    sigma: Range = (0.2, 0.6)

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = draw_noise(image.shape, rng.uniform(*self.sigma), rng)
        return image + self.most * rng.random() ** 2 * noise * (image > 0.01)


@dataclass(frozen=True)
class ThickSlices:
    """Scan in slices so many voxels ``apart``, perhaps with gaps, and interpolate between them."""

    apart: Range = (1.2, 3.5)
    half_width: Range = (0.35, 0.55)  # of the distance between slices
    flicker: float = 0.015

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        axis = draw_slice_axis(rng)
        apart, voxels = min(rng.uniform(*self.apart, 2)), np.arange(image.shape[axis])
        centres = np.arange(-rng.uniform(0, apart), len(voxels) + apart, apart)
        distances = np.abs(np.clip(centres, 0, voxels[-1])[:, None] - voxels)
        profiles = np.clip(apart * rng.uniform(*self.half_width) + 0.5 - distances, 0, 1)
        profiles /= profiles.sum(axis=1, keepdims=True)
        profiles *= rng.lognormal(0, self.flicker, (len(centres), 1))
        between = np.maximum(1 - np.abs(voxels[:, None] - centres) / apart, 0)
        return multiply_axis(between @ profiles, image, axis)


@dataclass(frozen=True)
class Gamma:
    spread: float = 0.15

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.abs(image) ** np.float32(rng.lognormal(0, self.spread))


def apply_in_turn(transforms, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply each of (probability, transform) with its probability."""
    for probability, transform in transforms:
        if rng.random() < probability:
            image = transform(image, rng)
    return image
