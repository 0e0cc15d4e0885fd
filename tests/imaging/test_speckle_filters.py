import numpy as np
import pytest
from scipy import ndimage

from vqseg.imaging import speckle_filters as filters
from vqseg.phantoms.speckle import region_phantom

WINDOWS = [
    ((40, 150), (7, 7)), ((3, 2), (5, 9)), ((20, 20), (1, 1)), ((20, 70), (3, 1)),
    ((420, 340), (3, 5)), ((9, 10, 11), (3, 5, 3)), ((200, 30), (11, 13)),
    ((2700, 101), (5, 5)), ((35, 100, 90), (3, 3, 1)), ((1, 9, 9), (3, 3, 3)),
]  # fmt: skip


@pytest.fixture(params=WINDOWS)
def case(request, rng):
    shape, size = request.param
    return rng.integers(0, 256, shape).astype(float), size


@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
def test_the_median_is_scipys(case, dtype):
    array, size = case
    smooth = filters.median_filter(np.asfortranarray(array, dtype), size)
    assert np.array_equal(smooth, ndimage.median_filter(array, size))


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_filters_of_moments_follow_their_formulas(case, dtype):
    array, size = case
    mean, square = (ndimage.uniform_filter(array**power, size) for power in (1, 2))
    gain = np.clip(1 - 25 * mean / np.maximum(square - mean**2, 1e-9), 0, 1)
    given = array.astype(dtype)
    for smooth, expected in [
        (filters.mean_filter(given, size), mean),
        (filters.l2_mean_filter(given, size), np.sqrt(np.pi * square) / 2),
        (filters.likelihood_filter(given, size, 3), -4.5 + np.sqrt(81 / 4 + square)),
        (filters.adaptive_filter(given, size, filters.Noise(5)), mean + gain * (array - mean)),
    ]:
        np.testing.assert_allclose(smooth, expected, atol=2e-3)


def test_the_adaptive_filter_is_the_same_on_a_large_offset(rng):
    array, noise = rng.integers(0, 40, (30, 30)).astype("u2"), filters.Noise(8, 0)
    smooth, raised = (filters.adaptive_filter(array + offset, 7, noise) for offset in (0, 60_000))
    np.testing.assert_allclose(raised - 60_000, smooth, atol=0.01)


def test_a_wild_value_spoils_only_its_own_windows(rng):
    array = rng.random((40, 40), np.float32)
    before, array[5, 5] = filters.mean_filter(array), 1e30
    assert (filters.mean_filter(array) != before).sum() == 49


@pytest.mark.parametrize("rarity", [3, 1000])
def test_the_region_filter_averages_each_class_apart(case, rng, rarity):
    array, size = case
    labels = rng.integers(0, rarity, array.shape).clip(max=2)
    smooth = filters.region_filter(array, size, labels)
    for own in (labels == value for value in range(3)):
        total, count = (ndimage.uniform_filter(x, size)[own] for x in (array * own, own * 1.0))
        np.testing.assert_allclose(smooth[own], total / count, atol=1e-3)


@pytest.mark.parametrize(
    ("display", "sigma", "exponent"),
    [("log", 5.57 * 255 / 50, 0), ("signal-dependent", 2, 1), ("envelope", 0.523, 2)],
)
def test_the_noise_is_measured_despite_a_black_border(display, sigma, exponent):
    truth = np.ones((300, 1), int) * np.repeat([1, 2, 3], 100)
    grey = region_phantom(truth, [-6, 0, 6], blur=1, display=display).image.array
    noise = filters.estimate_noise(np.pad(grey, 60))
    assert noise == (pytest.approx(sigma, rel=0.08), exponent)
