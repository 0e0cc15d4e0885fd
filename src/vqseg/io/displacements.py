"""Warps as ITK's displacement fields: NIfTI vector images, in LPS millimetres."""

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from vqseg.core.files import atomic_write
from vqseg.core.grid import FLIP_LPS, Grid, shape_3d
from vqseg.imaging.warp import Warp, apply_affine, cover_box
from vqseg.io.formats import has_extension
from vqseg.io.placement import ras_to_itk
from vqseg.io.streams import write_gzip

_VECTOR, _RAS_DISPLACEMENT = 1007, 1006  # NIfTI's intents. ITK turns only the second into LPS
_PRECISION = 2.0**-11  # of the field's step; rounding to it halves the file
_MOST_NODES = 400**3


def write_warp(warp: Warp, path: Path) -> None:
    """Write the whole transform, its affine included, as a field that covers the fixed image."""
    from_fixed, from_moving = ras_to_itk(warp.fixed), ras_to_itk(warp.moving)
    axes = from_fixed @ warp.nodes
    steps = np.linalg.norm(axes[:3, :3], axis=0)
    left, _, right = np.linalg.svd(axes[:3, :3] / steps)
    axes[:3, :3] = left @ right * steps  # ITK allows no shear
    lengths = np.array(shape_3d(warp.fixed))
    margins = 0.5 * (lengths > 1)
    corner = from_fixed @ warp.fixed.world_affine
    nodes, shape = cover_box(axes, corner, -margins, lengths - 1 + margins)
    is_planar = warp.fixed.ndim == 2 and not warp.fixed.oriented
    if is_planar:  # ITK reads the first two axes
        order = np.argsort(np.abs(nodes[2, :3]), kind="stable").tolist()
        nodes, shape = nodes[:, [*order, 3]], tuple(shape[axis] for axis in order)

    unit = _PRECISION * 2.0 ** np.floor(np.log2(steps.min()))
    vectors = np.empty((*shape, 1, 3), np.float32, order="F")
    for plane in range(shape[2]):
        points = apply_affine(nodes, np.mgrid[: shape[0], : shape[1], plane : plane + 1][..., 0])
        mapped = warp.map_points(apply_affine(np.linalg.inv(from_fixed), points).T).T
        shifts = apply_affine(from_moving, mapped) - points
        vectors[:, :, plane, 0] = np.moveaxis(np.rint(shifts / unit) * unit, 0, -1)
    image = nibabel.Nifti1Image(vectors[..., :2] if is_planar else vectors, None)
    image.set_qform(FLIP_LPS @ nodes, "scanner")
    image.set_sform(FLIP_LPS @ nodes, "scanner")
    image.header.set_intent(_VECTOR)
    image.header.set_xyzt_units("mm")
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if has_extension(path, ".gz"):
            write_gzip(file, [image.to_bytes()])
        else:
            file.write(image.to_bytes())


def read_warp(path: Path, fixed: Grid, moving: Grid) -> Warp:
    """Read a field, and split off the affine that fits it best, which keeps the rest small."""
    image: Any = nibabel.load(path)
    intent, shape = int(image.header["intent_code"]), image.shape
    if intent not in (_VECTOR, _RAS_DISPLACEMENT) or shape[3:] not in ((1, 2), (1, 3)):
        raise ValueError("it holds no displacement field as ITK and ANTs write them")
    if math.prod(shape[:3]) > _MOST_NODES:
        raise ValueError(f"it has more than {_MOST_NODES:,} vectors")
    shifts = np.zeros((3, *shape[:3]), np.float32)
    shifts[: shape[4]] = np.moveaxis(image.get_fdata(dtype=np.float32)[..., 0, :], -1, 0)
    if not np.isfinite(shifts).all():
        raise ValueError("some of its vectors are not finite")
    if intent == _RAS_DISPLACEMENT:
        shifts[:2] *= -1
    nodes = FLIP_LPS @ image.affine
    indices = np.indices(shape[:3], np.float32)
    field = np.tensordot(np.linalg.inv(nodes[:3, :3]).astype(np.float32), shifts, 1)
    sample = (slice(None), *(slice(None, None, length // 16 + 1) for length in shape[:3]))
    points = np.vstack([indices[sample].reshape(3, -1), np.ones(indices[sample][0].size)])
    linear = np.eye(4)
    linear[:3] += np.linalg.lstsq(points.T, field[sample].reshape(3, -1).T)[0].T
    field = apply_affine(np.linalg.inv(linear).astype(np.float32), indices + field) - indices
    own_nodes = np.linalg.solve(ras_to_itk(fixed), nodes)
    affine = np.linalg.solve(ras_to_itk(moving), nodes @ linear @ np.linalg.inv(own_nodes))
    return Warp(field, own_nodes, affine, fixed, moving)
