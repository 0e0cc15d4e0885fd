"""A person at the real window: mouse and key events go in where the window system's would."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QPushButton

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
RIGHT = Qt.MouseButton.RightButton


class User:
    def __init__(self, panel, size=(860, 720)):
        self.panel, self.viewer, self.window = panel, panel.viewer, panel.window()
        self.canvas = self.viewer.window._qt_viewer.canvas.native
        self.window.resize(*size)
        self.focus()

    def focus(self):
        self.window.activateWindow()
        QTest.qWaitForWindowActive(self.window, 2000)
        self.canvas.setFocus()
        self.wait()
        self.viewer.reset_view()

    @property
    def editor(self):
        return self.panel.editor

    @property
    def session(self):
        return self.editor.session

    @property
    def message(self):
        return self.panel.message.text()

    def wait(self):
        """Until the workers are idle and the window shows what they made."""
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        while self.panel.is_waiting:
            QTest.qWait(5)
        if self.editor:
            self.editor.live.wait()
        QApplication.processEvents()

    def wait_for_the_worklist(self):
        """Until it has trained, proposed or exported."""
        while self.panel.cases.is_working or self.panel.cases.is_learning:
            self.wait()
            time.sleep(0.05)  # Qt's own waiting would keep other threads from running
        QTest.qWait(60)  # for the open proposal to be made anew
        self.wait()

    def where(self, voxel):
        """The point of the window at which a voxel of the visible slice is drawn."""
        camera, dims = self.viewer.scene.camera, self.viewer.dims
        world = np.multiply(voxel, self.editor.navigation.scale[-len(voxel) :])
        world = world[[axis - dims.ndim for axis in dims.displayed]]
        signs = [1 if str(way) in ("down", "right") else -1 for way in camera.orientation2d]
        down, across = (world - camera.center[-2:]) * camera.zoom * signs
        point = QPoint(
            round(across + self.canvas.width() / 2), round(down + self.canvas.height() / 2)
        )
        return self.canvas.mapTo(self.window, point)

    def press_and_move(self, *voxels):
        QTest.mousePress(self.window.windowHandle(), LEFT, PLAIN, self.where(voxels[0]))
        for voxel in voxels[1:]:
            QTest.mouseMove(self.window.windowHandle(), self.where(voxel))
            QTest.qWait(20)  # napari drops moves that follow each other more closely

    def release(self, voxel):
        QTest.mouseRelease(self.window.windowHandle(), LEFT, PLAIN, self.where(voxel))

    def drag(self, *voxels):
        """With one voxel, a click."""
        self.press_and_move(*voxels)
        self.release(voxels[-1])
        self.wait()

    def right_click(self, voxel):
        QTest.mouseClick(self.window.windowHandle(), RIGHT, PLAIN, self.where(voxel))
        self.wait()

    def key(self, key, modifiers=PLAIN):
        QTest.keyClick(self.window.windowHandle(), key, modifiers)
        self.wait()

    def click(self, widget, point=None):
        if isinstance(widget, str):
            buttons = self.window.findChildren(QPushButton)
            (widget,) = [b for b in buttons if b.text().split(" (")[0] == widget and b.isVisible()]
        point = widget.mapTo(self.window, point or widget.rect().center())
        QTest.mouseClick(self.window.windowHandle(), LEFT, PLAIN, point)
        self.wait()

    def open_tab(self, index):
        bar = self.editor.tabs.tabBar()
        self.click(bar, bar.tabRect(index).center())

    def sees(self, voxel):
        """The red, green and blue on the canvas at a voxel."""
        point = self.canvas.mapFrom(self.window, self.where(voxel))
        return self.canvas.grabFramebuffer().pixelColor(point).getRgb()[:3]
