"""The coarse lattice on which an object is outlined, so that every object has one size in cells."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.kernels.resample import resample

_SIZES_PER_OCTAVE = 6


@dataclass(frozen=True, eq=False)
class Window:
    """A box of cubic cells in an image. Lengths are in voxels, one for each axis.

    Attributes
    ----------
    origin, step
        The first cell's low corner, and a cell's size.
    shape, bounds
        The window's shape in cells, and the image's in voxels.
    """

    origin: np.ndarray
    step: np.ndarray
    shape: tuple[int, ...]
    bounds: tuple[int, ...]

    @classmethod
    def around(
        cls,
        low: np.ndarray,
        high: np.ndarray,
        bounds: tuple[int, ...],
        spacing: np.ndarray,
        side: int,
    ) -> "Window":
        """The part of a box that is in the image, in about as many cells as a cube of ``side``.

        Sizes and corners are rounded, so that a box which changes a little keeps its cells.
        """
        low, high = np.maximum(low, 0), np.minimum(high, bounds)
        size = math.prod(np.maximum(high - low, 1) * spacing) ** (1 / len(low)) / side
        octaves = round(_SIZES_PER_OCTAVE * math.log2(max(size / spacing.min(), 1)))
        step = 2 ** (octaves / _SIZES_PER_OCTAVE) * spacing.min() / spacing
        first = np.floor(low / step)
        shape = np.maximum(np.rint(high / step) - first, 3).astype(int)
        return cls(first * step, step, tuple(shape.tolist()), bounds)

    @cached_property
    def end(self) -> np.ndarray:
        return self.origin + self.step * self.shape

    @property
    def centre(self) -> np.ndarray:
        return (self.origin + self.end) / 2

    def moved(self, centre: np.ndarray, step: np.ndarray) -> "Window":
        """As many cells, of another size and in another place."""
        return Window(centre - step * self.shape / 2, step, self.shape, self.bounds)

    def across(self, axis: int) -> "Window":
        """The window of a slice across ``axis``."""
        origin, step, shape, bounds = (
            np.delete(part, axis) for part in (self.origin, self.step, self.shape, self.bounds)
        )
        return Window(origin, step, tuple(shape.tolist()), tuple(bounds.tolist()))

    def view(self, array: np.ndarray) -> np.ndarray:
        """An array of the image's shape, on these cells."""
        return resample(array, self.origin.tolist(), self.step.tolist(), self.shape)

    def take(self, values: np.ndarray, source: "Window", fill: float) -> np.ndarray:
        """``values`` on the cells of ``source``, moved to these; ``fill`` where it has none."""
        origin, step = (self.origin - source.origin) / source.step, self.step / source.step
        out = resample(values, origin.tolist(), step.tolist(), self.shape)
        starts = np.rint((source.origin - self.origin) / self.step).tolist()
        stops = np.rint((source.end - self.origin) / self.step).tolist()
        for axis, (before, after) in enumerate(source.open_sides):
            lanes = out.swapaxes(0, axis)
            lanes[: max(int(starts[axis]), 0) * before] = fill
            if after:
                lanes[max(int(stops[axis]), 0) :] = fill
        return out

    @cached_property
    def open_sides(self) -> list[tuple[bool, bool]]:
        """For each axis, whether the image goes on before the window, and after it."""
        before, after = self.origin > 0.5 * self.step, self.end + self.step < self.bounds
        return list(zip(before.tolist(), after.tolist(), strict=True))

    def border(self, *, open_only: bool) -> np.ndarray:
        """The outermost cells; or only those beyond which the image goes on."""
        border = np.zeros(self.shape, bool)
        for axis, (before, after) in enumerate(self.open_sides):
            lanes = border.swapaxes(0, axis)
            lanes[0] |= before or not open_only
            lanes[-1] |= after or not open_only
        return border

    def cells_of(self, points: np.ndarray) -> np.ndarray:
        """The flat index of the cell of each voxel in ``points`` (axes, n), or −1 outside."""
        flat = np.zeros(points.shape[1], np.intp)
        for axis, length in enumerate(self.shape):
            middles = np.arange(self.bounds[axis]) + (0.5 - self.origin[axis])
            cells = np.floor(middles / self.step[axis]).astype(np.intp)
            if not self.open_sides[axis][1]:  # the last cell takes the image's remainder
                np.minimum(cells, length - 1, out=cells)
            cells[(cells < 0) | (cells >= length)] = -math.prod(self.shape)
            flat = flat * length + cells.take(points[axis])
        return np.maximum(flat, -1)

    def mark(self, points: np.ndarray) -> np.ndarray:
        """Which cells hold any of ``points``."""
        marked = np.zeros(math.prod(self.shape) + 1, bool)
        marked[self.cells_of(points)] = True
        return marked[:-1].reshape(self.shape)

    def voxels_of(self, region: np.ndarray) -> np.ndarray:
        """(axes, n): the image's voxel nearest to the middle of each cell of ``region``."""
        middles = self.origin + (np.argwhere(region) + 0.5) * self.step
        return middles.clip(0, np.array(self.bounds) - 1).astype(int).T

    def box_of(self, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The low and high corner, in voxels, of a region of cells that is not empty."""
        axes = range(region.ndim)
        used = [np.nonzero(region.any(axis=tuple(set(axes) - {axis})))[0] for axis in axes]
        first, last = np.array([(cells[0], cells[-1] + 1) for cells in used]).T
        return self.origin + first * self.step, self.origin + last * self.step
