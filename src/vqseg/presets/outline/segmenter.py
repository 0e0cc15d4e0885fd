"""Outline an object in a picture by passes of the prompted network, each in a closer window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from vqseg.core.model import Model
from vqseg.imaging.morphology import distance_to
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of
from vqseg.presets.models import load_model
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

SHIPPED = Path(__file__).with_name("prompted.vqseg")

_FEWEST_PASSES, _MOST_PASSES = 3, 5
_SETTLED = 0.12  # of a window's size, by which the next one's sides may differ
_FORCED = 0.5  # logits, of a cell that is overruled
_WIDTH, _SLOPE = 0.8, 4  # cells that a stroke settles around it, and logits a cell beyond
_TOUCHING = np.ones((3, 3), np.uint8)  # regions that meet when grown by this are one object


@dataclass(frozen=True, eq=False)
class PromptedSegmenter:
    """The prompted network on one picture, whose pixels have the proportions ``spacing``."""

    encoder: Encoder
    image: np.ndarray
    spacing: np.ndarray

    def predict(
        self,
        window: Window,
        prompts: ObjectPrompt,
        last: LogitMap | None = None,
        mirror: bool = False,
    ) -> np.ndarray:
        """One pass: each class's probabilities on the window's cells, the background's first."""
        direction = -1 if mirror else 1
        inputs = encoder_inputs(self.image, window, prompts, last)
        turned = {name: values[:, ::direction] for name, values in inputs.items()}
        return self.encoder.probabilities(turned)[..., ::direction]

    def one_pass(self, prompts: ObjectPrompt, mirror: bool = False) -> LogitMap:
        """The object after one pass, which is enough where a guide or a box shows its size."""
        window = prompts.first_window(self.image.shape, self.spacing)
        return select_objects(self.predict(window, prompts, None, mirror), window, prompts)

    def outline(self, prompts: ObjectPrompt) -> list[LogitMap]:
        """The objects that the prompts mark, each in a window of its own."""
        return self._refined(self.one_pass(prompts), prompts, 2)

    def two_passes(self, prompts: ObjectPrompt) -> tuple[LogitMap, float]:
        """The object after two passes, and the chance that its strokes lie in the background."""
        last = self.one_pass(prompts)
        window = last.next_window(self.image.shape, self.spacing)
        _, own, decoy = probabilities = self.predict(window, prompts, last)
        marked = window.mark(prompts.inside, len(own))
        chance = decoy[marked].sum() / ((own + decoy)[marked].sum() + 1e-6)
        return select_objects(probabilities, window, prompts), float(chance)

    def _refined(self, last: LogitMap, prompts: ObjectPrompt, number: int) -> list[LogitMap]:
        """From pass ``number`` on. Passes are mirrored in turn, and the last two averaged."""
        if number <= _FEWEST_PASSES and len(parts := _separate(last, prompts)) > 1:
            return [found for part in parts for found in self._refined(*part, number)]
        window = last.next_window(self.image.shape, self.spacing)
        probabilities = self.predict(window, prompts, last, mirror=number % 2 == 0)
        found = select_objects(probabilities, window, prompts)
        moves = np.array([last.window.low - window.low, last.window.high - window.high])
        is_settled = number >= _FEWEST_PASSES and abs(moves / window.size).max() < _SETTLED
        if is_settled or number == _MOST_PASSES:
            return [LogitMap(window, (found.logits + last.on(window, found.logits.shape)) / 2)]
        return self._refined(found, prompts, number + 1)


@dataclass(frozen=True, eq=False)
class _Version1Segmenter(PromptedSegmenter):
    """An "outline-v1" model knows only strokes. Other prompts go to the shipped network."""

    model: Model

    def outline(self, prompts: ObjectPrompt) -> list[LogitMap]:
        if (
            prompts.box
            or prompts.mask
            or not (len(prompts.inside) and self.model.settings["stages"])
        ):
            return super().outline(prompts)
        from vqseg.compat.outline import outline_v1  # which loads SciPy

        strokes = prompts.inside, prompts.outside
        low, high, logits = outline_v1(self.model, self.image, self.spacing, *strokes)
        return [LogitMap(Window(low, high), logits)]


SegmenterFactory = Callable[
    [np.ndarray, np.ndarray], PromptedSegmenter
]  # from a picture and its spacing


@cache
def shipped_model(preset: str = "outline") -> Model:
    """Load the shipped network, as a model of one of the presets that use it."""
    return replace(load_model(SHIPPED), preset=preset)


def segmenter_factory(model: Model) -> SegmenterFactory:
    """What outlines from prompts under a model: its own network, or else the shipped one."""
    encoder = encoder_of(model if model.kind == "prompted" else shipped_model())
    if model.kind == "outline-v1":
        return partial(_Version1Segmenter, encoder, model=model)
    return partial(PromptedSegmenter, encoder)


def select_objects(probabilities: np.ndarray, window: Window, prompts: ObjectPrompt) -> LogitMap:
    """The objects that were asked for, in a network's answer whose first class is the background.

    Those are the regions that hold object strokes and, if there is another prompt, the largest.
    Strokes settle their own cells, and holes are filled unless they hold a stroke.
    """
    logits = object_logits(probabilities)
    inside, outside = (window.mark(each, len(logits)) for each in (prompts.inside, prompts.outside))
    if outside.any():
        logits = np.minimum(logits, _SLOPE * (distance_to(outside) - _WIDTH))
    if prompts.ring is not None:
        outside = prompts.marks(window, len(logits))[1]
        logits = np.where(outside, np.minimum(logits, -_FORCED), logits)
    if inside.any():
        logits = np.maximum(logits, _SLOPE * (_WIDTH - distance_to(inside)))
    count, gaps = cv2.connectedComponents((logits <= 0).view(np.uint8), connectivity=4)
    is_hole = np.ones(count, bool)
    is_hole[np.concatenate([[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = (
        False
    )
    logits[is_hole[gaps]] = _FORCED
    count, regions = cv2.connectedComponents((logits > 0).view(np.uint8))
    is_dropped = np.arange(count) > 0
    is_dropped[regions[inside]] = False
    has_more = prompts.box or prompts.mask or prompts.ring is not None
    if count > 1 and (has_more or not inside.any()):
        is_dropped[1 + np.bincount(regions.ravel())[1:].argmax()] = False
    logits[is_dropped[regions]] = -_FORCED
    return LogitMap(window, logits)


def object_logits(probabilities: np.ndarray) -> np.ndarray:
    """Of all other classes against the first."""
    logits = np.log((probabilities[1:].sum(axis=0) + 1e-7) / (probabilities[0] + 1e-7))
    return logits.clip(-MAX_LOGIT, MAX_LOGIT)


def _separate(estimate: LogitMap, prompts: ObjectPrompt) -> list[tuple[LogitMap, ObjectPrompt]]:
    """Each object of an estimate on its own, with its share of the strokes."""
    logits, window = estimate.logits, estimate.window
    count, regions = cv2.connectedComponents(cv2.dilate((logits > 0).view(np.uint8), _TOUCHING))
    if count <= 2:
        return [(estimate, prompts)]
    parts = [LogitMap(window, np.where(regions == n, logits, -MAX_LOGIT)) for n in range(1, count)]
    shares = []
    for part in parts:  # the box or the ring stays with the object that has no stroke
        own = replace(prompts, inside=prompts.inside[part.at(prompts.inside) > 0])
        shares.append((part, ObjectPrompt(own.inside, own.outside) if len(own.inside) else own))
    return shares
