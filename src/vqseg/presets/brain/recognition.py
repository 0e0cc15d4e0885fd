"""Recognise a human brain among a scan's channels, and tell each channel's contrast."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.imaging.filters import gaussian
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain.contrasts import T1, describe, is_flair
from vqseg.presets.brain.extraction import Detection, Signal, can_show_a_head, find_brain
from vqseg.presets.brain.labeller import LESION, Posteriors, label_structures

_THICK_GREY = (11, 17, 18)  # these fill even a thick slice
_NEARBY = 2.5  # cells
_DEEP_STRUCTURES = (10, 11, 12, 13, 16, 17)
_LEAST_CONFIDENCE, _FEW_CELLS = 0.68, 100
_STRIPPED = 1.5  # a scan with signal in more than so many brains' worth of cells is a head
_FAINT = 0.02  # of grey matter's signal
_COVERED = 0.98  # of the brain, by a channel that leads


@dataclass(frozen=True, eq=False)
class Recognition:
    """What the networks make of a scan.

    Attributes
    ----------
    signals
        One for each channel.
    reference
        The channel that they read: a T1-weighted one if there is one.
    is_stripped
        Whether that channel shows little but the brain.
    levels
        Roughly, CSF, grey and white matter in the posteriors' signal.
    flair
        The channel that is a FLAIR, if any.
    lesions
        The probability of a lesion in each cell, by the FLAIR or else the reference.
    """

    detection: Detection
    posteriors: Posteriors
    signals: list[Signal]
    reference: int
    is_stripped: bool
    levels: np.ndarray
    flair: int | None
    lesions: np.ndarray


def recognise(image: Image) -> Recognition | None:
    """None if no channel shows a human brain that lies as its header says."""
    if not can_show_a_head(image.grid):
        return None
    announce("Finding the brain")
    signals = [Signal.of(volume, image.grid) for volume in image.stack[0]]
    detected = cache(lambda channel: find_brain(signals[channel]))
    first = next(filter(detected, range(len(signals))), 0)
    if (detection := detected(first)) is None:
        return None
    announce("Finding the structures")
    posteriors = label_structures(signals[first], detection)
    levels, coverage = _levels(posteriors, signals, first)
    whole = np.flatnonzero(coverage >= _COVERED * coverage[first]).tolist()
    reference = next((c for c in whole if describe(levels[c]) == T1 and detected(c)), first)
    if reference != first:
        detection = detected(reference) or detection
        posteriors = label_structures(signals[reference], detection)
        levels = _levels(posteriors, signals, reference)[0]
    if _confidence(posteriors) < _LEAST_CONFIDENCE:
        return None
    shown = np.count_nonzero(signals[reference].values > _FAINT * levels[reference, 1])
    is_stripped, refined = bool(shown < _STRIPPED * np.count_nonzero(posteriors.brain)), detection
    if not is_stripped:
        refined = _refined(detection, posteriors)
        posteriors = label_structures(signals[reference], refined)
    flair = next((c for c, each in enumerate(levels) if is_flair(each)), None)
    other = (
        posteriors
        if flair is None or flair == reference
        else label_structures(signals[flair], refined)
    )
    lesions = other.of(LESION)
    return Recognition(
        detection, posteriors, signals, reference, is_stripped, levels[reference], flair, lesions
    )


def _refined(detection: Detection, posteriors: Posteriors) -> Detection:
    """With the labeller's own brain, wherever the scan shows it.

    The labeller is told each cell's depth in the brain. In a whole head the finder's is a
    millimetre off, differently in each scan, and the volumes would follow it.
    """
    is_shown = posteriors.signal > 0
    own, shown = (
        resample_array(each, posteriors.cells, detection.cells)
        for each in ((1 - posteriors.probabilities[0]) * is_shown, is_shown)
    )
    return replace(detection, brain=own + (1 - shown).clip(0) * detection.brain)


def _confidence(posteriors: Posteriors) -> float:
    """How sure the labeller is of the deep structures, which nothing but a human brain has."""
    is_shown = posteriors.signal > 0
    maps = [posteriors.of([number]) * is_shown for number in _DEEP_STRUCTURES]
    return float(sum(np.square(each).sum() for each in maps) / (np.sum(maps) + _FEW_CELLS))


def _levels(
    posteriors: Posteriors, signals: list[Signal], reference: int
) -> tuple[np.ndarray, np.ndarray]:
    """(channels, 3): CSF, grey and white matter. Also how many cells of brain each channel shows.

    All three are read close together, so that bias hardly matters.
    """
    thick = posteriors.of(_THICK_GREY)
    maps = [posteriors.of([4]), thick, posteriors.of([2]) * (gaussian(thick, _NEARBY) > 0.02)]
    pure, brain = [each >= 0.8 * each.max() for each in maps], posteriors.brain
    levels, coverage = np.zeros((len(signals), 3)), np.zeros(len(signals))
    for channel, signal in enumerate(signals):
        cells = posteriors.signal if channel == reference else signal.on(posteriors.cells)
        is_shown = cells > 0
        coverage[channel] = np.count_nonzero(is_shown & brain)
        fluid, grey, white = (cells[each & is_shown] for each in pure)
        if len(fluid) and len(grey) and len(white):
            # Narrow ventricles share most of their cells with white matter.
            ends, middle = np.quantile(fluid, [0.15, 0.85]), np.median(white)
            levels[channel] = ends[int(np.median(fluid) > middle)], np.median(grey), middle
    return levels, coverage
