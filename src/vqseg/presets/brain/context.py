"""What a network knows of each voxel: its signal, the tissues around it, and where it lies.

Scales are in millimetres, intensities are relative to the scan's own tissues, and places are
relative to its mask. So features carry over to another scanner, voxel size and axis order.
"""

from functools import partial

import numpy as np

from vqseg.features.region import Region
from vqseg.kernels.threads import parallel_map
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.tissues import CSF, WHITE
from vqseg.presets.declarations.brain import (
    DEPTH_SCALES,
    SIGNAL_SCALE,
    TISSUE_SCALES,
    feature_names,
)
from vqseg.progress import announce


def signal_means(features: int) -> range:
    """Where the channels' local means are among that many features."""
    channels = (features - len(feature_names(()))) // 2
    return range(channels, 2 * channels)


# CSF, white matter and brain at their widest scales, counted from the last feature.
WIDE_VIEWS = tuple(
    feature_names(()).index(f"{name} within {scales[-1]:g} mm") - len(feature_names(()))
    for name, scales in (
        ("CSF", TISSUE_SCALES), ("white matter", TISSUE_SCALES), ("brain", DEPTH_SCALES)
    )
)  # fmt: skip


def context_of(anatomy: Anatomy) -> np.ndarray:
    """(features, voxels) in float32."""
    announce("Measuring each voxel's surroundings")
    region, fractions = anatomy.region, [anatomy.fractions[CSF], anatomy.fractions[WHITE]]
    parallel_map(region.coverage, sorted({SIGNAL_SCALE, *TISSUE_SCALES, *DEPTH_SCALES})[::-1])
    places = [partial(_sum_over_axes, region, terms) for terms in _place_terms(region)]
    recipes = [
        *(row.view for row in anatomy.channels),
        *(partial(region.local_mean, row, SIGNAL_SCALE) for row in anatomy.channels),
        *(row.view for row in fractions),
        *(partial(region.local_mean, row, scale) for row in fractions for scale in TISSUE_SCALES),
        *(partial(region.depth, scale) for scale in DEPTH_SCALES),
        *places,
    ]
    features = np.empty((len(recipes) + 1, len(fractions[0])), np.float32)
    parallel_map(lambda row: np.copyto(features[row], recipes[row]()), range(len(recipes)))
    np.abs(features[-2], out=features[-1])
    return features


def has_places(region: Region) -> bool:
    """Whether a place means the same in other scans: a whole brain, whose directions are known."""
    return region.grid.oriented and not region.is_slab


def _place_terms(region: Region) -> list[list[np.ndarray]]:
    """For superior, anterior and right: what each index along each axis adds.

    Places are measured from the mask's centre, in its standard deviations along each axis.
    """
    scores = []
    for counts in region.areas:
        offsets = np.arange(len(counts)) - np.average(np.arange(len(counts)), weights=counts)
        scores.append(offsets / np.sqrt(np.average(offsets**2, weights=counts) + 1e-6))
    return [
        [(cosine * score).astype(np.float32) for cosine, score in zip(row, scores, strict=True)]
        for row in region.directions[::-1]
    ]


def _sum_over_axes(region: Region, terms: list[np.ndarray]) -> np.ndarray:
    return np.add.outer(terms[0], np.add.outer(terms[1], terms[2]))[region.mask]
