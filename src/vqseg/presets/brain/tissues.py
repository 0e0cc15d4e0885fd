"""Find the pure prototypes of CSF, grey and white matter, together with the bias field.

Prototypes are fitted to voxels in flat surroundings, which hold one tissue.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.kernels.threads import parallel_map
from vqseg.prepare.bias import BiasField
from vqseg.presets.brain.naming import guess_tissues
from vqseg.presets.brain.survey import Survey

CSF, GREY, WHITE = range(3)

_ROUNDS = 6
_PUREST_FLUID = 0.01  # about the ventricles of a young adult
_BIAS_TRUST = np.array([0.1, 1.5, 1.0])  # for each tissue
_STIFFNESS = 3e-5
_OUTLIER = 4.5  # mean absolute deviations at which a voxel keeps a quarter of its weight
_DISAGREEMENT = 4.0  # counts for more than noise, as neighbours do not average it away
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Tissues:
    """What a scan's three tissues look like.

    Attributes
    ----------
    prototypes
        (3, channels), after bias correction.
    widths
        (channels,): the scatter to expect. A channel counts by its inverse square.
    fields
        Each channel's bias field, as coefficients.
    mixed
        The prototypes that mixed voxels lie between.
    """

    prototypes: np.ndarray
    widths: np.ndarray
    fields: np.ndarray
    mixed: np.ndarray


def fit_tissues(survey: Survey, bias: BiasField) -> Tissues:
    """Alternate between classes, prototypes and bias fields."""
    fields = first_fields(survey, bias)
    for round_ in range(_ROUNDS):
        logs = np.array([bias.at_lattice(field) for field in fields])
        gains = np.exp(-logs)
        means = survey.means * gains
        if round_ == 0:
            clearest, prototypes, widths = _start(survey, gains)
        weights = (np.diff(prototypes, axis=0) ** 2).sum(axis=0) / widths**2 + _TINY
        roughness = weights / weights.sum() @ _relative_roughness(survey, gains)
        scaled = prototypes / widths**2
        classes = (means.T @ scaled.T - 0.5 * (scaled * prototypes).sum(axis=1)).argmax(axis=1)
        purity = _purity(classes, roughness, survey.interior)
        purity *= _towards_medians(means, prototypes, widths, classes)
        masses = purity.sum(axis=1, keepdims=True) + 1e-9
        centres = (purity @ means.T + 1e-9 * prototypes) / masses
        prototypes = np.vstack([_purest_fluid(survey, gains, centres, widths), centres[GREY:]])
        widths = _widths(survey, gains, prototypes, widths, purity[WHITE], clearest)
        if round_ == _ROUNDS - 1:
            break
        fields = refitted_fields(survey, bias, logs, centres, classes, purity)
    return Tissues(prototypes, widths, fields, prototypes)


def first_fields(survey: Survey, bias: BiasField) -> np.ndarray:
    """Each channel's bias field, with no classes."""
    flatness = survey.interior / (1 + _relative_roughness(survey, 1.0)) ** 2
    pairs = zip(np.log(np.maximum(survey.means, _floors(survey))), flatness, strict=True)
    return np.array(parallel_map(lambda pair: bias.from_pairs(*pair), pairs))


def refitted_fields(
    survey: Survey,
    bias: BiasField,
    logs: np.ndarray,
    centres: np.ndarray,
    classes: np.ndarray,
    purity: np.ndarray,
) -> np.ndarray:
    """What is left between a pure voxel and its tissue's centre is bias, unless it is an outlier.

    ``logs`` holds the present fields at the survey's voxels.
    """
    floors, masses = _floors(survey), purity.sum(axis=1, keepdims=True) + 1e-9
    expected = np.maximum(centres.T[:, classes], floors)
    misfits = survey.means * np.exp(-logs) - expected
    scales = (purity @ np.abs(misfits).T / masses + 0.1 * floors.T).T[:, classes]
    trust = (_BIAS_TRUST @ purity + 1e-9) * (expected / scales) ** 2
    trust /= (1 + (misfits / (_OUTLIER * scales)) ** 2) ** 2
    targets = logs + misfits / expected
    return np.array([bias.fit(*pair, _STIFFNESS) for pair in zip(targets, trust, strict=True)])


def _floors(survey: Survey) -> np.ndarray:
    return 0.02 * np.abs(survey.means).mean(axis=1, keepdims=True)


def _relative_roughness(survey: Survey, gains: np.ndarray | float) -> np.ndarray:
    """Each channel's, over that of a typical voxel."""
    roughness = survey.roughness * gains**2
    typical = np.median(roughness[:, ::5], axis=1) + 1e-3 * roughness.mean(axis=1) + _TINY
    return roughness / typical[:, None]


def _start(survey: Survey, gains: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The clearest channel, and prototypes and widths under which only that one counts."""
    pairs = zip(survey.means * gains, survey.roughness * gains**2, strict=True)
    guesses = parallel_map(lambda pair: guess_tissues(survey, *pair), pairs)
    clearest = int(np.argmax([guess.clarity for guess in guesses]))
    widths = np.full(len(guesses), np.inf)
    widths[clearest] = 0.1 * survey.means[clearest].std() + _TINY
    return clearest, np.column_stack([guess.signals for guess in guesses]), widths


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
    survey: Survey, gains: np.ndarray, prototypes: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Most CSF lies in sulci too narrow to fill a voxel, so flatness alone does not find it."""
    fluidity = ((prototypes[CSF] - prototypes[GREY]) / widths**2) @ (survey.wide_means * gains)
    chosen = survey.inner & (fluidity >= np.quantile(fluidity[survey.inner], 1 - _PUREST_FLUID))
    return np.median(survey.values[:, chosen] * gains[:, chosen], axis=1)


def _widths(
    survey: Survey,
    gains: np.ndarray,
    prototypes: np.ndarray,
    widths: np.ndarray,
    white: np.ndarray,
    clearest: int,
) -> np.ndarray:
    """The clearest channel scatters by its noise. The others add how far they disagree with it.

    So further channels help where noise is the limit, and not where they are blurred, shifted or
    show something else.
    """
    values = survey.values * gains
    gaps = np.diff(prototypes, axis=0)
    noise = np.average((survey.ripple * gains) ** 2, axis=1, weights=white + 1e-9)
    noise += (0.1 * np.abs(gaps).min(axis=0)) ** 2 + 1e-6 * values.var(axis=1) + _TINY

    offsets = values[:, ::3] - prototypes[GREY][:, None]
    misfits = []  # from the line between grey matter and each other tissue
    for line in (-gaps[0], gaps[1]):
        reach = (line / widths**2) @ offsets / ((line**2 / widths**2).sum() + _TINY)
        misfits.append((offsets - np.outer(line, np.maximum(reach, 0))) ** 2)
    is_first = widths**-2 @ misfits[0] < widths**-2 @ misfits[1]
    excess = np.maximum(np.where(is_first, misfits[0], misfits[1]).mean(axis=1) - noise, 0)
    excess[clearest] = 0
    return np.sqrt(noise + _DISAGREEMENT * excess)
