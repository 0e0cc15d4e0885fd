"""Where a patch's voxels fall in a head that is rotated, scaled, bent and perhaps mirrored."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from recipes.brain.fields import Range, draw_spline, interpolate, stretch
from recipes.brain.heads import Head
from vqseg.presets.brain.network_inputs import Pose

_KNOT_SPACING = 8.0  # mm
_SWELLING_STEPS = 3


def draw_rotation(rng: np.random.Generator, degrees: float) -> np.ndarray:
    """Draw a rotation. Heads nod more than they roll or turn."""
    angles = degrees * rng.standard_normal(3) * (1, 0.6, 0.6)
    return Rotation.from_rotvec(angles, degrees=True).as_matrix()


def perturb_pose(pose: Pose, rng: np.random.Generator) -> Pose:
    """Add errors like those of brain extraction, which are now and then much larger."""
    error = rng.choice([1, 2.5], p=[0.8, 0.2])
    return Pose(
        pose.centre + error * rng.normal(0, (0.8, 1.2, 1.2)),
        pose.axes @ draw_rotation(rng, 2 * error),
        pose.radii * rng.lognormal(0, 0.02 * error, 3),
    )


def affine_points(
    centre: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...], knots: np.ndarray | None = None
) -> np.ndarray:
    """Give the millimetres (3, *shape) of a patch's voxels, or of so many ``knots`` across it."""
    counts = shape if knots is None else knots
    axes = [np.linspace(1 - n, n - 1, count) / 2 for n, count in zip(shape, counts, strict=True)]
    offsets = np.array(np.meshgrid(*axes, indexing="ij"))
    return (np.tensordot(matrix, offsets, 1) + centre[:, None, None, None]).astype(np.float32)


@dataclass(frozen=True)
class Deformation:
    """Bend a head smoothly, and in some swell the ventricles, not always evenly.

    Attributes
    ----------
    bend
        The deviation of the shifts, in millimetres, at so many ``knots`` along each axis.
    swelling
        How far the ventricles' walls move at most, in millimetres.
    """

    bend: float = 1.3
    knots: int = 4
    swollen: float = 0.35
    swelling: Range = (0, 11)
    unevenness: float = 0.35

    def __call__(
        self,
        head: Head,
        centre: np.ndarray,
        matrix: np.ndarray,
        shape: tuple[int, ...],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Give the millimetres (3, *shape) in the head. ``matrix`` holds a voxel's steps."""
        counts = 2 + (np.linalg.norm(matrix, axis=0) * shape / _KNOT_SPACING).astype(int)
        knots = affine_points(centre, matrix, shape, counts)
        knots += self.bend * stretch(rng.standard_normal((3, *[self.knots] * 3)), tuple(counts))
        if rng.random() < self.swollen:
            step = rng.uniform(*self.swelling) / _SWELLING_STEPS
            step *= np.maximum(1 + self.unevenness * draw_spline(tuple(counts), 2, rng), 0)
            for _ in range(_SWELLING_STEPS):
                knots += step * interpolate(head.pull, head.coarse_indices(knots))
        return stretch(knots, shape)
