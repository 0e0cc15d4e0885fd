"""Classify an image's patches by a Gaussian RBF network on a frozen transformer's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vqseg.networks.transformer import PATCH, Transformer
from vqseg.presets.outline.window import Window

_STEPS = 24  # of a stored feature, for each standard deviation
_POSITION = 0.7  # the weight of a patch's place, from −1 to 1, beside features of unit length
_PROTOTYPES = 400
_RIDGE = 1.5
_BALANCE = 0.3  # a patch's weight is its class's frequency to the minus this power
_SEEDING = 0.8  # the same for its chance to become a prototype


def render_view(image: np.ndarray, window: Window, side: int) -> np.ndarray:
    """Resample a window to ``side``² patches, and stretch its grey levels from 0 to 1."""
    view = window.view(image, side * PATCH)
    low, high = np.percentile(view[::3, ::3], [0.5, 99.5])
    if high <= low:  # nearly all of it is blank
        low, high = view.min(), view.max()
    return ((view - low) / (high - low + 1e-30)).clip(0, 1).astype(np.float32)


def encode_view(transformer: Transformer, view: np.ndarray) -> np.ndarray:
    """Compute a view's features (rows, columns, features), rounded to bytes."""
    return np.rint(_STEPS * transformer.encode(view)).clip(-127, 127).astype(np.int8)


def summarise_view(features: np.ndarray) -> np.ndarray:
    """Average a view's features from the last block, on a scale where a patch's have length 1."""
    last = features[..., features.shape[-1] // 2 :]
    return (last.mean(axis=(0, 1)) / _STEPS / np.sqrt(last.shape[-1])).astype(np.float32)


@dataclass(frozen=True, eq=False)
class PatchClassifier:
    """The network y(x) = Σ_j s_j·exp(−‖x − w_j‖²), where x is a patch's features and its place.

    Attributes
    ----------
    prototypes
        (prototypes, features + 2): the w_j.
    outputs
        (prototypes, classes): the s_j. They estimate each class's share of a patch, with the
        background's first.
    """

    prototypes: np.ndarray
    outputs: np.ndarray

    @classmethod
    def fit(
        cls, views: Sequence[np.ndarray], shares: Sequence[np.ndarray], seed: int
    ) -> "PatchClassifier":
        """Place prototypes by a step of k-means, and fit their outputs by ridge regression.

        ``shares`` has each view's (rows, columns, classes), which are all 0 where unlabelled. This
        is the GRBF's global rule, with the penalty of Nyström's kernel ridge regression.
        """
        targets = np.concatenate([own.reshape(-1, own.shape[-1]) for own in shares])
        frequencies, known = targets.mean(axis=0) + 1e-4, targets.sum(axis=1)
        points = _to_points(np.array(views))
        prototypes = _place_prototypes(points, targets @ frequencies**-_SEEDING, seed)
        weights = targets @ frequencies**-_BALANCE
        roots = np.sqrt(weights * known.sum() / weights.sum())[:, np.newaxis]
        design = _activate(points, prototypes)
        design *= roots
        penalty = _RIDGE * _activate(prototypes, prototypes) + 1e-3 * np.eye(len(prototypes))
        wanted = roots * targets / np.maximum(known, 1e-6)[:, np.newaxis]
        outputs = np.linalg.solve(design.T @ design + penalty, design.T @ wanted)
        return cls(prototypes, outputs.astype(np.float32))

    def vote(self) -> np.ndarray:
        """Return the index of the class that the network gives each of its prototypes."""
        return (_activate(self.prototypes, self.prototypes) @ self.outputs).argmax(axis=1)

    def predict(self, features: np.ndarray, cells: int) -> np.ndarray:
        """Estimate the objects' shares (classes − 1, cells, cells) in a view."""
        activations = _activate(_to_points(features[np.newaxis]), self.prototypes)
        planes = (self.outputs[:, 1:].T @ activations.T).reshape(-1, *features.shape[:2])
        size = cells, cells
        return np.array([cv2.resize(own, size, interpolation=cv2.INTER_CUBIC) for own in planes])


def _to_points(views: np.ndarray) -> np.ndarray:
    """List the patches of (views, rows, columns, features), each with its row and column last."""
    _, side, _, count = views.shape
    points = np.empty((*views.shape[:3], count + 2), np.float32)
    np.multiply(views, np.float32(1 / _STEPS / np.sqrt(count)), out=points[..., :count])
    places = _POSITION * ((2 * np.arange(side) + 1) / side - 1)
    points[..., count], points[..., count + 1] = places[:, np.newaxis], places
    return points.reshape(-1, count + 2)


def _place_prototypes(points: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Draw points by their weights, and move each to the mean of those that lie nearest to it."""
    rng, chances = np.random.default_rng(seed), weights / weights.sum(dtype=float)
    count = min(8 * _PROTOTYPES, int(np.count_nonzero(weights)))
    drawn = points[rng.choice(len(points), count, replace=False, p=chances / chances.sum())]
    starts = drawn[:_PROTOTYPES]
    nearest = _activate(drawn, starts).argmax(axis=1)
    members = np.equal.outer(np.unique(nearest), nearest).astype(np.float32)
    means = members @ drawn / members.sum(axis=1, keepdims=True)
    return means.astype(np.float16).astype(np.float32)  # as they are stored


def _activate(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    exponents = points @ (2 * prototypes).T
    exponents -= np.einsum("ij,ij->i", points, points)[:, np.newaxis]
    exponents -= np.einsum("ij,ij->i", prototypes, prototypes)
    return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
