"""Rigid or affine registration between any contrasts, by mutual information, coarse to fine.

Random points are drawn in the source, the image with the smaller field of view, mostly at its edges
between tissues. A quasi-Newton search maximises the mutual information between the two images
at those points. The coarsest level tries several starts; the finer ones compare local contrast,
which a bias field does not affect.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.threads import one_blas_thread, parallel_map
from vqseg.imaging.registration.mutual_information import Match
from vqseg.imaging.registration.pyramid import Level

_FINEST = {2: 384, 3: 128}  # voxels across a 2-D image, and across a volume
_COARSEST = 40
_COARSE_POINTS, _POINTS, _FINE_POINTS = 2500, 8000, 40_000
_FEWEST_POINTS = 200
_CANDIDATES = 6  # for each point kept
_TOLERANCE = 0.002  # of a level's resolution
_INNER_EDGES = 0.2  # of an image's edges must be clear of the blank, for the rest to be left out
_LEAST_PEAK = 0.015  # nats
_CHANCE = 50  # over the number of voxels: a peak that noise alone stays below


@dataclass(frozen=True, eq=False)
class Registration:
    """How one image lies against another.

    Attributes
    ----------
    transform
        4×4 in RAS millimetres, from a point of the fixed image to its place in the moving one.
    points
        (4, n), homogeneous: places in the fixed image where both show structure.
    peak
        The nats by which the mutual information falls within a few voxels of the transform.
    """

    transform: np.ndarray
    points: np.ndarray
    peak: float = 0

    @property
    def millimetres(self) -> float:
        """How far it moves the points, on average."""
        return float(np.linalg.norm(self.transform @ self.points - self.points, axis=0).mean())

    @property
    def degrees(self) -> float:
        """The angle that it turns by."""
        cosine = (np.trace(self.transform[:3, :3]) - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))

    def __str__(self) -> str:
        return f"{self.millimetres:.1f} mm and {self.degrees:.1f}°"


@one_blas_thread()
def find_transform(
    moving: np.ndarray,
    moving_grid: Grid,
    fixed: np.ndarray,
    fixed_grid: Grid,
    negligible: float = 0,
    is_rigid: bool = True,
) -> Registration | None:
    """Register two arrays on their grids. None if they show too little in common.

    A transform that moves by less than ``negligible`` millimetres is not refined further.
    """
    if _measure_field_of_view(moving_grid) < 0.999 * _measure_field_of_view(fixed_grid):
        found = find_transform(fixed, fixed_grid, moving, moving_grid, negligible, is_rigid)
        if found is None:
            return None
        inverse = np.linalg.inv(found.transform)
        return Registration(inverse, found.transform @ found.points, found.peak)

    rng, resolutions = np.random.default_rng(0), _choose_resolutions(moving_grid, fixed_grid)
    scans = [(moving, moving_grid), (fixed, fixed_grid)]
    pyramid = [parallel_map(lambda scan: Level.of(*scan, resolutions[0]), scans)]
    for resolution in resolutions[1:]:
        pyramid.append([level.downsample(resolution) for level in pyramid[-1]])

    @cache
    def level_pair(stage: int) -> list[Level]:
        blurred = _blur_pair(pyramid[stage], resolutions[stage])
        return _standardise_pair(blurred, resolutions[stage], rng)

    target, source = _blur_pair(pyramid[-1], resolutions[-1])
    starts = _propose_starts(target, source, resolutions[-1], is_rigid, rng)
    attempts = (
        _refine(start, resolutions[:-1], level_pair, negligible, is_rigid, rng) for start in starts
    )
    return next(filter(None, attempts), None)


def _measure_field_of_view(grid: Grid) -> float:
    return float(np.prod(grid.shape) * abs(np.linalg.det(grid.world_affine)))


def _choose_resolutions(*grids: Grid) -> list[float]:
    """Choose the levels' millimetres, finest first, by the images' size, so in any unit."""
    flat = [grid.squeezed() for grid in grids]
    extent = min(max(np.multiply(grid.shape, grid.steps)) for grid in flat)
    across = _FINEST[max(grid.ndim for grid in flat)]
    resolutions = [max(extent / across, *(min(grid.steps) for grid in flat))]
    while extent / resolutions[-1] > _COARSEST:
        resolutions.append(2 * resolutions[-1])
    return resolutions if len(resolutions) > 1 else [resolutions[0], resolutions[0]]


def _blur_pair(levels: list[Level], resolution: float) -> list[Level]:
    return parallel_map(lambda pair: pair[0].blur(resolution, pair[1]), [levels, levels[::-1]])


def _standardise_pair(
    levels: list[Level], resolution: float, rng: np.random.Generator
) -> list[Level]:
    if not all(_has_inner_edges(level, rng) for level in levels):
        levels = [replace(level, blank=np.zeros_like(level.blank)) for level in levels]
    return parallel_map(lambda level: level.standardise(resolution), levels)


def _propose_starts(
    target: Level, source: Level, resolution: float, is_rigid: bool, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield coarse transforms, best first: from the headers and centres, then from nearby."""
    indices = _draw_points(source, _COARSE_POINTS, rng)
    if indices.shape[1] < _FEWEST_POINTS:
        return
    match = Match(target, source, indices, None, is_rigid)

    def maximise_all(starts: list[np.ndarray]) -> list[np.ndarray]:
        found = [match.maximise(start, 10 * _TOLERANCE * resolution) for start in starts]
        return [transform for _, transform in sorted(found, key=lambda end: -end[0])]

    headers, centred = np.eye(4), np.eye(4)
    centred[:, 3] += _find_centre(target) - _find_centre(source)
    yield from maximise_all([headers, centred])
    yield headers  # where little overlaps, the coarse level leads away from it
    around = [
        near
        for start in (headers, centred)
        for near in match.list_neighbours(start, 0.3 * match.radius)
    ]
    yield from maximise_all(around)[:2]


def _refine(
    transform: np.ndarray,
    resolutions: list[float],
    level_pair: Callable[[int], list[Level]],
    negligible: float,
    is_rigid: bool,
    rng: np.random.Generator,
) -> Registration | None:
    """Follow a start from coarse to fine. None if it does not end on a clear peak."""
    for stage, resolution in reversed(list(enumerate(resolutions))):
        target, source = level_pair(stage)
        count = min(_POINTS if stage else _FINE_POINTS, 2 * source.values.size)
        indices = _draw_points(source, count, rng, partial(_is_shared, target, source, transform))
        if indices.shape[1] < _FEWEST_POINTS:
            return None
        match = Match(target, source, indices, transform, is_rigid)
        transform = match.maximise(transform, _TOLERANCE * resolution)[1]
        found = Registration(transform, match.points)
        if stage == 0 or found.millimetres < negligible:
            reach = max(3 * resolution, *source.steps[np.array(source.values.shape) > 1])
            peak = match.measure_peak(transform, reach)
            if peak > _LEAST_PEAK + _CHANCE / source.values.size:
                return replace(found, peak=peak)
    return None


def _find_centre(level: Level) -> np.ndarray:
    """Find the centroid of the brighter voxels."""
    is_bright = level.values >= level.values.mean()
    return level.affine @ np.r_[np.argwhere(is_bright).mean(axis=0), 1]


def _draw_points(
    level: Level,
    count: int,
    rng: np.random.Generator,
    is_allowed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Draw about ``count`` indices between the voxels, in proportion to the gradient there."""
    last = np.array(level.values.shape, np.float32)[:, np.newaxis] - 1
    indices = rng.random((3, _CANDIDATES * count), np.float32) * last
    if is_allowed is not None and not (indices := indices[:, is_allowed(indices)]).size:
        return indices
    steepness = np.linalg.norm(level.interpolate(indices)[1] / level.steps[:, np.newaxis], axis=0)
    weights = np.minimum(steepness, np.quantile(steepness[::8], 0.9) or np.inf)
    return indices[:, rng.random(len(weights)) * weights.sum() < count * weights]


def _has_inner_edges(level: Level, rng: np.random.Generator) -> bool:
    """Tell whether there is more to go by than the outline of what is not blank."""
    is_clear = level.is_clear(_draw_points(level, 1000, rng))
    return bool(is_clear.sum() > _INNER_EDGES * len(is_clear))


def _is_shared(
    target: Level, source: Level, transform: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Mark where both have signal, as the edge of a mask need not move with the anatomy."""
    mapping = (target.to_index @ transform @ source.affine).astype(np.float32)
    there = mapping[:, :3] @ indices + mapping[:, 3:]
    is_within = source.is_within(indices) & target.is_within(there)
    return is_within & source.is_clear(indices) & target.is_clear(there)
