"""A codebook of pure and mixed voxels, all tied to the three tissues.

There are three pure prototypes and four on each border between two tissues. Two more stand for
bone and vessels, which have almost no signal and count as CSF.
"""

import numpy as np

from vqseg.features.region import Box
from vqseg.presets.brain.tissues import CSF, GREY, WHITE
from vqseg.spatial.potts import Codebook, mean_field

_PURE, _STEPS = np.eye(3), (np.arange(4)[:, None] + 0.5) / 4
_BORDERS = [
    (1 - _STEPS) * _PURE[a] + _STEPS * _PURE[b]
    for a, b in ((CSF, GREY), (GREY, WHITE), (CSF, WHITE))
]
# For each prototype: its shares of the tissues, its signal in terms of theirs, and the logarithm of
# how common it is.
MIXTURES = np.vstack([_PURE, *_BORDERS, _PURE[[CSF, CSF]]])
SIGNALS = np.vstack([_PURE, *_BORDERS, np.outer([0, 0.15], _PURE[CSF])])
_OFFSETS = np.repeat([0.0, -1.0, -3.0], [3, 8, 6])


def unmix(
    box: Box, channels: np.ndarray, prototypes: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each tissue's probability and fraction, as (3, voxels), and the Potts weight."""
    order = np.argsort(widths)  # so that not even rounding depends on the channels' order
    codebook = Codebook(prototypes[:, order], widths[order], MIXTURES, _OFFSETS)
    outputs = np.hstack([_PURE[MIXTURES.argmax(axis=1)], MIXTURES])
    maps, weight = mean_field(box, channels[order], codebook, outputs)
    return maps[:3], maps[3:], weight
