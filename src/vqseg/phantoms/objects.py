"""Random objects in random tissue: the variety that a few clinical data sets lack."""

import numpy as np
from scipy import ndimage

from vqseg.image import Image, Labels
from vqseg.kernels.resample import resample
from vqseg.kernels.smoothing import gaussian
from vqseg.phantoms.phantom import Phantom
from vqseg.phantoms.speckle import speckle

SHAPE = (224, 288)


def object_phantom(seed: int = 0) -> Phantom:
    """One to three objects (truth 1) in tissue (truth 0), in B-mode or as an envelope.

    Objects are round, lobed, long, bent, hollow or a whole layer; dark, bright or only rimmed;
    uniform or with a structure of their own. Some cast a shadow, and some have look-alikes nearby.
    """
    rng = np.random.default_rng(seed)
    radius = np.exp(rng.uniform(np.log(14), np.log(70)))
    mask = _shape(rng, radius, rng.uniform(0.35, 0.65, 2) * SHAPE)
    for _ in range(rng.choice(3, p=[0.86, 0.1, 0.04])):
        mask |= _blob(rng, radius * rng.uniform(0.3, 1), rng.uniform(0.15, 0.85, 2) * SHAPE)

    clutter = rng.choice([0, 1], p=[0.22, 0.78]) * rng.uniform(0.3, 1.2)
    contrast = rng.choice([-1, 1, 0.15], p=[0.55, 0.27, 0.18]) * (
        1.8 * 5 ** rng.random() + clutter * rng.uniform(1, 13)
    )
    tissue = clutter * _tissue(rng, radius)
    for _ in range(rng.poisson(2 * clutter)):
        other = _blob(rng, radius * rng.uniform(0.3, 1.3), rng.random(2) * SHAPE)
        tissue += gaussian(other, 1.5) * contrast * rng.uniform(-0.7, 1)
    own = (
        tissue[mask].mean() + contrast + clutter * rng.uniform(0, 0.9) * _tissue(rng, 0.6 * radius)
    )
    if clutter and rng.random() < 0.25:  # a core of another echo, as in a kidney
        depth = ndimage.distance_transform_edt(mask)
        core = depth / depth.max() + 0.15 * smooth_noise(rng, SHAPE, 0.4 * radius) > rng.uniform(
            0.4, 0.7
        )
        own += gaussian(core, 2) * rng.normal(0, 8)
    share = gaussian(mask, 0.5 + clutter * radius * rng.uniform(0, 0.07))
    decibels = share * own + (1 - share) * tissue
    if abs(contrast) < 3.5 * (clutter > 0) or rng.random() < 0.3 * clutter:
        decibels += _rim(rng, mask, radius)
    if rng.random() < 0.45 * clutter:  # a shadow, or enhancement, behind the object
        crossed = np.cumsum(mask, axis=0) / max(mask.sum(axis=0).max(), 1)
        decibels += gaussian(crossed, 3) * rng.uniform(-14, 8)

    grain = rng.uniform(0.5, 2)
    envelope = speckle(10 ** (decibels / 20), rng, (grain, grain * rng.uniform(1, 2.2)))
    if rng.random() < 0.25:
        grey = envelope * 255 / np.percentile(envelope, 99.8)
    else:
        level = gaussian(20 * np.log10(envelope + 1e-6), rng.uniform(0.1, 1.5))
        grey = rng.uniform(50, 140) + (level - np.median(level)) * 255 / rng.uniform(40, 70)
    return Phantom(Image.from_array(grey.clip(0, 255).astype(np.uint8)), Labels.from_array(mask))


def smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], size: float, stretch: float = 1
) -> np.ndarray:
    """Smooth noise of unit variance, with grains of ``size`` pixels, wider by ``stretch``."""
    step = np.array([2, 2 / stretch]) / max(size, 2)
    coarse = gaussian(rng.standard_normal((shape * step).astype(int) + 8), 0.9)
    return resample(coarse / coarse.std(), (3, 3), step.tolist(), shape)


def _tissue(rng: np.random.Generator, radius: float) -> np.ndarray:
    """Echo in dB: patches, fibres and bright sheets."""
    patches = rng.uniform(1, 4) * smooth_noise(
        rng, SHAPE, radius * rng.uniform(0.5, 2), rng.uniform(1, 3)
    )
    fibres = rng.uniform(0.5, 4) * smooth_noise(
        rng, SHAPE, radius * rng.uniform(0.08, 0.3), rng.uniform(1, 5)
    )
    layers = smooth_noise(rng, SHAPE, radius * rng.uniform(0.7, 2), rng.uniform(2, 6))
    sheets = np.exp(-((layers / 0.1) ** 2)) * (1 + smooth_noise(rng, SHAPE, radius)).clip(0, 1.5)
    return patches + fibres + rng.uniform(0, 8) * sheets + rng.uniform(0, 3) * np.tanh(8 * layers)


def _rim(rng: np.random.Generator, mask: np.ndarray, radius: float) -> np.ndarray:
    """A capsule or a halo in dB, which fades where the beam runs along it."""
    distance = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask)
    width = max(radius * rng.uniform(0.025, 0.09), 1)
    facing = np.gradient(gaussian(distance, 3), axis=0) ** 2
    strength = (1 - rng.uniform(0, 1) * (1 - facing)) * (
        1 + 0.35 * smooth_noise(rng, SHAPE, 0.7 * radius)
    )
    peak = rng.choice([1, -0.7], p=[0.85, 0.15]) * rng.uniform(7, 22)
    return peak * strength * np.exp(-((distance / width - rng.uniform(-1, 0.7)) ** 2))


def _shape(rng: np.random.Generator, radius: float, centre: np.ndarray) -> np.ndarray:
    kind = rng.choice(["blob", "hollow", "layer", "cut"], p=[0.76, 0.08, 0.07, 0.09])
    if kind == "layer":
        rows, columns = np.indices(SHAPE) - centre[:, np.newaxis, np.newaxis]
        height = rows + rng.normal(0, 0.2) * columns + 5 * smooth_noise(rng, SHAPE, 120)
        return (height > -0.6 * radius) & (height < rng.choice([0.6 * radius, np.inf]))
    if kind == "cut":
        centre[rng.integers(2)] = radius * rng.uniform(0.2, 0.8)
    mask = _blob(rng, radius, centre)
    if kind == "hollow":
        rest = mask & ~_blob(
            rng, radius * rng.uniform(0.45, 0.7), centre + rng.normal(0, 0.35 * radius, 2)
        )
        return rest if rest.sum() > 0.3 * mask.sum() else mask
    return mask


def _blob(rng: np.random.Generator, radius: float, centre: np.ndarray) -> np.ndarray:
    rows, columns = (np.indices(SHAPE) - centre[:, np.newaxis, np.newaxis]) / radius
    place = (columns + 1j * rows).astype(np.complex64) * np.complex64(
        np.exp(1j * rng.normal(0, 0.7))
    )
    stretch = np.sqrt(1 + rng.exponential(rng.choice([0.6, 3], p=[0.75, 0.25])))
    along = place.real / stretch
    across = place.imag * stretch + rng.choice([0, 1], p=[0.7, 0.3]) * rng.normal(0, 0.8) * along**2
    angle, power = np.arctan2(across, along), rng.choice([2, 2, 2, 1.4, 4])
    roughness, reach = rng.choice([0, 0.1, 0.2, 0.3]), 1.0
    for order in range(2, 10):
        reach = reach + roughness * rng.normal() / order * np.cos(order * angle + rng.uniform(0, 7))
    return (abs(along) ** power + abs(across) ** power) ** (1 / power) < np.maximum(reach, 0.3)
