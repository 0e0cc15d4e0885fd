import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from vqseg.imaging.filters import block_means, box_mean, gaussian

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


@pytest.mark.parametrize("shape", [(300, 500), (3, 40), (70, 90, 80), (2, 30, 5)])
def test_an_array_is_overwritten_only_on_request(shape, rng):
    array = rng.random(shape, np.float32)
    original, expected = array.copy(), gaussian(array, 2)
    assert np.array_equal(array, original)
    assert gaussian(array, 2, overwrite=True) is array and np.array_equal(array, expected)


def test_blocks_leave_no_seams(rng):
    array = rng.random((700, 500))
    np.testing.assert_allclose(
        gaussian(array, 3), ndimage.gaussian_filter(array, 3, truncate=3), atol=1e-5
    )


@pytest.mark.parametrize("border", ["reflect", "nearest", "mirror", "constant"])
@pytest.mark.parametrize("shape", [(20, 17), (9, 12, 10)])
def test_borders_and_truncation_are_scipys(shape, border):
    array = np.random.default_rng(0).random(shape)
    expected = ndimage.gaussian_filter(array, 1.3, mode=border, truncate=2.2)
    found = gaussian(array, 1.3, truncate=2.2, border=border)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
@pytest.mark.parametrize("factors", [(2, 3), (1, 1), (3, 1, 2)])
def test_block_means_drop_partial_blocks(factors, dtype):
    array = np.random.default_rng(0).integers(0, 3, (11, 14, 9)[: len(factors)]).astype(dtype)
    blocks = np.lib.stride_tricks.sliding_window_view(array, factors)
    blocks = blocks[tuple(slice(None, None, factor) for factor in factors)]
    expected = blocks.mean(axis=tuple(range(-len(factors), 0)))
    np.testing.assert_allclose(block_means(array, factors), expected, atol=1e-6)
