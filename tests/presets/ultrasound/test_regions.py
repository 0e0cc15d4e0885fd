from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Image, InputError
from vqseg.analysis.metrics import dice
from vqseg.core.threads import thread_limit
from vqseg.phantoms.speckle import lesion_phantom, region_phantom

from ..outline.drawing import Drawing

disc = Drawing((160, 240)).disc


def segment(image, **options):
    return vqseg.segment(image, "ultrasound", **options)


def loop_of(truths, decibels):
    frames = [region_phantom(1 + t, decibels, seed).image.array for seed, t in enumerate(truths)]
    return Image.from_array(frames, frame_axis=0)


def test_the_paper_phantom():
    phantoms = [lesion_phantom(seed) for seed in range(10)]
    found = np.array([segment(p.image, classes=2).labels.array == 2 for p in phantoms])
    lesion = phantoms[0].truth.array == 2
    assert found[:, lesion].mean() > 0.9
    assert found[:, ~lesion].mean() < 0.05


@pytest.mark.parametrize(
    "options", [{}, {"display": "log"}, {"display": "signal-dependent"}, {"blur": 0}]
)
def test_uniform_speckle_is_one_class(options):
    images = [lesion_phantom(seed, contrast="none", **options).image for seed in range(20)]
    assert sum((segment(image).labels.array == 1).all() for image in images) >= 19


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"contrast": -6, "outline": "lobed"}, 0.92),
        ({"contrast": -6, "display": "log"}, 0.92),
        ({"contrast": 3, "display": "signal-dependent"}, 0.92),
        ({"contrast": -20, "radius": 40}, 0.92),
        ({"contrast": -9, "radius": 16}, 0.85),
        ({"contrast": 5, "blur": 0.5, "shape": (100, 300)}, 0.9),
        ({"contrast": -6, "blur": 1, "shape": (40, 48, 56)}, 0.85),
    ],
)
def test_lesions_are_found_and_counted(options, least):
    phantom = lesion_phantom(**options)
    result = segment(phantom.image)
    assert result.classes == (1, 2)
    lesion = result.labels.array == (1 if options["contrast"] < 0 else 2)
    assert dice(lesion, phantom.truth.array == 2) > least


def test_classes_run_from_dark_to_bright_with_their_l2_means():
    truth = np.full((256, 384), 2)
    draw = Drawing(truth.shape)
    truth[draw.disc(128, 90, 60)], truth[draw.disc(128, 290, 60)] = 3, 1
    result = segment(region_phantom(truth, [-6, 0, 6]).image)
    assert (result.labels.array == truth).mean() > 0.97
    np.testing.assert_allclose(result.model.prototypes[:, 0], [8.6, 17.1, 34.1], rtol=0.1)
    probabilities = result.probabilities.array
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)
    assert np.array_equal(probabilities.argmax(axis=0) + 1, result.labels.array)


def test_thick_slices_use_their_spacing():
    z, y, x = np.indices((12, 96, 96))
    ball = np.sqrt((6 * (z - 5.5)) ** 2 + (y - 48) ** 2 + (x - 48) ** 2) < 24
    grey = region_phantom(1 + ball, [0, 6], blur=(0, 1.5, 1.5)).image.array
    assert dice(segment(grey, spacing=(6, 1, 1)).labels.array == 2, ball) > 0.88


def test_asking_for_classes_that_are_not_there_is_noted():
    assert (
        "does not clearly show 2" in segment(lesion_phantom(contrast=0).image, classes=2).notes[0]
    )
    assert not segment(lesion_phantom().image, classes=2).notes


def test_a_border_is_no_class_and_a_mask_replaces_the_field():
    grey = np.pad(lesion_phantom(contrast=0, display="log").image.array, 60)
    labels = segment(grey).labels.array
    assert (labels == np.pad(np.ones((256, 256)), 60)).mean() > 0.995
    mask = Drawing(grey.shape).disc(180, 180, 90)
    assert np.array_equal(segment(grey, mask=mask).labels.array, mask)


def test_a_model_gives_the_same_labels_and_applies_to_other_scans(tmp_path):
    image = lesion_phantom(contrast=-6).image
    result = segment(image)
    result.model.save(tmp_path / "echoes.vqseg")
    again = vqseg.segment(image, model=tmp_path / "echoes.vqseg")
    assert np.array_equal(again.labels.array, result.labels.array)
    other = lesion_phantom(1, contrast=-6, outline="square", blur=(1, 2), shape=(200, 300))
    labels = vqseg.segment(other.image, model=result.model).labels.array
    assert dice(labels == 1, other.truth.array == 2) > 0.95
    healthy = lesion_phantom(2, contrast=0).image
    assert (vqseg.segment(healthy, model=result.model).labels.array == 2).all()


def test_a_damaged_model_and_impossible_counts_are_refused():
    image = lesion_phantom(contrast=-6).image
    model = segment(image).model
    with pytest.raises(InputError, match="model"):
        vqseg.segment(image, model=replace(model, classes=(1, 2, 3)))
    with pytest.raises(InputError, match="3 classes"):
        vqseg.segment(image, model=model, classes=3)
    with pytest.raises(InputError, match="at most 16"):
        segment(image, classes=17)


@pytest.mark.parametrize(("speed", "radius"), [(2, 40), (12, 24)])
def test_a_moving_lesion_is_followed(speed, radius):
    truths = [disc(80, 45 + speed * frame, radius) for frame in range(14)]
    labels = segment(loop_of(truths, [0, -6])).labels.array
    assert np.mean([dice(a == 1, b) for a, b in zip(labels, truths, strict=True)]) > 0.88


def test_a_loop_flickers_less_than_its_frames_alone():
    image = loop_of([disc(80, 120, 50)] * 12, [0, 4])
    together = segment(image).labels.array
    alone = np.array([segment(frame, classes=2).labels.array for frame in image.array])
    assert (together[1:] != together[:-1]).mean() < 0.3 * (alone[1:] != alone[:-1]).mean()


def test_class_numbers_hold_when_a_lesion_comes_into_view():
    truths = [disc(80, 120, 40) & (frame >= 8) for frame in range(16)]
    labels = segment(loop_of(truths, [0, -8])).labels.array
    assert (labels[:7] == 2).all()
    assert all(dice(frame == 1, truths[-1]) > 0.9 for frame in labels[9:])


def test_a_frozen_loop_of_uniform_speckle_is_one_class():
    for seed in range(4):
        frames = [lesion_phantom(seed, contrast=0).image.array] * 10
        assert segment(Image.from_array(frames, frame_axis=0)).classes == (1,)


def test_labels_depend_on_neither_threads_nor_scale_nor_memory_order():
    grey = lesion_phantom(contrast=-6, shape=(400, 500)).image.array
    with thread_limit(1):
        expected = segment(grey).labels.array
    with thread_limit(3):
        assert np.array_equal(segment(np.asfortranarray(grey)).labels.array, expected)
    for scale in (1e-9, 1e9):
        assert (segment(grey * scale).labels.array == expected).mean() > 0.999


@pytest.mark.parametrize("shape", [(1, 3), (2, 50), (5, 5), (20, 20), (3, 30, 30)])
@pytest.mark.parametrize("classes", [None, 3])
@pytest.mark.filterwarnings("error")
def test_tiny_flat_and_signed_images_get_labels(rng, shape, classes):
    flat = rng.normal(7, 1e-9, shape)  # a constant image is refused; this one is so in float32
    for grey in (flat, rng.rayleigh(size=shape), rng.normal(size=shape)):
        result = segment(grey, classes=classes)
        assert set(np.unique(result.labels.array)) <= set(result.classes)
        if classes or grey.size > 3:  # three pixels may well differ
            assert len(result.classes) == (classes or 1)


@pytest.mark.parametrize(
    ("shape", "thickness"), [((4, 150, 150), 1), ((16, 120, 120), 12), ((50, 60, 70), 1)]
)
def test_uniform_volumes_are_one_class_however_they_are_sliced(shape, thickness):
    for seed in range(3):
        blur = (1.5 / thickness, 1.5)
        grey = lesion_phantom(seed, contrast=0, shape=shape, blur=blur).image.array
        assert segment(grey, spacing=(thickness, 1, 1)).classes == (1,)


@pytest.mark.parametrize(("size", "decibels"), [(96, -14), (96, -20), (128, 14), (256, 20)])
@pytest.mark.parametrize("seed", range(3))
def test_a_strong_lesion_s_border_is_not_taken_for_noise_or_anatomy(size, decibels, seed):
    image = lesion_phantom(seed, contrast=decibels, shape=(size, size)).image
    assert vqseg.segment(image, "ultrasound").classes == (1, 2)
