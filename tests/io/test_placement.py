import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from vqseg import Grid, InputError, Labels
from vqseg.io.inputs import align_labels

VALUES = np.arange(4 * 4 * 5, dtype=np.uint8).reshape(4, 4, 5)
PICTURE = Grid((4, 4), order="zyx")


@given(
    axes=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([1, -1])] * 3),
    depth=st.sampled_from([1, 5]),
)
def test_any_axis_order_and_direction(oblique, axes, signs, depth):
    values = VALUES[:, :, :depth]
    turned = nibabel.Nifti1Image(values, oblique).as_reoriented(np.column_stack([axes, signs]))
    labels = Labels.from_array(turned.dataobj, affine=turned.affine.round(4))
    grid = Grid(values.shape, oblique)
    assert_array_equal(align_labels(labels, grid).array, values)
    assert_array_equal(align_labels(labels, grid.squeezed()).array, values.squeeze())


@pytest.mark.parametrize(
    ("values", "scale", "shift"),
    [(VALUES, 1, 0.1), (VALUES, 1, 1), (VALUES, 1.02, 0), (VALUES, 2, 0), (VALUES[:3], 1, 0)],
)
def test_other_grids_are_refused(oblique, values, scale, shift):
    change = np.diag([scale, 1.0, 1, 1])
    change[1, 3] = shift
    with pytest.raises(InputError, match="is on the grid"):
        align_labels(Labels.from_array(values, affine=oblique @ change), Grid((4, 4, 5), oblique))


def test_a_picture_that_a_script_saved_as_nifti():
    labels = Labels(VALUES[:1], Grid((4, 5), np.eye(4), order="xyz"))
    assert_array_equal(align_labels(labels, Grid((4, 5), order="zyx")).array, VALUES[0])
    assert_array_equal(align_labels(labels, Grid((5, 4), order="zyx")).array, VALUES[0].T)
    with pytest.raises(InputError, match="nothing tells rows from columns"):
        align_labels(Labels(VALUES[:1, :, :4], Grid((4, 4), np.eye(4), order="xyz")), PICTURE)


def test_a_loop_that_a_viewer_saved_as_a_volume():
    volume = Labels(VALUES[np.newaxis], Grid((4, 4, 5), np.diag([-1.0, -1, 1, 1]), order="xyz"))
    assert_array_equal(align_labels(volume, PICTURE).array, VALUES.T)


def test_a_transposed_picture_is_refused():
    with pytest.raises(InputError, match="is on the grid"):
        align_labels(Labels(VALUES[:1], Grid((4, 5), order="zyx")), Grid((5, 4), order="zyx"))
