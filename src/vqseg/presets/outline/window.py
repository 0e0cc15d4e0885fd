"""The window in which an object is outlined, so that every object has about one size in cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import cv2
import numpy as np

from vqseg.imaging.filters import block_means
from vqseg.imaging.morphology import bounding_box

CELLS = 96  # along each side, as the encoder sees it
FINE_CELLS = 144  # in a last pass, which draws the border
MAX_LOGIT = 8.0
TEMPERATURE = 1.4  # calibrates logits; recipes/outline/train.py checks it on held-out scans

_MARGIN = 0.25  # of an object's extent, on each side
_NARROWEST = 20  # pixels


@dataclass(frozen=True, eq=False)
class Window:
    """A box on a 2-D image or a volume, from the corner ``low`` to ``high``. It may overhang.

    Corners are in pixels along each axis, and the first pixel spans 0 to 1.
    """

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Window":
        return cls(np.zeros(len(shape)), np.array(shape, float))

    @classmethod
    def around(cls, pixels: np.ndarray) -> "Window":
        """Find the bounds of ``pixels`` (n, axes)."""
        columns = np.ascontiguousarray(pixels.T)
        return cls(columns.min(axis=1), columns.max(axis=1) + 1)

    @cached_property
    def size(self) -> np.ndarray:
        return self.high - self.low

    @property
    def corners(self) -> np.ndarray:
        """A 2-D window's corners in turn, (4, 2), as the indices of pixels that lie there."""
        (top, left), (bottom, right) = self.low - 0.5, self.high - 0.5
        return np.array([[top, left], [top, right], [bottom, right], [bottom, left]])

    @property
    def is_coarse(self) -> bool:
        """Whether the encoder's cells lose much of the pixels' detail."""
        return bool(self.size.max() > FINE_CELLS)

    def with_margin(
        self, shape: tuple[int, ...], spacing: np.ndarray, margin: float = _MARGIN
    ) -> "Window":
        """Make a window for an object of this extent: with a margin, and less oblong than it."""
        extent = self.size * spacing
        size = (1 + 2 * margin) * np.sqrt(extent * extent.max()) / spacing
        half = np.maximum(size, _NARROWEST) / 2
        centre = np.clip((self.low + self.high) / 2, 0, shape)  # a speck may lie in an overhang
        overhang = 0.08 * np.minimum(2 * half, shape)
        low = np.maximum(centre - half, -overhang)
        return Window(low, np.minimum(centre + half, shape + overhang))

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Tell which of ``pixels`` (n, axes) lie inside."""
        return np.asarray(((pixels >= self.low) & (pixels < self.high)).all(axis=1))

    def holds(self, other: "Window") -> bool:
        return bool((other.low >= self.low).all() and (other.high <= self.high).all())

    def scale(self, factor: float) -> "Window":
        """Enlarge it about its middle."""
        margin = (factor - 1) / 2 * self.size
        return Window(self.low - margin, self.high + margin)

    def without(self, axis: int) -> "Window":
        """Give a 3-D window's outline on the slices along an axis."""
        return Window(np.delete(self.low, axis), np.delete(self.high, axis))

    def jitter(self, rng: np.random.Generator) -> "Window":
        """Move and resize it a little at random, for training."""
        centre = (self.low + self.high) / 2 + rng.normal(0, 0.02, 2) * self.size
        half = np.exp(rng.normal(0, 0.05, 2)) * self.size / 2
        return Window(centre - half, centre + half)

    def take(self, values: np.ndarray, source: "Window", shape: tuple[int, ...]) -> np.ndarray:
        """Interpolate ``values`` that fill ``source`` to ``shape`` cells of this window."""
        source_step = source.size / values.shape
        step = self.size / shape / source_step
        start = (self.low - source.low) / source_step + step / 2 - 0.5
        if values.ndim > 2:
            for axis, length in enumerate(shape):
                values = interpolate(values, start[axis] + step[axis] * np.arange(length), axis)
            return values
        matrix = np.array([[step[1], 0, start[1]], [0, step[0], start[0]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(values, matrix, shape[::-1], None, flags, cv2.BORDER_REPLICATE)

    def view(self, image: np.ndarray, cells: int) -> np.ndarray:
        """Resample an image to so many cells a side, averaging where those exceed its pixels."""
        start = np.clip(self.low - 1, 0, np.subtract(image.shape, 1)).astype(int)
        stop = np.clip(self.high + 2, start + 1, image.shape).astype(int)
        factor = np.clip(self.size / cells + 0.3, 1, stop - start).astype(int)
        stop -= (stop - start) % factor
        part = image[tuple(map(slice, start, stop))].astype(np.float32, order="C")
        part = block_means(part, factor) if factor.max() > 1 else part
        return self.take(part, Window(start, stop), (cells,) * image.ndim)

    def cover(self, other: "Window", cells: int) -> np.ndarray:
        """Compute the share of each cell that lies in ``other``."""
        low, high = ((end - self.low) * cells / self.size for end in (other.low, other.high))
        starts = np.arange(cells)[:, np.newaxis]
        shares = (np.minimum(high, starts + 1) - np.maximum(low, starts)).clip(0)
        return reduce(np.multiply.outer, shares.T.astype(np.float32))

    def cells_of(self, pixels: np.ndarray, cells: int | tuple[int, ...]) -> np.ndarray:
        """Locate the middles of ``pixels`` (n, axes), in cells."""
        return np.add(pixels, 0.5 - self.low, order="F") * (cells / self.size)

    def mark(self, pixels: np.ndarray, cells: int) -> np.ndarray:
        """Mark the cells that hold the middle of any of ``pixels`` (n, axes)."""
        marked = np.zeros([cells + 2] * len(self.low), bool)
        if len(pixels):
            places = (self.cells_of(pixels, cells) + 1).clip(0, cells + 1)
            marked[tuple(places.astype(np.intp).T)] = True
        return marked[(slice(1, -1),) * marked.ndim]


@dataclass(frozen=True, eq=False)
class LogitMap:
    """An object's logits, on cells that fill a window. Beyond that there is no object.

    ``error`` is the 1 − Dice that was predicted for it, if any was.
    """

    window: Window
    logits: np.ndarray
    error: float | None = None

    def on(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """Resample the logits to ``shape`` cells of another window."""
        return window.take(*self._padded, shape)

    @cached_property
    def extent(self) -> Window:
        """The bounds of the object."""
        return self.bounds(0)

    @property
    def doubt(self) -> float:
        """Its predicted error, or else the one that its logits expect."""
        return self.expected_error if self.error is None else self.error

    @cached_property
    def expected_error(self) -> float:
        """The error, 1 − Dice, that its own logits expect. That leaves out a wrong object."""
        return expected_error(self.posteriors, self.logits > 0)

    @property
    def posteriors(self) -> np.ndarray:
        return to_posteriors(self.logits)

    @cached_property
    def area(self) -> float:
        """The object's size, in pixels."""
        return np.count_nonzero(self.logits > 0) / self.logits.size * float(self.window.size.prod())

    def overlap(self, other: "LogitMap") -> float:
        """Count the pixels that both objects hold, on the cells of the finer one."""
        fine, coarse = sorted((self, other), key=lambda own: own.window.size.prod())
        both = (fine.logits > 0) & (coarse.on(fine.window, fine.logits.shape) > 0)
        return np.count_nonzero(both) / both.size * float(fine.window.size.prod())

    def sample_pixels(self, shape: tuple[int, ...]) -> np.ndarray:
        """List some pixels from all over the object, as far as it lies in an image."""
        cells = pixels_of(self.logits > 0)[::3] + 0.5
        pixels = self.window.low + cells * self.window.size / self.logits.shape
        return pixels[((pixels >= 0) & (pixels < shape)).all(axis=1)].astype(int)

    def bounds(self, logits: float) -> Window:
        """Find the bounds of the cells with at least these logits, or else of the highest."""
        box = bounding_box(self.logits >= min(self.logits.max(), logits))
        cells = np.array([(own.start, own.stop) for own in box]).T
        return Window(*self.window.low + cells * self.window.size / self.logits.shape)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """Look up the logits of the cells that hold ``pixels`` (n, axes)."""
        logits, window = self._padded
        cells = window.cells_of(pixels, logits.shape).clip(0, np.subtract(logits.shape, 1))
        return logits[tuple(cells.astype(np.intp).T)]

    def cut(self, axis: int, index: int) -> "LogitMap":
        """Give a 3-D object's logits on one slice."""
        low, high = self.window.low.astype(float), self.window.high.astype(float)
        low[axis], high[axis] = index, index + 1
        shape = tuple(1 if own == axis else n for own, n in enumerate(self.logits.shape))
        return LogitMap(self.window.without(axis), self.on(Window(low, high), shape).squeeze(axis))

    def next_window(self, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """Fit a window to the object, with room to grow wherever this one may have cut it."""
        extent, window = self.extent, self.window
        near = 0.05 * window.size
        cut_before = (extent.low - window.low < near) & (window.low > 0)
        cut_after = (window.high - extent.high < near) & (window.high < shape)
        low = extent.low - cut_before * extent.size / 2
        high = extent.high + cut_after * extent.size / 2
        blur = (0.12 * window.size - (high - low)).clip(0) / 2  # a speck's size is not yet known
        return Window(low - blur, high + blur).with_margin(shape, spacing)

    @cached_property
    def _padded(self) -> tuple[np.ndarray, Window]:
        step = self.window.size / self.logits.shape
        logits = np.full(np.add(self.logits.shape, 2), -MAX_LOGIT, np.float32)
        logits[(slice(1, -1),) * logits.ndim] = self.logits
        return logits, Window(self.window.low - step, self.window.high + step)


def pixels_of(region: np.ndarray) -> np.ndarray:
    """List a region's indices, (n, axes). It is several times quicker than ``np.argwhere``."""
    return np.column_stack(np.unravel_index(np.flatnonzero(region), region.shape))


def to_posteriors(logits: np.ndarray) -> np.ndarray:
    """Turn logits into calibrated probabilities."""
    return 1 / (1 + np.exp(logits / -TEMPERATURE))


def expected_error(probabilities: np.ndarray, region: np.ndarray) -> float:
    """Compute 1 − soft Dice, smoothed by a few cells so that two empty regions agree."""
    overlap, sizes = (probabilities * region).sum(), probabilities.sum() + np.sum(region)
    return float(1 - (2 * overlap + 4) / (sizes + 4))


def doubt(objects: Iterable[LogitMap]) -> float:
    """Return the highest predicted error of these objects."""
    return max((found.doubt for found in objects), default=0.0)


def interpolate(values: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate linearly at fractional indices along an axis, holding the values at its ends."""
    places = places.clip(0, values.shape[axis] - 1)
    first = places.astype(int)
    below, above = (values.take(index, axis, mode="clip") for index in (first, first + 1))
    weights = (places - first).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    return below + weights * (above - below)
