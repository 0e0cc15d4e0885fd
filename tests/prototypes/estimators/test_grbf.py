import numpy as np
import pytest
from scipy.special import expit

from vqseg import AnnealedVQ, GRBFClassifier


@pytest.mark.parametrize("rule", ["tuned", "local", "global"])
@pytest.mark.parametrize("widths", ["shared", "individual"])
def test_probabilities_approach_the_true_posterior(rng, rule, widths):
    targets = rng.integers(2, size=8000)
    samples = rng.normal(2 * targets - 1.0)[:, None]
    fitted = GRBFClassifier(rule=rule, widths=widths).fit(samples, targets)
    assert np.abs(fitted.predict_proba(samples)[:, 1] - expit(2 * samples[:, 0])).mean() < 0.04
    assert (np.ptp(fitted.widths_) < 1e-5) == (widths == "shared")


def test_tuning_finds_the_relevant_features_whatever_their_units(rng):
    plain = rng.normal(size=(6000, 8))
    targets = plain[:, 0] * plain[:, 1] > 0
    samples = plain * np.geomspace(1e-3, 1e6, 8) + 1e7
    tuned, untuned = (
        GRBFClassifier(rule=rule).fit(samples[:4000], targets[:4000])
        for rule in ("tuned", "global")
    )
    assert tuned.score(samples[4000:], targets[4000:]) > 0.95 > untuned.score(samples, targets)
    assert tuned.relevances_[:2].sum() > 0.95
    assert tuned.relevances_.sum() == pytest.approx(1)


def test_an_annealed_codebook_is_kept_by_the_sources_rules(rng):
    samples = rng.normal(50, 10, (500, 2))
    codebook = AnnealedVQ(12).fit(samples).prototypes_
    fitted = GRBFClassifier(prototypes=codebook, rule="global").fit(samples, samples[:, 0] > 50)
    np.testing.assert_allclose(fitted.prototypes_, codebook, rtol=1e-5)
    assert fitted.outputs(samples).min() < 0 <= fitted.predict_proba(samples).min()


def test_weights_move_the_border(rng):
    targets = rng.integers(2, size=4000)
    samples = rng.normal(2 * targets - 1.0)[:, None]
    fitted = GRBFClassifier().fit(samples, targets, sample_weight=1 + 3 * targets)
    assert fitted.predict_proba([[0.0]])[0, 1] == pytest.approx(0.8, abs=0.06)
