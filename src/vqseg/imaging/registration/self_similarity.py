"""Deformable registration of any two images, by the local self-similarity of each.

The descriptor is MIND [1]_, which hardly depends on contrast.

References
----------
.. [1] M. P. Heinrich et al., "MIND: modality independent neighbourhood descriptor for multi-modal
   deformable registration", Medical Image Analysis 16(7), 1423-1435, 2012.
"""

from functools import partial

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Image
from vqseg.imaging.filters import gaussian
from vqseg.imaging.registration.demons import FEATURES, Features, Pyramid, Stage, find_field
from vqseg.imaging.registration.pyramid import Level
from vqseg.imaging.resample import resample
from vqseg.imaging.warp import Warp

_NODES = {2: 256, 3: 96}  # across a 2-D image, and across a volume
_STAGES = (Stage(4, 20, 2, 0.6), Stage(2, 40, 2, 0.6), Stage(1, 30, 2, 0.6))
_PATCH = 0.4  # the Gaussian σ over which neighbours are compared, in voxels
_FLAT = 0.1  # of the mean squared difference is added to each voxel's, so that noise counts little


def find_warp(
    moving: np.ndarray, moving_grid: Grid, fixed: np.ndarray, fixed_grid: Grid, affine: np.ndarray
) -> Warp:
    """Find the deformation that is left after ``affine``."""
    flat = fixed_grid.squeezed()
    resolution = max(np.multiply(flat.shape, flat.steps)) / _NODES[flat.ndim]
    target = Level.of(fixed, fixed_grid, resolution)
    source = Level.of(moving, moving_grid, resolution)
    image = Image(source.values[None, None], Grid(source.values.shape, source.affine))
    moved = resample(image, Grid(target.values.shape, target.affine), affine, fill=np.nan).array
    is_known = np.isfinite(moved)
    moved[~is_known] = source.values.flat[0]

    def make_pyramid(values: np.ndarray, weights: np.ndarray) -> Pyramid:
        return partial(_describe, Features(np.array([values, weights], np.float32), target.affine))

    moving_pyramid = make_pyramid(moved, is_known)
    fixed_pyramid = make_pyramid(target.values, np.ones_like(moved))
    field = find_field(moving_pyramid, fixed_pyramid, np.eye(4), _STAGES)
    return Warp(field, target.affine, affine, fixed_grid, moving_grid)


def _describe(image: Features, factor: int) -> Features:
    """Compute how like each of its six neighbours a voxel is, at one level of the pyramid."""
    level = image.downsample(factor)
    values, weights = level.maps
    distances = []
    for axis in np.flatnonzero(np.array(values.shape) > 1).tolist():
        squares = np.square(np.diff(values, axis=axis))
        for ends in (1, 0), (0, 1):
            widths = [ends if other == axis else (0, 0) for other in range(3)]
            distances.append(gaussian(np.pad(squares, widths, "edge"), _PATCH))
    variance = np.mean(distances, axis=0)
    variance += _FLAT * variance.mean() + 1e-30
    maps = np.zeros((FEATURES + 1, *values.shape), np.float32)
    maps[: len(distances)], maps[-1] = np.exp(-np.array(distances) / variance), weights**4
    return Features(maps, level.affine)
