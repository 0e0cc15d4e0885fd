"""Deformable transforms: a displacement field, followed by an affine."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image
from vqseg.core.threads import in_blocks
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import resample
from vqseg.prototypes.kernels import warps
from vqseg.prototypes.kernels.compiler import read_only

_UNFOLDING_ROUNDS, _UNFOLDING_MARGIN = 100, 4


@dataclass(frozen=True, eq=False)
class Warp:
    """A deformable transform, from the points of a fixed image to their places in a moving one.

    ``register`` and ``read_transform`` give one, and ``resample`` and ``write_transform`` take it.

    Attributes
    ----------
    field
        ``(3, *shape)`` in float32: the displacement of each node, in steps between nodes. It is
        interpolated linearly, and keeps its last values beyond its edge.
    nodes
        4×4, from the field's indices to RAS millimetres in the fixed image.
    affine
        4×4 in RAS millimetres, which takes the displaced points into the moving image.
    fixed, moving
        The grids of the two images.

    Examples
    --------
    >>> grid = Grid((4, 4, 4), np.eye(4))
    >>> warp = Warp(np.ones((3, 2, 2, 2), np.float32), np.diag([3, 3, 3, 1]), np.eye(4), grid, grid)
    >>> warp.inverse().map_points([3, 4, 5]).round(3).tolist()
    [0.0, 1.0, 2.0]
    """

    field: np.ndarray
    nodes: np.ndarray
    affine: np.ndarray
    fixed: Grid
    moving: Grid

    def map_points(self, points: ArrayLike) -> np.ndarray:
        """Map ``points`` (..., 3) of the fixed image to the moving one, in RAS millimetres."""
        given = np.asarray(points, float)
        if given.shape[-1:] != (3,) or not np.isfinite(given).all():
            raise InputError(f"Found points of shape {given.shape}; expected finite (..., 3).")
        indices = apply_affine(np.linalg.inv(self.nodes), np.moveaxis(given, -1, 0))
        indices += [warps.interpolate(component, indices) for component in self.field]
        return np.moveaxis(apply_affine(self.affine @ self.nodes, indices), 0, -1)

    def inverse(self) -> "Warp":
        """Compute the warp from the moving image to the fixed one."""
        to_moving, directions = self.affine @ self.nodes, self.moving.world_affine
        directions = directions / [*np.linalg.norm(directions[:3, :3], axis=0), 1]
        step = np.linalg.norm(to_moving[:3, :3], axis=0)
        axes = directions * [*[step[np.array(self.field.shape[1:]) > 1].min()] * 3, 1]
        reach = np.abs(self.field).max(axis=(1, 2, 3))
        low, high = -reach, np.subtract(self.field.shape[1:], 1) + reach
        nodes, shape = cover_box(axes, to_moving, low, high)
        indices = np.indices(shape, np.float32)
        targets = apply_affine(np.linalg.solve(to_moving, nodes), indices)
        shifts = warps.undo_displacement(self.field, targets) - targets
        field = np.tensordot(np.linalg.solve(nodes, to_moving)[:3, :3], shifts, 1)
        field = unfold(field.astype(np.float32), 0.01)
        return Warp(field, nodes, np.linalg.inv(self.affine), self.moving, self.fixed)

    def jacobian(self) -> Image:
        """Compute the Jacobian determinant on the fixed grid: moving volume over fixed volume."""
        padded = np.pad(self.field, [(0, 0), *[(2, 2)] * 3], "edge")
        a, b, c = (np.array(np.gradient(component)) for component in padded)
        a[0] += 1
        b[1] += 1
        c[2] += 1
        volume = (a * np.cross(b, c, axis=0)).sum(axis=0) * np.linalg.det(self.affine)
        nodes = self.nodes.copy()
        nodes[:, 3] -= 2 * nodes[:, :3].sum(axis=1)
        image = Image(volume[None, None], Grid(volume.shape, nodes))
        placed = Grid(self.fixed.shape, self.fixed.world_affine, order=self.fixed.order)
        return replace(resample(image, placed, fill=volume.flat[0]), grid=self.fixed)

    def warp_volume(
        self, values: np.ndarray, source: Grid, target: Grid, out: np.ndarray, fill: float
    ) -> None:
        """Fill the volume ``out`` on ``target`` from ``values`` on ``source``, for ``resample``.

        Floats are interpolated linearly, and labels are not. Beyond the edge is ``fill``.
        """
        old, new = source.world_affine, target.world_affine
        if not out.flags.c_contiguous:
            out, new = out.T, new[:, [2, 1, 0, 3]]
        if values.flags.f_contiguous:
            values, old = values.T, old[:, [2, 1, 0, 3]]
        values = np.ascontiguousarray(values, out.dtype)
        before = np.linalg.solve(self.nodes, new)
        after = np.linalg.solve(old, self.affine @ self.nodes)
        middle = np.reshape(np.array(values.shape, np.float32) / 2 - 0.5, (3, 1, 1, 1))

        def block(start: int, stop: int) -> None:
            indices = np.empty((3, *out[start:stop].shape), np.float32)
            warps.displace_grid(start, stop, read_only(self.field), before, after, indices)
            if out.dtype.kind == "f":
                out[start:stop] = warps.interpolate(values, indices)
            else:
                nearest = tuple(np.floor(indices + 0.5).astype(np.intp))
                out[start:stop] = values.take(np.ravel_multi_index(nearest, values.shape, "clip"))
            out[start:stop][(np.abs(indices - middle) > middle + 0.501).any(axis=0)] = fill

        in_blocks(block, len(out), 2)


def apply_affine(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map points (3, ...) by a 4×4 matrix."""
    mapped = matrix[:3, :3] @ points.reshape(3, -1) + matrix[:3, 3:]
    return mapped.reshape(points.shape)


def cover_box(
    axes: np.ndarray, affine: np.ndarray, low: ArrayLike, high: ArrayLike
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Give the affine and shape of the part of the lattice ``axes`` that covers a box.

    The box runs from the index ``low`` to ``high`` of a grid with this ``affine``.
    """
    corners = np.array(list(product(*np.transpose([low, high]))), float).T
    corners = apply_affine(np.linalg.solve(axes, affine), corners).round(3)
    first, last = np.floor(corners.min(axis=1)), np.ceil(corners.max(axis=1))
    shifted = axes.astype(float)
    shifted[:, 3] = axes @ [*first, 1]
    return shifted, tuple((last - first + 1).astype(int).tolist())


def find_least_jacobians(field: np.ndarray) -> np.ndarray:
    """Find each node's least Jacobian determinant, in the eight cells that meet there."""
    out = np.empty(field.shape[1:], np.float32)
    in_blocks(warps.least_jacobians, len(out), warps.PLANES, np.ascontiguousarray(field), out)
    return out


def unfold(field: np.ndarray, least: float) -> np.ndarray:
    """Smooth a field in place, wherever a Jacobian determinant is below ``least``."""
    is_tight = find_least_jacobians(field) < least
    for _ in range(_UNFOLDING_ROUNDS):
        if not is_tight.any():
            break
        box = bounding_box(is_tight, _UNFOLDING_MARGIN)
        weights = np.minimum(12 * gaussian(is_tight[box], 0.8), 1)
        for component in field:
            component[box] += weights * (gaussian(component[box], 0.8) - component[box])
        is_tight = find_least_jacobians(field) < least
    while is_tight.any():  # a field of 0 has no folds
        field *= 0.9
        is_tight = find_least_jacobians(field) < least
    return field
