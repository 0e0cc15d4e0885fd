import numpy as np
import pytest

from vqseg.prototypes.kernels.softmax import argmax_labels


@pytest.mark.parametrize("classes", [[4], [1, 2, 3], [900, 2]])
def test_matches_argmax_ties_included(rng, classes):
    scores = rng.integers(-3, 3, (len(classes), 300, 251))
    np.testing.assert_array_equal(
        argmax_labels(scores, classes), np.take(classes, scores.argmax(0))
    )
