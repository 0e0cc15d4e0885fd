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
_STEP, _BEHIND, _FOOT, _LONGEST = 0.5, 1.5, 1.0, 7.0  # along a normal
_NORMAL_BLUR, _DISTANCE_BLUR, _SURFACE_BLUR = 0.7, 0.4, 1.0
_ROUNDED_PEAK = 0.5  # so far do the distance map's peaks sink, as it is blurred and interpolated
_ASIDE = 0.3  # so far, typically, does the nearest of the points lie beside the true nearest
_LEAST_SLOPE, _LEAST_TISSUE = 0.25, 0.1  # below which a normal ends
_SULCUS, _OTHER_BANK = 0.7, 0.05  # it also ends where the tissue dips so low, and rises so much


def project_thickness(white: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Give each voxel the thickness, in voxels, at the nearest point of the white surface.

    The volumes are fractions of cubic voxels: of what lies beneath the layer, and of that and the
    layer together.
    """
    is_white = white > 0.5
    cross = ndimage.generate_binary_structure(3, 1)
    surface = ndimage.binary_dilation(is_white, cross) & ~is_white
    if not surface.any():
        return np.zeros(white.shape, np.float32)
    points = np.array(np.nonzero(surface), np.float32)
    normals = -_find_normals(gaussian(white, _NORMAL_BLUR, border="nearest"), points)
    points += normals * _find_crossings(white, points, normals)
    nearest = _number_nearest(surface)
    distance = _measure_distance(points, nearest) * np.where(is_white, np.float32(-1), 1)
    distance = gaussian(distance, _DISTANCE_BLUR, border="nearest")

    sums = np.zeros(white.shape, np.float32)
    sums[surface] = _integrate_outwards(tissue, distance, points, normals)
    smoothed = gaussian(sums, _SURFACE_BLUR)[surface] / gaussian(surface, _SURFACE_BLUR)[surface]
    return smoothed.take(nearest)


def _number_nearest(surface: np.ndarray) -> np.ndarray:
    """Give each voxel the number of the nearest marked one, in the order of ``np.nonzero``."""
    numbers = np.zeros(surface.shape, np.int32)
    numbers[surface] = np.arange(np.count_nonzero(surface))
    nearest = ndimage.distance_transform_edt(~surface, return_distances=False, return_indices=True)
    return numbers[tuple(nearest)]


def _measure_distance(points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Measure from each voxel to its nearest point, which lies between the voxels."""
    squares = np.zeros(nearest.shape, np.float32)
    for axis, own in enumerate(np.ogrid[tuple(map(slice, nearest.shape))]):
        squares += np.square(points[axis].take(nearest) - own.astype(np.float32))
    return np.sqrt(np.maximum(squares - _ASIDE**2, 0))


def _find_normals(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    steps = np.eye(3, dtype=np.float32)[..., np.newaxis]
    slopes = np.array(
        [interpolate(volume, points + step) - interpolate(volume, points - step) for step in steps]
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
    """Sum the tissue along each normal, over the distance from white matter, while that rises.

    It also rises beyond a sulcus, where the other bank shows no white matter or is the dura.
    """
    rays, slope = np.arange(points.shape[1]), np.ones(points.shape[1], np.float32)
    height, least = interpolate(distance, points + _FOOT * normals), np.ones_like(slope)
    sums = height * interpolate(tissue, points + _FOOT / 2 * normals)
    for along in np.arange(_FOOT + _STEP, _LONGEST + 0.01, _STEP).tolist():
        starts, directions = points[:, rays], normals[:, rays]
        fraction = interpolate(tissue, starts + (along - _STEP / 2) * directions)
        rise = interpolate(distance, starts + along * directions) - height
        height, before, slope = height + rise, slope, np.clip(rise / _STEP, 0, 1)
        sums[rays] += fraction * (_STEP * slope + _ROUNDED_PEAK * (before - slope))
        least = np.minimum(least, fraction)
        is_across = (least < _SULCUS) & (fraction > least + _OTHER_BANK)
        goes_on = (slope > _LEAST_SLOPE) & (fraction > _LEAST_TISSUE) & ~is_across
        rays, height, slope, least = (part[goes_on] for part in (rays, height, slope, least))
    return sums
