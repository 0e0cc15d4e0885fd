"""Outline an object in a picture by passes of the prompted network, each in a closer window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from vqseg.core.model import Model
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of
from vqseg.presets.models import load_model
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.objects import prompted_objects
from vqseg.presets.outline.window import MAX_ODDS, Estimate, Window

SHIPPED = Path(__file__).with_name("prompted.vqseg")

_FEWEST_PASSES, _MOST_PASSES = 3, 5
_SETTLED = 0.12  # of a window's size, by which the next one's sides may differ
_TOUCHING = np.ones((3, 3), np.uint8)  # regions that meet when grown by this are one object


@dataclass(frozen=True, eq=False)
class Outliner:
    """The prompted network on one picture, whose pixels have the proportions ``spacing``."""

    encoder: Encoder
    grey: np.ndarray
    spacing: np.ndarray

    def predict(
        self,
        window: Window,
        prompts: ObjectPrompt,
        last: Estimate | None = None,
        mirror: bool = False,
    ) -> np.ndarray:
        """One pass: each class's probabilities on the window's cells, the background's first."""
        direction = -1 if mirror else 1
        inputs = encoder_inputs(self.grey, window, prompts, last)
        turned = {name: values[:, ::direction] for name, values in inputs.items()}
        return self.encoder.probabilities(turned)[..., ::direction]

    def one_pass(self, prompts: ObjectPrompt, mirror: bool = False) -> Estimate:
        """The object after one pass, which is enough where a guide or a box shows its size."""
        window = prompts.first_window(self.grey.shape, self.spacing)
        return prompted_objects(self.predict(window, prompts, None, mirror), window, prompts)

    def outline(self, prompts: ObjectPrompt) -> list[Estimate]:
        """The objects that the prompts mark, each in a window of its own."""
        return self._refined(self.one_pass(prompts), prompts, 2)

    def two_passes(self, prompts: ObjectPrompt) -> tuple[Estimate, float]:
        """The object after two passes, and the chance that its strokes lie in the background."""
        last = self.one_pass(prompts)
        window = last.next_window(self.grey.shape, self.spacing)
        _, own, decoy = probabilities = self.predict(window, prompts, last)
        marked = window.mark(prompts.inside, len(own))
        chance = decoy[marked].sum() / ((own + decoy)[marked].sum() + 1e-6)
        return prompted_objects(probabilities, window, prompts), float(chance)

    def _refined(self, last: Estimate, prompts: ObjectPrompt, number: int) -> list[Estimate]:
        """From pass ``number`` on. Passes are mirrored in turn, and the last two averaged."""
        if number <= _FEWEST_PASSES and len(parts := _separate(last, prompts)) > 1:
            return [found for part in parts for found in self._refined(*part, number)]
        window = last.next_window(self.grey.shape, self.spacing)
        probabilities = self.predict(window, prompts, last, mirror=number % 2 == 0)
        found = prompted_objects(probabilities, window, prompts)
        moves = np.array([last.window.low - window.low, last.window.high - window.high])
        is_settled = number >= _FEWEST_PASSES and abs(moves / window.size).max() < _SETTLED
        if is_settled or number == _MOST_PASSES:
            return [Estimate(window, (found.odds + last.on(window, found.odds.shape)) / 2)]
        return self._refined(found, prompts, number + 1)


Outliners = Callable[[np.ndarray, np.ndarray], Outliner]  # from a picture and its spacing


@cache
def shipped_model() -> Model:
    return load_model(SHIPPED)


def outliners(model: Model) -> Outliners:
    """What outlines from prompts under a model: its own network, or else the shipped one."""
    encoder = encoder_of(model if model.kind == "prompted" else shipped_model())
    if model.kind == "outline-v1":
        from vqseg.compat.outline import Cascade

        return partial(Cascade, encoder, model=model)
    return partial(Outliner, encoder)


def _separate(estimate: Estimate, prompts: ObjectPrompt) -> list[tuple[Estimate, ObjectPrompt]]:
    """Each object of an estimate on its own, with its share of the strokes."""
    odds, window = estimate.odds, estimate.window
    count, regions = cv2.connectedComponents(cv2.dilate((odds > 0).view(np.uint8), _TOUCHING))
    if count <= 2:
        return [(estimate, prompts)]
    parts = [Estimate(window, np.where(regions == n, odds, -MAX_ODDS)) for n in range(1, count)]
    shares = []
    for part in parts:  # the box or the ring stays with the object that has no stroke
        own = replace(prompts, inside=prompts.inside[part.at(prompts.inside) > 0])
        shares.append((part, ObjectPrompt(own.inside, own.outside) if len(own.inside) else own))
    return shares
