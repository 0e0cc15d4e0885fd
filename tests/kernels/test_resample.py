import numpy as np
import pytest
from scipy import ndimage

from vqseg.kernels.resample import resample, sample_at


@pytest.mark.parametrize("shape", [(9, 13), (5, 6, 7)])
def test_small_cells_interpolate_linearly_and_repeat_the_edge(rng, shape):
    array, ndim = rng.random(shape), len(shape)
    places = (np.indices((20,) * ndim) + 0.5) * 0.6 - 1.3 - 0.5
    expected = ndimage.map_coordinates(array, places, order=1, mode="nearest")
    found = resample(array, [-1.3] * ndim, [0.6] * ndim, [20] * ndim)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_large_cells_keep_a_ramp_and_average_stripes_away():
    rows, columns = np.indices((120, 120))
    found = resample(rows + 50 * (columns % 2), (12, 12), (8, 8), (10, 10))
    np.testing.assert_allclose(found.T, np.tile(15.5 + 8 * np.arange(10) + 25, (10, 1)), atol=1e-3)


@pytest.mark.parametrize("shape", [(9, 13), (5, 6, 7)])
def test_samples_at_any_place_are_linear(rng, shape):
    array, places = rng.random(shape), rng.uniform(-2, 14, (len(shape), 200))
    expected = ndimage.map_coordinates(array, places, order=1, mode="nearest")
    np.testing.assert_allclose(sample_at(array, places), expected, atol=1e-5)


def test_cells_wholly_outside_take_the_nearest_corner():
    assert resample(np.arange(16).reshape(4, 4), (50, -50), (1, 1), (1, 2)).tolist() == [[12, 12]]
