"""The shipped networks, one at a time, on the head phantom."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from vqseg.analysis.metrics import dice
from vqseg.imaging.resample import resample_array
from vqseg.phantoms.head import head_phantom
from vqseg.presets.brain.abnormal import predict_abnormal
from vqseg.presets.brain.contrast_classifier import classify_contrast
from vqseg.presets.brain.extraction import Signal, find_brain
from vqseg.presets.brain.intracranial import find_cranium
from vqseg.presets.brain.labeller import label_structures
from vqseg.presets.brain.refiner import refine_deep_structures


@pytest.fixture(scope="module")
def head():
    return head_phantom(spacing=2)


def run_networks(volume, grid):
    signal = Signal.of(volume, grid)
    detection = find_brain(signal)
    return signal, detection, label_structures(signal, detection)


@pytest.fixture(scope="module")
def healthy(head):
    return run_networks(head.image.array[0], head.image.grid)


def ball(head, radius):
    structures = head.structures.array
    centre = np.argwhere(structures == 12).mean(axis=0) + np.array([-6, 6, 10])
    distances = 2 * np.linalg.norm(np.indices(structures.shape).T - centre, axis=-1).T
    return (distances < radius) & (structures > 0) & (structures != 4)


@pytest.mark.parametrize(("channel", "contrast"), [(0, "T1w"), (1, "T2w"), (3, "FLAIR")])
def test_a_contrast_is_told_whatever_its_scale(head, healthy, channel, contrast):
    for scale in (1e-3, 50):
        signal = Signal.of(scale * head.image.array[channel], head.image.grid)
        found = classify_contrast(signal, healthy[2])
        assert max(found, key=found.get) == contrast


def test_a_healthy_head_has_nothing_abnormal(healthy):
    signal, detection, posteriors = healthy
    assert not predict_abnormal([signal], ["T1w"], detection, posteriors).any()
    assert predict_abnormal([signal], ["CT"], detection, posteriors) is None


@pytest.mark.parametrize(("channel", "contrast"), [(0, "T1w"), (1, "T2w"), (3, "FLAIR")])
def test_a_cavity_is_found_in_any_one_contrast(head, channel, contrast):
    image, cavity = head.image.array[channel].copy(), ball(head, 22)
    image[cavity] = np.median(image[head.structures.array == 4])
    signal, detection, posteriors = run_networks(image, head.image.grid)
    found = predict_abnormal([signal], [contrast], detection, posteriors)
    assert dice(resample_array(found, posteriors.cells, head.image.grid) > 0.5, cavity) > 0.8


def test_an_empty_skull_is_no_brain(head):
    depth = ndimage.distance_transform_edt(head.structures.array == 0)
    skull = np.where((depth > 1) & (depth < 4.5), 900.0, -1000.0)
    assert find_brain(Signal.of(skull, head.image.grid)) is None


def test_the_skull_holds_as_much_when_the_brain_shrinks(head, healthy):
    t1, brain = head.image.array[0], head.structures.array > 0
    lost = brain & ~ndimage.binary_erosion(brain)
    assert lost.sum() > 0.06 * brain.sum()
    shrunk = np.where(lost, np.median(t1[head.structures.array == 4]), t1)
    signals = healthy[0], Signal.of(shrunk, head.image.grid)
    before, after = (find_cranium(each, find_brain(each).cells).sum() for each in signals)
    assert after == pytest.approx(before, rel=0.01)
    assert before > healthy[1].brain.sum()


def test_the_refiner_reads_a_shell_that_the_labeller_was_not_shown():
    head = head_phantom(spacing=1, bias=0)
    t1, structures, grid = head.image.array[0], head.structures.array, head.image.grid
    signal, _, posteriors = run_networks(t1, grid)
    own = np.isin(structures, (17, 53))
    depth = ndimage.gaussian_filter(np.float32(own), 1.5)
    shell = own & (depth < np.quantile(depth[own], 0.3))
    volumes = []
    for image in (t1, np.where(shell, np.median(t1[structures == 4]), t1)):
        seen = replace(posteriors, signal=Signal.of(image, grid).on(posteriors.cells))
        refined = refine_deep_structures(image, grid, signal.air, seen)
        np.testing.assert_allclose(refined.probabilities.sum(axis=0), 1, atol=0.01)
        volumes.append(refined.of([17]).sum())
    assert 1 - volumes[1] / volumes[0] == pytest.approx(0.3, rel=0.2)
