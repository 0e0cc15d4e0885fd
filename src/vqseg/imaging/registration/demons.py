"""Affine and deformable registration of feature maps, by their squared differences.

The features must be alike in both images, whatever their contrasts: the posteriors of a brain's
structures, or self-similarity descriptors. The deformation is found from coarse to fine by the
demons algorithm, with symmetric forces and steps that are composed, not added [1]_.

References
----------
.. [1] T. Vercauteren, X. Pennec, A. Perchant and N. Ayache, "Diffeomorphic demons: efficient
   non-parametric image registration", NeuroImage 45(1), S61-S72, 2009.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.core.threads import in_blocks, parallel_map
from vqseg.imaging.filters import block_means, gaussian
from vqseg.imaging.lattice import scale_and_shift
from vqseg.imaging.warp import apply_affine, unfold
from vqseg.prototypes.kernels import warps

FEATURES = warps.CHANNELS - 1

_AFFINE_FACTORS, _AFFINE_ITERATIONS, _TOLERANCE = (4, 2), 12, 0.01  # voxels
_LONGEST_STEP = 1.5  # voxels, before smoothing
_LEAST_JACOBIAN = 0.15


@dataclass(frozen=True)
class Stage:
    """One level of the demons' pyramid. Lengths are in its voxels.

    Attributes
    ----------
    factor
        How much coarser it is than the features.
    fluid, diffusion
        The Gaussian σ that smooths each step, and the field after each step.
    """

    factor: int
    iterations: int
    fluid: float
    diffusion: float


@dataclass(frozen=True, eq=False)
class Features:
    """What is matched of one image.

    Attributes
    ----------
    maps
        (FEATURES + 1, *shape) in float32, each from 0 to 1. The last is the weight of each voxel,
        which is 0 where the image is abnormal or unknown.
    affine
        From indices to RAS millimetres.
    """

    maps: np.ndarray
    affine: np.ndarray

    @cached_property
    def interleaved(self) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(self.maps, 0, -1))

    def downsample(self, factor: int) -> "Features":
        if factor == 1:
            return self
        factors = np.clip(np.array(self.maps.shape[1:]) // 4, 1, factor)
        maps = np.array([block_means(volume, factors) for volume in self.maps])
        return Features(maps, self.affine @ scale_and_shift(factors, (factors - 1) / 2))


Pyramid = Callable[[int], Features]  # the features at a level that is so many times coarser


def warp_features(
    moving: Features, fixed: Features, affine: np.ndarray, field: np.ndarray | None = None
) -> np.ndarray:
    """Resample the moving features onto the fixed ones, as (*shape, channels)."""
    out, matrix = np.empty_like(fixed.interleaved), np.linalg.solve(moving.affine, affine)
    field = np.zeros((3, *out.shape[:3]), np.float32) if field is None else field
    arguments = moving.interleaved, matrix @ fixed.affine, field, out
    in_blocks(warps.warp_features, len(out), warps.PLANES, *arguments)
    return out


def refine_affine(moving: Pyramid, fixed: Pyramid, affine: np.ndarray) -> np.ndarray:
    """Improve a transform from the fixed image to the moving one, by Gauss-Newton steps."""
    for factor in _AFFINE_FACTORS:
        source, target = moving(factor), fixed(factor)
        for _ in range(_AFFINE_ITERATIONS):
            step, length = _affine_step(target.interleaved, warp_features(source, target, affine))
            affine = affine @ target.affine @ step @ np.linalg.inv(target.affine)
            if length < _TOLERANCE:
                break
    return affine


def _affine_step(fixed: np.ndarray, warped: np.ndarray) -> tuple[np.ndarray, float]:
    """Give a step as a matrix on indices, and how many voxels it moves on average."""
    weights, mean = fixed[..., -1] * warped[..., -1], (fixed + warped)[..., :-1] / 2
    gradients = np.array(np.gradient(mean, axis=(0, 1, 2)))
    *voxels, channels = np.nonzero(np.square(gradients).sum(axis=0) * weights[..., None] > 1e-3)
    points = np.vstack([voxels, np.ones(len(channels))])
    rows = np.concatenate([along[*voxels, channels] * points for along in gradients])
    weighted, errors = rows * weights[*voxels], (fixed - warped)[*voxels, channels]
    change = np.linalg.lstsq(weighted @ rows.T, weighted @ errors)[0].reshape(3, 4)
    return np.eye(4) + np.vstack([change, np.zeros(4)]), float(np.abs(change @ points).mean())


def find_field(
    moving: Pyramid, fixed: Pyramid, affine: np.ndarray, stages: Sequence[Stage]
) -> np.ndarray:
    """Find the displacement of each fixed voxel that best precedes ``affine``. It has no folds."""
    field, nodes = np.zeros((3, 1, 1, 1), np.float32), None
    for stage in stages:
        source, target = moving(stage.factor), fixed(stage.factor)
        field = _upsample(field, target.affine if nodes is None else nodes, target)
        nodes = target.affine
        for _ in range(stage.iterations):
            warped, step = warp_features(source, target, affine, field), np.empty_like(field)
            arguments = target.interleaved, warped, _LONGEST_STEP, step
            in_blocks(warps.demons_steps, len(warped), warps.PLANES, *arguments)
            step = _smooth(step, stage.fluid)
            in_blocks(warps.compose, len(warped), warps.PLANES, field, step)
            field = _smooth(step, stage.diffusion)
        field = unfold(field, _LEAST_JACOBIAN)
    return field


def _smooth(field: np.ndarray, sigma: float) -> np.ndarray:
    return np.array(parallel_map(lambda part: gaussian(part, sigma, border="nearest"), field))


def _upsample(field: np.ndarray, nodes: np.ndarray, target: Features) -> np.ndarray:
    mapping = np.linalg.solve(nodes, target.affine)
    indices = apply_affine(mapping, np.indices(target.maps.shape[1:])).astype(np.float32)
    pairs = zip(field, mapping.diagonal().tolist(), strict=False)
    return np.array([warps.interpolate(component, indices) / scale for component, scale in pairs])
