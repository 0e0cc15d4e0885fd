"""What the structures say of each voxel's tissue, and of the tissues' volumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.features.region import Region
from vqseg.kernels.threads import parallel_map
from vqseg.prepare.structures import CORTEX, NUCLEI, OUTER_CSF, STEM, VENTRICLES, WHITE_MATTER
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.tissues import GREY, WHITE

_GREY_IN_STEM = 0.25
_POWER, _FLOOR = 0.3, 0.02  # of the priors, beside the likelihood
_STRIDE = 7
_SHIFTS = np.linspace(-3, 3, 13)
_LEARNED = 0.75  # the labeller's part in the volume of white matter
_DISTINCT = 0.2  # structures whose whiteness differs by less are too few to go by


def pure_structures(recognition: Recognition, region: Region, part: Sequence[slice]) -> np.ndarray:
    """The probabilities of outer CSF, cortex, white matter and ventricles, clear of lesions."""
    atlas, healthy = recognition.atlas, 1 - recognition.lesions
    groups = (OUTER_CSF, CORTEX, WHITE_MATTER, VENTRICLES)
    return np.array([atlas.cells.gather(atlas.of(each) * healthy, region, part) for each in groups])


@dataclass(frozen=True, eq=False)
class Priors:
    """Probabilities at a region's voxels. Grey matter has the rest.

    Attributes
    ----------
    fluid, white
        Of CSF, and of healthy white matter.
    nuclei, lesions
        Of these, whose signals may lie anywhere between those of grey and white matter.
    """

    fluid: np.ndarray
    white: np.ndarray
    nuclei: np.ndarray
    lesions: np.ndarray

    @classmethod
    def of(cls, recognition: Recognition, region: Region) -> "Priors":
        atlas, lesions = recognition.atlas, recognition.lesions
        white = atlas.of(WHITE_MATTER) + (1 - _GREY_IN_STEM) * atlas.of(STEM)
        rest = (1 - lesions) / (1 + 1e-6 - atlas.of([78]))
        maps = [each * rest for each in (atlas.of(OUTER_CSF + VENTRICLES), white, atlas.of(NUCLEI))]
        return cls(*parallel_map(lambda each: atlas.cells.gather(each, region), [*maps, lesions]))

    def logarithms(self) -> np.ndarray:
        """(3, voxels): the log-prior that a voxel has each tissue's signal."""
        white = self.white + (self.nuclei + self.lesions) / 2
        logs = np.array([self.fluid, np.maximum(1 - self.fluid - white, 0), white])
        logs += _FLOOR
        np.log(logs, out=logs)
        logs *= _POWER
        return logs

    def overrule(self, shares: np.ndarray) -> None:
        """Make the nuclei grey and the lesions white in (3, voxels), whatever their signal."""
        moved = shares[WHITE] * self.nuclei
        shares[GREY] += moved
        shares[WHITE] -= moved
        shares *= 1 - self.lesions
        shares[WHITE] += self.lesions

    def match_volumes(self, fractions: np.ndarray) -> None:
        some = slice(None, None, _STRIDE)
        fluid, white, nuclei, lesions = (each[some] for each in vars(self).values())
        grey = np.maximum(1 - fluid - white - nuclei - lesions, 0)
        g, w = fractions[GREY:, some]
        low, high = (grey @ w) / (grey.sum() + 1e-9), (white @ w) / (white.sum() + 1e-9)
        if high - low < _DISTINCT:
            return
        wanted = np.clip(2 * (w - low) / (high - low) - 0.5, 0, 1) @ (grey + white)
        wanted += _LEARNED * (white.sum(dtype=float) - wanted)
        counted = (1 - nuclei - lesions) * (fluid < 0.95)
        found = [_shifted(g, w, shift) @ counted for shift in _SHIFTS]
        moved = _shifted(*fractions[GREY:], np.interp(wanted, found, _SHIFTS)) - fractions[WHITE]
        fractions[WHITE] += moved
        fractions[GREY] -= moved


def _shifted(grey: np.ndarray, white: np.ndarray, shift: float) -> np.ndarray:
    scaled = white * np.float32(np.exp(shift))
    return (grey + white) * scaled / (grey + scaled + np.float32(1e-20))
