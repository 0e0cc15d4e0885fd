"""Eqs. 6, 10 and 21 for scalar densities, against closed forms and SciPy's own quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import vqseg
from vqseg import InputError, theory


def test_the_package_reaches_the_theory():
    assert vqseg.__getattr__("theory") is theory


def test_reference_case(reference):
    assert_allclose(reference.weights.ravel(), [2.21358, 17.04240], atol=6e-6)
    assert_allclose(reference.B, [[0.89363, -0.03985], [-0.03985, 0.02667]], atol=6e-6)
    assert_allclose(reference.eigenvalues, [0.02484, 0.89546], atol=6e-6)
    assert_allclose(reference.D, np.diag([4.02681, 4.07870]), atol=6e-6)
    assert_allclose(reference.prototypes**2, reference.weights)
    assert reference.converges


@pytest.mark.parametrize("sigma", [1e-6, 1, 12.1, 1e6])
def test_rayleigh_has_a_closed_form(sigma):
    # x² is exponential with mean 2σ², and in that unit the border b solves b = 2(1 − exp(−b)).
    border = 2 + special.lambertw(-2 / np.e**2).real
    found = theory.analyse(theory.rayleigh(sigma))
    assert_allclose(found.weights.ravel() / (2 * sigma**2), [border - 1, border + 1])
    assert_allclose(found.B[0, 1], -np.exp(-border) / 2)


def test_ordinary_lvq_of_a_gaussian_matches_maxs_table():
    found = theory.analyse(stats.norm(), 4, order=1)
    assert_allclose(found.prototypes.ravel(), [-1.5104, -0.4528, 0.4528, 1.5104], atol=1e-4)
    assert_allclose(np.trace(found.D), 0.1175, atol=1e-4)


@pytest.mark.parametrize(
    "density",
    [stats.gamma(0.5), stats.triang(0.3), stats.rice(2), stats.beta(2, 0.7), stats.lognorm(0.6)],
)
def test_B_is_the_derivative_in_eq_10(density):
    found = theory.analyse(density, 3)

    def pull(weights):
        low, high = density.support()
        cuts = [low, *np.sqrt((weights[1:] + weights[:-1]) / 2), high]
        return np.array([
            integrate.quad(lambda x, w=w: (w - x * x) * density.pdf(x), *cuts[k : k + 2])[0]
            for k, w in enumerate(weights)
        ])  # fmt: skip

    weights = found.weights.ravel()
    nudges = 1e-3 * np.diag(weights)
    slopes = [(pull(weights + nudge) - pull(weights - nudge)) / 2 / nudge.sum() for nudge in nudges]
    assert_allclose(pull(weights), 0, atol=1e-6)
    assert_allclose(found.B, slopes, atol=1e-4)


@pytest.mark.parametrize(
    "density",
    [stats.pareto(4.1), stats.lognorm(2), stats.norm(1e4, 1), stats.norm(7, 2), stats.rayleigh],
)
def test_cells_add_up_to_the_fourth_moment(density):
    found = theory.analyse(density, 3)
    total = found.masses @ found.weights.ravel() ** 2 + np.trace(found.D)
    assert_allclose(total, density.moment(4), rtol=1e-6)


@given(st.floats(0.1, 10), st.floats(0.1, 10), st.floats(0, 1), st.integers(1, 8))
def test_any_contaminated_rayleigh_converges(sigma, other, share, count):
    found = theory.analyse(theory.contaminated_rayleigh(sigma, other, share), count)
    power = 2 * ((1 - share) * sigma**2 + share * other**2)
    assert_allclose(found.masses @ found.weights, power, rtol=1e-6)
    assert found.converges


def test_contaminated_rayleigh_draws_from_its_density():
    density = theory.contaminated_rayleigh(2, 5, 0.3)
    values = density.rvs(20_000, random_state=0)
    mixed = lambda x: 0.7 * stats.rayleigh(scale=2).cdf(x) + 0.3 * stats.rayleigh(scale=5).cdf(x)  # noqa: E731
    assert stats.kstest(values, mixed).pvalue > 0.01
    assert_allclose(density.moment(2), 2 * (0.7 * 4 + 0.3 * 25))


@pytest.mark.skipif(not hasattr(stats, "Mixture"), reason="needs SciPy 1.15")
def test_narrow_peaks_of_scipys_newer_distributions_are_found():
    peaks = [stats.Normal(mu=mean, sigma=0.01) for mean in (10, 11, 100)]
    found = theory.analyse(stats.Mixture(peaks, weights=[0.5, 0.49, 0.01]), 3)
    assert_allclose(found.prototypes.ravel(), [10, 11, 100], rtol=1e-5)
    run = theory.simulate(theory.LearningCurve(found, [5, 0, 0], 0.1), [500], runs=2)
    assert abs(run.mean_error[0, 0, 0]) < 0.2


def test_a_border_through_a_peak_is_stationary_but_unstable():
    peaked = stats.rv_histogram(([1, 0, 4, 0, 1], [-4, -3, -0.1, 0.1, 3, 4]), density=False)
    saddle = theory.analyse(peaked, order=1, init=[1.2, -1.2])
    assert_allclose(saddle.prototypes.ravel(), [1.2, -1.2], rtol=1e-6)
    assert not saddle.converges
    with pytest.raises(InputError, match="not shown to converge"):
        theory.recommend(saddle)
    best = theory.analyse(peaked, order=1)
    assert best.converges
    assert_allclose(np.sort(np.abs(best.prototypes.ravel())), [0.7, 3.5], rtol=1e-6)


def test_a_flat_direction_does_not_converge():
    assert not theory.analyse(stats.laplace(), order=1, init=[-1, 1]).converges


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (stats.pareto(4), {}, "no finite fourth moment"),
        (stats.halfcauchy(), {}, "no finite fourth moment"),
        (stats.lomax(3.5), {}, "no finite fourth moment"),
        (stats.t(2), {"order": 1}, "no finite variance"),
        (stats.uniform(), {"init": [0.5, 9]}, "prototype 1 .* is empty"),
        (stats.uniform(), {"init": [9, 0.5]}, "prototype 0 .* is empty"),
        (stats.uniform(), {"init": [0.5, 0.5]}, "is empty"),
        (stats.uniform(), {"init": [0.5]}, "shape"),
        (stats.norm(), {}, "loses the sign"),
        (stats.poisson(3), {}, "discrete"),
        (stats.gamma, {}, "lacks its parameters"),
        (stats.rayleigh(scale=-1), {}, "not valid"),
        (stats.multivariate_normal([5, 5]), {}, "multivariate"),
        (stats.uniform(), {"n_prototypes": 0}, "n_prototypes"),
        (stats.uniform(), {"n_prototypes": 500}, "at most 128"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(InputError, match=message):
        theory.analyse(source, **options)
