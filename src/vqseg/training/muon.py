"""Momentum with orthogonalised updates, which trains small convolutional networks in fewer steps.

PyTorch's own takes only matrices and works in bfloat16, which most CPUs emulate slowly.

References
----------
Jordan et al., "Muon: an optimizer for hidden layers in neural networks", 2024.
"""

from collections.abc import Iterable

import torch

_MOMENTUM = 0.92
_WEIGHT_DECAY = 0.03


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[torch.Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:
        rate = self.param_groups[0]["lr"]
        for kernel in self.param_groups[0]["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            update = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
            kernel.mul_(1 - rate * _WEIGHT_DECAY)
            kernel.sub_(orthogonalised(update.flatten(1)).view(kernel.shape), alpha=rate)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """``matrix`` with its singular values moved near 1, by Newton–Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Iterating on the small Gram matrix spares all but one product with the long side.
    gram, identity = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    product = identity
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
