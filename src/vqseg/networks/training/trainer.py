"""The one training loop: any U-Net, any source of examples, on a GPU if there is one."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch.nn import functional

from vqseg.core import progress
from vqseg.core.files import atomic_write
from vqseg.core.threads import thread_count
from vqseg.networks.training.network import Network

_MOMENTUM = 0.92
_WEIGHT_DECAY = 0.03
_WARM_UP = 30  # steps


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates, for convolution kernels.

    PyTorch's own Muon takes only matrices and works in bfloat16, which most CPUs emulate slowly.

    References
    ----------
    Jordan et al., "Muon: an optimizer for hidden layers in neural networks", 2024.
    """

    def __init__(self, kernels: Iterable[torch.Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:
        rate = self.param_groups[0]["lr"]
        for kernel in self.param_groups[0]["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            update = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
            kernel.mul_(1 - rate * _WEIGHT_DECAY)
            kernel.sub_(orthogonalise(update.flatten(1)).view(kernel.shape), alpha=rate)


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Move the singular values of ``matrix`` near 1, by Newton–Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Iterating on the small Gram matrix spares all but one product with the long side.
    gram, identity = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    product = identity
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix


def segmentation_loss(
    probabilities: torch.Tensor, fractions: torch.Tensor, speck: float = 0
) -> torch.Tensor:
    """Add cross-entropy and 1 − Dice of each example's classes but the first, where labelled.

    Coarser ``probabilities`` are interpolated as logarithms, just as when they are used. The Dice
    of a class with only ``speck`` voxels counts half, so that slivers at an edge do not lead.
    """
    logs = (probabilities + 1e-7).log()
    if logs.shape != fractions.shape:
        mode = "bilinear" if logs.ndim == 4 else "trilinear"
        logs = functional.interpolate(logs, fractions.shape[2:], mode=mode).log_softmax(1)
    logs, fractions = logs.flatten(2), fractions.flatten(2)
    labelled = fractions.sum(1, keepdim=True)
    entropy = -(fractions * logs).sum() / (labelled.sum() + 1)
    found, true = logs[:, 1:].exp() * labelled, fractions[:, 1:]
    sizes = true.sum(2)
    dice = 2 * (found * true).sum(2) / (found.sum(2) + sizes + 1)
    weights = sizes / (sizes + speck + 1e-30)
    return entropy + ((1 - dice) * weights).sum() / (weights.sum() + 1e-6)


class Examples(Protocol):
    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Give inputs (batch, inputs, *shape) and the loss's targets.

        By default these are each class's fraction (batch, classes, *shape); all 0 is unlabelled.
        """

    def answered(self, probabilities: np.ndarray) -> None:
        """Take the network's answer to the last batch, on which later examples may build."""


class Trainer:
    """Fits a network with Muon for its kernels and AdamW for the rest.

    Parameters
    ----------
    steps
        The length of the schedule. It may be changed between steps.
    checkpoint
        A file that ``save`` writes, and from which training resumes if it exists.
    decay
        The fraction of the steps, at the end, over which the rate falls to 0.
    settled
        The fraction of the steps, at the end, in which batch normalisation is frozen, as it is in
        use. Batches of a few volumes are too unlike each other to stand in for those.
    loss
        A function of the network's probabilities and the batch's targets.
    subsampling
        Only one voxel in so many is classified and scored, which with many classes saves much time.
        The examples' ``answered`` is then not called.
    bfloat16
        Whether the U-Net runs in bfloat16, which is nearly twice as fast on a processor that has
        instructions for it, and much slower on others.
    threads
        PyTorch's, for the whole process. By default one for each core.
    """

    def __init__(
        self,
        network: Network,
        steps: int,
        rate: float = 0.01,
        checkpoint: Path | None = None,
        *,
        decay: float = 0.7,
        settled: float = 0,
        loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = segmentation_loss,
        subsampling: int = 1,
        bfloat16: bool = False,
        threads: int | None = None,
    ) -> None:
        self.decay, self.settled, self.loss = decay, settled, loss
        self.subsampling, self.bfloat16 = subsampling, bfloat16
        torch.set_num_threads(threads or thread_count())
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        is_2d = network.layout.ndim == 2
        self.memory_format = torch.channels_last if is_2d else torch.channels_last_3d
        self.network = network.to(self.device).to(memory_format=self.memory_format)
        self.step, self.steps, self.rate, self.checkpoint = 0, steps, rate, checkpoint
        kernels = [weights for weights in network.parameters() if weights.ndim > 2]
        rest = [weights for weights in network.parameters() if weights.ndim <= 2]
        self.optimisers = [Muon(kernels), torch.optim.AdamW(rest, weight_decay=0, fused=True)]
        if checkpoint and checkpoint.exists():
            state = torch.load(checkpoint, self.device, weights_only=True)
            self.step = state["step"]
            for part, saved in zip([network, *self.optimisers], state["parts"], strict=True):
                part.load_state_dict(saved)

    def run(self, examples: Examples, every: int) -> Iterator[float]:
        """Train to the schedule's end. Every so many steps, save, and yield their mean loss."""
        losses = []
        while self.step < self.steps:
            progress.announce("Training", self.step, self.steps)
            losses.append(self._learn(examples))
            self.step += 1
            if self.step % every == 0 or self.step == self.steps:
                self.save()
                yield float(np.mean(losses))
                losses.clear()

    def save(self) -> None:
        if self.checkpoint:
            parts = [part.state_dict() for part in (self.network, *self.optimisers)]
            with atomic_write(self.checkpoint) as temporary:
                torch.save({"step": self.step, "parts": parts}, temporary)

    def _learn(self, examples: Examples) -> float:
        inputs, targets = (torch.from_numpy(part).to(self.device) for part in examples.batch())
        self.network.train(self.step < (1 - self.settled) * self.steps)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            features = self.network.encode(inputs.contiguous(memory_format=self.memory_format))
        if self.subsampling > 1:
            some = slice(self.step % self.subsampling, None, self.subsampling)
            features = features.movedim(1, -1).flatten(1, -2)[:, some].transpose(1, 2)
            targets = targets.flatten(2)[..., some].contiguous()
        probabilities = self.network.classify(features.float())
        loss = self.loss(probabilities, targets)
        loss.backward()
        left = (1 - self.step / self.steps) / self.decay if self.decay else 1
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate * min((self.step + 1) / _WARM_UP, 1, left)
            optimiser.step()
            optimiser.zero_grad()
        if self.subsampling == 1:
            examples.answered(probabilities.numpy(force=True))
        return loss.item()
