import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

from vqseg import InputError, Labels, read_image, read_labels, write

VALUES = np.random.default_rng(0).integers(0, 256, (2, 5, 3, 6, 7), np.uint8)  # TZCYX


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_hyperstack(tmp_path, compression):
    metadata = {"axes": "TZCYX", "unit": "micron", "spacing": 30, "finterval": 2}
    tifffile.imwrite(
        tmp_path / "a.TIF", VALUES, imagej=True, resolution=(0.5, 0.25), metadata=metadata,
        compression=compression,
    )  # fmt: skip
    image = read_image(tmp_path / "a.TIF")
    assert_array_equal(image.array, VALUES.swapaxes(1, 2))
    assert (*image.grid.spacing, image.frame_interval) == pytest.approx((0.03, 0.004, 0.002, 2))


def test_ome(tmp_path):
    sizes = {"PhysicalSizeX": 200, "PhysicalSizeY": 300, "PhysicalSizeZ": 2}
    metadata = {"axes": "CTZYX", "PhysicalSizeZUnit": "mm", **sizes}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.moveaxis(VALUES, 2, 0), metadata=metadata)
    image = read_image(tmp_path / "a.ome.tif")
    assert_array_equal(image.array, VALUES.swapaxes(1, 2))
    assert image.grid.spacing == pytest.approx((2, 0.3, 0.2))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_unnamed_pages_are_depth(tmp_path, compression, dtype):
    first, *rest = map(PIL.Image.fromarray, VALUES[0, :, 0].astype(dtype))
    options = {"compression": compression, "dpi": (300, 300)}
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, **options)
    image = read_image(tmp_path / "a.tif")
    assert_array_equal(image.array, VALUES[0, :, 0])
    assert (image.frames, image.grid.spacing) == (1, None)
    assert "read as depth" in image.notes[0]


def test_pages_appended_one_by_one(tmp_path):
    for page in VALUES[0, :, 0]:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    assert_array_equal(read_image(tmp_path / "a.tif").array, VALUES[0, :, 0])
    tifffile.imwrite(tmp_path / "a.tif", np.ones((9, 9), np.uint8), append=True)
    with pytest.raises(InputError, match="separate images"):
        read_image(tmp_path / "a.tif")


def test_a_palette_is_colours_in_an_image_and_indices_in_labels(tmp_path, rng):
    table, indices = rng.integers(0, 256, (3, 256), np.uint16), VALUES[0, 0, 0]
    tifffile.imwrite(tmp_path / "a.tif", indices, colormap=table * 257)
    assert_array_equal(read_image(tmp_path / "a.tif").array, table[:, indices])
    assert_array_equal(read_labels(tmp_path / "a.tif").array, indices)


def test_white_is_high_in_an_image_and_labels_are_as_stored(tmp_path):
    values = VALUES[0, 0, 0]
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    assert_array_equal(read_image(tmp_path / "a.tif").array, 255 - values)
    tifffile.imwrite(tmp_path / "a.tif", values > 99)
    assert_array_equal(read_labels(tmp_path / "a.tif").array, values > 99)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_is_as_a_viewer_shows_it(tmp_path, compression, orientation):
    picture = PIL.Image.fromarray(VALUES[0, 0, 0])
    picture.save(tmp_path / "a.tif", tiffinfo={274: orientation}, compression=compression)
    exif = PIL.Image.Exif()
    exif[274] = orientation
    picture.save(tmp_path / "a.png", exif=exif)
    assert_array_equal(read_image(tmp_path / "a.tif").array, read_image(tmp_path / "a.png").array)


def test_imagej_gets_axes_and_millimetres(tmp_path):
    labels = Labels.from_array(VALUES[:, :, 0] % 4, spacing=(3, 0.5, 0.25), frame_axis=0)
    write(labels, tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert (file.series[0].axes, file.pages.first.resolution) == ("TZYX", (4, 2))
        assert [file.imagej_metadata[key] for key in ("unit", "spacing", "max")] == ["mm", 3, 3]
        assert_array_equal(file.asarray(), labels.array)


@pytest.mark.parametrize(
    "metadata",
    [
        {"TimeIncrement": 40, "TimeIncrementUnit": "ms"},
        {"TimeIncrement": 0.04},
        {"Plane": {"DeltaT": [1 + frame / 25 for frame in range(5)]}},
    ],
)
def test_omes_time_step(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.ome.tif", VALUES[0, :, 0], metadata={"axes": "TYX"} | metadata)
    assert read_image(tmp_path / "a.ome.tif").frame_interval == pytest.approx(0.04)


def test_an_ome_stack_without_a_depth_gets_no_millimetres(tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 200, "PhysicalSizeY": 300}
    tifffile.imwrite(tmp_path / "a.ome.tif", VALUES[0, :, 0], metadata=metadata)
    image = read_image(tmp_path / "a.ome.tif")
    assert image.grid.spacing is None
    assert "Give the spacing" in image.notes[0]


def test_imagejs_calibration_of_values(tmp_path):
    def saved(stored, **calibration):
        tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=calibration)
        return tmp_path / "a.tif"

    values = VALUES[0, 0, 0].astype(int) % 4
    signed = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    assert_array_equal(read_image(saved(np.uint16(values + 32766), **signed)).array, values - 2)
    assert_array_equal(read_labels(saved(np.uint16(values + 32768), **signed)).array, values)
    path = saved(np.uint8(values), cf=1, c0=-1.0, c1=0.5, c2=2.0)
    assert_array_equal(read_image(path).array, -1 + 0.5 * values + 2 * values**2)
    assert_array_equal(read_labels(path).array, values)
    with pytest.raises(InputError, match="no polynomial"):
        read_image(saved(np.uint8(values), cf=7, c0=1.0))


def test_the_spacing_of_a_page_on_its_side_turns_with_it(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", VALUES[0, 0, 0], imagej=True, resolution=(2, 4),
        metadata={"unit": "mm"}, extratags=[(274, "H", 1, 6)],
    )  # fmt: skip
    grid = read_image(tmp_path / "a.tif").grid
    assert (grid.shape, grid.spacing) == ((7, 6), (0.5, 0.25))
