"""A first guess at the tissues from the clearest channel, by anatomy and not by brightness.

CSF is scarce, far from the rest in intensity, and reaches the surface. White matter lies deep.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.presets.brain.survey import Survey

_FLUID_SHARE = 0.15  # of a brain, roughly
_TINY = 1e-30


@dataclass(frozen=True)
class Guess:
    """One channel's CSF, grey and white matter, and how clearly it shows them."""

    signals: np.ndarray
    clarity: float


def guess_tissues(survey: Survey, means: np.ndarray, roughness: np.ndarray) -> Guess:
    """From one channel's local means and roughness, both free of bias."""
    offsets = means - np.median(means)

    def fluidity(sign: int) -> float:
        end = sign * offsets >= np.quantile(sign * offsets, 1 - _FLUID_SHARE)
        reach = abs(np.quantile(sign * offsets[survey.inner], 0.97))
        return (survey.outer[end].mean() + 0.02) * reach**0.7

    along = max((1, -1), key=fluidity) * offsets  # towards CSF
    fluid = survey.inner & (along >= np.quantile(along[survey.inner], 0.97))
    flat, typical, edge = np.quantile(roughness, [0.1, 0.5, 0.8])
    is_usual = np.abs(along) <= np.quantile(np.abs(along), 0.9)
    is_solid = survey.interior & is_usual & (along <= np.quantile(along, 1 - _FLUID_SHARE))
    weights = is_solid / (1 + roughness / (typical + 1e-3 * roughness.mean() + _TINY)) ** 2 + _TINY
    is_nearer = along >= np.average(along, weights=weights)
    halves = [weights * is_nearer + _TINY, weights * ~is_nearer + _TINY]
    # Grey matter is the half nearer to CSF, unless that half clearly lies deeper, as in FLAIR.
    nearer, further = (np.average(survey.outer, weights=half) for half in halves)
    if further > (2 if survey.lattice.is_slab else 1.3) * nearer:
        halves.reverse()
    signals = np.array([np.median(means[fluid]), *(np.average(means, weights=h) for h in halves)])

    gaps, variance = np.diff(signals), means.var() + _TINY
    sharpness = np.sqrt(max(edge - 6 * flat, 0.05 * edge))  # 6 times covers the spread of noise
    depth = abs(nearer - further) / (nearer + further + _TINY)
    # Where signal rises from CSF to white matter, bone and vessels cannot pass for tissue.
    safety = 2 if (gaps > 0).all() else 1
    return Guess(signals, safety * depth * np.abs(gaps).min() * sharpness / variance)
