import numpy as np
import pytest

from vqseg.spatial.walker import FLOOR, edge_contrasts, random_walk


def solved_directly(image, inside, outside, stiffness):
    index = np.arange(image.size).reshape(image.shape)
    pairs = [
        (np.delete(index, -1, a).ravel(), np.delete(index, 0, a).ravel()) for a in range(image.ndim)
    ]
    first, second = np.hstack(pairs)
    steps = (image.flat[first] - image.flat[second]) ** 2
    links = np.zeros((image.size,) * 2)
    links[first, second] = (
        np.exp(-stiffness * steps * image.ndim * image.size / steps.sum()) + FLOOR
    )
    links += links.T
    laplacian, free = np.diag(links.sum(axis=0)) - links, ~(inside | outside).ravel()
    chance = inside.ravel().astype(float)
    chance[free] = np.linalg.solve(laplacian[free][:, free], -laplacian[free] @ chance)
    return chance.reshape(image.shape)


@pytest.mark.parametrize("shape", [(17, 23), (6, 7, 8)])
def test_the_walker_agrees_with_a_direct_solution(rng, shape):
    image, draw = rng.random(shape, np.float32), rng.random(shape)
    inside, outside = draw < 0.02, draw > 0.97
    found = random_walk(edge_contrasts(image), inside, outside, 2.0, tolerance=1e-6)
    np.testing.assert_allclose(found, solved_directly(image, inside, outside, 2.0), atol=1e-3)


def test_on_a_flat_image_the_chance_falls_linearly():
    columns = np.indices((5, 21))[1]
    found = random_walk(
        edge_contrasts(np.ones((5, 21), np.float32)), columns == 0, columns == 20, 3
    )
    np.testing.assert_allclose(found, 1 - columns / 20, atol=1e-3)
