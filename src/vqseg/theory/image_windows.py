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
    """The 7×7 windows of the first frame, a row each, as the preset "l2lvq" takes them.

    Of more than ``most`` pixels in the ``mask``, that many are taken. Rows keep the image's order,
    which ``analyse`` needs to allow for their overlap.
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
