"""Fit the perceptron that predicts an outline's error, on images that the network has not seen."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch.nn import functional

from recipes.outline.examples import Episode
from vqseg.analysis.metrics import dice
from vqseg.networks.inference import Encoder
from vqseg.presets.outline.passes import PromptedNetwork
from vqseg.presets.outline.readings import Outline
from vqseg.presets.outline.search import Search
from vqseg.presets.outline.uncertainty import ErrorModel
from vqseg.presets.outline.window import LogitMap, Window

_MEMBERS, _HIDDEN = 4, 16  # perceptrons whose logits are averaged, and each one's units
_BATCH, _RATE, _DECAY = 256, 0.01, 0.05


@dataclass(frozen=True, eq=False)
class RecordingSearch(Search):
    """Keeps the signs of every outline that it is asked to judge."""

    judged: list[tuple[Outline, np.ndarray]] = field(default_factory=list)

    def judge(self, outlines: list[Outline]) -> list[LogitMap]:
        self.judged.extend((outline, self.describe(outline)) for outline in outlines)
        return [replace(outline.found, error=1) for outline in outlines]  # so that it seeks others


def collect_errors(encoder: Encoder, episodes: Iterable[Episode]) -> tuple[np.ndarray, np.ndarray]:
    """Give the signs and the true error of every object that each episode's search comes to."""
    signs, errors = [], []
    for episode in episodes:
        network = PromptedNetwork(encoder, episode.grey, np.ones(2))
        search, parts = RecordingSearch(network, episode.prompts), episode.sketcher.parts
        search.candidates  # noqa: B018
        for (found, prompt, _), own in search.judged:
            marked = np.setdiff1d(parts[tuple(prompt.inside.T)], 0)
            truth = np.isin(parts, marked) if len(marked) else parts > 0
            signs.append(own)
            errors.append(1 - dice(found.on(Window.whole(parts.shape), parts.shape) > 0, truth))
    return np.array(signs), np.array(errors, np.float32)


def fit_error_model(signs: np.ndarray, errors: np.ndarray, steps: int = 3000) -> ErrorModel:
    """Minimise the cross-entropy with the errors, whose optimum is their conditional mean."""
    torch.manual_seed(0)
    mean, spread = signs.mean(axis=0), signs.std(axis=0) + 1e-3
    inputs, targets = torch.from_numpy((signs - mean) / spread), torch.from_numpy(errors)
    hidden = torch.nn.Linear(signs.shape[1], _MEMBERS * _HIDDEN)
    output = torch.nn.Conv1d(_MEMBERS, _MEMBERS, _HIDDEN, groups=_MEMBERS)  # one for each member
    parameters = [*hidden.parameters(), *output.parameters()]
    optimiser = torch.optim.AdamW(parameters, _RATE, weight_decay=_DECAY)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        rows = torch.randint(len(inputs), (_BATCH,))
        noisy = inputs[rows] + 0.15 * torch.randn(_BATCH, signs.shape[1])
        logits = output(hidden(noisy).tanh().view(_BATCH, _MEMBERS, _HIDDEN))[..., 0]
        functional.binary_cross_entropy_with_logits(
            logits, targets[rows, None].expand_as(logits)
        ).backward()
        optimiser.step()
        optimiser.zero_grad()
    weights, biases, votes, offsets = (own.detach().numpy() for own in parameters)
    weights = weights / spread
    return ErrorModel(
        np.vstack([weights.T, biases - weights @ mean]),
        np.append(votes.ravel(), offsets.sum()) / _MEMBERS,
    )
