"""Outline objects in a volume with the 2-D network, by combining orthogonal slices.

A first surface comes from a solid box, or from a prompted slice and slices across that one. Then,
in rounds, slices along all three axes take the surface as their mask prompt, and their logits are
averaged. Each round also weighs the voxels' own intensities, which keeps the border's detail.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from vqseg.core import progress
from vqseg.core.threads import parallel_map
from vqseg.imaging.filters import separable
from vqseg.imaging.morphology import components, distance_to
from vqseg.presets.outline.appearance import (
    blend_channels,
    fit_discriminant,
    log_likelihood_ratios,
    measure_clarity,
)
from vqseg.presets.outline.channels import ChannelSearch
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.marks import Enclosure, Marks, Plane, pixels_on
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter, SegmenterFactory
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, interpolate, pixels_of

_SIDE = CELLS // 2
_SHAPE = (_SIDE,) * 3
_CHORDS, _SLICES = 5, 16  # along each axis: for the first surface, and in a round
_MOST_ROUNDS = 8
_RELAXATION = 1.2  # a pass with a mask prompt goes only part of the way
_TOLERANCE = 0.05  # the share of an object that a round may still change
_INTENSITY_WEIGHT = 1.0  # of the log-likelihood ratio, against the network's logits
_SEED = 0.8  # the first surface in a box, as a share of the radii of the ellipsoid that fills it
_ANCHORED = 0.3  # of a prompted section's depth, beyond which it stays in the object
_OUTLYING = 4  # times the median area of a click's sections
_LONGEST_CLICK = 5  # voxels


@dataclass(frozen=True, eq=False)
class Volume:
    """A volume, with or without a first axis of channels, which ``weights`` then blend."""

    image: np.ndarray
    spacing: np.ndarray
    make_segmenter: SegmenterFactory
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[-3:]

    @property
    def channels(self) -> np.ndarray:
        return self.image if self.image.ndim == 4 else self.image[np.newaxis]

    def cut(self, axis: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Give a slice's channels and spacing."""
        return np.moveaxis(self.channels, axis + 1, 0)[index], np.delete(self.spacing, axis)

    def key_plane(self, marks: Marks) -> Plane:
        """Choose the slice that shows the most classes, or else the middle of a solid box."""
        if planes := list(marks.planes(self.spacing)):
            return max(planes, key=lambda plane: len(marks.on_slice(*plane).strokes))
        axis = int(self.spacing.argmax())
        return axis, int(marks.enclosures[0].vertices[:, axis].mean())

    def objects(self, marks: Marks, roles: Roles) -> Objects:
        """Outline the object in each solid box, and then those that the prompted slices add."""
        found: dict[int, list[LogitMap]] = {}
        strokes = marks.strokes or {roles.background: np.empty((0, 3), int)}
        boxes = [enclosure for enclosure in marks.enclosures if enclosure.plane is None]
        for box in boxes:
            value = _class_of(box, marks, roles)
            solid = self._outline_box(box.bounds, ObjectPrompt(*roles.split(value, strokes)))
            found.setdefault(value, []).append(solid)
        flat = replace(marks, enclosures=tuple(own for own in marks.enclosures if own.plane))
        for plane in flat.planes(self.spacing):
            prompted = roles.prompts(flat.on_slice(*plane), self.cut(*plane)[0].shape[1:])
            for value, prompts in prompted.items():
                solids, voxels = found.setdefault(value, []), roles.split(value, strokes)
                for prompt in prompts:
                    self._add_solids(solids, plane, prompt, ObjectPrompt(*voxels))
        return found

    def _add_solids(
        self, solids: list[LogitMap], plane: Plane, prompt: ObjectPrompt, marks: ObjectPrompt
    ) -> None:
        """Add the objects that a slice's prompt marks, unless they are among ``solids`` already."""
        voxels = _lift(prompt.inside, plane)
        if len(voxels) and _is_inside(solids, voxels).all():
            return
        border = _lift(prompt.border(np.delete(self.shape, plane[0])), plane)
        marks = replace(marks, outside=np.vstack([marks.outside, border]))
        for section in self._sections(plane, prompt):
            if _is_inside(solids, section.voxels).mean() > 0.5:
                continue
            own = voxels[section.region[tuple(prompt.inside.T)]]
            is_click = len(own) and np.ptp(own, axis=0).max() < _LONGEST_CLICK
            if is_click and not (prompt.is_bounded or len(prompt.outside) or prompt.like):
                section = self._largest_section(section, own[len(own) // 2], marks)
            volume = replace(self, weights=section.weights)
            # Slices across may show the object less clearly, and must not erase what was prompted.
            anchored = replace(marks, inside=np.vstack([marks.inside, section.core(_ANCHORED)]))
            solid = volume._converge(volume._first_surface(section, marks), anchored)
            solids.append(replace(solid, error=max(solid.doubt, section.error)))

    def _sections(self, plane: Plane, prompt: ObjectPrompt) -> Iterator["_Section"]:
        channels, spacing = self.cut(*plane)
        search = ChannelSearch(self.make_segmenter, channels, spacing, prompt)
        found, weights = search.choose(prompt.like)
        shape = channels.shape[1:]
        regions = ((own.on(Window.whole(shape), shape) > 0, own.doubt) for own in found)
        return (_Section(plane, own, weights, error) for own, error in regions if own.any())

    def _largest_section(
        self, first: "_Section", click: np.ndarray, marks: ObjectPrompt
    ) -> "_Section":
        """Of a click's three planes, take the largest section, unless it far exceeds the others."""
        sections = [first]
        for axis in {0, 1, 2} - {first.plane[0]}:
            plane = axis, int(click[axis])
            if self.shape[first.plane[0]] >= _SLICES:
                prompt = _on_slice(replace(marks, inside=click[np.newaxis]), plane)
                sections += list(self._sections(plane, prompt))[:1]
        areas = np.array([own.region.sum() / self.spacing[own.plane[0]] for own in sections])
        is_plausible = areas < _OUTLYING * np.median(areas)
        return sections[int(np.argmax(areas * is_plausible))]

    def _outline_box(self, box: Window, marks: ObjectPrompt) -> LogitMap:
        window = box.with_margin(self.shape, self.spacing)
        offsets = [2 * (own - 0.5) for own in _positions_in(box, window)]
        radii = np.sqrt(reduce(np.add, map(np.square, offsets)))
        seed = LogitMap(window, (25 * (_SEED - radii)).clip(-MAX_LOGIT, MAX_LOGIT))
        inside = marks.inside[box.scale(1.2).contains(marks.inside)]
        if len(inside):  # the user may have marked the object beyond its box
            own = Window.around(inside)
            box = Window(np.minimum(box.low, own.low), np.maximum(box.high, own.high))
        return self._converge(seed, replace(marks, inside=inside, box=box))

    def _converge(self, solid: LogitMap, marks: ObjectPrompt) -> LogitMap:
        """Refine a surface in rounds, until it hardly moves."""
        for _ in range(_MOST_ROUNDS):
            progress.announce("Refining the surface")
            volume = self
            if len(self.channels) > 1:
                weights = fit_discriminant(self.channels, self.spacing, solid).weights
                volume = replace(self, weights=weights)
            last, solid = solid, volume._refine(solid, marks)
            before = last.on(solid.window, _SHAPE) > 0
            if np.sum(before != (solid.logits > 0)) <= _TOLERANCE * before.sum():
                break
        return _remove_specks(solid, marks)

    def _segmenter(self, plane: Plane) -> PromptedSegmenter:
        channels, spacing = self.cut(*plane)
        return self.make_segmenter(blend_channels(channels, self.weights), spacing)

    def _first_surface(self, section: "_Section", marks: ObjectPrompt) -> LogitMap:
        """Scale a section as an ellipsoid's would be, between the ends that slices across find.

        The section's chords serve as the strokes on those slices.
        """
        axis, index = section.plane
        depth, gap = section.depth, distance_to(section.region)
        inside = section.core(0.4)
        outside = _lift(pixels_of(abs(gap - 0.5 * depth.max()) < 1), section.plane)
        chords = ObjectPrompt(inside, np.vstack([outside, marks.outside]))
        core = Window.around(inside)
        others = [other for other in range(3) if other != axis]
        planes = [(other, place) for other in others for place in _spread(core, other, _CHORDS)]

        def find_ends(plane: Plane) -> list[tuple[float, float]]:
            prompt, along = _on_slice(chords, plane), axis - (axis > plane[0])
            if not len(prompt.inside):
                return []
            segmenter = self._segmenter(plane)
            cuts = [own.found for own in segmenter.refine(segmenter.one_pass(prompt), prompt)]
            return [(cut.extent.low[along], cut.extent.high[along]) for cut in cuts]

        ends = [pair for own in parallel_map(find_ends, planes) for pair in own]
        first, last = np.quantile(ends or [(index, index + 1)], [0.3, 0.7], axis=0).diagonal()
        bounds = Window.around(section.voxels)
        low, high = bounds.low.astype(float), bounds.high.astype(float)
        low[axis], high[axis] = min(first, index), max(last, index + 1)
        window = Window(low, high).with_margin(self.shape, self.spacing)
        inward = _flatten(window, axis).view((depth - gap) / depth.max(), _SIDE)
        offsets = _cell_centres(window, axis) - index - 0.5
        heights = offsets / np.where(offsets < 0, low[axis] - index - 0.5, high[axis] - index - 0.5)
        radii = np.hypot(1 - inward.clip(None, 1), heights[:, np.newaxis, np.newaxis])
        logits = np.moveaxis(30 * (1 - radii), 0, axis).clip(-MAX_LOGIT, MAX_LOGIT)
        return LogitMap(window, logits.astype(np.float32))

    def _refine(self, solid: LogitMap, marks: ObjectPrompt) -> LogitMap:
        """Average the slices along each axis, by how squarely they cut the surface."""
        window = marks.next_window(solid, self.shape, self.spacing)
        last = LogitMap(window, solid.on(window, _SHAPE))
        if marks.box is None:  # strokes far from this object belong to others
            marks = replace(marks, inside=marks.inside[solid.at(marks.inside) > -MAX_LOGIT])
        steps = window.size * self.spacing
        slopes = np.square(np.gradient(_smooth(last.logits, 4), *steps / steps.max()))
        weights = (1 - slopes / (slopes.sum(axis=0) + 1e-6)) ** 2 + 0.01
        changes = [self._predict_change(last, axis, marks) for axis in range(3)]
        logits = last.logits + _RELAXATION * np.average(changes, axis=0, weights=weights)
        found = LogitMap(window, logits.clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32))

        views = np.array([window.view(channel, _SIDE) for channel in self.channels])
        values = blend_channels(views, self.weights)
        ratios = log_likelihood_ratios(values, found.posteriors)
        logits = found.logits + _INTENSITY_WEIGHT * measure_clarity(values) * ratios
        if marks.box is not None:
            depths = [np.minimum(own, 1 - own) for own in _positions_in(marks.box, window)]
            logits = np.minimum(logits, 3 * _SIDE * reduce(np.minimum, depths))
        logits = np.minimum(logits, MAX_LOGIT * (1 - 2 * _nearness(window, marks.outside)))
        logits = np.maximum(logits, MAX_LOGIT * (2 * _nearness(window, marks.inside) - 1))
        return LogitMap(window, logits) if logits.max() > 0 else last

    def _predict_change(self, solid: LogitMap, axis: int, marks: ObjectPrompt) -> np.ndarray:
        """Predict how a solid's logits change, from passes over slices along one axis."""
        window, flat = solid.window, _flatten(solid.window, axis)
        painted = np.bincount(np.vstack([marks.inside, marks.outside])[:, axis], minlength=1)
        fullest = np.argsort(-painted)[:4]
        spread = _spread(marks.box or solid.extent, axis, _SLICES, self.shape[axis])
        ring = _flatten(marks.box, axis).corners if marks.box else None
        indices = np.union1d(spread, fullest[painted[fullest] > 0])
        cells = (indices + 0.5 - window.low[axis]) * _SIDE / window.size[axis] - 0.5
        masks = np.moveaxis(interpolate(solid.logits, cells, axis), axis, 0)

        def predict(number: int) -> np.ndarray:
            mask, plane = masks[number], (axis, indices[number])
            section, prompt = LogitMap(flat, mask), replace(_on_slice(marks, plane), ring=ring)
            return self._segmenter(plane).correct_section(section, prompt, number % 2 == 1) - mask

        changes = np.stack(parallel_map(predict, range(len(indices))), axis)
        return interpolate(changes, np.interp(np.arange(_SIDE), cells, np.arange(len(cells))), axis)


@dataclass(frozen=True, eq=False)
class _Section:
    """An object's region on one slice, the channels' weights that found it, and its error."""

    plane: Plane
    region: np.ndarray
    weights: np.ndarray
    error: float

    @property
    def voxels(self) -> np.ndarray:
        return _lift(pixels_of(self.region), self.plane)

    @cached_property
    def depth(self) -> np.ndarray:
        return distance_to(~self.region)

    def core(self, share: float) -> np.ndarray:
        """List the voxels that lie at least at this share of the region's greatest depth."""
        return _lift(pixels_of(self.depth >= share * self.depth.max()), self.plane)


def _class_of(box: Enclosure, marks: Marks, roles: Roles) -> int:
    """Give a box its own class, or else that of the most strokes in it."""
    counts = {v: box.bounds.contains(own).sum() for v, own in marks.strokes.items()}
    held = [value for value in counts if counts[value] and value != roles.background]
    return box.value or max(held, key=counts.__getitem__, default=roles.unmarked)


def _remove_specks(solid: LogitMap, marks: ObjectPrompt) -> LogitMap:
    """Drop the unmarked parts that have under a tenth of the largest one's volume."""
    parts = components(solid.logits > 0)[0]
    sizes = np.bincount(parts.ravel())
    is_kept = sizes > 0.1 * sizes[1:].max(initial=0)
    is_kept[np.append(parts[solid.window.mark(marks.inside, _SIDE)], 0)] = True
    return LogitMap(solid.window, np.where(is_kept[parts], solid.logits, -1).astype(np.float32))


def _lift(pixels: np.ndarray, plane: Plane) -> np.ndarray:
    """Turn a slice's pixels (n, 2) into voxels (n, 3)."""
    return np.insert(pixels, plane[0], plane[1], axis=1)


def _on_slice(marks: ObjectPrompt, plane: Plane) -> ObjectPrompt:
    return ObjectPrompt(pixels_on(marks.inside, *plane), pixels_on(marks.outside, *plane))


def _is_inside(solids: list[LogitMap], voxels: np.ndarray) -> np.ndarray:
    return reduce(
        np.logical_or, (own.at(voxels) > 0 for own in solids), np.zeros(len(voxels), bool)
    )


def _spread(bounds: Window, axis: int, count: int, length: int | None = None) -> np.ndarray:
    """Choose the indices of up to ``count`` slices, evenly through ``bounds``."""
    places = bounds.low[axis] + bounds.size[axis] * (np.arange(count) + 0.5) / count
    return np.unique(places.astype(int).clip(0, length and length - 1))


def _flatten(window: Window, axis: int) -> Window:
    return Window(np.delete(window.low, axis), np.delete(window.high, axis))


def _cell_centres(window: Window, axis: int) -> np.ndarray:
    return window.low[axis] + window.size[axis] * (np.arange(_SIDE) + 0.5) / _SIDE


def _positions_in(box: Window, window: Window) -> tuple[np.ndarray, ...]:
    """Place a window's cells along each axis of a box, which spans 0 to 1, as an open grid."""
    places = [(_cell_centres(window, axis) - box.low[axis]) / box.size[axis] for axis in range(3)]
    return tuple(np.meshgrid(*np.array(places, np.float32), indexing="ij", sparse=True))


def _nearness(window: Window, voxels: np.ndarray) -> np.ndarray:
    """Give each cell 1 within a cell of ``voxels``, falling to 0 at three."""
    marked = window.mark(voxels, _SIDE).astype(np.float32)
    return np.minimum(12 * _smooth(marked, 2), 1) if marked.any() else marked


def _smooth(values: np.ndarray, times: int) -> np.ndarray:
    """Filter by (¼, ½, ¼) along each axis, so many times."""
    taps = reduce(np.convolve, [np.array([0.25, 0.5, 0.25])] * times)
    return separable(values, [taps] * 3)
