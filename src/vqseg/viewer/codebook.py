"""A scan's codebook as a tree of similar prototypes, with the voxels that each one wins."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.core.model import Model
from vqseg.core.result import Result
from vqseg.viewer.stacks import memory_order

PRESET = "multispectral"  # anneals the codebook, whichever preset learns from the strokes


@dataclass(frozen=True, eq=False)
class Branch:
    """Two groups of prototypes that resemble each other; or a single prototype.

    Attributes
    ----------
    prototypes
        Their numbers, from 1.
    share
        Their fraction of the voxels.
    profile
        Their mean in each channel or frame, in the scan's units.
    children
        The two groups; none for a single prototype.

    Examples
    --------
    >>> tree = vqseg.Session(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image).codebook.tree
    >>> len(tree.prototypes), len(tree.children), round(tree.share, 3)
    (32, 2, 1.0)
    """

    prototypes: tuple[int, ...]
    share: float
    profile: np.ndarray
    children: tuple["Branch", ...] = ()

    def __iter__(self) -> Iterator["Branch"]:
        """Yield this branch and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child


class Codebook:
    """The prototypes of one scan, as ``Session.codebook`` gives them, numbered from 1.

    Parameters
    ----------
    result
        From the preset "multispectral", without scribbles.

    Attributes
    ----------
    winners
        Each voxel's prototype, from 1; 0 outside the mask.

    References
    ----------
    .. [1] J. H. Ward, "Hierarchical grouping to optimize an objective function", Journal of the
       American Statistical Association 58(301), 236-244, 1963.

    Examples
    --------
    >>> codebook = vqseg.Session(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image).codebook
    >>> codebook.branches(1)[0].prototypes, codebook.similar([1])[0]
    ((1,), 2)
    >>> codebook.classes({1: 1, 32: 2})[[1, -2]].tolist(), codebook.labels({1: 1, 32: 2}).shape
    ([1, 2], (64, 64))
    """

    def __init__(self, result: Result) -> None:
        self.model: Model = result.model
        self.winners = result.map("prototypes").stack[0][0]

    @property
    def features(self) -> list[str]:
        """The name of each value in a profile."""
        return list(self.model.features)

    @cached_property
    def tree(self) -> Branch:
        """Ward's clustering [1]_. Prototypes weigh the same, so rare tissue keeps a branch."""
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
        """List the branches that hold a ``prototype``, from itself up to the whole tree."""
        return [branch for branch in self.tree if prototype in branch.prototypes][::-1]

    def similar(self, prototypes: Collection[int]) -> list[int]:
        """Rank the other prototypes by their distance to these ``prototypes``, nearest first."""
        codebook = self.model.arrays["codebook"]
        chosen = codebook[np.array(list(prototypes)) - 1]
        distances = np.linalg.norm(codebook[:, np.newaxis] - chosen, axis=-1).min(axis=1)
        ranked = np.argsort(distances, kind="stable") + 1
        return [prototype for prototype in ranked.tolist() if prototype not in prototypes]

    def classes(self, assignment: Mapping[int, int]) -> np.ndarray:
        """Give every prototype a class: that in the ``assignment``, or of the nearest one in it."""
        return apply_assignment(self.model, assignment).prototype_classes

    def labels(self, assignment: Mapping[int, int]) -> np.ndarray:
        """Label the scan by an ``assignment``, prototype -> class, without a new search."""
        classes = [0, *self.classes(assignment).tolist()]
        if max(classes) > 255:
            return np.array(classes, np.uint16)[self.winners]
        table = bytes(classes).ljust(256, b"\0")
        order = memory_order(self.winners)
        values = self.winners.tobytes(order).translate(table)  # indexing would widen each byte
        return np.frombuffer(values, np.uint8).reshape(self.winners.shape, order=order)


def apply_assignment(codebook: Model, assignment: Mapping[int, int]) -> Model:
    """Make the model that gives an assignment's labels. Without one, it numbers the prototypes."""
    from vqseg.presets.multispectral.codebook import assign_classes  # which loads the kernels

    return assign_classes(codebook, assignment) if assignment else codebook
