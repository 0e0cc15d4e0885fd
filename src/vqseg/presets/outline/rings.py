"""Find the closed rings among strokes."""

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.inputs import pixels_of
from vqseg.presets.outline.window import Window

_CELLS = 64
_BRIDGE = 3.5  # cells; a gap of twice this, an eighth of the ring's width, still closes it
_HOLLOW = 0.5  # of a stroke's convex hull, at least, is one hole; not so in a spiral or a zigzag
_NARROWEST = 8  # pixels


def rings_in(pixels: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The inner edge (n, 2) of each ring among the strokes ``pixels`` that lies in no other ring.

    The picture's edge may close a ring.
    """
    if not len(pixels):
        return []
    bounds = Window.around(pixels)
    ink = np.zeros(bounds.size, np.uint8)
    ink[tuple((pixels - bounds.low).T)] = 1
    rings = []
    for outline in cv2.findContours(ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        corner = bounds.low + np.array([top, left])
        is_at_edge = (corner == 0).any() or (corner + np.array([height, width]) == shape).any()
        if min(width, height) >= _NARROWEST and (is_at_edge or _goes_round(outline)):
            part = np.ascontiguousarray(ink[top : top + height, left : left + width])
            own = cv2.drawContours(0 * part, [outline], 0, 1, cv2.FILLED, offset=(-left, -top))
            ring = _inner_edge(pixels_of((own & part).view(bool)) + corner, shape)
            rings += [] if ring is None else [ring]
    return rings


def _goes_round(outline: np.ndarray) -> bool:
    """A quick test that most open strokes fail: closed, or as long as both sides of a ring."""
    hull = cv2.convexHull(outline)
    is_closed = cv2.contourArea(outline) > _HOLLOW * cv2.contourArea(hull)
    return is_closed or cv2.arcLength(outline, True) > 1.6 * cv2.arcLength(hull, True)


def _inner_edge(stroke: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    bounds = Window.around(stroke)
    for axis, length in enumerate(shape):  # join the ends that meet one edge of the picture
        for edge in (0, length - 1):
            if len(ends := stroke[stroke[:, axis] == edge]):
                span = Window.around(ends)
                line = np.linspace(span.low, span.high - 1, span.size.max()).astype(int)
                stroke = np.vstack([stroke, line])
    margin = 0.1 * bounds.size
    window = Window(bounds.low - margin, bounds.high + margin)
    ink = window.mark(stroke, _CELLS)
    clear = (distance_to(ink) > _BRIDGE).view(np.uint8)
    count, regions, sizes, _ = cv2.connectedComponentsWithStats(clear, connectivity=4)
    if count <= 2:  # 0 is the stroke, and 1 is all around it
        return None
    core = regions == 2 + sizes[2:, cv2.CC_STAT_AREA].argmax()
    hole = (distance_to(core) <= _BRIDGE + 0.5).view(np.uint8)
    if hole.sum() < _HOLLOW * cv2.contourArea(cv2.convexHull(cv2.findNonZero(ink.view(np.uint8)))):
        return None
    line = cv2.findContours(hole, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0]
    step = window.size / _CELLS
    corners = window.low + (line.reshape(-1, 2)[:, ::-1] + 0.5) * step - 0.5
    # Where the picture's edge closed it, the object may go on beyond.
    before = (bounds.low == 0) & (corners < 1.5 * step)
    after = (bounds.high == shape) & (corners > shape - 1.5 * step - 1)
    return corners + 3 * step * after - 3 * step * before
