import pickle
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation

import vqseg
from vqseg import Grid, Image, InputError, Labels, Warp
from vqseg.core.threads import thread_limit
from vqseg.imaging.warp import find_least_jacobians, unfold
from vqseg.phantoms.brain import brain_phantom

TURN = Rotation.from_euler("xyz", [10, -15, 20], degrees=True).as_matrix()
FIXED = Grid((24, 30, 20), from_matvec(np.diag([-1.5, 1.2, 2]), [18, -17, -19]), order="xyz")
MOVING = Grid((30, 26, 34), from_matvec(1.4 * TURN[:, [1, 2, 0]], [-14, -20, -21]), order="xyz")
AFFINE = from_matvec(TURN @ [[1.1, 0.05, 0], [0, 0.9, 0.04], [0, 0, 1]], [2, -1, 3])


def smooth_noise(shape, sigma, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (noise / noise.std()).astype(np.float32)


def voxel_centres(grid):
    return apply_affine(grid.world_affine, np.moveaxis(np.indices(grid.shape), 0, -1))


@pytest.fixture(scope="module")
def warp():
    field = 0.4 * smooth_noise((3, 11, 12, 13), (0, 2, 2, 2))
    return Warp(field, from_matvec(3 * np.eye(3), [-15, -16, -18]), AFFINE, FIXED, MOVING)


@pytest.fixture(scope="module")
def scan():
    return Image(smooth_noise(MOVING.shape, 2)[None, None], MOVING)


def test_points_and_volumes_move_as_with_scipy(warp, scan):
    indices = np.moveaxis(apply_affine(np.linalg.inv(warp.nodes), voxel_centres(FIXED)), -1, 0)
    indices += [ndimage.map_coordinates(f, indices, order=1, mode="nearest") for f in warp.field]
    places = apply_affine(AFFINE @ warp.nodes, np.moveaxis(indices, 0, -1))
    assert_allclose(warp.map_points(voxel_centres(FIXED)), places, atol=1e-4)

    there = np.moveaxis(apply_affine(np.linalg.inv(MOVING.affine), places), -1, 0)
    expected = ndimage.map_coordinates(scan.array, there, order=1, mode="nearest")
    found = vqseg.resample(scan, FIXED, warp, fill=np.nan).array
    inside = np.all(
        [(t > -0.5) & (t < n - 0.5) for t, n in zip(there, MOVING.shape, strict=True)], 0
    )
    assert 0.3 < inside.mean() < 0.95
    assert (np.isnan(found) == inside).mean() < 1e-3
    assert_allclose(found[inside], expected[inside], atol=1e-4)

    labels = Labels(np.uint16(1000 + 200 * scan.array)[None], MOVING, {1000: "middle"})
    moved = vqseg.resample(labels, FIXED, pickle.loads(pickle.dumps(warp)))
    assert (moved.array.dtype, moved.names) == (np.uint16, labels.names)
    nearest = ndimage.map_coordinates(labels.array, there, order=0, mode="nearest")
    assert (moved.array == nearest * inside).mean() > 0.999


def test_the_inverse_leads_back(warp):
    points = voxel_centres(FIXED)
    errors = np.linalg.norm(warp.inverse().map_points(warp.map_points(points)) - points, axis=-1)
    assert errors.mean() < 0.1
    assert errors.max() < 0.5


def test_the_jacobian_is_the_ratio_of_volumes(warp):
    slopes = np.array(np.gradient(warp.map_points(voxel_centres(FIXED)), axis=(0, 1, 2)))
    expected = np.linalg.det(np.moveaxis(slopes, 0, -1)) / np.linalg.det(FIXED.affine)
    assert expected.std() > 0.15
    assert np.abs(warp.jacobian().array - expected).mean() < 0.04


def test_folds_are_found_and_smoothed_away():
    shear = np.array([[0.3, 0.2, 0], [-0.1, -0.4, 0.1], [0, 0.5, 0.1]])
    linear = np.tensordot(shear, np.indices((5, 5, 5)), 1).astype(np.float32)
    assert_allclose(find_least_jacobians(linear)[2, 2, 2], np.linalg.det(np.eye(3) + shear), 1e-5)
    field = 0.1 * smooth_noise((3, 30, 30, 30), (0, 2, 2, 2))
    field[0, 8, 8, 8] = 4
    assert find_least_jacobians(field).min() < 0
    unfolded = unfold(field.copy(), 0.2)
    assert find_least_jacobians(unfolded).min() >= 0.2
    assert_array_equal(unfolded[:, 20:], field[:, 20:])


def apply_with_itk(folder, extension="nii.gz"):
    sitk = pytest.importorskip("SimpleITK")
    moving, fixed = (sitk.ReadImage(folder / f"{name}.{extension}") for name in ("moving", "fixed"))
    field = sitk.ReadImage(folder / "warp.nii.gz", sitk.sitkVectorFloat64)
    moved = sitk.Resample(moving, fixed, sitk.DisplacementFieldTransform(field))
    return sitk.GetArrayFromImage(moved)


@pytest.mark.parametrize("backwards", [False, True])
def test_itk_applies_a_written_warp_to_the_same_result(warp, scan, tmp_path, backwards):
    other = Image(smooth_noise(FIXED.shape, 2, 1)[None, None], FIXED)
    moving, fixed, warp = (other, scan, warp.inverse()) if backwards else (scan, other, warp)
    vqseg.write(moving, tmp_path / "moving.nii.gz")
    vqseg.write(fixed, tmp_path / "fixed.nii.gz")
    vqseg.write_transform(warp, tmp_path / "warp.nii.gz")
    errors = np.abs(apply_with_itk(tmp_path).T - vqseg.resample(moving, fixed.grid, warp).array)
    assert np.quantile(errors, 0.998) < 0.002
    again, points = (
        vqseg.read_transform(tmp_path / "warp.nii.gz", fixed.grid, moving.grid),
        voxel_centres(fixed.grid),
    )
    assert_allclose(again.map_points(points), warp.map_points(points), atol=0.002)


def test_wrong_files_and_names_are_refused(warp, scan, tmp_path):
    vqseg.write(scan, tmp_path / "scan.nii.gz")
    with pytest.raises(InputError, match="no displacement field"):
        vqseg.read_transform(tmp_path / "scan.nii.gz", FIXED, MOVING)
    with pytest.raises(InputError, match=r"Use \.nii\.gz"):
        vqseg.write_transform(warp, tmp_path / "warp.tfm")
    with pytest.raises(InputError, match=r"Use \.mat"):
        vqseg.write_transform(AFFINE, tmp_path / "matrix.nii", FIXED, MOVING)
    with pytest.raises(InputError, match="expected one of rigid"):
        vqseg.register(scan, scan, kind="elastic")
    with pytest.raises(InputError, match="no human brain"):
        vqseg.register(scan, "mni152", kind="affine")


@pytest.fixture(scope="module")
def bent():
    """A brain that no network recognises, and its other contrast under a known warp."""
    phantom = brain_phantom()
    grid = replace(phantom.image.grid, affine=np.diag([0.1, 0.1, 0.1, 1]) @ phantom.image.affine)
    t1, t2 = (Image(array[None, None], grid) for array in phantom.image.array[:2])
    field = 1.2 * smooth_noise((3, *grid.shape), (0, 8, 8, 8))
    true = Warp(field, grid.affine, from_matvec(np.diag([1.05, 0.97, 1]), [0.3, 0, 0]), grid, grid)
    points = voxel_centres(grid)[
        vqseg.resample(replace(phantom.mask, grid=grid), grid, true).array > 0
    ]
    return t2, vqseg.resample(t1, grid, true), true, points


def test_an_affine_between_contrasts(bent):
    moving, _, _, points = bent
    t1 = Image(brain_phantom().image.array[None, :1], moving.grid)
    true = from_matvec(AFFINE[:3, :3], [0.5, -0.3, 0.2])
    found = vqseg.register(
        replace(moving, grid=replace(t1.grid, affine=true @ t1.affine)), t1, "affine"
    )
    assert (
        np.linalg.norm(apply_affine(found, points) - apply_affine(true, points), axis=1).mean()
        < 0.02
    )


def test_a_deformation_between_contrasts_of_any_anatomy(bent):
    moving, fixed, true, points = bent
    found = vqseg.register(moving, fixed, kind="deformable")
    before, after = (
        np.linalg.norm(places - true.map_points(points), axis=1).mean()
        for places in (apply_affine(found.affine, points), found.map_points(points))
    )
    assert after < 0.5 * before
    assert find_least_jacobians(found.field).min() > 0
    with thread_limit(3):
        assert_array_equal(vqseg.register(moving, fixed, kind="deformable").field, found.field)
