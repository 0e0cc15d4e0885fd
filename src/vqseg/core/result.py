"""What a segmentation gives."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, overload

from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model


@dataclass(frozen=True, eq=False)
class Result:
    """Labels on the source's grid, and what goes with them.

    Attributes
    ----------
    labels
        The label of every voxel, in every frame.
    model
        What gave the labels, to save or to apply to another scan.
    classes
        The label values, in the order of the channels of ``probabilities``.
    maps
        Further images and labels by name, each computed when called.
    settings
        What reproduces the result: preset, classes, box, seed, spacing and version, and whether
        there were a mask, scribbles and a model.
    notes
        What the user should know about this run.
    checks
        Signs of a poor result that need no truth, by name; higher is worse. "doubt" is the
        expected error, from 0 to 1. "novelty" is the features' distance from the model's
        prototypes; above 1, the scan is unlike the training set. Empty if the preset has none.
    background
        The label value of the background, which may be 0; None if the preset has none.
    absent
        Why a map that the preset can give is missing from this run, by its name.

    Examples
    --------
    >>> phantom = vqseg.phantoms.lesion_phantom(contrast=-9, shape=(96, 96))
    >>> result = vqseg.segment(phantom.image, "ultrasound", box=(24, 24, 72, 72))
    >>> result.classes, result.background
    ((1, 2), 1)
    >>> result.map("probabilities").array.shape
    (2, 96, 96)
    """

    labels: Labels
    model: Model
    classes: tuple[int, ...]
    maps: Mapping[str, Callable[[], Any]] = field(repr=False)
    settings: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    checks: Mapping[str, float] = field(default_factory=dict)
    background: int | None = None
    absent: Mapping[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def probabilities(self) -> Image:
        """One channel for each of ``classes``; all 0 outside the mask."""
        return self.map("probabilities")

    @overload
    def map(self, name: Literal["mask", "structures", "lesions"]) -> Labels: ...  # type: ignore[overload-overlap]
    @overload
    def map(self, name: str) -> Image: ...
    def map(self, name: str) -> Image | Labels:
        """Compute a by-product of the preset.

        Parameters
        ----------
        name
            One of ``maps``, such as "probabilities", "fractions", "structures" or "prototypes".

        Returns
        -------
        Image or Labels
            On the source's grid. "mask", "structures" and "lesions" are ``Labels``.
        """
        if name in self.absent:
            raise InputError(f"This run has no {name}: {self.absent[name]}")
        if name not in self.maps:
            raise InputError(
                f"This run of the preset {self.model.preset!r} has no map {name!r}. "
                f"It has: {', '.join(self.maps)}."
            )
        return self.maps[name]()

    def __getstate__(self) -> dict[str, Any]:
        """For another process, which cannot compute the maps later."""
        maps = {name: partial(copy, self.map(name)) for name in self.maps}
        return self.__dict__ | {"maps": maps}
