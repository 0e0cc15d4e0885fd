"""Segment tissues and lesions and correct the bias field, without labels.

Every way of using the preset starts here. ``_run_steps`` and ``_fit`` list the steps.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.imaging.blank import blank_value, reaching_the_edge
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import bounding_box, dilate, erode
from vqseg.imaging.registration.channels import MOST_STACKED
from vqseg.presets.brain import CSF, GREY, WHITE
from vqseg.presets.brain.contrasts import SERIES, name_by_signals, read_contrasts
from vqseg.presets.brain.extraction import can_show_a_head
from vqseg.presets.brain.lesions import detect_lesions
from vqseg.presets.brain.mask import LEAST_VOXELS, extract_brain
from vqseg.presets.brain.network_inputs import NO_SIGNAL
from vqseg.presets.brain.priors import predict_priors
from vqseg.presets.brain.recognition import Recognition, recognise
from vqseg.presets.brain.structure_names import VENTRICLES
from vqseg.presets.brain.tissues import (
    Channels,
    Tissues,
    classify_tissues,
    correct_bias,
    tissue_ranges,
    widen_abnormal,
)
from vqseg.presets.contract import Task

MOST_MISSING = 0.03  # of a brain that counts as whole
SURE_CONTRAST = 0.9  # the probability from which a channel contradicts its name

_BRIGHT = 0.7  # of the brightest frame of a series
_LEAST_GAP, _LEAST_FAINT = 2e-4, 0.005  # of the brain
_FAINT_CORE, _BLURRED_EDGE = 4.0, 3.0  # mm
_LEAST_SHARED = 0.3  # in less of a brain than this, the tissues are easily misnamed


@dataclass(frozen=True, eq=False)
class Anatomy:
    """What is found in a scan without labels. Arrays of voxels are flat, as ``masker`` lists them.

    Attributes
    ----------
    image
        The scan as it was analysed: one frame, with a channel for each contrast.
    contrasts
        Each channel's, in BIDS's words.
    tissues
        In every voxel, abnormal ones too, as users' models read them there.
    recognition
        What guided the fit; None if intensities alone did.
    is_human
        Whether a human brain was recognised, even if that did not guide the fit.
    lesion_probability
        Of a white-matter lesion, if there is a FLAIR and a ``recognition``.
    abnormal
        Whether each voxel is in a tumour, infarct or cavity, if that can be told.
    """

    image: Image
    masker: Masker
    contrasts: tuple[str, ...]
    channels: Channels
    tissues: Tissues
    recognition: Recognition | None
    lesion_probability: np.ndarray | None
    abnormal: np.ndarray | None
    notes: tuple[str, ...]
    is_human: bool = True

    @property
    def is_guided(self) -> bool:
        """Whether the structures guided the tissues."""
        return self.recognition is not None

    @property
    def names(self) -> tuple[str, ...]:
        """The channels' names, or their numbers."""
        if len(set(self.image.channel_names)) == self.image.channels:
            return self.image.channel_names
        return tuple(f"channel {number + 1}" for number in range(self.image.channels))

    @cached_property
    def lesions(self) -> np.ndarray | None:
        """Whether each voxel is in a white-matter lesion."""
        return None if self.lesion_probability is None else self.lesion_probability > 0.5

    @cached_property
    def fractions(self) -> np.ndarray:
        """The tissues' fractions that volumes are summed from, as (3, voxels).

        They are 0 in abnormal voxels. What looks grey within a ventricle is its choroid plexus or
        its wall's partial volume, and counts as CSF.
        """
        if self.recognition is None:
            return self.tissues.fractions
        fractions, posteriors = self.tissues.fractions.copy(), self.recognition.posteriors
        ventricles = self.masker.resample(posteriors.of(VENTRICLES), posteriors.cells)
        near = np.flatnonzero(ventricles)
        moved = fractions[GREY, near] * np.clip(4 * ventricles[near] - 1.5, 0, 1)  # a sharp border
        fractions[CSF, near] += moved
        fractions[GREY, near] -= moved
        if self.abnormal is not None:
            fractions[:, np.flatnonzero(self.abnormal)] = 0
        return fractions


def analyse(task: Task, guided: bool = True) -> Anatomy:
    """Analyse the task's scan, or recall the analysis.

    If not ``guided``, intensities alone give the tissues even where the brain is recognised.
    """
    return task.cached(f"brain.anatomy {guided} {task.contrasts}", lambda: _run_steps(task, guided))


def replace_abnormal(anatomy: Anatomy, abnormal: np.ndarray) -> Anatomy:
    """Fit again, with other voxels marked as abnormal."""
    fitted = _fit(anatomy.image, anatomy.masker, anatomy.recognition, abnormal)
    return replace(fitted, notes=anatomy.notes)


def _run_steps(task: Task, guided: bool) -> Anatomy:
    image, stated = _choose_channels(task)
    recognition = task.cached(f"brain.recognition {stated}", lambda: recognise(image, stated))
    guide = recognition if guided else None
    announce("Finding the tissues")
    masker, notes = extract_brain(task, image, recognition, guided)
    anatomy = _extend_abnormal(_fit(image, masker, guide, _detect_abnormal(guide, masker)))
    known = recognition.contrasts if recognition else stated
    contrasts = tuple(name or seen for name, seen in zip(known, anatomy.contrasts, strict=True))
    notes = (*notes, *anatomy.notes, *_describe_recognition(recognition))
    return replace(anatomy, contrasts=contrasts, notes=notes, is_human=recognition is not None)


def _fit(
    image: Image, masker: Masker, guide: Recognition | None, abnormal: np.ndarray | None
) -> Anatomy:
    """Correct the bias field, classify the tissues and detect lesions, within a mask."""
    gaps = _find_gaps(image, masker, guide.reference if guide else 0)
    whole = [channel for channel in range(image.channels) if channel not in gaps]
    channels = correct_bias(image, whole, masker, guide, abnormal)
    tissues = classify_tissues(masker, channels, predict_priors(guide, masker))
    for channel in sorted(gaps, key=lambda channel: gaps[channel].sum()):
        channels, tissues = _add_partial_channel(
            image, masker, guide, abnormal, channels, tissues, channel, gaps
        )
    lesions = detect_lesions(guide, masker, channels) if guide else None
    if lesions is not None:
        lesions = lesions if abnormal is None else lesions * ~abnormal
        tissues = tissues.assign(lesions > 0.5, WHITE)
    contrasts = tuple(guide.contrasts if guide else map(name_by_signals, channels.pure.T))
    notes = _describe_gaps(gaps)
    return Anatomy(image, masker, contrasts, channels, tissues, guide, lesions, abnormal, notes)


def _choose_channels(task: Task) -> tuple[Image, list[str | None]]:
    """Give the scan one frame, and list the contrasts that are stated for its channels.

    A diffusion or functional series is averaged. A few other frames are contrasts or echoes.
    """
    image = task.image
    stated = read_contrasts(image, task.contrasts)
    is_series = len(stated) == image.channels and all(name in SERIES for name in stated)
    if image.frames > MOST_STACKED or (is_series and image.frames > 1):
        if not can_show_a_head(image.grid):
            raise InputError(
                f"{image.name} has {image.frames} frames, but is no volume of a head with a known "
                "orientation. For other time series, use the preset 'multispectral'."
            )
        mean, is_diffusion = _average_series(image.stack)
        image = replace(image, stack=mean[np.newaxis], frame_times=None)
        guess = "dwi" if is_diffusion else "bold"
        stated = [name if name in SERIES else guess for name in stated]
    elif image.frames > 1:
        stack = np.concatenate(list(image.stack))[np.newaxis]
        image = replace(image, stack=stack, channel_names=(), frame_times=None)
        stated = stated if task.contrasts else [None] * image.channels
    if len(stated) != image.channels:
        raise InputError(
            f"Found {len(stated)} contrast(s) for the {image.channels} channel(s) of {image.name}. "
            "Name one for each, in their order."
        )
    return image, stated


def _average_series(frames: Stack) -> tuple[np.ndarray, bool]:
    """Average a series, one frame at a time. Tell too whether it is diffusion-weighted.

    If so, only its bright volumes count, which are those with no diffusion weighting.
    """
    spreads = np.array([frame[:, ::2, ::2, ::2].std(dtype=float) for frame in frames])
    is_bright = spreads >= _BRIGHT * spreads.max()
    total = sum(frames[int(index)].astype(np.float32) for index in np.flatnonzero(is_bright))
    return np.divide(total, is_bright.sum(), dtype=np.float32), not is_bright.all()


def _detect_abnormal(guide: Recognition | None, masker: Masker) -> np.ndarray | None:
    if guide is None or guide.abnormal is None:
        return None
    return masker.resample(guide.abnormal, guide.posteriors.cells) > 0.5


def _extend_abnormal(anatomy: Anatomy) -> Anatomy:
    """Take what is bright in the FLAIR beside a finding for its oedema or scar, not for lesion."""
    abnormal, lesions, masker = anatomy.abnormal, anatomy.lesion_probability, anatomy.masker
    if abnormal is None or lesions is None or not abnormal.any():
        return anatomy
    rim = (lesions > 0.5) & widen_abnormal(abnormal, masker)[masker.mask]
    return replace(anatomy, abnormal=abnormal | rim, lesion_probability=lesions * ~rim)


def _find_gaps(image: Image, masker: Masker, reference: int) -> dict[int, np.ndarray]:
    """Mark, for each channel that stops short of the ``reference``, the voxels that it misses."""
    gaps, whole = {}, image.stack[0][reference]
    for channel, volume in enumerate(image.stack[0]):
        if channel == reference:
            continue
        blank = _find_blank(volume, masker)
        gap = masker.transform(blank)
        if _LEAST_GAP < gap.mean() < 1:
            box = bounding_box(masker.inverse_transform(np.ones_like(gap)))
            blank[box] = reaching_the_edge(blank[box])
            gap = masker.transform(blank)
            if (gap & (masker.transform(whole) != blank_value(whole))).mean() > _LEAST_GAP:
                gaps[channel] = gap
    return gaps


def _find_blank(volume: np.ndarray, masker: Masker) -> np.ndarray:
    """Mark where a channel has no signal.

    Other programs leave faint values where they resample beyond the scanned field, and a blurred
    edge beside them. Unlike dark fluid, such a region is thick and reaches out of the brain.
    """
    level = np.float32(blank_value(volume))
    blank, signal = volume == level, np.abs(masker.transform(volume) - level)
    least = NO_SIGNAL * signal.mean()
    is_faint = (signal > 0) & (signal < least)
    if is_faint.mean() < _LEAST_FAINT:
        return blank
    core, edge = (np.ceil(mm / masker.steps).astype(int) for mm in (_FAINT_CORE, _BLURRED_EDGE))
    thick = reaching_the_edge(erode(masker.to_box(signal) < least, core))[masker.mask] & is_faint
    widened = dilate(masker.to_box(thick), core + edge)[masker.mask]
    return blank | masker.inverse_transform(widened)


def _add_partial_channel(
    image: Image,
    masker: Masker,
    guide: Recognition | None,
    abnormal: np.ndarray | None,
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
    abnormal = None if abnormal is None else abnormal[shared]
    fitted = correct_bias(image, [*known, channel], part, guide, abnormal)
    if shared.mean() > _LEAST_SHARED:
        better = classify_tissues(part, fitted, predict_priors(guide, part))
        probabilities, fractions = tissues.probabilities.copy(), tissues.fractions.copy()
        probabilities[:, shared], fractions[:, shared] = better.probabilities, better.fractions
        tissues = replace(tissues, probabilities=probabilities, fractions=fractions)
    pure = fitted.pure[:, -1]
    values = ((pure - pure[WHITE]) / tissue_ranges(pure)).astype(np.float32) @ tissues.fractions
    values[shared] = fitted.values[-1]
    place, t1 = int(np.searchsorted(known, channel)), channels.t1
    if t1 is not None and place <= t1:
        t1 += 1
    channels = Channels(
        np.insert(channels.values, place, values, axis=0),
        np.insert(channels.pure, place, pure, axis=1),
        np.insert(channels.prototypes, place, fitted.prototypes[:, -1], axis=1),
        np.insert(channels.widths, place, fitted.widths[:, -1], axis=1),
        t1,
        {**channels.inferred, channel: ~shared},
    )
    return channels, tissues


def _describe_gaps(gaps: Mapping[int, np.ndarray]) -> tuple[str, ...]:
    return tuple(
        f"Channel {channel + 1} misses {gap.mean():.2%} of the brain, which was labelled from the "
        "others."
        for channel, gap in gaps.items()
    )


def _describe_recognition(recognition: Recognition | None) -> Iterator[str]:
    if recognition is None:
        yield "No human brain was recognised, so the tissues come from intensities alone."
        return
    if (missing := recognition.detection.missing) > MOST_MISSING:
        yield f"About {missing:.0%} of the brain lies outside the scan, so volumes fall short."
    for channel, (seen, probability) in recognition.disagreements.items():
        if probability > SURE_CONTRAST:
            yield (
                f"Channel {channel + 1} was taken as {recognition.contrasts[channel]}, as it is "
                f"named, but it looks like {seen}. Check its name."
            )
