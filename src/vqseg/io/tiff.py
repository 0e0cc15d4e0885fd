"""TIFF, with ImageJ's or OME's axes and calibration. Printing resolution is not anatomy."""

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
from tifffile import COMPRESSION, PHOTOMETRIC

from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.grid import Grid
from vqseg.image import Image, Labels
from vqseg.io import annotation, deflate, limits
from vqseg.io.label_values import labels_from_image
from vqseg.io.streams import map_frames

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_RATIOS = {COMPRESSION.NONE: 1, COMPRESSION.PACKBITS: 64, COMPRESSION.LZW: 2560}
_RATIOS |= dict.fromkeys((COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE), limits.DEFLATE_RATIO)
_SECONDS = {"sec": 1.0, "s": 1.0, "ms": 1e-3, "msec": 1e-3, "min": 60.0}

# What tifffile only logs about a damaged file is raised here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read(path: Path) -> Image:
    image, photometric, colormap, _ = _read(path)
    stack, colour = image.stack, image.colour
    if colour:
        stack = map_frames(lambda frame: frame[:3], stack)
    elif photometric == PHOTOMETRIC.MINISWHITE and stack[0].dtype.kind in "ub":
        stack = map_frames(np.invert, stack)
    elif photometric == PHOTOMETRIC.PALETTE and colormap is not None:
        table = (colormap >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
        stack, colour = map_frames(lambda frame: table[:, frame[0]], stack), True
    return replace(image, stack=stack, colour=colour)


def read_labels(path: Path) -> Labels:
    image, *_, fields = _read(path)
    return annotation.with_classes(labels_from_image(image), fields)


def _read(path: Path) -> tuple[Image, int, np.ndarray | None, dict[str, Any]]:
    """The stored values, what they stand for, any palette, and the annotation."""
    file = _open(path)
    series = file.series[0]
    page = series.keyframe
    colormap = None if file.is_imagej else page.colormap  # ImageJ's only tints the display
    # An axis that nobody named is depth, as in ImageJ and ITK, unless there is a named depth.
    unnamed = "T" if "Z" in series.axes else "Z"
    axes = "".join(letter if letter in "TZCYXS" else unnamed for letter in series.axes)
    if len(set(axes)) < len(axes):
        raise InputError(
            f"{path} has the shape {series.shape} and does not name its axes. "
            "Save it as an ImageJ hyperstack."
        )
    size = dict.fromkeys("TCS", 1) | dict(zip(axes, series.shape, strict=True))
    if _orientation(page) > 4:
        size["Y"], size["X"] = size["X"], size["Y"]
    shape = tuple(size[letter] for letter in "ZYX" if letter in axes)
    limits.check_size(path, shape, size["C"] * size["S"], size["T"])
    ratio = _RATIOS.get(page.compression, limits.ANY_RATIO)
    limits.check_holds(path, series.size * page.bitspersample // 8, ratio)
    if not axes.startswith("T"):
        limits.check_size(path, shape, size["C"] * size["S"] * size["T"])  # it is read whole
    records = size["T"] if axes.startswith("T") else 1
    record_at = _record_reader(file, path, records)
    order = [axes.index(letter) for letter in "TCSZYX" if letter in axes]
    record_shape = [size[letter] // (records if letter == "T" else 1) for letter in axes]

    def frames_at(index: int) -> np.ndarray:
        values = record_at(index).reshape(record_shape).transpose(order)
        return values.reshape(size["T"] // records, -1, *shape)

    stack: Stack = LazyStack(records, lambda i: frames_at(i)[0]) if records > 1 else frames_at(0)
    metadata = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    fields = annotation.parse(metadata.get("Info"))
    interval = metadata.get("finterval", 0) * _SECONDS.get(metadata.get("tunit", "sec"), 0)
    notes = []
    if "Z" in axes and "Z" not in series.axes:
        notes.append(
            f"The TIFF's {size['Z']} pages were read as depth. If they are time, save it as an "
            "ImageJ hyperstack with frames."
        )
    image = Image(
        stack,
        _grid(file, metadata, fields, shape),
        frame_interval=float(interval) if interval > 0 and size["T"] > 1 else None,
        colour=page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and size["C"] == 1,
        sources=(path,),
        notes=tuple(notes),
    )
    return image, page.photometric, colormap, fields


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
        limits.check_holds(path, max(np.add(last.dataoffsets, last.databytecounts)))
        if len(series) > 1 and file.is_shaped and not options:  # it was saved page by page
            file.close()
            return _open(path, is_shaped=False)
        if any(2 * other.keyframe.size > series[0].keyframe.size for other in series[1:]):
            raise InputError(f"{path} holds {len(series)} separate images. Save each on its own.")
    except BaseException:
        file.close()
        raise
    return file


def _record_reader(file: Any, path: Path, records: int) -> Callable[[int], np.ndarray]:
    """Reads the values of one of ``records`` equal runs of pages."""
    series = file.series[0]
    page, values, offset = series.keyframe, series.size // records, series.dataoffset
    dtype = series.dtype.newbyteorder(file.byteorder)
    is_turned = _orientation(page) != 1
    if offset is not None and not is_turned:
        file.close()
        limits.check_holds(path, offset + series.nbytes)
        return lambda i: np.fromfile(
            path, dtype, values, offset=offset + i * values * dtype.itemsize
        )
    lock, pages = threading.Lock(), values // page.size
    picture = None
    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor == 3 or is_turned:
        import PIL.Image  # it turns pages upright, and needs no further package for LZW or JPEG

        # Given a path it would map the file, and scramble pages that lie on their side.
        picture = PIL.Image.open(path.open("rb"), formats=["TIFF"])

    def page_at(index: int) -> np.ndarray:
        stored = series[index]
        return stored.asarray() if picture is None else _with_pillow(picture, stored)

    def record_at(index: int) -> np.ndarray:
        with lock:
            return np.array([page_at(index * pages + place) for place in range(pages)])

    for handle in filter(None, (file.filehandle, picture and picture.fp)):
        weakref.finalize(record_at, handle.close)
    return record_at


def _orientation(page: Any) -> int:
    """1 is upright; from 5 on, rows and columns change places."""
    return int(page.tags.valueof("Orientation", 1)) or 1


def _with_pillow(picture: Any, page: Any) -> np.ndarray:
    """A page's values as tifffile would give them."""
    picture.seek(page.index)
    values, key = np.asarray(picture), page.keyframe
    if values.itemsize < key.dtype.itemsize:
        raise InputError("It is 16-bit colour in a compression that is not read. Use Deflate.")
    if key.photometric == PHOTOMETRIC.MINISWHITE and values.itemsize == 1:
        values = np.invert(values)
    return (np.moveaxis(values, -1, 0) if key.axes[0] == "S" else values).astype(key.dtype)


def _grid(file: Any, metadata: dict[str, Any], fields: dict[str, Any], shape: tuple) -> Grid:
    grid = Grid(shape, order="zyx")
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        sizes = [pixels.get(f"PhysicalSize{axis}", 0) for axis in "ZYX"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
    else:
        across, down = file.pages.first.resolution
        sizes = [abs(metadata.get("spacing", 1)), down and 1 / down, across and 1 / across]
        units = [metadata.get(f"{axis}unit", metadata.get("unit")) for axis in ("z", "y", "")]
    scales = [annotation.MILLIMETRES.get(str(unit).lower(), 0) for unit in units]
    spacing = np.multiply(sizes, scales)[-len(shape) :]
    if (spacing > 0).all():
        grid = grid.with_spacing(spacing.tolist())
    # ImageJ keeps the annotation when its user changes the calibration.
    annotated = annotation.annotated_grid(fields, grid)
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
                yield from map(deflate.compress, [np.moveaxis(plane, 0, -1)] if is_rgb else plane)

    metadata: dict[str, Any] = {"axes": "TZYXS" if is_rgb else "TZCYX"}
    metadata["Info"] = annotation.annotate(item)
    if grid.spacing:
        metadata |= {"unit": "mm", "spacing": grid.spacing[0] if depth > 1 else 1}
    if item.frame_interval:
        metadata["finterval"] = item.frame_interval
    if isinstance(item, Labels):  # a display range in which labels do not look black
        metadata |= {"min": 0, "max": max(int(first.max()), 1, *item.names)}
    tifffile.imwrite(
        path,
        pages(),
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
