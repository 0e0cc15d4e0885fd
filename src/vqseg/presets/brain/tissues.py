"""Find the pure prototypes of CSF, grey and white matter, together with the bias field.

Only anatomy names them: CSF is the scarce tissue that lies far from the rest in intensity, and of
the other two, white matter lies deeper. Prototypes are fitted to voxels in flat surroundings, which
hold one tissue.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.features.bias import BiasField
from vqseg.presets.brain.survey import Survey

CSF, GREY, WHITE = range(3)

_ROUNDS = 8
_STIFFNESS = 1e-4
_PUREST_FLUID = 0.01  # share of the brain: about the ventricles of a young adult
_BIAS_TRUST = np.array([0.1, 1.0, 1.0])
_FLAT = 2.0
_MISFIT = 4.0


@dataclass(frozen=True, eq=False)
class Tissues:
    """What a scan's three tissues look like.

    Attributes
    ----------
    prototypes
        (3, channels), after bias correction.
    widths
        (channels,): the scatter to expect. A channel counts by its inverse square.
    fields, levels
        Each channel's bias field coefficients, and the log-field's mean.
    """

    prototypes: np.ndarray
    widths: np.ndarray
    fields: np.ndarray
    levels: np.ndarray


def fit_tissues(survey: Survey, bias: BiasField) -> Tissues:
    """Alternate between classes, prototypes and bias fields."""
    floor = 0.02 * np.abs(survey.means).mean(axis=1, keepdims=True)
    flat = survey.interior / (1 + _roughness(survey, 1.0)) ** 2
    fields = np.array(
        [bias.from_pairs(row, flat) for row in np.log(np.maximum(survey.means, floor))]
    )
    logs = np.array([bias.at_lattice(field) for field in fields])
    for round_ in range(_ROUNDS):
        levels = logs.mean(axis=1)
        logs -= levels[:, None]
        gains = np.exp(-logs)
        means, roughness = survey.means * gains, _roughness(survey, gains)
        if round_ == 0:
            prototypes = _by_anatomy(survey, means, roughness)
            widths = np.sqrt(np.median(survey.roughness * gains**2, axis=1)) + 1e-3 * floor[:, 0]
        classes = _nearest(means, prototypes, widths)
        purity = _purity(classes, roughness, survey.interior)
        prototypes = (purity @ means.T + 1e-9 * prototypes) / (purity.sum(axis=1)[:, None] + 1e-9)
        scatter = np.array(
            [(row @ ((means - p[:, None]) ** 2).T) for row, p in zip(purity, prototypes)]
        )
        scatter = scatter / (purity.sum(axis=1)[:, None] + 1e-9) + (0.1 * floor.T) ** 2
        centres = prototypes.copy()
        prototypes[CSF] = _purest_fluid(survey, gains, prototypes, widths)
        widths = _widths(survey, gains, prototypes, widths, purity)
        if round_ == _ROUNDS - 1:
            break
        trust = purity.sum(axis=0) * _BIAS_TRUST[classes]
        for c in range(len(fields)):
            expected, variance = np.maximum(centres[classes, c], floor[c]), scatter[classes, c]
            misfit = means[c] - expected
            weights = trust * expected**2 / (variance + misfit**2 / 4)
            target = logs[c] + misfit / expected
            fields[c] = bias.fit(target - np.average(target, weights=weights), weights, _STIFFNESS)
            logs[c] = bias.at_lattice(fields[c])
    return Tissues(prototypes, widths, fields, levels)


def _roughness(survey: Survey, gains: np.ndarray | float) -> np.ndarray:
    """Over all channels, relative to a typical voxel."""
    roughness = survey.roughness * gains**2
    typical = np.median(roughness[:, ::5], axis=1) + 1e-3 * roughness.mean(axis=1) + 1e-30
    return (1 / typical / len(typical)) @ roughness


def _by_anatomy(survey: Survey, means: np.ndarray, roughness: np.ndarray) -> np.ndarray:
    """First prototypes, from where the voxels lie and how many they are."""
    offsets = means - np.median(means, axis=1, keepdims=True)
    offsets /= np.abs(offsets).mean(axis=1, keepdims=True) + 1e-30
    distance = (offsets**2).sum(axis=0)
    deep = survey.depth >= np.quantile(survey.depth, 0.4)  # no bone or air, however loose the mask
    fluid = deep & (distance >= np.quantile(distance[deep], 0.97))

    weights = (
        (distance <= np.quantile(distance, 0.8)) * (survey.interior + 1e-6) / (1 + roughness) ** 2
    )
    centred = offsets - np.average(offsets, axis=1, weights=weights)[:, None]
    along = np.linalg.eigh((centred * weights) @ centred.T)[1][:, -1] @ centred
    halves = [weights * side + 1e-30 for side in (along < 0, along >= 0)]
    halves.sort(key=lambda half: np.average(survey.depth, weights=half))
    solid = [np.average(means, axis=1, weights=half) for half in halves]
    return np.array([np.median(means[:, fluid], axis=1), *solid])


def _nearest(means: np.ndarray, prototypes: np.ndarray, widths: np.ndarray) -> np.ndarray:
    scaled = prototypes / widths**2
    return (means.T @ scaled.T - 0.5 * (scaled * prototypes).sum(axis=1)).argmax(axis=1)


def _purity(classes: np.ndarray, roughness: np.ndarray, interior: np.ndarray) -> np.ndarray:
    """(3, voxels): near 1 for the flattest of each class's voxels, and 0 for other classes."""
    purity = np.zeros((3, len(classes)))
    for tissue, row in enumerate(purity):
        own = np.flatnonzero((classes == tissue) & interior)
        if len(own):
            relative = roughness[own] / (_FLAT * np.quantile(roughness[own], 0.25) + 1e-3)
            row[own] = 1 / (1 + relative**2) ** 2
    return purity


def _purest_fluid(
    survey: Survey, gains: np.ndarray, prototypes: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Most CSF lies in sulci too narrow to fill a voxel, so flatness alone does not find it."""
    fluidity = ((prototypes[CSF] - prototypes[GREY]) / widths**2) @ (survey.wide_means * gains)
    inner = fluidity[survey.interior]
    chosen = survey.interior & (fluidity >= np.quantile(inner, 1 - _PUREST_FLUID))
    return (survey.values[:, chosen] * gains[:, chosen]).mean(axis=1)


def _widths(
    survey: Survey,
    gains: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    purity: np.ndarray,
) -> np.ndarray:
    """The clearest channel scatters by its noise. The others add how far they disagree with it.

    So further channels help where noise is the limit, and not where they are blurred, shifted or
    show something else.
    """
    values = survey.values * gains
    gaps = np.diff(prototypes, axis=0)
    ripple = (survey.ripple * gains) ** 2
    noise = np.average(ripple, axis=1, weights=purity[WHITE] + 1e-9)
    noise += (0.1 * np.abs(gaps).min(axis=0)) ** 2 + 1e-6 * values.var(axis=1) + 1e-30
    # Where signal rises from CSF to white matter, bone and vessels cannot pass for tissue.
    clarity = np.abs(gaps).min(axis=0) / (values.std(axis=1) + 1e-30)
    clearest = np.argmax(clarity * (1 + (gaps > 0).all(axis=0)))

    offsets = values[:, ::3] - prototypes[GREY][:, None]
    misfits = []
    for edge in (-gaps[0], gaps[1]):
        reach = (edge / widths**2) @ offsets / ((edge**2 / widths**2).sum() + 1e-30)
        misfits.append((offsets - np.outer(edge, np.maximum(reach, 0))) ** 2)
    is_first = widths**-2 @ misfits[0] < widths**-2 @ misfits[1]
    excess = np.maximum(np.where(is_first, *misfits).mean(axis=1) - noise, 0)
    excess[clearest] = 0
    return np.sqrt(noise + _MISFIT * excess)
