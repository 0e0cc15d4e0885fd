"""Read scans and labels from files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.frames import Stack, as_array, lazy_stack, map_frames
from vqseg.core.image import Image, Labels, is_grey, to_grey
from vqseg.core.threads import parallel_map
from vqseg.io import annotations, headers, nnunet
from vqseg.io.channels import contrast_in, join_channels
from vqseg.io.formats import (
    ANNOTATIONS,
    DETACHABLE,
    FORMATS,
    TIFF,
    explain_errors,
    find_format,
    has_extension,
    split_series,
)
from vqseg.io.label_values import labels_from_image
from vqseg.io.paint import BlackOnWhite


def read_image(*paths: PathLike) -> Image:
    """Read one scan, with its geometry.

    Parameters
    ----------
    *paths
        A file, or a folder of DICOM files; ``"folder@7"`` chooses series 7 of several. Several
        paths are the scan's channels, and come out on the grid of the first. ``"a.tif@channels"``,
        ``@frames`` or ``@slices`` says what a TIFF's pages are.

    Returns
    -------
    Image
        A cine loop's frames are decoded on demand, so its file must stay in place.

    Examples
    --------
    >>> vqseg.write(vqseg.phantoms.lesion_phantom(shape=(64, 80)).image, "scan.nrrd")
    >>> image = read_image("scan.nrrd")
    >>> image.channels, image.grid.spacing
    (1, (0.15625, 0.15625))
    """
    if not paths:
        raise InputError("Found no image to read. Give a file, or one for each channel.")
    readers = [(path, *_find_reader(path)) for path in map(Path, paths)]  # imports, on this thread
    return join_channels(parallel_map(lambda reader: _read_one(*reader), readers))


def read_labels(path: PathLike) -> Labels:
    """Read a mask, scribbles or labels.

    Parameters
    ----------
    path
        A file of whole numbers, a segmentation from 3D Slicer or DICOM, or a painted image,
        whose canvas becomes 0 and whose colours become values. Or annotations from LabelMe, ImageJ,
        COCO or CVAT; ``"annotations.json@a.png"`` chooses one image of several.

    Returns
    -------
    Labels
        With the names and colours that the file gives its classes.

    Examples
    --------
    >>> vqseg.write(vqseg.phantoms.lesion_phantom(shape=(64, 80)).truth, "truth.png")
    >>> np.unique(read_labels("truth.png").array).tolist()
    [1, 2]
    """
    path = Path(path)
    stored = split_series(path)[0]
    if has_extension(stored, *ANNOTATIONS) and stored.is_file():
        with explain_errors(path, "an annotation file"):
            labels = annotations.read_labels(path)
            return replace(labels, stack=_guard_frames(labels.stack, path, "an annotation file"))
    module, kind = _find_reader(path)
    path, pages = _split_pages(path)
    with explain_errors(path, kind):
        if kind == TIFF.name:
            labels = module.read_labels(path, pages)
        elif pages:
            raise InputError(f"{path} is followed by @{pages}, but labels have one channel.")
        elif hasattr(module, "read_labels"):
            labels = module.read_labels(path)
        else:
            labels = labels_from_image(module.read(path))
        labels = replace(labels, stack=_guard_frames(labels.stack, path, kind))
    return labels if labels.names else _name_from_data_set(labels, path)


def _name_from_data_set(labels: Labels, path: Path) -> Labels:
    """Take class names from the dataset.json, or the list of classes, beside a mask's folder."""
    folder = path.absolute().parent
    is_nnunet = folder.name in ("labelsTr", "labelsTs")
    if is_nnunet and (found := nnunet.read_description(folder.parent)):
        return nnunet.name_classes(labels, found)
    if folder.name.casefold() not in ("masks", "labels") or labels.painted:
        return labels
    values = annotations.read_class_list(folder.parent)
    if not values or labels.stack[0].max() > max(values.values()):  # such as 0 and 255
        return labels
    return replace(labels, names={value: name for name, value in values.items() if value})


def read_mask(path: PathLike) -> Labels:
    """Read a mask: as ``read_labels``, but in black on white the black is a hole."""
    try:
        return read_labels(path)
    except BlackOnWhite:
        image = read_image(path)
    inside = map_frames(lambda frame: frame[:1] > frame.max() / 2, image.stack)
    return labels_from_image(replace(image, stack=inside, colour=False))


def stored_files(path: PathLike) -> tuple[Path, ...]:
    """List the existing files that reading ``path`` may open, without reading its voxels.

    These are the file and its detached data, or all files in a folder. A damaged header
    raises nothing here: reading it does.
    """
    path = split_series(path)[0]
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    if has_extension(path, *DETACHABLE):
        with suppress(InputError):
            module, kind = _find_reader(path)
            with explain_errors(path, kind):
                files += module.data_files(path)
    return tuple(file for file in dict.fromkeys(files) if file.is_file())


def _find_reader(path: Path) -> tuple[ModuleType, str]:
    """Import the module for the format of ``path``, and return it with the format's name."""
    with explain_errors(path, "a scan"):
        stored = split_series(path)[0]
        if not (stored.is_file() or stored.is_dir()):
            raise InputError(f"{path} does not exist, or is no file or folder. Check the path.")
        found = find_format(path)
    if found is None and has_extension(stored, *ANNOTATIONS):
        raise InputError(f"{path} is no scan. Give annotations as labels, and unpack an archive.")
    if found is None:
        known = ", ".join(extension for other in FORMATS for extension in other.extensions)
        raise InputError(
            f"{path} is not DICOM, and has none of the extensions {known}. Convert or rename it."
        )
    return found.load(path), found.name


def _split_pages(path: Path) -> tuple[Path, str | None]:
    """Split off the ``@channels``, ``@frames`` or ``@slices`` of a file's path."""
    stored, pages = split_series(path)
    if pages is None or stored.is_dir():
        return path, None
    known = ("channels", "frames", "slices") if find_format(stored) is TIFF else ("channels",)
    if pages not in known:
        raise InputError(f"{stored} is followed by @{pages}; expected @{' or @'.join(known)}.")
    return stored, pages


def _frames_as_channels(image: Image) -> Image:
    """Reinterpret the fourth axis of a file, which is otherwise read as time."""
    if image.frames == 1 and image.channels > 1:
        return image
    if image.frames == 1 or image.channels > 1:
        raise InputError(
            f"{image.name} has no fourth axis that could be channels. Leave out the @."
        )
    headers.check_size(image.name, image.grid.shape, image.frames)
    stack = as_array(image.stack).swapaxes(0, 1)
    return replace(image, stack=stack, frame_interval=None, frame_times=None)


def _read_one(path: Path, module: ModuleType, kind: str) -> Image:
    path, pages = _split_pages(path)
    with explain_errors(path, kind):
        if kind == TIFF.name:
            image = module.read(path, pages)
        else:
            image = _frames_as_channels(module.read(path)) if pages else module.read(path)
        image = replace(image, stack=_guard_frames(image.stack, path, kind))
        first = image.stack[0]
    if first.dtype.kind not in "uif":
        raise InputError(f"{path} holds {first.dtype}; expected real numbers. Save the magnitude.")
    # A blank first frame says nothing about the colours of a cine loop.
    if image.colour and is_grey(first) and (image.frames == 1 or np.ptp(first) > 0):
        image = replace(image, stack=map_frames(to_grey, image.stack), colour=False)
    if image.channels == 1 and not image.channel_names and (contrast := contrast_in(path.name)):
        image = replace(image, channel_names=(contrast,))
    return image


def _guard_frames(stack: Stack, path: Path, kind: str) -> Stack:
    """Convert frames to native byte order, cache the first, and explain decoding errors."""

    def decode(index: int) -> np.ndarray:
        with explain_errors(path, kind):
            frame = stack[index]
        dtype = np.uint8 if frame.dtype == bool else frame.dtype.newbyteorder("=")
        return frame.astype(dtype, copy=not frame.flags.writeable)

    first = decode(0)
    return lazy_stack(len(stack), lambda index: decode(index) if index else first)
