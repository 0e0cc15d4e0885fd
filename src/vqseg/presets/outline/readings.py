"""Turn the prompted network's posteriors into the objects that a prompt may mean.

A prompt can be ambiguous: a click in a wall may mean the wall, one layer of it, or the whole organ.
So the network gives three readings. The first is trained on every example, and each of the others
only on those that it fits best (multiple choice learning).

References
----------
Guzman-Rivera, Batra and Kohli, "Multiple choice learning", NIPS 2012.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vqseg.core.prompts import Reading
from vqseg.imaging.morphology import components, distance_to
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, doubt, to_posteriors

# The network's classes are the sets of readings that hold a cell: none, all, and the six others.
# MISPLACED is an object's stroke that seems to lie in the background; it is outlined all the same.
# A network with only the first three classes has one reading.
MISPLACED = 2
MEMBERSHIP = np.array(
    [
        [0, 1, 1, 1, 1, 1, 0, 0, 0],
        [0, 1, 1, 1, 0, 0, 1, 1, 0],
        [0, 1, 1, 0, 1, 0, 1, 0, 1],
    ],
    np.float32,
)

_FORCED = 0.5  # the logit of a cell that is overruled
_WIDTH, _SLOPE = 0.8, 4  # cells that a stroke decides around it, and logits a cell beyond
_REAL_HOLE = -3.0  # a hole is kept if its logits fall below this
_SURE = 1.5  # logits
_ALIKE = 0.88  # the Dice from which two readings count as one


@dataclass(frozen=True, eq=False)
class Pass:
    """The network's answer to a prompt in one window: each reading's logits (readings, *cells)."""

    window: Window
    prompt: ObjectPrompt
    logits: np.ndarray

    @cached_property
    def found(self) -> LogitMap:
        """The objects of the first reading."""
        return select_objects(self.logits[0], self.window, self.prompt)

    @property
    def core(self) -> LogitMap:
        """What all readings are sure of."""
        return select_objects(self.logits.min(axis=0) - _SURE, self.window, self.prompt)

    @property
    def hull(self) -> LogitMap:
        """What any reading allows."""
        return select_objects(self.logits.max(axis=0) + _SURE, self.window, self.prompt)

    @cached_property
    def posteriors(self) -> np.ndarray:
        return to_posteriors(self.logits)

    @property
    def is_cut_off(self) -> bool:
        """Whether the first reading covers much of the window's edge."""
        logits = self.found.logits
        return bool(np.mean([logits[[0, -1]] > 0, logits.T[[0, -1]] > 0]) > 0.1)


class Outline(NamedTuple):
    """One object, its share of the prompt, and the passes that led to it."""

    found: LogitMap
    prompt: ObjectPrompt
    passes: tuple[Pass, ...]


def reading_logits(posteriors: np.ndarray) -> np.ndarray:
    """Compute each reading's logits (readings, *cells) from the classes' posteriors."""
    membership = MEMBERSHIP if len(posteriors) > 3 else MEMBERSHIP[:1, :3]
    flat = posteriors.reshape(len(posteriors), -1)
    logits = np.log((membership @ flat + 1e-7) / ((1 - membership) @ flat + 1e-7))
    return logits.clip(-MAX_LOGIT, MAX_LOGIT).reshape(-1, *posteriors.shape[1:])


def select_objects(logits: np.ndarray, window: Window, prompt: ObjectPrompt) -> LogitMap:
    """Keep the objects that were asked for, of one reading's logits.

    Those are the regions that hold object strokes and, if there is another prompt, the largest.
    Strokes decide their own cells. Holes are filled, unless they are clear or hold a stroke.
    """
    inside, outside = (window.mark(own, len(logits)) for own in (prompt.inside, prompt.outside))
    if outside.any():
        logits = np.minimum(logits, _SLOPE * (distance_to(outside) - _WIDTH))
    if prompt.ring is not None:
        outside = prompt.marks(window, len(logits))[1]
        logits = np.where(outside, np.minimum(logits, -_FORCED), logits)
    if inside.any():
        logits = np.maximum(logits, _SLOPE * (_WIDTH - distance_to(inside)))
    gaps, count = components(logits <= 0, diagonal=False)
    if count > 1:
        is_clear = outside | (logits < _REAL_HOLE)
        kept = np.concatenate([[0], gaps[is_clear], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])
        is_filled = np.bincount(kept, minlength=count + 1) == 0
        logits = np.where(is_filled[gaps], _FORCED, logits)
    regions, count = components(logits > 0)
    if count > 1:
        is_dropped = np.arange(count + 1) > 0
        is_dropped[regions[inside]] = False
        if prompt.is_bounded or not inside.any():
            is_dropped[1 + np.bincount(regions.ravel())[1:].argmax()] = False
        logits = np.where(is_dropped[regions], -_FORCED, logits)
    return LogitMap(window, logits)


def measure_overlap(reading: Sequence[LogitMap], other: Sequence[LogitMap]) -> float:
    """Compute the Dice of two readings' objects."""
    shared = sum(own.overlap(found) for own in reading for found in other)
    return (2 * shared + 1) / (sum(found.area for found in (*reading, *other)) + 1)


def is_distinct(reading: Sequence[LogitMap], other: Sequence[LogitMap]) -> bool:
    """Tell whether two readings' objects differ by more than their borders' uncertainty."""
    return measure_overlap(reading, other) < _ALIKE


def select_alternatives(
    first: list[LogitMap], candidates: Iterable[list[LogitMap]]
) -> list[list[LogitMap]]:
    """Choose up to two more readings, if possible one smaller than the first and one larger.

    A candidate is worth the more, the likelier it is and the more it differs from the first.
    """

    def is_larger(reading: list[LogitMap]) -> bool:
        return sum(own.area for own in reading) > sum(own.area for own in first)

    distinct = [own for own in candidates if is_distinct(own, first)]
    distinct.sort(key=lambda own: (doubt(own) - 1) ** 3 * (1 - measure_overlap(own, first)))
    rest = [own for own in distinct[1:] if is_distinct(own, distinct[0])]
    rest.sort(key=lambda own: is_larger(own) == is_larger(distinct[0]))
    return sorted(distinct[:1] + rest[:1], key=doubt)


def describe_reading(
    value: int, objects: Sequence[LogitMap], shape: tuple[int, ...], spacing: np.ndarray
) -> Reading:
    """Describe a reading by its largest object."""
    largest = max(objects, key=lambda found: found.area)
    share = max(largest.area, 1) / int(np.prod(shape))
    return Reading(value, share, measure_slenderness(largest, spacing))


def measure_slenderness(found: LogitMap, spacing: np.ndarray) -> float:
    """Divide an object's area by that of the largest disc within it."""
    window = found.extent.scale(1.1)
    size = window.size * spacing
    region = found.on(window, tuple(np.ceil(CELLS * size / size.max()).astype(int) + 2)) > 0
    radius = max(float(distance_to(~np.pad(region, 1)).max()), 1)
    return max(np.count_nonzero(region) / (np.pi * radius**2), 1.0)
