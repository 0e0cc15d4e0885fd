"""An object as a plain mask."""

from dataclasses import replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Labels
from vqseg.core.result import Result


def object_mask(result: Result, value: int | None = None) -> Labels:
    """Make a mask with a result's object as 1, and everything else as 0.

    Parameters
    ----------
    result
        What ``segment`` gave.
    value
        The class that is the object. By default, all classes but ``result.background``.

    Returns
    -------
    Labels
        On the result's grid, with its frames, ready for ``write``.

    Examples
    --------
    >>> import vqseg
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> object_mask(vqseg.segment(speckle, "l2lvq"), 2).array[32, [8, 56]].tolist()
    [0, 1]
    """
    if value is None and "mask" in result.maps:
        return result.map("mask")
    if value is None and result.background is None:
        raise InputError(
            f"None of the classes {list(result.classes)} is known to be the background. "
            "Say which is the object, with --object N (value=N)."
        )
    if value is not None and value not in result.classes:
        raise InputError(
            f"Asked for the object {value}, but the result's classes are {list(result.classes)}."
        )
    labels = result.labels

    def as_mask(frame: np.ndarray) -> np.ndarray:
        inside = (frame != 0) & (frame != result.background) if value is None else frame == value
        return inside.astype(np.uint8)

    names = {1: labels.names[value]} if value and value in labels.names else {}
    return replace(labels, stack=map_frames(as_mask, labels.stack), names=names, colours={})
