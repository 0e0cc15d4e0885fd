import itertools

import numpy as np
import pytest
from scipy import ndimage

from vqseg.core.grid import Grid
from vqseg.imaging.masker import Masker


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_values_return_to_their_voxels(rng, order):
    values, mask = rng.random((5, 6, 7), np.float32), rng.random((5, 6, 7)) < 0.5
    mask[0] = False
    region = Masker.of(mask, Grid(mask.shape, np.diag([-1.0, 2, -3, 1])[:, [*order, 3]]))
    assert region.steps.tolist() == [3, 2, 1]
    assert np.array_equal(region.transform(values), region.crop(values)[region.mask])
    assert np.array_equal(region.inverse_transform(region.transform(values)), values * mask)
    np.testing.assert_array_equal(region.resample(values, region.grid), region.transform(values))
    for axis in range(3):
        places = region.transform(np.indices(mask.shape)[axis])
        assert np.array_equal(region.voxels_in_plane(axis, 2), np.flatnonzero(places == 2))


def test_local_mean_ignores_the_outside(rng):
    mask = rng.random((12, 13, 14)) < 0.7
    box, values = (
        Masker.of_volume(mask, np.array([1.0, 2.0, 1.0])),
        rng.random(mask.sum(), np.float32),
    )
    total, weight = (
        ndimage.gaussian_filter(volume, (2, 1, 2), truncate=3)
        for volume in (box.to_box(values), mask.astype(float))
    )
    np.testing.assert_allclose(box.local_mean(values, 2), (total / weight)[mask], atol=1e-5)


def test_a_cut_face_is_not_surface():
    slab = Masker.of(np.ones((40, 40, 3), bool), Grid((40, 40, 3)))
    assert slab.is_slab
    assert slab.coverage(3).max() < 0.7
    np.testing.assert_allclose(slab.depth(3), 1, atol=1e-4)
