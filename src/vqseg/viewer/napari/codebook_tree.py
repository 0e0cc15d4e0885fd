"""The codebook as a tree of similar prototypes: each row's profile, share and class."""

from typing import Any

import numpy as np
from qtpy.QtCore import QItemSelectionModel, QPointF, QRectF, QSize, Qt
from qtpy.QtGui import QBrush, QColor, QIcon, QPainter, QPixmap, QPolygonF
from qtpy.QtWidgets import QLabel, QTreeWidgetItem

from vqseg.io.tables import readable
from vqseg.viewer.codebook import Branch, Codebook
from vqseg.viewer.napari.controls import RIGHT, List, swatch
from vqseg.viewer.state import State

CLASS, SHARE, PROFILE, NAME = range(4)
_MOST_BARS = 8  # more values are a course in time, and are drawn as a line
_SIZE = QSize(56, 16)
_TREE_WIDTH = 100  # pixels of indentation at the deepest leaf
_Select = QItemSelectionModel.SelectionFlag
_INK = "#8fb8de"


class CodebookTree(List):
    def __init__(self) -> None:
        super().__init__()
        self.setHeaderLabels(["Class", "Share", "Profile", "Prototype"])
        self.setTreePosition(NAME)  # last, as a deep tree is wide
        self.setColumnWidth(CLASS, 108)
        self.setUniformRowHeights(True)
        self.setSelectionMode(List.SelectionMode.ExtendedSelection)
        self._codebook: Codebook | None = None
        self._widened: list[tuple[int, ...]] = []  # the choice before and after each step
        self._rows: dict[Branch, QTreeWidgetItem] = {}
        self._cells: dict[Branch, object] = {}  # what each row's class cell shows
        self._listed: object = None

    @property
    def prototypes(self) -> tuple[int, ...]:
        """Those of the chosen rows."""
        chosen = (branch for branch, item in self._rows.items() if item.isSelected())
        return tuple(sorted({prototype for branch in chosen for prototype in branch.prototypes}))

    def choose(self, prototype: int) -> None:
        """0 chooses none."""
        if self._codebook and prototype:
            item = self._leaf(prototype)
            self.setCurrentItem(item, 0, _Select.ClearAndSelect | _Select.Rows)
            self.scrollToItem(item, List.ScrollHint.PositionAtCenter)
        else:
            self.clearSelection()

    def scrollTo(self, index: Any, hint: Any = List.ScrollHint.EnsureVisible) -> None:
        """Never sideways, which would hide the classes."""
        super().scrollTo(index.siblingAtColumn(CLASS), hint)

    def widen(self) -> None:
        """Add the prototype that is most like what was first chosen."""
        if not (self._codebook and (chosen := self.prototypes)):
            return
        self._widened = self._widened if self._widened[-1:] == [chosen] else [chosen]
        if others := [k for k in self._codebook.similar(self._widened[0]) if k not in chosen]:
            self._leaf(others[0]).setSelected(True)
            self._widened.append(self.prototypes)

    def narrow(self) -> None:
        """Take back a step of ``widen``."""
        if len(self._widened) > 1 and self._widened[-1] == self.prototypes:
            (added,) = set(self._widened.pop()) - set(self._widened[-1])
            self._leaf(added).setSelected(False)

    def _leaf(self, prototype: int) -> QTreeWidgetItem:
        return next(
            item for branch, item in self._rows.items() if branch.prototypes == (prototype,)
        )

    def show_codebook(self, codebook: Codebook, state: State) -> None:
        if codebook is not self._codebook:
            self._codebook = codebook
            self._grow(codebook)
        if self._listed == (listed := (state.assignment, state.names, state.colours)):
            return
        self._listed = listed
        classes = codebook.classes(state.assignment).tolist()
        for branch, item in self._rows.items():
            values = {classes[prototype - 1] for prototype in branch.prototypes}
            value = values.pop() if state.assignment and len(values) == 1 else 0
            is_given = all(prototype in state.assignment for prototype in branch.prototypes)
            name, colour = state.names.get(value, ""), state.colours.get(value)
            if self._cells.get(branch) != (cell := (name, colour, is_given)):
                self._cells[branch] = cell
                item.setText(CLASS, name if is_given or not name else f"({name})")
                item.setIcon(CLASS, swatch(colour) if colour else QIcon())
                item.setForeground(CLASS, QBrush() if is_given else QBrush(QColor("grey")))

    def _grow(self, codebook: Codebook) -> None:
        profiles, features = codebook.model.prototypes, codebook.features
        is_line = len(features) > _MOST_BARS
        axis = None if is_line else 0  # channels have units of their own
        low = np.minimum(profiles.min(axis=axis), 0)
        span = np.maximum(profiles.max(axis=axis) - low, 1e-30)
        if not is_line and not features[0].startswith(("channel", "frame")):
            self.headerItem().setText(PROFILE, " ".join(features))
        parents = dict.fromkeys(codebook.tree.children, self.invisibleRootItem())
        for branch in list(codebook.tree)[1:]:
            count, first = len(branch.prototypes), branch.prototypes[0]
            name = f"×{count}" if branch.children else str(first)
            item = QTreeWidgetItem(parents[branch], ["", f"{branch.share:.1%}", "", name])
            item.setTextAlignment(SHARE, RIGHT)
            picture = QLabel()
            picture.setStyleSheet("background: transparent")
            picture.setPixmap(_drawn((branch.profile - low) / span, is_line))
            if not is_line:
                pairs = zip(features, branch.profile.tolist(), strict=True)
                picture.setToolTip(", ".join(f"{name} {readable(level)}" for name, level in pairs))
            self.setItemWidget(item, PROFILE, picture)
            self._rows[branch] = item
            parents |= dict.fromkeys(branch.children, item)
        depth = max(len(codebook.branches(k)) for k in codebook.tree.prototypes)
        self.setIndentation(int(np.clip(_TREE_WIDTH / depth, 4, 14)))
        self.expandAll()
        for column in (SHARE, PROFILE, NAME):
            self.resizeColumnToContents(column)


def _drawn(heights: np.ndarray, is_line: bool) -> QPixmap:
    """Values from 0 to 1."""
    pixmap = QPixmap(_SIZE)
    pixmap.fill(Qt.GlobalColor.transparent)
    painter = QPainter(pixmap)
    step, bottom = _SIZE.width() / len(heights), _SIZE.height() - 1
    tops = (bottom - heights * (bottom - 1)).tolist()
    if is_line:
        painter.setPen(QColor(_INK))
        painter.drawPolyline(QPolygonF([QPointF(k * step, top) for k, top in enumerate(tops)]))
    else:
        for k, top in enumerate(tops):
            painter.fillRect(QRectF(k * step, top, step - 3, bottom - top + 1), QColor(_INK))
    painter.end()
    return pixmap
