"""The files that a session was opened from, and a way to tell that they have changed."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, file_digest
from vqseg.io.formats import is_image_file, split_series


@dataclass(frozen=True)
class Source:
    """An image, a mask or a model. One that came from memory has no paths.

    Attributes
    ----------
    paths
        What to open: a file or a DICOM folder for each channel.
    files
        Everything that was read through them.
    """

    paths: tuple[Path, ...] = ()
    checksum: str = ""
    files: tuple[Path, ...] = ()

    def locate(self, role: str, project: PathLike) -> Any:
        """What a session takes for this role, if it is still there."""
        missing = [path for path in self.paths if not split_series(path)[0].exists()]
        if missing or not self.paths:
            cause = f"{missing[0]} is gone" if missing else "it came from no file"
            raise InputError(f"{project} cannot find its {role}: {cause}. To go on, {_name(role)}")
        return self.paths if role == "image" else self.paths[0]

    def compare(
        self, now: "Source", role: str, project: PathLike, is_named: bool
    ) -> tuple[str, ...]:
        """Refuse a change, or give a note about it if the user named the file."""
        if self.checksum in ("", now.checksum):
            return ()
        if is_named:
            return (f"The {role} is not the one that was saved. Check that the strokes fit.",)
        raise InputError(
            f"The {role} ({', '.join(map(str, now.paths))}) has changed since {project} was "
            f"saved. To use it as it is, {_name(role)}"
        )


def source_of(given: object, files: Iterable[Path]) -> Source:
    """The source of what was ``given`` (paths, or an object) and read from ``files``."""
    files = tuple(file.absolute() for file in files)
    parts = given if isinstance(given, list | tuple) else [given]
    paths = [Path(part).absolute() for part in parts if isinstance(part, str | Path)]
    if not paths:
        folders = {file for file in files if file.is_dir()}
        loose = (file for file in files if folders.isdisjoint(file.parents))
        paths = [file for file in loose if file in folders or is_image_file(file)]
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        digest.update(bytes.fromhex(file_digest(file)))
    return Source(tuple(paths), digest.hexdigest() if paths else "", files)


def _name(role: str) -> str:
    option = "IMAGE..." if role == "image" else f"--{role} F"
    return f"name it: 'vqseg label PROJECT {option}', or Session.open(project, {role}=...)."
