"""The simulation that the 3-D outline network learns from."""

import numpy as np
import pytest

from recipes.brain.heads import from_scan
from recipes.outline.objects import random_image
from recipes.solid.bodies import simulate_body
from recipes.solid.examples import PROMPTS, Episode
from recipes.solid.patients import (
    simulate_lesion,
    simulate_organs,
    simulate_plaques,
    simulate_structures,
)
from recipes.solid.solids import SMALLEST
from recipes.solid.sweeps import sweep_image
from vqseg.analysis.metrics import dice
from vqseg.imaging.filters import block_means
from vqseg.phantoms.head import head_phantom
from vqseg.presets.outline.solid_inputs import SOLID_INPUTS


def test_every_simulation_gives_an_object_in_one_or_two_channels(rng):
    phantom = head_phantom()
    head = from_scan(phantom.image.array[0], phantom.structures.array)
    infarct = np.pad(np.ones((12, 14, 12), bool), ((25, 54), (45, 50), (40, 39)))
    for simulate in (
        lambda: simulate_lesion(head, [infarct], rng),
        lambda: simulate_structures(head, rng),
        lambda: simulate_plaques(head, rng),
        lambda: simulate_organs(head, rng),
        lambda: simulate_body(rng),
        lambda: sweep_image(random_image(rng), rng),
    ):
        solids = [solid for _ in range(3) for solid in simulate()]
        assert solids
        for channels, shares, _ in solids:
            assert channels.shape in ((1, *shares.shape), (2, *shares.shape))
            assert np.count_nonzero(shares >= 127) > SMALLEST
            assert np.ptp(channels, axis=(1, 2, 3)).min() > 200


def test_a_swept_image_keeps_its_object_on_its_picture(rng):
    mask = np.pad(np.ones((40, 60), bool), ((30, 70), (90, 50)))
    for _ in range(4):
        (solid,) = sweep_image((np.uint8(40 + 150 * mask), [mask]), rng)
        assert np.mean(solid.channels[0][solid.shares > 200] > 100) > 0.95


@pytest.mark.parametrize("kind", PROMPTS)
def test_prompts_and_answers_agree_with_the_truth_in_every_pass(kind, rng):
    inside, outside, echoes = [], [], []
    for solid in [solid for _ in range(5) for solid in simulate_body(rng)]:
        episode, goes_on = Episode(rng, solid, kind), True
        first = episode.prompt
        while goes_on:
            inputs, (truth, shown) = episode.example()
            assert np.isfinite([inputs[name] for name in SOLID_INPUTS]).all()
            if episode.prompt is first:
                inside.append(truth[(inputs["strokes"] > 1.2) & (shown == 1)])
                outside.append(truth[(inputs["strokes"] < -1.2) & (shown == 1)])
            if episode.passes:  # the last answer was right, however its axes were turned
                echoes.append(dice(inputs["last"] * shown > 0, truth * shown > 0.5))
            answer = block_means(truth * shown, 2).clip(0.001, 0.999)
            goes_on = episode.advance(np.array([1 - answer, answer]))
        # Corrections of right answers lie on the border, so they are judged by voxel, not by cell.
        assert episode.mask[*episode.prompt.inside[len(first.inside) :].T].all()
        assert not episode.mask[*episode.prompt.outside[len(first.outside) :].T].any()
    assert np.median(echoes) > 0.85
    for marked, is_object in ((np.concatenate(inside), 1), (np.concatenate(outside), 0)):
        assert not len(marked) or abs(marked.mean() - is_object) < 0.25
