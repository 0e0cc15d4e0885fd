import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.lattice import Lattice, upright


def test_cells_average_fine_voxels_whichever_way_the_axes_run(rng):
    volume = rng.random((16, 16, 16), np.float32)
    grid = Grid(volume.shape, np.diag([1.0, -1, 1, 1])[:, [2, 0, 1, 3]])
    cells = Lattice.around(np.full(3, 8.0), np.full(3, 16.0), 2.0)
    found = cells.resample(upright(volume[:, ::-1].transpose(2, 0, 1), grid), Lattice.of_grid(grid))
    np.testing.assert_allclose(found, volume.reshape([8, 2] * 3).mean(axis=(1, 3, 5)), atol=1e-6)


def test_thick_slices_are_interpolated_and_nothing_lies_beyond():
    voxels = Lattice.of_grid(Grid((8, 8, 2), np.diag([2.0, 2, 4, 1])))
    cells = Lattice.around(np.array([8.0, 8, 4]), np.full(3, 16.0), 2.0)
    found = cells.resample(np.broadcast_to([4.0, 8], (8, 8, 2)), voxels)
    assert found[3, 3].tolist() == [0, 0, 4, 5, 7, 8, 0, 0]
    assert cells.within(voxels)[2] == slice(2, 6)
