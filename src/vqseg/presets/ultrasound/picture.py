"""All the classes of one frame: from strokes to objects, and from objects to labels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.presets.ultrasound.outline import SURE, Estimate, Scene, outline
from vqseg.presets.ultrasound.roles import Strokes, enclosures, joined

Objects = dict[int, list[Estimate]]  # by class

_ENCLOSED = 0.55  # of the way round
_CLEAR_LEAD = 0.25


@dataclass(frozen=True)
class Roles:
    """The background's value, and the pairs (inner, outer) of classes that lie one in the other."""

    background: int
    nested: tuple[tuple[int, int], ...] = ()

    def scene(self, value: int, grey: np.ndarray, spacing: np.ndarray, strokes: Strokes) -> Scene:
        """A class against the rest. Its outline takes in the classes within it."""
        own = {value, *(inner for inner, outer in self.nested if outer == value)}
        inside, outside = (joined(strokes, v, grey.ndim) for v in (own, set(strokes) - own))
        return Scene(grey, spacing, inside, outside)


def find_objects(
    grey: np.ndarray, spacing: np.ndarray, strokes: Strokes, stages: Sequence[GRBF], unused: int
) -> tuple[Roles, Objects]:
    """Outline every class but the background, which is ``unused`` if no stroke marks it."""

    def outlined(roles: Roles) -> Objects:
        return {
            value: outline(roles.scene(value, grey, spacing, strokes), stages)
            for value in strokes
            if value != roles.background
        }

    values = list(strokes)
    if len(values) == 1:
        return Roles(unused), outlined(Roles(unused))
    table = enclosures(strokes, spacing)
    lead = table - table.T
    within = (table > _ENCLOSED) & (lead > _CLEAR_LEAD)
    outermost = np.flatnonzero(within.any(axis=0) & ~within.any(axis=1))
    if len(outermost):
        background = values[max(outermost, key=lambda b: lead[:, b].sum())]
        pairs = [(values[a], values[b]) for a, b in np.argwhere(within)]
        roles = Roles(background, tuple(pair for pair in pairs if background not in pair))
        return roles, outlined(roles)

    # The strokes leave it open, so the background is the class that makes the poorest object.
    objects = outlined(Roles(unused))
    merits = [_merit(objects[value]) + lead[a].mean() for a, value in enumerate(values)]
    background = values[int(np.argmin(merits))]
    del objects[background]
    return Roles(background), objects


def _merit(estimates: Sequence[Estimate]) -> float:
    chances = [1 / (1 + np.exp(-e.odds)) for e in estimates]
    return float(np.mean([(c * c).sum() / c.sum() for c in chances]))


@dataclass(frozen=True, eq=False)
class Canvas:
    """Turns objects into labels and probabilities on the grid. Only ``field`` may hold objects."""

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
        low = np.min([low for _, low, _ in boxes] or [self.shape], axis=0)
        high = np.max([high for _, _, high in boxes] or [self.shape], axis=0)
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
