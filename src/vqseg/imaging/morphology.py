"""Morphology of 2-D and 3-D boolean masks.

OpenCV does the work in 2-D. SciPy is slow to import, so only volumes and exact distances load it.
Voxels are connected through faces, edges and corners, unless ``diagonal`` is False.
"""

from collections.abc import Sequence

import cv2
import numpy as np

_FAR = 1e4  # the distance to an empty mask


def components(mask: np.ndarray, *, diagonal: bool = True) -> tuple[np.ndarray, int]:
    """Label the connected components from 1. Return the labels and their count."""
    if mask.ndim == 2:
        count, labels = cv2.connectedComponents(_as_bytes(mask), connectivity=8 if diagonal else 4)
        return labels, count - 1
    from scipy import ndimage

    return ndimage.label(mask, np.ones((3, 3, 3)) if diagonal else None)


def largest_component(mask: np.ndarray, *, diagonal: bool = True) -> np.ndarray:
    """Keep the connected component with the most voxels. An empty mask stays empty."""
    labels, count = components(mask, diagonal=diagonal)
    if count <= 1:
        return labels > 0
    return labels == np.bincount(labels[labels > 0]).argmax()


def seeded_components(mask: np.ndarray, seeds: np.ndarray, *, diagonal: bool = True) -> np.ndarray:
    """Keep the connected components that hold a voxel of the boolean array ``seeds``."""
    seeds = np.logical_and(seeds, mask)
    if not seeds.any():
        return seeds
    labels, count = components(mask, diagonal=diagonal)
    is_seeded = np.bincount(labels[seeds], minlength=count + 1) > 0
    return is_seeded.take(labels.astype(np.intp))


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill the background that is not connected to the array's edge through faces."""
    background = np.pad(np.logical_not(mask), 1, constant_values=True)
    labels = components(background, diagonal=False)[0]
    return labels[(slice(1, -1),) * mask.ndim] != labels.flat[0]


def dilate(mask: np.ndarray, radius: int | Sequence[int] | np.ndarray) -> np.ndarray:
    """Dilate by a box that reaches ``radius`` voxels, along all axes or along each."""
    radii = np.full(mask.ndim, radius)
    if mask.ndim == 2:
        return cv2.dilate(_as_bytes(mask), np.ones(2 * radii + 1, np.uint8)).view(bool)
    out = mask.astype(bool)
    for axis, goal in enumerate(radii.tolist()):
        lines, reached = out.swapaxes(0, axis), 0
        while reached < goal:  # each pass doubles the reach
            step = min(reached + 1, goal - reached)
            before = lines.copy(order="K")
            lines[step:] |= before[:-step]
            lines[:-step] |= before[step:]
            reached += step
    return out


def erode(mask: np.ndarray, radius: int | Sequence[int] | np.ndarray) -> np.ndarray:
    """Erode by the box of ``dilate``. The array's edge does not erode the mask."""
    return ~dilate(np.logical_not(mask), radius)


def bounding_box(
    mask: np.ndarray, margin: int | Sequence[int] | np.ndarray = 0
) -> tuple[slice, ...]:
    """Find the slices that hold a mask and a margin around it, clipped to the array.

    The slices of an empty mask are empty.
    """
    box, ndim = [], mask.ndim
    for length, extra in zip(mask.shape, np.full(mask.ndim, margin).tolist(), strict=True):
        used = np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim))))
        if not len(used):
            return (slice(0, 0),) * ndim
        first, stop = int(used[0]), int(used[-1]) + 1
        box.append(slice(max(first - extra, 0), min(stop + extra, length)))
        mask = np.asarray(mask[first:stop].any(axis=0))
    return tuple(box)


def distance_to(
    mask: np.ndarray, spacing: Sequence[float] | np.ndarray | None = None
) -> np.ndarray:
    """Compute each voxel's distance to a mask, as float32. It is 10,000 if the mask is empty.

    In 2-D and without ``spacing`` this is OpenCV's 5×5 chamfer distance in pixels, which is within
    2 % of the Euclidean one. Otherwise it is the exact Euclidean distance, in the spacing's units.
    """
    outside = np.logical_not(mask)
    if mask.ndim == 2 and spacing is None:
        return np.minimum(cv2.distanceTransform(_as_bytes(outside), cv2.DIST_L2, 5), _FAR)
    if outside.all():
        return np.full(mask.shape, _FAR, np.float32)
    from scipy import ndimage

    return ndimage.distance_transform_edt(outside, spacing).astype(np.float32)


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """Compute the distance in voxels to a mask's border, negative inside. See ``distance_to``."""
    outside, inside = distance_to(mask), distance_to(np.logical_not(mask))
    return np.where(mask, 0.5 - inside, outside - 0.5)


def _as_bytes(mask: np.ndarray) -> np.ndarray:
    return mask.astype(bool, copy=False).view(np.uint8)
