"""Thickness, length and angle of a layer or a wall in a 2-D mask.

The medial axis gives a first midline. Chords at right angles to it give the thickness, and their
midpoints a better midline, which also reaches the layer's ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.analysis.contours import (
    arc_lengths,
    cross,
    normalise,
    polygon_area,
    resample_path,
    smooth_polygon,
    trace_contours,
    turn_left,
)

SMOOTHING = 2.0  # pixels, of the outline
MIN_FACING = 0.85  # the cosine between opposite sides, on the medial axis's trunk
END_TAPER = 0.3  # thickness lost for each unit of length, where a rounded or slanted end begins
MIN_RING_HOLE = 0.2  # of the outer outline's length; a smaller hole is filled

# What a layer must be like.
MIN_PIXELS = 20
MIN_ELONGATION = 1.15  # length over thickness
MIN_BETWEEN_SIDES = 0.55  # the share of its length that is not its ends
STUBBY, MAX_BULGE = 3.0, 0.035  # so short a layer must taper evenly, to this share of its thickness
MIN_EXPLAINED = 0.85  # the share of its area that the chords sweep
_COMPACT = "is compact, with no two long sides"


class NotALayer(Exception):
    """Its text completes the sentence "The object ..."."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer's geometry, along the array's axes and in the unit of its pixels' size.

    Attributes
    ----------
    midline
        Evenly spaced points from end to end. A ring's last point is its first.
    thickness
        At the midline's points, but for those in rounded or slanted ends.
    """

    midline: np.ndarray
    thickness: np.ndarray
    is_ring: bool

    @property
    def length(self) -> float:
        return float(arc_lengths(self.midline)[-1])


def trace_layer(mask: np.ndarray, steps: Sequence[float]) -> Layer:
    """Find the midline of one connected object, and its thickness across that."""
    if np.count_nonzero(mask) < MIN_PIXELS:
        raise NotALayer(f"has fewer than {MIN_PIXELS} pixels")
    outer, *holes = (contour * steps for contour in trace_contours(mask))
    holes = [hole for hole in holes if len(hole) > MIN_RING_HOLE * len(outer)]
    if len(holes) > 1:
        raise NotALayer("has several large holes")
    is_ring, pixel = bool(holes), max(steps)
    area = polygon_area(outer) - sum(map(polygon_area, holes))
    perimeter = sum(arc_lengths(contour)[-1] for contour in (outer, *holes))
    slenderness = perimeter**2 / (4 * area)  # about its length over its thickness
    count = int(np.clip(4 * slenderness, 200, 800))
    sides = [smooth_polygon(contour, SMOOTHING * pixel, 2 * count) for contour in (outer, *holes)]

    centres, typical = _find_medial_axis(sides)
    for _ in range(3):
        midline = _smooth_path(centres, max(typical / 3, 3 * pixel), count, is_ring)
        if not is_ring:
            midline = resample_path(_extend_to_outline(midline, sides), count)
        points = (midline[1:] + midline[:-1]) / 2
        normals = turn_left(normalise(np.diff(midline, axis=0)))
        behind, ahead = _cast_rays(points, normals, sides)
        thickness, step = ahead - behind, arc_lengths(midline)[-1] / len(points)
        kept = np.flatnonzero(np.isfinite(thickness))
        swept = thickness[kept].sum() * step
        if not is_ring:
            kept = kept[_trim_ends(thickness[kept], step, pixel)]
        if len(kept) < 5:
            raise NotALayer(_COMPACT)
        centres = points[kept] + normals[kept] * (ahead + behind)[kept, np.newaxis] / 2
        typical = float(np.median(thickness[kept]))

    length = step * len(points)
    bulge = np.std(thickness[kept] - np.polyval(np.polyfit(kept, thickness[kept], 1), kept))
    least = STUBBY if bulge > MAX_BULGE * typical else MIN_ELONGATION
    if len(kept) < MIN_BETWEEN_SIDES * len(points) or length < least * typical:
        raise NotALayer(_COMPACT)
    if not MIN_EXPLAINED < swept / area < 1 / MIN_EXPLAINED:
        raise NotALayer("is branched or irregular")
    places = kept * step
    sigma = max(typical / 8, 5 * pixel)  # evens out the pixels' steps
    profile = _fit_locally(places, thickness[kept], places, sigma, length * is_ring, degree=1)
    return Layer(midline, profile, is_ring)


def _find_medial_axis(sides: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Find the centres of circles that touch both long sides, in order, and their usual diameter.

    Each point of the outer outline gets the largest circle that touches it from inside.
    """
    outer, others = sides[0], sides[-1]
    normals = _inward_normals(outer)
    other_normals = normals if len(sides) == 1 else -_inward_normals(others)
    heights = normals @ others.T - (normals * outer).sum(axis=1, keepdims=True)
    squares = sum((others[:, axis] - outer[:, axis, np.newaxis]) ** 2 for axis in (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        radii = np.where(heights > 1e-9, squares / (2 * heights), np.inf)
    partners, radii = radii.argmin(axis=1), radii.min(axis=1)
    is_facing = (normals * other_normals[partners]).sum(axis=1) < -MIN_FACING
    chosen = np.flatnonzero(is_facing & np.isfinite(radii))
    if len(sides) == 1 and len(chosen):
        chosen = _select_one_side(chosen, partners[chosen], len(outer))
    if len(chosen) < 3:
        raise NotALayer(_COMPACT)
    centres = outer[chosen] + radii[chosen, np.newaxis] * normals[chosen]
    return centres, float(2 * np.median(radii[chosen]))


def _select_one_side(points: np.ndarray, partners: np.ndarray, count: int) -> np.ndarray:
    """Of pairs of facing points on an outline of ``count``, list one side's from end to end."""
    # The pair that halves the outline lies at the layer's middle. Each half holds one end.
    middle = np.abs((partners - points) % count - count / 2).argmin()
    start = points[middle]
    points, partners = (points - start) % count, (partners - start) % count
    half, tips = partners[middle], []
    for low, high in ((0, half), (half, count)):
        is_within = (np.minimum(points, partners) >= low) & (np.maximum(points, partners) <= high)
        between = (points + partners)[is_within] / 2
        tips.append(np.median(between) if len(between) else (low + high) / 2)
    is_on_side = (tips[0] < points) & (points < tips[1])
    faces_other_side = (partners < tips[0]) | (partners > tips[1])
    return (np.sort(points[is_on_side & faces_other_side]) + start) % count


def _smooth_path(points: np.ndarray, sigma: float, count: int, is_ring: bool) -> np.ndarray:
    """Fit a smooth path of ``count`` evenly spaced points."""
    places = arc_lengths(np.vstack([points, points[:1]]) if is_ring else points)
    wanted = np.linspace(0, places[-1], count)
    degree = 2 if places[-1] > 3 * sigma else 1  # too short a path shows no curvature
    path = _fit_locally(places[: len(points)], points, wanted, sigma, places[-1] * is_ring, degree)
    return resample_path(path, count)


def _fit_locally(
    places: np.ndarray,
    values: np.ndarray,
    wanted: np.ndarray,
    sigma: float,
    period: float,
    degree: int,
) -> np.ndarray:
    """Smooth by local polynomial regression with Gaussian weights, which keeps slopes at the ends.

    ``period`` is 0 unless the places go round a ring.
    """
    offsets = places - wanted[:, np.newaxis]
    if period:
        offsets = (offsets + period / 2) % period - period / 2
    # Across a gap in the places, the weights widen to reach its sides.
    offsets /= np.maximum(sigma, np.abs(offsets).min(axis=1, keepdims=True))
    terms = [np.exp(-np.minimum(offsets**2, 200) / 2)]
    for _ in range(2 * degree):
        terms.append(terms[-1] * offsets)
    powers = np.arange(degree + 1)
    moments = np.column_stack([term.sum(axis=1) for term in terms])[:, powers + powers[:, None]]
    columns = values.reshape(len(places), -1)
    sums = np.stack([term @ columns for term in terms[: degree + 1]], axis=1)
    fitted = np.linalg.solve(moments + 1e-9 * np.diag(powers), sums)[:, 0]
    return fitted.reshape(len(wanted), *values.shape[1:])


def _extend_to_outline(path: np.ndarray, sides: list[np.ndarray]) -> np.ndarray:
    ends = path[[0, -1]]
    directions = normalise(ends - path[[1, -2]])
    reach = np.nan_to_num(_cast_rays(ends, directions, sides)[1])
    first, last = ends + reach[:, np.newaxis] * directions
    return np.vstack([first, path, last])


def _cast_rays(
    points: np.ndarray, directions: np.ndarray, sides: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Find how far behind (negative) and ahead of each point its line meets an outline, or NaN."""
    behind, ahead = np.full((2, len(points)), np.nan)
    normals = turn_left(directions)
    for side in sides:
        offsets = normals @ side.T - (normals * points).sum(axis=1, keepdims=True)
        is_left = offsets < 0
        ray, corner = np.nonzero(is_left != np.roll(is_left, -1, axis=1))
        following = (corner + 1) % len(side)
        share = offsets[ray, corner] / (offsets[ray, corner] - offsets[ray, following])
        hits = side[corner] + share[:, np.newaxis] * (side[following] - side[corner])
        distances = ((hits - points[ray]) * directions[ray]).sum(axis=1)
        np.fmax.at(behind, ray[distances < 0], distances[distances < 0])
        np.fmin.at(ahead, ray[distances >= 0], distances[distances >= 0])
    return behind, ahead


def _trim_ends(thickness: np.ndarray, step: float, pixel: float) -> slice:
    """Leave out the chords at either end that narrow faster than the layer itself tapers."""
    if len(thickness) < 5:
        return slice(0)
    reach = min(int(np.ceil(max(np.median(thickness) / 20, 3 * pixel) / step)), len(thickness) // 2)
    slopes = (thickness[reach:] - thickness[:-reach]) / (reach * step)
    slopes -= np.median(slopes)
    first = np.argmax(slopes < END_TAPER) + reach
    last = np.argmax(slopes[::-1] > -END_TAPER) + reach
    return slice(first, len(thickness) - last)


def _inward_normals(polygon: np.ndarray) -> np.ndarray:
    following, preceding = np.roll(polygon, -1, axis=0), np.roll(polygon, 1, axis=0)
    return np.sign(cross(polygon, following).sum()) * turn_left(normalise(following - preceding))
