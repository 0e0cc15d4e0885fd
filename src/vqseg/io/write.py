"""Write labels and images on their source's grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write, check_outputs
from vqseg.core.frames import map_frames
from vqseg.core.image import Image, Labels
from vqseg.io.formats import FORMATS, Format, Kind, has_extension
from vqseg.io.label_values import narrow_dtype
from vqseg.io.placement import needs_shear, reverse_axes


def write(item: Labels | Image, path: PathLike) -> None:
    """Write labels, or an image such as probabilities, in the format of the extension.

    Parameters
    ----------
    item
        What to write. The file never takes the place of one of its ``sources``.
    path
        The file, which appears whole or not at all. A format that would lose values or dimensions
        is refused.

    Examples
    --------
    >>> write(vqseg.phantoms.lesion_phantom(shape=(64, 80)).truth, "truth.seg.nrrd")
    """
    if not isinstance(item, Labels | Image):
        raise InputError(
            f"Found a {type(item).__name__} to write; expected Labels or an Image. "
            "Give result.labels, or wrap an array with Labels.from_array."
        )
    path = Path(path)
    check_writable(path, item, "labels" if isinstance(item, Labels) else "image")
    chosen = _choose_format(path)
    if isinstance(item, Labels):
        item = replace(item, stack=narrow_dtype(item.stack, item.name))
    else:
        item = replace(item, stack=map_frames(_to_storable, item.stack))
        if chosen.order == "zyx":  # the new image is upright, in ITK too
            item = replace(item, grid=replace(item.grid, itk_transform=None))
    if chosen.order and (grid := item.grid.in_order(chosen.order)) is not item.grid:
        stack = map_frames(lambda frame: reverse_axes(frame, grid.ndim), item.stack)
        item = replace(item, stack=stack, grid=grid)
    with atomic_write(path) as temporary:
        try:
            chosen.load(path).write(item, temporary)
        except InputError as error:
            raise InputError(str(error).replace(str(temporary), str(path))) from error


def check_writable(path: PathLike, image: Image | Labels, kind: Kind = "labels") -> None:
    """Refuse, before any work is done, a path that cannot take a result for ``image``.

    ``kind`` is "labels", "image" (intensities) or "fractions" (such as probabilities).
    """
    path = Path(path)
    check_outputs([path], image.sources)
    module = _choose_format(path).load(path)
    if hasattr(module, "check"):
        module.check(path, image, kind)


def default_extension(image: Image | Labels) -> str:
    """Choose the extension that suits the labels of ``image``."""
    grid = image.grid
    if needs_shear(image):
        return ".nrrd"
    if grid.oriented or grid.order == "xyz" or grid.ndim == 3:
        return ".nii.gz"
    return ".png" if image.frames == 1 else ".tif"


def _choose_format(path: Path) -> Format:
    for candidate in FORMATS:
        if has_extension(path, *candidate.written):
            return candidate
    known = ", ".join(extension for candidate in FORMATS for extension in candidate.written)
    raise InputError(f"{path} is in no format that vqseg writes. End its name in one of {known}.")


def _to_storable(frame: np.ndarray) -> np.ndarray:
    """Convert a frame to a type that every format supports."""
    stand_ins = {"bool": "uint8", "float16": "float32"}
    return frame.astype(stand_ins.get(frame.dtype.name, frame.dtype.name), copy=False)
