"""Run passes of the prompted network on a 2-D image, each in a window that fits the last."""

from dataclasses import dataclass, replace

import numpy as np

from vqseg.imaging.morphology import components, dilate
from vqseg.networks.inference import Encoder
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.readings import MEMBERSHIP, Outline, Pass, reading_logits, select_objects
from vqseg.presets.outline.uncertainty import ErrorModel
from vqseg.presets.outline.window import CELLS, FINE_CELLS, MAX_LOGIT, LogitMap, Window

_CONVERGED = 0.12  # of a window's size, by which the next one's sides may differ
_CLEAR_BORDER, _DOUBTFUL_OBJECT = 0.035, 0.3  # errors
_FINE_WEIGHT = 0.7


@dataclass(frozen=True, eq=False)
class PromptedNetwork:
    """The prompted network on one 2-D image, whose pixels have the proportions ``spacing``."""

    encoder: Encoder
    image: np.ndarray
    spacing: np.ndarray
    error_model: ErrorModel | None = None

    @property
    def has_readings(self) -> bool:
        """Whether the network gives three readings. Only such ones have learned to zoom in."""
        return self.encoder.layout.classes == MEMBERSHIP.shape[1]

    def predict(
        self,
        window: Window,
        prompt: ObjectPrompt,
        last: LogitMap | None = None,
        mirror: bool = False,
        cells: int = CELLS,
    ) -> np.ndarray:
        """Compute each class's posteriors on a window's cells, the background's first."""
        direction = -1 if mirror else 1
        inputs = encoder_inputs(self.image, window, prompt, last, cells)
        turned = {name: values[:, ::direction] for name, values in inputs.items()}
        return self.encoder.probabilities(turned)[..., ::direction]

    def run(
        self,
        window: Window,
        prompt: ObjectPrompt,
        last: LogitMap | None = None,
        mirror: bool = False,
    ) -> Pass:
        return Pass(window, prompt, reading_logits(self.predict(window, prompt, last, mirror)))

    def one_pass(self, prompt: ObjectPrompt, mirror: bool = False) -> LogitMap:
        """Outline in one pass, which is enough where a mask or a box shows the object's size."""
        window = prompt.first_window(self.image.shape, self.spacing)
        return self.run(window, prompt, None, mirror).found

    def refine(
        self,
        last: LogitMap,
        prompt: ObjectPrompt,
        passes: tuple[Pass, ...] = (),
        fewest: int = 2,
        most: int = 4,
    ) -> list[Outline]:
        """Go on from ``last``, which ``passes`` led to, by further passes until the window settles.

        Passes are mirrored in turn, and the last two are averaged.
        """
        if fewest > 0 and len(parts := separate_objects(last)) > 1:
            shares = prompt.share_among(parts)
            return [own for share in shares for own in self.refine(*share, passes, fewest, most)]
        window = prompt.next_window(last, self.image.shape, self.spacing)
        latest = self.run(window, prompt, last, mirror=most % 2 == 0)
        moves = np.array([last.window.low - window.low, last.window.high - window.high])
        if most == 1 or (fewest <= 1 and abs(moves / window.size).max() < _CONVERGED):
            logits = (latest.found.logits + last.on(window, latest.found.logits.shape)) / 2
            return [Outline(LogitMap(window, logits), prompt, (*passes, latest))]
        return self.refine(latest.found, prompt, (*passes, latest), fewest - 1, most - 1)

    def sharpen(self, found: LogitMap, prompt: ObjectPrompt) -> LogitMap:
        """Draw an object's border again on finer cells, if its window was coarser than the image.

        That pays only if the border is uncertain and the choice of object is not. The finer pass
        sees less of the surroundings, so the earlier logits still count a little.
        """
        window = found.window
        is_worthwhile = found.expected_error > _CLEAR_BORDER and found.doubt < _DOUBTFUL_OBJECT
        if not (self.has_readings and window.is_coarse and is_worthwhile):
            return found
        fine = reading_logits(self.predict(window, prompt, found, cells=FINE_CELLS))[0]
        logits = _FINE_WEIGHT * fine + (1 - _FINE_WEIGHT) * found.on(window, fine.shape)
        return replace(select_objects(logits, window, prompt), error=found.error)


def separate_objects(found: LogitMap) -> list[LogitMap]:
    regions, count = components(dilate(found.logits > 0, 1))
    if count <= 1:
        return [found]
    logits = (np.where(regions == n, found.logits, -MAX_LOGIT) for n in range(1, count + 1))
    return [LogitMap(found.window, own) for own in logits]
