"""What a network knows of each voxel: its signal, structure, surrounding tissues and place.

Scales are in millimetres, intensities are relative to the scan's own tissues, and places are
relative to its mask. So features carry over to another scanner, voxel size and axis order.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.core.threads import parallel_map
from vqseg.imaging.masker import Masker
from vqseg.presets.brain import (
    DEPTH_SCALES,
    LEARNED,
    LESION_FEATURE,
    PLACES,
    SIGNAL_SCALE,
    TISSUE_SCALES,
    feature_names,
    within,
)
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.tissues import CSF, WHITE

NOWHERE = (0, 0, 0, -2)  # stands for a place that is not known: no voxel is less than 0 lateral

# CSF, white matter and brain at their widest scales, counted from the last feature.
COARSE_FEATURES = tuple(
    feature_names(()).index(within(name, scales[-1])) - len(feature_names(()))
    for name, scales in (
        ("CSF", TISSUE_SCALES), ("white matter", TISSUE_SCALES), ("brain", DEPTH_SCALES)
    )
)  # fmt: skip


def context_of(anatomy: Anatomy) -> np.ndarray:
    """(features, voxels) in float32, in the order of ``feature_names``."""
    announce("Measuring each voxel's surroundings")
    region, fractions = anatomy.region, anatomy.fractions
    parallel_map(region.coverage, sorted({SIGNAL_SCALE, *TISSUE_SCALES, *DEPTH_SCALES})[::-1])
    channels = [f"channel {number}" for number in range(len(anatomy.channels))]
    recipes: dict[str, Callable[[], np.ndarray]] = {}
    for name, row in zip(channels, anatomy.channels, strict=True):
        recipes[name] = row.view
        recipes[within(name, SIGNAL_SCALE)] = partial(region.local_mean, row, SIGNAL_SCALE)
    for name, row in ("CSF", fractions[CSF]), ("white matter", fractions[WHITE]):
        recipes[f"{name} fraction"] = row.view
        recipes |= {within(name, s): partial(region.local_mean, row, s) for s in TISSUE_SCALES}
    recipes |= {within("brain", scale): partial(region.depth, scale) for scale in DEPTH_SCALES}
    for name, terms in zip(("superior", "anterior", "right"), _place_terms(region), strict=True):
        recipes[name] = partial(_sum_over_axes, region, terms)

    if found := anatomy.recognition:
        atlas = found.atlas
        maps = {name: atlas.of(group) for name, group in LEARNED.items()}
        maps[LESION_FEATURE] = found.lesions
        recipes |= {
            name: partial(region.resample, each, atlas.cells) for name, each in maps.items()
        }
    if anatomy.lesions is not None:
        recipes[LESION_FEATURE] = anatomy.lesions.view

    names = feature_names(channels, found is not None)
    features = np.empty((len(names), fractions.shape[1]), np.float32)
    rows = dict(zip(names, features, strict=True))
    parallel_map(lambda name: np.copyto(rows[name], recipes[name]()), recipes)
    np.abs(rows["right"], out=rows["lateral"])
    return features


def context_for(model: Model, context: np.ndarray, anatomy: Anatomy) -> np.ndarray:
    """``context`` as (voxels, features), without the places if ``model`` cannot use them."""
    places, region = model.settings["places"], anatomy.region
    if len(context) < len(model.features):
        context = with_default_structures(context.T, model.channels).T
    if places == "none" or (places == "known" and not has_places(region)):
        context = context.copy()
        context[-len(PLACES) :] = np.array(NOWHERE)[:, None]
    return context.T


def with_default_structures(table: np.ndarray, channels: int) -> np.ndarray:
    """(voxels, features) with outer CSF, cortex and white matter as the only structures."""
    signals, rest = table[:, : 2 * channels], table[:, -len(feature_names(())) :]
    learned = np.zeros((len(table), len(LEARNED) + 1), np.float32)
    fluid, white = rest[:, :2].T
    learned[:, :3] = np.column_stack([fluid, 1 - fluid - white, white])
    return np.hstack([signals, learned, rest])


def has_places(region: Masker) -> bool:
    """Whether a place means the same in other scans: a whole brain, whose directions are known."""
    return region.grid.oriented and not region.is_slab


def _place_terms(region: Masker) -> list[list[np.ndarray]]:
    """For superior, anterior and right: what each index along each axis adds.

    Places are measured from the mask's centre, in its standard deviations along each axis.
    """
    scores, columns = [], region.box_grid.world_affine[:3, :3]
    for counts in region.areas:
        offsets = np.arange(len(counts)) - np.average(np.arange(len(counts)), weights=counts)
        scores.append(offsets / np.sqrt(np.average(offsets**2, weights=counts) + 1e-6))
    return [
        [(cosine * score).astype(np.float32) for cosine, score in zip(row, scores, strict=True)]
        for row in (columns / np.linalg.norm(columns, axis=0))[::-1]
    ]


def _sum_over_axes(region: Masker, terms: list[np.ndarray]) -> np.ndarray:
    return np.add.outer(terms[0], np.add.outer(terms[1], terms[2]))[region.mask]
