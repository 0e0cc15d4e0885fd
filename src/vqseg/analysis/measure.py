"""Size, outline and diameters of the classes or objects in one frame of labels."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np

from vqseg.analysis.ellipses import fit_ellipses
from vqseg.grid import Grid
from vqseg.kernels import regions as kernels
from vqseg.kernels.compiler import read_only
from vqseg.kernels.threads import parallel_map

T = TypeVar("T")
R = TypeVar("R")

THREADED_RUNS = 20_000  # with fewer runs, threads cost more than they save
# Decides between equally long diameters by their direction, not by the voxels' order in memory.
_TILT = np.eye(3) + 1e-10 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])


@dataclass(frozen=True)
class Shapes:
    """The regions of one class: itself, or its objects. Lengths are in the grid's steps.

    Attributes
    ----------
    objects
        How many connected objects the class has.
    sizes, outlines
        Area and perimeter in 2-D; volume and surface area in 3-D.
    diameters
        (regions, 2): the longest, and the longest at right angles to it. A class has those of its
        largest object, and so for the next two.
    extents
        (regions, 2), in 2-D: the width and the depth.
    ellipses
        (regions, 3), in 2-D: the fitted ellipse's major axis, minor axis and circumference.
    centres
        (regions, axes): the mean array index, for objects.
    runs, regions
        Which of the frame's runs it has, and the region of each.
    """

    value: int
    objects: int
    voxels: np.ndarray
    sizes: np.ndarray
    outlines: np.ndarray
    diameters: np.ndarray
    extents: np.ndarray | None
    ellipses: np.ndarray | None
    centres: np.ndarray | None
    runs: np.ndarray
    regions: np.ndarray


class Regions:
    """One frame of labels, cut into runs of one value. All figures come from those."""

    def __init__(
        self, labels: np.ndarray, grid: Grid, by_object: bool, without: Collection[int] = ()
    ) -> None:
        self._by_object = by_object
        self._ndim = grid.ndim
        self._order = np.argsort([-abs(step) for step in labels.strides], kind="stable")
        labels = np.ascontiguousarray(labels.transpose(self._order))
        self._padded = np.pad(labels, 1) if grid.ndim == 2 else labels
        self._rows, self._columns = labels.shape[-2:]
        self._steps = np.take(grid.steps, self._order)
        self._across = 0 if grid.order == "xyz" else 1  # the array axis from left to right
        self._axes = np.zeros((3, 3))
        self._axes[:, -grid.ndim :] = (np.eye(4) if grid.affine is None else grid.affine)[
            :3, self._order
        ]
        spanned = self._axes[:, -grid.ndim :]
        self._voxel_size = float(np.sqrt(np.linalg.det(spanned.T @ spanned)))

        flat = labels.ravel()
        begins = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
        begins[:: self._columns] = True
        self._bounds = np.flatnonzero(begins)
        values = flat[self._bounds[:-1]]
        by_value = np.argsort(values, kind="stable")
        ordered = values[by_value]
        groups = np.split(by_value, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
        classes = [(int(values[group[0]]), group) for group in groups]
        self.classes = self._each(self._shapes, [c for c in classes if c[0] not in (0, *without)])

    def means(self, channel: np.ndarray) -> list[np.ndarray]:
        """For each class, its regions' mean of ``channel``. NaN voxels do not count."""
        flat = channel.transpose(self._order).ravel()
        if flat.dtype.char not in "BhHfd" or not flat.dtype.isnative:
            flat = flat.astype(np.float64)

        def of_class(shapes: Shapes) -> np.ndarray:
            sums = np.zeros((len(shapes.voxels), 2))
            kernels.sum_runs(read_only(flat), self._bounds, shapes.runs, shapes.regions, sums)
            return sums[:, 0] / np.where(sums[:, 1], sums[:, 1], np.nan)

        return self._each(of_class, self.classes)

    def _each(self, function: Callable[[T], R], items: list[T]) -> list[R]:
        is_large = len(self._bounds) > THREADED_RUNS
        return parallel_map(function, items) if is_large else list(map(function, items))

    def _shapes(self, group: tuple[int, np.ndarray]) -> Shapes:
        value, chosen = group
        runs, stride = np.empty((len(chosen), 3), np.int64), self._rows + 1
        kernels.locate_runs(self._bounds, chosen, self._rows, self._columns, runs)
        lengths = runs[:, 2] - runs[:, 1] + 1.0

        regions, shares = np.empty(len(runs), np.int64), np.empty(len(runs))  # of the outline
        weights = _crofton_weights(self._axes.tobytes()) if self._ndim == 3 else np.zeros(13)
        objects = kernels.link_runs(runs, stride, weights, regions, shares)
        if self._ndim == 2:
            kernels.outline_runs(runs, self._padded, self._steps[0], self._steps[1], shares)
        voxels, centres = np.bincount(regions, lengths), None
        if self._by_object:
            calipers, outlines = self._calipers(runs, regions), np.bincount(regions, shares)
            middles = [*np.divmod(runs[:, 0], stride), runs[:, 1:].mean(axis=1)][-self._ndim :]
            sums = [np.bincount(regions, middles[a] * lengths) for a in np.argsort(self._order)]
            centres = (np.array(sums) / voxels).T
        else:  # a distance from one object to another would be nobody's diameter
            largest = np.flatnonzero((voxels == voxels.max())[regions])
            calipers = self._calipers(runs.take(largest, axis=0), regions[largest])
            calipers = calipers[np.lexsort(calipers.T[::-1])[-1:]]
            voxels, outlines = np.array([voxels.sum()]), np.array([shares.sum()])
            regions[:] = 0
        return Shapes(
            value=value,
            objects=objects,
            voxels=voxels.astype(np.int64),
            sizes=voxels * self._voxel_size,
            outlines=outlines,
            diameters=calipers[:, :2],
            extents=calipers[:, 2:4] if self._ndim == 2 else None,
            ellipses=calipers[:, 4:] if self._ndim == 2 else None,
            centres=centres,
            runs=chosen,
            regions=regions,
        )

    def _calipers(self, runs: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """A row for each object: its diameters, and in 2-D its extents and its ellipse."""
        bounds = np.array([0, len(runs)])
        if objects.min() < objects.max():
            counts = np.bincount(objects)
            bounds = np.concatenate([[0], np.cumsum(counts[counts > 0])])
            runs = runs[np.argsort(objects, kind="stable")]
        between_centres = np.empty((len(bounds) - 1, 2))
        kernels.diameters(runs, bounds, self._rows + 1, _TILT @ self._axes, between_centres)
        diameters = between_centres + self._steps.min()
        if self._ndim == 3:
            return diameters
        low, high = np.minimum.reduceat(runs, bounds[:-1]), np.maximum.reduceat(runs, bounds[:-1])
        extents = (high[:, [0, 2]] - low[:, :2] + 1) * self._steps
        extents = extents if self._order[0] == self._across else extents[:, ::-1]
        numbers = np.repeat(np.arange(len(diameters)), np.diff(bounds))
        return np.hstack([diameters, extents, fit_ellipses(runs, numbers, self._axes[:, 1:])])


@lru_cache(maxsize=8)
def _crofton_weights(packed_axes: bytes) -> np.ndarray:
    """The surface area that one exit from a region stands for, in each direction.

    By Crofton's formula, a surface is four times its mean shadow. Each direction counts for the
    part of the sphere that is nearest to it.
    """
    axes = np.frombuffer(packed_axes).reshape(3, 3)
    upright = np.linalg.cholesky(axes.T @ axes).T  # the same voxel, however the scan is rotated
    steps = kernels.DIRECTIONS @ upright.T
    lengths = np.linalg.norm(steps, axis=1)
    height = (np.arange(20_000) + 0.5) / 20_000  # a Fibonacci lattice on half the sphere
    radius, angle = np.sqrt(1 - height**2), np.arange(len(height)) * np.pi * (3 - np.sqrt(5))
    sphere = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=1)
    nearest = np.abs(sphere @ steps.T / lengths).argmax(axis=1)
    shares = np.bincount(nearest, minlength=len(steps)) / len(sphere)
    return 4 * shares * abs(np.linalg.det(axes)) / lengths
