"""The simulations that the brain's networks learn from."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

pytest.importorskip("torch")

import torch

from recipes.brain import abnormal, disease, labeller, refiner
from recipes.brain.average import average_brain
from recipes.brain.contrasts import draw_contrast
from recipes.brain.heads import BONE, RIM, from_label_map, from_scan
from recipes.brain.patch import Patch
from recipes.brain.placing import affine_points
from recipes.brain.train import RECIPES, Batches
from vqseg.networks.inference import Encoder
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.phantoms.head import head_phantom
from vqseg.presets.brain.network_inputs import LABELLER_CLASSES, LABELLER_INPUTS, OPPOSITE
from vqseg.presets.brain.networks import shipped

CLASSES = LABELLER_CLASSES[:-1]


@pytest.fixture(scope="module")
def phantom():
    return head_phantom()


@pytest.fixture(scope="module")
def head(phantom):
    head = from_scan(phantom.image.array[0], phantom.structures.array)
    is_skull = ndimage.binary_dilation(head.codes >> 8, iterations=2) & (head.codes >> 8 == 0)
    head.codes[is_skull] += 256 * BONE
    return head


@pytest.fixture(scope="module")
def infarcts():
    return [np.linalg.norm(np.indices((78, 94, 68)).T - (22, 45, 36), axis=-1).T < 10]


@pytest.fixture
def patch(head, rng):
    matrix = 2.0 * np.eye(3)
    points = affine_points(head.pose.centre, matrix, (72, 88, 72))
    contrasts = [draw_contrast(head, kind, rng) for kind in ("own", "FLAIR")]
    return Patch.sample(head, contrasts, CLASSES, matrix, points)


def test_a_patch_is_the_head_interpolated(head, patch):
    t1 = (head.codes % 256) / 100
    expected = ndimage.map_coordinates(t1, patch.points / 2, order=1, mode="nearest")
    np.testing.assert_allclose(patch.images[0], expected, atol=0.01)
    true = np.isin(head.codes >> 8, (10, 49)).sum()
    assert patch.fraction([10]).sum() == pytest.approx(true, rel=0.03)


@pytest.mark.parametrize("shift", [-1, 1])
def test_resizing_changes_one_structure_and_leaves_the_far_ones(patch, rng, shift):
    before = patch.fractions.sum(axis=(1, 2, 3))
    disease.Resize((17,), shift=(shift, shift), unevenness=(0, 0))(patch, rng)
    change = dict(
        zip(CLASSES, patch.fractions.sum(axis=(1, 2, 3)) / (before + 1e-6) - 1, strict=True)
    )
    assert 0.1 < -shift * change[17] < 0.6
    assert abs(change[11]) < 0.01


def test_a_lost_surface_turns_into_fluid_in_the_image_too(patch, rng):
    volume, image = patch.fraction([17]).sum(), patch.images[0].copy()
    disease.LoseSurface(17, loss=(0.3, 0.3), impurity=(0, 0))(patch, rng)
    lost = volume - patch.fraction([17]).sum()
    assert 0.2 < lost / volume < 0.5
    t1 = patch.contrasts[0]
    assert (image - patch.images[0]).sum() == pytest.approx(lost * (t1.grey - t1.fluid), rel=0.25)


@pytest.mark.parametrize("kind", ["tumour", "infarct", "resection"])
def test_focal_disease_shows_where_it_is_marked(patch, infarcts, rng, kind):
    transform = {
        "tumour": disease.Tumour(),
        "infarct": disease.Infarct(infarcts),
        "resection": disease.Resection(),
    }[kind]
    before = patch.images.copy()
    transform(patch, rng)
    change, marked = np.abs(patch.images - before).max(axis=0), patch.abnormal > 0.5
    assert marked.sum() > 100
    assert np.median(change[marked]) > 0.15
    assert change[~marked].mean() < 0.01
    np.testing.assert_allclose(patch.fractions.sum(axis=0), 1, atol=1e-4)


def test_a_pair_differs_only_by_its_atrophy(head, infarcts, rng):
    examples = refiner.RefinerExamples([head], infarcts, rng)
    for (first, before), (second, after) in (examples.draw(2) for _ in range(4)):
        assert np.median(np.abs(first - second)) < 0.01
        assert np.abs(before - after).max() > 0.01


def test_the_paired_loss_charges_for_a_loss_that_is_not_read():
    true = torch.zeros(2, 5, 1000)
    true[0, 1, :400] = true[1, 1, :300] = 1
    true[:, 0] = 1 - true[:, 1]
    blind = true[[0, 0]]
    weighted, plain = (refiner.paired_loss(blind, true, weight, 100, lean=0) for weight in (3, 0))
    penalty = weighted - plain
    assert penalty.item() == pytest.approx(100 / (400 + 100), abs=1e-4)


def test_the_paired_loss_charges_more_for_too_little_of_a_change_than_for_too_much():
    def pair(left):
        fractions = torch.zeros(2, 5, 1000)
        fractions[0, 1, :400] = fractions[1, 1, :left] = 1
        fractions[:, 0] = 1 - fractions[:, 1]
        return fractions

    little, much = (
        refiner.paired_loss(pair(left), pair(300), 3)
        - refiner.paired_loss(pair(left), pair(300), 0)
        for left in (350, 250)
    )
    assert little > 2 * much > 0


def test_the_pooled_loss_charges_for_a_finding_in_a_healthy_head():
    true, found = torch.zeros(2, 2, 16, 16, 16), torch.zeros(2, 2, 8, 8, 8)
    true[:, 0] = found[:, 0] = 1
    clean = abnormal.pooled_loss(found, true, entropy=0)
    found[0, :, :4] = found[0, [1, 0], :4]
    assert clean < 1e-3 < 0.2 < abnormal.pooled_loss(found, true, entropy=0)


def test_the_shipped_labeller_answers_its_examples_on_the_left(head, infarcts, rng):
    inputs, shares = Batches(labeller.LabellerExamples([head], infarcts, rng), 8).batch()
    found = [
        shipped("labeller").probabilities(dict(zip(LABELLER_INPUTS, x, strict=True)))
        for x in inputs
    ]
    assert np.mean((np.argmax(found, axis=1) == shares.argmax(axis=1))[shares.any(axis=1)]) > 0.85
    is_opposite = shares[:, LABELLER_CLASSES.index(OPPOSITE)] > 0.5
    assert np.mean(inputs[:, LABELLER_INPUTS.index("right")][is_opposite] > 0) > 0.85


@pytest.mark.parametrize("name", ["finder", "skull"])
def test_brain_extraction_tells_its_heads_from_the_rest(head, infarcts, rng, name):
    examples = RECIPES[name].examples([head], infarcts, rng)
    agreements = {True: [], False: []}
    for inputs, fractions in (pair for _ in range(30) for pair in examples.draw(3)):
        found = shipped(name).probabilities({"signal": inputs[0]})
        agreements[fractions[1:].any()].append(np.mean(found.argmax(0) == fractions.argmax(0)))
    assert min(np.median(values) for values in agreements.values()) > 0.97


def test_a_label_maps_outer_csf_is_trimmed_but_is_intracranial(rng):
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0)
    labels = np.array([4, 2, 3, 24, 515, 0])[np.digitize(radius, [4, 9, 13, 19, 22])]
    head = from_label_map(labels, rng)
    assert (head.codes >> 8)[12, 12, [12, 15, 17, 20, 22]].tolist() == [4, 2, 3, RIM, BONE]
    dura = 1.7  # mm: the mean depth of one layer of 2 mm voxels
    assert head.intracranial.sum() * 4**3 == pytest.approx(
        4 / 3 * np.pi * (19 - dura) ** 3, rel=0.05
    )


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


def test_a_volume_network_learns_and_runs_alike_in_onnx_runtime(head, infarcts, rng):
    torch.manual_seed(0)
    count, recipe = len(LABELLER_CLASSES), RECIPES["labeller"]
    layout = Layout(3, LABELLER_INPUTS, (8, 8), (0, 1), 1, count, count)
    trainer = Trainer(Network(layout), 24, 0.05, settled=0.2, loss=recipe.loss, subsampling=3)
    pairs = recipe.examples([head], infarcts, rng).draw(2)
    first, *_, last = trainer.run(Batches(SimpleNamespace(draw=lambda _: pairs)), 6)
    assert last < 0.8 * first
    inputs = np.float32(pairs[0][0])
    encoder = Encoder(layout, trainer.network.to_arrays())
    found = encoder.probabilities(dict(zip(LABELLER_INPUTS, inputs, strict=True)))
    expected = trainer.network.eval()(torch.from_numpy(inputs[None]).to(trainer.device))[0]
    np.testing.assert_allclose(found, expected.numpy(force=True), atol=0.02)
