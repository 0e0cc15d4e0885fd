"""A case's folder in a study's output, and the record that says what its result was made from.

The record is written last, so a case without one is not done.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vqseg.atomic import replacing
from vqseg.io.cases import Case
from vqseg.io.formats import has_extension, split_series

TABLE, PAGE = "measurements.csv", "index.html"
RECORD, THUMBNAIL, LABELS = "result.json", "thumbnail.jpg", "labels"

# What would leave the folder, hide it, be refused by some file system or clash with the study's
# own files; and the escape character itself, so that two names never share a folder.
_UNSAFE = re.compile(r'[/\\:*?"<>|%\x00-\x1f]|^\.|[. ]$|\.(?=csv$|html$)', re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    """A finished case.

    Attributes
    ----------
    settings, inputs, labels
        Digests of the settings with the model, of the inputs' bytes, and of the label file's.
    stamp
        A digest of those files' sizes and times. While it holds, nobody need read them.
    """

    settings: str
    inputs: str
    labels: str
    stamp: str
    label_file: str
    rows: list[dict[str, Any]]
    notes: list[str]

    @classmethod
    def load(cls, folder: Path) -> "Record | None":
        """The folder's record, if it has one and the files that go with it."""
        try:
            record = cls(**json.loads((folder / RECORD).read_bytes()))
            is_whole = (folder / record.label_file).is_file() and (folder / THUMBNAIL).is_file()
        except (OSError, TypeError, ValueError):
            return None
        return record if is_whole else None

    def save(self, folder: Path) -> None:
        with replacing(folder / RECORD) as temporary:
            temporary.write_text(json.dumps(asdict(self)), encoding="utf-8")


def folder_name(case: Case) -> str:
    """The case's name, with %XX for each character that a folder's name must not have."""
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", case.name) or "%"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def input_stamp(case: Case) -> str:
    """Changes whenever an input is touched, or another is named."""
    files = [list(map(_stamp, _parts(path))) for path in case.files]
    return digest(repr(case), files)


def input_digest(case: Case) -> str:
    """Changes with the inputs' contents and roles, but not when they are moved or copied."""
    contents = [
        (split_series(path)[1], list(map(file_digest, _parts(path)))) for path in case.files
    ]
    roles = [path is not None for path in (case.mask, case.scribbles, case.labels)]
    return digest(contents, roles, case.channel_names)


def whole_stamp(inputs: str, label_path: Path) -> str:
    return digest(inputs, _stamp(label_path))


def remove_partial_files(folder: Path) -> None:
    """Clear away what a killed run was writing."""
    for path in folder.glob(".partial-*"):
        path.unlink(missing_ok=True)


def set_aside(folder: Path, record: Record, prefix: str) -> None:
    """Keep a result's labels, under a name that nobody takes for the current result."""
    (folder / RECORD).unlink()
    (folder / record.label_file).replace(folder / f"{prefix}-{record.label_file}")
    (folder / THUMBNAIL).unlink()


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _parts(given: Path) -> Iterable[Path]:
    """The files that reading ``given`` may open."""
    path = split_series(given)[0]
    if path.is_dir():
        return sorted(part for part in path.rglob("*") if part.is_file())
    if has_extension(path, ".hdr", ".img", ".hdr.gz", ".img.gz", ".nhdr", ".mhd"):
        stem = Path(path.name.removesuffix(".gz")).stem + "."
        return sorted(p for p in path.parent.iterdir() if p.name.startswith(stem) and p.is_file())
    return [path]
