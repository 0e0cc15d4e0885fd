"""Examples for the refiner: T1-weighted patches at 1 mm, with the labeller's errors simulated.

Examples come in pairs, before and after atrophy, and the simulated labeller reads only part of
that. The loss compares the volumes that the network loses between the two with the true losses.
Cross-entropy and Dice alone reward a network that stays near the usual brain.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast
from recipes.brain.fields import draw_noise, ramp
from recipes.brain.heads import T1_SIGNALS, Head
from recipes.brain.patch import FLUIDS, WHITE, Patch
from recipes.brain.placing import Deformation, draw_rotation
from vqseg.imaging.filters import block_means, gaussian
from vqseg.presets.brain.network_inputs import REFINED, REFINER_CELL, refiner_inputs

_SHAPE = (40, 48, 40)
_KEPT, _NEW = 300, 0.4  # pairs are used again, as simulating one takes as long as learning it
_CLASSES = (0, 24, 2, 3, 4, 5, 10, 11, 12, 13, 17, 18, 78)
_KINDS = {"own": 0.55, "T1w": 0.45}
_ON_THALAMUS, _OFF_CENTRE = 0.45, 3.0  # the last in mm
_DEFORMATION = Deformation(bend=0.8, knots=3, swollen=0.2, swelling=(0, 6))

_HIPPOCAMPAL = disease.OneOf([
    (6, disease.Resize((17,), reach=(1.5, 4))),
    (2, disease.Resize((17, 18))),
    (1, disease.Resize((18,))),
    (1, disease.Resize((5,), shift=(-2.5, 0))),
])  # fmt: skip
_THALAMIC = disease.OneOf([
    (8, disease.Resize((10,), shift=(-1.2, 2.0))),
    (1, disease.Resize((4,), shift=(-2.5, 1))),
])  # fmt: skip
_CAVITY = disease.Resection(disease.Blob((17,), (6, 20)))
# For patches on the hippocampus and on the thalamus: the warp, and the loss to fluid.
_ATROPHY = {
    17: (_HIPPOCAMPAL, disease.OneOf([
        (12, disease.LoseSurface(17)), (2, disease.LoseSurface(18)), (1, _CAVITY),
    ])),
    10: (_THALAMIC, disease.LoseSurface(10, loss=(0.02, 0.35), beside_fluid=(-1, 2))),
}  # fmt: skip
_CHANGES = {(True, False): 0.5, (False, True): 0.42, (True, True): 0.08}
_WARP_READ, _LOSS_READ = (0.15, 0.75), (-0.4, 0.25)  # the part that the labeller reads
# The labeller's errors, as levels of a structure's blurred mask: all round, and locally.
_BORDER_OFFSET, _BORDER_NOISE = 0.035, (0.02, 0.12)
# At 0.44 small structures keep their size. The labeller learned its amygdala from untrimmed maps.
_BORDER_LEVELS, _BORDER_WIDTH = (0.44, 0.4, 0.44), (0.4, 0.95)

_CRISPNESS, _DETAIL, _THALAMIC_FADING = 3, (0, 0.6), (0, 2.2)
_SOFTENING = (-0.2, 0.05)
_SCANNER = (
    (0.8, scanner.Texture((0, 0.05), (0.7, 2))),
    (0.8, scanner.Texture((0, 0.04), (2, 8))),
    (0.4, scanner.Sharpness((-0.2, 0.15))),
    (0.12, scanner.ThickSlices((1.2, 2.4))),
    (1.0, scanner.BiasField((0, 0.06))),
    (1.0, scanner.Noise(0.08, (0.2, 0.6))),
    (1.0, scanner.Gamma()),
)


class RefinerExamples:
    def __init__(
        self, heads: Sequence[Head], infarcts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        self.heads, self.rng = heads, rng
        self.centres = [_find_centres(head) for head in heads]
        self.pairs = deque(maxlen=_KEPT)

    def draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [example for _ in range(count // 2) for example in self._draw_pair()]

    def _draw_pair(self) -> list[tuple[np.ndarray, np.ndarray]]:
        if len(self.pairs) < _KEPT or self.rng.random() < _NEW:
            self.pairs.append(self.simulate())
            return self.pairs[-1]
        pair, step = self.pairs[self.rng.integers(_KEPT)], self.rng.choice([-1, 1])
        return [(inputs[:, ::step], targets[:, ::step]) for inputs, targets in pair]

    def simulate(self) -> list[tuple[np.ndarray, np.ndarray]]:
        rng = self.rng
        index, number = rng.integers(len(self.heads)), 10 if rng.random() < _ON_THALAMUS else 17
        head, centre = self.heads[index], rng.choice(self.centres[index][number])
        matrix = draw_rotation(rng, 11) * rng.lognormal(0, 0.06, 3) * (rng.choice([-1, 1]), 1, 1)
        matrix *= REFINER_CELL
        points = _DEFORMATION(head, centre + rng.normal(0, _OFF_CENTRE, 3), matrix, _SHAPE, rng)
        contrast = draw_contrast(head, rng.choice(list(_KINDS), p=list(_KINDS.values())), rng)
        patch = Patch.sample(head, [contrast], _CLASSES, matrix, points)
        warp, lose = _ATROPHY[number]
        is_warped, has_loss = list(_CHANGES)[rng.choice(len(_CHANGES), p=list(_CHANGES.values()))]

        seed = rng.integers(1 << 62)  # of all that the two have in common
        _add_detail(patch, seed)
        healthy = read = _targets(patch)
        pair = [(_scan(patch, read, seed), healthy)]
        if is_warped:
            warp(patch, rng)
            patch.resample()
            _add_detail(patch, seed)
        warped = _targets(patch)
        if has_loss:
            lose(patch, rng)
        final = _targets(patch)
        read = read + rng.uniform(*_WARP_READ) * (warped - healthy)
        read += rng.uniform(*_LOSS_READ) * (final - warped)
        return [*pair, (_scan(patch, read, seed), final)]


def paired_loss(
    probabilities: torch.Tensor,
    fractions: torch.Tensor,
    weight: float = 4,
    speck: float = 100,
    lean: float = 0.45,
) -> torch.Tensor:
    """Add cross-entropy, 1 − Dice with squares, and the relative error in each pair's changes.

    All three are least at the true fractions. A structure of only ``speck`` cells counts half.
    Where the image is vague, the least error would come from reading too little of a change. So
    too little costs ``lean`` more, and too much as much less, as in quantile regression. That
    holds only for the part of a change that fluid does not make up, since fluid is plain to see.
    """
    entropy = -(fractions * (probabilities + 1e-7).log()).sum(1).mean()
    found, true = (part[:, 1 : 1 + len(REFINED)].flatten(2) for part in (probabilities, fractions))
    overlap = (found - true).square().sum(2) / ((found.square() + true.square()).sum(2) + speck)
    errors, volumes = (found - true).sum(2), true.sum(2)
    growth = fractions[1::2].flatten(2).sum(2) - fractions[::2].flatten(2).sum(2)
    own, fluid = growth[:, 1 : 1 + len(REFINED)], growth[:, -1:]
    direction = (own / 10).tanh() * (1 - fluid.abs() / (own.abs() + 1)).clamp(min=0)
    changes = errors[1::2] - errors[::2]
    changes = (changes.abs() - lean * changes * direction) / (volumes[::2] + speck)
    return entropy + 2 * overlap.mean() + weight * changes.mean()


def _find_centres(head: Head) -> dict[int, np.ndarray]:
    """Give the millimetres of the left and the right hippocampus and thalamus."""
    step = round(2 / head.voxel)
    regions = head.codes[::step, ::step, ::step] >> 8
    pairs = {17: (17, 53), 10: (10, 49)}
    return {
        left: np.array([2 * np.argwhere(regions == number).mean(axis=0) for number in pair])
        for left, pair in pairs.items()
    }


def _targets(patch: Patch) -> np.ndarray:
    """Give the refiner's classes in 2 mm cells: the rest, the ``REFINED`` structures, and fluid."""
    groups = [*([number] for number in REFINED), FLUIDS]
    fractions = np.array([block_means(patch.fraction(group), 2) for group in groups])
    return np.concatenate([np.maximum(1 - fractions.sum(axis=0, keepdims=True), 0), fractions])


def _add_detail(patch: Patch, seed: int) -> None:
    """Make a freshly sampled patch more like a real scan at 1 mm.

    A head of 2 mm gets crisp labels, and some of the edges that they imply. One from a label map
    has edges that are too clear: its thalamus is made to fade into the white matter beside it.
    """
    rng, image = np.random.default_rng([seed, 0]), patch.images[0]
    if patch.head.voxel > REFINER_CELL:
        patch.fractions[:] **= _CRISPNESS
        patch.fractions[:] /= patch.fractions.sum(axis=0)
        signals = np.float32([T1_SIGNALS.get(number, 0.5) for number in patch.classes])
        drawn = np.tensordot(signals, patch.fractions, 1)
        image += rng.uniform(*_DETAIL) * (drawn - patch.blur(drawn, 1))
        image[:] = scanner.sharpen(image, rng.uniform(0, 0.3))
    else:
        near = patch.blur(patch.fraction([WHITE]), rng.uniform(2, 4))
        fading = np.minimum(rng.uniform(*_THALAMIC_FADING) * near, 0.9) * patch.fraction([10])
        image += fading * (1 - image)
        image[:] = scanner.sharpen(image, rng.uniform(*_SOFTENING))


def _scan(patch: Patch, read: np.ndarray, seed: int) -> np.ndarray:
    """Give the inputs: the degraded image, and the fractions ``read`` with errors added."""
    rng, priors = np.random.default_rng([seed, 1]), []
    for fraction, level in zip(read[1:-1], _BORDER_LEVELS, strict=True):
        noise = draw_noise(fraction.shape, rng.uniform(1.2, 4), rng) * rng.uniform(*_BORDER_NOISE)
        errors = np.clip(noise + rng.normal(0, _BORDER_OFFSET), -0.25, 0.25)
        blurred = gaussian(fraction, 0.6)
        prior = ramp(blurred - level + errors, rng.uniform(*_BORDER_WIDTH))
        priors.append(prior * np.clip(20 * blurred, 0, 1))
    return refiner_inputs(scanner.apply_in_turn(_SCANNER, patch.images[0], rng), np.array(priors))
