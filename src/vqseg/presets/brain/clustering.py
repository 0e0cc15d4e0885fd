"""Find the tissues' prototypes and the bias field from intensities alone.

This serves where no structures are recognised. Prototypes are fitted to voxels in flat
surroundings, which hold one tissue, and are named by where they lie and not by their brightness.
"""

import numpy as np

from vqseg.features.sample import VoxelSample
from vqseg.prepare.bias import BiasField, initial_fields
from vqseg.presets.brain.tissues import (
    CSF,
    GREY,
    TINY,
    WHITE,
    Tissues,
    noise_variances,
    refitted_fields,
)

_ROUNDS = 6
_FLUID_SHARE = 0.15  # of a brain, roughly
_PUREST_FLUID = 0.01  # about the ventricles of a young adult
_DISAGREEMENT = 4.0  # counts for more than noise, as neighbours do not average it away


def fit_to_intensities(sample: VoxelSample, bias: BiasField) -> Tissues:
    """Alternate between classes, prototypes and bias fields."""
    fields = initial_fields(sample, bias)
    for round_ in range(_ROUNDS):
        logs = np.array([bias.at_lattice(field) for field in fields])
        gains = np.exp(-logs)
        means = sample.means * gains
        if round_ == 0:
            lead, prototypes, widths = _start(sample, gains)
        weights = (np.diff(prototypes, axis=0) ** 2).sum(axis=0) / widths**2 + TINY
        roughness = weights / weights.sum() @ sample.relative_roughness(gains)
        scaled = prototypes / widths**2
        classes = (means.T @ scaled.T - 0.5 * (scaled * prototypes).sum(axis=1)).argmax(axis=1)
        purity = _purity(classes, roughness, sample.interior)
        purity *= _towards_medians(means, prototypes, widths, classes)
        masses = purity.sum(axis=1, keepdims=True) + 1e-9
        centres = (purity @ means.T + 1e-9 * prototypes) / masses
        prototypes = np.vstack([_purest_fluid(sample, gains, centres, widths), centres[GREY:]])
        widths = _widths(sample, gains, prototypes, widths, purity[WHITE], lead)
        if round_ < _ROUNDS - 1:
            fields = refitted_fields(sample, bias, logs, centres, classes, purity)
    return Tissues(prototypes, widths, fields, prototypes)


def _start(sample: VoxelSample, gains: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The channel to lead, and prototypes and widths under which only that one counts."""
    pairs = zip(sample.means * gains, sample.roughness * gains**2, strict=True)
    signals, scores = zip(*(_first_prototypes(sample, *pair) for pair in pairs), strict=True)
    lead, widths = int(np.argmax(scores)), np.full(len(scores), np.inf)
    widths[lead] = 0.1 * sample.means[lead].std() + TINY
    return lead, np.column_stack(signals), widths


def _first_prototypes(
    sample: VoxelSample, means: np.ndarray, roughness: np.ndarray
) -> tuple[np.ndarray, float]:
    """One channel's CSF, grey and white matter, and how clearly it shows them."""
    offsets = means - np.median(means)

    def fluidity(sign: int) -> float:
        end = sign * offsets >= np.quantile(sign * offsets, 1 - _FLUID_SHARE)
        reach = abs(np.quantile(sign * offsets[sample.inner], 0.97))
        return (sample.outer[end].mean() + 0.02) * reach**0.7

    along = max((1, -1), key=fluidity) * offsets  # towards CSF
    fluid = sample.inner & (along >= np.quantile(along[sample.inner], 0.97))
    flat, typical, edge = np.quantile(roughness, [0.1, 0.5, 0.8])
    is_usual = np.abs(along) <= np.quantile(np.abs(along), 0.9)
    is_solid = sample.interior & is_usual & (along <= np.quantile(along, 1 - _FLUID_SHARE))
    weights = is_solid / (1 + roughness / (typical + 1e-3 * roughness.mean() + TINY)) ** 2 + TINY
    is_nearer = along >= np.average(along, weights=weights)
    halves = [weights * is_nearer + TINY, weights * ~is_nearer + TINY]
    # Grey matter is the half nearer to CSF, unless that half clearly lies deeper, as in FLAIR.
    nearer, further = (np.average(sample.outer, weights=half) for half in halves)
    if further > (2 if sample.lattice.is_slab else 1.3) * nearer:
        halves.reverse()
    signals = np.array([np.median(means[fluid]), *(np.average(means, weights=h) for h in halves)])

    gaps, variance = np.diff(signals), means.var() + TINY
    sharpness = np.sqrt(max(edge - 6 * flat, 0.05 * edge))  # 6 times covers the spread of noise
    depth = abs(nearer - further) / (nearer + further + TINY)
    # Where signal rises from CSF to white matter, bone and vessels cannot pass for tissue.
    safety = 2 if (gaps > 0).all() else 1
    return signals, safety * depth * np.abs(gaps).min() * sharpness / variance


def _purity(classes: np.ndarray, roughness: np.ndarray, interior: np.ndarray) -> np.ndarray:
    """(3, voxels): near 1 for the flattest of each class's voxels, and 0 for other classes."""
    purity = np.zeros((3, len(classes)))
    for tissue, row in enumerate(purity):
        own = np.flatnonzero((classes == tissue) & interior)
        if len(own):
            relative = roughness[own] / (2.5 * np.quantile(roughness[own], 0.25) + 1e-3)
            row[own] = 1 / (1 + relative**2) ** 2
    return purity


def _towards_medians(
    means: np.ndarray, prototypes: np.ndarray, widths: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Weiszfeld's weights. A mean would be drawn towards a tumour, or the CSF beside the cortex."""
    distances = widths**-2 @ (means - prototypes.T[:, classes]) ** 2
    gap = ((np.diff(prototypes, axis=0) / widths) ** 2).sum(axis=1).min()
    return 1 / np.sqrt(1 + distances / (0.04 * gap + 1e-9))


def _purest_fluid(
    sample: VoxelSample, gains: np.ndarray, prototypes: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Most CSF lies in sulci too narrow to fill a voxel, so flatness alone does not find it."""
    fluidity = ((prototypes[CSF] - prototypes[GREY]) / widths**2) @ (sample.wide_means * gains)
    chosen = sample.inner & (fluidity >= np.quantile(fluidity[sample.inner], 1 - _PUREST_FLUID))
    return np.median(sample.values[:, chosen] * gains[:, chosen], axis=1)


def _widths(
    sample: VoxelSample,
    gains: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    white: np.ndarray,
    lead: int,
) -> np.ndarray:
    """The leading channel scatters by its noise. The others add how far they disagree with it.

    So further channels help where noise is the limit, and not where they are blurred, shifted or
    show something else.
    """
    values = sample.values * gains
    gaps = np.diff(prototypes, axis=0)
    noise = noise_variances(sample, gains, prototypes, white)
    offsets = values[:, ::3] - prototypes[GREY][:, None]
    misfits = []  # from the line between grey matter and each other tissue
    for line in (-gaps[0], gaps[1]):
        reach = (line / widths**2) @ offsets / ((line**2 / widths**2).sum() + TINY)
        misfits.append((offsets - np.outer(line, np.maximum(reach, 0))) ** 2)
    is_first = widths**-2 @ misfits[0] < widths**-2 @ misfits[1]
    excess = np.maximum(np.where(is_first, misfits[0], misfits[1]).mean(axis=1) - noise, 0)
    excess[lead] = 0
    return np.sqrt(noise + _DISAGREEMENT * excess)
