"""From objects to labels and probabilities on the image's grid."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.presets.outline.window import MAX_ODDS, TEMPERATURE, Estimate, Window

Objects = Mapping[int, Sequence[Estimate]]  # by class

_LEAST_ODDS = 2 - MAX_ODDS  # below this, an object has no probability


@dataclass(frozen=True, eq=False)
class Canvas:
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
        box, odds = self._odds(objects, 0)
        best: np.ndarray | float = 0.0
        for value, own in odds.items():
            np.copyto(labels[box], value, where=own > best)
            best = np.maximum(best, own) if len(odds) > 1 else best
        return labels

    def probabilities(self, objects: Objects) -> np.ndarray:
        probabilities = np.zeros((len(self.classes), *self.shape), np.float32)
        probabilities[self.classes.index(self.background)] = 1
        box, odds = self._odds(objects, _LEAST_ODDS)
        for value, own in odds.items():
            weights = np.maximum(np.exp(own / TEMPERATURE) - np.exp(_LEAST_ODDS / TEMPERATURE), 0)
            probabilities[self.classes.index(value)][box] = weights
        probabilities[:, *box] /= probabilities[:, *box].sum(axis=0)
        return probabilities

    def _odds(
        self, objects: Objects, least: float
    ) -> tuple[tuple[slice, ...], dict[int, np.ndarray]]:
        """A box that holds all log-odds from ``least``, and each class's log-odds in it."""
        boxes = {each: self._pixels(each, least) for each in itertools.chain(*objects.values())}
        low = np.min([own.low for own in boxes.values()] or [np.array(self.shape)], axis=0)
        high = np.max([own.high for own in boxes.values()] or [low], axis=0)
        box = tuple(map(slice, low, high))
        odds = {value: np.full(high - low, -MAX_ODDS, np.float32) for value in objects}
        for value, estimates in objects.items():
            for estimate in estimates:
                own = boxes[estimate]
                part = odds[value][tuple(map(slice, own.low - low, own.high - low))]
                np.maximum(part, estimate.on(own, part.shape), out=part)
            if self.field is not None:
                np.copyto(odds[value], -MAX_ODDS, where=~self.field[box])
        for inner, outer in self.nested:
            if inner in odds and outer in odds:
                odds[inner] += np.maximum(odds[outer], 0)
        return box, odds

    def _pixels(self, estimate: Estimate, least: float) -> Window:
        bounds, step = estimate.bounds(least), estimate.window.size / estimate.odds.shape
        high = np.ceil(bounds.high + step).clip(1, self.shape).astype(int)
        return Window(np.clip(bounds.low - step, 0, high - 1).astype(int), high)
