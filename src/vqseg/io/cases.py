"""The cases of a study, from a table as people save it."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vqseg.atomic import PathLike
from vqseg.errors import InputError
from vqseg.io.formats import split_series
from vqseg.io.tables import Line, column_name, rows_from_header, unprotected

# Header word -> the field of Case that it fills.
ROLES = {
    "mask": "mask", "masks": "mask", "scribbles": "scribbles", "scribble": "scribbles",
    "labels": "labels", "label": "labels",
}  # fmt: skip
LAYOUT = (
    "the columns 'case' and 'image' (or 'image_t1', 'image_t2', ...), and optionally 'mask', "
    "'scribbles' and 'labels'"
)


@dataclass(frozen=True)
class Case:
    """One scan and the files that go with it.

    Attributes
    ----------
    images
        One for each channel.
    labels
        The true labels, to learn from or to score against.
    blank_columns
        The image columns that its row leaves empty.
    notes
        What the user should know about how its files were understood.
    """

    name: str
    images: tuple[Path, ...]
    mask: Path | None = None
    scribbles: Path | None = None
    labels: Path | None = None
    channel_names: tuple[str, ...] = ()
    blank_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return self.images + tuple(filter(None, (self.mask, self.scribbles, self.labels)))

    def missing(self) -> str | None:
        """What it lacks, if anything."""
        problems = [f"its cell under '{column}' is empty" for column in self.blank_columns]
        problems += [f"{path} does not exist" for path in self.files if not _exists(path)]
        return f"Missing file: {'; '.join(problems)}." if problems else None

    def input_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files if path.is_file())


def read_case_table(path: PathLike) -> list[Case]:
    """Read a table of cases. Its paths are relative to it; the cases' are absolute."""
    path = Path(path)
    (_, header), *rows = rows_from_header(path, _is_header, LAYOUT)
    names = [column_name(cell) for cell in header]
    folder = path.absolute().parent
    columns = _used_columns(names, rows, folder)
    used = [ROLES.get(names[index], names[index]) for index in columns]
    if twice := [name for name in used if used.count(name) > 1]:
        raise InputError(f"{path} has the column '{twice[0]}' twice. Rename or remove one.")

    cases, first_rows = [], dict[str, int]()
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        row = {name: _cell(cells, index) for name, index in zip(used, columns, strict=True)}
        if not any(row.values()) or [column_name(cell) for cell in cells] == names:
            continue
        if not row["case"]:
            raise InputError(f"{path}, row {number} has files but no name under 'case'. Add one.")
        case = _case(row, folder)
        if (first := first_rows.setdefault(name_key(case.name), number)) != number:
            raise InputError(
                f"{path}, rows {first} and {number} are both the case {case.name!r}. "
                "Give each case its own name; letter case does not tell names apart."
            )
        cases.append(case)
    if not cases:
        raise InputError(f"{path} has a header but no cases. Add a row for each scan.")
    return cases


def name_key(name: str) -> str:
    """Equal for names that some file system takes for one folder."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_header(names: list[str]) -> bool:
    return "case" in names and any(map(_is_image_column, names))


def _is_image_column(name: str) -> bool:
    return re.fullmatch(r"images?(_.+|\d+)?", name) is not None


def _used_columns(names: list[str], rows: list[Line], folder: Path) -> list[int]:
    """Where the known columns are. One such as 'image_quality' names no files: it is extra."""
    images = [index for index, name in enumerate(names) if _is_image_column(name)]
    with_files = [i for i in images if _names_files((_cell(c, i) for _, c in rows), folder)]
    others = [index for index, name in enumerate(names) if name == "case" or name in ROLES]
    return others + (with_files or images)


def _names_files(cells: Iterable[str], folder: Path) -> bool:
    looks_like_path = re.compile(r"\w\.[a-z]\w{1,5}$|[a-z]\w+[/\\]\w", re.IGNORECASE).search
    return any(cell and (looks_like_path(cell) or _exists(folder / cell)) for cell in cells)


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _case(row: dict[str, str], folder: Path) -> Case:
    paths = {name: _path(cell, folder) for name, cell in row.items() if cell and name != "case"}
    channels = [name for name in row if _is_image_column(name)]
    names = tuple(name.partition("_")[2] for name in channels)
    return Case(
        name=unprotected(row["case"]),
        images=tuple(paths[name] for name in channels if name in paths),
        mask=paths.get("mask"),
        scribbles=paths.get("scribbles"),
        labels=paths.get("labels"),
        channel_names=names if all(names) else (),
        blank_columns=tuple(name for name in channels if name not in paths),
    )


def _path(cell: str, folder: Path) -> Path:
    # A table made on Windows has backslashes.
    return folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111


def _exists(path: Path) -> bool:
    try:
        return split_series(path)[0].exists()
    except OSError:  # a name that is too long, or a folder that may not be entered
        return False
