"""Follow one sheet of tissue away from its key frame, by a Kalman filter and smoother.

Flow from the frame before predicts the pose. Flow from the key frame, the network and the echo
level then correct it; as all three measure against the key frame, error does not accumulate.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.presets.ultrasound.loop_border import SIDE, Border
from vqseg.presets.ultrasound.outliner import Outliner
from vqseg.spatial.flow import FINEST, Evidence, Patch, View, flow
from vqseg.spatial.flow_level import EchoLevel
from vqseg.spatial.sheet import CELLS, MODES, Sheet

# What each kind of evidence counts for. Neighbouring cells err alike, and so do frames.
_CHAINED, _ANCHORED, _LEVEL = 0.2, 0.007, 0.1
_NETWORK, _NETWORK_FRESH = 0.012, 0.08  # the second where the speckle is new in each frame
_NETWORK_EVERY = 4  # frames
_COARSER = 0.5  # what a band counts for once the next finer one is seen

# How firmly the key frame's shape holds, against stretching, bending, and any change at all. It
# gives way once the stretch is past the last figure, so it acts each time that a beat comes round.
_STRETCHING, _BENDING, _CHANGING, _YIELDS_AT = 0.3, 100, 6, 0.12

_JERK, _MOMENTUM = 0.04, 0.7  # radii a frame by which speed changes; the share of it that lasts
_WANDER, _ROAM = 0.025, 0.12  # radii a frame of bending and of shifting, where flow sees nothing
_FRESH = 0.3, 0.65  # agreement of neighbouring frames whose speckle is all new, and lasts
_LAG = 12  # frames that have a say in an earlier one, at least
_CLEAR, _FOUND = 0.55, 0.7  # of the likeness to the key frame
_LOST = 0.33, 0.38  # the same, where speckle leads from frame to frame, and where it is new
_LEAST_SEEN = 0.5  # of the objects' area
_UNIT = np.eye(2 * MODES)


@dataclass(frozen=True, eq=False)
class _State:
    pose: np.ndarray
    spread: np.ndarray  # its covariance
    speed: np.ndarray
    view: View  # from nearly this pose
    likeness: float = 1
    fresh: float = 0  # 1 if the speckle was all new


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
        patch = Patch(sheet, outliner.grey, field, sheet.rest)
        self._key = View(patch, sheet.rest)
        scales = CELLS // 2, CELLS, 2 * CELLS, FINEST
        self._scales = [cells for cells in scales if cells <= 1.5 * sheet.size.max()]

        regions = [sheet.window.view(labels == value, SIDE) for value in range(labels.max() + 1)]
        shares = [cv2.resize(r, (CELLS, CELLS), interpolation=cv2.INTER_AREA) for r in regions]
        self._inside, self._level = 1 - shares[0], EchoLevel(sheet, self._key, shares)
        objects = [region > 0.5 for region in regions[1:]]
        self._borders = [Border(outliner, sheet, each, patch) for each in objects if each.any()]

        shifts = np.column_stack([sheet.shifted(shift) for shift in np.eye(2)])
        self._wander = _WANDER**2 * _UNIT + _ROAM**2 * shifts @ shifts.T
        self._stiffness = _STRETCHING * sheet.stretching + _BENDING * sheet.bending
        self._stiffness += _CHANGING * (_UNIT - shifts @ np.linalg.pinv(shifts))

        self._state = _State(sheet.rest, 0 * _UNIT, sheet.rest, self._key)
        self._usually_fresh = 0.0
        self._recent: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.poses, self.likeness, self.is_lost = [sheet.rest], [1.0], [False]

    def advance(self, grey: np.ndarray) -> None:
        """Take in the next frame."""
        state = None if self.is_lost[-1] else self._followed(grey)
        if state is None or (state.fresh and state.likeness < _CLEAR):
            found = self._sought(grey)
            lead = state.likeness + 0.25 if state else 0
            if found.likeness > max(_FOUND, lead) and self._is_seen(found.view, 1.2):
                self._start_afresh(state)
                self._keep(found)
                return
        lately = np.mean([*self.likeness[-2:], *[state.likeness if state else 0] * 2])
        if state and lately > np.interp(state.fresh, [0, 1], _LOST) and self._is_seen(state.view):
            self._keep(state)
        else:
            self._start_afresh(state)
            self._lose()

    def settle(self) -> None:
        """Let the latest frames correct those before them."""
        for back in range(2, len(self._recent) + 1):
            pose, (_, predicted, gain) = self._recent[-back][0], self._recent[1 - back]
            self.poses[-back] = pose + gain @ (self.poses[1 - back] - predicted)

    def _keep(self, state: _State) -> None:
        self._state = state
        self._usually_fresh += (state.fresh - self._usually_fresh) / min(len(self.poses), 20)
        self.poses.append(state.pose)
        self.likeness.append(state.likeness)
        self.is_lost.append(False)
        if len(self._recent) == 2 * _LAG:
            self.settle()
            del self._recent[:_LAG]

    def _start_afresh(self, dropped: _State | None) -> None:
        """The frames so far are settled without this one."""
        if dropped:
            self._recent.pop()
        self.settle()
        self._recent.clear()

    def _lose(self) -> None:
        """Mark this frame, and those before it in which the objects were already fading."""
        frame = len(self.poses) - 1
        while not self.is_lost[frame] and self.likeness[frame] < _CLEAR:
            self.is_lost[frame] = True
            frame -= 1
        self.poses.append(self.poses[frame])
        self.likeness.append(0.0)
        self.is_lost.append(True)

    def _followed(self, grey: np.ndarray) -> _State:
        sheet, last = self.sheet, self._state
        patch = Patch(sheet, grey, self._field, last.pose, margin=0.2)
        view, predicted, chained, fresh = self._chained(patch)
        pose, speed = predicted, predicted - last.pose
        precision = _inverse(last.spread + _inverse(chained) + fresh**2 * self._wander)

        anchor, agreement = flow(sheet, self._key, view, self._scales[: 2 if fresh == 1 else 3])
        known = Evidence(precision, sheet.rest) + self._shape_at(predicted)
        known += anchor.after(predicted - view.pose) * _ANCHORED
        if fresh:
            pose = predicted + known.change()
            step = self._level.nearest_shift(view) - sheet.shift_of(pose - view.pose)
            pose += fresh * sheet.shifted(step)
            for _ in range(2):
                view = View(patch, pose, self._key)
                level = self._level.evidence(view).after(predicted - pose) * (fresh * _LEVEL)
                pose = predicted + (known + level).change()
            known += level
        turn, rest = divmod(len(self.poses), _NETWORK_EVERY)
        if fresh and rest == 1:
            self._level.learn(view)
        if self._borders and not rest:
            border = self._borders[turn % len(self._borders)].evidence(patch, pose)
            known += border.after(predicted - pose) * (_NETWORK + fresh * _NETWORK_FRESH)

        spread = _inverse(known.precision)
        pose = sheet.unfolded(predicted + spread @ known.pull)
        self._recent.append((pose, predicted, last.spread @ precision))
        speed += fresh / 2 * (sheet.shifted(sheet.shift_of(pose - predicted)) - speed)
        return _State(pose, spread, speed, view, self._likeness(view, agreement), fresh)

    def _chained(self, patch: Patch) -> tuple[View, np.ndarray, np.ndarray, float]:
        """Match the frame before, from coarse to fine.

        Returns the last view, the pose, its precision, and how new the speckle is.
        """
        last = self._state
        precision, pose, fresh = 0 * _UNIT, last.pose + _MOMENTUM * last.speed, 0.0
        for scales in filter(None, (self._scales[:1], self._scales[1:2], self._scales[2:])):
            view = View(patch, pose, self._key)
            evidence, agreement = flow(self.sheet, last.view, view, scales)
            evidence = evidence.after(last.view.pose - last.pose)
            precision = _COARSER * precision + _CHAINED * evidence.precision
            pose = pose + Evidence(precision + _UNIT / _JERK**2, _CHAINED * evidence.pull).change()
            if scales == [CELLS] and (fresh := float(np.interp(agreement, _FRESH, [1, 0]))) == 1:
                break
        return view, pose, precision + _UNIT / _JERK**2, fresh

    def _sought(self, grey: np.ndarray) -> _State:
        """The likeliest place near the last one, judged by the key frame alone."""
        sheet = self.sheet
        patch = Patch(sheet, grey, self._field, self.poses[-1], margin=0.9)
        pose = sheet.shifted(self._level.farthest_shift(patch, sheet.shift_of(self.poses[-1])))
        leeway = Evidence(_UNIT / (3 * _JERK) ** 2, sheet.rest)
        for finest in (1, 1, 2, 2, 3):
            view = View(patch, pose, self._key)
            evidence, agreement = flow(sheet, self._key, view, self._scales[:finest])
            pose = pose + (leeway + evidence * _CHAINED).change()
        likeness = self._likeness(view, agreement)
        if self._usually_fresh < 0.5:  # a like shape is not enough where detail could tell
            likeness = min(likeness, _detail(agreement) + 0.1)
        return _State(pose, _JERK**2 * _UNIT, sheet.rest, view, likeness, self._usually_fresh)

    def _shape_at(self, pose: np.ndarray) -> Evidence:
        firmness = 1 / (1 + pose @ self.sheet.stretching @ pose / _YIELDS_AT**2)
        return Evidence(self._stiffness, self.sheet.rest).after(pose) * firmness

    def _likeness(self, view: View, agreement: float) -> float:
        """By the step across the outlines; and by the tissue's detail, most if there is no step."""
        step = self._level.presence(view)
        say = np.interp(self._level.clarity, [0.4, 0.75], [1, 0.3])
        return float(step + say * max(_detail(agreement) - step, 0))

    def _is_seen(self, view: View, margin: float = 1) -> bool:
        now, at_first = (
            (each.on(CELLS)[..., 1] * self._inside).sum() for each in (view, self._key)
        )
        return bool(now >= margin * _LEAST_SEEN * at_first)


def _detail(agreement: float) -> float:
    """From 0 for the agreement of unrelated tissue, to 1."""
    return min((agreement - 0.13) / 0.35, 1)


def _inverse(covariance: np.ndarray) -> np.ndarray:
    return cv2.invert(covariance, flags=cv2.DECOMP_CHOLESKY)[1]
