import numpy as np
import pytest

import vqseg
from vqseg import Image, InputError


def stripes(rng, scales=(10, 30), shape=(60, 90)):
    truth = 1 + np.arange(shape[-1]) * len(scales) // shape[-1] + np.zeros(shape, int)
    return rng.rayleigh(np.array(scales)[truth - 1]), truth


@pytest.mark.parametrize("shape", [(60, 90), (12, 20, 90)])
def test_classes_are_numbered_from_the_darkest(rng, shape):
    image, truth = stripes(rng, (30, 10), shape)
    assert (vqseg.segment(image, "l2lvq").labels.array == 3 - truth).mean() > 0.93


@pytest.mark.parametrize("classes", range(2, 9))
def test_every_class_is_used_and_probabilities_agree(rng, classes):
    result = vqseg.segment(stripes(rng)[0], "l2lvq", classes=classes)
    assert np.unique(result.labels.array).tolist() == list(range(1, classes + 1))
    assert (np.diff(np.square(result.model.prototypes).mean(axis=1)) > 0).all()
    probabilities = result.probabilities.array
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(axis=0) + 1, result.labels.array)


def test_prototypes_are_l2_means(rng):
    prototypes = vqseg.segment(stripes(rng, shape=(60, 600))[0], "l2lvq").model.prototypes
    np.testing.assert_allclose(prototypes.mean(axis=1), np.sqrt(2) * np.array([10, 30]), rtol=0.05)


def test_scribbles_give_their_own_values_and_keep_them(rng):
    image, truth = stripes(rng)
    strokes = np.zeros_like(truth)
    strokes[10:50, 10:14], strokes[10:50, 70:74], strokes[0, 0] = 300, 5, 5
    result = vqseg.segment(image, "l2lvq", scribbles=strokes)
    assert (result.labels.array == np.where(truth == 1, 300, 5)).mean() > 0.93
    assert result.labels.array[0, 0] == 5
    assert result.probabilities.array[:, 0, 0].tolist() == [1, 0]


def test_nothing_outside_the_mask_matters(rng):
    image, _ = stripes(rng)
    mask = np.zeros(image.shape, bool)
    mask[10:50, 20:80] = True
    expected = vqseg.segment(image, "l2lvq", mask=mask).labels.array
    np.testing.assert_array_equal(expected != 0, mask)
    for changed, given in [
        (np.where(mask, image, -1e6), mask),
        (np.where(mask, image, np.nan), None),
    ]:
        np.testing.assert_array_equal(
            vqseg.segment(changed, "l2lvq", mask=given).labels.array, expected
        )


def test_scale_does_not_matter(rng):
    image, _ = stripes(rng)
    labels = [
        vqseg.segment(image * scale, "l2lvq").labels.array for scale in (2.0**-60, 1, 2.0**60)
    ]
    assert (labels[0] == labels[1]).all() and (labels[1] == labels[2]).all()


def test_a_loop_shares_one_codebook(rng):
    frames = np.stack([stripes(rng)[0], stripes(rng, (30, 30))[0], stripes(rng, (10, 10))[0]])
    labels = vqseg.segment(Image.from_array(frames, frame_axis=0), "l2lvq").labels.array
    np.testing.assert_allclose(labels.mean(axis=(1, 2)), [1.5, 2, 1], atol=0.05)


def test_a_model_refuses_other_channels(rng):
    image, _ = stripes(rng)
    model = vqseg.segment([image, image], "l2lvq").model
    with pytest.raises(InputError, match="1 channel"):
        vqseg.segment(image, model=model)


def test_a_real_image(data):
    image = vqseg.read_image(data / "ultrasound/breast/test/case022.png")
    labels = vqseg.segment(image, "l2lvq", classes=4).labels.array
    assert (np.diff([image.array[labels == value].mean() for value in (1, 2, 3, 4)]) > 0).all()
