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
from vqseg.io.label_values import labels_from_bitmap, labels_from_image

_JPEG_NOISE = 8  # levels, at the best qualities


def read(path: Path) -> Image:
    with _open(path) as bitmap:
        return _make_image(_read_channels(bitmap, path)[:3], bitmap, path)


def read_labels(path: Path) -> Labels:
    with _open(path) as bitmap:
        table = _read_palette(bitmap) if bitmap.mode in ("P", "1") else None
        channels = (
            np.array(bitmap)[np.newaxis] if bitmap.mode == "P" else _read_channels(bitmap, path)
        )
        image, fields = _make_image(channels, bitmap, path), _read_comment(bitmap)
    if "names" in fields and not image.colour:  # vqseg wrote these values
        labels = labels_from_image(image)
    else:
        labels = labels_from_bitmap(image, table)
    if bitmap.format == "JPEG":
        labels = _threshold_jpeg(labels)
    return headers.restore_classes(labels, fields)


def _threshold_jpeg(labels: Labels) -> Labels:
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
            bitmap = PIL.Image.open(path, formats=["PNG", "JPEG", "BMP"])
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
        headers.check_size(path, bitmap.size)
        # A PNG unpacks to a bit a pixel at the least; a JPEG stores a bit for 64 pixels.
        ratio = 64 if bitmap.format == "JPEG" else headers.DEFLATE_RATIO
        headers.check_holds(path, bitmap.width * bitmap.height // 8, ratio)
        if bitmap.format == "PNG" and getattr(bitmap, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animated PNG. Save a cine loop as TIFF or video.")
    except InputError:
        bitmap.close()
        raise
    return bitmap


def _read_channels(bitmap: Any, path: Path) -> np.ndarray:
    """Decode to grey, RGB or RGBA, channels first."""
    if bitmap.mode in ("I;16", "I") or (bitmap.mode == "L" and not bitmap.has_transparency_data):
        return np.array(bitmap)[np.newaxis]
    if bitmap.mode == "1":
        return np.array(bitmap, np.uint8)[np.newaxis].clip(0, 1)
    if bitmap.format == "PNG" and bitmap.tile[0].args.endswith(";16B"):
        import cv2  # Pillow would drop the low byte of each colour

        bitmap.load()  # finds damage
        decoded: Any = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        return np.moveaxis(decoded, -1, 0)[[2, 1, 0, 3][: decoded.shape[-1]]]
    mode = "RGBA" if bitmap.has_transparency_data else "RGB"
    return np.stack([np.asarray(band) for band in bitmap.convert(mode).split()])


def _read_palette(bitmap: PIL.Image.Image) -> np.ndarray:
    """Return the red, green, blue and alpha of each index, channels first."""
    if bitmap.mode == "1":
        return np.array([[0, 255]] * 3, np.uint8)
    entries = bitmap.crop((0, 0, 256, 1))
    entries.putdata(range(256))
    return np.asarray(entries.convert("RGBA"))[0].T


def _read_comment(bitmap: PIL.Image.Image) -> dict[str, Any]:
    return headers.parse_comment(bitmap.info.get(headers.COMMENT_KEY))


def _make_image(channels: np.ndarray, bitmap: PIL.Image.Image, path: Path) -> Image:
    """Wrap the stored channels, and apply the EXIF orientation."""
    stored = Grid(channels.shape[1:], order="zyx")
    image = Image(channels[np.newaxis], stored, colour=len(channels) > 1, sources=(path,))
    orientation = bitmap.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation not in range(2, 9):
        return replace(image, grid=headers.restore_grid(_read_comment(bitmap), stored))
    upright = stored.transposed([1, 0]) if orientation > 4 else stored
    return placement.reorient(image, placement.with_exif_orientation(upright, orientation))


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    if item.frames > 1 or item.grid.squeezed().ndim > 2:
        found = f"{item.frames} frames" if item.frames > 1 else f"a volume of {item.grid}"
        raise InputError(f"{path} can hold one 2-D image, not {found}. Use .nii.gz or .tif.")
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
        bitmap = PIL.Image.fromarray(channels[0])
    elif isinstance(item, Image) and item.colour and channels.dtype == np.uint8:
        bitmap = PIL.Image.fromarray(np.moveaxis(channels, 0, -1))
    else:
        raise _would_lose_values(path)
    if isinstance(item, Labels) and bitmap.mode == "L":
        bitmap.putpalette(display.colour_table(255, item.colours).tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text(headers.COMMENT_KEY, headers.make_comment(item))
    bitmap.save(path, "PNG", pnginfo=text, compress_level=2)


def _would_lose_values(path: Path) -> InputError:
    return InputError(
        f"{path} would lose values: a PNG holds 8-bit colour, or one channel of whole numbers "
        "from 0 to 65535. Use .tif or .nii.gz."
    )
