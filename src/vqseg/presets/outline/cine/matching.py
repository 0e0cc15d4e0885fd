"""Match a frame to a key frame, by a network that sees both and the key frame's outline.

Both frames are resampled to a square of cells around the object. A *pose* is the 2×3 affine
transform from those cells to a frame's pixels. Points are (x, y), as in OpenCV.
"""

from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np

from vqseg.core.model import read_model
from vqseg.imaging.filters import block_means, gaussian
from vqseg.imaging.morphology import distance_to
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of

SHIPPED = Path(__file__).with_name("tracker.vqseg")

CELLS = 64  # along each side of a view
INPUTS = ("key", "frame", "inside", "border", "flow x", "flow y", "strain x", "strain y")
# The network's classes are these steps, in cells, and last "absent". Their mean is the motion.
STEPS = 10 * np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]], np.float32)

_SWAPPED_INPUTS = (*INPUTS[:4], "flow y", "flow x", "strain y", "strain x")
_SWAPPED_CLASSES = [0, 2, 1, 3, 4]
_MARGIN = 0.35  # of the object's mean extent, on each side
_LEAST_SIZE = 32  # pixels along a side of a view
_BORDER_WIDTH, _LEVEL_WIDTH = 3.0, 10.0  # cells
_LEAST_CONTRAST = 0.4  # of an object in the key frame, for it to be able to fade
_FADED = 0.25  # the fraction of that contrast below which it has faded
_UNCHANGED = 0.9  # the correlation that the tissue around it must keep meanwhile


@cache
def shipped_network() -> Encoder:
    return encoder_of(read_model(SHIPPED)[0])


def predict(inputs: dict[str, np.ndarray]) -> np.ndarray:
    """Average the network's posteriors over both orders of the axes, so that neither matters."""
    swapped = {name: inputs[other].T for name, other in zip(INPUTS, _SWAPPED_INPUTS, strict=True)}
    direct, transposed = map(shipped_network().probabilities, (inputs, swapped))
    return (direct + transposed[_SWAPPED_CLASSES].swapaxes(1, 2)) / 2


@cache
def grid_points(count: int) -> np.ndarray:
    """Return (count, count, 2) evenly spread points of a view, in cells."""
    steps = (np.arange(count, dtype=np.float32) + 0.5) * CELLS / count - 0.5
    return np.dstack(np.meshgrid(steps, steps))


def choose_pose(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Choose the pose of a view that holds an object with a margin, and is squarer than it."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    extent = np.array([width, height]) * spacing[::-1]
    size = extent + 2 * _MARGIN * np.sqrt(extent.prod())
    size = np.maximum(np.sqrt(size * size.max()) / spacing[::-1], _LEAST_SIZE)
    corner = np.array([left + width / 2, top + height / 2]) - size / 2
    return np.column_stack([np.diag(size / CELLS), corner + size / CELLS / 2 - 0.5])


def sample_view(image: np.ndarray, pose: np.ndarray, cells: int = CELLS) -> np.ndarray:
    """Resample an image at a pose, averaging its pixels where the cells are larger."""
    corners = pose @ [[-1, cells, -1, cells], [-1, -1, cells, cells], [1, 1, 1, 1]]
    size = np.array(image.shape[::-1])
    factor = np.clip(np.hypot(*pose[:, :2].T) + 0.3, 1, size).astype(int)
    # Blocks start at multiples of their size, so that the same pixels are averaged in each frame.
    start = np.clip(corners.min(axis=1) // factor, 0, size // factor - 1).astype(int) * factor
    stop = np.clip(corners.max(axis=1) + 2 * factor, start + factor, size).astype(int)
    part = block_means(image[start[1] : stop[1], start[0] : stop[0]], factor[::-1])
    to_part = np.column_stack([pose[:, :2], pose[:, 2] - start - (factor - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        part, to_part / factor[:, np.newaxis], (cells, cells), None, flags, cv2.BORDER_REPLICATE
    )


class KeyView:
    """The objects in a key frame's ``labels``, which have 0 around them, seen at a ``pose``.

    Attributes
    ----------
    view
        (cells, cells): the standardised image.
    inside, distance, border
        (cells, cells): the objects' share of each cell; its distance from the nearest outline;
        and a weight that falls from 1 on the outlines to 0.
    """

    def __init__(self, image: np.ndarray, labels: np.ndarray, pose: np.ndarray) -> None:
        self.pose = pose
        self.view = standardise(sample_view(image, pose))
        self.inside = sample_view(labels > 0, pose)
        fine_pose = np.column_stack([pose[:, :2] / 2, pose @ [-0.25, -0.25, 1]])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        fine = cv2.warpAffine(labels.astype(np.uint16), fine_pose, (2 * CELLS,) * 2, flags=flags)
        outlines = cv2.morphologyEx(fine, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
        self.distance = block_means(np.minimum(distance_to(outlines), 2 * CELLS), 2) / 2
        self.border = np.exp(-np.square(self.distance / _BORDER_WIDTH) / 2)
        self._fine_labels = fine

    @cached_property
    def level(self) -> np.ndarray:
        """The view without its speckle: smoothed within each region, but not across outlines."""
        level = np.zeros_like(self.view)
        for value in np.unique(self._fine_labels):
            share = block_means(self._fine_labels == value, 2)
            total, weight = (gaussian(each, _LEVEL_WIDTH) for each in (share * self.view, share))
            level += share * total / (weight + 1e-6)
        return standardise(level)

    def fade_speckle(self, share: float) -> np.ndarray:
        """Return the view with only a share of its speckle."""
        return self.view if share == 1 else self.level + share * (self.view - self.level)

    def inputs(
        self, image: np.ndarray, pose: np.ndarray, speckle: float = 1
    ) -> dict[str, np.ndarray]:
        """Compute the network's inputs for a frame at a pose.

        ``speckle`` is how much of the key frame's is shown. Once it is gone, it only misleads.
        """
        key = self.fade_speckle(speckle)
        view = standardise(sample_view(image, pose))
        flow_x, flow_y = _normal_flow(key, view)
        _, stretches, axes = np.linalg.svd(np.linalg.solve(self.pose[:, :2], pose[:, :2]))
        log_strain = axes.T * np.log(stretches) @ axes
        strain = cv2.transform(grid_points(CELLS) - (CELLS - 1) / 2, log_strain * 8 / CELLS)
        planes = key, view, 2 * self.inside - 1, 2 * self.border, flow_x, flow_y
        return dict(zip(INPUTS, (*planes, *cv2.split(strain)), strict=True))

    def has_faded(self, view: np.ndarray) -> bool:
        """Tell whether the objects' contrast is gone from a view that is otherwise the same."""
        outside = 1 - self.inside
        before, now = (
            np.average(each, weights=self.inside + 1e-9) - np.average(each, weights=outside + 1e-9)
            for each in (self.view, view)
        )
        if abs(before) < _LEAST_CONTRAST or now / before > _FADED:
            return False
        return correlate(self.view, view, outside) > _UNCHANGED


def correlate(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """Compute the weighted correlation of two views."""
    pair = [first.ravel(), second.ravel()]
    (own, shared), (_, other) = np.cov(pair, aweights=weights.ravel() + 1e-6)
    return float(shared / (np.sqrt(own * other) + 1e-9))


def standardise(view: np.ndarray) -> np.ndarray:
    """Remove gain and offset, and compress the brightest echoes."""
    view = view - view[CELLS // 2, CELLS // 2]  # keeps the precision under a large offset
    mean, deviation = (value.item() for value in cv2.meanStdDev(view))
    return np.arcsinh((view - mean) * (1.5 / (deviation + 1e-30)))


def interpolate(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Sample ``values`` at (rows, columns, 2) points, linearly, and held beyond their edges."""
    points = points.astype(np.float32, copy=False)
    return cv2.remap(values, points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _normal_flow(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """Estimate the optical flow along the local gradient, as a hint for the network."""
    change, total = before - after, before + after
    change -= cv2.blur(change, (9, 9))
    across, down = (cv2.Sobel(total, -1, x, 1 - x, scale=1 / 16) for x in (1, 0))
    energy = cv2.blur(across * across + down * down + 0.1 * change * change, (3, 3)) + 0.003
    return [cv2.blur(change * slope, (3, 3)) / energy for slope in (across, down)]
