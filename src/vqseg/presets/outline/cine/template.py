"""The echo level on both sides of a key frame's outlines, which holds where speckle does not."""

import cv2
import numpy as np

from vqseg.presets.outline.cine.flow import (
    Measurement,
    Patch,
    View,
    blurred,
    gradients,
    local_mean,
    normal_equations,
)
from vqseg.presets.outline.cine.mesh import CELLS, Mesh, cell_centres, resized

# In cells: the blur of a view, of what lies on one side of an outline, and of a region's level.
_SHARP, _BROAD, _REGION = 1.0, 4.0, 9.0
_MOST_AVERAGED = 10  # frames
_SPECKLE_CONTRAST = 0.3  # standard deviations by which regions of the same tissue may differ
_STEP = 6  # cells that an object may move from one frame to the next


class LevelTemplate:
    """From the ``key`` frame, and each region's share of each of the mesh's cells.

    Attributes
    ----------
    step_correlation
        How much of the key frame's pattern is the step across its outlines, up to 1.
    """

    def __init__(self, mesh: Mesh, key: View, regions: list[np.ndarray]) -> None:
        self._mesh, self._contrast = mesh, key.contrast
        self._regions, self._mean, self._count = regions, key.on(CELLS), 1
        self._bands = np.array(regions) * mesh.band
        self._template = self._levels(self._mean, _REGION)
        self._picture = self._level(self._mean)
        local = self._levels(self._mean, _BROAD)
        self._step = _centred(local - blurred(local, _BROAD), mesh.band)
        self._key_step = self._step_in(key)
        self.step_correlation = self._key_step[1]
        self._key_contrasts = self._contrasts_in(key)
        self._key_surroundings = self._surroundings_in(key)

    def learn(self, view: View) -> None:
        """Average the levels with those of a later frame, as one frame's speckle blurs them."""
        self._count = min(self._count + 1, _MOST_AVERAGED)
        self._mean = self._mean + (view.on(CELLS) - self._mean) / self._count
        self._template = self._levels(self._mean, _REGION)

    def measure(self, view: View) -> Measurement:
        weights = self._weights(view)
        gap = _centred(self._template - self._level(view.on(CELLS)), weights)
        noise = np.vdot(gap * gap, weights) / weights.sum() + 1e-3
        across, down = gradients(self._template)
        x, y = (slope * weights / noise for slope in (across, down))
        products = np.array([x * across, x * down, y * down, x * gap, y * gap])
        return normal_equations(self._mesh, view.pose, products)

    def local_search(self, view: View) -> np.ndarray:
        """The short shift from a view's pose after which it shows the objects best."""
        kernel = _centred(self._template, self._mesh.band) * self._mesh.band
        level = np.pad(self._level(view.on(CELLS)), _STEP, "symmetric")
        scores = cv2.matchTemplate(level, kernel, cv2.TM_CCORR)
        return self._mesh.strain(view.pose) @ self._best_shift(scores)

    def search(self, patch: Patch, shift: np.ndarray) -> np.ndarray:
        """The shift, within about the mesh's size of ``shift``, that looks most like the key."""
        mesh, rim = self._mesh, CELLS // 8
        points = 2.5 * cell_centres(5 * CELLS) * mesh.size + mesh.centre + shift * mesh.radius
        level = self._level(resized(patch.at(points, 5 * CELLS), 5 * CELLS // 2))
        scores = cv2.matchTemplate(level, self._picture[rim:-rim, rim:-rim], cv2.TM_CCOEFF_NORMED)
        return shift + self._best_shift(scores)

    def presence(self, view: View) -> float:
        """How much of the key frame's step across the outlines is left, in height and shape."""
        pairs = zip(self._step_in(view), self._key_step, strict=True)
        return sum(min(max(now, 0) / key, 1) if key > 0 else 0 for now, key in pairs) / 2

    def contrast(self, view: View) -> float:
        """How much of the key frame's contrast between the regions is left, up to 1.

        Speckle disturbs it less than ``presence``, and shading more.
        """
        key = self._key_contrasts
        return float(
            np.clip(self._contrasts_in(view) @ key / (key @ key + _SPECKLE_CONTRAST**2), 0, 1)
        )

    def has_same_surroundings(self, view: View) -> bool:
        """Whether the level around the objects has changed by far less than their contrast."""
        weights = self._bands[0] * view.on(CELLS)[..., 1] + 1e-9
        change = self._surroundings_in(view) - self._key_surroundings
        return bool(np.average(change**2, weights=weights) < (self._key_contrasts**2).max() / 16)

    def _surroundings_in(self, view: View) -> np.ndarray:
        return self._level(view.on(CELLS) * self._regions[0][..., None], _BROAD)

    def _contrasts_in(self, view: View) -> np.ndarray:
        """Each object's mean level near the outlines, less that of what is around them."""
        grey, seen = np.tensordot(self._bands, view.on(CELLS)).T
        means = grey / (seen + 1e-9) / self._contrast
        return means[1:] - means[0]

    def _step_in(self, view: View) -> tuple[float, float]:
        weights, values = self._weights(view), view.on(CELLS)
        detail = _centred(self._level(values) - self._level(values, _BROAD), weights)
        both, own, other = (
            float(np.vdot(one * weights, two))
            for one, two in ((detail, self._step), (detail, detail), (self._step, self._step))
        )
        return both / (other + 1e-9), both / ((own * other) ** 0.5 + 1e-9)

    def _levels(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """Smoothed within each region, and hardly across the outlines."""
        levels = [share * self._level(values * share[..., None], sigma) for share in self._regions]
        return blurred(np.sum(levels, axis=0), _SHARP)

    def _level(self, values: np.ndarray, sigma: float = _SHARP) -> np.ndarray:
        return local_mean(values, sigma) / self._contrast

    def _weights(self, view: View) -> np.ndarray:
        return self._mesh.band * view.on(CELLS)[..., 1] + 1e-9

    def _best_shift(self, scores: np.ndarray) -> np.ndarray:
        cells = np.subtract(cv2.minMaxLoc(scores)[3], len(scores) // 2)
        return cells * self._mesh.size / CELLS / self._mesh.radius


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - np.vdot(values, weights) / (weights.sum() + 1e-9)
