"""Simulated volumes with one object each, from which the network learns to correct a surface."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from recipes.brain.heads import Head
from recipes.brain.patch import Patch
from recipes.brain.placing import draw_rotation
from recipes.outline.anatomies import draw_log_uniform
from recipes.outline.slices import STRUCTURES, scan_patch, simulate_patch
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import bounding_box, components, largest_component, signed_distance
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.appearance import blend_channels, fit_discriminant
from vqseg.presets.outline.window import LogitMap, Window

_SHAPE = (84, 84, 84)
_SMALLEST = 400  # voxels of an object


class Solid(NamedTuple):
    """A volume in bytes, the signed distance to its object's surface, and that object's bounds."""

    grey: np.ndarray
    distance: np.ndarray
    bounds: Window


def simulate_solids(heads: Sequence[Head], count: int, rng: np.random.Generator) -> list[Solid]:
    """Simulate the lesions and structures of so many heads, and some masses of any shape."""
    solids: list[Solid] = []
    for number in range(count):
        patch = simulate_patch(heads[number % len(heads)], None, rng)
        images = np.array(scan_patch(patch, rng))
        solids += [_crop(rng, images, mask) for mask in _choose_objects(patch, rng)]
    return solids + [simulate_mass(rng) for _ in range(count // 2)]


def _choose_objects(patch: Patch, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Give a patch's lesion or, if it has none, some of its structures."""
    lesion = largest_component(patch.abnormal > 0.5)
    if lesion.sum() > _SMALLEST:
        yield lesion
        return
    counts = np.array(list(STRUCTURES.values()))
    for index in rng.choice(len(counts), 4, replace=False, p=counts / counts.sum()):
        parts = components(patch.fraction(list(STRUCTURES)[index]) > 0.5)[0]
        mask = parts == np.bincount(parts.ravel(), minlength=2)[1:].argmax() + 1
        is_cut_off = mask.sum() > 1.02 * mask[1:-1, 1:-1, 1:-1].sum()
        if mask.sum() > _SMALLEST and not is_cut_off:
            yield mask


def simulate_mass(rng: np.random.Generator) -> Solid:
    """Draw a round, lobed, bent or long object among clutter, in speckle or in additive noise."""
    radius = rng.uniform(10, 26)
    offsets = np.indices(_SHAPE, np.float32).T - np.float32(_SHAPE[0] / 2)
    places = (offsets @ np.float32(draw_rotation(rng, 90)) / radius).T
    places[0] += rng.normal(0, 0.4) * (rng.random() < 0.4) * (places[1] ** 2 - 0.3)
    stretch = np.exp(rng.normal(0, 0.3, (3, 1, 1, 1))).astype(np.float32)
    reach = np.linalg.norm(places / stretch, axis=0)
    reach += 0.25 * rng.random() ** 2 * _draw_noise(rng, radius * rng.uniform(0.3, 1))
    mask = largest_component(reach < 1)
    clutter = rng.uniform(0, 3) * (rng.random() < 0.6)
    neighbours = np.tanh(5 * (_draw_noise(rng, 1.5 * radius) - 0.7))
    decibels = clutter * (neighbours + 0.5 * _draw_noise(rng, rng.uniform(4, 15)))
    own = rng.choice([-1, 1]) * (draw_log_uniform(rng, 2, 12) + clutter)
    own += 0.5 * clutter * _draw_noise(rng, radius * rng.uniform(0.3, 1))
    decibels += gaussian(np.float32(mask), rng.uniform(0.4, 1.5)) * (own - decibels)
    if rng.random() < 0.25:
        image = decibels + 40 + rng.uniform(0.3, 2) * _draw_noise(rng, rng.uniform(1, 2))
    else:
        image = speckle(10 ** (decibels / 20), rng, rng.uniform(0.6, 2.2, 3))
        image = image if rng.random() < 0.5 else (30 + 20 * np.log10(image + 1e-3)).clip(0)
    return _crop(rng, image[np.newaxis], mask)


def _draw_noise(rng: np.random.Generator, size: float) -> np.ndarray:
    """Draw noise of unit variance, in grains of about ``size`` voxels."""
    coarse = rng.standard_normal([int(_SHAPE[0] / size) + 2] * 3, np.float32)
    noise = gaussian(ndimage.zoom(coarse, np.divide(_SHAPE, coarse.shape), order=1), size / 4)
    return noise / noise.std()


def _crop(rng: np.random.Generator, images: np.ndarray, mask: np.ndarray) -> Solid:
    """Cut out an object with its surroundings, in one channel or the blend that shows it best."""
    size = Window.around(np.argwhere(mask)).size.max()
    margins = rng.integers(3, 9, 3) if rng.random() < 0.15 else 4 + int(size / 2)
    part = bounding_box(mask, margins)
    distance, images = signed_distance(mask[part]), images[:, *part]
    image = images[0]
    if len(images) > 1 and rng.random() < 0.4:
        found = LogitMap(Window.whole(distance.shape), -distance)
        image = blend_channels(images, fit_discriminant(images, np.ones(3), found).weights)
    if rng.random() < 0.25:  # thick slices
        image = gaussian(image, np.eye(3)[rng.integers(3)] * rng.uniform(0.6, 1.6))
    if rng.random() < 0.45:  # coarse voxels, with their noise
        noise = rng.standard_normal(image.shape, np.float32) * image.std() * rng.uniform(0, 0.9)
        image = gaussian(image + noise, rng.uniform(0.5, 1.1))
    low, high = np.quantile(image, [0, 0.999])
    grey = np.uint8((255 * (image - low) / (high - low + 1e-9)).clip(0, 255))
    return Solid(grey, np.float16(distance), Window.around(np.argwhere(distance < 0)))
