"""Every file among the shared format samples gives its right result or its named refusal."""

import csv

import nibabel
import numpy as np
import PIL.Image
import pytest

from vqseg import InputError, Labels, read_image, read_labels, write
from vqseg.cli.info import summarise
from vqseg.io.inputs import as_labels

DERIVED = {
    "cine-h264.mp4", "cine-mjpeg.avi", "cine-h264.dcm", "ybr-422.dcm", "monochrome1.dcm",
    "enhanced-interleaved.dcm", "series-missing-slice", "series-two-echoes", "micron.nii.gz",
    "sform-differs.nii.gz", "sheared.nii.gz", "imagej-two-channels.tif", "72dpi.jpg", "lzw.tif",
    "exif-rotated.jpg", "labels-palette.png",
}  # fmt: skip


@pytest.fixture(scope="module")
def formats(data):
    return data / "formats"


def difference(first, second):
    return np.abs(first.array.astype(float) - second.array).mean()


def test_no_file_is_left_out(formats):
    listed = {line.split("\t")[0] for line in (formats / "public.tsv").read_text().splitlines()[1:]}
    found = {p.relative_to(formats).as_posix() for p in formats.glob("public/**/*") if p.is_file()}
    assert found == listed
    assert {path.name for path in (formats / "derived").iterdir()} == DERIVED


def test_public_files_read_as_their_table_says(formats, itk):
    with (formats / "public.tsv").open() as table:
        rows = list(csv.reader(table, delimiter="\t"))[1:]
    for name, _, shape, spacing, extremes, _ in rows:
        if name.endswith("jpg1.dcm"):
            with pytest.raises(InputError, match="mosaic"):
                read_image(formats / name)
            continue
        image = read_image(formats / name)
        grid = image.grid.in_order("zyx")
        lengths = (image.frames, *grid.shape, image.channels)
        assert "x".join(str(length) for length in lengths if length > 1) == shape, name
        wanted = [float(value) for value in extremes.split("..")]
        assert summarise(image)["range"] == pytest.approx(wanted, rel=1e-4), name
        if spacing == "unknown" or name.endswith("examples_ybr_color.dcm"):
            assert grid.spacing is None, name
        else:
            sizes = [float(size) for size in spacing.split()][: grid.ndim]
            assert grid.spacing[::-1] == pytest.approx(sizes, rel=1e-4), name


def test_a_shrunk_loop_says_why_it_is_uncalibrated(formats):
    loop = read_image(formats / "public/examples_ybr_color.dcm")
    assert (loop.frames, loop.frame_interval) == (30, pytest.approx(0.033333))
    assert "shrunk" in loop.notes[0]
    np.testing.assert_array_equal(loop.stack[10], loop.stack[11])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("public/US1_UNCR.dcm", "public/US1_J2KR.dcm"),
        ("public/MR_small.dcm", "public/MR_small_bigendian.dcm"),
        ("public/MR_small.dcm", "public/MR_small_jpeg_ls_lossless.dcm"),
        ("public/BallBinary30x30x30_gz.nrrd", "public/BallBinary30x30x30_bz2.nrrd"),
        ("public/xa30_enhanced.dcm", "derived/enhanced-interleaved.dcm"),
    ],
)
def test_twins_are_equal(formats, first, second):
    first, second = read_image(formats / first), read_image(formats / second)
    np.testing.assert_array_equal(first.array, second.array)
    np.testing.assert_array_equal(first.affine, second.affine)


@pytest.mark.parametrize("name", ["OBXXXX1A_rle_2frame.dcm", "emri_small_RLE.dcm"])
def test_rle_is_what_pydicom_decodes(formats, name):
    from pydicom import dcmread, pixels

    dataset = dcmread(formats / "public" / name)
    wanted = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        wanted = np.moveaxis(pixels.apply_color_lut(wanted, dataset), -1, 1)
    np.testing.assert_array_equal(read_image(formats / "public" / name).array, wanted)


def test_a_series_has_the_voxels_of_dcm2niix(formats):
    series = read_image(formats / "public/mr_series")
    reference = as_labels(formats / "public/2_gre_field_mapping_PMUlog.nii", series.grid)
    np.testing.assert_array_equal(series.array, reference.array)


@pytest.mark.parametrize("name", ["cine-h264.mp4", "cine-mjpeg.avi", "cine-h264.dcm"])
def test_videos_are_loops(formats, name):
    pytest.importorskip("av")
    loop = read_image(formats / "derived" / name)
    assert (loop.frames, loop.grid.shape, loop.grid.spacing) == (30, (240, 320), None)
    assert difference(loop, read_image(formats / "public/examples_ybr_color.dcm")) < 2


def test_ybr_is_not_false_colour(formats):
    wanted = read_image(formats / "public/examples_rgb_color.dcm")
    assert difference(read_image(formats / "derived/ybr-422.dcm"), wanted) < 3


def test_monochrome1_is_inverted(formats):
    from pydicom import dcmread

    path = formats / "derived/monochrome1.dcm"
    np.testing.assert_array_equal(read_image(path).array, 255 - dcmread(path).pixel_array)


def test_a_missing_slice_is_named(formats):
    with pytest.raises(InputError, match=r"gap.*slices 2 and 3.*10 mm apart, where 5 mm"):
        read_image(formats / "derived/series-missing-slice")


def test_two_echoes_are_channels(formats):
    image = read_image(formats / "derived/series-two-echoes")
    assert (image.channels, image.grid.shape) == (2, (5, 64, 42))
    assert image.grid.spacing[0] == pytest.approx(5)
    np.testing.assert_array_equal(image.array[0], read_image(formats / "public/mr_series").array)


def test_microns_become_millimetres(formats):
    assert read_image(formats / "derived/micron.nii.gz").grid.spacing == pytest.approx([0.002] * 3)


@pytest.mark.parametrize("name", ["sform-differs.nii.gz", "sheared.nii.gz", "micron.nii.gz"])
def test_labels_keep_nibabels_affine(formats, tmp_path, name):
    image = read_image(formats / "derived" / name)
    labels = Labels((image.stack[:, 0] > 0), image.grid, sources=image.sources)
    write(labels, tmp_path / "labels.nii.gz")
    source, written = nibabel.load(image.sources[0]), nibabel.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(written.affine, source.affine)
    np.testing.assert_array_equal(written.get_qform(), source.get_qform())
    np.testing.assert_array_equal(read_labels(tmp_path / "labels.nii.gz").affine, image.affine)


def test_imagej_axes(formats):
    image = read_image(formats / "derived/imagej-two-channels.tif")
    assert (image.channels, image.grid.shape[0], image.grid.spacing) == (2, 5, (3, 0.5, 0.5))


@pytest.mark.parametrize("name", ["72dpi.jpg", "lzw.tif"])
def test_dpi_is_not_anatomy(formats, name):
    image = read_image(formats / "derived" / name)
    assert image.grid.spacing is None
    with PIL.Image.open(formats / "derived" / name) as picture:
        np.testing.assert_array_equal(np.moveaxis(image.array, 0, -1), picture)


def test_exif_rotation(formats):
    assert read_image(formats / "derived/exif-rotated.jpg").grid.shape == (320, 240)


def test_palette_labels_are_indices(formats):
    labels = read_labels(formats / "derived/labels-palette.png")
    assert np.unique(labels.array).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "name",
    [
        "public/mr_series", "derived/series-two-echoes", "derived/enhanced-interleaved.dcm",
        "public/MR_small_bigendian.dcm", "public/ExplVR_BigEnd.dcm", "public/OBXXXX1A.dcm",
    ],
)  # fmt: skip
def test_seg_of_real_files(formats, tmp_path, rng, name):
    image = read_image(formats / name)
    values = rng.integers(0, 3, (1, *image.grid.shape), np.uint8)
    write(Labels(values, image.grid, sources=image.sources), tmp_path / "seg.dcm")
    np.testing.assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, values[0])
