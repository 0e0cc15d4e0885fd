"""Ask the user what to open, and where to write."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari.layers import Image as ImageLayer
from qtpy.QtWidgets import QFileDialog

from vqseg.core.errors import InputError
from vqseg.viewer.napari.selection import session_of
from vqseg.viewer.opening import Work, open_work
from vqseg.viewer.rescue import named_after, origin
from vqseg.viewer.session import Session

if TYPE_CHECKING:
    from vqseg.viewer.napari.panel import Panel

Opener = Callable[[], Work]


def files(panel: "Panel") -> Opener | None:
    title = "Open a scan, a file for each channel, a project or a table of cases"
    names = QFileDialog.getOpenFileNames(panel, title, _folder(panel))[0]
    return partial(open_work, [Path(name) for name in names]) if names else None


def folder(panel: "Panel") -> Opener | None:
    title = "Open a folder of scans, or a DICOM series"
    name = QFileDialog.getExistingDirectory(panel, title, _folder(panel))
    return partial(open_work, [Path(name)]) if name else None


def selected_layers(panel: "Panel") -> Callable[[], Session]:
    listed, own = panel.viewer.layers, panel.editor.layers.all if panel.editor else ()
    layers = [x for x in listed if x in listed.selection and isinstance(x, ImageLayer)]
    if not (layers := [layer for layer in layers if layer not in own]):
        raise InputError("No image layer of yours is selected. Select one for each channel.")
    return partial(session_of, layers)


def one_file(panel: "Panel", what: str) -> Path | None:
    name = QFileDialog.getOpenFileName(panel, f"Open the {what}", _folder(panel))[0]
    return Path(name) if name else None


def output(panel: "Panel", session: Session, what: str, extension: str) -> Path | None:
    """Qt asks before a file is replaced."""
    path = named_after(session, f"-{what}" * (what != "project") + extension)
    dialog = QFileDialog(panel, f"Save the {what}", str(path.parent))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(extension[1:])
    dialog.selectFile(path.name)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def _folder(panel: "Panel") -> str:
    return str(origin(panel.editor.session).parent) if panel.editor else ""
