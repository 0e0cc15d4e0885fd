"""Tell one kind of MR contrast from another, whatever its scale."""

import numpy as np

from vqseg.errors import InputError

_TISSUES = ("CSF", "grey matter", "white matter")


def require_like(expected: np.ndarray, found: np.ndarray, name: str, reference: str) -> None:
    """Refuse channels of another kind. Both arrays hold the pure tissues, as (3, channels)."""
    if found.shape != expected.shape:
        raise InputError(
            f"{name} has {found.shape[1]} channel(s), but {reference} has {expected.shape[1]}: "
            f"{'; '.join(map(describe, expected.T))}. Give those channels, in that order."
        )
    for channel, (wanted, given) in enumerate(zip(expected.T, found.T, strict=True), 1):
        if describe(wanted) != describe(given):
            raise InputError(
                f"{name}: channel {channel} looks {describe(given)}, but in {reference} it is "
                f"{describe(wanted)}. Give the same contrasts, in the same order."
            )


def describe(signals: np.ndarray) -> str:
    """Name a contrast by its CSF, grey and white matter."""
    csf, grey, white = signals
    if csf > white:
        return "T2-weighted" if csf > 1.7 * white else "proton-density-weighted"
    return "T1-weighted" if white > grey else "fluid-suppressed (FLAIR)"
