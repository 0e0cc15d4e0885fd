"""The simulations that the brain's networks learn from."""

import numpy as np
import pytest
from scipy import ndimage

pytest.importorskip("torch")

from recipes.brain.average import average_brain
from recipes.brain.extraction import FinderExamples
from recipes.brain.heads import RIM, from_label_map, from_scan
from recipes.brain.labeller import LabellerExamples
from vqseg.networks.inference import Encoder
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.phantoms.head import head_phantom
from vqseg.presets.brain.network_inputs import LABELLER_CLASSES, LABELLER_INPUTS, OPPOSITE
from vqseg.presets.brain.networks import shipped


@pytest.fixture(scope="module")
def phantom():
    return head_phantom()


@pytest.fixture(scope="module")
def head(phantom):
    return from_scan(phantom.image.array[0], phantom.structures.array)


def test_the_shipped_labeller_answers_its_examples_on_the_left(head, rng):
    inputs, shares = LabellerExamples([head], 8, rng).batch()
    found = [
        shipped("labeller").probabilities(dict(zip(LABELLER_INPUTS, x, strict=True)))
        for x in inputs
    ]
    assert np.mean((np.argmax(found, axis=1) == shares.argmax(axis=1))[shares.any(axis=1)]) > 0.85
    is_opposite = shares[:, LABELLER_CLASSES.index(OPPOSITE)] > 0.5
    assert np.mean(inputs[:, LABELLER_INPUTS.index("right")][is_opposite] > 0) > 0.85


def test_the_shipped_finder_tells_its_heads_from_the_rest(head, rng):
    examples = FinderExamples([head], 1, rng)
    for is_head in (True, False):
        pairs = [examples.example((48, 56, 48), is_head) for _ in range(8)]
        found = [shipped("finder").probabilities({"signal": inputs[0]}) for inputs, _ in pairs]
        agreement = [
            np.mean(f.argmax(0) == s.argmax(0)) for f, (_, s) in zip(found, pairs, strict=True)
        ]
        assert np.median(agreement) > 0.97
        assert all(shares[1:].any() == is_head for _, shares in pairs)


def test_a_label_maps_outer_csf_is_trimmed(rng):
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0)
    labels = np.array([4, 2, 3, 24, 515, 0])[np.digitize(radius, [4, 9, 13, 19, 22])]
    regions = from_label_map(labels, rng).codes >> 8
    assert regions[12, 12, [12, 15, 17, 20, 22]].tolist() == [4, 2, 3, RIM, 0]


def test_a_scan_keeps_none_of_its_scanners_shading(phantom):
    t1, structures = phantom.image.array[0], phantom.structures.array
    radius = np.linalg.norm(np.indices(t1.shape).T - np.array(t1.shape) / 2, axis=-1).T
    levels = from_scan(t1 * np.exp(-((radius / 55) ** 2)), structures).codes % 256
    white = ndimage.binary_erosion(np.isin(structures, (2, 41)))
    inner, outer = (np.median(levels[white & part]) for part in (radius < 18, radius > 27))
    assert inner == pytest.approx(outer, rel=0.03)


def test_the_average_of_one_head_is_that_head(head, phantom):
    average, true = average_brain([head]), phantom.structures.array
    assert np.count_nonzero(average == 10) == pytest.approx(np.count_nonzero(true == 10), rel=0.2)


def test_a_volume_network_learns_and_runs_alike_in_onnx_runtime(head, rng):
    import torch

    torch.manual_seed(0)
    layout = Layout(
        3, LABELLER_INPUTS, (8, 8), (0, 1), 1, len(LABELLER_CLASSES), len(LABELLER_CLASSES)
    )
    trainer, examples = (
        Trainer(Network(layout), 24, 0.05, settled=0.2, subsampling=3),
        LabellerExamples([head], 1, rng),
    )
    batch = examples.batch()
    examples.batch = lambda: batch
    first, *_, last = trainer.run(examples, 6)
    assert last < 0.8 * first
    found = Encoder(layout, trainer.network.to_arrays()).probabilities(
        dict(zip(LABELLER_INPUTS, batch[0][0], strict=True))
    )
    expected = trainer.network.eval()(torch.from_numpy(batch[0]).to(trainer.device))[0]
    np.testing.assert_allclose(found, expected.numpy(force=True), atol=0.02)
