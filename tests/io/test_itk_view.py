"""Labels overlay their scan in ITK, and ITK's masks fit it, where ITK places it differently."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import InputError, Labels, read_image, read_labels, write
from vqseg.io.inputs import as_labels
from vqseg.io.placement import find_placement
from vqseg.io.write import check_writable, default_extension

VOLUME = np.random.default_rng(0).integers(0, 4, (12, 10, 8), np.uint8)
QFORM = np.array([[1.0, 0, 0, 1], [0, 1.5, 0, 2], [0, 0, 2, 3], [0, 0, 0, 1]])
CHANGES = {  # from the qform to the sform, in voxels
    "shifted": [[1, 0, 0, 2], [0, 1, 0, -1], [0, 0, 1, 1]],
    "turned": [[1, 0, 0, 0.3], [0, 0.8, -0.8, 0], [0, 0.45, 0.8, 0]],
    "scaled": [[1.1, 0, 0, 0], [0, 1.1, 0, 0], [0, 0, 1.1, 0]],
    "mirrored": [[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0]],
    "sheared": [[1, 0, 0, 0], [0, 1, 0.4, 0], [0, 0, 1, 0]],
}


def two_forms(path, change, codes=(1, 2)):
    file = nibabel.Nifti1Image(VOLUME, None)
    file.set_qform(QFORM, codes[0])
    file.set_sform(QFORM @ np.vstack([CHANGES[change], [0, 0, 0, 1]]), codes[1])
    file.header.set_zooms([1, 1.5, 2])
    file.to_filename(path)
    return path


def labels_of(image):
    return Labels(np.array([frame[0] for frame in image.stack]), image.grid, sources=image.sources)


@pytest.fixture
def overlays(tmp_path, itk, itk_grid):
    """Check both directions for a scan whose values are its labels."""

    def check(path, source=None, names=("l.nii.gz", "l.nrrd", "l.seg.nrrd")):
        image, source = read_image(path), source or itk.ReadImage(path)
        labels, (wanted_grid, wanted) = labels_of(image), itk_grid(source)
        for name in names:
            for item in labels, Labels(labels.stack, labels.grid):  # also with no file to ask
                write(item, tmp_path / name)
                grid, values = itk_grid(itk.ReadImage(tmp_path / name))
                assert_array_equal(values.squeeze(), wanted, name)
                assert_allclose(grid.affine, wanted_grid.affine, atol=1e-4, err_msg=name)
                assert_array_equal(as_labels(tmp_path / name, image.grid).array, labels.array)
                own = read_labels(tmp_path / name).grid.in_order(image.grid.order)
                assert own.matches(image.grid) and own.oriented == image.grid.oriented
        for name in "m.nii.gz", "m.nrrd", "m.mha":
            itk.WriteImage(source + 0, tmp_path / name)
            assert_array_equal(as_labels(tmp_path / name, image.grid).array, labels.array, name)
            mask = read_labels(tmp_path / name)  # as the truth, to score a result against
            assert_array_equal(as_labels(labels, mask.grid).array, mask.array, name)
        itk.WriteImage(source[2:7, 3:6], tmp_path / "m.seg.nrrd")
        part = as_labels(tmp_path / "m.seg.nrrd", image.grid).array
        assert part.sum() == wanted[2:7, 3:6].sum()
        assert_array_equal(part[part > 0], labels.array[part > 0])

    return check


@pytest.mark.parametrize("codes", [(1, 2), (1, 1), (2, 4)])
@pytest.mark.parametrize("change", CHANGES)
def test_a_qform_and_an_sform_that_differ(tmp_path, overlays, change, codes):
    path = two_forms(tmp_path / "a.nii", change, codes)
    overlays(path)
    source = nibabel.load(path)
    assert_allclose(nibabel.load(tmp_path / "l.nii.gz").affine, source.affine, atol=1e-5)
    nibabel.save(nibabel.Nifti1Image(VOLUME, source.affine), tmp_path / "script.nii")
    assert_array_equal(as_labels(tmp_path / "script.nii", read_image(path).grid).array, VOLUME)


def test_a_registration_in_the_sform_is_not_undone(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOLUME, QFORM), tmp_path / "fixed.nii")
    moved, other = (two_forms(tmp_path / f"{name}.nii", name) for name in ("shifted", "turned"))
    assert not find_placement(read_image(moved).grid, read_image(tmp_path / "fixed.nii").grid, "")
    with pytest.raises(InputError, match="is on the grid"):
        as_labels(other, read_image(moved).grid)


@pytest.mark.parametrize("kind", [nibabel.AnalyzeImage, nibabel.Spm2AnalyzeImage])
def test_analyze(tmp_path, overlays, oblique, kind):
    kind(VOLUME, oblique).to_filename(tmp_path / "a.hdr")
    overlays(tmp_path / "a.hdr")
    written, source = (nibabel.load(tmp_path / name).affine for name in ("l.nii.gz", "a.hdr"))
    assert_allclose(written, source, atol=1e-5)


def test_a_flat_nifti_file_above_the_origin(tmp_path, overlays):
    nibabel.save(
        nibabel.Nifti1Image(VOLUME[..., 0], QFORM @ np.diag([1, 1, 0.5, 1])), tmp_path / "a.nii"
    )
    overlays(tmp_path / "a.nii")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("columns", [10, 12])
def test_exif_turns(tmp_path, overlays, orientation, columns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    values = VOLUME.reshape(12, -1)[:, :columns]
    PIL.Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    overlays(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    write(labels_of(image), tmp_path / "l.png")
    with PIL.Image.open(tmp_path / "l.png") as picture:
        assert_array_equal(picture, image.array)
    PIL.Image.fromarray(image.array).save(tmp_path / "painted.png")
    assert_array_equal(as_labels(tmp_path / "painted.png", image.grid).array, image.array)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_turned_tiff(tmp_path, overlays, itk, orientation):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[..., 0], extratags=[(274, "H", 1, orientation)])
    source = itk.ReadImage(tmp_path / "a.tif")
    if source.GetNumberOfComponentsPerPixel() > 1:
        source = itk.VectorIndexSelectionCast(source, 0)
    overlays(tmp_path / "a.tif", source)


def tilted(dicom, folder, degrees):
    affine = np.diag([-0.5, -0.8, 3, 1])
    affine[1:3, 1] = -0.8 * np.cos(np.radians(degrees)), -0.8 * np.sin(np.radians(degrees))
    return [str(path) for path in dicom.series(folder, VOLUME.astype(np.uint16), affine)]


def test_gantry_tilt(tmp_path, dicom, itk, overlays):
    files = tilted(dicom, tmp_path / "series", 15)
    reader = itk.ImageSeriesReader()
    reader.SetFileNames(files)
    reader.ForceOrthogonalDirectionOff()
    overlays(tmp_path / "series", reader.Execute(), ["l.nrrd", "l.seg.nrrd"])
    overlays(tmp_path / "series", itk.ReadImage(files), [])  # by default ITK drops the shear
    for name in "series", "l.nrrd":
        image = read_image(tmp_path / name)
        assert default_extension(image) == ".nrrd"
        with pytest.raises(InputError, match=r"gantry tilt.*Use \.nrrd"):
            check_writable(tmp_path / "l.nii.gz", image)


def test_a_shear_of_rounding_does_not_stop_itk(tmp_path, dicom, itk):
    tilted(dicom, tmp_path / "series", 0.1)
    write(labels_of(read_image(tmp_path / "series")), tmp_path / "l.nii.gz")
    corner = itk.ReadImage(tmp_path / "l.nii.gz").TransformIndexToPhysicalPoint([7, 9, 11])
    assert_allclose(corner, [3.5, 7.2, 33], atol=0.05)
