"""Find the rigid transform that maximises the mutual information of two volumes."""

import numpy as np

from vqseg.imaging.registration.pyramid import Level

_BINS = 48
_TAIL = 0.002  # of the values at each end share the last bin, so that a spike takes no range
_WINDOW = np.exp(-0.5 * np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) ** 2.0)
_WINDOW /= _WINDOW.sum(axis=0)  # Parzen's, one bin wide


class MutualInformation:
    """Between ``fixed`` values and any others at those points, in the range of ``moving``."""

    def __init__(self, fixed: np.ndarray, moving: np.ndarray) -> None:
        self._rows = _BINS * np.rint(_in_bins(fixed, *_range(fixed))).astype(np.intp)
        self._range = _range(moving)

    def __call__(self, moving: np.ndarray) -> tuple[float, np.ndarray]:
        """In nats; and the number of points times its derivative by each moving value."""
        places = _in_bins(moving, *self._range)
        low = np.minimum(np.floor(places), _BINS - 2)
        cells, shares = self._rows + low.astype(np.intp), places - low
        upper = np.bincount(cells, shares, _BINS**2)
        counts = np.bincount(cells, minlength=_BINS**2) - upper + np.roll(upper, 1)
        joint = _WINDOW @ counts.reshape(_BINS, _BINS) @ _WINDOW.T / len(cells) + 1e-9
        logs = np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        rises = np.diff(_WINDOW.T @ logs @ _WINDOW, append=0) * self._range[1]
        is_free = (places > 0) & (places < _BINS - 1)
        return float((joint * logs).sum()), rises.astype(np.float32).take(cells) * is_free


def _range(values: np.ndarray) -> tuple[float, float]:
    """The lowest bin's value, and the bins in one unit."""
    low, high = np.quantile(values[:: len(values) // 8192 + 1], [_TAIL, 1 - _TAIL]).tolist()
    return low, (_BINS - 1) / (high - low) if high - low > 1e-4 * max(high, -low) else 0.0


def _in_bins(values: np.ndarray, low: float, scale: float) -> np.ndarray:
    return np.clip((values - low) * scale, 0, _BINS - 1)


_ITERATIONS = 40


class Match:
    """How well ``target`` agrees with ``source`` at some of its indices, after a motion."""

    def __init__(
        self, target: Level, source: Level, indices: np.ndarray, motion: np.ndarray | None
    ) -> None:
        self._target = target
        self.points = source.affine[:, :3] @ indices + source.affine[:, 3:]
        self._centre = self.points[:3].mean(axis=1)
        self._offsets = (self.points[:3] - self._centre[:, np.newaxis]).astype(np.float32)
        self.radius = float(np.sqrt(np.square(self._offsets).sum(axis=0).mean()))
        seen = target.values.ravel() if motion is None else self._read(motion)[0]
        self._information = MutualInformation(source.at(indices)[0], seen)
        self._freedoms = np.eye(6)  # turns, in millimetres at the radius, then shifts
        if 1 in target.values.shape:  # a picture moves in its plane
            normal = target.to_index[target.values.shape.index(1), :3]
            normal, *plane = np.linalg.svd(normal[np.newaxis])[2]
            self._freedoms = np.block([[normal, np.zeros(3)], [np.zeros((2, 3)), np.array(plane)]])

    def climb(self, motion: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
        """The greatest mutual information near ``motion``, and the motion that has it, by BFGS."""
        information, scores = self._evaluate(motion)
        slope, unit = scores.mean(axis=1, dtype=float), np.eye(len(scores))
        # The scores' outer product is the first guess at the curvature.
        curvature = (scores @ scores.T).astype(float) / scores.shape[1]
        inverse = np.linalg.inv(curvature + (1e-3 * np.trace(curvature) + 1e-30) * unit)
        step = inverse @ slope
        for _ in range(_ITERATIONS):
            if (length := np.linalg.norm(step)) < tolerance:
                break
            step = step * min(1, 0.2 * self.radius / length)
            trial = motion @ self._rigid(step)
            found, scores = self._evaluate(trial)
            if found < information:
                step = step / 3
                continue
            change = slope - scores.mean(axis=1, dtype=float)
            motion, information, slope = trial, found, slope - change
            if (bend := step @ change) > 0:
                mixing = unit - np.outer(step, change) / bend
                inverse = mixing @ inverse @ mixing.T + np.outer(step, step) / bend
            else:
                inverse = 2 * inverse
            step = inverse @ slope
        return information, motion

    def peak(self, motion: np.ndarray, distance: float) -> float:
        """How far the mutual information falls within ``distance`` of ``motion``."""
        aside = [motion @ self._rigid(distance * step) for step in np.eye(len(self._freedoms))[-3:]]
        here, *around = (self._evaluate(each)[0] for each in (motion, *aside))
        return here - min(around)

    def neighbours(self, motion: np.ndarray, distance: float) -> list[np.ndarray]:
        """``motion``, turned or shifted by ``distance`` each way in each freedom."""
        steps = distance * np.eye(len(self._freedoms))
        return [motion @ self._rigid(step) for step in (*steps, *-steps)]

    def _read(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target's values at the moved points, and their slopes in the source's space."""
        mapping = self._target.to_index @ motion
        linear, centre = mapping[:, :3].astype(np.float32), mapping @ np.r_[self._centre, 1]
        indices = linear @ self._offsets + centre.astype(np.float32)[:, np.newaxis]
        values, slopes = self._target.at(indices)
        return values, linear.T @ slopes

    def _evaluate(self, motion: np.ndarray) -> tuple[float, np.ndarray]:
        """The mutual information, and each point's part in its slope: (freedoms, points)."""
        values, slopes = self._read(motion)
        information, rises = self._information(values)
        (x, y, z), (a, b, c) = self._offsets / self.radius, slopes * rises
        scores = np.array([y * c - z * b, z * a - x * c, x * b - y * a, a, b, c])
        return information, self._freedoms.astype(np.float32) @ scores

    def _rigid(self, step: np.ndarray) -> np.ndarray:
        """A small motion about the points' centre, with Cayley's form of the rotation."""
        turn, shift = np.split(step @ self._freedoms, 2)
        half = np.cross(np.eye(3), turn / (2 * self.radius))
        motion = np.eye(4)
        motion[:3, :3] = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)
        motion[:3, 3] = self._centre - motion[:3, :3] @ self._centre + shift
        return motion
