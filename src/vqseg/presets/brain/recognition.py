"""Recognise a human brain among a scan's channels, and tell each channel's contrast."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from vqseg.image import Image
from vqseg.presets.brain.contrasts import T1, describe, is_flair
from vqseg.presets.brain.finder import Finding, Signal, can_show_a_head, find_brain
from vqseg.presets.brain.labeller import LESION, Atlas, evenly_lit, label_structures
from vqseg.progress import announce

# Ventricles, and grey and white matter that is thick enough to fill a thick slice.
_PUREST = ((4,), (11, 17, 18), (2,))
_TELLING = (10, 11, 12, 13, 16, 17)
_LEAST_CLARITY, _FEW_CELLS = 0.68, 100
_COVERED = 0.98  # of the brain, by a channel that leads


@dataclass(frozen=True, eq=False)
class Recognition:
    """What the networks make of a scan.

    Attributes
    ----------
    lead, signal
        The channel that they read: a T1-weighted one if there is one.
    levels
        (3, channels): roughly, the signals of CSF, grey and white matter above air's.
    flair
        The channel that is a FLAIR, if any.
    lesions
        The probability of a lesion in each of the atlas's cells, by the FLAIR or else the lead.
    """

    finding: Finding
    atlas: Atlas
    lead: int
    signal: Signal
    levels: np.ndarray
    flair: int | None
    lesions: np.ndarray


def recognise(image: Image) -> Recognition | None:
    """None if no channel shows a human brain that lies as its header says."""
    if not can_show_a_head(image.grid):
        return None
    announce("Finding the brain")
    signals = [Signal.of(volume, image.grid) for volume in image.stack[0]]
    found = cache(lambda channel: find_brain(signals[channel]))
    first = next(filter(found, range(len(signals))), 0)
    if (finding := found(first)) is None:
        return None
    announce("Finding the structures")
    seen = [evenly_lit(signal, finding) for signal in signals]
    atlas = label_structures(seen[first], finding)
    levels = _levels(atlas, seen)
    brain = atlas.chances[0] < 0.5
    covers = np.array([np.count_nonzero(each[brain]) for each in seen])
    whole = np.flatnonzero(covers >= _COVERED * covers[first]).tolist()
    lead = next((c for c in whole if describe(levels[:, c]) == T1 and found(c)), first)
    if lead != first:
        finding = found(lead) or finding
        seen = [evenly_lit(signal, finding) for signal in signals]
        atlas = label_structures(seen[lead], finding)
        levels = _levels(atlas, seen)
    if _clarity(atlas, seen[lead] > 0) < _LEAST_CLARITY:
        return None
    flair = next((c for c in range(len(signals)) if is_flair(levels[:, c])), None)
    other = atlas if flair in (None, lead) else label_structures(seen[flair], finding)
    return Recognition(finding, atlas, lead, signals[lead], levels, flair, other.of(LESION))


def _clarity(atlas: Atlas, is_shown: np.ndarray) -> float:
    """How sure the labeller is of the deep structures, which nothing but a human brain has."""
    chances = np.array([atlas.of([number])[is_shown] for number in _TELLING])
    return float(np.square(chances).sum() / (chances.sum() + _FEW_CELLS))


def _levels(atlas: Atlas, channels: list[np.ndarray]) -> np.ndarray:
    pure = [each >= 0.8 * each.max() for each in map(atlas.of, _PUREST)]
    levels = np.zeros((3, len(channels)))
    for channel, cells in enumerate(channels):
        fluid, grey, white = (cells[each][cells[each] > 0] for each in pure)
        if len(fluid) and len(grey) and len(white):
            # Narrow ventricles share most of their cells with white matter.
            ends, middle = np.quantile(fluid, [0.15, 0.85]), np.median(white)
            levels[:, channel] = ends[int(np.median(fluid) > middle)], np.median(grey), middle
    return levels
