"""What every phantom gives."""

from dataclasses import dataclass

from vqseg.image import Image, Labels


@dataclass(frozen=True)
class Phantom:
    """A simulated scan, its true labels, and the mask to segment it in, if it needs one.

    A head has its ``structures`` too.
    """

    image: Image
    truth: Labels
    mask: Labels | None = None
    structures: Labels | None = None
