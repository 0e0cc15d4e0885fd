"""Find the tissues' prototypes and the bias field where the structures say that each is pure.

Which voxels count does not depend on the prototypes, so blur, thick slices, lesions and a loose
mask cannot set them sliding.
"""

import numpy as np

from vqseg.prepare.bias import BiasField
from vqseg.presets.brain.priors import Priors
from vqseg.presets.brain.survey import Survey
from vqseg.presets.brain.tissues import CSF, GREY, WHITE, Tissues, first_fields, refitted_fields

_ROUNDS = 3
_SURE = 0.85  # of the highest probability, from which a voxel may be pure
_FEWEST = 40  # voxels of the ventricles, from which they give CSF's prototype
_WIDE = 0.018  # of the brain: ventricles of which a third is pure
_DISAGREEMENT = 3.0  # counts for more than noise, as neighbours do not average it away
_LEADS_SHARE = 0.06  # of its least disagreement with another channel
_MEDIAN_SQUARE = 0.46  # of a standard normal variable
_TINY = 1e-30


def fit_guided(survey: Survey, bias: BiasField, priors: Priors, lead: int) -> Tissues:
    """The ``lead`` channel is the one that gave the ``priors``."""
    plain = priors.plain[:, survey.voxels]
    sure = np.clip((plain / (plain.max(axis=1, keepdims=True) + _TINY) - _SURE) / (1 - _SURE), 0, 1)
    roughness = survey.roughness[lead]
    typical = np.array([_median(roughness, weights) for weights in sure])[:, None] + _TINY
    purity = sure * survey.interior / (1 + (roughness / typical) ** 2) ** 2 + 1e-12
    fields = first_fields(survey, bias)
    for round_ in range(_ROUNDS):
        logs = np.array([bias.at_lattice(field) for field in fields])
        gains = np.exp(-logs)
        values, means = survey.values * gains, survey.means * gains
        centres = np.array([[_median(row, weights) for row in means] for weights in purity])
        if round_ < _ROUNDS - 1:
            fields = refitted_fields(survey, bias, logs, centres, plain.argmax(axis=0), purity)

    ventricles = priors.ventricles[survey.voxels]
    fluid = ventricles if np.count_nonzero(ventricles > 0.5) >= _FEWEST else plain[CSF]
    wet = np.flatnonzero(fluid >= 0.5 * fluid.max())
    dryness = (centres[GREY] - centres[CSF])[lead] * (survey.wide_means * gains)[lead, wet]
    # The narrower the ventricles, the less of them is pure.
    purest = wet[
        np.argsort(dryness, kind="stable")[
            : int(len(wet) * min(len(wet) / len(fluid) / _WIDE, 1) / 3) + 3
        ]
    ]
    pure = np.vstack([np.median(values[:, purest], axis=1), centres[GREY:]])
    mixed = _agreeing(pure, means[:, survey.interior], lead)
    noise = np.average((survey.ripple * gains) ** 2, axis=1, weights=purity[WHITE])
    return Tissues(pure, _widths(values, mixed, noise, plain, lead), fields, mixed)


def _agreeing(pure: np.ndarray, means: np.ndarray, lead: int) -> np.ndarray:
    """Prototypes under which each channel finds as much CSF as the lead does.

    Flow, vessels and slice thickness give sulci a signal that the ventricles do not foretell.
    """
    offsets, gap = means - pure[GREY, :, None], pure[CSF, lead] - pure[GREY, lead]
    shares = np.clip(offsets[lead] * gap / (gap**2 + _TINY), 0, 1)
    weights, mixed = shares * (shares > 0.3), pure.copy()
    if weights.any():
        mixed[CSF] = pure[GREY] + offsets @ weights / (shares @ weights)
        mixed[CSF, lead] = pure[CSF, lead]
    return mixed


def _widths(
    values: np.ndarray, prototypes: np.ndarray, noise: np.ndarray, plain: np.ndarray, lead: int
) -> np.ndarray:
    """Each channel scatters by its noise, and by how far it and the lead disagree."""
    gaps = np.diff(prototypes, axis=0)
    noise = noise + (0.1 * np.abs(gaps).min(axis=0)) ** 2 + 1e-6 * values.var(axis=1) + _TINY
    if len(noise) == 1:
        return np.sqrt(noise)
    lines = np.where(plain[CSF] > plain[WHITE], -gaps[0][:, None], gaps[1][:, None])
    offsets, weights = values - prototypes[GREY, :, None], plain.sum(axis=0)
    reach = np.clip(offsets[lead] * lines[lead] / (lines[lead] ** 2 + _TINY), 0, 1)
    misfits = np.array([_median(row, weights) for row in (offsets - reach * lines) ** 2])
    # In units of each channel's squared contrast. The lead's noise explains a part.
    contrasts = np.array([_median(row, weights) for row in lines**2]) + noise
    excess = (misfits / _MEDIAN_SQUARE - noise) / contrasts - noise[lead] / contrasts[lead] / 2
    excess[lead] = _LEADS_SHARE * min(np.delete(excess, lead).min(), 0.3)
    return np.sqrt(noise + _DISAGREEMENT * np.maximum(excess, 0) * contrasts)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """The mean of the middle fifth, which unlike a median does not jump with whole numbers."""
    order = np.argsort(values)
    masses = np.cumsum(weights[order] + 1e-12, dtype=float)
    shares = np.diff(np.clip(masses / masses[-1], 0.4, 0.6), prepend=0.4)
    return float(shares @ values[order] / shares.sum())
