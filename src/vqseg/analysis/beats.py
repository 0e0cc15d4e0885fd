"""The area curve of a loop, and the beats in it."""

from dataclasses import dataclass
from itertools import pairwise
from math import comb, sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from vqseg.core.image import Labels
from vqseg.imaging.runs import count_values

LEAST_FRAMES = 6
LONGEST_GAP = 2  # lost frames that one beat may pass over
LEAST_CHANGE = 0.04  # of the area, in a steady rhythm: about an artery's pulse
CLEAR_CHANGE = 0.15  # of the area, where there are too few beats to show a rhythm
NOISE_MARGIN = 4.0  # standard deviations of the noise that a swing must exceed
LONGEST_SECONDS, LONGEST_FRAMES = 1.5, 60  # a lone swing that takes longer is a drift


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

    @property
    def frames(self) -> int:
        return abs(self.smallest - self.largest)


def area_curves(labels: Labels) -> dict[int, np.ndarray]:
    """Each class's area (or volume) in each frame, in the grid's units; NaN where it is lost.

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


def find_beats(curve: ArrayLike, frame_interval: float | None = None) -> list[Beat]:
    """The beats of an area curve, in order; none if it does not pulse.

    A beat is a fall from a largest area to the next smallest. A loop too short to hold a fall
    gives its rise instead. Frames with NaN or 0 are passed over.

    Examples
    --------
    >>> curve = 80 + 20 * np.cos(np.arange(45) * np.pi / 10)
    >>> [(beat.largest, beat.smallest, round(beat.change, 2)) for beat in find_beats(curve)]
    [(0, 10, 0.4), (20, 30, 0.4)]
    """
    areas = np.asarray(curve, float)
    seen = np.flatnonzero(areas > 0)
    if len(seen) < LEAST_FRAMES:
        return []
    seen = seen[~_spikes(areas[seen])]
    noise = _noise(areas[seen])
    stretches = np.split(seen, np.flatnonzero(np.diff(seen) > LONGEST_GAP + 1) + 1)
    swings = [
        swing for part in stretches if len(part) >= LEAST_FRAMES
        for swing in _swings(areas, part, noise)
    ]  # fmt: skip
    # An object that is leaving the picture shrinks too, so no swing may end at lost frames.
    lost = np.pad(~(areas > 0), 1)
    beside_lost = lost[:-2] | lost[2:]
    swings = [s for s in swings if s.whole or not beside_lost[[s.largest, s.smallest]].any()]
    if not swings:
        return []
    usual = np.median([s.change for s in swings if s.whole] or [max(s.change for s in swings)])
    full = [s for s in swings if s.whole or 0.9 * usual <= s.change <= 1.25 * usual]
    beats = [s for s in full if s.largest < s.smallest] or full[:1]
    longest = LONGEST_SECONDS / frame_interval if frame_interval else LONGEST_FRAMES
    pulses = _has_rhythm(beats, len(seen)) or (
        0 < len(beats) < 3
        and _is_brief_and_clear(beats, len(seen), noise / np.median(areas[seen]), longest)
    )
    return beats if pulses else []


def _spikes(areas: np.ndarray) -> np.ndarray:
    """Single frames that jump away from both neighbours, far more than the curve ever moves."""
    middle = np.median(sliding_window_view(np.pad(areas, 1, "reflect"), 3), axis=1)
    return np.abs(areas - middle) > 4 * np.percentile(np.abs(np.diff(areas)), 70) + 0.01 * middle


def _noise(areas: np.ndarray, order: int = 3) -> float:
    """The noise's standard deviation, from differences in which a smooth curve cancels."""
    return 1.4826 * np.median(np.abs(np.diff(areas, order))) / sqrt(comb(2 * order, order))


def _swings(areas: np.ndarray, frames: np.ndarray, noise: float) -> list[Beat]:
    """The falls and rises of one stretch of frames that stand clear of ripples and noise."""
    values = areas[frames]
    span = np.ptp(np.percentile(values, [5, 95]))
    for _ in range(min(int(50 * noise / span), 4) if span else 0):  # a clean curve stays as it is
        values = np.convolve(np.pad(values, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    least = max(0.4 * span, NOISE_MARGIN * noise, LEAST_CHANGE * np.median(values))
    swings = []
    for one, other in pairwise(_turning_points(values, least)):
        top, bottom = frames[[one, other] if values[one] > values[other] else [other, one]].tolist()
        whole = min(np.ptp(values[: one + 1]), np.ptp(values[other:])) > least / 4
        during = frames[one : other + 1]
        steepest = np.abs(np.diff(areas[during]) / np.diff(during)).max()
        if steepest < 0.8 * (areas[top] - areas[bottom]):  # else the outline jumped
            swings.append(Beat(top, bottom, float(1 - areas[bottom] / areas[top]), bool(whole)))
    return swings


def _turning_points(values: np.ndarray, least: float) -> list[int]:
    """Maxima and minima in turn, each at least ``least`` from the one before."""
    points: list[int] = []
    high = low = direction = 0
    for index, value in enumerate(values):
        high, low = index if value > values[high] else high, index if value < values[low] else low
        if direction >= 0 and values[high] - value >= least:
            points.append(high)
            direction, low = -1, index
        elif direction <= 0 and value - values[low] >= least:
            points.append(low)
            direction, high = 1, index
    return [*points, high if direction > 0 else low] if points else []


def _has_rhythm(beats: list[Beat], frames: int) -> bool:
    """Whether three or more beats are alike and fill most of the loop.

    Contractions resemble each other in size and length even where the rhythm is irregular.
    """
    if len(beats) < 3:
        return False
    changes, lengths = np.array([(beat.change, beat.frames) for beat in beats]).T
    change, length = np.median(changes), np.median(lengths)
    alike = np.abs(changes - change) <= 0.3 * change
    alike &= np.abs(lengths - length) <= max(0.3 * length, 1)
    period = np.percentile(np.diff([beat.smallest for beat in beats]), 25)
    return bool(alike.mean() >= 0.75 and (len(beats) + 1) * period >= 0.7 * frames)


def _is_brief_and_clear(beats: list[Beat], frames: int, noise: float, longest: float) -> bool:
    """Whether a loop of one or two beats shows a pulse, not an outline that wanders or drifts."""
    changes = [beat.change for beat in beats]
    length = max(beat.frames for beat in beats)
    least = max(CLEAR_CHANGE, min(12 * noise, 2 * CLEAR_CHANGE), 0.75 * max(changes))
    return min(changes) >= least and frames / (4 * len(beats) + 3) <= length <= longest
