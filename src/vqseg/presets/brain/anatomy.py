"""Everything that can be said of a scan without labels. All four ways of use start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.core.threads import parallel_map
from vqseg.imaging.bias import BiasField
from vqseg.imaging.blank import blank_value, reaching_the_edge
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.registration.channels import MOST_STACKED
from vqseg.imaging.sample import sample_voxels
from vqseg.presets.brain.clustering import fit_to_intensities
from vqseg.presets.brain.lesions import find_lesions
from vqseg.presets.brain.mask import brain_mask
from vqseg.presets.brain.partial_volume import SIGNALS, unmix
from vqseg.presets.brain.priors import Priors, pure_structures
from vqseg.presets.brain.recognition import Recognition, recognise
from vqseg.presets.brain.stripped import check_for_scalp, foreground_of, stripped_mask
from vqseg.presets.brain.tissues import CSF, WHITE, fit_to_structures
from vqseg.presets.contract import Task

MOST_MISSING = 0.03  # of a brain that counts as whole

_MIN_VOXELS = 200
_LEAST_GAP = 2e-4  # of the brain
_LEAST_SHARED = 0.3  # in less of a brain than this, the tissues are easily misnamed
_ADULT_LENGTH = 170.0  # mm
_COARSE = 2.5  # mm
_HUMAN_LENGTHS = (120.0, 220.0)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A scan's three tissues. Arrays of voxels are flat, as ``region`` lists them.

    Attributes
    ----------
    channels
        (channels, voxels), bias-corrected. White matter is 0, and the tissues span 1.
    tissues
        (3, channels): the pure prototypes, in the input's units.
    widths
        As in ``Tissues``, in the units of ``channels``.
    probabilities, fractions
        (3, voxels): that each tissue is the voxel's largest, and its share of the voxel.
    smoothing
        The Potts weight.
    recognition
        What guided the fit; None if intensities alone did.
    is_human
        Whether a human brain was recognised, even if that did not guide the fit.
    lesions
        Whether each voxel is in one, if there is a FLAIR and a ``recognition``.
    inferred
        Channel -> the voxels where it has no signal, and holds what their tissues would give.
    """

    region: Masker
    names: tuple[str, ...]
    channels: np.ndarray
    tissues: np.ndarray
    widths: np.ndarray
    probabilities: np.ndarray
    fractions: np.ndarray
    smoothing: float
    notes: tuple[str, ...]
    recognition: Recognition | None
    is_human: bool = False
    lesions: np.ndarray | None = None
    inferred: Mapping[int, np.ndarray] = field(default_factory=dict)

    @property
    def method(self) -> str:
        return "structures" if self.recognition else "intensities"

    def corrected(self) -> np.ndarray:
        """The channels in the input's units; 0 where one has no signal."""
        channels = in_input_units(self.channels.T, self.tissues.astype(np.float32)).T
        for channel, voxels in self.inferred.items():
            channels[channel, voxels] = 0
        return channels


def in_input_units(signals: np.ndarray, tissues: np.ndarray) -> np.ndarray:
    """The reverse of the scaling of ``Anatomy.channels``, with channels on the last axis."""
    return signals * ranges_of(tissues) + tissues[WHITE]


def ranges_of(tissues: np.ndarray) -> np.ndarray:
    """What the tissues span in each channel."""
    spans = np.ptp(tissues, axis=0)
    return np.where(spans > 0, spans, 1)


def anatomy_of(task: Task, guided: bool = True) -> Anatomy:
    """Analyse the task's scan, or recall the analysis.

    If not ``guided``, intensities alone give the tissues even where the brain is recognised.
    """
    image = _frames_as_channels(task.image)
    recognition = task.cached("brain.recognition", lambda: recognise(image))
    guide = recognition if guided else None
    key = f"brain.anatomy of {'structures' if guide else 'intensities'}"
    return task.cached(key, lambda: _analyse(task, image, recognition, guide))


def _analyse(
    task: Task, image: Image, recognition: Recognition | None, guide: Recognition | None
) -> Anatomy:
    announce("Finding the tissues")
    mask, fluid = _brain_mask(task, image, recognition, guide)
    region = _region(mask if task.mask is None else mask & task.mask, image)
    region = region if guide else _human_sized(region, image)
    gaps = _gaps(image, region)
    whole = [channel for channel in range(image.channels) if channel not in gaps]
    anatomy = _fit(image, whole, region, guide, None if recognition else task.has_mask)
    if gaps:
        anatomy = _with_partial_channels(anatomy, image, whole, gaps)
    anatomy = replace(
        anatomy, notes=anatomy.notes + _notes(recognition), is_human=bool(recognition)
    )
    if fluid is not None:
        _set_tissue(anatomy, region.transform(fluid), CSF)
    if guide is None or guide.flair is None:
        return anatomy
    announce("Finding lesions")
    pure = anatomy.tissues[:, guide.flair]
    signals = pure - guide.signals[guide.flair].air
    flair = anatomy.channels[guide.flair] * np.float32(ranges_of(pure)) + np.float32(signals[WHITE])
    lesions = find_lesions(guide, region, flair, signals)
    lesions[anatomy.inferred.get(guide.flair, [])] = False
    _set_tissue(anatomy, lesions, WHITE)
    return replace(anatomy, lesions=lesions)


def _set_tissue(anatomy: Anatomy, voxels: np.ndarray, tissue: int) -> None:
    for shares in (anatomy.probabilities, anatomy.fractions):
        shares[:, voxels] = np.eye(3)[:, [tissue]]


def _notes(recognition: Recognition | None) -> tuple[str, ...]:
    if recognition is None:
        return ("No human brain was recognised, so the tissues come from intensities alone.",)
    if (missing := recognition.detection.missing) > MOST_MISSING:
        return (f"About {missing:.0%} of the brain lies outside the scan, so volumes fall short.",)
    return ()


def _gaps(image: Image, region: Masker) -> dict[int, np.ndarray]:
    """For each later channel that stops short of the brain's edge: where, as flat booleans."""
    gaps, (first, *later) = {}, image.stack[0]
    for channel, volume in enumerate(later, 1):
        blank = volume == blank_value(volume)
        gap = region.transform(blank)
        if _LEAST_GAP < gap.mean() < 1:
            box = bounding_box(region.inverse_transform(np.ones_like(gap)))
            blank[box] = reaching_the_edge(blank[box])
            gap = region.transform(blank)
            if (gap & (region.transform(first) != blank_value(first))).mean() > _LEAST_GAP:
                gaps[channel] = gap
    return gaps


def _with_partial_channels(
    anatomy: Anatomy, image: Image, used: list[int], gaps: Mapping[int, np.ndarray]
) -> Anatomy:
    """Add each channel with gaps, the fullest first, by a new fit to the part that it covers."""
    region, notes, inferred = anatomy.region, list(anatomy.notes), {}
    fits = zip(anatomy.channels, anatomy.tissues.T, anatomy.widths.T, strict=True)
    found = dict(zip(used, fits, strict=True))
    shared = np.ones(anatomy.channels.shape[1], bool)
    for channel in sorted(gaps, key=lambda c: gaps[c].sum()):
        shared = shared & ~gaps[channel]
        if shared.sum() < max(_MIN_VOXELS, 0.01 * len(shared)):
            raise InputError(
                f"{image.name}: channel {channel + 1} has no signal in nearly all of the brain "
                "that the others cover. Leave that channel out."
            )
        part = replace(Masker.of(region.inverse_transform(shared), region.grid), steps=region.steps)
        fitted = _fit(image, [*found, channel], part, anatomy.recognition, None)
        if shared.mean() > _LEAST_SHARED:
            anatomy.probabilities[:, shared] = fitted.probabilities
            anatomy.fractions[:, shared] = fitted.fractions
        pure = fitted.tissues[:, -1]
        values = ((pure - pure[WHITE]) / ranges_of(pure)).astype(np.float32) @ anatomy.fractions
        values[shared] = fitted.channels[-1]
        found[channel], inferred[channel] = (values, pure, fitted.widths[:, -1]), ~shared
        notes.append(
            f"Channel {channel + 1} misses {gaps[channel].mean():.2%} of the brain, which was "
            "labelled from the others."
        )
    channels, tissues, widths = map(np.array, zip(*(found[c] for c in sorted(found)), strict=True))
    return replace(
        anatomy, channels=channels, tissues=tissues.T, widths=widths.T, notes=tuple(notes),
        inferred=inferred,
    )  # fmt: skip


def _fit(
    image: Image,
    used: Sequence[int],
    region: Masker,
    guide: Recognition | None,
    has_mask: bool | None,
) -> Anatomy:
    """From the channels ``used``. Only ``names`` is that of all the image's channels.

    ``has_mask`` is None if the region is known to hold no scalp.
    """
    volumes = parallel_map(region.crop, [image.stack[0][channel] for channel in used])
    origins = np.array([_shift_to_positive(volume, region) for volume in volumes])
    notes = () if has_mask is None else check_for_scalp(image, region, volumes, has_mask)
    sample = sample_voxels(region, volumes)
    if (is_blank := np.ptp(sample.values, axis=1) == 0).any():
        raise InputError(
            f"{image.name}: channel {used[is_blank.argmax()] + 1} has one value throughout the "
            "mask; expected an MR image. Leave that channel out, or check the mask."
        )
    bias = BiasField(region.mask.shape, sample.lattice, sample.positions)
    if guide:
        lead = used.index(guide.lead) if guide.lead in used else 0
        structures = pure_structures(guide, region, sample.positions)
        found = fit_to_structures(sample, bias, structures, lead)
    else:
        found = fit_to_intensities(sample, bias)
    centres, ranges = found.prototypes[WHITE], ranges_of(found.prototypes)
    channels = np.empty((len(volumes), np.count_nonzero(region.mask)), np.float32)

    def correct(c: int) -> None:
        bias.remove(volumes[c], found.fields[c])
        np.subtract(volumes[c][region.mask], np.float32(centres[c]), out=channels[c])
        channels[c] *= np.float32(1 / ranges[c])

    parallel_map(correct, range(len(volumes)))
    volumes.clear()
    announce("Smoothing")
    prototypes, widths = (SIGNALS @ found.mixed - centres) / ranges, found.widths / ranges
    priors = Priors.of(guide, region) if guide else None
    logs = priors.logarithms() if priors else None
    probabilities, fractions, smoothing = unmix(region, channels, prototypes, widths, logs)
    if priors:
        priors.apply(probabilities, fractions)
    names = image.channel_names
    if len(set(names)) != image.channels:
        names = tuple(f"channel {c + 1}" for c in range(image.channels))
    tissues = found.prototypes + origins
    return Anatomy(
        region, names, channels, tissues, widths, probabilities, fractions, smoothing, notes, guide
    )


def _frames_as_channels(image: Image) -> Image:
    """A 4-D file with a few volumes is a stack of contrasts or echoes."""
    if image.frames > MOST_STACKED:
        raise InputError(
            f"{image.name} has {image.frames} frames; the preset 'brain' takes up to "
            f"{MOST_STACKED}, as contrasts. For a time series, use the preset 'multispectral'."
        )
    if image.frames == 1:
        return image
    return replace(image, stack=np.concatenate(list(image.stack))[np.newaxis], channel_names=())


def _brain_mask(
    task: Task, image: Image, recognition: Recognition | None, guide: Recognition | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """As ``brain_mask`` gives it."""
    given = task.mask if task.has_mask else None
    if given is None and recognition is None:
        given = stripped_mask(image)
    elif given is None and recognition and recognition.is_stripped:
        given = foreground_of(image.stack[0][recognition.lead])
    if recognition and (guide or given is None):
        return brain_mask(recognition, image.grid, given)
    assert given is not None
    return given, None


def _region(mask: np.ndarray, image: Image) -> Masker:
    if (count := np.count_nonzero(mask)) < _MIN_VOXELS:
        raise InputError(
            f"{image.name} has {count} voxels of brain to segment; the preset 'brain' needs at "
            f"least {_MIN_VOXELS}. Give a mask of the whole brain."
        )
    return Masker.of(mask, image.grid)


def _human_sized(region: Masker, image: Image) -> Masker:
    """Scales are chosen for a human brain, so any other is treated as if it were that large."""
    length = region.extents.max()
    assumed = np.clip(length, *_HUMAN_LENGTHS) if image.grid.spacing else _ADULT_LENGTH
    # But not a small part of one, which would then have very large voxels.
    factor = min(assumed / length, max(_COARSE / region.steps.min(), 1))
    return replace(region, steps=region.steps * factor)


def _shift_to_positive(volume: np.ndarray, region: Masker) -> float:
    """A bias field scales about zero signal. In a z-scored channel, that is near the minimum."""
    if volume.min() >= 0:
        return 0.0
    origin = min(float(np.quantile(volume[region.mask][::7], 0.002)), 0.0)
    np.subtract(volume, origin, out=volume, where=region.mask)
    return origin
