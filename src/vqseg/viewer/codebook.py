"""A scan's codebook, as a person explores it: a tree of its prototypes, and their voxels."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.model import Model
from vqseg.presets.multispectral import assigned
from vqseg.result import Result
from vqseg.viewer.strokes import order_of

PRESET = "multispectral"  # anneals the codebook, whichever preset learns from the strokes


@dataclass(frozen=True, eq=False)
class Branch:
    """Two groups of prototypes that resemble each other; or a single prototype.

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
        return list(self.model.features)

    @cached_property
    def tree(self) -> Branch:
        """Ward's clustering. Every prototype counts alike, so rare tissue keeps a branch."""
        from scipy.cluster.hierarchy import ward

        masses, profiles = self.model.arrays["masses"], self.model.prototypes
        nodes = [Branch((k + 1,), float(masses[k]), profiles[k]) for k in range(len(masses))]
        merges = ward(self.model.arrays["codebook"])[:, :2] if len(nodes) > 1 else []
        for merged in merges:
            pair = sorted((nodes[int(k)] for k in merged), key=lambda tip: np.mean(tip.prototypes))
            members = np.sort([k for tip in pair for k in tip.prototypes])
            profile = np.average(profiles[members - 1], 0, masses[members - 1] + 1e-12)
            share = pair[0].share + pair[1].share
            nodes.append(Branch(tuple(members.tolist()), share, profile, tuple(pair)))
        return nodes[-1]

    def branches(self, prototype: int) -> list[Branch]:
        """The branches that hold a prototype, from itself up to the whole tree."""
        return [branch for branch in self.tree if prototype in branch.prototypes][::-1]

    def similar(self, prototypes: Collection[int]) -> list[int]:
        """All the other prototypes, from the one that is most like one of these to the least."""
        codebook = self.model.arrays["codebook"]
        chosen = codebook[np.array(list(prototypes)) - 1]
        distances = np.linalg.norm(codebook[:, np.newaxis] - chosen, axis=-1).min(axis=1)
        return [
            k for k in (np.argsort(distances, kind="stable") + 1).tolist() if k not in prototypes
        ]

    def classes(self, assignment: Mapping[int, int]) -> np.ndarray:
        """Every prototype's class: one that has none follows the nearest that has."""
        return (assigned(self.model, assignment) if assignment else self.model).prototype_classes

    def labels(self, assignment: Mapping[int, int]) -> np.ndarray:
        """What the pipeline gives for an assignment, without finding the winners again."""
        table = bytes([0, *self.classes(assignment).tolist()]).ljust(256, b"\0")
        order = order_of(self.winners)
        values = self.winners.tobytes(order).translate(table)  # indexing would widen each byte
        return np.frombuffer(values, np.uint8).reshape(self.winners.shape, order=order)
