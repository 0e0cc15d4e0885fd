"""Follow one sheet of tissue away from its key frame, by a Kalman filter and smoother.

Flow from the frame before predicts the pose. Flow from the key frame, the network and the echo
level then correct it; as all three measure against the key frame, error does not accumulate.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.presets.ultrasound.loop_border import SIDE, Border
from vqseg.presets.ultrasound.outliner import Outliner
from vqseg.spatial.flow import FINEST, Band, Evidence, Patch, flow
from vqseg.spatial.flow_level import EchoLevel
from vqseg.spatial.sheet import CELLS, MODES, Sheet, resized

# What each kind of evidence counts for. Neighbouring cells err alike, and so do frames.
_CHAINED, _ANCHORED, _NETWORK, _LEVEL, _SHAPE = 0.2, 0.007, 0.002, 0.15, 1.0
_COARSER = 1.0  # what a band counts for once the next finer one is seen
_JERK, _MOMENTUM = 0.04, 0.7  # radii a frame by which speed changes; the share of it that lasts
_WANDER, _SHAPE_FRESH = 0.08, 8  # radii a frame, where flow sees nothing
_LAG = 12  # frames that have a say in an earlier one, at least
_UNIT = np.eye(2 * MODES)
_LOST, _CLEAR, _FOUND = 0.38, 0.55, 0.7  # of the likeness to the key frame
_LEAST_SEEN = 0.5  # of the objects' area


@dataclass(frozen=True, eq=False)
class _State:
    pose: np.ndarray
    spread: np.ndarray  # its covariance
    speed: np.ndarray
    bands: dict[int, Band]  # as seen from the predicted pose
    predicted: np.ndarray
    gain: np.ndarray  # how much a later change of this pose says about the one before
    likeness: float
    seen: float = 1


class Tracker:
    """Of the touching objects in ``labels``, which has 0 around them.

    Attributes
    ----------
    poses, likeness, is_lost
        For the key frame and each one since. Likeness is 1 in the key frame, and 0 in noise.
    """

    def __init__(self, outliner: Outliner, labels: np.ndarray, field: np.ndarray) -> None:
        sheet = self.sheet = Sheet(labels, outliner.spacing)
        self._field = field
        patch = Patch(sheet, outliner.grey, field, sheet.bounds(sheet.rest))
        view = patch.view(sheet.rest)
        self._contrast = float(view[..., 0].std()) + 1e-30
        scales = CELLS // 2, CELLS, 2 * CELLS, FINEST
        self._scales = [cells for cells in scales if cells <= 1.5 * sheet.size.max()]
        self._key = self._bands(view)
        regions = [sheet.window.view(labels == value, SIDE) for value in np.unique(labels)]
        self._inside = resized(sheet.window.view(labels > 0, FINEST), CELLS)
        self._key_seen = self._seen(view)
        shares = [cv2.resize(r, (CELLS, CELLS), interpolation=cv2.INTER_AREA) for r in regions]
        self._level = EchoLevel(sheet, view, shares)
        objects = [region > 0.5 for region in regions[int(labels.min() == 0) :]]
        self._borders = [Border(outliner, sheet, each, patch) for each in objects if each.any()]
        shifts = np.array([sheet.shifted(shift) for shift in np.eye(2)])
        self._wander = _WANDER**2 * (_UNIT + 4 * shifts.T @ shifts)
        self._bends = _UNIT - shifts.T @ np.array([sheet.shift_of(mode) for mode in _UNIT]).T
        self._state = self._at_key(sheet.rest, 0 * _UNIT)
        self._recent: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.poses, self.likeness, self.is_lost = [sheet.rest], [1.0], [False]

    def advance(self, grey: np.ndarray) -> None:
        """Take in the next frame."""
        sheet, last = self.sheet, self._state
        state = None
        if not self.is_lost[-1]:
            state = self._followed(
                last, Patch(sheet, grey, self._field, sheet.bounds(last.pose, 0.2))
            )
        is_lost = state is None or state.seen < _LEAST_SEEN
        if state is None or state.likeness < _CLEAR:
            found = self._sought(Patch(sheet, grey, self._field, sheet.bounds(last.pose, 0.9)))
            lead = 0 if state is None else state.likeness + 0.25
            if found.likeness > max(_FOUND, lead) and found.seen > 1.2 * _LEAST_SEEN:
                self.settle()
                self._recent.clear()
                state, is_lost = found, False
        likeness = state.likeness if state else 0.0
        is_lost = is_lost or np.mean([*self.likeness[-2:], likeness, likeness]) < _LOST
        if state is None or is_lost:
            self._lose()
            return
        self._state = state
        self.poses.append(state.pose)
        self.likeness.append(likeness)
        self.is_lost.append(False)
        self._recent.append((state.pose, state.predicted, state.gain))
        if len(self._recent) == 2 * _LAG:
            self.settle()
            del self._recent[:_LAG]

    def settle(self) -> None:
        """Let the latest frames correct those before them."""
        for back in range(2, len(self._recent) + 1):
            pose, (_, predicted, gain) = self._recent[-back][0], self._recent[1 - back]
            self.poses[-back] = pose + gain @ (self.poses[1 - back] - predicted)

    def _lose(self) -> None:
        """Mark this frame, and those in which the objects were already fading."""
        self.settle()
        self._recent.clear()
        frame = len(self.poses) - 1
        while not self.is_lost[frame] and self.likeness[frame] < _CLEAR:
            self.is_lost[frame] = True
            frame -= 1
        if not self.is_lost[frame]:
            self._state = self._at_key(self.poses[frame], _UNIT)
        self.poses.append(self._state.pose)
        self.likeness.append(0.0)
        self.is_lost.append(True)

    def _followed(self, last: _State, patch: Patch) -> _State:
        sheet = self.sheet
        start = last.predicted + _MOMENTUM * last.speed
        pose, chained, agreements = self._aligned(patch, last.bands, self._scales, start, _JERK)
        fresh = float(np.clip((0.65 - agreements[CELLS]) / 0.4, 0, 1))  # is the speckle new?
        speed = pose - last.predicted
        predicted = last.pose + speed
        precision = _inverse(last.spread + _inverse(chained) + fresh**2 * self._wander)
        view = patch.view(predicted)
        bands = self._bands(view)
        anchors = [flow(sheet, self._key[cells], bands[cells]) for cells in self._scales[:3]]
        anchor = sum((evidence for evidence, _ in anchors[1:]), anchors[0][0])
        shape = Evidence(self._bends.T @ self._bends, -self._bends.T @ (self._bends @ predicted))
        known = Evidence(precision, sheet.rest) + anchor.in_frame(sheet, predicted) * _ANCHORED
        known += shape * (_SHAPE + fresh * _SHAPE_FRESH)
        pose = predicted + known.change()
        if fresh:
            step = self._level.nearest_shift(patch.view(pose))
            pose = pose + fresh * sheet.shifted(sheet.strain(pose) @ step)
            for _ in range(2):
                view = patch.view(pose)
                level = self._level.evidence(view).in_frame(sheet, pose) * (fresh * _LEVEL)
                level = level.after(predicted - pose)
                pose = predicted + (known + level).change()
            known += level
        if self._borders and _NETWORK:
            border = self._borders[len(self.poses) % len(self._borders)]
            seen = border.evidence(patch, pose).in_frame(sheet, pose) * _NETWORK
            known += seen.after(predicted - pose)
        pose = sheet.unfolded(predicted + known.change())
        speed = speed + fresh / 2 * (sheet.shifted(sheet.shift_of(pose - predicted)) - speed)
        likeness = self._likeness(view, [agreement for _, agreement in anchors])
        gain, spread = last.spread @ precision, _inverse(known.precision)
        return _State(
            pose, spread, speed, bands, predicted, gain, likeness, self._seen(view) / self._key_seen
        )

    def _sought(self, patch: Patch) -> _State:
        """The likeliest place near the last one, judged by the key frame alone."""
        sheet = self.sheet
        shift = self._level.farthest_shift(patch, sheet.shift_of(self._state.pose))
        pose = sheet.shifted(shift)
        for scales in (self._scales[:1] * 3, self._scales[:3]):
            pose, _, agreements = self._aligned(patch, self._key, scales, pose, 3 * _JERK)
        view = patch.view(pose)
        likeness = self._likeness(view, list(agreements.values()))
        spread, seen = _JERK**2 * _UNIT, self._seen(view) / self._key_seen
        return _State(pose, spread, sheet.rest, self._bands(view), pose, 0 * _UNIT, likeness, seen)

    def _aligned(
        self,
        patch: Patch,
        bands: dict[int, Band],
        scales: list[int],
        pose: np.ndarray,
        leeway: float,
    ) -> tuple[np.ndarray, np.ndarray, dict[int, float]]:
        """From coarse to fine: the pose that matches ``bands``, its precision and agreements."""
        precision, agreements = 0 * _UNIT, {}
        for cells in scales:
            now = Band.of(patch.view(pose), cells, self._contrast)
            evidence, agreements[cells] = flow(self.sheet, bands[cells], now)
            evidence = evidence.in_frame(self.sheet, pose) * _CHAINED
            precision = _COARSER * precision + evidence.precision
            pose = pose + Evidence(precision + _UNIT / leeway**2, evidence.pull).change()
        return pose, precision + _UNIT / leeway**2, agreements

    def _likeness(self, view: np.ndarray, agreements: list[float]) -> float:
        """By the step across the outlines; and by the tissue's detail, most if there is no step."""
        step = self._level.presence(view)
        detail = min((sum(agreements[1:3]) / len(agreements[1:3]) - 0.1) / 0.35, 1)
        say = np.interp(self._level.clarity, [0.35, 0.65], [1, 0.3])
        return float(step + say * max(detail - step, 0))

    def _at_key(self, pose: np.ndarray, spread: np.ndarray) -> _State:
        return _State(pose, spread, self.sheet.rest, self._key, pose, 0 * _UNIT, 1.0)

    def _bands(self, view: np.ndarray) -> dict[int, Band]:
        return {cells: Band.of(view, cells, self._contrast) for cells in self._scales}

    def _seen(self, view: np.ndarray) -> float:
        return float((resized(view, CELLS)[..., 1] * self._inside).sum()) + 1e-6


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return cv2.invert(matrix, flags=cv2.DECOMP_CHOLESKY)[1]
