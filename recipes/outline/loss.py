"""The prompted network's loss: its first reading always counts, and the better of the others."""

import torch
from torch.nn import functional

from vqseg.presets.outline.readings import MEMBERSHIP, MISPLACED

_ALTERNATIVES = 0.35  # their weight, where the first reading fails altogether
_LEAST_WEIGHT, _FAILED = 0.06, 0.45  # their share of that at least; the error for all of it
_LOSER = 0.03  # the share of the alternative that fits worse
_SIZE_BIAS = (
    0.08  # keeps both in use: the second is favoured for small objects, the third for large
)


def readings_loss(probabilities: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Score the classes' probabilities against ``Episode.example``'s targets."""
    membership = torch.from_numpy(MEMBERSHIP).to(probabilities.device)
    both = torch.cat([membership, 1 - membership]) @ probabilities.flatten(2)
    inside, outside = (both + 1e-7).log().unflatten(2, probabilities.shape[2:]).chunk(2, dim=1)
    logits = inside - outside

    # The first reading is interpolated just as when it is used.
    fine = functional.interpolate(logits[:, :1], targets.shape[2:], mode="bilinear")
    entropy, error = score_logits(fine, targets[:, :1], targets[:, 1:2])
    loss = (entropy + error).mean()

    truth, weights, misplaced = functional.avg_pool2d(targets, 2).split(1, dim=1)
    entropies, errors = score_logits(logits[:, 1:], truth, weights)
    with torch.no_grad():
        sizes = [(own * weights).sum((2, 3)) + 1 for own in (truth, logits[:, :1].sigmoid())]
        bias = _SIZE_BIAS * (sizes[0] / sizes[1]).log().clamp(-1, 1)
        winners = (errors + torch.cat([bias, -bias], 1)).argmin(1)
        shares = _LOSER + (1 - 2 * _LOSER) * functional.one_hot(winners, 2)
        shares *= _ALTERNATIVES * (error / _FAILED).square().clamp(_LEAST_WEIGHT, 1)
    loss += (shares * (entropies + 2 * errors)).sum(1).mean()

    chance = probabilities[:, MISPLACED, None].clamp(1e-6, 1 - 1e-6)
    wrong = misplaced * chance.log() + truth * weights * (-chance).log1p()
    return loss - wrong.mean()


def score_logits(
    logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Give the weighted cross-entropy and 1 − Dice of each example's readings."""
    entropy = (weights * (functional.softplus(logits) - truth * logits)).mean((2, 3))
    found, true = logits.sigmoid() * weights, truth * weights
    overlap, sizes = (found * truth).sum((2, 3)), found.sum((2, 3)) + true.sum((2, 3))
    return entropy, 1 - (2 * overlap + 1) / (sizes + 1)
