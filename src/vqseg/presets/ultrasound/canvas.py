"""From objects to labels and probabilities on the image's grid."""

import itertools
from dataclasses import dataclass

import numpy as np

from vqseg.presets.ultrasound.outline import SURE, Objects
from vqseg.presets.ultrasound.roles import Roles


@dataclass(frozen=True, eq=False)
class Canvas:
    """Only ``field`` may hold objects, if it is given; the rest is background."""

    classes: tuple[int, ...]
    roles: Roles
    shape: tuple[int, ...]
    field: np.ndarray | None

    def labels(self, objects: Objects) -> np.ndarray:
        labels = np.full(self.shape, self.roles.background, np.min_scalar_type(max(self.classes)))
        box, odds = self._odds(objects)
        best: np.ndarray | float = 0.0
        for value, own in odds.items():
            np.copyto(labels[box], value, where=own > best)
            best = np.maximum(best, own)
        return labels

    def probabilities(self, objects: Objects) -> np.ndarray:
        chances = np.zeros((len(self.classes), *self.shape), np.float32)
        chances[self.classes.index(self.roles.background)] = 1
        box, odds = self._odds(objects)
        for value, own in odds.items():
            chances[self.classes.index(value)][box] = np.maximum(np.exp(own) - np.exp(-4), 0)
        chances[:, *box] /= chances[:, *box].sum(axis=0)
        return chances

    def _odds(self, objects: Objects) -> tuple[tuple[slice, ...], dict[int, np.ndarray]]:
        """A box that holds all objects, and in it each class's log-odds against the background."""
        boxes = [(e, *e.box()) for e in itertools.chain(*objects.values())]
        low = np.min([low for _, low, _ in boxes] or [np.array(self.shape)], axis=0)
        high = np.max([high for _, _, high in boxes] or [low], axis=0)
        box = tuple(map(slice, low, high))
        odds = {value: np.full(high - low, -SURE, np.float32) for value in objects}
        for value, estimates in objects.items():
            for estimate in estimates:
                start, stop = estimate.box()
                part = odds[value][tuple(map(slice, start - low, stop - low))]
                np.maximum(part, estimate.on_voxels(start, stop), out=part)
            if self.field is not None:
                odds[value][~self.field[box]] = -SURE
        for inner, outer in self.roles.nested:
            if inner in odds and outer in odds:
                odds[inner] += np.maximum(odds[outer], 0)
        return box, odds
