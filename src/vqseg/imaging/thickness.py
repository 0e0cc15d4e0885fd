"""Projection-based thickness of a folded layer, such as the cortex around white matter.

As in Dahnke et al. [1]_, thickness is the local maximum of the distance from white matter, which is
projected back through the layer. Where a sulcus is closed, that maximum lies midway between its
banks. Here it is sought along the white surface's normals, and the tissue's fractions are summed on
the way, so that fluid counts even where it fills only part of a voxel.

References
----------
.. [1] R. Dahnke, R. A. Yotter and C. Gaser, "Cortical thickness and central surface estimation",
   NeuroImage 65, 336-348, 2013.
"""

import numpy as np
from scipy import ndimage

from vqseg.imaging.filters import gaussian
from vqseg.prototypes.kernels.warps import interpolate

# Lengths are in voxels.
_STEP, _BEHIND, _LONGEST = 0.5, 1.5, 7.0  # along a normal
_DISTANCE_BLUR, _SURFACE_BLUR = 0.7, 1.0
# Blurring rounds the distance map. It is not trusted so near the surface, and peaks sink so far.
_ROUNDED_FOOT, _ROUNDED_PEAK = 1.0, 0.7
_LEAST_SLOPE, _LEAST_TISSUE = 0.25, 0.1  # below which a normal ends


def project_thickness(white: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each voxel the thickness, in voxels, at the nearest point of the white surface.

    The volumes are fractions of cubic voxels: of what lies beneath the layer, and of that and the
    layer together. Also mark the voxels along the white surface, over which to average.
    """
    is_white = white > 0.5
    cross = ndimage.generate_binary_structure(3, 1)
    surface = ndimage.binary_dilation(is_white, cross) & ~is_white
    if not surface.any():
        return np.zeros(white.shape, np.float32), surface
    nearest = ndimage.distance_transform_edt(~surface, None, False, True)
    squares = np.zeros(white.shape, np.float32)
    for axis, own in enumerate(np.ogrid[tuple(map(slice, white.shape))]):
        squares += np.square(nearest[axis] - own.astype(np.int32))
    nearest = np.ravel_multi_index(tuple(nearest), white.shape)
    distance = np.sqrt(squares) * np.where(is_white, np.float32(-1), np.float32(1))
    distance = gaussian(distance - white.take(nearest), _DISTANCE_BLUR, border="nearest")

    points = np.array(np.nonzero(surface), np.float32)
    normals = _find_normals(distance, points)
    points += normals * _find_crossings(white, points, normals)
    sums = np.zeros(white.shape, np.float32)
    sums[surface] = _integrate_outwards(tissue, distance, points, normals)
    sums[surface] = (
        gaussian(sums, _SURFACE_BLUR)[surface] / gaussian(surface, _SURFACE_BLUR)[surface]
    )
    return sums.take(nearest), surface


def _find_normals(distance: np.ndarray, points: np.ndarray) -> np.ndarray:
    steps = np.eye(3, dtype=np.float32)[..., np.newaxis]
    slopes = np.array(
        [
            interpolate(distance, points + step) - interpolate(distance, points - step)
            for step in steps
        ]
    )
    return slopes / (np.linalg.norm(slopes, axis=0) + np.float32(1e-6))


def _find_crossings(white: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Find how far along each normal the white fraction is one half; it is behind the point."""
    before, crossings = interpolate(white, points), np.full(points.shape[1], -0.5, np.float32)
    is_open = np.ones(len(crossings), bool)
    for along in np.arange(-_STEP, -_BEHIND - 0.01, -_STEP).tolist():
        here = interpolate(white, points + along * normals)
        ends = is_open & (here > 0.5)
        crossings[ends] = along + _STEP * (here - 0.5)[ends] / (here - before)[ends]
        is_open &= ~ends
        before = here
    return crossings


def _integrate_outwards(
    tissue: np.ndarray, distance: np.ndarray, points: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Sum the tissue along each normal, over the distance from white matter, while that rises."""
    sums, rays = np.zeros(points.shape[1], np.float32), np.arange(points.shape[1])
    height, slope = interpolate(distance, points), np.ones_like(sums)
    for along in np.arange(_STEP, _LONGEST + 0.01, _STEP).tolist():
        starts, directions = points[:, rays], normals[:, rays]
        fraction = interpolate(tissue, starts + (along - _STEP / 2) * directions)
        rise = interpolate(distance, starts + along * directions) - height
        height, before = height + rise, slope
        if along > _ROUNDED_FOOT:
            slope = np.clip(rise / _STEP, 0, 1)
        sums[rays] += fraction * (_STEP * slope + _ROUNDED_PEAK * (before - slope))
        goes_on = (slope > _LEAST_SLOPE) & (fraction > _LEAST_TISSUE)
        rays, height, slope = rays[goes_on], height[goes_on], slope[goes_on]
    return sums
