"""The keyboard. Keys are bound to the session's layers, so they leave with them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QComboBox

from vqseg.viewer.qt.editor import Editor


def bind(editor: Editor, save: Callable[[], Any]) -> None:
    session = editor.session
    actions: dict[str, Callable[[], Any]] = {
        **{str(value): partial(editor.press_class, value) for value in range(10)},
        "C": partial(_next, editor.display.channel),
        "O": partial(_next, editor.display.plane),
        "S": partial(_next, editor.display.overlay),
        "N": editor.suggest,
        "W": editor.tree.widen,
        "Escape": editor.tree.clearSelection,
        "Control-S": partial(QTimer.singleShot, 0, save),  # its dialog waits for the key to end
        "Control-Z": partial(editor.edit, session.undo),
        "Control-Shift-Z": partial(editor.edit, session.redo),
    }
    for layer in editor.layers.all:
        for key, action in actions.items():
            layer.bind_key(key, lambda _, action=action: action(), overwrite=True)


def _next(box: QComboBox) -> None:
    if not box.isHidden():
        box.setCurrentIndex((box.currentIndex() + 1) % box.count())
