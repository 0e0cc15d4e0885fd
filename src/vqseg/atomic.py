"""Write files whole or not at all, and never over an input."""

import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from vqseg.errors import InputError

PathLike = str | os.PathLike[str]

# Temporary file -> the name that it will take, once it is whole.
_pending: ContextVar[dict[Path, Path | None] | None] = ContextVar("pending", default=None)


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if ``output`` is one of ``inputs``, under any name or link."""
    output = Path(output)
    if output.exists() and any(Path(p).exists() and output.samefile(p) for p in inputs):
        raise InputError(f"{output} is an input, and would be overwritten. Choose another name.")


def check_outputs(outputs: Iterable[PathLike], inputs: Collection[PathLike]) -> None:
    """Refuse outputs that would replace an input, or each other."""
    seen = set()
    for output in outputs:
        refuse_overwrite(output, inputs)
        if (place := os.path.realpath(output)) in seen:
            raise InputError(f"{output} is named for two outputs. Give each its own file.")
        seen.add(place)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which becomes ``path`` on success."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file name is expected.")
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-64:]}")
    with together() as pending, _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        pending[temporary] = None
        yield temporary
        pending[temporary] = path


@contextmanager
def together() -> Iterator[dict[Path, Path | None]]:
    """Hold back the files written in this context, so that all of them appear, or none."""
    if (pending := _pending.get()) is not None:
        yield pending
        return
    token = _pending.set(pending := {})
    try:
        yield pending
        for temporary, path in pending.items():
            if path:
                with _explained(path):
                    temporary.replace(path)
    finally:
        _pending.reset(token)
        for temporary in pending:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
