"""Keep runs that share a folder out of each other's way, on any file system.

Many network shares have no file locks. So a run writes a claim, which is a hidden file with a name
of its own, and then reads the other claims. Of two runs that want the same thing, at least one
sees the other. A claim is touched every few seconds, so that one left by a job that was killed on
another machine can be told from a living one.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.files import explain_write_errors

HEARTBEAT = 3.0  # seconds between touches of a claim
EXPIRY = 30.0  # seconds without a touch, after which another machine's claim is void


def lock_directory(folder: Path) -> AbstractContextManager[None]:
    """Make ``folder``, and keep other runs out of it until this context or its process ends."""
    return claim(folder, "folder")


@contextmanager
def claim(
    folder: Path, topic: str, names: Collection[str] = ("",), *, wait: bool = False
) -> Iterator[None]:
    """Hold ``names`` against all other claims on the same ``topic`` in ``folder``.

    If another run holds any of them, wait for it or else raise ``InputError``.
    """
    path = folder / f".vqseg-claim-{topic}-{uuid.uuid4().hex}"
    ours = {"host": _host(), "pid": os.getpid(), "since": time.time(), "names": list(names)}
    pause, released = 0.05, threading.Event()

    def touch() -> None:
        while not released.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(path)

    try:
        threading.Thread(target=touch, daemon=True).start()
        with explain_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            while True:
                path.write_text(json.dumps(ours), encoding="utf-8")
                rivals = (p for p in folder.glob(f".vqseg-claim-{topic}-*") if p != path)
                if not any(_is_in_the_way(rival, path, set(names), wait) for rival in rivals):
                    break
                if not wait:
                    raise InputError(
                        f"Another run of vqseg is doing the same work in {folder}. Wait for it to "
                        "end, or choose another folder."
                    )
                path.unlink()
                time.sleep(random.SystemRandom().uniform(0, pause))
                pause = min(2 * pause, 10.0)
        yield
    finally:
        released.set()
        with suppress(OSError):
            path.unlink()


def _is_in_the_way(rival: Path, own: Path, names: set[str], can_wait: bool) -> bool:
    """Whether a living run holds any of ``names``. A dead run's claim on them is removed."""
    try:
        theirs = json.loads(rival.read_bytes())
        if names.isdisjoint(theirs["names"]):
            return False
        if theirs["host"] == _host():
            is_alive = _is_running(theirs)
        else:  # both files' times are the file server's, so the machines' clocks do not matter
            time_left = EXPIRY - max(_modified(own) - _modified(rival), 0)
            is_alive = time_left > 0 and (can_wait or _is_touched_within(time_left, rival))
    except (OSError, ValueError, LookupError, TypeError):
        return False  # released; or not yet written, so that its run will see ours
    if not is_alive:
        with suppress(OSError):
            rival.unlink()
    return is_alive


def _is_running(owner: dict[str, Any]) -> bool:
    import psutil

    try:
        process = psutil.Process(owner["pid"])
        is_same = process.create_time() < owner["since"] + 2  # else the number was given again
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def _is_touched_within(seconds: float, rival: Path) -> bool:
    first, deadline = _modified(rival), time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if _modified(rival) != first:
            return True
        progress.announce("Waiting for a run on another machine")
    return False


def _modified(path: Path) -> float:
    with path.open("rb") as file:  # opening makes NFS ask the server
        return os.fstat(file.fileno()).st_mtime


def _host() -> str:
    """Name the machine and, as containers can share its name, the namespace of process numbers."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"
