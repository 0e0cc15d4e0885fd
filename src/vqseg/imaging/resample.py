"""Put a scan, its labels or a bare array on another grid, by where the voxels lie in the world.

Between grids with parallel axes, resampling is separable: one matrix product for each axis. That is
several times quicker than the general case, which SciPy does.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.grid import Grid, shape_3d
from vqseg.core.image import Image, Labels
from vqseg.core.threads import in_blocks
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.runs import memory_order

Item = TypeVar("Item", Image, Labels)

_PLANES = 8  # for one thread at a time
_VOXELS_PER_BLOCK = 1 << 19
_PARALLEL = 1e-3  # voxels by which parallel axes may drift apart over a grid


@runtime_checkable
class Deformation(Protocol):
    """What ``resample`` needs of a ``Warp``, whose module is slow to import."""

    def warp_volume(
        self, values: np.ndarray, source: Grid, target: Grid, out: np.ndarray, fill: float
    ) -> None: ...


def resample(
    moving: Item, grid: Grid, motion: ArrayLike | Deformation | None = None, *, fill: float = 0
) -> Item:
    """Resample a scan or its labels onto another grid, by where the voxels lie in space.

    Scans are interpolated linearly, and labels take the nearest voxel's value.

    Parameters
    ----------
    moving
        An ``Image`` or ``Labels``, with any channels and frames.
    grid
        The grid to put it on, such as another scan's.
    motion
        The transform from a point of ``grid`` to its place in ``moving``, as ``register`` gives it:
        4×4 in RAS millimetres, or a ``Warp``. By default the headers alone decide.
    fill
        A scan's value where ``moving`` does not reach. Labels are 0 there.

    Returns
    -------
    Image or Labels
        As given. A scan is in float32.

    Examples
    --------
    >>> ramp = Image.from_array([[0, 2], [4, 6]], affine=np.diag([2, 2, 2, 1]))
    >>> resample(ramp, Grid((1, 3), np.eye(4))).array.tolist()
    [[0.0, 1.0, 2.0]]
    """
    if not (isinstance(moving, Image | Labels) and isinstance(grid, Grid)):
        raise InputError(
            f"Found a {type(moving).__name__} to resample onto a {type(grid).__name__}; expected "
            "an Image or Labels, from read_image or read_labels, and a Grid, such as image.grid."
        )
    require_one_space(moving.grid, grid, moving.name)
    mapping = (
        motion if isinstance(motion, Deformation) else index_mapping(moving.grid, grid, motion)
    )
    is_scan = isinstance(moving, Image)
    fill = fill if is_scan else 0

    def volume(values: np.ndarray) -> np.ndarray:
        values = np.atleast_3d(values)
        out = np.empty(shape_3d(grid), np.float32 if is_scan else values.dtype, _file_layout(grid))
        if isinstance(mapping, np.ndarray):
            _interpolate(values, mapping, out, int(is_scan), fill)
        else:
            mapping.warp_volume(values, moving.grid, grid, out, fill)
        return out if grid.ndim == 3 else out[..., 0]

    if isinstance(moving, Labels):
        return replace(moving, stack=map_frames(volume, moving.stack), grid=grid, cropped=False)
    stack = map_frames(lambda frame: stack_channels([*map(volume, frame)]), moving.stack)
    return replace(moving, stack=stack, grid=grid)


def resample_array(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Resample a finite volume between grids with parallel axes, in any order and direction.

    Along each axis, finer voxels are averaged by their overlap and coarser ones are interpolated
    linearly. The result is float32, and 0 beyond the source's edges.
    """
    axes, weights = aligned_weights(source, target)
    values = values.transpose(axes)
    # Work in the memory order of the larger volume, and rearrange only the smaller.
    if values.size >= np.prod(target.shape):
        layout = memory_order(values).tolist()
        values = values.transpose(layout)
    else:
        layout = [2, 1, 0] if _file_layout(target) == "F" else [0, 1, 2]
        values = np.ascontiguousarray(values.transpose(layout))
    out = np.zeros([target.shape[axis] for axis in layout], np.float32)
    resample_planes(values, [weights[axis] for axis in layout], out.__setitem__)
    return out.transpose(np.argsort(layout))


def overlap(grid: Grid, other: Grid) -> tuple[slice, ...]:
    """Find the slices of ``grid`` whose voxels' centres lie in a parallel grid."""
    weights = aligned_weights(other, grid)[1]
    return tuple(bounding_box(np.asarray(matrix.any(axis=1)))[0] for matrix in weights)


def aligned_weights(source: Grid, target: Grid) -> tuple[list[int], list[np.ndarray]]:
    """Give, for each axis of ``target``, the parallel axis of ``source`` and ``_axis_weights``."""
    mapping = index_mapping(source, target)
    axes = _parallel_axes(mapping, target.shape)
    if axes is None:
        raise ValueError(f"The axes of the grids {source} and {target} are not parallel.")
    weights = [
        _axis_weights(mapping[old, [new, 3]], source.shape[old], target.shape[new], average=True)
        for new, old in enumerate(axes)
    ]
    return axes, weights


def resample_planes(
    volume: np.ndarray, weights: list[np.ndarray], store: Callable[[int, np.ndarray], None]
) -> None:
    """Multiply each axis by its matrix, and ``store`` each plane that is not all 0 by its index."""
    used = tuple(bounding_box(np.asarray(matrix.any(axis=0)))[0] for matrix in weights)
    first, second, third = (matrix[:, part] for matrix, part in zip(weights, used, strict=True))
    volume, columns = volume[used], np.ascontiguousarray(third.T)
    if not volume.size:
        return
    starts, counts = (first > 0).argmax(axis=1).tolist(), np.count_nonzero(first, axis=1).tolist()

    def block(start: int, stop: int) -> None:
        for index in range(start, stop):
            if not counts[index]:  # beyond the source, where einsum would read stray memory
                continue
            band = slice(starts[index], starts[index] + counts[index])
            plane = np.einsum("i,ijk", first[index, band], np.asarray(volume[band], np.float32))
            if plane.any():
                store(index, second @ plane @ columns)

    area = max(volume[0].size, len(second) * len(third))
    in_blocks(block, len(first), _VOXELS_PER_BLOCK // area + 1)


def require_one_space(source: Grid, target: Grid, name: str) -> None:
    """Refuse grids of which only one says where it lies, or how large its voxels are."""
    if source.oriented != target.oriented or (source.affine is None) != (target.affine is None):
        raise InputError(
            f"{name} is on the grid {source} and the other grid is {target}, and they do not say "
            "how the two lie in space. Give both an affine."
        )


def index_mapping(source: Grid, target: Grid, motion: ArrayLike | None = None) -> np.ndarray:
    """Compute the 4×4 matrix from the indices of ``target`` to those of ``source``."""
    matrix = np.eye(4) if motion is None else np.asarray(motion)
    is_matrix = matrix.shape == (4, 4) and matrix.dtype.kind in "uif" and np.isfinite(matrix).all()
    if not (is_matrix and np.allclose(matrix[3], [0, 0, 0, 1]) and np.linalg.det(matrix)):
        raise InputError(
            f"Found the transform {matrix.tolist()}; expected an invertible 4×4 matrix whose last "
            "row is 0, 0, 0, 1."
        )
    return np.linalg.solve(source.world_affine, matrix @ target.world_affine)


def covered(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Mark the voxels of the shape ``target`` whose centres lie within the shape ``source``."""
    rows, columns = np.ix_(np.arange(target[0]), np.arange(target[1]))
    first, last = np.zeros(target[:2]), np.full(target[:2], target[2] - 1.0)
    for (a, b, c, offset), length in zip(mapping[:3].tolist(), source, strict=True):
        # Along each line of the last axis, the voxels between two faces of the source are a run.
        middle = ((length - 1) / 2 - a * rows - b * columns - offset) / (c or 1e-30)
        reach = (length / 2 + 1e-3) / abs(c or 1e-30)
        first, last = np.maximum(first, middle - reach), np.minimum(last, middle + reach)
    planes = np.arange(target[2])
    return (first[..., np.newaxis] <= planes) & (planes <= last[..., np.newaxis])


def stack_channels(channels: list[np.ndarray]) -> np.ndarray:
    """Stack channels so that each is one block of memory, laid out like the first."""
    if len(channels) == 1:
        return channels[0][np.newaxis]
    if channels[0].flags.f_contiguous:
        return np.moveaxis(np.array([channel.T for channel in channels]).T, -1, 0)
    return np.array(channels)


def _file_layout(grid: Grid) -> Literal["C", "F"]:
    """Tell how the grid's own files lie in memory."""
    return "F" if grid.order == "xyz" else "C"


def _parallel_axes(mapping: np.ndarray, shape: tuple[int, ...]) -> list[int] | None:
    """Find the source's axis along each axis of the target's ``shape``. None if any is oblique."""
    drift = np.abs(mapping[:3, :3]) * shape
    axes = drift.argmax(axis=0).tolist()
    drift[axes, range(3)] = 0
    return axes if drift.max() < _PARALLEL and len(set(axes)) == 3 else None


def _axis_weights(line: np.ndarray, length: int, count: int, *, average: bool) -> np.ndarray:
    """Make the matrix (count, length) that resamples one axis.

    ``line`` is the slope and intercept from a new index to an old one. Weights interpolate
    linearly; with ``average``, a wider voxel takes the mean of those that it overlaps.
    """
    slope, intercept = line
    distances = np.abs(np.subtract.outer(slope * np.arange(count) + intercept, np.arange(length)))
    reach = (1 + max(abs(slope), 1)) / 2 if average else 1
    weights = np.clip(reach - distances, 0, 1).round(4 if average else 7)
    weights *= distances.min(axis=1, keepdims=True) <= 0.501
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)


def _interpolate(
    values: np.ndarray, mapping: np.ndarray, out: np.ndarray, order: int, fill: float
) -> None:
    """Fill ``out`` through an ``index_mapping``: by nearest neighbour (order 0), or linearly."""
    if not out.flags.c_contiguous:
        out, mapping = out.T, mapping[:, [2, 1, 0, 3]]
    if values.dtype == np.float16:  # which SciPy does not take
        values = values.astype(np.float32)
    # Rounding must not mix a neighbour, which may be NaN, into a voxel that only changes place.
    if np.abs(mapping - np.rint(mapping)).max() * max(out.shape) < 1e-3:
        mapping, order = np.rint(mapping), 0
    if order == 1 and (axes := _parallel_axes(mapping, out.shape)) and np.isfinite(values).all():
        weights = [
            _axis_weights(mapping[old, [new, 3]], values.shape[old], out.shape[new], average=False)
            for new, old in enumerate(axes)
        ]
        out[...] = 0
        resample_planes(values.transpose(axes), weights, out.__setitem__)
        if fill:
            out[~covered(mapping, values.shape, out.shape)] = fill
        return
    from scipy import ndimage

    def block(start: int, stop: int) -> None:
        part, shifted = out[start:stop], mapping.copy()
        shifted[:, 3] += start * mapping[:, 0]
        inside = covered(shifted, values.shape, part.shape)
        if inside.any():
            ndimage.affine_transform(values, shifted, output=part, order=order, mode="nearest")
        part[~inside] = fill

    in_blocks(block, len(out), _PLANES)
