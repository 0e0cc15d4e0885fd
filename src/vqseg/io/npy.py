"""NumPy's own files, which hold values and no geometry."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels, image_from_bare_array
from vqseg.io import headers
from vqseg.io.formats import Kind
from vqseg.io.label_values import labels_from_image


def read(path: Path) -> Image:
    return replace(image_from_bare_array(_load(path)), sources=(path,))


def read_labels(path: Path) -> Labels:
    array = _load(path)
    image = Image.from_array(array, frame_axis=0 if array.ndim == 4 else None)
    return labels_from_image(replace(image, sources=(path,)))


def _load(path: Path) -> np.ndarray:
    mapped = np.lib.format.open_memmap(path, "r")  # refuses pickles, and claims beyond the file
    headers.check_size(path, mapped.shape)
    return np.array(mapped)


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    if kind != "labels" and item.frames > 1:
        raise InputError(
            f"{path} cannot tell frames from depth. Use .nii.gz or .tif for a cine loop."
        )


def write(item: Image | Labels, path: Path) -> None:
    """Write frames first and channels last, which is how bare arrays are read."""
    array = item.array
    if isinstance(item, Image) and item.channels > 1:
        array = np.moveaxis(array, 0, -1)
    with path.open("wb") as file:
        np.save(file, array)
