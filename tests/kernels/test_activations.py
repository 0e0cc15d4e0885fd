import numpy as np
import pytest

from vqseg.kernels.activations import as_columns, combine, correlate, squared_distances
from vqseg.kernels.buffers import buffer


@pytest.mark.parametrize(("count", "features"), [(1, 1), (2, 5), (3, 3), (4, 7), (5, 2)])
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
