"""Examples that follow the network's own passes over an object, as they will in use.

Each answer is the next example's ``last`` input and sets its window. So the network learns from
its own mistakes, and no pass is computed only to make an example.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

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
