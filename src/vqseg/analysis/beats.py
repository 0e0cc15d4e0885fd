"""The area curve of a cine loop, and the beats in it."""

from dataclasses import dataclass
from itertools import compress, pairwise
from math import sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from vqseg.core.image import Labels
from vqseg.imaging.runs import count_values

MIN_FRAMES = 6
MAX_GAP = 2  # lost frames that one beat may pass over
MIN_CHANGE = 0.04  # of the area, in a steady rhythm: about an artery's pulse
CLEAR_CHANGE = 0.15  # of the area, where there are too few beats to show a rhythm
WEAKEST_BEAT = 0.22  # of the curve's range; a smaller swing is a ripple, such as a dicrotic notch
NOISE_MARGIN = 5.0  # standard deviations of the noise that a swing must exceed
REPEATS = 0.75  # correlation of a curve with itself a beat later, that shows a steady rhythm
MAX_SECONDS, MAX_FRAMES = 0.9, 36  # from 20 to 80 % of a lone swing; a slower one is a drift


@dataclass(frozen=True)
class Beat:
    """One contraction.

    Attributes
    ----------
    largest, smallest
        The frames of largest and of smallest area: end-diastole and end-systole, for a ventricle.
    change
        The fractional area change, (largest - smallest) / largest.
    whole
        Whether the curve is seen to turn at both frames. If not, it ends or is lost at one.
    """

    largest: int
    smallest: int
    change: float
    whole: bool


def area_curves(labels: Labels) -> dict[int, np.ndarray]:
    """Measure each class's area (or volume) in each frame, in the grid's unit; NaN if lost.

    Examples
    --------
    >>> area_curves(Labels.from_array([[[0, 2, 2]], [[0, 0, 0]]], spacing=0.5, frame_axis=0))
    {2: array([0.5, nan])}
    """
    grid = labels.grid.squeezed()
    axes = grid.world_affine[:3, : grid.ndim]
    voxel = sqrt(np.linalg.det(axes.T @ axes))
    curves: dict[int, np.ndarray] = {}
    for index, frame in enumerate(labels.stack):
        values, counts = count_values(frame.ravel(order="K"))
        for value, voxels in zip(values.tolist(), counts, strict=True):
            if value not in curves:
                curves[value] = np.full(labels.frames, np.nan)
            curves[value][index] = voxels * voxel
    return {value: curves[value] for value in sorted(curves) if value}


def find_beats(
    curve: ArrayLike, times: ArrayLike | None = None, clear_change: float = CLEAR_CHANGE
) -> list[Beat]:
    """Find the beats of an area or volume curve, in any rhythm; none if it does not pulse.

    A beat is a fall from a maximum to the next minimum. A loop too short to hold a fall gives its
    rise instead. Frames with NaN or 0 are skipped. ``times`` has each frame's, in seconds.

    Examples
    --------
    >>> curve = 80 + 20 * np.cos(np.arange(45) * np.pi / 10)
    >>> [(beat.largest, beat.smallest, round(beat.change, 2)) for beat in find_beats(curve)]
    [(0, 10, 0.4), (20, 30, 0.4)]
    """
    areas = np.asarray(curve, float)
    seen = np.flatnonzero(areas > 0)
    if len(seen) < MIN_FRAMES:
        return []
    seen = seen[~_find_spikes(areas[seen])]
    noise = _estimate_noise(areas[seen])
    stretches = np.split(seen, np.flatnonzero(np.diff(seen) > MAX_GAP + 1) + 1)
    swings = [
        swing
        for frames in stretches
        if len(frames) >= MIN_FRAMES
        for swing in _find_swings(areas, frames, noise)
    ]
    swings = [swing for swing in swings if swing.whole or _is_complete(swing, swings, areas)]
    beats = [swing for swing in swings if swing.largest < swing.smallest] or swings[:1]
    if not beats:
        return []

    clock = np.arange(len(areas)) if times is None else np.asarray(times, float)
    durations = np.array([_time_swing(beat, areas, clock) for beat in beats])
    if durations.min() > (MAX_FRAMES if times is None else MAX_SECONDS) and len(beats) < 3:
        return []
    changes = np.array([beat.change for beat in beats])
    span = (clock[-1] - clock[0]) * len(seen) / len(areas)
    least = max(clear_change, min(12 * noise / np.median(areas[seen]), 2 * CLEAR_CHANGE))
    if len(beats) >= 3:
        periods = np.diff(clock[[beat.smallest for beat in beats]])
        fills_loop = (len(beats) + 1) * np.median(periods) >= 0.7 * span
    else:  # a slow heart rests, full, between its beats
        top, bottom = areas[[beats[0].largest, beats[0].smallest]]
        rests = np.median(areas[seen]) > top - 0.25 * (top - bottom)
        fills_loop = (15 if rests else 8) * (len(beats) + 0.75) * durations.max() >= span
    # Contractions take about equally long in any rhythm, which an outline's wandering does not.
    # The deeper they are, the less they need to show it.
    is_steady = _are_alike(durations, max(0.3, 1.5 * np.median(changes)), 0.6 * span / len(seen))
    is_clear = changes.max() >= least and (len(beats) < 3 or np.median(changes) >= least / 2)
    is_plausible = is_steady and (is_clear or _has_pattern(changes))
    beats = _drop_dips(beats, changes, durations)
    is_rhythm = is_plausible or _repeats(areas, seen, beats, clear_change)
    return beats if fills_loop and is_rhythm else []


def _find_spikes(areas: np.ndarray) -> np.ndarray:
    """Mark single frames that jump away from both neighbours, far more than the curve moves."""
    middle = np.median(sliding_window_view(np.pad(areas, 1, "reflect"), 3), axis=1)
    return np.abs(areas - middle) > 4 * np.percentile(np.abs(np.diff(areas)), 70) + 0.01 * middle


def _estimate_noise(areas: np.ndarray) -> float:
    """Estimate the noise's σ from the MAD of third differences, in which a smooth curve cancels."""
    return 1.4826 * np.median(np.abs(np.diff(areas, 3))) / sqrt(20)  # 1² + 3² + 3² + 1²


def _find_swings(areas: np.ndarray, frames: np.ndarray, noise: float) -> list[Beat]:
    """Find the falls and rises in one stretch of frames that stand clear of ripples and noise."""
    values = areas[frames]
    span = np.ptp(np.percentile(values, [5, 95]))
    for _ in range(min(int(50 * noise / span), 4) if span else 0):  # a clean curve stays as it is
        values = np.convolve(np.pad(values, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    noise_floor = min(NOISE_MARGIN * noise, max(0.4 * span, 4 * noise))
    floor = max(noise_floor, MIN_CHANGE * np.median(values))
    # A drift widens the curve's range, but not its larger swings.
    sizes = np.abs(np.diff(values[_find_turning_points(values, floor)]))
    if not len(sizes):
        return []
    least = max(floor, WEAKEST_BEAT * min(span, sizes.max()))
    swings = []
    for one, other in pairwise(_find_turning_points(values, least)):
        top, bottom = frames[[one, other] if values[one] > values[other] else [other, one]].tolist()
        size = areas[top] - areas[bottom]
        whole = min(np.ptp(values[: one + 1]), np.ptp(values[other:])) > max(least / 4, size / 10)
        during = frames[one : other + 1]
        steepest = np.abs(np.diff(areas[during]) / np.diff(during)).max()
        if steepest < 0.8 * size:  # else the outline jumped
            swings.append(Beat(top, bottom, float(size / areas[top]), bool(whole)))
    return swings


def _find_turning_points(values: np.ndarray, least: float) -> list[int]:
    """Find maxima and minima in turn, each at least ``least`` from the one before."""
    points: list[int] = []
    high = low = direction = 0
    for index, value in enumerate(values):
        if value > values[high]:
            high = index
        if value < values[low]:
            low = index
        if direction >= 0 and values[high] - value >= least:
            points.append(high)
            direction, low = -1, index
        elif direction <= 0 and value - values[low] >= least:
            points.append(low)
            direction, high = 1, index
    return [*points, high if direction > 0 else low] if points else []


def _is_complete(swing: Beat, swings: list[Beat], areas: np.ndarray) -> bool:
    """Tell whether a swing at an end of the curve went as far as it was going to."""
    # An object that is leaving the image shrinks too, so no swing may end at lost frames.
    for frame in (swing.largest, swing.smallest):
        if not (areas[max(frame - 1, 0) : frame + 2] > 0).all():
            return False
    others = [other for other in swings if other.whole] or swings
    changes = [other.change for other in others]
    if 0.9 * np.median(changes) <= swing.change <= 1.25 * max(changes):
        return True
    # An unusually weak or strong beat takes as long as the others, and then levels off.
    frames = np.arange(len(areas))
    shortest = min(_time_swing(other, areas, frames) for other in others)
    return _time_swing(swing, areas, frames) >= 0.7 * shortest and _comes_to_rest(swing, areas)


def _comes_to_rest(swing: Beat, areas: np.ndarray) -> bool:
    """Tell whether the curve has levelled off wherever the swing meets an end of the loop."""
    first, last = sorted((swing.largest, swing.smallest))
    slopes = np.abs(np.diff(areas[first : last + 1]))
    at_ends = slopes[[0, -1]][[first == 0, last == len(areas) - 1]]
    return len(slopes) >= 4 and bool((at_ends < 0.4 * np.nanmax(slopes)).all())


def _drop_dips(beats: list[Beat], changes: np.ndarray, durations: np.ndarray) -> list[Beat]:
    """Drop weak falls that are far briefer than the strong ones, such as a dip while filling."""
    is_strong = changes >= changes.max() / 2
    is_kept = is_strong | (durations >= 0.65 * np.median(durations[is_strong]))
    return list(compress(beats, is_kept))


def _time_swing(swing: Beat, areas: np.ndarray, clock: np.ndarray) -> float:
    """Measure the time from 20 to 80 % of a swing, which a pause at either end does not alter."""
    frames = np.arange(min(swing.largest, swing.smallest), max(swing.largest, swing.smallest) + 1)
    frames = frames[areas[frames] > 0]
    progress = (areas[frames] - areas[frames[0]]) / (areas[frames[-1]] - areas[frames[0]])
    start, end = np.interp([0.2, 0.8], np.sort(progress), clock[frames])
    return float(end - start)


def _are_alike(values: np.ndarray, tolerance: float, slack: float = 0.0) -> bool:
    """Tell whether three quarters of the values lie near their median."""
    median = np.median(values)
    return bool(np.mean(np.abs(values - median) <= max(tolerance * median, slack)) >= 0.75)


def _repeats(areas: np.ndarray, seen: np.ndarray, beats: list[Beat], clear_change: float) -> bool:
    """Tell whether the whole curve repeats a beat later, which shows a rhythm through noise."""
    if len(beats) < 2 or max(beat.change for beat in beats) < clear_change:
        return False
    curve = np.interp(np.arange(seen[0], seen[-1] + 1), seen, areas[seen])
    curve = np.convolve(curve, [0.25, 0.5, 0.25], "valid")
    frames = np.arange(len(curve))
    curve -= np.polyval(np.polyfit(frames, curve, 1), frames)
    period = np.median(np.diff([beat.largest + beat.smallest for beat in beats])) / 2
    lags = range(round(0.85 * period), min(round(1.15 * period), round(0.6 * len(curve))) + 1)
    return any(np.corrcoef(curve[lag:], curve[:-lag])[0, 1] >= REPEATS for lag in lags)


def _has_pattern(changes: np.ndarray) -> bool:
    """Tell whether the beats' sizes repeat: every beat, or every second, third or fourth."""
    if len(changes) >= 3 and _are_alike(changes, 0.3):
        return True
    return any(
        np.mean(np.abs(np.log(changes[lag:] / changes[:-lag])) < 0.15) >= 0.75
        for lag in (2, 3, 4)
        if len(changes) >= lag + 3
    )
