"""The shape of labelled regions, from their runs: stretches of one label along the last axis.

``runs`` has a row (line, first column, last column) for each run of one label, in raster order.
Lines are numbered ``slice * stride + row``, with an unused row after each slice.
"""

import math

import numpy as np

from vqseg.kernels.compiler import inline, kernel

# (slice, row, column) steps to half of a voxel's 26 neighbours, in the order of ``link_runs``.
DIRECTIONS = np.array(
    [(0, 0, 1)] + [(k, j, i) for k, j in ((0, 1), (1, -1), (1, 0), (1, 1)) for i in (-1, 0, 1)]
)
SHARP = 3  # two straight edges this many pixels long never meet on a digitised smooth curve
BOX = 4  # points
ZIGZAG = 0.99  # where steps of 1 and 2 alternate, midpoints zigzag; this makes circles exact


@inline
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def link_runs(
    runs: np.ndarray, stride: int, weights: np.ndarray, objects: np.ndarray, surfaces: np.ndarray
) -> int:
    """Number each run's object from 0, and return how many there are. Corners connect.

    ``surfaces[run]`` becomes the sum of ``weights[d]`` over its voxels and the ``DIRECTIONS`` d in
    which their neighbour has another label.
    """
    all_across = 0.0
    for direction in range(1, 13):
        all_across += weights[direction]
    for run in range(len(runs)):
        objects[run] = run
        surfaces[run] = weights[0] + all_across * (runs[run, 2] - runs[run, 1] + 1)
    for way in range(4):
        ahead = 1 if way == 0 else stride + way - 2
        first = 0
        for run in range(len(runs)):
            line, start, end = runs[run, 0] + ahead, runs[run, 1], runs[run, 2]
            while first < len(runs) and (
                runs[first, 0] < line or (runs[first, 0] == line and runs[first, 2] < start - 1)
            ):
                first += 1
            other = first
            while other < len(runs) and runs[other, 0] == line and runs[other, 1] <= end + 1:
                for shift in range(-1, 2):
                    shared = min(end + shift, runs[other, 2]) - max(start + shift, runs[other, 1])
                    surfaces[run] -= weights[3 * way + shift + 2] * max(shared + 1, 0)
                mine, theirs = _root(objects, run), _root(objects, other)
                objects[max(mine, theirs)] = min(mine, theirs)
                other += 1
    count = 0
    for run in range(len(runs)):  # a parent comes before its children, so it has its number
        if objects[run] == run:
            objects[run] = count
            count += 1
        else:
            objects[run] = objects[objects[run]]
    return count


@kernel
def outline_runs(
    runs: np.ndarray, padded: np.ndarray, height: float, width: float, lengths: np.ndarray
) -> None:
    """Each run's share of the outline in a 2-D label map, ``padded`` by one pixel of zeros.

    The outline joins the midpoints of the straight stretches of the pixels' staircase, and keeps
    the corners between long stretches. Every corner is at the end of a run.
    """
    for run in range(len(runs)):
        row = runs[run, 0] + 1
        label = padded[row, runs[run, 1] + 1]
        lengths[run] = 0.0
        for corner in range(4):
            column = runs[run, 1 + corner // 2] + 1
            out, side = 2 * (corner // 2) - 1, 2 * (corner % 2) - 1
            convex = padded[row + side, column] != label
            if not convex and padded[row + side, column + out] != label:
                continue
            tall = 1
            while (
                padded[row - side * tall, column] == label
                and padded[row - side * tall, column + out] != label
            ):
                tall += 1
            inner, outer = (row, row + side) if convex else (row + side, row)
            at, step = (column, -out) if convex else (column + out, out)
            wide = 1
            while (
                padded[inner, at + step * wide] == label
                and padded[outer, at + step * wide] != label
            ):
                wide += 1
            a, b = tall * height / 2, wide * width / 2
            length = a + b if min(tall, wide) >= SHARP else math.sqrt(a * a + b * b)
            lengths[run] += length * ZIGZAG if tall * wide == 2 else length


@kernel
def hull_points(runs: np.ndarray, stride: int, points: np.ndarray) -> int:
    """Write (slice, row, column) of the corners of each slice's convex hull; return how many."""
    count = 0
    for end in range(1, 3):
        outwards, base = 2 * end - 3, count
        for run in range(len(runs)):
            neighbour = run + outwards
            if 0 <= neighbour < len(runs) and runs[neighbour, 0] == runs[run, 0]:
                continue
            level, row, column = runs[run, 0] // stride, runs[run, 0] % stride, runs[run, end]
            if count > base and points[base, 0] != level:
                base = count
            while count - base >= 2:
                y, x = points[count - 2, 1], points[count - 2, 2]
                bulge = (points[count - 1, 2] - x) * (row - y)
                if outwards * (bulge - (column - x) * (points[count - 1, 1] - y)) > 0:
                    break
                count -= 1
            points[count, 0], points[count, 1], points[count, 2] = level, row, column
            count += 1
    return count


@inline
def _squared(points: np.ndarray, one: int, other: int) -> float:
    x, y = points[one, 0] - points[other, 0], points[one, 1] - points[other, 1]
    z = points[one, 2] - points[other, 2]
    return x * x + y * y + z * z


@kernel
def farthest_pair(points: np.ndarray, count: int, boxes: np.ndarray) -> tuple[int, int]:
    """The two of the first ``count`` points that lie farthest apart. ``boxes`` is scratch."""
    best, one, other = 0.0, 0, 0
    for _ in range(3):  # walking to the farthest point gives a good first pair
        start = other
        for point in range(count):
            squared = _squared(points, start, point)
            if squared > best:
                best, one, other = squared, start, point
    # Points follow the hull, so a box around a few is small, and most pairs of boxes are too near.
    for point in range(count):
        box = point // BOX
        for axis in range(3):
            if point % BOX == 0 or points[point, axis] < boxes[box, axis]:
                boxes[box, axis] = points[point, axis]
            if point % BOX == 0 or points[point, axis] > boxes[box, 3 + axis]:
                boxes[box, 3 + axis] = points[point, axis]
    for box in range((count + BOX - 1) // BOX):
        for partner in range(box + 1):
            bound = 0.0
            for axis in range(3):
                forth = boxes[box, 3 + axis] - boxes[partner, axis]
                reach = max(forth, boxes[partner, 3 + axis] - boxes[box, axis])
                bound += reach * reach
            if bound <= best:
                continue
            for start in range(box * BOX, min(box * BOX + BOX, count)):
                for point in range(partner * BOX, min(partner * BOX + BOX, count)):
                    squared = _squared(points, start, point)
                    if squared > best:
                        best, one, other = squared, start, point
    return one, other


@kernel
def diameters(
    runs: np.ndarray, bounds: np.ndarray, stride: int, axes: np.ndarray, out: np.ndarray
) -> None:
    """The longest distance between voxel centres, and the longest at right angles to it.

    Region r has the runs ``bounds[r]:bounds[r + 1]``; ``axes[:, a]`` is one step along axis a.
    """
    points = np.empty((2 * len(runs), 3))
    boxes = np.empty((len(points) // BOX + 1, 6))
    along = np.empty(3)
    for region in range(len(out)):
        count = hull_points(runs[bounds[region] : bounds[region + 1]], stride, points)
        for point in range(count):
            k, j, i = points[point, 0], points[point, 1], points[point, 2]
            for axis in range(3):
                points[point, axis] = axes[axis, 0] * k + axes[axis, 1] * j + axes[axis, 2] * i
        for which in range(2):
            one, other = farthest_pair(points, count, boxes)
            out[region, which] = length = math.sqrt(_squared(points, one, other))
            for axis in range(3):
                along[axis] = (points[one, axis] - points[other, axis]) / max(length, 1e-30)
            for point in range(count):
                reach = 0.0
                for axis in range(3):
                    reach += points[point, axis] * along[axis]
                for axis in range(3):
                    points[point, axis] -= reach * along[axis]


@kernel
def sum_runs(
    values: np.ndarray, bounds: np.ndarray, runs: np.ndarray, regions: np.ndarray, out: np.ndarray
) -> None:
    """Add to ``out[region]`` the sum and the number of the finite values in its runs.

    Run r is ``values[bounds[r]:bounds[r + 1]]``.
    """
    for place in range(len(runs)):
        total = count = 0.0
        for index in range(bounds[runs[place]], bounds[runs[place] + 1]):
            value = np.float64(values[np.uint64(index)])
            if abs(value) < np.inf:
                total += value
                count += 1
        out[regions[place], 0] += total
        out[regions[place], 1] += count


@kernel
def locate_runs(
    bounds: np.ndarray, chosen: np.ndarray, rows: int, columns: int, runs: np.ndarray
) -> None:
    """Fill ``runs`` with the ``chosen`` ones, ascending, of those that start at ``bounds``."""
    line = row = line_start = 0
    for run in range(len(chosen)):
        while bounds[chosen[run]] >= line_start + columns:
            line, row, line_start = line + 1, row + 1, line_start + columns
            if row == rows:
                line, row = line + 1, 0
        runs[run, 0], runs[run, 1] = line, bounds[chosen[run]] - line_start
        runs[run, 2] = bounds[chosen[run] + 1] - 1 - line_start
