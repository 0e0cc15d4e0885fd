"""A key frame's objects, carried in one direction through a cine loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.imaging.morphology import components, dilate, distance_to, largest_component
from vqseg.presets.outline.cine.matching import grid_points, interpolate
from vqseg.presets.outline.cine.tracker import KNOTS, Tracker
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

_EDGE_WIDTH = 0.025  # radii from an outline, for each unit of logit
_MOST_CELLS = 128  # along a side of an outline's map
_SPECK = 12  # pixels; an object this small is ignored if another is fifty times as large
_TOUCHING = 2  # pixels; objects that meet when dilated by this move together
_REACH, _NOISY_REACH = 2, 6  # frames on each side in a smoothing; the second where speckle is new
_JUMP = 0.25  # radii; no smoothing moves an object further


@dataclass(frozen=True, eq=False)
class Outline:
    """One connected object of a class in a frame, as each cell's depth in it, in pixels."""

    value: int
    depths: LogitMap
    radius: float

    def overlaps(self, other: "Outline") -> bool:
        one, two = self.depths.extent, other.depths.extent
        overlap = np.minimum(one.high, two.high) - np.maximum(one.low, two.low)
        return self.value == other.value and bool((overlap > 0).all())

    def blend(self, other: "Outline", share: float) -> "Outline":
        """Interpolate the shape, ``share`` of the way to another."""
        first, second = self.depths, other.depths
        low = np.minimum(first.window.low, second.window.low)
        window = Window(low, np.maximum(first.window.high, second.window.high))
        one, two = (
            window.take(depths.logits, depths.window, _count_cells(window))
            for depths in (first, second)
        )
        return Outline(self.value, LogitMap(window, one + share * (two - one)), self.radius)


class Group:
    """Objects that touch, and so are carried by one mesh. ``parts`` numbers them from 1.

    Attributes
    ----------
    values
        The class of each part.
    motions
        For the key frame and each one since: how far the mesh's knots have moved, in pixels, or
        None if the objects are lost. Nothing else is kept of a frame.
    similarities
        Of the same frames to the key frame, up to 1.
    """

    def __init__(self, tracker: Tracker, parts: np.ndarray, values: list[int]) -> None:
        self.values, self._tracker, self._shape = values, tracker, parts.shape
        self._knots = cv2.transform(grid_points(KNOTS), tracker.key.pose)
        self.motions: list[np.ndarray | None] = [np.zeros(self._knots.shape, np.float16)]
        self.similarities, self._is_noisy = [1.0], [False]
        window = self._bound(self._knots)
        self._corner = window.low[::-1]
        parts = parts[tuple(map(slice, window.low, window.high))]
        self._depths = [_find_depths(parts == n) for n in range(1, len(values) + 1)]
        self._radius = float(np.sqrt(np.count_nonzero(parts) / np.pi))

    def advance(self, image: np.ndarray) -> None:
        match = self._tracker.advance(image)
        self.motions.append((match.knots - self._knots).astype(np.float16) if match else None)
        self.similarities.append(match.similarity if match else 0)
        self._is_noisy.append(match is not None and match.is_speckle_new)

    def outlines(self, step: int) -> list[Outline]:
        """Warp the key frame's outlines to the frame that is ``step`` frames from it."""
        if self.motions[step] is None:
            return []
        knots = self._knots + self._smooth_motion(step)
        window = self._bound(knots)
        cells = _count_cells(window) if step else tuple(window.size)
        sources = _invert_mesh(self._knots, knots, window, cells) - self._corner
        return [
            Outline(value, LogitMap(window, interpolate(depths, sources)), self._radius)
            for value, depths in zip(self.values, self._depths, strict=True)
        ]

    def _smooth_motion(self, step: int) -> np.ndarray:
        """Damp flicker by Savitzky and Golay's quadratic filter, which keeps a beat's depth."""
        motion, is_noisy = np.array(self.motions[step], np.float32), self._is_noisy[step]
        reach = _NOISY_REACH if is_noisy else _REACH
        around = range(max(step - reach, 0), min(step + reach + 1, len(self.motions)))
        steps = [other for other in around if self.motions[other] is not None]
        if step == 0 or len(steps) < 5:
            return motion
        weights = np.linalg.pinv(np.vander(np.subtract(steps, step), 3))[-1].astype(np.float32)
        smooth = np.tensordot(weights, np.array([self.motions[n] for n in steps], np.float32), 1)
        shift = (motion - smooth).mean(axis=(0, 1))
        keeps_position = not is_noisy or np.hypot(*shift) > _JUMP * self._radius
        return smooth + shift if keeps_position else smooth

    def _bound(self, knots: np.ndarray) -> Window:
        """Find the pixels that a mesh covers."""
        points = knots.reshape(-1, 2)[:, ::-1]
        low = points.min(axis=0).clip(0, np.subtract(self._shape, 1)).astype(int)
        return Window(low, (points.max(axis=0) + 2).clip(low + 1, self._shape).astype(int))


class Track:
    """The objects in the ``labels`` of the frame ``key``, followed in a ``direction`` of ±1."""

    def __init__(
        self,
        image: np.ndarray,
        spacing: np.ndarray,
        labels: np.ndarray,
        background: int,
        field: np.ndarray,
        key: int,
        direction: int,
    ) -> None:
        self.key, self.direction, self.end = key, direction, key
        self.groups = [
            Group(Tracker(image, spacing, parts, field), parts, values)
            for parts, values in _find_groups(labels, background)
        ]

    def advance(self, image: np.ndarray) -> None:
        self.end += self.direction
        for group in self.groups:
            group.advance(image)

    def covers(self, frame: int) -> bool:
        return 0 <= (frame - self.key) * self.direction <= abs(self.end - self.key)

    def outlines(self, frame: int) -> list[Outline]:
        step = abs(frame - self.key)
        return [outline for group in self.groups for outline in group.outlines(step)]

    def lost(self, frame: int) -> list[int]:
        """List the class of each object that is lost in a frame."""
        step = abs(frame - self.key)
        return [v for group in self.groups if group.motions[step] is None for v in group.values]

    def similarity(self, frame: int) -> float:
        """Average the objects' similarity to the key frame, which is at most 1."""
        step = abs(frame - self.key)
        return float(np.mean([group.similarities[step] for group in self.groups] or 1))

    def count(self, value: int) -> int:
        return sum(group.values.count(value) for group in self.groups)


def to_logits(outlines: list[Outline]) -> Objects:
    """Turn outlines into each class's objects, each in one piece."""
    objects: dict[int, list[LogitMap]] = {}
    for outline in outlines:
        logits = outline.depths.logits / (_EDGE_WIDTH * outline.radius)
        logits = np.where(largest_component(logits > 0), logits, -abs(logits))
        found = LogitMap(outline.depths.window, logits.clip(-MAX_LOGIT, MAX_LOGIT))
        objects.setdefault(outline.value, []).append(found)
    return objects


def _find_groups(labels: np.ndarray, background: int) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yield each set of touching objects: a map that numbers them, and their classes."""
    marked = labels != background
    groups = components(dilate(marked, _TOUCHING))[0] * marked
    sizes = np.bincount(groups[marked], minlength=1)
    for number in np.flatnonzero(sizes > min(_SPECK, sizes.max() / 50)):
        group = groups == number
        parts, values = np.zeros(labels.shape, np.int32), list[int]()
        for value in np.unique(labels[group]).tolist():
            numbers, count = components(group & (labels == value))
            np.copyto(parts, numbers + len(values), where=numbers > 0)
            values += [value] * count
        yield parts, values


def _invert_mesh(
    before: np.ndarray, after: np.ndarray, window: Window, cells: tuple[int, ...]
) -> np.ndarray:
    """Find where the cells of a window were, before a regular mesh's knots moved.

    The affine part of the motion is inverted exactly, and the rest by fixed-point iteration.
    """
    indices = np.dstack(np.meshgrid(range(KNOTS), range(KNOTS))).astype(np.float32)  # as (x, y)
    terms = np.column_stack([indices.reshape(-1, 2), np.ones(KNOTS**2)])
    to_mesh = cv2.invertAffineTransform(np.linalg.lstsq(terms, after.reshape(-1, 2))[0].T)
    bends = cv2.transform(after, to_mesh) - indices
    rows, columns = (
        np.float32(low - 0.5)
        + (np.arange(count, dtype=np.float32) + 0.5) * np.float32(size / count)
        for low, size, count in zip(window.low, window.size, cells, strict=True)
    )
    found = targets = cv2.transform(np.dstack(np.meshgrid(columns, rows)), to_mesh)
    for _ in range(4):
        found = targets - interpolate(bends, found)
    steps = np.diag(before[1, 1] - before[0, 0])
    return cv2.transform(found, np.column_stack([steps, before[0, 0]]))


def _find_depths(region: np.ndarray) -> np.ndarray:
    """Compute signed distances in pixels, a little too large so that neighbours leave no gap."""
    return distance_to(~region) - distance_to(region) - region + np.float32(0.501)


def _count_cells(window: Window) -> tuple[int, ...]:
    return tuple(np.minimum(window.size, _MOST_CELLS).tolist())
