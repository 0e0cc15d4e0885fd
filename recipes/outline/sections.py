"""Simulated rounds of outlining in 3-D: a slice of a volume, with a surface that is still wrong."""

from dataclasses import replace

import numpy as np

from recipes.outline.solids import Solid
from vqseg.imaging.morphology import signed_distance
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.readings import reading_logits
from vqseg.presets.outline.trained.augment import blur_quickly, random_contrast, smooth_noise
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, pixels_of

_SIDE = CELLS // 2
_WEIGHT = 4  # of the cross-entropy, which makes up for Dice


class Section:
    """One slice through a guess at a solid's surface. The object may be absent, or in pieces.

    The guess lies between an ellipsoid, as at the start of outlining, and the truth.
    """

    def __init__(self, rng: np.random.Generator, solid: Solid) -> None:
        self.rng, has_box = rng, rng.random() < 0.55
        low, high, size = solid.bounds.low, solid.bounds.high, solid.bounds.size
        slack = rng.uniform(0, 3, (2, 3)) + size * rng.uniform(-0.03, 0.1, (2, 3)) * rng.random()
        if not has_box:  # the bounds of a first surface, which is more often too small
            slack = size * rng.normal(-0.04, 0.1, (2, 3)).clip(-0.3, 0.3) * rng.random()
        bounds = Window(low - slack[0], high + slack[1])
        axes = rng.permutation(3)
        axis, others = axes[0], axes[1:]
        height = rng.uniform(-0.5, 0.5) * (1 if has_box else 1.25)
        place = bounds.low[axis] + (height + 0.5) * bounds.size[axis]
        index = int(np.clip(place, 0, solid.grey.shape[axis] - 1))
        self.grey = random_contrast(rng, solid.grey.transpose(axes)[index].copy(), 0.5)
        self.distance = np.float32(solid.distance.transpose(axes)[index])
        whole = bounds.with_margin(solid.grey.shape, np.ones(3))
        self.window = Window(whole.low[others], whole.high[others])
        flat = Window(bounds.low[others], bounds.high[others])
        logits = self._guess(flat, 2 * height, rng.uniform(0.55, 1) + 0.2 * (not has_box))
        ring = flat.corners if has_box else None
        self.prompt = ObjectPrompt(ring=ring, mask=LogitMap(self.window, logits))
        if rng.random() < 0.08 and self.distance.min() < -1:
            deep = pixels_of(self.distance < -1)
            self.prompt = replace(self.prompt, inside=deep[rng.integers(len(deep), size=1)])

    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Dice has no weight. It favours too large an object, which would grow in each round."""
        targets = np.zeros((4, CELLS, CELLS), np.float32)
        targets[0] = self.window.view(self.distance < 0, CELLS)
        targets[1] = _WEIGHT * self.window.cover(Window.whole(self.grey.shape), CELLS)
        return encoder_inputs(self.grey, self.window, self.prompt, None), targets

    def advance(self, probabilities: np.ndarray) -> bool:
        """Now and then go on from the answer, smoothed as by the slices along other axes."""
        logits = blur_quickly(reading_logits(probabilities)[0], self.rng.uniform(0.5, 1.5))
        share = self.rng.uniform(0.4, 1)
        logits = share * logits + (1 - share) * self.prompt.mask.logits
        self.prompt = replace(self.prompt, mask=LogitMap(self.window, logits))
        return bool(self.rng.random() < 0.4)

    def _guess(self, flat: Window, height: float, radius: float) -> np.ndarray:
        """Draw a surface's logits, on a slice at ``height`` from −1 to 1 through its bounds."""
        rng, step = self.rng, self.window.size / _SIDE
        cells = self.window.low + step * (np.indices((_SIDE, _SIDE)).transpose(1, 2, 0) + 0.5)
        offsets = 2 * (cells - flat.low) / flat.size - 1
        ellipsoid = 25 * (radius - np.sqrt(np.square(offsets).sum(axis=-1) + height**2))
        inward = -self.window.view(self.distance, _SIDE) / step.mean()  # in cells
        inward = blur_quickly(inward, rng.uniform(0.5, 3))
        inward += rng.uniform(0.3, 2) * (rng.normal() + smooth_noise(rng, inward.shape, 14))
        share = rng.random() * (rng.random() < 0.8)
        logits = share * inward * rng.uniform(1, 3.5) + (1 - share) * ellipsoid
        if share and rng.random() < 0.35:  # it has spread into, or kept to, what looks alike
            logits += rng.uniform(3, 9) * self._measure_likeness(logits > 0)
        if share and rng.random() < 0.7 and 0 < np.mean(logits > 0) < 1:
            # A surface is about as sure of its wrong parts as of the right ones.
            logits = -signed_distance(logits > 0) * rng.uniform(0.8, 3)
        return np.float32(logits.clip(-MAX_LOGIT, MAX_LOGIT))

    def _measure_likeness(self, region: np.ndarray) -> np.ndarray | float:
        """Give 1 where a cell has a region's median intensity, and −1 where it is far from that."""
        if not region.any():
            return 0
        values = blur_quickly(self.window.view(self.grey, _SIDE), 1)
        offsets = (values - np.median(values[region])) / (values.std() + 1e-6)
        return 2 * np.exp(-2 * offsets**2) - 1
