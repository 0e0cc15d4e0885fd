"""Write files whole or not at all, and never over an input or someone's work."""

import hashlib
import json
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from vqseg.core.errors import InputError

PathLike = str | os.PathLike[str]

LEDGER = ".vqseg-written.json"  # the digests of the files that `protect_edits` wrote in a folder
LOCK = ".vqseg-lock"

# Temporary file -> the name that it will take, once it is whole.
_pending: ContextVar[dict[Path, Path | None] | None] = ContextVar("pending", default=None)


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if ``output`` is one of ``inputs``, under any name or link."""
    place = _place(output)
    if place.exists() and any(p.exists() and place.samefile(p) for p in map(_place, inputs)):
        raise InputError(f"{output} is an input, and would be overwritten. Choose another name.")


def check_outputs(outputs: Iterable[PathLike], inputs: Collection[PathLike]) -> None:
    """Refuse, before any work, outputs that cannot be written, or replace inputs or each other."""
    seen = set()
    for output in map(Path, outputs):
        refuse_overwrite(output, inputs)
        if output.is_dir():
            raise InputError(f"{output} is a folder, where a file name is expected.")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(
                f"{output} cannot be written: {folder} is no folder that you may write in."
            )
        if (place := os.path.realpath(output).casefold()) in seen:  # as macOS and Windows compare
            raise InputError(f"{output} is named for two outputs. Give each its own file.")
        seen.add(place)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which becomes ``path`` on success."""
    path = Path(path)
    if _place(path).is_dir():
        raise InputError(f"{path} is a folder, where a file name is expected.")
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-64:]}")
    with transaction() as pending, _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        pending[temporary] = None
        yield temporary
        pending[temporary] = path


@contextmanager
def transaction() -> Iterator[dict[Path, Path | None]]:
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
def protect_edits(
    *, set_aside: bool = False, recorded: Mapping[Path, str] | None = None
) -> Iterator[list[Path]]:
    """Like ``transaction``, but replace only files that vqseg wrote and nobody has changed since.

    Parameters
    ----------
    set_aside
        Rename any other file that is in the way, and add its new path to the yielded list.
        Otherwise such a file raises ``InputError``, and nothing is written.
    recorded
        The digests of the files as they were written, if the caller keeps its own record.
        Otherwise each folder's ledger is read and kept up.
    """
    kept: list[Path] = []
    with transaction() as pending:
        earlier = set(pending)
        yield kept
        new = {path: file_digest(t) for t, path in pending.items() if path and t not in earlier}
        for path, digest in new.items():
            written = (
                _ledger(path.parent).get(path.name) if recorded is None else recorded.get(path)
            )
            if not _holds_other_than(path, digest, written):
                continue
            if not set_aside:
                raise _not_ours(path)
            kept.append(rename_aside(path, "edited" if written else "earlier"))
        for folder in {path.parent for path in new if recorded is None}:
            entries = {path.name: digest for path, digest in new.items() if path.parent == folder}
            with atomic_write(folder / LEDGER) as temporary:
                temporary.write_text(json.dumps(_ledger(folder) | entries), encoding="utf-8")


@contextmanager
def lock_directory(folder: Path) -> Iterator[None]:
    """Make ``folder``, and keep other runs out of it until this context or its process ends."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK)
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another run of vqseg is working in {folder}. Wait for it to end, or choose "
                "another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


def refuse_unless_ours(path: Path) -> None:
    """Raise, before any long work, if ``protect_edits`` would refuse new content for ``path``."""
    if _holds_other_than(path, _ledger(path.parent).get(path.name)):
        raise _not_ours(path)


def is_ours(path: Path) -> bool:
    """Whether ``path`` exists, and is as ``protect_edits`` wrote it."""
    return path.is_file() and not _holds_other_than(path, _ledger(path.parent).get(path.name))


def rename_aside(path: Path, prefix: str) -> Path:
    """Rename NAME to the first of PREFIX-NAME, PREFIX-2-NAME, ... that is free."""
    names = (f"{prefix}{f'-{n}' * (n > 1)}-{path.name}" for n in count(1))
    with _explained(path):
        return path.rename(next(p for p in map(path.with_name, names) if not os.path.lexists(p)))


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _place(path: PathLike) -> Path:
    """Where ``path`` leads once its folders exist: ``new/../a`` is ``a``."""
    return Path(os.path.realpath(path))


def _ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((_place(folder) / LEDGER).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _holds_other_than(path: Path, *digests: str | None) -> bool:
    path = _place(path.parent) / path.name
    try:
        return file_digest(path) not in digests
    except OSError:  # absent; or unreadable, or a link to a disk that is away
        return os.path.lexists(path)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} would be replaced, but vqseg has no record of writing it as it is now. "
        "Move or delete it, or write somewhere else."
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
