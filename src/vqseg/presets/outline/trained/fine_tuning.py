"""Teach the shipped network a user's own classes, with no prompts.

Each answer is the next example's ``last`` input and sets its window. So the network learns from
its own mistakes, and no pass is computed only to make an example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from vqseg.networks.unet import Layout
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.segmenter import object_logits
from vqseg.presets.outline.trained.augment import random_contrast, random_warp
from vqseg.presets.outline.trained.automatic import find_candidates, split_parts
from vqseg.presets.outline.trained.samples import SQUARE, Pair
from vqseg.presets.outline.window import CELLS, LogitMap, Window, pixels_of

Arrays = Mapping[str, np.ndarray]

_BATCH, _RATE = 12, 0.004
_STEPS = {10: 1500, 40: 2500}  # by the number of images, and in proportion between these
_COPIES = 300
_MOST_ELASTIC = 0.03  # of an image, as in random_warp
_WAITING = 6  # batches of episodes under way, so that one's passes fall in different batches


class Episode(Protocol):
    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The inputs of its next pass, and the classes' shares."""

    def advance(self, probabilities: np.ndarray) -> bool:
        """Take the answer to that pass; whether there is another."""


class Passes:
    """Provides ``trainer.Examples`` from a source of new episodes."""

    def __init__(
        self,
        start: Callable[[], Episode],
        inputs: Sequence[str],
        size: int,
        rng: np.random.Generator,
        mirror: bool,
    ) -> None:
        self._start, self._inputs, self._size = start, inputs, size
        self._rng, self._mirror = rng, mirror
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


def fine_tune(
    start: tuple[Layout, Arrays],
    layout: Layout,
    pairs: Sequence[Pair],
    all_pairs: Sequence[Pair],
    mirror: bool,
    seed: int,
    name: str,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Train on ``pairs``, and then on all. Return the network's arrays after each of the two."""
    from vqseg.networks.training.fine_tuner import fine_tune_network  # which loads PyTorch

    elastic = _choose_elasticity(all_pairs)

    def make_examples(step: int, holds_out: bool) -> Passes:
        rng, source = np.random.default_rng([seed, step]), pairs if holds_out else all_pairs

        def start_episode() -> _Episode:
            pair = source[int(rng.integers(len(source)))]
            return _Episode(rng, *_augment(rng, pair, elastic), layout.classes)

        return Passes(start_episode, layout.inputs, _BATCH, rng, mirror)

    steps = 50 * round(np.interp(len(all_pairs), list(_STEPS), list(_STEPS.values())) / 50)
    encoder = _with_inputs(*start, layout.inputs)
    return fine_tune_network(layout, encoder, make_examples, steps, _RATE, seed, name)


def make_copies(pairs: Sequence[Pair], seed: int) -> list[np.ndarray]:
    """Augment each image in turn, over and over."""
    rng, elastic = np.random.default_rng(seed), _choose_elasticity(pairs)
    return [_augment(rng, pairs[n % len(pairs)], elastic)[0] for n in range(_COPIES)]


class _Episode:
    """A pass over the whole image, and then over a window on one object, true or found."""

    def __init__(
        self, rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, classes: int
    ) -> None:
        self.rng, self.image, self.labels, self.classes = rng, image, labels, classes
        self.window, self.passes = Window.whole(image.shape), 0
        self.last: LogitMap | None = None
        if rng.random() < 0.15 and (labels > 1).any():  # as if from a box
            self.window = Window.around(pixels_of(labels > 1)).with_margin(image.shape, SQUARE)

    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        window = self.window = self.window.jitter(self.rng)
        shares = [window.view(self.labels == n + 1, CELLS) for n in range(self.classes)]
        inputs = encoder_inputs(self.image, window, ObjectPrompt(), self.last)
        return inputs, np.array(shares) * window.cover(Window.whole(self.image.shape), CELLS)

    def advance(self, probabilities: np.ndarray) -> bool:
        self.passes += 1
        is_first = self.passes == 1
        if is_first:
            parts = find_candidates(probabilities, 3)
        else:
            parts = split_parts(object_logits(probabilities), 1)
        if not parts or self.rng.random() > (0.8 if is_first else 0.3):
            return False
        self.last = LogitMap(self.window, parts[min(self.rng.geometric(0.7), len(parts)) - 1])
        self.window = self.last.next_window(self.image.shape, SQUARE)
        return True


def _choose_elasticity(pairs: Sequence[Pair]) -> float:
    """Choose how much to bend the images: less, if their objects are drawn as ellipses."""
    misfits = []
    for _, labels in pairs:
        if len(pixels := pixels_of(labels > 1)) > 20:
            offsets = pixels - pixels.mean(axis=0)
            whitened = offsets @ np.linalg.pinv(np.cov(offsets.T))
            misfits.append(np.mean((whitened * offsets).sum(axis=1) > 4))
    return min(0.5 * float(np.mean(misfits or [0])), _MOST_ELASTIC)


def _augment(rng: np.random.Generator, pair: Pair, elastic: float) -> Pair:
    image, labels = pair
    cut = (rng.uniform(0, 0.12, (2, 2)) * image.shape).astype(int)
    part = tuple(map(slice, cut[0], image.shape - cut[1]))
    scale, angle = rng.uniform(0.7, 1), rng.normal(0, 0.15) * (rng.random() < 0.7)
    image, labels = random_warp(
        rng, image[part], labels[part], scale, angle, 0.2, elastic * rng.random()
    )
    return random_contrast(rng, image, 0.8), labels


def _with_inputs(layout: Layout, arrays: Arrays, inputs: Sequence[str]) -> Arrays:
    """Adapt a network's arrays to other inputs. Those that are new start with no weight."""
    kernel = dict(zip(layout.inputs, arrays["kernel0"].swapaxes(0, 1), strict=True))
    unused = np.zeros_like(arrays["kernel0"][:, 0])
    return {**arrays, "kernel0": np.stack([kernel.get(name, unused) for name in inputs], axis=1)}
