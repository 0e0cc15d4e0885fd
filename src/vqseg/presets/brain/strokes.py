"""Learn the user's classes from a few short scribbles or a few slices of one scan.

Scribbles say nothing about borders, and slices nothing about the rest of the brain. So unpainted
voxels are examples too, with pseudo-labels, except where strokes contradict those. The more is
painted, the more the user's convention prevails.

For the pseudo-labels, each tissue belongs to one class. A class that gets no tissue, such as
lesions, takes the voxels that its strokes explain better, in a mixture of t distributions [1]_.

References
----------
.. [1] D. Peel and G. J. McLachlan, "Robust mixture modelling using the t distribution", Statistics
   and Computing 10(4), 339-348, 2000.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from vqseg.core.errors import InputError
from vqseg.core.image import lowest_unused
from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.imaging.morphology import dilate, erode, seeded_components
from vqseg.presets.brain import (
    ABNORMAL,
    CLASS_NAMES,
    CSF,
    DEPTH_SCALES,
    GREY,
    PLACES,
    TISSUE_NAMES,
    TISSUE_SCALES,
    WHITE,
    classifier,
    within,
)
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.features import Columns
from vqseg.presets.contract import Task
from vqseg.presets.supervised import Examples
from vqseg.prototypes.grbf import standardisation
from vqseg.prototypes.kernels.nearest import nearest, nearest_with_distances

_PAINTED = 40_000  # voxels to learn from
_UNPAINTED = 20_000
_LEAST_WEIGHT = 2000  # the unpainted voxels weigh as much as the painted ones, or as this many
_CELLS = 128
_TOLERANCE = 2.0  # contradictions in a cell that halve the weight of its unpainted voxels
_PROTOTYPES = 24
_STEPS = 600

_LEAST_SHARE = 0.1  # of a class's strokes, on a tissue that it may own
_UNUSUAL = 0.02  # strokes are not of a tissue if less of it than this is as extreme
# A few strokes understate how a class varies. These are added, in the brain's standard deviations.
_SIGNAL_SLACK, _COARSE_SLACK, _PLACE_SLACK = 0.2, 0.35, 0.7
_FADING = 0.15  # and so is this share of its contrast, for partial volumes
_DEGREES_OF_FREEDOM = 4
_NECK = 1.0  # mm, as a radius
_LIKELY = 0.3  # under a half, as strokes mark a class's core and not its fainter edge
_ABNORMAL_NAMES = re.compile(r"abnormal|tumou?r|o?edema|infarct|cavity|resect", re.IGNORECASE)
_COARSE_FEATURES = (
    within("CSF", TISSUE_SCALES[-1]),
    within("white matter", TISSUE_SCALES[-1]),
    within("brain", DEPTH_SCALES[-1]),
)


def learn_strokes(task: Task, anatomy: Anatomy, features: np.ndarray) -> Model:
    """Fit a classifier to the task's strokes, on ``features`` as (voxels, features)."""
    announce("Learning from the strokes")
    strokes = anatomy.masker.transform(task.merged_strokes())
    if not strokes.any():
        raise InputError(f"{task.image.name}: no stroke lies on the brain. Paint inside it.")
    rng = np.random.default_rng(task.seed)
    voxels, painted = classifier.draw(features, strokes, _PAINTED, rng)
    others = np.sort(rng.integers(len(strokes), size=_UNPAINTED))
    unpainted = features[others]
    centre, scale = standardisation(unpainted[::8])
    columns = Columns.of_scan(anatomy)
    nowhere = np.zeros(len(strokes), bool)
    is_lesion = nowhere if anatomy.lesions is None else anatomy.lesions
    is_abnormal = nowhere if anatomy.abnormal is None else anatomy.abnormal

    def describe(rows: np.ndarray, at: np.ndarray) -> _Voxels:
        standardised = ((rows - centre) / scale).astype(np.float32)
        tissues = anatomy.tissues.probabilities[:, at].argmax(axis=0)
        return _Voxels(standardised, tissues, is_lesion[at], is_abnormal[at], columns)

    marked, usual = describe(painted.features, voxels), describe(unpainted, others)
    lesions = None if anatomy.lesions is None else classifier.find_lesion_class(painted, columns)
    abnormal = []
    if anatomy.is_guided:
        abnormal = _find_abnormal_classes(painted.labels, marked, task.class_names, lesions)
        lesions = None if lesions in abnormal else lesions
    if _uses_preset_classes(task):
        owners = np.array([*TISSUE_NAMES])
    else:
        owners = _assign_tissues(painted.labels, marked, usual, [lesions or 0, *abnormal])
    expected, assumed = _infer_labels(painted.labels, marked, usual, owners, lesions, abnormal)

    # Pseudo-labels count for less in the parts of feature space where strokes contradict them.
    cells, is_wrong = usual.features[:: _UNPAINTED // _CELLS], expected != painted.labels
    conflicts = np.bincount(nearest(marked.features, cells), painted.weights * is_wrong, len(cells))
    trust = 1 / (1 + (conflicts / _TOLERANCE) ** 2)
    weight = max(painted.weights.sum(), _LEAST_WEIGHT) / _UNPAINTED
    rest = Examples(unpainted, assumed, weight * trust[nearest(usual.features, cells)])
    examples = Examples.joined([painted, rest])
    classes = tuple(np.unique(examples.labels).tolist())
    fitted = classifier.fit(examples, classes, _PROTOTYPES, _STEPS, 256, task.seed)
    settings = {"places": "own", "lesions": lesions, "abnormal": abnormal}
    model = classifier.as_model(
        fitted, classes, columns, anatomy.names, anatomy.contrasts, anatomy.channels.pure, settings
    )
    return replace(model, class_names=CLASS_NAMES) if _uses_preset_classes(task) else model


def settle_abnormal(
    task: Task, anatomy: Anatomy, model: Model, table: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Reconcile the strokes with the abnormal tissue that was found. Return labels and its mask.

    What was found stays, but for parts that bear only strokes of other classes. What the classifier
    adds must be joined to that or to a stroke by more than a thin neck.
    """
    masker, strokes = anatomy.masker, anatomy.masker.transform(task.merged_strokes())
    values = model.settings.get("abnormal", [])
    if not values and (anatomy.abnormal is None or not anatomy.abnormal.any()):
        return labels, anatomy.abnormal

    def keep_connected(voxels: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return seeded_components(masker.to_box(voxels), masker.to_box(seeds))[masker.mask]

    is_painted = np.isin(strokes, values)
    is_denied = (strokes != 0) & ~is_painted
    abnormal = is_painted.copy()
    if (found := anatomy.abnormal) is not None:
        abnormal |= found & (~keep_connected(found, is_denied) | keep_connected(found, is_painted))
    is_predicted, labels = np.isin(labels, values), labels.copy()
    allowed = (abnormal | is_predicted) & ~is_denied
    radius = np.ceil(_NECK / masker.steps).astype(int)
    core = erode(masker.to_box(allowed), radius)[masker.mask] | abnormal
    grown = dilate(masker.to_box(keep_connected(core, abnormal)), 2 * radius)
    abnormal = keep_connected(allowed & grown[masker.mask], abnormal)
    if len(stray := np.flatnonzero(is_predicted & ~abnormal)):
        rows = classifier.probabilities(model, table[stray], model.classes, 0) + 1e-30
        rows[np.isin(model.classes, values)] = 0
        labels[stray] = np.take(model.classes, rows.argmax(axis=0))
    if values or (_uses_preset_classes(task) and model is not task.model):
        labels[abnormal & ~is_predicted & (labels != 0)] = values[0] if values else ABNORMAL
    return labels, abnormal


@dataclass(frozen=True, eq=False)
class _Voxels:
    """Some voxels' standardised features, as (voxels, features), and their main tissues."""

    features: np.ndarray
    tissues: np.ndarray
    is_lesion: np.ndarray
    is_abnormal: np.ndarray
    columns: Columns


def _uses_preset_classes(task: Task) -> bool:
    """Tell whether every stroke has the preset's own value and name. Unpainted ones then stay."""
    return all(task.class_names.get(v) == CLASS_NAMES.get(v, "") for v in task.scribbled_classes)


def _find_abnormal_classes(
    labels: np.ndarray, painted: _Voxels, names: Mapping[int, str], lesions: int | None
) -> list[int]:
    """List the painted classes that mean abnormal tissue.

    A class does if its name says so, or if it lies mostly on what was found abnormal. So does an
    unnamed 4, if the other strokes follow the preset's numbers too and it is not on lesions.
    """
    found, follows_preset = [], True
    for value in np.unique(labels).tolist():
        name, own = names.get(value, ""), labels == value
        is_on_abnormal = painted.is_abnormal[own].mean() > 0.5 and name not in TISSUE_NAMES.values()
        if is_on_abnormal or _ABNORMAL_NAMES.search(name):
            found.append(value)
        elif value != ABNORMAL:
            follows_preset &= np.bincount(painted.tissues[own]).argmax() + 1 == value
    if follows_preset and ABNORMAL in labels and ABNORMAL not in (*found, *names, lesions):
        found.append(ABNORMAL)
    return found


def _infer_labels(
    labels: np.ndarray,
    painted: _Voxels,
    usual: _Voxels,
    owners: np.ndarray,
    lesions: int | None,
    abnormal: list[int],
) -> list[np.ndarray]:
    """Infer classes for the painted voxels, which have ``labels``, and for a sample of the brain.

    ``owners`` are the three tissues' classes. Those of ``lesions`` and ``abnormal`` tissue start
    from what was found without labels.
    """
    inferred = [owners[samples.tissues] for samples in (painted, usual)]
    for samples, classes in zip((painted, usual), inferred, strict=True):
        if lesions:
            classes[samples.is_lesion] = lesions
        if abnormal:
            classes[samples.is_abnormal] = abnormal[0]
    rare = np.setdiff1d(labels, [*owners, lesions or 0])
    if len(rare):
        mixture = _RareClasses([painted.features[labels == value] for value in rare], usual)
        for samples, classes in zip((painted, usual), inferred, strict=True):
            posteriors = mixture.posteriors(samples.features)
            is_rare = posteriors.sum(axis=0) > _LIKELY
            classes[is_rare] = rare[posteriors[:, is_rare].argmax(axis=0)]
    return inferred


def _assign_tissues(
    labels: np.ndarray, painted: _Voxels, usual: _Voxels, diseased: list[int]
) -> np.ndarray:
    """Find the class value that CSF, grey and white matter each belong to: none of ``diseased``.

    If only one class is painted, the rest takes the lowest unused value.
    """
    values = np.unique(labels)
    counts = np.array([np.bincount(painted.tissues[labels == v], minlength=3) for v in values])
    shares = counts / counts.sum(axis=1, keepdims=True)
    owners = np.zeros(3, np.int64)
    for tissue in range(3):
        sample = usual.features[usual.tissues == tissue][::5]
        distances = {}
        for value, share in zip(values, shares[:, tissue], strict=True):
            if share >= _LEAST_SHARE and value not in diseased and len(sample) > 1:
                own = painted.features[(labels == value) & (painted.tissues == tissue)]
                # Pure CSF, as in the ventricles, is itself unusual among sulci.
                if (tissue == CSF and len(values) > 2) or _is_typical(own, sample, usual.columns):
                    distances[value] = _mean_distance(sample, own, usual.columns) / share**0.25
        owners[tissue] = min(distances, key=distances.__getitem__, default=0)
    for value, main in zip(values, shares.argmax(axis=1), strict=True):
        if owners[main] != value:  # it only strays into the others
            owners[owners == value] = 0

    is_healthy = ~np.isin(values, diseased)
    if len(values) == 1 or not is_healthy.any():
        rest = lowest_unused(values)
        return np.where(owners != 0, owners, rest) if 0 in owners else np.full(3, rest)
    commonest = values[(counts.sum(axis=1) * is_healthy).argmax()]
    default = owners[GREY] or owners[WHITE] or owners[CSF] or commonest
    return np.where(owners != 0, owners, default)


def _is_typical(strokes: np.ndarray, tissue: np.ndarray, columns: Columns) -> bool:
    """Tell whether the strokes' mean signal is a usual one for the tissue."""
    wanted = columns.indices(columns.smooth_signals)
    signals, centre = tissue[:, wanted], strokes[:, wanted].mean(axis=0)
    spread = np.cov(signals.T) + 0.01 * np.eye(len(centre))
    outwards = np.linalg.solve(spread, centre - signals.mean(axis=0))
    return bool(np.mean((signals - centre) @ outwards >= 0) > _UNUSUAL)


def _mean_distance(tissue: np.ndarray, strokes: np.ndarray, columns: Columns) -> float:
    """Average the distance from a tissue's voxels to the most similar painted one, anywhere."""
    wanted = columns.indices(name for name in columns.names if name not in PLACES)
    exemplars = strokes[:: len(strokes) // 64 + 1, wanted]
    return float(nearest_with_distances(tissue[:, wanted], exemplars)[1].mean())


class _RareClasses:
    """A mixture of Student's distributions, for the three tissues and each further class.

    Those of the further classes stay at their strokes. Expectation-maximisation finds how common
    they are, and takes their voxels out of the tissues.
    """

    def __init__(self, strokes: list[np.ndarray], usual: _Voxels) -> None:
        signals = usual.columns.smooth_signals
        self._columns = usual.columns.indices([*signals, *_COARSE_FEATURES, *PLACES])
        sizes = [len(signals), len(_COARSE_FEATURES), len(PLACES)]
        slack = np.diag(np.repeat([_SIGNAL_SLACK, _COARSE_SLACK, _PLACE_SLACK], sizes) ** 2)
        points = usual.features[::2, self._columns].astype(float)
        fixed = []
        for own in strokes:
            centre, spread = _moments(own[:, self._columns], np.ones(len(own)))
            fading = _FADING * (centre - np.median(points, axis=0))
            fading[len(signals) :] = 0
            fixed.append((centre, spread + slack + np.outer(fading, fading)))

        tissues = np.eye(3)[usual.tissues[::2]].T
        posteriors = np.full((len(strokes), len(points)), 0.01 / len(strokes))
        for _ in range(4):
            normal = tissues * (1 - posteriors.sum(axis=0)) + 1e-9
            self._parts = [*(_moments(points, weights) for weights in normal), *fixed]
            self._priors = np.r_[normal.mean(axis=1), posteriors.mean(axis=1) + 1e-4]
            posteriors = self.posteriors(usual.features[::2])

    def posteriors(self, features: np.ndarray) -> np.ndarray:
        """Compute the further classes' posteriors, as (classes, voxels)."""
        points, scores = features[:, self._columns], []
        for prior, (centre, spread) in zip(self._priors, self._parts, strict=True):
            root = np.linalg.cholesky(spread + 0.01 * np.eye(len(centre)))
            whitened = np.linalg.inv(root) @ (points - centre).T
            tail = np.log1p((whitened**2).sum(axis=0) / _DEGREES_OF_FREEDOM)
            height = np.log(prior) - np.log(np.diag(root)).sum()
            scores.append(height - (_DEGREES_OF_FREEDOM + len(centre)) / 2 * tail)
        return softmax(scores, axis=0)[3:]


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = np.average(points, axis=0, weights=weights)
    return centre, np.cov(points.T, aweights=weights, bias=True)
