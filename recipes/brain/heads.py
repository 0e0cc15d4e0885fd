"""Labelled heads in one form, whether they began as a T1-weighted scan or as a label map."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vqseg.imaging.bias import bias_gains
from vqseg.imaging.filters import block_means, gaussian
from vqseg.imaging.morphology import bounding_box, distance_to, fill_holes, largest_component
from vqseg.presets.brain.network_inputs import LABELLER_CELL, Pose, depth_in
from vqseg.presets.brain.structure_names import LESIONS, PAIRED

WHITE_LEVEL = 100  # in a head's bytes
# Regions outside the brain, beside 0: fluid around it, the eyes, vessels and bone.
RIM, EYE, VESSEL, BONE = 100, 101, 102, 103
REGIONS = 104
COARSE = 2 * LABELLER_CELL  # mm

# A label map's other values: lesions, choroid plexus, perivascular spaces and a fifth ventricle.
_RENUMBERED = {25: 78, 57: 79, 136: 4, 163: 43, 137: 5, 164: 44, 30: 12, 62: 51, 72: 24, 85: 24}
_VEINS, _SOFT_TISSUE, _SKIN, _LABEL_VALUES = 514, 507, 511, 600
_RENUMBERED |= {502: VESSEL, _VEINS: VESSEL, 506: EYE, 515: BONE, 516: BONE}
_HINDBRAIN = (7, 46, 8, 47, 15, 16)
# Typical T1-weighted signals, with white matter at 1.
T1_SIGNALS = {2: 1, 3: 0.62, 4: 0.2, 5: 0.25, 7: 0.97, 8: 0.68, 10: 0.85, 11: 0.73, 12: 0.8}
T1_SIGNALS |= {13: 0.94, 17: 0.63, 18: 0.65, 26: 0.68, 28: 0.92}
T1_SIGNALS |= {right: T1_SIGNALS[left] for left, right in PAIRED}
T1_SIGNALS |= {14: 0.22, 15: 0.22, 16: 0.93, 24: 0.2}
_OTHER_SIGNALS = {25: 0.65, 57: 0.65, 30: 0.6, 62: 0.6, 72: 0.3, 85: 0.85, 502: 0.6, 506: 0.2}
_OTHER_SIGNALS |= dict.fromkeys((136, 137, 163, 164, 508, 509, 514, 530), 0.5)
_OTHER_SIGNALS |= {507: 0.55, 511: 0.8, 512: 0.85, 515: 0.1, 516: 0.8}
_AMYGDALA_EXCESS = 0.27  # the label maps' hold 1.41 ml on average, and the scans' 1.02
_SULCI, _CISTERNS = 8.0, 12.0  # mm: closings of these radii bridge them


@dataclass(frozen=True, eq=False)
class Head:
    """A head whose axes run to the right, front and top. Voxel 0 is at 0 mm.

    Attributes
    ----------
    codes
        256 times each voxel's region, plus its T1-weighted signal as a byte.
    voxel
        Their side, in millimetres.
    anchors
        The bytes of CSF, cortex and white matter.
    parts
        The fractions of the brain's three parts, in ``COARSE`` voxels like the next three.
    intracranial
        The fraction inside the skull.
    depth
        The depth in the brain, as the networks are given it.
    pull
        A field that points to the ventricles' middle, at most 1 long.
    sample
        Codes from all over the brain.
    """

    codes: np.ndarray
    voxel: float
    anchors: np.ndarray
    parts: np.ndarray
    intracranial: np.ndarray
    depth: np.ndarray
    pull: np.ndarray
    pose: Pose
    sample: np.ndarray

    @property
    def has_bone(self) -> bool:
        """Whether its skull is labelled, as a label map's is."""
        return bool(self.codes.max() >> 8 == BONE)

    @staticmethod
    def coarse_indices(points: np.ndarray) -> np.ndarray:
        """Convert millimetres to indices into the ``COARSE`` volumes."""
        return points / COARSE - 0.25


def from_scan(t1: np.ndarray, structures: np.ndarray) -> Head:
    """Make a head of a scan in 2 mm voxels and its structures, which fill the brain's mask.

    Its bias is removed just as in use, or one scanner's would be learned as anatomy.
    """
    brain = structures > 0
    box = bounding_box(brain, 4)
    gains = bias_gains(t1[box], brain[box], np.full(3, LABELLER_CELL))
    beyond = [(part.start, n - part.stop) for part, n in zip(box, t1.shape, strict=True)]
    t1 = t1 * np.pad(gains, beyond, "edge")
    regions = np.where(ndimage.binary_dilation(brain) & ~brain, RIM, structures)
    intracranial = _close(brain, _CISTERNS)
    return _make_head(
        t1 / np.median(t1[np.isin(structures, (2, 41, 7, 46))]), regions, intracranial
    )


def from_label_map(labels: np.ndarray, rng: np.random.Generator) -> Head:
    """Make a head of a whole head's labels at 1 mm, by the conventions of the labelled scans.

    Their cortex takes in the narrow sulci, and their mask is the brain with its sulci closed.
    A label map's CSF runs on into the dura and the skull, by about a voxel more than their masks.
    """
    t1 = block_means(_draw_signals(rng)[labels], 2)
    skin = gaussian(block_means(labels == _SKIN, 2), 2)
    streaks = gaussian(rng.standard_normal(t1.shape, np.float32), 1.3)
    streaks /= streaks.std()
    fat = np.clip(streaks + 10 * skin - 0.8, 0, 1)
    t1 += block_means(labels == _SOFT_TISSUE, 2) * (fat * rng.uniform(0.6, 1.2) - 0.1)
    t1 *= 1 + 0.03 * np.roll(streaks, 9, 1)
    t1 = np.abs(t1 + 0.015 * rng.standard_normal(t1.shape, np.float32))

    regions = _downsample_by_vote(_renumber(labels))
    solid = (regions > 0) & (regions < RIM) & (regions != 24)
    regions[(regions == 24) & ~_close(solid, _SULCI)] = RIM
    inside = block_means((labels > 0) & (labels < 500), 2)
    whole = _close(largest_component(ndimage.binary_opening(inside > 0.5)), _CISTERNS)
    intracranial = ndimage.binary_erosion(whole)
    return _make_head(t1, regions, intracranial)


def with_fine_voxels(head: Head, labels: np.ndarray, rng: np.random.Generator) -> Head:
    """Give a head the 1 mm voxels of the label map that it was made of."""
    regions = _trim_amygdalae(_renumber(labels))
    return replace(head, codes=_encode(_draw_signals(rng)[labels], regions), voxel=1.0)


def _trim_amygdalae(regions: np.ndarray) -> np.ndarray:
    """Give the cortex that part of each amygdala which the labelled scans leave to it, in place."""
    for amygdala, cortex in (18, 3), (54, 42):
        part = regions[bounding_box(regions == amygdala, 8)]
        own = part == amygdala
        depth = gaussian(np.float32(own) - 2 * (part == cortex), 2)
        part[own & (depth < np.quantile(depth[own], _AMYGDALA_EXCESS))] = cortex
    return regions


def _draw_signals(rng: np.random.Generator) -> np.ndarray:
    signals = np.zeros(_LABEL_VALUES, np.float32)
    for values, spread in ((T1_SIGNALS, 0), (_OTHER_SIGNALS, 0.2)):
        signals[list(values)] = list(values.values()) * rng.lognormal(0, spread, len(values))
    return signals


def _renumber(labels: np.ndarray) -> np.ndarray:
    numbers = np.arange(_LABEL_VALUES)
    numbers[RIM:] = 0
    numbers[list(_RENUMBERED)] = list(_RENUMBERED.values())
    return numbers.astype(np.uint8)[labels]


def _downsample_by_vote(regions: np.ndarray) -> np.ndarray:
    """Give each block of eight voxels its commonest region. CSF's votes count less."""
    ends = [length // 2 * 2 for length in regions.shape]
    blocks = [tuple(map(slice, first, ends, [2] * 3)) for first in np.ndindex(2, 2, 2)]
    corners = np.stack([regions[block] for block in blocks])
    votes = np.stack([(corners == corner).sum(axis=0, dtype=np.uint8) for corner in corners])
    votes *= np.where(corners == 24, 2, 5).astype(np.uint8)
    return np.take_along_axis(corners, votes.argmax(axis=0)[None], 0)[0]


def _close(mask: np.ndarray, radius: float) -> np.ndarray:
    """Close a mask of 2 mm voxels with a ball of ``radius`` millimetres."""
    steps, margin = radius / LABELLER_CELL, int(radius / LABELLER_CELL) + 2
    closed = distance_to(distance_to(np.pad(mask, margin)) > steps) > steps
    return fill_holes(closed[(slice(margin, -margin),) * 3])


def _encode(t1: np.ndarray, regions: np.ndarray) -> np.ndarray:
    levels = np.clip(np.rint(t1 * WHITE_LEVEL), 0, 255).astype(np.uint16)
    return np.ascontiguousarray(256 * regions.astype(np.uint16) + levels)


def _make_head(t1: np.ndarray, regions: np.ndarray, intracranial: np.ndarray) -> Head:
    codes, brain = _encode(t1, regions), (regions > 0) & (regions < RIM)
    tissues = [codes[(regions == left) | (regions == left + 39)] % 256 for left in (4, 3, 2)]
    anchors = np.array([np.quantile(tissues[0], 0.3), *map(np.median, tissues[1:])])

    lefts, rights = zip(*PAIRED, LESIONS, strict=True)
    part = np.zeros(REGIONS, np.uint8)
    part[list(lefts)], part[list(rights)], part[list(_HINDBRAIN)] = 1, 2, 3
    known = np.stack([block_means(part[regions] == number, 2) for number in (1, 2, 3)])
    near = np.stack([fraction + 0.01 * gaussian(fraction, 2) for fraction in known]) + 1e-12
    inside = block_means(brain, 2)
    parts = near / near.sum(axis=0) * inside

    pull = np.array(np.gradient(gaussian(block_means(np.isin(regions, (4, 43)), 2), 3)))
    pose = Pose.of(parts, COARSE)
    return Head(
        codes,
        LABELLER_CELL,
        anchors,
        parts,
        np.maximum(block_means(intracranial, 2), inside),
        depth_in(inside, COARSE),
        pull / np.linalg.norm(pull, axis=0).max(),
        replace(pose, centre=pose.centre + LABELLER_CELL / 2),
        codes[brain][::61].copy(),
    )
