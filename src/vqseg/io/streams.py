"""Stream frames from or to a file, one at a time."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np
from isal import igzip

from vqseg.core.frames import LazyStack, SpooledStack

_RECENT_FRAMES = 4  # threads and temporal filters ask slightly out of order


def read_gzip(file: BinaryIO, offset: int, size: int, count: int) -> Iterator[np.ndarray]:
    """Yield ``count`` runs of ``size`` bytes, from ``offset`` in the unpacked data on."""
    with igzip.IGzipFile(fileobj=file, mode="rb") as unpacked:
        unpacked.seek(offset)
        for number in range(count):
            record = np.empty(size, np.uint8)
            if unpacked.readinto(record.data) < size:
                raise EOFError("it holds less than its header claims")
            if number == count - 1:
                unpacked.read(1 << 20)  # past any tags, to the checksum
            yield record


def write_gzip(file: BinaryIO, parts: Iterable[bytes | memoryview]) -> None:
    """Write one gzip member with no name and no date, so that files are repeatable."""
    with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
        packed.writelines(parts)


class ForwardStack(LazyStack):
    """Random access to frames that ``decode()`` can only yield in order.

    Reading in order keeps nothing. A step back decodes the earlier frames again, and a second
    in a row spools them, so that walking backwards through a cine loop takes linear time too.
    """

    def __init__(self, length: int, decode: Callable[[], Iterator[np.ndarray]]) -> None:
        super().__init__(length, self._read)
        self._decode = decode
        self._lock = threading.Lock()
        self._decoder: Iterator[np.ndarray] | None = None
        self._position = 0
        self._went_back = False
        self._recent: dict[int, np.ndarray] = {}
        self._spool = SpooledStack(length)
        self._spooled = 0

    def _read(self, index: int) -> np.ndarray:
        with self._lock:
            if index in self._recent:
                return self._recent[index]
            if index < self._spooled:
                return self._spool[index].copy()
            return self._advance_to(index)

    def _advance_to(self, index: int) -> np.ndarray:
        went_back = index < self._position
        is_reversing, self._went_back = went_back and self._went_back, went_back
        # The decoder is put back only on success: after an error the next call starts afresh.
        decoder, self._decoder = self._decoder, None
        if went_back or decoder is None:
            decoder, self._position = self._decode(), 0
        for position in range(self._position, index + 1):
            frame = next(decoder, None)
            if frame is None:
                raise EOFError(f"it ends after {position} of {len(self)} frames")
            if is_reversing and position == self._spooled:
                self._spool[position] = frame
                self._spooled += 1
            self._recent[position] = frame
            if len(self._recent) > _RECENT_FRAMES:
                del self._recent[next(iter(self._recent))]
        self._position = index + 1
        if self._position == len(self):
            next(decoder, None)  # lets it verify a checksum and close its file
        self._decoder = decoder
        return self._recent[index]
