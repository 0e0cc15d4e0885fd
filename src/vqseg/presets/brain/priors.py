"""What the structures say of each voxel's tissue."""

from dataclasses import dataclass

import numpy as np

from vqseg.features.region import Region
from vqseg.kernels.threads import parallel_map
from vqseg.presets.brain.labeller import CORTEX, NUCLEI, OUTER_CSF, STEM, VENTRICLES, WHITE_MATTER
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.tissues import CSF, GREY, WHITE

_GREY_IN_STEM = 0.25


@dataclass(frozen=True, eq=False)
class Priors:
    """Probabilities at a region's voxels.

    Attributes
    ----------
    plain
        (3, voxels): of the structures that look like pure CSF, grey and white matter.
    ventricles
        The part of that CSF which can fill a voxel.
    nuclei, stem, lesions
        Of the rest, whose signals lie between.
    """

    plain: np.ndarray
    ventricles: np.ndarray
    nuclei: np.ndarray
    stem: np.ndarray
    lesions: np.ndarray

    @classmethod
    def of(cls, recognition: Recognition, region: Region) -> "Priors":
        atlas, lesions = recognition.atlas, recognition.lesions
        groups = (OUTER_CSF, CORTEX, WHITE_MATTER, VENTRICLES, NUCLEI, STEM)
        cells = np.array([atlas.of(group) for group in groups])
        cells *= (1 - lesions) / (cells.sum(axis=0) + 1e-6)
        rows = parallel_map(lambda each: atlas.at(region, each), [*cells, lesions])
        rows[CSF] += rows[3]
        return cls(np.array(rows[:3]), *rows[3:])

    def looks(self) -> np.ndarray:
        """(3, voxels): the probability that a voxel looks like each tissue."""
        looks, half = self.plain.copy(), (self.nuclei + self.lesions) / 2
        looks[GREY] += half + _GREY_IN_STEM * self.stem
        looks[WHITE] += half + (1 - _GREY_IN_STEM) * self.stem
        return looks

    def overrule(self, shares: np.ndarray) -> None:
        """Make the nuclei grey and the lesions white in (3, voxels), whatever they look like."""
        moved = shares[WHITE] * self.nuclei
        shares[GREY] += moved
        shares[WHITE] -= moved
        shares *= 1 - self.lesions
        shares[WHITE] += self.lesions
