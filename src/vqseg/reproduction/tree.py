"""Anneal the brain phantom's voxels, and compare each split with its critical width."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fclusterdata

from vqseg.codebooks.annealing import Stage, anneal, memberships
from vqseg.codebooks.grbf import standardisation
from vqseg.phantoms.phantom import Phantom

_PROTOTYPES = 8
_TOGETHER = 0.1  # prototypes within this share of the width are one cluster


class Parting(NamedTuple):
    """A cluster at ``place`` came apart at the width ``observed``."""

    place: np.ndarray
    predicted: float
    observed: float


@dataclass(frozen=True)
class Tree:
    stages: list[Stage]
    partings: list[Parting]


def grow_tree(phantom: Phantom, seed: int) -> Tree:
    """By the source's plain scheme, in which nothing tells a cluster when to split.

    Its prototypes can move to another branch and part from it again. ``Annealing.splits`` holds
    only each one's first parting, so all are read from the stages here.
    """
    voxels = phantom.image.array[:, phantom.truth.array > 0].T
    centre, scale = standardisation(voxels)
    voxels = (voxels - centre) / scale
    stages = anneal(
        voxels, _PROTOTYPES, scheme="plain", initial_width=2.4, final_width=0.15, steps=300,
        inner_iterations=300, polish=False, seed=seed,
    ).stages  # fmt: skip
    clusters = [fclusterdata(s.prototypes, _TOGETHER * s.width, "distance") for s in stages]
    partings = []
    for (before, after), (old, new) in zip(pairwise(stages), pairwise(clusters), strict=True):
        for members in np.unique(old)[:, None] == old:
            if len(set(new[members])) > 1:
                shares = memberships(voxels, before.prototypes, before.width)[:, members].sum(1)
                variance = np.linalg.eigvalsh(np.cov(voxels.T, aweights=shares))[-1]
                place = before.prototypes[members].mean(axis=0)
                partings.append(Parting(place, float(np.sqrt(variance)), after.width))
    return Tree(stages, partings)
