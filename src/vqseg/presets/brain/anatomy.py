"""Segment tissues and lesions and correct the bias field, without labels.

Every way of using the preset starts here. ``_run_steps`` lists the steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.imaging.blank import blank_value, reaching_the_edge
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.registration.channels import MOST_STACKED
from vqseg.presets.brain import CSF, WHITE
from vqseg.presets.brain.lesions import detect_lesions
from vqseg.presets.brain.mask import LEAST_VOXELS, extract_brain
from vqseg.presets.brain.priors import predict_priors
from vqseg.presets.brain.recognition import Recognition, recognise
from vqseg.presets.brain.tissues import (
    Channels,
    Tissues,
    classify_tissues,
    correct_bias,
    tissue_ranges,
)
from vqseg.presets.contract import Task

MOST_MISSING = 0.03  # of a brain that counts as whole

_LEAST_GAP = 2e-4  # of the brain
_LEAST_SHARED = 0.3  # in less of a brain than this, the tissues are easily misnamed


@dataclass(frozen=True, eq=False)
class Anatomy:
    """What is found in a scan without labels. Arrays of voxels are flat, as ``masker`` lists them.

    Attributes
    ----------
    names
        The channels' names.
    recognition
        What guided the fit; None if intensities alone did.
    is_human
        Whether a human brain was recognised, even if that did not guide the fit.
    lesions
        Whether each voxel is in one, if there is a FLAIR and a ``recognition``.
    """

    masker: Masker
    names: tuple[str, ...]
    channels: Channels
    tissues: Tissues
    recognition: Recognition | None
    is_human: bool
    lesions: np.ndarray | None
    notes: tuple[str, ...]

    @property
    def is_guided(self) -> bool:
        """Whether the structures guided the tissues."""
        return self.recognition is not None


def analyse(task: Task, guided: bool = True) -> Anatomy:
    """Analyse the task's scan, or recall the analysis.

    If not ``guided``, intensities alone give the tissues even where the brain is recognised.
    """
    image = _frames_as_channels(task.image)
    recognition = task.cached("brain.recognition", lambda: recognise(image))
    guided = guided and recognition is not None
    return task.cached(
        f"brain.anatomy {guided}", lambda: _run_steps(task, image, recognition, guided)
    )


def _run_steps(task: Task, image: Image, recognition: Recognition | None, guided: bool) -> Anatomy:
    announce("Finding the tissues")
    guide = recognition if guided else None
    brain = extract_brain(task, image, recognition, guided)
    masker = brain.masker
    gaps = _find_gaps(image, masker)
    whole = [channel for channel in range(image.channels) if channel not in gaps]
    channels = correct_bias(image, whole, masker, guide)
    tissues = classify_tissues(masker, channels, predict_priors(guide, masker))
    for channel in sorted(gaps, key=lambda channel: gaps[channel].sum()):
        channels, tissues = _add_partial_channel(
            image, masker, guide, channels, tissues, channel, gaps
        )
    lesions = detect_lesions(guide, masker, channels) if guide else None
    tissues = tissues.assign(brain.fluid, CSF).assign(lesions, WHITE)
    notes = (*brain.notes, *_describe_gaps(gaps), *_describe_coverage(recognition))
    names = image.channel_names
    if len(set(names)) != image.channels:
        names = tuple(f"channel {number + 1}" for number in range(image.channels))
    return Anatomy(masker, names, channels, tissues, guide, bool(recognition), lesions, notes)


def _frames_as_channels(image: Image) -> Image:
    """Take a 4-D file with a few volumes as a stack of contrasts or echoes."""
    if image.frames > MOST_STACKED:
        raise InputError(
            f"{image.name} has {image.frames} frames; the preset 'brain' takes up to "
            f"{MOST_STACKED}, as contrasts. For a time series, use the preset 'multispectral'."
        )
    if image.frames == 1:
        return image
    return replace(image, stack=np.concatenate(list(image.stack))[np.newaxis], channel_names=())


def _find_gaps(image: Image, masker: Masker) -> dict[int, np.ndarray]:
    """Mark, for each later channel that stops short of the brain's edge, the voxels it misses."""
    gaps, (first, *later) = {}, image.stack[0]
    for channel, volume in enumerate(later, 1):
        blank = volume == blank_value(volume)
        gap = masker.transform(blank)
        if _LEAST_GAP < gap.mean() < 1:
            box = bounding_box(masker.inverse_transform(np.ones_like(gap)))
            blank[box] = reaching_the_edge(blank[box])
            gap = masker.transform(blank)
            if (gap & (masker.transform(first) != blank_value(first))).mean() > _LEAST_GAP:
                gaps[channel] = gap
    return gaps


def _add_partial_channel(
    image: Image,
    masker: Masker,
    guide: Recognition | None,
    channels: Channels,
    tissues: Tissues,
    channel: int,
    gaps: Mapping[int, np.ndarray],
) -> tuple[Channels, Tissues]:
    """Add a channel with a gap, by a new fit to the part that it and the earlier ones cover."""
    known = [c for c in range(image.channels) if c not in gaps or c in channels.inferred]
    shared = ~np.any([gaps[channel], *channels.inferred.values()], axis=0)
    if shared.sum() < max(LEAST_VOXELS, 0.01 * len(shared)):
        raise InputError(
            f"{image.name}: channel {channel + 1} has no signal in nearly all of the brain "
            "that the others cover. Leave that channel out."
        )
    part = replace(Masker.of(masker.inverse_transform(shared), masker.grid), steps=masker.steps)
    fitted = correct_bias(image, [*known, channel], part, guide)
    if shared.mean() > _LEAST_SHARED:
        better = classify_tissues(part, fitted, predict_priors(guide, part))
        probabilities, fractions = tissues.probabilities.copy(), tissues.fractions.copy()
        probabilities[:, shared], fractions[:, shared] = better.probabilities, better.fractions
        tissues = Tissues(probabilities, fractions, tissues.smoothing)
    pure = fitted.pure[:, -1]
    values = ((pure - pure[WHITE]) / tissue_ranges(pure)).astype(np.float32) @ tissues.fractions
    values[shared] = fitted.values[-1]
    place = int(np.searchsorted(known, channel))
    channels = Channels(
        np.insert(channels.values, place, values, axis=0),
        np.insert(channels.pure, place, pure, axis=1),
        np.insert(channels.prototypes, place, fitted.prototypes[:, -1], axis=1),
        np.insert(channels.widths, place, fitted.widths[:, -1], axis=1),
        {**channels.inferred, channel: ~shared},
    )
    return channels, tissues


def _describe_gaps(gaps: Mapping[int, np.ndarray]) -> list[str]:
    return [
        f"Channel {channel + 1} misses {gap.mean():.2%} of the brain, which was labelled from the "
        "others."
        for channel, gap in gaps.items()
    ]


def _describe_coverage(recognition: Recognition | None) -> list[str]:
    if recognition is None:
        return ["No human brain was recognised, so the tissues come from intensities alone."]
    if (missing := recognition.detection.missing) > MOST_MISSING:
        return [f"About {missing:.0%} of the brain lies outside the scan, so volumes fall short."]
    return []
