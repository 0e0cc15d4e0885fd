"""Find the tissues' prototypes and the bias field where the structures say that each is pure.

Which voxels count does not depend on the prototypes, so blur, thick slices, lesions and a loose
mask cannot set them sliding.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.imaging.bias import BiasField
from vqseg.imaging.sample import VoxelSample

CSF, GREY, WHITE = range(3)
TINY = 1e-30

_ROUNDS = 4
_BIAS_TRUST = np.array([0.1, 2.0, 1.0])  # for each tissue
_STIFFNESS = 1e-4
_OUTLIER = 4.5  # mean absolute deviations at which a voxel keeps a quarter of its weight
_SURE = 0.85  # of the highest probability, from which a voxel may be pure
_FLATTEST = 1 / 3  # of a typical voxel's roughness: most of the thin cortex holds some CSF
_FEWEST = 40  # voxels of the ventricles, from which they give CSF's prototype
_WIDE, _PURE = 0.018, 0.6  # ventricles that are this share of the brain have this share pure
_BANDWIDTH = 0.08  # of the contrast between CSF and grey matter
_DISAGREEMENT = 3.0  # counts for more than noise, as neighbours do not average it away
_LEADS_SHARE = 0.1  # of its least disagreement with another channel


@dataclass(frozen=True, eq=False)
class Tissues:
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
    sample: VoxelSample, bias: BiasField, structures: np.ndarray, lead: int
) -> Tissues:
    """Fit with the probabilities of outer CSF, cortex, white matter and ventricles at the sample.

    The ``lead`` channel is the one that gave them.
    """
    priors, ventricles = structures[:3].copy(), structures[3]
    priors[CSF] += ventricles
    sure = (priors / (priors.max(axis=1, keepdims=True) + TINY) - _SURE).clip(0) / (1 - _SURE)
    roughness, classes = sample.roughness[lead], priors.argmax(axis=0)
    typical = _midmeans(roughness, sure)[:, None] + TINY
    relative, sure = (roughness / typical) ** 2, sure * sample.interior
    purity = sure / (1 + relative) ** 2 + 1e-12
    logs = np.zeros_like(sample.means)
    for _ in range(_ROUNDS):
        centres = purity @ (sample.means * np.exp(-logs)).T / purity.sum(axis=1, keepdims=True)
        fields = refitted_fields(
            sample, bias, logs, centres, classes, purity, _BIAS_TRUST, _STIFFNESS
        )
        logs = np.array([bias.at_lattice(field) for field in fields])
    gains = np.exp(-logs)
    values, means = sample.values * gains, sample.means * gains
    purity[GREY] = sure[GREY] / (1 + relative[GREY] / _FLATTEST**2) ** 2
    pure = np.column_stack([_midmeans(row, purity) for row in means])

    fluid = ventricles if np.count_nonzero(ventricles > 0.5) >= _FEWEST else priors[CSF]
    inside = np.flatnonzero(fluid >= 0.5 * fluid.max())
    solidity = (pure[GREY] - pure[CSF])[lead] * (sample.wide_means * gains)[lead, inside]
    deepest_first = values[:, inside[np.argsort(solidity, kind="stable")]]
    pure[CSF] = _pure_fluid(deepest_first, len(inside) / len(fluid), pure[GREY, lead], lead)
    mixed = _agreeing(pure, means[:, sample.interior], lead)
    noise = noise_variances(sample, gains, mixed, purity[WHITE])
    widths = _widths(values, mixed, noise, priors * sample.interior, lead)
    return Tissues(pure, widths, fields, mixed)


def refitted_fields(
    sample: VoxelSample,
    bias: BiasField,
    logs: np.ndarray,
    centres: np.ndarray,
    classes: np.ndarray,
    purity: np.ndarray,
    tissue_trust: np.ndarray,
    stiffness: float,
) -> np.ndarray:
    """What is left between a pure voxel and its tissue's centre is bias, unless it is an outlier.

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


def noise_variances(
    sample: VoxelSample, gains: np.ndarray, prototypes: np.ndarray, white: np.ndarray
) -> np.ndarray:
    """Each channel's in pure ``white`` matter, with the steps between the mixed prototypes."""
    noise = np.average((sample.residuals * gains) ** 2, axis=1, weights=white + 1e-9)
    steps = 0.1 * np.abs(np.diff(prototypes, axis=0)).min(axis=0)
    return noise + steps**2 + 1e-6 * (sample.values * gains).var(axis=1) + TINY


def _pure_fluid(values: np.ndarray, share: float, grey: float, lead: int) -> np.ndarray:
    """CSF's signal, from (channels, voxels) of ventricles that are this ``share`` of the brain.

    The narrower they are, the fewer of the first voxels are pure. So few are a noisy guide, and it
    is moved towards the nearest mode of them all.
    """
    count = int(_PURE * values.shape[1] * min(share / _WIDE, 1) ** 2) + 3
    pure = np.median(values[:, :count], axis=1)
    bandwidth = _BANDWIDTH * abs(grey - pure[lead]) + TINY
    for _ in range(2):
        weights = np.exp(-0.5 * np.minimum(np.abs(values[lead] - pure[lead]) / bandwidth, 9) ** 2)
        pure = values @ weights / weights.sum()
    return pure


def _agreeing(pure: np.ndarray, means: np.ndarray, lead: int) -> np.ndarray:
    """Prototypes under which each channel puts the border of CSF where the lead does.

    Flow, vessels and slice thickness give sulci a signal that the ventricles do not foretell.
    """
    offsets, gap = means - pure[GREY, :, None], pure[CSF, lead] - pure[GREY, lead]
    shares = np.clip(offsets[lead] * gap / (gap**2 + TINY), 0, 1)
    weights, mixed = np.maximum(0.3 - np.abs(shares - 0.5), 0), pure.copy()
    if weights.any():
        mixed[CSF] = pure[GREY] + offsets @ weights / (shares @ weights)
        mixed[CSF, lead] = pure[CSF, lead]
    return mixed


def _widths(
    values: np.ndarray, prototypes: np.ndarray, noise: np.ndarray, priors: np.ndarray, lead: int
) -> np.ndarray:
    """On each border, a channel scatters by its noise and by how far it and the lead disagree.

    So a T2 that is thick-sliced, and far off in the sulci, still helps to tell grey from white.
    """
    variances, offsets = np.array([noise, noise]), values - prototypes[GREY, :, None]
    if len(noise) == 1:
        return np.sqrt(variances)
    for variance, (tissue, other, least) in zip(
        variances, [(CSF, WHITE, 0.1), (WHITE, CSF, -0.2)], strict=True
    ):
        gaps = prototypes[tissue] - prototypes[GREY]
        shares = offsets[lead] * gaps[lead] / (gaps[lead] ** 2 + TINY)
        weights = (priors[GREY] + priors[tissue]) * (shares > least) * (priors[other] < 0.2) + TINY
        misfits = np.average((offsets - np.outer(gaps, shares)) ** 2, axis=1, weights=weights)
        # In units of each channel's squared contrast. Noise explains a part.
        contrasts = gaps**2 + noise
        excess = np.maximum((misfits - noise) / contrasts - noise[lead] / contrasts[lead], 0)
        excess[lead] = _LEADS_SHARE * min(np.delete(excess, lead).min(), 0.3)
        variance += _DISAGREEMENT * excess * contrasts
        variance *= noise[lead] / variance[lead]  # disagreement shifts weight, but smooths no more
    return np.sqrt(variances)


def _midmeans(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of ``weights``, the mean of the middle fifth of ``values``.

    Unlike a median, it does not jump where the values are whole numbers.
    """
    order = np.argsort(values)
    masses = np.cumsum(weights[:, order] + 1e-12, axis=1, dtype=float)
    shares = np.diff(np.clip(masses / masses[:, -1:], 0.4, 0.6), prepend=0.4)
    return shares @ values[order] / shares.sum(axis=1)
