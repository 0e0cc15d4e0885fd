"""Gzip with ISA-L, in large blocks, which leave the interpreter free for other threads."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib as zlib

from vqseg.kernels.threads import parallel_map

_BLOCK = 1 << 18
_BLOCKS_AT_ONCE = 16
_ANY_WRAPPER = 47  # zlib's code for accepting gzip's and its own
_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\4\xff"  # no name and no date, so that files are repeatable


def read_records(
    path: Path, offset: int, size: int, count: int, start: int = 0
) -> Iterator[np.ndarray]:
    """Yield ``count`` runs of ``size`` bytes from ``offset`` on, then verify the checksum.

    The compressed data begin at ``start`` in the file.
    """
    blocks = inflate(path, start)
    block = np.empty(0, np.uint8)
    for number in range(-1, count):
        record = np.empty(offset if number < 0 else size, np.uint8)
        filled = 0
        while filled < len(record):
            if not len(block):
                if (unpacked := next(blocks, None)) is None:
                    raise EOFError("it holds less than its header claims")
                block = np.frombuffer(unpacked, np.uint8)
            part, block = block[: len(record) - filled], block[len(record) - filled :]
            record[filled : filled + len(part)] = part
            filled += len(part)
        if number == count - 1:
            # Only a few tags follow the voxels, unless the file is meant to keep us busy.
            list(itertools.islice(blocks, _BLOCKS_AT_ONCE))
        if number >= 0:
            yield record


def ends_as_if_holding(path: Path, length: int) -> bool:
    """Whether its last bytes state this length, as those of a whole gzip file of one member do."""
    with path.open("rb") as file:
        file.seek(-4, 2)
        return file.read() == struct.pack("<I", length % 2**32)


def inflate(path: Path, start: int = 0) -> Iterator[bytes]:
    """The blocks of the gzip or zlib data that begin at ``start``."""
    with path.open("rb") as file:
        file.seek(start)
        packed = file.read(_BLOCK)
        while packed.strip(b"\0"):  # a file may be several gzip members, and padding
            member = zlib.decompressobj(_ANY_WRAPPER)
            while not member.eof:
                packed = packed or file.read(_BLOCK)
                block = member.decompress(packed, _BLOCK)
                if not (packed or block or member.eof):
                    raise EOFError("its compressed data end early")
                yield block
                packed = member.unconsumed_tail
            packed = member.unused_data or file.read(_BLOCK)


def write_gzip(file: BinaryIO, parts: Iterable[bytes | np.ndarray]) -> None:
    """Write C-contiguous ``parts`` as one gzip member, compressing blocks on all threads."""
    views = (np.frombuffer(part, np.uint8) for part in parts)
    blocks = (view[at : at + _BLOCK] for view in views for at in range(0, len(view), _BLOCK))
    checksum = length = 0
    file.write(_HEADER)
    while batch := list(itertools.islice(blocks, _BLOCKS_AT_ONCE)):
        file.writelines(parallel_map(_deflate, batch))
        for block in batch:
            checksum, length = zlib.crc32(block.data, checksum), length + len(block)
    file.write(zlib.compressobj(wbits=-15).flush() + struct.pack("<II", checksum, length % 2**32))


def compress(array: np.ndarray) -> bytes:
    """One zlib stream."""
    return zlib.compress(array.tobytes(), 1)


def _deflate(block: np.ndarray) -> bytes:
    packer = zlib.compressobj(1, wbits=-15)
    return packer.compress(block.data) + packer.flush(zlib.Z_SYNC_FLUSH)
