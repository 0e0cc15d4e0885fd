"""Read scans and labels from files."""

from pathlib import Path

import numpy as np

from vqseg.atomic import PathLike
from vqseg.grid import Grid
from vqseg.image import Image, Labels, whole_numbers


def _read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    if path.suffix == ".png":
        import PIL.Image

        return np.asarray(PIL.Image.open(path)), None
    import nibabel

    file = nibabel.Nifti1Image.load(path)
    return np.asarray(file.dataobj), file.affine


def read_image(*paths: PathLike) -> Image:
    """Read one scan. Several paths are its channels."""
    sources = tuple(map(Path, paths))
    parts = [_read(path) for path in sources]
    array = np.stack([array for array, _ in parts])
    stack = np.moveaxis(array, -1, 0) if array.ndim == 5 else array[np.newaxis]
    return Image(stack, Grid(stack.shape[2:], parts[0][1]), sources=sources)


def read_labels(path: PathLike) -> Labels:
    """Read a mask, scribbles or labels."""
    array, affine = _read(Path(path))
    stack = whole_numbers(array, str(path))[np.newaxis]
    return Labels(stack, Grid(array.shape, affine), sources=(Path(path),))
