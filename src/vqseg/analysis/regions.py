"""Size, outline and diameters of the classes or objects in one frame of labels."""

import numpy as np

from vqseg.analysis.diameters import diameters
from vqseg.analysis.ellipses import fit_ellipses
from vqseg.analysis.outlines import perimeter_shares, surface_shares
from vqseg.core.grid import Grid
from vqseg.imaging.runs import Runs, changes


class Regions:
    """The figures of each class, or of each connected object. Lengths are in the grid's steps.

    Attributes
    ----------
    values, objects, voxels
        Each region's label, ascending, and its numbers of connected objects and of voxels.
    sizes, outlines
        Area and perimeter in 2-D; volume and surface area in 3-D.
    calipers
        A row for each region: the longest diameter, and the longest at right angles to it. In 2-D
        also the width, the depth, and the fitted ellipse's major axis, minor axis and
        circumference. A class has those of its largest object.
    """

    def __init__(self, runs: Runs, grid: Grid, by_object: bool) -> None:
        """``runs`` must not be empty."""
        self._runs, self._grid = runs, grid
        self._steps = np.take(grid.steps, runs.order)
        self._axes = np.zeros((3, 3))
        affine = np.eye(4) if grid.affine is None else grid.affine
        self._axes[:, -grid.ndim :] = spanned = affine[:3, runs.order]

        voxels = np.bincount(runs.objects, runs.lengths)
        firsts = np.arange(len(voxels)) if by_object else changes(runs.object_values)
        self.values, self.objects = runs.object_values[firsts], np.diff(firsts, append=len(voxels))
        owners = np.repeat(np.arange(len(firsts)), self.objects)
        self._regions = owners[runs.objects]
        self.voxels = np.add.reduceat(voxels, firsts).astype(np.int64)
        self.sizes = self.voxels * np.sqrt(np.linalg.det(spanned.T @ spanned))
        self.outlines = self._sums(
            perimeter_shares(runs, *self._steps)
            if grid.ndim == 2
            else surface_shares(runs, self._axes)
        )
        # A distance from one object to another would be nobody's diameter.
        is_largest = voxels == np.maximum.reduceat(voxels, firsts)[owners]
        calipers, owners = self._calipers(is_largest), owners[is_largest]
        self.calipers = calipers[np.lexsort([*-calipers.T[::-1], owners])[changes(owners)]]

    def centres(self) -> np.ndarray:
        """(axes, regions): the mean array index."""
        runs = self._runs
        slices, rows, first, last = runs.places(np.arange(len(runs)))
        middles = [slices, rows, (first + last) / 2][-self._grid.ndim :]
        sums = [self._sums(middles[axis] * runs.lengths) for axis in np.argsort(runs.order)]
        return np.array(sums) / self.voxels

    def means(self, channel: np.ndarray) -> np.ndarray:
        """Each region's mean of ``channel``. NaN and infinite voxels do not count."""
        flat = self._runs.flat(channel)
        with np.errstate(invalid="ignore"):
            if np.isfinite(sums := self._voxel_sums(flat)).all():
                return sums / self.voxels
            is_finite = np.isfinite(flat)
            return self._voxel_sums(np.where(is_finite, flat, 0)) / self._voxel_sums(is_finite)

    def _sums(self, by_run: np.ndarray) -> np.ndarray:
        return np.bincount(self._regions, by_run)

    def _voxel_sums(self, flat: np.ndarray) -> np.ndarray:
        return self._sums(self._runs.sums(flat))

    def _calipers(self, is_wanted: np.ndarray) -> np.ndarray:
        """A row for each wanted object."""
        runs = self._runs
        chosen = np.flatnonzero(is_wanted[runs.objects])
        chosen = chosen[np.argsort(runs.objects[chosen], kind="stable")]
        places, objects = runs.places(chosen), (np.cumsum(is_wanted) - 1)[runs.objects[chosen]]
        found = diameters(places, objects, self._axes) + self._steps.min()
        if self._grid.ndim == 3:
            return found
        in_picture, firsts = places[1:].T, changes(objects)
        low, high = np.minimum.reduceat(in_picture, firsts), np.maximum.reduceat(in_picture, firsts)
        extents = (high[:, [0, 2]] - low[:, :2] + 1) * self._steps
        across = 0 if self._grid.order == "xyz" else 1  # the array axis from left to right
        extents = extents if runs.order[0] == across else extents[:, ::-1]
        return np.hstack([found, extents, fit_ellipses(in_picture, objects, self._axes[:, 1:])])
