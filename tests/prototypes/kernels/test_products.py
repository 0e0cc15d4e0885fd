import numpy as np
import pytest
from scipy import special

from vqseg.prototypes.kernels.compiler import buffer
from vqseg.prototypes.kernels.products import as_columns, combine, correlate, squared_distances
from vqseg.prototypes.kernels.softmax import softmax


@pytest.mark.parametrize(("count", "features"), [(1, 1), (2, 5), (3, 3), (4, 7), (5, 2), (11, 6)])
def test_products_against_numpy_with_rows_left_over(rng, count, features):
    columns = as_columns(rng.normal(size=(100, features)))
    prototypes = rng.normal(size=(count, features)).astype(np.float32)
    out, sums = buffer(count, columns.shape[1]), np.empty_like(prototypes)
    assert out.ctypes.data % 64 == 0
    squared_distances(columns, prototypes, out)
    np.testing.assert_allclose(out, ((columns - prototypes[..., None]) ** 2).sum(axis=1), rtol=1e-5)
    combine(prototypes, columns, out)
    np.testing.assert_allclose(out, prototypes @ columns, atol=1e-5)
    correlate(out, columns, sums)
    np.testing.assert_allclose(sums, out @ columns.T, atol=1e-3)


def test_softmax_against_scipy(rng):
    values = as_columns(rng.normal(size=(192, 5)) * np.geomspace(0.01, 300, 192)[:, None])
    gains, biases = rng.normal(size=(2, 5)).astype(np.float32)
    biases[0] = -np.inf
    out, peaks = buffer(*values.shape), buffer(2, 192)
    softmax(values, gains, biases, out, peaks)
    exponents = gains[:, None] * values.astype(float) + biases[:, None]
    np.testing.assert_allclose(out, special.softmax(exponents, axis=0), rtol=2e-4, atol=1e-20)
    log_sums = peaks[0] + np.log(peaks[1])
    np.testing.assert_allclose(log_sums, special.logsumexp(exponents, axis=0), 1e-6, 1e-5)
