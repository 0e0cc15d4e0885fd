"""One object's prompt in a volume, and the 3-D network's inputs from both."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vqseg.imaging.filters import separable
from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.appearance import compare_intensities
from vqseg.presets.outline.marks import Plane
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, pixels_of

SOLID_INPUTS = ("grey", "second", "strokes", "box", "section", "last", "likeness")
SOLID_CELLS = 48  # along each side of a window
FINE_SOLID_CELLS = 80  # in a last pass, which draws the surface
NO_VOXELS = np.empty((0, 3), int)

_FIRST_MARGIN = 0.7  # of a section's extent, which may show only a part of its object
_SECTION_REACH = 6  # cells over which a section's input falls to 1/e
_CORE, _CLEARANCE = 0.4, 0.5  # of a section's depth: where strokes run inside it, and outside
_CONTRASTS = 6  # times a section's contrast, within which intensities are kept
_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16


@dataclass(frozen=True, eq=False)
class Section:
    """An object's region on one slice, and the error that was predicted for it there."""

    plane: Plane
    region: np.ndarray
    doubt: float = 0

    @classmethod
    def of(cls, found: LogitMap, plane: Plane, shape: tuple[int, ...]) -> "Section":
        """Place a 2-D outline in a volume of this shape."""
        flat = tuple(np.delete(shape, plane[0]))
        return cls(plane, found.on(Window.whole(flat), flat) > 0, found.doubt)

    @cached_property
    def voxels(self) -> np.ndarray:
        return lift(pixels_of(self.region), self.plane)

    @property
    def core(self) -> np.ndarray:
        """The voxels that lie well within it."""
        return lift(pixels_of(self._depth >= _CORE * self._depth.max()), self.plane)

    @property
    def surroundings(self) -> np.ndarray:
        """The voxels of a line that goes around it."""
        gap = distance_to(self.region) - 1 - _CLEARANCE * self._depth.max()
        return lift(pixels_of(abs(gap) < 1), self.plane)

    @cached_property
    def _depth(self) -> np.ndarray:
        return distance_to(~self.region)


@dataclass(frozen=True, eq=False)
class SolidPrompt:
    """What marks one object in a volume: a solid box or a section, and any strokes' voxels (n, 3).

    A section is only a hint, which the network may overrule. Strokes are not.
    """

    inside: np.ndarray
    outside: np.ndarray
    box: Window | None = None
    section: Section | None = None

    def add_strokes(
        self, inside: np.ndarray = NO_VOXELS, outside: np.ndarray = NO_VOXELS
    ) -> "SolidPrompt":
        inside, outside = np.vstack([self.inside, inside]), np.vstack([self.outside, outside])
        return replace(self, inside=inside, outside=outside)

    def enforce(self, logits: np.ndarray, window: Window) -> np.ndarray:
        """Let the strokes decide their neighbourhood, among a window's logits."""
        inside, outside = self.nearness(window, len(logits))
        logits = np.minimum(logits, MAX_LOGIT * (1 - 2 * outside))
        return np.maximum(logits, MAX_LOGIT * (2 * inside - 1))

    def nearness(self, window: Window, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each cell's nearness to the strokes in the object, and to those outside it."""
        return _nearness(window, self.inside, cells), _nearness(window, self.outside, cells)

    def first_window(self, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """Choose a window for the box, or for an object as deep as its section is long."""
        if self.box is not None:
            return self.box.with_margin(shape, spacing)
        assert self.section is not None
        bounds, axis = Window.around(self.section.voxels), self.section.plane[0]
        reach = np.eye(3)[axis] * (bounds.size * spacing).max() / spacing[axis] / 2
        guess = Window(bounds.low - reach, bounds.high + reach)
        return guess.with_margin(shape, spacing, _FIRST_MARGIN)

    def next_window(self, last: LogitMap, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """Fit a window to what a pass found. A box's stays."""
        return self.first_window(shape, spacing) if self.box else last.next_window(shape, spacing)


def fine_window(found: LogitMap, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
    """Choose the window of the last pass, close around an object."""
    return found.extent.with_margin(shape, spacing, 0.1)


def lift(pixels: np.ndarray, plane: Plane) -> np.ndarray:
    """Turn a slice's pixels (n, 2) into voxels (n, 3)."""
    return np.insert(pixels, plane[0], plane[1], axis=1)


def solid_inputs(
    channels: np.ndarray,
    window: Window,
    prompt: SolidPrompt,
    last: LogitMap | None,
    cells: int = SOLID_CELLS,
) -> dict[str, np.ndarray]:
    """Compute all inputs on a window's cells, from one or two ``channels``."""
    nothing = np.zeros((cells,) * 3, np.float32)
    section = _section_input(prompt.section, window, cells) if prompt.section else nothing
    greys = [_standardise(window.view(channel, cells), section) for channel in channels]
    inside, outside = prompt.nearness(window, cells)
    inputs = {
        "grey": greys[0],
        "second": greys[1] if len(greys) > 1 else nothing,
        "strokes": 2 * (inside - outside),
        "box": window.cover(prompt.box, cells) if prompt.box else nothing,
        "section": section,
        "last": np.tanh(last.on(window, nothing.shape) / 3) if last else nothing,
    }
    hint = section if prompt.section else 2 * inputs["box"] - 1
    return inputs | {"likeness": compare_intensities(greys, inputs["last"] if last else hint)}


def _nearness(window: Window, voxels: np.ndarray, cells: int) -> np.ndarray:
    """Give each cell 1 within a cell of ``voxels``, falling to 0 at three."""
    marked = window.mark(voxels, cells).astype(np.float32)
    return np.minimum(12 * separable(marked, [_BINOMIAL] * 3), 1) if marked.any() else marked


def _standardise(values: np.ndarray, section: np.ndarray) -> np.ndarray:
    """Standardise intensities. Those far beyond a section's contrast, as air in CT, are clipped."""
    inside, outside = values[section > 0.8], values[section < -0.8]
    if inside.size and outside.size:
        level = np.median(inside)
        reach = _CONTRASTS * np.median(abs(outside - level))
        values = values.clip(level - reach, level + reach)
    values = values - values.flat[0]  # so that a constant is exactly 0
    return ((values - values.mean()) / (values.std() or 1)).clip(-5, 5)


def _section_input(section: Section, window: Window, cells: int) -> np.ndarray:
    """Give 1 in a section and −1 beside it, fading with the distance from its slice."""
    axis, index = section.plane
    place = (index + 0.5 - window.low[axis]) * cells / window.size[axis]
    fading = np.exp(abs(np.arange(cells) + 0.5 - place) / -_SECTION_REACH, dtype=np.float32)
    signs = 2 * window.without(axis).view(section.region, cells) - 1
    return np.moveaxis(np.multiply.outer(fading, signs), 0, axis)
