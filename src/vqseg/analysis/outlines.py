"""Each run's share of its region's perimeter or surface area."""

from functools import lru_cache

import numpy as np

from vqseg.imaging.runs import NEXT_LINES, Runs

SHARP = 3  # two straight edges this many pixels long never meet on a digitised smooth curve
ZIGZAG = 0.99  # where steps of 1 and 2 alternate, midpoints zigzag; this makes circles exact
# (slice, row, column) steps to half of a voxel's 26 neighbours.
_DIRECTIONS = np.array([(0, 0, 1)] + [(*line, i) for line in NEXT_LINES for i in (-1, 0, 1)])


def perimeter_shares(runs: Runs, height: float, width: float) -> np.ndarray:
    """In a picture whose pixels have this ``height`` and ``width``.

    The outline joins the midpoints of the straight stretches of the pixels' staircase, and keeps
    the corners between long stretches. Every corner is at the end of a run.
    """
    ends = np.concatenate([runs.first, runs.first, runs.last, runs.last])
    out, side = np.repeat([[-1, -1, 1, 1], [-1, 1, -1, 1]], len(runs), axis=1)
    is_convex = ~runs.hold(ends + side * runs.width)
    corners = np.flatnonzero(is_convex | runs.hold(ends + side * runs.width + out))
    ends, out, side, is_convex = (each[corners] for each in (ends, out, side, is_convex))
    y, x = np.divmod(ends, runs.width)
    y, x = y + (side > 0), x + (out > 0)
    wide = _stretches(y * runs.width + x, (out > 0) != is_convex)
    tall = _stretches(x * (y.max() + 1) + y, side < 0)
    a, b = tall * (height / 2), wide * (width / 2)
    lengths = np.where(np.minimum(tall, wide) >= SHARP, a + b, np.hypot(a, b))
    lengths[tall * wide == 2] *= ZIGZAG
    return np.bincount(corners % len(runs), lengths, len(runs))


def _stretches(places: np.ndarray, starts_here: np.ndarray) -> np.ndarray:
    """The length of the edge at each corner. Along a line, edges start and end in turn."""
    order = np.argsort(2 * places + starts_here)
    lengths = np.empty_like(places)
    lengths[order] = np.repeat(places[order[1::2]] - places[order[::2]], 2)
    return lengths


def surface_shares(runs: Runs, axes: np.ndarray) -> np.ndarray:
    """In a volume; the columns of ``axes`` are one step along each of its axes.

    Each voxel adds a weight for each direction in which its neighbour has another label.
    """
    along, *across = _crofton_weights(axes.tobytes())
    shares = along + sum(across) * runs.lengths
    for weights, (step, (one, other)) in zip(
        np.reshape(across, (-1, 3)), runs.neighbours.items(), strict=True
    ):
        own, theirs = (runs.lengths[each].astype(np.float32) for each in (one, other))
        ahead = (runs.first[one] + step - runs.first[other]).astype(np.float32)
        shared = np.zeros(len(one))
        for shift, weight in zip((-1, 0, 1), weights, strict=True):
            start = ahead + shift
            shared += weight * np.maximum(np.minimum(start + own, theirs) - np.maximum(start, 0), 0)
        shares -= np.bincount(one, shared, len(runs))
    return shares


@lru_cache(maxsize=8)
def _crofton_weights(packed_axes: bytes) -> np.ndarray:
    """The surface area that one exit from a region stands for, in each direction.

    By Crofton's formula, a surface is four times its mean shadow. Each direction counts for the
    part of the sphere that is nearest to it.
    """
    axes = np.frombuffer(packed_axes).reshape(3, 3)
    upright = np.linalg.cholesky(axes.T @ axes).T  # the same voxel, however the scan is rotated
    steps = _DIRECTIONS @ upright.T
    lengths = np.linalg.norm(steps, axis=1)
    height = (np.arange(20_000) + 0.5) / 20_000  # a Fibonacci lattice on half the sphere
    radius, angle = np.sqrt(1 - height**2), np.arange(len(height)) * np.pi * (3 - np.sqrt(5))
    sphere = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=1)
    nearest = np.abs(sphere @ steps.T / lengths).argmax(axis=1)
    shares = np.bincount(nearest, minlength=len(steps)) / len(sphere)
    return 4 * shares * abs(np.linalg.det(axes)) / lengths
