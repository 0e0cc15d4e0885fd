"""Label ten pictures of a folder, train, check three proposals, and die in the middle of work.

Usage: first_sitting.py FOLDER SEEN.npz. What the window showed goes to the second file.
"""

import os
import sys

import napari
import numpy as np
import psutil
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication
from study import RADIUS, centre
from user import User

from vqseg.cli.app import main
from vqseg.presets.outline.trained import fine_tuning
from vqseg.viewer.napari.panel import Panel

ENTER = Qt.Key.Key_Return


def mark(user, tool):
    place = np.array(centre(user.panel.cases.worklist.current))
    gestures = {
        "k": [(0, 0)],
        "b": [(-RADIUS, -RADIUS), (RADIUS, RADIUS)],
        "l": [(-27, -18), (-27, 22), (8, 30), (30, 0), (8, -30)],
        "p": [(0, -9), (0, 9)],
    }
    user.drag(*(place + gestures[tool]))


def work(user, seen):
    worklist = user.panel.cases.worklist

    def accept():
        seen[worklist.current] = np.array(user.editor.layers.labels.data)
        user.key(ENTER)

    for tools in ("bbbb", "kk", "ll", "pp"):
        user.key(tools[0])  # it stays in hand for the next picture
        for tool in tools:
            mark(user, tool)
            accept()
    user.key("t")
    user.key("x")  # the window answers while it trains
    user.wait_for_the_worklist()
    assert "Trained on 10" in user.panel.cases.message.text(), user.panel.cases.message.text()
    assert worklist.current == worklist.names[11] and user.session.state.is_blank
    accept()
    row, column = centre(worklist.current)
    user.drag((row, column), (row, column + RADIUS + 5))
    accept()
    user.key("1")
    user.drag((5, 5), (5, 40))
    seen["strokes"] = user.session.scribbles.array


def sit():
    (panel,) = [widget for widget in QApplication.allWidgets() if isinstance(widget, Panel)]
    watch, seen = QTimer(interval=50), {}
    watch.timeout.connect(lambda: QApplication.activeModalWidget() and fail("A dialog opened."))
    watch.start()
    work(User(panel, (1100, 720)), seen)
    np.savez(sys.argv[2], **seen)
    psutil.Process().kill()


def fail(reason):
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


fine_tuning._STEPS, fine_tuning._COPIES = {1: 50}, 40
napari.run = sit
main(["label", sys.argv[1]])
