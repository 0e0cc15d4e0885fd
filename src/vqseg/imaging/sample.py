"""A regular sample of a mask's voxels, with what their surroundings are like."""

from dataclasses import dataclass

import numpy as np

from vqseg.core.threads import parallel_map
from vqseg.imaging.masker import Masker

_VOXELS = 25_000
_SMOOTHING = 0.9  # mm
_PROBE = 2.8  # mm to the neighbours that tell flat from rough
_DEPTH = 8.0  # mm


@dataclass(frozen=True, eq=False)
class VoxelSample:
    """Measures at the voxels of a coarse lattice. Those of intensity have a row for each channel.

    Attributes
    ----------
    positions
        The lattice's planes, as indices into the volume along each axis.
    voxels
        Where they are in the box's flat list.
    values, means, wide_means
        The voxel itself, and its mean over about 2 and 6 mm.
    roughness
        The mean squared difference between ``means`` here and nearby.
    residuals
        The difference from the adjacent voxels' mean, scaled to the σ of white noise.
    interior
        Whether the voxel is clear of the mask's edge.
    inner, outer
        Whether it is too deep to be bone or air, however loose the mask; and whether it is among
        the 30 % nearest to the surface.
    """

    lattice: Masker
    positions: tuple[slice, ...]
    voxels: np.ndarray
    values: np.ndarray
    means: np.ndarray
    wide_means: np.ndarray
    roughness: np.ndarray
    residuals: np.ndarray
    interior: np.ndarray
    inner: np.ndarray
    outer: np.ndarray

    def floors(self) -> np.ndarray:
        """(channels, 1): a signal so faint that its logarithm means nothing."""
        return 0.02 * np.abs(self.means).mean(axis=1, keepdims=True)

    def relative_roughness(self, gains: np.ndarray | float = 1.0) -> np.ndarray:
        """Each channel's once it is multiplied by ``gains``, over that of a typical voxel."""
        roughness = self.roughness * gains**2
        typical = np.median(roughness[:, ::5], axis=1) + 1e-3 * roughness.mean(axis=1) + 1e-30
        return roughness / typical[:, None]


def sample_voxels(box: Masker, volumes: list[np.ndarray], least: int = _VOXELS) -> VoxelSample:
    """Sample channels that are 0 outside the mask, at ``least`` so many voxels."""
    positions = _lattice(box, least)
    lattice = Masker.of_volume(
        box.mask[positions].copy(), box.steps * [at.step for at in positions]
    )
    where = np.nonzero(lattice.mask)
    points = np.array([at.start + at.step * i for at, i in zip(positions, where, strict=True)])
    centres = np.ravel_multi_index(tuple(points), box.mask.shape)

    def around(reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Six neighbours, and whether each is in the mask. The centre stands in for the rest."""
        moves = np.concatenate([np.diag(reach), -np.diag(reach)])[:, :, None]
        flat = np.ravel_multi_index(tuple((points + moves).swapaxes(0, 1)), box.mask.shape, "clip")
        inside = box.mask.ravel()[flat]
        return np.where(inside, flat, centres), inside

    probes, inside = around(np.maximum(np.rint(_PROBE / box.steps), 1).astype(int))
    adjacent, touching = around(np.ones(3, int))
    counts, contacts = inside.sum(axis=0), np.maximum(touching.sum(axis=0), 1)
    coverage = box.blur(box.mask, _SMOOTHING).ravel()
    at_centres, at_probes = coverage[centres], coverage[probes]

    def measure(volume: np.ndarray) -> list[np.ndarray]:
        smooth, flat = box.blur(volume, _SMOOTHING).ravel(), volume.ravel()
        value, mean, near = flat[centres], smooth[centres] / at_centres, smooth[probes] / at_probes
        roughness = ((near - mean) ** 2).sum(axis=0) / np.maximum(counts, 1)
        residuals = (value - flat[adjacent]).sum(axis=0) / np.sqrt(contacts * (contacts + 1))
        return [value, mean, near.mean(axis=0), roughness, residuals]

    measures = np.array(parallel_map(measure, volumes), float).swapaxes(0, 1)
    values, means, wide_means, roughness, residuals = measures
    interior, depth = counts >= np.median(counts), lattice.depth(_DEPTH)
    inner = interior & (depth >= np.quantile(depth[interior], 0.1))
    outer = depth <= np.quantile(depth, 0.3)
    voxels = np.searchsorted(box.indices, centres)
    return VoxelSample(
        lattice, positions, voxels, values, means, wide_means, roughness, residuals, interior,
        inner, outer,
    )  # fmt: skip


def _lattice(box: Masker, least: int) -> tuple[slice, ...]:
    """Planes about equally far apart along each axis, through at ``least`` so many voxels."""
    strides, count = np.ones(3, int), np.count_nonzero(box.mask)
    while True:
        wider = strides.copy()
        is_thin = 8 * strides > box.mask.shape
        wider[np.argmin(np.where(is_thin, np.inf, (strides + 1) * box.steps))] += 1
        if count < least * wider.prod():
            break
        strides = wider
    # Through the fullest planes, so that a mask of a few separate slices is not missed.
    pairs = zip(box.areas, strides.tolist(), strict=True)
    return tuple(slice(int(areas.argmax()) % stride, None, stride) for areas, stride in pairs)
