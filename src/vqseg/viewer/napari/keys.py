"""The keyboard. Keys are bound to the session's layers, so they leave with them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QComboBox

from vqseg.viewer.napari.case_list import CaseList
from vqseg.viewer.napari.editor import Editor
from vqseg.viewer.napari.tools import TOOLS


def bind(editor: Editor, save: Callable[[], Any], cases: CaseList | None) -> None:
    session, strokes = editor.session, editor.layers.strokes
    actions: dict[str, Callable[[], Any]] = {
        **{str(key): partial(editor.press_key, key) for key in range(10)},
        **{tool.key: partial(editor.use_tool, name) for name, tool in TOOLS.items()},
        "C": partial(_next, editor.display.channel),
        "O": partial(_next, editor.display.plane),
        "S": partial(_next, editor.display.overlay),
        "N": editor.suggest,
        "W": editor.tree.widen,
        "Shift-W": editor.tree.narrow,
        "X": partial(editor.edit, session.mark_empty),
        "Escape": editor.tree.clearSelection,
        "Control-S": partial(QTimer.singleShot, 0, save),  # its dialog waits for the key to end
        "Control-Z": partial(editor.edit, session.undo),
        "Control-Shift-Z": partial(editor.edit, session.redo),
    }
    if cases:
        actions |= dict.fromkeys(("Down", "PageDown"), partial(cases.step, 1))
        actions |= dict.fromkeys(("Up", "PageUp"), partial(cases.step, -1))
        actions |= {"Enter": cases.accept, "X": cases.mark_empty, "T": cases.train}
    for layer in editor.layers.all:
        for key, action in actions.items():
            layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
    for key in "-=":  # napari's would step to values that are no class
        strokes.bind_key(key, ..., overwrite=True)


def _next(box: QComboBox) -> None:
    if not box.isHidden():
        box.setCurrentIndex((box.currentIndex() + 1) % box.count())
