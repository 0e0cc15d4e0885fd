import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import vqseg
from vqseg import Grid, InputError, read_transform, write_transform

LPS = np.diag([-1, -1, 1, 1])
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_euler("xyz", [5, -8, 12], degrees=True).as_matrix() * [1, 1.1, 0.9]
AFFINE[:3, 3] = [3, -7, 2]


def grid_of(*steps, origin=(0, 0, 0)):
    return Grid((10, 12, 14), nibabel.affines.from_matvec(np.diag(steps), origin), order="xyz")


@pytest.mark.parametrize("name", ["a.mat", "a.tfm", "a.txt"])
def test_round_trip(tmp_path, oblique, name):
    fixed, moving = Grid((9, 8, 7), oblique, order="zyx"), grid_of(-2, 2, 3)
    write_transform(AFFINE, tmp_path / name, fixed, moving)
    assert_allclose(read_transform(tmp_path / name, fixed, moving), AFFINE, atol=1e-8)


@pytest.mark.parametrize("step", [2.0, -2.0])
def test_flirt_goes_from_moving_to_fixed_with_x_to_the_left(tmp_path, step):
    grid, shift = grid_of(step, 2, 3), nibabel.affines.from_matvec(np.eye(3), [4, 8, -3])
    write_transform(shift, tmp_path / "a.mat", grid, grid)
    assert_allclose(np.loadtxt(tmp_path / "a.mat")[:3, 3], [4, -8, 3], atol=1e-9)


def test_flirt_counts_from_the_corner_whichever_way_x_is_stored(tmp_path):
    fixed, mirrored = grid_of(2, 2, 3), grid_of(-2, 2, 3, origin=(18, 0, 0))
    write_transform(np.eye(4), tmp_path / "a.mat", fixed, mirrored)
    assert_allclose(np.loadtxt(tmp_path / "a.mat"), np.eye(4), atol=1e-9)
    write_transform(np.eye(4), tmp_path / "a.mat", fixed, grid_of(2, 2, 3, origin=(0, 5, 0)))
    assert_allclose(np.loadtxt(tmp_path / "a.mat")[:3, 3], [0, 5, 0], atol=1e-9)


@pytest.mark.parametrize("kind", ["volume", "other qform", "png"])
def test_itk_resamples_as_we_do(tmp_path, itk, oblique, rng, kind):
    path, transform = tmp_path / "a.nii", AFFINE.copy()
    if kind == "png":
        path, transform[2], transform[:, 2] = tmp_path / "a.png", [0, 0, 1, 0], [0, 0, 1, 0]
        vqseg.write(vqseg.Image.from_array(rng.integers(1, 255, (40, 50), np.uint8)), path)
    else:
        file = nibabel.Nifti1Image(rng.uniform(1, 255, (40, 30, 20)).astype("f4"), oblique)
        if kind == "other qform":
            file.header.set_qform(np.diag([0.8, 1.3, 3, 1]), 1)
        nibabel.save(file, path)
    image, other = vqseg.read_image(path), itk.ReadImage(path, itk.sitkFloat32)
    write_transform(transform, tmp_path / "a.tfm", image.grid, image.grid)
    moved = itk.GetArrayFromImage(itk.Resample(other, itk.ReadTransform(tmp_path / "a.tfm")))
    ours = vqseg.resample(image, image.grid, transform).array
    is_same = np.abs(ours - (moved if kind == "png" else moved.T)) < 0.1
    assert (ours > 0).mean() > 0.15
    assert is_same[ours > 0].mean() > 0.9


@pytest.mark.parametrize("name", ["a.tfm", "a.txt", "0GenericAffine.mat"])
@pytest.mark.parametrize("kind", ["affine", "euler", "zyx", "versor"])
def test_what_itk_writes(tmp_path, itk, name, kind):
    centre, shift = (4, 5, -6), (1, 2, 3)
    transform = {
        "affine": itk.AffineTransform(AFFINE[:3, :3].ravel().tolist(), shift, centre),
        "versor": itk.VersorRigid3DTransform((0.6, 0, 0.8), 0.4, shift, centre),
    }.get(kind, itk.Euler3DTransform(centre, 0.1, -0.2, 0.3, shift))
    if kind == "zyx":
        transform.SetComputeZYX(True)
    itk.WriteTransform(transform, tmp_path / name)
    matrix = read_transform(tmp_path / name, grid_of(1, 1, 1), grid_of(2, 2, 2))
    assert_allclose((LPS @ matrix @ LPS @ [7, 8, 9, 1])[:3], transform.TransformPoint((7, 8, 9)))


def test_what_would_be_misread_is_refused(tmp_path):
    grid = grid_of(1, 1, 1)
    with pytest.raises(InputError, match="does not read or write"):
        write_transform(AFFINE, tmp_path / "a.lta", grid, grid)
    for name, matrix in ("a.tfm", AFFINE), ("a.txt", np.zeros((4, 4))), ("a.mat", np.eye(3)):
        np.savetxt(tmp_path / name, matrix)
        with pytest.raises(InputError, match="rigid or affine transform"):
            read_transform(tmp_path / name, grid, grid)
