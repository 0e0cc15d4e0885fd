import numpy as np
import pytest
from scipy import ndimage

from vqseg.features.blur import gaussian


@pytest.mark.parametrize(
    ("shape", "sigma"), [((20, 30), (2, 0.7)), ((1, 5), (3, 0)), ((9, 12, 7), (2.5, 0, 1))]
)
def test_it_is_scipys_filter(rng, shape, sigma):
    array = rng.random(shape)
    expected = ndimage.gaussian_filter(array, sigma, truncate=3)
    np.testing.assert_allclose(gaussian(array, sigma), expected, atol=1e-5)
