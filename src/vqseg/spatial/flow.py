"""Dense optical flow on a sheet, by Lucas and Kanade's method on bands of detail.

Two views of the same tissue give evidence about the sheet's pose. Each place counts by how well
the views agree there, so blood, a passing valve and new speckle count for little.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.prepare.window import Window
from vqseg.spatial.sheet import CELLS, MODES, Sheet, resized

FINEST = 4 * CELLS

_GRAIN, _SURROUND = 0.6, 2.5  # cells: a band is what lies between these two blurs
_NEARBY = 2.5  # cells over which contrast and agreement are judged
_FAINT = 0.03  # of the key frame's contrast
_BEST = 0.1  # bounds the weight of views that agree perfectly


@dataclass(frozen=True)
class Evidence:
    """About a change of pose: ``precision @ change = pull`` at its likeliest."""

    precision: np.ndarray
    pull: np.ndarray

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.precision + other.precision, self.pull + other.pull)

    def __mul__(self, weight: float) -> "Evidence":
        return Evidence(weight * self.precision, weight * self.pull)

    def change(self) -> np.ndarray:
        return np.linalg.solve(self.precision, self.pull)

    def after(self, change: np.ndarray) -> "Evidence":
        """What remains once the pose has changed."""
        return Evidence(self.precision, self.pull - self.precision @ change)

    def in_frame(self, sheet: Sheet, pose: np.ndarray) -> "Evidence":
        """Evidence about steps along the sheet, as evidence about steps in the frame."""
        back = np.linalg.inv(sheet.strain(pose)).T

        def turned(values: np.ndarray) -> np.ndarray:
            return (back @ values.reshape(2, -1)).reshape(values.shape)

        return Evidence(turned(turned(self.precision).T), turned(self.pull))


class Patch:
    """The part of a frame around a sheet. Only the ``field`` is seen, so its edge has no pull."""

    def __init__(self, sheet: Sheet, grey: np.ndarray, field: np.ndarray, bounds: Window) -> None:
        start = bounds.low.clip(0, np.subtract(grey.shape, 1)).astype(int)
        stop = bounds.high.clip(start + 1, grey.shape).astype(int)
        factor = np.clip(sheet.window.size / FINEST + 0.3, 1, stop - start).astype(int)
        start -= start % factor  # the same pixels are averaged in every frame
        stop -= (stop - start) % factor
        box = tuple(map(slice, start, stop))
        parts = [each[box].astype(np.float32, order="C") for each in (grey, field)]
        if factor.max() > 1:
            size = ((stop - start) // factor)[::-1]
            parts = [cv2.resize(part, size, interpolation=cv2.INTER_AREA) for part in parts]
        self._values = cv2.merge([parts[0] * parts[1], parts[1]])
        self._sheet, self._start, self._factor = sheet, start[::-1], factor[::-1]

    def view(self, pose: np.ndarray, cells: int = FINEST) -> np.ndarray:
        """(cells, cells, 2) on the sheet: grey × how much is seen, and how much is seen."""
        points = self._sheet.places + self._sheet.displacement(pose)
        return self.at(points, cells)

    def at(self, points: np.ndarray, cells: int) -> np.ndarray:
        """The same on a grid of points in the frame, which is refined to ``cells``."""
        points = ((points - self._start + 0.5) / self._factor - 0.5).astype(np.float32)
        return cv2.remap(self._values, resized(points, cells), None, cv2.INTER_LINEAR)


@dataclass(frozen=True, eq=False)
class Band:
    """A view's detail at one scale, with the same contrast everywhere; and where it is seen."""

    detail: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, view: np.ndarray, cells: int, contrast: float) -> "Band":
        view = resized(view, cells)
        grey, seen = cv2.split(blurred(view, _GRAIN))
        inner = ((seen - 0.7) / 0.3).clip(0)
        detail = (grey / (seen + 1e-9) - level_of(view, _SURROUND)) * (inner / contrast)
        power = _smoothed(detail * detail, 1.5 * _NEARBY)
        return cls(detail / np.sqrt(power + _FAINT**2), inner)


def flow(sheet: Sheet, before: Band, now: Band) -> tuple[Evidence, float]:
    """How the sheet must move for ``now`` to match ``before``; and how well they agree, up to 1."""
    fine = len(now.detail)
    cells = min(fine, CELLS)
    seen = before.seen * now.seen
    total, gap = before.detail + now.detail, before.detail - now.detail
    across, down = (slope * seen for slope in slopes(total, 0.5))
    xx, xy, yy, xt, yt, gaps, totals = (
        resized(one * other, cells)
        for one, other in (
            (across, across), (across, down), (down, down), (across, gap), (down, gap),
            (gap, gap * seen), (total, total * seen),
        )
    )  # fmt: skip
    gaps, totals = (blurred(each, max(_NEARBY * cells / fine, 1)) for each in (gaps, totals))
    agreement = ((totals - gaps) / (totals + gaps + 0.1)).clip(0)
    band = resized(sheet.band, cells)
    weights = band * agreement / (1 + _BEST - agreement**2) * (fine / cells) ** 2
    evidence = evidence_of(sheet, [weights * each for each in (xx, xy, yy, xt, yt)], fine)
    band = band * resized(seen, cells)
    return evidence, float((agreement * band).sum() / (band.sum() + 1e-6))


def evidence_of(sheet: Sheet, products: list[np.ndarray], cells: int) -> Evidence:
    """From the products xx, xy, yy, xt and yt of the changes across, down and in time.

    The changes across and down are from one of ``cells`` to the next.
    """
    modes = sheet.modes_on(len(products[0]))
    x, y = sheet.radius * cells / sheet.size
    xx, xy, yy = (modes.T @ (modes * each.reshape(-1, 1)) for each in products[:3])
    precision = np.empty((2, MODES, 2, MODES))
    precision[0, :, 0], precision[1, :, 1] = x * x * xx, y * y * yy
    precision[0, :, 1] = precision[1, :, 0] = x * y * xy
    pull = np.concatenate([x * (products[3].ravel() @ modes), y * (products[4].ravel() @ modes)])
    return Evidence(precision.reshape(2 * MODES, -1), pull)


def level_of(view: np.ndarray, sigma: float) -> np.ndarray:
    """The mean grey around each cell, of what is seen."""
    grey, seen = cv2.split(_smoothed(view, sigma))
    return grey / (seen + 1e-9)


def slopes(values: np.ndarray, scale: float = 1) -> list[np.ndarray]:
    return [cv2.Sobel(values, -1, x, 1 - x, ksize=1, scale=scale / 2) for x in (1, 0)]


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(2.2 * sigma) + 1
    return cv2.GaussianBlur(values, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blurred, and quickly where there are many cells."""
    if len(values) <= CELLS:
        return blurred(values, sigma)
    return resized(blurred(resized(values, len(values) // 2), 0.47 * sigma), len(values))
