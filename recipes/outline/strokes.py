"""Prompts as people give them, in many styles, simulated from an object's mask.

Points are complex: column + i × row. A style gives the lines that a pen follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from skimage.morphology import skeletonize

from recipes.shapes import depth_in, polyline, wiggle

BACKGROUND, OBJECT = 1, 2
Lines = list[np.ndarray]

_ONLY_THE_MIDDLE = 0.2  # of strokes in any style keep to a small piece of their object


@dataclass(frozen=True, eq=False)
class _Part:
    """One piece of a mask: its pixels, and their depths from 0 to 1."""

    points: np.ndarray
    depths: np.ndarray

    def pick(self, rng: np.random.Generator, weights: np.ndarray, count: int = 1) -> np.ndarray:
        total = np.cumsum(weights, dtype=float)
        return self.points[np.searchsorted(total, rng.random(count) * total[-1])]

    def middle(self, rng: np.random.Generator) -> "_Part":
        """A round piece well inside, whose shape tells nothing of the whole."""
        distances = abs(self.points - self.pick(rng, self.depths**8))
        radius = np.quantile(distances, rng.uniform(0.05, 0.45)) + 1.5
        near = distances < radius
        return _Part(self.points[near], 1 - distances[near] / radius)

    def spine(self, angle: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The middles of ``count`` cuts across a direction, and half of each cut's span."""
        turned = self.points * np.exp(-1j * angle)
        cuts = ((turned.real - turned.real.min()) / (np.ptp(turned.real) + 1) * count).astype(int)
        weights = self.depths**2 + 1e-6
        sizes, mass = np.bincount(cuts), np.bincount(cuts, weights)
        middles = np.bincount(cuts, weights * turned.real) + 1j * np.bincount(
            cuts, weights * turned.imag
        )
        spans = 0.5j * sizes * count / (np.ptp(turned.real) + 1)
        back = np.exp(1j * angle)
        return back * middles[sizes > 0] / mass[sizes > 0], back * spans[sizes > 0]

    def long_axis(self, rng: np.random.Generator) -> float:
        """Its angle, the less exactly the rounder the part is."""
        offsets = self.points - self.points.mean()
        moment = np.mean(offsets**2) / (np.mean(abs(offsets) ** 2) + 1)
        return float(np.angle(moment + 0.12 * complex(*rng.normal(size=2))) / 2)


class Sketcher:
    """Draws strokes, rings and boxes in and around the objects of one 2-D mask."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask = np.ascontiguousarray(mask, bool)
        self.depth = depth_in(np.pad(mask, 1))[1:-1, 1:-1]
        self.gap = depth_in(~mask)
        self.radius = float(np.sqrt(np.count_nonzero(mask) / np.pi))
        self.parts = cv2.connectedComponents(mask.view(np.uint8))[1]

    @property
    def is_slender(self) -> bool:
        """Whether it is several times as long as it is thick, as a layer or a wall is."""
        return bool(self.radius > 1.9 * self.depth.max())

    def draw(
        self, rng: np.random.Generator, inside: str | None = None, outside: str | None = None
    ) -> np.ndarray:
        """Scribbles in one of ``INSIDE_STYLES`` and one of ``OUTSIDE_STYLES``; by default any."""
        is_partial = inside is None and rng.random() < _ONLY_THE_MIDDLE
        if self.is_slender and not is_partial:
            inside = inside or ("midline" if rng.random() < 0.6 else None)
            outside = outside or ("beside" if rng.random() < 0.5 else None)
        within = INSIDE_STYLES[
            inside or rng.choice([*INSIDE_STYLES] if is_partial else _INSIDE_DRAWS)
        ]
        around = OUTSIDE_STYLES[outside or rng.choice(_OUTSIDE_DRAWS)]
        width = self.radius * rng.uniform(0.02, 0.14)
        clear = self.gap > max(self.radius * rng.uniform(0, 0.12), 1)
        strokes = BACKGROUND * (self.ink(around(self, rng), width) & clear).astype(np.uint8)
        for part in self._parts:
            deepest = part.points[[part.depths.argmax()]]
            depth = self.depth[int(deepest[0].imag), int(deepest[0].real)]
            core = self.depth >= max(rng.uniform(0, 0.3) * depth, 1)
            ink = (
                self.ink(within(part.middle(rng) if is_partial else part, rng), min(width, depth))
                & core
            )
            strokes[ink if ink.any() else self.ink([deepest], width) & core] = OBJECT
        return strokes

    def ring(self, rng: np.random.Generator) -> np.ndarray:
        """The corners of a closed line around the objects: loose or tight, round or square."""
        if rng.random() < 0.12:
            top, left, bottom, right = self.box(rng) + np.array([-1, -1, 0, 0])
            corners = np.array([left, right, right, left]) + 1j * np.array(
                [top, top, bottom, bottom]
            )
        else:
            distance = rng.uniform(0.1, 0.6) if rng.random() < 0.75 else rng.uniform(0.05, 1.3)
            corners = self.orbit(rng, distance, rng.uniform(0, 0.9))
        return self._within_image(corners)

    def box(self, rng: np.random.Generator) -> np.ndarray:
        """(top, left, bottom, right) as a slice's bounds: exact, or a little off, or loose."""
        left, top, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        slack = rng.choice([0, 0.05, 0.1, 0.13], p=[0.2, 0.2, 0.4, 0.2]) * rng.random(4)
        slack += rng.normal(0, 0.05 * rng.random() ** 2, 4)
        slack += (rng.random() < 0.07) * rng.uniform(0, 0.25) * rng.uniform(0.5, 1.5, 4)
        box = [top, left, top + height, left + width] + slack * [-height, -width, height, width]
        box += (rng.random() < 0.3) * rng.uniform(0, 2.5, 4) * [-1, -1, 1, 1]
        return np.rint(box).astype(int).clip(0, self.mask.shape * 2)

    def correct(
        self, strokes: np.ndarray, found: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """``strokes`` and one more, in the deepest part of what ``found`` has wrong."""
        missed, added = self.mask & ~found, found & ~self.mask
        room = np.maximum(*(depth_in(np.pad(error, 1)) for error in (missed, added)))[1:-1, 1:-1]
        if room.max() < 1.5:
            return strokes
        centre = np.unravel_index(room.argmax(), room.shape)
        near = np.argwhere(room >= 0.6 * room.max())
        near = near[np.hypot(*(near - centre).T) <= self.radius * rng.uniform(0.02, 0.4)]
        part = _Part(near @ [1j, 1], room[tuple(near.T)])
        line = part.spine(part.long_axis(rng), 5)[0]
        ink = self.ink([line, np.array([complex(*centre[::-1])])], rng.uniform(0, 0.8) * room.max())
        value, error = (OBJECT, missed) if missed[centre] else (BACKGROUND, added)
        return np.where(ink & error, value, strokes).astype(np.uint8)

    def ink(self, lines: Lines, width: float) -> np.ndarray:
        """The pixels under a pen of ``width``, which stays inside the image."""
        return polyline(self.mask.shape, list(map(self._within_image, lines)), width)

    def orbit(self, rng: np.random.Generator, distance: float, wobble: float = 0.3) -> np.ndarray:
        """96 points on a smooth curve, about ``distance`` radii from the objects' convex hull."""
        normals = np.exp(2j * np.pi * (np.arange(96) / 96 + rng.random()))
        reach = (self._hull * normals[:, np.newaxis].conj()).real.max(axis=1)
        shift = 0.5 * wobble * complex(*rng.normal(size=2))
        slack = np.exp(wobble * wiggle(rng, 96, 4, 1.4) + (shift * normals).real)
        centre = self._hull.mean()
        reach += 1.5 + distance * self.radius * slack - (centre * normals.conj()).real
        # The distance along each ray to the nearest of the lines that bound the grown hull.
        cosines = (normals * normals[:, np.newaxis].conj()).real
        rays = (reach / np.maximum(cosines, 1e-3)).min(axis=1)
        rays = np.convolve(np.tile(rays, 3), np.ones(5) / 5, "same")[96:192]
        return self._within_image(centre + rays * normals)

    def _within_image(self, points: np.ndarray) -> np.ndarray:
        rows, columns = self.mask.shape
        return points.real.clip(0, columns - 1) + 1j * points.imag.clip(0, rows - 1)

    @cached_property
    def _hull(self) -> np.ndarray:
        return cv2.convexHull(cv2.findNonZero(self.mask.view(np.uint8))).reshape(-1, 2) @ [1, 1j]

    @cached_property
    def _parts(self) -> list[_Part]:
        columns, rows = cv2.findNonZero(self.mask.view(np.uint8)).reshape(-1, 2).T
        owners, depths = self.parts[rows, columns], self.depth[rows, columns]
        sizes = np.bincount(owners)
        pieces = [owners == part for part in np.flatnonzero(sizes >= 0.01 * sizes.max())]
        return [_Part(columns[p] + 1j * rows[p], depths[p] / depths[p].max()) for p in pieces]


def _line(part: _Part, rng: np.random.Generator) -> Lines:
    """A wavy line, roughly along the middle."""
    middles, spans = part.spine(part.long_axis(rng), 20)
    t = np.linspace(-1, 1, len(middles))
    wave = rng.uniform(0, 0.3) * np.sin(rng.uniform(2, 8) * t + rng.uniform(0, 7))
    line = middles + spans * (wave + rng.normal(0, 0.1) + rng.normal(0, 0.15) * t)
    return [line[abs(t - rng.normal(0, 0.07)) < rng.uniform(0.22, 0.8)]]


def _midline(part: _Part, rng: np.random.Generator) -> Lines:
    """A line along the skeleton, which follows a bent object, and stops short of its ends."""
    corner = complex(part.points.real.min() - 1, part.points.imag.min() - 1)
    rows, columns = (
        own.astype(int) for own in ((part.points - corner).imag, (part.points - corner).real)
    )
    core = np.zeros((rows.max() + 2, columns.max() + 2), bool)
    core[rows, columns] = part.depths >= rng.uniform(0.2, 0.45)
    around = cv2.findContours(skeletonize(core).view(np.uint8), cv2.RETR_EXTERNAL, 1)[0]
    path = max(around, key=len).reshape(-1, 2) @ [1, 1j]  # there and back, or once round
    turns = abs(np.roll(path, 4) - np.roll(path, -4))
    path = np.roll(path, -np.argmin(turns - 1e-3 * abs(path - path.mean())))
    path = path[: 1 + int(len(path) * (0.5 if turns.min() < 3 else rng.uniform(0.5, 1)))]
    first, last = (rng.uniform(0, 0.3, 2) * len(path)).astype(int)
    path = path[first : len(path) - last]
    return [corner + path + rng.uniform(0, 2) * np.sin(np.arange(len(path)) / rng.uniform(5, 25))]


def _zigzag(part: _Part, rng: np.random.Generator) -> Lines:
    """To and fro, to fill the object."""
    middles, spans = part.spine(rng.uniform(0, 7), int(rng.integers(5, 16)))
    swing = (-1) ** np.arange(len(spans)) * rng.uniform(0.45, 0.9) + rng.normal(0, 0.1, len(spans))
    return [(middles + swing * spans)[rng.integers(2) : len(spans) - rng.integers(2)]]


def _dab(part: _Part, rng: np.random.Generator) -> Lines:
    return [part.pick(rng, part.depths ** rng.choice([2, 6, 20]))]


def _dabs(part: _Part, rng: np.random.Generator) -> Lines:
    return list(part.pick(rng, part.depths**1.5, int(rng.integers(2, 7)))[:, np.newaxis])


def _scrawl(part: _Part, rng: np.random.Generator) -> Lines:
    return [part.pick(rng, part.depths * (part.depths > 0.25), int(rng.integers(2, 7)))]


def _cross(part: _Part, rng: np.random.Generator) -> Lines:
    angle, trim = part.long_axis(rng), int(rng.integers(1, 4))
    return [part.spine(angle + turn, 12)[0][trim:-trim] for turn in (0, rng.normal(1.57, 0.3))]


def _loop(part: _Part, rng: np.random.Generator) -> Lines:
    """Part or all of a curve that follows the border."""
    middles, spans = part.spine(part.long_axis(rng), 16)
    fraction, trim = rng.uniform(0.3, 0.75), int(rng.integers(1, 5))
    sides = [(middles + side * fraction * spans)[trim:-trim][::side] for side in (1, -1)]
    loop = np.concatenate([*sides, sides[0][:1]])
    return [loop[: int(len(loop) * rng.uniform(0.5, 1.4))]]


def _spiral(part: _Part, rng: np.random.Generator) -> Lines:
    """Round and round, outwards from the middle."""
    centre, radius = part.pick(rng, part.depths**8), np.sqrt(len(part.points) / np.pi)
    t = np.linspace(rng.uniform(0, 0.5), 1, 70)
    turns = np.exp(1j * (rng.uniform(0, 7) + rng.uniform(6, 22) * t))
    stretch = rng.uniform(0, 0.35) * np.exp(2j * part.long_axis(rng))
    return [centre + radius * rng.uniform(0.25, 0.8) * t * (turns + stretch * turns.conj())]


def _patch(part: _Part, rng: np.random.Generator) -> Lines:
    return [part.points[part.depths >= rng.uniform(0.3, 0.85)]]


def _pieces(
    sketcher: Sketcher, rng: np.random.Generator, count: int, fraction: float, far: float
) -> Lines:
    """``count`` arcs, spread round the objects, that cover ``fraction`` of the way."""
    distance, start = rng.triangular(0.1, 0.5 * far, far), rng.random()
    lines = []
    for piece in range(count):
        orbit = sketcher.orbit(rng, distance * rng.uniform(0.7, 1.3))
        turn = start + (piece + rng.normal(0, 0.12)) / count
        first = np.argmin((np.angle(orbit - orbit.mean()) / (2 * np.pi) - turn) % 1)
        lines.append(
            np.roll(orbit, -first)[: 1 + int(96 * fraction / count * rng.uniform(0.6, 1.4))]
        )
    return lines


def _arcs(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    return _pieces(sketcher, rng, int(rng.integers(2, 6)), rng.uniform(0.15, 0.6), 1.8)


def _spots(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    return _pieces(sketcher, rng, int(rng.integers(1, 7)), 0.03, 1.8)


def _one_side(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    return _pieces(sketcher, rng, 1, rng.uniform(0.02, 0.45), 1.8)


def _far(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    return _pieces(sketcher, rng, int(rng.integers(1, 5)), rng.uniform(0.1, 0.9), 5)


def _ring(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """Most or all of the way round."""
    orbit = sketcher.orbit(rng, 0.12 * 15 ** rng.random(), rng.uniform(0, 1))
    return [np.append(orbit, orbit[0])[: int(96 * rng.uniform(0.6, 1.3))]]


def _contour(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """Stretches of a line that follows the border, into its bays too."""
    near = sketcher.gap < 2 + sketcher.depth.max() * rng.uniform(0.2, 1.2)
    outlines = cv2.findContours(near.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    lines = [np.roll(line.reshape(-1, 2) @ [1, 1j], rng.integers(999)) for line in outlines]
    parts = [part for line in lines for part in np.array_split(line, rng.integers(1, 5))]
    return [part[: int(len(part) * rng.uniform(0.3, 1))] for part in parts]


def _beside(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """A few short lines that run along the border, at one distance from it."""
    scale = rng.choice([0.5 * sketcher.radius, 2 * sketcher.depth.max()])
    near = sketcher.gap < 2.5 + scale * rng.uniform(0.2, 1.4)
    outlines = cv2.findContours(near.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    lines = [np.roll(line.reshape(-1, 2) @ [1, 1j], rng.integers(999)) for line in outlines]
    parts = [part for line in lines for part in np.array_split(line, rng.integers(2, 7))]
    share = rng.uniform(0.15, 0.55)
    return [part[rng.integers(len(part) // 3 + 1) :][: int(len(part) * share)] for part in parts]


def _sides(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """Two to four straight lines, along the sides of a loose box."""
    margins = sketcher.radius * 0.15 * 20 ** rng.random() * rng.uniform(0.6, 1.4, 4)
    top, left, bottom, right = sketcher.box(rng) + margins * [-1, -1, 1, 1]
    corners = np.array([left, right, right, left]) + 1j * np.array([top, top, bottom, bottom])
    trim = rng.uniform(0, 0.35)
    steps = np.linspace(trim, 1 - trim, 6)
    sides = rng.permutation(4)[: rng.integers(2, 5)]
    return [corners[side - 1] + steps * (corners[side] - corners[side - 1]) for side in sides]


def _dashes(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """Short straight lines in any direction, each at a distance of its own."""
    places = np.concatenate(_pieces(sketcher, rng, int(rng.integers(2, 8)), 0, 2.2))
    halves = sketcher.radius * rng.uniform(0.05, 0.4) * np.exp(7j * rng.random(len(places)))
    return list(np.column_stack([places - halves, places + halves]))


def _hatching(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    """Zigzags beside the objects."""
    lines = _pieces(sketcher, rng, int(rng.integers(1, 4)), rng.uniform(0.3, 0.9), 1.8)
    swing = sketcher.radius * rng.uniform(0.1, 0.5)
    return [line[::3] + swing * rng.normal(size=(len(line[::3]), 2)) @ [1, 1j] for line in lines]


def _none(sketcher: Sketcher, rng: np.random.Generator) -> Lines:
    return []


INSIDE_STYLES: dict[str, Callable[[_Part, np.random.Generator], Lines]] = {
    "line": _line, "zigzag": _zigzag, "dab": _dab, "dabs": _dabs, "scrawl": _scrawl,
    "cross": _cross, "loop": _loop, "spiral": _spiral, "patch": _patch, "midline": _midline,
}  # fmt: skip
OUTSIDE_STYLES: dict[str, Callable[[Sketcher, np.random.Generator], Lines]] = {
    "arcs": _arcs, "ring": _ring, "contour": _contour, "spots": _spots, "sides": _sides,
    "hatching": _hatching, "one side": _one_side, "far": _far, "dashes": _dashes, "none": _none,
    "beside": _beside,
}  # fmt: skip
# What people draw most is listed more often.
_INSIDE_DRAWS = [*INSIDE_STYLES, *["line"] * 5, "midline", "zigzag", "zigzag", "dab"]
_OUTSIDE_DRAWS = [*OUTSIDE_STYLES, *["arcs"] * 4, *["beside"] * 3, "ring", "ring"]
