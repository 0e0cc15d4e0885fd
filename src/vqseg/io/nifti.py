"""NIfTI 1 and 2, Analyze and MGH. nibabel reads and writes the headers; voxels are streamed."""

import io
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.grid import Grid
from vqseg.image import Image, Labels
from vqseg.io import annotation, deflate, limits
from vqseg.io.formats import NIFTI, has_extension
from vqseg.io.label_values import labels_from_image
from vqseg.io.streams import ForwardStack, map_frames

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a unit, by NIfTI's code: metre and micron
_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}
_SPACE_BITS, _TIME_BITS = 7, 56
_COMMENT = 6  # the code of a header extension that holds text
_GEOMETRY_FIELDS = (
    "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y",
    "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def read(path: Path) -> Image:
    return _image(nibabel.load(path), path)


def read_labels(path: Path) -> Labels:
    file = nibabel.load(path)
    return annotation.with_classes(labels_from_image(_image(file, path)), _fields(file))


def _image(file: Any, path: Path) -> Image:
    shape = tuple(map(int, file.shape))
    if math.prod(shape[5:]) > 1:
        raise InputError(f"{path} has the shape {shape}; expected at most space, time and channel.")
    frames, channels = (*shape[3:], 1, 1)[:2]
    if frames == _fields(file).get("channels") and channels == 1:
        frames, channels = 1, frames
    limits.check_size(path, shape[:3], channels, frames)
    stack = _frames(file, shape[:3], frames, channels)
    sources = [path, *(Path(part.filename) for part in file.file_map.values())]
    return Image(
        stack,
        replace(_grid(file), order=None) if _fields(file).get("bare") else _grid(file),
        frame_interval=_frame_interval(file) if frames > 1 else None,
        colour=file.dataobj.dtype.names is not None,
        sources=tuple(source for source in dict.fromkeys(sources) if source.exists()),
    )


def _frames(file: Any, shape: tuple[int, ...], frames: int, channels: int) -> Stack:
    proxy, path = file.dataobj, Path(file.file_map["image"].filename)
    # Channels are stored after time, so a file that has both cannot be streamed.
    records, volumes = (frames, 1) if channels == 1 else (1, frames * channels)
    limits.check_size(path, shape, volumes)
    size = math.prod(shape) * volumes * proxy.dtype.itemsize
    packed = has_extension(path, ".gz", ".mgz")
    limits.check_holds(path, proxy.offset + size * records, limits.DEFLATE_RATIO if packed else 1)

    def values(record: np.ndarray) -> np.ndarray:
        if proxy.dtype.names:  # RGB or RGBA
            return record.reshape(*shape[::-1], -1).T[:3]
        array = np.moveaxis(record.view(proxy.dtype).reshape(-1, *shape[::-1]).T, -1, 0)
        if (proxy.slope, proxy.inter) != (1, 0):
            return array.astype(np.float32) * np.float32(proxy.slope) + np.float32(proxy.inter)
        return array

    stored: Stack
    if packed:
        stored = ForwardStack(
            records, lambda: deflate.read_records(path, proxy.offset, size, records)
        )
        if not deflate.ends_as_if_holding(path, proxy.offset + size * records):
            stored[records - 1]  # finds out now whether it is cut off
    else:
        stored = LazyStack(
            records,
            lambda index: np.fromfile(path, np.uint8, size, "", proxy.offset + index * size),
        )
    if records == frames:
        return map_frames(values, stored)
    return values(stored[0]).reshape(channels, frames, *shape).swapaxes(0, 1)


def _grid(file: Any) -> Grid:
    header, shape = file.header, tuple(map(int, file.shape[:3]))
    affine, oriented = np.array(file.affine, float), True
    if isinstance(header, nibabel.Nifti1Header):
        unit = int(header["xyzt_units"]) & _SPACE_BITS
        affine[:3] *= _MILLIMETRES.get(unit, 1)
        oriented = bool(header["sform_code"] or header["qform_code"])
        if not oriented and not unit and set(header.get_zooms()[:3]) == {1}:
            return Grid(shape, order="xyz")
    elif isinstance(file, nibabel.MGHImage):  # its directions are not always of unit length
        lengths = np.linalg.norm(header["Mdc"], axis=1)
        affine[:3, :3] /= np.where(np.isclose(lengths, 1), 1, lengths)
    return Grid(shape, affine, oriented, "xyz")


def _frame_interval(file: Any) -> float | None:
    if not isinstance(file.header, nibabel.Nifti1Header):
        return None
    unit = _SECONDS.get(int(file.header["xyzt_units"]) & _TIME_BITS, 0)
    interval = float(file.header["pixdim"][4]) * unit
    return interval if 0 < interval < math.inf else None


def _fields(file: Any) -> dict[str, Any]:
    for extension in getattr(file.header, "extensions", ()):
        if extension.get_code() == _COMMENT:
            return annotation.parse(extension.content.decode("latin-1"))
    return {}


def write(item: Image | Labels, path: Path) -> None:
    first = item.stack[0]
    channels = 1 if isinstance(item, Labels) else len(first)
    header = _header(item, channels, first.dtype)
    start = io.BytesIO()
    header.write_to(start)

    def volumes() -> Iterator[np.ndarray]:
        for channel, frame in itertools.product(range(channels), range(item.frames)):
            array = item.stack[frame] if frame else first
            yield np.ascontiguousarray((array if isinstance(item, Labels) else array[channel]).T)

    parts = itertools.chain([start.getvalue().ljust(header.get_data_offset(), b"\0")], volumes())
    with path.open("wb") as file:
        if has_extension(path, ".gz"):
            deflate.write_gzip(file, parts)  # type: ignore[arg-type]
        else:
            file.writelines(parts)  # type: ignore[arg-type]


def _header(item: Image | Labels, channels: int, dtype: np.dtype) -> Any:
    """A fresh header: of the source's only the geometry is kept."""
    grid, source = item.grid, _source_header(item)
    beyond = [length for length in (item.frames, channels) if length > 1]
    # ITK drops the position in space of a 2-D file, so a slice of a patient is one voxel thick.
    thick = beyond or (grid.oriented and source is None)
    shape = (*(*grid.shape, 1)[:3], *beyond) if thick else grid.shape
    header: Any = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header.set_xyzt_units("unknown" if grid.affine is None else "mm")
    header["pixdim"][1 : grid.ndim + 1] = grid.steps
    if source is not None:
        # Programs choose differently between a qform and an sform that differ, so both are kept.
        for name in _GEOMETRY_FIELDS:
            header[name] = source[name]
        header["pixdim"][:4] = source["pixdim"][:4]
        header["xyzt_units"] = source["xyzt_units"] & _SPACE_BITS
    elif grid.oriented:
        header.set_sform(grid.world_affine, "scanner")
        header.set_qform(grid.world_affine, "scanner")
        if not np.allclose(header.get_qform(), grid.world_affine, atol=1e-3):
            header["qform_code"] = 0  # it cannot hold a shear
    if item.frames > 1 and item.frame_interval:
        header["pixdim"][4] = item.frame_interval
        header["xyzt_units"] |= 8
    if isinstance(item, Labels):
        header.set_intent("label")
    has_classes = isinstance(item, Labels) and (item.names or item.colours)
    if channels > 1 or has_classes or not (grid.order or grid.oriented):
        comment = annotation.annotate(item)
        header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, comment.encode()))
    return header


def _source_header(item: Image | Labels) -> Any:
    """The NIfTI header that ``item`` has its grid from, if there is one."""
    if not item.sources or not has_extension(item.sources[0], *NIFTI.extensions):
        return None
    try:
        file: Any = nibabel.load(item.sources[0])
    except (OSError, nibabel.filebasedimages.ImageFileError):  # moved since it was read
        return None
    grid = _grid(file)
    same = grid.shape == item.grid.shape and np.array_equal(grid.affine, item.affine)  # type: ignore[arg-type]
    return file.header if same and isinstance(file.header, nibabel.Nifti1Header) else None
