"""From a command line or a file dialog to a session, or to a worklist."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.io.formats import DICOM, find_format, has_extension, is_image_file
from vqseg.io.inputs import as_image
from vqseg.viewer.project import is_project
from vqseg.viewer.session import Session
from vqseg.viewer.worklist import Worklist
from vqseg.viewer.worklist.record import EXTENSION, FILE

Work = Session | Worklist
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_FILES_TO_JUDGE = 50


def open_work(paths: Sequence[Path], folder: Path | None = None, **options: Any) -> Work:
    """A worklist for a table or a folder of scans, kept in ``folder``; or else a session."""
    options = {name: value for name, value in options.items() if value is not None}
    first = paths[0]
    if len(paths) > 1 or not (first.is_dir() or has_extension(first, *_TABLES)):
        if folder:
            raise InputError("-o is for a folder or a table of cases. For one scan, leave it out.")
        return open_session(paths, **options)
    if not folder and first.is_dir() and (slices := _dicom_files(first)):
        try:
            return open_session(paths, **options)
        except InputError:
            if as_image(slices[0]).modality != "US":  # whose files are each a scan
                raise
    if single := sorted(options.keys() & {"mask", "scribbles"}):
        raise InputError(
            f"{first} holds several cases, and --{single[0]} is for one scan. List the cases in a "
            f"table with a column '{single[0]}'."
        )
    return Worklist(first, folder, **options)


def open_session(
    paths: Sequence[Path],
    preset: str | None = None,
    scribbles: Path | None = None,
    **options: Any,
) -> Session:
    """Open a scan's files, or a project. Files given with a project stand in for its scan."""
    options = {name: value for name, value in options.items() if value is not None}
    projects, images = ([p for p in paths if is_project(p) == kind] for kind in (True, False))
    if not projects:
        return Session(images, preset, scribbles=scribbles, **options)
    if len(projects) > 1:
        raise InputError(f"Found {len(projects)} projects; a window holds one.")
    if fixed := sorted(options.keys() & {"seed", "spacing"}):
        raise InputError(f"{projects[0]} has its own {fixed[0]}. Leave out --{fixed[0]}.")
    session = Session.open(projects[0], image=images or None, **options)
    session.use(preset)
    if scribbles:
        session.load_strokes(scribbles)
    return session


def _dicom_files(folder: Path) -> list[Path]:
    """Some of its files, if it may be one series: mostly DICOM, and not a subfolder a case."""
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    if any(path.suffix == EXTENSION or path.name == FILE for path in entries):
        return []
    files = [path for path in entries if path.name != "DICOMDIR"]
    if files := list(islice(filter(is_image_file, files), _FILES_TO_JUDGE)):
        found = [path for path in files if find_format(path) is DICOM]
        return found if 2 * len(found) > len(files) else []
    subfolders = [path for path in entries if path.is_dir()]
    return _dicom_files(subfolders[0]) if len(subfolders) == 1 else []
