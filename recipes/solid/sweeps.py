"""Volumes made of real ultrasound images, which lend them their tissue, margins and shadows."""

from collections.abc import Iterator

import cv2
import numpy as np

from recipes.brain.fields import draw_noise
from recipes.outline.objects import LabelledImage
from recipes.solid.bodies import OFFSETS, SHAPE
from recipes.solid.solids import SMALLEST, Solid, crop_solid
from vqseg.imaging.morphology import dilate, distance_to, seeded_components


def sweep_image(image: LabelledImage, rng: np.random.Generator) -> Iterator[Solid]:
    """Turn an image about the beam through its object, or move it sideways, and bend the result."""
    grey, objects = image
    mask = objects[rng.integers(len(objects))]
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    scale = min(rng.uniform(26, 56) / max(width, height), 1.2)
    grey, shares = (
        cv2.resize(np.float32(own), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for own in (grey, mask)
    )
    depth = distance_to(np.pad(shares, 1) < 0.5)[1:-1, 1:-1]
    top, left = np.unravel_index(depth.argmax(), grey.shape)
    down, across, along = (own + _draw_bend(rng) for own in OFFSETS)
    if rng.random() < 0.8:
        across = int(rng.choice([-1, 1])) * np.hypot(across, along * rng.uniform(0.7, 1.4))
    else:
        across = across + rng.normal(0, 0.2) * along
    maps = [np.float32(own).reshape(-1, SHAPE[2]) for own in (across + left, down + top)]
    volume, shares = (
        cv2.remap(own, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT).reshape(SHAPE)
        for own in (grey, shares)
    )
    volume *= 1 + rng.uniform(0.02, 0.15) * draw_noise(SHAPE, rng.uniform(0.4, 1.5), rng)
    piece = seeded_components(shares > 0.5, (abs(OFFSETS) < 4).all(axis=0))
    if piece.sum() > SMALLEST:
        yield crop_solid(rng, volume[np.newaxis], shares * dilate(piece, 1))


def _draw_bend(rng: np.random.Generator) -> np.ndarray:
    coarse, fine = draw_noise(SHAPE, 12, rng), draw_noise(SHAPE, 3, rng)
    return rng.uniform(1, 3.5) * coarse + rng.uniform(0.2, 0.7) * fine
