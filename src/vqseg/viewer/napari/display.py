"""The controls that choose what the canvas shows."""

from collections.abc import Collection

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget
from superqt import QDoubleRangeSlider

from vqseg import presets
from vqseg.core.image import Image
from vqseg.core.outputs import OUTPUTS
from vqseg.viewer.napari.controls import as_title, choice, row
from vqseg.viewer.napari.layers import OVERLAYS, Layers
from vqseg.viewer.napari.navigation import Navigation

_DRAWN_KINDS = ("mask", "labels", "probability", "measurement")


class Display(QWidget):
    """The choice of channel, plane, preset, overlay and contrast."""

    def __init__(self, image: Image, layers: Layers, navigation: Navigation, overlay: str) -> None:
        super().__init__()
        self._scan, self._navigation, views = layers.scan, navigation, navigation.views
        names = image.channel_names or [f"channel {c + 1}" for c in range(image.channels)]
        self.channel = choice(names, "The channel in view (C)", layers.show_channel)
        self.plane = choice(
            [view.title.split(",")[0] for view in views],
            "The plane in view (O)",
            lambda index: navigation.show(views[index]),
        )
        self.overlay = choice(map(as_title, OVERLAYS), "What lies over the scan (S)")
        self.overlay.setCurrentIndex(OVERLAYS.index(overlay))
        self.overlay.currentIndexChanged.connect(lambda: layers.show_overlay(self.overlay_name))
        self.preset = choice(presets.NAMES, "What learns from the strokes")
        self.contrast = QDoubleRangeSlider(Qt.Orientation.Horizontal)
        self.contrast.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.contrast.valueChanged.connect(self._set_contrast)
        self.channel.currentIndexChanged.connect(self.refresh)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addLayout(row(self.channel, self.plane))
        layout.addLayout(row(self.preset, self.overlay))
        layout.addLayout(row(QLabel("Contrast"), self.contrast))
        self.channel.setVisible(image.channels > 1 and not image.colour)
        self.plane.setVisible(len(views) > 1)
        layers.show_overlay(overlay)
        self.refresh()

    @property
    def overlay_name(self) -> str:
        return self.overlay.currentText().lower().replace(" ", "_")

    def offer_maps(self, names: Collection[str]) -> None:
        """List, after the labels' own overlays, the result's maps that can be drawn on the scan."""
        outputs = [output for output in OUTPUTS.values() if output.name in names]
        drawn = [as_title(o.name) for o in outputs if o.kind in _DRAWN_KINDS and not o.space]
        listed = [self.overlay.itemText(i) for i in range(len(OVERLAYS), self.overlay.count())]
        for title in set(listed) - set(drawn):
            self.overlay.removeItem(self.overlay.findText(title))
        self.overlay.addItems([title for title in drawn if title not in listed])

    def refresh(self) -> None:
        with QSignalBlocker(self.plane), QSignalBlocker(self.contrast):
            self.contrast.setRange(*self._scan.contrast_limits_range)
            self.contrast.setValue(tuple(self._scan.contrast_limits))
            if view := self._navigation.view:
                self.plane.setCurrentIndex(self._navigation.views.index(view))

    def _set_contrast(self, limits: tuple[float, float]) -> None:
        if limits[0] < limits[1]:
            self._scan.contrast_limits = limits
