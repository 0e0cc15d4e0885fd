"""Outline an object in a picture by passes of the prompted network, each in a closer window."""

from dataclasses import dataclass, replace

import numpy as np

from vqseg.features.encoder import Encoder
from vqseg.prepare.prompts import Prompts, encoder_inputs
from vqseg.prepare.window import Estimate, Window
from vqseg.spatial.objects import prompted_objects

_FEWEST_PASSES, _MOST_PASSES = 3, 8
_SETTLED = 0.12  # of a window's size, by which the next one's sides may differ


@dataclass(frozen=True, eq=False)
class Outliner:
    """The prompted network on one picture, whose pixels have the proportions ``spacing``."""

    encoder: Encoder
    grey: np.ndarray
    spacing: np.ndarray

    def look(
        self, window: Window, prompts: Prompts, last: Estimate | None = None, mirror: bool = False
    ) -> np.ndarray:
        """One pass: the probabilities of background, object and decoy on the window's cells."""
        direction = -1 if mirror else 1
        inputs = encoder_inputs(self.grey, window, prompts, last)
        turned = {name: values[:, ::direction] for name, values in inputs.items()}
        return self.encoder.probabilities(turned)[..., ::direction]

    def outline(self, prompts: Prompts) -> list[Estimate]:
        """The objects that the prompts mark, each in a window of its own."""
        return self._passes(prompts.first_window(self.grey.shape, self.spacing), prompts, None, 1)

    def _passes(
        self, window: Window, prompts: Prompts, last: Estimate | None, number: int
    ) -> list[Estimate]:
        probabilities = self.look(window, prompts, last, mirror=number % 2 == 0)
        found, regions = prompted_objects(probabilities, window, prompts)
        following = found.next_window(self.grey.shape, self.spacing)
        moves = np.array([following.low - window.low, following.high - window.high]) / window.size
        if number == _MOST_PASSES or (number >= _FEWEST_PASSES and abs(moves).max() < _SETTLED):
            if last is not None:
                found = Estimate(window, (found.odds + last.on(window, found.odds.shape)) / 2)
            return [found]
        return self._passes(following, prompts, found, number + 1)
