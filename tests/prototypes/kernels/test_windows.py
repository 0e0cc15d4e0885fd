import numpy as np
import pytest

from vqseg.prototypes.kernels.windows import recall, window_scores
from vqseg.prototypes.windows import windows_at


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "window", "count"),
    [
        ((1, 61, 83), (7, 7), 8), ((2, 3, 2), (7, 7), 3), ((2, 9, 35, 12), (3, 7, 5), 5),
        ((1, 5, 1100), (7, 7), 2), ((1, 4, 5, 70), (7, 1, 3), 6), ((1, 9, 9), (7, 7), 1),
    ],
)  # fmt: skip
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


@pytest.mark.parametrize(("offset", "brightest"), [(2000, 2000), (0, 5000)])
def test_small_differences_survive_an_offset_or_a_bright_prototype(rng, offset, brightest):
    image = (offset + rng.integers(0, 10, (1, 40, 40))).astype(np.float32)
    listed = np.square(windows_at(image, np.arange(1600), (7, 7)), dtype=float)
    squares = np.vstack([np.full(49, brightest**2), listed[::400]])
    winners = np.square(listed[:, None] - squares).sum(axis=2).argmin(axis=1)
    labels = recall(image, squares.reshape(5, 1, 7, 7) / 2**24, 2**-12, np.arange(5))
    assert (labels.ravel() == winners).mean() > 0.995
