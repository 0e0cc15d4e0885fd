"""Objects that are no hearts, in tissue that shifts, turns, stretches and bends."""

from abc import ABC, abstractmethod

import cv2
import numpy as np

from recipes.cine import scene
from recipes.cine.scene import (
    COLUMNS,
    PIXELS,
    SHAPE,
    SIDE,
    ChangingNoise,
    Frame,
    log_uniform,
    noise,
    sigmoid,
    warp,
)
from recipes.shapes import blob_outline, polygon, random_mask
from vqseg.imaging.morphology import signed_distance
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.trained.augment import blur_quickly

CENTRE = complex(SIDE / 2, SIDE / 2)


class Tissue(ABC):
    """The motion and the scanner that real and drawn objects share."""

    def __init__(self, rng: np.random.Generator, labels: np.ndarray) -> None:
        self.rng, self.labels = rng, labels
        self.radius = radius = max(float(np.sqrt(np.count_nonzero(labels) / np.pi)), 8)
        self.near = np.exp(-np.square(signed_distance(labels > 0).clip(0) / (1.3 * radius)))
        self.strain, self.bend = (
            log_uniform(rng, 0.02, 0.25),
            radius * log_uniform(rng, 0.015, 0.12),
        )
        self.speckle_motion = rng.choice([1, rng.uniform(0.2, 1)])
        self.patches = ChangingNoise(rng, radius * rng.uniform(0.2, 0.7), rng.uniform(1, 2))
        self.patchiness = rng.uniform(0, 0.3) * (rng.random() < 0.7)
        self.shadow = rng.uniform(0.2, 0.85) * (rng.random() < 0.4)
        self.rib = SIDE / 2 + rng.normal(0, radius), radius * rng.uniform(0.3, 1)
        self.edges = []  # of the imaging field, as radii beyond them
        for _ in range(rng.choice(3, p=[0.6, 0.25, 0.15])):
            turned = (PIXELS - CENTRE) / radius * complex(np.exp(1j * rng.uniform(0, 7)))
            self.edges.append(
                turned.real + rng.uniform(0, 0.15) * turned.imag**2 - rng.uniform(1, 1.9)
            )
        self.quality = int(rng.choice([100, rng.uniform(35, 95)]))

    def frame(self, presence: float = 1) -> Frame:
        """Show a random pose. With a ``presence`` of 0, a drawn object has faded away."""
        rng, offsets = self.rng, PIXELS - CENTRE
        turn, shift = np.exp(1j * rng.normal(0, 0.08)), 0.2 * self.radius * rng.normal(size=2)
        rigid = CENTRE + offsets * complex(turn) + complex(*shift)
        swell, shear = rng.normal(0, self.strain), complex(*rng.normal(0, 0.6 * self.strain, 2))
        bends = self.bend * scene.vector_noise(rng, self.radius * rng.uniform(1, 2))
        strain = float(np.expm1(np.clip(swell, -0.3, 0.3))) * offsets + shear * offsets.conj()
        deformation = warp(self.near, rigid) * (strain + bends)
        sources = (rigid + deformation).astype(np.complex64)
        image = self._render(sources, rigid + self.speckle_motion * deformation, presence)
        image *= np.exp(self.patchiness * warp(self.patches.at(rng.uniform(0, 1.5)), sources))
        rib = self.rib[0] + rng.normal(0, 0.5 * self.radius)  # as the tissue passes beneath it
        shade = np.exp(-np.square((COLUMNS - rib) / self.rib[1]))
        image *= 1 - self.shadow * rng.choice([1, rng.random()]) * shade
        for beyond in self.edges:
            image *= beyond < max(rng.normal(0, 0.4), -0.7)
        return Frame(scene.compress(image, self.quality), sources)

    @abstractmethod
    def _render(self, sources, speckle_sources, presence: float) -> np.ndarray:
        """Draw the echoes, given where each pixel's tissue and its speckle have come from."""


class RealObject(Tissue):
    """An outlined object of a real scan, or any region of it, with speckle that is partly new."""

    def __init__(self, rng: np.random.Generator, scan: np.ndarray, mask: np.ndarray) -> None:
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        zoom = min(rng.uniform(45, 80) / max(width, height), 1.5)
        centre = np.array([left + width / 2, top + height / 2])
        matrix = np.column_stack([zoom * np.eye(2), SIDE / 2 - zoom * centre])
        image = cv2.warpAffine(
            blur_quickly(scan, 0.35 / zoom), matrix, SHAPE, borderMode=cv2.BORDER_REFLECT
        )
        mask = cv2.warpAffine(mask.astype(np.float32), matrix, SHAPE) > 0.5
        if rng.random() < 0.15 or not mask.any():
            mask = random_mask(rng, SHAPE, rng.uniform(16, 32), CENTRE)
        super().__init__(rng, mask.astype(np.uint8))
        self.level = blur_quickly(image, rng.uniform(0.8, 2))
        self.detail = image - self.level
        self.roughness = np.sqrt(blur_quickly(np.square(self.detail), 4).clip(0)) + rng.uniform(
            0, 4
        )
        self.renewal = rng.uniform(0, 1) ** 0.5
        self.grain_size = rng.uniform(1, 2.5), rng.uniform(1, 2)

    def _render(self, sources, speckle_sources, presence: float) -> np.ndarray:
        fresh = 1.4 * warp(self.roughness, sources) * noise(self.rng, *self.grain_size)
        lasting = (1 - self.renewal**2) ** 0.5 * warp(self.detail, speckle_sources)
        return warp(self.level, sources) + lasting + self.renewal * fresh


class DrawnObject(Tissue):
    """A mass, vessel or cavity, perhaps in a wall, in Rayleigh speckle or in additive noise."""

    def __init__(self, rng: np.random.Generator) -> None:
        radius = rng.uniform(14, 32)
        mask = random_mask(rng, SHAPE, radius, CENTRE)
        if rng.random() < 0.4:
            mask = polygon(SHAPE, CENTRE + blob_outline(rng, radius))
        distance, labels = signed_distance(mask), mask.astype(np.uint8)
        clutter = rng.uniform(0, 3) * (rng.random() < 0.5)
        self.around = clutter * (noise(rng, radius) + noise(rng, 0.3 * radius, 2))
        for _ in range(rng.poisson(0.7)):
            other = random_mask(rng, SHAPE, radius, complex(*rng.uniform(0, SIDE, 2)))
            self.around += rng.normal(0, 7) * blur_quickly(other & (distance > 3), 1)
        self.contrast = (
            rng.choice([-1, -1, 1]) * 3 * 7 ** (rng.random() ** 1.4) * (rng.random() < 0.93)
        )
        seen = distance + radius * rng.normal(0, 0.04) * (1 + noise(rng, radius))
        softness = log_uniform(rng, 0.5, 3)
        thickness = radius * rng.uniform(0.15, 0.7)
        wall = rng.normal(0, 7) * (rng.random() < 0.55)
        self.echo = (self.contrast - wall) * sigmoid(-seen / softness)
        self.outer_echo = wall * sigmoid((thickness - seen) / softness)
        is_wall_outlined = wall and rng.random() < 0.25
        labels[~mask & (distance < thickness)] = 2 * is_wall_outlined
        super().__init__(rng, labels)
        if is_wall_outlined:
            self.speckle_motion = 1
        elif wall and self.contrast < wall:  # a cavity, whose wall thickens as it contracts
            self.speckle_motion, self.strain = rng.uniform(0.1, 0.7), rng.uniform(0.1, 0.25)
        grain = rng.uniform(0.4, 2.8)
        self.grain_size = grain, grain * rng.uniform(1, 1.8)
        self.lasting = self._draw_speckle()
        self.renewal = rng.choice([0, 1, rng.random()], p=[0.25, 0.5, 0.25]) if self.contrast else 0
        self.speckle_strength = min(rng.uniform(0.1, 2), 1)
        self.is_compressed = rng.random() < 0.45
        self.patchiness *= rng.random() < 0.5

    def _draw_speckle(self) -> np.ndarray:
        return np.log(speckle(np.ones(SHAPE), self.rng, self.grain_size) + 0.05).astype(np.float32)

    def _render(self, sources, speckle_sources, presence: float) -> np.ndarray:
        grain = float(1 - self.renewal**2) ** 0.5 * warp(self.lasting, speckle_sources)
        if self.renewal:
            grain += float(self.renewal) * self._draw_speckle()
        level = warp(np.float32(self.around + presence * self.outer_echo), speckle_sources)
        level += presence * warp(np.float32(self.echo), sources)
        level += 8.69 * self.speckle_strength * grain - max(self.contrast, 0) / 2
        return 140 + 4.5 * level if self.is_compressed else 60 * np.exp(level / 8.69)
