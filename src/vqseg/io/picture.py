"""PNG, JPEG and BMP, through Pillow."""

import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageOps, PngImagePlugin

from vqseg.errors import InputError
from vqseg.grid import Grid
from vqseg.image import Image, Labels, whole_numbers
from vqseg.io import annotation, limits, palette
from vqseg.io.formats import Kind, has_extension
from vqseg.io.label_values import labels_from_image
from vqseg.io.paint import grey_values

_LOSSLESS = 0xC3
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, _LOSSLESS)  # start the segment with a JPEG's size and depth
# Pillow keeps the high bytes of 16-bit colours. Unpacked in these layouts, these bands are the low.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}


def read(path: Path) -> Image:
    if has_extension(path, ".jpg", ".jpeg") and (values := _deep_jpeg(path)) is not None:
        return Image(
            values[np.newaxis, np.newaxis], Grid(values.shape, order="zyx"), sources=(path,)
        )
    picture = _open(path)
    return _image(_channels(picture, path)[:3], picture, path)


def read_labels(path: Path) -> Labels:
    picture = _open(path)
    if picture.mode == "P" and _indices_are_values(picture):
        labels = labels_from_image(_image(np.array(picture)[np.newaxis], picture, path))
        table = np.reshape(picture.getpalette() or [], (-1, 3))
        used = [value for value in np.flatnonzero(picture.histogram()).tolist() if value]
        colours = {value: palette.to_hex(table[value]) for value in used if value < len(table)}
        # A grey palette was not chosen to be looked at.
        labels = replace(labels, colours=colours if np.ptp(table, axis=1).any() else {})
    else:
        channels = _channels(picture, path)
        if len(channels) == 1:
            channels = grey_values(channels, str(path))
        labels = labels_from_image(_image(channels, picture, path))
    if picture.format == "JPEG" and not np.isin(labels.array, (0, 255)).all():
        raise InputError(
            f"{path} is a JPEG, which blurs label values, and it is not plain black and white. "
            "Save labels as PNG."
        )
    return annotation.with_classes(labels, _fields(picture))


def _open(path: Path) -> PIL.Image.Image:
    """The picture as a viewer shows it."""
    picture = _header(path)
    with picture:
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _header(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            picture = PIL.Image.open(path, formats=["PNG", "JPEG", "BMP"])
    except PIL.Image.DecompressionBombError as error:
        raise InputError(
            f"{path} claims more than the limit of {limits.MAX_SLICE_PIXELS:,} pixels. Crop it."
        ) from error
    try:
        limits.check_size(path, picture.size)
        # A PNG unpacks to a bit a pixel at the least; a JPEG stores a bit for 64 pixels.
        ratio = 64 if picture.format == "JPEG" else limits.DEFLATE_RATIO
        limits.check_holds(path, picture.width * picture.height // 8, ratio)
        if picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animated PNG. Save a loop as TIFF or video.")
    except InputError:
        picture.close()
        raise
    return picture


def _deep_jpeg(path: Path) -> np.ndarray | None:
    """A JPEG of more than 8 bits, which Pillow does not open; None for any other file."""
    content, at = path.read_bytes(), 2
    while content[at : at + 1] == b"\xff" and content[at + 1] not in _FRAME_MARKERS:
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    if content[at : at + 1] != b"\xff" or content[at + 4] <= 8:
        return None
    bits, rows, columns, samples = struct.unpack_from(">BHHB", content, at + 4)
    if content[at + 1] != _LOSSLESS or samples > 1:
        raise InputError(
            f"{path} is a {bits}-bit JPEG that is lossy or in colour; beyond 8 bits only lossless "
            "grey is read. Save it as PNG or TIFF."
        )
    limits.check_size(path, (rows, columns))
    limits.check_holds(path, rows * columns, 8)
    if not content.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise EOFError("its end is missing")
    from vqseg.io.dicom.pixels import decode_lossless_jpeg

    return decode_lossless_jpeg(content, rows, columns, bits)


def _channels(picture: PIL.Image.Image, path: Path) -> np.ndarray:
    """Grey, RGB or RGBA, on the first axis."""
    if picture.mode in ("I;16", "I") or (picture.mode == "L" and not picture.has_transparency_data):
        return np.array(picture)[np.newaxis]
    if picture.mode == "1":
        return np.array(picture, np.uint8)[np.newaxis].clip(0, 1)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    channels = np.stack([np.asarray(band) for band in picture.convert(mode).split()])
    if picture.format == "PNG" and picture.mode == mode:
        with _header(path) as again:
            if (stored := again.tile[0].args) in _LOW_BYTES:
                layout, bands = _LOW_BYTES[stored]
                again.tile = [tile._replace(args=layout) for tile in again.tile]
                low = np.moveaxis(np.asarray(ImageOps.exif_transpose(again)), -1, 0)[bands]
                return channels.astype(np.uint16) << 8 | low
    return channels


def _indices_are_values(picture: PIL.Image.Image) -> bool:
    """False if an editor made the palette: it has soft edges, or the canvas is not index 0."""
    alphas = picture.info.get("transparency")
    if isinstance(alphas, bytes) and len(set(alphas) - {0, 255}) > 1:
        return False
    commonest = int(np.argmax(picture.histogram()))
    entries = picture.crop((0, 0, 2, 1))
    entries.putdata([0, commonest])
    first, canvas = np.asarray(entries.convert("RGBA"))[0].tolist()
    if commonest == 0 or first[3] == 0:
        return True
    return canvas[3] > 0 and (first[:3] == [0, 0, 0] or canvas[:3] not in ([0] * 3, [255] * 3))


def _fields(picture: PIL.Image.Image) -> dict[str, Any]:
    return annotation.parse(picture.info.get(annotation.KEY))


def _image(channels: np.ndarray, picture: PIL.Image.Image, path: Path) -> Image:
    grid = annotation.annotated_grid(_fields(picture), Grid(channels.shape[1:], order="zyx"))
    return Image(channels[np.newaxis], grid, colour=len(channels) > 1, sources=(path,))


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    if item.frames > 1 or item.grid.squeezed().ndim > 2:
        found = f"{item.frames} frames" if item.frames > 1 else f"a volume of {item.grid}"
        raise InputError(f"{path} can hold one picture, not {found}. Use .nii.gz or .tif.")
    if kind == "fractions":
        raise _would_lose_values(path)


def write(item: Image | Labels, path: Path) -> None:
    item = replace(item, grid=item.grid.squeezed())
    channels = item.stack[0].reshape(-1, *item.grid.shape)
    if channels.dtype != np.uint8:
        if not np.array_equal(channels, np.rint(channels).clip(0, np.float32(65535))):
            raise _would_lose_values(path)
        if channels.dtype != np.uint16:
            channels = whole_numbers(channels, item.name)
    if len(channels) == 1:
        picture = PIL.Image.fromarray(channels[0])
    elif isinstance(item, Image) and item.colour and channels.dtype == np.uint8:
        picture = PIL.Image.fromarray(np.moveaxis(channels, 0, -1))
    else:
        raise _would_lose_values(path)
    if isinstance(item, Labels) and picture.mode == "L":
        picture.putpalette(palette.colour_table(255, item.colours).tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text(annotation.KEY, annotation.annotate(item))
    picture.save(path, "PNG", pnginfo=text, compress_level=2)


def _would_lose_values(path: Path) -> InputError:
    return InputError(
        f"{path} would lose values: a PNG holds 8-bit colour, or one channel of whole numbers "
        "from 0 to 65535. Use .tif or .nii.gz."
    )
