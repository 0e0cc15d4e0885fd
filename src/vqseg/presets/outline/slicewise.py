"""Grow a section into a solid as version 0.2.0 did, so that its models keep their results.

Slices across the section give a first surface. Then, in rounds, slices along all three axes take
the surface as their mask prompt, and their logits are averaged.
"""

from dataclasses import dataclass, replace

import numpy as np

from vqseg.core import progress
from vqseg.core.threads import parallel_map
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.marks import Plane, pixels_on
from vqseg.presets.outline.segmenter import PromptedSegmenter, SegmenterFactory
from vqseg.presets.outline.solid_inputs import Section, SolidPrompt, lift
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, interpolate, pixels_of

_SIDE = CELLS // 2
_SHAPE = (_SIDE,) * 3
_CHORDS, _SLICES = 5, 16  # along each axis: for the first surface, and in a round
_MOST_ROUNDS = 8
_RELAXATION = 1.6  # a pass with a mask prompt goes only part of the way
_TOLERANCE = 0.05  # the share of an object that a round may still change
_LEAST_CELLS = 9  # of a slice's mask, for it to be corrected


@dataclass(frozen=True, eq=False)
class SlicewiseVolume:
    grey: np.ndarray
    spacing: np.ndarray
    make_segmenter: SegmenterFactory

    def grow(self, section: Section, strokes: SolidPrompt) -> LogitMap:
        solid = self._first_surface(section, strokes)
        for _ in range(_MOST_ROUNDS):
            progress.announce("Refining the surface")
            last, solid = solid, self._refine(solid, strokes)
            before = last.on(solid.window, _SHAPE) > 0
            if np.sum(before != (solid.logits > 0)) <= _TOLERANCE * before.sum():
                break
        return solid

    def _segmenter(self, axis: int, index: int) -> PromptedSegmenter:
        image = np.moveaxis(self.grey, axis, 0)[index]
        return self.make_segmenter(image, np.delete(self.spacing, axis))

    def _first_surface(self, section: Section, strokes: SolidPrompt) -> LogitMap:
        """Scale a section as an ellipsoid's would be, between the ends that slices across find."""
        axis, index = section.plane
        depth, gap = distance_to(~section.region), distance_to(section.region)
        outside = lift(pixels_of(abs(gap - 0.5 * depth.max()) < 1), section.plane)
        chords = SolidPrompt(section.core, np.vstack([outside, strokes.outside]))
        core, others = Window.around(chords.inside), {0, 1, 2} - {axis}
        planes = [(other, place) for other in others for place in _spread(core, other, _CHORDS)]

        def find_ends(plane: Plane) -> list[tuple[float, float]]:
            prompt, along = _on_slice(chords, plane), axis - (axis > plane[0])
            cuts = outline_objects(self._segmenter(*plane), prompt) if len(prompt.inside) else []
            return [(cut.extent.low[along], cut.extent.high[along]) for cut in cuts]

        ends = [pair for own in parallel_map(find_ends, planes) for pair in own]
        first, last = np.quantile(ends or [(index, index + 1)], [0.3, 0.7], axis=0).diagonal()
        bounds = Window.around(section.voxels)
        low, high = bounds.low.astype(float), bounds.high.astype(float)
        low[axis], high[axis] = min(first, index), max(last, index + 1)
        window = Window(low, high).with_margin(self.grey.shape, self.spacing)
        inward = window.without(axis).view((depth - gap) / depth.max(), _SIDE)
        centres = window.low[axis] + window.size[axis] * (np.arange(_SIDE) + 0.5) / _SIDE
        offsets = centres - index - 0.5
        heights = offsets / np.where(offsets < 0, low[axis] - index - 0.5, high[axis] - index - 0.5)
        radii = np.hypot(1 - inward.clip(None, 1), heights[:, np.newaxis, np.newaxis])
        logits = np.moveaxis(30 * (1 - radii), 0, axis).clip(-MAX_LOGIT, MAX_LOGIT)
        return LogitMap(window, logits.astype(np.float32))

    def _refine(self, solid: LogitMap, strokes: SolidPrompt) -> LogitMap:
        """Average the slices along each axis, by how squarely they cut the surface."""
        window = solid.next_window(self.grey.shape, self.spacing)
        last = LogitMap(window, solid.on(window, _SHAPE))
        strokes = replace(strokes, inside=strokes.inside[solid.at(strokes.inside) > -MAX_LOGIT])
        steps = window.size * self.spacing
        slopes = np.square(np.gradient(gaussian(last.logits, 2**0.5), *steps / steps.max()))
        weights = (1 - slopes / (slopes.sum(axis=0) + 1e-6)) ** 2 + 0.01
        changes = [self._predict_change(last, axis, strokes) for axis in range(3)]
        logits = last.logits + _RELAXATION * np.average(changes, axis=0, weights=weights)
        return LogitMap(window, strokes.enforce(logits.astype(np.float32), window))

    def _predict_change(self, solid: LogitMap, axis: int, strokes: SolidPrompt) -> np.ndarray:
        """Predict how a solid's logits change, from passes over slices along one axis."""
        window, flat = solid.window, solid.window.without(axis)
        painted = np.bincount(np.vstack([strokes.inside, strokes.outside])[:, axis], minlength=1)
        fullest = np.argsort(-painted)[:4]
        spread = _spread(solid.extent, axis, _SLICES, self.grey.shape[axis])
        indices = np.union1d(spread, fullest[painted[fullest] > 0])
        cells = (indices + 0.5 - window.low[axis]) * _SIDE / window.size[axis] - 0.5
        masks = np.moveaxis(interpolate(solid.logits, cells, axis), axis, 0)

        def predict(number: int) -> np.ndarray:
            mask, plane = masks[number], (axis, indices[number])
            if np.count_nonzero(mask > 0) < _LEAST_CELLS:
                return np.zeros_like(mask)
            prompt = replace(_on_slice(strokes, plane), mask=LogitMap(flat, mask))
            found = self._segmenter(*plane).one_pass(prompt, mirror=number % 2 == 1)
            return found.on(flat, mask.shape) - mask

        changes = np.stack(parallel_map(predict, range(len(indices))), axis)
        return interpolate(changes, np.interp(np.arange(_SIDE), cells, np.arange(len(cells))), axis)


def _on_slice(strokes: SolidPrompt, plane: Plane) -> ObjectPrompt:
    return ObjectPrompt(pixels_on(strokes.inside, *plane), pixels_on(strokes.outside, *plane))


def _spread(bounds: Window, axis: int, count: int, length: int | None = None) -> np.ndarray:
    """Choose the indices of up to ``count`` slices, evenly through ``bounds``."""
    places = bounds.low[axis] + bounds.size[axis] * (np.arange(count) + 0.5) / count
    return np.unique(places.astype(int).clip(0, length and length - 1))
