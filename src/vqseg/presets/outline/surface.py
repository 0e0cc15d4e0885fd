"""Find one object's surface in a volume, by passes of the 3-D network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqseg.core import progress
from vqseg.core.model import Model, read_model
from vqseg.core.threads import parallel_map
from vqseg.imaging.morphology import components
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of
from vqseg.presets.outline.readings import measure_overlap
from vqseg.presets.outline.segmenter import object_logits
from vqseg.presets.outline.solid_inputs import (
    FINE_SOLID_CELLS,
    SOLID_CELLS,
    SolidPrompt,
    fine_window,
    solid_inputs,
)
from vqseg.presets.outline.tracks import Track, choose_track, signs_of_solid_error
from vqseg.presets.outline.uncertainty import ErrorModel
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window

SHIPPED = Path(__file__).with_name("solid.vqseg")

_MOST_PASSES = 6
_LONE_VIEWS = 3  # in each pass, if there are no other hints to compare with
_SETTLED = 0.95  # the Dice of two passes, from which no more follow
_FINE_WEIGHT = 0.7
_EXCESS = 0.4  # logits, by which the network overshoots a blurred border
_SPECK = 0.1  # of the largest part's volume


class _View(NamedTuple):
    """A way to show a window: the order of its axes, and those that are then reversed."""

    axes: tuple[int, ...]
    flips: tuple[int, ...]

    def turn(self, values: np.ndarray) -> np.ndarray:
        return np.flip(values.transpose(self.axes), self.flips)

    def turn_back(self, values: np.ndarray) -> np.ndarray:
        return np.flip(values, self.flips).transpose(np.argsort(self.axes))


_VIEWS = (
    _View((0, 1, 2), ()),
    _View((2, 1, 0), (0, 1, 2)),
    _View((1, 2, 0), (0, 1)),
    _View((0, 2, 1), (0,)),
    _View((2, 0, 1), (1, 2)),
    _View((1, 0, 2), (2,)),
)


@dataclass(frozen=True, eq=False)
class SolidNetwork:
    """The 3-D network on a volume of one or two ``channels``."""

    encoder: Encoder
    channels: np.ndarray
    spacing: np.ndarray
    error_model: ErrorModel | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels.shape[1:]

    def outline(self, prompts: Sequence[SolidPrompt]) -> LogitMap:
        """Outline the object of ``prompts``, which differ only in their hints.

        Of their surfaces, the likeliest is drawn finely.
        """
        progress.announce("Finding the surface")
        count = _LONE_VIEWS if len(prompts) == 1 else 1
        tracks = parallel_map(partial(self._converge, count=count), prompts)
        best = choose_track(tracks)
        best = best._replace(found=self._sharpen(best.found, best.prompt))
        return self.judge(best.found, signs_of_solid_error(best, tracks, self.shape))

    def judge(self, found: LogitMap, signs: np.ndarray) -> LogitMap:
        """Give a solid its predicted error."""
        model = self.error_model
        return replace(found, error=float(model.predict(signs))) if model else found

    def _converge(self, prompt: SolidPrompt, count: int) -> Track:
        """Run passes, each in a window that fits the last, until two agree. Take their mean.

        Each pass takes the next ``count`` views.
        """
        window, views = prompt.first_window(self.shape, self.spacing), cycle(_VIEWS)
        passes = [self._run(window, prompt, None, islice(views, count))]
        for _ in range(1, _MOST_PASSES):
            window = prompt.next_window(passes[-1], self.shape, self.spacing)
            passes.append(self._run(window, prompt, passes[-1], islice(views, count)))
            if measure_overlap(passes[-2:-1], passes[-1:]) >= _SETTLED:
                break
        *_, last, latest = passes
        mean = (latest.logits + last.on(window, latest.logits.shape)) / 2
        return Track(LogitMap(window, mean), prompt, passes)

    def _sharpen(self, found: LogitMap, prompt: SolidPrompt) -> LogitMap:
        """Draw a surface again on finer cells."""
        window = fine_window(found, self.shape, self.spacing)
        fine = self._run(window, prompt, found, _VIEWS[:1], FINE_SOLID_CELLS).logits
        logits = _FINE_WEIGHT * fine + (1 - _FINE_WEIGHT) * found.on(window, fine.shape) - _EXCESS
        return _select_parts(prompt.enforce(logits, window), window, prompt)

    def _run(
        self,
        window: Window,
        prompt: SolidPrompt,
        last: LogitMap | None,
        views: Iterable[_View],
        cells: int = SOLID_CELLS,
    ) -> LogitMap:
        """Run one pass, whose logits are the mean of its ``views``."""
        inputs = solid_inputs(self.channels, window, prompt, last, cells)

        def predict(view: _View) -> np.ndarray:
            turned = {name: view.turn(values) for name, values in inputs.items()}
            return view.turn_back(object_logits(self.encoder.probabilities(turned)))

        return _select_parts(np.mean(parallel_map(predict, list(views)), axis=0), window, prompt)


NetworkFactory = Callable[[np.ndarray, np.ndarray], SolidNetwork]  # of channels and spacing


def shipped_network(channels: np.ndarray, spacing: np.ndarray) -> SolidNetwork:
    model = _shipped_model()
    return SolidNetwork(encoder_of(model), channels, spacing, ErrorModel.of(model))


@cache
def _shipped_model() -> Model:
    return read_model(SHIPPED)[0]


def _select_parts(logits: np.ndarray, window: Window, prompt: SolidPrompt) -> LogitMap:
    """Keep what lies in the box, but for specks with no stroke. The likeliest cells always stay."""
    cells = len(logits)
    if prompt.box is not None:
        logits = np.minimum(logits, MAX_LOGIT * (2 * window.cover(prompt.box, cells) - 1))
    inside = window.mark(prompt.inside, cells)
    logits = np.where(inside, np.maximum(logits, 1), logits + max(1 - logits.max(), 0))
    parts = components(logits > 0)[0]
    sizes = np.bincount(parts.ravel())
    is_kept = sizes > _SPECK * sizes[1:].max(initial=0)
    is_kept[np.append(parts[inside], 0)] = True
    return LogitMap(window, np.where(is_kept[parts], logits, -1).astype(np.float32))
