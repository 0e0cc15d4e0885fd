"""Grids that share a scan's axes, reoriented to run to the right, anterior and superior (RAS)."""

from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.grid import Grid


@dataclass(frozen=True, eq=False)
class Lattice(Grid):
    """A grid along those of a scan's axes that are nearest to right, anterior and superior.

    Its affine places it in the world like any other grid's. Positions given to and by its methods
    are in millimetres along its own axes, from the scan's left, posterior and inferior corner.

    Attributes
    ----------
    first
        The position of the first voxel's centre.
    """

    first: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, grid: Grid) -> "Lattice":
        """Reorient a volume's own voxels, as nibabel's ``as_closest_canonical`` does."""
        order, signs = ras_axes(grid)
        shape = np.array(grid.shape)[order]
        affine = grid.world_affine[:, [*order, 3]]
        affine = affine @ scale_and_shift(signs, (shape - 1) * (signs < 0))
        return cls(tuple(shape.tolist()), affine, first=np.array(grid.steps)[order] / 2)

    @property
    def extents(self) -> np.ndarray:
        """Millimetres along each axis."""
        return np.multiply(self.steps, self.shape).round(6)

    def filling(self, cell: float) -> "Lattice":
        """Make the lattice of cubes, ``cell`` mm wide, whose centres lie within this one."""
        first = self.first + (cell - np.array(self.steps)) / 2
        return self._with_voxels(first, cell, np.floor(self.extents / cell + 0.5))

    def around(self, centre: np.ndarray, lengths: np.ndarray, cell: float) -> "Lattice":
        """Make a network's input lattice: cubes of ``cell`` mm that span ``lengths``.

        Each side is a multiple of eight cubes, and lies a whole number of them from the scan's.
        """
        shape = 8 * np.ceil(lengths / cell / 8)
        first = cell * (np.rint((centre / cell - shape / 2).round(6)) + 0.5)
        return self._with_voxels(first, cell, shape)

    def coarser(self, factor: int) -> "Lattice":
        """Join blocks of ``factor`` voxels along each axis."""
        steps = np.array(self.steps)
        first = self.first + steps * (factor - 1) / 2
        return self._with_voxels(first, steps * factor, np.array(self.shape) // factor)

    def cut(self, box: tuple[slice, ...]) -> "Lattice":
        """Crop to slices that are not empty."""
        spans = [range(length)[part] for length, part in zip(self.shape, box, strict=True)]
        first = self.first + np.multiply(self.steps, [span.start for span in spans])
        return self._with_voxels(first, self.steps, [len(span) for span in spans])

    def points(self) -> np.ndarray:
        """List the voxels' positions, as (3, *shape)."""
        axes = [
            (first + step * np.arange(length)).astype(np.float32)
            for first, step, length in zip(self.first, self.steps, self.shape, strict=True)
        ]
        return np.array(np.meshgrid(*axes, indexing="ij", copy=False))

    def _with_voxels(self, first: np.ndarray, steps: ArrayLike, shape: ArrayLike) -> "Lattice":
        change = scale_and_shift(np.divide(steps, self.steps), (first - self.first) / self.steps)
        lengths = tuple(np.asarray(shape, int).tolist())
        return Lattice(lengths, self.world_affine @ change, first=first)


def crop_grid(grid: Grid, box: tuple[slice, ...]) -> Grid:
    """Give the grid of ``volume[box]``, for slices that have bounds and are not empty."""
    shift = scale_and_shift(np.ones(3), [part.start for part in box])
    shape = tuple(part.stop - part.start for part in box)
    return Grid(shape, grid.world_affine @ shift, order=grid.order)


def ras_axes(grid: Grid) -> tuple[list[int], np.ndarray]:
    """Find the array axes that are nearest to right, anterior and superior, and each one's sign."""
    columns = grid.world_affine[:3, :3]
    directions = columns / np.linalg.norm(columns, axis=0)
    order = max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())
    return list(order), np.where(directions[range(3), order] < 0, -1, 1)


def scale_and_shift(scales: ArrayLike, shifts: ArrayLike) -> np.ndarray:
    """Make the 4×4 matrix that scales each index and then shifts it."""
    matrix = np.diag(np.append(scales, 1.0))
    matrix[:3, 3] = shifts
    return matrix
