"""Rows of figures as CSV or as aligned text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# What a spreadsheet would run, or turn into a number, a date or a truth value that reads otherwise.
_CONVERTED = re.compile(
    rf"[=+\-@\t\r].*|(?![1-9]\d{{0,10}}$|0$)[(.$]?\d[\d\s.,:/%)\-+e]*|true|false"
    rf"|(\d+[-/ ]?)?({_MONTH})[a-z]{{0,6}}[-/ ]?\d+|\d+[-/ ]?({_MONTH})[a-z]{{0,6}}",
    re.IGNORECASE | re.DOTALL,
)


def protected(text: str) -> str:
    """``text``, behind an apostrophe if a spreadsheet would not keep it as it is."""
    return f"'{text}" if _CONVERTED.fullmatch(text.lstrip("' ")) else text


def unprotected(cell: str) -> str:
    """The text that ``protected`` made ``cell`` of."""
    return cell[1:] if cell == protected(cell[1:]) else cell


def columns_of(rows: Iterable[Row]) -> list[str]:
    """Every key, in the order of first appearance."""
    return list(dict.fromkeys(key for row in rows for key in row))


def as_csv(rows: Sequence[Row], columns: Sequence[str] | None = None) -> str:
    """Comma-separated text in which users' text stays text."""
    columns = columns or columns_of(rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(protected, columns))
    for row in rows:
        cells = map(row.get, columns)
        writer.writerow(protected(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def readable(value: Any) -> str:
    """A cell for people: about four digits, and never an exponent for a large number."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.0f}" if abs(value) >= 999.95 else f"{value:#.4g}"


def as_text(rows: Sequence[Row]) -> str:
    """Aligned columns, without those that are empty."""
    columns = [[key, *(readable(row.get(key)) for row in rows)] for key in columns_of(rows)]
    widths = [(cells, max(map(len, cells))) for cells in columns if any(cells[1:])]
    padded = [[cell.rjust(width) for cell in cells] for cells, width in widths]
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))
