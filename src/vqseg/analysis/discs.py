"""The left ventricle in one frame of an apical view: its mitral plane, long axis and discs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.analysis.contours import (
    arc_lengths,
    convex_hull,
    cross,
    normalise,
    polygon_area,
    smooth_polygon,
    trace_contours,
    turn_left,
)
from vqseg.imaging.morphology import largest_component

DISCS = 20
LINES_PER_DISC = 3  # a disc's diameter is the mean of this many, which evens out the pixels
OUTLINE_POINTS = 400
SMOOTHING = 1.5  # pixels
HINGE_ANGLE = np.radians(35)  # the outline has turned this far from the mitral plane at a hinge
START_DIRECTIONS = 12  # from which the base is sought

# What a cavity must be like.
MIN_PIXELS = 50
MIN_MAIN_PART = 0.8  # the share of the class that is in its largest piece
MIN_SOLIDITY = 0.7
MAX_ON_EDGE = 0.08  # the share of its outline that lies on the image's edge
ELONGATION = 1.1, 7.0  # length over width; one with a flat base may be rounder


class NotAVentricle(Exception):
    """Its text completes the sentence "The class ..."."""


@dataclass(frozen=True, eq=False)
class Tracing:
    """One frame's ventricle. Points are array indices; lengths are in the grid's unit.

    Attributes
    ----------
    base, apex
        The ends of the long axis: the middle of the mitral plane, and the point farthest from it.
    hinges
        (2, 2): the ends of the mitral plane.
    discs
        (20, 2, 2): the ends of each disc's diameter, from the base to the apex.
    length, diameters
        Of the long axis, and of the 20 discs.
    border_length
        Along the endocardium, from one hinge over the apex to the other.
    """

    base: np.ndarray
    apex: np.ndarray
    hinges: np.ndarray
    discs: np.ndarray
    length: float
    diameters: np.ndarray
    border_length: float

    def segments(self) -> np.ndarray:
        """List the lines to draw, (22, 2, 2): the long axis, the mitral plane, then the discs."""
        return np.concatenate([[[self.base, self.apex], self.hinges], self.discs])


def disc_volume(length: float, diameters: np.ndarray, other_diameters: np.ndarray) -> float:
    """Sum a stack of elliptical discs (the modified Simpson's rule)."""
    return float(np.pi / 4 * length * np.mean(diameters * other_diameters))


def outline_cavity(mask: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    """Outline the mask's largest piece, in the unit of ``steps``. Holes count as cavity."""
    cavity = largest_component(mask)
    pixels = np.count_nonzero(cavity)
    if pixels < MIN_MAIN_PART * np.count_nonzero(mask):
        raise NotAVentricle("is in several pieces")
    if pixels < MIN_PIXELS:
        raise NotAVentricle(f"has fewer than {MIN_PIXELS} pixels")
    contour = trace_contours(cavity)[0]
    if pixels < MIN_SOLIDITY * polygon_area(convex_hull(contour)):
        raise NotAVentricle("is hollow or branched, as a wall or a background is")
    if ((contour < 0) | (contour > np.subtract(mask.shape, 1))).any(axis=1).mean() > MAX_ON_EDGE:
        raise NotAVentricle("is cut off by the image's edge")
    return smooth_polygon(contour * steps, SMOOTHING * max(steps), OUTLINE_POINTS)


def find_base_direction(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Find the direction from the apex to the base that suits all these frames of a loop.

    The base is the wider and flatter end. The image's own axes play no part.
    """
    largest = max(outlines, key=polygon_area)
    ends: list[np.ndarray] = []
    for angle in np.linspace(0, 2 * np.pi, START_DIRECTIONS, endpoint=False):
        _, base, apex = _find_landmarks(largest, np.array([np.cos(angle), np.sin(angle)]))
        if all(normalise(base - apex) @ end < 0.99 for end in ends):
            ends.append(normalise(base - apex))

    def score(towards_base: np.ndarray) -> float:
        total = 0.0
        for outline in outlines:
            hinges, base, apex = _find_landmarks(outline, towards_base)
            width, bulge = _measure_end(outline, hinges)
            # An axis that runs across the cavity, from one wall, is short.
            total += (width - 3 * bulge) * float(np.linalg.norm(base - apex)) ** 3
        return total

    return max(ends, key=score)


def trace_ventricle(
    outline: np.ndarray, towards_base: np.ndarray, steps: Sequence[float]
) -> Tracing:
    """Place the long axis and the discs in an outline from ``outline_cavity``."""
    hinges, base, apex = _find_landmarks(outline, towards_base)
    length = float(np.linalg.norm(apex - base))
    along = (apex - base) / length
    across = turn_left(along)
    lines = DISCS * LINES_PER_DISC
    sides = _cut_outline(
        (outline - base) @ along,
        (outline - base) @ across,
        (np.arange(lines) + 0.5) / lines * length,
    )
    sides = sides.reshape(DISCS, LINES_PER_DISC, 2).mean(axis=1)
    diameters = sides[:, 1] - sides[:, 0]
    _check_shape(outline, hinges, along, length, diameters.max())

    centres = base + np.outer((np.arange(DISCS) + 0.5) / DISCS * length, along)
    discs = centres[:, np.newaxis] + sides[..., np.newaxis] * across
    border_length = max(arc_lengths(arc)[-1] for arc in _split_outline(outline, hinges))
    base, apex, hinges, discs = (points / steps for points in (base, apex, outline[hinges], discs))
    return Tracing(base, apex, hinges, discs, length, diameters, float(border_length))


def _find_landmarks(
    outline: np.ndarray, towards_base: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the hinges' indices, the base and the apex, each from the others in turn."""
    for _ in range(4):
        hinges = _find_hinges(outline, towards_base)
        middle = outline[hinges].mean(axis=0)
        towards_base = normalise(middle - _find_apex(outline, middle))
    # The mitral plane need not be square to the long axis.
    chord = normalise(np.diff(outline[hinges], axis=0)[0])
    normal = normalise(towards_base - chord * (towards_base @ chord))
    hinges = _find_hinges(outline, normal)
    middle = outline[hinges].mean(axis=0)
    apex = _find_apex(outline, middle)
    # Labels with a rounded base bulge past the hinges. That part is cavity too.
    outwards = normalise(middle - apex)
    offsets = outline - middle
    reach = _cut_outline(cross(offsets, outwards), offsets @ outwards, np.zeros(1))[0, 1]
    return hinges, middle + max(reach, 0) * outwards, apex


def _find_hinges(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Find the corners of the end that faces ``normal``: its outermost points, left and right."""
    sideways = np.sin(HINGE_ANGLE) * turn_left(normal)
    diagonals = np.cos(HINGE_ANGLE) * normal + np.array([sideways, -sideways])
    hinges = (diagonals @ outline.T).argmax(axis=1)
    if hinges[0] == hinges[1]:  # a pointed end
        hinges = (hinges + np.array([-1, 1])) % len(outline)
    return hinges


def _find_apex(outline: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Find the point farthest from the base. On a blunt apex, take the middle of the farthest."""
    offsets = outline - base
    distances = np.hypot(*offsets.T)
    direction = normalise(np.maximum(distances - 0.98 * distances.max(), 0) @ offsets)
    return base + (offsets @ direction).max() * direction


def _split_outline(outline: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the outline at two indices into its shorter and its longer arc."""
    first, last = sorted(cuts)
    arcs = outline[first : last + 1], np.vstack([outline[last:], outline[: first + 1]])
    return arcs if len(arcs[0]) < len(arcs[1]) else (arcs[1], arcs[0])


def _measure_end(outline: np.ndarray, corners: np.ndarray) -> tuple[float, float]:
    """Measure the chord between two corners, and how far the outline strays from it."""
    arc = _split_outline(outline, corners)[0]
    chord = arc[-1] - arc[0]
    width = float(np.linalg.norm(chord))
    return width, float(np.abs(cross(arc - arc[0], chord)).max() / width)


def _cut_outline(heights: np.ndarray, offsets: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Find the least and the greatest offset at which the outline crosses each level."""
    below = heights - levels[:, np.newaxis]
    level, point = np.nonzero((below < 0) != (np.roll(below, -1, axis=1) < 0))
    following = (point + 1) % len(heights)
    share = below[level, point] / (heights[point] - heights[following])
    crossings = offsets[point] + share * (offsets[following] - offsets[point])
    sides = np.full((len(levels), 2), np.nan)
    np.fmin.at(sides[:, 0], level, crossings)
    np.fmax.at(sides[:, 1], level, crossings)
    return np.nan_to_num(sides)


def _check_shape(
    outline: np.ndarray, hinges: np.ndarray, towards_apex: np.ndarray, length: float, width: float
) -> None:
    def is_flat(corners: np.ndarray) -> bool:
        chord, bulge = _measure_end(outline, corners)
        return chord > 0.75 * width and bulge < 0.08 * chord

    if length > ELONGATION[1] * width:
        raise NotAVentricle(f"is a strip, {length / width:.0f} times as long as it is wide")
    if length < ELONGATION[0] * width and not is_flat(hinges):
        raise NotAVentricle("is round and has no long axis, as in a short-axis view")
    if is_flat(_find_hinges(outline, towards_apex)):
        raise NotAVentricle("is flat at both ends, so it has no apex")
