"""PNG, JPEG and BMP, through Pillow."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ExifTags, PngImagePlugin

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, whole_numbers
from vqseg.io import display, headers, placement
from vqseg.io.formats import Kind, has_extension
from vqseg.io.label_values import labels_from_image, labels_from_picture
from vqseg.io.placement import turn_to

_JPEG_NOISE = 8  # levels, at the best qualities


def read(path: Path) -> Image:
    with _open(path) as picture:
        return _image(_channels(picture, path)[:3], picture, path)


def read_labels(path: Path) -> Labels:
    with _open(path) as picture:
        table = _colour_table(picture) if picture.mode in ("P", "1") else None
        channels = (
            np.array(picture)[np.newaxis] if picture.mode == "P" else _channels(picture, path)
        )
        image, fields = _image(channels, picture, path), _fields(picture)
    if "names" in fields and not image.colour:  # vqseg wrote these values
        labels = labels_from_image(image)
    else:
        labels = labels_from_picture(image, table)
    if picture.format == "JPEG":
        labels = _black_and_white(labels)
    return headers.with_classes(labels, fields)


def _black_and_white(labels: Labels) -> Labels:
    white = labels.array >= 255 - _JPEG_NOISE
    if labels.array[~white].max(initial=0) > (_JPEG_NOISE if white.any() else 0):
        raise InputError(
            f"{labels.name} is a JPEG, which blurs label values, and it is not plain black and "
            "white. Save labels as PNG."
        )
    return replace(labels, stack=white[np.newaxis] * np.uint8(255))


def _open(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            picture = PIL.Image.open(path, formats=["PNG", "JPEG", "BMP"])
    except PIL.Image.DecompressionBombError as error:
        raise InputError(
            f"{path} claims more than the limit of {headers.MAX_SLICE_PIXELS:,} pixels. Crop it."
        ) from error
    except PIL.UnidentifiedImageError as error:
        if not has_extension(path, ".jpg", ".jpeg"):
            raise
        raise InputError(
            f"{path} is cut off, damaged or a JPEG of more than 8 bits, which is not read. "
            "Save it as PNG or TIFF."
        ) from error
    try:
        headers.check_size(path, picture.size)
        # A PNG unpacks to a bit a pixel at the least; a JPEG stores a bit for 64 pixels.
        ratio = 64 if picture.format == "JPEG" else headers.DEFLATE_RATIO
        headers.check_holds(path, picture.width * picture.height // 8, ratio)
        if picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animated PNG. Save a loop as TIFF or video.")
    except InputError:
        picture.close()
        raise
    return picture


def _channels(picture: Any, path: Path) -> np.ndarray:
    """Grey, RGB or RGBA, on the first axis."""
    if picture.mode in ("I;16", "I") or (picture.mode == "L" and not picture.has_transparency_data):
        return np.array(picture)[np.newaxis]
    if picture.mode == "1":
        return np.array(picture, np.uint8)[np.newaxis].clip(0, 1)
    if picture.format == "PNG" and picture.tile[0].args.endswith(";16B"):
        import cv2  # Pillow would drop the low byte of each colour

        picture.load()  # finds damage
        decoded: Any = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        return np.moveaxis(decoded, -1, 0)[[2, 1, 0, 3][: decoded.shape[-1]]]
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return np.stack([np.asarray(band) for band in picture.convert(mode).split()])


def _colour_table(picture: PIL.Image.Image) -> np.ndarray:
    """Red, green, blue and alpha of each index, on the first axis."""
    if picture.mode == "1":
        return np.array([[0, 255]] * 3, np.uint8)
    entries = picture.crop((0, 0, 256, 1))
    entries.putdata(range(256))
    return np.asarray(entries.convert("RGBA"))[0].T


def _fields(picture: PIL.Image.Image) -> dict[str, Any]:
    return headers.parse(picture.info.get(headers.KEY))


def _image(channels: np.ndarray, picture: PIL.Image.Image, path: Path) -> Image:
    """The stored channels, turned as a viewer shows them."""
    stored = Grid(channels.shape[1:], order="zyx")
    image = Image(channels[np.newaxis], stored, colour=len(channels) > 1, sources=(path,))
    orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation not in range(2, 9):
        return replace(image, grid=headers.annotated_grid(_fields(picture), stored))
    upright = stored.transposed([1, 0]) if orientation > 4 else stored
    return turn_to(image, placement.turned(upright, orientation))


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
        picture.putpalette(display.colour_table(255, item.colours).tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text(headers.KEY, headers.annotate(item))
    picture.save(path, "PNG", pnginfo=text, compress_level=2)


def _would_lose_values(path: Path) -> InputError:
    return InputError(
        f"{path} would lose values: a PNG holds 8-bit colour, or one channel of whole numbers "
        "from 0 to 65535. Use .tif or .nii.gz."
    )
