"""A copy of unsaved work, kept up after every edit so that a crash loses none of it."""

import glob
import itertools
from pathlib import Path

from vqseg.io.formats import split_series
from vqseg.viewer.project import EXTENSION, write_project
from vqseg.viewer.session import Session


class Rescue:
    """``path`` is the copy, beside the project or the scan, for as long as there is one."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._work: object = None

    def update(self, session: Session) -> None:
        """Write the copy; or remove it, once all is saved."""
        if not session.unsaved:
            return self.discard()
        if self._work != session.state.work:
            names = (named_after(session, f"-rescued-{n}{EXTENSION}") for n in itertools.count(1))
            path = self.path or next(name for name in names if not name.exists())
            write_project(session.project, path)
            self.path, self._work = path, session.state.work

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        self.path = self._work = None


def left_behind(session: Session) -> Path | None:
    """The newest copy that an earlier window left of work on this scan or project."""
    start = named_after(session, "-rescued-")
    copies = start.parent.glob(f"{glob.escape(start.name)}*{EXTENSION}")
    return max(copies, key=lambda path: path.stat().st_mtime, default=None)


def origin(session: Session) -> Path:
    """The project or, if there is none, the scan."""
    return session.path or split_series(next(iter(session.sources["image"].paths), "scan"))[0]


def named_after(session: Session, ending: str) -> Path:
    """A file beside the project or the scan, and named after it."""
    path = origin(session)
    return path.with_name(Path(path.name.removesuffix(".gz")).stem + ending)
