"""Recognise the lassos among painted strokes, which a file of scribbles does not name."""

import cv2
import numpy as np

from vqseg.imaging.morphology import components, distance_to
from vqseg.presets.outline.window import Window, pixels_of

_CELLS, _MARGIN = 80, 0.25  # of the window on a stroke: its cells, and its margin on each side
_BRIDGES = (3.5, 7, 11)  # cells: the radii of the closings that are tried, to bridge gaps
_DRAWN = 0.82  # of a ring's length, at least, is painted or is the image's edge
_HOLLOW = 0.5  # of a stroke's convex hull, at least, is one hole; not so in a spiral or a zigzag
_CURVED = 0.25  # of a ring that the image's edge closes, at least, is within its strokes' hulls
_NARROWEST = 8  # pixels


def rings_in(pixels: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Find the inner edge (n, 2) of each ring among the strokes ``pixels`` that lies in no other.

    A ring may have gaps, may be drawn in pieces, and may be closed by the image's edges.
    """
    if not len(pixels):
        return []
    bounds = Window.around(pixels)
    if bounds.size.min() < _NARROWEST:
        return []
    ink = np.zeros(bounds.size, np.uint8)
    ink[tuple((pixels - bounds.low).T)] = 1
    rings, pieces = [], []
    for contour in cv2.findContours(ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        part = np.ascontiguousarray(ink[top : top + height, left : left + width])
        own = cv2.drawContours(0 * part, [contour], 0, 1, cv2.FILLED, offset=(-left, -top))
        stroke = pixels_of((own & part).view(bool)) + bounds.low + (top, left)
        may_close = _goes_round(contour) or _edges_reached(Window.around(stroke), shape).any()
        if may_close and (ring := _find_inner_edge([stroke], shape)) is not None:
            rings.append(ring)
        else:
            pieces.append(stroke)
    if len(pieces) > 1 and not rings and (ring := _find_inner_edge(pieces, shape)) is not None:
        rings.append(ring)
    return rings


def _goes_round(contour: np.ndarray) -> bool:
    """Test quickly whether a stroke is closed, or nearly as long as both sides of a ring."""
    hull = cv2.convexHull(contour)
    is_closed = cv2.contourArea(contour) > _HOLLOW * cv2.contourArea(hull)
    return is_closed or cv2.arcLength(contour, True) > 1.4 * cv2.arcLength(hull, True)


def _edges_reached(bounds: Window, shape: tuple[int, ...]) -> np.ndarray:
    """Tell whether strokes all but touch the image's first and last edge on each axis: (2, 2)."""
    return np.array([bounds.low, shape - bounds.high]) <= 0.03 * bounds.size


def _find_inner_edge(strokes: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray | None:
    pixels = np.vstack(strokes)
    bounds = Window.around(pixels)
    if bounds.size.min() < _NARROWEST:
        return None
    window, is_edge = bounds.scale(1 + 2 * _MARGIN), _edges_reached(bounds, shape)
    step = window.size / _CELLS
    corners = np.array([bounds.low, bounds.high - 1])
    ink = window.mark(pixels, _CELLS).astype(np.uint8)
    for side, axis in np.argwhere(is_edge):  # the image's edge counts as painted
        ends = corners.copy()
        ends[:, axis] = corners[side, axis]
        cv2.line(ink, *window.cells_of(ends, _CELLS)[:, ::-1].astype(int).tolist(), 1)
    contour = _trace_hole(ink)
    if contour is None:
        return None
    if is_edge.any():
        hulls = sum(cv2.contourArea(cv2.convexHull(stroke.astype(np.int32))) for stroke in strokes)
        if hulls < _CURVED * cv2.contourArea(contour) * step.prod():
            return None
    ring = window.low + (contour[:, ::-1] + 0.5) * step - 0.5
    # Where the image's edge closed it, the object may go on beyond.
    before = is_edge[0] & (ring < corners[0] + 1.5 * step)
    after = is_edge[1] & (ring > corners[1] - 1.5 * step)
    return ring + 4 * step * after - 4 * step * before


def _trace_hole(ink: np.ndarray) -> np.ndarray | None:
    """Trace the large hole that a morphological closing leaves in the ink, as (n, 2) of x and y."""
    distance, hull = distance_to(ink), cv2.contourArea(cv2.convexHull(cv2.findNonZero(ink)))
    for bridge in _BRIDGES:
        regions, count = components(distance > bridge, diagonal=False)
        if count < 2:  # the first region lies all around the ink
            continue
        core = regions == 2 + np.bincount(regions.ravel())[2:].argmax()
        hole = (distance_to(core) <= bridge + 0.5).view(np.uint8)
        if hole.sum() >= _HOLLOW * hull:
            contour = cv2.findContours(hole, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0]
            is_drawn = distance[contour[:, 1], contour[:, 0]] <= 2.5
            return contour if is_drawn.mean() >= _DRAWN else None
    return None
