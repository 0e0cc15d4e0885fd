"""The simulation that the prompted network learns from."""

import itertools

import numpy as np

from recipes.outline.augment import random_sector
from recipes.outline.examples import Source, episodes
from recipes.outline.objects import random_picture
from vqseg.analysis.metrics import dice
from vqseg.presets.outline import INPUTS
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
    source = Source([random_picture(rng) for _ in range(4)], 1, 0.02, is_linear=True)
    started = episodes([source], rng)
    passes, seen = Passes(started.__next__, INPUTS, 8, rng, mirror=True), np.zeros(len(INPUTS))
    inside, outside = [], []
    for _ in itertools.repeat(None, 25):
        inputs, shares = passes.batch()
        assert np.isfinite(inputs).all()
        assert shares.sum(axis=1).max() <= 1.001
        seen += inputs.any(axis=(2, 3)).sum(axis=0)
        labelled = shares[:, :2].sum(axis=1) > 0.99
        for name, found in (("inside", inside), ("outside", outside)):
            found.append(shares[:, 1][(inputs[:, INPUTS.index(name)] == 2) & labelled])
        passes.answered(shares[..., ::2, ::2] + np.float32([[[0.01]], [[1e-3]], [[1e-3]]]))
    assert seen.min() > 0
    assert np.concatenate(inside).mean() > 0.97
    assert np.concatenate(outside).mean() < 0.01
