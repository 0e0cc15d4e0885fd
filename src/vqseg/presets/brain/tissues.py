"""Correct the bias field, and classify voxels with a partial-volume model of the three tissues.

The model is a codebook of pure and mixed prototypes [1]_, with a Potts prior from each voxel's
neighbours and, where a brain is recognised, a prior from its structures [2]_.

References
----------
.. [1] D. W. Shattuck, S. R. Sandor-Leahy, K. A. Schaper, D. A. Rottenberg and R. M. Leahy,
   "Magnetic resonance image tissue classification using a partial volume model", NeuroImage 13(5),
   856-876, 2001.
.. [2] K. Van Leemput, F. Maes, D. Vandermeulen and P. Suetens, "Automated model-based tissue
   classification of MR images of the brain", IEEE Transactions on Medical Imaging 18(10), 897-908,
   1999.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.core.threads import parallel_map
from vqseg.imaging.bias import BiasField, sample_voxels
from vqseg.imaging.blank import background_of
from vqseg.imaging.masker import Masker
from vqseg.imaging.morphology import dilate
from vqseg.imaging.potts import Codebook, mean_field
from vqseg.presets.brain import CSF, GREY, WHITE
from vqseg.presets.brain.contrasts import ENHANCED, T1
from vqseg.presets.brain.priors import Priors, find_pure_tissues
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.tissue_signals import fit_to_intensities, fit_to_structures

# There are three pure prototypes, and four on each border between two tissues. The rest count as
# CSF: one with no signal, for bone and vessels, and five for CSF that shares its voxel with bone.
# Where CSF is bright those five look like brain, so they are expected only at the mask's surface.
_PURE, _STEPS = np.eye(3), (np.arange(4)[:, None] + 0.5) / 4
_BORDERS = [
    (1 - _STEPS) * _PURE[a] + _STEPS * _PURE[b]
    for a, b in ((CSF, GREY), (GREY, WHITE), (CSF, WHITE))
]
# For each prototype: its shares of the tissues, its signal in terms of theirs, the logarithm of how
# common it is, and how that rises towards the surface.
MIXTURES = np.vstack([_PURE, *_BORDERS, _PURE[[CSF] * 6]])
SIGNALS = np.vstack([_PURE, *_BORDERS, np.outer(0.15 * np.arange(6), _PURE[CSF])])
_OFFSETS = np.repeat([0.0, -1.0, -3.0, 0.0], [3, 8, 5, 5])
_BORDER = np.uint8(MIXTURES[:, CSF] == 0)  # 0 for those with CSF, 1 for grey and white matter
_SURFACE_SLOPES = np.repeat([0.0, 6.0], [16, 5])

_VESSEL = 0.05  # of the tissues' range, above white matter
MANY_VESSELS = 0.014  # of the brain
_HALO, _HALO_GAIN = 1.2, 8  # mm
_ABNORMAL_MARGIN = 4.0  # mm
_SURROUNDINGS = 1.5  # mm
_EXPOSED = 0.22  # the share of those that is outside the mask, about 1 mm below its surface


@dataclass(frozen=True, eq=False)
class Channels:
    """A scan's bias-corrected channels, at a masker's voxels.

    Attributes
    ----------
    values
        (channels, voxels), scaled so that white matter is 0 and the tissues span 1.
    pure
        (3, channels): the tissues' signals, in the input's units.
    prototypes, widths
        (prototypes, channels) and (2, channels), as in ``TissueSignals`` but scaled as ``values``.
    t1
        The row of the T1-weighted channel that the structures were found in, if any.
    inferred
        Channel -> the voxels where it has no signal, and holds what their tissues would give.
    """

    values: np.ndarray
    pure: np.ndarray
    prototypes: np.ndarray
    widths: np.ndarray
    t1: int | None = None
    inferred: Mapping[int, np.ndarray] = field(default_factory=dict)

    def in_input_units(self) -> np.ndarray:
        """Undo the scaling of ``values``. A channel is 0 where it has no signal."""
        values = unscale(self.values.T, self.pure.astype(np.float32)).T
        for channel, voxels in self.inferred.items():
            values[channel, voxels] = 0
        return values


@dataclass(frozen=True, eq=False)
class Tissues:
    """CSF, grey and white matter at a masker's voxels.

    Attributes
    ----------
    probabilities, fractions
        (3, voxels): the probability that a tissue is the voxel's largest, and its fraction.
    smoothing
        The Potts weight.
    vessels
        The share of the voxels that are too bright for brain in a T1-weighted channel.
    """

    probabilities: np.ndarray
    fractions: np.ndarray
    smoothing: float
    vessels: float = 0.0

    def assign(self, voxels: np.ndarray, tissue: int) -> "Tissues":
        """Make the marked voxels pure ``tissue``."""
        if not voxels.any():
            return self
        indices = np.flatnonzero(voxels)
        probabilities, fractions = self.probabilities.copy(), self.fractions.copy()
        probabilities[:, indices] = fractions[:, indices] = _PURE[:, [tissue]]
        return replace(self, probabilities=probabilities, fractions=fractions)


def correct_bias(
    image: Image,
    used: Sequence[int],
    masker: Masker,
    recognition: Recognition | None,
    abnormal: np.ndarray | None,
) -> Channels:
    """Fit the tissues' signals and bias fields of the channels ``used``, and remove the fields.

    Voxels that are ``abnormal``, or near such, take no part in the fit.
    """
    volumes = parallel_map(masker.crop, [image.stack[0][channel] for channel in used])
    origins = [
        subtract_origin(volume, masker, _find_air(image, channel, recognition))
        for channel, volume in zip(used, volumes, strict=True)
    ]
    sample = sample_voxels(masker, volumes)
    if (is_blank := np.ptp(sample.values, axis=1) == 0).any():
        raise InputError(
            f"{image.name}: channel {used[is_blank.argmax()] + 1} has one value throughout the "
            "mask; expected an MR image. Leave that channel out, or check the mask."
        )
    bias = BiasField(masker.mask.shape, sample.lattice, sample.positions)
    t1 = None
    if recognition:
        reference = used.index(recognition.reference) if recognition.reference in used else 0
        t1 = reference if recognition.contrasts[used[reference]] in (T1, ENHANCED) else None
        structures = find_pure_tissues(recognition, masker, sample.positions)
        if abnormal is not None and abnormal.any():
            structures *= ~widen_abnormal(abnormal, masker)[sample.positions][sample.lattice.mask]
        signals = fit_to_structures(sample, bias, structures, reference)
    else:
        signals = fit_to_intensities(sample, bias)
    white, ranges = signals.prototypes[WHITE], tissue_ranges(signals.prototypes)
    values = np.empty((len(volumes), np.count_nonzero(masker.mask)), np.float32)

    def correct(row: int) -> None:
        bias.remove(volumes[row], signals.fields[row])
        np.subtract(volumes[row][masker.mask], np.float32(white[row]), out=values[row])
        values[row] *= np.float32(1 / ranges[row])

    parallel_map(correct, range(len(volumes)))
    prototypes = (SIGNALS @ signals.mixed - white) / ranges
    return Channels(values, signals.prototypes + origins, prototypes, signals.widths / ranges, t1)


def widen_abnormal(abnormal: np.ndarray, masker: Masker) -> np.ndarray:
    """Mark, in the masker's box, what is abnormal or too near it to be taken as healthy."""
    return dilate(masker.to_box(abnormal), np.rint(_ABNORMAL_MARGIN / masker.steps).astype(int))


def classify_tissues(masker: Masker, channels: Channels, priors: Priors | None) -> Tissues:
    """Find each tissue's probability and fraction in each voxel."""
    # The clearest channel comes first, so that not even rounding depends on the channels' order.
    order = np.argsort(channels.widths[0])
    values = channels.values[order] if len(order) > 1 else channels.values
    prototypes = channels.prototypes[:, order]
    widths = channels.widths[_BORDER][:, order]
    exposure = np.log(np.maximum(1 - masker.depth(_SURROUNDINGS), 1e-4) / _EXPOSED)
    bone = _detect_bone(values[0][exposure > 0], prototypes[:3, 0], widths[0, 0])
    offsets = _OFFSETS + 3 * np.log(bone + 1e-3) * (_SURFACE_SLOPES > 0)
    codebook = Codebook(prototypes, widths, MIXTURES, offsets, _SURFACE_SLOPES)
    outputs = np.hstack([_PURE[MIXTURES.argmax(axis=1)], MIXTURES])
    log_priors = priors.logarithms() if priors else None
    maps, smoothing = mean_field(masker, values, exposure, codebook, outputs, log_priors)
    vessels = 0.0
    if priors:
        if (row := channels.t1) is not None:
            excess = channels.values[row] - np.float32(_VESSEL + 2 * channels.widths[1, row])
            vessels = _discount_vessels(masker, excess, priors, maps)
        priors.correct(maps[:3], maps[3:])
    return Tissues(maps[:3], maps[3:], smoothing, vessels)


def unscale(values: np.ndarray, pure: np.ndarray) -> np.ndarray:
    """Undo the scaling of ``Channels.values``, with channels on the last axis."""
    return values * tissue_ranges(pure) + pure[WHITE]


def tissue_ranges(pure: np.ndarray) -> np.ndarray:
    """Measure what the three tissues' signals span in each channel."""
    spans = np.ptp(pure, axis=0)
    return np.where(spans > 0, spans, 1)


def subtract_origin(volume: np.ndarray, masker: Masker, origin: float | None) -> float:
    """Subtract the value for no signal, in place, as a bias field scales about it. Return it.

    If it is not known, it is 0, or near the minimum of a volume with negative values.
    """
    if origin is None:
        origin = 0.0 if volume.min() >= 0 else min(np.quantile(volume[masker.mask][::7], 0.002), 0)
    if origin:
        np.subtract(volume, np.float32(origin), out=volume, where=masker.mask)
    return float(origin)


def _find_air(image: Image, channel: int, recognition: Recognition | None) -> float | None:
    """Find a channel's value in air, if it shows any."""
    if recognition:
        return recognition.signals[channel].air
    volume = image.stack[0][channel]
    background = background_of(volume)
    return background if background is not None and background <= volume.min() else None


def _discount_vessels(
    masker: Masker, excess: np.ndarray, priors: Priors, maps: np.ndarray
) -> float:
    """Count as CSF what is brighter than white matter in a T1-weighted scan. Give its share.

    That is fat, or vessels, dura and choroid plexus with contrast agent. Their signal also hides
    the CSF in the voxels beside them, where the priors therefore decide. ``excess`` is the signal
    above white matter's, and ``maps``, which is changed, holds probabilities and then fractions.
    """
    bright = np.flatnonzero(excess > 0)
    deep = priors.white[bright] + priors.nuclei[bright] + priors.lesions[bright]
    bright = bright[deep < np.minimum(0.3 + excess[bright], 0.9)]
    # A plain scan has a few such voxels too. The rule fades in, so that volumes do not jump.
    share = len(bright) / len(excess)
    strength = min(2 * share / MANY_VESSELS - 1, 1)
    if strength <= 0:
        return share
    is_vessel = np.zeros(len(excess), np.float32)
    is_vessel[bright] = 1
    nearness = masker.blur_flat(is_vessel, _HALO)[masker.mask]
    near = np.flatnonzero(nearness > 0.01)
    weights = strength * np.minimum(_HALO_GAIN * nearness[near], 1)
    fluid, white = priors.fluid[near], priors.white[near] + priors.lesions[near]
    expected = np.array([fluid, np.maximum(1 - fluid - white, 0), white])
    expected /= expected.sum(axis=0)
    for rows in maps[:3], maps[3:]:
        # A bright neighbour never makes a voxel look more like CSF than it is.
        rows[:, near] += weights * (expected - rows[:, near]) * (rows[CSF, near] < expected[CSF])
        rows[:, bright] += strength * (_PURE[:, [CSF]] - rows[:, bright])
    return share


def _detect_bone(surface: np.ndarray, tissues: np.ndarray, width: float) -> float:
    """Score 0 for a tight mask, up to 1 if a tenth of its surface is darker than any tissue."""
    darker = np.count_nonzero(surface < tissues.min() - 2.5 * width)
    return min(10 * darker / max(len(surface), 1), 1.0)
