"""MetaImage (.mha, .mhd), through SimpleITK."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK
from isal import isal_zlib

from vqseg.core.errors import InputError
from vqseg.core.grid import FLIP_LPS, Grid
from vqseg.core.image import Image
from vqseg.io import headers

_HEADER_BYTES = 16 << 20  # tracked ultrasound lists a pose for each frame
_ANY_WRAPPER = 47  # zlib's code for accepting gzip's and its own


def data_files(path: Path) -> list[Path]:
    return [_read_header(path)[1]]


def read(path: Path) -> Image:
    header, voxels, offset = _read_header(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    # The third axis of a sequence recorded by PLUS, which has fields for each frame, is time.
    is_sequence = len(size) == 3 and "Seq_Frame0001" in header
    ndim = 2 if is_sequence else min(len(size), 3)
    headers.check_size(path, size, channels)
    array = _read_values(reader, voxels, header, offset, math.prod(size) * channels)
    grid, notes = _read_grid(reader, header, ndim)
    image = Image(
        np.moveaxis(array.reshape(-1, *grid.shape, channels), -1, 1),
        grid,
        colour=channels == 3 and array.dtype == np.uint8,
        sources=tuple(dict.fromkeys([path, voxels])),
        notes=notes,
    )
    stamps = dict(re.findall(r"(Seq_\w+) *= *(\S+)", header))
    return headers.with_timing(image, headers.find_tracked_timing(stamps))


def _read_grid(reader: Any, header: str, ndim: int) -> tuple[Grid, tuple[str, ...]]:
    """Read the geometry, with notes on what the header leaves open and ITK would fill in."""
    size = reader.GetSize()
    stated = re.search(r"^ *Element(?:Spacing|Size) *=(.*)", header, re.MULTILINE)
    if not (stated and (np.abs(np.array(stated[1].split()[:ndim], float)) > 0).all()):
        return Grid(size[:ndim][::-1], order="zyx"), (headers.NO_SPACING,)
    affine = np.eye(4)
    directions = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine[:ndim, :ndim] = directions[:ndim, :ndim]
    affine[:ndim, 3] = reader.GetOrigin()[:ndim]
    grid = Grid(size[:ndim], FLIP_LPS @ affine, order="xyz").in_order("zyx")
    if ndim == 2 or re.search(r"^ *(TransformMatrix|Rotation|Orientation) *=", header, re.M):
        return grid, ()
    return grid, (headers.sides_note("the header gives no directions, so LPS was assumed"),)


def _read_header(path: Path) -> tuple[str, Path, int]:
    """Return the header's text, the file that holds the voxels, and their offset in it."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    end = re.search(rb"ElementDataFile *= *(.*?) *\r?\n", start + b"\n")
    if end is None:
        raise EOFError("its header does not end")
    header, name = start[: end.end()].decode(errors="replace"), end[1].decode()
    if name.upper() == "LOCAL":
        return header, path, end.end()
    if re.match(r"LIST\b|\S*%\d*d", name):
        raise InputError(f"{path} has its voxels spread over several files. Save it as one .mha.")
    return header, path.parent / name, 0


def _read_values(reader: Any, voxels: Path, header: str, offset: int, count: int) -> np.ndarray:
    """Read the voxels. ITK would allocate whatever the header claims, and pad a damaged file."""
    dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
    if not re.search(r"CompressedData *= *[Tt1]", header):
        headers.check_holds(voxels, offset + count * dtype.itemsize)
        return SimpleITK.GetArrayFromImage(reader.Execute())
    headers.check_holds(voxels, count * dtype.itemsize, headers.DEFLATE_RATIO)
    unpacker = isal_zlib.decompressobj(_ANY_WRAPPER)
    packed = np.fromfile(voxels, np.uint8, offset=offset)
    record = np.frombuffer(unpacker.decompress(packed.data, count * dtype.itemsize + 1), np.uint8)
    if not unpacker.eof or len(record) != count * dtype.itemsize:
        raise EOFError("its compressed data are not what its header claims")
    is_big_endian = re.search(r"ByteOrderMSB *= *[Tt1]", header)
    return record.view(dtype.newbyteorder(">" if is_big_endian else "<"))
