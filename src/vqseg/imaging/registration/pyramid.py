"""The levels of an image pyramid, which can be interpolated at any point in space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.blank import blank_value
from vqseg.imaging.filters import block_means
from vqseg.imaging.lattice import scale_and_shift

_BLUR = 0.5  # a level's Gaussian σ, as a fraction of its resolution
_SURROUNDINGS = 2.0  # and that of the surroundings which set a voxel's contrast
_BLANK = 0.03  # a voxel is clear of the blank background if that weighs less than this in it


@dataclass(frozen=True, eq=False)
class Level:
    """A volume at one resolution.

    Attributes
    ----------
    values, blank
        In float32 and C order: the signal, and the fraction of each voxel that has none.
    affine
        From indices to RAS millimetres.
    """

    values: np.ndarray
    blank: np.ndarray
    affine: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, grid: Grid, resolution: float) -> "Level":
        """Downsample an array on ``grid`` to blocks of about ``resolution`` millimetres."""
        values, affine, blank = np.atleast_3d(values), grid.world_affine, blank_value(values)
        if values.flags.f_contiguous:
            values, affine = values.T, affine[:, [2, 1, 0, 3]]
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            values = np.where(np.isfinite(values), values, blank)
        return cls(values, values == blank, affine).downsample(resolution)

    @property
    def steps(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def to_index(self) -> np.ndarray:
        """3×4, from RAS millimetres to indices."""
        return np.linalg.inv(self.affine)[:3]

    def downsample(self, resolution: float) -> "Level":
        """Average blocks of voxels. A thin slab keeps its slices."""
        most = np.maximum(np.array(self.values.shape) // 4, 1)
        factors = np.clip((resolution / self.steps + 0.8).astype(int), 1, most)
        if (factors == 1).all() and self.blank.dtype == np.float32:
            return self
        values, blank = (block_means(volume, factors) for volume in (self.values, self.blank))
        return Level(values, blank, self.affine @ scale_and_shift(factors, (factors - 1) / 2))

    def blur(self, resolution: float, other: "Level") -> "Level":
        """Smooth to ``resolution``, and at least as much as the thick slices of ``other`` do."""
        directions = self.affine[:3, :3] / self.steps
        theirs = other.affine[:3, :3] * (np.array(other.values.shape) > 1)
        thickness = np.linalg.norm(directions.T @ theirs, axis=1)
        # A voxel's own width and its linear interpolation together blur by half a step.
        wanted = (_BLUR * resolution) ** 2 + np.maximum(thickness, resolution) ** 2 / 4
        sigmas = np.sqrt(np.maximum(wanted / self.steps**2 - 0.25, 1e-3))
        # A voxel beside a blank one may be partly blank itself.
        blank = _gaussian(self.blank, np.maximum(sigmas, 0.6))
        return Level(_gaussian(self.values, sigmas), blank, self.affine)

    def standardise(self, resolution: float) -> "Level":
        """Normalise by the local mean and spread, so that a bias field does not count."""
        sigmas, is_clear = _SURROUNDINGS * resolution / self.steps, self.blank < _BLANK
        weights = is_clear.astype(np.float32)
        coverage = _gaussian(weights, sigmas) + 1e-4
        contrast = self.values - _gaussian(self.values * weights, sigmas) / coverage
        sizes = np.abs(contrast) * weights
        floor = 0.5 * sizes.sum() / max(weights.sum(), 1) + 1e-30  # leaves flat parts flat
        contrast /= _gaussian(sizes, sigmas) / coverage + floor
        return Level(contrast, self.blank, self.affine)

    def is_within(self, indices: np.ndarray) -> np.ndarray:
        """Tell whether each of (3, points) lies clear of the faces, which blur differently."""
        last = np.array(self.values.shape)[:, np.newaxis] - 1
        margin = np.minimum(last / 8, 1.5)
        return (np.abs(indices - last / 2) <= np.maximum(last / 2 - margin, 0.5)).all(axis=0)

    def is_clear(self, indices: np.ndarray) -> np.ndarray:
        """Tell whether each point is clear of the blank background."""
        nearest = tuple(np.rint(indices).astype(np.intp))
        return self.blank.take(np.ravel_multi_index(nearest, self.blank.shape, "clip")) < _BLANK

    def interpolate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Interpolate values and gradients linearly at (3, points), clamped to the edge."""
        shape = np.array(self.values.shape)
        last = (shape - 1).astype(np.float32)[:, np.newaxis]
        held = np.clip(indices, 0, last)
        low = np.minimum(np.floor(held), np.maximum(last - 1, 0))
        (u, v, w), whole = held - low, low.astype(np.intp)
        i, j, k = np.array([shape[1] * shape[2], shape[2], 1]) * (shape > 1)
        first, flat = whole[0] * i + whole[1] * j + whole[2] * k, self.values.ravel()

        def line(offset: int) -> tuple[np.ndarray, np.ndarray]:
            near = flat[offset:].take(first)
            along = flat[offset + k :].take(first) - near
            return near + w * along, along

        def plane(offset: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            (near, near_along), (far, far_along) = line(offset), line(offset + j)
            down = far - near
            return near + v * down, down, near_along + v * (far_along - near_along)

        (near, *near_gradients), (far, *far_gradients) = plane(0), plane(i)
        across = far - near
        in_plane = [a + u * (b - a) for a, b in zip(near_gradients, far_gradients, strict=True)]
        return near + u * across, np.array([across, *in_plane]) * (held == indices)


def _gaussian(volume: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Blur by matrix products, with the kernel renormalised where it leaves the volume."""
    matrices = []
    for length, sigma in zip(volume.shape, sigmas, strict=True):
        distances = np.abs(np.subtract.outer(np.arange(length), np.arange(length))) / sigma
        weights = np.exp(-0.5 * np.minimum(distances, 5) ** 2) * (distances < 4)
        matrices.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    first, second, third = matrices
    return second @ np.tensordot(first, volume, 1) @ third.T
