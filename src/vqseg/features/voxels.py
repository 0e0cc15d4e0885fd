"""Between images and tables of voxels."""

import numpy as np


class Voxels:
    """The voxels of a mask, in an order that does not depend on how arrays lie in memory.

    The first axis runs fastest, which is quickest for NIfTI volumes.
    """

    def __init__(self, shape: tuple[int, ...], mask: np.ndarray | None) -> None:
        self.shape = shape
        self._inside = slice(None) if mask is None else mask.ravel(order="F")

    def gather(self, array: np.ndarray) -> np.ndarray:
        """The values of an array on the grid."""
        return array.ravel(order="F")[self._inside]

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """The reverse of ``gather``, with 0 elsewhere. Leading axes of ``values`` are kept."""
        lead = values.shape[:-1]
        flat = np.zeros((*lead, int(np.prod(self.shape))), values.dtype)
        for index in np.ndindex(lead):
            flat[index][self._inside] = values[index]
        space = range(-len(self.shape), 0)
        return np.moveaxis(flat.reshape(*lead, *self.shape[::-1]), space, space[::-1])
