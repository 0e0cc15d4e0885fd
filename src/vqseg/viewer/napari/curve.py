"""A loop's area curve. A click on it goes to that frame."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from vqseg.io.tables import readable

_MARGIN = 6
_INK, _LOST = QColor("#c8ccd2"), QColor(220, 60, 60, 110)


class AreaCurve(QWidget):
    """One line for each class. Frames with prompts have a tick, and lost ones are red."""

    def __init__(self, frames: int, go_to: Callable[[int], None]) -> None:
        super().__init__()
        self._frames, self._go_to = frames, go_to
        self.curves: list[tuple[str, np.ndarray]] = []
        self._keys: Collection[int] = ()
        self._frame, self._title = 0, ""
        self.setFixedHeight(96)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip("Click to go to a frame. Ticks: frames with strokes. Red: object lost.")

    def show_areas(
        self,
        areas: Mapping[int, np.ndarray],
        colours: Mapping[int, str],
        title: str,
        keys: Collection[int],
        frame: int,
    ) -> None:
        """Only the classes with ``colours`` are drawn."""
        self.curves = [(colours[value], areas[value]) for value in areas if value in colours]
        self._title, self._keys, self._frame = title, keys, frame
        self.update()

    def x_of(self, frame: float) -> float:
        return _MARGIN + (frame + 0.5) / self._frames * (self.width() - 2 * _MARGIN)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        share = (event.position().x() - _MARGIN) / (self.width() - 2 * _MARGIN)
        self._go_to(int(np.clip(share * self._frames, 0, self._frames - 1)))

    mouseMoveEvent = mousePressEvent

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(self.rect(), QColor("#16181d"))
        top, bottom = self.fontMetrics().height() + _MARGIN, self.height() - 2 * _MARGIN
        title, step = self._title, self.x_of(1) - self.x_of(0)
        if self.curves:
            areas = np.array([curve for _, curve in self.curves])
            low, high = float(np.nanmin(areas)), float(np.nanmax(areas))
            title += f": {readable(low)} to {readable(high)}"
            span = max(high - low, 0.2 * high)  # so that a steady area looks steady
            heights = (top + bottom) / 2 - (areas - (low + high) / 2) / span * (bottom - top)
            for frame in np.flatnonzero(np.isnan(areas).any(axis=0)).tolist():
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
