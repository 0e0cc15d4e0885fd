import numpy as np
import pytest

import vqseg
from vqseg import Image, InputError


@pytest.fixture
def picture(rng):
    return rng.rayleigh(np.repeat([15, 50], 30), (50, 60)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("scale", [np.uint8(1), 1 / 255])
def test_colour_arrays_are_pictures(picture, channels, scale):
    colour = np.dstack([picture] * 3 + [np.full_like(picture, 255)])[..., :channels] * scale
    result = vqseg.segment(colour, "l2lvq")
    assert result.model.channels == 1
    assert (result.labels.array == vqseg.segment(picture, "l2lvq").labels.array).mean() > 0.999


def test_a_list_of_images_is_channels(picture):
    images = [Image.from_array(picture), Image.from_array(255 - picture)]
    np.testing.assert_array_equal(
        vqseg.segment(images, "multispectral").labels.array,
        vqseg.segment([picture, 255 - picture], "multispectral").labels.array,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": None}, "NoneType for the image"),
        ({"image": [[1, 2], [3, 4]]}, "list for the image"),
        ({"mask": Image.from_array(np.ones((50, 60)))}, "Image for labels"),
        ({"classes": 2.5}, "whole number"),
        ({"seed": None}, "whole number"),
    ],
)
def test_wrong_types_are_named(picture, options, message):
    with pytest.raises(InputError, match=message):
        vqseg.segment(**{"image": picture, "preset": "l2lvq"} | options)


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral", "ultrasound", "brain"])
@pytest.mark.parametrize("painted", [False, True])
def test_a_constant_image_is_refused(preset, painted):
    strokes = np.zeros((50, 60), int)
    strokes[25, 25:35], strokes[5, 5:55] = 2, 1
    with pytest.raises(InputError):
        vqseg.segment(np.full((50, 60), 7), preset, scribbles=strokes if painted else None)


def test_a_class_is_one_however_its_name_is_typed(picture):
    codebook = vqseg.segment(picture, "multispectral").model
    model = vqseg.assign(codebook, {1: "Lésion", 2: "le\u0301sion", 30: 1})
    assert (model.classes, model.class_names) == ((1, 2), {2: "Lésion"})
    assert model.prototype_classes[[0, 1, 29]].tolist() == [2, 2, 1]


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral", "ultrasound"])
def test_more_classes_than_distinct_values_are_refused(picture, preset):
    with pytest.raises(InputError, match="only 2 distinct"):
        vqseg.segment(picture > 30, preset, classes=3)
