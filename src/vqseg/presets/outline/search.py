"""Search one 2-D image for the objects that a prompt may mean, and rank them by predicted error."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from vqseg.core.threads import parallel_map
from vqseg.imaging.morphology import components, distance_to
from vqseg.presets.outline.inputs import ObjectPrompt, widest_gap
from vqseg.presets.outline.passes import PromptedNetwork, separate_objects
from vqseg.presets.outline.readings import Outline, Pass, is_distinct
from vqseg.presets.outline.uncertainty import signs_of_error
from vqseg.presets.outline.window import CELLS, LogitMap, Window, doubt

_ZOOMS = (3, 9)  # of the closer looks around a click
_SMALLEST_LOOK = 32  # pixels
_MUCH_SMALLER = 0.3  # of an object's area: what a closer look must find to be another object
_AROUND = 0.6  # of an object's radius
_CERTAIN = 0.06  # a predicted error below which an object's own border is not questioned
_DOUBTFUL, _CLEARLY_LIKELIER = 0.12, 0.03  # errors: of a first reading, and less for a wider one
_LONGEST_CLICK = 0.08  # of the image's longer side


class _Closer(NamedTuple):
    """One click's part of the strokes, passes in closer windows, and smaller objects they show."""

    is_own: np.ndarray
    looks: list[Pass]
    outlines: list[Outline]


class _Tracks(NamedTuple):
    """What the first pass leads to, and each click's closer looks."""

    outlines: list[Outline]
    closer: list[_Closer]


@dataclass(frozen=True, eq=False)
class Search:
    """The passes for one prompt. Each is run when it is first needed.

    A reading is a list of objects, since one prompt's strokes may mark several.
    """

    network: PromptedNetwork
    prompt: ObjectPrompt

    @cached_property
    def likeliest(self) -> list[LogitMap]:
        """The first reading, but with the objects that closer or wider looks show likelier."""
        small: list[LogitMap] = []
        rest = np.ones(len(self.prompt.inside), bool)
        for closer, rivals in zip(self._tracks.closer, self._smaller, strict=True):
            holder = _find_holder(self._unzoomed, self.prompt.inside[closer.is_own])
            if (best := min([holder, *rivals], key=lambda own: own.doubt)) is not holder:
                small.append(best)
                rest &= ~closer.is_own
        if small and rest.any():
            others = self._start(replace(self.prompt, inside=self.prompt.inside[rest]))
            return small + self.judge(self._follow(others))
        first = small or self._unzoomed
        if self._is_one_click and doubt(first) > _DOUBTFUL:
            wider = min(self._wider, key=doubt, default=first)
            return wider if doubt(wider) + _CLEARLY_LIKELIER < doubt(first) else first
        return first

    @cached_property
    def candidates(self) -> list[list[LogitMap]]:
        """What the first reading, the closer looks, and its core and its surroundings come to."""
        found = [self._unzoomed]
        if not self.network.has_readings:
            return found
        if len(self._smaller) == 1:
            found += [[own] for own in self._smaller[0]]
        return found + self._follow_seed(self._last.core, self._last) + self._wider

    def judge(self, outlines: list[Outline]) -> list[LogitMap]:
        """Give each outline its predicted error."""
        if (model := self.network.error_model) is None:
            return [outline.found for outline in outlines]
        return [
            replace(own.found, error=float(model.predict(self.describe(own)))) for own in outlines
        ]

    def describe(self, outline: Outline) -> np.ndarray:
        looks = [look for closer in self._tracks.closer for look in closer.looks]
        return signs_of_error(outline, self._first, looks, self.network.image.shape)

    @cached_property
    def _first(self) -> Pass:
        return self._start(self.prompt)

    @cached_property
    def _tracks(self) -> _Tracks:
        """Follow the first pass and, beside that, look closer at each click."""
        clicks = (
            _find_clicks(self.prompt, self.network.image.shape) if self.network.has_readings else ()
        )
        jobs: list[Callable[[], Any]] = [partial(self._follow, self._first)]
        jobs += [partial(self._look_closer, is_own) for is_own in clicks]
        outlines, *closer = parallel_map(operator.call, jobs)
        return _Tracks(outlines, closer)

    @cached_property
    def _unzoomed(self) -> list[LogitMap]:
        """What the first pass leads to, with no closer look."""
        return self.judge(self._tracks.outlines)

    @cached_property
    def _smaller(self) -> list[list[LogitMap]]:
        return [self.judge(closer.outlines) for closer in self._tracks.closer]

    @property
    def _last(self) -> Pass:
        """The last pass of the only object, or else the first pass, which holds them all."""
        outlines = self._tracks.outlines
        return outlines[0].passes[-1] if len(outlines) == 1 else self._first

    @property
    def _is_one_click(self) -> bool:
        return len(self._tracks.outlines) == len(self._tracks.closer) == 1

    @cached_property
    def _wider(self) -> list[list[LogitMap]]:
        """Larger readings. However clear a click's object is, it may be another's core."""
        jobs = [partial(self._follow_seed, self._first.hull, self._first)]
        if self._is_one_click:
            jobs.append(partial(self._look_around, self._last.found))
        return [own for more in parallel_map(operator.call, jobs) for own in more]

    def _follow_seed(self, seed: LogitMap, source: Pass) -> list[list[LogitMap]]:
        """Refine a rival of an uncertain first reading, unless the two are alike."""
        if doubt(self._unzoomed) < _CERTAIN or not is_distinct([seed], self._unzoomed):
            return []
        return self._refine_rival(seed, source)

    def _refine_rival(self, seed: LogitMap, source: Pass) -> list[list[LogitMap]]:
        prompt = replace(self.prompt, mask=seed)
        reading = self.judge(self.network.refine(seed, prompt, (source,), fewest=1, most=2))
        return [reading] if is_distinct(reading, self._unzoomed) else []

    def _start(self, prompt: ObjectPrompt) -> Pass:
        window = prompt.first_window(self.network.image.shape, self.network.spacing)
        return self.network.run(window, prompt)

    def _follow(self, first: Pass) -> list[Outline]:
        """Refine what a first pass found. A network with one reading needs two further passes."""
        fewest = 1 if self.network.has_readings else 2
        return self.network.refine(first.found, first.prompt, (first,), fewest)

    def _look_around(self, found: LogitMap) -> list[list[LogitMap]]:
        """Look for what encloses an object, as if a stroke went round just outside it."""
        shape, spacing = self.network.image.shape, self.network.spacing
        window = found.extent.with_margin(shape, spacing, 1.5)
        region = found.on(window, (CELLS, CELLS)) > 0
        gap = max(_AROUND * distance_to(~region).max(), 2)
        cells = np.argwhere(abs(distance_to(region) - gap) < 0.5) + 0.5
        pixels = (window.low + cells * window.size / CELLS).astype(int)
        inside = np.vstack([self.prompt.inside, pixels[Window.whole(shape).contains(pixels)]])
        around = self.network.run(window, replace(self.prompt, inside=inside))
        return self._refine_rival(around.found, around)

    def _look_closer(self, is_own: np.ndarray) -> _Closer:
        """Zoom in on a click, as the whole image is too coarse to show a small object."""
        image, spacing = self.network.image, self.network.spacing
        click = replace(self.prompt, inside=self.prompt.inside[is_own])
        area = _find_holder(separate_objects(self._first.found), click.inside).area
        closer, centre = _Closer(is_own, [], []), click.inside.mean(axis=0) + 0.5
        sides = np.sqrt(image.size * spacing.prod()) / np.array(_ZOOMS)
        for side in np.unique(sides.clip(_SMALLEST_LOOK * spacing.max()))[::-1]:
            size = side / spacing
            if area < 0.25 * size.prod():
                continue
            look = self.network.run(Window(centre - size / 2, centre + size / 2), click)
            closer.looks.append(look)
            if look.found.area < _MUCH_SMALLER * area and not look.is_cut_off:
                outlines = self.network.refine(look.found, click, (look,), fewest=1, most=2)
                outline = max(outlines, key=lambda own: own.found.area)
                if outline.found.area < _MUCH_SMALLER * area:
                    closer.outlines.append(outline)
                    area = outline.found.area
        return closer


@dataclass(frozen=True)
class Settled:
    """The only reading, from a method that searches no further."""

    likeliest: list[LogitMap]
    candidates: tuple[list[LogitMap], ...] = ()


def _find_holder(objects: list[LogitMap], pixels: np.ndarray) -> LogitMap:
    return max(objects, key=lambda found: found.at(pixels).max())


def _find_clicks(prompt: ObjectPrompt, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Group the object's pixels by click or short scribble, if nothing shows its size."""
    if prompt.is_bounded or not len(prompt.inside):
        return
    bounds = Window.around(prompt.inside)
    offsets = (prompt.outside - prompt.inside.mean(axis=0)) @ [1, 1j]
    if len(offsets) and widest_gap(offsets) < 0.6:
        return
    ink, pixels = np.zeros(bounds.size, bool), tuple((prompt.inside - bounds.low).T)
    ink[pixels] = True
    numbers, count = components(ink)
    strokes = numbers[pixels]
    for number in range(1, count + 1):
        if np.ptp(prompt.inside[strokes == number], axis=0).max() < _LONGEST_CLICK * max(shape):
            yield strokes == number
