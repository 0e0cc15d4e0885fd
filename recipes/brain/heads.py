"""Labelled heads in one form, whether they began as a T1-weighted scan or as a label map."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg.imaging.bias import bias_gains
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import bounding_box
from vqseg.presets.brain.network_inputs import LABELLER_CELL, Pose, depth_in
from vqseg.presets.brain.structure_names import LESIONS, PAIRED

WHITE_LEVEL = 100  # in a head's bytes
# Regions outside the brain, beside 0: fluid around it, the eyes, and vessels.
RIM, EYE, VESSEL = 100, 101, 102
REGIONS = 103
COARSE = 2 * LABELLER_CELL  # mm

# A label map's other values: lesions, choroid plexus, perivascular spaces and a fifth ventricle.
_RENUMBERED = {25: 78, 57: 79, 136: 4, 163: 43, 137: 5, 164: 44, 30: 12, 62: 51, 72: 24, 85: 24}
_RENUMBERED |= {502: VESSEL, 514: VESSEL, 506: EYE}
_HINDBRAIN = (7, 46, 8, 47, 15, 16)
# Typical T1-weighted signals, with white matter at 1.
T1_SIGNALS = {2: 1, 3: 0.62, 4: 0.2, 5: 0.25, 7: 0.97, 8: 0.68, 10: 0.85, 11: 0.73, 12: 0.8}
T1_SIGNALS |= {13: 0.94, 17: 0.63, 18: 0.65, 26: 0.68, 28: 0.92}
T1_SIGNALS |= {right: T1_SIGNALS[left] for left, right in PAIRED}
T1_SIGNALS |= {14: 0.22, 15: 0.22, 16: 0.93, 24: 0.2}
_OTHER_SIGNALS = {25: 0.65, 57: 0.65, 30: 0.6, 62: 0.6, 72: 0.3, 85: 0.85, 502: 0.6, 506: 0.2}
_OTHER_SIGNALS |= dict.fromkeys((136, 137, 163, 164, 508, 509, 514, 530), 0.5)
_OTHER_SIGNALS |= {507: 0.55, 511: 0.8, 512: 0.85, 515: 0.1, 516: 0.8}


@dataclass(frozen=True, eq=False)
class Head:
    """A head in 2 mm voxels whose axes run to the right, front and top.

    Attributes
    ----------
    codes
        256 times each voxel's region, plus its T1-weighted signal as a byte.
    anchors
        The bytes of CSF, cortex and white matter.
    parts
        The shares of the finder's parts, in ``COARSE`` cells like the next two.
    guides
        Depth in the brain, and nearness to the lateral ventricles.
    pull
        Towards the ventricles' middle, at most 1 long.
    sample
        Codes from all over the brain.
    """

    codes: np.ndarray
    anchors: np.ndarray
    parts: np.ndarray
    guides: np.ndarray
    pull: np.ndarray
    pose: Pose
    sample: np.ndarray


def from_scan(t1: np.ndarray, structures: np.ndarray) -> Head:
    """From a scan in 2 mm voxels, and its structures, which fill the brain's mask.

    Its bias is removed just as in use. What one scanner's left behind would be learned as anatomy.
    """
    brain = structures > 0
    box = bounding_box(brain, 4)
    gains = bias_gains(t1[box], brain[box], np.full(3, LABELLER_CELL))
    beyond = [(part.start, max(n - part.stop, 0)) for part, n in zip(box, t1.shape, strict=True)]
    t1 = t1 * np.pad(gains, beyond, "edge")
    regions = np.where(ndimage.binary_dilation(brain) & ~brain, RIM, structures)
    return _head(t1 / np.median(t1[np.isin(structures, (2, 41, 7, 46))]), regions)


def from_label_map(labels: np.ndarray, rng: np.random.Generator) -> Head:
    """From a whole head in 1 mm voxels, brought to the conventions of the labelled scans.

    Their cortex takes in the narrow sulci, and their mask is the brain with its sulci closed.
    """
    signals = np.zeros(600, np.float32)
    for values, spread in ((T1_SIGNALS, 0), (_OTHER_SIGNALS, 0.2)):
        signals[list(values)] = list(values.values()) * rng.lognormal(0, spread, len(values))
    t1, soft = halved(signals[labels]), halved(labels == 507)
    skin = gaussian(halved(labels == 511), 2)
    streaks = gaussian(rng.standard_normal(t1.shape, np.float32), 1.3)
    fat = np.clip(streaks / streaks.std() + 10 * skin - 0.8, 0, 1)
    t1 += soft * (fat * rng.uniform(0.6, 1.2) - 0.1)
    t1 *= 1 + 0.03 * np.roll(streaks, 9, 1) / streaks.std()
    t1 = np.abs(t1 + 0.015 * rng.standard_normal(t1.shape, np.float32))

    numbers = np.where(np.arange(600) < 100, np.arange(600), 0).astype(np.uint8)
    numbers[list(_RENUMBERED)] = list(_RENUMBERED.values())
    corners = np.stack(_corners(numbers[labels]))
    votes = np.stack([(corners == each).sum(axis=0, dtype=np.uint8) for each in corners])
    votes *= np.where(corners == 24, 2, 5).astype(np.uint8)
    regions = np.take_along_axis(corners, votes.argmax(axis=0)[None], 0)[0]
    solid = (regions > 0) & (regions < RIM) & (regions != 24)
    mask = ndimage.distance_transform_edt(ndimage.distance_transform_edt(~solid) <= 4) > 4
    regions[(regions == 24) & ~mask] = RIM
    return _head(t1, regions)


def _head(t1: np.ndarray, regions: np.ndarray) -> Head:
    levels = np.clip(np.rint(t1 * WHITE_LEVEL), 0, 255).astype(np.uint16)
    codes = np.ascontiguousarray(256 * regions.astype(np.uint16) + levels)
    brain = (regions > 0) & (regions < RIM)
    tissues = [levels[(regions == left) | (regions == left + 39)] for left in (4, 3, 2)]
    anchors = np.array([np.quantile(tissues[0], 0.3), *map(np.median, tissues[1:])])

    lefts, rights = zip(*PAIRED, LESIONS, strict=True)
    part = np.zeros(REGIONS, np.uint8)
    part[list(lefts)], part[list(rights)], part[list(_HINDBRAIN)] = 1, 2, 3
    known = np.stack([halved(part[regions] == each) for each in (1, 2, 3)])
    near = np.stack([each + 0.01 * gaussian(each, 2) for each in known]) + 1e-12
    inside = halved(brain)
    parts = near / near.sum(axis=0) * inside

    ventricles = halved(np.isin(regions, (4, 43)))
    nearness = gaussian(np.minimum(4 * gaussian(ventricles, 0.6), 1), 1.3)
    pull = np.array(np.gradient(gaussian(ventricles, 3)))
    pose = Pose.of(parts, COARSE)
    return Head(
        codes,
        anchors,
        parts,
        np.stack([depth_in(inside, COARSE), nearness]),
        pull / np.linalg.norm(pull, axis=0).max(),
        Pose(pose.centre + LABELLER_CELL / 2, pose.axes, pose.radii),
        codes[brain][::61].copy(),
    )


def halved(volume: np.ndarray) -> np.ndarray:
    """The means of blocks of eight voxels, in float32."""
    volume = volume.astype(np.float32, copy=False)
    for axis, length in enumerate(volume.shape):
        pairs = [(slice(None),) * axis + (slice(first, length // 2 * 2, 2),) for first in (0, 1)]
        volume = volume[pairs[0]] + volume[pairs[1]]
    return volume / 8


def _corners(volume: np.ndarray) -> list[np.ndarray]:
    ends = [length // 2 * 2 for length in volume.shape]
    return [volume[tuple(map(slice, first, ends, [2] * 3))] for first in np.ndindex(2, 2, 2)]
