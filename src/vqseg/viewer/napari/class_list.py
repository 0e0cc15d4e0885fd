"""The classes: their keys, colours and names, and how large each is now."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor, QKeyEvent
from qtpy.QtWidgets import QColorDialog, QHeaderView, QTreeWidgetItem

from vqseg.analysis.measure import Row, size_keys
from vqseg.analysis.report.page import heading
from vqseg.io.tables import readable
from vqseg.viewer.napari.controls import RIGHT, List, swatch
from vqseg.viewer.session import Session
from vqseg.viewer.state import REST, class_keys

KEY, NAME = 0, 1


class ClassList(List):
    """``edit(method, *arguments)`` changes the session."""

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
        self.setToolTip("Double-click a name or a colour to change it")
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
        """Arrows too are the viewer's."""
        event.ignore()

    def start_renaming(self) -> None:
        self.edit(self.currentIndex().siblingAtColumn(NAME))

    def show_classes(self, rows: list[Row] | None) -> None:
        state = self._session.state
        with QSignalBlocker(self):
            if self._listed != (listed := (state.names, state.colours)):
                self._listed = listed
                self._list_anew()
            self._show_headings()
            hidden = REST if state.abilities.finds_objects else None
            figures = {(r["class"], r["name"]): r for r in rows or [] if r["name"] != hidden}
            for item, named in zip(self._items, state.names.items(), strict=True):
                for column, key in enumerate(self._figures, NAME + 1):
                    text = readable(figures.get(named, {}).get(key))
                    item.setText(column, text)

    def _show_headings(self) -> None:
        """Their unit changes when the scan is calibrated."""
        grid = self._session.image.grid
        size, outline = size_keys(grid)
        figures = [size, outline, outline.replace("perimeter", "longest_diameter")]
        if self._figures != (figures := figures[: 3 if grid.squeezed().ndim == 2 else 1]):
            self._figures = figures
            titles = [heading(key).replace("Longest diameter", "Length") for key in figures]
            self.setHeaderLabels(["Key", "Class", *(text.replace(" (", "\n(") for text in titles)])

    def _list_anew(self) -> None:
        state = self._session.state
        chosen, keys = self.value, class_keys(state.names)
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
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            for column in range(NAME + 1, self.columnCount()):
                item.setTextAlignment(column, RIGHT)
        first = min(state.names, key=lambda value: (state.names[value] == REST, value))
        self.choose(chosen if chosen in state.names else first)
        rows = min(max(len(state.names), 3), 8)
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
