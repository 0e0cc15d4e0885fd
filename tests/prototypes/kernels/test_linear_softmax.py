import numpy as np
import pytest
from scipy.special import softmax

from vqseg.prototypes.kernels.softmax import linear_softmax


@pytest.mark.parametrize("count", [1, 300, 40_000])
def test_against_numpy(rng, count):
    inputs, slopes = rng.normal(size=(5, count)), 3 * rng.normal(size=(7, 5))
    intercepts, outputs = rng.normal(size=7), rng.normal(size=(2, 7))
    expected = outputs @ softmax(slopes @ inputs + intercepts[:, None], axis=0)
    found = linear_softmax([inputs[:2], inputs[2:]], slopes, intercepts, outputs)
    np.testing.assert_allclose(found, expected, atol=1e-4)
