"""Decide which class is the background, which lies within which, and what marks each object."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from vqseg.core.image import lowest_unused
from vqseg.core.prompts import Reading, default_object_class
from vqseg.core.threads import parallel_map
from vqseg.presets.outline.inputs import ObjectPrompt, no_pixels, widest_gap
from vqseg.presets.outline.marks import Enclosure, Marks, Strokes
from vqseg.presets.outline.rings import rings_in
from vqseg.presets.outline.segmenter import PromptedSegmenter

_BOX_REACH = 1.5  # times a box's size: strokes as near as this correct the box's object
_POINTS = 48  # of each class, are enough to judge by
_ENCLOSED = 0.55  # of the way round
_MARGIN = 0.25  # by which one class must enclose another more than the reverse
_PRIOR_ODDS = 2  # that 1 is the background, before the image is seen
_LEAST_SCORE = 0.09  # if no class scores this as a background, all are objects


@dataclass(frozen=True)
class Roles:
    """What the classes mean.

    Attributes
    ----------
    unmarked
        The class of an object whose enclosure names none and holds no stroke.
    nested
        The pairs (inner, outer) of classes that lie one in the other.
    is_stated
        Whether the caller gave the background, which must then not be inferred again.
    reading
        As in ``Prompts``.
    """

    background: int
    unmarked: int
    nested: tuple[tuple[int, int], ...] = ()
    is_stated: bool = False
    reading: Reading | None = None

    def prompts(self, marks: Marks, shape: tuple[int, ...]) -> dict[int, list[ObjectPrompt]]:
        """Group a 2-D image's marks by class: a prompt for each enclosure, and one for the rest.

        A ring that is painted in the background's class is an enclosure too.
        """
        strokes = marks.strokes
        objects = {value: pixels for value, pixels in strokes.items() if value != self.background}
        rings = rings_in(strokes.get(self.background, no_pixels()), shape)
        found: dict[int, list[ObjectPrompt]] = {value: [] for value in objects}
        free = {value: self.split(value, strokes)[0] for value in objects}
        empty = []
        for enclosure in (*marks.enclosures, *(Enclosure(ring, False) for ring in rings)):
            prompt, named = enclosure.to_prompt(), enclosure.value
            classes = [value for value in free if named in (None, value)]
            is_empty = not any(prompt.encloses(objects[value]).any() for value in classes)
            for value in classes:
                if (held := prompt.encloses(free[value])).any():
                    found[value].append(replace(prompt, inside=free[value][held]))
                    free[value] = free[value][~held]
                    is_empty = False
            if is_empty:
                empty.append(enclosure)
        # Beside strokes that mark objects, a painted ring with nothing in it is only background.
        has_free_strokes = any(len(pixels) for pixels in free.values())
        for enclosure in empty:
            if enclosure in marks.enclosures or not has_free_strokes:
                value = self.unmarked if enclosure.value is None else enclosure.value
                found.setdefault(value, []).append(enclosure.to_prompt())
        for value, pixels in free.items():
            found[value] = _add_free_strokes(found[value], pixels)
        for value, prompts in found.items():
            like = self.reading if self.reading and self.reading.value == value else None
            outside = self.split(value, strokes)[1]
            found[value] = [replace(prompt, outside=outside, like=like) for prompt in prompts]
        return dict(sorted(found.items()))

    def split(self, value: int, strokes: Strokes) -> tuple[np.ndarray, np.ndarray]:
        """Split strokes into those in a class or in the classes within it, and the others."""
        own = {value, *(inner for inner, outer in self.nested if outer == value)}
        none = next(iter(strokes.values()), no_pixels())[:0]  # empty, in 2-D or 3-D
        inside = [pixels for other, pixels in strokes.items() if other in own]
        outside = [pixels for other, pixels in strokes.items() if other not in own]
        return np.vstack([none, *inside]), np.vstack([none, *outside])


def find_roles(
    segmenter: PromptedSegmenter, marks: Marks, values: Collection[int], background: int | None
) -> Roles:
    """Find the roles that one 2-D image's marks show. ``values`` are the classes of all frames."""
    names = list(marks.strokes)
    surrounds = _measure_surrounding(
        [pixels * segmenter.spacing for pixels in marks.strokes.values()]
    )
    lead = surrounds - surrounds.T
    is_stated = background is not None
    if background is None:
        background = _infer_background(segmenter, marks, values, lead)
    objects = sorted(set(values) - {background})
    if marks.enclosures:
        unmarked = default_object_class(background)
    else:
        unmarked = objects[0] if len(objects) == 1 else lowest_unused([*values, background])
    is_within = (lead > _MARGIN) & (surrounds > _ENCLOSED)
    pairs = [(names[inner], names[outer]) for inner, outer in np.argwhere(is_within)]
    nested = tuple(pair for pair in pairs if background not in pair)
    return Roles(background, unmarked, nested, is_stated)


def _infer_background(
    segmenter: PromptedSegmenter, marks: Marks, values: Collection[int], lead: np.ndarray
) -> int:
    """Infer the background that the caller did not state.

    With a box or a polygon it is 1. Otherwise it is the class that surrounds others, or that of a
    ring, or the class that the network takes for it. Failing those, it is the lowest unused value.
    ``lead[a, b]`` says by how much more b's strokes surround a's than the reverse.
    """
    strokes, names, unused = marks.strokes, list(marks.strokes), lowest_unused(values)
    if marks.enclosures:
        return unused if any(enclosure.value == 1 for enclosure in marks.enclosures) else 1
    within = lead > _MARGIN
    if len(outermost := np.flatnonzero(within.any(axis=0) & ~within.any(axis=1))):
        return names[max(outermost, key=lambda outer: lead[:, outer].sum())]
    if ringed := [value for value in names if rings_in(strokes[value], segmenter.image.shape)]:
        return ringed[0]
    if len(names) == 1:
        return unused
    prompts = [ObjectPrompt(*Roles(0, 0).split(value, strokes)) for value in names]
    scores = np.array(parallel_map(segmenter.score_as_background, prompts))
    priors = np.exp(-3 * lead.sum(axis=1)) * _PRIOR_ODDS ** np.equal(names, 1)
    return names[np.argmax(scores * priors)] if scores.max() > _LEAST_SCORE else unused


def _add_free_strokes(prompts: list[ObjectPrompt], pixels: np.ndarray) -> list[ObjectPrompt]:
    """Let strokes beside a box correct its object. The others mark further objects."""
    extended = []
    for prompt in prompts:
        if prompt.box is not None and len(pixels):
            is_near = prompt.box.scale(_BOX_REACH).contains(pixels)
            prompt = replace(prompt, inside=np.vstack([prompt.inside, pixels[is_near]]))
            pixels = pixels[~is_near]
        extended.append(prompt)
    return [*extended, ObjectPrompt(pixels)] if len(pixels) else extended


def _measure_surrounding(strokes: list[np.ndarray]) -> np.ndarray:
    """Measure how much of the way round a's strokes b's strokes go, from 0 to 1, as [a, b]."""
    rng = np.random.default_rng(0)  # a regular choice could fall in step with the rows
    places = [pixels[rng.integers(len(pixels), size=_POINTS)] @ [1, 1j] for pixels in strokes]
    table = np.zeros((len(places), len(places)))
    for a, b in np.argwhere(1 - np.eye(len(places))):
        table[a, b] = 1 - widest_gap(places[b] - places[a][:, np.newaxis]).mean()
    return table
