"""Small pieces that the panel's parts share."""

from collections.abc import Callable, Iterable
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QKeyEvent, QPixmap
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QPushButton, QTreeWidget, QWidget

RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_ERROR_STYLE = "color: white; background: #a33; padding: 3px"


def button(text: str, tip: str, action: Callable[[], Any] | None = None) -> QPushButton:
    """It never takes the keyboard, so keys go on working on the image."""
    made = QPushButton(text)
    made.setToolTip(tip)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if action:
        made.clicked.connect(lambda: action())
    return made


def choice(items: Iterable[str], tip: str, action: Callable[[int], Any] | None = None) -> QComboBox:
    made = QComboBox()
    made.addItems(list(items))
    made.setToolTip(tip)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if action:
        made.currentIndexChanged.connect(action)
    return made


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def swatch(colour: str) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)  # which would otherwise be tinted
    return icon


class Message(QLabel):
    """Plain text that can be copied, with room for some ``lines``."""

    def __init__(self, lines: int) -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setMinimumSize(1, lines * self.fontMetrics().lineSpacing())

    def say(self, text: str, is_error: bool = False) -> None:
        self.setText(text)
        if (style := _ERROR_STYLE * is_error) != self.styleSheet():  # it always repaints
            self.setStyleSheet(style)


class List(QTreeWidget):
    """Passes letters and digits on to the viewer's keys, where Qt would search for them."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.text():
            event.ignore()
        else:
            super().keyPressEvent(event)
