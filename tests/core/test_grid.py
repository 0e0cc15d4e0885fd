import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vqseg import Grid, InputError

AFFINE = np.array([[0, 2, 0, 5], [-1, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1.0]])


def test_a_new_spacing_keeps_directions_and_origin():
    grid = Grid((4, 5, 6), AFFINE).with_spacing([2, 4, 6])
    assert_array_equal(grid.affine, AFFINE @ np.diag([2, 2, 2, 1]))
    assert not Grid((4, 5)).with_spacing(2).oriented


def test_squeezing_and_reordering_leave_voxels_in_place():
    grid = Grid((4, 1, 6), AFFINE, order="xyz")
    place = AFFINE @ [2, 0, 3, 1]
    assert_array_equal(grid.squeezed().affine @ [2, 3, 0, 1], place)
    assert_array_equal(grid.in_order("zyx").affine @ [3, 0, 2, 1], place)
    assert grid.in_order("xyz") is grid


def test_a_picture_lies_where_itk_puts_it():
    affine = Grid((4, 5), order="zyx").with_spacing([0.3, 0.2]).world_affine
    assert_array_equal(affine @ [1, 10, 0, 1], [-2, -0.3, 0, 1])


@pytest.mark.parametrize(
    ("shape", "affine"),
    [((4,), None), ((4, 0), None), ((4, 5), np.zeros((4, 4))), ((4, 5), AFFINE * np.nan)],
)
def test_what_is_no_grid(shape, affine):
    with pytest.raises(InputError):
        Grid(shape, affine)


@pytest.mark.parametrize("spacing", [0, -1, np.nan, [1, 2, 3]])
def test_what_is_no_spacing(spacing):
    with pytest.raises(InputError, match="spacing"):
        Grid((4, 5)).with_spacing(spacing)
