"""Recognise a human brain among a scan's channels, and tell each channel's contrast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.core.threads import parallel_map
from vqseg.imaging.filters import gaussian
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain import GREY
from vqseg.presets.brain.abnormal import predict_abnormal
from vqseg.presets.brain.contrast_classifier import classify_contrast
from vqseg.presets.brain.contrasts import DESCRIPTIONS, ENHANCED, FLAIR, SERIES, T1
from vqseg.presets.brain.extraction import Detection, Signal, can_show_a_head, find_brain
from vqseg.presets.brain.labeller import LESION, Posteriors, label_structures
from vqseg.presets.brain.network_inputs import NO_SIGNAL
from vqseg.presets.brain.refiner import refine_deep_structures
from vqseg.presets.brain.structure_names import CEREBRAL_WHITE, LATERAL_VENTRICLE

_THICK_GREY = (11, 17, 18)  # these fill even a thick slice
_NEARBY = 2.5  # cells
_DEEP_STRUCTURES = (10, 11, 12, 13, 16, 17)
_LEAST_CONFIDENCE, _FEW_CELLS = 0.68, 100
_TALLEST = 1.15  # height over length; a level brain has 0.7
_WHITE_SPREAD = 3.0  # the ratio of its quartiles; a brain has under 1.5
_STRIPPED = 1.5  # a scan with signal in more than so many brains' worth of cells is a head
_FAINT = 0.02  # of grey matter's signal
_COVERED = 0.98  # of the brain, by the reference channel


@dataclass(frozen=True, eq=False)
class Recognition:
    """What the networks find in a scan.

    Attributes
    ----------
    signals, contrasts
        One for each channel. A contrast is the stated one, or else the most probable.
    appearances
        For each channel, the probability of each contrast, whatever was stated.
    reference
        The channel that the structures were found in: a T1-weighted one if there is one.
    is_stripped
        Whether that channel shows little but the brain.
    levels
        Roughly, CSF, grey and white matter in the posteriors' signal.
    lesions
        The probability of a lesion in each cell, by the FLAIR or else the reference.
    abnormal
        The probability of a tumour, infarct or cavity in each cell; None if no channel can tell.
    """

    detection: Detection
    posteriors: Posteriors
    signals: list[Signal]
    contrasts: list[str]
    appearances: list[dict[str, float]]
    reference: int
    is_stripped: bool
    levels: np.ndarray
    lesions: np.ndarray
    abnormal: np.ndarray | None

    @property
    def flair(self) -> int | None:
        """The first channel that is a FLAIR, if any."""
        return self.contrasts.index(FLAIR) if FLAIR in self.contrasts else None

    @property
    def disagreements(self) -> dict[int, tuple[str, float]]:
        """Channel -> the contrast that it looks like, if that is another, and how sure that is."""
        found = {}
        for channel, probabilities in enumerate(self.appearances):
            stated = self.contrasts[channel]
            seen = max(probabilities, key=probabilities.__getitem__)
            if stated not in SERIES and DESCRIPTIONS[stated] != DESCRIPTIONS[seen]:
                found[channel] = seen, 1 - probabilities[T1 if stated == ENHANCED else stated]
        return found


def recognise(image: Image, stated: Sequence[str | None]) -> Recognition | None:
    """Run the networks. None if no channel shows a human brain that lies as its header says."""
    if not can_show_a_head(image.grid):
        return None
    announce("Finding the brain")
    signals = parallel_map(lambda volume: Signal.of(volume, image.grid), image.stack[0])
    detect = cache(lambda channel: find_brain(signals[channel]))
    first = next(filter(detect, range(len(signals))), 0)  # the first channel that shows a brain
    if (detection := detect(first)) is None or _stands_on_end(detection):
        return None
    announce("Finding the structures")
    posteriors = label_structures(signals[first], detection)
    appearances = parallel_map(lambda signal: classify_contrast(signal, posteriors), signals)
    contrasts = [
        name or max(probabilities, key=probabilities.__getitem__)
        for name, probabilities in zip(stated, appearances, strict=True)
    ]
    whole = _find_whole_channels(signals, posteriors, first)
    preferred = (c for kind in (T1, ENHANCED) for c in whole if contrasts[c] == kind and detect(c))
    reference = next(preferred, first)
    if reference != first:
        detection = detect(reference) or detection
        posteriors = label_structures(signals[reference], detection)
    if contrasts[reference] not in SERIES and _measure_confidence(posteriors) < _LEAST_CONFIDENCE:
        return None
    if _is_hollow(posteriors):
        return None
    levels = _measure_levels(posteriors)
    shown = np.count_nonzero(signals[reference].values > _FAINT * levels[GREY])
    is_stripped = bool(shown < _STRIPPED * np.count_nonzero(posteriors.brain))
    refined = detection
    if not is_stripped:
        refined = _refine_detection(detection, posteriors)
        posteriors = label_structures(signals[reference], refined)
    if contrasts[reference] == T1:
        volume, air = image.stack[0][reference], signals[reference].air
        posteriors = refine_deep_structures(volume, image.grid, air, posteriors)
    lesions = posteriors.of(LESION)
    if FLAIR in contrasts and contrasts.index(FLAIR) != reference:
        in_flair = label_structures(signals[contrasts.index(FLAIR)], refined)
        lesions = resample_array(in_flair.of(LESION), in_flair.cells, posteriors.cells)
    readable = contrasts if T1 in contrasts else [T1 if c == ENHANCED else c for c in contrasts]
    abnormal = predict_abnormal(signals, readable, detection, posteriors)
    return Recognition(
        detection, posteriors, signals, contrasts, appearances, reference, is_stripped,
        levels, lesions, abnormal,
    )  # fmt: skip


def _refine_detection(detection: Detection, posteriors: Posteriors) -> Detection:
    """Put in the labeller's own brain, wherever the scan shows it.

    The labeller is told each cell's depth in the brain. In a whole head the finder's is a
    millimetre off, differently in each scan, and the volumes would follow it.
    """
    is_shown = posteriors.signal > 0
    own, shown = (
        resample_array(values, posteriors.cells, detection.cells)
        for values in ((1 - posteriors.probabilities[0]) * is_shown, is_shown)
    )
    return replace(detection, brain=own + (1 - shown).clip(0) * detection.brain)


def _stands_on_end(detection: Detection) -> bool:
    """Tell whether the brain is taller than it is long, as when a header exchanges those axes."""
    _, length, height = np.argwhere(detection.brain > 0.5).std(axis=0)
    return bool(height > _TALLEST * length)


def _is_hollow(posteriors: Posteriors) -> bool:
    """Tell whether the supposed white matter has no one signal, as in an empty skull."""
    white = posteriors.signal[(posteriors.of([CEREBRAL_WHITE]) > 0.5) & (posteriors.signal > 0)]
    if not len(white):
        return True
    low, high = np.quantile(white, [0.25, 0.75])
    return bool(high > _WHITE_SPREAD * low)


def _measure_confidence(posteriors: Posteriors) -> float:
    """Measure how sure the labeller is of the deep structures, which only a human brain has."""
    is_shown = posteriors.signal > 0
    maps = [posteriors.of([number]) * is_shown for number in _DEEP_STRUCTURES]
    return float(sum(np.square(part).sum() for part in maps) / (np.sum(maps) + _FEW_CELLS))


def _find_whole_channels(signals: list[Signal], posteriors: Posteriors, first: int) -> list[int]:
    """List the channels that show about as much of the brain as the ``first`` does."""
    if len(signals) == 1:
        return [first]
    inside = [signal.on(posteriors.cells)[posteriors.brain] for signal in signals]
    shown = np.array([np.count_nonzero(values > NO_SIGNAL * values.mean()) for values in inside])
    return np.flatnonzero(shown >= _COVERED * shown[first]).tolist()


def _measure_levels(posteriors: Posteriors) -> np.ndarray:
    """Measure CSF, grey and white matter, close together so that bias hardly matters."""
    thick, signal = posteriors.of(_THICK_GREY), posteriors.signal
    nearby_white = posteriors.of([CEREBRAL_WHITE]) * (gaussian(thick, _NEARBY) > 0.02)
    maps = [posteriors.of([LATERAL_VENTRICLE]), thick, nearby_white]
    fluid, grey, white = (signal[(part >= 0.8 * part.max()) & (signal > 0)] for part in maps)
    if not (len(fluid) and len(grey) and len(white)):
        return np.zeros(3)
    # Narrow ventricles share most of their cells with white matter.
    ends, middle = np.quantile(fluid, [0.15, 0.85]), np.median(white)
    return np.array([ends[int(np.median(fluid) > middle)], np.median(grey), middle])
