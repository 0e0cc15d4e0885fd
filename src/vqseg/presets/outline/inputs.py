"""One object's prompt in a 2-D image, and the encoder's inputs from both."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from vqseg.core.prompts import Reading
from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.window import CELLS, MAX_LOGIT, LogitMap, Window, pixels_of

_REACH = 5  # cells over which a stroke's input falls to 1/e
_BEYOND = 24  # cells around the window in which strokes still count


def no_pixels() -> np.ndarray:
    return np.empty((0, 2), int)


@dataclass(frozen=True, eq=False)
class ObjectPrompt:
    """What marks one object. Any part may be missing.

    Attributes
    ----------
    inside, outside
        The pixels (n, 2) of strokes in the object, and not in it.
    ring
        The corners (n, 2) of a closed line around the object.
    mask
        A mask prompt: the object in a neighbouring slice or frame.
    like
        Of several readings, take the one most like this.
    """

    inside: np.ndarray = field(default_factory=no_pixels)
    outside: np.ndarray = field(default_factory=no_pixels)
    box: Window | None = None
    ring: np.ndarray | None = None
    mask: LogitMap | None = None
    like: Reading | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether a box, a ring or a mask shows the object's size."""
        return not (self.box is None and self.ring is None and self.mask is None)

    def share_among(self, objects: list[LogitMap]) -> list[tuple[LogitMap, "ObjectPrompt"]]:
        """Pair each object with its own strokes. A box or a ring stays with one that has none."""
        if len(objects) == 1:
            return [(objects[0], self)]
        strokes = [self.inside[found.at(self.inside) > 0] for found in objects]
        return [
            (found, ObjectPrompt(own, self.outside) if len(own) else replace(self, inside=own))
            for found, own in zip(objects, strokes, strict=True)
        ]

    def border(self, shape: tuple[int, ...]) -> np.ndarray:
        """List the pixels (n, 2) of the ring, or of a line that goes around the box."""
        line = np.zeros(shape, np.uint8)
        if self.ring is not None:
            cv2.polylines(line, [np.rint(self.ring[:, ::-1]).astype(np.int32)], True, 1)
        elif self.box is not None:
            around = self.box.scale(1.1)
            corners = np.array([around.low - 2, around.high + 1], int)[:, ::-1].tolist()
            cv2.rectangle(line, corners[0], corners[1], 1)
        return pixels_of(line)

    def first_window(self, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """Choose a window that should hold the object: the whole image, if nothing bounds it."""
        if self.box is not None:
            return self.box.with_margin(shape, spacing)
        if self.mask is not None:
            return self.mask.extent.with_margin(shape, spacing)
        if self.ring is not None:
            return Window.around(self.ring).with_margin(shape, spacing, 0.06)
        if not (len(self.inside) and len(self.outside)):
            return Window.whole(shape)
        # As far as the other strokes are; further if they leave a side open.
        own = Window.around(self.inside)
        offsets = (self.outside - (own.low + own.high) / 2) * spacing
        reach = np.sqrt(np.square(offsets).sum(axis=1).mean()) / spacing
        reach *= 1.15 + 3 * np.clip(widest_gap(offsets @ [1, 1j]) - 0.25, 0, 0.6)
        margin = np.maximum(reach - own.size / 2, 0.4 * reach)
        return Window(own.low - margin, own.high + margin).with_margin(shape, spacing, 0)

    def next_window(self, last: LogitMap, shape: tuple[int, ...], spacing: np.ndarray) -> Window:
        """Fit a window to what a pass found. A box's stays, while the object keeps to the box."""
        if self.box is not None and self.box.scale(1.25).holds(last.extent):
            return self.first_window(shape, spacing)
        return last.next_window(shape, spacing)

    def encloses(self, pixels: np.ndarray) -> np.ndarray:
        """Tell which of ``pixels`` (n, 2) lie within the box or the ring."""
        if self.box is not None:
            return self.box.contains(pixels)
        assert self.ring is not None
        low = np.floor(self.ring.min(axis=0)).astype(int) - 1
        filled = np.zeros(np.ceil(self.ring.max(axis=0)).astype(int) + 2 - low, np.uint8)
        cv2.fillPoly(filled, [np.rint(self.ring - low)[:, ::-1].astype(np.int32)], 1)
        return filled[tuple((pixels - low).clip(0, np.subtract(filled.shape, 1)).T)] > 0

    def marks(self, window: Window, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Mark the cells that are said to be in the object, and those said to be outside it."""
        inside, outside = window.mark(self.inside, cells), window.mark(self.outside, cells)
        if self.ring is not None:
            beyond = np.ones((cells, cells), np.uint8)
            corners = 16 * (window.cells_of(self.ring, cells)[:, ::-1] - 0.5)
            cv2.fillPoly(beyond, [corners.astype(np.int32)], 0, shift=4)
            outside = outside | beyond.view(bool)
        return inside, outside


def logits_from_mask(region: np.ndarray, spacing: np.ndarray) -> LogitMap:
    """Turn a 2-D region that is not empty into logits, by its signed distance."""
    window = Window.around(pixels_of(region)).with_margin(region.shape, spacing)
    fine = window.view(region, 2 * CELLS) > 0.5
    distance = distance_to(~fine) - distance_to(fine)
    logits = cv2.resize(distance, (CELLS // 2,) * 2, interpolation=cv2.INTER_AREA)
    return LogitMap(window, logits.clip(-MAX_LOGIT, MAX_LOGIT))


def widest_gap(directions: np.ndarray) -> np.ndarray:
    """Find the largest share of a turn between complex ``directions``, along their last axis."""
    turns = np.sort(np.angle(directions)) / (2 * np.pi)
    return np.diff(turns, append=turns[..., :1] + 1).max(axis=-1)


def encoder_inputs(
    image: np.ndarray,
    window: Window,
    prompt: ObjectPrompt,
    last: LogitMap | None,
    cells: int = CELLS,
) -> dict[str, np.ndarray]:
    """Compute all inputs on a window's cells. ``last`` is what the pass before found, if any."""
    nothing = np.zeros((cells, cells), np.float32)
    return {
        **_image_inputs(image, window, cells),
        **dict.fromkeys(("inside", "outside", "between"), nothing),
        **_stroke_inputs(window, prompt, cells),
        "box": window.cover(prompt.box, cells) if prompt.box else nothing,
        "guide": _mask_input(prompt.mask, window, cells) if prompt.mask else nothing,
        "last": _mask_input(last, window, cells) if last else nothing,
        **_place_inputs(window, image.shape, cells),
    }


def _place_inputs(window: Window, shape: tuple[int, ...], cells: int) -> dict[str, np.ndarray]:
    middles = (np.arange(cells)[:, np.newaxis] + 0.5) / cells
    rows, columns = (2 * (window.low + middles * window.size) / shape - 1).T
    return {
        "depth": np.broadcast_to(rows[:, np.newaxis], (cells, cells)),
        "off centre": np.broadcast_to(abs(columns), (cells, cells)),
    }


def _image_inputs(image: np.ndarray, window: Window, cells: int) -> dict[str, np.ndarray]:
    """Compute the standardised intensity, and the log-energy of detail that is finer than a cell.

    Neither depends on gain or offset. Beyond the image they are 0 and lower than anywhere in it.
    """
    fine = window.view(image, 2 * cells)
    cover = window.cover(Window.whole(image.shape), cells)
    shown = (cover >= 0.5 * cover.max()).view(np.uint8)
    fine -= fine[cells, cells]  # keeps the precision of images with a large offset
    coarse, detail = (
        cv2.resize(values, (cells, cells), interpolation=cv2.INTER_AREA)
        for values in (fine, np.abs(cv2.Laplacian(fine, cv2.CV_32F)))
    )
    mean, deviation = (value.item() for value in cv2.meanStdDev(coarse, mask=shown))
    detail = cv2.blur(detail, (3, 3)) / (cv2.mean(detail, shown)[0] + 1e-30)
    return {
        "grey": ((coarse - mean) / (deviation + 1e-30)).clip(-5, 5) * shown,
        "texture": (np.log(detail + 0.15) + 3) * shown - 3,
    }


def _stroke_inputs(window: Window, prompt: ObjectPrompt, cells: int) -> dict[str, np.ndarray]:
    """Compute the nearness of each kind of stroke that there is, and which of two is nearer."""
    margin = window.size * _BEYOND / cells
    marks = prompt.marks(Window(window.low - margin, window.high + margin), cells + 2 * _BEYOND)
    distances = {
        name: _measure_distances(marked)
        for name, marked in zip(("inside", "outside"), marks, strict=True)
        if marked.any()
    }
    inputs = {name: 2 * np.exp(distance / -_REACH) for name, distance in distances.items()}
    if len(distances) == 2:
        inside, outside = distances.values()
        inputs["between"] = (outside - inside) / (outside + inside + 1)
    return inputs


def _measure_distances(marked: np.ndarray) -> np.ndarray:
    """Give the distances to marks within their margin. Margins with no mark are cut off first."""
    left, top, width, height = cv2.boundingRect(marked.view(np.uint8))
    cells = len(marked) - 2 * _BEYOND
    bottom, right = max(top + height, _BEYOND + cells), max(left + width, _BEYOND + cells)
    top, left = min(top, _BEYOND), min(left, _BEYOND)
    distances = distance_to(marked[top:bottom, left:right])
    return distances[_BEYOND - top :, _BEYOND - left :][:cells, :cells]


def _mask_input(found: LogitMap, window: Window, cells: int) -> np.ndarray:
    """Scale logits from −1 for surely not, to 1."""
    return np.tanh(found.on(window, (cells, cells)).clip(-MAX_LOGIT, MAX_LOGIT) / 3)
