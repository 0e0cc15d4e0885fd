"""What is written reads back, and lies where ITK puts its source."""

from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import Grid, Image, Labels, read_image, read_labels, write
from vqseg.io.inputs import as_labels
from vqseg.io.write import default_extension

EXTENSIONS = [".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".tif", ".png", ".npy"]


@st.composite
def grids(draw, affine):
    # Few lengths, so that squares, cubes and single slices are common.
    shape = tuple(draw(st.lists(st.sampled_from([3, 5]), min_size=2, max_size=3)))
    if len(shape) == 3 and draw(st.booleans()):
        shape = (*shape[:2], 1)
    grid = Grid(shape, order=draw(st.sampled_from(["xyz", "zyx", None])))
    spaced = grid.with_spacing([0.3, 0.7, 2.0][: grid.ndim])
    return draw(st.sampled_from([grid, spaced, replace(grid, affine=affine, oriented=True)]))


@pytest.mark.parametrize("extension", EXTENSIONS)
@given(choice=st.data(), highest=st.sampled_from([1, 255, 300, 70000]), frames=st.integers(1, 3))
def test_labels(tmp_path_factory, oblique, extension, choice, highest, frames):
    grid = choice.draw(grids(oblique))
    if extension in (".png", ".seg.nrrd"):
        frames = 1
    if extension == ".png":
        grid, highest = grid.transposed([0, 1]), min(highest, 65535)
    values = np.random.default_rng(0).integers(0, highest + 1, (frames, *grid.shape))
    labels = Labels(values, grid, {1: "lésion <1>"}, {1: "#102030"})
    path = tmp_path_factory.mktemp("labels") / f"é l{extension.upper()}"
    write(labels, path)
    found = as_labels(path, grid)
    assert_array_equal(found.array, labels.array)
    assert found.array.dtype.kind == "u"
    if extension != ".npy":
        assert (found.names[1], found.colours[1]) == ("lésion <1>", "#102030")
        own = read_labels(path).grid.squeezed()
        assert own.oriented == grid.oriented
        assert sorted(own.spacing or []) == pytest.approx(sorted(grid.squeezed().spacing or []))


@pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".nrrd", ".tif"])
@given(
    choice=st.data(),
    dtype=st.sampled_from(["uint8", "int16", "int32", "float32", "float64"]),
    frames=st.integers(1, 3),
    channels=st.integers(1, 4),
)
def test_images(tmp_path_factory, oblique, extension, choice, dtype, frames, channels):
    grid = choice.draw(grids(oblique))
    values = np.random.default_rng(0).uniform(0, 200, (frames, channels, *grid.shape))
    image = Image(values.astype(dtype), grid, frame_interval=0.04 if frames > 1 else None)
    path = tmp_path_factory.mktemp("image") / f"image{extension}"
    write(image, path)
    found = read_image(path)
    assert (found.frames, found.channels, found.array.dtype) == (frames, channels, dtype)
    assert found.frame_interval == pytest.approx(image.frame_interval)
    for channel in range(channels):
        one = Labels(np.array([frame[channel] for frame in found.stack]), found.grid)
        assert_array_equal(as_labels(one, grid).array.ravel(), image.stack[:, channel].ravel())


@pytest.mark.parametrize("extension", [".png", ".tif", ".nrrd", ".npy"])
def test_colour_pictures(tmp_path, rng, extension):
    values = rng.integers(0, 256, (1, 3, 6, 6), np.uint8)
    write(Image(values, Grid((6, 6)), colour=True), tmp_path / f"a{extension}")
    found = read_image(tmp_path / f"a{extension}")
    assert found.colour
    assert_array_equal(found.array, values[0])


@pytest.fixture
def sources(tmp_path, rng, oblique, dicom, itk):
    """Files of one 3-D pattern of labels, each with SimpleITK's reading of it."""
    volume = rng.integers(0, 4, (5, 5, 5)).astype(np.uint16)
    nibabel.save(nibabel.Nifti1Image(volume, oblique), tmp_path / "volume.nii")
    for extension in ".mha", ".nrrd":
        itk.WriteImage(itk.ReadImage(tmp_path / "volume.nii"), tmp_path / f"volume{extension}")
    PIL.Image.fromarray(volume[0].astype(np.uint8)).save(tmp_path / "picture.png")
    tifffile.imwrite(tmp_path / "stack.tif", volume, photometric="minisblack")
    found = {path.name: itk.ReadImage(path) for path in tmp_path.iterdir()}
    files = dicom.series(tmp_path / "series", volume, oblique)
    found["series"] = itk.ReadImage([str(path) for path in files])
    found[f"series/{files[2].name}"] = itk.ReadImage(files[2])
    return found


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".seg.nrrd"])
def test_itk_finds_labels_on_the_grid_of_their_source(tmp_path, sources, itk, itk_grid, extension):
    for name, source in sources.items():
        image = read_image(tmp_path / name)
        labels = Labels(image.stack[:, 0], image.grid, sources=image.sources)
        write(labels, tmp_path / f"labels{extension}")
        grid, values = itk_grid(itk.ReadImage(tmp_path / f"labels{extension}"))
        wanted_grid, wanted = itk_grid(source)
        assert_array_equal(values.squeeze(), wanted.squeeze(), name)
        assert_allclose(
            *(g.affine * [1, 1, grid.shape[-1] > 1, 1] for g in (grid, wanted_grid)),
            atol=1e-4,
            err_msg=name,
        )


def test_labels_that_itk_saved_fit_their_source(tmp_path, sources, itk):
    for name, source in sources.items():
        image = read_image(tmp_path / name)
        for extension in ".nii.gz", ".nrrd", ".mha", ".tif":
            if extension == ".tif" and image.grid.oriented:
                continue
            itk.WriteImage(source, tmp_path / f"mask{extension}")
            found = as_labels(tmp_path / f"mask{extension}", image.grid)
            assert_array_equal(found.array, image.array, name + extension)


def test_labels_of_a_bare_array_fit_its_picture(tmp_path, rng):
    square = rng.integers(0, 4, (6, 6), np.uint8)
    PIL.Image.fromarray(square).save(tmp_path / "picture.png")
    for name in "labels.nii.gz", "labels.seg.nrrd":
        write(Labels.from_array(square), tmp_path / name)
        found = as_labels(tmp_path / name, read_image(tmp_path / "picture.png").grid)
        assert_array_equal(found.array, square)


@pytest.mark.parametrize(
    ("grid", "frames", "extension"),
    [
        (Grid((4, 5), order="zyx"), 1, ".png"),
        (Grid((4, 5), order="zyx"), 2, ".tif"),
        (Grid((4, 5), np.eye(4), order="zyx"), 1, ".nii.gz"),
        (Grid((4, 5, 6)), 1, ".nii.gz"),
    ],
)
def test_default_extension(grid, frames, extension):
    assert default_extension(Image(np.ones((frames, 1, *grid.shape)), grid)) == extension
