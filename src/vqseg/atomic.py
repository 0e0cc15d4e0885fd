"""Write files whole or not at all, and never over an input."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vqseg.errors import InputError

PathLike = str | os.PathLike[str]


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if ``output`` is one of ``inputs``, under any name or link."""
    output = Path(output)
    if output.exists() and any(Path(p).exists() and output.samefile(p) for p in inputs):
        raise InputError(f"{output} is an input, and would be overwritten. Choose another name.")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which becomes ``path`` on success."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file name is expected.")
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
