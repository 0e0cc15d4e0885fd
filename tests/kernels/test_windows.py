import numpy as np
import pytest

from vqseg.features.windows import windows_at
from vqseg.kernels.windows import recall, window_scores


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "window", "count"),
    [((1, 61, 83), (7, 7), 8), ((2, 3, 2), (7, 7), 3), ((2, 9, 55, 12), (3, 7, 5), 5)],
)
def test_recall_matches_the_listed_windows(rng, dtype, shape, window, count):
    image = rng.integers(0, 255, shape).astype(dtype)
    squares = rng.random((count, shape[0], *window))
    listed = np.square(windows_at(image, np.arange(image[0].size), window) / 255.0)
    distances = np.square(listed[:, None] - squares.reshape(count, -1)).sum(axis=2).T

    values = 300 + np.arange(count)
    labels = recall(image, squares, 1 / 255, values)
    np.testing.assert_array_equal(labels.ravel(), values[distances.argmin(axis=0)])
    scores = window_scores(image, squares, 1 / 255).reshape(count, -1)
    np.testing.assert_allclose(scores - scores[0], (distances[0] - distances) / 2, atol=1e-4)
