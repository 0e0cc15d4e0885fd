"""General widgets: buttons, messages, lists, and a plot of curves over a loop's frames."""

import html
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import (
    QColor,
    QIcon,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPixmap,
    QPolygonF,
)
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QMenu, QPushButton, QTreeWidget, QWidget

from vqseg.io.tables import readable

RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
Level = Literal["note", "alarm", "error"]
_STYLES = {
    "note": "",
    "alarm": "color: black; background: #f0c05a; padding: 3px",
    "error": "color: white; background: #a33; padding: 3px",
}
_MOST_LINES = 8  # of a message; its tooltip has the rest
_MARGIN = 6  # pixels around a plot
_INK, _LOST = QColor("#c8ccd2"), QColor(220, 60, 60, 110)


def button(text: str, tip: str, action: Callable[[], Any] | None = None) -> QPushButton:
    """Make a button that never takes the keyboard, so that keys go on working on the image."""
    widget = QPushButton(text)
    widget.setToolTip(tip)
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if action:
        widget.clicked.connect(lambda: action())
    return widget


def menu_button(
    text: str, list_actions: Callable[[], Mapping[str, Callable[[], Any]]]
) -> QPushButton:
    """Make a button whose menu lists the actions that apply at the moment that it opens."""
    widget = button(text, "")
    widget.setMenu(menu := QMenu(widget))

    def fill() -> None:
        menu.clear()
        for name, action in list_actions().items():
            menu.addAction(name).triggered.connect(lambda _=False, action=action: action())

    menu.aboutToShow.connect(fill)
    return widget


def choice(items: Iterable[str], tip: str, action: Callable[[int], Any] | None = None) -> QComboBox:
    widget = QComboBox()
    widget.addItems(list(items))
    widget.setToolTip(tip)
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if action:
        widget.currentIndexChanged.connect(action)
    return widget


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def as_title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def swatch(colour: str) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)  # which would otherwise be tinted
    return icon


class Message(QLabel):
    """Plain text that can be copied, with room for some ``lines``, or more if it needs them."""

    def __init__(self, lines: int) -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._least_height = lines * self.fontMetrics().lineSpacing()
        self.setMinimumSize(1, self._least_height)

    def show_message(self, text: str, level: Level = "note") -> None:
        self.setText(text)
        if (style := _STYLES[level]) != self.styleSheet():  # setting it always repaints
            self.setStyleSheet(style)
        # A dock does not make room for wrapped text by itself.
        self.setMinimumHeight(self._least_height)
        most = _MOST_LINES * self.fontMetrics().lineSpacing()
        needed = self.heightForWidth(max(self.width(), 300))
        self.setMinimumHeight(max(min(needed, most), self._least_height))
        self.setToolTip(f"<p>{html.escape(text)}</p>" if needed > most else "")


class List(QTreeWidget):
    """A list that passes letters and digits on to the viewer, where Qt would search for them."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.text():
            event.ignore()
        else:
            super().keyPressEvent(event)


class CurvePlot(QWidget):
    """A curve for each class. Key frames have a tick and lost ones are red. A click goes to one."""

    def __init__(self, frames: int, go_to: Callable[[int], None]) -> None:
        super().__init__()
        self._frames, self._go_to = frames, go_to
        self.curves: list[tuple[str, np.ndarray]] = []
        self._keys: Collection[int] = ()
        self._frame, self._title = 0, ""
        self.setFixedHeight(76)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip("Click to go to a frame. Ticks: key frames. Red: object lost.")

    def show_curves(
        self,
        values: Mapping[int, np.ndarray],
        colours: Mapping[int, str],
        title: str,
        keys: Collection[int],
        frame: int,
    ) -> None:
        """Plot the classes that have ``colours``."""
        self.curves = [(colours[value], values[value]) for value in values if value in colours]
        self._title, self._keys, self._frame = title, keys, frame
        self.update()

    def x_of(self, frame: float) -> float:
        return _MARGIN + (frame + 0.5) / self._frames * (self.width() - 2 * _MARGIN)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        fraction = (event.position().x() - _MARGIN) / (self.width() - 2 * _MARGIN)
        self._go_to(int(np.clip(fraction * self._frames, 0, self._frames - 1)))

    mouseMoveEvent = mousePressEvent

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(self.rect(), QColor("#16181d"))
        top, bottom = self.fontMetrics().height() + _MARGIN, self.height() - 2 * _MARGIN
        title, step = self._title, self.x_of(1) - self.x_of(0)
        if self.curves:
            values = np.array([curve for _, curve in self.curves])
            low, high = float(np.nanmin(values)), float(np.nanmax(values))
            title += f": {readable(low)} to {readable(high)}"
            span = max(high - low, 0.2 * high)  # so that a steady size looks steady
            heights = (top + bottom) / 2 - (values - (low + high) / 2) / span * (bottom - top)
            for frame in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
                painter.fillRect(QRectF(self.x_of(frame - 0.5), top, step, bottom - top), _LOST)
            for (colour, _), line in zip(self.curves, heights, strict=True):
                painter.setPen(QPen(QColor(colour).lighter(140), 2))
                for run in np.ma.clump_unmasked(np.ma.masked_invalid(line)):
                    frames = [run.start, *range(run.start, run.stop)]
                    painter.drawPolyline(
                        QPolygonF([QPointF(self.x_of(f), line[f]) for f in frames])
                    )
        painter.setPen(_INK)
        painter.drawText(QRectF(_MARGIN, 0, self.width(), top), title)
        painter.drawLine(QPointF(x := self.x_of(self._frame), top), QPointF(x, bottom))
        for frame in self._keys:
            painter.fillRect(QRectF(self.x_of(frame) - 2, bottom + 3, 4, _MARGIN), _INK)
