"""B and D from samples, against densities whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from vqseg import InputError, theory
from vqseg.core.threads import thread_limit
from vqseg.phantoms.speckle import lesion_phantom


def test_samples_of_the_reference_case_give_its_matrices(reference):
    found = theory.analyse(theory.contaminated_rayleigh().rvs(300_000, random_state=0))
    assert_allclose(found.weights, reference.weights, rtol=0.03)
    assert_allclose(found.D, reference.D, rtol=0.05)
    assert np.all(np.abs(found.B - reference.B) < 3 * found.B_uncertainty)
    assert found.eigenvalue_uncertainty[0] < 0.1 * reference.eigenvalues[0]


def test_the_stated_uncertainty_is_the_real_error(reference):
    sets = theory.contaminated_rayleigh().rvs((40, 10_000), random_state=1)
    found = [theory.analyse(samples) for samples in sets]
    errors = [each.eigenvalues[0] - reference.eigenvalues[0] for each in found]
    stated = np.mean([each.eigenvalue_uncertainty[0] for each in found])
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) / stated < 1.4


def test_a_gaussian_in_three_dimensions(rng):
    # Split across the longest axis, the modes of w₁ − w₂ have 1/2 − σ²/2σ₁² across it and 1/2 along
    # it; those of w₁ + w₂ have 1/2 across it and 1/2 − 1/π along it.
    found = theory.analyse(rng.normal(size=(200_000, 3)) * [2, 1, 0.5], order=1)
    expected = np.sort([0.5 - 1 / np.pi, 0.5 - 1 / 8, 0.5 - 1 / 32, 0.5, 0.5, 0.5])
    assert_allclose(found.eigenvalues, expected, atol=0.01)
    assert_allclose(np.diag(found.D)[:3], np.array([4 - 8 / np.pi, 1, 0.25]) / 2, rtol=0.02)


def test_B_is_half_the_distortions_hessian_where_three_cells_meet(rng):
    samples = rng.random((300_000, 2)) * [1.3, 1]
    found = theory.analyse(samples, 3, order=1, init=[[0.2, 0.5], [0.9, 0.25], [0.9, 0.75]])
    grid = stats.qmc.Sobol(2, seed=0).random_base2(17) * [1.3, 1]

    def pull(flat):
        offsets = flat.reshape(3, 2) - grid[:, None]
        wins = np.square(offsets).sum(axis=2).argmin(axis=1)[:, None] == np.arange(3)
        return (offsets * wins[..., None]).mean(axis=0).ravel()

    weights = found.weights.ravel()
    slopes = [(pull(weights + nudge) - pull(weights - nudge)) / 0.04 for nudge in 0.02 * np.eye(6)]
    assert_allclose(found.B, slopes, atol=0.006)


def test_whole_grey_levels_give_nearly_the_B_of_their_density():
    density = theory.rayleigh(12.1)
    found = theory.analyse(density.rvs(200_000, random_state=0).round().astype(np.uint8))
    assert_allclose(found.eigenvalues, theory.analyse(density).eigenvalues, rtol=0.1)


def test_a_codebook_that_is_free_to_turn_is_not_said_to_converge(rng):
    assert not theory.analyse(rng.normal(size=(50_000, 2)), order=1).converges


def test_the_thread_count_changes_nothing(rng):
    samples = rng.rayleigh(size=(70_000, 2)) * [1, 2]
    results = []
    for threads in (1, 3):
        with thread_limit(threads):
            found = theory.analyse(samples)
            curve = theory.LearningCurve(found, np.zeros(4), 0.01)
            results.append(np.r_[found.B.ravel(), theory.simulate(curve, [99], 4).errors.ravel()])
    assert_array_equal(*results)


def test_windows_follow_the_mask_in_order():
    phantom = lesion_phantom()
    pixels, lesion = phantom.image.array, phantom.truth.array == 2
    assert_array_equal(theory.windows(pixels)[256 * 10 + 20], pixels[7:14, 17:24].ravel())
    assert_array_equal(theory.windows(phantom.image, lesion)[:, 24], pixels[lesion])
    assert theory.windows(phantom.image, phantom.truth, most=100).shape == (100, 49)
    with pytest.raises(InputError, match="mask"):
        theory.windows(pixels, lesion[1:])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.ones(100), {}, "is empty"),
        (np.arange(100) % 2, {"n_prototypes": 3}, "is empty"),
        (np.arange(100), {"init": [1, 500]}, "is empty"),
        (np.arange(100) - 1, {}, "loses the sign"),
        (np.r_[np.ones(99), np.nan], {}, "NaN"),
        (np.ones((9, 9, 9)), {}, "windows"),
        ("image.png", {}, "expected a SciPy distribution"),
        (np.arange(5), {}, "5 samples"),
        (np.ones((100, 1500)), {}, "2048"),
    ],
)
def test_refusals(samples, options, message):
    with pytest.raises(InputError, match=message):
        theory.analyse(samples, **options)
