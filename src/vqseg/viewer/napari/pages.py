"""The editor's parts that only set napari's state: what is shown, and the tool in hand."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLabel, QSpinBox, QVBoxLayout, QWidget
from superqt import QDoubleRangeSlider

from vqseg import presets
from vqseg.core.image import Image
from vqseg.viewer.napari.controls import button, choice, row
from vqseg.viewer.napari.layers import OVERLAYS, Layers
from vqseg.viewer.napari.navigation import Navigation
from vqseg.viewer.napari.tools import TOOLS, Tools
from vqseg.viewer.state import State

_KEYS = (
    "Wheel: zoom. Space and drag: move.\n"
    "← and →, or Ctrl and wheel: next slice or frame.\n"
    "1 to 9: class. S: overlay. C: channel. O: plane."
)


class Display(QWidget):
    """Channel, plane, overlay and contrast."""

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
        self.overlay = choice(OVERLAYS, "What lies over the scan (S)")
        self.overlay.setCurrentText(overlay)
        self.overlay.currentTextChanged.connect(layers.show_overlay)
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
        layers.show_overlay(overlay)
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
    def __init__(
        self,
        layers: Layers,
        tools: Tools,
        use_tool: Callable[[str], None],
        use_preset: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._strokes, self._tools = layers.strokes, tools
        self._buttons = {
            name: button(f"{tool.title} ({tool.key})", tool.hint, partial(use_tool, name))
            for name, tool in TOOLS.items()
        }
        for control in self._buttons.values():
            control.setCheckable(True)
        self.brush = QSpinBox(minimum=1, maximum=200)
        self.brush.setToolTip("The brush's width, in voxels")
        self.brush.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.brush.valueChanged.connect(partial(setattr, self._strokes, "brush_size"))
        self.preset = choice(presets.NAMES, "What learns from the strokes")
        self.preset.textActivated.connect(use_preset)
        self.hint = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        keys = QLabel(_KEYS)
        keys.setStyleSheet("color: #9aa0a8")
        click, box, lasso, paint, erase, ruler, move = self._buttons.values()
        layout = QVBoxLayout(self)
        layout.addLayout(row(click, box, lasso))
        layout.addLayout(row(paint, erase, self.brush))
        layout.addLayout(row(move, ruler, self.preset))
        layout.addWidget(self.hint)
        layout.addStretch()
        layout.addWidget(keys)

    def refresh(self, state: State, has_labels: bool) -> None:
        for name, control in self._buttons.items():
            control.setChecked(self._tools.tool == name)
            control.setEnabled(self._tools.is_offered(name))
        with QSignalBlocker(self.brush):
            self.brush.setValue(self._strokes.brush_size)
        self.preset.setCurrentText(state.preset)
        tool = TOOLS.get(self._tools.tool)
        how = f"\n{tool.hint}" if tool else ""
        self.hint.setText(_what_next(state, has_labels) + how)


def _what_next(state: State, has_labels: bool) -> str:
    if state.is_empty:
        return "Marked as having no object. Mark one to take that back."
    if state.abilities.takes_box and not has_labels:
        return "Mark the object, with any tool."
    missing = [name for value, name in state.names.items() if value not in state.prompted]
    if missing and not state.abilities.takes_box and (state.prompted or not has_labels):
        return f"Choose a class and paint a little of it. Not painted: {', '.join(missing)}."
    hint = "Correct what is wrong."
    if state.strokes.frames > 1 and state.abilities.takes_box:
        hint += " Frames on both sides follow."
    return hint
