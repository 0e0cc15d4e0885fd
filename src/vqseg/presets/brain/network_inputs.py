"""The inputs and classes of the brain's networks, shared by training and inference.

The finder does brain extraction: it sees a whole scan at 4 mm and marks the ``PARTS`` but the last,
which the skull's network adds. The labeller segments the structures of one hemisphere at 2 mm,
always as the left one, and is told where each cell lies in the brain's ``Pose``. The refiner
redraws three structures from the image at 1 mm. Another network finds abnormal tissue. A cell is a
voxel of a network's own grid, whose axes run to the patient's right, front and top.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg.imaging.filters import gaussian
from vqseg.presets.brain.structure_names import LESIONS, PAIRED, SINGLE

FINDER_CELL, LABELLER_CELL = 4.0, 2.0  # mm
PARTS = ("background", "left cerebrum", "right cerebrum", "hindbrain", "rest of the cranium")
LABELLER_INPUTS = ("signal", "depth", "right", "front", "top")
OPPOSITE = 255  # any paired structure of the other hemisphere
LABELLER_CLASSES = (0, *(left for left, _ in PAIRED), LESIONS[0], *SINGLE, OPPOSITE)

STANDARD_CELL, STANDARD_SHAPE = 2.0, (80, 96, 80)  # holds a brain in its standard pose
ABNORMAL_CONTRASTS = ("T1w", "T2w", "FLAIR")
ABNORMAL_INPUTS = (
    *ABNORMAL_CONTRASTS,
    *(f"mirrored {name}" for name in ABNORMAL_CONTRASTS),
    *("lateral", "front", "top"),
)

REFINER_CELL = 1.0  # mm
REFINED = (17, 18, 10)
REFINER_INPUTS = ("signal", "hippocampus", "amygdala", "thalamus", "clefts")

NO_SIGNAL = 0.03  # of the brain's mean: less is what resampling leaves where nothing was scanned
_GAIN = 4.0
_WHITE_QUANTILE = 0.85  # of a T1-weighted image around the deep structures
_CLEFT = 0.12  # of white matter's signal: a dip of this depth is plainly not noise
BLANK_SIGNAL = float(np.arcsinh(-_GAIN))  # what ``abnormal_signal`` makes of 0

_DEPTH = 6.0  # mm
_ADULT_RADIUS = 32.5  # mm: the geometric mean of a pose's radii
_NOD = np.radians(35)  # from a pose's axes to the line between the commissures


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
        """Fit to the fractions (3, *cells) of the brain's three parts. Cell 0 is at the origin."""
        points, masses = cell * np.indices(parts.shape[1:]).reshape(3, -1), parts.reshape(3, -1)
        left, right, hind = masses @ points.T / (masses.sum(axis=1, keepdims=True) + 1e-9)
        across = _normalise(right - left)
        front = _normalise(np.cross((left + right) / 2 - hind, across))
        axes, whole = np.array([across, front, np.cross(across, front)]), masses.sum(axis=0) + 1e-9
        centre = points @ whole / whole.sum()
        radii = np.sqrt((axes @ (points - centre[:, None])) ** 2 @ whole / whole.sum())
        return cls(centre, axes, radii)

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """Express points (3, ...) in units of ``radii``."""
        matrix = (self.axes / self.radii[:, None]).astype(np.float32)
        offsets = points.reshape(3, -1) - self.centre[:, None].astype(np.float32)
        return (matrix @ offsets).reshape(points.shape)

    def standard_axes(self) -> np.ndarray:
        """Give, as columns, a millimetre along each axis of a level brain of the usual size."""
        cos, sin = np.cos(_NOD), np.sin(_NOD)
        level = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ self.axes
        return level.T * np.cbrt(self.radii.prod()) / _ADULT_RADIUS


def _normalise(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


def finder_signal(cells: np.ndarray) -> np.ndarray:
    """Scale an image that is 0 in air by its bright part, however much air there is."""
    level = cells[cells >= cells.mean()].mean() + 1e-30
    return np.arcsinh(cells / level) - np.float32(0.4)


def labeller_signal(cells: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Scale an image by quantiles of a sample of the brain's own values."""
    low, middle, high = np.quantile(brain, [0.15, 0.5, 0.85]).tolist()
    return np.arcsinh(np.clip((cells - middle) * (1.5 / (high - low + 1e-30)), -8, 8))


def depth_in(brain: np.ndarray, cell: float) -> np.ndarray:
    """Blur a mask into a depth, from −1 far outside the brain to 1 deep inside."""
    return 2 * gaussian(brain, _DEPTH / cell) - 1


def abnormal_signal(image: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Scale an image that is 0 in air by its brain's median, and blank all but the brain."""
    some = image[::2, ::2, ::2][brain[::2, ::2, ::2] > 0.5]
    median = np.median(some[some > NO_SIGNAL * some.mean()]) if some.any() else 1
    return np.arcsinh(image * brain * np.float32(_GAIN / median) - _GAIN)


def abnormal_inputs(images: np.ndarray, box: tuple[slice, ...] = (slice(None),) * 3) -> np.ndarray:
    """Stack the ``ABNORMAL_INPUTS`` in a box of the standard cells. A missing contrast is 0."""
    right, front, top = (
        np.linspace(-1.5, 1.5, length, dtype=np.float32)[part]
        for length, part in zip(STANDARD_SHAPE, box, strict=True)
    )
    places = np.meshgrid(2 * np.abs(right) - 1, front, top, indexing="ij", copy=False)
    return np.stack([*images[:, *box], *images[:, ::-1][:, *box], *places])


def refiner_inputs(image: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Stack the ``REFINER_INPUTS``: a T1-weighted image at 1 mm, and posteriors at 2 mm.

    The posteriors are blurred, so that only the image tells exactly where a border lies. The
    clefts are its black top-hat, which marks thin dark layers whether they are faint or plain.
    """
    white = np.quantile(image[::2, ::2, ::2], _WHITE_QUANTILE) + 1e-30
    signal = np.minimum(image * np.float32(_GAIN / white), 1.5 * _GAIN) - 0.7 * _GAIN
    blurred = np.array([2 * gaussian(prior, 1) for prior in priors])
    clefts = 2 * np.tanh(np.square(ndimage.black_tophat(signal, 3) / (_CLEFT * _GAIN)))
    return np.concatenate([[signal], blurred.repeat(2, 1).repeat(2, 2).repeat(2, 3), [clefts]])
