"""Go from an image to a table of the voxels inside a mask, and back."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.grid import Grid
from vqseg.imaging.filters import gaussian


@dataclass(frozen=True, eq=False)
class Voxels:
    """The voxels of a mask as a flat list, whose order does not depend on arrays' memory layout.

    Attributes
    ----------
    shape
        The grid's. A 2-D grid counts as a volume of one slice.
    order, bounds
        The list runs in C order through ``volume.transpose(order)[bounds]``.
    inside
        Which voxels of that view it holds; None for all.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...]
    bounds: tuple[slice, ...]
    inside: np.ndarray | None

    @staticmethod
    def as_stored(shape: tuple[int, ...], mask: np.ndarray | None) -> "Voxels":
        """With the first axis running fastest, which is quickest for NIfTI volumes."""
        inside = None if mask is None else np.ascontiguousarray(np.atleast_3d(mask).T)
        return Voxels(shape, (2, 1, 0), (slice(None),) * 3, inside)

    def view(self, array: np.ndarray) -> np.ndarray:
        """An array on the grid, turned and cut as the list runs through it."""
        return np.atleast_3d(array).transpose(self.order)[self.bounds]

    def gather(self, array: np.ndarray) -> np.ndarray:
        """An array on the grid as flat values."""
        return self.view(array).ravel() if self.inside is None else self.view(array)[self.inside]

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """The reverse of ``gather``, with 0 elsewhere. Leading axes of ``values`` are kept."""
        lead, turned = values.shape[:-1], [(*self.shape, 1)[axis] for axis in self.order]
        out = np.zeros((*lead, *turned), values.dtype)
        for index in np.ndindex(lead):
            part = out[index][self.bounds]
            if self.inside is None:
                part[...] = values[index].reshape(part.shape)
            else:
                part[self.inside] = values[index]
        out = np.moveaxis(out, (-3, -2, -1), [axis - 3 for axis in self.order])
        return out if len(self.shape) == 3 else out[..., 0]

    def voxels_in_plane(self, axis: int, index: int) -> np.ndarray:
        """Where one slice of the grid is in the flat list."""
        is_wanted = np.arange(self.shape[axis]) == index
        column = np.expand_dims(is_wanted, [other for other in range(3) if other != axis])
        return np.flatnonzero(self.gather(np.broadcast_to(column, (*self.shape, 1)[:3])))


@dataclass(frozen=True, eq=False)
class Box:
    """A 3-D mask. Values of its voxels are kept flat, in C order.

    Attributes
    ----------
    steps
        Millimetres between voxels along each axis.
    """

    mask: np.ndarray
    steps: np.ndarray
    _coverage: dict[float, np.ndarray] = field(default_factory=dict, repr=False, kw_only=True)

    @property
    def extents(self) -> np.ndarray:
        """Millimetres along each axis."""
        return self.steps * self.mask.shape

    @cached_property
    def areas(self) -> tuple[np.ndarray, ...]:
        """For each axis, how many of the mask's voxels each plane across it holds."""
        columns = self.mask.sum(axis=0, dtype=np.uint16)
        planes = np.array([np.count_nonzero(plane) for plane in self.mask])
        return planes, columns.sum(axis=1), columns.sum(axis=0)

    @cached_property
    def indices(self) -> np.ndarray:
        """Where the mask's voxels are in the flattened volume."""
        return np.flatnonzero(self.mask)

    @property
    def is_slab(self) -> bool:
        """Whether it is less than half as thick as it is long."""
        return bool(self.extents.min() < 0.5 * self.extents.max())

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Flat values as a volume, with 0 outside the mask."""
        volume = np.zeros(self.mask.shape, values.dtype)
        volume[self.mask] = values
        return volume

    def blur(self, volume: np.ndarray, sigma: float) -> np.ndarray:
        """Smooth a volume with a Gaussian of ``sigma`` millimetres."""
        return gaussian(volume, sigma / self.steps)

    def coverage(self, sigma: float) -> np.ndarray:
        """The share of each voxel's surroundings that is in the mask."""
        if sigma not in self._coverage:
            self._coverage[sigma] = self.blur(self.mask, sigma)[self.mask]
        return self._coverage[sigma]

    def depth(self, sigma: float) -> np.ndarray:
        """Like ``coverage``, but a flat face where a slab was cut does not count as surface."""
        factors = []
        for areas, step in zip(self.areas, self.steps, strict=True):
            beside = np.maximum(np.r_[0, areas[:-1]], np.r_[areas[1:], 0])
            is_seen = (areas > 0) | (beside < 0.25 * areas.max())
            factors.append(gaussian(is_seen[np.newaxis], (0, sigma / step))[0])
        if all(factor.min() > 0.9999 for factor in factors):
            return self.coverage(sigma)
        return self.coverage(sigma) / np.einsum("i,j,k", *factors)[self.mask]

    def local_mean(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """Each voxel's Gaussian mean of flat values, over the mask alone."""
        means = self.blur(self.spread(values), sigma)[self.mask]
        return np.divide(means, self.coverage(sigma), out=means)


@dataclass(frozen=True, eq=False)
class Region(Voxels, Box):
    """A grid's mask, cut to its bounds and given an empty margin.

    The axes run as nearly as they can to superior, anterior and right, so that nothing computed
    here depends on the order or direction of a file's axes. A 2-D grid is one slice.
    """

    grid: Grid
    directions: np.ndarray  # (3, 3): a column of unit length in RAS for each axis

    @classmethod
    def of(cls, mask: np.ndarray, grid: Grid) -> "Region":
        """The region of a mask that is not empty."""
        columns = grid.world_affine[:3, :3]
        directions = columns / np.linalg.norm(columns, axis=0)
        order, signs = upright_axes(grid)
        turned = np.atleast_3d(mask).transpose(order)
        shadow = np.asarray(turned.any(axis=0))
        used = (turned.any(axis=(1, 2)), shadow.any(axis=1), shadow.any(axis=0))
        bounds = tuple(map(_span, used, signs.tolist()))
        steps = np.array([*grid.steps, max(grid.steps)])[list(order)]
        inside = np.pad(np.ascontiguousarray(turned[bounds]), 1)
        return cls(
            mask=inside, steps=steps, shape=grid.shape, order=order, bounds=bounds,
            inside=inside[_INNER], grid=grid, directions=directions[:, order] * signs,
        )  # fmt: skip

    def cut(self, array: np.ndarray, dtype: type | np.dtype = np.float32) -> np.ndarray:
        """An array on the grid as a volume, with 0 outside the mask."""
        volume = np.zeros(self.mask.shape, dtype)
        np.copyto(volume[_INNER], self.view(array), "unsafe", where=self.mask[_INNER])
        return volume


_ORDERS = ((2, 1, 0), (2, 0, 1), (1, 2, 0), (1, 0, 2), (0, 2, 1), (0, 1, 2))
_INNER = (slice(1, -1),) * 3


def upright_axes(grid: Grid) -> tuple[tuple[int, ...], np.ndarray]:
    """The array axes that run most nearly to superior, anterior and right, and each one's sign."""
    columns = grid.world_affine[:3, :3]
    directions = columns / np.linalg.norm(columns, axis=0)
    order = max(_ORDERS, key=lambda axes: np.abs(directions[(2, 1, 0), axes]).sum())
    return order, np.where(directions[(2, 1, 0), order] < 0, -1, 1)


def _span(used: ArrayLike, sign: int) -> slice:
    first, last = np.flatnonzero(used)[[0, -1]].tolist()
    return slice(first, last + 1) if sign > 0 else slice(last, first - 1 if first else None, -1)
