"""The MNI152 template: the ICBM 2009a nonlinear symmetric average, stripped, at 1 mm."""

from functools import cache
from pathlib import Path

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Image

FILE = Path(__file__).with_name("mni152.npz")  # under the terms in mni152.COPYING
_SHAPE = (197, 233, 189)


@cache
def mni152() -> Image:
    """Read the template that ``register`` knows as "mni152".

    Returns
    -------
    Image
        MNI152NLin2009aSym at 1 mm. It is stripped, so it is above 0 only in the brain.

    Examples
    --------
    >>> mni152().grid.shape
    (197, 233, 189)
    """
    # The file holds the left half, as the differences between neighbours, which compress better.
    with np.load(FILE) as file:
        left, affine = file["differences"].cumsum(axis=1, dtype=np.uint8), file["affine"]
    values = np.asfortranarray(np.concatenate([left, left[-2::-1]]))
    values.flags.writeable = False
    return Image(values[np.newaxis, np.newaxis], Grid(values.shape, affine, order="xyz"))


def is_template(image: Image) -> bool:
    """Tell whether an image is the template, perhaps read from a user's own copy."""
    if image.grid.shape != _SHAPE or image.frames > 1 or image.channels > 1:
        return False
    return image.grid.matches(mni152().grid) and np.array_equal(image.array, mni152().array)
