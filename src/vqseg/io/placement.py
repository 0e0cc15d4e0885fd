"""Move voxels between grids without interpolation.

That is not always where they lie: see ``Grid.itk_transform``. Labels are written to overlay their
scan there, and masks that were drawn there are accepted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.grid import FLIP_LPS, ROUNDING, Grid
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


Item = TypeVar("Item", bound=Image | Labels)
# Rearranges an array whose last axes are one grid's into an array on another grid.
Placement = Callable[[np.ndarray], np.ndarray]


def find_placement(source: Grid, target: Grid, name: str, crop: bool = False) -> Placement | None:
    """How arrays get from ``source`` to ``target`` without interpolation; None if they cannot.

    With ``crop`` the source may cover another extent of the target's lattice; the rest is 0.
    """
    if source.oriented and target.oriented:
        return _by_position(source, target, crop)
    placement = _by_shape(source, target, name)
    if placement or not (crop and source.oriented and target.order):
        return placement
    # Viewers put an unoriented picture at the origin, with a spacing of their own.
    affine = source.in_order("xyz").world_affine
    affine[:3, 3] = 0
    viewed = replace(target.in_order("xyz"), affine=affine, oriented=True)
    return _by_position(source, viewed.in_order(target.order), crop)


def place_labels(source: Grid, target: Grid, name: str, crop: bool = False) -> Placement | None:
    """As ``find_placement``, but labels also fit a scan that they overlay in ITK."""
    if source.oriented and target.oriented:
        return _by_either_position(source, target, crop)
    is_from_itk = any(g.oriented and not _has_placeholder_affine(g) for g in (source, target))
    if not (is_from_itk and (is_turned(source) or is_turned(target))):
        return find_placement(source, target, name, crop)
    stored, wanted = unturned(source), unturned(target)
    if (place := find_placement(stored, wanted, name, crop)) is None:
        return None
    return lambda array: _turn(wanted, target)(place(_turn(source, stored)(array)))


def turn_to(item: Item, grid: Grid) -> Item:
    """``item`` on ``grid``, where one of the two is upright and the other is as stored."""
    stack = map_frames(_turn(item.grid, grid), item.stack)
    return cast(Item, replace(item, stack=stack, grid=grid))


def _turn(source: Grid, target: Grid) -> Placement:
    place = _by_position(in_itk(source), in_itk(target), False)
    assert place is not None
    return place


def _by_either_position(source: Grid, target: Grid, crop: bool) -> Placement | None:
    """By where the voxels lie, or by where ITK shows them."""
    pairs = [(source, target)]
    # Two files that each keep both positions say where they lie; so does a DICOM SEG.
    knows_both = source.itk_transform is not None and target.itk_transform is not None
    if not (knows_both or (crop and source.order == "zyx")):
        mine, theirs = in_itk(source), in_itk(target)
        pairs = [(mine, theirs), *pairs]
        pairs += [(mine, square) for square in squared(theirs)]
        pairs += [(square, theirs) for square in squared(mine)]
    # A qform that mirrors the sform fits either way. Viewers keep the order of a scan's axes.
    pairs.sort(key=lambda pair: not _are_parallel(*pair))
    fits = (_by_position(*pair, cropping) for cropping in sorted({False, crop}) for pair in pairs)
    return next(filter(None, fits), None)


def _are_parallel(first: Grid, second: Grid) -> bool:
    mine, theirs = (grid.in_order("xyz").world_affine[:3, :2] for grid in (first, second))
    return bool(np.allclose(mine, theirs, atol=1e-3 * min(first.steps)))


def _by_position(source: Grid, target: Grid, crop: bool) -> Placement | None:
    shape, wanted = (np.array((*grid.shape, 1)[:3]) for grid in (source, target))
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


def _by_shape(source: Grid, target: Grid, name: str) -> Placement | None:
    """For grids that do not both say where they lie. Formats' conventions go first."""
    mine, theirs = source.squeezed(), target.squeezed()
    opposite = {source.order, target.order} == {"xyz", "zyx"}
    backwards = mine.transposed(range(mine.ndim)[::-1])
    # Viewers invent a picture's spacing and users override it, so only its pixels are compared.
    is_picture = target.order == "zyx" and not target.oriented
    fits = [
        grid.shape == theirs.shape if is_picture else grid.matches(theirs)
        for grid in (mine, backwards)
    ]
    if (
        opposite
        and all(fits)
        and (_has_placeholder_affine(mine) or _has_placeholder_affine(theirs))
    ):
        raise InputError(
            f"{name} and its image are both {'×'.join(map(str, theirs.shape))}, in formats that "
            "list axes in opposite orders, and nothing tells rows from columns. "
            "Save the two in the same format."
        )
    reverse = opposite and fits[1]
    if not (reverse or fits[0]):
        return None
    space = range(-mine.ndim, 0)

    def place(array: np.ndarray) -> np.ndarray:
        leading = array.shape[: -source.ndim]
        array = array.reshape(*leading, *mine.shape)
        moved = np.moveaxis(array, space, space[::-1]) if reverse else array
        return moved.reshape(*leading, *target.shape)

    return place


def _has_placeholder_affine(grid: Grid) -> bool:
    """Scripts wrap an array of either axis order in an identity affine; ITK never writes one."""
    return grid.oriented and np.array_equal(grid.affine, np.eye(4))  # type: ignore[arg-type]
