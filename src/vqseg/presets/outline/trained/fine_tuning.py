"""Teach the shipped network a user's own classes, with no prompts.

Each answer is the next example's ``last`` input and sets its window. So the network learns from
its own mistakes, and no pass is computed only to make an example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from vqseg.networks.unet import Layout
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs, pixels_of
from vqseg.presets.outline.segmenter import object_logits
from vqseg.presets.outline.trained.augment import random_contrast, random_warp
from vqseg.presets.outline.trained.automatic import find_candidates, split_parts
from vqseg.presets.outline.window import CELLS, LogitMap, Window

_WAITING = 6  # batches of episodes under way, so that one's passes fall in different batches


class Episode(Protocol):
    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The inputs of its next pass, and the classes' shares."""

    def advance(self, probabilities: np.ndarray) -> bool:
        """Take the answer to that pass; whether there is another."""


class Passes:
    """Provides ``loop.Examples`` from a source of new episodes."""

    def __init__(
        self,
        start: Callable[[], Episode],
        inputs: Sequence[str],
        size: int,
        rng: np.random.Generator,
        mirror: bool,
    ) -> None:
        self._start, self._size, self._rng, self._mirror = start, size, rng, mirror
        self._inputs = inputs
        self._waiting: list[Episode] = []
        self._asked: list[tuple[Episode, int]] = []

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        self._waiting += [self._start() for _ in range(_WAITING * self._size - len(self._waiting))]
        inputs, shares, self._asked = [], [], []
        for _ in range(self._size):
            episode = self._waiting.pop(self._rng.integers(len(self._waiting)))
            direction = -1 if self._mirror and self._rng.random() < 0.5 else 1
            named, truth = episode.example()
            inputs.append([named[name][:, ::direction] for name in self._inputs])
            shares.append(truth[..., ::direction])
            self._asked.append((episode, direction))
        return np.array(inputs, np.float32), np.array(shares, np.float32)

    def answered(self, probabilities: np.ndarray) -> None:
        for (episode, direction), answer in zip(self._asked, probabilities, strict=True):
            if episode.advance(answer[..., ::direction]):
                self._waiting.append(episode)


Picture = tuple[np.ndarray, np.ndarray]  # bytes; and classes from 1 for the background, 0 unknown
Arrays = Mapping[str, np.ndarray]

_BATCH, _RATE = 12, 0.004
_CHECK_EVERY, _MOST_STEPS = 150, 1500
_COPIES = 300
_MOST_ELASTIC = 0.03  # of a picture, as in random_warp
_SQUARE = np.ones(2)


def fine_tune(
    start: tuple[Layout, Arrays],
    layout: Layout,
    pictures: Sequence[Picture],
    all_pictures: Sequence[Picture],
    mirror: bool,
    validate: Callable[[Arrays], float] | None,
    seed: int,
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """Train on ``pictures`` until ``validate`` stops rising; then on all, as the rate falls to 0.

    Returns the network's arrays, and changed copies of each picture in turn, over and over.
    """
    from vqseg.networks.training.fine_tuner import FineTuner  # which loads PyTorch

    rng = np.random.default_rng(seed)
    tuner = FineTuner(layout, _with_inputs(*start, layout.inputs), _MOST_STEPS, _RATE, seed)
    source, elastic = pictures, _elasticity(all_pictures)

    def start_episode() -> _Episode:
        picture = source[int(rng.integers(len(source)))]
        return _Episode(rng, *_augmented(rng, picture, elastic), layout.classes)

    examples = Passes(start_episode, layout.inputs, _BATCH, rng, mirror)
    tuner.train(examples, validate, _CHECK_EVERY)
    source = all_pictures
    arrays = tuner.finish(examples)
    copies = [_augmented(rng, source[n % len(source)], elastic)[0] for n in range(_COPIES)]
    return arrays, copies


class _Episode:
    """A pass over the whole picture, and then over a window on one object, true or found."""

    def __init__(
        self, rng: np.random.Generator, grey: np.ndarray, labels: np.ndarray, classes: int
    ) -> None:
        self.rng, self.grey, self.labels, self.classes = rng, grey, labels, classes
        self.window, self.passes = Window.whole(grey.shape), 0
        self.last: LogitMap | None = None
        if rng.random() < 0.15 and (labels > 1).any():  # as if from a box
            self.window = Window.around(pixels_of(labels > 1)).with_margin(grey.shape, _SQUARE)

    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        window = self.window = self.window.jitter(self.rng)
        shares = [window.view(self.labels == n + 1, CELLS) for n in range(self.classes)]
        inputs = encoder_inputs(self.grey, window, ObjectPrompt(), self.last)
        return inputs, np.array(shares) * window.cover(Window.whole(self.grey.shape), CELLS)

    def advance(self, probabilities: np.ndarray) -> bool:
        self.passes += 1
        is_first = self.passes == 1
        parts = (
            find_candidates(probabilities, 3)
            if is_first
            else split_parts(object_logits(probabilities), 1)
        )
        if not parts or self.rng.random() > (0.8 if is_first else 0.3):
            return False
        self.last = LogitMap(self.window, parts[min(self.rng.geometric(0.7), len(parts)) - 1])
        self.window = self.last.next_window(self.grey.shape, _SQUARE)
        return True


def _elasticity(pictures: Sequence[Picture]) -> float:
    """How much to bend the pictures: the less, the more their objects are drawn as ellipses."""
    misfits = []
    for _, labels in pictures:
        if len(pixels := pixels_of(labels > 1)) > 20:
            offsets = pixels - pixels.mean(axis=0)
            whitened = offsets @ np.linalg.pinv(np.cov(offsets.T))
            misfits.append(np.mean((whitened * offsets).sum(axis=1) > 4))
    return min(0.5 * float(np.mean(misfits or [0])), _MOST_ELASTIC)


def _augmented(rng: np.random.Generator, picture: Picture, elastic: float) -> Picture:
    grey, labels = picture
    cut = (rng.uniform(0, 0.12, (2, 2)) * grey.shape).astype(int)
    part = tuple(map(slice, cut[0], grey.shape - cut[1]))
    scale, angle = rng.uniform(0.7, 1), rng.normal(0, 0.15) * (rng.random() < 0.7)
    grey, labels = random_warp(
        rng, grey[part], labels[part], scale, angle, 0.2, elastic * rng.random()
    )
    return random_contrast(rng, grey, 0.8), labels


def _with_inputs(layout: Layout, arrays: Arrays, inputs: Sequence[str]) -> Arrays:
    """A network's arrays for other inputs. Those that it did not have start with no weight."""
    kernel = dict(zip(layout.inputs, arrays["kernel0"].swapaxes(0, 1), strict=True))
    unused = np.zeros_like(arrays["kernel0"][:, 0])
    return {**arrays, "kernel0": np.stack([kernel.get(name, unused) for name in inputs], axis=1)}
