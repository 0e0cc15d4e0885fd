import numpy as np
import pytest
from scipy import ndimage

from vqseg.kernels.contours import across_contours, along_contours, distance_to


@pytest.mark.parametrize("shape", [(31, 17), (9, 12, 15)])
def test_distances_are_euclidean_up_to_the_limit(rng, shape):
    region = rng.random(shape) < 0.005
    expected = np.minimum(ndimage.distance_transform_edt(~region), 7)
    np.testing.assert_allclose(distance_to(region, 7), expected, rtol=1e-6)
    assert (distance_to(np.zeros(shape, bool), 7) == 7).all()


def test_values_across_contours_are_those_of_the_nearest_cell(rng):
    image = rng.random((11, 14), np.float32)
    normals = rng.standard_normal((2, 11, 14), np.float32)
    offsets = np.array([-3, 1.5], np.float32)
    for offset, found in zip(offsets, across_contours(image, normals, offsets), strict=True):
        places = np.indices(image.shape) + offset * normals
        assert (found == ndimage.map_coordinates(image, places, order=0, mode="nearest")).all()


def test_pooling_along_contours_is_a_weighted_mean(rng):
    image, distance = rng.random((12, 15)), 3 * rng.random((12, 15))
    found = along_contours(image, distance, 4, 2)
    for row, column in [(0, 0), (6, 7), (11, 13)]:
        down, right = np.indices(image.shape) - np.array([row, column])[:, None, None]
        used = (down % 2 == 0) & (right % 2 == 0) & (down**2 + right**2 <= 20)
        weights = used * np.maximum(1.25 - abs(distance - distance[row, column]), 0)
        assert found[row, column] == pytest.approx(np.average(image, weights=weights), rel=1e-5)
