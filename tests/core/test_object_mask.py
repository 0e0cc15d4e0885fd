from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.core.result import object_mask


def test_the_object_is_one_class_or_all_but_the_background(rng):
    frames = rng.rayleigh(np.repeat([1, 4, 16], 16), size=(2, 32, 48))
    inside = np.pad(np.ones((28, 44)), 2)
    loop = vqseg.Image.from_array(frames, frame_axis=0)
    result = vqseg.segment(loop, "l2lvq", classes=3, mask=inside)
    labels = result.labels.array
    np.testing.assert_array_equal(object_mask(result, 2).array, labels == 2)
    np.testing.assert_array_equal(object_mask(replace(result, background=1)).array, labels > 1)
    with pytest.raises(vqseg.InputError, match="--object"):
        object_mask(replace(result, background=None))
    with pytest.raises(vqseg.InputError, match="object 7"):
        object_mask(result, 7)
