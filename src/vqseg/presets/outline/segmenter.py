"""Outline what prompts mark in a 2-D image, with a model's network or the shipped one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from vqseg.core.model import Model
from vqseg.networks.models import encoder_of
from vqseg.presets.models import load_model
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.passes import PromptedNetwork
from vqseg.presets.outline.readings import MISPLACED, Pass, reading_logits
from vqseg.presets.outline.search import Search, Settled
from vqseg.presets.outline.uncertainty import ErrorModel
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

SHIPPED = Path(__file__).with_name("prompted.vqseg")


class PromptedSegmenter(PromptedNetwork):
    """Outlines what prompts mark in one 2-D image."""

    def search(self, prompt: ObjectPrompt) -> Search | Settled:
        return Search(self, prompt)

    def score_as_background(self, prompt: ObjectPrompt) -> float:
        """Score how poor an object the strokes make, in two passes.

        That is the network's posterior that they lie in the background, plus the expected error.
        """
        last = self.one_pass(prompt)
        window = last.next_window(self.image.shape, self.spacing)
        posteriors = self.predict(window, prompt, last)
        marked = posteriors[:, window.mark(prompt.inside, posteriors.shape[-1])].sum(axis=1)
        chance = marked[MISPLACED] / (marked[1:].sum() + 1e-6)
        return float(chance) + Pass(window, prompt, reading_logits(posteriors)).found.doubt


@dataclass(frozen=True, eq=False)
class _Version1Segmenter(PromptedSegmenter):
    """An "outline-v1" model knows only strokes. Other prompts go to the shipped network."""

    model: Model = field(kw_only=True)

    @property
    def has_readings(self) -> bool:
        """Its outlines are not drawn again, and have no alternatives."""
        return False

    def search(self, prompt: ObjectPrompt) -> Search | Settled:
        if prompt.box or prompt.mask or not (len(prompt.inside) and self.model.settings["stages"]):
            return super().search(prompt)
        from vqseg.compat.outline import outline_v1  # which loads SciPy

        strokes = prompt.inside, prompt.outside
        low, high, logits = outline_v1(self.model, self.image, self.spacing, *strokes)
        return Settled([LogitMap(Window(low, high), logits)])


SegmenterFactory = Callable[[np.ndarray, np.ndarray], PromptedSegmenter]  # of an image and spacing


@cache
def shipped_model(preset: str = "outline") -> Model:
    """Load the shipped network, as a model of one of the presets that use it."""
    return replace(load_model(SHIPPED), preset=preset)


def segmenter_factory(model: Model) -> SegmenterFactory:
    """Choose what outlines from prompts under a model: its own network, or the shipped one."""
    prompted = model if model.kind == "prompted" else shipped_model()
    if model.kind == "outline-v1":
        return partial(_Version1Segmenter, encoder_of(prompted), model=model)
    return partial(PromptedSegmenter, encoder_of(prompted), error_model=ErrorModel.of(prompted))


def object_logits(posteriors: np.ndarray) -> np.ndarray:
    """Compute the logits of all other classes together against the first."""
    logits = np.log((posteriors[1:].sum(axis=0) + 1e-7) / (posteriors[0] + 1e-7))
    return logits.clip(-MAX_LOGIT, MAX_LOGIT)
