import numpy as np
import pytest
from scipy.special import softmax

from vqseg.prototypes.softmax import argmax_labels, linear_softmax


@pytest.mark.parametrize("count", [1, 300, 40_000])
def test_linear_softmax_against_scipy(rng, count):
    inputs, slopes = rng.normal(size=(5, count)), 3 * rng.normal(size=(7, 5))
    intercepts, outputs = rng.normal(size=7), rng.normal(size=(2, 7))
    expected = outputs @ softmax(slopes @ inputs + intercepts[:, None], axis=0)
    found = linear_softmax([inputs[:2], inputs[2:]], slopes, intercepts, outputs)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("classes", [[4], [1, 2, 3], [900, 2], range(300)])
def test_argmax_against_numpy_ties_included(rng, classes):
    scores = rng.integers(-3, len(classes), (len(classes), 300, 251), np.int16)
    np.testing.assert_array_equal(
        argmax_labels(scores, classes), np.take(classes, scores.argmax(0))
    )
