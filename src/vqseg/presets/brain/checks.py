"""Signs of a poor result that need no truth. Each is scaled so that above 1 is suspect."""

import numpy as np

from vqseg.presets.brain.anatomy import MOST_MISSING, Anatomy
from vqseg.presets.brain.recognition import Recognition

_LEFT_OUT = 0.1  # of the brain, outside the mask
_MISMATCH = 0.08  # 1 − Dice of the two networks' brains
_DOUBT = 0.25  # the mean probability of any structure but the likeliest
_SCATTER = 0.15  # of the clearest channel about its prototypes, over what the tissues span
_SHIFT = 4.0  # mm
_SHIFTED = 0.92  # of what the tissues explain of a channel, they may explain of it once shifted
_UNRECOGNISED = 2.0
_SAMPLE = 20_000


def checks_of(anatomy: Anatomy) -> dict[str, float]:
    found = anatomy.recognition
    checks = _of_brain(anatomy, found) if found else {}
    if not anatomy.is_human:
        checks["novelty"] = _UNRECOGNISED
    if len(anatomy.channels) > 1:
        checks["registration"] = (
            max(_misalignment(anatomy, row) for row in anatomy.channels) / _SHIFTED
        )
    return {name: round(float(value), 3) for name, value in checks.items()}


def _of_brain(anatomy: Anatomy, recognition: Recognition) -> dict[str, float]:
    atlas, finding = recognition.atlas, recognition.finding
    field = atlas.cells.within(recognition.signal.voxels)
    fine, coarse = (
        atlas.chances[0][field] < 0.5,
        atlas.cells.take(finding.brain, finding.cells)[field] > 0.5,
    )
    mismatch = np.count_nonzero(fine != coarse) / (fine.sum() + coarse.sum())
    labelled = anatomy.fractions.shape[1] * anatomy.region.steps.prod()
    left_out = 1 - labelled / (fine.sum() * atlas.cells.steps.prod())
    doubt = 1 - atlas.chances.max(axis=0)[field][fine].mean()
    return {
        "cut-off brain": finding.missing / MOST_MISSING,
        "implausible mask": max(mismatch / _MISMATCH, left_out / _LEFT_OUT),
        "novelty": max(doubt / _DOUBT, anatomy.widths.min() / _SCATTER),
    }


def _misalignment(anatomy: Anatomy, channel: np.ndarray) -> float:
    """A channel that overlays the others agrees with their tissues less when it is shifted."""
    region, some = anatomy.region, slice(None, None, len(channel) // _SAMPLE + 1)
    volume = region.spread(np.clip(channel, *np.quantile(channel[some], [0.01, 0.99]))).ravel()
    steps = np.maximum(np.rint(_SHIFT / region.steps), 1).astype(int) * region.mask.strides
    steps = steps[region.extents > 10 * _SHIFT]
    places = np.flatnonzero(region.mask)[some] + np.r_[0, steps, -steps][:, None]
    kept = region.mask.take(places, mode="clip").all(axis=0)
    if not (len(steps) and kept.any()):
        return 0.0
    tissues, signals = anatomy.fractions[:, some].T[kept], volume[places[:, kept]].T
    misfits = signals - tissues @ np.linalg.lstsq(tissues, signals)[0]
    own, *shifted = 1 - misfits.var(axis=0) / (signals.var(axis=0) + 1e-30)
    return float((max(shifted) + 0.02) / (own + 0.01))
