"""Collect the errors of the 3-D network's solids, which a perceptron then learns to predict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from recipes.outline.strokes import BACKGROUND, OBJECT
from recipes.solid.examples import Episode
from vqseg.analysis.metrics import dice
from vqseg.networks.inference import Encoder
from vqseg.presets.outline.marks import Enclosure, Marks
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import segmenter_factory, shipped_model
from vqseg.presets.outline.surface import SolidNetwork
from vqseg.presets.outline.volume import PromptedVolume
from vqseg.presets.outline.window import LogitMap, Window


@dataclass(frozen=True, eq=False)
class RecordingNetwork(SolidNetwork):
    """Keeps the signs of every solid that it is asked to judge."""

    judged: list[np.ndarray] = field(default_factory=list)

    def judge(self, found: LogitMap, signs: np.ndarray) -> LogitMap:
        self.judged.append(signs)
        return found


def collect_errors(encoder: Encoder, episodes: Iterable[Episode]) -> tuple[np.ndarray, np.ndarray]:
    """Give the signs and the true error of each episode whose prompt gives one solid."""
    signs, errors = [], []
    for episode in episodes:
        judged, shape = [], episode.mask.shape
        volume = PromptedVolume(
            episode.channels,
            episode.spacing,
            _marks_of(episode),
            Roles(BACKGROUND, OBJECT),
            segmenter_factory(shipped_model()),
            partial(RecordingNetwork, encoder, judged=judged),
        )
        solids = volume.objects().get(OBJECT, [])
        if len(solids) == 1:
            signs += judged
            errors.append(1 - dice(solids[0].on(Window.whole(shape), shape) > 0, episode.mask))
    return np.array(signs), np.array(errors, np.float32)


def _marks_of(episode: Episode) -> Marks:
    prompt = episode.prompt
    strokes = {BACKGROUND: prompt.outside, OBJECT: prompt.inside}
    corners = [np.rint([prompt.box.low, prompt.box.high - 1]).astype(int)] if prompt.box else []
    boxes = tuple(Enclosure(own, is_box=True) for own in corners)
    return Marks({value: voxels for value, voxels in strokes.items() if len(voxels)}, boxes)
