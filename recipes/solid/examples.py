"""Simulated use of the 3-D network: a volume, a prompt, passes and corrections."""

import cv2
import numpy as np

from recipes.outline.strokes import BACKGROUND, OBJECT, Sketcher
from recipes.solid.solids import Solid
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import bounding_box, distance_to, seeded_components
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.segmenter import object_logits, segmenter_factory, shipped_model
from vqseg.presets.outline.solid_inputs import (
    FINE_SOLID_CELLS,
    NO_VOXELS,
    SOLID_CELLS,
    Section,
    SolidPrompt,
    fine_window,
    lift,
    solid_inputs,
)
from vqseg.presets.outline.window import LogitMap, Window, pixels_of

PROMPTS = {
    "solid box": 0.3,
    "solid box and click": 0.08,
    "solid box and reading": 0.04,
    "click": 0.32,
    "strokes": 0.12,
    "box": 0.06,
    "ring": 0.02,
    "reading": 0.06,
}
_GOING_ON = (0.8, 0.45, 0.35, 0.25, 0)  # the chance of a further pass after each
_FINE, _CORRECTED = 0.55, 0.15  # the chances of a tile of the finer pass, and of a correction
_SMALLEST_SECTION = 12  # pixels


class Episode:
    """One prompt for one object. Its kind is one of ``PROMPTS``.

    A slice's prompt gets its section from the shipped 2-D network, mistakes included. A "reading"
    is a section that the user has chosen, and so is right.
    """

    def __init__(self, rng: np.random.Generator, solid: Solid, kind: str) -> None:
        self.rng, self.kind = rng, kind
        self.channels, self.shares, self.spacing = _augment(rng, solid)
        self.mask = self.shares > 127
        areas = np.count_nonzero(self.mask, axis=(1, 2)) - _SMALLEST_SECTION
        if kind == "solid box and click":
            self.prompt = SolidPrompt(self._draw_click(), NO_VOXELS, self._draw_box())
        elif kind != "solid box" and areas.max() > 0:
            weights = areas.clip(0) ** 3.0
            self.prompt = self._prompt_slice(int(rng.choice(len(areas), p=weights / weights.sum())))
        else:
            self.prompt = SolidPrompt(NO_VOXELS, NO_VOXELS, self._draw_box())
        self.axes = rng.permutation(3)
        self.window = self.prompt.first_window(self.mask.shape, self.spacing)
        self.last, self.passes, self.is_tile = None, 0, False

    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Give the inputs, and the targets: each cell's share of the object, and of the volume."""
        inputs = solid_inputs(self.channels, self.window, self.prompt, self.last)
        shown = self.window.cover(Window.whole(self.mask.shape), SOLID_CELLS)
        truth = self.window.view(self.shares, SOLID_CELLS) / 255
        turned = {name: values.transpose(self.axes) for name, values in inputs.items()}
        return turned, np.array([own.transpose(self.axes) for own in (truth, shown)])

    def advance(self, probabilities: np.ndarray) -> bool:
        rng, shape = self.rng, self.mask.shape
        logits = object_logits(probabilities).transpose(np.argsort(self.axes))
        if self.is_tile or logits.max() <= 0:
            return False
        self.last, self.axes = LogitMap(self.window, logits), rng.permutation(3)
        self.window = self.prompt.next_window(self.last, shape, self.spacing)
        self.passes += 1
        if rng.random() < _GOING_ON[self.passes - 1] * (0.6 if self.prompt.box else 1):
            return True
        if rng.random() < _CORRECTED:
            return self._correct()
        whole = fine_window(self.last, shape, self.spacing)
        size = whole.size * SOLID_CELLS / FINE_SOLID_CELLS
        low = whole.low + (whole.size - size) * rng.uniform(-0.3, 1.3, 3).clip(0, 1)
        self.window, self.is_tile = Window(low, low + size), True
        return bool(rng.random() < _FINE)

    def _draw_box(self) -> Window:
        rng = self.rng
        low, high = np.array([(own.start, own.stop) for own in bounding_box(self.mask)]).T
        slack = rng.uniform(0, 3) * rng.uniform(0.6, 1.2, (2, 3))
        slack += (high - low) * rng.uniform(-0.03, 0.15, (2, 3)) * rng.random() ** 2
        slack += (high - low) * rng.uniform(0, 0.35, (2, 3)) * (rng.random((2, 3)) < 0.06)
        return Window((low - slack[0]).clip(0), np.minimum(high + slack[1], self.mask.shape))

    def _draw_click(self) -> np.ndarray:
        voxels = pixels_of(self.mask)
        weights = np.float64(distance_to(~self.mask)[tuple(voxels.T)]) ** 4
        return self.rng.choice(voxels, 1, p=weights / weights.sum())

    def _prompt_slice(self, index: int) -> SolidPrompt:
        rng, plane, sketcher = self.rng, (0, index), Sketcher(self.mask[index])
        if self.kind.endswith("reading"):
            section = Section(plane, sketcher.mask)
            box = self._draw_box() if self.kind.startswith("solid box") else None
            return SolidPrompt(section.core, section.surroundings, box, section)
        if self.kind == "box":
            flat = ObjectPrompt(box=Window(*sketcher.box(rng).reshape(2, 2)))
        elif self.kind == "ring":
            corners = sketcher.ring(rng)
            flat = ObjectPrompt(ring=np.column_stack([corners.imag, corners.real]))
        elif self.kind == "click":
            weights = sketcher.depth.ravel() ** 4.0
            click = rng.choice(weights.size, 1, p=np.float64(weights) / weights.sum(dtype=float))
            flat = ObjectPrompt(np.column_stack(np.unravel_index(click, sketcher.mask.shape)))
        else:
            strokes = sketcher.draw(rng)
            flat = ObjectPrompt(*(pixels_of(strokes == value) for value in (OBJECT, BACKGROUND)))
        outside = np.vstack([flat.outside, flat.border(sketcher.mask.shape)])
        section = Section(plane, self._outline_slice(index, flat))
        return SolidPrompt(lift(flat.inside, plane), lift(outside, plane), section=section)

    def _outline_slice(self, index: int, prompt: ObjectPrompt) -> np.ndarray:
        """Find a section. Now and then a click gives only the part that looks like its pixel."""
        rng, grey, mask = self.rng, self.channels[0, index], self.mask[index]
        if self.kind == "click" and rng.random() < 0.2:
            values, seed = gaussian(np.float32(grey), 1.2), np.zeros(mask.shape, bool)
            seed[tuple(prompt.inside.T)] = True
            unlike = abs(values - values[seed])
            region = mask & (unlike <= np.quantile(unlike[mask], rng.uniform(0.25, 0.7)))
            return gaussian(np.float32(seeded_components(region, seed)), 1.5) + seed > 0.35
        segmenter = segmenter_factory(shipped_model())(grey, self.spacing[1:])
        outlines = segmenter.refine(segmenter.one_pass(prompt), prompt, fewest=0, most=2)
        region = outlines[0].found.on(Window.whole(mask.shape), mask.shape) > 0
        return region if region.any() else mask

    def _correct(self) -> bool:
        """Add a stroke on the slice that has most of what is missed, or of what is too much."""
        rng, shape = self.rng, self.mask.shape
        found = self.last.on(Window.whole(shape), shape) > 0
        is_missed = rng.random() < 0.5
        wrong = (found != self.mask) & (self.mask == is_missed)
        axis = rng.integers(3)
        slices = np.moveaxis(wrong, axis, 0)
        index = np.count_nonzero(slices, axis=(1, 2)).argmax()
        sketcher = Sketcher(slices[index])
        if sketcher.depth.max() < 2:
            return False
        deepest = np.unravel_index(sketcher.depth.argmax(), sketcher.depth.shape)
        pixels = pixels_of(sketcher.depth >= 0.7 * sketcher.depth.max())
        pixels = pixels[abs(pixels - deepest).max(axis=1) <= rng.integers(7)]
        stroke = {"inside" if is_missed else "outside": lift(pixels, (axis, index))}
        self.prompt, self.passes = self.prompt.add_strokes(**stroke), 2
        return True


def _augment(rng: np.random.Generator, solid: Solid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn a solid, and now and then keep one channel, thick slices or a slab along axis 0."""
    axes, count = rng.permutation(3), 1 if rng.random() < 0.4 else 2
    flips = tuple(slice(None, None, rng.choice([-1, 1])) for _ in range(3))
    volumes = [own.transpose(axes)[flips] for own in (solid.shares, *solid.channels[:count])]
    areas = np.count_nonzero(volumes[0] > 127, axis=(1, 2))
    step = int(rng.integers(2, 6)) if rng.random() < 0.2 and np.count_nonzero(areas) > 15 else 1
    middle = int(areas.argmax())
    start, stop = middle % step, None
    if rng.random() < 0.08:
        start = max(middle - step * rng.integers(1, 8), start)
        stop = middle + step * rng.integers(2, 9)
    shares, *channels = (np.ascontiguousarray(own[start:stop:step]) for own in volumes)
    curves = np.linspace(0, 1, 256) ** rng.lognormal(0, 0.25, (len(channels), 1))
    curves = np.uint8(255 * np.where(rng.random((len(channels), 1)) < 0.07, 1 - curves, curves))
    channels = [cv2.LUT(own, curve) for own, curve in zip(channels, curves, strict=True)]
    return np.array(channels), shares, np.array([step, 1.0, 1.0])
