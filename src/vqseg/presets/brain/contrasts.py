"""Name each channel's MR contrast in BIDS's words, and compare it with a model's."""

import re
from collections.abc import Sequence

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image

T1, T2, PD, FLAIR = "T1w", "T2w", "PDw", "FLAIR"
ENHANCED = "T1ce"  # T1-weighted, after contrast agent
SERIES = ("dwi", "bold")
DESCRIPTIONS = {
    T1: "T1-weighted",
    ENHANCED: "T1-weighted",
    T2: "T2-weighted",
    PD: "proton-density-weighted",
    FLAIR: "fluid-suppressed (FLAIR)",
    "CT": "CT",
    "dwi": "diffusion-weighted",
    "bold": "functional (BOLD)",
}
_SPELLINGS = {name.lower(): name for name in DESCRIPTIONS} | {"t1": T1, "t2": T2, "pd": PD}
_SPELLINGS["unit1"] = T1  # MP2RAGE
# A whole name, or a last word that can mean nothing else: "_t2" may be a second visit.
_SUFFIX = re.compile(
    r"^(t1|t2|pd)$|(?:^|_)(?<!t1_)(?<!t1w_)(t1w|t1ce|unit1|t2w|pdw|flair|dwi|bold)$"
)

_TOLERANCE = np.radians(10)  # so that two scans on either side of a boundary between kinds pass
_BLANK = 0.03  # a channel whose tissues differ by less than this share of its signal has no kind


def read_contrasts(image: Image, given: Sequence[str] | None) -> list[str | None]:
    """List the contrasts that the user or the files' names state; None where neither does."""
    if given is not None:
        if unknown := [name for name in given if str(name).strip().lower() not in _SPELLINGS]:
            raise InputError(
                f"Found the contrast {unknown[0]!r}; expected one of {', '.join(DESCRIPTIONS)}."
            )
        return [_SPELLINGS[name.strip().lower()] for name in given]
    names = image.channel_names if not image.sources else ()
    if len(image.sources) == image.channels:
        names = tuple(re.sub(r"(\.\w+)?(\.gz)?$", "", path.name) for path in image.sources)
    return [_read_suffix(name.lower()) for name in names] or [None] * image.channels


def _read_suffix(name: str) -> str | None:
    if (found := _SUFFIX.search(name)) is None:
        return None
    contrast = _SPELLINGS[found[1] or found[2]]
    return ENHANCED if contrast == T1 and "_ce-" in name else contrast


def name_by_signals(signals: np.ndarray) -> str:
    """Name a contrast by the order of its CSF, grey and white matter."""
    contrast = _as_complex(signals)
    if contrast.real < 0:
        return T1 if contrast.imag < 0 else FLAIR
    return T2 if contrast.imag < 0.36 * contrast.real else PD


def require_like(
    expected: np.ndarray, found: np.ndarray, contrasts: Sequence[str], name: str, reference: str
) -> None:
    """Refuse channels of another kind than expected.

    Both arrays hold the pure tissues, as (3, channels). ``contrasts`` are those of ``found``.
    """
    kinds = [DESCRIPTIONS[name_by_signals(signals)] for signals in expected.T]
    if found.shape != expected.shape:
        raise InputError(
            f"{name} has {found.shape[1]} channel(s), but {reference} has {expected.shape[1]}: "
            f"{', '.join(kinds)}. Give those channels, in that order."
        )
    for channel, (wanted, given) in enumerate(zip(expected.T, found.T, strict=True)):
        turn = abs(np.angle(_as_complex(given) * _as_complex(wanted).conjugate()))
        has_contrast = np.ptp(wanted) > _BLANK * np.abs(wanted).max()
        looks = [DESCRIPTIONS[kind] for kind in (contrasts[channel], name_by_signals(given))]
        if has_contrast and turn > _TOLERANCE and kinds[channel] not in looks:
            raise InputError(
                f"{name}: channel {channel + 1} looks {looks[0]}, but in {reference} it is "
                f"{kinds[channel]}. Give the same contrasts, in the same order."
            )


def _as_complex(signals: np.ndarray) -> complex:
    """Give CSF's signal less white matter's, and grey matter's as the imaginary part."""
    csf, grey, white = signals
    return complex(csf - white, grey - white)
