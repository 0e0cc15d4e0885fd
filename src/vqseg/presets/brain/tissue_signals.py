"""Estimate each tissue's pure signal and each channel's bias field, on a sample of voxels.

Both fits alternate between the tissues' signals and a smooth field, as in model-based bias
correction [1]_. Where a brain is recognised, its structures say which voxels are pure. That choice
does not depend on the fit, so blur, thick slices, lesions and a loose mask cannot make it drift.
Otherwise voxels in flat surroundings are clustered, and the clusters are named by where they lie.

References
----------
.. [1] K. Van Leemput, F. Maes, D. Vandermeulen and P. Suetens, "Automated model-based bias field
   correction of MR images of the brain", IEEE Transactions on Medical Imaging 18(10), 885-896,
   1999.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.imaging.bias import BiasField, VoxelSample, initial_fields
from vqseg.presets.brain import CSF, GREY, WHITE

_TINY = 1e-30
_OUTLIER = 4.5  # mean absolute deviations at which a voxel keeps a quarter of its weight

# With structures
_ROUNDS = 4
_BIAS_TRUST = np.array([0.1, 2.0, 1.0])  # for each tissue
_STIFFNESS = 1e-4
_SURE = 0.85  # of the highest probability, from which a voxel may be pure
_FLATTEST = 1 / 3  # of a typical voxel's roughness: most of the thin cortex holds some CSF
_FEWEST = 40  # voxels of the ventricles, from which they give CSF's prototype
_WIDE, _PURE = 0.018, 0.6  # ventricles that are this share of the brain have this share pure
_BANDWIDTH = 0.08  # of the contrast between CSF and grey matter
_DISAGREEMENT = 3.0  # counts for more than noise, as neighbours do not average it away
_REFERENCE_SHARE = 0.1  # of its least disagreement with another channel

# From intensities alone. Grey matter is then trusted less, or it drifts with the field.
_CLUSTER_ROUNDS = 6
_CLUSTER_TRUST, _CLUSTER_STIFFNESS = np.array([0.1, 1.5, 1.0]), 3e-5
_FLUID_SHARE = 0.15  # of a brain, roughly
_EXTREME = 0.97  # the quantile that stands for an end of the range
_PUREST_FLUID = 0.01  # about the ventricles of a young adult
_CLUSTER_DISAGREEMENT = 4.0


@dataclass(frozen=True, eq=False)
class TissueSignals:
    """The signals of a scan's three tissues.

    Attributes
    ----------
    prototypes
        (3, channels), after bias correction.
    widths
        (2, channels): the scatter to expect where grey matter meets CSF, and white matter. A
        channel counts there by its inverse square.
    fields
        Each channel's bias field, as coefficients.
    mixed
        The prototypes that mixed voxels lie between.
    """

    prototypes: np.ndarray
    widths: np.ndarray
    fields: np.ndarray
    mixed: np.ndarray


def fit_to_structures(
    sample: VoxelSample, bias: BiasField, structures: np.ndarray, reference: int
) -> TissueSignals:
    """Fit with the probabilities of outer CSF, cortex, white matter and ventricles at the sample.

    The ``reference`` channel is the one that the structures were found in.
    """
    priors, ventricles = structures[:3].copy(), structures[3]
    priors[CSF] += ventricles
    sure = (priors / (priors.max(axis=1, keepdims=True) + _TINY) - _SURE).clip(0) / (1 - _SURE)
    roughness, classes = sample.roughness[reference], priors.argmax(axis=0)
    typical = _weighted_midmeans(roughness, sure)[:, None] + _TINY
    relative, sure = (roughness / typical) ** 2, sure * sample.interior
    purity = sure / (1 + relative) ** 2 + 1e-12
    logs = np.zeros_like(sample.means)
    for _ in range(_ROUNDS):
        centres = purity @ (sample.means * np.exp(-logs)).T / purity.sum(axis=1, keepdims=True)
        fields = _refit_fields(
            sample, bias, logs, centres, classes, purity, _BIAS_TRUST, _STIFFNESS
        )
        logs = np.array([bias.at_lattice(field) for field in fields])
    gains = np.exp(-logs)
    values, means = sample.values * gains, sample.means * gains
    purity[GREY] = sure[GREY] / (1 + relative[GREY] / _FLATTEST**2) ** 2
    pure = np.column_stack([_weighted_midmeans(row, purity) for row in means])

    fluid = ventricles if np.count_nonzero(ventricles > 0.5) >= _FEWEST else priors[CSF]
    inside = np.flatnonzero(fluid >= 0.5 * fluid.max())
    solidity = (pure[GREY] - pure[CSF])[reference] * (sample.wide_means * gains)[reference, inside]
    deepest_first = values[:, inside[np.argsort(solidity, kind="stable")]]
    pure[CSF] = _estimate_ventricle_signal(
        deepest_first, len(inside) / len(fluid), pure[GREY, reference], reference
    )
    mixed = _align_fluid_border(pure, means[:, sample.interior], reference)
    noise = _estimate_noise(sample, gains, mixed, purity[WHITE])
    widths = _estimate_widths(values, mixed, noise, priors * sample.interior, reference)
    return TissueSignals(pure, widths, fields, mixed)


def _refit_fields(
    sample: VoxelSample,
    bias: BiasField,
    logs: np.ndarray,
    centres: np.ndarray,
    classes: np.ndarray,
    purity: np.ndarray,
    tissue_trust: np.ndarray,
    stiffness: float,
) -> np.ndarray:
    """Fit the fields to pure voxels' differences from their tissue, by robust least squares.

    ``logs`` holds the present fields at the sample's voxels.
    """
    floors, masses = sample.floors(), purity.sum(axis=1, keepdims=True) + 1e-9
    expected = np.maximum(centres.T[:, classes], floors)
    misfits = sample.means * np.exp(-logs) - expected
    scales = (purity @ np.abs(misfits).T / masses + 0.1 * floors.T).T[:, classes]
    trust = (tissue_trust @ purity + 1e-9) * (expected / scales) ** 2
    trust /= (1 + (misfits / (_OUTLIER * scales)) ** 2) ** 2
    targets = logs + misfits / expected
    return np.array([bias.fit(*pair, stiffness) for pair in zip(targets, trust, strict=True)])


def _estimate_noise(
    sample: VoxelSample, gains: np.ndarray, prototypes: np.ndarray, white: np.ndarray
) -> np.ndarray:
    """Estimate each channel's noise variance in white matter, plus the codebook's quantisation."""
    noise = np.average((sample.residuals * gains) ** 2, axis=1, weights=white + 1e-9)
    steps = 0.1 * np.abs(np.diff(prototypes, axis=0)).min(axis=0)
    return noise + steps**2 + 1e-6 * (sample.values * gains).var(axis=1) + _TINY


def _estimate_ventricle_signal(
    values: np.ndarray, share: float, grey: float, reference: int
) -> np.ndarray:
    """Estimate CSF's signal from the ventricles' (channels, voxels), the deepest first.

    The smaller their ``share`` of the brain, the fewer voxels are pure. The median of so few is
    noisy, so two steps of mean shift move it towards the nearest mode of them all.
    """
    count = int(_PURE * values.shape[1] * min(share / _WIDE, 1) ** 2) + 3
    pure = np.median(values[:, :count], axis=1)
    bandwidth = _BANDWIDTH * abs(grey - pure[reference]) + _TINY
    for _ in range(2):
        distances = np.abs(values[reference] - pure[reference]) / bandwidth
        weights = np.exp(-0.5 * np.minimum(distances, 9) ** 2)
        pure = values @ weights / weights.sum()
    return pure


def _align_fluid_border(pure: np.ndarray, means: np.ndarray, reference: int) -> np.ndarray:
    """Move CSF's prototype so that each channel puts its border where the reference does.

    Flow, vessels and slice thickness give sulci a signal that differs from the ventricles'.
    """
    offsets, gap = means - pure[GREY, :, None], pure[CSF, reference] - pure[GREY, reference]
    shares = np.clip(offsets[reference] * gap / (gap**2 + _TINY), 0, 1)
    weights, mixed = np.maximum(0.3 - np.abs(shares - 0.5), 0), pure.copy()
    if weights.any():
        mixed[CSF] = pure[GREY] + offsets @ weights / (shares @ weights)
        mixed[CSF, reference] = pure[CSF, reference]
    return mixed


def _estimate_widths(
    values: np.ndarray,
    prototypes: np.ndarray,
    noise: np.ndarray,
    priors: np.ndarray,
    reference: int,
) -> np.ndarray:
    """Estimate each channel's scatter on each border: its noise, plus its disagreement.

    Disagreement with the reference is measured on each border apart. So a T2 that is thick-sliced,
    and far off in the sulci, still helps to tell grey from white.
    """
    variances, offsets = np.array([noise, noise]), values - prototypes[GREY, :, None]
    if len(noise) == 1:
        return np.sqrt(variances)
    borders = [(CSF, WHITE, 0.1), (WHITE, CSF, -0.2)]
    for variance, (tissue, other, least) in zip(variances, borders, strict=True):
        gaps = prototypes[tissue] - prototypes[GREY]
        shares = offsets[reference] * gaps[reference] / (gaps[reference] ** 2 + _TINY)
        weights = (priors[GREY] + priors[tissue]) * (shares > least) * (priors[other] < 0.2) + _TINY
        misfits = np.average((offsets - np.outer(gaps, shares)) ** 2, axis=1, weights=weights)
        # In units of each channel's squared contrast. Noise explains a part.
        contrasts = gaps**2 + noise
        excess = (misfits - noise) / contrasts - noise[reference] / contrasts[reference]
        excess = np.maximum(excess, 0)
        excess[reference] = _REFERENCE_SHARE * min(np.delete(excess, reference).min(), 0.3)
        variance += _DISAGREEMENT * excess * contrasts
        variance *= noise[reference] / variance[reference]  # shift weight, but keep the smoothing
    return np.sqrt(variances)


def _weighted_midmeans(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average, for each row of ``weights``, the middle fifth of ``values``.

    Unlike a median, it does not jump where the values are whole numbers.
    """
    order = np.argsort(values)
    masses = np.cumsum(weights[:, order] + 1e-12, axis=1, dtype=float)
    shares = np.diff(np.clip(masses / masses[:, -1:], 0.4, 0.6), prepend=0.4)
    return shares @ values[order] / shares.sum(axis=1)


def fit_to_intensities(sample: VoxelSample, bias: BiasField) -> TissueSignals:
    """Fit without structures, by alternating between classes, prototypes and bias fields."""
    fields = initial_fields(sample, bias)
    for round_ in range(_CLUSTER_ROUNDS):
        logs = np.array([bias.at_lattice(field) for field in fields])
        gains = np.exp(-logs)
        means = sample.means * gains
        if round_ == 0:
            reference, prototypes, widths = _initialise_clusters(sample, gains)
        weights = (np.diff(prototypes, axis=0) ** 2).sum(axis=0) / widths**2 + _TINY
        roughness = weights / weights.sum() @ sample.relative_roughness(gains)
        scaled = prototypes / widths**2
        classes = (means.T @ scaled.T - 0.5 * (scaled * prototypes).sum(axis=1)).argmax(axis=1)
        purity = _rate_purity(classes, roughness, sample.interior)
        purity *= _median_weights(means, prototypes, widths, classes)
        masses = purity.sum(axis=1, keepdims=True) + 1e-9
        centres = (purity @ means.T + 1e-9 * prototypes) / masses
        fluid = _estimate_fluid_signal(sample, gains, centres, widths)
        prototypes = np.vstack([fluid, centres[GREY:]])
        widths = _estimate_cluster_widths(
            sample, gains, prototypes, widths, purity[WHITE], reference
        )
        if round_ < _CLUSTER_ROUNDS - 1:
            fields = _refit_fields(
                sample, bias, logs, centres, classes, purity, _CLUSTER_TRUST, _CLUSTER_STIFFNESS
            )
    return TissueSignals(prototypes, np.array([widths, widths]), fields, prototypes)


def _initialise_clusters(
    sample: VoxelSample, gains: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """Choose the clearest channel, and prototypes and widths under which only that one counts."""
    means, flatness = sample.means * gains, (1 + sample.relative_roughness(gains)) ** -2
    named = [_name_tissues(sample, *pair) for pair in zip(means, flatness, strict=True)]
    prototypes, separations = (np.array(part).T for part in zip(*named, strict=True))
    gaps, spread = np.diff(prototypes, axis=0), means.std(axis=1) + _TINY
    sharpness = np.sqrt(np.median(sample.roughness * gains**2, axis=1)) / spread
    # Where signal rises from CSF to white matter, bone and vessels cannot pass for tissue.
    clarity = separations * np.abs(gaps).min(axis=0) / spread * sharpness * (1 + (gaps > 0).all(0))
    reference, widths = int(clarity.argmax()), np.full(len(means), np.inf)
    widths[reference] = 0.1 * spread[reference]
    return reference, prototypes, widths


def _name_tissues(
    sample: VoxelSample, means: np.ndarray, flatness: np.ndarray
) -> tuple[np.ndarray, float]:
    """Find one channel's CSF, grey and white matter, and how well depth separates the last two.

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
    is_upper = along >= np.average(along, weights=weights + _TINY)
    halves = np.array([is_upper, ~is_upper]) * weights + _TINY
    halves /= halves.sum(axis=1, keepdims=True)
    exposed = halves @ sample.outer
    grey, white = halves[np.argsort(-exposed, kind="stable")] @ means
    separation = np.ptp(exposed) / (exposed.sum() + _TINY)
    return np.array([np.median(means[is_fluid]), grey, white]), separation


def _rate_purity(classes: np.ndarray, roughness: np.ndarray, interior: np.ndarray) -> np.ndarray:
    """Rate (3, voxels): near 1 for the flattest of each class's voxels, 0 for other classes."""
    purity = np.zeros((3, len(classes)))
    for tissue, row in enumerate(purity):
        own = np.flatnonzero((classes == tissue) & interior)
        if len(own):
            relative = roughness[own] / (2.5 * np.quantile(roughness[own], 0.25) + 1e-3)
            row[own] = 1 / (1 + relative**2) ** 2
    return purity


def _median_weights(
    means: np.ndarray, prototypes: np.ndarray, widths: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Weigh voxels by Weiszfeld's rule, as a mean would be drawn towards tumours and sulci."""
    distances = widths**-2 @ (means - prototypes.T[:, classes]) ** 2
    gap = ((np.diff(prototypes, axis=0) / widths) ** 2).sum(axis=1).min()
    return 1 / np.sqrt(1 + distances / (0.04 * gap + 1e-9))


def _estimate_fluid_signal(
    sample: VoxelSample, gains: np.ndarray, prototypes: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Take the voxels deepest in fluid, as most sulci are too narrow to hold pure CSF."""
    fluidity = ((prototypes[CSF] - prototypes[GREY]) / widths**2) @ (sample.wide_means * gains)
    chosen = sample.inner & (fluidity >= np.quantile(fluidity[sample.inner], 1 - _PUREST_FLUID))
    return np.median(sample.values[:, chosen] * gains[:, chosen], axis=1)


def _estimate_cluster_widths(
    sample: VoxelSample,
    gains: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    white: np.ndarray,
    reference: int,
) -> np.ndarray:
    """Estimate each channel's scatter: its noise, plus its disagreement with the reference.

    So further channels help where noise is the limit, and not where they are blurred, shifted or
    show something else.
    """
    values = sample.values * gains
    gaps = np.diff(prototypes, axis=0)
    noise = _estimate_noise(sample, gains, prototypes, white)
    offsets = values[:, ::3] - prototypes[GREY][:, None]
    misfits = []  # from the line between grey matter and each other tissue
    for line in (-gaps[0], gaps[1]):
        reach = (line / widths**2) @ offsets / ((line**2 / widths**2).sum() + _TINY)
        misfits.append((offsets - np.outer(line, np.maximum(reach, 0))) ** 2)
    is_first = widths**-2 @ misfits[0] < widths**-2 @ misfits[1]
    excess = np.maximum(np.where(is_first, misfits[0], misfits[1]).mean(axis=1) - noise, 0)
    excess[reference] = 0
    return np.sqrt(noise + _CLUSTER_DISAGREEMENT * excess)
