"""What every phantom gives."""

from dataclasses import dataclass

from vqseg.core.image import Image, Labels


@dataclass(frozen=True)
class Phantom:
    """A simulated scan with its true labels.

    Attributes
    ----------
    image, truth
        The scan, and each voxel's class.
    mask
        The voxels to segment, if the scan needs a mask.
    structures
        A head's structures, with FreeSurfer's numbers.

    Examples
    --------
    >>> phantom = vqseg.phantoms.lesion_phantom(shape=(64, 64))
    >>> phantom.truth.grid.matches(phantom.image.grid), phantom.mask
    (True, None)
    """

    image: Image
    truth: Labels
    mask: Labels | None = None
    structures: Labels | None = None
