"""The simulation that the prompted network learns from."""

import itertools

import numpy as np
import pytest

from recipes.outline.augment import random_sector
from recipes.outline.examples import Source, episodes
from recipes.outline.objects import random_image
from vqseg.analysis.metrics import dice
from vqseg.presets.outline import ERROR_SIGNS, INPUTS
from vqseg.presets.outline.readings import MEMBERSHIP, MISPLACED
from vqseg.presets.outline.trained.augment import random_warp
from vqseg.presets.outline.trained.fine_tuning import Passes


def test_labels_stay_on_their_picture(rng):
    labels = np.pad(np.ones((30, 50), np.uint8), ((25, 45), (50, 30)))
    for _ in range(5):
        warped = random_warp(rng, 200 * labels, labels, 1.2, rng.uniform(0, 7), 0.15, 0.02)
        for grey, moved in (warped, random_sector(rng, 200 * labels, labels)):
            assert dice(grey > 100, moved > 0) > 0.97
    same = random_warp(rng, labels, labels, 1, 0, 0, 0)[1]
    assert dice(same > 0, labels > 0) > 0.98


def test_prompts_agree_with_the_truth_in_every_pass(rng):
    source = Source([random_image(rng) for _ in range(4)], 1, 0.02, is_linear=True)
    started = episodes([source], rng)
    passes, seen = Passes(started.__next__, INPUTS, 8, rng, mirror=True), np.zeros(len(INPUTS))
    inside, outside = [], []
    for _ in itertools.repeat(None, 25):
        inputs, targets = passes.batch()
        truth, weights = targets[:, 0], targets[:, 1]
        assert np.isfinite(inputs).all()
        assert 0 <= truth.min() <= truth.max() <= 1.001
        seen += inputs.any(axis=(2, 3)).sum(axis=0)
        for name, found in (("inside", inside), ("outside", outside)):
            found.append(truth[(inputs[:, INPUTS.index(name)] == 2) & (weights > 0.99)])
        answer = np.full((len(truth), 9, 48, 48), 1e-4, np.float32)
        answer[:, 0], answer[:, 1] = 1.01 - truth[:, ::2, ::2], truth[:, ::2, ::2] + 1e-3
        passes.answered(answer)
    assert seen.min() > 0
    assert np.concatenate(inside).mean() > 0.97
    assert np.concatenate(outside).mean() < 0.01


def test_the_loss_asks_only_one_alternative_to_be_right():
    torch = pytest.importorskip("torch")
    from recipes.outline.loss import readings_loss

    truth, wrong = np.zeros((2, 48, 48), bool)
    truth[10:30, 10:30] = wrong[28:46, 28:46] = True
    targets = torch.zeros(1, 3, 96, 96)
    targets[0, 0], targets[0, 1] = torch.tensor(np.kron(truth, np.ones((2, 2)))), 1

    def loss(*readings):
        is_class = (MEMBERSHIP.T[:, :, None, None] == np.array(readings)).all(axis=1)
        is_class[MISPLACED] = False
        return readings_loss(torch.tensor(0.991 * is_class + 0.001).float()[None], targets).item()

    neither, one, both = (loss(wrong, *pair) for pair in [[wrong] * 2, [wrong, truth], [truth] * 2])
    assert loss(truth, wrong, wrong) < both < one < neither
    assert one - both < 0.1 * (neither - one)


def test_the_error_model_learns_the_mean_error(rng):
    pytest.importorskip("torch")
    from recipes.outline.errors import fit_error_model

    signs = rng.normal(3, 5, (6000, ERROR_SIGNS)).astype(np.float32)
    chance = 1 / (1 + np.exp(-(signs[:, 0] - signs[:, 1]) / 5))
    errors = np.float32(rng.random(len(signs)) < chance)
    predicted = fit_error_model(signs[:5000], errors[:5000], steps=100).predict(signs[5000:])
    assert np.abs(predicted - chance[5000:]).mean() < 0.08
