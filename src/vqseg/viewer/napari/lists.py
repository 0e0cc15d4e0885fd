"""The list of classes with their sizes, and the tree of a codebook's prototypes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QItemSelectionModel, QPointF, QRectF, QSignalBlocker, QSize, Qt
from qtpy.QtGui import QBrush, QColor, QIcon, QKeyEvent, QPainter, QPixmap, QPolygonF
from qtpy.QtWidgets import QColorDialog, QHeaderView, QLabel, QMenu, QTreeWidgetItem

from vqseg.analysis.measure import Row, size_keys
from vqseg.analysis.report.page import heading
from vqseg.io.tables import readable
from vqseg.viewer.codebook import Branch, Codebook
from vqseg.viewer.napari.controls import RIGHT, List, swatch
from vqseg.viewer.session import Session
from vqseg.viewer.state import State

KEY, NAME = range(2)  # columns of the class list, before its measurements
CLASS, SHARE, PROFILE, PROTOTYPE = range(4)  # of the tree
_MOST_BARS = 8  # more values are a time course, and are drawn as a line
_SIZE = QSize(56, 16)
_TREE_WIDTH = 100  # pixels of indentation at the deepest leaf
_Select = QItemSelectionModel.SelectionFlag
_INK = "#8fb8de"


class ClassList(List):
    """Each class's key, colour, name and size. ``edit(method, *arguments)`` changes the session."""

    def __init__(self, session: Session, edit: Callable[..., Any]) -> None:
        super().__init__()
        self._session, self._edit = session, edit
        self._figures: list[str] = []
        self._show_headings()
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self.header().setStretchLastSection(False)
        self.setRootIsDecorated(False)
        self.setEditTriggers(List.EditTrigger.NoEditTriggers)
        self.setToolTip("Double-click a name or a colour to change it. Right-click for more.")
        self.itemDoubleClicked.connect(self._change)
        self.itemChanged.connect(self._rename)
        self._items: list[QTreeWidgetItem] = []
        self._listed: object = None

    @property
    def value(self) -> int:
        """The chosen class; 0 until there is one."""
        return _value_of(item) if (item := self.currentItem()) else 0

    def choose(self, value: int) -> None:
        for item in self._items:
            if _value_of(item) == value:
                self.setCurrentItem(item)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Pass every key on to the viewer, the arrows too."""
        event.ignore()

    def contextMenuEvent(self, event: Any) -> None:
        session, value, menu = self._session, self.value, QMenu(self)
        menu.addAction("Rename", self.start_renaming)
        if session.state.background not in (None, value):
            menu.addAction("Use as background", lambda: self._edit(session.set_background, value))
        if session.state.background != value:
            menu.addAction("Remove", lambda: self._edit(session.remove_class, value))
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.popup(event.globalPos())

    def start_renaming(self) -> None:
        self.edit(self.currentIndex().siblingAtColumn(NAME))

    def show_classes(self, rows: list[Row] | None) -> None:
        state = self._session.state
        with QSignalBlocker(self):
            listed = state.classes, state.background
            if self._listed != listed:
                self._listed = listed
                self._list_classes()
            self._show_headings()
            rows = [row for row in rows or [] if row["class"] != state.background]
            figures = {(row["class"], row["name"]): row for row in rows}
            for item, named in zip(self._items, state.names.items(), strict=True):
                for column, key in enumerate(self._figures, NAME + 1):
                    text = readable(figures.get(named, {}).get(key))
                    item.setText(column, text)

    def _show_headings(self) -> None:
        """Title the measurements, whose unit changes when the scan is calibrated."""
        grid = self._session.image.grid
        size, outline = size_keys(grid)
        figures = [size]
        if grid.squeezed().ndim == 2:
            figures += [outline, outline.replace("perimeter", "longest_diameter")]
        if self._figures != figures:
            self._figures = figures
            titles = [heading(key).replace("Longest diameter", "Length") for key in figures]
            self.setHeaderLabels(["Key", "Class", *(text.replace(" (", "\n(") for text in titles)])

    def _list_classes(self) -> None:
        state = self._session.state
        chosen, keys = self.value, state.classes.keys
        # Rows are kept, since this may run inside one's own signal.
        while len(self._items) > len(state.names):
            self.invisibleRootItem().removeChild(self._items.pop())
        while len(self._items) < len(state.names):
            self._items.append(QTreeWidgetItem(self))
        for item, (value, name) in zip(self._items, state.names.items(), strict=True):
            item.setData(KEY, Qt.ItemDataRole.UserRole, value)
            item.setText(KEY, str(keys.get(value, "")))
            item.setIcon(KEY, swatch(state.colours[value]))
            item.setText(NAME, name)
            font = item.font(NAME)
            font.setItalic(value == state.background)
            item.setFont(NAME, font)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            for column in range(NAME + 1, self.columnCount()):
                item.setTextAlignment(column, RIGHT)
        first = min(state.names, key=lambda value: (value == state.background, value))
        self.choose(chosen if chosen in state.names else first)
        rows = min(len(state.names), 8)
        self.setFixedHeight(self.header().sizeHint().height() + rows * self.sizeHintForRow(0) + 8)

    def _change(self, item: QTreeWidgetItem, column: int) -> None:
        if column != KEY:
            return self.start_renaming()
        colour = QColorDialog.getColor(QColor(self._session.state.colours[self.value]), self)
        if colour.isValid():
            self._edit(self._session.edit_class, self.value, None, colour.name())

    def _rename(self, item: QTreeWidgetItem) -> None:
        self._listed = None  # an empty name is put back
        self._edit(self._session.edit_class, _value_of(item), item.text(NAME))


def _value_of(item: QTreeWidgetItem) -> int:
    return item.data(KEY, Qt.ItemDataRole.UserRole)


class CodebookTree(List):
    """Similar prototypes as branches, each with its class, share of the voxels and profile."""

    def __init__(self) -> None:
        super().__init__()
        self.setHeaderLabels(["Class", "Share", "Profile", "Prototype"])
        self.setTreePosition(PROTOTYPE)  # last, as a deep tree is wide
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
        """The prototypes of the selected rows."""
        chosen = (branch for branch, item in self._rows.items() if item.isSelected())
        return tuple(sorted({prototype for branch in chosen for prototype in branch.prototypes}))

    def choose(self, prototype: int) -> None:
        """Select one prototype; or none, for 0."""
        if self._codebook and prototype:
            item = self._leaf(prototype)
            self.setCurrentItem(item, 0, _Select.ClearAndSelect | _Select.Rows)
            self.scrollToItem(item, List.ScrollHint.PositionAtCenter)
        else:
            self.clearSelection()

    def scrollTo(self, index: Any, hint: Any = List.ScrollHint.EnsureVisible) -> None:
        """Scroll, but never sideways, which would hide the classes."""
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
            self._build_rows(codebook)
        listed = state.assignment, state.names, state.colours
        if self._listed == listed:
            return
        self._listed = listed
        classes = codebook.classes(state.assignment).tolist()
        for branch, item in self._rows.items():
            values = {classes[prototype - 1] for prototype in branch.prototypes}
            value = values.pop() if state.assignment and len(values) == 1 else 0
            is_given = all(prototype in state.assignment for prototype in branch.prototypes)
            name, colour = state.names.get(value, ""), state.colours.get(value)
            cell = name, colour, is_given
            if self._cells.get(branch) != cell:
                self._cells[branch] = cell
                item.setText(CLASS, name if is_given or not name else f"({name})")
                item.setIcon(CLASS, swatch(colour) if colour else QIcon())
                item.setForeground(CLASS, QBrush() if is_given else QBrush(QColor("grey")))

    def _build_rows(self, codebook: Codebook) -> None:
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
            label = QLabel()
            label.setStyleSheet("background: transparent")
            label.setPixmap(_draw_profile((branch.profile - low) / span, is_line))
            if not is_line:
                pairs = zip(features, branch.profile.tolist(), strict=True)
                label.setToolTip(", ".join(f"{name} {readable(level)}" for name, level in pairs))
            self.setItemWidget(item, PROFILE, label)
            self._rows[branch] = item
            parents |= dict.fromkeys(branch.children, item)
        depth = max(len(codebook.branches(k)) for k in codebook.tree.prototypes)
        self.setIndentation(int(np.clip(_TREE_WIDTH / depth, 4, 14)))
        self.expandAll()
        for column in (SHARE, PROFILE, PROTOTYPE):
            self.resizeColumnToContents(column)


def _draw_profile(heights: np.ndarray, is_line: bool) -> QPixmap:
    """Draw values from 0 to 1 as bars or as a line."""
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
