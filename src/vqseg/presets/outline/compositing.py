"""Composite the objects' logits into labels and probabilities on the image's grid."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vqseg.presets.contract import Task
from vqseg.presets.outline.window import MAX_LOGIT, TEMPERATURE, LogitMap, Window

Objects = Mapping[int, Sequence[LogitMap]]  # by class

_LEAST_LOGIT = 2 - MAX_LOGIT  # below this, an object has no probability

_BLANK = 0.04  # of the range of intensities: a border's noise stays within this


@dataclass(frozen=True, eq=False)
class Compositor:
    """Gives each pixel the class of the highest logit. Beyond ``field``, all is background.

    ``nested`` has the pairs (inner, outer) of classes whose outer outline takes in the inner.
    """

    classes: tuple[int, ...]
    background: int
    shape: tuple[int, ...]
    field: np.ndarray | None = None
    nested: tuple[tuple[int, int], ...] = ()

    def labels(self, objects: Objects) -> np.ndarray:
        labels = np.full(self.shape, self.background, np.min_scalar_type(max(self.classes)))
        box, logits = self._combine(objects, 0)
        best: np.ndarray | float = 0.0
        for value, own in logits.items():
            np.copyto(labels[box], value, where=own > best)
            best = np.maximum(best, own) if len(logits) > 1 else best
        return labels

    def probabilities(self, objects: Objects) -> np.ndarray:
        probabilities = np.zeros((len(self.classes), *self.shape), np.float32)
        probabilities[self.classes.index(self.background)] = 1
        box, logits = self._combine(objects, _LEAST_LOGIT)
        least = np.exp(_LEAST_LOGIT / TEMPERATURE)
        for value, own in logits.items():
            odds = (np.exp(own / TEMPERATURE) - least) / (1 - least)  # even at a logit of 0
            probabilities[self.classes.index(value)][box] = np.maximum(odds, 0)
        probabilities[:, *box] /= probabilities[:, *box].sum(axis=0)
        return probabilities

    def _combine(
        self, objects: Objects, least: float
    ) -> tuple[tuple[slice, ...], dict[int, np.ndarray]]:
        """Find a box that holds all logits from ``least``, and each class's logits in it."""
        boxes = {
            found: self._pixel_bounds(found, least) for found in itertools.chain(*objects.values())
        }
        low = np.min([own.low for own in boxes.values()] or [np.array(self.shape)], axis=0)
        high = np.max([own.high for own in boxes.values()] or [low], axis=0)
        box = tuple(map(slice, low, high))
        logits = {value: np.full(high - low, -MAX_LOGIT, np.float32) for value in objects}
        for value, logit_maps in objects.items():
            for found in logit_maps:
                own = boxes[found]
                part = logits[value][tuple(map(slice, own.low - low, own.high - low))]
                np.maximum(part, found.on(own, part.shape), out=part)
            if self.field is not None:
                np.copyto(logits[value], -MAX_LOGIT, where=~self.field[box])
        for inner, outer in self.nested:
            if inner in logits and outer in logits:
                logits[inner] += np.maximum(logits[outer], 0)
        return box, logits

    def _pixel_bounds(self, found: LogitMap, least: float) -> Window:
        bounds, step = found.bounds(least), found.window.size / found.logits.shape
        high = np.ceil(bounds.high + step).clip(1, self.shape).astype(int)
        return Window(np.clip(bounds.low - step, 0, high - 1).astype(int), high)


def field_of(task: Task, objects: Objects) -> np.ndarray | None:
    """Decide where objects may lie: in the user's mask, or else off a screen's blank border.

    The imaging field is found without the prompts, and may be wrong. So it does not count if it
    would cut off most of an object, or a part that shows anything.
    """
    if task.has_mask or task.find_field is None:
        return task.mask
    field = task.cached("field", partial(task.find_field, task.image))
    for found in itertools.chain(*objects.values()):
        pixels = found.sample_pixels(field.shape)
        beyond = pixels[~field[tuple(pixels.T)]]
        if len(beyond) > 0.02 * len(pixels):
            channel = task.image.stack[0][0]
            values, span = channel[tuple(beyond.T)], float(channel.max()) - float(channel.min())
            is_blank = np.mean(abs(values - np.median(values)) <= _BLANK * span) > 0.85
            if 2 * len(beyond) > len(pixels) or not is_blank:
                return None
    return field
