import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_clustering

from vqseg import L2LVQ, L2LVQClassifier


@pytest.mark.parametrize("method", ["both", "online", "batch"])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_one_prototype_is_the_mean_of_its_order(rng, method, order):
    samples, weights = rng.rayleigh(size=(2000, 3)), rng.random(2000)
    fitted = L2LVQ(1, order=order, method=method).fit(samples, sample_weight=weights)
    expected = np.average(samples**order, axis=0, weights=weights) ** (1 / order)
    np.testing.assert_allclose(fitted.prototypes_[0], expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_prototypes_are_in_the_inputs_units(rng, dtype, scale):
    samples = (rng.normal([[1.0], [9.0]] * 100, 0.01) * scale).astype(dtype)
    np.testing.assert_allclose(
        np.sort(L2LVQ(2).fit(samples).prototypes_.ravel()) / scale, [1, 9], 0.01
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_prototype_is_dead(seed):
    samples = np.random.default_rng(seed).pareto(1.5, (3000, 4))
    assert len(set(L2LVQ(16, random_state=seed).fit_predict(samples))) == 16


@pytest.mark.parametrize("seed", range(3))
def test_no_prototype_is_spent_on_a_lone_window(seed):
    rng = np.random.default_rng(seed)
    windows = rng.rayleigh(rng.choice([1, 1.5, 2.5], (2000, 1)), (2000, 49))
    assert np.median(np.bincount(L2LVQ(8).fit_predict(windows))) > 30


def test_partial_fit_in_pieces_is_one_pass(rng):
    samples = rng.rayleigh(size=(3000, 5))
    whole = L2LVQ(4, init=samples[:4], method="online", shuffle=False, n_presentations=3000)
    pieces = L2LVQ(4, init=samples[:4])
    for piece in np.array_split(samples, 7):
        pieces.partial_fit(piece)
    np.testing.assert_allclose(pieces.prototypes_, whole.fit(samples).prototypes_)


def test_a_neighbourhood_orders_the_chain(rng):
    fitted = L2LVQ(8, method="online", schedule="constant", step=0.05, neighbourhood=4)
    steps = np.diff(fitted.fit(rng.random((8000, 1))).prototypes_[:, 0])
    assert (steps > 0).all() or (steps < 0).all()


def test_ordinary_lvq_is_a_clusterer():
    check_clustering("L2LVQ", L2LVQ(3, order=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "fast"}, "schedule is 'fast'"),
        ({"n_prototypes": 0}, "n_prototypes == 0"),
        ({"n_prototypes": 30}, "n_samples=20"),
        ({"init": np.ones((3, 3))}, r"\(3, 3\); expected \(8, 2\)"),
    ],
)
def test_bad_parameters_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        L2LVQ(**options).fit(rng.random((20, 2)))


def test_classifier_scores_approach_the_likelihood_ratio(rng):
    targets = rng.integers(2, size=6000)
    samples = rng.rayleigh(1 + 0.5 * targets[:, None], (6000, 9))
    fitted = L2LVQClassifier(1).fit(samples, targets)
    scores = fitted.decision_function(samples)
    best = roc_auc_score(targets, np.square(samples).sum(axis=1))
    assert roc_auc_score(targets, scores) > best - 0.01
    np.testing.assert_array_equal(scores > 0, fitted.predict(samples))


def test_several_prototypes_cover_a_class_in_two_parts(rng):
    samples = rng.normal(np.repeat([2.0, 5.0, 8.0], 200)[:, None], 0.2)
    targets = np.repeat(["out", "in", "out"], 200)
    assert L2LVQClassifier(2).fit(samples, targets).score(samples, targets) == 1
