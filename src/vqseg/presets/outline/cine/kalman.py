"""Follow a mesh of tissue away from its key frame, by a Kalman filter and a fixed-lag smoother.

Flow from the frame before predicts the pose. Flow from the key frame, the key frame's shape and
the echo level then correct it. All three refer to the key frame, so error does not accumulate.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.presets.outline.cine.flow import FINEST, Measurement, Patch, View, flow
from vqseg.presets.outline.cine.mesh import CELLS, MODES, Mesh
from vqseg.presets.outline.cine.template import LevelTemplate

# The measurements' weights. They are small, as neighbouring cells err alike, and so do frames.
_CHAINED, _ANCHORED, _LEVEL = 0.2, 0.005, 0.1
_LEARNING_INTERVAL = 4  # frames

# The precision of the shape prior, against bending and against any change but a shift. It yields
# once the strain is past the last figure, so it acts each time that a beat comes round.
_BENDING, _DEFORMING, _YIELD_STRAIN = 100, 9, 0.12

_ACCELERATION = 0.04  # radii a frame by which the velocity changes
_MOMENTUM = 0.7  # the share of the velocity that lasts
_BEND_NOISE, _SHIFT_NOISE = 0.025, 0.12  # radii a frame, where flow sees nothing
_DECORRELATION = 0.3, 0.65  # the correlation of neighbouring frames whose speckle is new, and lasts
_LAG = 12  # later frames that correct an earlier one, at least

# Thresholds of the similarity to the key frame.
_CLEAR, _FOUND = 0.55, 0.7
_LOST = 0.33, 0.38  # where speckle lasts from frame to frame, and where it is new
_FADED = 0.25
_LEAST_STEP = 0.45  # of the pattern around an outline; less is explained by speckle alone
_LEAST_VISIBLE = 0.5  # of the objects' area
_IDENTITY = np.eye(2 * MODES)


@dataclass(frozen=True, eq=False)
class _State:
    pose: np.ndarray
    covariance: np.ndarray
    velocity: np.ndarray
    view: View  # from nearly this pose
    similarity: float = 1
    decorrelation: float = 0  # 1 if the speckle was all new


class Tracker:
    """Of the touching objects in a key frame's ``labels``, which have 0 around them.

    Only the part of a frame within ``field`` is looked at.

    Attributes
    ----------
    poses, similarity, is_lost
        For the key frame and each one since. Similarity is 1 in the key frame, and 0 in noise.
    """

    def __init__(
        self, grey: np.ndarray, spacing: np.ndarray, labels: np.ndarray, field: np.ndarray
    ) -> None:
        mesh = self.mesh = Mesh(labels, spacing)
        self._field = field
        self._key = View(Patch(mesh, grey, field, mesh.rest), mesh.rest)
        scales = CELLS // 2, CELLS, 2 * CELLS, FINEST
        self._scales = [cells for cells in scales if cells <= 1.5 * mesh.size.max()]

        regions = [mesh.window.view(labels == value, FINEST) for value in range(labels.max() + 1)]
        shares = [cv2.resize(r, (CELLS, CELLS), interpolation=cv2.INTER_AREA) for r in regions]
        self._inside, self._template = 1 - shares[0], LevelTemplate(mesh, self._key, shares)

        shifts = np.column_stack([mesh.shifted(shift) for shift in np.eye(2)])
        self._process_noise = _BEND_NOISE**2 * _IDENTITY + _SHIFT_NOISE**2 * shifts @ shifts.T
        deforming = _IDENTITY - shifts @ np.linalg.pinv(shifts)
        self._stiffness = _BENDING * mesh.bending + _DEFORMING * deforming

        self._state = _State(mesh.rest, 0 * _IDENTITY, mesh.rest, self._key)
        self._mean_decorrelation = 0.0
        # For the smoother: each frame's filtered pose, its predicted pose, and the gain.
        self._recent: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.poses, self.similarity, self.is_lost = [mesh.rest], [1.0], [False]

    def advance(self, grey: np.ndarray) -> None:
        """Take in the next frame."""
        state = None if self.is_lost[-1] else self._filtered(grey)
        if state is None or (state.decorrelation and state.similarity < _CLEAR):
            found = self._redetected(grey)
            lead = state.similarity + 0.25 if state else 0
            if found.similarity > max(_FOUND, lead) and self._is_visible(found.view, 1.2):
                self._restart(state)
                return self._keep(found)
        if state and self._is_plausible(state):
            return self._keep(state)
        self._restart(state)
        self._lose()

    def smooth(self) -> None:
        """Let the latest frames correct those before them."""
        for back in range(2, len(self._recent) + 1):
            pose, (_, predicted, gain) = self._recent[-back][0], self._recent[1 - back]
            self.poses[-back] = pose + gain @ (self.poses[1 - back] - predicted)

    def _is_plausible(self, state: _State) -> bool:
        lately = np.mean([*self.similarity[-2:], state.similarity, state.similarity])
        least = np.interp(state.decorrelation, [0, 1], _LOST)
        return bool(lately > least) and self._is_visible(state.view)

    def _keep(self, state: _State) -> None:
        self._state = state
        frames = min(len(self.poses), 20)
        self._mean_decorrelation += (state.decorrelation - self._mean_decorrelation) / frames
        self.poses.append(state.pose)
        self.similarity.append(state.similarity)
        self.is_lost.append(False)
        if len(self._recent) == 2 * _LAG:
            self.smooth()
            del self._recent[:_LAG]

    def _restart(self, dropped: _State | None) -> None:
        """Smooth the frames so far, without this one."""
        if dropped:
            self._recent.pop()
        self.smooth()
        self._recent.clear()

    def _lose(self) -> None:
        """Mark this frame, and those before it in which the objects were already fading."""
        frame = len(self.poses) - 1
        while not self.is_lost[frame] and self.similarity[frame] < _CLEAR:
            self.is_lost[frame] = True
            frame -= 1
        self.poses.append(self.poses[frame])
        self.similarity.append(0.0)
        self.is_lost.append(True)

    def _filtered(self, grey: np.ndarray) -> _State:
        """One step of the Kalman filter."""
        mesh, last = self.mesh, self._state
        patch = Patch(mesh, grey, self._field, last.pose, margin=0.2)
        view, predicted, noise, decorrelation = self._predicted(patch)
        precision = _inverse(last.covariance + noise + decorrelation**2 * self._process_noise)

        scales = self._scales[: 2 if decorrelation == 1 else 3]
        anchor, correlation = flow(mesh, self._key, view, scales)
        known = Measurement(precision, mesh.rest) + self._shape_prior(predicted)
        known += anchor.after(predicted - view.pose) * _ANCHORED
        if decorrelation:
            pose = predicted + known.solve()
            step = self._template.local_search(view) - mesh.shift_of(pose - view.pose)
            pose += decorrelation * mesh.shifted(step)
            for _ in range(2):
                view = View(patch, pose, self._key)
                level = self._template.measure(view).after(predicted - pose)
                level *= decorrelation * _LEVEL
                pose = predicted + (known + level).solve()
            known += level
            if len(self.poses) % _LEARNING_INTERVAL == 1:
                self._template.learn(view)

        covariance = _inverse(known.precision)
        pose = mesh.unfolded(predicted + covariance @ known.information)
        self._recent.append((pose, predicted, last.covariance @ precision))
        velocity = predicted - last.pose
        velocity += decorrelation / 2 * (mesh.shifted(mesh.shift_of(pose - predicted)) - velocity)
        similarity = self._similarity(view, correlation, decorrelation)
        return _State(pose, covariance, velocity, view, similarity, decorrelation)

    def _predicted(self, patch: Patch) -> tuple[View, np.ndarray, np.ndarray, float]:
        """Match the frame before, from coarse to fine.

        Returns the last view, the pose, the step's covariance, and how new the speckle is.
        """
        last, decorrelation = self._state, 0.0
        pose = last.pose + _MOMENTUM * last.velocity
        damping = Measurement(_IDENTITY / _ACCELERATION**2, self.mesh.rest)
        for scales in filter(None, (self._scales[:1], self._scales[1:2], self._scales[2:])):
            view = View(patch, pose, self._key)
            measured, correlation = flow(self.mesh, last.view, view, scales)
            step = damping + measured.after(last.view.pose - last.pose) * _CHAINED
            pose = pose + step.solve()
            if scales == [CELLS]:
                decorrelation = float(np.interp(correlation, _DECORRELATION, [1, 0]))
                if decorrelation == 1:
                    break
        return view, pose, _inverse(step.precision), decorrelation

    def _redetected(self, grey: np.ndarray) -> _State:
        """The likeliest place near the last one, judged by the key frame alone."""
        mesh, decorrelation = self.mesh, self._mean_decorrelation
        patch = Patch(mesh, grey, self._field, self.poses[-1], margin=0.9)
        pose = mesh.shifted(self._template.search(patch, mesh.shift_of(self.poses[-1])))
        damping = Measurement(_IDENTITY / (3 * _ACCELERATION) ** 2, mesh.rest)
        for finest in (1, 1, 2, 2, 3):
            view = View(patch, pose, self._key)
            measured, correlation = flow(mesh, self._key, view, self._scales[:finest])
            pose = pose + (damping + measured * _CHAINED).solve()
        similarity = self._similarity(view, correlation, 0)
        if decorrelation < 0.5:  # a like shape is not enough where texture could tell
            similarity = min(similarity, _texture_score(correlation) + 0.1)
        covariance = _ACCELERATION**2 * _IDENTITY
        return _State(pose, covariance, mesh.rest, view, similarity, decorrelation)

    def _shape_prior(self, pose: np.ndarray) -> Measurement:
        weight = 1 / (1 + pose @ self.mesh.stretching @ pose / _YIELD_STRAIN**2)
        return Measurement(self._stiffness, self.mesh.rest).after(pose) * weight

    def _similarity(self, view: View, correlation: float, decorrelation: float) -> float:
        """By the step across the outlines; and by the texture, most if there never was a step."""
        step, key = self._template.presence(view), self._template.step_correlation
        step += decorrelation * max(self._template.contrast(view) - step, 0)
        texture, weight = _texture_score(correlation), np.interp(key, [0.4, 0.75], [1, 0.3])
        if step < _FADED and key > _LEAST_STEP and self._template.has_same_surroundings(view):
            return step  # the object has faded; a shadow would have fallen around it too
        return float(step + weight * max(texture - step, 0))

    def _is_visible(self, view: View, margin: float = 1) -> bool:
        now, at_first = (
            (each.on(CELLS)[..., 1] * self._inside).sum() for each in (view, self._key)
        )
        return bool(now >= margin * _LEAST_VISIBLE * at_first)


def _texture_score(correlation: float) -> float:
    """From 0 for the correlation of unrelated tissue, to 1."""
    return min((correlation - 0.13) / 0.35, 1)


def _inverse(covariance: np.ndarray) -> np.ndarray:
    return cv2.invert(covariance, flags=cv2.DECOMP_CHOLESKY)[1]
