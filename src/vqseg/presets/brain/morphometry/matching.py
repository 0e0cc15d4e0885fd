"""Register two brains by their structures' posteriors, which are alike in every contrast."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.threads import one_blas_thread
from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import dilate, erode
from vqseg.imaging.registration.demons import (
    Features,
    Stage,
    find_field,
    refine_affine,
    warp_features,
)
from vqseg.imaging.registration.template import mni152
from vqseg.imaging.warp import Warp
from vqseg.presets.brain.extraction import Detection, Signal, find_brain
from vqseg.presets.brain.labeller import LESION, Posteriors, label_structures
from vqseg.presets.brain.structure_names import CEREBRAL_WHITE, VENTRICLES

SAME_FOLDS = 0.35  # one person's scans correlate at 0.5 or more, and two people's at under 0.2

_WHITE = (CEREBRAL_WHITE, *LESION)
_FOLDS = 1.5  # cells: what a blur of this σ removes
# The structures in each feature map. Those that share one lie far apart.
_GROUPS = ((3,), _WHITE, VENTRICLES, (10, 18, 8), (11, 17, 7), (12, 16), (13,))
_STAGES = (Stage(4, 20, 1.5, 0.6), Stage(2, 30, 1.7, 0.55), Stage(1, 12, 1.7, 0.6))
_AROUND_ABNORMAL, _AROUND_UNSEEN = 2, 3  # cells that are left out too
_WORST_MISMATCH = 0.12  # patients and thick slices have 0.04 to 0.07


@dataclass(frozen=True, eq=False)
class Brain:
    """What is matched of one scan.

    Attributes
    ----------
    pose
        4×4, from the coordinates of the brain's ``Pose`` to RAS millimetres.
    grid
        The scan's own.
    """

    features: Features
    pose: np.ndarray
    grid: Grid


def describe_brain(
    grid: Grid, detection: Detection, posteriors: Posteriors, abnormal: np.ndarray | None
) -> Brain:
    """Gather the features, and give no weight to ``abnormal`` cells or what the scan cuts off."""
    cells, pose = posteriors.cells, detection.pose
    unseen = erode(detection.mask_on(cells) & (posteriors.signal <= 0), 1)
    ignored = dilate(unseen, _AROUND_UNSEEN)
    if abnormal is not None:
        ignored |= dilate(abnormal > 0.5, _AROUND_ABNORMAL)
    maps = np.array([*map(posteriors.of, _GROUPS), ~ignored], np.float32)
    to_cells = np.eye(4)
    to_cells[:3] = np.c_[pose.axes.T * pose.radii, pose.centre - cells.first]
    to_cells[:3] /= np.array(cells.steps)[:, np.newaxis]
    return Brain(Features(maps, cells.world_affine), cells.world_affine @ to_cells, grid)


@cache
@one_blas_thread()
def describe_template() -> Brain:
    template = mni152()
    signal = Signal.of(template.array, template.grid)
    detection = find_brain(signal)
    assert detection
    return describe_brain(template.grid, detection, label_structures(signal, detection), None)


@one_blas_thread()
def find_affine(moving: Brain, fixed: Brain) -> np.ndarray:
    start = moving.pose @ np.linalg.inv(fixed.pose)
    return refine_affine(moving.features.downsample, fixed.features.downsample, start)


@one_blas_thread()
def find_warp(moving: Brain, fixed: Brain) -> Warp:
    affine = find_affine(moving, fixed)
    field = find_field(moving.features.downsample, fixed.features.downsample, affine, _STAGES)
    return Warp(field, fixed.features.affine, affine, fixed.grid, moving.grid)


def correlate_folds(moving: Brain, fixed: Brain, transform: np.ndarray) -> float:
    """Correlate the fine detail of two brains' white matter, which is like a fingerprint."""
    both = warp_features(moving.features, fixed.features, transform), fixed.features.interleaved
    weights = both[0][..., -1] * both[1][..., -1]
    whites = (np.ascontiguousarray(maps[..., _GROUPS.index(_WHITE)]) for maps in both)
    ours, theirs = (weights * (white - gaussian(white, _FOLDS)) for white in whites)
    return float(np.vdot(ours, theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-9))


def check_fit(moving: Brain, fixed: Brain, warp: Warp) -> dict[str, float]:
    """Compare 1 − soft Dice of the warped features, on average, with its limit."""
    ours = warp_features(moving.features, fixed.features, warp.affine, warp.field)
    theirs = fixed.features.interleaved
    weights = (ours[..., -1] * theirs[..., -1]).ravel()
    ours, theirs = (maps.reshape(len(weights), -1)[:, :-1] for maps in (ours, theirs))
    errors = weights @ np.square(ours - theirs) / (weights @ (ours**2 + theirs**2) + 1)
    return {"template fit": float(errors.mean() / _WORST_MISMATCH)}
