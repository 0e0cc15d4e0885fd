"""Ask the user what to open, and where to write."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image as ImageLayer
from qtpy.QtWidgets import QFileDialog

from vqseg.errors import InputError
from vqseg.image import Image
from vqseg.io.formats import find_format, split_series
from vqseg.io.inputs import as_image
from vqseg.viewer.opening import open_session
from vqseg.viewer.session import Session

if TYPE_CHECKING:
    from vqseg.viewer.qt.panel import Panel

Opener = Callable[[], Session]


def scan_or_project(panel: "Panel") -> Opener | None:
    title = "Open a project, a scan, or a file for each channel"
    names = QFileDialog.getOpenFileNames(panel, title, _folder(panel))[0]
    return partial(open_session, [Path(name) for name in names]) if names else None


def dicom_folder(panel: "Panel") -> Opener | None:
    name = QFileDialog.getExistingDirectory(panel, "Open a DICOM series", _folder(panel))
    return partial(Session, Path(name)) if name else None


def selected_layers(panel: "Panel") -> Opener:
    """Image layers as channels. Their files are read anew, since napari keeps no geometry."""
    listed, own = panel.viewer.layers, panel.editor.layers.all if panel.editor else ()
    layers = [x for x in listed if x in listed.selection and isinstance(x, ImageLayer)]
    if not (layers := [layer for layer in layers if layer not in own]):
        raise InputError("No image layer of yours is selected. Select one for each channel.")
    paths = list(dict.fromkeys(Path(layer.source.path or "\0") for layer in layers))
    if all(layer.source.path for layer in layers) and all(map(find_format, paths)):
        return partial(Session, paths)
    first = layers[0]
    arrays = [np.asarray(layer.data[0] if layer.multiscale else layer.data) for layer in layers]
    if first.rgb or len(arrays) > 1:
        image = as_image(arrays[0][..., :3] if first.rgb else arrays)
    else:
        image = Image.from_array(arrays[0], frame_axis=0 if first.ndim == 4 else None)
    spacing = np.abs(first.scale[-image.grid.ndim :])
    return partial(Session, image, spacing=None if (spacing == 1).all() else spacing.tolist())


def labels_file(panel: "Panel", what: str) -> Path | None:
    name = QFileDialog.getOpenFileName(panel, f"Open the {what}", _folder(panel))[0]
    return Path(name) if name else None


def output(panel: "Panel", session: Session, what: str, extension: str) -> Path | None:
    """Qt asks before a file is replaced."""
    path = proposal(session, f"-{what}" * (what != "project") + extension)
    dialog = QFileDialog(panel, f"Save the {what}", str(path.parent))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(extension[1:])
    dialog.selectFile(path.name)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def proposal(session: Session, ending: str) -> Path:
    """A file beside the project or the scan, and named after it."""
    origin = _origin(session)
    return origin.with_name(Path(origin.name.removesuffix(".gz")).stem + ending)


def _origin(session: Session) -> Path:
    return session.path or split_series(next(iter(session.sources["image"].paths), "scan"))[0]


def _folder(panel: "Panel") -> str:
    return str(_origin(panel.editor.session).parent) if panel.editor else ""
