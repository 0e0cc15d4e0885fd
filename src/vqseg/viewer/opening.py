"""Open a session or a worklist from paths, and keep unsaved work so that it can be recovered."""

import glob
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.core.files import list_visible
from vqseg.io.formats import DICOM, find_format, has_extension, is_image_file, split_series
from vqseg.io.inputs import as_image
from vqseg.viewer.project import EXTENSION, is_project, write_project
from vqseg.viewer.session import Session
from vqseg.viewer.worklist import Worklist, record

Work = Session | Worklist
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json", ".xml")
_FILES_TO_SAMPLE = 50


def open_work(paths: Sequence[Path], folder: Path | None = None, **options: Any) -> Work:
    """Open a table or a folder of scans as a worklist, kept in ``folder``; or else a session."""
    options = {name: value for name, value in options.items() if value is not None}
    first = paths[0]
    if len(paths) > 1 or not (first.is_dir() or has_extension(first, *_TABLES)):
        if folder:
            raise InputError("-o is for a folder or a table of cases. For one scan, leave it out.")
        return open_session(paths, **options)
    if not folder and first.is_dir() and (slices := _sample_dicom_series(first)):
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
    if "contrasts" in options:
        raise InputError(
            "--contrasts is for one scan. In a table, name columns such as image_flair."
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
    projects = [path for path in paths if is_project(path)]
    images = [path for path in paths if not is_project(path)]
    if not projects:
        return Session(images, preset, scribbles=scribbles, **options)
    if len(projects) > 1:
        raise InputError(f"Found {len(projects)} projects; a window holds one.")
    if fixed := sorted(options.keys() & {"seed", "spacing", "contrasts"}):
        raise InputError(f"{projects[0]} has its own {fixed[0]}. Leave out --{fixed[0]}.")
    session = Session.open(projects[0], image=images or None, **options)
    session.use(preset)
    if scribbles:
        session.load_strokes(scribbles)
    return session


class RecoveryCopy:
    """A project file with unsaved work, rewritten after every edit, so that a crash loses none.

    ``path`` is the copy, beside the project or the scan, for as long as there is one.
    """

    def __init__(self) -> None:
        self.path: Path | None = None
        self._work: object = None

    def update(self, session: Session) -> None:
        """Write the copy; or remove it, once all is saved."""
        if not session.unsaved:
            return self.discard()
        if self._work != session.state.work:
            names = (name_beside(session, f"-rescued-{n}{EXTENSION}") for n in count(1))
            path = self.path or next(name for name in names if not name.exists())
            write_project(session.project, path)
            self.path, self._work = path, session.state.work

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        self.path = self._work = None


def find_recovery_copy(session: Session) -> Path | None:
    """Find the newest copy that an earlier window left of work on this scan or project."""
    start = name_beside(session, "-rescued-")
    copies = start.parent.glob(f"{glob.escape(start.name)}*{EXTENSION}")
    return max(copies, key=lambda path: path.stat().st_mtime, default=None)


def name_beside(session: Session, ending: str) -> Path:
    """Make a path beside the project or, if there is none, the scan, and named after it."""
    path = session.path or split_series(next(iter(session.sources["image"].paths), "scan"))[0]
    return path.with_name(Path(path.name.removesuffix(".gz")).stem + ending)


def _sample_dicom_series(folder: Path) -> list[Path]:
    """List some of a folder's files if it may be one DICOM series, and otherwise none."""
    entries = list_visible(folder)
    if any(path.suffix == record.EXTENSION or path.name == record.FILE for path in entries):
        return []
    files = [path for path in entries if path.name != "DICOMDIR"]
    if files := list(islice(filter(is_image_file, files), _FILES_TO_SAMPLE)):
        found = [path for path in files if find_format(path) is DICOM]
        return found if 2 * len(found) > len(files) else []
    subfolders = [path for path in entries if path.is_dir()]
    return _sample_dicom_series(subfolders[0]) if len(subfolders) == 1 else []
