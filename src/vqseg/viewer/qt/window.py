"""A napari window with the panel in it."""

import itertools
import os
import signal
import sys

import napari
from napari.qt import get_qapp
from qtpy.QtCore import Qt, QtMsgType, qInstallMessageHandler
from qtpy.QtWidgets import QDockWidget

from vqseg.viewer.project import EXTENSION
from vqseg.viewer.qt.choosing import proposal
from vqseg.viewer.qt.panel import Panel
from vqseg.viewer.session import Session


def open_window(session: Session | None) -> Panel:
    """napari's own docks start hidden, to leave room for the scan. Its Window menu has them."""
    viewer = napari.Viewer(title="vqseg")
    panel = Panel(viewer)
    dock = viewer.window.add_dock_widget(panel, name="vqseg", add_vertical_stretch=False)
    window = dock.parent()
    for other in window.findChildren(QDockWidget):
        other.setVisible(other is dock)
    window.resize(window.size().expandedTo(window.screen().availableSize() * 0.85))
    window.resizeDocks([dock], [panel.minimumWidth()], Qt.Orientation.Horizontal)
    get_qapp().processEvents()  # so that the scan is fitted to the canvas as it will be
    if session:
        panel.show_session(session)
    return panel


def run(session: Session | None, without_display: str) -> None:
    """Show the window until it is closed, or exit with a message if Qt cannot start."""

    def explain(kind: QtMsgType, context: object, text: str) -> None:
        if kind == QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            print(f"Error: {without_display}", file=sys.stderr, flush=True)
            os._exit(2)

    usual = qInstallMessageHandler(explain)
    get_qapp()
    qInstallMessageHandler(usual)
    panel = open_window(session)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: get_qapp().exit())
    try:
        napari.run()
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        _rescue(panel)


def _rescue(panel: Panel) -> None:
    """Ctrl+C in the terminal, or a shutdown, ends the window without a chance to ask."""
    if panel.editor and (session := panel.editor.session).unsaved:
        names = (proposal(session, f"-rescued-{n}{EXTENSION}") for n in itertools.count(1))
        session.save(next(name for name in names if not name.exists()))
        print(f"Your unsaved work is in {session.path}", file=sys.stderr)
    if panel.editor:
        panel.editor.live.close()
