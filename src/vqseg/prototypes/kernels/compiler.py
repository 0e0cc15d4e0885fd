"""How kernels are compiled, and their working memory."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from vqseg.core import progress
from vqseg.prototypes.kernels.registers import LAYOUT

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, so that loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": _FAST_MATH,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # less to compile
}

# Numba's cache misses edits to a helper in another file, so any edit here starts a new one.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. The kernel releases the GIL; see ``threads``."""
    function.__qualname__ += f"_{LAYOUT}_{_SOURCES:08x}"  # names the cache's files
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's can be written
        compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a small helper into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written, so that a kernel compiles once for both kinds of input."""
    view = array.view()
    view.flags.writeable = False
    return view


class _AnnounceCompilation(event.Listener):
    def on_start(self, event: event.Event) -> None:
        progress.announce("Compiling for this computer (first run only)")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _AnnounceCompilation())


@kernel
def buffer(rows: int, columns: int) -> np.ndarray:
    """Zeros in float32 that start on a cache line: a load across two lines takes twice as long."""
    memory = np.zeros(rows * columns + 16, np.float32)
    start = (64 - np.int64(memory.ctypes.data) % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)
