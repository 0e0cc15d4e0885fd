"""The layers of one session: the scan, its labels, what is lit up, and the prompts."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import napari
import numpy as np
from napari.components.overlays import BrushCircleOverlay
from napari.layers import Image, Labels, Layer, Points, Vectors
from napari.utils import Colormap, DirectLabelColormap

from vqseg.io.display import to_hex, to_rgb
from vqseg.viewer.live import Shown
from vqseg.viewer.napari.arrays import FrameArray, LabelArray, StrokeArray
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.session import Session
from vqseg.viewer.state import MOST_CLASSES, REST

OVERLAYS = ("Filled", "Outlines", "Uncertainty", "Nothing")
L = TypeVar("L", bound=Layer)
_NAMES = ("scan", "labels", "uncertainty", "chosen prototypes", "next stroke", "box", "strokes")
_CLEAR_TO_RED = Colormap([(1, 0, 0.2, 0), (1, 0, 0.2, 1)], name="clear to red")


class Layers:
    """They read from the session and from ``shown``, so an update copies no volume.

    Adding and removing layers takes napari most of a second, so those of the ``earlier`` scan are
    taken over where they fit.
    """

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        navigation: Navigation,
        shown: Shown,
        earlier: "Layers | None",
    ) -> None:
        self._viewer, self._session, self._shown = viewer, session, shown
        image = self._image = session.image
        shape, self._channel = image.grid.shape, 0
        self._frame_at = lru_cache(maxsize=1)(image.stack.__getitem__)
        self._limits: dict[int, Any] = {}
        self._overlay = OVERLAYS[0]
        self._drawn = session.state.strokes
        self._box: object = None
        axes, blank = len(navigation.scale), np.broadcast_to(np.uint8(0), shape)
        self._kind: object = axes, image.colour, navigation.units
        if earlier and earlier._kind != self._kind:
            earlier.remove()
            earlier = None
        self._colours: dict[Labels, Mapping[int, str]] = earlier._colours if earlier else {}
        old: dict[str, Any] = dict(zip(_NAMES, earlier.all, strict=True)) if earlier else {}

        def data(dtype: Any, frame_at: Any, *colours: int) -> FrameArray:
            return FrameArray(image.frames, (*shape, *colours), dtype, frame_at)

        def layer(kind: type[L], name: str, data: Any, **options: Any) -> L:
            if name not in old:
                place = {"scale": navigation.scale, "units": navigation.units}
                return kind(data, name=name, **place, **options)
            old[name].data = data
            if tuple(old[name].scale) != navigation.scale:
                old[name].scale = navigation.scale
            return old[name]

        picture = data(image.stack[0].dtype, self._picture, *[3] * image.colour)
        self._label_data = LabelArray(image.frames, shape, np.uint8, self._labels_at)
        self.draft = StrokeArray(session)
        doubt = data(np.float32, lambda _: blank if (u := self._shown.uncertainty) is None else u)
        winners = data(np.uint8, lambda _: b.winners if (b := self._shown.codebook) else blank)
        self.scan = layer(Image, "scan", picture, rgb=image.colour, contrast_limits=(0, 1))
        self.labels = layer(Labels, "labels", self._label_data)
        self.uncertainty = layer(
            Image, "uncertainty", doubt, colormap=_CLEAR_TO_RED, contrast_limits=(0, 1),
            visible=False,
        )  # fmt: skip
        self.lit = layer(Labels, "chosen prototypes", winners, opacity=0.7, visible=False)
        self.marker = layer(Points, "next stroke", np.empty((0, axes)), visible=False)
        self.guides = layer(
            Vectors, "box", np.empty((0, 2, axes)), opacity=1, vector_style="line", visible=False
        )
        self.strokes = layer(Labels, "strokes", self.draft)
        below = (self.scan, self.labels, self.uncertainty, self.lit, self.marker, self.guides)
        self.all: tuple[Layer, ...] = (*below, self.strokes)
        self.strokes.brush_size = max(3, round(max(shape) / 90))
        self.guides.edge_width = max(shape) / 300
        self._fit_contrast()
        for each in (self.labels, self.lit, self.marker, self.guides):
            each.editable = False
        for each in (self.lit, self.marker):
            self._set_visible(each, False)
        for overlay in viewer.canvas.overlays.values():
            # Its box is a stray dot, and drawing that after layers are removed can crash Mesa.
            if isinstance(overlay, BrushCircleOverlay):
                overlay.box = False
        self._list()

    def use_mode(self, mode: str | None, with_guides: bool) -> None:
        """One of napari's; None hides the prompts. Deleted layers come back."""
        self._set_visible(self.strokes, bool(mode))
        self._set_visible(self.guides, bool(mode and (with_guides or self._box)))
        self._list()
        self.strokes.mode = mode or "pan_zoom"

    def guide(self, line: Sequence[Sequence[float]], frame: int) -> None:
        """Draw the box, and a line through voxels that is being dragged."""
        lines, shape = [(frame, line)] if len(line) else [], self._image.grid.shape
        if box := self._session.state.box:
            top, left, bottom, right = np.subtract(box.bounds, (0, 0, 1, 1))
            corners = np.zeros((5, len(shape)))
            sides = [(top, left), (top, right), (bottom, right), (bottom, left), (top, left)]
            corners[:, np.greater(shape, 1)] = sides
            lines.append((0, corners.tolist()))
        vectors = [np.empty((0, 2, self.guides.ndim))]
        for own, voxels in lines:
            points = np.array([[own] * (self._image.frames > 1) + [*voxel] for voxel in voxels])
            steps = np.diff(points, axis=0)
            vectors.append(np.stack([points[:-1], steps], 1)[steps.any(axis=1)])
        if not np.array_equal(data := np.concatenate(vectors), self.guides.data):
            self.guides.data = data
            self.guides.edge_color = "yellow"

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
        if not self._colour_labels() and shown.labels.stack is not old.labels.stack:
            self.labels.refresh(extent=False, thumbnail=False)
        if shown.registered is not old.registered:
            self.scan.refresh(extent=False)
        if state.box != self._box:
            self._box = state.box
            self.guide([], 0)
            self._set_visible(self.guides, self.guides.visible or self.strokes.visible)
        if self.strokes.opacity != (opacity := 0.15 if state.strokes.is_dense else 0.9):
            self.strokes.opacity = opacity
        hidden = state.background if state.strokes.is_dense else None
        colours = {value: colour for value, colour in state.colours.items() if value != hidden}
        is_redrawn = self._colour(self.strokes, colours)
        if not is_redrawn and state.strokes is not self._drawn:
            self.strokes.refresh(extent=False, thumbnail=False)
        self._drawn = state.strokes
        if shown.uncertainty is not old.uncertainty:
            self.uncertainty.refresh(extent=False, thumbnail=False)

    @property
    def colours(self) -> dict[int, str]:
        """Of the labels that are drawn. The background around objects is left clear."""
        labels, finds_objects = self._shown.labels, self._session.state.abilities.finds_objects
        hidden = {v for v, name in labels.names.items() if finds_objects and name == REST}
        return {value: colour for value, colour in labels.colours.items() if value not in hidden}

    def show_overlay(self, overlay: str) -> None:
        self._overlay = overlay
        is_outlined, width = overlay == "Outlines", round(max(self._image.grid.shape) / 280)
        self.labels.opacity = 1 if is_outlined else 0.35
        self._label_data.outline = is_outlined * max(width, 1)
        if not self._colour_labels():
            self.labels.refresh(extent=False, thumbnail=False)
        self._hide_and_show()

    def show_channel(self, channel: int) -> None:
        """Each keeps the contrast that it was given."""
        self._limits[self._channel], self._channel = self.scan.contrast_limits, channel
        self._fit_contrast()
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
        registered, shape = self._shown.registered, self._image.grid.shape
        channels = self._frame_at(frame) if registered is None else registered[frame]
        channels = channels.reshape(-1, *shape)
        return np.moveaxis(channels, 0, -1) if self._image.colour else channels[self._channel]

    def _labels_at(self, frame: int) -> np.ndarray:
        labels = self._shown.labels
        return labels.stack[min(frame, labels.frames - 1)]  # a time series has one for all

    def _fit_contrast(self) -> None:
        low, high = self._contrast()
        self.scan.contrast_limits_range = _roomier(low, high)
        self.scan.contrast_limits = self._limits.get(self._channel, (low, high))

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

    def _colour_labels(self) -> bool:
        """Outlines are as bright as their colours go, on a black halo."""
        colours, data = self.colours, self._label_data
        if data.outline:
            data.drawn = tuple(colours)
            data.halo = next((v for v in range(MOST_CLASSES, 0, -1) if v not in colours), 0)
            colours = {v: _brightest(c) for v, c in colours.items()} | {data.halo: "#000000"}
        return self._colour(self.labels, colours)

    def _colour(self, layer: Labels, colours: Mapping[int, str]) -> bool:
        """Whether the colours were new, in which case napari has redrawn the layer."""
        if is_new := self._colours.get(layer) != colours:
            self._colours[layer] = colours
            # napari takes a table of nothing but these for a wish for random colours.
            clear: Any = dict.fromkeys((0, None, *([] if colours else [1])), "transparent")
            layer.colormap = DirectLabelColormap(color_dict={**colours, **clear})
        return is_new


def _brightest(colour: str) -> str:
    rgb = np.array(to_rgb(colour)) + 1e-3
    return to_hex(rgb * 255 / rgb.max())


def _roomier(low: float, high: float) -> tuple[float, float]:
    return min(low, 0), high + (high - low) / 2
