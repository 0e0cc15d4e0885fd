import numpy as np
import pytest
from scipy import ndimage

from vqseg.imaging.masker import Masker
from vqseg.imaging.potts import Codebook, average_neighbours, mean_field

TWO_CLASSES = Codebook(
    np.array([[0.0], [1.0]]), np.array([0.5]), np.eye(2), np.zeros(2), np.zeros(2)
)


def smooth(truth, rng):
    box = Masker.of_volume(np.ones(truth.shape, bool), np.ones(3))
    noisy = (truth.ravel() + rng.normal(0, 0.5, truth.size)).astype(np.float32)
    probabilities, weight = mean_field(box, noisy[np.newaxis], 0 * noisy, TWO_CLASSES, np.eye(2))
    return np.mean(probabilities.argmax(axis=0) != truth.ravel()), weight


@pytest.mark.parametrize("shape", [(1, 100, 100), (24, 24, 24)])
def test_large_regions_are_cleaned(rng, shape):
    errors, weight = smooth(ndimage.gaussian_filter(rng.normal(size=shape), 5) > 0, rng)
    assert errors < 0.05  # 0.159 without smoothing
    assert weight > 5


def test_independent_voxels_are_left_alone(rng):
    errors, weight = smooth(rng.random((24, 24, 24)) < 0.5, rng)
    assert errors == pytest.approx(0.159, abs=0.01)
    assert weight < 3


def test_prototypes_may_differ_in_width(rng):
    truth = rng.random(20_000) < 0.5
    values = (rng.normal(size=len(truth)) * np.where(truth, 2, 0.2)).astype(np.float32)
    codebook = Codebook(np.zeros((2, 1)), np.array([[0.2], [2]]), np.eye(2), *np.zeros((2, 2)))
    box = Masker.of_volume(np.ones((1, 100, 200), bool), np.ones(3))
    found = mean_field(box, values[np.newaxis], 0 * values, codebook, np.eye(2))[0][1]
    assert np.mean((found > 0.5) == truth) > 0.87  # Bayes's rule has 0.90


def test_neighbour_means_against_a_plain_convolution(rng):
    mask = np.pad(rng.random((6, 7, 8)) < 0.8, 1)
    box, values = (
        Masker.of_volume(mask, np.array([2.0, 1.0, 1.0])),
        rng.random((1, mask.sum()), np.float32),
    )
    taps = np.einsum("i,j,k", [0.075, 1, 0.075], [0.3, 1, 0.3], [0.3, 1, 0.3])
    taps[1, 1, 1] = 0.001
    total, weight = (ndimage.convolve(v, taps)[mask] for v in (box.to_box(values[0]), mask * 1.0))
    average_neighbours(box, values)
    np.testing.assert_allclose(values[0], total / weight, atol=1e-4)
