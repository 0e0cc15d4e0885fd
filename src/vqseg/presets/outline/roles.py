"""From painted values to prompts: which is the background, and which class lies within which."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from vqseg.core.image import lowest_unused
from vqseg.core.threads import parallel_map
from vqseg.presets.outline.inputs import Prompts, no_pixels, pixels_of, widest_gap
from vqseg.presets.outline.outliner import Outliner
from vqseg.presets.outline.rings import lie_within, rings_in
from vqseg.presets.outline.window import Window

Strokes = Mapping[int, np.ndarray]  # value -> its pixels, (n, axes)

BOX_BACKGROUND, BOX_OBJECT = 1, 2
_POINTS = 48  # of each class, are enough to judge by
_ENCLOSED = 0.55  # of the way round
_MARGIN = 0.25  # by which one class must enclose another more than the reverse
_PRIOR_ODDS = 2  # the odds that 1 is the background, before the picture is seen
_LEAST_SCORE = 0.09  # if no class scores this as a background, all are objects


@dataclass(frozen=True)
class Roles:
    """What the values mean.

    Attributes
    ----------
    unmarked
        The value of an object that has a ring or a box, and no stroke of its own.
    nested
        The pairs (inner, outer) of classes that lie one in the other.
    """

    background: int
    unmarked: int
    nested: tuple[tuple[int, int], ...] = ()

    def prompts(
        self, strokes: Strokes, shape: tuple[int, ...], box: Window | None = None
    ) -> dict[int, list[Prompts]]:
        """Each class's prompts in a picture: one for each ring or box, and one for the rest."""
        marked = {value: pixels for value, pixels in strokes.items() if value != self.background}
        rings = rings_in(strokes.get(self.background, no_pixels()), shape)
        enclosures = [(_corners(box), Prompts(box=box))] if box else []
        enclosures += [(ring, Prompts(ring=ring)) for ring in rings]
        found: dict[int, list[Prompts]] = {value: [] for value in marked}
        rest = {value: self.split(value, strokes)[0] for value in marked}
        empty = []
        for corners, enclosure in enclosures:
            held = {value: lie_within(pixels, corners) for value, pixels in rest.items()}
            for value in (value for value in held if held[value].any()):
                found[value].append(replace(enclosure, inside=rest[value][held[value]]))
                rest[value] = rest[value][~held[value]]
            if not any(lie_within(pixels, corners).any() for pixels in marked.values()):
                empty.append(enclosure)
        # Among free strokes a loop is only background; and strokes beside a box correct it.
        is_free = any(len(pixels) for pixels in rest.values())
        for enclosure in (each for each in empty if each.box or not is_free):
            found.setdefault(self.unmarked, []).append(enclosure)
        for value in (value for value in rest if len(rest[value])):
            if found[value] and (first := found[value][0]).box:
                found[value][0] = replace(first, inside=np.vstack([first.inside, rest[value]]))
            else:
                found[value].append(Prompts(rest[value]))
        return {
            value: [replace(each, outside=self.split(value, strokes)[1]) for each in found[value]]
            for value in sorted(found)
        }

    def split(self, value: int, strokes: Strokes) -> tuple[np.ndarray, np.ndarray]:
        """The strokes in a class, whose outline takes in the classes within it; and the others."""
        own = {value, *(inner for inner, outer in self.nested if outer == value)}
        none = next(iter(strokes.values()), no_pixels())[:0]
        inside = [pixels for other, pixels in strokes.items() if other in own]
        outside = [pixels for other, pixels in strokes.items() if other not in own]
        return np.vstack([none, *inside]), np.vstack([none, *outside])


def strokes_in(scribbles: np.ndarray) -> dict[int, np.ndarray]:
    pixels = pixels_of(scribbles != 0)
    values = scribbles[tuple(pixels.T)]
    return {int(value): pixels[values == value] for value in np.unique(values)}


def find_roles(
    outliner: Outliner, strokes: Strokes, values: Collection[int], has_box: bool
) -> Roles:
    """The roles that one picture's strokes show. ``values`` are those of all frames and slices.

    The background is the class that surrounds others, or a ring alone, or else the class that the
    network takes for it. If there is none, it has the lowest unused value.
    """
    names, unused = list(strokes), lowest_unused(values)
    table = _enclosures([pixels * outliner.spacing for pixels in strokes.values()])
    lead = table - table.T
    within = lead > _MARGIN
    outermost = np.flatnonzero(within.any(axis=0) & ~within.any(axis=1))
    if has_box:
        background = BOX_BACKGROUND
    elif len(outermost):
        background = names[max(outermost, key=lambda b: lead[:, b].sum())]
    elif ringed := [value for value in names if rings_in(strokes[value], outliner.grey.shape)]:
        background = ringed[0]
    elif len(names) == 1:
        background = unused
    else:
        scores = _background_scores(outliner, strokes)
        likeliest = names[
            np.argmax(scores * np.exp(-3 * lead.sum(axis=1)) * _PRIOR_ODDS ** np.equal(names, 1))
        ]
        background = likeliest if scores.max() > _LEAST_SCORE else unused
    pairs = [(names[a], names[b]) for a, b in np.argwhere(within & (table > _ENCLOSED))]
    objects = sorted(set(values) - {background})
    unmarked = BOX_OBJECT if has_box else objects[0] if len(objects) == 1 else unused
    return Roles(background, unmarked, tuple(pair for pair in pairs if background not in pair))


def _background_scores(outliner: Outliner, strokes: Strokes) -> np.ndarray:
    """How poor an object each class makes: the chance that it is none, plus the outline's doubt."""

    def score(value: int) -> float:
        found, decoy = outliner.two_passes(Prompts(*Roles(0, 0).split(value, strokes)))
        return decoy + found.doubt

    return np.array(parallel_map(score, strokes))


def _enclosures(strokes: list[np.ndarray]) -> np.ndarray:
    """[a, b]: how much of the way round a's strokes b's strokes go, from 0 to 1."""
    rng = np.random.default_rng(0)  # a regular choice could fall in step with the rows
    places = [pixels[rng.integers(len(pixels), size=_POINTS)] @ [1, 1j] for pixels in strokes]
    table = np.zeros((len(places), len(places)))
    for a, b in np.argwhere(1 - np.eye(len(places))):
        table[a, b] = 1 - widest_gap(places[b] - places[a][:, np.newaxis]).mean()
    return table


def _corners(box: Window) -> np.ndarray:
    (top, left), (bottom, right) = box.low, box.high - 1
    return np.array([[top, left], [top, right], [bottom, right], [bottom, left]])
