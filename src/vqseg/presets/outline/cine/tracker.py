"""Follow objects away from their key frame, on a mesh.

Optical flow carries a mesh with the tissue. It is precise, but a wall's bulk moves less than its
border. A network, which matches every frame to the key frame, finds the border itself, but it
misplaces a faint one once the tissue around has changed. So its match counts only on evidence: as
far as the frame still looks like the key frame, or the border has been seen to outrun the tissue.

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
from vqseg.presets.outline.cine.tissue import Registration, Slip, Texture

KNOTS = 16  # along each side of the mesh

_MOST_PASSES = 4  # of the network, in a frame
_CONVERGED = 0.15  # cells by which a pass moves the view
_STIFFNESS = 2.0  # cells²; steadies the stretch across thin objects
_MOST_STRETCH = 3.0
_SMOOTHING = 0.7  # knots

_LAST_DAMPING, _KEY_DAMPING = 1.0, 8.0  # of the registrations to the last frame and the key frame
_LIKENESS_POWER = 6  # the evidence for a match is its similarity to the key frame, to this power
_CLEAR_SLIP = 0.15  # or, if that is greater, the border's slip as a fraction of this
_SHAPE_GAIN = 0.2  # the network's share in the outline's shape, with full evidence
_DRIFT_GAIN = 0.12  # the network's share in the tissue's position, in a frame like the key frame
# Errors of flow would add up, so in each frame the tissue relaxes towards the key frame's shape.
_STRAIGHTENING = 0.01  # the fraction of its non-affine deformation that is undone
_RECOIL = 0.03  # the same for all its deformation, when its area is that of the key frame
_YIELD_STRAIN = 0.04  # the strain that halves the recoil, so that contraction is not damped
_RELAXATION = 0.2  # the fraction of the view's strain that each search undoes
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
        key = self.key = KeyView(image, labels, matching.choose_pose(labels > 0, spacing))
        self._field = field
        # The network reads one object at a time. A wall is read as all that it surrounds.
        self._parts = [key]
        if labels.max() > 1:
            filled = (fill_holes(labels == number) for number in range(1, labels.max() + 1))
            self._parts = [KeyView(image, region, key.pose) for region in filled]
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
        self._visible = self._measure_visible_area(key.pose)
        self._tissue, self._pose = cv2.transform(grid_points(KNOTS), key.pose), key.pose
        self._key_area = self._measure_area(self._tissue)
        self._offsets = np.zeros_like(self._tissue)  # of the outline's mesh from the tissue's
        self._registration, self._slip = Registration(self._weights), Slip()
        texture = self._extract_texture(key.view, key.pose)
        self._key_detail = self._detail = texture.on_mesh(self._tissue)
        self._view: np.ndarray | None = key.view  # of the last frame; None while lost
        self._speckle = 1.0  # falls to 0 while each frame's speckle is new

    def advance(self, image: np.ndarray) -> Match | None:
        """Find the objects in the next frame, or return None if they are lost."""
        tissue, was_lost = self._move_by_flow(image), self._view is None
        is_carried = tissue is not None
        if tissue is None:
            start = self._search(image)
            match = self._refine(image, start)
            knots, tissue = match.knots, self._remove_slip(match.knots)
        else:
            start = self._fit_pose(tissue + self._offsets, self._pose)
            match = self._refine(image, start)
            knots, tissue = self._blend_with_flow(match, tissue)
        pose = self._fit_pose(knots, start)
        is_visible = self._measure_visible_area(pose) >= _LEAST_VISIBLE * self._visible
        if not is_visible or match.absence > (_FOUND if was_lost else _LOST):
            self._view = None
            return None
        self._tissue, self._pose = tissue, pose
        self._offsets = knots - tissue
        self._view = matching.standardise(sample_view(image, pose))
        self._detail = self._extract_texture(self._view, pose).on_mesh(tissue)
        self._speckle = 1 if is_carried else self._speckle / 2
        return replace(match, knots=knots)

    def _move_by_flow(self, image: np.ndarray) -> np.ndarray | None:
        """Move the tissue by optical flow from the last frame, unless the speckle is new."""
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
        cells = cv2.transform(self._tissue, cv2.invertAffineTransform(self._pose))
        motion = cv2.transform(matching.interpolate(flow, cells), self._pose[:, :2])
        return self._register(image, self._tissue + self._fit_affine(motion))

    def _register(self, image: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """Fit the tissue to the last frame's texture, and to what is left of the key frame's."""
        pose = self._fit_pose(tissue, self._pose)
        texture = self._extract_texture(matching.standardise(sample_view(image, pose)), pose)
        for _ in range(2):
            tissue = self._registration.step(self._detail, texture, tissue, _LAST_DAMPING)
        return self._registration.step(self._key_detail, texture, tissue, _KEY_DAMPING)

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
            affine = self._fit_affine(motion)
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
        weights = self._weights / self._weights.max()
        x, y, total = (
            gaussian(plane * weights, _SMOOTHING, border="mirror")
            for plane in (*cv2.split(motion), 1)
        )
        return np.dstack([x, y]) / (total[..., np.newaxis] + 0.01)

    def _blend_with_flow(self, match: Match, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weigh a match against the flow, and return the outline's mesh and the tissue's."""
        wanted = self._measure_strain(match.knots)
        self._slip.learn(self._measure_strain(tissue), wanted)
        likeness = max(match.similarity, 0) ** _LIKENESS_POWER
        evidence = max(likeness, min(self._slip.ratio / _CLEAR_SLIP, 1))
        drift = tissue - self._remove_slip(match.knots)
        tissue = tissue + (1 - evidence) * self._relax(tissue) - _DRIFT_GAIN * likeness * drift
        knots = tissue + _SHAPE_GAIN * evidence * (match.knots - tissue)
        return self._add_strain(knots, evidence * (wanted - self._measure_strain(knots))), tissue

    def _relax(self, tissue: np.ndarray) -> np.ndarray:
        """Find a small step towards the tissue's shape in the key frame, wherever it has moved."""
        bends = tissue - cv2.transform(grid_points(KNOTS), self._fit_pose(tissue, self._pose))
        rest = cv2.transform(grid_points(KNOTS), self.key.pose)
        rest, now = (each - np.tensordot(self._weights, each) for each in (rest, tissue))
        left, _, right = np.linalg.svd(np.einsum("ij,ijk,ijl", self._weights, now, rest))
        deformation = now - cv2.transform(rest, left @ right)
        recoil = _RECOIL / (1 + (self._measure_strain(tissue) / _YIELD_STRAIN) ** 2)
        return -_STRAIGHTENING * bends - recoil * deformation

    def _remove_slip(self, knots: np.ndarray) -> np.ndarray:
        """Infer where the tissue lies from where the border does."""
        slipped = self._measure_strain(knots) * self._slip.ratio / (1 + self._slip.ratio)
        return self._add_strain(knots, -slipped)

    def _add_strain(self, knots: np.ndarray, strain: float) -> np.ndarray:
        """Add a strain to a mesh: mostly across the object, as when its wall thickens."""
        offsets = knots - np.tensordot(self._weights, knots)
        spread = np.einsum("ij,ijk,ijl", self._weights, offsets, offsets)
        variances, axes = np.linalg.eigh(spread)
        stretches = np.exp(2 * strain * variances[::-1] / variances.sum())
        return knots + cv2.transform(offsets, axes * (stretches - 1) @ axes.T)

    def _fit_affine(self, motion: np.ndarray) -> np.ndarray:
        """Approximate the knots' motion by an affine one, by least squares near the outlines."""
        affine = self._terms @ (self._affine_fit @ motion.reshape(-1, 2))
        return affine.reshape(motion.shape).astype(np.float32)

    def _measure_strain(self, knots: np.ndarray) -> float:
        """Measure a mesh's mean logarithmic strain since the key frame."""
        return float(np.log(self._measure_area(knots) / self._key_area) / 2)

    def _measure_area(self, knots: np.ndarray) -> float:
        return float(abs(np.linalg.det((self._affine_fit @ knots.reshape(-1, 2))[:2]))) + 1e-9

    def _fit_pose(self, knots: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Fit a pose to a mesh, by least squares from a pose ``near`` it, and limit its stretch."""
        offsets = knots - cv2.transform(grid_points(KNOTS), near)
        pose = near + (self._affine_fit @ offsets.reshape(-1, 2)).T
        at_key = self.key.pose[:, :2]
        left, stretches, right = np.linalg.svd(np.linalg.solve(at_key, pose[:, :2]))
        linear = at_key @ (left * stretches.clip(1 / _MOST_STRETCH, _MOST_STRETCH)) @ right
        return np.column_stack([linear, pose[:, 2] + (pose[:, :2] - linear).sum(1) * CELLS / 2])

    def _extract_texture(self, view: np.ndarray, pose: np.ndarray) -> Texture:
        return Texture(view, pose, self._sample_field(pose))

    def _measure_visible_area(self, pose: np.ndarray) -> float:
        return float(np.vdot(self._sample_field(pose), self.key.inside))

    def _sample_field(self, pose: np.ndarray) -> np.ndarray:
        """Mark the cells of a view that lie in the imaging field."""
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self._field.view(np.uint8), pose, (CELLS, CELLS), flags=flags)
