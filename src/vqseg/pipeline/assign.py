"""Give a codebook's prototypes their classes."""

import unicodedata
from collections.abc import Mapping

from vqseg.atomic import PathLike
from vqseg.image import lowest_unused
from vqseg.io.codebook import read_assignment
from vqseg.model import Model
from vqseg.presets.multispectral import assigned


def assign(model: Model, classes: Mapping[int, int | str] | PathLike) -> Model:
    """Give a codebook's prototypes their classes.

    Parameters
    ----------
    model
        From the preset "multispectral", without scribbles.
    classes
        Prototype (from 1) -> a class's number or name; or an edited table from ``write_codebook``.
        Names take the lowest free numbers, in the order of their first prototypes. A prototype
        that is left out follows the nearest one that is not.

    Returns
    -------
    Model
        It labels each voxel with the class of its nearest prototype.

    References
    ----------
    .. [1] A. Wismüller, F. Vietze and D. R. Dersch, "Segmentation with neural networks", in
       Handbook of Medical Imaging, Academic Press, 2000.

    Examples
    --------
    >>> image = vqseg.phantoms.lesion_phantom(shape=(64, 64)).image
    >>> codebook = vqseg.segment(image, "multispectral").model
    >>> assign(codebook, {1: "fluid", 32: "tissue"}).class_names
    {1: 'fluid', 2: 'tissue'}
    """
    if not isinstance(classes, Mapping):
        classes = read_assignment(classes, model)
    numbers: dict[str, int] = {}
    names: dict[int, str] = {}
    values = {}
    for prototype, given in sorted(classes.items()):
        if isinstance(given, str):
            key = unicodedata.normalize("NFKC", given).casefold()  # however it was typed
            if key not in numbers:
                numbers[key] = lowest_unused(
                    [n for n in classes.values() if not isinstance(n, str)] + [*names]
                )
                names[numbers[key]] = given
            given = numbers[key]
        values[prototype] = given
    return assigned(model, values, names)
