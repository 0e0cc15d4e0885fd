"""Dense optical flow on a mesh, by Lucas and Kanade's method on bands of detail.

Two views of the same tissue measure the mesh's pose. Each place counts by how well
the views agree there, so blood, a passing valve and new speckle count for little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.presets.outline.cine.mesh import CELLS, MODES, Mesh, resized

FINEST = 4 * CELLS

_INNER_BLUR, _OUTER_BLUR = 0.6, 2.0  # cells: a band is what lies between these two blurs
_APERTURE = 1.8  # cells over which contrast and correlation are judged
_LEAST_CORRELATION = 0.5  # of the gradients, which bounds a step
_NOISE_FLOOR = 0.1  # bounds the weight of views that agree perfectly


@dataclass(frozen=True)
class Measurement:
    """Of a change of pose, as normal equations: ``precision @ change = information``."""

    precision: np.ndarray
    information: np.ndarray

    def __add__(self, other: "Measurement") -> "Measurement":
        return Measurement(self.precision + other.precision, self.information + other.information)

    def __mul__(self, weight: float) -> "Measurement":
        return Measurement(weight * self.precision, weight * self.information)

    def solve(self) -> np.ndarray:
        return cv2.solve(self.precision, self.information[:, None], flags=cv2.DECOMP_CHOLESKY)[
            1
        ].ravel()

    def after(self, change: np.ndarray) -> "Measurement":
        """What remains once the pose has changed."""
        return Measurement(self.precision, self.information - self.precision @ change)


class Patch:
    """The part of a frame around a mesh. Only the ``field`` is seen, so its edge has no pull."""

    def __init__(
        self, mesh: Mesh, grey: np.ndarray, field: np.ndarray, pose: np.ndarray, margin: float = 0
    ) -> None:
        bounds = mesh.bounds(pose, margin)
        start = bounds.low.clip(0, np.subtract(grey.shape, 1)).astype(int)
        stop = bounds.high.clip(start + 1, grey.shape).astype(int)
        factor = np.clip(mesh.window.size / FINEST + 0.3, 1, stop - start).astype(int)
        start -= start % factor  # the same pixels are averaged in every frame
        stop -= (stop - start) % factor
        box = tuple(map(slice, start, stop))
        parts: list[np.ndarray] = [
            each[box].astype(np.float32, order="C") for each in (grey, field)
        ]
        if factor.max() > 1:
            size = ((stop - start) // factor)[::-1]
            parts = [cv2.resize(part, size, interpolation=cv2.INTER_AREA) for part in parts]
        self._values = cv2.merge([parts[0] * parts[1], parts[1]])
        self._mesh, scale = mesh, 1 / factor[::-1]
        self._from_frame = np.column_stack([np.diag(scale), (0.5 - start[::-1]) * scale - 0.5])

    def warped(self, pose: np.ndarray, cells: int) -> np.ndarray:
        """(cells, cells, 2) on the mesh: grey × how much is seen, and how much is seen."""
        points = self._mesh.places + self._mesh.displacement(pose)
        return self.at(points, cells)

    def at(self, points: np.ndarray, cells: int) -> np.ndarray:
        """The same on a grid of points in the frame, which is refined to ``cells``."""
        points = cv2.transform(points.astype(np.float32, copy=False), self._from_frame)
        return cv2.remap(self._values, resized(points, cells), None, cv2.INTER_LINEAR)


class View:
    """A frame as the mesh sees it from a ``pose``. Contrast is judged by the ``key`` frame."""

    def __init__(self, patch: Patch, pose: np.ndarray, key: "View | None" = None) -> None:
        self.pose = pose
        self._sizes = {FINEST: patch.warped(pose, FINEST)}
        self._bands: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.contrast: float = key.contrast if key else _deviation(self.on(FINEST))

    def on(self, cells: int) -> np.ndarray:
        """(cells, cells, 2): grey × how much is seen, and how much is seen."""
        if cells not in self._sizes:
            self._sizes[cells] = resized(self.on(2 * cells), cells)
        return self._sizes[cells]

    def band(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """The detail at one scale, with the same contrast everywhere; and where it is seen."""
        if cells not in self._bands:
            grey, seen = cv2.split(blurred(self.on(cells), _INNER_BLUR))
            inner = np.maximum(seen - 0.7, 0) / 0.3
            detail = (grey / (seen + 1e-9) - local_mean(self.on(cells), _OUTER_BLUR)) * inner
            detail /= self.contrast
            power = _smoothed(detail * detail, 1.5 * _APERTURE)
            self._bands[cells] = detail / np.sqrt(power + 1e-3), inner
        return self._bands[cells]


def flow(mesh: Mesh, before: View, now: View, scales: Sequence[int]) -> tuple[Measurement, float]:
    """How the pose of ``now`` must change to match ``before``, by the bands of ``scales`` cells.

    Also how well the two agree, from 0 to 1, in the bands but the coarsest of several.
    """
    bands = [_compared(mesh, before.band(cells), now.band(cells)) for cells in scales]
    correlation = np.mean([correlation for _, correlation in bands[1:] or bands])
    products = np.sum([each for each, _ in bands], axis=0)
    return normal_equations(mesh, now.pose, products), float(correlation)


def _compared(
    mesh: Mesh, before: tuple[np.ndarray, np.ndarray], now: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, float]:
    """Two bands' weighted products, as ``normal_equations`` takes them; and their correlation."""
    seen, total, gap = before[1] * now[1], before[0] + now[0], before[0] - now[0]
    scale = len(seen) / CELLS
    across, down = (slope * seen for slope in gradients(total, scale / 2))
    pairs = (across, across), (across, down), (down, down), (across, gap), (down, gap)
    products = np.array([resized(one * other, CELLS) for one, other in pairs])
    gaps, totals = (
        blurred(resized(each * each * seen, CELLS), max(_APERTURE / scale, 1))
        for each in (gap, total)
    )
    correlation = np.maximum((totals - gaps) / (totals + gaps + 0.1), 0)
    products *= mesh.band * correlation * scale**2 / (1 + _NOISE_FLOOR - correlation**2)
    # Only the gradients that both views share are real; the rest would shorten every step.
    products[:3] *= np.maximum(correlation, _LEAST_CORRELATION)
    weights = mesh.band * resized(seen, CELLS)
    return products, float(np.vdot(correlation, weights) / (weights.sum() + 1e-6))


def normal_equations(mesh: Mesh, pose: np.ndarray, products: np.ndarray) -> Measurement:
    """From the products xx, xy, yy, xt and yt of the changes across, down and in time.

    They are (5, cells, cells), and the changes across and down are from one cell to the next.
    """
    (a, b), (c, d) = cv2.invert(mesh.strain(pose))[1].T * (mesh.radius * CELLS / mesh.size)
    into_frame = [
        [a * a, 2 * a * b, b * b, 0, 0],
        [a * c, a * d + b * c, b * d, 0, 0],
        [c * c, 2 * c * d, d * d, 0, 0],
        [0, 0, 0, a, b],
        [0, 0, 0, c, d],
    ]
    products = np.array(into_frame, np.float32) @ products.reshape(5, -1)
    # Sums over 2×2 cells are as good for the precision, at a quarter of the work.
    halves = products[:3].reshape(3 * CELLS, CELLS)
    halves = 4 * cv2.resize(halves, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    xx, xy, yy = (mesh.knot_modes.T * halves.reshape(3, 1, -1)) @ mesh.knot_modes
    precision = np.empty((2, MODES, 2, MODES))
    precision[0, :, 0], precision[0, :, 1], precision[1, :, 0], precision[1, :, 1] = xx, xy, xy, yy
    information = (products[3:] @ mesh.modes).astype(float)
    return Measurement(precision.reshape(2 * MODES, -1), information.ravel())


def local_mean(view: np.ndarray, sigma: float) -> np.ndarray:
    """The mean grey around each cell, of what is seen."""
    grey, seen = cv2.split(_smoothed(view, sigma))
    return grey / (seen + 1e-9)


def gradients(values: np.ndarray, scale: float = 1) -> list[np.ndarray]:
    return [cv2.Sobel(values, -1, x, 1 - x, ksize=1, scale=scale / 2) for x in (1, 0)]


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(2.2 * sigma) + 1
    return cv2.GaussianBlur(values, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blurred, and quickly where there are many cells."""
    if len(values) <= CELLS:
        return blurred(values, sigma)
    return resized(blurred(resized(values, len(values) // 2), 0.47 * sigma), len(values))


def _deviation(view: np.ndarray) -> float:
    seen = view[view[..., 1] > 0.99, 0]
    return (float(seen.std(dtype=float)) if len(seen) else 0) or 1.0
