"""Move voxels between grids that hold the same voxels, without interpolation.

ITK, and so 3D Slicer, ITK-SNAP and ANTs, does not always show a scan where its header puts it: see
``Grid.itk_transform``. Labels are written so that they overlay their scan in those programs, and
masks that were drawn there are accepted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.grid import FLIP_LPS, ROUNDING, Grid, shape_3d
from vqseg.core.image import Image, Labels
from vqseg.io.formats import has_extension

# For each EXIF orientation: the stored x and y, in terms of the upright ones.
_EXIF_AXES = {
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, 1], [-1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, -1], [1, 0]],
}


def grid_in_itk(grid: Grid) -> Grid:
    """Return the same voxels in the same order, at the positions where ITK shows them."""
    affine = grid.world_affine
    if grid.itk_transform is not None:
        affine = grid.itk_transform @ affine
    if not grid.oriented:  # a bitmap's first stored pixel is at the origin
        spans = (FLIP_LPS @ affine)[:, : grid.ndim] * np.subtract(grid.shape, 1)
        affine[:, 3] -= FLIP_LPS @ spans.clip(max=0).sum(axis=1)
    return Grid(grid.shape, affine, True, grid.order)


def ras_to_itk(grid: Grid) -> np.ndarray:
    """Map RAS to the LPS position at which ITK shows the same point of the image."""
    return FLIP_LPS @ grid_in_itk(grid).world_affine @ np.linalg.inv(grid.world_affine)


def with_itk_affine(grid: Grid, affine: np.ndarray) -> Grid:
    """Record in ``grid`` that ITK gives its file the affine ``affine``."""
    if grid.matches(replace(grid, affine=affine)):
        return grid
    return replace(grid, itk_transform=affine @ np.linalg.inv(grid.world_affine))


def with_exif_orientation(upright: Grid, orientation: int) -> Grid:
    """Record in an upright grid that ITK shows the image without this EXIF orientation."""
    if orientation not in _EXIF_AXES:
        return upright
    transform = np.eye(4)
    transform[:2, :2] = _EXIF_AXES[orientation]
    return replace(upright, itk_transform=transform)


def has_exif_orientation(grid: Grid) -> bool:
    return grid.itk_transform is not None and not grid.oriented


def as_stored(grid: Grid) -> Grid:
    """Undo an EXIF orientation: return the grid of the pixels as the file stores them."""
    if grid.itk_transform is None or grid.oriented:
        return grid
    axes = list(range(grid.ndim))
    if grid.itk_transform[0, 0] == 0:  # it lies on its side
        plane = slice(-2, None) if grid.order == "zyx" else slice(2)
        axes[plane] = axes[plane][::-1]
    return replace(grid.transposed(axes), itk_transform=None)


def remove_shear(grid: Grid) -> list[Grid]:
    """Return ITK's two ways to drop a shear: in reading tilted DICOM, and in writing NIfTI."""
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
    """Tell whether ITK reads a shear of over half a voxel from the file of this scan."""
    is_nrrd = any(has_extension(source, ".nrrd", ".nhdr") for source in item.sources[:1])
    if not item.grid.oriented or not (is_nrrd or item.grid.order == "zyx"):
        return False
    shown = grid_in_itk(item.grid)
    moves = (remove_shear(shown)[1].world_affine - shown.world_affine)[:3, : shown.ndim]
    return bool((np.abs(moves) @ np.subtract(shown.shape, 1)).max() > min(shown.steps) / 2)


Item = TypeVar("Item", bound=Image | Labels)
# Rearranges an array whose last axes are one grid's into an array on another grid.
Placement = Callable[[np.ndarray], np.ndarray]


def find_placement(source: Grid, target: Grid, name: str, crop: bool = False) -> Placement | None:
    """Find the transposition and flips from ``source`` to ``target``; None if there are none.

    With ``crop`` the source may cover another extent of the target's lattice; the rest is 0.
    """
    if source.oriented and target.oriented:
        return _place_by_position(source, target, crop)
    placement = _place_by_shape(source, target, name)
    if placement or not (crop and source.oriented and target.order):
        return placement
    # Viewers put an unoriented image at the origin, with a spacing of their own.
    affine = source.in_order("xyz").world_affine
    affine[:3, 3] = 0
    viewed = replace(target.in_order("xyz"), affine=affine, oriented=True)
    return _place_by_position(source, viewed.in_order(target.order), crop)


def place_labels(source: Grid, target: Grid, name: str, crop: bool = False) -> Placement | None:
    """Find a placement for labels, which also fit a scan if they overlay it in ITK."""
    if source.oriented and target.oriented:
        return _place_by_header_or_itk(source, target, crop)
    is_from_itk = any(g.oriented and not _has_placeholder_affine(g) for g in (source, target))
    if not (is_from_itk and (has_exif_orientation(source) or has_exif_orientation(target))):
        return find_placement(source, target, name, crop)
    stored, wanted = as_stored(source), as_stored(target)
    if (place := find_placement(stored, wanted, name, crop)) is None:
        return None
    to_stored, to_upright = _reorientation(source, stored), _reorientation(wanted, target)
    return lambda array: to_upright(place(to_stored(array)))


def reverse_axes(array: np.ndarray, ndim: int) -> np.ndarray:
    """Exchange the orders "xyz" and "zyx" in the last ``ndim`` axes, which are those of space."""
    space = range(-ndim, 0)
    return np.moveaxis(array, space, space[::-1])


def reorient(item: Item, grid: Grid) -> Item:
    """Apply or undo an EXIF orientation: one of the grids is upright, the other as stored."""
    stack = map_frames(_reorientation(item.grid, grid), item.stack)
    return cast(Item, replace(item, stack=stack, grid=grid))


def undo_exif_orientation(item: Item) -> Item:
    """Turn an image or its labels back to how the scan's file stores its pixels."""
    return reorient(item, as_stored(item.grid)) if has_exif_orientation(item.grid) else item


def _reorientation(source: Grid, target: Grid) -> Placement:
    place = _place_by_position(grid_in_itk(source), grid_in_itk(target), False)
    assert place is not None
    return place


def _place_by_header_or_itk(source: Grid, target: Grid, crop: bool) -> Placement | None:
    """Match voxels by their true positions, or by where ITK shows them."""
    pairs = [(source, target)]
    # Two files that each keep both positions say where they lie; so does a DICOM SEG.
    knows_both = source.itk_transform is not None and target.itk_transform is not None
    if not (knows_both or (crop and source.order == "zyx")):
        own, other = grid_in_itk(source), grid_in_itk(target)
        pairs = [(own, other), *pairs]
        pairs += [(own, square) for square in remove_shear(other)]
        pairs += [(square, other) for square in remove_shear(own)]
    # A qform that mirrors the sform fits either way. Viewers keep the order of a scan's axes.
    pairs.sort(key=lambda pair: not _are_parallel(*pair))
    for may_crop in (False, True) if crop else (False,):
        for pair in pairs:
            if place := _place_by_position(*pair, may_crop):
                return place
    return None


def _are_parallel(first: Grid, second: Grid) -> bool:
    own, other = (grid.in_order("xyz").world_affine[:3, :2] for grid in (first, second))
    return bool(np.allclose(own, other, atol=1e-3 * min(first.steps)))


def _place_by_position(source: Grid, target: Grid, crop: bool) -> Placement | None:
    shape, wanted = (np.array(shape_3d(grid)) for grid in (source, target))
    mapping = np.linalg.solve(target.world_affine, source.world_affine)[:3]
    # An axis of one voxel may have any thickness and direction.
    steps = np.rint(mapping[:, :3]).astype(int) * (shape > 1)
    start = np.rint(mapping[:, 3]).astype(int)
    drift = np.abs(mapping[:, :3] - steps) @ (shape - 1) + np.abs(mapping[:, 3] - start)
    along = np.abs(steps)
    if drift.max() > ROUNDING or along.sum(1).max() > 1 or (along.sum(0) != (shape > 1)).any():
        return None
    spare = iter(np.flatnonzero(shape == 1))
    axes = [int(row.argmax() if row.any() else next(spare)) for row in along]
    flipped = tuple(np.flatnonzero(steps.sum(axis=1) < 0) - 3)
    low = np.minimum(start, start + steps @ (shape - 1))
    high = low + shape[axes]
    fills = not low.any() and (high == wanted).all()
    if not (fills or (crop and (low < wanted).all() and (high > 0).all())):
        return None
    inside: Any = (..., *map(slice, np.maximum(low, 0), np.minimum(high, wanted)))
    kept: Any = (..., *map(slice, np.maximum(-low, 0), np.minimum(high, wanted) - low))

    def place(array: np.ndarray) -> np.ndarray:
        leading = array.shape[: -source.ndim]
        moved = np.moveaxis(array.reshape(*leading, *shape), [a - 3 for a in axes], [-3, -2, -1])
        moved = np.flip(moved, tuple(map(int, flipped)))
        if not fills:
            whole = np.zeros((*leading, *wanted), array.dtype)
            whole[inside] = moved[kept]
            moved = whole
        return moved.reshape(*leading, *target.shape)

    return place


def _place_by_shape(source: Grid, target: Grid, name: str) -> Placement | None:
    """Match grids of which one has no orientation. The formats' axis orders are tried first."""
    own, other = source.squeezed(), target.squeezed()
    opposite = {source.order, target.order} == {"xyz", "zyx"}
    backwards = own.transposed(range(own.ndim)[::-1])
    # Viewers invent a bitmap's spacing and users override it, so only its pixels are compared.
    is_bitmap = target.order == "zyx" and not target.oriented
    fits = [
        grid.shape == other.shape if is_bitmap else grid.matches(other) for grid in (own, backwards)
    ]
    if opposite and all(fits) and (_has_placeholder_affine(own) or _has_placeholder_affine(other)):
        raise InputError(
            f"{name} and its image are both {'×'.join(map(str, other.shape))}, in formats that "
            "list axes in opposite orders, and nothing tells rows from columns. "
            "Save the two in the same format."
        )
    reverse = opposite and fits[1]
    if not (reverse or fits[0]):
        return None

    def place(array: np.ndarray) -> np.ndarray:
        leading = array.shape[: -source.ndim]
        array = array.reshape(*leading, *own.shape)
        moved = reverse_axes(array, own.ndim) if reverse else array
        return moved.reshape(*leading, *target.shape)

    return place


def _has_placeholder_affine(grid: Grid) -> bool:
    """Detect the identity affine, in which scripts wrap arrays of either axis order."""
    return grid.oriented and np.array_equal(grid.affine, np.eye(4))  # type: ignore[arg-type]
