"""Fine-tune a trained U-Net on new classes, with early stopping."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Examples, Trainer
from vqseg.networks.unet import Layout

Arrays = Mapping[str, np.ndarray]

_GAIN, _PATIENCE = 0.01, 4  # the share of the error that a check must save, within so many checks


class FineTuner:
    """Trains at a constant rate until validation stalls, and then lets the rate fall to 0.

    ``encoder`` has the arrays of the U-Net to start from. Its prototypes are made anew.
    """

    def __init__(self, layout: Layout, encoder: Arrays, steps: int, rate: float, seed: int) -> None:
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._network = Network(layout)
        self._network.load_encoder(encoder)
        self._most_steps = steps
        self._trainer = Trainer(self._network, 2 * steps, rate, decay=0)

    def train(
        self, examples: Examples, validate: Callable[[Arrays], float] | None, every: int
    ) -> None:
        """Train until the score of ``validate``, called every so many steps, stops rising."""
        # A running mean of the weights is as good as they would be once the rate had fallen.
        trainer, mean, errors = self._trainer, copy.deepcopy(self._network), []
        for _ in trainer.run(examples, every=10):
            weights = mean.state_dict().values(), self._network.state_dict().values()
            for old, new in zip(*weights, strict=True):
                if old.is_floating_point():
                    old.lerp_(new, 0.2)
            if validate and trainer.step % every == 0:
                errors.append(1 - validate(mean.to_arrays()))
            if trainer.step >= self._most_steps or _has_stalled(errors):
                break

    def finish(self, examples: Examples) -> dict[str, np.ndarray]:
        """Train for two thirds as long again while the rate falls, and return the arrays."""
        trainer = self._trainer
        trainer.steps, trainer.decay, trainer.settled = trainer.step * 5 // 3, 0.4, 0.15
        for _ in trainer.run(examples, every=self._most_steps):
            pass
        return self._network.to_arrays()


def _has_stalled(errors: Sequence[float]) -> bool:
    earlier, recent = errors[:-_PATIENCE], errors[-_PATIENCE:]
    return bool(earlier) and min(recent) > (1 - _GAIN) * min(earlier)
