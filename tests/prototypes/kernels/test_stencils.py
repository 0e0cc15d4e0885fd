import numpy as np
import pytest
from scipy import ndimage

from vqseg.prototypes.kernels.stencils import pooled_magnitudes


@pytest.mark.parametrize(
    ("shape", "lags", "cell"), [((31, 150), (1, 2), (4, 3)), ((9, 10, 11), (2, 1, 1), (2, 3, 4))]
)
def test_pooled_magnitudes(rng, shape, lags, cell):
    array, weights = rng.normal(size=shape), np.pad(rng.random(np.subtract(shape, 4)), 2)
    stencils = rng.integers(-2, 3, (3,) + (3,) * len(shape))
    pooled = pooled_magnitudes(array, weights, stencils, lags, cell)
    for stencil, sums in zip(stencils, pooled, strict=True):
        spread = np.zeros([2 * lag + 1 for lag in lags])
        spread[tuple(slice(None, None, lag) for lag in lags)] = stencil
        expected = weights * np.abs(ndimage.correlate(array, spread))
        for axis, size in enumerate(cell):
            expected = np.add.reduceat(expected, range(0, shape[axis], size), axis)
        np.testing.assert_allclose(sums, expected, atol=1e-4)
