"""Find the tissues' prototypes and the bias field from intensities alone.

This serves where no structures are recognised. Prototypes are fitted to voxels in flat
surroundings, which hold one tissue, and are named by where they lie and not by their brightness.
"""

import numpy as np

from vqseg.imaging.bias import BiasField, initial_fields
from vqseg.imaging.sample import VoxelSample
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
# With no structures to place it, grey matter is trusted less, or it slides with the field.
_BIAS_TRUST, _STIFFNESS = np.array([0.1, 1.5, 1.0]), 3e-5
_FLUID_SHARE = 0.15  # of a brain, roughly
_EXTREME = 0.97  # the quantile that stands for an end of the range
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
            fields = refitted_fields(
                sample, bias, logs, centres, classes, purity, _BIAS_TRUST, _STIFFNESS
            )
    return Tissues(prototypes, np.array([widths, widths]), fields, prototypes)


def _start(sample: VoxelSample, gains: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The clearest channel, and prototypes and widths under which only that one counts."""
    means, flatness = sample.means * gains, (1 + sample.relative_roughness(gains)) ** -2
    named = [_named(sample, *pair) for pair in zip(means, flatness, strict=True)]
    prototypes, separations = (np.array(each).T for each in zip(*named, strict=True))
    gaps, spread = np.diff(prototypes, axis=0), means.std(axis=1) + TINY
    sharpness = np.sqrt(np.median(sample.roughness * gains**2, axis=1)) / spread
    # Where signal rises from CSF to white matter, bone and vessels cannot pass for tissue.
    clarity = separations * np.abs(gaps).min(axis=0) / spread * sharpness * (1 + (gaps > 0).all(0))
    lead, widths = int(clarity.argmax()), np.full(len(means), np.inf)
    widths[lead] = 0.1 * spread[lead]
    return lead, prototypes, widths


def _named(
    sample: VoxelSample, means: np.ndarray, flatness: np.ndarray
) -> tuple[np.ndarray, float]:
    """One channel's CSF, grey and white matter, and how well depth tells the last two apart.

    CSF is the end of the range that lies far from the rest and reaches the surface. White matter is
    the deeper half of that rest.
    """

    def fluidity(offsets: np.ndarray) -> float:
        is_end = offsets >= np.quantile(offsets, 1 - _FLUID_SHARE)
        return sample.outer[is_end].mean() * abs(np.quantile(offsets[sample.inner], _EXTREME))

    along = max((sign * (means - np.median(means)) for sign in (1, -1)), key=fluidity)
    is_fluid = sample.inner & (along >= np.quantile(along[sample.inner], _EXTREME))
    low, high = np.quantile(along, [1 - _EXTREME, 1 - _FLUID_SHARE])
    weights = flatness * (sample.interior & (low <= along) & (along <= high))
    is_upper = along >= np.average(along, weights=weights + TINY)
    halves = np.array([is_upper, ~is_upper]) * weights + TINY
    halves /= halves.sum(axis=1, keepdims=True)
    exposed = halves @ sample.outer
    grey, white = halves[np.argsort(-exposed, kind="stable")] @ means
    return np.array([np.median(means[is_fluid]), grey, white]), np.ptp(exposed) / (
        exposed.sum() + TINY
    )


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
