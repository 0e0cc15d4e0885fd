"""A scan's codebook, as a person explores it: the tree of splits, and each prototype's voxels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.model import Model
from vqseg.presets.multispectral import assigned
from vqseg.result import Result
from vqseg.viewer.strokes import order_of


@dataclass(frozen=True, eq=False)
class Branch:
    """Prototypes that were one until annealing split it in two; or a single prototype.

    Attributes
    ----------
    prototypes
        Their numbers, from 1.
    share
        Of the voxels.
    profile
        Their mean in each channel or frame, in the scan's units.
    """

    prototypes: tuple[int, ...]
    share: float
    profile: np.ndarray
    children: tuple["Branch", ...] = ()

    def __iter__(self) -> Iterator["Branch"]:
        """Itself and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child


class Codebook:
    """The prototypes of one scan.

    Attributes
    ----------
    winners
        Each voxel's prototype, from 1; 0 outside the mask.
    """

    def __init__(self, result: Result) -> None:
        self.model: Model = result.model
        self.winners = result.map("prototypes").stack[0][0]

    @property
    def features(self) -> list[str]:
        """What each value of a profile is."""
        return list(self.model.settings["features"])

    @cached_property
    def tree(self) -> Branch:
        masses, profiles = self.model.arrays["masses"], self.model.prototypes
        tips = [Branch((k + 1,), float(masses[k]), profiles[k]) for k in range(len(masses))]
        for parent, child in self.model.arrays["splits"].tolist()[::-1]:
            pair = sorted((tips[parent], tips[child]), key=lambda tip: np.mean(tip.prototypes))
            members = np.sort([k for tip in pair for k in tip.prototypes])
            profile = np.average(profiles[members - 1], 0, masses[members - 1] + 1e-12)
            share = pair[0].share + pair[1].share
            root = tips[parent] = Branch(tuple(members.tolist()), share, profile, tuple(pair))
        return root

    def branches(self, prototype: int) -> list[Branch]:
        """The branches that hold a prototype, from itself up to the whole tree."""
        return [branch for branch in self.tree if prototype in branch.prototypes][::-1]

    def classes(self, assignment: Mapping[int, int]) -> np.ndarray:
        """Every prototype's class: one that has none follows the nearest that has."""
        return (assigned(self.model, assignment) if assignment else self.model).prototype_classes

    def labels(self, assignment: Mapping[int, int]) -> np.ndarray:
        """What the pipeline gives for an assignment, without finding the winners again."""
        table = bytes([0, *self.classes(assignment).tolist()]).ljust(256, b"\0")
        order = order_of(self.winners)
        values = self.winners.tobytes(order).translate(table)  # indexing would widen each byte
        return np.frombuffer(values, np.uint8).reshape(self.winners.shape, order=order)
