"""Signs of a poor result that need no truth. Each is scaled so that above 1 is suspect."""

import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.resample import overlap
from vqseg.presets.brain.anatomy import MOST_MISSING, SURE_CONTRAST, Anatomy
from vqseg.presets.brain.recognition import Recognition

_LEFT_OUT = 0.1  # of the brain, outside the mask
_MISMATCH = 0.08  # 1 − Dice of the two networks' brains
_UNCERTAINTY = 0.25  # the mean probability of any structure but the most probable
_SCATTER = 0.15  # of the clearest channel about its prototypes, over what the tissues span
_GHOSTS = 0.1  # of the brain's signal, in the air
_BRIGHT_AIR = 0.25  # of that signal: such air is the noise of a ratio image, as in MP2RAGE
_AIR = 22.0  # mm from the brain, beyond which there is no more scalp
_SHIFT = 4.0  # mm
_SHIFTED = 0.92  # of what the tissues explain of a channel, they may explain of it once shifted
_ABNORMAL = 2000.0  # mm³
_UNRECOGNISED = 2.0
_SAMPLE = 20_000


def run_checks(anatomy: Anatomy) -> dict[str, float]:
    """Compute the checks that apply to a scan, by name."""
    found = anatomy.recognition
    checks = _check_brain(anatomy, found) if found else {}
    checks |= check_abnormal(anatomy)
    if found and found.disagreements:
        checks["contrast"] = max(p for _, p in found.disagreements.values()) / SURE_CONTRAST
    if not anatomy.is_human:
        checks["novelty"] = _UNRECOGNISED
    if len(anatomy.channels.values) > 1:
        checks["registration"] = _measure_misalignment(anatomy) / _SHIFTED
    return {name: round(float(value), 3) for name, value in checks.items()}


def check_abnormal(anatomy: Anatomy) -> dict[str, float]:
    """Compare the abnormal volume with what false positives can amount to."""
    if anatomy.abnormal is None:
        return {}
    volume = np.count_nonzero(anatomy.abnormal) * float(anatomy.masker.steps.prod())
    return {"abnormal": round(volume / _ABNORMAL, 3)}


def _check_brain(anatomy: Anatomy, recognition: Recognition) -> dict[str, float]:
    posteriors, detection = recognition.posteriors, recognition.detection
    field = overlap(posteriors.cells, recognition.signals[0].field)
    fine, coarse = posteriors.brain[field], detection.mask_on(posteriors.cells)[field]
    size = np.count_nonzero(fine)
    mismatch = np.count_nonzero(fine != coarse) / (size + np.count_nonzero(coarse))
    labelled = anatomy.tissues.fractions.shape[1] * anatomy.masker.steps.prod()
    left_out = 1 - labelled / (size * np.prod(posteriors.cells.steps))
    highest = posteriors.probabilities[:, *field][:, ::3].max(axis=0)  # on every third plane
    uncertainty = 1 - highest[fine[::3]].mean()
    return {
        "cut-off brain": detection.missing / MOST_MISSING,
        "implausible mask": max(mismatch / _MISMATCH, left_out / _LEFT_OUT),
        "novelty": max(uncertainty / _UNCERTAINTY, anatomy.channels.widths.min() / _SCATTER),
        "ghosting": _measure_ghosting(recognition) / _GHOSTS,
    }


def _measure_ghosting(recognition: Recognition) -> float:
    """Compare the signal in the air above the head with the brain's, in the worst channel.

    Noise raises all of the air alike, but ghosts lie along one axis. So its spread counts.
    """
    detection = recognition.detection
    cells, brain = detection.cells, detection.brain > 0.5
    air = gaussian(brain, _AIR / 2.5 / cells.steps[0]) < 0.004
    air &= detection.pose.coordinates(cells.points())[2] > 0.5
    field = overlap(cells, recognition.signals[0].field)
    air, brain = air[field], brain[field]
    if np.count_nonzero(air) < 100:
        return 0.0
    ratios = []
    for signal in recognition.signals:
        values = signal.on(cells)[field]
        low, high = np.quantile(values[air], [0.25, 0.9])
        signal_level = np.quantile(values[brain], 0.9) + 1e-30
        ratios.append((high - low) / signal_level * (low < _BRIGHT_AIR * signal_level))
    return max(ratios)


def _measure_misalignment(anatomy: Anatomy) -> float:
    """Compare how well the tissues explain each channel once it is shifted, and as it lies."""
    masker = anatomy.masker
    # Shifts both ways along each axis that is long enough, as offsets of flat indices in the box.
    steps = np.maximum(np.rint(_SHIFT / masker.steps), 1).astype(int) * masker.mask.strides
    steps = steps[masker.extents > 10 * _SHIFT]
    sample = masker.indices[:: len(masker.indices) // _SAMPLE + 1]
    places = sample + np.r_[0, steps, -steps][:, None]
    kept = masker.mask.take(places, mode="clip").all(axis=0)
    if not (len(steps) and kept.any()):
        return 0.0
    voxels = np.searchsorted(masker.indices, places[:, kept])
    tissues, ratios = anatomy.tissues.fractions[:, voxels[0]].astype(float), []
    unmixing = np.linalg.pinv(tissues @ tissues.T) @ tissues
    for channel in anatomy.channels.values:
        signals = np.clip(channel[voxels], *np.quantile(channel[voxels[0]], [0.01, 0.99]))
        misfits = signals - signals @ unmixing.T @ tissues
        own, *shifted = 1 - misfits.var(axis=1) / (signals.var(axis=1) + 1e-30)
        ratios.append((max(shifted) + 0.02) / (own + 0.01))
    return float(max(ratios))
