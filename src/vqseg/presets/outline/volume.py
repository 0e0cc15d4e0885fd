"""Objects in a volume, from prompts on one or more of its slices, by the network for pictures.

An object is outlined on its prompted slice, and then on slices across that one, where its chords
serve as strokes. Slices along all three axes then take the surface as their guide, in rounds.
"""

from dataclasses import dataclass, replace

import numpy as np

from vqseg.core import progress
from vqseg.core.threads import parallel_map
from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt, pixels_of
from vqseg.presets.outline.marks import Enclosure, Marks, Plane, pixels_on
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter, SegmenterFactory
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, interpolated

_SHAPE = (CELLS // 2,) * 3
_CHORDS, _SLICES = 5, 16  # along each axis: at first, and in a round
_MOST_ROUNDS = 8
_RELAXATION = 1.6  # a guided pass goes only part of the way
_TOLERANCE = 0.05  # the share of an object that a round may still change


@dataclass(frozen=True, eq=False)
class Volume:
    image: np.ndarray
    spacing: np.ndarray
    segmenter_factory: SegmenterFactory

    def slice(self, axis: int, index: int) -> PromptedSegmenter:
        return self.segmenter_factory(
            np.moveaxis(self.image, axis, 0)[index], np.delete(self.spacing, axis)
        )

    def key_plane(self, marks: Marks) -> Plane:
        """Choose the slice that shows the most classes, or else the middle of a solid box."""
        planes = list(marks.planes()) or [self._middle(marks.enclosures[0])]
        return max(planes, key=lambda plane: len(marks.on_slice(*plane).strokes))

    def objects(self, marks: Marks, roles: Roles) -> Objects:
        """Each prompted slice starts the objects that no slice before it has led to."""
        found: dict[int, list[LogitMap]] = {}
        middles = [self._middle(box) for box in marks.enclosures if box.plane is None]
        for axis, index in dict.fromkeys([*middles, *marks.planes()]):
            plane = self.slice(axis, index)
            prompted = roles.prompts(marks.on_slice(axis, index), plane.image.shape)
            for value, prompts in prompted.items():
                own = found.setdefault(value, [])
                strokes = marks.strokes or {roles.background: np.empty((0, 3), int)}
                limits = ObjectPrompt(*roles.split(value, strokes))
                for each in prompts:
                    if len(each.inside) and _contains(own, np.insert(each.inside, axis, index, 1)):
                        continue
                    for section in plane.outline(each):
                        region = section.on(Window.whole(plane.image.shape), plane.image.shape) > 0
                        voxels = np.insert(pixels_of(region), axis, index, 1)
                        if len(voxels) and not _contains(own, voxels):
                            own.append(self._solid_from(region, axis, index, limits))
        return found

    def _middle(self, box: Enclosure) -> Plane:
        axis = int(self.spacing.argmax())
        return axis, int(box.vertices[:, axis].mean())

    def _solid_from(
        self, section: np.ndarray, axis: int, index: int, marks: ObjectPrompt
    ) -> LogitMap:
        solid = self._first_surface(section, axis, index, marks)
        for _ in range(_MOST_ROUNDS):
            progress.announce("Refining the surface")
            last, solid = solid, self._refined(solid, marks)
            before = last.on(solid.window, _SHAPE) > 0
            if np.sum(before != (solid.logits > 0)) <= _TOLERANCE * before.sum():
                break
        return solid

    def _first_surface(
        self, section: np.ndarray, axis: int, index: int, marks: ObjectPrompt
    ) -> LogitMap:
        """A first surface, from slices across a section."""
        depth, gap = distance_to(~section), distance_to(section)
        inside, outside = (
            np.insert(pixels_of(part), axis, index, 1)
            for part in (depth >= 0.4 * depth.max(), abs(gap - 0.5 * depth.max()) < 1)
        )
        chords = ObjectPrompt(inside, np.vstack([outside, marks.outside]))
        core, bounds = (
            Window.around(inside),
            Window.around(np.insert(pixels_of(section), axis, index, 1)),
        )
        places = [
            (across, place)
            for across in range(3)
            if across != axis
            for place in _spread(core, across, _CHORDS)
        ]

        def outline(place: tuple[int, int]) -> list[LogitMap]:
            prompts = _on_slice(chords, *place)
            return self.slice(*place).outline(prompts) if len(prompts.inside) else []

        cuts = dict(zip(places, parallel_map(outline, places), strict=True))
        reach = [
            [cut.extent.low[axis - (axis > across)], cut.extent.high[axis - (axis > across)]]
            for (across, _), found in cuts.items()
            for cut in found
        ]
        # The section, scaled as an ellipsoid's would be between the cuts' ends.
        ends = np.quantile(reach or [[index, index + 1]], [0.3, 0.7], axis=0).diagonal()
        low, high = bounds.low.astype(float), bounds.high.astype(float)
        low[axis], high[axis] = min(ends[0], index), max(ends[1], index + 1)
        window = Window(low, high).with_margin(self.image.shape, self.spacing)
        inward = _flat(window, axis).view((depth - gap) / depth.max(), _SHAPE[0])
        offsets = _cell_centres(window, axis) - index - 0.5
        heights = offsets / np.where(offsets < 0, low[axis] - index - 0.5, high[axis] - index - 0.5)
        radii = np.hypot(1 - inward.clip(None, 1), heights[:, np.newaxis, np.newaxis])
        logits = np.moveaxis(30 * (1 - radii), 0, axis).clip(-MAX_LOGIT, MAX_LOGIT)
        return LogitMap(window, logits.astype(np.float32))

    def _refined(self, solid: LogitMap, marks: ObjectPrompt) -> LogitMap:
        """The mean prediction of slices along each axis, by how squarely they cut the surface."""
        window = solid.next_window(self.image.shape, self.spacing)
        last = solid.on(window, _SHAPE)
        own = replace(marks, inside=marks.inside[solid.at(marks.inside) > -MAX_LOGIT])
        steps = window.size * self.spacing
        slopes = np.square(np.gradient(_smoothed(last, 4), *steps / steps.max()))
        weights = (1 - slopes / (slopes.sum(axis=0) + 1e-6)) ** 2 + 0.01
        predictions = [self._sliced(LogitMap(window, last), axis, own) for axis in range(3)]
        change = np.average(predictions, axis=0, weights=weights) - last
        logits = (last + _RELAXATION * change).clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32)
        logits = np.minimum(logits, MAX_LOGIT * (1 - 2 * _nearness(window, marks.outside)))
        return LogitMap(
            window, np.maximum(logits, MAX_LOGIT * (2 * _nearness(window, own.inside) - 1))
        )

    def _sliced(self, solid: LogitMap, axis: int, marks: ObjectPrompt) -> np.ndarray:
        """The logits of a solid's cells, from guided passes over slices along one axis."""
        window, flat = solid.window, _flat(solid.window, axis)
        painted = np.bincount(np.vstack([marks.inside, marks.outside])[:, axis], minlength=1)
        spread = _spread(solid.extent, axis, _SLICES, self.image.shape[axis])
        fullest = np.argsort(-painted)[:4]
        indices = np.union1d(spread, fullest[painted[fullest] > 0])
        cells = (indices + 0.5 - window.low[axis]) * _SHAPE[0] / window.size[axis] - 0.5
        guides = np.moveaxis(interpolated(solid.logits, cells, axis), axis, 0)

        def change(number: int) -> np.ndarray:
            guide = guides[number]
            if np.count_nonzero(guide > 0) < 9:
                return np.zeros_like(guide)
            prompts = replace(_on_slice(marks, axis, indices[number]), mask=LogitMap(flat, guide))
            found = self.slice(axis, indices[number]).one_pass(prompts, mirror=number % 2 == 1)
            return found.on(flat, guide.shape) - guide

        changes = np.stack(parallel_map(change, range(len(indices))), axis)
        places = np.interp(np.arange(_SHAPE[0]), cells, np.arange(len(cells)))
        return solid.logits + interpolated(changes, places, axis)


def _on_slice(marks: ObjectPrompt, axis: int, index: int) -> ObjectPrompt:
    return ObjectPrompt(pixels_on(marks.inside, axis, index), pixels_on(marks.outside, axis, index))


def _contains(solids: list[LogitMap], voxels: np.ndarray) -> bool:
    return bool(solids and np.mean(np.max([each.at(voxels) for each in solids], axis=0) > 0) > 0.5)


def _spread(bounds: Window, axis: int, count: int, length: int | None = None) -> np.ndarray:
    """The indices of up to ``count`` slices, evenly through ``bounds``."""
    places = bounds.low[axis] + bounds.size[axis] * (np.arange(count) + 0.5) / count
    return np.unique(places.astype(int).clip(0, length and length - 1))


def _flat(window: Window, axis: int) -> Window:
    return Window(np.delete(window.low, axis), np.delete(window.high, axis))


def _cell_centres(window: Window, axis: int) -> np.ndarray:
    return window.low[axis] + window.size[axis] * (np.arange(_SHAPE[0]) + 0.5) / _SHAPE[0]


def _nearness(window: Window, voxels: np.ndarray) -> np.ndarray:
    """1 within a cell of ``voxels``, falling to 0 at three."""
    marked = window.mark(voxels, _SHAPE[0]).astype(np.float32)
    return np.minimum(12 * _smoothed(marked, 2), 1) if marked.any() else marked


def _smoothed(values: np.ndarray, times: int) -> np.ndarray:
    """Filtered by (¼, ½, ¼) along each axis, so many times."""
    for axis in list(range(3)) * times:
        places = np.arange(values.shape[axis])
        before, after = (values.take(places + step, axis, mode="clip") for step in (-1, 1))
        values = (values + (before + after) / 2) / 2
    return values
