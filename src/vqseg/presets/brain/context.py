"""What a network knows of each voxel: its signal, the tissues around it, and where it lies.

Scales are in millimetres, intensities are relative to the scan's own tissues, and places are
relative to its mask. So features carry over to another scanner, voxel size and axis order.
"""

from collections.abc import Sequence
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


def feature_names(channels: Sequence[str]) -> tuple[str, ...]:
    """The rows of ``context_of``, for channels with these names."""
    return (
        *channels,
        *(f"{name} within {_SIGNAL_SCALE:g} mm" for name in channels),
        "CSF fraction",
        "white matter fraction",
        *(f"{name} within {s:g} mm" for name in ("CSF", "white matter") for s in _TISSUE_SCALES),
        *(f"brain within {scale:g} mm" for scale in _DEPTH_SCALES),
        *PLACES,
    )


def signal_means(features: int) -> range:
    """Where the channels' local means are among that many features."""
    channels = (features - len(feature_names(()))) // 2
    return range(channels, 2 * channels)


# CSF, white matter and brain at their widest scales, counted from the last feature.
WIDE_VIEWS = tuple(
    feature_names(()).index(f"{name} within {scales[-1]:g} mm") - len(feature_names(()))
    for name, scales in (
        ("CSF", _TISSUE_SCALES), ("white matter", _TISSUE_SCALES), ("brain", _DEPTH_SCALES)
    )
)  # fmt: skip


def context_of(anatomy: Anatomy) -> np.ndarray:
    """(features, voxels) in float32."""
    announce("Measuring each voxel's surroundings")
    region, fractions = anatomy.region, [anatomy.fractions[CSF], anatomy.fractions[WHITE]]
    parallel_map(region.coverage, sorted({_SIGNAL_SCALE, *_TISSUE_SCALES, *_DEPTH_SCALES})[::-1])
    places = [partial(_sum_over_axes, region, terms) for terms in _place_terms(region)]
    recipes = [
        *(row.view for row in anatomy.channels),
        *(partial(region.local_mean, row, _SIGNAL_SCALE) for row in anatomy.channels),
        *(row.view for row in fractions),
        *(partial(region.local_mean, row, scale) for row in fractions for scale in _TISSUE_SCALES),
        *(partial(region.depth, scale) for scale in _DEPTH_SCALES),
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
