"""A key frame's objects carried one way through a loop, and two such tracks blended."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.cine.kalman import Tracker
from vqseg.presets.outline.cine.mesh import Mesh, sampled
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

_EDGE_WIDTH = 0.025  # radii from an outline, for each unit of logits
_MOST_CELLS = 128  # along a side of an object's estimate
_SPECK = 12  # pixels; beside a far larger object, so small a one is a slip of the brush
_TOUCHING = np.ones((5, 5), np.uint8)  # objects that meet when grown by this move together


@dataclass(frozen=True, eq=False)
class Outline:
    """One connected object of a class in a frame. Its estimate holds depths, in pixels."""

    value: int
    estimate: LogitMap
    radius: float

    def overlaps(self, other: "Outline") -> bool:
        one, two = self.estimate.extent, other.estimate.extent
        overlap = np.minimum(one.high, two.high) - np.maximum(one.low, two.low)
        return self.value == other.value and bool((overlap > 0).all())

    def on(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        return window.take(self.estimate.logits, self.estimate.window, shape)


class Group:
    """Objects that touch, and so move as one. ``parts`` numbers them from 1, for ``values``."""

    def __init__(
        self,
        grey: np.ndarray,
        spacing: np.ndarray,
        parts: np.ndarray,
        values: list[int],
        field: np.ndarray,
    ) -> None:
        tracker = self.tracker = Tracker(grey, spacing, parts, field)
        self.values, self._shape = values, parts.shape
        self._mesh: Mesh = tracker.mesh
        self._poses, self.is_lost, self.similarity = (
            tracker.poses,
            tracker.is_lost,
            tracker.similarity,
        )
        window = self._mesh.window
        self._low = window.low.clip(0).astype(int)
        part = parts[tuple(map(slice, self._low, np.ceil(window.high).astype(int)))]
        self._depths = [_depth(part == number) for number in range(1, len(values) + 1)]

    def outlines(self, step: int) -> list[Outline]:
        if self.is_lost[step]:
            return []
        pose = self._poses[step]
        bounds = self._mesh.bounds(pose, -0.08)
        low = bounds.low.clip(0, np.subtract(self._shape, 1)).astype(int)
        window = Window(low, np.ceil(bounds.high).clip(low + 1, self._shape).astype(int))
        sources = self._mesh.sources(pose, window, _cells_of(window))
        sources -= self._low[::-1]
        radius = float(self._mesh.radius.mean())
        return [
            Outline(value, LogitMap(window, sampled(depths, sources)), radius)
            for value, depths in zip(self.values, self._depths, strict=True)
        ]


class Track:
    """The objects of the ``labels`` of the frame ``key``, followed in a ``direction`` of ±1."""

    def __init__(
        self,
        grey: np.ndarray,
        spacing: np.ndarray,
        labels: np.ndarray,
        background: int,
        field: np.ndarray,
        key: int,
        direction: int,
    ) -> None:
        self.key, self.direction, self.end = key, direction, key
        self.groups = [Group(grey, spacing, *group, field) for group in _groups(labels, background)]

    def advance(self, grey: np.ndarray) -> None:
        self.end += self.direction
        for group in self.groups:
            group.tracker.advance(grey)

    def finish(self) -> None:
        """Keep only what drawing needs."""
        for group in self.groups:
            group.tracker.smooth()
            del group.tracker

    def covers(self, frame: int) -> bool:
        return 0 <= (frame - self.key) * self.direction <= abs(self.end - self.key)

    def outlines(self, frame: int) -> list[Outline]:
        return [
            outline for group in self.groups for outline in group.outlines(abs(frame - self.key))
        ]

    def lost(self, frame: int) -> list[int]:
        """The class of each object that is lost in a frame."""
        groups = (group for group in self.groups if group.is_lost[abs(frame - self.key)])
        return [value for group in groups for value in group.values]

    def count(self, value: int) -> int:
        return sum(group.values.count(value) for group in self.groups)


def blended(one: Outline, other: Outline, share: float) -> Outline:
    """An outline that lies ``share`` of the way from one to the other."""
    first, second = one.estimate.window, other.estimate.window
    window = Window(np.minimum(first.low, second.low), np.maximum(first.high, second.high))
    shape = _cells_of(window)
    depths = (1 - share) * one.on(window, shape) + share * other.on(window, shape)
    return Outline(one.value, LogitMap(window, depths), one.radius)


def objects_of(outlines: list[Outline]) -> Objects:
    """Each outline's largest region, by class."""
    objects: dict[int, list[LogitMap]] = {}
    for outline in outlines:
        logits = (outline.estimate.logits / (_EDGE_WIDTH * outline.radius)).clip(
            -MAX_LOGIT, MAX_LOGIT
        )
        count, regions = cv2.connectedComponents((logits > 0).view(np.uint8))
        if count > 2:
            largest = 1 + np.bincount(regions.ravel())[1:].argmax()
            logits = np.where(regions == largest, logits, -abs(logits))
        objects.setdefault(outline.value, []).append(LogitMap(outline.estimate.window, logits))
    return objects


def _groups(labels: np.ndarray, background: int) -> Iterator[tuple[np.ndarray, list[int]]]:
    """For each set of objects that touch: their numbers on the picture, and their classes."""
    marked = labels != background
    groups = cv2.connectedComponents(cv2.dilate(marked.view(np.uint8), _TOUCHING))[1] * marked
    sizes = np.bincount(groups[marked], minlength=1)
    for number in np.flatnonzero(sizes > min(_SPECK, sizes.max() / 50)):
        group = groups == number
        parts, values = np.zeros(labels.shape, np.int32), list[int]()
        for value in np.unique(labels[group]).tolist():
            found, numbers = cv2.connectedComponents((group & (labels == value)).view(np.uint8))
            np.copyto(parts, numbers + len(values), where=numbers > 0)
            values += [value] * (found - 1)
        yield parts, values


def _depth(region: np.ndarray) -> np.ndarray:
    """Pixels from the outline, negative outside; a hair more, so that neighbours leave no gap."""
    return distance_to(~region) - distance_to(region) - region + np.float32(0.501)


def _cells_of(window: Window) -> tuple[int, ...]:
    return tuple(np.minimum(window.size, _MOST_CELLS).tolist())
