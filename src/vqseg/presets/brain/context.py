"""What a network knows of each voxel: its signal, the tissues around it, and where it lies.

Scales are in millimetres, intensities are relative to the scan's own tissues, and places are
relative to its mask. So features carry over to another scanner, voxel size and axis order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from vqseg.features.region import Region
from vqseg.kernels.threads import parallel_map
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.tissues import CSF, WHITE
from vqseg.progress import announce

_SIGNAL_SCALE = 1.0  # mm, as are the next two
_TISSUE_SCALES = (1.5, 3.0, 6.0)
_DEPTH_SCALES = (1.5, 10.0)
PLACES = ("superior", "anterior", "right", "lateral")  # the last features


@dataclass(frozen=True, eq=False)
class Context:
    """``features`` is (features, voxels). It starts with the channels, then their local means."""

    features: np.ndarray
    names: tuple[str, ...]


def context_of(anatomy: Anatomy) -> Context:
    announce("Measuring each voxel's surroundings")
    region = anatomy.region
    parallel_map(region.coverage, sorted({_SIGNAL_SCALE, *_TISSUE_SCALES, *_DEPTH_SCALES})[::-1])

    def around(row: np.ndarray, scale: float) -> np.ndarray:
        return region.local_mean(region.spread(row), scale)

    recipes: dict[str, Callable[[], np.ndarray]] = {}
    for name, row in zip(anatomy.names, anatomy.channels, strict=True):
        recipes[name] = row.view
    for name, row in zip(anatomy.names, anatomy.channels, strict=True):
        recipes[f"{name} within {_SIGNAL_SCALE:g} mm"] = partial(around, row, _SIGNAL_SCALE)
    for name, row in (("CSF", anatomy.fractions[CSF]), ("white matter", anatomy.fractions[WHITE])):
        recipes[f"{name} fraction"] = row.view
        for scale in _TISSUE_SCALES:
            recipes[f"{name} within {scale:g} mm"] = partial(around, row, scale)
    for scale in _DEPTH_SCALES:
        recipes[f"brain within {scale:g} mm"] = partial(region.coverage, scale)
    for name, terms in zip(PLACES, _place_terms(region), strict=False):
        recipes[name] = partial(_sum_over_axes, region, terms)
    recipes["lateral"] = lambda: np.abs(recipes["right"]())

    features = np.empty((len(recipes), anatomy.channels.shape[1]), np.float32)
    parallel_map(
        lambda job: np.copyto(job[0], job[1]()), zip(features, recipes.values(), strict=True)
    )
    return Context(features, tuple(recipes))


def has_places(region: Region) -> bool:
    """Whether a place means the same in other scans: a whole brain, whose directions are known."""
    return region.grid.oriented and not region.is_slab


def _place_terms(region: Region) -> list[list[np.ndarray]]:
    """For superior, anterior and right: what each index along each axis adds.

    Places are measured from the mask's centre, in its standard deviations along each axis.
    """
    planes = region.mask.sum(axis=0, dtype=np.int32)
    profiles = (np.count_nonzero(region.mask, axis=(1, 2)), planes.sum(axis=1), planes.sum(axis=0))
    scores = []
    for counts in profiles:
        offsets = np.arange(len(counts)) - np.average(np.arange(len(counts)), weights=counts)
        scores.append(offsets / np.sqrt(np.average(offsets**2, weights=counts) + 1e-6))
    return [
        [(cosine * score).astype(np.float32) for cosine, score in zip(row, scores, strict=True)]
        for row in region.directions[::-1]
    ]


def _sum_over_axes(region: Region, terms: list[np.ndarray]) -> np.ndarray:
    return np.add.outer(terms[0], np.add.outer(terms[1], terms[2]))[region.mask]
