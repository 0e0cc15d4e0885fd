"""Where the prompted network sees an object's border, against where it saw it in the key frame."""

from dataclasses import replace

import cv2
import numpy as np

from vqseg.prepare.prompts import Prompts, estimate_of
from vqseg.prepare.window import CELLS
from vqseg.presets.ultrasound.outliner import Outliner
from vqseg.spatial.flow import Evidence, Patch, blurred, slopes
from vqseg.spatial.sheet import Sheet, sampled

SIDE = 2 * CELLS  # of the view that the network is shown

_RAYS = 48
_ALONG = np.linspace(-0.4, 0.4, 17)  # a ray, outwards, in radii
_BEST = 0.03  # radii: the network is never taken to be surer than this


class Border:
    """Of one ``region`` on a sheet's view. The network sees each frame bent back onto the sheet.

    Its guide is thus always the key frame's outline, and its own way of drawing cancels.
    """

    def __init__(self, outliner: Outliner, sheet: Sheet, region: np.ndarray, key: Patch) -> None:
        spacing = outliner.spacing * sheet.window.size / SIDE
        self._outliner = replace(outliner, spacing=spacing)
        self._guide = estimate_of(region, spacing)
        outlines = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        outline = max(outlines[0], key=len)[:, 0]
        points = outline[np.linspace(0, len(outline), _RAYS, endpoint=False).astype(int)]
        radius = sheet.radius * SIDE / sheet.size  # in the view's cells
        inwards = np.dstack(slopes(blurred(region.astype(np.float32), 3)))
        normals = -sampled(inwards, points[np.newaxis])[0] * radius
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
        self._rays = points[:, np.newaxis] + _ALONG[:, np.newaxis] * (normals * radius)[:, None]
        modes = sheet.modes_at(((points + 0.5) / SIDE - 0.5) * sheet.size + sheet.centre)
        self._sheet, self._modes, self._normals = sheet, modes, normals
        self._key_reach, doubt = self._measure(key, sheet.rest)
        drawn = sampled(region.astype(np.float32), self._rays).sum(axis=1) * np.diff(_ALONG)[0]
        self._key_variance = doubt**2 + (self._key_reach - drawn) ** 2 + _BEST**2

    def evidence(self, patch: Patch, pose: np.ndarray) -> Evidence:
        reach, doubt = self._measure(patch, pose)
        gap = reach - self._key_reach
        normals = self._normals @ np.linalg.inv(self._sheet.strain(pose))
        effects = np.hstack([self._modes * normals[:, :1], self._modes * normals[:, 1:]])
        weighted = effects.T / (self._key_variance + doubt**2 + (gap / 3) ** 2)
        return Evidence(weighted @ effects, weighted @ gap)

    def _measure(self, patch: Patch, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much of each ray lies in the object, and the doubt about that."""
        window = self._guide.window
        outliner = replace(self._outliner, grey=patch.on_sheet(pose, SIDE)[..., 0])
        chances = 1 - outliner.predict(window, Prompts(guide=self._guide))[0]
        rays = window.cells_of(self._rays[..., ::-1], len(chances))[..., ::-1] - 0.5
        chances, step = sampled(chances, rays), np.diff(_ALONG)[0]
        return step * chances.sum(axis=1), step * (chances * (1 - chances)).sum(axis=1)
