"""The echo level under raw speckle, which an "outline-v1" model gets on its second try."""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from vqseg.compat.outline_features import gaussian

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)

Power = Callable[[np.ndarray], np.ndarray]  # from intensities to echo power


def estimate_echo_levels(
    image: np.ndarray, spacing: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Estimate the log power in cells of one grain, up to a constant, and give a cell's sides.

    It blends the magnitudes of several differences by generalised least squares. It is None unless
    the image is fully developed speckle.
    """
    grain = _measure_grain(image)
    if grain is None or (display := _recognise_display(image, grain)) is None:
        return None
    to_power, gain = display
    area = max(np.prod(1.65 * grain), 9, image.size / 60_000) * spacing.prod()
    cell = np.rint(math.sqrt(area) / spacing).clip(1, image.shape).astype(int)
    lags = np.maximum(np.rint(grain / 2.4), 1).astype(int)
    rim = round((2 * lags + 0.5 * grain).max())
    measured = np.zeros(image.shape, bool)
    measured[rim:-rim, rim:-rim] = True
    stencils, smoothing = _make_stencils(grain, lags), 0.25 * grain
    if 2 * measured.sum() <= measured.size:
        measured[:], stencils, smoothing = True, stencils[:1], 0 * grain

    def pool(values: np.ndarray) -> np.ndarray:
        rows = np.add.reduceat(values * measured, range(0, image.shape[0], cell[0]), 0, float)
        return np.add.reduceat(rows, range(0, image.shape[1], cell[1]), 1)

    def mean_magnitudes(values: np.ndarray) -> np.ndarray:
        power = gaussian(to_power(values), smoothing)
        sums = [pool(np.abs(ndimage.correlate(power, stencil))) for stencil in stencils]
        return np.array(sums) / np.maximum(counts, 1)

    counts = pool(np.ones(image.shape))
    means = mean_magnitudes(image)
    floor = 1e-4 * (np.median(means[0, counts > 0]) or 1.0)
    if not (lit := means[0] > floor).any():
        return None
    centres = np.log(np.maximum(means[:, lit] / means[0, lit], 1e-4)).mean(axis=1)[:, None, None]
    estimates = np.log(np.maximum(means / np.exp(centres), floor))
    estimates = estimates.clip(estimates[0] - 2.5, estimates[0] + 2.5)
    levels, steps = estimates[0], _block_steps(estimates, counts / cell.prod())
    if len(estimates) > 1 and steps.shape[1] > 300:
        covariance = np.cov(steps[:, np.abs(steps[0]) <= 4.5 * np.median(np.abs(steps[0]))])
        covariance += np.diag(0.02 * np.diag(covariance) + 1e-9)
        responses = np.ones(len(means))
        if gain is not None:  # each estimate follows the level less, the more of it is white noise
            noisier = mean_magnitudes(_add_noise(image, gain))
            growth = np.log((noisier[:, lit] + 1e-20) / (means[:, lit] + 1e-20)).clip(-1, 1)
            responses -= np.expm1(2 * growth.mean(axis=1)).clip(0, 1) / 2
        blend = np.linalg.solve(covariance, responses)
        levels = np.tensordot(blend / (blend @ responses), estimates, 1)
    return np.where(counts > 0, levels, np.median(levels[counts > 0])), cell


def _sample_lines(image: np.ndarray, axis: int, lag: int, count: int) -> np.ndarray:
    """Sample pixels in lines, ``lag`` apart, as (count, samples)."""
    places = np.linspace(0, image.size - 1, min(8192, image.size)).astype(int)
    fits = np.unravel_index(places, image.shape)[axis] + (count - 1) * lag < image.shape[axis]
    stride = lag * (1 if axis else image.shape[1])
    return image.ravel()[places[fits] + stride * np.arange(count)[:, None]].astype(float)


def _measure_grain(image: np.ndarray) -> np.ndarray | None:
    """Measure the point-spread function's σ along each axis; None if the image shows anatomy."""
    grain = np.full(2, 0.5)
    for axis in range(2):
        steps = {lag: np.abs(np.subtract(*_sample_lines(image, axis, lag, 2))) for lag in _LAGS}
        rough = {n: np.minimum(s, 2.5 * s.mean()).mean() for n, s in steps.items() if len(s) > 50}
        lags = [lag for lag in rough if rough.get(2 * lag, 0) > 0 and rough[lag] > 0]
        growth = np.array([rough[2 * lag] / rough[lag] for lag in lags])
        if lags and growth.max() > 1.46:
            falling = slice(growth.argmax(), None)
            grain[axis] = np.interp(-1.46, -np.minimum.accumulate(growth[falling]), lags[falling])
        elif lags:
            grain[axis] = np.interp(growth[0], [1.1, 1.46], [0.5, 1])
        if lags and lags[-1] >= 4 and np.interp(3 * grain[axis], lags, growth) >= 1.17:
            return None
    return grain


def _recognise_display(image: np.ndarray, grain: np.ndarray) -> tuple[Power, float | None] | None:
    """Tell a logarithm, an envelope and a power apart. Give the conversion, and a linear gain."""
    triples = np.hstack([_sample_lines(image, a, round(2.5 * grain[a] + 1), 3) for a in range(2)])
    low, middle, high = np.sort(triples[:, np.ptp(triples, axis=0) > 0], axis=0)
    if len(low) <= 100:
        return None
    floor = min(float(image.min()), 0.0)
    scale = float(_sample_lines(image, 0, 1, 1).mean()) - floor or 1.0
    skew = np.mean((high + low - 2 * middle) / (high - low))
    contrast = np.median((high - low) / (high + low - 2 * floor))
    if skew < -0.055:
        gain = np.median(high - low) / 1.81
        return lambda values: np.exp(((values - (scale + floor)) / gain).clip(-40, 40)), None
    if floor == 0 and 0 < skew < 0.14 and 0.37 < contrast < 0.52:
        return lambda values: np.square(values / scale), scale
    if floor == 0 and skew > 0.14 and contrast > 0.65:
        return lambda values: values / scale, scale
    return None


def _make_stencils(grain: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Make 1, ∇² + 1, (∂a² − ∂b²)(∇² + 4) and ∂a∂b(∇² + 4), in units of the grain."""

    def bend(stencil: np.ndarray, axis: int) -> np.ndarray:
        return (grain / lags)[axis] ** 2 * ndimage.correlate1d(
            stencil, [1, -2, 1], axis, mode="wrap"
        )

    one = np.pad([[1.0]], 2)
    laplacian = bend(one, 0) + bend(one, 1)
    sharp = laplacian + 4 * one
    mixed = ndimage.correlate(sharp, np.outer([1, 0, -1], [1, 0, -1]), mode="wrap")
    stencils = np.zeros((4, *(4 * lags + 1)))
    stencils[:, :: lags[0], :: lags[1]] = (
        one,
        laplacian + one,
        bend(sharp, 0) - bend(sharp, 1),
        mixed,
    )
    return stencils


def _add_noise(image: np.ndarray, gain: float) -> np.ndarray:
    """Add as much white noise as the image has."""
    middle = image[tuple(slice(max(n // 2 - 64, 0), n // 2 + 64) for n in image.shape)]
    residue = np.abs(np.diff(np.diff(middle.astype(np.float32), 3, 0), 3, 1))
    deviation = 1.483 * np.median(residue[residue != 0]) / 20 if residue.any() else 0.0
    noise = np.random.default_rng(0).random(image.shape, np.float32) - 0.5
    return image + noise * min(deviation, 0.08 * gain) * math.sqrt(12)


def _block_steps(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """List the differences between the means of nearby blocks of cells, as (len(maps), pairs)."""
    sizes = [min(4, max(count // 3, 1)) for count in weights.shape]
    inner = tuple(
        slice(s // 2, n - (s - 1) // 2) for s, n in zip(sizes, weights.shape, strict=True)
    )
    shares = ndimage.uniform_filter(weights, sizes)[inner]
    means = ndimage.uniform_filter(maps * weights, [1, *sizes])[:, *inner] / shares.clip(1e-6)
    whole, steps = shares > 0.8 * shares.max(), []
    for axis, size in enumerate(sizes):
        lines, valid, lag = means.swapaxes(1, axis + 1), whole.swapaxes(0, axis), size + size // 2
        steps.append((lines[:, lag:] - lines[:, :-lag])[:, valid[lag:] & valid[:-lag]])
    return np.hstack(steps) * math.sqrt(math.prod(sizes) / 2)
