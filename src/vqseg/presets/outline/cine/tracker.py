"""Follow objects away from their key frame, on a mesh.

Optical flow from the frame before says where to look, and steadies the shape. But flow follows a
wall's bulk, which moves less than its border, and its errors add up. So a network matches every
frame to the key frame itself, and that match sets the size and keeps the shape from drifting.

References
----------
Kroeger, Timofte, Dai and Van Gool, "Fast optical flow using dense inverse search", ECCV 2016.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from vqseg.imaging.filters import block_means, gaussian
from vqseg.imaging.morphology import fill_holes
from vqseg.presets.outline.cine import matching
from vqseg.presets.outline.cine.matching import (
    CELLS,
    STEPS,
    KeyView,
    correlate,
    grid_points,
    sample_view,
)

KNOTS = 16  # along each side of the mesh

_MOST_PASSES = 4  # of the network, in a frame
_CONVERGED = 0.25  # cells by which a pass moves the view
_STIFFNESS = 2.0  # cells²; steadies the stretch across thin objects
_MOST_STRETCH = 3.0
_SMOOTHING = 0.7  # knots

# The network's share in each frame's shape and size, where speckle lasts. Flow has the rest.
_SHAPE_GAIN, _SIZE_GAIN = 0.12, 0.8
# The share of the view's strain that each search gives up, so that noise cannot build up in it.
_RELAXATION = 0.2
_COHERENT = 0.4  # correlation of two frames' speckle, from which flow is believed
_SEARCH_COST = 0.5  # correlation that a match must gain at the far edge of a search

# Probabilities that the objects are absent: above which they are lost, and below which found again.
_LOST, _FOUND = 0.7, 0.2
_LEAST_VISIBLE = 0.5  # of the objects' area in the key frame


@dataclass(frozen=True, eq=False)
class Match:
    """Where the (knots, knots, 2) mesh lies in a frame, in pixels, and how well it fits there."""

    knots: np.ndarray
    absence: float
    similarity: float
    is_speckle_new: bool


class Tracker:
    """Follows the touching objects of a key frame's ``labels``, which number them from 1.

    They are lost where the network no longer finds them, or once they fade or leave the ``field``.
    """

    def __init__(
        self, image: np.ndarray, spacing: np.ndarray, labels: np.ndarray, field: np.ndarray
    ) -> None:
        key = self.key = KeyView(image, labels, matching.frame_object(labels > 0, spacing))
        self._field = field
        # The network reads one object at a time. A wall is read as all that it surrounds.
        self._parts = [
            KeyView(image, fill_holes(labels == number), key.pose)
            for number in range(1, labels.max() + 1)
        ]
        if len(self._parts) == 1:
            self._parts = [key]
        shares = np.array([block_means(part.border, CELLS // KNOTS) for part in self._parts]) + 1e-6
        self._shares = shares / shares.sum(axis=0)
        self._weights = block_means(key.border, CELLS // KNOTS) + 1e-6
        self._weights /= self._weights.sum()
        self._terms = np.column_stack([grid_points(KNOTS).reshape(-1, 2), np.ones(KNOTS**2)])
        weighted = self._terms.T * self._weights.ravel()
        ridge = np.diag([_STIFFNESS, _STIFFNESS, 0])
        self._affine_fit = np.linalg.solve(weighted @ self._terms + ridge, weighted)
        # Whatever motion the network reads in the key frame itself is its error.
        self._bias = self._predict([part.inputs(image, key.pose) for part in self._parts])[0]
        self._visible = self._visible_area(key.pose)
        self._knots, self._pose = cv2.transform(grid_points(KNOTS), key.pose), key.pose
        self._view: np.ndarray | None = key.view  # of the last frame; None while lost
        self._speckle = 1.0  # falls to 0 while each frame's speckle is new

    def advance(self, image: np.ndarray) -> Match | None:
        """Find the objects in the next frame, or return None if they are lost."""
        carried, was_lost = self._carry(image), self._view is None
        start = self._search(image) if carried is None else self._fit_pose(carried, self._pose)
        match = self._refine(image, start)
        knots = match.knots if carried is None else self._blend(carried, match.knots)
        pose = self._fit_pose(knots, start)
        is_visible = self._visible_area(pose) >= _LEAST_VISIBLE * self._visible
        if not is_visible or match.absence > (_FOUND if was_lost else _LOST):
            self._view = None
            return None
        self._knots, self._pose = knots, pose
        self._view = matching.standardise(sample_view(image, pose))
        self._speckle = self._speckle / 2 if carried is None else 1
        return replace(match, knots=knots)

    def _carry(self, image: np.ndarray) -> np.ndarray | None:
        """Move the mesh by optical flow from the last frame, unless the speckle is new."""
        if self._view is None:
            return None
        view = matching.standardise(sample_view(image, self._pose))
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(0)
        solver.setVariationalRefinementIterations(0)
        before, after = (np.uint8((128 + 60 * each).clip(0, 255)) for each in (self._view, view))
        flow = cv2.blur(solver.calc(before, after, None), (7, 7))
        # Flow that is not smoothed further could make any two patterns of speckle look alike.
        warped = matching.interpolate(view, grid_points(CELLS) + cv2.blur(flow, (15, 15)))
        speckle = [each - cv2.blur(each, (7, 7)) for each in (self._view, warped)]
        if correlate(speckle[0], speckle[1], self.key.border) < _COHERENT:
            return None
        cells = cv2.transform(self._knots, cv2.invertAffineTransform(self._pose))
        return self._knots + cv2.transform(matching.interpolate(flow, cells), self._pose[:, :2])

    def _search(self, image: np.ndarray) -> np.ndarray:
        """Shift the last pose to where the echo level correlates best with the key frame's."""
        reach, rim = CELLS * 3 // 4, CELLS // 16
        linear = self._pose[:, :2] + _RELAXATION * (self.key.pose - self._pose)[:, :2]
        corner = self._pose @ [CELLS / 2, CELLS / 2, 1] - linear.sum(axis=1) * (CELLS / 2 + reach)
        wide = np.column_stack([linear, corner])
        around = matching.standardise(sample_view(image, wide, CELLS + 2 * reach))
        key = self.key.fade_speckle(self._speckle)[rim:-rim, rim:-rim]
        around, template = (gaussian(block_means(view, 2), 1) for view in (around, key))
        scores = cv2.matchTemplate(around, template, cv2.TM_CCOEFF_NORMED)
        shifts = 2 * np.indices(scores.shape)[::-1].reshape(2, -1) - rim
        costs = _SEARCH_COST * np.square(shifts / reach - 1).sum(axis=0)
        return np.column_stack([linear, wide @ [*shifts[:, np.argmax(scores.ravel() - costs)], 1]])

    def _refine(self, image: np.ndarray, pose: np.ndarray) -> Match:
        """Move the view by the affine part of the network's motion, until little of it is left."""
        for _ in range(_MOST_PASSES):
            inputs = [part.inputs(image, pose, self._speckle) for part in self._parts]
            motion, absence = self._predict(inputs)
            motion -= self._speckle * self._bias
            affine = self._terms @ (self._affine_fit @ motion.reshape(-1, 2))
            affine = affine.reshape(motion.shape).astype(np.float32)
            knots = cv2.transform(grid_points(KNOTS) + affine + self._smooth(motion - affine), pose)
            if np.vdot(np.square(affine).sum(axis=-1), self._weights) < _CONVERGED**2:
                break
            pose = self._fit_pose(knots, pose)
        before, now = (cv2.blur(inputs[0][name], (3, 3)) for name in ("key", "frame"))
        absence = 1 if self.key.has_faded(inputs[0]["frame"]) else absence
        return Match(knots, absence, correlate(before, now, self.key.border), self._speckle < 0.5)

    def _predict(self, inputs: list[dict[str, np.ndarray]]) -> tuple[np.ndarray, float]:
        """Run the network on each part, for the knots' motion and the chance of absence."""
        answers = [
            cv2.resize(cv2.merge(list(matching.predict(own))), (KNOTS, KNOTS)) for own in inputs
        ]
        posteriors = np.einsum("pij,pijc->ijc", self._shares, np.array(answers))
        steps, absent = posteriors[..., :-1], posteriors[..., -1]
        motion = steps @ STEPS / (steps.sum(axis=-1, keepdims=True) + 1e-6)
        return motion, float(np.vdot(absent, self._weights))

    def _smooth(self, motion: np.ndarray) -> np.ndarray:
        """Spread the outlines' motion to the knots around them, by normalised convolution."""
        weights = self._weights[..., np.newaxis] / self._weights.max()
        blurred = cv2.GaussianBlur(np.dstack([motion * weights, weights]), (5, 5), _SMOOTHING)
        return blurred[..., :2] / (blurred[..., 2:] + 0.01)

    def _blend(self, carried: np.ndarray, matched: np.ndarray) -> np.ndarray:
        """Correct the mesh that flow carried: a little in shape, and much in size.

        What flow misses is a wall's thickening, so the size changes mostly across the object.
        """
        knots = carried + _SHAPE_GAIN * (matched - carried)
        found, wanted = (self._area(each) for each in (knots, matched))
        offsets = knots - np.tensordot(self._weights, knots)
        spread = np.einsum("ij,ijk,ijl", self._weights, offsets, offsets)
        variances, axes = np.linalg.eigh(spread)
        stretches = (wanted / found) ** (_SIZE_GAIN * variances[::-1] / variances.sum())
        return knots + cv2.transform(offsets, axes * (stretches - 1) @ axes.T)

    def _area(self, knots: np.ndarray) -> float:
        return float(abs(np.linalg.det((self._affine_fit @ knots.reshape(-1, 2))[:2]))) + 1e-9

    def _fit_pose(self, knots: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Fit a pose to a mesh, by least squares from a pose ``near`` it, and limit its stretch."""
        offsets = knots - cv2.transform(grid_points(KNOTS), near)
        pose, at_key = near + (self._affine_fit @ offsets.reshape(-1, 2)).T, self.key.pose[:, :2]
        left, stretches, right = np.linalg.svd(np.linalg.solve(at_key, pose[:, :2]))
        linear = at_key @ (left * stretches.clip(1 / _MOST_STRETCH, _MOST_STRETCH)) @ right
        return np.column_stack([linear, pose[:, 2] + (pose[:, :2] - linear).sum(1) * CELLS / 2])

    def _visible_area(self, pose: np.ndarray) -> float:
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        seen = cv2.warpAffine(self._field.view(np.uint8), pose, (CELLS, CELLS), flags=flags)
        return float(np.vdot(seen, self.key.inside))
