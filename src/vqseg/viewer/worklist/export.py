"""Write the labels and measurements of a whole worklist."""

import csv
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vqseg.analysis.measure import Row, measure, size_keys
from vqseg.analysis.quality import alarms
from vqseg.analysis.report.privacy import shorten_paths
from vqseg.analysis.ventricle import ventricle
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.files import check_outputs, is_ours, protect_edits, rename_aside, write_bytes
from vqseg.core.image import Image, Labels
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.io.datasets.export import export_dataset
from vqseg.io.tables import as_csv, columns_of, unescape_cell
from vqseg.io.write import default_extension, write
from vqseg.viewer.exchange import export_labels
from vqseg.viewer.project import relative_path
from vqseg.viewer.worklist.worklist import Worklist

CHECKED, UNCHECKED, KEPT, FAILED = "labels", "unchecked", "kept", "failed"
FORMATS = {"coco": "COCO", "imagej": "ImageJ ROIs", "nnunet": "an nnU-Net data set"}
_MOST_NAMED = 3  # cases to check first
_TABLES = ("measurements", "beats", "ventricle", "distances", "cases")
Tables = defaultdict[str, list[Row]]


@dataclass(frozen=True)
class Export:
    """What an export did.

    Attributes
    ----------
    counts
        Of the cases that are ``CHECKED``, ``UNCHECKED``, ``KEPT`` as last exported, or ``FAILED``.
    set_aside
        The new names of files that had been edited, or that no longer hold a case's labels.
    alarms
        Case -> why its labels need a look.
    """

    folder: Path
    counts: Counter[str]
    set_aside: list[Path] = field(default_factory=list)
    alarms: dict[str, list[str]] = field(default_factory=dict)

    def summarise(self) -> str:
        counts, renamed = self.counts, self.set_aside
        unchecked = f" and {counts[UNCHECKED]} unchecked" if counts[UNCHECKED] else ""
        text = f"Wrote {counts[CHECKED]} checked{unchecked} case(s) to {self.folder}."
        if counts[KEPT]:
            text += f" {counts[KEPT]} cannot be read, and stay as they were last exported."
        if counts[FAILED]:
            text += f" {counts[FAILED]} failed."
        if renamed:
            text += f" {len(renamed)} earlier file(s) were set aside, such as {renamed[0].name}."
        return text


def name_cases_to_check(reasons: Mapping[str, list[str]]) -> str:
    """Name the first cases that have a reason to be checked; none if no case has one."""
    named = [f"{name} ({own[0].partition(':')[0].lower()})" for name, own in reasons.items() if own]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return f"Check first: {', '.join(named[:_MOST_NAMED])}{more}." if named else ""


def export_as(kind: str, worklist: Worklist) -> Export:
    """Write the checked cases with their images, in one of ``FORMATS``, to a new folder."""
    names = [name for name in sorted(worklist.names) if worklist.status(name).is_checked]
    folder, numbers = worklist.folder / "export" / kind, itertools.count(2)
    while folder.exists():
        folder = folder.with_name(f"{kind}-{next(numbers)}")
    counts = Counter[str]()

    def read_cases() -> Iterator[tuple[str, Image, Labels, int | None]]:
        for name in progress.track(names, "Exporting", len(names)):
            with suppress(InputError):  # it is among the worklist's problems
                session = worklist.load(name)
                if worklist.is_checked(name, session):
                    counts[CHECKED] += 1
                    background = session.engine.outcome(session.state).background
                    background = background or session.state.background
                    yield name, session.image, session.labels, background

    export_dataset(kind, read_cases(), folder)
    counts[FAILED] = len(names) - counts[CHECKED]
    return Export(folder, +counts)


def export(worklist: Worklist) -> Export:
    """Write the folder ``export`` in the work's folder, whole or not at all.

    ``labels`` gets the checked cases' labels, and ``unchecked`` the others'. ``measurements.csv``
    has them all. ``cases.csv`` is a table for ``vqseg train``, with the checked labels alone.

    A case that cannot be read keeps its files and rows of the last export. Only unchecked labels
    that newer ones supersede are deleted; any other file that is out of date is set aside.
    """
    folder, names = worklist.folder / "export", sorted(worklist.names)
    inputs = [path.resolve() for case in worklist.cases.values() for path in case.files]
    inputs = [path for path in inputs if folder.resolve() in path.parents]
    old_files, old_rows = _list_exported_labels(folder, inputs), _read_exported_rows(folder)
    tables, counts, superseded = Tables(list), Counter[str](), []
    study = worklist.source if worklist.source.is_dir() else worklist.source.parent
    found_alarms: dict[str, list[str]] = {}
    with protect_edits(set_aside=True) as set_aside:
        for name in progress.track(names, "Exporting", len(names)):
            stem = folder_name(worklist.cases[name])
            try:
                with progress.listening(None):
                    path, rows, reasons = _export_case(worklist, name, folder, inputs)
            except InputError as error:
                worklist.problems[name] = str(error)
                status = KEPT if old_files.pop(stem, None) else FAILED
                rows = old_rows[name] if status == KEPT else Tables(list)
                failure: Row = {"case": name, "status": status, "notes": str(error)}
                rows["measurements"] = [row | failure for row in rows["measurements"]] or [failure]
                counts[status] += 1
            else:
                if path:
                    superseded += [old for old in old_files.pop(stem, []) if old != path]
                    counts[path.parent.name] += 1
                if reasons:
                    found_alarms[name] = reasons
            for table in _TABLES:
                for row in rows[table]:
                    if notes := row.get("notes"):
                        row["notes"] = shorten_paths(notes, worklist.folder, study)
                    tables[table].append(row)
        for table in filter(tables.get, _TABLES):
            path = folder / f"{table}.csv"
            check_outputs([path], [worklist.source])
            columns = sorted(columns_of(tables[table]), key=lambda column: column == "notes")
            write_bytes(path, as_csv(tables[table], columns).encode(errors="replace"))
    outdated = [path for paths in old_files.values() for path in paths]
    outdated += [folder / f"{table}.csv" for table in _TABLES if not tables[table]]
    for path in filter(is_ours, superseded + outdated):
        if path in superseded and path.parent.name == UNCHECKED:
            path.unlink()
        else:
            set_aside.append(rename_aside(path, "outdated"))
    return Export(folder, counts, set_aside, found_alarms)


def _export_case(
    worklist: Worklist, name: str, folder: Path, inputs: list[Path]
) -> tuple[Path | None, Tables, list[str]]:
    """Write a case's labels if it has any. Return their file, its rows, and its alarms."""
    case, session, tables = worklist.cases[name], worklist.load(name), Tables(list)
    engine, state = session.engine, session.state
    head: Row = {"case": name, "status": str(worklist.status(name))}
    tables["distances"] = [head | row for row in session.distances()]
    if not engine.can_label(state):
        tables["measurements"] = [head]
        return None, tables, []
    labels, outcome = export_labels(engine, state), engine.outcome(state)
    is_checked, spacing = worklist.is_checked(name, session), state.spacing
    path = folder / (CHECKED if is_checked else UNCHECKED)
    path /= folder_name(case) + default_extension(labels)
    check_outputs([path], inputs)

    no_object: Row = {"objects": 0, "voxels": 0, size_keys(session.image.grid)[0]: 0.0}
    reasons = alarms(outcome.checks)
    notes = [*(f"{reason}." for reason in reasons), *session.notes, *outcome.notes]
    tail: Row = {key: round(value, 4) for key, value in outcome.checks.items()}
    tail["notes"] = " ".join(dict.fromkeys(notes)) or None
    rows = measure(labels, engine.file_image, spacing=spacing) or [no_object]
    tables["measurements"] = [head | row | tail for row in rows]
    if labels.frames > 1:
        tables["beats"] = [head | row for row in measure(labels, spacing=spacing, beats=True)]
    if labels.frames > 1 and (cavity := worklist.record.cavity):
        try:
            beats = ventricle(session.labels, value=cavity)
            tables["ventricle"] = [head | row | {"notes": " ".join(beats.notes)} for row in beats]
        except InputError as error:
            tables["ventricle"] = [head | {"notes": str(error).replace(labels.name, "The loop")}]

    tables["cases"] = [_describe_case(case, path if is_checked else None, spacing, folder)]
    write(labels, path)
    return path, tables, [] if is_checked else reasons


def _describe_case(
    case: Case, labels: Path | None, spacing: Sequence[float] | None, folder: Path
) -> Row:
    """Make a case's row of the table for ``vqseg train``, with paths relative to ``folder``."""
    channels = case.channel_names or range(1, len(case.images) + 1)
    columns = [f"image_{channel}" for channel in channels] if len(channels) > 1 else ["image"]
    files = {**dict(zip(columns, case.images, strict=False)), "mask": case.mask, "labels": labels}
    row: Row = {"case": case.name}
    row |= {column: relative_path(file, folder) for column, file in files.items() if file}
    if spacing:
        row["spacing"] = "x".join(f"{step:.7g}" for step in spacing)
    return row


def _list_exported_labels(folder: Path, inputs: list[Path]) -> dict[str, list[Path]]:
    """List the label files of earlier exports, by their names without the extension."""
    files = defaultdict(list)
    for path in [*folder.glob(f"{CHECKED}/*"), *folder.glob(f"{UNCHECKED}/*")]:
        if path.resolve() not in inputs:
            files[Path(path.name.removesuffix(".gz")).stem].append(path)
    return files


def _read_exported_rows(folder: Path) -> defaultdict[str, Tables]:
    """Read the last export's rows, by case. A table that was edited is set aside instead."""
    rows = defaultdict[str, Tables](lambda: Tables(list))
    for table in _TABLES:
        if is_ours(path := folder / f"{table}.csv"):
            with path.open(encoding="utf-8", newline="") as file:
                for cells in csv.DictReader(file):
                    row = {unescape_cell(key): _parse_cell(c) for key, c in cells.items() if c}
                    rows[unescape_cell(cells["case"])][table].append(row)
    return rows


def _parse_cell(cell: str) -> object:
    with suppress(ValueError):
        if isinstance(value := json.loads(cell.lower()), int | float):  # or True, or False
            return value
    return unescape_cell(cell)
