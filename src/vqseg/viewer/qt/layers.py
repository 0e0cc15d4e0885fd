"""The layers of one session: the scan, its labels, what is lit up, and the strokes."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import napari
import numpy as np
from napari.components.overlays import BrushCircleOverlay
from napari.layers import Image, Labels, Layer, Points
from napari.utils import Colormap, DirectLabelColormap

from vqseg.viewer.live import Shown
from vqseg.viewer.qt.arrays import FrameArray, LabelArray, StrokeArray
from vqseg.viewer.session import Session

OVERLAYS = ("Filled", "Outlines", "Uncertainty", "Nothing")
_CLEAR_TO_RED = Colormap([(1, 0, 0.2, 0), (1, 0, 0.2, 1)], name="clear to red")


class Layers:
    """They read from the session and from ``shown``, so an update copies no volume."""

    def __init__(
        self, viewer: napari.Viewer, session: Session, scale: tuple[float, ...], shown: Shown
    ) -> None:
        self._viewer, self._session, self._shown = viewer, session, shown
        image = self._image = session.image
        shape, self._channel = image.grid.shape, 0
        self._frame_at = lru_cache(maxsize=1)(image.stack.__getitem__)
        self._limits: dict[int, Any] = {}
        self._colours: dict[Labels, Mapping[int, str]] = {}
        self._overlay = OVERLAYS[0]
        self._drawn = session.state.strokes
        blank = np.broadcast_to(np.uint8(0), shape)

        def data(dtype: Any, frame_at: Any, *colours: int) -> FrameArray:
            return FrameArray(image.frames, (*shape, *colours), dtype, frame_at)

        self.scan = Image(
            data(image.stack[0].dtype, self._picture, *[3] * image.colour),
            name="scan", scale=scale, rgb=image.colour, contrast_limits=self._contrast(),
        )  # fmt: skip
        self.scan.contrast_limits_range = _roomier(*self._contrast())
        self._label_data = LabelArray(image.frames, shape, np.uint8, self._labels_at)
        self.labels = Labels(self._label_data, name="labels", scale=scale)
        self.draft = StrokeArray(session)
        self.strokes = Labels(self.draft, name="strokes", scale=scale, opacity=0.9)
        self.strokes.brush_size = max(3, round(max(shape) / 90))
        self.uncertainty = Image(
            data(np.float32, lambda _: blank if (u := self._shown.uncertainty) is None else u),
            name="uncertainty", scale=scale, colormap=_CLEAR_TO_RED, contrast_limits=(0, 1),
            visible=False,
        )  # fmt: skip
        self.lit = Labels(
            data(np.uint8, lambda _: book.winners if (book := self._shown.codebook) else blank),
            name="chosen prototypes", scale=scale, opacity=0.7, visible=False,
        )  # fmt: skip
        self.marker = Points(ndim=len(scale), name="next stroke", scale=scale, visible=False)
        self.all = (self.scan, self.labels, self.uncertainty, self.lit, self.marker, self.strokes)
        for layer in (self.labels, self.lit, self.marker):
            layer.editable = False
        for overlay in viewer.canvas.overlays.values():
            # Its box is a stray dot, and drawing that after layers are removed can crash Mesa.
            if isinstance(overlay, BrushCircleOverlay):
                overlay.box = False
        self._list()

    def use_tool(self, tool: str | None) -> None:
        """One of napari's modes; None hides the strokes. Deleted layers come back."""
        self._set_visible(self.strokes, bool(tool))
        self._list()
        self.strokes.mode = tool or "pan_zoom"

    def commit(self) -> None:
        """Hand what napari's tools have drawn to the session."""
        is_current = self._drawn is self._session.state.strokes
        self.draft.commit()
        if is_current:
            self._drawn = self._session.state.strokes

    def remove(self) -> None:
        with self._viewer.layers.batched_update():
            for layer in self.all:
                if layer in self._viewer.layers:
                    self._viewer.layers.remove(layer)

    def show(self, shown: Shown) -> None:
        """Redraw what has changed in ``shown`` or in the session."""
        old, self._shown, state = self._shown, shown, self._session.state
        is_redrawn = self._colour(self.labels, shown.labels.colours)
        if not is_redrawn and shown.labels.stack is not old.labels.stack:
            self.labels.refresh(extent=False, thumbnail=False)
        is_redrawn = self._colour(self.strokes, state.colours)
        if not is_redrawn and state.strokes is not self._drawn:
            self.strokes.refresh(extent=False, thumbnail=False)
        self._drawn = state.strokes
        if shown.uncertainty is not old.uncertainty:
            self.uncertainty.refresh(extent=False, thumbnail=False)

    def show_overlay(self, overlay: str) -> None:
        self._overlay = overlay
        is_outlined, width = overlay == "Outlines", round(max(self._image.grid.shape) / 400)
        self.labels.opacity = 1 if is_outlined else 0.35
        self._label_data.outline = is_outlined * max(width, 1)
        self.labels.refresh(extent=False, thumbnail=False)
        self._hide_and_show()

    def show_channel(self, channel: int) -> None:
        """Each keeps the contrast that it was given."""
        self._limits[self._channel], self._channel = self.scan.contrast_limits, channel
        low, high = self._contrast()
        self.scan.contrast_limits_range = _roomier(low, high)
        self.scan.contrast_limits = self._limits.get(channel, (low, high))
        self.scan.refresh(extent=False)

    def light_up(self, prototypes: Collection[int]) -> None:
        if prototypes:
            self._colour(self.lit, dict.fromkeys(prototypes, "#ff00ff"))
        self._set_visible(self.lit, bool(prototypes))
        self._hide_and_show()

    def mark(self, place: np.ndarray | None) -> None:
        """Ring a place in napari's world, or none."""
        if place is not None:
            self.marker.data = [place / self.marker.scale]
            self.marker.size = max(self._image.grid.shape) / 22
            self.marker.face_color, self.marker.border_color = "transparent", "white"
            self.marker.border_width = 0.08
        self._set_visible(self.marker, place is not None)

    def _hide_and_show(self) -> None:
        """Chosen prototypes are shown alone."""
        overlay = None if self.lit.visible else self._overlay
        self._set_visible(self.labels, overlay in ("Filled", "Outlines"))
        self._set_visible(self.uncertainty, overlay == "Uncertainty")

    def _set_visible(self, layer: Layer, is_visible: bool) -> None:
        if layer.visible != is_visible:  # even an idle setting redraws, and resets the tool
            layer.visible = is_visible
            self._list()

    def _list(self) -> None:
        """Adding a layer is slow, so each joins napari's list only once it is to be seen."""
        listed = self._viewer.layers
        for place, layer in enumerate(self.all):
            if (layer.visible or layer is self.strokes) and layer not in listed:
                above = (listed.index(other) for other in self.all[place:] if other in listed)
                listed.insert(next(above, len(listed)), layer)
        listed.selection.active = self.strokes

    def _picture(self, frame: int) -> np.ndarray:
        channels = self._frame_at(frame)
        return np.moveaxis(channels, 0, -1) if self._image.colour else channels[self._channel]

    def _labels_at(self, frame: int) -> np.ndarray:
        labels = self._shown.labels
        return labels.stack[min(frame, labels.frames - 1)]  # a time series has one for all

    def _contrast(self) -> tuple[float, float]:
        """From black to all but the brightest specks, in a frame that is unlikely to be blank."""
        picture = self._picture(self._image.frames // 2)
        if picture.dtype == np.uint8 and picture.max() > 127:
            return 0, 255
        values = picture.ravel("K")[:: picture.size // 100_000 + 1 | 1]
        values = values[np.isfinite(values) & (values != 0)]
        low, high = np.quantile(values, [0.005, 0.997]).tolist() if values.size else (0, 1)
        low = 0 if 0 < low < 0.7 * high else low
        return low, high if high > low else low + 1

    def _colour(self, layer: Labels, colours: Mapping[int, str]) -> bool:
        """Whether the colours were new, in which case napari has redrawn the layer."""
        if is_new := self._colours.get(layer) != colours:
            self._colours[layer] = colours
            # napari takes a table of nothing but these for a wish for random colours.
            clear: Any = dict.fromkeys((0, None, *([] if colours else [1])), "transparent")
            layer.colormap = DirectLabelColormap(color_dict={**colours, **clear})
        return is_new


def _roomier(low: float, high: float) -> tuple[float, float]:
    return min(low, 0), high + (high - low) / 2
