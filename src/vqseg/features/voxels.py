"""Between images and tables of voxels."""

from dataclasses import dataclass

import numpy as np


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
