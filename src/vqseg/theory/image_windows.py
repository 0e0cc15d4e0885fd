"""An image's own windows, as samples to analyse."""

import numpy as np
from numpy.typing import ArrayLike

from vqseg.errors import InputError
from vqseg.features.windows import window_shape, windows_at
from vqseg.image import Image, Labels
from vqseg.theory.checks import check_count


def windows(
    image: Image | ArrayLike, mask: Labels | ArrayLike | None = None, *, most: int = 65_536
) -> np.ndarray:
    """Take the 7×7 windows of an image's first frame, as the preset "l2lvq" does.

    Parameters
    ----------
    image
        An ``Image`` or an array.
    mask
        Only windows around its non-zero pixels are taken.
    most
        Of more pixels than this, so many are drawn.

    Returns
    -------
    numpy.ndarray
        A row for each window. Rows keep the image's order, which ``analyse`` needs to allow for
        their overlap.

    Examples
    --------
    >>> windows(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, most=1000).shape
    (1000, 49)
    """
    check_count("most", most)
    image = image if isinstance(image, Image) else Image.from_array(image)
    grid = image.grid.squeezed()
    inside = np.ones(grid.shape, bool)
    if mask is not None:
        inside = np.squeeze(mask.stack[0] if isinstance(mask, Labels) else np.asarray(mask)) != 0
    if inside.shape != grid.shape or not inside.any():
        raise InputError(
            f"The mask is {inside.shape} with {inside.sum()} pixels marked; expected the image's"
            f" shape, {grid.shape}, and at least one."
        )
    pixels = np.flatnonzero(inside)
    if len(pixels) > most:
        pixels = np.sort(np.random.default_rng(0).choice(pixels, most, replace=False))
    channels = image.grey() if image.colour else image.stack[0]
    return windows_at(channels.reshape(-1, *grid.shape), pixels, window_shape(grid))
