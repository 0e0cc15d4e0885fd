"""NIfTI 1 and 2, Analyze and MGH. nibabel reads and writes the headers; voxels are streamed."""

import io
import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack, map_frames
from vqseg.core.grid import FLIP_LPS, Grid, shape_3d
from vqseg.core.image import Image, Labels
from vqseg.io import headers, placement
from vqseg.io.formats import NIFTI, Kind, has_extension
from vqseg.io.label_values import labels_from_image
from vqseg.io.streams import ForwardStack, read_gzip, write_gzip

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a unit, by NIfTI's code: metre and micron
_SECOND = 8  # NIfTI's code for this unit
_SECONDS = {_SECOND: 1.0, 16: 1e-3, 24: 1e-6}
_SPACE_BITS, _TIME_BITS = 7, 56
_COMMENT = 6  # the code of a header extension that holds text
_SCANNER = 1  # the code of a qform or sform
_GEOMETRY_FIELDS = (
    "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y",
    "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip

# nibabel announces that it takes a voxel size of 0 for 1, which vqseg does not do.
logging.getLogger("nibabel.global").addFilter(lambda record: "0 dims" not in record.getMessage())


def read(path: Path) -> Image:
    return _read_image(nibabel.load(path), path)


def read_labels(path: Path) -> Labels:
    file: Any = nibabel.load(path)
    image, step = _read_image(file, path), abs(file.dataobj.slope)
    if file.dataobj.dtype.kind in "iu" and step < 1:
        stack = map_frames(lambda frame: _round_scaled(frame, step), image.stack)
        image = replace(image, stack=stack)
    return headers.restore_classes(labels_from_image(image), _read_comment(file))


def data_files(path: Path) -> list[Path]:
    """List the header, the voxel file and SPM's matrix, whichever of them ``path`` is."""
    parts = nibabel.Spm2AnalyzeImage.filespec_to_file_map(path).values()
    return [Path(str(part.filename)) for part in parts]


def _round_scaled(values: np.ndarray, step: float) -> np.ndarray:
    """Restore whole numbers that were stored as the nearest multiples of ``step``."""
    whole = np.rint(values)
    return np.where(np.abs(values - whole) <= 0.55 * step, whole, values)


def _read_image(file: Any, path: Path) -> Image:
    shape = tuple(map(int, file.shape))
    if math.prod(shape[5:]) > 1:
        raise InputError(f"{path} has the shape {shape}; expected at most space, time and channel.")
    frames, channels = (*shape[3:], 1, 1)[:2]
    fields = _read_comment(file)
    if frames == fields.get("channels") and channels == 1:
        frames, channels = 1, frames
    headers.check_size(path, shape[:3], channels, frames)
    stack = _read_frames(file, shape[:3], frames, channels)
    sources = [path, *(Path(part.filename) for part in file.file_map.values())]
    grid = _read_grid(file)
    image = Image(
        stack,
        replace(grid, order=None) if fields.get("bare") and not grid.oriented else grid,
        colour=file.dataobj.dtype.names is not None,
        sources=tuple(source for source in dict.fromkeys(sources) if source.exists()),
        notes=(headers.NO_SPACING,) if _lacks_spacing(file) else _check_sides(file),
    )
    image = headers.with_timing(image, headers.restore_timing(fields, _read_timing(file)))
    # The header holds all geometry except an EXIF orientation.
    is_turned = "itk_transform" in fields and not (fields["oriented"] or grid.oriented)
    return headers.restore_geometry(image, fields) if is_turned else image


def _lacks_spacing(file: Any) -> bool:
    """Tell whether the affine rests on a voxel size that nibabel made up, or that is NaN."""
    header = file.header
    sizes = np.array(header.get_zooms()[:3])
    has_sform = isinstance(header, nibabel.Nifti1Header) and header["sform_code"]
    if has_sform or _has_spm_matrix(file) or (np.isfinite(sizes) & (sizes != 1)).all():
        return False
    stored = _read_stored_header(file)
    if isinstance(file, nibabel.MGHImage):
        return not stored["goodRASFlag"]
    sizes = stored["pixdim"][1:4][: len(sizes)][np.greater(file.shape[:3], 1)]
    return not (np.isfinite(sizes) & (sizes != 0)).all()


def _read_stored_header(file: Any) -> np.ndarray:
    """Read the header's fields as stored. On loading, nibabel replaces a voxel size of 0 by 1."""
    dtype = file.header.structarr.dtype
    with file.file_map.get("header", file.file_map["image"]).get_prepare_fileobj("rb") as source:
        return np.frombuffer(source.read(dtype.itemsize), dtype)[0]


def _has_spm_matrix(file: Any) -> bool:
    return "mat" in file.file_map and Path(file.file_map["mat"].filename).is_file()


def _check_sides(file: Any) -> tuple[str, ...]:
    """Give a note if the header of a volume does not settle which side is left."""
    header = file.header
    if isinstance(file, nibabel.MGHImage) or min((*file.shape, 1)[:3]) == 1:
        return ()
    if not isinstance(header, nibabel.Nifti1Header):
        cause = "Analyze does not record them, so the radiological convention was assumed"
        return () if _has_spm_matrix(file) else (headers.sides_note(cause),)
    if not (header["qform_code"] and header["sform_code"]):
        return ()
    try:
        qform, sform = header.get_qform()[:3, :3], header.get_sform()[:3, :3]
    except (ValueError, nibabel.spatialimages.HeaderDataError):
        return ()
    if np.linalg.det(qform) * np.linalg.det(sform) < 0 or qform[0] @ sform[0] < 0:
        return (headers.sides_note("the qform and sform disagree on them, and the sform was used"),)
    return ()


def _read_frames(file: Any, shape: tuple[int, ...], frames: int, channels: int) -> Stack:
    proxy, path = file.dataobj, Path(file.file_map["image"].filename)
    # Channels are stored after time, so a file that has both cannot be streamed.
    records, volumes = (frames, 1) if channels == 1 else (1, frames * channels)
    headers.check_size(path, shape, volumes)
    size = math.prod(shape) * volumes * proxy.dtype.itemsize
    packed = has_extension(path, ".gz", ".mgz")
    headers.check_holds(path, proxy.offset + size * records, headers.DEFLATE_RATIO if packed else 1)

    def values(record: np.ndarray) -> np.ndarray:
        if proxy.dtype.names:  # RGB or RGBA
            return record.reshape(*shape[::-1], -1).T[:3]
        array = np.moveaxis(record.view(proxy.dtype).reshape(-1, *shape[::-1]).T, -1, 0)
        if (proxy.slope, proxy.inter) != (1, 0):
            return array.astype(np.float32) * np.float32(proxy.slope) + np.float32(proxy.inter)
        return array

    def unpack() -> Iterator[np.ndarray]:
        with path.open("rb") as source:
            yield from read_gzip(source, proxy.offset, size, records)

    stored: Stack
    if packed:
        stored = ForwardStack(records, unpack)
        # A whole gzip file of one member ends with its length. Any other is read to its end now.
        length = np.fromfile(path, "<u4", 1, offset=path.stat().st_size - 4).item()
        if length != (proxy.offset + size * records) % 2**32:
            stored[records - 1]
    else:
        stored = LazyStack(
            records,
            lambda index: np.fromfile(path, np.uint8, size, offset=proxy.offset + index * size),
        )
    if records == frames:
        return map_frames(values, stored)
    return values(stored[0]).reshape(channels, frames, *shape).swapaxes(0, 1)


def _read_grid(file: Any) -> Grid:
    header, shape = file.header, tuple(map(int, file.shape[:3]))
    if _lacks_spacing(file):
        return Grid(shape, order="xyz")
    affine = np.array(file.affine, float)
    if isinstance(file, nibabel.MGHImage):  # its directions are not always of unit length
        lengths = np.linalg.norm(header["Mdc"], axis=1)
        affine[:3, :3] /= np.where(np.isclose(lengths, 1), 1, lengths)
        return Grid(shape, affine, True, "xyz")
    if not isinstance(header, nibabel.Nifti1Header):  # ITK takes only Analyze's spacing
        shown = FLIP_LPS * [*_pixel_sizes(header), 1]
        return placement.with_itk_affine(Grid(shape, affine, True, "xyz"), shown)
    unit = int(header["xyzt_units"]) & _SPACE_BITS
    to_millimetres = np.diag([_MILLIMETRES.get(unit, 1)] * 3 + [1])
    oriented = bool(header["sform_code"] or header["qform_code"])
    if not oriented and not unit and set(header.get_zooms()[:3]) == {1}:
        return Grid(shape, order="xyz")
    grid = Grid(shape, to_millimetres @ affine, oriented, "xyz")
    if oriented and (shown := _find_itk_affine(header)) is not None:
        return placement.with_itk_affine(grid, to_millimetres @ shown)
    return grid


def _find_itk_affine(header: Any) -> np.ndarray | None:
    """Return the affine that ITK takes from a header, or None if it can use none.

    That is the qform, unless the sform has no shear and is the scanner's or the only one.
    The spacing is never the sform's.
    """
    sform = header.get_sform()
    with np.errstate(invalid="ignore"):
        directions = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
    is_square = np.allclose(directions @ directions.T, np.eye(3), atol=1e-4)
    if is_square and (header["sform_code"] == _SCANNER or not header["qform_code"]):
        affine = sform
    elif header["qform_code"]:
        try:
            affine = header.get_qform()
        except (ValueError, nibabel.spatialimages.HeaderDataError):  # nibabel needs only the sform
            return None
    else:
        return None
    if header["dim"][0] == 2:  # it loses its place in the third dimension
        affine[2], affine[:, 2] = 0, [0, 0, 1, 0]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        return None
    affine[:3, :3] *= _pixel_sizes(header) / np.linalg.norm(affine[:3, :3], axis=0)
    return affine


def _pixel_sizes(header: Any) -> np.ndarray:
    sizes = np.abs(header["pixdim"][1:4], dtype=float)
    return np.where(sizes > 0, sizes, 1)


def _read_timing(file: Any) -> headers.Timing | None:
    if not isinstance(file.header, nibabel.Nifti1Header):
        return None
    unit = _SECONDS.get(int(file.header["xyzt_units"]) & _TIME_BITS, 0)
    return headers.find_timing([0, float(file.header["pixdim"][4]) * unit])


def _read_comment(file: Any) -> dict[str, Any]:
    for extension in getattr(file.header, "extensions", ()):
        if extension.get_code() == _COMMENT:
            return headers.parse_comment(extension.content.decode("latin-1"))
    return {}


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    if placement.needs_shear(item):
        raise InputError(
            f"{path} would not overlay {item.name} in ITK-based viewers: the scan's grid is "
            "sheared, as by gantry tilt, and they read no shear from NIfTI. Use .nrrd or .seg.nrrd."
        )


def write(item: Image | Labels, path: Path) -> None:
    comment = _make_comment(item)
    item = placement.undo_exif_orientation(item)
    first = item.stack[0]
    channels = 1 if isinstance(item, Labels) else len(first)
    header = _make_header(item, channels, first.dtype)
    if comment:
        header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, comment.encode()))
    start = io.BytesIO()
    header.write_to(start)

    def parts() -> Iterator[bytes | memoryview]:
        yield start.getvalue().ljust(header.get_data_offset(), b"\0")
        for channel, frame in itertools.product(range(channels), range(item.frames)):
            array = item.stack[frame] if frame else first
            volume = array if isinstance(item, Labels) else array[channel]
            yield volume.ravel("F").view(np.uint8).data

    with path.open("wb") as file:
        if has_extension(path, ".gz"):
            write_gzip(file, parts())
        else:
            file.writelines(parts())


def _make_comment(item: Image | Labels) -> str | None:
    """Return vqseg's comment, if there is anything that the header cannot hold."""
    grid = item.grid
    has_more = (item.names or item.colours) if isinstance(item, Labels) else item.channels > 1
    is_bare = not (grid.order or grid.oriented)
    if has_more or item.frame_times or is_bare or placement.has_exif_orientation(grid):
        return headers.make_comment(item)
    return None


def _make_header(item: Image | Labels, channels: int, dtype: np.dtype) -> Any:
    """Make a fresh header. Only the geometry is copied from the source's."""
    grid, source = item.grid, _find_source_header(item)
    beyond = [length for length in (item.frames, channels) if length > 1]
    # ITK drops the position in space of a 2-D file, so a slice of a patient is one voxel thick.
    thick = beyond or (grid.oriented and source is None)
    shape = (*shape_3d(grid), *beyond) if thick else grid.shape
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
        # nibabel, FSL and SPM take the sform; ITK takes the qform over one that is "aligned".
        header.set_sform(grid.world_affine, "scanner" if grid.itk_transform is None else "aligned")
        header.set_qform(placement.grid_in_itk(grid).affine, "scanner")
    if item.frames > 1 and item.frame_interval:
        header["pixdim"][4] = item.frame_interval
        header["xyzt_units"] |= _SECOND
    if isinstance(item, Labels):
        header.set_intent("label")
    return header


def _find_source_header(item: Image | Labels) -> Any:
    """Load the NIfTI header that the grid of ``item`` came from, if there is one."""
    if not item.sources or not has_extension(item.sources[0], *NIFTI.extensions):
        return None
    try:
        file: Any = nibabel.load(item.sources[0])
    except (OSError, nibabel.filebasedimages.ImageFileError):  # moved since it was read
        return None
    grid = _read_grid(file)
    same = grid.shape == item.grid.shape and np.array_equal(grid.affine, item.affine)  # type: ignore[arg-type]
    if not (same and isinstance(file.header, nibabel.Nifti1Header)):
        return None
    return _read_stored_header(file) if _lacks_spacing(file) else file.header
