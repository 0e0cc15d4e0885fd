"""What the brain's two networks are given and what they answer, in training and in use.

The finder sees a whole scan coarsely and marks the brain's ``PARTS``. The labeller sees one
hemisphere, always as the left one, and is told where each cell lies in the ``Pose`` of those parts.
Both work on cells whose axes run to the patient's right, front and top.
"""

from dataclasses import dataclass

import cv2
import numpy as np

FINDER_CELL, LABELLER_CELL = 4.0, 2.0  # mm
PARTS = ("background", "left cerebrum", "right cerebrum", "hindbrain")
LABELLER_INPUTS = ("signal", "depth", "right", "front", "top")

# FreeSurfer's numbers on the left and the right, and its names.
PAIRED = {
    (2, 41): "Cerebral-White-Matter",
    (3, 42): "Cerebral-Cortex",
    (4, 43): "Lateral-Ventricle",
    (5, 44): "Inf-Lat-Vent",
    (7, 46): "Cerebellum-White-Matter",
    (8, 47): "Cerebellum-Cortex",
    (10, 49): "Thalamus",
    (11, 50): "Caudate",
    (12, 51): "Putamen",
    (13, 52): "Pallidum",
    (17, 53): "Hippocampus",
    (18, 54): "Amygdala",
    (26, 58): "Accumbens-area",
    (28, 60): "VentralDC",
}
SINGLE = {14: "3rd-Ventricle", 15: "4th-Ventricle", 16: "Brain-Stem", 24: "CSF"}
STRUCTURE_NAMES = SINGLE | {
    number: f"{side}-{name}"
    for pair, name in PAIRED.items()
    for side, number in zip(("Left", "Right"), pair, strict=True)
}
LESIONS = (78, 79)
OPPOSITE = 255  # any paired structure of the other hemisphere
ANSWERS = (0, *(left for left, _ in PAIRED), LESIONS[0], *SINGLE, OPPOSITE)

_DEPTH = 6.0  # mm


@dataclass(frozen=True, eq=False)
class Pose:
    """Where a brain lies, in millimetres along the cells' axes.

    Attributes
    ----------
    axes
        As rows: towards the right, the front, and away from the hindbrain.
    radii
        The brain's standard deviation along each.
    """

    centre: np.ndarray
    axes: np.ndarray
    radii: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray, cell: float) -> "Pose":
        """From the shares (3, *cells) of the ``PARTS`` but the first. Cell 0 is at the origin."""
        points, masses = cell * np.indices(parts.shape[1:]).reshape(3, -1), parts.reshape(3, -1)
        left, right, hind = masses @ points.T / (masses.sum(axis=1, keepdims=True) + 1e-9)
        across = _unit(right - left)
        front = _unit(np.cross((left + right) / 2 - hind, across))
        axes, whole = np.array([across, front, np.cross(across, front)]), masses.sum(axis=0) + 1e-9
        centre = points @ whole / whole.sum()
        radii = np.sqrt((axes @ (points - centre[:, None])) ** 2 @ whole / whole.sum())
        return cls(centre, axes, radii)

    def places(self, points: np.ndarray) -> np.ndarray:
        """Points (3, ...) in units of ``radii``."""
        matrix = (self.axes / self.radii[:, None]).astype(np.float32)
        offsets = points.reshape(3, -1) - self.centre[:, None].astype(np.float32)
        return (matrix @ offsets).reshape(points.shape)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


def finder_signal(cells: np.ndarray) -> np.ndarray:
    """Cells that are 0 in air, scaled by their bright part, however much air there is."""
    level = cells[cells >= cells.mean()].mean() + 1e-30
    return np.arcsinh(cells / level) - np.float32(0.4)


def labeller_signal(cells: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Cells scaled by a sample of the brain's own values."""
    low, middle, high = np.quantile(brain, [0.15, 0.5, 0.85]).tolist()
    return np.arcsinh(np.clip((cells - middle) * (1.5 / (high - low + 1e-30)), -8, 8))


def depth_in(brain: np.ndarray, cell: float) -> np.ndarray:
    """From −1 far outside the brain to 1 deep inside."""
    return 2 * blurred(brain, _DEPTH / cell) - 1


def blurred(volume: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of ``sigma`` cells, with the edges' values continued."""
    kernel = cv2.getGaussianKernel(2 * int(3 * sigma + 0.5) + 1, sigma, cv2.CV_32F)
    border, one = {"borderType": cv2.BORDER_REPLICATE}, np.ones(1, np.float32)
    planes = np.ascontiguousarray(volume, np.float32)
    planes = np.stack([cv2.sepFilter2D(plane, -1, kernel, kernel, **border) for plane in planes])
    across = cv2.sepFilter2D(planes.reshape(len(planes), -1), -1, one, kernel, **border)
    return across.reshape(volume.shape)
