"""Stacks of frames, which need not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from isal import isal_zlib


class Stack(Protocol):
    """Equal-shaped arrays, one a frame. An array with frames on its first axis is one."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> np.ndarray: ...
    def __iter__(self) -> Iterator[np.ndarray]: ...


class LazyStack:
    """Frames that are computed or decoded each time they are asked for."""

    def __init__(self, length: int, frame_at: Callable[[int], np.ndarray]) -> None:
        self._indices = range(length)
        self._frame_at = frame_at

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int, /) -> np.ndarray:
        return self._frame_at(self._indices[index])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._frame_at, self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (as_array(self),)  # another process gets the frames themselves


class SpooledStack(LazyStack):
    """Compressed frames, moved to a temporary file once they are many. Set them in any order."""

    def __init__(self, length: int) -> None:
        super().__init__(length, self._read)
        self._file = tempfile.SpooledTemporaryFile(max_size=4 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._entries: dict[int, tuple[int, int, np.dtype, tuple[int, ...]]] = {}

    def __setitem__(self, index: int, frame: np.ndarray) -> None:
        packed = isal_zlib.compress(frame.tobytes(), level=1)
        with self._lock:
            self._entries[index] = (self._file.seek(0, 2), len(packed), frame.dtype, frame.shape)
            self._file.write(packed)

    def _read(self, index: int) -> np.ndarray:
        offset, size, dtype, shape = self._entries[index]
        with self._lock:
            self._file.seek(offset)
            packed = self._file.read(size)
        return np.frombuffer(isal_zlib.decompress(packed), dtype).reshape(shape)


def lazy_stack(length: int, frame_at: Callable[[int], np.ndarray]) -> Stack:
    """Compute a still at once, and a cine loop's frames whenever they are asked for."""
    return frame_at(0)[np.newaxis] if length == 1 else LazyStack(length, frame_at)


def map_frames(function: Callable[[np.ndarray], np.ndarray], stack: Stack) -> Stack:
    """Apply ``function`` to each frame: at once for a still, and lazily for a cine loop."""
    return lazy_stack(len(stack), lambda index: function(stack[index]))


def spread(frames: int, count: int) -> list[int]:
    """Choose ``count`` evenly spaced frames: the middle ones of equal parts, without repeats."""
    return sorted({(2 * k + 1) * frames // (2 * count) for k in range(count)})


def collect(frames: Iterable[np.ndarray], length: int) -> Stack:
    """Store ``length`` frames, in memory that does not grow with their number."""
    if length == 1:
        return next(iter(frames))[np.newaxis]
    stack = SpooledStack(length)
    for index, frame in enumerate(frames):
        stack[index] = frame
    return stack


def as_array(stack: Stack) -> np.ndarray:
    """Stack all frames in one array, frames first."""
    return stack if isinstance(stack, np.ndarray) else np.stack(list(stack))
