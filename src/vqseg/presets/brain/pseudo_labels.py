"""Infer the user's class for any voxel, from its tissue and from the features of the strokes.

Each tissue belongs to one class. A class that gets none, such as lesions, has a prototype of its
own at its strokes, and takes the voxels that this explains better than the tissues do.
"""

from dataclasses import dataclass

import numpy as np

from vqseg.core.image import lowest_unused
from vqseg.presets.brain import PLACES
from vqseg.presets.brain.context import COARSE_FEATURES
from vqseg.presets.brain.tissues import CSF, GREY, WHITE
from vqseg.prototypes.kernels.nearest import nearest_with_distances

_LEAST_SHARE = 0.1  # of a class's strokes, on a tissue that it may own
_UNUSUAL = 0.02  # strokes are not of a tissue if less of it than this is as extreme
# A few strokes understate how a class varies. These are added, in the brain's standard deviations.
_SIGNAL_SLACK, _COARSE_SLACK, _PLACE_SLACK = 0.2, 0.35, 0.7
_FADING = 0.15  # and so is this share of its contrast, for partial volumes
_DEGREES_OF_FREEDOM = 4
_LIKELY = 0.3  # under a half, as strokes mark a class's core and not its fainter edge


@dataclass(frozen=True, eq=False)
class Samples:
    """Some voxels' standardised features, as (voxels, features), and their likeliest tissues.

    ``signals`` are the columns of the channels' local means.
    """

    features: np.ndarray
    tissues: np.ndarray
    is_lesion: np.ndarray
    signals: range


def pseudo_labels(
    labels: np.ndarray, painted: Samples, usual: Samples, lesions: int | None
) -> list[np.ndarray]:
    """Classes for the painted voxels, which have ``labels``, and for a fair sample of the brain.

    If only one class is painted, the rest takes the lowest unused value. The class ``lesions``
    starts from those that were found without labels.
    """
    owners = _tissue_classes(labels, painted, usual, lesions)
    inferred = [owners[samples.tissues] for samples in (painted, usual)]
    if lesions:
        for samples, classes in zip((painted, usual), inferred, strict=True):
            classes[samples.is_lesion] = lesions
    rare = np.setdiff1d(labels, [*owners, lesions or 0])
    if len(rare):
        mixture = _RareClasses([painted.features[labels == value] for value in rare], usual)
        for samples, classes in zip((painted, usual), inferred, strict=True):
            odds = mixture.posteriors(samples.features)
            is_rare = odds.sum(axis=0) > _LIKELY
            classes[is_rare] = rare[odds[:, is_rare].argmax(axis=0)]
    return inferred


def _tissue_classes(
    labels: np.ndarray, painted: Samples, usual: Samples, lesions: int | None
) -> np.ndarray:
    """The class value that CSF, grey and white matter each belong to."""
    values = np.unique(labels)
    counts = np.array([np.bincount(painted.tissues[labels == v], minlength=3) for v in values])
    shares = counts / counts.sum(axis=1, keepdims=True)
    owners = np.zeros(3, np.int64)
    for tissue in range(3):
        sample = usual.features[usual.tissues == tissue][::5]
        distances = {}
        for value, share in zip(values, shares[:, tissue], strict=True):
            if share >= _LEAST_SHARE and value != lesions and len(sample) > 1:
                own = painted.features[(labels == value) & (painted.tissues == tissue)]
                # Pure CSF, as in the ventricles, is itself unusual among sulci.
                if (tissue == CSF and len(values) > 2) or _is_typical(own, sample, usual.signals):
                    distances[value] = _mean_distance(sample, own) / share**0.25
        owners[tissue] = min(distances, key=distances.__getitem__, default=0)
    for value, main in zip(values, shares.argmax(axis=1), strict=True):
        if owners[main] != value:  # it only strays into the others
            owners[owners == value] = 0

    if len(values) == 1:
        rest = lowest_unused(values)
        return np.where(owners != 0, owners, rest) if 0 in owners else np.full(3, rest)
    commonest = values[(counts.sum(axis=1) * (values != lesions)).argmax()]
    default = owners[GREY] or owners[WHITE] or owners[CSF] or commonest
    return np.where(owners != 0, owners, default)


def _is_typical(strokes: np.ndarray, tissue: np.ndarray, columns: range) -> bool:
    signals, centre = tissue[:, columns], strokes[:, columns].mean(axis=0)
    spread = np.cov(signals.T) + 0.01 * np.eye(len(centre))
    outwards = np.linalg.solve(spread, centre - signals.mean(axis=0))
    return bool(np.mean((signals - centre) @ outwards >= 0) > _UNUSUAL)


def _mean_distance(tissue: np.ndarray, strokes: np.ndarray) -> float:
    """From a tissue's voxels to the most similar painted one, wherever that lies."""
    exemplars = strokes[:: len(strokes) // 64 + 1, : -len(PLACES)]
    return float(nearest_with_distances(tissue[:, : -len(PLACES)], exemplars)[1].mean())


class _RareClasses:
    """A mixture of Student's distributions, for the three tissues and each further class.

    Those of the further classes stay at their strokes. Expectation-maximisation finds how common
    they are, and takes their voxels out of the tissues.
    """

    def __init__(self, strokes: list[np.ndarray], usual: Samples) -> None:
        signals = usual.signals
        self._columns = [*signals, *COARSE_FEATURES, *range(-len(PLACES), 0)]
        sizes = [len(signals), len(COARSE_FEATURES), len(PLACES)]
        slack = np.diag(np.repeat([_SIGNAL_SLACK, _COARSE_SLACK, _PLACE_SLACK], sizes) ** 2)
        points = usual.features[::2, self._columns].astype(float)
        fixed = []
        for own in strokes:
            centre, spread = _moments(own[:, self._columns], np.ones(len(own)))
            fading = _FADING * (centre - np.median(points, axis=0))
            fading[len(signals) :] = 0
            fixed.append((centre, spread + slack + np.outer(fading, fading)))

        tissues = np.eye(3)[usual.tissues[::2]].T
        odds = np.full((len(strokes), len(points)), 0.01 / len(strokes))
        for _ in range(4):
            normal = tissues * (1 - odds.sum(axis=0)) + 1e-9
            self._parts = [*(_moments(points, weights) for weights in normal), *fixed]
            self._priors = np.r_[normal.mean(axis=1), odds.mean(axis=1) + 1e-4]
            odds = self.posteriors(usual.features[::2])

    def posteriors(self, features: np.ndarray) -> np.ndarray:
        """(further classes, voxels)"""
        points, scores = features[:, self._columns], []
        for prior, (centre, spread) in zip(self._priors, self._parts, strict=True):
            root = np.linalg.cholesky(spread + 0.01 * np.eye(len(centre)))
            whitened = np.linalg.inv(root) @ (points - centre).T
            tail = np.log1p((whitened**2).sum(axis=0) / _DEGREES_OF_FREEDOM)
            height = np.log(prior) - np.log(np.diag(root)).sum()
            scores.append(height - (_DEGREES_OF_FREEDOM + len(centre)) / 2 * tail)
        densities = np.exp(scores - np.max(scores, axis=0))
        return densities[3:] / densities.sum(axis=0)


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = np.average(points, axis=0, weights=weights)
    return centre, np.cov(points.T, aweights=weights, bias=True)
