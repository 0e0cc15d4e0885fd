"""The echo level on both sides of a key frame's outlines, which holds where speckle does not."""

import cv2
import numpy as np

from vqseg.spatial.flow import FINEST, Evidence, Patch, blurred, evidence_of, level_of, slopes
from vqseg.spatial.sheet import CELLS, Sheet, middles, resized

_SHARP, _BROAD = 1.0, 4.0  # cells: the blur of a view, and of the level within a region
_STEP = 5  # cells that an object may move from one frame to the next


class EchoLevel:
    """From the key frame's ``view``, and each region's share of each of the sheet's cells."""

    def __init__(self, sheet: Sheet, view: np.ndarray, regions: list[np.ndarray]) -> None:
        self._sheet, self._weights = sheet, sheet.band / sheet.band.sum()
        view = resized(view, CELLS)
        levels = [share * level_of(view * share[..., np.newaxis], _BROAD) for share in regions]
        self._template = blurred(np.sum(levels, axis=0), _SHARP)
        self._slopes = slopes(self._template)
        self._picture = level_of(view, _SHARP)
        self._step = self._centred(self._template - blurred(self._template, _BROAD), self._weights)
        self._key = self._step_in(view)
        self.clarity = self._key[1]

    def evidence(self, view: np.ndarray) -> Evidence:
        view = resized(view, CELLS)
        weights = self._weights * view[..., 1] + 1e-12
        gap = self._centred(self._template - level_of(view, _SHARP), weights)
        noise = (gap * gap * weights).sum() / weights.sum() + 1e-3 * self._template.var() + 1e-30
        across, down = self._slopes
        x, y = (slope * self._sheet.band * view[..., 1] / noise for slope in self._slopes)
        return evidence_of(self._sheet, [x * across, x * down, y * down, x * gap, y * gap], CELLS)

    def nearest_shift(self, view: np.ndarray) -> np.ndarray:
        """The short step along the sheet after which a view shows the objects best."""
        level = level_of(resized(view, CELLS), _SHARP)
        kernel = self._centred(self._template, self._weights) * self._weights
        near = slice(CELLS // 2 - _STEP, CELLS // 2 + _STEP + 1)
        scores = cv2.filter2D(level, -1, kernel, borderType=cv2.BORDER_REFLECT)[near, near]
        return self._in_radii(np.subtract(cv2.minMaxLoc(scores)[3], _STEP))

    def farthest_shift(self, patch: Patch, shift: np.ndarray) -> np.ndarray:
        """The shift, within the sheet's own size of ``shift``, that looks most like the key frame."""
        sheet, rim = self._sheet, CELLS // 8
        points = 2.5 * middles(FINEST) * sheet.size + sheet.centre + shift * sheet.radius
        level = level_of(resized(patch.at(points, 5 * CELLS), 5 * CELLS // 2), _SHARP)
        scores = cv2.matchTemplate(level, self._picture[rim:-rim, rim:-rim], cv2.TM_CCOEFF_NORMED)
        return shift + self._in_radii(np.subtract(cv2.minMaxLoc(scores)[3], len(scores) // 2))

    def presence(self, view: np.ndarray) -> float:
        """How much of the key frame's step across the outlines is left, in height and clarity."""
        shares = np.divide(self._step_in(resized(view, CELLS)), np.add(self._key, 1e-30))
        return float(shares.clip(0, 1).mean())

    def _step_in(self, view: np.ndarray) -> tuple[float, float]:
        weights = self._weights * view[..., 1] + 1e-12
        detail = self._centred(level_of(view, _SHARP) - level_of(view, _BROAD), weights)
        both, own, other = (
            float((one * weights * two).sum(dtype=float))
            for one, two in ((detail, self._step), (detail, detail), (self._step, self._step))
        )
        return both / (other + 1e-60), both / (np.sqrt(own * other) + 1e-60)

    def _in_radii(self, cells: np.ndarray) -> np.ndarray:
        return cells * self._sheet.size / CELLS / self._sheet.radius

    @staticmethod
    def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return values - (values * weights).sum() / weights.sum()
