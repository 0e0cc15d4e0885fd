"""A napari window with the panel in it."""

import gc
import os
import signal
import sys

import napari
from napari.qt import get_qapp
from qtpy.QtCore import Qt, QtMsgType, qInstallMessageHandler
from qtpy.QtWidgets import QDockWidget

from vqseg.viewer.napari.panel import Panel
from vqseg.viewer.opening import RecoveryCopy, Work


def open_window(work: Work | None) -> Panel:
    """Open napari with the panel. Its own docks start hidden; its Window menu has them."""
    viewer = napari.Viewer(title="vqseg", show_welcome_screen=False)
    panel = Panel(viewer)
    dock = viewer.window.add_dock_widget(panel, name="vqseg", add_vertical_stretch=False)
    window = dock.parent()
    for other in window.findChildren(QDockWidget):
        other.setVisible(other is dock)
    window.resize(window.size().expandedTo(window.screen().availableSize() * 0.85))
    window.resizeDocks([dock], [panel.minimumWidth()], Qt.Orientation.Horizontal)
    get_qapp().processEvents()  # so that the scan is fitted to the canvas as it will be
    if work:
        panel.show_work(work)
    return panel


def run(work: Work | None, without_display: str) -> None:
    """Show the window until it is closed, or exit with a message if Qt cannot start."""

    def explain(kind: QtMsgType, context: object, text: str) -> None:
        if kind == QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            print(f"Error: {without_display}", file=sys.stderr, flush=True)
            os._exit(2)

    usual = qInstallMessageHandler(explain)
    get_qapp()
    qInstallMessageHandler(usual)
    gc.freeze()  # napari collects garbage for each layer it drops, and would search every module
    panel = open_window(work)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: get_qapp().exit())
    try:
        napari.run()
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        _keep_unsaved_work(panel)


def _keep_unsaved_work(panel: Panel) -> None:
    """Keep the recovery copy, since Ctrl+C or a shutdown leaves no chance to ask."""
    panel.autosave()
    if copy := panel.recovery.path:
        print(f"Your unsaved work is in {copy}", file=sys.stderr)
    panel.recovery = RecoveryCopy()  # so that the copy stays
    if panel.editor:
        panel.close_work()
