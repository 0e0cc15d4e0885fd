"""The editor's parts that only set napari's state: what is shown, and the tool in hand."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLabel, QSpinBox, QVBoxLayout, QWidget
from superqt import QDoubleRangeSlider

from vqseg import presets
from vqseg.image import Image
from vqseg.viewer.qt.controls import button, choice, row
from vqseg.viewer.qt.layers import OVERLAYS, Layers
from vqseg.viewer.qt.navigation import Navigation
from vqseg.viewer.state import State

_TOOLS = {
    "paint": ("Brush", "Paint the chosen class (P)"),
    "erase": ("Erase", "Erase strokes (E)"),
    "pan_zoom": ("Move", "Drag the image (Z, or hold Space)"),
}
_KEYS = (
    "1 to 9: paint that class. E: erase. [ and ]: width.\n"
    "Wheel: zoom. Space and drag: move.\n"
    "Arrows, or Ctrl and wheel: next slice or frame.\n"
    "S: overlay. C: channel. O: plane. N: where next?"
)


class Display(QWidget):
    """Channel, plane, overlay and contrast."""

    def __init__(self, image: Image, layers: Layers, navigation: Navigation) -> None:
        super().__init__()
        self._scan, self._navigation, views = layers.scan, navigation, navigation.views
        names = image.channel_names or [f"channel {c + 1}" for c in range(image.channels)]
        self.channel = choice(names, "The channel in view (C)", layers.show_channel)
        self.plane = choice(
            [view.title.split(",")[0] for view in views],
            "The plane in view (O)",
            lambda index: navigation.show(views[index]),
        )
        self.overlay = choice(
            OVERLAYS, "What lies over the scan (S)", lambda i: layers.show_overlay(OVERLAYS[i])
        )
        self.contrast = QDoubleRangeSlider(Qt.Orientation.Horizontal)
        self.contrast.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.contrast.valueChanged.connect(self._set_contrast)
        self.channel.currentIndexChanged.connect(self.refresh)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(row(QLabel("Show"), self.channel, self.plane, self.overlay))
        layout.addLayout(row(QLabel("Contrast"), self.contrast))
        self.channel.setVisible(image.channels > 1 and not image.colour)
        self.plane.setVisible(len(views) > 1)
        layers.show_overlay(OVERLAYS[0])
        self.refresh()

    def refresh(self) -> None:
        with QSignalBlocker(self.plane), QSignalBlocker(self.contrast):
            self.contrast.setRange(*self._scan.contrast_limits_range)
            self.contrast.setValue(tuple(self._scan.contrast_limits))
            if view := self._navigation.view:
                self.plane.setCurrentIndex(self._navigation.views.index(view))

    def _set_contrast(self, limits: tuple[float, float]) -> None:
        if limits[0] < limits[1]:
            self._scan.contrast_limits = limits


class PaintPage(QWidget):
    def __init__(self, layers: Layers, use_preset: Callable[[str], None]) -> None:
        super().__init__()
        self._strokes = layers.strokes
        self._tools = {
            t: button(*text, partial(self._use, layers, t)) for t, text in _TOOLS.items()
        }
        for tool in self._tools.values():
            tool.setCheckable(True)
        self.brush = QSpinBox(minimum=1, maximum=200)
        self.brush.setToolTip("The brush's width, in voxels")
        self.brush.valueChanged.connect(partial(setattr, self._strokes, "brush_size"))
        self.preset = choice(presets.NAMES, "What learns from the strokes")
        self.preset.textActivated.connect(use_preset)
        self.hint = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        keys = QLabel(_KEYS, wordWrap=True)
        keys.setStyleSheet("color: #9aa0a8")
        layout = QVBoxLayout(self)
        layout.addLayout(row(*self._tools.values(), self.brush))
        layout.addLayout(row(QLabel("Preset"), self.preset))
        layout.addWidget(self.hint)
        layout.addStretch()
        layout.addWidget(keys)

    def refresh(self, state: State) -> None:
        self._check_tool()
        with QSignalBlocker(self.brush):
            self.brush.setValue(self._strokes.brush_size)
        self.preset.setCurrentText(state.preset)
        missing = [name for value, name in state.names.items() if value not in state.strokes.values]
        hint = "Paint over what is wrong. The labels follow each stroke."
        if missing:
            hint = f"Choose a class and paint a little of it. Not painted: {', '.join(missing)}."
        if state.strokes.frames > 1 and state.strokes.runs:
            hint += f" Frames with strokes: {', '.join(map(str, sorted(state.strokes.runs)))}."
        self.hint.setText(hint)

    def _use(self, layers: Layers, tool: str) -> None:
        layers.use_tool(tool)
        self._check_tool()

    def _check_tool(self) -> None:
        for tool, control in self._tools.items():
            control.setChecked(self._strokes.mode == tool)
