"""Move values between a scan's voxels and coarser cells that share the scan's axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.grid import Grid
from vqseg.core.threads import in_blocks
from vqseg.imaging.masker import Region, upright_axes

_EVERY = (slice(None),) * 3
_VOXELS_PER_BLOCK = 1 << 19


@dataclass(frozen=True, eq=False)
class Lattice:
    """Points along those of a scan's axes that run most nearly to the right, front and top.

    Attributes
    ----------
    first, steps
        Millimetres from the scan's left, back and bottom faces to the first point, and from one
        point to the next. A step is negative where an array runs the other way.
    """

    first: np.ndarray
    steps: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of_grid(cls, grid: Grid) -> "Lattice":
        """A volume's voxels, as ``upright`` lists them."""
        order, signs = (np.array(each[::-1]) for each in upright_axes(grid))
        steps, shape = np.array(grid.steps)[order], np.array(grid.shape)[order]
        return cls(steps * np.where(signs > 0, 0.5, shape - 0.5), signs * steps, tuple(shape))

    @classmethod
    def of_region(cls, region: Region) -> "Lattice":
        """The voxels of ``region.mask.T``."""
        voxels = cls.of_grid(region.grid)
        first = voxels.first + voxels.steps * [bound.start for bound in region.bounds[::-1]]
        return cls(first - np.abs(voxels.steps), np.abs(voxels.steps), region.mask.shape[::-1])

    @classmethod
    def filling(cls, lengths: np.ndarray, cell: float) -> "Lattice":
        """The cells whose centres lie in a scan of these ``lengths``."""
        shape = np.floor(lengths / cell + 0.5).astype(int)
        return cls(np.full(3, cell / 2), np.full(3, cell), tuple(shape))

    @classmethod
    def around(cls, centre: np.ndarray, lengths: np.ndarray, cell: float) -> "Lattice":
        """Cells in blocks of eight, whose faces lie whole cells from the scan's."""
        shape = 8 * np.ceil(lengths / cell / 8).astype(int)
        first = cell * (np.rint(centre / cell - shape / 2) + 0.5)
        return cls(first, np.full(3, cell), tuple(shape))

    @property
    def extents(self) -> np.ndarray:
        return np.abs(self.steps) * self.shape

    def coarser(self, factor: int) -> "Lattice":
        first = self.first + self.steps * (factor - 1) / 2
        return Lattice(first, self.steps * factor, tuple(n // factor for n in self.shape))

    def cut(self, box: tuple[slice, ...]) -> "Lattice":
        spans = [range(length)[part] for length, part in zip(self.shape, box, strict=True)]
        first = self.first + self.steps * [span.start for span in spans]
        return Lattice(first, self.steps, tuple(map(len, spans)))

    def points(self) -> np.ndarray:
        """Their millimetres, as (3, *shape)."""
        axes = (self._along(axis).astype(np.float32) for axis in range(3))
        return np.array(np.meshgrid(*axes, indexing="ij", copy=False))

    def within(self, other: "Lattice") -> tuple[slice, ...]:
        """The points that lie in ``other``."""
        return _bounds([self._weights(other, axis).any(axis=1) for axis in range(3)])

    def resample(self, values: np.ndarray, source: "Lattice") -> np.ndarray:
        """Values at the points of ``source``, averaged or interpolated here. 0 beyond its edges.

        The result lies in memory as ``values`` does.
        """
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable").tolist()
        out = np.zeros([self.shape[axis] for axis in axes], np.float32)
        weights = [self._weights(source, axis) for axis in axes]
        _by_planes(values.transpose(axes), weights, out.__setitem__)
        return out.transpose(np.argsort(axes))

    def gather(
        self, values: np.ndarray, region: Region, part: Sequence[slice] = _EVERY
    ) -> np.ndarray:
        """Values of these points at the voxels of ``region.mask[part]``, as a flat list."""
        voxels, mask = Lattice.of_region(region), region.mask[tuple(part)]
        weights = [voxels._weights(self, 2 - axis)[part[axis]] for axis in range(3)]
        starts = np.cumsum([0, *map(np.count_nonzero, mask)])
        out = np.zeros(starts[-1], np.float32)

        def store(index: int, plane: np.ndarray) -> None:
            out[starts[index] : starts[index + 1]] = plane[mask[index]]

        _by_planes(np.ascontiguousarray(values.T), weights, store)
        return out

    def _along(self, axis: int) -> np.ndarray:
        return self.first[axis] + self.steps[axis] * np.arange(self.shape[axis])

    def _weights(self, source: "Lattice", axis: int) -> np.ndarray:
        """(points here, points of ``source``): how much their boxes overlap."""
        step = abs(source.steps[axis])
        distances = np.abs(np.subtract.outer(self._along(axis), source._along(axis)))
        reach = (step + max(abs(self.steps[axis]), step)) / 2
        weights = np.clip((reach - distances) / step, 0, 1).round(4)
        weights *= distances.min(axis=1, keepdims=True) <= 0.501 * step
        return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)


def _by_planes(
    volume: np.ndarray, weights: list[np.ndarray], store: Callable[[int, np.ndarray], None]
) -> None:
    """Multiply each axis by its matrix, and ``store`` the planes that are not all 0 by index."""
    used = _bounds([each.any(axis=0) for each in weights])
    first, second, third = (each[:, part] for each, part in zip(weights, used, strict=True))
    volume, columns = volume[used], np.ascontiguousarray(third.T)
    if not volume.size:
        return
    starts, counts = (first > 0).argmax(axis=1).tolist(), np.count_nonzero(first, axis=1).tolist()

    def block(start: int, stop: int) -> None:
        for index in range(start, stop):
            band = slice(starts[index], starts[index] + counts[index])
            plane = np.einsum("i,ijk", first[index, band], np.asarray(volume[band], np.float32))
            if plane.any():
                store(index, second @ plane @ columns)

    area = max(volume[0].size, len(second) * len(third))
    in_blocks(block, len(first), _VOXELS_PER_BLOCK // area + 1)


def upright(array: np.ndarray, grid: Grid) -> np.ndarray:
    """A view of a volume whose axes are in the order of a ``Lattice``."""
    return array.transpose(upright_axes(grid)[0][::-1])


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """The bounds of a 3-D mask."""
    shadow = np.asarray(mask.any(axis=0))
    tight = _bounds([mask.any(axis=(1, 2)), shadow.any(axis=1), shadow.any(axis=0)])
    return tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in tight)


def _bounds(used: list[ArrayLike]) -> tuple[slice, ...]:
    """For each axis, from its first True to its last."""
    places = map(np.flatnonzero, used)
    return tuple(slice(at[0], at[-1] + 1) if len(at) else slice(0, 0) for at in places)
