"""Draw labels, maps and uncertainty over their scan, for pages and thumbnails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from vqseg.analysis.report.screen import is_screen, safe_to_show
from vqseg.analysis.report.views import View, views_of
from vqseg.analysis.volumes import has_volumes
from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels
from vqseg.core.outputs import Output
from vqseg.core.result import Result
from vqseg.imaging.field import imaging_field
from vqseg.imaging.morphology import bounding_box
from vqseg.io.display import colour_of, encode_image, scaled, to_rgb

TINT, FOCUS_TINT = 0.2, 0.4  # opacity: over an object whose speckle matters, and over anatomy
BACKDROP_SHARE = 2 / 3  # a class that fills more of the view is left clear
MARGIN = 15.0  # mm around a focus
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


class Painter:
    """Draws views of one scan, ``size`` pixels along the longest side of any.

    Of what may be a scanner's screen only the tissue is drawn, because names are burned in around
    it. That holds for labels and uncertainty too, which can trace the letters.

    With a ``focus``, such as a brain's mask, the views are cropped and windowed to it. ``field`` is
    the scan's ``imaging_field``, if the caller has it already.

    Attributes
    ----------
    shown
        The share of the views' area that is drawn; the rest is black.
    backdrop
        The class that is left clear: ``background``, or else one that fills most of the view.
    """

    def __init__(
        self,
        image: Image,
        labels: Labels,
        size: int,
        most_views: int = 6,
        background: int | None = None,
        focus: Labels | None = None,
        tint: float | None = None,
        field: np.ndarray | None = None,
    ) -> None:
        if labels.grid.shape != image.grid.shape or labels.frames not in (1, image.frames):
            raise InputError(
                f"The labels have {labels.frames} frames of {labels.grid}, but {image.name} has "
                f"{image.frames} of {image.grid}. Give the scan that they were made from."
            )
        self._image, self._labels = image, labels
        self.views = views_of(labels, most_views)
        self._safe = _find_safe_parts(image, self.views, size, field)
        self._focus = focus.stack[0] if focus and focus.stack[0].any() else None
        self._crops: dict[tuple[int, ...], tuple[slice, ...]] = {}
        usual_tint = TINT if self._focus is None else FOCUS_TINT
        self._tint = usual_tint if tint is None else tint
        if self._focus is not None:
            self.views = [self._crop(view, self._focus) for view in self.views]
        self._scale = size / max(max(view.extent) for view in self.views)
        shares = [np.count_nonzero(part) / part.size for part in self._safe.values()]
        self.shown = float(np.mean(shares or 1))
        first = self.views[0].cut(labels.stack[0])[::8, ::8]
        values, counts = np.unique(first[first != 0], return_counts=True)
        is_backdrop = len(values) > 1 and counts.max() > BACKDROP_SHARE * counts.sum()
        largest = int(values[counts.argmax()]) if is_backdrop else 0
        self.backdrop = largest if background is None else background

    def shape(self, view: View) -> tuple[int, int]:
        rows, columns = (max(1, round(length * self._scale)) for length in view.extent)
        return rows, columns

    def scan(self, view: View) -> np.ndarray:
        """Draw the first channel in 8-bit grey, windowed to its own range."""
        plane = self._visible(view, _get_shown_channel(self._image, view.frame))
        step = max(1, int(np.sqrt(plane.size / 4000)))
        sample = plane[::step, ::step]
        if self._focus is not None:
            sample = sample[self._visible(view, self._focus)[::step, ::step] != 0]
        sample = np.sort(sample[np.isfinite(sample) & (sample != 0)].astype(float))
        if not sample.size:
            return np.zeros(self.shape(view), np.uint8)
        low, high = float(sample[sample.size // 200]), float(sample[-1 - sample.size // 300])
        low = 0.0 if 0 < low < 0.7 * high or low == high else low
        gain = 255 / (high - low or 1)
        if plane.dtype == np.uint8:  # scale the small plane, not the large one
            plane = scaled(plane, self.shape(view))
        grey = np.nan_to_num((plane - np.float32(low)) * np.float32(gain)).clip(0, 255)
        return scaled(grey.astype(np.uint8), self.shape(view))

    def overlay(self, view: View) -> np.ndarray:
        """Draw the scan in RGB, with each class tinted and outlined."""
        labels = self._visible(view, self._labels.stack[view.frame])
        rows, columns = (
            ((np.arange(wanted) + 0.5) * length / wanted).astype(int)
            for wanted, length in zip(self.shape(view), labels.shape, strict=True)
        )
        labels = labels[rows][:, columns]
        edge = np.zeros(labels.shape, bool)
        for mark, values in ((edge, labels), (edge.T, labels.T)):
            differs = values[1:] != values[:-1]
            mark[1:] |= differs
            mark[:-1] |= differs
        if self.backdrop:  # its side of the outline is not drawn, so widen the other
            edge[1:-1, 1:-1] |= edge[2:, 1:-1] | edge[:-2, 1:-1] | edge[1:-1, 2:] | edge[1:-1, :-2]
        values = np.unique(labels[edge]) if edge.any() else labels[0, :1]
        # For each class, inside and on its edge, the colour of every grey.
        colours = np.array([to_rgb(colour_of(v, self._labels.colours)) for v in values.tolist()])
        is_drawn = (values != 0) & (values != self.backdrop)
        opacity = np.multiply.outer(is_drawn, [self._tint, 0.9])[..., None, None]
        table = colours[:, None, None] * opacity + np.arange(256)[:, None] * (1 - opacity)
        entries = np.searchsorted(values, labels) * 512 + edge * 256 + self.scan(view)
        return table.astype(np.uint8).reshape(-1, 3).take(entries, axis=0)

    def uncertainty(self, view: View, probabilities: Image) -> np.ndarray:
        """Draw one minus the highest probability over a dim scan: yellow at a half or more."""
        best = np.max([self._visible(view, p) for p in probabilities.stack[view.frame]], axis=0)
        return self._heat(view, 2 * (1 - best) * (best > 0))

    def measurement(self, view: View, values: Image, highest: float) -> np.ndarray:
        """Draw a map of real numbers over a dim scan: yellow at ``highest``."""
        return self._heat(view, self._visible(view, values.stack[view.frame][0]) / highest)

    def _heat(self, view: View, levels: np.ndarray) -> np.ndarray:
        stops = np.linspace(0, 255, len(_HEAT))
        table = np.stack([np.interp(np.arange(256), stops, part) for part in _HEAT.T], axis=1)
        steps = scaled((255 * levels).clip(0, 255).astype(np.uint8), self.shape(view))
        heat = table.astype(np.uint8).take(steps, axis=0)
        return np.maximum(heat, self.scan(view)[..., np.newaxis] // 4)

    def _visible(self, view: View, array: np.ndarray) -> np.ndarray:
        plane = view.cut(array)
        if self._safe and plane.dtype.kind == "f":  # NaN times 0 is not 0
            plane = np.where(self._safe[view.axes], plane, 0)
        elif self._safe:
            plane = plane * self._safe[view.axes].view(np.uint8)
        return plane[self._crops.get(view.axes, ())]

    def _crop(self, view: View, focus: np.ndarray) -> View:
        projection = np.atleast_3d(focus).max(view.axes[2], keepdims=True)
        shadow = replace(view, index=0).cut(projection)
        steps = np.divide(view.extent, shadow.shape)
        box = self._crops[view.axes] = bounding_box(shadow, np.rint(MARGIN / steps).astype(int))
        height, width = shadow[box].shape * steps
        return replace(view, extent=(height, width))


def _get_shown_channel(image: Image, frame: int) -> np.ndarray:
    return image.grey(frame) if image.colour else image.stack[frame][0]


def _find_safe_parts(
    image: Image, views: Sequence[View], size: int, field: np.ndarray | None
) -> dict[tuple[int, ...], np.ndarray]:
    """Find what may be drawn of the views along each axis; nothing listed if all of it may."""
    # A screen may be saved in any format, even as MR, but then not with a place in the patient.
    if image.modality == "MR" and image.grid.oriented:
        return {}
    field = imaging_field(image) if field is None else field.reshape(image.grid.shape)
    parts: dict[tuple[int, ...], np.ndarray] = {}
    for axes, group in groupby(views, lambda view: view.axes):
        alike = list(group)
        view, frames = alike[0], [_get_shown_channel(image, other.frame) for other in alike]
        planes = list(map(view.cut, frames))
        is_volume = planes[0].size < frames[0].size
        if is_volume:  # it may be a stack of screens, whose text is clearest in their mean
            mean = frames[0].mean(axes[2], np.float32, keepdims=True)
            planes.insert(0, replace(view, index=0).cut(mean))
        parts[axes] = view.cut(field)
        if not is_volume or any(map(is_screen, planes)):
            parts[axes] = safe_to_show(planes, parts[axes], size)
    return parts


def side_by_side(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Put RGB images in a row, centred on black."""
    height = max(map(len, tiles))
    margins = [divmod(height - len(tile), 2) for tile in tiles]
    padded = [
        np.pad(tile, ((half, half + odd), (0, 0), (0, 0)))
        for tile, (half, odd) in zip(tiles, margins, strict=True)
    ]
    return np.hstack(padded)


def painter_of(
    result: Result, image: Image, labels: Labels, size: int, views: int = 6,
    field: np.ndarray | None = None,
) -> Painter:  # fmt: skip
    """Prepare to draw the result's labels, or one of its maps, on the first channel."""
    focus = result.map("mask") if "mask" in result.maps else None
    background = result.background if labels is result.labels else 0
    return Painter(image, labels, size, views, background, focus, field=field)


def channels_of(result: Result, image: Image) -> list[Image]:
    """Give each channel as the preset saw it: registered, bias-corrected and masked."""
    if "corrected" not in result.maps or "mask" not in result.maps:
        return []
    # Within a recognised brain there is no screen's text to blank.
    modality = "MR" if "structures" in result.maps else image.modality
    corrected = replace(result.map("corrected"), modality=modality)
    return [replace(corrected, stack=one[np.newaxis, np.newaxis]) for one in corrected.stack[0]]


def best_channel(result: Result, image: Image, output: Output) -> int:
    """Find the index of the channel that shows a map best; by default the first."""
    names = result.model.settings.get("contrasts") or image.channel_names
    suited = (i for i, name in enumerate(names) if (output.contrast or "") in name.lower())
    return next(suited, 0)


def thumbnail(result: Result, image: Image, size: int, field: np.ndarray | None = None) -> bytes:
    """Make a JPEG of one view; or of a volume's three planes, and then its further channels."""
    return encode_image(side_by_side(list(_draw_tiles(result, image, size, field))), "jpeg")


def _draw_tiles(
    result: Result, image: Image, size: int, field: np.ndarray | None
) -> Iterator[np.ndarray]:
    views = 3 if has_volumes(result.labels) else 1
    painter = painter_of(result, image, result.labels, size, views, field)
    yield from map(painter.overlay, painter.views)
    findings = [o for o in result.outputs if o.kind == "mask" and o.contrast and not o.space]
    # With one channel, the first views have shown all that the labels hold.
    if image.channels * image.frames == 1 and not any(o.count for o in findings):
        return
    for place, channel in enumerate(channels_of(result, image)):
        if masks := [o for o in findings if best_channel(result, image, o) == place]:
            painter = painter_of(result, channel, _combine_masks(result, masks), size, 1)
            yield painter.overlay(painter.views[0])
        elif place:
            painter = painter_of(result, channel, result.labels, size, 1)
            yield np.dstack([painter.scan(painter.views[0])] * 3)


def _combine_masks(result: Result, masks: Sequence[Output]) -> Labels:
    """Number the masks from 1, each in its own colour."""
    stack = np.zeros_like(result.labels.array, np.uint8)[np.newaxis]
    for value, output in enumerate(masks, 1):
        stack[0][result.map(output.name).array != 0] = value
    colours = {value: output.colour for value, output in enumerate(masks, 1) if output.colour}
    return Labels(stack, result.labels.grid, colours=colours)
