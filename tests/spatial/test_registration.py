import numpy as np
import pytest
from scipy import ndimage

from vqseg.spatial.registration import Motion, best_shift, correlation


@pytest.fixture
def texture(rng):
    smooth = ndimage.gaussian_filter(rng.standard_normal((60, 64), np.float32), 2.5)
    return smooth / smooth.std()


FOCUS = np.pad(np.ones((30, 34), np.float32), 15)


def test_the_shift_is_found_whatever_the_gain(texture):
    assert best_shift(texture, 3 * np.roll(texture, (7, -11), (0, 1)) + 1, FOCUS).tolist() == [
        7,
        -11,
    ]
    assert best_shift(0 * texture, 0 * texture, FOCUS).tolist() == [0, 0]


def test_a_shift_and_a_stretch_are_recovered(texture):
    rows, columns = np.indices(texture.shape)
    image = ndimage.map_coordinates(
        texture, [rows + 1.2, 31.5 + 1.06 * (columns - 31.5)], mode="nearest"
    )
    motion = Motion.at_rest(texture.shape)
    motion.fit(texture, image, FOCUS)
    assert correlation(motion.warp(texture), image, FOCUS) > 0.995
    shift, stretch = motion.release()
    np.testing.assert_allclose(shift, [1.2, 0], atol=0.15)
    np.testing.assert_allclose(stretch, [1, 1.06], atol=0.015)
