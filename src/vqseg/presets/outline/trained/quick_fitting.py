"""Fit a "quick" model: prototypes on a frozen transformer's features, from one image up."""

import hashlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.core.threads import parallel_map, thread_count
from vqseg.imaging.morphology import components, largest_component
from vqseg.networks.pretrained import CREDIT
from vqseg.networks.transformer import Transformer
from vqseg.presets.outline import patch_features
from vqseg.presets.outline.trained.patches import (
    PatchClassifier,
    encode_view,
    render_view,
    summarise_view,
)
from vqseg.presets.outline.trained.quick import CLOSE_SIDE, MARGIN, WHOLE_SIDE
from vqseg.presets.outline.trained.samples import SQUARE, Pair, TrainingSet, choose_some
from vqseg.presets.outline.window import Window, pixels_of

_MOST_IMAGES = 96
_FEW_IMAGES = 24  # with more, each gives half as many close views
# An object's close views: their zoom, and their shift down and across as a share of their size.
_FRAMINGS = ((1.0, 0.04, -0.05), (1.35, -0.06, 0.04), (0.8, -0.04, -0.04), (1.1, 0.06, 0.06))
_USUAL_DISTANCE = 0.6  # between two images' summaries, as a prior
_NOVEL = 1.6  # the limit of novelty, in typical distances from the training images' mean
_COMPACT = 0.75  # the least solidity of a compact object
_CACHED_VIEWS = 400  # of about 300 kB each


class _View(NamedTuple):
    features: np.ndarray
    shares: np.ndarray  # (rows, columns, classes)
    scan: int


class QuickFitter:
    """Encodes the training images once, and then fits models to any part of them."""

    def __init__(self, training: TrainingSet, transformer: Transformer, seed: int) -> None:
        self._training, self._transformer, self._seed = training, transformer, seed
        images = [(scan, pair) for scan, pairs in enumerate(training.pairs) for pair in pairs]
        images = [images[n] for n in _choose_images([pair for _, pair in images])]
        framings = len(_FRAMINGS) if len(images) <= _FEW_IMAGES else len(_FRAMINGS) // 2
        jobs = [(scan, pair, Window.whole(pair[0].shape), WHOLE_SIDE) for scan, pair in images]
        with_objects = itertools.cycle([labels for _, (_, labels) in images if labels.max() > 1])
        for scan, pair in images:
            if (labels := pair[1]).max() <= 1:  # look where another image has its object
                other = next(with_objects, labels)
                labels = cv2.resize(other, labels.shape[::-1], interpolation=cv2.INTER_NEAREST)
            windows = _place_windows(labels, training.settings["parts"], framings)
            jobs += [(scan, pair, window, CLOSE_SIDE) for window in windows]
        views, batch = [], 2 * thread_count()
        for start in range(0, len(jobs), batch):
            progress.announce("Computing features", start, len(jobs))
            views += parallel_map(lambda job: self._encode(*job), jobs[start : start + batch])
        progress.announce("Computing features", len(jobs), len(jobs))
        self._whole_views, self._close_views = views[: len(images)], views[len(images) :]
        if not self.can_hold_out(()):
            raise InputError("The labels' objects are too small to learn from.")

    def can_hold_out(self, scans: Collection[int]) -> bool:
        """Tell whether an object is left to learn from without these scans."""
        return any(v.scan not in scans and v.shares[..., 1:].any() for v in self._close_views)

    def fit(self, held_out: Collection[int] = ()) -> Model:
        """Fit a model to all scans but these."""
        whole_views = [view for view in self._whole_views if view.scan not in held_out]
        close_views = [view for view in self._close_views if view.scan not in held_out]
        whole, close = parallel_map(self._fit_classifier, [whole_views, close_views])
        prototypes = np.concatenate([whole.prototypes, close.prototypes])
        votes = np.concatenate([whole.vote(), close.vote()])
        summaries = np.array([summarise_view(view.features) for view in whole_views])
        arrays = {
            "prototypes": prototypes.astype(np.float16),
            "prototype_classes": np.array(self._training.classes)[votes],
            "outputs": np.concatenate([whole.outputs, close.outputs]),
            "novelty_mean": summaries.mean(axis=0),
            **self._transformer.arrays,
        }
        settings = {
            **self._training.settings,
            "whole_prototypes": len(whole.prototypes),
            "novelty_limit": _find_novelty_limit(summaries),
            "is_compact": _is_compact(self._training),
            "pretrained": CREDIT,
        }
        classes, features = sorted(self._training.classes), patch_features(prototypes.shape[1] - 2)
        channels = self._training.channels
        return Model(
            "outline", tuple(classes), channels, arrays, settings, kind="quick", features=features
        )

    def _fit_classifier(self, views: list[_View]) -> PatchClassifier:
        features, shares, _ = zip(*views, strict=True)
        return PatchClassifier.fit(features, shares, self._seed)

    def _encode(self, scan: int, pair: Pair, window: Window, side: int) -> _View:
        image, labels = pair
        features = _encode_cached(self._transformer, render_view(image, window, side))
        numbers = range(1, len(self._training.classes) + 1)
        fine = np.array([window.view(labels == number, 4 * side) for number in numbers])
        shares = fine.reshape(-1, side, 4, side, 4).mean(axis=(2, 4))
        cover = window.cover(Window.whole(labels.shape), side)
        shares *= cover
        shares[0] += 1 - cover  # there is no object beyond the image
        return _View(features, shares.transpose(1, 2, 0), scan)


_cache: OrderedDict[tuple[Transformer, bytes], np.ndarray] = OrderedDict()
_cache_lock = threading.Lock()


def _encode_cached(transformer: Transformer, view: np.ndarray) -> np.ndarray:
    """Keep the latest features in memory, so that one more label costs only its own."""
    key = transformer, hashlib.sha256(view.tobytes()).digest()
    with _cache_lock:
        features = _cache.pop(key, None)
    features = encode_view(transformer, view) if features is None else features
    with _cache_lock:
        _cache[key] = features
        if len(_cache) > _CACHED_VIEWS:
            _cache.popitem(last=False)
    return features


def _choose_images(pairs: list[Pair]) -> list[int]:
    """Choose a bounded number of images, evenly spread, and one of each class that those lack."""
    chosen = choose_some(range(len(pairs)), _MOST_IMAGES)
    if len(chosen) < len(pairs):
        classes = [set(np.flatnonzero(np.bincount(labels.ravel()))) for _, labels in pairs]
        seen = set().union(*(classes[n] for n in chosen))
        for index, own in enumerate(classes):
            if own - seen:
                chosen.append(index)
                seen |= own
    return chosen


def _place_windows(labels: np.ndarray, most: int, framings: int) -> list[Window]:
    """Place windows on the largest objects in turn, as loosely as they will be when applied."""
    regions, count = components(labels > 1)
    sizes = np.bincount(regions.ravel(), minlength=count + 1)[1:]
    largest = [1 + n for n in np.argsort(-sizes)[:most] if sizes[n] > 0.02 * sizes.max()]
    windows = []
    for turn, (zoom, *shift) in enumerate(_FRAMINGS[:framings] if largest else ()):
        bounds = Window.around(pixels_of(regions == largest[turn % len(largest)]))
        window = bounds.with_margin(labels.shape, SQUARE, MARGIN).scale(zoom)
        windows.append(Window(window.low + shift * window.size, window.high + shift * window.size))
    return windows


def _is_compact(training: TrainingSet) -> bool:
    """Tell whether there is one class, whose objects mostly fill their convex hulls."""
    solidities = []
    for _, labels in training.list_pairs():
        if (labels > 1).any():
            pixels = cv2.findNonZero(largest_component(labels > 1).view(np.uint8))
            solidities.append(len(pixels) / (cv2.contourArea(cv2.convexHull(pixels)) + 1))
    return len(training.values) == 1 and bool(np.median(solidities) > _COMPACT)


def _find_novelty_limit(summaries: np.ndarray) -> float:
    """Scale the leave-one-out distance from the mean. A prior counts as one more image."""
    count = len(summaries)
    squares = np.square(summaries - summaries.mean(axis=0)).sum() * (count / max(count - 1, 1)) ** 2
    return _NOVEL * float(np.sqrt((squares + _USUAL_DISTANCE**2) / (count + (count > 1))))
