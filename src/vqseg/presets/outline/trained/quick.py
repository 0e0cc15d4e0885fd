"""Find a user's classes in one 2-D image with prototypes on a frozen transformer's features.

One set of prototypes searches the whole image, and another looks closely at each candidate. Patches
are too coarse to show a border, so the prompted network then draws it, with their estimate as a
mask prompt. In a "combined" model, a U-Net that was fine-tuned on the user's labels refines it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vqseg.core.model import Model
from vqseg.imaging.morphology import components
from vqseg.networks.transformer import Transformer
from vqseg.presets.outline import unet_of
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.segmenter import PromptedSegmenter, segmenter_factory
from vqseg.presets.outline.trained.automatic import AutomaticSegmenter, Findings, list_object_values
from vqseg.presets.outline.trained.patches import (
    PatchClassifier,
    encode_view,
    render_view,
    summarise_view,
)
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, doubt

WHOLE_SIDE, CLOSE_SIDE = 22, 18  # patches along a view of the whole image, and of a candidate
MARGIN = 0.35  # of a candidate's extent, on each side of its window

_CELLS = 64
_THRESHOLD = 0.42  # of an estimated share: under a half, as ridge regression shrinks it
_LINK = 0.6  # of the threshold: regions that meet above this are one object
_GAIN = 8  # logits for a whole share
_CLEAR = 0.8  # the peak to which the faint object is raised, in an image that must have one
_UNSURE = 0.3  # the range of shares around the threshold that leaves doubt
_LEAST_MASS = 0.15  # of the most probable candidate's
_PROMPTED_SHARE = 0.7  # of the logits
_INTRUSION = (0.1, 0.4)  # shares of an outline, between which its weight falls to 0

_transformers: WeakKeyDictionary[Model, Transformer] = WeakKeyDictionary()


class _Estimate(NamedTuple):
    """Each object class's share (classes, cells, cells) of the cells of a window."""

    window: Window
    shares: np.ndarray

    def on(self, window: Window) -> np.ndarray:
        return np.array([window.take(own, self.window, own.shape) for own in self.shares])


@dataclass(frozen=True, eq=False)
class QuickSegmenter:
    """A "quick" or "combined" model on one 2-D image."""

    model: Model
    transformer: Transformer
    prompted: PromptedSegmenter
    tuned: AutomaticSegmenter | None = None

    @classmethod
    def from_model(
        cls,
        model: Model,
        image: np.ndarray,
        spacing: np.ndarray,
        transformer: Transformer | None = None,
    ) -> "QuickSegmenter":
        """Prepare to segment. Give the model's ``transformer`` if it is open already."""
        if model not in _transformers:
            _transformers[model] = transformer or Transformer(model.arrays)
        tuned = None
        if model.kind == "combined":
            tuned = AutomaticSegmenter.from_model(unet_of(model), image, spacing)
        return cls(model, _transformers[model], segmenter_factory(model)(image, spacing), tuned)

    def find(self, windows: Sequence[Window] = ()) -> Findings:
        """Find the objects in the whole image, or else one in each of ``windows``."""
        settings, values = self.model.settings, list_object_values(self.model)
        must_find = not settings["may_be_absent"]
        # For each object: a close look, its region in the whole image, and whether it must exist.
        chosen: list[tuple[_Estimate, LogitMap | None, bool]]
        if windows:
            chosen = [(self._estimate_closely(window), None, True) for window in windows]
        elif np.ptp(self.prompted.image) == 0:  # as at the ends of many volumes
            chosen = []
        else:
            candidates = enumerate(self._rank_candidates(must_find)[: settings["parts"]])
            chosen = [(look, region, must_find and not n) for n, (look, region) in candidates]
        objects: dict[int, list[LogitMap]] = {value: [] for value in values}
        errors = []
        for look, region, is_certain in chosen:
            if (estimate := self._refine_estimate(look, region, is_certain)) is None:
                continue
            window, logits, predicted = self._draw_borders(estimate, region, is_certain)
            for value, class_logits in zip(values, logits, strict=True):
                if class_logits.max() > 0:
                    objects[value].append(LogitMap(window, class_logits))
                    errors.append(fmean([predicted, objects[value][-1].expected_error]))
        error = max([*errors, self._expect_miss(objects)])
        return Findings(objects, {"doubt": error, "novelty": self._measure_novelty()})

    def _expect_miss(self, objects: Objects) -> float:
        """Compute the error that the first look expects from objects outside the found ones."""
        whole = self._whole
        posteriors = (0.5 + (whole.shares.sum(axis=0) - _THRESHOLD) / _UNSURE).clip(0, 1)
        covers = [whole.window.cover(own.window, _CELLS) for own in chain(*objects.values())]
        is_near = np.any([*covers, np.zeros_like(posteriors)], axis=0)
        missed, found = posteriors[~is_near].sum(), posteriors[is_near].sum()
        return float(missed / (missed + 2 * found + 4))  # 1 − Dice, smoothed by a few cells

    @cached_property
    def _whole_features(self) -> np.ndarray:
        image = self.prompted.image
        view = render_view(image, Window.whole(image.shape), WHOLE_SIDE)
        return encode_view(self.transformer, view)

    @cached_property
    def _classifiers(self) -> list[PatchClassifier]:
        """Those for the whole image, and for a candidate."""
        arrays = self.model.arrays
        prototypes, outputs = (arrays[n].astype(np.float32) for n in ("prototypes", "outputs"))
        is_close = np.arange(len(prototypes)) >= self.model.settings["whole_prototypes"]
        return [PatchClassifier(prototypes[own], outputs[own]) for own in (~is_close, is_close)]

    @cached_property
    def _whole(self) -> _Estimate:
        shares = self._classifiers[0].predict(self._whole_features, _CELLS)
        return _Estimate(Window.whole(self.prompted.image.shape), shares)

    def _estimate_closely(self, window: Window) -> _Estimate:
        view = render_view(self.prompted.image, window, CLOSE_SIDE)
        features = encode_view(self.transformer, view)
        return _Estimate(window, self._classifiers[1].predict(features, _CELLS))

    def _fit_window(self, region: LogitMap) -> Window:
        return region.extent.with_margin(self.prompted.image.shape, self.prompted.spacing, MARGIN)

    def _rank_candidates(self, must_find: bool) -> list[tuple[_Estimate, LogitMap]]:
        """Look closely at the most probable regions, and order them by what both looks say."""
        total = self._whole.shares.sum(axis=0)
        # A close look cannot tell that there is no object, as it has seen few windows without one.
        level = min(_THRESHOLD, 0.55 * total.max()) if must_find else _THRESHOLD
        regions, count = components(total > level)
        masses = np.bincount(regions.ravel(), total.ravel() ** 2, count + 1)[1:]
        ranked = []
        for index in np.argsort(-masses)[: self.model.settings["parts"] + 2]:
            if masses[index] >= _LEAST_MASS * masses.max():
                signs = np.where(regions == index + 1, np.float32(1), np.float32(-1))
                region = LogitMap(self._whole.window, signs)
                look = self._estimate_closely(self._fit_window(region))
                inside = region.on(look.window, total.shape) > 0
                support = max(look.shares.sum(axis=0)[inside].sum() / max(inside.sum(), 1), 0)
                ranked.append((masses[index] * support**2, look, region))
        return [(look, region) for _, look, region in sorted(ranked, key=lambda own: -own[0])]

    def _refine_estimate(
        self, look: _Estimate, region: LogitMap | None, is_certain: bool
    ) -> _Estimate | None:
        """Fit a window to what a look found, and average the three looks there."""
        first = (look.shares + self._whole.on(look.window) / 2) / 1.5
        logits = _to_logits(_Estimate(look.window, first), region, is_certain).max(axis=0)
        if logits.max() <= 0:
            return None
        window = self._fit_window(LogitMap(look.window, logits))
        cover = window.cover(look.window, _CELLS)
        close = self._estimate_closely(window)
        total = self._whole.on(window) + cover * look.on(window) + close.shares
        return _Estimate(window, total / (2 + cover))

    def _draw_borders(
        self, estimate: _Estimate, region: LogitMap | None, is_certain: bool
    ) -> tuple[Window, np.ndarray, float]:
        """Compute the logits of each class of one object, and the error predicted for them."""
        window, logits = estimate.window, _to_logits(estimate, region, is_certain)
        shape, is_object, error = logits.shape[1:], logits.max(axis=0) > 0, 0.0
        for own in logits:
            if own.max() > 0:
                outlines = outline_objects(
                    self.prompted, ObjectPrompt(mask=LogitMap(window, own.copy()))
                )
                error = max(error, doubt(outlines))
                drawn = np.max([outline.on(window, shape) for outline in outlines], axis=0)
                # An outline that lies much in other classes is of another object.
                intrusion = np.sum((drawn > 0) & is_object & (own <= 0)) / (np.sum(drawn > 0) + 1)
                trust = np.interp(intrusion, _INTRUSION, (1, 0))
                blend = own + _PROMPTED_SHARE * trust * (drawn - own)
                own[:] = blend if blend.max() > 0 else own
        if self.tuned is None or logits.max() <= 0:
            return window, logits, error
        close, log_posteriors = self.tuned.refine(LogitMap(window, logits.max(axis=0)))
        if not log_posteriors.argmax(axis=0).any():
            return window, logits, error
        share = self.model.settings["unet_share"]
        tuned = np.array(
            [close.take(own, close, shape) for own in log_posteriors[1:] - log_posteriors[0]]
        )
        untuned = np.array([LogitMap(window, own).on(close, shape) for own in logits])
        return close, share * tuned + (1 - share) * untuned, error

    def _measure_novelty(self) -> float:
        """Compute the mean features' distance from the training images', against its limit."""
        offset = summarise_view(self._whole_features) - self.model.arrays["novelty_mean"]
        return float(np.linalg.norm(offset) / self.model.settings["novelty_limit"])


def _to_logits(estimate: _Estimate, region: LogitMap | None, is_certain: bool) -> np.ndarray:
    """Compute each class's logits for the one object that ``region`` holds most of."""
    shares = estimate.shares
    total = shares.sum(axis=0)
    inside = np.ones(total.shape, bool)
    if region is not None:
        inside = region.on(estimate.window, total.shape) > 0
    if is_certain and inside.any():
        gain = max(_CLEAR / max(total[inside].max(), 0.02), 1)
        shares, total = gain * shares, gain * total
    parts, count = components(total > _LINK * _THRESHOLD)
    masses = np.bincount(parts[inside], total[inside] ** 2, count + 1)
    masses[0] = 0
    total = np.where((parts == masses.argmax()) | (parts == 0), total, 0)
    logits = _GAIN * (total - _THRESHOLD + shares - shares.max(axis=0))
    return logits.clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32)
