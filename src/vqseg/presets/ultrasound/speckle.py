"""Describe an image's speckle, and estimate the echo level under it in cells of one grain.

Both come from small groups of nearby voxels, so the regions in the image hardly matter.

A cell's mean power is its squared L2 mean. In fully developed speckle the magnitudes of the power's
finite differences scale with it too, and vary partly on their own. The best linear blend of these
estimates, found from the image itself, has under half the variance.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from vqseg.imaging.filters import box_mean, gaussian
from vqseg.imaging.morphology import erode
from vqseg.prototypes.kernels.stencils import pooled_magnitudes

_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])
_SAMPLES = 8192
# For a Gaussian point-spread function, differences at a lag of 2σ are this much larger than at σ.
_GROWTH_AT_GRAIN = 1.46
_LOG_RANGE = 1.81  # the median range of three logarithms of exponential powers

_CELL_IN_GRAINS = 1.65
_REACH = 2  # of the stencils, in lags
_GRAIN_IN_LAGS = 2.4
_SMOOTHING = 0.25  # grains; finer detail is rounding and electronic noise
_BLOCK = 4  # cells; the means of blocks this wide are all but independent
_MOST_CELLS = {2: 60_000, 3: 250_000}  # by the number of axes
_MOST_PROCESSED_CELLS = {2: 16_000, 3: 40_000}


class Display(NamedTuple):
    """How echo power became grey levels.

    The first three ``DISPLAY_KINDS`` are fully developed speckle. A scanner's smoothed image is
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
        """Bring power to the scale where speckle is as strong in dark tissue as in bright."""
        power = np.maximum(power, 1e-20)
        return np.sqrt(np.sqrt(power)) if self.kind == "processed" else np.log(power)

    def grey(self, level: np.ndarray) -> np.ndarray:
        """Find the intensity that has this ``level``."""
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
    """Measure the speckle's grain and display, on an evenly spread sample of ``inside``."""
    places = np.flatnonzero(inside)
    places = places[np.linspace(0, len(places) - 1, min(_SAMPLES, len(places))).astype(int)]
    indices = np.unravel_index(places, grey.shape)
    values, valid = grey.ravel(), inside.ravel()

    def sample_lines(axis: int, lag: int, count: int) -> np.ndarray:
        """Sample voxels in lines, ``lag`` apart, as (count, samples)."""
        starts = places[indices[axis] + (count - 1) * lag < grey.shape[axis]]
        at = starts + np.arange(count)[:, None] * lag * int(np.prod(grey.shape[axis + 1 :]))
        return values[at.compress(valid[at].all(axis=0), axis=1)].astype(float)

    def roughness(axis: int, lag: int) -> float:
        """Compute the mean difference, with the few across borders clipped."""
        steps = np.abs(np.subtract(*sample_lines(axis, lag, 2)))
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

    triples = np.hstack([sample_lines(a, round(2.5 * grain[a] + 1), 3) for a in range(grey.ndim)])
    floor = min(float(grey.min(where=inside, initial=grey.max())), 0.0)
    scale = float(values[places].mean(dtype=float)) - floor or 1.0
    display = _recognise_display(triples, floor, scale)
    if display.kind == "envelope" and not is_uniform:
        # A bright region outweighs the rest of an envelope. In the logarithm all count alike.
        is_uniform = describe_speckle(np.log(grey / scale + 0.01), inside).is_uniform
    return Speckle(display if is_uniform else Display("processed", floor, scale), grain, is_uniform)


def _recognise_display(triples: np.ndarray, floor: float, scale: float) -> Display:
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


class LevelEstimator:
    """Measures frames that are like the one it was made from.

    Attributes
    ----------
    cell, steps
        A cell's sides, in voxels and in the units of ``spacing``.
    weights
        The share of each cell that is measured.
    variance
        Of a cell's level, as if cells were independent.
    """

    def __init__(
        self,
        grey: np.ndarray,
        inside: np.ndarray,
        spacing: tuple[float, ...],
        speckle: Speckle,
    ) -> None:
        display, grain, is_uniform = speckle
        # In anatomy, what varies over wider blocks is no noise.
        self._block = _BLOCK if is_uniform else 2
        self.display, is_processed = display, display.kind == "processed"
        self.cell = _choose_cell(grey.shape, np.array(spacing), grain, is_processed)
        self.steps = np.multiply(self.cell, spacing)
        lags = np.maximum(np.rint(grain / _GRAIN_IN_LAGS), 1)
        self._lags = lags.astype(int).tolist()
        self._stencils, self._smoothing = np.ones((1,) * (grey.ndim + 1)), np.zeros(grey.ndim)
        if not is_processed:
            inner = _erode_from_edges(inside, round((_REACH * lags + 0.5 * grain).max()))
            if 2 * np.count_nonzero(inner) > np.count_nonzero(inside):
                inside, self._stencils = inner, _make_stencils(grain / lags)
                self._smoothing = _SMOOTHING * grain
        self._measured = inside.astype(np.float32)
        self._counts = self._pool(self._measured, self._stencils[:1])[0]
        self.weights = self._counts / math.prod(self.cell)
        self._floor = 0.0
        self._centres = np.zeros((len(self._stencils),) + (1,) * grey.ndim, np.float32)
        self._blend = np.eye(len(self._stencils), dtype=np.float32)[0]
        self._bias = 0.0
        if not is_processed:
            self._calibrate(grey)
        self.variance = self.noise(self.levels(grey)[None])
        if not is_processed:
            # In a small image most steps between blocks may cross a border, and look like noise.
            # Developed speckle is never noisier than its correlation area, in cells, allows.
            cells_per_grain = np.maximum(math.sqrt(2 * math.pi) * grain / self.cell, 1).prod()
            self.variance = min(self.variance, float(cells_per_grain))

    def levels(self, grey: np.ndarray) -> np.ndarray:
        """Estimate each cell's level: see ``Display.level``."""
        levels = (
            np.einsum("k,k...", self._blend, self._estimate_levels(self._pool_power(grey)))
            + self._bias
        )
        return np.where(self.weights > 0, levels, np.float32(0))

    def noise(self, levels: np.ndarray) -> float:
        """Estimate the ``variance`` of some frames' levels, from the steps between blocks."""
        # Single cells give a lower bound, which steadies the estimate in a small image.
        sizes = (np.abs(self._block_steps(levels, block)) for block in (self._block, 1))
        return float(max([0.02, *(1.483 * np.median(s) for s in sizes if s.size)]) ** 2)

    def _pool(self, array: np.ndarray, stencils: np.ndarray) -> np.ndarray:
        return pooled_magnitudes(array, self._measured, stencils, self._lags, self.cell)

    def _pool_power(self, grey: np.ndarray) -> np.ndarray:
        power = self.display.power(grey)
        if self._smoothing.any():
            power = gaussian(power, self._smoothing)
        return self._pool(power, self._stencils) / np.maximum(self._counts, 1)

    def _estimate_levels(self, means: np.ndarray) -> np.ndarray:
        """Estimate the level from each difference, clipped so that flat patches do no harm."""
        estimates = self.display.level(np.maximum(means, self._floor * np.exp(self._centres)))
        estimates -= self._centres
        return estimates.clip(estimates[0] - 2.5, estimates[0] + 2.5)

    def _calibrate(self, grey: np.ndarray) -> None:
        """Fit the blend of the estimates, by generalised least squares."""
        means, measured = self._pool_power(grey), self.weights > 0
        typical = float(np.median(means[0, measured]))
        self._floor = 1e-4 * (typical or 1.0)
        lit = measured & (means[0] > self._floor)
        if not lit.any():
            return
        ratios = np.maximum(means[:, lit] / means[0, lit], 1e-4)
        self._centres = np.log(ratios).mean(axis=1).reshape(self._centres.shape)
        estimates = self._estimate_levels(means)
        steps = self._block_steps(estimates, _BLOCK)
        if len(estimates) > 1 and steps.shape[1] > 300:
            # Steps across borders are no noise.
            steps = steps[:, np.abs(steps[0]) <= 4.5 * np.median(np.abs(steps[0]))]
            covariance = np.cov(steps)
            covariance += np.diag(0.02 * np.diag(covariance) + 1e-9)
            responses = self._measure_responses(grey, means, lit)
            blend = np.linalg.solve(covariance, responses)
            self._blend = (blend / (blend @ responses)).astype(np.float32)
        # The mean of logarithms lies below the logarithm of the mean.
        share = box_mean(lit, 5)[lit]
        local_power = box_mean(means[0] * lit, 5)[lit] / share
        local_level = box_mean(self.levels(grey) * lit, 5)[lit] / share
        self._bias = float(np.median(np.log(local_power) - local_level))

    def _measure_responses(
        self, grey: np.ndarray, means: np.ndarray, lit: np.ndarray
    ) -> np.ndarray:
        """Measure how far each estimate follows the true level, which white noise lessens.

        Without this the blend would favour the steadiest estimates, which are those of rounding
        and of the electronics. More such noise is added, to see what share it has.
        """
        if self.display.kind == "log":
            return np.ones(len(means))
        finest = grey[tuple(slice(max(n // 2 - 64, 0), n // 2 + 64) for n in grey.shape)]
        axes = np.argsort(finest.shape)[-2:].tolist()
        residue = np.diff(np.diff(finest.astype(np.float32), 3, axes[0]), 3, axes[1])
        residue = np.abs(residue[residue != 0])
        deviation = 1.483 * np.median(residue) / 20 if len(residue) else 0.0
        # Fine speckle looks like noise too; but it is far stronger.
        deviation = min(deviation, 0.08 * self.display.gain)
        noise = np.random.default_rng(0).random(grey.shape, np.float32) - np.float32(0.5)
        noisier = self._pool_power(grey + noise * np.float32(deviation * math.sqrt(12)))
        growth = np.log((noisier[:, lit] + 1e-20) / (means[:, lit] + 1e-20)).clip(-1, 1)
        return 1 - np.expm1(2 * growth.mean(axis=1)).clip(0, 1) / 2

    def _block_steps(self, maps: np.ndarray, block: int) -> np.ndarray:
        """List the steps between nearby blocks, scaled to a cell's noise: (len(maps), pairs)."""
        sizes = [min(block, max(count // 3, 1)) for count in self.weights.shape]
        inner = tuple(
            slice(s // 2, n - (s - 1) // 2) for s, n in zip(sizes, maps.shape[1:], strict=True)
        )
        shares = box_mean(self.weights, sizes)[inner]
        means = np.array([box_mean(values * self.weights, sizes)[inner] for values in maps])
        means /= np.maximum(shares, 1e-6)
        whole, steps = shares > 0.8 * shares.max(), []
        for axis, size in enumerate(sizes):
            lines, valid = means.swapaxes(1, axis + 1), whole.swapaxes(0, axis)
            lag = size + size // 2  # a gap keeps the blocks from sharing grains
            steps.append((lines[:, lag:] - lines[:, :-lag])[:, valid[lag:] & valid[:-lag]])
        return np.hstack(steps) * math.sqrt(math.prod(sizes) / 2)


def _choose_cell(
    shape: tuple[int, ...], spacing: np.ndarray, grain: np.ndarray, is_processed: bool
) -> tuple[int, ...]:
    """Choose the sides, in voxels, of a near cube that holds about a grain."""
    size = math.prod(shape)
    if is_processed:
        voxels = max(4, size / _MOST_PROCESSED_CELLS[len(shape)])
    else:
        voxels = max(9, size / _MOST_CELLS[len(shape)], float(np.prod(_CELL_IN_GRAINS * grain)))
    side = (voxels * spacing.prod()) ** (1 / len(shape))
    return tuple(np.rint(side / spacing).clip(1, shape).astype(int).tolist())


def _make_stencils(grain: np.ndarray) -> np.ndarray:
    """Make the identity, a filter that undoes some of the beam's blur, and two quadrupoles.

    In units of the grain: 1, ∇² + 1, (∂a² − ∂b²)(∇² + 4) and ∂a∂b(∇² + 4). Further ones add little.
    """
    axes = range(len(grain))

    def slope(stencil: np.ndarray, axis: int) -> np.ndarray:
        return np.roll(stencil, 1, axis) - np.roll(stencil, -1, axis)

    def bend(stencil: np.ndarray, axis: int) -> np.ndarray:
        sides = np.roll(stencil, 1, axis) + np.roll(stencil, -1, axis)
        return grain[axis] ** 2 * (sides - 2 * stencil)

    one = np.pad(np.ones((1,) * len(grain)), _REACH)
    laplacian = np.sum([bend(one, axis) for axis in axes], axis=0)
    sharp = laplacian + 4 * one
    return np.array([
        one,
        laplacian + one,
        *(bend(sharp, a) - bend(sharp, b) for a, b in itertools.pairwise(axes)),
        *(slope(slope(sharp, a), b) for a, b in itertools.combinations(axes, 2)),
    ])  # fmt: skip


def _erode_from_edges(inside: np.ndarray, reach: int) -> np.ndarray:
    """Erode a mask, taking all beyond the array to lie outside it."""
    return erode(np.pad(inside, 1), reach)[(slice(1, -1),) * inside.ndim]
