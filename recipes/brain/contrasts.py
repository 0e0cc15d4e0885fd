"""Random contrasts for a head, as tables from its regions and T1-weighted signals to new signals.

This follows SynthSeg (Billot et al., Medical Image Analysis 86:102789, 2023), but keeps each kind
of contrast plausible, and keeps a real scan's texture and partial volumes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recipes.brain.heads import BONE, EYE, REGIONS, RIM, VESSEL, WHITE_LEVEL, Head
from vqseg.presets.brain.structure_names import LESIONS, PAIRED

# The ranges of CSF and of grey matter, with white matter at 1. A CT's are relative to water.
_HEALTHY = {
    "T1w": ((0.05, 0.5), (0.5, 0.92)),
    "T2w": ((1.9, 4.5), (1.15, 1.7)),
    "PDw": ((0.9, 1.7), (1.12, 1.35)),
    "FLAIR": ((0.05, 0.6), (0.93, 1.42)),
    "CT": ((0.1, 0.4), (1.15, 1.45)),
}
# The ranges of diseased tissues. In T1w and CT they run from CSF (0) to white matter (1), and in
# T2w from white matter (0) to CSF (1). In PDw and FLAIR they are multiples of grey matter.
_DISEASED = {
    #            T1w           T2w           PDw           FLAIR         CT
    "lesion": ((0.25, 0.9), (0.18, 0.7), (1.05, 1.3), (1.1, 1.7), (0.5, 0.9)),
    "oedema": ((0.4, 0.86), (0.22, 0.75), (1.05, 1.3), (1.15, 1.95), (0.4, 0.8)),
    "tumour": ((0.25, 0.85), (0.12, 0.85), (1.0, 1.3), (1.0, 1.85), (0.5, 1.7)),
    "necrosis": ((0.05, 0.75), (0.55, 1.05), (1.0, 1.4), (0.35, 1.7), (0.2, 0.6)),
    "blood": ((0.6, 1.7), (-0.2, 0.5), (0.5, 1.3), (0.4, 1.7), (1.8, 2.8)),
}  # fmt: skip
_ENHANCEMENT, _ENHANCED_GREY = (1.15, 2.6), (0.7, 0.97)
# How far the signal of narrow sulci rises towards the cortex's: with contrast agent in the pia's
# vessels, and with none, where a young or swollen brain leaves them little fluid.
_CORTICES, _ENHANCED_FILLING, _PLAIN_FILLING = (3, 42, 8, 47), (0.1, 1.1), (-2.5, 0.8)
_IRON = {13: 0.4, 12: 0.2, 10: 0.1, 28: 0.15, 11: 0.08}  # the most signal that it takes on T2
_LIMBIC, _LIMBIC_GAIN = (17, 53, 18, 54), (1.03, 1.22)  # these are bright on a healthy FLAIR
_CEREBELLUM, _CEREBELLAR_GAIN = (7, 46, 8, 47), (0.95, 1.2)
_NUCLEUS_SPREAD = 0.12  # of the gap between grey and white matter
_SCALP_KNOTS, _SCALP_SPREAD = np.array([0, 0.15, 0.4, 0.7, 1.1, 1.7, 2.55]), 0.3
_FAT_SUPPRESSED, _SUPPRESSED_SIGNAL = 0.5, (0.3, 1.0)
_MP2RAGE, _MP2RAGE_AIR, _DARKEST_TISSUE = 0.12, (0.35, 0.8), 14  # the last in bytes
_WHITE_HU, _BONE_HU, _AIR_HU = 30, (500, 1400), -1000
_BYTES = np.arange(256)


@dataclass(frozen=True, eq=False)
class Contrast:
    """The signals of one image, with white matter at 1.

    Attributes
    ----------
    table
        (regions, 256): the signal for each of a head's codes.
    enhanced
        Whether contrast agent was given.
    """

    kind: str
    table: np.ndarray
    fluid: float
    grey: float
    enhanced: bool = False

    def draw_signal(self, tissue: str, rng: np.random.Generator) -> float:
        if tissue in ("fluid", "grey", "white"):
            return {"fluid": self.fluid, "grey": self.grey, "white": 1.0}[tissue]
        if tissue == "enhancing":
            return rng.uniform(*_ENHANCEMENT) if self.enhanced else self.draw_signal("tumour", rng)
        value = rng.uniform(*_DISEASED[tissue][list(_HEALTHY).index(self.kind)])
        if self.kind in ("T1w", "CT"):
            return self.fluid + value * (1 - self.fluid)
        if self.kind == "T2w":
            return max(1 + value * (self.fluid - 1), 0.3)
        return value * max(self.grey, 1.05)

    def strip(self, keep_fluid: bool = True) -> None:
        """Blank all but the brain."""
        self.table[0] = self.table[RIM:] = 0
        self.table[24] *= keep_fluid


def draw_contrast(head: Head, kind: str, rng: np.random.Generator) -> Contrast:
    """Draw a T1w, T2w, PDw, FLAIR or CT. "own" is the head's own T1w; "enhanced" has an agent."""
    low, middle, high = head.anchors.tolist()
    table = np.tile(np.float32(_BYTES / WHITE_LEVEL), (REGIONS, 1))
    if kind == "own":
        return Contrast("T1w", table, low / WHITE_LEVEL, middle / WHITE_LEVEL)
    enhanced, kind = kind == "enhanced", "T1w" if kind == "enhanced" else kind
    fluid, grey = (rng.uniform(*bounds) for bounds in _HEALTHY[kind])
    if kind == "T1w":
        grey = rng.uniform(*_ENHANCED_GREY) if enhanced else grey
        fluid = min(fluid, grey - 0.25)
    contrast = Contrast(kind, table, fluid, grey, enhanced)
    knots = [0, low, (low + middle) / 2, middle, high, 1.25 * high]
    halfway = fluid + (grey - fluid) * rng.uniform(0.4, 0.95 if kind == "FLAIR" else 0.6)
    darkest = fluid * (1 if fluid > 1 else 0.4)
    table[:] = np.interp(_BYTES, knots, [darkest, fluid, halfway, grey, 1, 1 + (1 - grey) * 0.25])
    _fill_sulci(contrast, int(middle), rng)
    _vary_structures(contrast, rng)
    if kind == "CT":
        _add_ct_surroundings(contrast, rng)
    else:
        _add_mr_surroundings(contrast, head, rng)
    return contrast


def _fill_sulci(contrast: Contrast, grey_byte: int, rng: np.random.Generator) -> None:
    filling = max(rng.uniform(*_ENHANCED_FILLING if contrast.enhanced else _PLAIN_FILLING), 0)
    for region, share in (*((region, 1) for region in _CORTICES), (24, 0.5)):
        darker = contrast.table[region, :grey_byte]
        darker += share * filling * (contrast.grey - darker)


def _vary_structures(contrast: Contrast, rng: np.random.Generator) -> None:
    table, kind = contrast.table, contrast.kind
    iron = rng.uniform(0, 1) * {"T2w": 1, "FLAIR": 1, "PDw": 0.5}.get(kind, 0)
    for pair in PAIRED:
        if pair[0] not in (2, 3):
            shift = rng.normal(0, _NUCLEUS_SPREAD * abs(1 - contrast.grey))
            table[list(pair)] *= 1 + shift - iron * _IRON.get(pair[0], 0)
    if kind == "FLAIR":
        table[list(_LIMBIC)] *= rng.uniform(*_LIMBIC_GAIN)
        table[list(_CEREBELLUM)] *= rng.uniform(*_CEREBELLAR_GAIN)
    table[list(LESIONS)] = (contrast.draw_signal("lesion", rng) * 3 + table[LESIONS[0]]) / 4


def _add_mr_surroundings(contrast: Contrast, head: Head, rng: np.random.Generator) -> None:
    table, (low, middle, _) = contrast.table, head.anchors
    scalp = _SCALP_KNOTS * rng.lognormal(0, _SCALP_SPREAD, len(_SCALP_KNOTS))
    scalp *= rng.lognormal(0, _SCALP_SPREAD)
    if contrast.kind != "T1w" and rng.random() < _FAT_SUPPRESSED:
        scalp = np.minimum(scalp, rng.uniform(*_SUPPRESSED_SIGNAL, len(scalp)))
    table[0] = np.interp(_BYTES, _SCALP_KNOTS * WHITE_LEVEL, scalp)
    fluid = np.interp(_BYTES, [0.3 * low, low, middle], [0.3, 1, 0.5]) * min(rng.uniform(0, 2), 1)
    table[RIM] = table[0] + fluid * (table[24] - table[0])
    table[EYE] = table[24]
    table[VESSEL] = table[0] * rng.choice([0.2, 1, 3], p=[0.45, 0.4, 0.15])
    if contrast.enhanced:
        table[VESSEL] = rng.uniform(*_ENHANCEMENT)
    elif contrast.kind == "T1w" and rng.random() < _MP2RAGE:
        # MP2RAGE is a ratio of two images, and so is grey noise where neither has signal.
        noise = rng.lognormal(0, 0.25, _DARKEST_TISSUE)
        table[0, :_DARKEST_TISSUE] = rng.uniform(*_MP2RAGE_AIR) * noise
    table[BONE] = table[0]


def _add_ct_surroundings(contrast: Contrast, rng: np.random.Generator) -> None:
    """Add air, fat, muscle and bone. Only heads from label maps have bone."""
    table = contrast.table
    table[0] = np.interp(_BYTES, [5, 35, 70, 130], [_AIR_HU, 45, 45, -90]) / _WHITE_HU
    table[RIM] = table[EYE] = contrast.fluid
    table[VESSEL] = rng.uniform(1.3, 2)
    table[BONE] = rng.uniform(*_BONE_HU) / _WHITE_HU * np.interp(_BYTES, [20, 90], [1, 0.5])


def window_ct(images: Iterable[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Shift CT values so that the darkest is 0: that of air, or the bottom of a window."""
    windows = ((_AIR_HU, 3000), (_AIR_HU, 3000), (-100, 300), (0, 100))
    low, high = np.array(windows[rng.integers(len(windows))], np.float32) / _WHITE_HU
    return [np.clip(image, low, high) - low for image in images]
