from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from vqseg import Grid, Image, InputError, Labels, resample
from vqseg.imaging.resample import resample_planes

TURN = Rotation.from_euler("xyz", [10, -20, 30], degrees=True).as_matrix()
SOURCE = Grid((20, 22, 9), from_matvec(np.diag([-1.0, 1, 3]), [10, -10, -12]))
MOTION = from_matvec(TURN.T @ TURN.T, [1, 2, -1])


def places(grid):
    indices = np.moveaxis(np.indices((*grid.shape, 1)[:3]), 0, -1)
    return apply_affine(grid.affine, indices).reshape(*grid.shape, 3)


@pytest.mark.parametrize("shape", [(18, 19, 20), (18, 19)])
@pytest.mark.parametrize("order", ["xyz", "zyx"])
def test_each_voxel_gets_the_value_at_its_moved_place(shape, order):
    grid = Grid(shape, from_matvec(1.5 * TURN, [-9, -14, -6]), order=order)
    image = Image(np.moveaxis(places(SOURCE), -1, 0)[np.newaxis], SOURCE)
    found = np.moveaxis(resample(image, grid, MOTION, fill=np.nan).array, 0, -1)
    expected = apply_affine(MOTION, places(grid))
    beyond = np.abs(apply_affine(np.linalg.inv(SOURCE.affine), expected) - [9.5, 10.5, 4])
    beyond = (beyond - [9.5, 10.5, 4]).max(axis=-1)
    assert 0.1 < np.mean(beyond < 0) < 0.9
    assert_allclose(found[beyond < 0], expected[beyond < 0], atol=1e-4)
    assert_array_equal(np.isnan(found[..., 0]), beyond > 0.501)


def test_labels_keep_their_values_names_and_frames(rng):
    stack = rng.choice(np.array([7, 70_000, 2**32 - 1], np.uint32), (2, *SOURCE.shape))
    labels = Labels(stack, SOURCE, {7: "seven"})
    finer = Grid((42, 22, 9), SOURCE.affine @ from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0]))
    found = resample(labels, finer)
    assert (type(found), found.names, found.grid) == (Labels, {7: "seven"}, finer)
    assert_array_equal(
        found.array, np.pad(stack.repeat(2, axis=1), [(0, 0), (0, 2), (0, 0), (0, 0)])
    )


def test_voxels_that_only_change_place_are_exact(rng):
    values = rng.random(SOURCE.shape, np.float32)
    values[3, 4, 5] = np.nan
    grid = replace(SOURCE, affine=from_matvec(0.7 * TURN))
    found = resample(Image(values[np.newaxis, np.newaxis], grid), grid.transposed([2, 0, 1]))
    assert_array_equal(found.array, values.transpose(2, 0, 1))


@pytest.mark.parametrize("motion", [np.eye(3), np.zeros((4, 4)), np.eye(4) * np.nan, "left"])
def test_a_bad_motion_is_refused(motion):
    with pytest.raises(InputError, match="4×4"):
        resample(Image(np.ones((1, 1, *SOURCE.shape)), SOURCE), SOURCE, motion)


def test_what_has_no_place_is_refused():
    with pytest.raises(InputError, match="how the two lie"):
        resample(Image.from_array(np.ones((5, 5, 5))), SOURCE)
    with pytest.raises(InputError, match="expected an Image"):
        resample(np.ones((5, 5, 5)), SOURCE)


def test_planes_beyond_the_source_read_nothing():
    """NumPy's ``einsum`` reads one value of an empty array, which may be a stray NaN."""
    volume, planes = np.broadcast_to(np.float32(np.nan), (2, 4, 4)), {}
    shifted, same = np.eye(5, 2, -1, np.float32), np.eye(4, dtype=np.float32)
    resample_planes(volume, [shifted, same, same], planes.__setitem__)
    assert sorted(planes) == [1, 2]
