"""The window in which an object is outlined, so that every object has about one size in cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

CELLS = 96  # along each side, as the encoder sees it
MAX_LOGIT = 8.0  # logits
TEMPERATURE = 1.4  # calibrates logits; examples/train_ultrasound.py fits it on held-out scans

_MARGIN = 0.25  # of an object's extent, on each side
_NARROWEST = 20  # pixels


@dataclass(frozen=True, eq=False)
class Window:
    """A box on a picture or a volume, from the corner ``low`` to ``high``. It may overhang.

    Corners are in pixels along each axis, and the first pixel spans 0 to 1.
    """

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Window":
        return cls(np.zeros(len(shape)), np.array(shape, float))

    @classmethod
    def around(cls, pixels: np.ndarray) -> "Window":
        """The bounds of ``pixels`` (n, axes)."""
        columns = np.ascontiguousarray(pixels.T)
        return cls(columns.min(axis=1), columns.max(axis=1) + 1)

    @property
    def size(self) -> np.ndarray:
        return self.high - self.low

    def with_margin(
        self, shape: tuple[int, ...], spacing: np.ndarray, margin: float = _MARGIN
    ) -> "Window":
        """A window for an object of this extent: with a margin, and less oblong than it is."""
        extent = self.size * spacing
        size = (1 + 2 * margin) * np.sqrt(extent * extent.max()) / spacing
        half, centre = np.maximum(size, _NARROWEST) / 2, (self.low + self.high) / 2
        overhang = 0.08 * np.minimum(2 * half, shape)
        low = np.maximum(centre - half, -overhang)
        return Window(low, np.minimum(centre + half, shape + overhang))

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Tell which of ``pixels`` (n, axes) lie inside."""
        return np.asarray(((pixels >= self.low) & (pixels < self.high)).all(axis=1))

    def scale(self, factor: float) -> "Window":
        """So many times as large, about its middle."""
        margin = (factor - 1) / 2 * self.size
        return Window(self.low - margin, self.high + margin)

    def jitter(self, rng: np.random.Generator) -> "Window":
        """Moved and resized a little at random, for training."""
        centre = (self.low + self.high) / 2 + rng.normal(0, 0.02, 2) * self.size
        half = np.exp(rng.normal(0, 0.05, 2)) * self.size / 2
        return Window(centre - half, centre + half)

    def take(self, values: np.ndarray, source: "Window", shape: tuple[int, ...]) -> np.ndarray:
        """``values`` that fill ``source``, interpolated to ``shape`` cells of this window."""
        source_step = source.size / values.shape
        step = self.size / shape / source_step
        start = (self.low - source.low) / source_step + step / 2 - 0.5
        if values.ndim > 2:
            for axis, length in enumerate(shape):
                values = interpolated(values, start[axis] + step[axis] * np.arange(length), axis)
            return values
        matrix = np.array([[step[1], 0, start[1]], [0, step[0], start[0]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(values, matrix, shape[::-1], None, flags, cv2.BORDER_REPLICATE)

    def view(self, picture: np.ndarray, cells: int) -> np.ndarray:
        """A picture on ``cells`` × ``cells``, averaged where those are larger than its pixels."""
        start = np.clip(self.low - 1, 0, np.subtract(picture.shape, 1)).astype(int)
        stop = np.clip(self.high + 2, start + 1, picture.shape).astype(int)
        factor = np.clip(self.size / cells + 0.3, 1, stop - start).astype(int)
        stop -= (stop - start) % factor
        part = picture[start[0] : stop[0], start[1] : stop[1]].astype(np.float32, order="C")
        if factor.max() > 1:
            part = cv2.resize(part, ((stop - start) // factor)[::-1], interpolation=cv2.INTER_AREA)
        return self.take(part, Window(start, stop), (cells, cells))

    def cover(self, other: "Window", cells: int) -> np.ndarray:
        """The share of each cell that lies in ``other``."""
        low, high = ((end - self.low) * cells / self.size for end in (other.low, other.high))
        starts = np.arange(cells)[:, np.newaxis]
        rows, columns = (np.minimum(high, starts + 1) - np.maximum(low, starts)).clip(0).T
        return np.outer(rows.astype(np.float32), columns.astype(np.float32))

    def cells_of(self, pixels: np.ndarray, cells: int | tuple[int, ...]) -> np.ndarray:
        """The places of the middles of ``pixels`` (n, axes), in cells."""
        return np.add(pixels, 0.5 - self.low, order="F") * (cells / self.size)

    def mark(self, pixels: np.ndarray, cells: int) -> np.ndarray:
        """Which cells hold the middle of any of ``pixels`` (n, axes)."""
        marked = np.zeros([cells + 2] * len(self.low), bool)
        if len(pixels):
            places = (self.cells_of(pixels, cells) + 1).clip(0, cells + 1)
            marked[tuple(places.astype(np.intp).T)] = True
        return marked[(slice(1, -1),) * marked.ndim]


@dataclass(frozen=True, eq=False)
class LogitMap:
    """An object's logits, on cells that fill a window. Beyond that there is no object."""

    window: Window
    logits: np.ndarray

    def on(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """The logits on ``shape`` cells of another window."""
        return window.take(*self._padded, shape)

    @cached_property
    def extent(self) -> Window:
        """The bounds of the object."""
        return self.bounds(0)

    @cached_property
    def doubt(self) -> float:
        """The error, 1 − Dice, that its own logits expect."""
        return expected_error(1 / (1 + np.exp(self.logits / -TEMPERATURE)), self.logits > 0)

    def bounds(self, logits: float) -> Window:
        """The bounds of the cells with at least these logits, or else of the likeliest."""
        cells = Window.around(np.argwhere(self.logits >= min(self.logits.max(), logits)))
        low, step = self.window.low, self.window.size / self.logits.shape
        return Window(low + step * cells.low, low + step * cells.high)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """The logits of the cells that hold ``pixels`` (n, axes)."""
        logits, window = self._padded
        cells = window.cells_of(pixels, logits.shape).clip(0, np.subtract(logits.shape, 1))
        return logits[tuple(cells.astype(np.intp).T)]

    def next_window(self, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """A window that fits the object, with room to grow wherever this one may have cut it."""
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


def expected_error(probabilities: np.ndarray, region: np.ndarray) -> float:
    """1 − soft Dice, with a few cells added so that nothing agrees with nothing."""
    overlap, sizes = (probabilities * region).sum(), probabilities.sum() + np.sum(region)
    return float(1 - (2 * overlap + 4) / (sizes + 4))


def doubt(estimates: Iterable[LogitMap]) -> float:
    """That of the most doubtful."""
    return max((each.doubt for each in estimates), default=0.0)


def interpolated(values: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    """``values`` at fractional indices along an axis, linearly, and held beyond its ends."""
    places = places.clip(0, values.shape[axis] - 1)
    first = places.astype(int)
    below, above = (values.take(index, axis, mode="clip") for index in (first, first + 1))
    weights = (places - first).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    return below + weights * (above - below)
