"""The mutual information of two images' values at the same points, and its slope."""

import numpy as np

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
