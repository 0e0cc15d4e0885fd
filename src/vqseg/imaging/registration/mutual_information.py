"""Maximise the mutual information of two volumes over rigid or affine transforms.

References
----------
.. [1] F. Maes, A. Collignon, D. Vandermeulen, G. Marchal and P. Suetens, "Multimodality image
   registration by maximization of mutual information", IEEE Transactions on Medical Imaging 16(2),
   187-198, 1997.
"""

import numpy as np

from vqseg.imaging.registration.pyramid import Level

_BINS, _ITERATIONS = 48, 40
_TAIL = 0.002  # of the values at each end share the last bin, so that a spike takes no range
_WINDOW = np.exp(-0.5 * np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) ** 2.0)
_WINDOW /= _WINDOW.sum(axis=0)  # Parzen's, one bin wide


class MutualInformation:
    """A Parzen estimate between ``fixed`` values and any others in the range of ``moving``."""

    def __init__(self, fixed: np.ndarray, moving: np.ndarray) -> None:
        self._rows = _BINS * np.rint(_to_bins(fixed, *_find_range(fixed))).astype(np.intp)
        self._range = _find_range(moving)

    def __call__(self, moving: np.ndarray) -> tuple[float, np.ndarray]:
        """Give it in nats, and its derivative by each moving value times their number."""
        places = _to_bins(moving, *self._range)
        low = np.minimum(np.floor(places), _BINS - 2)
        cells, fractions = self._rows + low.astype(np.intp), places - low
        upper = np.bincount(cells, fractions, _BINS**2)
        counts = np.bincount(cells, minlength=_BINS**2) - upper + np.roll(upper, 1)
        joint = _WINDOW @ counts.reshape(_BINS, _BINS) @ _WINDOW.T / len(cells) + 1e-9
        logs = np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        derivatives = np.diff(_WINDOW.T @ logs @ _WINDOW, append=0) * self._range[1]
        is_free = (places > 0) & (places < _BINS - 1)
        return float((joint * logs).sum()), derivatives.astype(np.float32).take(cells) * is_free


def _find_range(values: np.ndarray) -> tuple[float, float]:
    """Find the lowest bin's value, and the number of bins in one unit."""
    low, high = np.quantile(values[:: len(values) // 8192 + 1], [_TAIL, 1 - _TAIL]).tolist()
    is_varied = high - low > 1e-4 * max(high, -low)
    return low, (_BINS - 1) / (high - low) if is_varied else 0.0


def _to_bins(values: np.ndarray, low: float, scale: float) -> np.ndarray:
    return np.clip((values - low) * scale, 0, _BINS - 1)


class Match:
    """The mutual information at some indices of ``source``, as a function of the transform."""

    def __init__(
        self,
        target: Level,
        source: Level,
        indices: np.ndarray,
        transform: np.ndarray | None,
        is_rigid: bool,
    ) -> None:
        self._target = target
        self.points = source.affine[:, :3] @ indices + source.affine[:, 3:]
        self._centre = self.points[:3].mean(axis=1)
        self._offsets = (self.points[:3] - self._centre[:, np.newaxis]).astype(np.float32)
        self.radius = float(np.sqrt(np.square(self._offsets).sum(axis=0).mean()))
        seen = target.values.ravel() if transform is None else self._sample(transform)[0]
        self._information = MutualInformation(source.interpolate(indices)[0], seen)
        self._freedoms = _list_freedoms(target, is_rigid)

    def maximise(self, transform: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
        """Find the nearest maximum by BFGS, and give its value and its transform."""
        information, scores = self._evaluate(transform)
        gradient, unit = scores.mean(axis=1, dtype=float), np.eye(len(scores))
        # The scores' outer product is the first guess at the curvature.
        curvature = (scores @ scores.T).astype(float) / scores.shape[1]
        inverse = np.linalg.inv(curvature + (1e-3 * np.trace(curvature) + 1e-30) * unit)
        step = inverse @ gradient
        for _ in range(_ITERATIONS):
            if (length := np.linalg.norm(step)) < tolerance:
                break
            step = step * min(1, 0.2 * self.radius / length)
            trial = transform @ self._step_to_matrix(step)
            found, scores = self._evaluate(trial)
            if found < information:
                step = step / 3
                continue
            change = gradient - scores.mean(axis=1, dtype=float)
            transform, information, gradient = trial, found, gradient - change
            if (curving := step @ change) > 0:
                mixing = unit - np.outer(step, change) / curving
                inverse = mixing @ inverse @ mixing.T + np.outer(step, step) / curving
            else:
                inverse = 2 * inverse
            step = inverse @ gradient
        return information, transform

    def measure_peak(self, transform: np.ndarray, distance: float) -> float:
        """Measure how far the mutual information falls within ``distance`` of ``transform``."""
        aside = [
            transform @ self._step_to_matrix(distance * step)
            for step in np.eye(len(self._freedoms))[-3:]
        ]
        here, *around = (self._evaluate(trial)[0] for trial in (transform, *aside))
        return here - min(around)

    def list_neighbours(self, transform: np.ndarray, distance: float) -> list[np.ndarray]:
        """Move ``transform`` by ``distance`` each way in each degree of freedom."""
        steps = distance * np.eye(len(self._freedoms))
        return [transform @ self._step_to_matrix(step) for step in (*steps, *-steps)]

    def _sample(self, transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sample the target at the moved points, with its gradients in the source's space."""
        mapping = self._target.to_index @ transform
        linear, centre = mapping[:, :3].astype(np.float32), mapping @ np.r_[self._centre, 1]
        indices = linear @ self._offsets + centre.astype(np.float32)[:, np.newaxis]
        values, gradients = self._target.interpolate(indices)
        return values, linear.T @ gradients

    def _evaluate(self, transform: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the mutual information, and each point's term of its gradient (freedoms, points)."""
        values, gradients = self._sample(transform)
        information, derivatives = self._information(values)
        forces = gradients * derivatives
        scores = np.vstack([*(forces[:, np.newaxis] * (self._offsets / self.radius)), forces])
        return information, self._freedoms.astype(np.float32) @ scores

    def _step_to_matrix(self, step: np.ndarray) -> np.ndarray:
        """Make a small transform about the points' centre. Cayley's form keeps it rigid."""
        linear, shift = np.split(step @ self._freedoms, [9])
        half = linear.reshape(3, 3) / (2 * self.radius)
        transform = np.eye(4)
        transform[:3, :3] = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)
        transform[:3, 3] = self._centre - transform[:3, :3] @ self._centre + shift
        return transform


def _list_freedoms(target: Level, is_rigid: bool) -> np.ndarray:
    """List the degrees of freedom as rows: a 3×3 matrix's entries, and then a shift's.

    The shifts come last. A 2-D image moves in its plane.
    """
    axes = rotation_axes = np.eye(3)
    if 1 in target.values.shape:
        normal = target.to_index[target.values.shape.index(1), :3]
        rotation_axes, axes = np.split(np.linalg.svd(normal[np.newaxis])[2], [1])
    if is_rigid:
        matrices = [np.cross(np.eye(3), axis) for axis in rotation_axes]
    else:
        matrices = [np.outer(first, second) for first in axes for second in axes]
    linear = np.reshape(matrices, (-1, 9))
    return np.vstack([np.pad(linear, [(0, 0), (0, 3)]), np.pad(axes, [(0, 0), (9, 0)])])
