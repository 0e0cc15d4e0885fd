"""What kind of speckle an image has: how coarse its grain is, and how echoes became grey levels.

Both come from small groups of nearby voxels, so the regions in the image hardly matter.
"""

from typing import NamedTuple

import numpy as np

KINDS = ("envelope", "power", "log", "processed")
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])
_SAMPLES = 8192
# For a Gaussian point-spread function, differences at a lag of 2σ are this much larger than at σ.
_GROWTH_AT_GRAIN = 1.46
_LOG_RANGE = 1.81  # the median range of three logarithms of exponential powers


class Display(NamedTuple):
    """How echo power became grey levels.

    The first three ``KINDS`` are fully developed speckle. A scanner's smoothed picture is
    "processed": its power is taken to be the square of its grey level.
    """

    kind: str
    offset: float = 0.0  # the grey level of no power; for "log", of unit power
    gain: float = 1.0  # grey levels in one unit of amplitude, of power, or of log power

    def power(self, grey: np.ndarray) -> np.ndarray:
        scaled = np.subtract(grey, self.offset, dtype=np.float32)
        scaled *= np.float32(1 / self.gain)
        if self.kind == "log":
            return np.exp(scaled.clip(-40, 40, out=scaled), out=scaled)
        return scaled if self.kind == "power" else np.square(scaled, out=scaled)

    def level(self, power: np.ndarray) -> np.ndarray:
        """Power on the scale where speckle is as strong in dark tissue as in bright."""
        power = np.maximum(power, 1e-20)
        return np.sqrt(np.sqrt(power)) if self.kind == "processed" else np.log(power)

    def grey(self, level: np.ndarray) -> np.ndarray:
        """The grey level that has this ``level``."""
        if self.kind == "processed":
            return self.offset + self.gain * np.square(level)
        if self.kind == "log":
            return self.offset + self.gain * level
        return self.offset + self.gain * np.exp(level if self.kind == "power" else level / 2)


class Speckle(NamedTuple):
    display: Display
    grain: np.ndarray  # the point-spread function's σ along each axis, in voxels
    is_uniform: bool  # within regions; anatomy has structure at every scale instead


def describe_speckle(grey: np.ndarray, inside: np.ndarray) -> Speckle:
    """Look at a fixed, evenly spread sample of the voxels ``inside``."""
    places = np.flatnonzero(inside)
    places = places[np.linspace(0, len(places) - 1, min(_SAMPLES, len(places))).astype(int)]
    indices = np.unravel_index(places, grey.shape)
    values, valid = grey.ravel(), inside.ravel()

    def chain(axis: int, lag: int, count: int) -> np.ndarray:
        """(count, samples): voxels in a line, ``lag`` apart."""
        starts = places[indices[axis] + (count - 1) * lag < grey.shape[axis]]
        at = starts + np.arange(count)[:, None] * lag * int(np.prod(grey.shape[axis + 1 :]))
        return values[at.compress(valid[at].all(axis=0), axis=1)].astype(float)

    def roughness(axis: int, lag: int) -> float:
        """The mean difference, with the few across borders cut down."""
        steps = np.abs(np.subtract(*chain(axis, lag, 2)))
        return np.minimum(steps, 2.5 * steps.mean()).mean() if len(steps) > 50 else np.nan

    grain, is_uniform = np.full(grey.ndim, 0.5), True
    for axis in range(grey.ndim):
        table = {lag: roughness(axis, lag) for lag in _LAGS.tolist()}
        lags = np.array([lag for lag in table if table.get(2 * lag, 0) > 0 and table[lag] > 0])
        growth = np.array([table[2 * lag] / table[lag] for lag in lags])
        if len(lags) and growth.max() > _GROWTH_AT_GRAIN:
            falling = slice(growth.argmax(), None)
            curve = -np.minimum.accumulate(growth[falling])
            grain[axis] = np.interp(-_GROWTH_AT_GRAIN, curve, lags[falling])
        elif len(lags):
            grain[axis] = np.interp(growth[0], [1.1, _GROWTH_AT_GRAIN], [0.5, 1])
        # Unlike anatomy, speckle stops growing rougher beyond its grain.
        if len(lags) and lags[-1] >= 4:
            is_uniform &= bool(np.interp(3 * grain[axis], lags, growth) < 1.17)

    triples = np.hstack([chain(a, round(2.5 * grain[a] + 1), 3) for a in range(grey.ndim)])
    floor = min(float(grey.min(where=inside, initial=grey.max())), 0.0)
    scale = float(values[places].mean(dtype=float)) - floor or 1.0
    display = _display(triples, floor, scale) if is_uniform else Display("processed", floor, scale)
    return Speckle(display, grain, is_uniform)


def _display(triples: np.ndarray, floor: float, scale: float) -> Display:
    """Tell the kind from the skew and the contrast of independent samples of the same tissue."""
    low, high = triples.min(axis=0), triples.max(axis=0)
    varied = high > low
    if varied.sum() > 100:
        spread = (high - low)[varied]
        middle = (triples.sum(axis=0) - low - high)[varied]
        # Rayleigh speckle: 0.07 and 0.43. Its square: 0.22 and 0.72. Its logarithm: skew −0.1.
        skew = np.mean(((high + low)[varied] - 2 * middle) / spread)
        contrast = np.median(spread / ((high + low)[varied] - 2 * floor))
        if skew < -0.055:
            return Display("log", scale + floor, float(np.median(spread)) / _LOG_RANGE)
        if floor == 0 and 0 < skew < 0.14 and 0.37 < contrast < 0.52:
            return Display("envelope", 0.0, scale)
        if floor == 0 and skew > 0.14 and contrast > 0.65:
            return Display("power", 0.0, scale)
    return Display("processed", floor, scale)
