"""A codebook of pure and mixed voxels, all tied to the three tissues.

There are three pure prototypes and four on each border between two tissues. The rest count as CSF:
one with no signal, for bone and vessels, and five for CSF that shares its voxel with bone. Where
CSF is bright those five look like brain, so they are expected only at the surface of a mask that
reaches the skull.
"""

from functools import partial

import numpy as np

from vqseg.features.region import Box
from vqseg.presets.brain.priors import Priors
from vqseg.presets.brain.tissues import CSF, GREY, WHITE
from vqseg.spatial.potts import STRIDE, Codebook, mean_field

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
_PLACE_SLOPES = np.repeat([0.0, 6.0], [16, 5])

_GREY_TO_WHITE = slice(7, 11)
_SHIFTS = np.linspace(-3, 3, 25)
_LEARNED = 0.75  # the labeller's part in the volume of white matter
_SURELY_FLUID = 0.95
_DISTINCT = 0.2  # structures whose whiteness differs by less are too few to go by
_TRUST, _SURPRISE = 0.3, 0.02  # the priors' power, and the least that they allow a tissue
_SURROUNDINGS = 1.5  # mm
_EXPOSED = 0.22  # the share of those that is outside the mask, about 1 mm below its surface


def unmix(
    box: Box,
    channels: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    priors: Priors | None = None,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each tissue's probability and fraction, as (3, voxels), and the Potts weight."""
    order = np.argsort(widths)  # so that not even rounding depends on the channels' order
    exposure = np.log(np.maximum(1 - box.depth(_SURROUNDINGS), 1e-4) / _EXPOSED)
    lead = order[0]
    bone = _bone_at_surface(channels[lead][exposure > 0], prototypes[:3, lead], widths[lead])
    offsets = _OFFSETS + 3 * np.log(bone + 1e-3) * (_PLACE_SLOPES > 0)
    codebook = Codebook(prototypes[:, order], widths[order], MIXTURES, offsets, _PLACE_SLOPES)
    if priors is None:
        maps, weight = mean_field(box, channels[order], exposure, codebook, _outputs(0))
        return maps[:3], maps[3:], weight
    logs = _TRUST * np.log(priors.looks() + np.float32(_SURPRISE))
    outputs = partial(_matched_outputs, priors)
    maps, weight = mean_field(box, channels[order], exposure, codebook, outputs, logs)
    priors.overrule(maps[:3])
    priors.overrule(maps[3:])
    return maps[:3], maps[3:], weight


def _outputs(shift: float) -> np.ndarray:
    """Each prototype's tissue, and its fractions with white matter's log-odds shifted."""
    fractions, odds = MIXTURES.copy(), _STEPS / (1 - _STEPS) * np.exp(shift)
    fractions[_GREY_TO_WHITE, GREY:] = np.hstack([1 / (1 + odds), odds / (1 + odds)])
    return np.hstack([_PURE[MIXTURES.argmax(axis=1)], fractions])


def _matched_outputs(priors: Priors, posterior: np.ndarray) -> np.ndarray:
    """Outputs under which the fractions hold a volume of white matter that blur does not change.

    Blur mixes all three tissues in a voxel, which then looks grey. The labeller has learned to see
    through that, but leans towards the usual brain. So its volume is blended with that of all that
    is whiter than halfway between the cortex and the white matter at large.
    """
    plain, whiteness = priors.plain[:, ::STRIDE], MIXTURES[:, WHITE].astype(np.float32) @ posterior
    grey, white = (plain[GREY:] @ whiteness) / (plain[GREY:].sum(axis=1) + 1e-9)
    if white - grey < _DISTINCT:
        return _outputs(0)
    wanted = np.clip(2 * (whiteness - grey) / (white - grey) - 0.5, 0, 1) @ plain[GREY:].sum(axis=0)
    wanted += _LEARNED * (plain[WHITE].sum(dtype=float) - wanted)
    masses = posterior @ (plain.sum(axis=0) * (plain[CSF] < _SURELY_FLUID))
    found = [masses @ _outputs(shift)[:, 3 + WHITE] for shift in _SHIFTS]
    return _outputs(float(np.interp(wanted, found, _SHIFTS)))


def _bone_at_surface(surface: np.ndarray, tissues: np.ndarray, width: float) -> float:
    """From 0 for a tight mask, to 1 if a tenth of the surface is darker than any tissue."""
    darker = np.count_nonzero(surface < tissues.min() - 2.5 * width)
    return min(10 * darker / max(len(surface), 1), 1.0)
