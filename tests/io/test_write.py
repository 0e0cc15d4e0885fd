import gzip
import os

import nibabel
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from vqseg import Grid, Image, InputError, Labels, read_image, read_labels, write
from vqseg.core.frames import LazyStack
from vqseg.core.threads import thread_limit
from vqseg.io.write import check_writable

VOLUME = Labels.from_array(np.ones((3, 4, 5), int))
LOOP = Labels.from_array(np.ones((3, 4, 5), int), frame_axis=0)


@pytest.mark.parametrize(
    ("item", "name", "cause"),
    [
        (VOLUME, "a.png", "one 2-D image, not a volume"),
        (LOOP, "a.png", "one 2-D image, not 3 frames"),
        (LOOP, "a.seg.nrrd", "not 3 frames"),
        (LOOP, "a.dcm", "refers to the DICOM images"),
        (VOLUME, "a.dcm", "refers to the DICOM images"),
        (VOLUME, "a.jpg", "no format that vqseg writes"),
        (Labels.from_array(np.full((2, 2), 70000)), "a.png", "would lose values"),
        (Image.from_array(np.full((2, 2), 0.5)), "a.png", "would lose values"),
        (Image.from_array(np.full((2, 2), -1)), "a.png", "would lose values"),
        (Image.from_array(np.ones((2, 3, 3), np.uint8), channel_axis=0), "a.png", "would lose"),
        (Image.from_array(np.ones((2, 3))), "a.seg.nrrd", "not intensities"),
        (np.ones((2, 2)), "a.png", "expected Labels or an Image"),
    ],
)
def test_losses_are_refused(tmp_path, item, name, cause):
    with pytest.raises(InputError, match=cause) as error:
        write(item, tmp_path / name)
    assert "partial" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_probabilities_as_png_are_refused_before_any_work(tmp_path):
    image = Image.from_array(np.ones((4, 5)))
    check_writable(tmp_path / "a.png", image)
    with pytest.raises(InputError, match="would lose values"):
        check_writable(tmp_path / "a.png", image, "fractions")


def test_a_folder_that_cannot_be_made_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        check_writable(tmp_path / "file/deeper/a.nii", VOLUME)


def test_no_source_is_written_over(tmp_path, dicom, oblique):
    files = dicom.series(tmp_path / "series", np.ones((3, 4, 4), np.uint16), oblique)
    os.link(files[1], tmp_path / "link.dcm")
    image = read_image(tmp_path / "series")
    with pytest.raises(InputError, match="is an input"):
        write(Labels(image.stack[:, 0], image.grid, sources=image.sources), tmp_path / "link.dcm")


@pytest.mark.parametrize("name", ["a.nii.gz", "a.tif", "a.nrrd"])
def test_a_failure_leaves_the_earlier_output(tmp_path, name):
    def frame_at(index):
        if index == 2:
            raise InputError("cut off")
        return np.ones((4, 5), np.uint8)

    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match="cut off"):
        write(Labels(LazyStack(3, frame_at), Grid((4, 5))), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("extension", [".nii.gz", ".seg.nrrd", ".tif", ".png", ".npy"])
def test_bytes_depend_on_neither_name_nor_threads(tmp_path, rng, extension):
    labels = Labels.from_array(rng.integers(0, 3, (900, 700)), spacing=0.2)
    for threads in 1, 3:
        with thread_limit(threads):
            write(labels, tmp_path / f"{threads}{extension}")
    assert (tmp_path / f"1{extension}").read_bytes() == (tmp_path / f"3{extension}").read_bytes()
    assert_array_equal(read_labels(tmp_path / f"3{extension}").array, labels.array)


def test_nifti_labels_have_a_fresh_integer_header(tmp_path, oblique):
    source = nibabel.Nifti1Image(np.full((3, 4, 5), 0.25, np.float32), oblique)
    source.header["descrip"] = source.header["db_name"] = "Secretname"
    source.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"Secretname"))
    nibabel.save(source, tmp_path / "Secretname.nii")
    image = read_image(tmp_path / "Secretname.nii")
    write(Labels(VOLUME.stack, image.grid, {1: "a"}, sources=image.sources), tmp_path / "a.nii.gz")
    assert b"Secret" not in gzip.decompress((tmp_path / "a.nii.gz").read_bytes())
    assert nibabel.load(tmp_path / "a.nii.gz").dataobj[...].dtype == np.uint8


def test_png_labels_are_visible_and_keep_their_values(tmp_path):
    write(Labels.from_array([[0, 1], [2, 3]]), tmp_path / "a.png")
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert np.array(picture).tolist() == [[0, 1], [2, 3]]
        brightness = np.array(picture.convert("L")).ravel()
    assert brightness[0] == 0
    assert brightness[1:].min() > 80


def test_later_frames_may_hold_higher_values(tmp_path):
    values = np.array([1, 300]).reshape(2, 1, 1) * np.ones((4, 5))
    write(Labels(values, Grid((4, 5))), tmp_path / "a.nii")
    assert read_labels(tmp_path / "a.nii").array[:, 0, 0].ravel().tolist() == [1, 300]


def test_more_frames_than_nifti1_can_count(tmp_path):
    write(Labels.from_array(np.ones((2**15, 2, 2), np.uint8), frame_axis=0), tmp_path / "a.nii")
    assert nibabel.load(tmp_path / "a.nii").shape == (2, 2, 1, 2**15)
