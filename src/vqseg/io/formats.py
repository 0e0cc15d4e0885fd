"""Which format a file is in, and what each format can hold.

Each format has a module with ``read(path) -> Image``. It may add ``read_labels(path) -> Labels``,
``write(item, path)`` and ``check(path, item, kind)``. It is imported when its format is met.
Formats that hold only labels are in the package ``annotations``.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.grid import AxisOrder

# What is to be written. Fractions, such as probabilities, need floating point and channels.
Kind = Literal["labels", "image", "fractions"]


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    extensions: tuple[str, ...]
    order: AxisOrder | None
    written: tuple[str, ...] = ()  # those of its extensions that vqseg writes
    extra: str | None = None  # that installs its library

    def load(self, path: Path) -> ModuleType:
        """Import the format's module, in order to read or write ``path``."""
        try:
            return import_module(f"vqseg.io.{self.module}")
        except ImportError as error:
            if self.extra is None:
                raise
            raise InputError(
                f"{path} holds {self.name}, which needs the extra '{self.extra}'. "
                f"Install it: pip install 'vqseg[{self.extra}]'"
            ) from error


_NIFTI = (".nii.gz", ".nii")
_PAIRS = (".hdr", ".img", ".hdr.gz", ".img.gz")
_VIDEO = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg")
NIFTI = Format("NIfTI, Analyze or MGH", "nifti", (*_NIFTI, *_PAIRS, ".mgh", ".mgz"), "xyz", _NIFTI)
DICOM = Format("DICOM", "dicom", (".dcm", ".dicom", ".ima"), "zyx", (".dcm",))
TIFF = Format("TIFF", "tiff", (".tif", ".tiff"), "zyx", (".tif", ".tiff"))
VIDEO = Format("video", "video", _VIDEO, "zyx", extra="video")
FORMATS = (
    NIFTI,
    Format("NRRD", "nrrd", (".nrrd", ".nhdr"), "xyz", (".seg.nrrd", ".nrrd")),
    TIFF,
    Format("PNG, JPEG or BMP", "bitmap", (".png", ".jpg", ".jpeg", ".bmp"), "zyx", (".png",)),
    Format("NumPy", "npy", (".npy",), None, (".npy",)),
    DICOM,
    Format("MetaImage", "metaimage", (".mha", ".mhd"), "zyx", extra="itk"),
    VIDEO,
)
ANNOTATIONS = (".json", ".xml", ".roi", ".zip")  # labels only: see the package ``annotations``
# Files whose voxels may be in other files, which their module's ``data_files(path)`` lists.
DETACHABLE = (*_PAIRS, ".nhdr", ".nrrd", ".mhd", ".mha", ".tif", ".tiff")


def has_extension(path: Path, *extensions: str) -> bool:
    return path.name.lower().endswith(extensions)


def strip_extension(name: str) -> str:
    """Remove an extension such as .png, .nii.gz or .seg.nrrd from a file's name."""
    return re.sub(r"(\.seg)?\.[a-z]\w*?(\.gz)?$", "", name, flags=re.IGNORECASE)


def split_series(path: PathLike) -> tuple[Path, str | None]:
    """Split a path into what is on disk and the choice that follows ``@``, if any.

    The choice is a series of a DICOM folder (``exam@7``), what a file's pages are
    (``a.tif@channels``), or an image of an annotation file (``coco.json@a.png``).
    """
    path, text = Path(path), os.fspath(path)
    if "@" not in text or path.exists():
        return path, None
    for mark in reversed(list(re.finditer("@", text))):
        stored, choice = Path(text[: mark.start()]), text[mark.end() :]
        if stored.is_file() or (stored.is_dir() and Path(choice).name == choice):
            return stored, choice
    return path, None


def looks_like_dicom(path: Path) -> bool:
    """Tell whether a file has DICOM's prefix or, like old exports, starts with a data element."""
    start = _read_start(path)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\10\0") and start[3:4] == b"\0")


def _read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def find_format(path: Path) -> Format | None:
    """Identify an existing file or folder by its extension or, for DICOM, by its content."""
    path = split_series(path)[0]
    if path.is_dir() or _read_start(path)[128:] == b"DICM":
        return DICOM
    for candidate in FORMATS:
        if has_extension(path, *candidate.extensions):
            return candidate
    return DICOM if looks_like_dicom(path) else None


def is_image_file(path: Path) -> bool:
    """Tell whether a file is a scan, and not a stray file or the voxel data of a header."""
    if not path.is_file():
        return False
    try:
        found = find_format(path)
    except OSError:
        return True  # reading it will say why it cannot be read
    return found is DICOM or (found is not None and not has_extension(path, ".img", ".img.gz"))


@contextmanager
def explain_errors(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        if str(split_series(path)[0]) in str(error):
            raise
        raise InputError(f"{path}: {error}") from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(
            f"{path} is cut off, damaged or not {kind} ({cause}). Copy or export it again."
        ) from error
