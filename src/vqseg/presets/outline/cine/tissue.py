"""Register tissue by its fine texture, and learn how far a border outruns it.

References
----------
Lucas and Kanade, "An iterative image registration technique with an application to stereo
vision", IJCAI 1981.
"""

import cv2
import numpy as np

from vqseg.imaging.filters import block_means, gaussian
from vqseg.presets.outline.cine.matching import CELLS, grid_points, interpolate

_INNER_BLUR, _OUTER_BLUR, _APERTURE = 0.4, 1.2, 2.7  # cells
_MODES = 28  # of a mesh's motion, along each axis
_RADIUS = 20  # cells, of a usual object in its view
_LEAST_CORRELATION = 0.5  # bounds a step where two textures hardly agree
_NOISE_FLOOR = 0.1  # bounds the weight of textures that agree perfectly

_FORGETTING = 0.35  # a frame's share in the running means; slower changes are not learnt from
_RIDGE = 0.0003  # a sum of squared strains, up to which little is learnt


class Texture:
    """A view's fine detail, with equal contrast everywhere, so that shadows do not count.

    It fades out at the edge of the ``seen`` field, which stands still while the tissue moves.
    """

    def __init__(self, view: np.ndarray, pose: np.ndarray, seen: np.ndarray) -> None:
        detail = gaussian(view, _INNER_BLUR) - gaussian(view, _OUTER_BLUR)
        detail *= (5 * gaussian(seen, 2) - 4).clip(0)
        self._detail = detail / np.sqrt(gaussian(detail * detail, _APERTURE) + 1e-3)
        self.pose = pose

    def on_mesh(self, knots: np.ndarray) -> np.ndarray:
        """Resample the detail to (cells, cells) points that move with a mesh."""
        cells = cv2.transform(knots, cv2.invertAffineTransform(self.pose))
        return interpolate(self._detail, cv2.resize(cells, (CELLS, CELLS)))


class Registration:
    """Moves a mesh smoothly, by the leading modes of a Gaussian process.

    ``weights`` say how near each knot is to an outline.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self._nearness = np.sqrt(weights / weights.max())
        points = (grid_points(len(weights)).reshape(-1, 2) - (CELLS - 1) / 2) / _RADIUS
        squares = np.square(points[:, np.newaxis] - points).sum(axis=-1)
        bends = 0.64 * np.exp(-squares / 2.4) + 0.2 * np.exp(-squares / 0.6)
        covariance = 1 + 0.36 * points @ points.T + bends
        scales = np.hypot(self._nearness, 0.05, dtype=float).reshape(-1, 1)
        values, vectors = np.linalg.eigh(covariance * scales * scales.T)
        self._modes = covariance @ (scales * vectors[:, -_MODES:] / np.sqrt(values[-_MODES:]))

    def step(
        self, fixed: np.ndarray, texture: Texture, knots: np.ndarray, damping: float
    ) -> np.ndarray:
        """Step by Lucas and Kanade's method, to make ``texture`` on the mesh like ``fixed``.

        Each place counts by how well the two correlate, so blood and new tissue count for little.
        """

        def at_knots(values: np.ndarray) -> np.ndarray:
            return block_means(values, CELLS // len(knots))

        moving = texture.on_mesh(knots)
        total, gap = fixed + moving, fixed - moving
        totals, gaps = (gaussian(at_knots(each * each), 0.7) for each in (total, gap))
        correlation = np.maximum((totals - gaps) / (totals + gaps + 0.1), 0)
        weights = self._nearness * correlation / (1 + _NOISE_FLOOR - correlation**2)
        # Only the gradients that both textures share are real; the rest would shorten the step.
        shared = weights * np.maximum(correlation, _LEAST_CORRELATION)
        x, y = (cv2.Sobel(total, -1, axis, 1 - axis, ksize=1, scale=0.25) for axis in (1, 0))
        xx, xy, yy = (
            self._modes.T * (shared * at_knots(product)).ravel() @ self._modes
            for product in (x * x, x * y, y * y)
        )
        pulls = [(weights * at_knots(slope * gap)).ravel() @ self._modes for slope in (x, y)]
        precision = np.block([[xx, xy], [xy, yy]]) + damping * np.eye(2 * _MODES)
        amounts = np.linalg.solve(precision, np.concatenate(pulls)).reshape(2, _MODES)
        motion = self._modes @ amounts.T @ texture.pose[:, :2].T
        return knots + motion.reshape(knots.shape).astype(np.float32)


class Slip:
    """Learns how far a border outruns its tissue, by regressing one's strain on the other's.

    A wall thickens in step with its strain, beat after beat. An error that comes from a shadow or
    from a change of slice does not, and so it averages out.
    """

    def __init__(self) -> None:
        self._means, self._products = np.zeros(2), np.array([_RIDGE, 0])

    @property
    def ratio(self) -> float:
        """The border's further strain as a share of the tissue's; at least 0."""
        return max(float(self._products[1] / self._products[0]), 0)

    def learn(self, tissue_strain: float, border_strain: float) -> None:
        changes = np.array([tissue_strain, border_strain - tissue_strain]) - self._means
        self._means += _FORGETTING * changes
        self._products += changes[0] * changes
