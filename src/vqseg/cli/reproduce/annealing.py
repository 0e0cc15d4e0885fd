"""The second source on the brain phantom: the annealing's splits, and its two routes to classes."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fclusterdata

from vqseg.analysis.metrics import Contingency, dice
from vqseg.core.image import Labels
from vqseg.phantoms.phantom import Phantom
from vqseg.pipeline.assign import assign
from vqseg.pipeline.segment import segment
from vqseg.prototypes.annealing import Stage, anneal, memberships
from vqseg.prototypes.grbf import standardisation

_PROTOTYPES = 8
_TOGETHER = 0.1  # prototypes within this fraction of the width are one cluster


class ObservedSplit(NamedTuple):
    """A cluster at ``place`` came apart at the width ``observed``."""

    place: np.ndarray
    predicted: float
    observed: float


@dataclass(frozen=True)
class Tree:
    stages: list[Stage]
    splits: list[ObservedSplit]


def grow_tree(phantom: Phantom, seed: int) -> Tree:
    """Anneal by the source's plain scheme, in which nothing tells a cluster when to split.

    Its prototypes can move to another branch and part from it again. ``Annealing.splits`` holds
    only each one's first split, so all are read from the stages here.
    """
    voxels = phantom.image.array[:, phantom.truth.array > 0].T
    centre, scale = standardisation(voxels)
    voxels = (voxels - centre) / scale
    stages = anneal(
        voxels, _PROTOTYPES, scheme="plain", initial_width=2.4, final_width=0.15, steps=300,
        inner_iterations=300, polish=False, seed=seed,
    ).stages  # fmt: skip
    clusters = [fclusterdata(s.prototypes, _TOGETHER * s.width, "distance") for s in stages]
    splits = []
    for (before, after), (old, new) in zip(pairwise(stages), pairwise(clusters), strict=True):
        for members in np.unique(old)[:, None] == old:
            if len(set(new[members])) > 1:
                weights = memberships(voxels, before.prototypes, before.width)[:, members].sum(1)
                variance = np.linalg.eigvalsh(np.cov(voxels.T, aweights=weights))[-1]
                place = before.prototypes[members].mean(axis=0)
                splits.append(ObservedSplit(place, float(np.sqrt(variance)), after.width))
    return Tree(stages, splits)


TISSUES = {1: "CSF", 2: "Grey matter", 3: "White matter"}


@dataclass(frozen=True)
class Routes:
    """``labels`` and ``dice`` are by route. ``agreement`` has the assignment's classes in rows."""

    prototypes: int
    strokes: np.ndarray
    labels: dict[str, Labels]
    dice: dict[str, list[float]]
    agreement: np.ndarray


def compare_routes(phantom: Phantom, seed: int) -> Routes:
    image, mask, truth = phantom.image, phantom.mask, phantom.truth.array
    codebook = segment(image, "multispectral", mask=mask, seed=seed)
    # In place of a person, each prototype gets the tissue that most of its voxels have.
    cells = Contingency.of([(codebook.labels.array, truth)])
    tissues = dict(zip(cells.labels, np.take(cells.truth, cells.counts.argmax(0)), strict=True))
    model = assign(codebook.model, {cell: int(tissues[cell]) for cell in tissues if cell})
    strokes = _small_regions(truth)
    labels = {
        "Assignment": segment(image, model=model, mask=mask).labels,
        "GRBF": segment(image, "multispectral", mask=mask, scribbles=strokes, seed=seed).labels,
    }
    scores = {
        route: [dice(found.array == value, truth == value) for value in TISSUES]
        for route, found in labels.items()
    }
    both = Contingency.of([(labels["GRBF"].array, labels["Assignment"].array)])
    return Routes(len(model.prototypes), strokes, labels, scores, both.counts[1:, 1:])


def coronal(volume: np.ndarray) -> np.ndarray:
    """A view of the middle coronal slice, upright."""
    return volume[:, volume.shape[1] // 2, ::-1].T


def _small_regions(truth: np.ndarray) -> np.ndarray:
    """The truth in a lattice of 4×4 squares, on one slice."""
    strokes = np.zeros_like(truth)
    rows, columns = np.indices(coronal(truth).shape)
    coronal(strokes)[:] = coronal(truth) * (rows % 8 < 4) * (columns % 8 < 4)
    return strokes
