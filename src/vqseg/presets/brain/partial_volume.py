"""A codebook of pure and mixed voxels, all tied to the three tissues.

There are three pure prototypes and four on each border between two tissues. The rest count as CSF:
one with no signal, for bone and vessels, and five for CSF that shares its voxel with bone. Where
CSF is bright those five look like brain, so they are expected only at the surface of a mask that
reaches the skull.
"""

import numpy as np

from vqseg.imaging.masker import Masker
from vqseg.imaging.potts import Codebook, mean_field
from vqseg.presets.brain.tissues import CSF, GREY, WHITE

_PURE, _STEPS = np.eye(3), (np.arange(4)[:, None] + 0.5) / 4
_BORDERS = [
    (1 - _STEPS) * _PURE[a] + _STEPS * _PURE[b]
    for a, b in ((CSF, GREY), (GREY, WHITE), (CSF, WHITE))
]
# For each prototype: its shares of the tissues, its signal in terms of theirs, the logarithm of how
# common it is, and how that rises towards the surface.
MIXTURES = np.vstack([_PURE, *_BORDERS, _PURE[[CSF] * 6]])
SIGNALS = np.vstack([_PURE, *_BORDERS, np.outer(0.15 * np.arange(6), _PURE[CSF])])
_OFFSETS = np.repeat([0.0, -1.0, -3.0, 0.0], [3, 8, 5, 5])
_BORDER = np.uint8(MIXTURES[:, CSF] == 0)  # 0 for those with CSF, 1 for grey and white matter
_SURFACE_SLOPES = np.repeat([0.0, 6.0], [16, 5])

_SURROUNDINGS = 1.5  # mm
_EXPOSED = 0.22  # the share of those that is outside the mask, about 1 mm below its surface


def unmix(
    box: Masker,
    channels: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    log_priors: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each tissue's probability and fraction, as (3, voxels), and the Potts weight.

    ``widths`` is (2, channels), for the borders of grey matter with CSF and with white matter.
    """
    order = np.argsort(widths[0])  # so that not even rounding depends on the channels' order
    exposure = np.log(np.maximum(1 - box.depth(_SURROUNDINGS), 1e-4) / _EXPOSED)
    lead = order[0]
    bone = _bone_at_surface(channels[lead][exposure > 0], prototypes[:3, lead], widths[0, lead])
    offsets = _OFFSETS + 3 * np.log(bone + 1e-3) * (_SURFACE_SLOPES > 0)
    prototypes, widths = prototypes[:, order], widths[_BORDER][:, order]
    codebook = Codebook(prototypes, widths, MIXTURES, offsets, _SURFACE_SLOPES)
    outputs = np.hstack([_PURE[MIXTURES.argmax(axis=1)], MIXTURES])
    maps, weight = mean_field(box, channels[order], exposure, codebook, outputs, log_priors)
    return maps[:3], maps[3:], weight


def _bone_at_surface(surface: np.ndarray, tissues: np.ndarray, width: float) -> float:
    """From 0 for a tight mask, to 1 if a tenth of the surface is darker than any tissue."""
    darker = np.count_nonzero(surface < tissues.min() - 2.5 * width)
    return min(10 * darker / max(len(surface), 1), 1.0)
