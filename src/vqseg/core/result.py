"""What a segmentation gives."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.outputs import OUTPUTS, Output
from vqseg.core.prompts import Reading

Figures = Callable[[], Mapping[str, float]]


@dataclass(frozen=True)
class Map:
    """One of ``OUTPUTS``, computed when it is called.

    Attributes
    ----------
    compute
        In a preset's outcome it gives a stack of frames, which the pipeline masks and puts on the
        source's grid; anything with a grid of its own is passed on as it is.
    names
        The names of a label map's values.
    figures
        Gives its columns in the table of volumes, in place of the counts of its voxels. Each key
        is REGION_ml or REGION_thickness_mm.
    checks
        Gives the checks that join the result's own when the map is requested.
    """

    compute: Callable[[], Any]
    names: Mapping[int, str] = field(default_factory=dict)
    figures: Figures | None = None
    checks: Figures | None = None

    def __call__(self) -> Any:
        return self.compute()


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
        What reproduces the result: preset, classes, prompts, contrasts, seed, spacing and version,
        and whether there were a mask, scribbles and a model.
    notes
        What the user should know about this run.
    checks
        Signs of a poor result that need no truth, by name; higher is worse, and the limit is 1.
        "doubt" is the estimated Dice error, from 0 to 1. "novelty" is the features' distance from
        the model's prototypes. Empty if the preset has none.
    background
        The label value of the background, which may be 0; None if the preset has none.
    absent
        Why a map that the preset can give is missing from this run, by its name.
    requested
        The groups of slow maps that ``request`` has added to ``outputs``.
    list_readings, list_alternatives
        Compute ``readings`` and ``alternatives``, when those are first asked for.

    Examples
    --------
    >>> phantom = vqseg.phantoms.lesion_phantom(contrast=-9, shape=(96, 96))
    >>> result = vqseg.segment(phantom.image, "ultrasound", box=(24, 24, 72, 72))
    >>> result.classes, result.background
    ((1, 2), 1)
    >>> result.map("probabilities").array.shape
    (2, 96, 96)
    >>> [output.name for output in result.request("morphometry").outputs]
    ['probabilities']
    """

    labels: Labels
    model: Model
    classes: tuple[int, ...]
    maps: Mapping[str, Map] = field(repr=False)
    settings: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    checks: Mapping[str, float] = field(default_factory=dict)
    background: int | None = None
    absent: Mapping[str, str] = field(default_factory=dict, repr=False)
    requested: tuple[str, ...] = field(default=(), repr=False)
    list_readings: Callable[[], tuple[Reading, ...]] = field(default=tuple, repr=False)
    list_alternatives: Callable[[], tuple[Labels, ...]] = field(default=tuple, repr=False)

    @cached_property
    def alternatives(self) -> tuple[Labels, ...]:
        """Up to two other readings of an ambiguous prompt, the likeliest first."""
        return self.list_alternatives()

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        """Descriptions of all readings, the likeliest first, to choose one in ``Prompts``."""
        return self.list_readings()

    @cached_property
    def probabilities(self) -> Image:
        """One channel for each of ``classes``; all 0 outside the mask."""
        return self.map("probabilities")

    @property
    def outputs(self) -> list[Output]:
        """The descriptions of ``maps``, without the slow ones that nobody has requested."""
        wanted = (None, *self.requested)
        return [o for o in OUTPUTS.values() if o.name in self.maps and o.request in wanted]

    def map(self, name: str) -> Any:
        """Compute the map of this ``name``, such as "probabilities", "fractions" or "structures".

        Masks and label maps are ``Labels``, and the others an ``Image`` or a transform. A map lies
        on the source's grid, unless its description names another space.
        """
        if name in self.absent:
            raise InputError(f"This run has no {name}: {self.absent[name]}")
        if name not in self.maps:
            raise InputError(
                f"This run of the preset {self.model.preset!r} has no map {name!r}. "
                f"It has: {', '.join(self.maps)}."
            )
        return self.maps[name]()

    def request(self, *groups: str) -> "Result":
        """Add ``groups`` of slow maps, such as "morphometry", to ``outputs``, and run their checks.

        Tables and reports of the new result then include them. A note says why any map is missing.
        """
        new = tuple(group for group in groups if group not in self.requested)
        checks, missing = dict(self.checks), dict[str, list[str]]()

        def is_expected(name: str) -> bool:
            """Whether it is a template-space copy of a map that the scan itself lacks."""
            return bool(OUTPUTS[name].space) and any(OUTPUTS[other].space for other in self.maps)

        for name in (output.name for output in OUTPUTS.values() if output.request in new):
            if name in self.absent and not is_expected(name):
                missing.setdefault(self.absent[name], []).append(name)
            elif name in self.maps and (run_checks := self.maps[name].checks):
                checks |= run_checks()
        notes = [f"This run has no {', '.join(names)}: {why}" for why, names in missing.items()]
        offered = {OUTPUTS[name].request for name in (*self.maps, *self.absent) if name in OUTPUTS}
        notes += [
            f"This run of the preset {self.model.preset!r} has no {group!r} maps."
            for group in new
            if group not in offered
        ]
        return replace(
            self, checks=checks, notes=(*self.notes, *notes), requested=self.requested + new
        )

    def __getstate__(self) -> dict[str, Any]:
        """Compute the outputs now, as another process cannot."""
        maps = {output.name: _precompute(self.maps[output.name]) for output in self.outputs}
        why = "it was not requested before the result was pickled. Call result.request first."
        absent = dict.fromkeys(self.maps.keys() - maps.keys(), why) | dict(self.absent)
        lists = {
            "list_readings": partial(tuple, self.readings),
            "list_alternatives": partial(tuple, self.alternatives),
        }
        return self.__dict__ | lists | {"maps": maps, "absent": absent}


def cache_maps(result: Result) -> Result:
    """Compute each map at most once, for callers that ask several times and change none."""
    maps = {name: replace(lazy, compute=cache(lazy.compute)) for name, lazy in result.maps.items()}
    return replace(result, maps=maps)


def _precompute(lazy: Map) -> Map:
    figures: Figures | None = partial(dict, lazy.figures()) if lazy.figures else None
    return Map(partial(copy, lazy()), lazy.names, figures)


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
