"""Find how one scan lies against another."""

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.imaging.registration.rigid import Registration, find_motion
from vqseg.imaging.resample import require_one_space
from vqseg.io.inputs import ImageLike, as_image


def register(moving: ImageLike, fixed: ImageLike) -> np.ndarray:
    """The rigid motion between two scans of one head, in any contrasts.

    Slices may be thick, and either scan may cover only part of the other. Two pictures move in
    their plane. Scans with no clear match raise ``InputError``.

    Parameters
    ----------
    moving, fixed
        Each an ``Image``, an array or a path. Of several channels or frames, the first counts.

    Returns
    -------
    numpy.ndarray
        4×4 in RAS millimetres, from a point of ``fixed`` to its place in ``moving``.
        ``resample(moving, fixed.grid, motion)`` then overlays ``fixed``.

    References
    ----------
    .. [1] F. Maes, A. Collignon, D. Vandermeulen, G. Marchal and P. Suetens, "Multimodality image
       registration by maximization of mutual information", IEEE Transactions on Medical Imaging
       16(2), 187-198, 1997.

    Examples
    --------
    >>> from vqseg.phantoms.brain import brain_phantom
    >>> t1, t2 = brain_phantom().image.array[:2]
    >>> fixed = Image.from_array(t1, affine=np.diag([2, 2, 2, 1]))
    >>> moving = Image.from_array(t2[3:], affine=np.diag([2, 2, 2, 1]))
    >>> round(register(moving, fixed)[0, 3])
    -6
    """
    return registration_of(as_image(moving), as_image(fixed)).motion


def registration_of(moving: Image, fixed: Image) -> Registration:
    """``register``, with how far the motion goes."""
    require_one_space(moving.grid, fixed.grid, moving.name)
    one, other = (each.grey() if each.colour else each.stack[0][0] for each in (moving, fixed))
    if (found := find_motion(one, moving.grid, other, fixed.grid)) is None:
        first, second = (
            each.name if each.sources else f"the {role} image"
            for each, role in ((moving, "moving"), (fixed, "fixed"))
        )
        raise InputError(
            f"Found no rigid motion under which {first} matches {second}. Check that they show "
            "the same head, and that their headers have its orientation about right."
        )
    return found
