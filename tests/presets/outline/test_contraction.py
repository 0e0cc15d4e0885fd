"""The whole contraction of a ventricle is read, and the parts that match frames are exact."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

import vqseg
from recipes.cine.heart import heart_phantom
from recipes.cine.morph import morph_loop
from recipes.cine.pairs import Pairs
from vqseg.analysis.metrics import dice
from vqseg.analysis.ventricle import trace_view
from vqseg.core.model import read_model
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.cine import matching
from vqseg.presets.outline.cine.matching import CELLS, INPUTS, grid_points, sample_view
from vqseg.presets.outline.cine.tissue import Slip


def follow(frames, first):
    image = vqseg.Image.from_array(frames, frame_axis=0)
    result = vqseg.segment(image, "ultrasound", scribbles=1 + np.uint8(first))
    assert not result.notes
    return result.labels.array == 2


def ejection_fraction(masks):
    volumes = trace_view(np.uint8(masks)).volumes
    return 1 - volumes.min() / volumes.max()


@pytest.mark.parametrize("strength", [0.45, 1])
def test_weak_and_strong_hearts_are_read_within_a_tenth(strength):
    found, true, scores = [], [], []
    for seed in range(6):
        loop = heart_phantom(seed, strength, frames=48, period=32)
        truth = loop.truth.array == 2
        masks = follow(loop.image.array, truth[0])
        scores += map(dice, masks, truth)
        found.append(ejection_fraction(masks))
        true.append(ejection_fraction(truth))
    assert np.mean(found) == pytest.approx(np.mean(true), rel=0.1)
    assert np.mean(scores) > 0.925


def test_a_heart_that_stands_still_is_given_no_contraction():
    loop = heart_phantom(0, 0, frames=40, period=24)
    areas = follow(loop.image.array, loop.truth.array[0] == 2).sum(axis=(1, 2))
    assert areas.min() > 0.9 * areas.max()


@pytest.mark.parametrize("start", [0, 15])
def test_the_border_is_followed_where_the_wall_moves_less(rng, start):
    rows, columns = np.indices((112, 112)) - 56.0
    wall, frames, truth = speckle(np.ones(rows.shape), rng, 0.8), [], []
    for frame in range(start, start + 61):
        squeeze = np.sin(np.pi * frame / 30) ** 2
        cavity = np.hypot(rows / (32 - 6 * squeeze), columns / (17 - 6 * squeeze)) < 1
        down, across = rows / (1 - 0.1 * squeeze), columns / (1 - 0.1 * squeeze)
        level = np.where(cavity, 12.0, np.where(np.hypot(down / 42, across / 27) < 1, 50, 95))
        lasting = ndimage.map_coordinates(wall, [56 + down, 56 + across], order=1, mode="reflect")
        grain = 0.7 * lasting + 0.3 * speckle(np.ones(rows.shape), rng, 0.8)
        frames.append(ndimage.gaussian_filter(level, 1) * grain)
        truth.append(cavity)
    masks = follow(np.array(frames), truth[0])
    found, true = (np.sum(each, axis=(1, 2)) for each in (masks, truth))
    assert found.min() / found.max() == pytest.approx(true.min() / true.max(), abs=0.05)
    assert dice(masks[-1], truth[-1]) > 0.96  # two beats later


def test_a_real_heart_reads_its_ejection_fraction(data):
    folder = data / "ultrasound" / "loops" / "heart"
    truth = vqseg.read_labels(folder / "mask.nii.gz")
    first = replace(truth, stack=1 + np.uint8(truth.stack[0] > 0)[np.newaxis])
    result = vqseg.segment(folder / "image.nii.gz", "ultrasound", scribbles=first)
    found, true = (vqseg.ventricle(a).medians["ejection_fraction"] for a in (result, truth))
    assert found == pytest.approx(true, rel=0.1)
    assert np.mean(list(map(dice, result.labels.array == 2, truth.array > 0))) > 0.925


def test_real_ends_are_read_without_bias(data):
    errors, shares = [], np.sin(np.linspace(0, np.pi / 2, 12)) ** 2
    for path in sorted((data / "ultrasound" / "heart" / "beats").glob("*_ED.png"))[1::2]:
        ends = [path, path.with_name(path.name.replace("_ED", "_ES"))]
        images = [vqseg.read_image(end).grey()[::2, ::2] for end in ends]
        labels = [vqseg.read_labels(end.with_stem(f"{end.stem}_labels")).array for end in ends]
        frames, truth = morph_loop(images, [each[::2, ::2] == 1 for each in labels], shares)
        errors.append(ejection_fraction(follow(frames, truth[0])) - ejection_fraction(truth))
    assert abs(np.mean(errors)) < 0.04
    assert np.mean(np.abs(errors)) < 0.07


@pytest.mark.parametrize("zoom", [0.5, 1, 3.3])
def test_a_view_samples_the_image_at_its_pose(rng, zoom):
    image = ndimage.gaussian_filter(rng.normal(size=(400, 420)), 20)
    pose = np.array([[zoom, 0.2 * zoom, 31.3], [-0.1 * zoom, 1.3 * zoom, 52.7]])
    points = cv2.transform(grid_points(CELLS), pose)
    expected = ndimage.map_coordinates(image, [points[..., 1], points[..., 0]], order=1)
    np.testing.assert_allclose(sample_view(image, pose), expected, atol=0.04 * image.std())


def test_the_shipped_network_is_small_and_explains_most_simulated_motion():
    model = read_model(matching.SHIPPED)[0]
    assert sum(array.nbytes for array in model.arrays.values()) <= 700_000
    rng = np.random.default_rng(0)
    scan = np.uint8(ndimage.gaussian_filter(rng.uniform(0, 255, (150, 150)), 1))
    inputs, targets = Pairs(rng, [(scan, [np.pad(np.ones((50, 50), bool), 50)])], 64, 4).batch()
    errors = []
    for planes, (x, y, normal_x, normal_y, weights, absence) in zip(inputs, targets, strict=True):
        if not absence.any():
            found = matching.shipped_network().probabilities(dict(zip(INPUTS, planes, strict=True)))
            read = np.tensordot(matching.STEPS.T, found[:-1], 1) / found[:-1].sum(axis=0)
            normal, true = np.array([normal_x, normal_y]), np.array([x, y])
            across = [abs((left * normal).sum(axis=0)) for left in (true - read, true)]
            errors.append([np.average(each, weights=weights) for each in across])
    left, whole = np.mean(errors, axis=0)
    assert left < 0.5 * whole


def test_slip_is_learnt_from_what_keeps_in_step_with_the_strain():
    frames = np.arange(300)
    strains, wander = -0.1 * np.sin(np.pi * frames / 30) ** 2, 0.1 * np.sin(frames / 40)
    for ratio in (0, 0.6):
        slip = Slip()
        for strain, error in zip(strains, wander, strict=True):
            slip.learn(strain, (1 + ratio) * strain + error)
        assert slip.ratio == pytest.approx(ratio, abs=0.03)
