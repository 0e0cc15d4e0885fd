"""Where a network's cells fall in a head that is turned, scaled, bent and perhaps mirrored."""

import numpy as np
from scipy.spatial.transform import Rotation

from recipes.brain.heads import COARSE, Head
from recipes.brain.scanner import sampled, stretched

_KNOTS = 9


def random_turn(rng: np.random.Generator, degrees: float) -> np.ndarray:
    """Heads nod more than they roll or turn."""
    angles = degrees * rng.standard_normal(3) * (1, 0.6, 0.6)
    return Rotation.from_rotvec(angles, degrees=True).as_matrix()


def placed(
    head: Head,
    centre: np.ndarray,
    matrix: np.ndarray,
    shape: tuple[int, ...],
    bend: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Millimetres (3, *shape) in the head. ``matrix`` holds a cell's step along each axis.

    ``bend`` is the size of random shifts. With them, some ventricles are swollen.
    """
    axes = (np.linspace(1 - length, length - 1, _KNOTS) / 2 for length in shape)
    offsets = np.array(np.meshgrid(*axes, indexing="ij"))
    knots = np.tensordot(matrix, offsets, 1) + centre[:, None, None, None]
    if bend:
        knots += bend * stretched(rng.standard_normal((3, 4, 4, 4)), knots.shape[1:])
        if rng.random() < 0.3:
            swelling = rng.uniform(0, 3)
            for _ in range(3):
                knots += swelling * sampled(head.pull, coarse_indices(knots))
    return stretched(knots, shape)


def coarse_indices(points: np.ndarray) -> np.ndarray:
    """Millimetres as indices into a head's coarse volumes."""
    return points / COARSE - 0.25
