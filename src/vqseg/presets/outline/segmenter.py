"""Outline an object in a 2-D image by passes of the prompted network, each in a closer window."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from vqseg.core.model import Model
from vqseg.imaging.morphology import components, dilate, distance_to
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of
from vqseg.presets.models import load_model
from vqseg.presets.outline.appearance import Discriminant, blend_channels, fit_discriminant
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs, widest_gap
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

SHIPPED = Path(__file__).with_name("prompted.vqseg")

_FEWEST_PASSES, _MOST_PASSES = 3, 5
_CONVERGED = 0.12  # of a window's size, by which the next one's sides may differ
_FORCED = 0.5  # the logit of a cell that is overruled
_WIDTH, _SLOPE = 0.8, 4  # cells that a stroke decides around it, and logits a cell beyond

_ZOOMS = (3, 9)  # of the closer looks around a click
_SMALLEST_LOOK = 32  # pixels
_DISTINCT_CONTRAST, _DISTINCT_ERROR = 2.0, 0.2
_MOST_CHANNELS = 6  # that are tried one by one


@dataclass(frozen=True, eq=False)
class PromptedSegmenter:
    """The prompted network on one 2-D image, whose pixels have the proportions ``spacing``."""

    encoder: Encoder
    image: np.ndarray
    spacing: np.ndarray

    def predict(
        self,
        window: Window,
        prompt: ObjectPrompt,
        last: LogitMap | None = None,
        mirror: bool = False,
    ) -> np.ndarray:
        """Compute each class's posteriors on a window's cells, the background's first."""
        direction = -1 if mirror else 1
        inputs = encoder_inputs(self.image, window, prompt, last)
        turned = {name: values[:, ::direction] for name, values in inputs.items()}
        return self.encoder.probabilities(turned)[..., ::direction]

    def one_pass(self, prompt: ObjectPrompt, mirror: bool = False) -> LogitMap:
        """Outline in one pass, which is enough where a mask or a box shows the object's size."""
        window = prompt.first_window(self.image.shape, self.spacing)
        return select_objects(self.predict(window, prompt, None, mirror), window, prompt)

    def outline(self, prompt: ObjectPrompt) -> list[LogitMap]:
        """Outline the objects that a prompt marks, each in a window of its own.

        A click says nothing of size, and the whole image is too coarse to show a small object. So
        each click also gets a closer look.
        """
        found, small = self.refine(self.one_pass(prompt), prompt), []
        rest = np.ones(len(prompt.inside), bool)
        for is_own in _find_clicks(prompt, self.image.shape):
            click = replace(prompt, inside=prompt.inside[is_own])
            holder = max(found, key=lambda logit_map: logit_map.at(click.inside).max())
            if (closer := self._look_closer(click, holder)) is not holder:
                small.append(closer)
                rest &= ~is_own
        if small and rest.any():
            prompt = replace(prompt, inside=prompt.inside[rest])
            return small + self.refine(self.one_pass(prompt), prompt)
        return small or found

    def refine(self, last: LogitMap, prompt: ObjectPrompt, number: int = 2) -> list[LogitMap]:
        """Go on from pass ``number``. Passes are mirrored in turn, and the last two averaged."""
        if number <= _FEWEST_PASSES and len(parts := _separate_objects(last, prompt)) > 1:
            return [found for part in parts for found in self.refine(*part, number)]
        window = last.next_window(self.image.shape, self.spacing)
        posteriors = self.predict(window, prompt, last, mirror=number % 2 == 0)
        found = select_objects(posteriors, window, prompt)
        moves = np.array([last.window.low - window.low, last.window.high - window.high])
        has_converged = number >= _FEWEST_PASSES and abs(moves / window.size).max() < _CONVERGED
        if has_converged or number == _MOST_PASSES:
            return [LogitMap(window, (found.logits + last.on(window, found.logits.shape)) / 2)]
        return self.refine(found, prompt, number + 1)

    def score_as_background(self, prompt: ObjectPrompt) -> float:
        """Score how poor an object the strokes make, in two passes.

        That is the network's posterior that they lie in the background, plus the expected error.
        """
        last = self.one_pass(prompt)
        window = last.next_window(self.image.shape, self.spacing)
        _, own, negative = posteriors = self.predict(window, prompt, last)
        marked = window.mark(prompt.inside, len(own))
        chance = negative[marked].sum() / ((own + negative)[marked].sum() + 1e-6)
        return float(chance) + select_objects(posteriors, window, prompt).doubt

    def _look_closer(self, click: ObjectPrompt, found: LogitMap) -> LogitMap:
        """Return a distinct object that a closer window shows at a click, or else ``found``."""
        read = partial(_Reading, self.image[np.newaxis], self.spacing)
        best, centre = read(found), click.inside.mean(axis=0) + 0.5
        for zoom in _ZOOMS:
            size = np.sqrt(self.image.size * self.spacing.prod()) / zoom / self.spacing
            if size.min() < _SMALLEST_LOOK or best.found.area < 0.25 * size.prod():
                continue
            window = Window(centre - size / 2, centre + size / 2)
            first = read(select_objects(self.predict(window, click), window, click))
            if first.is_within(best) and first.discriminant.contrast > 0.75 * _DISTINCT_CONTRAST:
                closer = read(max(self.refine(first.found, click), key=lambda own: own.area))
                best = closer if closer.replaces(best) else best
        return best.found


@dataclass(frozen=True, eq=False)
class _Version1Segmenter(PromptedSegmenter):
    """An "outline-v1" model knows only strokes. Other prompts go to the shipped network."""

    model: Model

    def outline(self, prompt: ObjectPrompt) -> list[LogitMap]:
        if prompt.box or prompt.mask or not (len(prompt.inside) and self.model.settings["stages"]):
            return super().outline(prompt)
        from vqseg.compat.outline import outline_v1  # which loads SciPy

        strokes = prompt.inside, prompt.outside
        low, high, logits = outline_v1(self.model, self.image, self.spacing, *strokes)
        return [LogitMap(Window(low, high), logits)]


@dataclass(frozen=True, eq=False)
class _Reading:
    """One object that a prompt may mean, and the evidence for it."""

    channels: np.ndarray
    spacing: np.ndarray
    found: LogitMap

    @cached_property
    def discriminant(self) -> Discriminant:
        return fit_discriminant(self.channels, self.spacing, self.found)

    @property
    def is_distinct(self) -> bool:
        is_certain = self.found.doubt < _DISTINCT_ERROR
        return is_certain and self.discriminant.contrast > _DISTINCT_CONTRAST

    @property
    def is_body(self) -> bool:
        """Whether it fills the image, or is large and stands out as a head does from the air."""
        share = self.found.area / self.channels[0].size
        return share > 0.5 or (share > 0.15 and self.is_distinct)

    def is_within(self, other: "_Reading") -> bool:
        """Tell whether the other is so much larger that it may be this object's surroundings."""
        ratio = self.found.area / max(other.found.area, 1)
        return ratio < 0.05 or (ratio < 0.3 and other.is_body)

    def replaces(self, other: "_Reading") -> bool:
        """Tell whether the prompt means this rather than a larger object, which may be an organ."""
        is_as_certain = self.found.doubt < 3 * other.found.doubt
        return self.is_within(other) and self.is_distinct and (is_as_certain or other.is_body)


SegmenterFactory = Callable[[np.ndarray, np.ndarray], PromptedSegmenter]  # of an image and spacing


@cache
def shipped_model(preset: str = "outline") -> Model:
    """Load the shipped network, as a model of one of the presets that use it."""
    return replace(load_model(SHIPPED), preset=preset)


def segmenter_factory(model: Model) -> SegmenterFactory:
    """Choose what outlines from prompts under a model: its own network, or the shipped one."""
    encoder = encoder_of(model if model.kind == "prompted" else shipped_model())
    if model.kind == "outline-v1":
        return partial(_Version1Segmenter, encoder, model=model)
    return partial(PromptedSegmenter, encoder)


def outline_channels(
    make: SegmenterFactory, channels: np.ndarray, spacing: np.ndarray, prompt: ObjectPrompt
) -> tuple[list[LogitMap], np.ndarray]:
    """Outline in a 2-D image of any channels. Also return the weights that blended them.

    The network sees one channel. It tries each, and then refines the most distinct object on the
    blend that sets that object apart best. Of two objects as good, the earlier channel's counts.
    """
    if len(channels) == 1:
        return make(channels[0], spacing).outline(prompt), np.ones(1)
    trials = [make(channel, spacing).outline(prompt) for channel in _candidate_channels(channels)]
    readings = [_Reading(channels, spacing, max(own, key=lambda o: o.area)) for own in trials]
    best = readings[0]
    for reading in readings[1:]:
        if best.is_distinct:
            is_better = reading.replaces(best)
        else:
            is_better = reading.is_distinct or reading.found.doubt < 0.7 * best.found.doubt
        best = reading if is_better else best
    segmenter = make(blend_channels(channels, best.discriminant.weights), spacing)
    found = trials[readings.index(best)]
    shares = [_share_of(prompt, own) if len(found) > 1 else prompt for own in found]
    refined = [new for pair in zip(found, shares, strict=True) for new in segmenter.refine(*pair)]
    return refined, best.discriminant.weights


def select_objects(posteriors: np.ndarray, window: Window, prompt: ObjectPrompt) -> LogitMap:
    """Keep the objects that were asked for, of posteriors whose first class is the background.

    Those are the regions that hold object strokes and, if there is another prompt, the largest.
    Strokes decide their own cells, and holes are filled unless they hold a stroke.
    """
    logits = object_logits(posteriors)
    inside, outside = (window.mark(own, len(logits)) for own in (prompt.inside, prompt.outside))
    if outside.any():
        logits = np.minimum(logits, _SLOPE * (distance_to(outside) - _WIDTH))
    if prompt.ring is not None:
        outside = prompt.marks(window, len(logits))[1]
        logits = np.where(outside, np.minimum(logits, -_FORCED), logits)
    if inside.any():
        logits = np.maximum(logits, _SLOPE * (_WIDTH - distance_to(inside)))
    gaps, count = components(logits <= 0, diagonal=False)
    open_gaps = np.concatenate([[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])
    is_hole = np.bincount(open_gaps, minlength=count + 1) == 0
    logits[is_hole[gaps]] = _FORCED
    regions, count = components(logits > 0)
    is_dropped = np.arange(count + 1) > 0
    is_dropped[regions[inside]] = False
    if count and (prompt.is_bounded or not inside.any()):
        is_dropped[1 + np.bincount(regions.ravel())[1:].argmax()] = False
    logits[is_dropped[regions]] = -_FORCED
    return LogitMap(window, logits)


def object_logits(posteriors: np.ndarray) -> np.ndarray:
    """Compute the logits of all other classes together against the first."""
    logits = np.log((posteriors[1:].sum(axis=0) + 1e-7) / (posteriors[0] + 1e-7))
    return logits.clip(-MAX_LOGIT, MAX_LOGIT)


def _separate_objects(found: LogitMap, prompt: ObjectPrompt) -> list[tuple[LogitMap, ObjectPrompt]]:
    """Give each object of a map on its own, with its share of the prompt."""
    regions, count = components(dilate(found.logits > 0, 1))
    if count <= 1:
        return [(found, prompt)]
    logits = (np.where(regions == n, found.logits, -MAX_LOGIT) for n in range(1, count + 1))
    parts = [LogitMap(found.window, own) for own in logits]
    return [(part, _share_of(prompt, part)) for part in parts]


def _share_of(prompt: ObjectPrompt, found: LogitMap) -> ObjectPrompt:
    """Keep one object's strokes. The box or the ring stays with an object that has none."""
    inside = prompt.inside[found.at(prompt.inside) > 0]
    return ObjectPrompt(inside, prompt.outside) if len(inside) else replace(prompt, inside=inside)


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
        if np.ptp(prompt.inside[strokes == number], axis=0).max() < 0.08 * max(shape):
            yield strokes == number


def _candidate_channels(channels: np.ndarray) -> list[np.ndarray]:
    """List the channels that are not constant, or the principal components of many."""
    if len(channels) <= _MOST_CHANNELS:
        return [channel for channel in channels if channel.min() < channel.max()] or [channels[0]]
    axes = np.linalg.eigh(np.cov(channels.reshape(len(channels), -1)))[1].T[::-1]
    return [blend_channels(channels, axis) for axis in axes[:_MOST_CHANNELS]]


def outline_all(
    segmenter: PromptedSegmenter, prompts: Mapping[int, list[ObjectPrompt]]
) -> dict[int, list[LogitMap]]:
    """Outline each class's prompts in one 2-D image."""
    return {
        value: [found for prompt in own for found in segmenter.outline(prompt)]
        for value, own in prompts.items()
    }
