"""A model on another grey scale gives the right labels or none, and spikes change nothing."""

import numpy as np
import pytest

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom, region_phantom

PHANTOM = lesion_phantom(contrast=-8, shape=(128, 128), blur=(1, 1.5), display="log")
PICTURE = PHANTOM.image.array.astype(np.uint8)


@pytest.fixture(scope="module", params=["l2lvq", "ultrasound"])
def fitted(request):
    return vqseg.segment(PICTURE, request.param, classes=2)


@pytest.mark.parametrize("step", [np.uint16(257), np.uint16(256), 1 / 255])
def test_the_same_picture_in_another_type(fitted, step):
    result = vqseg.segment(PICTURE * step, model=fitted.model)
    assert (result.labels.array == fitted.labels.array).mean() > 0.995
    assert np.abs(result.probabilities.array - fitted.probabilities.array).mean() < 0.01
    theirs = vqseg.segment(PICTURE * step, fitted.model.preset, classes=2)
    back = vqseg.segment(PICTURE, model=theirs.model)
    assert (back.labels.array == theirs.labels.array).mean() > 0.98


@pytest.mark.parametrize(("gain", "offset"), [(16, 0), (2, 0), (0.3, 0), (1e-4, 0), (1, 1000)])
def test_any_other_scale_is_refused(fitted, gain, offset):
    with pytest.raises(vqseg.InputError, match="another grey scale"):
        vqseg.segment(PICTURE * float(gain) + offset, model=fitted.model)


def test_a_picture_in_the_models_bytes_may_be_dark(fitted):
    dark = PICTURE // 4
    dark[::16, ::16] = 220
    assert (vqseg.segment(dark, model=fitted.model).labels.array == 1).mean() > 0.9


def test_twice_the_gain_is_refused_where_it_leaves_several_classes():
    bands = np.arange(256) // 64 + np.ones((128, 1), int)
    options = {"decibels": [-24, -12, -4, 3], "blur": 1}
    picture, other = (region_phantom(bands, seed=seed, **options).image.array for seed in (0, 1))
    model = vqseg.segment(picture, "ultrasound", classes=4).model
    assert (vqseg.segment(1.15 * other, model=model).labels.array == bands).mean() > 0.9
    assert (vqseg.segment(other[:, 128:], model=model).labels.array == bands[:, 128:]).mean() > 0.9
    with pytest.raises(vqseg.InputError, match="another grey scale"):
        vqseg.segment(2.0 * other, model=model)


def test_a_scan_that_shows_one_class_is_not_refused(fitted):
    labels = vqseg.segment(PICTURE[:24], model=fitted.model).labels.array
    assert (labels == 2).mean() > 0.95


@pytest.mark.parametrize("is_painted", [False, True])
def test_channels_with_another_zero_are_refused(is_painted):
    brain = brain_phantom(spacing=4)
    t1, mask = brain.image.array[0], brain.mask.array > 0
    how = {"scribbles": brain.truth.array} if is_painted else {"classes": 3}
    scored = (t1 - t1[mask].mean()) / t1[mask].std()
    for known, other in (t1, scored), (t1, t1 + 3 * t1.max()), (scored, t1):
        result = vqseg.segment(known, "multispectral", mask=mask, **how)
        again = vqseg.segment(300 * known, model=result.model, mask=mask)
        assert (again.labels.array == result.labels.array)[mask].mean() > 0.8
        with pytest.raises(vqseg.InputError, match="another grey scale"):
            vqseg.segment(other, model=result.model, mask=mask)


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral"])
def test_a_spike_claims_no_class(preset, rng):
    truth = np.repeat([1, 2], 128) * np.ones((256, 1), int)
    picture = rng.normal(truth, 0.1)
    picture[50, 50] = 1e6
    assert (vqseg.segment(picture, preset, classes=2).labels.array == truth).mean() > 0.97


def test_validation_shows_a_scan_on_another_scale(tmp_path):
    for name, gain in ("a", 1.0), ("b", 1.0), ("c", 20.0):
        np.save(tmp_path / f"{name}.npy", PICTURE * gain)
        np.save(tmp_path / f"{name}_labels.npy", PHANTOM.truth.array)
    assert vqseg.train(tmp_path, "l2lvq").settings["cross_validation"]["dice"]["1"] < 0.7
