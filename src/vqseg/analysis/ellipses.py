"""The ellipse that fits each object of a picture, from its runs: (row, first, last column)."""

import numpy as np

from vqseg.imaging.runs import components, overlapping


def fit_ellipses(runs: np.ndarray, objects: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Major axis, minor axis and circumference of each object's ellipse.

    It has the second moments of the object with its holes filled, so a skull gives the ellipse of
    its head. It runs through the centres of the outermost pixels, where a drawn outline lies.

    ``runs`` are sorted by their ``objects``, which count from 0, and then in raster order. The
    columns of ``axes`` are one step down and one step along.
    """
    holes, owners = _holes(runs, objects)
    runs, objects = np.concatenate([runs, holes]), np.concatenate([objects, owners])
    lengths = runs[:, 2] - runs[:, 1] + 1.0
    areas = np.bincount(objects, lengths)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(objects, values * lengths) / areas

    y, x = (v - mean(v)[objects] for v in (runs[:, 0], (runs[:, 1] + runs[:, 2]) / 2))
    yy, xy, xx = mean(y * y + 1 / 12), mean(x * y), mean(x * x + lengths**2 / 12)
    upright = np.linalg.cholesky(axes.T @ axes).T
    covariances = upright @ np.array([[yy, xy], [xy, xx]]).T @ upright.T
    pixel = upright.diagonal().min()
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariances)).T - pixel
    h = 3 * ((major - minor) / (major + minor)) ** 2
    circumference = np.pi / 2 * (major + minor) * (1 + h / (10 + np.sqrt(4 - h)))  # Ramanujan's
    return np.column_stack([major, minor, circumference])


def _holes(runs: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs that fill the objects' holes, and the object of each."""
    lines = runs[:, 0] + objects * (runs[:, 0].max() + 2)  # no two objects' lines are adjacent
    before = np.flatnonzero(lines[1:] == lines[:-1])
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
