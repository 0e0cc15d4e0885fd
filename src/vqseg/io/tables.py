"""Tables: read as people save them, and written as CSV or as aligned text."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError

Row = Mapping[str, Any]
Line = tuple[int, list[str]]  # a row's number as a spreadsheet shows it, and its cells

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# What a spreadsheet would run, or turn into a number, a date or a truth value that reads otherwise.
_CONVERTED = re.compile(
    rf"[=+\-@\t\r].*|(?![1-9]\d{{0,10}}$|0$)[(.$]?\d[\d\s.,:/%)\-+e]*|true|false"
    rf"|(\d+[-/ ]?)?({_MONTH})[a-z]{{0,6}}[-/ ]?\d+|\d+[-/ ]?({_MONTH})[a-z]{{0,6}}",
    re.IGNORECASE | re.DOTALL,
)


def rows_from_header(
    path: Path, is_header: Callable[[list[str]], bool], expected: str
) -> list[Line]:
    """Read the header and the rows below it, split at the separator that gives a header.

    ``is_header`` is asked about each row's ``column_name``s; ``expected`` describes one.
    """
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))  # UTF-8, or as a mark says
        for separator in ",;\t":
            lines = io.StringIO(text, newline=None)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = [(n, [cell.strip() for cell in cells]) for n, cells in enumerate(reader, 1)]
            for place, (_, cells) in enumerate(rows):
                if is_header([column_name(cell) for cell in cells]):
                    return rows[place:]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(
            f"{path} is not a table of UTF-8 text ({error}). Save it as 'CSV UTF-8'."
        ) from error
    found = (f"row {n} is {line[:80]!r}" for n, line in enumerate(text.splitlines(), 1) if line)
    raise InputError(
        f"{path} has no header that vqseg knows: {next(found, 'it is empty')}. "
        f"Expected {expected}, separated by commas, semicolons or tabs."
    )


def column_name(cell: str) -> str:
    """Put a header's cell in lower case, with "_" between its words."""
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds what R, pandas or a database write for an empty one."""
    return cell.lower() in ("", "na", "n/a", "#n/a", "<na>", "nan", "null")


def path_in(cell: str, folder: Path) -> Path:
    """Give the path that a cell names. A table made on Windows has backslashes."""
    return folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111


def escape_cell(text: str) -> str:
    """Put ``text`` behind an apostrophe if a spreadsheet would not keep it as it is."""
    return f"'{text}" if _CONVERTED.fullmatch(text.lstrip("' ")) else text


def unescape_cell(cell: str) -> str:
    """Undo ``escape_cell``."""
    return cell[1:] if cell == escape_cell(cell[1:]) else cell


def columns_of(rows: Iterable[Row]) -> list[str]:
    """List every key, in the order of first appearance."""
    return list(dict.fromkeys(key for row in rows for key in row))


def as_csv(rows: Sequence[Row], columns: Sequence[str] | None = None) -> str:
    """Make comma-separated text in which users' text stays text."""
    columns = columns or columns_of(rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_cell, columns))
    for row in rows:
        cells = map(row.get, columns)
        writer.writerow(escape_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def readable(value: Any) -> str:
    """Format a cell for people: about four digits, and never an exponent for a large number."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.0f}" if abs(value) >= 999.95 else f"{value:#.4g}"


def as_text(rows: Sequence[Row]) -> str:
    """Align the columns, without those that are empty."""
    columns = [[key, *(readable(row.get(key)) for row in rows)] for key in columns_of(rows)]
    widths = [(cells, max(map(len, cells))) for cells in columns if any(cells[1:])]
    padded = [[cell.rjust(width) for cell in cells] for cells, width in widths]
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))
