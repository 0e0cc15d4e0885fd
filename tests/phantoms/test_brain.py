import numpy as np
import pytest

from vqseg.core.errors import InputError
from vqseg.phantoms.brain import CONTRASTS, brain_phantom


def test_tissues_have_their_signals_and_a_brains_proportions():
    phantom = brain_phantom(noise=0, bias=0)
    truth = phantom.truth.array
    assert np.array_equal(truth > 0, phantom.mask.array)
    for channel, signals in zip(phantom.image.array, CONTRASTS.values(), strict=True):
        assert np.median(channel[truth == 3]) == pytest.approx(signals[2], rel=0.01)
        assert not channel[truth == 0].any()
    np.testing.assert_allclose(
        np.bincount(truth[truth > 0])[1:] / (truth > 0).sum(), [0.17, 0.44, 0.39], atol=0.06
    )


def test_noise_and_bias_have_the_size_asked_for():
    clean, shaded, noisy = (
        brain_phantom(spacing=3, noise=noise, bias=bias)
        for noise, bias in ((0, 0), (0, 0.4), (0.05, 0))
    )
    inside = clean.truth.array > 1
    t1, with_bias, with_noise = (each.image.array[0][inside] for each in (clean, shaded, noisy))
    assert np.ptp(np.log(with_bias / t1)) == pytest.approx(0.4, abs=0.03)
    assert np.std(with_noise - t1) == pytest.approx(45, rel=0.05)


def test_seeds_options_and_refusals():
    first, same, other = (brain_phantom(seed, spacing=(3, 3, 5), lesions=9) for seed in (0, 0, 1))
    assert np.array_equal(first.image.array, same.image.array)
    assert not np.array_equal(first.truth.array, other.truth.array)
    assert first.image.grid.spacing == (3, 3, 5)
    assert first.truth.array.max() == 4
    with pytest.raises(InputError, match="at least 60"):
        brain_phantom(size=10)
