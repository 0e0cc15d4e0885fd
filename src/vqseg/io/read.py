"""Read scans and labels from files."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from vqseg.atomic import PathLike
from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.image import Image, Labels, luma
from vqseg.io.channels import contrast_in, join_channels
from vqseg.io.formats import FORMATS, find_format, reading, split_series
from vqseg.io.label_values import labels_from_image
from vqseg.io.streams import map_frames
from vqseg.kernels.threads import parallel_map


def read_image(*paths: PathLike) -> Image:
    """Read one scan. Several paths are its channels, and come out on the grid of the first.

    A path is a file, or a folder of DICOM files. ``"folder@7"`` chooses series 7 of several.
    The frames of a loop are decoded when they are asked for, so its file must stay in place.
    """
    if not paths:
        raise InputError("Found no image to read. Give a file, or one for each channel.")
    readers = [(path, *_reader(path)) for path in map(Path, paths)]  # imports, on this thread
    return join_channels(parallel_map(lambda reader: _read_one(*reader), readers))


def read_labels(path: PathLike) -> Labels:
    """Read a mask, scribbles or labels. Colours become values; transparent and black are 0."""
    path = Path(path)
    module, kind = _reader(path)
    with reading(path, kind):
        if hasattr(module, "read_labels"):
            labels = module.read_labels(path)
        else:
            labels = labels_from_image(module.read(path))
        return replace(labels, stack=_guarded(labels.stack, path, kind))


def _reader(path: Path) -> tuple[ModuleType, str]:
    with reading(path, "a scan"):
        stored = split_series(path)[0]
        if not (stored.is_file() or stored.is_dir()):
            raise InputError(f"{path} does not exist, or is no file or folder. Check the path.")
        found = find_format(path)
    if found is None:
        known = ", ".join(extension for each in FORMATS for extension in each.extensions)
        raise InputError(
            f"{path} is not DICOM, and has none of the extensions {known}. Convert or rename it."
        )
    return found.load(path), found.name


def _read_one(path: Path, module: ModuleType, kind: str) -> Image:
    with reading(path, kind):
        image = module.read(path)
        image = replace(image, stack=_guarded(image.stack, path, kind))
        first = image.stack[0]
    if first.dtype.kind not in "uif":
        raise InputError(f"{path} holds {first.dtype}; expected real numbers. Save the magnitude.")
    # A blank first frame says nothing about the colours of a loop.
    if image.colour and _is_grey(first) and (image.frames == 1 or np.ptp(first) > 0):
        image = replace(image, stack=map_frames(_grey, image.stack), colour=False)
    if image.channels == 1 and not image.channel_names and (contrast := contrast_in(path.name)):
        image = replace(image, channel_names=(contrast,))
    return image


def _guarded(stack: Stack, path: Path, kind: str) -> Stack:
    """Frames in this machine's byte order. The first is kept; a bad one raises InputError."""

    def decode(index: int) -> np.ndarray:
        with reading(path, kind):
            frame = stack[index]
        dtype = np.uint8 if frame.dtype == bool else frame.dtype.newbyteorder("=")
        return frame.astype(dtype, copy=not frame.flags.writeable)

    first = decode(0)
    if len(stack) == 1:
        return first[np.newaxis]
    return LazyStack(len(stack), lambda index: decode(index) if index else first)


def _is_grey(rgb: np.ndarray) -> bool:
    return np.array_equal(rgb[0], rgb[1]) and np.array_equal(rgb[0], rgb[2])


def _grey(rgb: np.ndarray) -> np.ndarray:
    return (rgb[0].copy() if _is_grey(rgb) else np.rint(luma(rgb)).astype(rgb.dtype))[np.newaxis]
