import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqseg.core.threads import thread_limit
from vqseg.prototypes.kernels.extremes import extremes
from vqseg.prototypes.kernels.nearest import (
    cell_sums,
    cell_tracker,
    nearest,
    nearest_with_distances,
)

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


@pytest.mark.parametrize("features", [1, 4, 9])
def test_tracked_sums_are_those_of_a_fresh_pass(rng, features):
    samples, weights = rng.normal(size=(500, features)), rng.random(500)
    samples[7] = 1e9 * np.pi  # it changes cell, and leaves no trace behind
    prototypes = samples[:5].copy()
    tracked = cell_tracker(samples, prototypes, weights)
    for step in range(12):
        prototypes += rng.normal(0, 0.3, prototypes.shape)
        prototypes[0] += 50 * (step == 8)  # its cell is emptied
        for found, fresh in zip(
            tracked(prototypes), cell_sums(samples, prototypes, weights), strict=True
        ):
            np.testing.assert_allclose(found, fresh, rtol=1e-9)


def test_a_large_offset_changes_no_winner(rng):
    samples = rng.integers(0, 50, (1000, 3)).astype(np.float32)
    raised = samples + np.float32(1e7)
    np.testing.assert_equal(*(nearest_with_distances(x, x[:9]) for x in (samples, raised)))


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
