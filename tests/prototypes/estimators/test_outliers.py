import numpy as np
import pytest

from vqseg import L2LVQ, AnnealedVQ, GRBFClassifier, L2LVQClassifier

CLASSES = np.arange(900) % 3
SAMPLES = np.random.default_rng(0).normal(np.array([[10, 10], [16, 10], [10, 16]])[CLASSES])
CLASSIFIERS = [*(GRBFClassifier(rule=r) for r in ("tuned", "local", "global")), L2LVQClassifier()]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize(("value", "count"), [(99999, 1), (1e8, 1), (1e30, 1), (9999, 45)])
def test_wild_values_leave_the_rest_right(classifier, value, count):
    samples = SAMPLES.copy()
    samples[:count] = value
    assert classifier.fit(samples, CLASSES).score(SAMPLES, CLASSES) > 0.98


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize("unit", [1e-200, 1e-100, 1e100, 1e200])
def test_any_unit(classifier, unit):
    assert classifier.fit(SAMPLES * unit, CLASSES).score(SAMPLES * unit, CLASSES) > 0.98
    assert np.median(classifier.prototypes_ / unit) == pytest.approx(12, abs=3)


def test_a_rare_class_far_away_is_no_outlier():
    samples, classes = SAMPLES.copy(), CLASSES.copy()
    samples[:9] += 100
    classes[:9] = 3
    network = GRBFClassifier(rule="local").fit(samples, classes)
    assert network.predict(samples[:9]).tolist() == [3] * 9
    assert network.prototypes_.max() == pytest.approx(116, abs=3)


@pytest.mark.parametrize("quantizer", [L2LVQ(), AnnealedVQ()], ids=repr)
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_distances_that_no_float_holds_are_refused(quantizer, unit):
    with pytest.raises(ValueError, match="Rescale"):
        quantizer.fit(SAMPLES * unit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_prediction_finds_one_bad_sample_among_many(dtype):
    samples = SAMPLES.astype(dtype)
    quantizer = AnnealedVQ(3).fit(samples)
    for value in (np.nan, -np.nan, np.inf):
        samples[500, 1] = value
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            quantizer.predict(samples)
    samples[500] = 1e30
    assert (np.delete(quantizer.predict(samples) == quantizer.labels_, 500)).all()


def test_prediction_in_a_tiny_unit():
    samples = (SAMPLES * 1e-25).astype(np.float32)
    quantizer = AnnealedVQ(3).fit(samples)
    np.testing.assert_array_equal(quantizer.predict(samples), quantizer.labels_)
    assert np.bincount(quantizer.labels_).min() > 250
