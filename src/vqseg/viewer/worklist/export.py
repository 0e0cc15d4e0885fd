"""Write the labels and measurements of a whole worklist."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vqseg.analysis.measure import Row, measure, size_keys
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.files import atomic_write, check_outputs, is_ours, protect_edits
from vqseg.io.datasets.cases import folder_name
from vqseg.io.tables import as_csv, columns_of
from vqseg.io.write import default_extension, write
from vqseg.viewer.project import relative_path
from vqseg.viewer.session import Session
from vqseg.viewer.worklist.truth import as_truth
from vqseg.viewer.worklist.worklist import Worklist

CHECKED, UNCHECKED, FAILED = "labels", "unchecked", "failed"


@dataclass(frozen=True)
class Export:
    """Where it went, how many cases are "labels", "unchecked" or "failed", and what was renamed."""

    folder: Path
    counts: Counter[str]
    set_aside: list[Path]


def export(worklist: Worklist) -> Export:
    """Write ``export`` in the work's folder, whole or not at all. Edited files are set aside.

    ``labels`` gets the checked cases' labels, and ``unchecked`` the others'. ``measurements.csv``
    has them all. ``cases.csv`` is a table for ``vqseg train``, with the checked labels alone.
    """
    folder, names = worklist.folder / "export", sorted(worklist.names)
    inputs = [path for case in worklist.cases.values() for path in case.files]
    inputs = [path for path in inputs if folder.resolve() in path.resolve().parents]
    tables: dict[str, list[Row]] = {"measurements": [], "beats": [], "cases": []}
    counts, written = Counter[str](), set()
    with protect_edits(set_aside=True) as set_aside:
        for name in progress.track(names, "Exporting", len(names)):
            try:
                with progress.listening(lambda *_: None):
                    path = _export_case(worklist, name, folder, inputs, tables)
            except InputError as error:
                worklist.problems[name] = str(error)
                tables["measurements"].append({"case": name, "status": FAILED, "notes": str(error)})
                counts[FAILED] += 1
                continue
            if path:
                written.add(path)
                counts[path.parent.name] += 1
        for table, rows in tables.items():
            if rows:
                check_outputs([path := folder / f"{table}.csv"], [worklist.source])
                written.add(path)
                columns = sorted(columns_of(rows), key=lambda column: column == "notes")
                with atomic_write(path) as temporary:
                    temporary.write_text(as_csv(rows, columns), encoding="utf-8", errors="replace")
    for path in [
        *folder.glob("*.csv"),
        *folder.glob(f"{CHECKED}/*"),
        *folder.glob(f"{UNCHECKED}/*"),
    ]:
        if path not in written and path.resolve() not in inputs and is_ours(path):
            path.unlink()  # of a case that has since been checked, changed or removed
    return Export(folder, counts, set_aside)


def _export_case(
    worklist: Worklist, name: str, folder: Path, inputs: list[Path], tables: dict[str, list[Row]]
) -> Path | None:
    """Write its labels if it has any, and add its rows to the tables."""
    case, session = worklist.cases[name], worklist.load(name)
    head: Row = {"case": name, "status": str(worklist.status(name))}
    if not session.engine.can_label(session.state):
        tables["measurements"].append(head)
        return None
    labels, is_checked = as_truth(session), worklist.is_checked(name, session)
    path = folder / (CHECKED if is_checked else UNCHECKED)
    path /= folder_name(case) + default_extension(labels)
    check_outputs([path], inputs)
    spacing, image = session.state.spacing, session.engine.file_image
    rows = measure(labels, image, spacing=spacing) or [_nothing(session)]
    beats = measure(labels, spacing=spacing, beats=True) if labels.frames > 1 else []
    notes = " ".join(dict.fromkeys(session.notes + session.engine.notes(session.state)))
    checks = {key: round(value, 4) for key, value in (worklist.checks(name) or {}).items()}
    write(labels, path)
    tables["measurements"] += [{**head, **row, **checks, "notes": notes or None} for row in rows]
    tables["beats"] += [head | row for row in beats]
    channels = case.channel_names or range(1, len(case.images) + 1)
    columns = [f"image_{channel}" for channel in channels] if len(channels) > 1 else ["image"]
    files = {**dict(zip(columns, case.images, strict=False)), "mask": case.mask}
    files["labels"] = path if is_checked else None
    listed = {column: relative_path(file, folder) for column, file in files.items() if file}
    given = {"spacing": "x".join(f"{step:.7g}" for step in spacing)} if spacing else {}
    tables["cases"].append({"case": name, **listed, **given})
    return path


def _nothing(session: Session) -> Row:
    """The figures of a scan with no object."""
    return {"objects": 0, "voxels": 0, size_keys(session.image.grid)[0]: 0.0}
