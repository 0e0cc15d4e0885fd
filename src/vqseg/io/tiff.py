"""TIFF, with ImageJ's or OME's axes and calibration. Print resolution (dpi) is ignored."""

import logging
import math
import struct
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib
from tifffile import COMPRESSION, PHOTOMETRIC

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, SpacingNote
from vqseg.io import headers, placement
from vqseg.io.label_values import labels_from_bitmap, labels_from_image

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_RATIOS = {COMPRESSION.NONE: 1, COMPRESSION.PACKBITS: 64, COMPRESSION.LZW: 2560}
_DEFLATE = (COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)
_RATIOS |= dict.fromkeys(_DEFLATE, headers.DEFLATE_RATIO)
_PAGE_AXES = {"channels": "C", "frames": "T", "slices": "Z"}
_COLOUR_SPACES = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_SIGNED = [-32768, 1]  # the calibration by which ImageJ keeps signed 16-bit values
# ITK applies a page's flips but not its transposition, which leaves these EXIF orientations.
_LEFT_BY_ITK = {5: 5, 6: 7, 7: 5, 8: 7}
_NO_OME_SPACING = SpacingNote(
    "The OME header lacks the size of a voxel along one axis. Give the spacing."
)

# What tifffile only logs about a damaged file is raised here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read(path: Path, pages: str | None = None) -> Image:
    image, photometric, table, metadata = _read(path, pages)
    stack, colour = image.stack, image.colour
    if colour:
        stack = map_frames(lambda frame: frame[:3], stack)
    elif "cf" in metadata:
        stack = _calibrate(stack, _read_coefficients(metadata, path))
    elif photometric == PHOTOMETRIC.MINISWHITE and stack[0].dtype.kind in "ub":
        stack = map_frames(np.invert, stack)
    elif table is not None:
        stack, colour = map_frames(lambda frame: table[:, frame[0]], stack), True
    return replace(image, stack=stack, colour=colour)


def read_labels(path: Path, pages: str | None = None) -> Labels:
    image, _, table, metadata = _read(path, pages)
    fields = headers.parse_comment(metadata.get("Info"))
    # Any other calibration is one that a mask inherited from its scan.
    if [metadata.get("c0"), metadata.get("c1")] == _SIGNED:
        image = replace(image, stack=_calibrate(image.stack, _SIGNED))
    is_ours = "names" in fields
    labels = labels_from_image(image) if is_ours else labels_from_bitmap(image, table)
    return headers.restore_classes(labels, fields)


def data_files(path: Path) -> list[Path]:
    """List the files of an OME-TIFF, which may keep planes in several."""
    with tifffile.TiffFile(path) as file:
        return _list_files(file, path) if file.is_ome else []


def _list_files(file: Any, path: Path) -> list[Path]:
    series = file.series[0]
    pages = filter(None, series) if series.is_multifile else ()
    return list(dict.fromkeys([path, *(path.with_name(page.parent.filename) for page in pages)]))


def _read_coefficients(metadata: dict[str, Any], path: Path) -> list[float]:
    """Read ImageJ's calibration curve. Its functions 0 to 3 are polynomials of degree 1 to 4."""
    if metadata["cf"] not in range(4):
        raise InputError(
            f"{path} has its values calibrated by ImageJ's function {metadata['cf']}, which is no "
            "polynomial. Convert it to 32-bit in ImageJ."
        )
    return [metadata.get(f"c{power}", 0) for power in range(metadata["cf"] + 2)]


def _calibrate(stack: Stack, coefficients: list[float] | list[int]) -> Stack:
    dtype = np.int16 if coefficients == _SIGNED else np.float32
    return map_frames(
        lambda f: np.polyval(coefficients[::-1], f.astype(float)).astype(dtype), stack
    )


def _read(path: Path, pages: str | None) -> tuple[Image, int, np.ndarray | None, dict[str, Any]]:
    """Read the stored values, their photometric kind, any palette, and ImageJ's metadata."""
    file = _open(path)
    series = file.series[0]
    page = series.keyframe
    table = None
    if page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej:  # its own only tints
        table = (page.colormap >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    sources = _list_files(file, path)
    axes = _name_axes(series, path, pages)
    size = dict.fromkeys("TCS", 1) | dict(zip(axes, series.shape, strict=True))
    if _read_orientation(page) > 4:
        size["Y"], size["X"] = size["X"], size["Y"]
    shape = tuple(size[letter] for letter in "ZYX" if letter in axes)
    headers.check_size(path, shape, size["C"] * size["S"], size["T"])
    ratio = _RATIOS.get(page.compression, headers.ANY_RATIO)
    headers.check_holds(path, series.size * page.bitspersample // 8 // len(sources), ratio)
    if not axes.startswith("T"):
        headers.check_size(path, shape, size["C"] * size["S"] * size["T"])  # it is read whole
    records = size["T"] if axes.startswith("T") else 1
    record_at = _make_record_reader(file, path, records)
    order = [axes.index(letter) for letter in "TCSZYX" if letter in axes]
    record_shape = [size[letter] // (records if letter == "T" else 1) for letter in axes]

    def frames_at(index: int) -> np.ndarray:
        values = record_at(index).reshape(record_shape).transpose(order)
        return values.reshape(size["T"] // records, -1, *shape)

    stack: Stack = LazyStack(records, lambda i: frames_at(i)[0]) if records > 1 else frames_at(0)
    metadata = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    pixels = _read_ome_pixels(file)
    grid = _read_grid(file, metadata, pixels, shape)
    notes: list[str] = []
    if grid.affine is None and "PhysicalSizeX" in pixels:
        notes.append(_NO_OME_SPACING)
    if "Z" in axes and "Z" not in series.axes and not pages:
        notes.append(
            f"The TIFF does not say what its {size['Z']} pages are, so they were read as depth. "
            "End its path in @channels, @frames or @slices to say so."
        )
    image = Image(
        stack,
        placement.with_exif_orientation(grid, _LEFT_BY_ITK.get(_read_orientation(page), 1)),
        colour=page.photometric in _COLOUR_SPACES and "S" in axes and size["C"] == 1,
        sources=tuple(sources),
        notes=tuple(notes),
    )
    image = headers.with_timing(image, _read_timing(metadata, pixels))
    return image, page.photometric, table, metadata


def _name_axes(series: Any, path: Path, pages: str | None) -> str:
    """Give each axis its letter among TZCYXS. ``pages`` is the user's word for the pages."""
    if pages:
        # tifffile saves an array of three or four planes as the planar samples of one page.
        stacked = series.axes[: series.axes.index("Y")]
        if len(stacked) > 1:
            raise InputError(f"{path} has the axes {series.axes} already. Leave out @{pages}.")
        return _PAGE_AXES[pages] * len(stacked) + series.axes[len(stacked) :]
    # An unnamed axis is depth, as in ImageJ and ITK, unless there is a named depth.
    unnamed = "T" if "Z" in series.axes else "Z"
    axes = "".join(letter if letter in "TZCYXS" else unnamed for letter in series.axes)
    if len(set(axes)) < len(axes):
        raise InputError(
            f"{path} has the shape {series.shape} and does not name its axes. "
            "Save it as an ImageJ hyperstack."
        )
    return axes


def _open(path: Path, **options: Any) -> Any:
    file: Any = tifffile.TiffFile(path, **options)
    try:
        # tifffile stops quietly at a break in the chain of pages.
        file.filehandle.seek(file.pages.next_page_offset)
        (beyond,) = struct.unpack(
            file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize)
        )
        series = file.series
        claimed = (file.imagej_metadata or {}).get("images", 0)
        if beyond or series[0].size < claimed * series[0].keyframe.size:
            raise EOFError("pages are missing")
        last = series[0][len(series[0]) - 1] if series[0].dataoffset is None else series[0].keyframe
        headers.check_holds(path, max(np.add(last.dataoffsets, last.databytecounts)))
        if len(series) > 1 and file.is_shaped and not options:  # it was saved page by page
            file.close()
            return _open(path, is_shaped=False)
        if any(2 * other.keyframe.size > series[0].keyframe.size for other in series[1:]):
            raise InputError(f"{path} holds {len(series)} separate images. Save each on its own.")
    except BaseException:
        file.close()
        raise
    return file


def _make_record_reader(file: Any, path: Path, records: int) -> Callable[[int], np.ndarray]:
    """Return a function that reads one of ``records`` equal runs of pages."""
    series = file.series[0]
    page, values, offset = series.keyframe, series.size // records, series.dataoffset
    dtype = series.dtype.newbyteorder(file.byteorder)
    is_turned = _read_orientation(page) != 1
    if offset is not None and not is_turned:
        file.close()
        headers.check_holds(path, offset + series.nbytes)
        return lambda i: np.fromfile(
            path, dtype, values, offset=offset + i * values * dtype.itemsize
        )
    lock, pages = threading.Lock(), values // page.size
    bitmap, is_one_stream = None, _is_one_stream(page) and not series.is_multifile
    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor == 3 or is_turned:
        import PIL.Image  # it turns pages upright, and needs no further package for LZW or JPEG

        # Given a path it would map the file, and scramble pages that lie on their side.
        bitmap = PIL.Image.open(path.open("rb"), formats=["TIFF"])

    def page_at(index: int) -> np.ndarray:
        stored = series[index]
        if bitmap is not None:
            return _decode_with_pillow(bitmap, stored)
        return _inflate(stored, dtype) if is_one_stream else stored.asarray()

    def record_at(index: int) -> np.ndarray:
        with lock:
            return np.array([page_at(index * pages + place) for place in range(pages)])

    for handle in filter(None, (file.filehandle, bitmap and bitmap.fp)):
        weakref.finalize(record_at, handle.close)
    return record_at


def _is_one_stream(page: Any) -> bool:
    """Tell whether a page is plain values in one Deflate strip, as vqseg writes it."""
    is_plain = page.predictor == page.fillorder == 1 and page.bitspersample in (8, 16, 32, 64)
    return is_plain and page.compression in _DEFLATE and page.chunks == page.shape


def _inflate(page: Any, dtype: np.dtype) -> np.ndarray:
    """Decompress such a page with ISA-L, which is three times as fast as tifffile's zlib."""
    handle, unpacker = page.parent.filehandle, isal_zlib.decompressobj()
    handle.seek(page.dataoffsets[0])
    content = unpacker.decompress(handle.read(page.databytecounts[0]), page.keyframe.nbytes + 1)
    if not unpacker.eof:
        raise EOFError("a page is not what its header claims")
    return np.frombuffer(content, dtype).reshape(page.shape)


def _read_orientation(page: Any) -> int:
    """Read the Orientation tag: 1 is upright, and from 5 on rows and columns are exchanged."""
    return int(page.tags.valueof("Orientation", 1)) or 1


def _decode_with_pillow(bitmap: Any, page: Any) -> np.ndarray:
    """Decode a page to the values that tifffile would give."""
    bitmap.seek(page.index)
    values, key = np.asarray(bitmap), page.keyframe
    if values.itemsize < key.dtype.itemsize:
        raise InputError("It is 16-bit colour in a compression that is not read. Use Deflate.")
    if key.photometric == PHOTOMETRIC.MINISWHITE and values.itemsize == 1:
        values = np.invert(values)
    return (np.moveaxis(values, -1, 0) if key.axes[0] == "S" else values).astype(key.dtype)


def _read_ome_pixels(file: Any) -> dict[str, Any]:
    if not file.is_ome:
        return {}
    image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
    return (image[0] if isinstance(image, list) else image)["Pixels"]


def _read_timing(metadata: dict[str, Any], pixels: dict[str, Any]) -> headers.Timing | None:
    """Prefer each plane's own time to the nominal step, in OME's header and then in ImageJ's."""
    planes, timing = pixels.get("Plane"), None
    if isinstance(planes, list) and all("DeltaT" in plane for plane in planes):
        times = {plane["TheT"]: plane["DeltaT"] for plane in planes}
        stamps = (times[frame] for frame in sorted(times))
        timing = headers.find_timing(stamps, planes[0].get("DeltaTUnit", "s"))
    if "TimeIncrement" in pixels:
        step, unit = pixels["TimeIncrement"], pixels.get("TimeIncrementUnit", "s")
    else:
        step, unit = metadata.get("finterval", 0), metadata.get("tunit", "s")
    fields = headers.parse_comment(metadata.get("Info"))
    return timing or headers.restore_timing(fields, headers.find_timing([0, step], unit))


def _read_grid(file: Any, metadata: dict[str, Any], pixels: dict[str, Any], shape: tuple) -> Grid:
    grid = Grid(shape, order="zyx")
    if pixels:
        sizes = [pixels.get(f"PhysicalSize{axis}", 0) for axis in "ZYX"]
        names = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
    else:
        across, down = file.pages.first.resolution
        sizes = [abs(metadata.get("spacing", 1)), down and 1 / down, across and 1 / across]
        names = [metadata.get(f"{axis}unit", metadata.get("unit")) for axis in ("z", "y", "")]
    spacing = np.multiply(sizes, [headers.to_millimetres(name) for name in names])
    if _read_orientation(file.pages.first) > 4:
        spacing = spacing[[0, 2, 1]]
    spacing = spacing[-len(shape) :]
    if (spacing > 0).all():
        grid = grid.with_spacing(spacing.tolist())
    # ImageJ keeps the comment when its user changes the calibration.
    annotated = headers.restore_grid(headers.parse_comment(metadata.get("Info")), grid)
    return annotated if np.allclose(annotated.steps, grid.steps, rtol=1e-4) else grid


def write(item: Image | Labels, path: Path) -> None:
    item = replace(item, grid=item.grid.squeezed())
    first, grid = item.stack[0], item.grid
    channels = 1 if isinstance(item, Labels) else len(first)
    is_rgb = isinstance(item, Image) and item.colour and first.dtype == np.uint8
    depth, rows, columns = (1, *grid.shape)[-3:]
    shape = (item.frames, depth, *((rows, columns, 3) if is_rgb else (channels, rows, columns)))

    def pages() -> Any:
        for index in range(item.frames):
            frame = (item.stack[index] if index else first).reshape(channels, depth, rows, columns)
            for plane in frame.swapaxes(0, 1):
                yield from [np.moveaxis(plane, 0, -1)] if is_rgb else plane

    metadata: dict[str, Any] = {"axes": "TZYXS" if is_rgb else "TZCYX"}
    metadata["Info"] = headers.make_comment(item)
    if grid.spacing:
        metadata |= {"unit": "mm", "spacing": grid.spacing[0] if depth > 1 else 1}
    if item.frame_interval:
        metadata["finterval"] = item.frame_interval
    if isinstance(item, Labels):  # a display range in which labels do not look black
        metadata |= {"min": 0, "max": max(int(first.max()), 1, *item.names)}
    tifffile.imwrite(
        path,
        (isal_zlib.compress(page.astype(first.dtype, copy=False).tobytes(), 1) for page in pages()),
        shape=shape,
        dtype=first.dtype,
        imagej=first.dtype.name in _IMAGEJ_TYPES,
        bigtiff=isinstance(item, Image) and math.prod(shape) * first.itemsize > 2**32 - 2**25,
        photometric="rgb" if is_rgb else "minisblack",
        resolution=(1 / grid.steps[-1], 1 / grid.steps[-2]),
        resolutionunit="none",
        metadata=metadata,
        compression="zlib",
        rowsperstrip=rows,
    )
