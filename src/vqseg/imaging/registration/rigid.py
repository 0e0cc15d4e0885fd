"""Rigid registration between any contrasts, by mutual information, from coarse to fine.

Random points are drawn in the source, the image with the smaller field of view, mostly at its edges
between tissues. A quasi-Newton search moves them until the target's values there say most about
their own. The coarsest level tries several starts; the finer ones compare local contrast, which
shading does not bias.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.threads import one_blas_thread, parallel_map
from vqseg.imaging.registration.mutual_information import Match
from vqseg.imaging.registration.pyramid import Level

_FINEST = {2: 384, 3: 128}  # voxels across a picture, and across a volume
_COARSEST = 40
_COARSE_POINTS, _POINTS, _FINE_POINTS = 2500, 8000, 40_000
_FEWEST_POINTS = 200
_CANDIDATES = 6  # for each point kept
_AT_REST = 0.002  # of a level's resolution
_INNER_EDGES = 0.2  # of an image's edges must be clear of the blank, for the rest to be left out
_LEAST_PEAK = 0.015  # nats
_CHANCE = 50  # over the number of voxels: a peak that noise alone stays below


@dataclass(frozen=True, eq=False)
class Registration:
    """How one image lies against another.

    Attributes
    ----------
    motion
        4×4 in RAS millimetres, from a point of the fixed image to its place in the moving one.
    points
        (4, n), homogeneous: places in the fixed image where both show structure.
    """

    motion: np.ndarray
    points: np.ndarray

    @property
    def millimetres(self) -> float:
        """How far it moves the points, on average."""
        return float(np.linalg.norm(self.motion @ self.points - self.points, axis=0).mean())

    @property
    def degrees(self) -> float:
        """The angle that it turns by."""
        cosine = (np.trace(self.motion[:3, :3]) - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))

    def __str__(self) -> str:
        return f"{self.millimetres:.1f} mm and {self.degrees:.1f}°"


@one_blas_thread()
def find_motion(
    moving: np.ndarray,
    moving_grid: Grid,
    fixed: np.ndarray,
    fixed_grid: Grid,
    negligible: float = 0,
) -> Registration | None:
    """Register two arrays on their grids. None if they show too little in common.

    A motion of less than ``negligible`` millimetres is not refined to the finest level.
    """
    if _field_of_view(moving_grid) < 0.999 * _field_of_view(fixed_grid):
        if (found := find_motion(fixed, fixed_grid, moving, moving_grid, negligible)) is None:
            return None
        return Registration(np.linalg.inv(found.motion), found.motion @ found.points)

    rng, resolutions = np.random.default_rng(0), _resolutions(moving_grid, fixed_grid)
    scans = [(moving, moving_grid), (fixed, fixed_grid)]
    pyramid = [parallel_map(lambda scan: Level.of(*scan, resolutions[0]), scans)]
    for resolution in resolutions[1:]:
        pyramid.append([level.shrunk(resolution) for level in pyramid[-1]])

    @cache
    def compared(stage: int) -> list[Level]:
        return _standardised(_blurred(pyramid[stage], resolutions[stage]), resolutions[stage], rng)

    target, source = _blurred(pyramid[-1], resolutions[-1])
    starts = _starts(target, source, resolutions[-1], rng)
    attempts = (_refine(start, resolutions[:-1], compared, negligible, rng) for start in starts)
    return next(filter(None, attempts), None)


def _field_of_view(grid: Grid) -> float:
    return float(np.prod(grid.shape) * abs(np.linalg.det(grid.world_affine)))


def _resolutions(*grids: Grid) -> list[float]:
    """Millimetres, from the finest. They follow the images' size, and so suit any unit."""
    flat = [grid.squeezed() for grid in grids]
    extent = min(max(np.multiply(grid.shape, grid.steps)) for grid in flat)
    across = _FINEST[max(grid.ndim for grid in flat)]
    resolutions = [max(extent / across, *(min(grid.steps) for grid in flat))]
    while extent / resolutions[-1] > _COARSEST:
        resolutions.append(2 * resolutions[-1])
    return resolutions if len(resolutions) > 1 else 2 * resolutions


def _blurred(levels: list[Level], resolution: float) -> list[Level]:
    return parallel_map(lambda pair: pair[0].blurred(resolution, pair[1]), [levels, levels[::-1]])


def _standardised(levels: list[Level], resolution: float, rng: np.random.Generator) -> list[Level]:
    if not all(_has_inner_edges(level, rng) for level in levels):
        levels = [replace(level, blank=np.zeros_like(level.blank)) for level in levels]
    return parallel_map(lambda level: level.standardised(resolution), levels)


def _starts(
    target: Level, source: Level, resolution: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Rough motions, the best first: from the headers and the centres, then from around those."""
    indices = _draw(source, _COARSE_POINTS, rng)
    if indices.shape[1] < _FEWEST_POINTS:
        return
    match = Match(target, source, indices, None)

    def ends(starts: list[np.ndarray]) -> list[np.ndarray]:
        found = [match.climb(start, 10 * _AT_REST * resolution) for start in starts]
        return [motion for _, motion in sorted(found, key=lambda end: -end[0])]

    headers, centred = np.eye(4), np.eye(4)
    centred[:, 3] += _centre(target) - _centre(source)
    yield from ends([headers, centred])
    yield headers  # where little overlaps, the coarse level leads away from it
    around = [
        each for start in (headers, centred) for each in match.neighbours(start, 0.3 * match.radius)
    ]
    yield from ends(around)[:2]


def _refine(
    motion: np.ndarray,
    resolutions: list[float],
    compared: Callable[[int], list[Level]],
    negligible: float,
    rng: np.random.Generator,
) -> Registration | None:
    """Follow a start from coarse to fine. None if it does not end on a clear peak."""
    for stage, resolution in reversed(list(enumerate(resolutions))):
        target, source = compared(stage)
        count = min(_POINTS if stage else _FINE_POINTS, 2 * source.values.size)
        indices = _draw(source, count, rng, partial(_is_shared, target, source, motion))
        if indices.shape[1] < _FEWEST_POINTS:
            return None
        match = Match(target, source, indices, motion)
        motion = match.climb(motion, _AT_REST * resolution)[1]
        found = Registration(motion, match.points)
        if stage == 0 or found.millimetres < negligible:
            reach = max(3 * resolution, *source.steps[np.array(source.values.shape) > 1])
            if match.peak(motion, reach) > _LEAST_PEAK + _CHANCE / source.values.size:
                return found
    return None


def _centre(level: Level) -> np.ndarray:
    """Of the brighter voxels."""
    is_bright = level.values >= level.values.mean()
    return level.affine @ np.r_[np.argwhere(is_bright).mean(axis=0), 1]


def _draw(
    level: Level,
    count: int,
    rng: np.random.Generator,
    is_allowed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Indices (3, about ``count``) between the voxels, the likelier the steeper ``level`` is."""
    last = np.array(level.values.shape, np.float32)[:, np.newaxis] - 1
    indices = rng.random((3, _CANDIDATES * count), np.float32) * last
    if is_allowed is not None and not (indices := indices[:, is_allowed(indices)]).size:
        return indices
    steepness = np.linalg.norm(level.at(indices)[1] / level.steps[:, np.newaxis], axis=0)
    odds = np.minimum(steepness, np.quantile(steepness[::8], 0.9) or np.inf)
    return indices[:, rng.random(len(odds)) * odds.sum() < count * odds]


def _has_inner_edges(level: Level, rng: np.random.Generator) -> bool:
    """Whether there is more to go by than the outline of what is not blank."""
    is_clear = level.is_clear(_draw(level, 1000, rng))
    return bool(is_clear.sum() > _INNER_EDGES * len(is_clear))


def _is_shared(target: Level, source: Level, motion: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Where both have signal. The edge of a mask or a field of view need not move with anatomy."""
    mapping = (target.to_index @ motion @ source.affine).astype(np.float32)
    there = mapping[:, :3] @ indices + mapping[:, 3:]
    is_within = source.is_within(indices) & target.is_within(there)
    return is_within & source.is_clear(indices) & target.is_clear(there)
