"""Examples for the network that finds abnormal tissue: crops of whole simulated patients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast
from recipes.brain.fields import draw_spline, ramp
from recipes.brain.heads import Head
from recipes.brain.patch import TISSUE_CLASSES, Patch
from recipes.brain.placing import Deformation, draw_rotation, perturb_pose
from vqseg.presets.brain.network_inputs import (
    BLANK_SIGNAL,
    STANDARD_CELL,
    STANDARD_SHAPE,
    abnormal_inputs,
    abnormal_signal,
)

_CROP = 48
_PATIENTS, _CROPS_PER_PATIENT = 32, 10  # simulating a patient takes as long as learning five crops
_DISEASED, _CROPS_ON_DISEASE = 0.7, 0.55
# Which of T1w, T2w and FLAIR an example has, and how often.
_CHANNELS = {
    (1, 1, 1): 0.23, (1, 0, 1): 0.15, (1, 1, 0): 0.06, (0, 1, 1): 0.04,
    (1, 0, 0): 0.22, (0, 1, 0): 0.20, (0, 0, 1): 0.10,
}  # fmt: skip
_KINDS = ({"own": 0.25, "T1w": 0.42, "enhanced": 0.33}, {"T2w": 0.92, "PDw": 0.08}, {"FLAIR": 1})
_ENHANCED_ALONE = 0.3  # so much oftener, a T1w with contrast agent is an example's only channel
_DEFORMATION = Deformation(bend=2.2, knots=8)
_GAPING_SULCI = disease.Resize((24,), shift=(-4, 0), reach=(2.5, 5), unevenness=(0.3, 0.7))
_AGEING = (
    (0.3, disease.WidenSulci(unevenness=0.6)),
    (0.6, disease.WhiteMatterLesions()),
    (0.2, disease.Plaques()),
    (0.6, disease.BrightLining()),
    (1.0, disease.EnhanceVessels()),
)
_SCANNER = (
    (0.7, scanner.Sharpness((-0.2, 0.25))),
    (0.8, scanner.Texture()),
    (0.8, scanner.BiasField((0, 0.2), knots=3)),
    (0.5, scanner.BiasField((0, 0.08), knots=5)),
    (0.6, scanner.RadialBias()),
    (0.3, scanner.CoilShading()),
    (0.4, scanner.ThickSlices()),
    (0.15, scanner.Sharpness((-0.3, -0.1))),
    (1.0, scanner.Noise()),
)
_MASK_MARGIN, _MASK_ERROR = (0.2, 0.6), 0.15  # as levels of the blurred brain
_STRIPPED, _CUT_OFF, _PARTIAL, _OFFSET = 0.3, 0.08, 0.08, 0.15
_GAMMA = scanner.Gamma(0.2)


class AbnormalExamples:
    def __init__(
        self,
        heads: Sequence[Head],
        infarcts: Sequence[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.heads, self.rng, self.count = heads, rng, 0
        self.focal = disease.focal_disease(infarcts)
        self.patients = [self.simulate() for _ in range(_PATIENTS)]

    def draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._example() for _ in range(count)]

    def _example(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        self.count += 1
        if self.count % _CROPS_PER_PATIENT == 0:
            self.patients = [*self.patients[1:], self.simulate()]
        images, abnormal, places, is_enhanced = self.patients[rng.integers(_PATIENTS)]
        room = np.array(STANDARD_SHAPE) - _CROP
        if len(places) and rng.random() < _CROPS_ON_DISEASE:
            starts = np.clip(rng.choice(places) - _CROP // 2 + rng.integers(-14, 15, 3), 0, room)
        else:
            starts = rng.integers(room + 1)
        box = tuple(slice(start, start + _CROP) for start in starts)
        present = list(_CHANNELS)[rng.choice(len(_CHANNELS), p=list(_CHANNELS.values()))]
        if is_enhanced and rng.random() < _ENHANCED_ALONE:
            present = (1, 0, 0)
        gains = np.float32(present * rng.lognormal(0, 0.15, len(present)))
        if sum(present) > 1 and rng.random() < _PARTIAL:
            images = _cut_channel(images, rng.choice(np.flatnonzero(present)), rng)
        inputs = abnormal_inputs(images, box)
        inputs[: 2 * len(gains)] *= np.tile(gains, 2)[:, None, None, None]
        return inputs, np.stack([1 - abnormal[box], abnormal[box]])

    def simulate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """Give scaled images, what is abnormal, some voxels of that, and if there is an agent."""
        rng = self.rng
        head = self.heads[rng.integers(len(self.heads))]
        kinds = [rng.choice(list(choices), p=list(choices.values())) for choices in _KINDS]
        contrasts = [draw_contrast(head, kind, rng) for kind in kinds]
        if rng.random() < _STRIPPED:
            for contrast in contrasts:
                contrast.strip()
        pose = perturb_pose(head.pose, rng)
        matrix = pose.standard_axes() @ draw_rotation(rng, 2) * STANDARD_CELL
        matrix *= rng.lognormal(0, 0.04, 3) * (rng.choice([-1, 1]), 1, 1)
        points = _DEFORMATION(head, pose.centre, matrix, STANDARD_SHAPE, rng)
        patch = Patch.sample(head, contrasts, TISSUE_CLASSES, matrix, points)
        disease.apply_in_turn(
            [(0.25, _GAPING_SULCI), (_DISEASED, self.focal), *_AGEING], patch, rng
        )

        level = rng.uniform(*_MASK_MARGIN) + _MASK_ERROR * draw_spline(patch.shape, 6, rng)
        mask = ramp(patch.blur(patch.brain, 3) - np.clip(level, 0.13, 0.8), 0.25)
        if rng.random() < _CUT_OFF:
            mask[..., : rng.integers(8, 30)] = mask[..., rng.integers(60, 90) :] = 0
        images = []
        for image in patch.images:
            image = _GAMMA(scanner.apply_in_turn(_SCANNER, image, rng), rng)
            if rng.random() < _OFFSET:  # a stripped scan's zero is often its darkest voxel
                image = np.maximum(image - np.quantile(image[mask > 0.5][::50], 0.002), 0)
            images.append(abnormal_signal(image, mask))
        abnormal = patch.abnormal * mask
        places = 2 * np.argwhere(abnormal[::2, ::2, ::2] > 0.5)
        return np.array(images), abnormal, places, contrasts[0].enhanced


def _cut_channel(images: np.ndarray, channel: int, rng: np.random.Generator) -> np.ndarray:
    """Blank one channel beyond a plane, as when its slices do not cover the brain."""
    normal = rng.standard_normal(3) * (0.3, 1, 1)
    normal /= np.linalg.norm(normal)
    right, front, top = np.ix_(
        *(a * (np.arange(n) - n / 2) for a, n in zip(normal, STANDARD_SHAPE, strict=True))
    )
    images = images.copy()
    images[channel, right + front + top > rng.uniform(5, 30)] = BLANK_SIGNAL
    return images


def pooled_loss(
    probabilities: torch.Tensor,
    fractions: torch.Tensor,
    entropy: float = 6,
    smoothing: float = 2000,
) -> torch.Tensor:
    """Add cross-entropy and 1 − Dice over the whole batch, with squares as in V-Net.

    A Dice for each example would cost nothing in healthy ones, and so would reward guessing.
    """
    logs = (probabilities + 1e-7).log()
    logits, true = logs[:, 1:] - logs[:, :1], fractions[:, 1:]
    logits = functional.interpolate(logits, true.shape[2:], mode="trilinear")
    found = logits.sigmoid()
    errors = (found - true).square().sum() / (
        found.square().sum() + true.square().sum() + smoothing
    )
    return entropy * functional.binary_cross_entropy_with_logits(logits, true) + errors / 2
