"""Boxes and lassos, as the library takes them: a box, or a closed ring of background."""

from dataclasses import replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.pipeline.segment import Scan
from vqseg.viewer.state import Box, State
from vqseg.viewer.strokes import draw_line

CLICK = 5  # voxels across
_RING = 3


def with_box(state: State, image: Image, value: int, corners: np.ndarray, frame: int) -> State:
    """The library takes one box, on a picture or a first frame. Any other becomes a ring."""
    grid, (low, high) = image.grid, np.rint([corners.min(axis=0), corners.max(axis=0)]).astype(int)
    low, high = (corner.clip(0, np.subtract(grid.shape, 1)) for corner in (low, high))
    axes = np.flatnonzero(high > low)
    if len(axes) != 2 or (high - low)[axes].min() < _RING:
        raise InputError("The box is too small. Drag from one corner of the object to the other.")
    box = Box(value, (*low[axes].tolist(), *(high[axes] + 1).tolist()))
    is_redrawn = state.box is None or _overlap(state.box.bounds, box.bounds) > 0.3
    if frame == 0 and grid.squeezed().ndim == 2 and is_redrawn:
        return replace(state, box=box)
    margin = _RING + np.rint(0.05 * (high - low)[axes])  # a ring lies clear of its object
    (top, left), (bottom, right) = low[axes] - margin, high[axes] + margin
    ring = np.tile(low.astype(float), (4, 1))
    ring[:, axes] = [(top, left), (top, right), (bottom, right), (bottom, left)]
    return with_ring(state, image, value, ring, frame)


def with_ring(state: State, image: Image, value: int, points: np.ndarray, frame: int) -> State:
    """Close ``points`` and paint them as background, around an object of the class ``value``.

    A ring says nothing of the class, so a click goes deep into what the ring alone outlines.
    """
    from scipy import ndimage

    grid, background = image.grid, state.background
    assert background is not None
    points = points.clip(0, np.subtract(grid.shape, 1))
    if len(flat := np.flatnonzero(np.ptp(points, axis=0) == 0)) < grid.ndim - 2:
        raise InputError("A lasso lies in one slice; these points lie in several.")
    flat = flat[: grid.ndim - 2]
    plane = tuple(round(points[0, a]) if a in flat else slice(None) for a in range(grid.ndim))
    ring = np.zeros(grid.shape, np.uint8)
    draw_line(ring, grid, np.vstack([points, points[:1]]), _RING, 1)
    inside = ndimage.binary_fill_holes(ring[plane]) & (ring[plane] == 0)
    if not inside.any():
        raise InputError("The lasso encloses nothing. Draw it all the way around the object.")
    strokes = state.strokes[frame]
    strokes[(ring != 0) & (strokes == 0)] = background
    if value not in strokes[plane][inside]:
        steps = np.delete(grid.steps, flat)
        picture = Image.from_array(image.grey(frame)[plane], spacing=steps.tolist())
        alone = Scan(picture).segment(state.preset, scribbles=ring[plane])
        found = inside & (alone.labels.array != alone.background)
        depths = ndimage.distance_transform_edt(found if found.any() else inside)
        middle = points[0].copy()
        middle[np.delete(range(grid.ndim), flat)] = np.unravel_index(depths.argmax(), depths.shape)
        dab = np.zeros_like(ring)
        draw_line(dab, grid, middle[np.newaxis], CLICK, 1)
        strokes[plane][inside & (dab[plane] != 0)] = value
    return replace(state, strokes=state.strokes.with_frame(frame, strokes))


def _overlap(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    """The area that two boxes share, over the larger's."""
    shared = (np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return float(shared / max(np.subtract(box[2:], box[:2]).prod() for box in (one, other)))
