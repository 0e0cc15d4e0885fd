"""Put a scan or its labels on another grid: all resampling in world coordinates."""

from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.core.threads import in_blocks

Item = TypeVar("Item", Image, Labels)

_PLANES = 8  # for one thread at a time


def resample(moving: Item, grid: Grid, motion: ArrayLike | None = None, *, fill: float = 0) -> Item:
    """A scan or its labels on another grid, by where the voxels lie in space.

    Scans are interpolated linearly, and labels take the nearest voxel's value.

    Parameters
    ----------
    moving
        An ``Image`` or ``Labels``, with any channels and frames.
    grid
        The grid to put it on, such as another scan's.
    motion
        4×4 in RAS millimetres, from a point of ``grid`` to its place in ``moving``, as ``register``
        gives it. By default the headers alone decide.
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
    mapping = index_mapping(moving.grid, grid, motion)
    is_scan = isinstance(moving, Image)

    def volume(values: np.ndarray) -> np.ndarray:
        values = np.atleast_3d(values)
        out = np.empty(shape_3d(grid), np.float32 if is_scan else values.dtype, _order(grid))
        _interpolate(values, mapping, out, int(is_scan), fill if is_scan else 0)
        return out if grid.ndim == 3 else out[..., 0]

    if isinstance(moving, Labels):
        return replace(moving, stack=map_frames(volume, moving.stack), grid=grid, cropped=False)
    stack = map_frames(lambda frame: stack_channels([*map(volume, frame)]), moving.stack)
    return replace(moving, stack=stack, grid=grid)


def require_one_space(source: Grid, target: Grid, name: str) -> None:
    """Refuse grids of which only one says where it lies, or how large its voxels are."""
    if source.oriented != target.oriented or (source.affine is None) != (target.affine is None):
        raise InputError(
            f"{name} is on the grid {source} and the other grid is {target}, and they do not say "
            "how the two lie in space. Give both an affine."
        )


def index_mapping(source: Grid, target: Grid, motion: ArrayLike | None = None) -> np.ndarray:
    """4×4, from the indices of ``target`` to those of ``source``."""
    matrix = np.eye(4) if motion is None else np.asarray(motion)
    is_matrix = matrix.shape == (4, 4) and matrix.dtype.kind in "uif" and np.isfinite(matrix).all()
    if not (is_matrix and np.allclose(matrix[3], [0, 0, 0, 1]) and np.linalg.det(matrix)):
        raise InputError(
            f"Found the motion {matrix.tolist()}; expected an invertible 4×4 matrix whose last row "
            "is 0, 0, 0, 1."
        )
    return np.linalg.solve(source.world_affine, matrix @ target.world_affine)


def covered(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Which voxels of the shape ``target`` have their centre in one of the shape ``source``."""
    rows, columns = np.ix_(np.arange(target[0]), np.arange(target[1]))
    first, last = np.zeros(target[:2]), np.full(target[:2], target[2] - 1.0)
    for (a, b, c, offset), length in zip(mapping[:3].tolist(), source, strict=True):
        # Along each line of the last axis, the voxels between two faces of the source are a run.
        middle = ((length - 1) / 2 - a * rows - b * columns - offset) / (c or 1e-30)
        reach = (length / 2 + 1e-3) / abs(c or 1e-30)
        first, last = np.maximum(first, middle - reach), np.minimum(last, middle + reach)
    planes = np.arange(target[2])
    return (first[..., np.newaxis] <= planes) & (planes <= last[..., np.newaxis])


def shape_3d(grid: Grid) -> tuple[int, ...]:
    return (*grid.shape, 1)[:3]


def stack_channels(channels: list[np.ndarray]) -> np.ndarray:
    """Each channel is one block of memory, laid out like the first, so copying is quick."""
    if len(channels) == 1:
        return channels[0][np.newaxis]
    if channels[0].flags.f_contiguous:
        return np.moveaxis(np.array([channel.T for channel in channels]).T, -1, 0)
    return np.array(channels)


def _order(grid: Grid) -> Literal["C", "F"]:
    """How the grid's own files lie in memory."""
    return "F" if grid.order == "xyz" else "C"


def _interpolate(
    values: np.ndarray, mapping: np.ndarray, out: np.ndarray, order: int, fill: float
) -> None:
    from scipy import ndimage

    if not out.flags.c_contiguous:
        out, mapping = out.T, mapping[:, [2, 1, 0, 3]]
    if values.dtype == np.float16:  # which SciPy does not take
        values = values.astype(np.float32)
    # Rounding must not mix a neighbour, which may be NaN, into a voxel that only changes place.
    if np.abs(mapping - np.rint(mapping)).max() * max(out.shape) < 1e-3:
        mapping, order = np.rint(mapping), 0

    def block(start: int, stop: int) -> None:
        part, shifted = out[start:stop], mapping.copy()
        shifted[:, 3] += start * mapping[:, 0]
        inside = covered(shifted, values.shape, part.shape)
        if inside.any():
            ndimage.affine_transform(values, shifted, output=part, order=order, mode="nearest")
        part[~inside] = fill

    in_blocks(block, len(out), _PLANES)
