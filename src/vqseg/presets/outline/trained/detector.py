"""Find a trained model's classes: in the whole picture, then in a window on each part."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import cv2
import numpy as np

from vqseg.core.model import Model
from vqseg.networks.models import encoder_of
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.segmenter import PromptedSegmenter, object_logits
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, expected_error

_CANDIDATE_BIAS = 1.5  # logits
_ZOOMS = (0.92, 1.06, 1.0)  # of the last passes, which are averaged


@dataclass(frozen=True)
class Detection:
    """Each class's logits against the background, and the checks of ``Result``."""

    objects: Objects
    checks: dict[str, float]


@dataclass(frozen=True, eq=False)
class Detector:
    """A trained network on one picture.

    Attributes
    ----------
    values
        The label values of its outputs after the first, which is the background.
    parts
        How many separate objects a picture may hold.
    mirror
        Whether it learned from mirrored pictures too.
    may_be_absent
        Whether it learned from pictures with no object. If not, the likeliest place is tried.
    """

    picture: PromptedSegmenter
    values: Sequence[int]
    parts: int
    mirror: bool
    may_be_absent: bool
    model: Model | None = None

    @classmethod
    def of(cls, model: Model, grey: np.ndarray, spacing: np.ndarray) -> "Detector":
        settings = model.settings
        values = [value for value in model.classes if value != settings["background"]]
        return cls(
            PromptedSegmenter(encoder_of(model), grey, spacing),
            values,
            settings["parts"],
            settings["mirror"],
            settings["may_be_absent"],
            model,
        )

    def find(self, windows: Sequence[Window] = ()) -> Detection:
        """The objects in the whole picture, or else one in each of ``windows``."""
        objects: dict[int, list[LogitMap]] = {value: [] for value in self.values}
        doubts = []
        for window in windows or [Window.whole(self.picture.grey.shape)]:
            first = np.mean([self._predict(window, None, turn) for turn in range(2)], axis=0)
            is_empty = self.may_be_absent and not first.argmax(axis=0).any()
            most = 0 if is_empty else 1 if windows else self.parts
            refined = (
                self._refined(LogitMap(window, part)) for part in candidates(first, most + 2)
            )
            confirmed = ((close, logs) for close, logs in refined if logs.argmax(axis=0).any())
            for close, logs in itertools.islice(confirmed, most):
                for value, logits in zip(self.values, logs[1:] - logs[0], strict=True):
                    objects[value] += [LogitMap(close, logits)] if logits.max() > 0 else []
                doubts.append(_class_error(np.exp(logs)))
            # What the first pass saw elsewhere, or saw otherwise, is a doubt too.
            kept = [
                each.on(window, first.shape[1:]) > 0 for own in objects.values() for each in own
            ]
            doubts.append(expected_error(1 - first[0], np.any(kept, axis=0)))
        return Detection(objects, {"doubt": max(doubts), "novelty": self._novelty()})

    def summary(self) -> np.ndarray:
        """The whole picture in a few numbers: the mean and spread of each learned feature."""
        grey = self.picture.grey
        inputs = encoder_inputs(grey, Window.whole(grey.shape), ObjectPrompt(), None)
        features = self.picture.encoder.features(inputs)
        return np.concatenate([features.mean(axis=(1, 2)), features.std(axis=(1, 2))])

    def _novelty(self) -> float:
        if self.model is None:
            return 0.0
        centre, metric = self.model.arrays["novelty_mean"], self.model.arrays["novelty_whitening"]
        return float(np.linalg.norm(metric @ (self.summary() - centre)))

    def _predict(self, window: Window, last: LogitMap | None, turn: int) -> np.ndarray:
        return self.picture.predict(window, ObjectPrompt(), last, self.mirror and turn % 2 == 1)

    def _refined(self, last: LogitMap) -> tuple[Window, np.ndarray]:
        """A window on one object, and the classes' log-probabilities of it alone."""
        shape, spacing = self.picture.grey.shape, self.picture.spacing
        window = last.next_window(shape, spacing)
        first = self._predict(window, last, 0)
        last = LogitMap(window, _overlapping(first, last.on(window, first.shape[1:])))
        window, answers = last.next_window(shape, spacing), []
        for turn, zoom in enumerate(_ZOOMS, 1):
            view = window.scale(zoom)
            logs = np.log(self._predict(view, last, turn) + 1e-7)
            answers.append([window.take(each, view, each.shape) for each in logs])
        logs = np.mean(answers, axis=0)
        mean = np.exp(logs)
        kept = _overlapping(mean, last.on(window, first.shape[1:]))
        logs[1:] += np.minimum(kept - object_logits(mean), 0)
        return window, logs - np.logaddexp.reduce(logs)


def likeliest_parts(logits: np.ndarray, most: int) -> list[np.ndarray]:
    """The logits of each of up to ``most`` separate regions alone, the weightiest first."""
    count, regions = cv2.connectedComponents((logits > 0).view(np.uint8))
    weights = np.bincount(regions.ravel(), logits.ravel().clip(0, 3), count)[1:]
    return [
        np.where((regions == n) | (regions == 0), logits, np.float32(-MAX_LOGIT))
        for n in 1 + np.argsort(-weights)[:most]
    ]


def candidates(probabilities: np.ndarray, most: int) -> list[np.ndarray]:
    """The parts that deserve a closer look: doubtful ones too, and always the likeliest place."""
    logits = object_logits(probabilities)
    return likeliest_parts(logits + _CANDIDATE_BIAS - min(logits.max(), 0), most)


def _overlapping(probabilities: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The logits of the one part that continues an earlier estimate best."""
    logits = object_logits(probabilities)
    parts = likeliest_parts(logits, 3) or [logits]
    return max(parts, key=lambda part: np.count_nonzero((part > 0) & (earlier > -MAX_LOGIT / 2)))


def _class_error(probabilities: np.ndarray) -> float:
    owners = probabilities.argmax(axis=0)
    return fmean(
        expected_error(probabilities[n], owners == n) for n in range(1, len(probabilities))
    )
