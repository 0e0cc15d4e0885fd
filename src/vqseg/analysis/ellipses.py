"""The ellipse that fits an object's outer outline, such as a fetal head or its skull.

It runs through the centres of the outermost pixels, where a drawn outline lies. An ellipse is given
as its major axis, minor axis and circumference.
"""

import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.runs import components, overlapping

MIN_FILL = 0.6  # of its moments' ellipse, that a closed object covers
MIN_COVERAGE = 0.5  # of an ellipse's angles, at which an open outline must be seen
MAX_RESIDUAL = 0.08  # the outline's root-mean-square distance from the ellipse, over its radius


def moment_ellipses(
    runs: np.ndarray, objects: np.ndarray, upright: np.ndarray, is_cut: np.ndarray
) -> np.ndarray:
    """Give each closed outline the ellipse with the second moments of the area inside it.

    An object that is open, or ``is_cut`` by the image's edge, gets NaN. ``runs`` are (row, first
    column, last column), sorted by their ``objects``, which count from 0, and then in raster order.
    The columns of the triangular matrix ``upright`` are one step down and one step along.
    """
    holes, owners = _find_holes(runs, objects, is_cut)
    rows, first, last = np.concatenate([runs, holes]).T
    objects, lengths = np.concatenate([objects, owners]), last - first + 1.0
    areas = np.bincount(objects, lengths)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(objects, values * lengths) / areas

    y, x = (values - mean(values)[objects] for values in (rows, (first + last) / 2))
    yy, xy, xx = mean(y * y + 1 / 12), mean(x * y), mean(x * x + lengths**2 / 12)
    covariances = upright @ np.array([[yy, xy], [xy, xx]]).T @ upright.T
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariances)).T - upright.diagonal().min()
    ellipses = np.column_stack([major, minor, _circumference(major, minor)])

    at_centre = (np.abs(y) <= 1) & (np.abs(x) <= lengths / 2 + 1)
    is_closed = ~is_cut & (np.bincount(objects, at_centre) > 0)
    is_closed &= areas >= MIN_FILL * 4 * np.pi * np.sqrt(yy * xx - xy**2)
    ellipses[~is_closed] = np.nan
    return ellipses


def fit_open_ellipse(box: tuple[slice, ...], mask: np.ndarray, grid: Grid) -> np.ndarray | None:
    """Fit the outward-facing parts of an outline that has gaps or is cut by the image's edge.

    ``mask`` lies in ``box`` on the grid. The fit is by direct least squares (Fitzgibbon, Pilu and
    Fisher, 1999). The result is None if the outline does not follow half of an ellipse.
    """
    import cv2  # slow to import, and few objects need it

    image = np.ascontiguousarray(mask).view(np.uint8)
    contours = cv2.findContours(image, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    contours = [contour[:, 0, ::-1] + [box[0].start, box[1].start] for contour in contours]
    indices = np.concatenate(contours)
    is_inside = ((indices > 0) & (indices < np.subtract(grid.shape, 1))).all(axis=1)
    tangents = np.concatenate([np.roll(c, -2, axis=0) - np.roll(c, 2, axis=0) for c in contours])
    points, tangents = indices[is_inside] * grid.steps, tangents[is_inside] * grid.steps

    is_outer = np.ones(len(points), bool)
    for _ in range(4):
        if is_outer.sum() < 20:
            return None
        centre, axes, degrees = cv2.fitEllipseDirect(points[is_outer].astype(np.float32))
        if not min(axes) > 0:
            return None
        # As complex numbers in the frame where the ellipse is the unit circle.
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        to_circle = np.array([[cos, -sin], [sin, cos]]) @ (np.array([2, 2j]) / axes)
        places, directions = (points - centre) @ to_circle, tangents @ to_circle
        # Contours run anticlockwise, so a skull's inner side runs the other way round the centre.
        fitted, is_outer = is_outer, np.abs(np.angle(directions * places.conj() * -1j)) < np.pi / 4
        if np.array_equal(fitted, is_outer):
            break
    sectors = np.unique(np.floor(np.angle(places[is_outer]) / (2 * np.pi) * 72))
    if len(sectors) < MIN_COVERAGE * 72:
        return None
    if np.sqrt(np.mean((np.abs(places[is_outer]) - 1) ** 2)) > MAX_RESIDUAL:
        return None
    minor, major = np.sort(axes)
    return np.array([major, minor, _circumference(major, minor)])


def _circumference(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Apply Ramanujan's second approximation."""
    h = 3 * ((major - minor) / (major + minor)) ** 2
    return np.pi / 2 * (major + minor) * (1 + h / (10 + np.sqrt(4 - h)))


def _find_holes(
    runs: np.ndarray, objects: np.ndarray, is_cut: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the runs that fill the holes of uncut objects, and the object of each."""
    lines = runs[:, 0] + objects * (runs[:, 0].max() + 2)  # no two objects' lines are adjacent
    before = np.flatnonzero((lines[1:] == lines[:-1]) & ~is_cut[objects[1:]])
    gaps = np.column_stack([runs[before, 0], runs[before, 2] + 1, runs[before + 1, 1] - 1])
    if not len(gaps):
        return gaps, objects[before]
    leaks = np.zeros(len(gaps), bool)
    for line in (lines[before] - 1, lines[before] + 1):
        first, end = np.searchsorted(lines, line), np.searchsorted(lines, line, "right")
        left, right = runs[:, 1].take(first, mode="clip"), runs[end - 1, 2]
        leaks |= (first == end) | (gaps[:, 1] < left) | (gaps[:, 2] > right)
    width = runs[:, 2].max() + 1
    first, last = lines[before] * width + gaps[:, 1:].T
    pockets = components(len(gaps), [overlapping(first + width, last + width, first, last)])
    enclosed = (np.bincount(pockets, leaks) == 0)[pockets]
    return gaps[enclosed], objects[before][enclosed]
