"""Go from an image to a table of the voxels inside a mask, and back, as nilearn's maskers do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vqseg.core.grid import Grid, shape_3d
from vqseg.imaging.filters import gaussian
from vqseg.imaging.lattice import ras_axes, scale_and_shift
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import aligned_weights, resample_planes

_WHOLE = (slice(None),) * 3


@dataclass(frozen=True, eq=False)
class Masker:
    """The voxels of a mask, as a flat list.

    The list runs in C order through a 3-D *box*, which is the grid transposed, cropped and padded.
    Filters work on that box. A 2-D grid counts as a volume of one slice.

    Attributes
    ----------
    mask
        The mask in the box.
    steps
        Millimetres between the box's voxels along each axis.
    grid
        The image's grid.
    order, bounds, margin
        The box is ``volume.transpose(order)[bounds]``, padded by ``margin`` voxels.
    is_full
        Whether every voxel of the grid is listed, which makes transforms quicker.
    """

    mask: np.ndarray
    steps: np.ndarray
    grid: Grid
    order: tuple[int, ...] = (0, 1, 2)
    bounds: tuple[slice, ...] = _WHOLE
    margin: int = 0
    is_full: bool = False
    _coverage: dict[float, np.ndarray] = field(default_factory=dict, repr=False, init=False)

    @classmethod
    def of(cls, mask: np.ndarray, grid: Grid) -> "Masker":
        """Crop to a mask that is not empty, with a margin of one voxel.

        The box's axes run to superior, anterior and right, so that nothing computed in it depends
        on the order or direction of a file's axes.
        """
        axes, signs = ras_axes(grid)
        order = tuple(axes[::-1])
        turned = np.atleast_3d(mask).transpose(order)
        bounds = tuple(
            part if sign > 0 else slice(part.stop - 1, part.start - 1 if part.start else None, -1)
            for part, sign in zip(bounding_box(turned), signs[::-1], strict=True)
        )
        inside = np.pad(np.ascontiguousarray(turned[bounds]), 1)
        return cls(inside, _steps_3d(grid)[list(order)], grid, order, bounds, margin=1)

    @classmethod
    def as_stored(cls, mask: np.ndarray | None, grid: Grid) -> "Masker":
        """List voxels with the first axis running fastest, which is quickest for NIfTI volumes."""
        if mask is None:
            inside = np.broadcast_to(True, shape_3d(grid)[::-1])
        else:
            inside = np.ascontiguousarray(np.atleast_3d(mask).T)
        return cls(inside, _steps_3d(grid)[::-1], grid, (2, 1, 0), is_full=mask is None)

    @classmethod
    def of_volume(cls, mask: np.ndarray, steps: Sequence[float] | np.ndarray) -> "Masker":
        """Take a bare 3-D mask as the box."""
        return cls(mask, np.array(steps, float), Grid(mask.shape))

    # Between the grid, the box and the flat list

    def transform(self, array: np.ndarray) -> np.ndarray:
        """List the values of an array on the grid."""
        view = self._view(array)
        return view.ravel() if self.is_full else view[self.mask[self._unpadded]]

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        """Put flat values on the grid, with 0 outside the mask. Leading axes are kept."""
        leading, shape = values.shape[:-1], shape_3d(self.grid)
        out = np.zeros((*leading, *(shape[axis] for axis in self.order)), values.dtype)
        for index in np.ndindex(leading):
            part = out[index][self.bounds]
            if self.is_full:
                part[...] = values[index].reshape(part.shape)
            else:
                part[self.mask[self._unpadded]] = values[index]
        out = np.moveaxis(out, (-3, -2, -1), [axis - 3 for axis in self.order])
        return out if self.grid.ndim == 3 else out[..., 0]

    def crop(self, array: np.ndarray) -> np.ndarray:
        """Copy an array on the grid into the box, as float32 with 0 outside the mask."""
        volume, part = np.zeros(self.mask.shape, np.float32), self._unpadded
        np.copyto(volume[part], self._view(array), "unsafe", where=self.mask[part])
        return volume

    def to_box(self, values: np.ndarray) -> np.ndarray:
        """Put flat values in the box, with 0 outside the mask."""
        volume = np.zeros(self.mask.shape, values.dtype)
        volume[self.mask] = values
        return volume

    def resample(
        self, values: np.ndarray, source: Grid, part: Sequence[slice] = _WHOLE
    ) -> np.ndarray:
        """List the values of a volume on a parallel grid, at the voxels of ``mask[part]``.

        The result is that of ``resample_array``, but no volume of the box's size is made.
        """
        axes, weights = aligned_weights(source, self.box_grid)
        mask = self.mask[tuple(part)]
        starts = np.cumsum([0, *map(np.count_nonzero, mask)])
        out = np.zeros(starts[-1], np.float32)

        def store(index: int, plane: np.ndarray) -> None:
            out[starts[index] : starts[index + 1]] = plane[mask[index]]

        weights = [matrix[rows] for matrix, rows in zip(weights, part, strict=True)]
        resample_planes(np.ascontiguousarray(values.transpose(axes)), weights, store)
        return out

    def voxels_in_plane(self, axis: int, index: int) -> np.ndarray:
        """Find where one slice of the grid is in the flat list."""
        is_wanted = np.arange(self.grid.shape[axis]) == index
        column = np.expand_dims(is_wanted, [other for other in range(3) if other != axis])
        return np.flatnonzero(self.transform(np.broadcast_to(column, shape_3d(self.grid))))

    def _view(self, array: np.ndarray) -> np.ndarray:
        return np.atleast_3d(array).transpose(self.order)[self.bounds]

    @property
    def _unpadded(self) -> tuple[slice, ...]:
        return (slice(self.margin, -self.margin or None),) * 3

    # The box's geometry

    @cached_property
    def box_grid(self) -> Grid:
        """Where the box lies in the world."""
        shape = shape_3d(self.grid)
        spans = [range(shape[a])[part] for a, part in zip(self.order, self.bounds, strict=True)]
        signs = np.array([span.step for span in spans])
        starts = [span.start for span in spans] - self.margin * signs
        affine = self.grid.world_affine[:, [*self.order, 3]] @ scale_and_shift(signs, starts)
        return Grid(self.mask.shape, affine)

    @property
    def extents(self) -> np.ndarray:
        """Millimetres along each axis of the box."""
        return self.steps * self.mask.shape

    @property
    def is_slab(self) -> bool:
        """Whether the box is less than half as thick as it is long."""
        return bool(self.extents.min() < 0.5 * self.extents.max())

    @cached_property
    def areas(self) -> tuple[np.ndarray, ...]:
        """For each axis of the box, the number of the mask's voxels in each plane across it."""
        columns = self.mask.sum(axis=0, dtype=np.uint16)
        planes = np.array([np.count_nonzero(plane) for plane in self.mask])
        return planes, columns.sum(axis=1), columns.sum(axis=0)

    @cached_property
    def indices(self) -> np.ndarray:
        """Where the listed voxels are in the flattened box."""
        return np.flatnonzero(self.mask)

    # Filters within the mask

    def blur(self, volume: np.ndarray, sigma: float) -> np.ndarray:
        """Smooth a volume in the box with a Gaussian of ``sigma`` millimetres."""
        return gaussian(volume, sigma / self.steps)

    def blur_flat(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """Smooth flat values, with 0 outside the mask, and return the whole box."""
        return gaussian(self.to_box(values), sigma / self.steps, overwrite=True)

    def coverage(self, sigma: float) -> np.ndarray:
        """Compute the fraction of each voxel's Gaussian neighbourhood that is in the mask."""
        if sigma not in self._coverage:
            self._coverage[sigma] = self.blur(self.mask, sigma)[self.mask]
        return self._coverage[sigma]

    def depth(self, sigma: float) -> np.ndarray:
        """Compute ``coverage``, but do not count the flat faces of a slab as surface."""
        factors = []
        for areas, step in zip(self.areas, self.steps, strict=True):
            beside = np.maximum(np.r_[0, areas[:-1]], np.r_[areas[1:], 0])
            is_seen = (areas > 0) | (beside < 0.25 * areas.max())
            factors.append(gaussian(is_seen[np.newaxis], (0, sigma / step))[0])
        if all(factor.min() > 0.9999 for factor in factors):
            return self.coverage(sigma)
        return self.coverage(sigma) / np.einsum("i,j,k", *factors)[self.mask]

    def local_mean(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """Smooth flat values with a Gaussian, over the mask alone (normalised convolution)."""
        means = self.blur_flat(values, sigma)[self.mask]
        return np.divide(means, self.coverage(sigma), out=means)


def _steps_3d(grid: Grid) -> np.ndarray:
    return np.array([*grid.steps, max(grid.steps)][:3])
