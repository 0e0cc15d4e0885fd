"""From objects to labels and probabilities on the image's grid."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.presets.outline.window import MAX_LOGIT, TEMPERATURE, LogitMap, Window

Objects = Mapping[int, Sequence[LogitMap]]  # by class

_LEAST_LOGIT = 2 - MAX_LOGIT  # below this, an object has no probability


@dataclass(frozen=True, eq=False)
class Compositor:
    """Only ``field`` may hold objects, if it is given; the rest is background.

    ``nested`` has the pairs (inner, outer) of classes whose outer outline takes in the inner.
    """

    classes: tuple[int, ...]
    background: int
    shape: tuple[int, ...]
    field: np.ndarray | None = None
    nested: tuple[tuple[int, int], ...] = ()

    def labels(self, objects: Objects) -> np.ndarray:
        labels = np.full(self.shape, self.background, np.min_scalar_type(max(self.classes)))
        box, logits = self._logits(objects, 0)
        best: np.ndarray | float = 0.0
        for value, own in logits.items():
            np.copyto(labels[box], value, where=own > best)
            best = np.maximum(best, own) if len(logits) > 1 else best
        return labels

    def probabilities(self, objects: Objects) -> np.ndarray:
        probabilities = np.zeros((len(self.classes), *self.shape), np.float32)
        probabilities[self.classes.index(self.background)] = 1
        box, logits = self._logits(objects, _LEAST_LOGIT)
        for value, own in logits.items():
            weights = np.maximum(np.exp(own / TEMPERATURE) - np.exp(_LEAST_LOGIT / TEMPERATURE), 0)
            probabilities[self.classes.index(value)][box] = weights
        probabilities[:, *box] /= probabilities[:, *box].sum(axis=0)
        return probabilities

    def _logits(
        self, objects: Objects, least: float
    ) -> tuple[tuple[slice, ...], dict[int, np.ndarray]]:
        """A box that holds all logits from ``least``, and each class's logits in it."""
        boxes = {each: self._pixels(each, least) for each in itertools.chain(*objects.values())}
        low = np.min([own.low for own in boxes.values()] or [np.array(self.shape)], axis=0)
        high = np.max([own.high for own in boxes.values()] or [low], axis=0)
        box = tuple(map(slice, low, high))
        logits = {value: np.full(high - low, -MAX_LOGIT, np.float32) for value in objects}
        for value, estimates in objects.items():
            for estimate in estimates:
                own = boxes[estimate]
                part = logits[value][tuple(map(slice, own.low - low, own.high - low))]
                np.maximum(part, estimate.on(own, part.shape), out=part)
            if self.field is not None:
                np.copyto(logits[value], -MAX_LOGIT, where=~self.field[box])
        for inner, outer in self.nested:
            if inner in logits and outer in logits:
                logits[inner] += np.maximum(logits[outer], 0)
        return box, logits

    def _pixels(self, estimate: LogitMap, least: float) -> Window:
        bounds, step = estimate.bounds(least), estimate.window.size / estimate.logits.shape
        high = np.ceil(bounds.high + step).clip(1, self.shape).astype(int)
        return Window(np.clip(bounds.low - step, 0, high - 1).astype(int), high)
