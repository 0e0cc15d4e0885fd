"""Tell one kind of MR contrast from another, whatever its scale and offset."""

import numpy as np

from vqseg.core.errors import InputError

T1, FLAIR = "T1-weighted", "fluid-suppressed (FLAIR)"

_NULLED = 0.7  # of white matter's signal, which CSF's stays below in a FLAIR
_TOLERANCE = np.radians(10)  # so that two scans on either side of a boundary between kinds pass
_BLANK = 0.03  # a channel whose tissues differ by less than this share of its signal has no kind


def require_like(expected: np.ndarray, found: np.ndarray, name: str, reference: str) -> None:
    """Refuse channels of another kind. Both arrays hold the pure tissues, as (3, channels)."""
    if found.shape != expected.shape:
        raise InputError(
            f"{name} has {found.shape[1]} channel(s), but {reference} has {expected.shape[1]}: "
            f"{', '.join(map(describe, expected.T))}. Give those channels, in that order."
        )
    for channel, (wanted, given) in enumerate(zip(expected.T, found.T, strict=True), 1):
        turn = abs(np.angle(_contrast(given) * _contrast(wanted).conjugate()))
        has_contrast = np.ptp(wanted) > _BLANK * np.abs(wanted).max()
        if has_contrast and turn > _TOLERANCE and describe(wanted) != describe(given):
            raise InputError(
                f"{name}: channel {channel} looks {describe(given)}, but in {reference} it is "
                f"{describe(wanted)}. Give the same contrasts, in the same order."
            )


def describe(signals: np.ndarray) -> str:
    """Name a contrast by its CSF, grey and white matter."""
    contrast = _contrast(signals)
    if contrast.real < 0:
        return T1 if contrast.imag < 0 else FLAIR
    return "T2-weighted" if contrast.imag < 0.36 * contrast.real else "proton-density-weighted"


def is_flair(signals: np.ndarray) -> bool:
    """Whether CSF is truly dark, and not just a little darker than white matter."""
    return describe(signals) == FLAIR and bool(signals[0] < _NULLED * signals[2])


def _contrast(signals: np.ndarray) -> complex:
    """How much brighter than white matter CSF is, and as the imaginary part, grey matter."""
    csf, grey, white = signals
    return complex(csf - white, grey - white)
