"""The real kernel and the real estimator do what the theory says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from vqseg import L2LVQ, InputError, theory
from vqseg.phantoms.speckle import lesion_phantom


@pytest.fixture(scope="module")
def windows():
    return theory.windows(lesion_phantom().image, most=30_000)


@pytest.fixture(scope="module")
def of_windows(windows):
    return theory.analyse(windows)


def assert_follows(curve, times, runs):
    run = theory.simulate(curve, times, runs)
    J, uncertainty = curve.mean_square_error(times), run.mean_square_error_uncertainty
    assert np.all(np.abs(run.mean_square_error - J) < 3 * uncertainty)
    assert np.all(uncertainty < 0.15 * J)
    gaps = np.linalg.norm(run.mean_error - curve.mean_error(times), axis=2)
    assert np.all(gaps < 4 * np.linalg.norm(run.mean_error_uncertainty, axis=2))


@pytest.mark.parametrize(
    "options",
    [
        {"step": 0.002},
        {"step": 0.004, "initial_covariance": [[0.1, 0.1], [0.1, 0.5]]},
        {"step": 20, "schedule": "1/t", "start": 4000},
        {"step": 1, "schedule": "1/n", "start": 3000},
        {"step": lambda t: 0.005 if t < 10_000 else 0.001},
    ],
)
def test_simulation_in_one_dimension(reference, options):
    curve = theory.LearningCurve(reference, [0.2, 1.0], **options)
    assert_follows(curve, [30_000, 300, 3000, 70_000], runs=200)


@pytest.mark.parametrize("options", [{"step": 0.001}, {"step": 1, "schedule": "1/n", "start": 999}])
def test_simulation_on_an_images_windows(of_windows, options):
    curve = theory.LearningCurve(of_windows, 0.05 * of_windows.weights, **options)
    assert_follows(curve, [300, 3000, 20_000], runs=200)


def test_a_default_fit_lands_on_the_stationary_weights(reference):
    samples = theory.contaminated_rayleigh().rvs((2_000_000, 1), random_state=0)
    squares = np.sort(L2LVQ(n_prototypes=2).fit(samples).prototypes_ ** 2, axis=0)
    assert_allclose(squares, reference.weights, rtol=0.03)


def errors_of(advice, convergence, samples):
    """For each set of samples, each prototype's relative error."""
    errors = []
    for seed, each in enumerate(samples):
        squares = L2LVQ(**advice.parameters, random_state=seed).fit(each).prototypes_ ** 2
        errors.append(squares[np.argsort(squares.sum(axis=1))] - convergence.weights)
    return np.linalg.norm(errors, axis=2) / np.linalg.norm(convergence.weights, axis=1)


@pytest.mark.parametrize("options", [{}, {"schedule": "1/n"}, {"init": [1.3, 4.5]}])
def test_the_recommendation_is_enough_and_not_far_more(reference, options):
    advice = theory.recommend(reference, 0.1, **options)
    samples = theory.contaminated_rayleigh().rvs((60, advice.n_samples, 1), random_state=0)
    errors = errors_of(advice, reference, samples)
    assert np.all((errors < 0.1).mean(axis=0) >= 0.9)
    assert (errors > 0.03).mean(axis=0).max() > 0.3


@pytest.mark.parametrize("schedule", ["constant", "1/n"])
def test_the_recommendation_for_windows(windows, of_windows, schedule):
    advice = theory.recommend(of_windows, 0.05, schedule=schedule)
    assert errors_of(advice, of_windows, [windows] * 8).max() < 0.05


def test_a_prototype_at_zero_needs_an_absolute_accuracy():
    convergence = theory.analyse(stats.norm(), 3, order=1)
    with pytest.raises(InputError, match="relative=False"):
        theory.recommend(convergence)
    advice = theory.recommend(convergence, 0.1, relative=False)
    assert convergence.steady_error(advice.step) < 3 * (0.1 / 1.96) ** 2
