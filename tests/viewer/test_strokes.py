import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from vqseg import Grid
from vqseg.viewer.edits import draw_line
from vqseg.viewer.stacks import Strokes


@given(hnp.arrays(np.uint16, hnp.array_shapes(min_dims=2, max_dims=3)), st.sampled_from("CF"))
def test_a_frame_comes_back_as_it_went_in(array, order):
    blank = Strokes(array.shape, 3, order)
    strokes = blank.with_frame(1, array)
    assert np.array_equal(list(strokes), [0 * array, array, 0 * array])
    assert strokes.values == set(array.ravel().tolist()) - {0}
    assert strokes.with_frame(1, array) is strokes
    assert not strokes.with_frame(1, 0 * array).runs
    assert not blank.runs


def test_a_line_covers_what_lies_within_half_its_width():
    array = np.zeros((20, 30), np.uint8)
    draw_line(array, Grid((20, 30)), np.array([[10.0, 5], [10, 40]]), 5, 3)
    rows, columns = np.indices(array.shape)
    assert np.array_equal(array, 3 * (np.hypot(rows - 10, np.minimum(columns - 5, 0)) <= 2.5))


def test_the_brush_is_round_in_millimetres():
    array = np.zeros((21, 21), np.uint8)
    draw_line(array, Grid((21, 21)).with_spacing([1, 2]), np.array([[10.0, 10]]), 9, 1)
    assert (array.any(axis=1).sum(), array.any(axis=0).sum()) == (9, 5)


@pytest.mark.parametrize("axis", range(3))
def test_a_line_in_one_slice_stays_there(axis):
    array, points = np.zeros((9, 9, 9), np.uint8), np.array([[2.0, 2, 2], [6, 6, 6]])
    points[:, axis] = 4
    draw_line(array, Grid((9, 9, 9)), points, 5, 1)
    assert set(np.nonzero(array)[axis]) == {4}
