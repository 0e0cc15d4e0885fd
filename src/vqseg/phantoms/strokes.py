"""Strokes as people draw them, in many styles, simulated from an object's mask."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

BACKGROUND, OBJECT = 1, 2


class Sketcher:
    """Draws strokes in and around the objects of one 2-D mask."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].astype(np.float32)
        self.gap = ndimage.distance_transform_edt(~mask).astype(np.float32)
        self.radius = float(np.sqrt(mask.sum() / np.pi))
        self.parts, count = ndimage.label(mask)
        sizes = np.bincount(self.parts.ravel())[1:]
        self._objects = [
            np.argwhere(self.parts == part + 1)
            for part in range(count)
            if sizes[part] >= 0.01 * sizes.max()
        ]

    def draw(
        self, rng: np.random.Generator, inside: str | None = None, outside: str | None = None
    ) -> np.ndarray:
        """Scribbles in one of ``INSIDE_STYLES`` and one of ``OUTSIDE_STYLES``; by default any."""
        within = INSIDE_STYLES[inside or rng.choice(_INSIDE_DRAWS)]
        around = OUTSIDE_STYLES[outside or rng.choice(_OUTSIDE_DRAWS)]
        width = self.radius * rng.uniform(0.015, 0.07)
        strokes = np.zeros(self.mask.shape, np.uint8)
        clear = self.gap > max(0.06 * self.radius, 1)
        strokes[self.ink(around(self, rng), width) & clear] = BACKGROUND
        for voxels in self._objects:
            depths = self.depth[tuple(voxels.T)]
            core = np.zeros_like(self.mask)
            core[tuple(voxels[depths >= rng.uniform(0.1, 0.35) * depths.max()].T)] = True
            ink = self.ink(within(voxels, depths / depths.max(), rng), width) & core
            if not ink.any():
                ink = self.ink(voxels[[depths.argmax()]], width) & core
            strokes[ink] = OBJECT
        return strokes

    def correct(
        self, strokes: np.ndarray, found: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """``strokes`` and one more, in the deepest part of what ``found`` has wrong."""
        missed, added = self.mask & ~found, found & ~self.mask
        room = np.maximum(*(ndimage.distance_transform_cdt(np.pad(e, 1)) for e in (missed, added)))
        room = room[1:-1, 1:-1]
        if room.max() < 2:
            return strokes
        centre = np.array(np.unravel_index(room.argmax(), room.shape))
        near = np.argwhere(room >= 0.6 * room.max())
        near = near[np.hypot(*(near - centre).T) <= self.radius * rng.uniform(0.02, 0.4)]
        is_missed = missed[tuple(centre)]
        ink = self.ink(near, 0) & (missed if is_missed else added)
        return np.where(ink, OBJECT if is_missed else BACKGROUND, strokes).astype(np.uint8)

    def ink(self, points: np.ndarray, width: float) -> np.ndarray:
        """The pixels within ``width`` of ``points`` (n, 2), which are kept inside the image."""
        reach = int(width + 0.5)
        offsets = np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach
        brush = offsets[np.hypot(*offsets.T) <= width + 0.5]
        pixels = (np.rint(points).astype(int)[:, np.newaxis] + brush).reshape(-1, 2)
        ink = np.zeros_like(self.mask)
        ink[tuple(pixels.clip(0, np.array(ink.shape) - 1).T)] = True
        return ink

    def orbit(self, distance: float) -> tuple[np.ndarray, np.ndarray]:
        """The curve ``distance`` radii from the objects, in the image; and its turns, 0 to 1."""
        near = self.gap <= distance * self.radius + 2
        near[:2] = near[-2:] = near[:, :2] = near[:, -2:] = False
        points = np.argwhere((near ^ np.roll(near, 1, 0)) | (near ^ np.roll(near, 1, 1)))
        return points, _turns(points - np.concatenate(self._objects).mean(axis=0))


def _turns(offsets: np.ndarray) -> np.ndarray:
    return np.arctan2(*offsets.T) / (2 * np.pi) % 1


def _segment(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linspace(start, end, int(np.hypot(*(end - start))) + 2)


def _line(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A wavy line, roughly along the long axis."""
    middle = np.average(voxels, axis=0, weights=depths**2)
    spreads, axes = np.linalg.eigh((voxels - middle).T @ (voxels - middle) / len(voxels))
    short, long = 2 * np.sqrt(spreads.clip(0))
    angle = np.arctan2(*axes[:, 1]) + rng.normal(0, 0.5) * short / max(long, 1)
    along, across = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
    t = np.linspace(-1, 1, int(2 * long) + 2)[:, np.newaxis]
    wave = rng.uniform(0, 0.2) * np.sin(rng.uniform(1, 4) * t + rng.uniform(0, 7))
    shift = rng.normal(0, 0.08, 2)
    return (
        middle
        + (rng.uniform(0.3, 0.8) * t + shift[0]) * long * along
        + (wave + shift[1]) * short * across
    )


def _pick(voxels: np.ndarray, odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(voxels, count, p=odds.astype(float) / odds.sum(dtype=float))


def _dab(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    blot = rng.uniform(-1, 1, (12, 2)) * rng.uniform(0, 0.06) * np.sqrt(len(voxels))
    return _pick(voxels, depths**6, 1, rng) + blot


def _dabs(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _pick(voxels, depths * (depths > 0.35), int(rng.integers(2, 7)), rng)


def _scrawl(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    corners = _pick(voxels, depths * (depths > 0.3), int(rng.integers(2, 7)), rng)
    return np.concatenate(list(map(_segment, corners[:-1], corners[1:])))


def _cross(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    line = _line(voxels, depths, rng)
    middle = line.mean(axis=0)
    return np.concatenate([line, middle + (line - middle)[:, ::-1] * [1, -1] * rng.uniform(0.4, 1)])


def _inner_loop(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Part or all of a curve that follows the border; in a thin object, its middle line."""
    points = voxels[np.abs(depths - rng.uniform(0.35, 0.85)) < 0.05]
    turns = _turns(points - voxels.mean(axis=0))
    return points[(turns + rng.random()) % 1 < rng.uniform(0.4, 1.4)]


def _patch(voxels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return voxels[depths >= rng.uniform(0.45, 0.85)]


def _pieces(
    sketcher: Sketcher, rng: np.random.Generator, count: int, share: float, far: float
) -> np.ndarray:
    """``count`` arcs, spread round the objects, that cover ``share`` of the way."""
    distance, start, pieces = rng.uniform(0.2, far), rng.random(), []
    for piece in range(count):
        points, turns = sketcher.orbit(distance * rng.uniform(0.7, 1.3))
        first = start + (piece + rng.normal(0, 0.15)) / count
        pieces.append(points[(turns - first) % 1 < share / count * rng.uniform(0.6, 1.4)])
    return np.concatenate(pieces)


def _arcs(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    return _pieces(sketcher, rng, int(rng.integers(2, 6)), rng.uniform(0.2, 0.6), 1.2)


def _spots(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    return _pieces(sketcher, rng, int(rng.integers(1, 7)), 0.05, 1.3)


def _one_side(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    return _pieces(sketcher, rng, 1, rng.uniform(0.02, 0.35), 1.5)


def _ring(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    points, turns = sketcher.orbit(rng.uniform(0.15, 1.2))
    wobble = np.sin(2 * np.pi * (turns[:, np.newaxis] * rng.integers(1, 4, 2) + rng.random(2)))
    points = points + wobble * sketcher.radius * rng.uniform(0, 0.2)
    return points[(turns + rng.random()) % 1 < rng.uniform(0.7, 1.3)]


def _box(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    """Two to four straight lines, along the sides of a loose box."""
    voxels = np.argwhere(sketcher.mask)
    margins = sketcher.radius * rng.uniform(0.15, 1.5) * rng.uniform(0.6, 1.4, (2, 2))
    (top, left), (bottom, right) = voxels.min(axis=0) - margins[0], voxels.max(axis=0) + margins[1]
    corners = np.array([[top, left], [top, right], [bottom, right], [bottom, left]])
    sides = [_segment(corners[s - 1], corners[s]) for s in rng.permutation(4)[: rng.integers(2, 5)]]
    trim = rng.uniform(0, 0.35)
    return np.concatenate([s[int(trim * len(s)) : len(s) - int(trim * len(s))] for s in sides])


def _far(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    return _pieces(sketcher, rng, int(rng.integers(1, 5)), rng.uniform(0.1, 0.7), 5)


def _none(sketcher: Sketcher, rng: np.random.Generator) -> np.ndarray:
    return np.empty((0, 2))


INSIDE_STYLES: dict[str, Callable[..., np.ndarray]] = {
    "line": _line, "dab": _dab, "dabs": _dabs, "scrawl": _scrawl, "cross": _cross,
    "loop": _inner_loop, "patch": _patch,
}  # fmt: skip
OUTSIDE_STYLES: dict[str, Callable[..., np.ndarray]] = {
    "arcs": _arcs, "ring": _ring, "spots": _spots, "box": _box, "one side": _one_side, "far": _far,
    "none": _none,
}  # fmt: skip
# Lines and arcs are what people draw most.
_INSIDE_DRAWS = [*INSIDE_STYLES, "line", "line", "line", "line", "dab"]
_OUTSIDE_DRAWS = [*OUTSIDE_STYLES, "arcs", "arcs", "arcs"]
