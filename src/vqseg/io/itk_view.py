"""Where ITK, and so 3D Slicer, ITK-SNAP and ANTs, shows a grid's voxels.

That is not always where they lie: see ``Grid.itk_transform``. Labels are written to overlay their
scan there, and masks that were drawn there are accepted.
"""

from dataclasses import replace

import numpy as np

from vqseg.core.grid import FLIP_LPS, Grid
from vqseg.core.image import Image, Labels
from vqseg.io.formats import has_extension

# For each EXIF orientation: the stored x and y, in terms of the upright ones.
_TURNS = {
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, 1], [-1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, -1], [1, 0]],
}


def in_itk(grid: Grid) -> Grid:
    """The same voxels in the same order, at the places where ITK shows them."""
    affine = grid.world_affine
    if grid.itk_transform is not None:
        affine = grid.itk_transform @ affine
    if not grid.oriented:  # a picture's first stored pixel is at the origin
        spans = (FLIP_LPS @ affine)[:, : grid.ndim] * np.subtract(grid.shape, 1)
        affine[:, 3] -= FLIP_LPS @ spans.clip(max=0).sum(axis=1)
    return Grid(grid.shape, affine, True, grid.order)


def shown_at(grid: Grid, affine: np.ndarray) -> Grid:
    """``grid``, for a file to which ITK gives ``affine``."""
    if grid.matches(replace(grid, affine=affine)):
        return grid
    return replace(grid, itk_transform=affine @ np.linalg.inv(grid.world_affine))


def turned(upright: Grid, orientation: int) -> Grid:
    """``upright``, for a picture that ITK shows without the turn of this EXIF orientation."""
    if orientation not in _TURNS:
        return upright
    transform = np.eye(4)
    transform[:2, :2] = _TURNS[orientation]
    return replace(upright, itk_transform=transform)


def is_turned(grid: Grid) -> bool:
    return grid.itk_transform is not None and not grid.oriented


def unturned(grid: Grid) -> Grid:
    """The grid of a turned picture's pixels as they are stored; any other grid as it is."""
    if grid.itk_transform is None or grid.oriented:
        return grid
    axes = list(range(grid.ndim))
    if grid.itk_transform[0, 0] == 0:  # it lies on its side
        plane = slice(-2, None) if grid.order == "zyx" else slice(2)
        axes[plane] = axes[plane][::-1]
    return replace(grid.transposed(axes), itk_transform=None)


def squared(grid: Grid) -> list[Grid]:
    """What ITK makes of a shear: in reading a tilted DICOM series, and in writing NIfTI."""
    affine = grid.world_affine
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    directions = affine[:3, :3] / lengths
    depth = 0 if grid.order == "zyx" and grid.ndim == 3 else 2
    normal = np.linalg.inv(directions)[depth]
    stacked, rotated = affine.copy(), affine.copy()
    stacked[:3, depth] = normal / np.linalg.norm(normal) * lengths[depth]
    left, _, right = np.linalg.svd(directions)
    rotated[:3, :3] = left @ right * lengths
    return [replace(grid, affine=stacked), replace(grid, affine=rotated)]


def needs_shear(item: Image | Labels) -> bool:
    """Whether its scan is in a format from which ITK reads a shear, and has one of half a voxel."""
    is_nrrd = any(has_extension(source, ".nrrd", ".nhdr") for source in item.sources[:1])
    if not (is_nrrd or item.grid.order == "zyx"):
        return False
    shown = in_itk(item.grid)
    moves = (squared(shown)[1].world_affine - shown.world_affine)[:3, : shown.ndim]
    return bool((np.abs(moves) @ np.subtract(shown.shape, 1)).max() > min(shown.steps) / 2)
