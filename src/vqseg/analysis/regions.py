"""Size, perimeter or surface area, and diameters of the classes or objects in one frame.

Everything is computed from the frame's run-length encoding, for all objects at once.
"""

from functools import cached_property, lru_cache

import numpy as np

from vqseg.analysis.ellipses import fit_open_ellipse, moment_ellipses
from vqseg.core.grid import Grid
from vqseg.imaging.runs import NEXT_LINES, Runs, changes

SHARP_CORNER = 3  # two straight edges this many pixels long never meet on a digitised smooth curve
ZIGZAG = 0.99  # where steps of 1 and 2 alternate, midpoints zigzag; this makes circles exact
MIN_OPEN_ELLIPSE = 32  # pixels across; a shorter arc does not determine an ellipse
# (slice, row, column) steps to half of a voxel's 26 neighbours.
_DIRECTIONS = np.array([(0, 0, 1)] + [(*line, i) for line in NEXT_LINES for i in (-1, 0, 1)])
# Decides between equally long diameters by their direction, not by the voxels' order in memory.
_TIE_BREAKER = np.eye(3) + 1e-10 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])
_BLOCK = 64  # points that are compared with the others at once

Crop = tuple[tuple[slice, ...], np.ndarray]  # a bounding box, and the mask inside it


class Regions:
    """The figures of each class, or of each connected object. Lengths are in the grid's unit.

    Attributes
    ----------
    values, objects, voxels
        Each region's label, ascending, and its numbers of connected objects and of voxels.
    sizes, outlines
        Area and perimeter in 2-D; volume and surface area in 3-D.
    largest
        The number of each region's largest object.
    object_outlines
        Each object's perimeter or surface area, by its number.
    calipers
        A row for each region's largest object: the longest diameter, and the longest at right
        angles to it. In 2-D also the width, the depth, and the fitted ellipse's major axis, minor
        axis and circumference.
    """

    def __init__(self, runs: Runs, grid: Grid, by_object: bool) -> None:
        """``runs`` must not be empty."""
        self._runs, self.grid = runs, grid
        self._steps = np.take(grid.steps, runs.order)
        self._axes = np.zeros((3, 3))
        affine = np.eye(4) if grid.affine is None else grid.affine
        self._axes[:, -grid.ndim :] = spanned = affine[:3, runs.order]

        self._upright = np.linalg.cholesky(spanned.T @ spanned).T  # the voxel, without rotation
        voxels = self._object_voxels = np.bincount(runs.objects, runs.lengths)
        firsts = np.arange(len(voxels)) if by_object else changes(runs.object_values)
        self.values = runs.object_values[firsts]
        self.objects = np.diff(firsts, append=len(voxels))
        self._firsts = firsts
        self.voxels = np.add.reduceat(voxels, firsts).astype(np.int64)
        self.sizes = self.voxels * self._upright.diagonal().prod()
        self.object_outlines = (
            _measure_perimeters(runs, *self._steps)
            if grid.ndim == 2
            else _measure_surfaces(runs, self._upright)
        )
        self.outlines = np.add.reduceat(self.object_outlines, firsts)

        # A distance from one object to another would be nobody's diameter.
        owners = np.repeat(np.arange(len(firsts)), self.objects)
        is_largest = voxels == np.maximum.reduceat(voxels, firsts)[owners]
        calipers, owners = self._measure_calipers(is_largest), owners[is_largest]
        chosen = np.lexsort([*-calipers.T[::-1], owners])[changes(owners)]
        self.largest, self.calipers = np.flatnonzero(is_largest)[chosen], calipers[chosen]
        if grid.ndim == 2:
            self._refit_open_ellipses()

    def centres(self) -> np.ndarray:
        """Compute each region's mean array index, as (axes, regions)."""
        runs = self._runs
        slices, rows, first, last = runs.places(np.arange(len(runs)))
        middles = [slices, rows, (first + last) / 2][-self.grid.ndim :]
        sums = [self._sum_runs(middles[axis] * runs.lengths) for axis in np.argsort(runs.order)]
        return np.array(sums) / self.voxels

    def means(self, channel: np.ndarray) -> np.ndarray:
        """Compute each region's mean of ``channel``. NaN and infinite voxels do not count."""
        runs, flat = self._runs, self._runs.flat(channel)
        with np.errstate(invalid="ignore"):
            if np.isfinite(sums := self._sum_runs(runs.sums(flat))).all():
                return sums / self.voxels
            is_finite = np.isfinite(flat)
            sums = self._sum_runs(runs.sums(np.where(is_finite, flat, 0)))
            return sums / self._sum_runs(runs.sums(is_finite))

    def objects_of(self, region: int) -> np.ndarray:
        """List the numbers of a region's objects."""
        return self._firsts[region] + np.arange(self.objects[region])

    def crop(self, objects: np.ndarray) -> Crop:
        """Draw the objects with these numbers as a mask, in their bounding box."""
        order, bounds = self._runs_by_object
        chosen = np.concatenate([order[bounds[number] : bounds[number + 1]] for number in objects])
        return self._runs.draw(np.sort(chosen))

    @cached_property
    def _runs_by_object(self) -> tuple[np.ndarray, np.ndarray]:
        objects = self._runs.objects
        return np.argsort(objects, kind="stable"), np.append(0, np.bincount(objects).cumsum())

    @cached_property
    def _corners_held(self) -> np.ndarray:
        """How many of a 2-D image's corners each object holds."""
        runs, (height, width) = self._runs, self._runs.shape
        _, rows, first, last = runs.places(np.arange(len(runs)))
        sides = np.add(first == 0, last == width - 1, dtype=int)
        return np.bincount(runs.objects, sides * ((rows == 0) | (rows == height - 1)))

    def _sum_runs(self, by_run: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.bincount(self._runs.objects, by_run), self._firsts)

    def _measure_calipers(self, is_wanted: np.ndarray) -> np.ndarray:
        """Measure a row of ``calipers`` for each wanted object."""
        runs = self._runs
        chosen = np.flatnonzero(is_wanted[runs.objects])
        chosen = chosen[np.argsort(runs.objects[chosen], kind="stable")]
        places, objects = runs.places(chosen), (np.cumsum(is_wanted) - 1)[runs.objects[chosen]]
        diameters = _measure_diameters(places, objects, self._axes) + self._steps.min()
        if self.grid.ndim == 3:
            return diameters
        spans, firsts = places[1:].T, changes(objects)  # row, first column, last column
        low, high = np.minimum.reduceat(spans, firsts), np.maximum.reduceat(spans, firsts)
        extents = (high[:, ::2] - low[:, :2] + 1) * self._steps
        across = 0 if self.grid.order == "xyz" else 1  # the array axis from left to right
        extents = extents if runs.order[0] == across else extents[:, ::-1]
        is_cut = ((low[:, :2] == 0) | (high[:, ::2] + 1 == runs.shape)).any(axis=1)
        ellipses = moment_ellipses(spans, objects, self._upright, is_cut)
        return np.hstack([diameters, extents, ellipses])

    def _refit_open_ellipses(self) -> None:
        """Fit the outline where moments fail: open or cut objects, and skulls in several pieces."""
        longest, _, _, _, major, minor, _ = self.calipers.T
        is_open = np.isnan(major)
        is_piece = (self.objects > 1) & (is_open | (major > 3 * minor))
        is_large = longest >= MIN_OPEN_ELLIPSE * self._steps.min()
        for region in np.flatnonzero((is_open | is_piece) & is_large).tolist():
            if self._corners_held[self.largest[region]] > 1:  # as a background or a layer does
                continue
            objects = self.objects_of(region)
            voxels = self._object_voxels[objects]
            attempts = [objects[voxels > 0.05 * voxels.max()]] if is_piece[region] else []
            if is_open[region]:
                attempts.append(self.largest[[region]])
            for pieces in attempts:
                if (ellipse := fit_open_ellipse(*self.crop(pieces), self.grid)) is not None:
                    self.calipers[region, 4:] = ellipse
                    break


def _measure_perimeters(runs: Runs, height: float, width: float) -> np.ndarray:
    """Measure each object's perimeter, where pixels have this ``height`` and ``width``.

    The outline joins the midpoints of the straight edges of the pixels' staircase, and keeps the
    corners between long edges. Every corner is at the end of a run.
    """
    ends = np.concatenate([runs.first, runs.first, runs.last, runs.last], dtype=np.int64)
    out, side = np.repeat([[-1, -1, 1, 1], [-1, 1, -1, 1]], len(runs), axis=1)
    is_convex = ~runs.contain(ends + side * runs.width)
    corners = np.flatnonzero(is_convex | runs.contain(ends + side * runs.width + out))
    ends, out, side, is_convex = ends[corners], out[corners], side[corners], is_convex[corners]
    y, x = np.divmod(ends, runs.width)
    y, x = y + (side > 0), x + (out > 0)
    wide = _measure_edges(y * runs.width + x, (out > 0) != is_convex)
    tall = _measure_edges(x * (y.max() + 1) + y, side < 0)
    a, b = tall * (height / 2), wide * (width / 2)
    lengths = np.where(np.minimum(tall, wide) >= SHARP_CORNER, a + b, np.hypot(a, b))
    lengths[tall * wide == 2] *= ZIGZAG
    return np.bincount(runs.objects[corners % len(runs)], lengths)


def _measure_edges(places: np.ndarray, starts_here: np.ndarray) -> np.ndarray:
    """Measure the edge at each corner. Along a line, edges start and end in turn."""
    order = np.argsort(2 * places + starts_here)
    lengths = np.empty_like(places)
    lengths[order] = np.repeat(places[order[1::2]] - places[order[::2]], 2)
    return lengths


def _measure_surfaces(runs: Runs, upright: np.ndarray) -> np.ndarray:
    """Measure each object's surface area by Crofton's formula, in 13 directions.

    Each voxel adds a weight for each direction in which its neighbour has another label. The
    columns of ``upright`` are one step along each array axis.
    """
    along, *across = _crofton_weights(upright.tobytes())
    areas = np.bincount(runs.objects, along + sum(across) * runs.lengths)
    first, stop = runs.first_columns, runs.last_columns + 1
    for weights, (one, other) in zip(np.reshape(across, (-1, 3)), runs.neighbours, strict=True):
        start, end, other_start, other_end = (
            columns.take(which) for which in (one, other) for columns in (first, stop)
        )
        owners = runs.objects.take(one)
        groups = changes(owners)
        for shift, weight in zip((-1, 0, 1), weights, strict=True):
            overlap = np.minimum(end + shift, other_end) - np.maximum(start + shift, other_start)
            shared = np.add.reduceat(np.maximum(overlap, 0), groups, dtype=overlap.dtype)
            areas -= weight * np.bincount(owners[groups], shared, len(areas))
    return areas


@lru_cache(maxsize=8)
def _crofton_weights(packed_axes: bytes) -> np.ndarray:
    """Compute the surface area that one exit from a region stands for, in each direction.

    A surface is four times its mean projection. Each direction counts for the part of the sphere
    that is nearest to it.
    """
    upright = np.frombuffer(packed_axes).reshape(3, 3)
    steps = _DIRECTIONS @ upright.T
    lengths = np.linalg.norm(steps, axis=1)
    height = (np.arange(20_000) + 0.5) / 20_000  # a Fibonacci lattice on half the sphere
    radius, angle = np.sqrt(1 - height**2), np.arange(len(height)) * np.pi * (3 - np.sqrt(5))
    sphere = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=1)
    nearest = np.abs(sphere @ steps.T / lengths).argmax(axis=1)
    shares = np.bincount(nearest, minlength=len(steps)) / len(sphere)
    return 4 * shares * upright.diagonal().prod() / lengths


def _measure_diameters(places: np.ndarray, objects: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Measure each object's Feret diameter, and the longest at right angles to it.

    Both lie between voxels' centres. ``places`` are the runs' slices, rows, first and last columns,
    sorted by their ``objects``, which count from 0, and then in raster order.
    """
    indices, owners = _find_hull_candidates(places, objects)
    points, counts = (_TIE_BREAKER @ axes @ indices).T, np.bincount(owners)
    starts = np.cumsum(counts) - counts
    diameters = np.empty((len(counts), 2))
    sizes = np.frexp(counts)[1]  # objects with about as many points are done together
    for size in set(sizes.tolist()):
        alike = np.flatnonzero(sizes == size)
        taken = np.minimum(np.arange(counts[alike].max()), counts[alike, None] - 1)
        clouds = points[starts[alike, None] + taken]
        longest = _find_longest_span(clouds)
        diameters[alike, 0] = lengths = np.linalg.norm(longest, axis=1)
        along = (longest / np.maximum(lengths, 1e-30)[:, None])[:, None]
        flattened = clouds - clouds @ along.swapaxes(1, 2) * along
        is_planar = not axes[:, 0].any()
        widest = _find_span_of_line(flattened) if is_planar else _find_longest_span(flattened)
        diameters[alike, 1] = np.linalg.norm(widest, axis=1)
    return diameters


def _find_hull_candidates(places: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select few voxels, by object, among which are the corners of its convex hull."""
    slices, rows = places[:2]
    depth, height = slices.max() + 1, rows.max() + 1
    lefts = changes((objects * depth + slices) * height + rows)
    rights = np.append(lefts[1:], len(rows)) - 1
    runs = np.concatenate([lefts, rights])
    # The left side is mirrored, so that both bulge towards higher columns.
    x = np.concatenate([-places[2, lefts], places[3, rights]])
    sides = np.concatenate([2 * objects[lefts], 2 * objects[rights] + 1])
    kept = _find_convex_corners(sides * depth + slices[runs], rows[runs], x)
    if depth > 1:  # a corner of the hull is also one across the slices
        chains = sides[kept] * height + rows[runs[kept]]
        order = np.argsort(chains, kind="stable")
        kept = kept[order]
        kept = kept[_find_convex_corners(chains[order], slices[runs[kept]], x[kept])]
    kept = kept[np.argsort(runs[kept], kind="stable")]
    return np.array([slices[runs[kept]], rows[runs[kept]], np.abs(x[kept])]), objects[runs[kept]]


def _find_convex_corners(chains: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Drop most points that do not bulge beyond their neighbours. In each chain, ``y`` ascends."""
    indices = np.arange(len(x))
    while True:
        dx, dy = x[1:] - x[:-1], y[1:] - y[:-1]
        is_corner = np.ones(len(x), bool)
        is_corner[1:-1] = (dx[:-1] * dy[1:] > dx[1:] * dy[:-1]) | (chains[:-2] != chains[2:])
        kept = np.flatnonzero(is_corner)
        if len(kept) > 0.8 * len(x):
            return indices[kept]
        indices, chains, x, y = indices[kept], chains[kept], x[kept], y[kept]


def _find_span_of_line(clouds: np.ndarray) -> np.ndarray:
    """Find the step between the ends of each cloud whose points lie on one line."""
    for _ in range(2):  # the point farthest from any is an end, and the farthest from it the other
        farthest = np.einsum("cpa,cpa->cp", clouds, clouds).argmax(axis=1)
        end = clouds[np.arange(len(clouds)), farthest]
        clouds = clouds - end[:, None]
    return end


def _find_longest_span(clouds: np.ndarray) -> np.ndarray:
    """Find the step between the two farthest points of each cloud, (clouds, points, 3).

    Two points are no farther apart than the sum of their distances from the centre. So the
    outermost are tried first, and the inner ones never.
    """
    cloud = np.arange(len(clouds))
    clouds = clouds - clouds.mean(axis=1, keepdims=True)
    squares = np.einsum("cpa,cpa->cp", clouds, clouds)
    order = cloud[:, None], np.argsort(-squares)
    clouds, squares = clouds[order], squares[order][..., None]
    # One matrix product gives |a - b|² = -2 a·b + |a|² + |b|².
    ones = np.ones_like(squares)
    left = np.concatenate([-2 * clouds, squares, ones], axis=2)
    right = np.concatenate([clouds, ones, squares], axis=2).swapaxes(1, 2)
    radii, best, spans = np.sqrt(squares[..., 0]), np.zeros(len(clouds)), np.zeros((len(clouds), 3))
    for start in range(0, clouds.shape[1], _BLOCK):
        stop = (radii > (np.sqrt(best) - radii[:, start])[:, None]).sum(axis=1).max()
        if stop <= start:
            break
        table = left[:, start : start + _BLOCK] @ right[..., start:stop]
        one, other = np.divmod(table.reshape(len(clouds), -1).argmax(axis=1), stop - start)
        is_longer = table[cloud, one, other] > best
        best[is_longer] = table[cloud, one, other][is_longer]
        spans[is_longer] = (clouds[cloud, start + one] - clouds[cloud, start + other])[is_longer]
    return spans
