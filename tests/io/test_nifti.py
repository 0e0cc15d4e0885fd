import gzip

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import InputError, read_image, read_labels

VOLUME = np.random.default_rng(0).integers(-50, 900, (4, 5, 6), np.int16)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Image, "é a.NII.GZ"), (nibabel.Nifti2Image, "a.nii"),
        (nibabel.Nifti1Pair, "a.hdr"), (nibabel.Spm2AnalyzeImage, "a.img"),
        (nibabel.MGHImage, "a.mgz"), (nibabel.MGHImage, "a.MGH"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("frames", [1, 3])
def test_it_reads_as_nibabel_does(tmp_path, oblique, kind, name, frames):
    values = np.stack([VOLUME + frame for frame in range(frames)], -1).squeeze()
    kind(values, oblique).to_filename(tmp_path / name)
    image = read_image(tmp_path / name)
    assert_array_equal(image.array, np.moveaxis(values, -1, 0) if frames > 1 else values)
    assert_allclose(image.affine, oblique, atol=1e-5)
    assert image.array.dtype.isnative
    assert set(image.sources) == set(tmp_path.iterdir())


def test_scaling_and_units(tmp_path):
    file = nibabel.Nifti1Image(np.stack([VOLUME] * 2, -1), np.diag([0.002, 0.002, 0.003, 1]))
    file.header.set_slope_inter(0.5, 10)
    file.header.set_xyzt_units("meter", "msec")
    file.header["pixdim"][4] = 40
    nibabel.save(file, tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    assert_array_equal(image.stack[1][0], VOLUME * 0.5 + 10)
    assert (*image.grid.spacing, image.frame_interval) == pytest.approx((2, 2, 3, 0.04))


def test_several_gzip_members(tmp_path):
    values = np.stack([VOLUME, VOLUME + 1], -1)
    content = nibabel.Nifti1Image(values, np.eye(4)).to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:400]) + gzip.compress(content[400:]))
    assert_array_equal(read_image(tmp_path / "a.nii.gz").array, np.moveaxis(values, -1, 0))


def test_rgb_voxels(tmp_path, rng):
    values = rng.integers(0, 256, (4, 5, 6, 3), np.uint8)
    records = values.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(records, np.eye(4)), tmp_path / "a.nii")
    assert_array_equal(read_image(tmp_path / "a.nii").array, np.moveaxis(values, -1, 0))


def test_complex_voxels_are_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOLUME.astype(np.complex64), np.eye(4)), tmp_path / "a.nii")
    for read in read_image, read_labels:
        with pytest.raises(InputError, match="complex64"):
            read(tmp_path / "a.nii")


def test_labels_may_be_floats_that_are_nearly_whole(tmp_path):
    values = np.abs(VOLUME) % 4
    nibabel.save(nibabel.Nifti1Image(values - 1e-4, np.eye(4)), tmp_path / "a.nii")
    assert_array_equal(read_labels(tmp_path / "a.nii").array, values)
    nibabel.save(nibabel.Nifti1Image(values * 0.3, np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(InputError, match="whole numbers"):
        read_labels(tmp_path / "a.nii")


@pytest.mark.parametrize(("dtype", "highest"), [("int16", 3), ("int16", 2035), ("uint8", 41)])
def test_labels_that_were_scaled_into_integers(tmp_path, rng, dtype, highest):
    values = rng.integers(0, highest + 1, (9, 10, 11))
    file = nibabel.Nifti1Image(values.astype(float), np.eye(4), dtype=dtype)
    nibabel.save(file, tmp_path / "a.nii")
    assert nibabel.load(tmp_path / "a.nii").dataobj.slope != 1
    assert_array_equal(read_labels(tmp_path / "a.nii").array, values)
    file = nibabel.Nifti1Image(rng.uniform(0, 1, values.shape), np.eye(4), dtype=dtype)
    nibabel.save(file, tmp_path / "fractions.nii")
    with pytest.raises(InputError, match="whole numbers"):
        read_labels(tmp_path / "fractions.nii")
