"""MetaImage (.mha, .mhd), through SimpleITK."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from vqseg.grid import FLIP_LPS, Grid
from vqseg.image import Image
from vqseg.io import deflate, limits

_HEADER_BYTES = 16 << 20  # tracked ultrasound lists a pose for each frame


def read(path: Path) -> Image:
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    end = re.search(rb"ElementDataFile *= *(.*?) *\r?\n", start + b"\n")
    if end is None:
        raise EOFError("its header does not end")
    header = start[: end.end()].decode(errors="replace")
    is_local = end[1].upper() == b"LOCAL"
    voxels = path if is_local else path.parent / end[1].decode()
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    # The third axis of a sequence recorded by PLUS, which has fields for each frame, is time.
    is_sequence = len(size) == 3 and "Seq_Frame0001" in header
    ndim = 2 if is_sequence else min(len(size), 3)
    limits.check_size(path, size, channels)
    array = _values(
        reader, voxels, header, end.end() if is_local else 0, math.prod(size) * channels
    )
    affine = np.eye(4)
    directions = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine[:ndim, :ndim] = directions[:ndim, :ndim]
    affine[:ndim, 3] = reader.GetOrigin()[:ndim]
    grid = Grid(size[:ndim], FLIP_LPS @ affine, order="xyz").in_order("zyx")
    stack = np.moveaxis(array.reshape(-1, *grid.shape, channels), -1, 1)
    colour = channels == 3 and array.dtype == np.uint8
    return Image(stack, grid, colour=colour, sources=tuple(dict.fromkeys([path, voxels])))


def _values(reader: Any, voxels: Path, header: str, offset: int, count: int) -> np.ndarray:
    """ITK would allocate what the header claims, and fill what is missing or damaged with noise."""
    dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
    if not re.search(r"CompressedData *= *[Tt1]", header):
        limits.check_holds(voxels, offset + count * dtype.itemsize)
        return SimpleITK.GetArrayFromImage(reader.Execute())
    limits.check_holds(voxels, count * dtype.itemsize, limits.DEFLATE_RATIO)
    (record,) = deflate.read_records(voxels, 0, count * dtype.itemsize, 1, offset)
    is_big_endian = re.search(r"ByteOrderMSB *= *[Tt1]", header)
    return record.view(dtype.newbyteorder(">" if is_big_endian else "<"))
