"""The predictions, against the paper's formulas and a general ODE solver."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, linalg

from vqseg import InputError, theory
from vqseg.theory import LearningCurve

START = [0.2, 1.0]


def random_case(like, seed, eigenvalues=None):
    rng = np.random.default_rng(seed)
    axes, root = np.linalg.qr(rng.normal(size=(4, 4)))[0], rng.normal(size=(4, 4))
    eigenvalues = rng.uniform(0.02, 0.5, 4) if eigenvalues is None else eigenvalues
    case = replace(
        like, weights=np.ones((2, 2)), masses=np.array([0.7, 0.3]), B=axes * eigenvalues @ axes.T,
        D=root @ root.T, eigenvalue_uncertainty=np.zeros(4),
    )  # fmt: skip
    return case, rng.normal(size=4)


def test_reference_case(reference):
    curve = LearningCurve(reference, START, 0.002)
    assert curve.mean_square_error(100_000) == pytest.approx(0.169, abs=5e-4)
    assert curve.paper_bounds(100_000)[0] == pytest.approx(3.242, abs=5e-4)
    decays = np.exp(-2 * 0.002 * np.array([0.89546, 0.02484]) * 5000)
    valid = 1.04 * decays + 0.002 * 8.10551 * (1 - decays) / (2 * np.array([0.89546, 0.02484]))
    assert_allclose(curve.bounds(5000), valid, rtol=2e-4)


def test_sylvesters_formula_of_eqs_15_and_16(reference):
    (slow, fast), B = reference.eigenvalues, reference.B
    parts = np.array([B - fast * np.eye(2), slow * np.eye(2) - B]).T / (slow - fast)
    constant = LearningCurve(reference, START, 0.01).transition(300)
    assert_allclose(constant, parts @ np.exp(-3 * reference.eigenvalues))
    falling = LearningCurve(reference, START, 1, "1/t", start=1).transition(299)
    assert_allclose(falling, parts @ 300**-reference.eigenvalues)


def stairs(t):
    return 0.02 if t <= 300 else 0.004


@pytest.mark.parametrize("eigenvalues", [None, [0.25, 0.25, 0.25, 0.5], [-0.01, 0, 0.1, 0.1]])
@pytest.mark.parametrize(
    ("options", "steps", "tolerance"),
    [
        ({"step": 0.01}, lambda t: 0.01, 1e-6),
        ({"step": 2, "schedule": "1/t", "start": 50}, lambda t: 2 / (t + 50), 1e-6),
        ({"step": 1, "schedule": "1/n", "start": 50},
         lambda t: 1 / (t + 50) / np.array([0.7, 0.7, 0.3, 0.3]), 1e-6),
        ({"step": stairs}, stairs, 1e-5),
        ({"step": lambda t: (t + 399.5) ** -0.7}, lambda t: (t + 400) ** -0.7, 1e-3),
    ],
)  # fmt: skip
def test_mean_and_correlation_solve_their_equations(
    reference, eigenvalues, options, steps, tolerance
):
    case, error = random_case(reference, 0, eigenvalues)

    def slopes(t, state):
        mean, C, alpha = state[:4], state[4:].reshape(4, 4), np.diag(np.ones(4) * steps(t))
        drift = alpha @ case.B
        return np.r_[-drift @ mean, (alpha @ case.D @ alpha - drift @ C - C @ drift.T).ravel()]

    times, spread = [0, 10, 400, 2000], 0.1 * np.eye(4)
    first = np.r_[error, (np.outer(error, error) + spread).ravel()]
    states = integrate.solve_ivp(slopes, (0, 2000), first, t_eval=times, rtol=1e-10, atol=1e-12).y.T
    curve = LearningCurve(case, error, initial_covariance=spread, **options)
    close = {"rtol": tolerance, "atol": 1e-7}
    assert_allclose(curve.mean_error(times).reshape(4, 4), states[:, :4], **close)
    assert_allclose(curve.transition(times) @ error, states[:, :4], **close)
    assert_allclose(curve.correlation(times).reshape(4, 16), states[:, 4:], **close)
    assert_allclose(curve.mean_square_error(times), states[:, 4::5].sum(axis=1), **close)


@given(seed=st.integers(0, 999), schedule=st.sampled_from(["constant", "1/t", "1/n"]))
def test_the_valid_bounds_hold(reference, seed, schedule):
    case, error = random_case(reference, seed)
    curve = LearningCurve(case, error, 0.01 if schedule == "constant" else 1, schedule, start=30)
    times = np.geomspace(1, 1e7, 30)
    (lower, upper), J = curve.bounds(times), curve.mean_square_error(times)
    assert np.all((lower <= J) & (upper >= J))


@given(seed=st.integers(0, 999))
def test_eq_24_holds_above_and_fails_below(reference, seed):
    curve = LearningCurve(*random_case(reference, seed), 0.01)
    times = np.geomspace(1, 1e6, 30)
    lower, upper = curve.paper_bounds(times)
    assert np.all(upper >= curve.bounds(times)[1])
    assert lower[-1] > curve.mean_square_error(1e6)


@given(seed=st.integers(0, 999))
def test_the_time_constant_of_the_norm_lies_within_eq_18(reference, seed):
    case, error = random_case(reference, seed)
    constant, (least, most) = case.time_constant(0.01, error), case.time_constant_bounds(0.01)
    left = linalg.expm(-0.01 * constant * case.B) @ error
    assert np.linalg.norm(left) == pytest.approx(np.linalg.norm(error) / np.e)
    assert least <= constant <= most


def test_steps_for_an_allowed_error(reference):
    assert reference.step_bound(0.1) == pytest.approx(0.1 * 0.02484 / (2 * 8.10551), rel=1e-3)
    assert_allclose(reference.time_constants(0.002), [500 / 0.02484, 500 / 0.89546], rtol=1e-3)
    step = reference.largest_step(0.1)
    settled = linalg.solve_continuous_lyapunov(reference.B, step * reference.D)
    assert np.trace(settled) == pytest.approx(0.1)
    assert step > reference.step_bound(0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: LearningCurve(c, [1, 2, 3], 0.1), "shape"),
        (lambda c: LearningCurve(c, START, 1.5), "at most 1"),
        (lambda c: LearningCurve(c, START, 1, "1/n"), "needs start"),
        (lambda c: LearningCurve(c, START, 1, "linear"), "expected one of"),
        (lambda c: LearningCurve(c, START, 0.1, initial_covariance=-np.eye(2)), "semidefinite"),
        (lambda c: LearningCurve(c, START, 0.1).mean_error(-1), "negative"),
        (lambda c: LearningCurve(c, START, lambda t: 2 / t).mean_error(5), "2 at sample 1"),
        (lambda c: LearningCurve(c, START, stairs).paper_bounds(5), "constant step only"),
        (lambda c: theory.simulate(LearningCurve(c, [-3, 0], 0.1), [5]), "negative"),
        (lambda c: theory.recommend(c, 3), "accuracy"),
        (lambda c: theory.recommend(c, confidence=0.5), "confidence"),
        (lambda c: theory.recommend(c, schedule="1/t"), "constant or 1/n"),
    ],
)
def test_refusals(reference, call, message):
    with pytest.raises(InputError, match=message):
        call(reference)
