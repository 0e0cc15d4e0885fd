"""Turn the structures' posteriors into priors for the tissues at the scan's own voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.core.threads import in_blocks, parallel_map
from vqseg.imaging.masker import Masker
from vqseg.presets.brain import CSF, GREY, WHITE
from vqseg.presets.brain.labeller import LESION
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.structure_names import (
    CORTEX,
    NUCLEI,
    OUTER_CSF,
    STEM,
    VENTRICLES,
    WHITE_MATTER,
)

_GREY_IN_STEM = 0.25
_SURFACE, _FAR = 0.2, 0.01  # probabilities, of CSF and of white matter
_FLOOR = 0.02  # the least prior of any tissue
_LEARNED, _MOST_LEARNED = 0.55, 0.01  # the labeller's part in white matter's volume, and its limit
_DISTINCT = 0.2  # structures whose white fractions differ by less are too few to go by
_SHIFTS = np.linspace(-3, 3, 13)
_SAMPLE = 150_000  # voxels
_BLOCK = 1 << 16


def find_pure_tissues(
    recognition: Recognition, masker: Masker, part: Sequence[slice]
) -> np.ndarray:
    """Sample the probabilities of outer CSF, cortex, white matter and ventricles, less lesions."""
    posteriors, healthy = recognition.posteriors, 1 - recognition.lesions

    def gather(group: Sequence[int]) -> np.ndarray:
        return masker.resample(posteriors.of(group) * healthy, posteriors.cells, part)

    return np.array(parallel_map(gather, [OUTER_CSF, CORTEX, WHITE_MATTER, VENTRICLES]))


@dataclass(frozen=True, eq=False)
class Priors:
    """Probabilities at a mask's voxels. Grey matter has the rest.

    Attributes
    ----------
    fluid, white
        Of CSF, and of healthy white matter.
    nuclei, lesions
        Of these, whose signals may lie anywhere between those of grey and white matter.
    weight
        Of their logarithms beside the likelihood's. The voxels of a cell share its one prior.
    """

    fluid: np.ndarray
    white: np.ndarray
    nuclei: np.ndarray
    lesions: np.ndarray
    weight: float

    def logarithms(self) -> np.ndarray:
        """Give, as (3, voxels), the log-prior that a voxel has each tissue's signal."""
        logs = np.empty((3, len(self.fluid)), np.float32)

        def block(start: int, stop: int) -> None:
            fluid, white, nuclei, lesions = self._at(slice(start, stop))
            white = white + (nuclei + lesions) / 2
            priors = np.array([fluid, np.maximum(1 - fluid - white, 0), white])
            logs[:, start:stop] = self.weight * np.log(priors + _FLOOR)

        in_blocks(block, len(self.fluid), _BLOCK)
        return logs

    def correct(self, probabilities: np.ndarray, fractions: np.ndarray) -> None:
        """Make nuclei grey and lesions white, whatever their signal, and undo blur. In place."""
        rim = self._find_rim()
        for rows in probabilities, fractions:
            rows[CSF, rim] += rows[WHITE, rim]
            rows[WHITE, rim] = 0
        shift = self._estimate_white_shift(fractions)

        def block(start: int, stop: int) -> None:
            part = slice(start, stop)
            nuclei, lesions = self.nuclei[part], self.lesions[part]
            grey, white = fractions[GREY:, part]
            # The nearer a voxel's signal is to pure white matter's, the surer a nucleus must be.
            inside = np.flatnonzero(nuclei)
            certainty = nuclei[inside] ** (1 + 3 * white[inside] ** 4)
            moved = _shift_white(grey, white, shift) - white
            white += moved
            grey -= moved
            for rows in probabilities[:, part], fractions[:, part]:
                moved = rows[WHITE, inside] * certainty
                rows[GREY, inside] += moved
                rows[WHITE, inside] -= moved
                rows *= 1 - lesions
                rows[WHITE] += lesions

        in_blocks(block, len(self.fluid), _BLOCK)

    def _find_rim(self) -> np.ndarray:
        """List the surface voxels at which white matter's signal means fat, marrow or a vessel."""
        rim = np.flatnonzero((self.fluid > _SURFACE) & (self.white < _FAR))
        return rim[self.nuclei[rim] + self.lesions[rim] < _FAR]

    def _at(self, part: slice) -> list[np.ndarray]:
        return [row[part] for row in (self.fluid, self.white, self.nuclei, self.lesions)]

    def _estimate_white_shift(self, fractions: np.ndarray) -> float:
        """Estimate what to add to white matter's logit, for a volume that blur does not change.

        Blur mixes all three tissues in a voxel, which then seems grey. The labeller has learned to
        see through that, but leans towards the usual brain. So it may only adjust, by a little, the
        volume of all that is whiter than halfway between the cortex and the white matter at large.
        """
        sample = slice(None, None, len(self.fluid) // _SAMPLE | 1)  # an odd step
        fluid, white, nuclei, lesions = self._at(sample)
        cortex = np.maximum(1 - fluid - white - nuclei - lesions, 0)
        grey_part, white_part = np.array(fractions[GREY:, sample])
        low, high = (white_part @ row / (row.sum() + 1e-9) for row in (cortex, white))
        if high - low < _DISTINCT:
            return 0.0
        wanted = np.clip(2 * (white_part - low) / (high - low) - 0.5, 0, 1) @ (cortex + white)
        limit = _MOST_LEARNED * wanted
        wanted += np.clip(_LEARNED * (white.sum(dtype=float) - wanted), -limit, limit)
        counted = (1 - nuclei - lesions) * (fluid < 0.95)
        found = [_shift_white(grey_part, white_part, shift) @ counted for shift in _SHIFTS]
        return float(np.interp(wanted, found, _SHIFTS))


def predict_priors(recognition: Recognition | None, masker: Masker) -> Priors | None:
    """Interpolate the tissues' priors at the masker's voxels, if a brain is recognised."""
    if recognition is None:
        return None
    posteriors, lesions = recognition.posteriors, recognition.lesions
    # Lesions found in the FLAIR take the place of those found in the reference channel.
    healthy = (1 - lesions) / (1 + 1e-6 - posteriors.of(LESION))
    white = posteriors.of(WHITE_MATTER) + (1 - _GREY_IN_STEM) * posteriors.of(STEM)
    maps = [posteriors.of(OUTER_CSF + VENTRICLES) * healthy, white * healthy]
    fluid, white, nuclei, lesions = parallel_map(
        lambda values: masker.resample(values, posteriors.cells),
        [*maps, posteriors.of(NUCLEI) * healthy, lesions],
    )
    weight = min(masker.steps.prod() / np.prod(posteriors.cells.steps), 1)
    return Priors(fluid, white, nuclei, lesions, float(weight))


def _shift_white(grey: np.ndarray, white: np.ndarray, shift: float) -> np.ndarray:
    """Shift white matter's logit against grey matter, and return its new fraction."""
    scaled = white * np.float32(np.exp(shift))
    return (grey + white) * scaled / (grey + scaled + np.float32(1e-20))
