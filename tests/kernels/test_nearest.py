import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqseg.kernels.extremes import extremes
from vqseg.kernels.nearest import cell_sums, nearest, nearest_with_distances
from vqseg.kernels.threads import thread_limit

dtypes = st.sampled_from([np.float32, np.float64])


@given(st.integers(1, 300), st.integers(1, 50), st.integers(1, 40), dtypes, st.sampled_from("CF"))
def test_search_and_sums_match_numpy(count, features, size, dtype, order):
    rng = np.random.default_rng(count)
    # Small integers make distances exact, and ties common.
    samples = rng.integers(-4, 5, (count, features)).astype(dtype, order=order)
    prototypes, weights = rng.integers(-4, 5, (size, features)), rng.random(count)
    table = np.square(samples[:, None] - prototypes).sum(axis=2)
    winners, distances = nearest_with_distances(samples, prototypes)
    np.testing.assert_array_equal(winners, table.argmin(axis=1))
    np.testing.assert_array_equal(distances, table.min(axis=1))

    shares = (winners == np.arange(size)[:, None]) * weights
    sums, masses, error = cell_sums(samples, prototypes, weights)
    np.testing.assert_allclose(sums, shares @ samples, atol=1e-9)
    np.testing.assert_allclose(masses, shares.sum(axis=1))
    assert error == pytest.approx(weights @ distances)


def test_threads_change_no_bit(rng):
    samples = rng.normal(size=(200_000, 4)).astype(np.float32)
    results = []
    for threads in (1, 3):
        with thread_limit(threads):
            results.append((nearest(samples, samples[:32]), *cell_sums(samples, samples[:32])))
    np.testing.assert_equal(*results)


@given(st.integers(1, 200), dtypes, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_extremes(count, dtype, poison):
    rng = np.random.default_rng(count)
    values = rng.normal(size=count).astype(dtype)
    assert extremes(values) == (values.min(), values.max())
    values[rng.integers(count)] = poison
    assert np.isnan(extremes(values)).all()
