"""Write files whole or not at all, and never over an input or someone's work."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from vqseg.core.errors import InputError

PathLike = str | os.PathLike[str]

# The digest of each file as vqseg wrote it: the one way to tell that someone has changed it since.
Manifest = dict[Path, str]
MANIFEST_FILE = ".vqseg-written.json"  # a folder's manifest, for callers that keep none themselves

# Temporary file -> the name that it will take, once it is whole.
_pending: ContextVar[dict[Path, Path | None] | None] = ContextVar("pending", default=None)


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if ``output`` is one of ``inputs``, under any name or link."""
    place = _resolve(output)
    if place.exists() and any(p.exists() and place.samefile(p) for p in map(_resolve, inputs)):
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
    if _resolve(path).is_dir():
        raise InputError(f"{path} is a folder, where a file name is expected.")
    # With its prefix, the name must stay within the 255 bytes that file systems allow.
    ending = path.name if len(os.fsencode(path.name)) < 230 else path.name[-56:]
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{ending}")
    with transaction() as pending, explain_write_errors(path):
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
                with explain_write_errors(path):
                    temporary.replace(path)
    finally:
        _pending.reset(token)
        for temporary in pending:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def protect_edits(
    *, set_aside: bool = False, recorded: Manifest | None = None
) -> Iterator[list[Path]]:
    """Like ``transaction``, but replace only files that vqseg wrote and nobody has changed since.

    Parameters
    ----------
    set_aside
        Rename any other file that is in the way, and add its new path to the yielded list.
        Otherwise such a file raises ``InputError``, and nothing is written.
    recorded
        The caller's own manifest, which gains the new files. By default, each folder's is used.
    """
    kept: list[Path] = []
    with transaction() as pending:
        earlier = set(pending)
        yield kept
        new = {path: file_digest(t) for t, path in pending.items() if path and t not in earlier}
        for path, digest in new.items():
            written = _recorded_digest(path, recorded)
            if not _holds_other_than(path, digest, written):
                continue
            if not set_aside:
                raise _not_ours(path)
            kept.append(rename_aside(path, "edited" if written else "earlier"))
        for folder in {path.parent for path in new if recorded is None}:
            entries = {path.name: digest for path, digest in new.items() if path.parent == folder}
            write_bytes(
                folder / MANIFEST_FILE, json.dumps(_read_manifest(folder) | entries).encode()
            )
    if recorded is not None:
        recorded.update(new)


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file whole or not at all."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def refuse_unless_ours(path: Path) -> None:
    """Raise, before any long work, if ``protect_edits`` would refuse new content for ``path``."""
    if _holds_other_than(path, _recorded_digest(path, None)):
        raise _not_ours(path)


def is_ours(path: Path, recorded: Manifest | None = None) -> bool:
    """Whether ``path`` exists, and is as ``protect_edits`` wrote it."""
    return path.is_file() and not _holds_other_than(path, _recorded_digest(path, recorded))


def discard(paths: Iterable[Path], recorded: Manifest) -> list[Path]:
    """Delete files that are no longer wanted. Set aside those that were edited, and list them."""
    kept = []
    for path in paths:
        if is_ours(path, recorded):
            path.unlink()
        elif os.path.lexists(path):
            kept.append(rename_aside(path, "edited"))
    return kept


def remove_partial_files(folder: Path, is_own: Callable[[str], bool]) -> None:
    """Delete what a killed process was writing, if ``is_own`` accepts the name it was to take."""
    for path in folder.glob(".partial-*"):
        if (found := re.fullmatch(r"\.partial-\w+?-(.+)", path.name)) and is_own(found[1]):
            path.unlink(missing_ok=True)


def rename_aside(path: Path, prefix: str) -> Path:
    """Rename NAME to the first of PREFIX-NAME, PREFIX-2-NAME, ... that is free."""
    target, number = path.with_name(f"{prefix}-{path.name}"), 1
    while os.path.lexists(target):
        number += 1
        target = path.with_name(f"{prefix}-{number}-{path.name}")
    with explain_write_errors(path):
        return path.rename(target)


def list_visible(folder: Path) -> list[Path]:
    """List a folder's files and subfolders in order, without the hidden ones."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def file_digest(path: Path) -> str:
    """Compute the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _resolve(path: PathLike) -> Path:
    """Find where ``path`` leads once its folders exist: ``new/../a`` is ``a``."""
    return Path(os.path.realpath(path))


def _recorded_digest(path: Path, recorded: Manifest | None) -> str | None:
    return _read_manifest(path.parent).get(path.name) if recorded is None else recorded.get(path)


def _read_manifest(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((_resolve(folder) / MANIFEST_FILE).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _holds_other_than(path: Path, *digests: str | None) -> bool:
    """Whether something is at ``path`` that has none of these digests."""
    path = _resolve(path.parent) / path.name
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
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn an ``OSError`` into an ``InputError`` that names ``path``."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
