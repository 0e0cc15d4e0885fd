import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vqseg.core.grid import Grid
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.resample import overlap, resample_array


def oblique(columns):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec([0.2, -0.1, 0.15]).as_matrix()
    affine[:3, 3] = 4, -7, 11
    return affine @ columns


def test_a_scan_is_reoriented_as_nibabel_does(rng):
    volume = rng.random((5, 6, 7), np.float32)
    grid = Grid(volume.shape, oblique(np.diag([-1.0, 2, -3, 1])[:, [2, 0, 1, 3]]))
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(volume, grid.affine))
    lattice = Lattice.of(grid)
    np.testing.assert_allclose(lattice.affine, expected.affine, atol=1e-9)
    np.testing.assert_array_equal(resample_array(volume, grid, lattice), expected.get_fdata())


def test_cells_average_fine_voxels_whichever_way_the_axes_run(rng):
    volume = rng.random((16, 16, 16), np.float32)
    grid = Grid(volume.shape, oblique(np.diag([1.0, -1, 1, 1])[:, [2, 0, 1, 3]]))
    found = resample_array(volume[:, ::-1].transpose(2, 0, 1), grid, Lattice.of(grid).filling(2))
    np.testing.assert_allclose(found, volume.reshape([8, 2] * 3).mean(axis=(1, 3, 5)), atol=1e-6)


def test_thick_slices_are_interpolated_and_nothing_lies_beyond():
    grid = Grid((8, 8, 2), np.diag([2.0, 2, 4, 1]))
    cells = Lattice.of(grid).around(np.array([8.0, 8, 4]), np.full(3, 16.0), 2.0)
    found = resample_array(np.broadcast_to([4.0, 8], (8, 8, 2)), grid, cells)
    assert found[3, 3].tolist() == [0, 0, 4, 5, 7, 8, 0, 0]
    assert overlap(cells, grid)[2] == slice(2, 6)


def test_oblique_grids_are_refused():
    with pytest.raises(ValueError, match="not parallel"):
        resample_array(np.ones((4, 4, 4)), Grid((4, 4, 4)), Grid((4, 4, 4), oblique(np.eye(4))))
