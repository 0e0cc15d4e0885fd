"""The cases of a study, from a table as people save it."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.io.datasets.columns import (
    LAYOUT,
    SIDES,
    assign_columns,
    exists,
    is_header,
    is_image_column,
)
from vqseg.io.tables import column_name, is_blank, path_in, rows_from_header, unescape_cell

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
# How many numbers a shape has in an image and in a volume, and what they are.
_SHAPES = {"box": ((4, 6), "top, left, bottom, right"), "click": ((2, 3), "row, column")}
# What would leave the folder, hide it, be refused by some file system or clash with the study's
# own files; and the escape character itself, so that two names never share a folder.
_UNSAFE = re.compile(r'[/\\:*?"<>|%\x00-\x1f]|^\.|[. ]$|\.(?=csv$|html$)', re.IGNORECASE)
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)  # on Windows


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
    spacing
        Millimetres between its voxels, in place of any other spacing.
    pixel_size
        The same, for a scan whose file gives none; else the two must agree.
    box, click, polygon
        Its prompts, as ``segment`` takes them: one of each kind, or several.
    """

    name: str
    images: tuple[Path, ...]
    mask: Path | None = None
    scribbles: Path | None = None
    labels: Path | None = None
    channel_names: tuple[str, ...] = ()
    blank_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    spacing: tuple[float, ...] | None = None
    pixel_size: tuple[float, ...] | None = None
    box: tuple[Any, ...] | None = None
    click: tuple[Any, ...] | None = None
    polygon: tuple[Any, ...] | None = None

    @property
    def prompts(self) -> dict[str, Any]:
        """The shapes that it has, as keywords of ``segment``."""
        shapes = {"click": self.click, "box": self.box, "polygon": self.polygon}
        return {kind: given for kind, given in shapes.items() if given}

    @property
    def contrasts(self) -> list[str] | None:
        """Its channels' MR contrasts, if their columns name them all."""
        is_named = all(re.fullmatch("(t1|t2|pd)w?|t1ce|flair", n) for n in self.channel_names)
        return list(self.channel_names) if self.channel_names and is_named else None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.images + tuple(filter(None, (self.mask, self.scribbles, self.labels)))

    def missing(self) -> str | None:
        """Say what it lacks, if anything."""
        problems = [f"its cell under '{column}' is empty" for column in self.blank_columns]
        problems += [f"{path} does not exist" for path in self.files if not exists(path)]
        return f"Missing file: {'; '.join(problems)}." if problems else None

    def input_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files if path.is_file())


def read_case_table(path: PathLike) -> list[Case]:
    """Read a table of cases. Its paths are relative to it; the cases' are absolute."""
    path = Path(path)
    (_, header), *lines = rows_from_header(path, is_header, LAYOUT)
    names = [column_name(cell) for cell in header]
    rows = {}
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        if [column_name(cell) for cell in cells] != names:
            rows[number] = cells + [""] * (len(header) - len(cells))
    used = assign_columns(path, names, [[r[i] for r in rows.values()] for i in range(len(names))])

    cases, first_rows = [], dict[str, int]()
    for number, cells in rows.items():
        row = {meaning: cells[place] for meaning, place in used.items()}
        if not any(row.values()):
            continue
        if not row["case"]:
            raise InputError(
                f"{path}, row {number} has no name under 'case'. Add one, or remove the row."
            )
        case = _parse_case(row, path.absolute().parent, f"{path}, row {number}")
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
    """Give the same key to names that some file system takes for one folder."""
    return unicodedata.normalize("NFC", name).casefold()


def folder_name(case: Case) -> str:
    """Escape, as %XX, each character of a case's name that a folder's name must not have."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", case.name) or "%"
    return f"%{ord(name[0]):02X}{name[1:]}" if os.name == "nt" and _DEVICE.match(name) else name


def _parse_case(row: dict[str, str], folder: Path, where: str) -> Case:
    cells = {name: cell for name, cell in row.items() if not is_blank(cell)}
    paths = {name: path_in(cell, folder) for name, cell in cells.items()}
    channels = list(filter(is_image_column, row))
    names = tuple(name.partition("_")[2] for name in channels)
    box = cells.get("box") or ",".join(cells[side] for side in SIDES if side in cells)
    return Case(
        name=unescape_cell(row["case"]),
        images=tuple(paths[name] for name in channels if name in paths),
        mask=paths.get("mask"),
        scribbles=paths.get("scribbles"),
        labels=paths.get("labels"),
        channel_names=names if all(names) else (),
        blank_columns=tuple(name for name in channels if name not in paths),
        spacing=_parse_spacing(cells.get("spacing"), where),
        pixel_size=_parse_spacing(cells.get("pixel_size"), where),
        box=_parse_shapes(box, "box", where),
        click=_parse_shapes(cells.get("click", ""), "click", where),
        polygon=_parse_polygons(cells.get("polygon", ""), where),
    )


def _parse_spacing(cell: str | None, where: str) -> tuple[float, ...] | None:
    """Read millimetres from cells such as 0.3, "0,3", "0.3,0.25", 0.3x0.25 or 0.3\\0.25."""
    if cell is None:
        return None
    text = unicodedata.normalize("NFKC", cell).lower().replace("mm", "").strip("'[]() ")
    if re.fullmatch(r"[1-9]\d*,0*[1-9]\d*", text):
        raise InputError(
            f"{where} has the spacing {cell!r}, which may be one number or two. Write "
            f"{text.replace(',', '.')} or {text.replace(',', 'x')}."
        )
    parts = re.split(r"\s*(?:[x×;\\]|,\s)\s*|\s+", text)
    if len(parts) == 1 and ("." in text or text.count(",") > 1):
        parts = text.split(",")
    parts = [part.replace(",", ".") for part in parts]
    if len(parts) > 3 or not all(re.fullmatch(_NUMBER, part) and float(part) for part in parts):
        raise InputError(
            f"{where} has the spacing {cell!r}; expected millimetres above 0, such as 0.3, or "
            "0.3x0.25 by axis."
        )
    return tuple(map(float, parts))


def _parse_shapes(cell: str, column: str, where: str) -> tuple[Any, ...] | None:
    """Read one click or box, such as "80,130", or several: "80,130; 9,9" or "(80, 130), (9, 9)"."""
    counts, expected = _SHAPES[column]
    shapes = _split_numbers(cell)
    if all(len(shape) == 1 for shape in shapes):  # semicolons between the numbers of one
        shapes = [[shape[0] for shape in shapes]] if shapes else []
    is_whole = all(re.fullmatch(r"-?\d{1,9}(\.0*)?", part) for shape in shapes for part in shape)
    if not is_whole or any(len(shape) not in counts for shape in shapes):
        raise InputError(
            f"{where} has the {column} {cell!r}; expected whole numbers of pixels: {expected}, "
            f"with ';' before another {column}. If the column holds something else, rename it to "
            f"'note_{column}'."
        )
    found = tuple(tuple(int(float(part)) for part in shape) for shape in shapes)
    return found[0] if len(found) == 1 else found or None


def _parse_polygons(cell: str, where: str) -> tuple[Any, ...] | None:
    """Read a polygon's vertices, with ";" or brackets between them; or "row,column,row,..."."""
    groups = _split_numbers(cell)
    if all(len(group) > 3 for group in groups):
        polygons = [[group[i : i + 2] for i in range(0, len(group), 2)] for group in groups]
    else:
        polygons = [groups]
    is_number = all(re.fullmatch(f"-?{_NUMBER}", part) for group in groups for part in group)
    if not is_number or any(len(p) < 3 or {*map(len, p)} not in ({2}, {3}) for p in polygons):
        raise InputError(
            f"{where} has the polygon {cell!r}; expected three vertices or more, as in "
            "'10,10; 10,50; 40,30'. If the column holds something else, rename it to "
            "'note_polygon'."
        )
    return tuple(tuple(tuple(map(float, vertex)) for vertex in p) for p in polygons) or None


def _split_numbers(cell: str) -> list[list[str]]:
    groups = (re.findall(r"[^\s,']+", group) for group in re.split(r"[;|()\[\]\n]", cell))
    return [group for group in groups if group]
