import numpy as np
import pytest
from scipy.special import softmax

from vqseg.prototypes.grbf import GRBF, fit_grbf
from vqseg.prototypes.kernels.grbf import gradient


def activations(inputs, metric, centres, widths):
    distances = np.square((inputs @ metric.T)[:, None] - centres).sum(axis=2)
    return softmax(-distances / (2 * widths**2), axis=1)


@pytest.fixture
def parts(rng):
    metric, centres, outputs = (rng.normal(size=shape) for shape in [(3, 3), (5, 3), (4, 5)])
    return [part.astype(np.float32) for part in (metric, centres, rng.uniform(0, 1, 5), outputs)]


def test_forward_matches_numpy(rng, parts):
    metric, centres, log_widths, outputs = parts
    samples, centre = rng.normal(size=(9000, 3)), rng.normal(size=3)
    network = GRBF(centre, metric, centres, np.exp(log_widths), outputs, 2.0)
    scores = outputs @ activations(samples - centre, metric, centres, np.exp(log_widths)).T
    np.testing.assert_allclose(network.scores(samples), scores, atol=1e-4)
    restored = GRBF.from_arrays(network.to_arrays())
    np.testing.assert_allclose(restored.probabilities(samples), softmax(2 * scores, 0), atol=1e-4)
    np.testing.assert_allclose((network.prototypes - centre) @ metric.T, centres, atol=1e-4)


def test_gradient_matches_finite_differences(rng, parts):
    inputs, targets = rng.normal(size=(3, 64)).astype(np.float32), rng.integers(4, size=64)

    def loss(metric, centres, log_widths, outputs):
        scores = activations(inputs.T, metric, centres, np.exp(log_widths)) @ outputs.T
        return -np.log(softmax(scores, axis=1)[np.arange(64), targets]).mean()

    slopes = [np.empty_like(part) for part in parts]
    gradient(inputs, targets, *parts, *slopes)
    exact = [part.astype(float) for part in parts]
    for part, slope in zip(exact, slopes, strict=True):
        for index in np.ndindex(part.shape):
            before = loss(*exact)
            part[index] += 1e-7
            assert slope[index] == pytest.approx((loss(*exact) - before) / 1e-7, abs=1e-4)


def test_output_rules_match_their_equations(rng):
    samples = rng.normal(size=(400, 2))
    targets = (samples[:, 0] * samples[:, 1] > 0).astype(int)
    wanted = np.eye(2)[targets]
    local = fit_grbf(samples, targets, prototypes_per_class=3, rule="local")
    a = local.activations(samples).T.astype(float)
    np.testing.assert_allclose(local.outputs, wanted.T @ a / a.sum(axis=0), atol=1e-5)
    fitted = fit_grbf(samples, targets, prototypes_per_class=3, rule="global")
    np.testing.assert_allclose(fitted.outputs, np.linalg.lstsq(a, wanted)[0].T, atol=1e-3)


def test_arrays_that_do_not_fit_are_refused(parts):
    arrays = GRBF(np.zeros(3), *parts, 1.0).to_arrays()
    with pytest.raises(ValueError, match="do not fit"):
        GRBF.from_arrays(arrays | {"grbf_centres": np.zeros((2, 3))})
