"""Learn a lab's labelling convention from whole scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.model import Model
from vqseg.presets.brain import network
from vqseg.presets.brain.anatomy import anatomy_of
from vqseg.presets.brain.context import NOWHERE, context_of, has_places, with_guessed_structures
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.deference import choose_deference
from vqseg.presets.contract import Task
from vqseg.presets.declarations.brain import MOST_CLASSES, PLACES, feature_names
from vqseg.presets.supervised import Examples

_EXAMPLES = 40_000  # voxels from one scan
_PROTOTYPES = 144
_STEPS = 5000
_UNPLACED = 10  # one example in this many hides its place


@dataclass(frozen=True, eq=False)
class Sample:
    examples: Examples
    channel_names: tuple[str, ...]
    tissues: np.ndarray
    is_placed: bool


def sample(task: Task, truth: Stack) -> Sample:
    anatomy = anatomy_of(task)
    labels = anatomy.region.gather(task.training_labels(truth[0]))
    if not labels.any():
        raise InputError("Its labels are 0 throughout the mask. Check that they are this scan's.")
    rng = np.random.default_rng(task.seed)
    _, examples = network.draw(context_of(anatomy), labels, _EXAMPLES, rng)
    examples = replace(examples, weights=examples.weights / examples.weights.sum())
    return Sample(examples, anatomy.names, anatomy.tissues, has_places(anatomy.region))


def learn(samples: Sequence[Sample], seed: int) -> Model:
    model = _fit(samples, seed)
    if model.settings["lesions"] is None:
        return model
    guided = [part for part in samples if part.examples.features.shape[1] == len(model.features)]
    deference = choose_deference(
        [part.examples for part in guided], lambda kept: _fit([guided[i] for i in kept], seed)
    )
    return replace(model, settings={**model.settings, "deference": deference})


def _fit(samples: Sequence[Sample], seed: int) -> Model:
    first = samples[0]
    for place, part in enumerate(samples, 1):
        require_like(first.tissues, part.tissues, f"Scan {place}", "the first scan")
    parts, channels = [part.examples for part in samples], len(first.channel_names)
    plain = len(feature_names(first.channel_names))
    if is_guided := any(part.features.shape[1] > plain for part in parts):
        parts = [
            part if part.features.shape[1] > plain
            else replace(part, features=with_guessed_structures(part.features, channels))
            for part in parts
        ]  # fmt: skip
    examples = Examples.joined(parts)
    lesions = network.lesion_class(examples, channels)
    classes = examples.classes(MOST_CLASSES)[0].tolist()
    # Some examples hide their place and structure, so that a slab or a bare array is served too.
    is_placed = np.concatenate([np.full(len(s.examples.labels), s.is_placed) for s in samples])
    is_placed[::_UNPLACED] = False
    examples.features[~is_placed, -len(PLACES) :] = NOWHERE
    if is_guided:
        hidden = examples.features[::_UNPLACED]
        hidden[:] = with_guessed_structures(hidden, channels)
    fitted = network.fit(examples, classes, _PROTOTYPES, _STEPS, 512, seed)
    places = "known" if is_placed.any() else "none"
    return network.as_model(fitted, classes, first.channel_names, first.tissues, places, lesions)
