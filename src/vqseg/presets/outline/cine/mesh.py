"""The tissue around an object in a key frame, as a mesh that moves and bends smoothly.

Its displacement is a Gaussian process, cut down to its leading modes. A pose is their weights,
(2 × modes,): those across, then those down. Points are (x, y), as in OpenCV, and lengths without a
unit are in the object's radii.
"""

from functools import cache

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.window import Window

CELLS, MODES = 32, 28
NEIGHBOURS = np.ones((3, 3), np.uint8)

_MARGIN = 0.3  # of the object's extent, on each side
_LEAST_SIZE = 32  # pixels
_BAND = 0.35  # how far from an outline the tissue still counts
_STRETCH, _BEND, _WAVE = 0.6, 0.8, 0.55  # against a shift; and the length of the shortest bends
_LEAST_JACOBIAN = 0.15  # of its area, to which tissue may be squeezed


class Mesh:
    """Made from the key frame's ``labels``, with 0 around the objects, on pixels of ``spacing``.

    Attributes
    ----------
    places
        (cells, cells, 2): where each cell lies in the key frame.
    modes, knot_modes
        (cells², modes): each cell's displacement for a weight of 1; and that of each 2×2 cells.
    band
        (cells, cells): from 1 on the outlines, to 0 far from them.
    """

    def __init__(self, labels: np.ndarray, spacing: np.ndarray) -> None:
        left, top, width, height = cv2.boundingRect((labels > 0).view(np.uint8))
        extent = np.array([height, width]) * spacing
        size = extent + 2 * _MARGIN * np.sqrt(extent.prod())
        size = np.maximum(np.sqrt(size * size.max()) / spacing, _LEAST_SIZE)
        centre = np.array([top + height / 2, left + width / 2])
        self.window = Window(centre - size / 2, centre + size / 2)
        radius = max(np.sqrt(np.count_nonzero(labels) / np.pi), 0.12 * np.sqrt(size.prod()))
        self.radius = (radius * np.sqrt(spacing.prod()) / spacing)[::-1]  # in pixels
        self.size, self.centre = size[::-1], centre[::-1] - 0.5

        fine = self.window.view(labels, 4 * CELLS).round()
        edges = cv2.morphologyEx(fine, cv2.MORPH_GRADIENT, NEIGHBOURS) > 0
        step = np.sqrt(size.prod()) / (4 * CELLS * radius)  # of a fine cell
        gap = step * resized(distance_to(edges), CELLS).clip(0, 4 * CELLS)
        self.band = np.exp(-np.square(gap / _BAND, dtype=np.float32) / 2)

        self.places = (cell_centres(CELLS) * self.size + self.centre).astype(np.float32)
        places = self.places.reshape(-1, 2)
        self._knots = resized(self.places, CELLS // 2).reshape(-1, 2)
        weights = np.sqrt(resized(self.band, CELLS // 2).reshape(-1, 1) + 0.003, dtype=float)
        values, vectors = np.linalg.eigh(self._covariance(self._knots) * weights * weights.T)
        self._mixture = weights * vectors[:, -MODES:] / np.sqrt(values[-MODES:])
        self.modes = self._modes_at(places).astype(np.float32)
        self.knot_modes = self._modes_at(self._knots).astype(np.float32)
        terms = np.column_stack([(places - self.centre) / self.radius, np.ones(len(places))])
        weighted = terms.T * self.band.ravel()
        self._affine = np.linalg.solve(weighted @ terms, weighted @ self.modes)
        weighted = self.modes.T * self.band.ravel()
        self._level = np.linalg.solve(weighted @ self.modes.astype(float), weighted.sum(axis=1))
        self.rest = np.zeros(2 * MODES)
        # The mean square, near the outlines, of what a pose does besides moving as a whole.
        bends = self.modes - terms @ self._affine
        self.bending = np.kron(np.eye(2), bends.T * self.band.ravel() @ bends / self.band.sum())
        self.stretching = np.kron(np.eye(2), self._affine[:2].T @ self._affine[:2])

    def _modes_at(self, points: np.ndarray) -> np.ndarray:
        return self._covariance(points) @ self._mixture

    def displacement(self, pose: np.ndarray) -> np.ndarray:
        """(cells, cells, 2), in pixels."""
        weights = (pose.reshape(2, -1).T * self.radius).astype(np.float32)
        return (self.modes @ weights).reshape(CELLS, CELLS, 2)

    def shift_of(self, pose: np.ndarray) -> np.ndarray:
        return pose.reshape(2, -1) @ self._affine[2]

    def shifted(self, shift: np.ndarray) -> np.ndarray:
        """The pose of a shift alone."""
        return np.outer(shift, self._level).ravel()

    def strain(self, pose: np.ndarray) -> np.ndarray:
        """The 2×2 matrix that takes a step on the mesh to a step in the frame, on average."""
        return np.eye(2) + pose.reshape(2, -1) @ self._affine[:2].T

    def bounds(self, pose: np.ndarray, margin: float = 0) -> Window:
        """Of the mesh in a frame, with a margin in its own sizes."""
        points = (self.places + self.displacement(pose)).reshape(-1, 2).T.copy()
        reach = self.size * (margin + 1 / CELLS)
        return Window((points.min(axis=1) - reach)[::-1], (points.max(axis=1) + reach + 1)[::-1])

    def unfolded(self, pose: np.ndarray) -> np.ndarray:
        """``pose``, relaxed until no tissue near an outline is crushed or folded over."""
        shift = self.shifted(self.shift_of(pose))
        for _ in range(30):
            moved = (self.places + self.displacement(pose)).view(np.complex64)[..., 0]
            down, across = moved[1:, 1:] - moved[:-1, 1:], moved[1:, 1:] - moved[1:, :-1]
            areas = (across.conj() * down).imag[self.band[1:, 1:] > 0.5]
            if (areas > _LEAST_JACOBIAN * self.size.prod() / CELLS**2).all():
                break
            pose = shift + 0.9 * (pose - shift)
        return pose

    def sources(self, pose: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """(*shape, 2): where in the key frame the cells of a frame's window came from."""
        corner, scale = window.low[::-1] - 0.5, CELLS / self.size
        targets = ((cell_centres(CELLS) + 0.5) * window.size[::-1] + corner - self.centre) * scale
        targets = targets.astype(np.float32)  # in cells, from the mesh's middle
        moves = self.displacement(pose) * scale.astype(np.float32)
        units = self.radius * scale
        back = np.linalg.inv(self.strain(pose)) * units[:, np.newaxis] / units
        found = cv2.transform(
            targets, np.column_stack([back, -back @ (self.shift_of(pose) * units)])
        )
        for _ in range(8):
            gaps = targets - found - sampled(moves, found + (CELLS - 1) / 2)
            found += cv2.transform(gaps, 0.7 * back)
        steps = cv2.resize(cv2.transform(found - targets, np.diag(1 / scale)), shape[::-1])
        for axis, length in enumerate(shape[::-1]):
            places = corner[axis] + (np.arange(length) + 0.5) * window.size[1 - axis] / length
            steps[..., axis] += np.expand_dims(places, axis)
        return steps

    def _covariance(self, points: np.ndarray) -> np.ndarray:
        """Of the displacements at ``points`` and at the knots."""
        one, other = ((each - self.centre) / self.radius for each in (points, self._knots))
        products = one @ other.T
        squares = np.square(one).sum(1)[:, np.newaxis] + np.square(other).sum(1) - 2 * products
        bends = np.exp(-squares / (8 * _WAVE**2)) + 0.3 * np.exp(-squares / (2 * _WAVE**2))
        return 1 + _STRETCH**2 * products + _BEND**2 * bends


def resized(values: np.ndarray, cells: int) -> np.ndarray:
    """Square ``values`` on more cells, or averaged on fewer."""
    while len(values) >= 2 * cells:  # halving is OpenCV's quick case
        values = cv2.resize(values, (len(values) // 2,) * 2, interpolation=cv2.INTER_AREA)
    return values if len(values) == cells else cv2.resize(values, (cells, cells))


def sampled(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """``values`` at (rows, columns, 2) points, held beyond their edges."""
    points = points.astype(np.float32, copy=False)
    return cv2.remap(values, points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


@cache
def cell_centres(cells: int) -> np.ndarray:
    """(cells, cells, 2): of the cells of a square from −½ to ½."""
    return (np.dstack([*np.indices((cells, cells))[::-1]]) + 0.5) / cells - 0.5
