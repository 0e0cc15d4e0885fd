import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from vqseg.imaging.filters import box_mean, gaussian

shapes = st.lists(st.sampled_from([1, 2, 5, 17, 64, 71]), min_size=2, max_size=3)


@given(shapes, st.lists(st.sampled_from([0, 0.4, 1.5, 6]), min_size=3, max_size=3))
def test_gaussian_matches_scipy(shape, sigmas):
    array = np.random.default_rng(0).random(shape)
    expected = ndimage.gaussian_filter(array, sigmas[: len(shape)], truncate=3)
    np.testing.assert_allclose(gaussian(array, sigmas[: len(shape)]), expected, atol=1e-5)


@given(shapes, st.integers(1, 9))
def test_box_mean_matches_scipy(shape, size):
    array = np.asfortranarray(np.random.default_rng(0).random(shape))
    np.testing.assert_allclose(
        box_mean(array, size), ndimage.uniform_filter(array, size), atol=1e-5
    )


def test_blocks_leave_no_seams(rng):
    array = rng.random((700, 500))
    np.testing.assert_allclose(
        gaussian(array, 3), ndimage.gaussian_filter(array, 3, truncate=3), atol=1e-5
    )
