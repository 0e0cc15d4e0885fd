"""The features that a classifier has of each voxel: signal, structure, nearby tissues and place.

Scales are in millimetres, intensities are relative to the scan's own tissues, and places are
relative to its mask. So features carry over to another scanner, voxel size and axis order. Users'
stored models read them, so their meaning must not change.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.core.threads import parallel_map
from vqseg.imaging.masker import Masker
from vqseg.presets.brain import (
    CSF,
    DEPTH_SCALES,
    GUIDED_KINDS,
    LESION_FEATURE,
    PLACES,
    SIGNAL_SCALE,
    STRUCTURE_FEATURES,
    TISSUE_SCALES,
    WHITE,
    feature_names,
    within,
)
from vqseg.presets.brain.anatomy import Anatomy

NOWHERE = (0, 0, 0, -2)  # stands for a place that is not known: no voxel is less than 0 lateral


@dataclass(frozen=True)
class Columns:
    """The columns of a table of features, by name. Channels go by number here."""

    channels: int
    is_guided: bool

    @classmethod
    def of_scan(cls, anatomy: Anatomy) -> "Columns":
        return cls(len(anatomy.names), anatomy.is_guided)

    @classmethod
    def of_model(cls, model: Model) -> "Columns":
        return cls(model.channels, model.kind in GUIDED_KINDS)

    @property
    def signals(self) -> list[str]:
        return [f"channel {number + 1}" for number in range(self.channels)]

    @property
    def smooth_signals(self) -> list[str]:
        return [within(name, SIGNAL_SCALE) for name in self.signals]

    @property
    def names(self) -> tuple[str, ...]:
        return feature_names(self.signals, self.is_guided)

    def index(self, name: str) -> int:
        """Find one feature's column."""
        return self.names.index(name)

    def indices(self, names: Iterable[str]) -> list[int]:
        """Find several features' columns."""
        return [self.index(name) for name in names]


def compute_features(anatomy: Anatomy) -> np.ndarray:
    """Compute the table of (voxels, features), in float32, with each column contiguous."""
    announce("Measuring each voxel's surroundings")
    masker, fractions, columns = anatomy.masker, anatomy.tissues.fractions, Columns.of_scan(anatomy)
    scales = sorted({SIGNAL_SCALE, *TISSUE_SCALES, *DEPTH_SCALES}, reverse=True)
    parallel_map(masker.coverage, scales)  # fills the masker's cache, which the features share
    recipes: dict[str, Callable[[], np.ndarray]] = {}
    for name, row in zip(columns.signals, anatomy.channels.values, strict=True):
        recipes[name] = row.view
        recipes[within(name, SIGNAL_SCALE)] = partial(masker.local_mean, row, SIGNAL_SCALE)
    for name, row in ("CSF", fractions[CSF]), ("white matter", fractions[WHITE]):
        recipes[f"{name} fraction"] = row.view
        recipes |= {within(name, s): partial(masker.local_mean, row, s) for s in TISSUE_SCALES}
    recipes |= {within("brain", scale): partial(masker.depth, scale) for scale in DEPTH_SCALES}
    for name, terms in zip(("superior", "anterior", "right"), _place_terms(masker), strict=True):
        recipes[name] = partial(_sum_over_axes, masker, terms)

    if found := anatomy.recognition:
        posteriors = found.posteriors
        maps = {name: posteriors.of(group) for name, group in STRUCTURE_FEATURES.items()}
        maps[LESION_FEATURE] = found.lesions
        recipes |= {
            name: partial(masker.resample, values, posteriors.cells)
            for name, values in maps.items()
        }
    if anatomy.lesions is not None:
        recipes[LESION_FEATURE] = anatomy.lesions.view

    table = np.empty((len(columns.names), fractions.shape[1]), np.float32)
    rows = dict(zip(columns.names, table, strict=True))
    parallel_map(lambda name: np.copyto(rows[name], recipes[name]()), recipes)
    np.abs(rows["right"], out=rows["lateral"])
    return table.T


def adapt_features(table: np.ndarray, anatomy: Anatomy, model: Model) -> np.ndarray:
    """Add the structures that ``model`` expects, and hide the places if it cannot use them."""
    places, columns = model.settings["places"], Columns.of_model(model)
    if columns.is_guided and not anatomy.is_guided:
        table = with_default_structures(table, Columns.of_scan(anatomy))
    if places == "none" or (places == "known" and not has_places(anatomy.masker)):
        table = table.copy(order="K")
        table[:, columns.indices(PLACES)] = NOWHERE
    return table


def with_default_structures(table: np.ndarray, columns: Columns) -> np.ndarray:
    """Make a guided table whose only structures are outer CSF, cortex and white matter."""
    plain, guided = Columns(columns.channels, False), Columns(columns.channels, True)
    out = np.zeros((len(table), len(guided.names)), np.float32)
    out[:, guided.indices(plain.names)] = table[:, columns.indices(plain.names)]
    fluid, white = table[:, columns.indices(["CSF fraction", "white matter fraction"])].T
    out[:, guided.index("outer CSF")] = fluid
    out[:, guided.index("cortex")] = 1 - fluid - white
    out[:, guided.index("cerebral white matter")] = white
    return out


def has_places(masker: Masker) -> bool:
    """Tell whether a place means the same in other scans: in a whole, oriented brain."""
    return masker.grid.oriented and not masker.is_slab


def _place_terms(masker: Masker) -> list[list[np.ndarray]]:
    """Give, for superior, anterior and right, what each index along each axis adds.

    Places are measured from the mask's centre, in its standard deviations along each axis.
    """
    scores, columns = [], masker.box_grid.world_affine[:3, :3]
    for counts in masker.areas:
        offsets = np.arange(len(counts)) - np.average(np.arange(len(counts)), weights=counts)
        scores.append(offsets / np.sqrt(np.average(offsets**2, weights=counts) + 1e-6))
    return [
        [(cosine * score).astype(np.float32) for cosine, score in zip(row, scores, strict=True)]
        for row in (columns / np.linalg.norm(columns, axis=0))[::-1]
    ]


def _sum_over_axes(masker: Masker, terms: list[np.ndarray]) -> np.ndarray:
    return np.add.outer(terms[0], np.add.outer(terms[1], terms[2]))[masker.mask]
