"""napari's layers for one session, and the arrays through which they read it frame by frame."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import cv2
import napari
import numpy as np
from napari.components.overlays import BrushCircleOverlay
from napari.layers import Image, Labels, Layer, Points, Vectors
from napari.utils import Colormap, DirectLabelColormap
from numpy.typing import DTypeLike

from vqseg.core import image as core
from vqseg.core.image import lowest_unused
from vqseg.core.outputs import OUTPUTS
from vqseg.io.display import colour_of, to_hex, to_rgb
from vqseg.viewer.live import UNCERTAINTY, Snapshot
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.session import Session
from vqseg.viewer.stacks import Strokes

OVERLAYS = ("filled", "outlines", UNCERTAINTY, "nothing")  # and then the result's maps
L = TypeVar("L", bound=Layer)
_CLEAR_TO_RED = Colormap([(1, 0, 0.2, 0), (1, 0, 0.2, 1)], name="clear to red")


class FrameArray:
    """An array-like with frames on its first axis; that axis is absent if there is one frame."""

    def __init__(
        self,
        frames: int,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        frame_at: Callable[[int], np.ndarray],
    ) -> None:
        self._frames, self._frame_at = frames, frame_at
        self.dtype: np.dtype = np.dtype(dtype)
        self.shape = (frames, *shape) if frames > 1 else shape
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        """Return a copy, since napari paints into what it is given."""
        frames, within = self._split(key)
        if isinstance(frames, range):
            return np.array([self._frame_at(frame)[within] for frame in frames], self.dtype)
        return np.array(self._frame_at(frames)[within], self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(FrameArray.__getitem__(self, slice(None)), dtype)

    def _split(self, key: Any) -> tuple[int | range, tuple[Any, ...]]:
        key = key if isinstance(key, tuple) else (key,)
        return (0, key) if self._frames == 1 else (range(self._frames)[key[0]], key[1:])


class LabelArray(FrameArray):
    """Labels whose slices show only a rim of the ``drawn`` classes, if ``outline`` is a width.

    Around the rim lies one of the value ``halo``, so that it shows on bright and on dark speckle.
    napari's own contours take as long as segmenting an ultrasound image.
    """

    outline, halo = 0, 0
    drawn: Collection[int] = ()

    def __getitem__(self, key: Any) -> np.ndarray:
        labels, width = super().__getitem__(key), self.outline
        if not width or (plane := labels.squeeze()).ndim != 2:
            return labels
        table = np.zeros(256**self.dtype.itemsize, self.dtype)
        table[list(self.drawn)] = list(self.drawn)
        plane = cv2.LUT(np.ascontiguousarray(plane), table) if len(table) == 256 else table[plane]
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width + 1,) * 2)
        is_near_edge = cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, disc) != 0
        outlined = np.where(plane, plane, self.dtype.type(self.halo)) * is_near_edge
        return outlined.reshape(labels.shape)


class StrokeArray(FrameArray):
    """The session's strokes, for napari's tools to draw on. ``commit`` hands the changes over."""

    def __init__(self, session: Session) -> None:
        strokes = session.state.strokes
        super().__init__(strokes.frames, strokes.shape, np.uint8, self._decode)
        self._session = session
        self._drafts: dict[int, np.ndarray] = {}
        self._decoded: tuple[Strokes, int, np.ndarray] | None = None

    def __setitem__(self, key: Any, values: Any) -> None:
        frames, within = self._split(key)
        if not isinstance(frames, range):
            frames, values = range(frames, frames + 1), [values]
        elif np.isscalar(values):
            values = [values] * len(frames)
        for frame, own in zip(frames, values, strict=True):
            if frame not in self._drafts:
                self._drafts[frame] = self._decode(frame).astype(self.dtype, copy=False)
            self._drafts[frame][within] = own

    def commit(self) -> None:
        while self._drafts:
            frame, array = self._drafts.popitem()
            self._session.set_strokes(array, frame)
            self._decoded = self._session.state.strokes, frame, array

    def _decode(self, frame: int) -> np.ndarray:
        if frame in self._drafts:
            return self._drafts[frame]
        strokes = self._session.state.strokes
        if self._decoded is None or self._decoded[:2] != (strokes, frame):
            self._decoded = strokes, frame, strokes[frame]
        return self._decoded[2]


class Layers:
    """The scan, its labels and the prompts. An update copies no volume.

    Adding and removing layers takes napari most of a second, so those of the ``earlier`` scan are
    taken over where they fit.
    """

    def __init__(
        self,
        viewer: napari.Viewer,
        session: Session,
        navigation: Navigation,
        snapshot: Snapshot,
        earlier: "Layers | None",
    ) -> None:
        self._viewer, self._session, self._snapshot = viewer, session, snapshot
        self._navigation = navigation
        image = self._image = session.image
        shape, self._channel = image.grid.shape, 0
        self._frame_at = lru_cache(maxsize=1)(image.stack.__getitem__)
        self._limits: dict[int, Any] = {}
        self._overlay = OVERLAYS[0]
        self._drawn = session.state.strokes
        self._line_colours: list[str] = []
        self._texts: list[str] = []
        self._blank = np.broadcast_to(np.uint8(0), shape)
        axes = len(navigation.scale)
        self._kind: object = axes, image.colour, navigation.units
        if earlier and earlier._kind != self._kind:
            earlier.remove()
            earlier = None
        self._colours: dict[Labels, Mapping[int, str]] = earlier._colours if earlier else {}
        # By the names that we gave them; the user may rename layers.
        self._by_name: dict[str, Any] = earlier._by_name if earlier else {}

        def data(dtype: Any, frame_at: Any, *colours: int) -> FrameArray:
            return FrameArray(image.frames, (*shape, *colours), dtype, frame_at)

        def layer(kind: type[L], name: str, data: Any, **options: Any) -> L:
            if name not in self._by_name:
                place = {"scale": navigation.scale, "units": navigation.units}
                self._by_name[name] = kind(data, name=name, **place, **options)
                return self._by_name[name]
            reused = self._by_name[name]
            reused.data = data
            if tuple(reused.scale) != navigation.scale:
                reused.scale = navigation.scale
            return reused

        rgb_axis = (3,) if image.colour else ()
        intensities = data(image.stack[0].dtype, self._intensities, *rgb_axis)
        self._label_data = LabelArray(image.frames, shape, np.uint8, self._labels_at)
        self.draft = StrokeArray(session)
        heat = data(np.float32, self._heat_at)
        winners = data(np.uint8, self._winners_at)
        self.scan = layer(Image, "scan", intensities, rgb=image.colour, contrast_limits=(0, 1))
        self.labels = layer(Labels, "labels", self._label_data)
        self.uncertainty = layer(
            Image, "uncertainty", heat, colormap=_CLEAR_TO_RED, contrast_limits=(0, 1),
            visible=False,
        )  # fmt: skip
        self.chosen = layer(Labels, "chosen prototypes", winners, opacity=0.7, visible=False)
        self.marker = layer(Points, "next stroke", np.empty((0, axes)), visible=False)
        self.guides = layer(
            Vectors, "guides", np.empty((0, 2, axes)), opacity=1, vector_style="line", visible=False
        )
        self.handles = layer(Points, "handles", np.empty((0, axes)), visible=False)
        self.strokes = layer(Labels, "strokes", self.draft)
        below = (self.scan, self.labels, self.uncertainty, self.chosen, self.marker, self.guides)
        self.all: tuple[Layer, ...] = (*below, self.handles, self.strokes)
        self.strokes.brush_size = max(3, round(max(shape) / 90))
        self.guides.edge_width = max(shape) / 300
        self._fit_contrast()
        for drawn in (self.labels, self.chosen, self.marker, self.guides, self.handles):
            drawn.editable = False
        for hidden in (self.chosen, self.marker):
            self._set_visible(hidden, False)
        for overlay in viewer.canvas.overlays.values():
            # Its box is a stray dot, and drawing that after layers are removed can crash Mesa.
            if isinstance(overlay, BrushCircleOverlay):
                overlay.box = False
        self._list_layers()

    def use_mode(self, mode: str | None, with_guides: bool) -> None:
        """Set one of napari's modes; None hides the prompts. Deleted layers come back."""
        self._set_visible(self.strokes, bool(mode))
        self._set_visible(self.guides, bool(mode and (with_guides or self._line_colours)))
        self._set_visible(self.handles, bool(mode and self._texts))
        self._list_layers()
        self.strokes.mode = mode or "pan_zoom"

    def draw_lines(self, lines: Sequence[tuple[np.ndarray, str]], frame: int) -> None:
        """Draw lines through voxels of a frame, each in its colour."""
        vectors, colours = [np.empty((0, 2, self.guides.ndim))], []
        for voxels, colour in lines:
            points = self._add_frame(voxels, frame)
            steps = np.diff(points, axis=0)
            vectors.append(np.stack([points[:-1], steps], 1)[steps.any(axis=1)])
            colours += [colour] * len(vectors[-1])
        data = np.concatenate(vectors)
        if colours != self._line_colours or not np.array_equal(data, self.guides.data):
            self.guides.data, self._line_colours = data, colours
            self.guides.edge_color = colours or "white"
        if colours:
            self._set_visible(self.guides, self.strokes.visible)

    def draw_points(
        self, points: Sequence[tuple[np.ndarray, str]], colour: str, frame: int
    ) -> None:
        """Write each text at its voxel, or draw a handle there if it has none."""
        voxels = np.reshape([voxel for voxel, _ in points], (-1, self._image.grid.ndim))
        data, texts = self._add_frame(voxels, frame), [text for _, text in points]
        if texts != self._texts or not np.array_equal(data, self.handles.data):
            layer, self._texts = self.handles, texts
            layer.data = data
            if texts:
                layer.size = np.where(texts, 0, max(self._image.grid.shape) / 60)
                layer.face_color, layer.border_color = "white", "black"
                layer.text = {"string": texts, "color": colour, "anchor": "center"}
        if texts:
            self._set_visible(self.handles, self.strokes.visible)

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

    def show(self, snapshot: Snapshot) -> None:
        """Redraw what has changed in ``snapshot`` or in the session."""
        old, self._snapshot, state = self._snapshot, snapshot, self._session.state
        is_new = snapshot.labels.stack is not old.labels.stack or snapshot.map is not old.map
        if not self._colour_labels() and is_new:
            self.labels.refresh(extent=False, thumbnail=False)
        if snapshot.registered is not old.registered:
            self.scan.refresh(extent=False)
        is_dense = state.strokes.coverage(self._navigation.frame) > 0.5  # as finished labels are
        opacity = 0.15 if is_dense else 0.9
        if self.strokes.opacity != opacity:
            self.strokes.opacity = opacity
        hidden = state.background if is_dense else None
        colours = {value: colour for value, colour in state.colours.items() if value != hidden}
        is_redrawn = self._colour(self.strokes, colours)
        if not is_redrawn and state.strokes is not self._drawn:
            self.strokes.refresh(extent=False, thumbnail=False)
        self._drawn = state.strokes
        if snapshot.uncertainty is not old.uncertainty or snapshot.map is not old.map:
            self.uncertainty.refresh(extent=False, thumbnail=False)

    @property
    def colours(self) -> dict[int, str]:
        """The colours of the labels or the map in view. The background has none."""
        if self._overlay in OVERLAYS:
            return dict(self._snapshot.labels.colours)
        if not isinstance(labels := self._snapshot.map, core.Labels):
            return {}
        return {v: OUTPUTS[self._overlay].colour or colour_of(v) for v in labels.names or [1]}

    def show_overlay(self, overlay: str) -> None:
        self._overlay = overlay
        is_outlined, width = overlay == "outlines", round(max(self._image.grid.shape) / 280)
        self.labels.opacity = 1 if is_outlined else 0.35
        self._label_data.outline = max(width, 1) if is_outlined else 0
        if not self._colour_labels():
            self.labels.refresh(extent=False, thumbnail=False)
        self._update_visibility()

    def show_channel(self, channel: int) -> None:
        """Show a channel, with the contrast that it last had."""
        self._limits[self._channel], self._channel = self.scan.contrast_limits, channel
        self._fit_contrast()
        self.scan.refresh(extent=False)

    def highlight(self, prototypes: Collection[int]) -> None:
        if prototypes:
            self._colour(self.chosen, dict.fromkeys(prototypes, "#ff00ff"))
        self._set_visible(self.chosen, bool(prototypes))
        self._update_visibility()

    def mark(self, place: np.ndarray | None) -> None:
        """Draw a ring around a place in napari's world, or around none."""
        if place is not None:
            self.marker.data = [place / self.marker.scale]
            self.marker.size = max(self._image.grid.shape) / 22
            self.marker.face_color, self.marker.border_color = "transparent", "white"
            self.marker.border_width = 0.08
        self._set_visible(self.marker, place is not None)

    def _add_frame(self, voxels: np.ndarray, frame: int) -> np.ndarray:
        return np.insert(voxels, 0, frame, axis=1) if self._image.frames > 1 else voxels

    def _update_visibility(self) -> None:
        """Show the layer that the overlay needs; or the chosen prototypes alone."""
        overlay = None if self.chosen.visible else self._overlay
        output = OUTPUTS.get(overlay or "")
        is_labels = output.is_labels if output else overlay in ("filled", "outlines")
        self._set_visible(self.labels, is_labels)
        self._set_visible(self.uncertainty, not is_labels and overlay not in (None, "nothing"))

    def _set_visible(self, layer: Layer, is_visible: bool) -> None:
        if layer.visible != is_visible:  # even an idle setting redraws, and resets the tool
            layer.visible = is_visible
            self._list_layers()

    def _list_layers(self) -> None:
        """Add the visible layers to napari's list. That is slow, so the others wait."""
        listed = self._viewer.layers
        for place, layer in enumerate(self.all):
            if (layer.visible or layer is self.strokes) and layer not in listed:
                above = (listed.index(other) for other in self.all[place:] if other in listed)
                listed.insert(next(above, len(listed)), layer)
        listed.selection.active = self.strokes

    def _intensities(self, frame: int) -> np.ndarray:
        registered, shape = self._snapshot.registered, self._image.grid.shape
        channels = self._frame_at(frame) if registered is None else registered[frame]
        channels = channels.reshape(-1, *shape)
        return np.moveaxis(channels, 0, -1) if self._image.colour else channels[self._channel]

    def _labels_at(self, frame: int) -> np.ndarray:
        labels = self._snapshot.labels if self._overlay in OVERLAYS else self._snapshot.map
        if not isinstance(labels, core.Labels):
            return self._blank
        return labels.stack[min(frame, labels.frames - 1)]  # a time series has one for all

    def _winners_at(self, frame: int) -> np.ndarray:
        """Return each voxel's prototype, which is the same in every frame."""
        codebook = self._snapshot.codebook
        return codebook.winners if codebook else self._blank

    def _heat_at(self, frame: int) -> np.ndarray:
        """Return the uncertainty, or a map of real numbers scaled to at most 1."""
        image, uncertainty = self._snapshot.map, self._snapshot.uncertainty
        if self._overlay not in OVERLAYS and isinstance(image, core.Image):
            values = image.stack[min(frame, image.frames - 1)][0]
            return values / max(np.nanmax(values), 1)
        return self._blank if uncertainty is None else uncertainty

    def _fit_contrast(self) -> None:
        low, high = self._estimate_contrast()
        self.scan.contrast_limits_range = min(low, 0), high + (high - low) / 2
        self.scan.contrast_limits = self._limits.get(self._channel, (low, high))

    def _estimate_contrast(self) -> tuple[float, float]:
        """Span from black to the 99.7th percentile, in a frame that is unlikely to be blank."""
        intensities = self._intensities(self._image.frames // 2)
        if intensities.dtype == np.uint8 and intensities.max() > 127:
            return 0, 255
        stride = (intensities.size // 100_000 + 1) | 1  # odd, so as not to keep to a few columns
        values = intensities.ravel("K")[::stride]
        values = values[np.isfinite(values) & (values != 0)]
        low, high = np.quantile(values, [0.005, 0.997]).tolist() if values.size else (0, 1)
        low = 0 if 0 < low < 0.7 * high else low
        return low, high if high > low else low + 1

    def _colour_labels(self) -> bool:
        """Colour the labels. Outlines get their colours at full brightness, on a black halo."""
        colours, data = self.colours, self._label_data
        if data.outline:
            data.drawn = tuple(colours)
            data.halo = lowest_unused(colours)
            colours = {v: brighten(c) for v, c in colours.items()} | {data.halo: "#000000"}
        return self._colour(self.labels, colours)

    def _colour(self, layer: Labels, colours: Mapping[int, str]) -> bool:
        """Set a layer's colours. Return whether they were new, so that napari has redrawn it."""
        dtype = np.min_scalar_type(max([*colours, *self._session.state.names]))
        if dtype > layer.data.dtype:
            data: Any = layer.data  # napari colours bytes much faster, so layers start as bytes
            data.dtype = dtype
            layer.data = data
        if is_new := self._colours.get(layer) != colours:
            self._colours[layer] = colours
            # napari would take a table with only 0 and None as asking for random colours.
            clear: Any = dict.fromkeys((0, None, *([] if colours else [1])), "transparent")
            layer.colormap = DirectLabelColormap(color_dict={**colours, **clear})
        return is_new


def brighten(colour: str) -> str:
    rgb = np.array(to_rgb(colour)) + 1e-3
    return to_hex(rgb * 255 / rgb.max())
