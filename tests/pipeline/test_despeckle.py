import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg import Image, InputError
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.pipeline.despeckle import FILTERS

PHANTOM = lesion_phantom(contrast=-12, blur=0.6, shape=(128, 128))
GREY = PHANTOM.image.array
LESION = PHANTOM.truth.array == 2
SIGNAL = 12.1 * np.sqrt(np.pi / 2) * np.where(LESION, 10**-0.6, 1)


def error(smooth, where=...):
    return np.sqrt(np.mean((smooth - SIGNAL)[where] ** 2))


@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_removes_most_noise_and_keeps_the_grid(name):
    smooth = vqseg.despeckle(PHANTOM.image, name)
    assert smooth.grid is PHANTOM.image.grid
    assert smooth.array.dtype == np.float32
    assert error(smooth.array) < 0.4 * error(GREY)


def test_filtering_within_regions_keeps_borders():
    border = ndimage.binary_erosion(LESION, iterations=3) ^ LESION
    blurred = error(vqseg.despeckle(GREY, "mean", size=15).array, border)
    assert error(vqseg.despeckle(GREY, "regions", size=15).array, border) < 0.85 * blurred
    given = vqseg.despeckle(GREY, "regions", size=15, regions=PHANTOM.truth.array)
    assert error(given.array, border) < 0.2 * blurred


def test_a_threshold_gives_labels_and_a_mask_limits_both():
    mask = np.tri(128, dtype=bool)
    smooth = vqseg.despeckle(GREY, "mean").array
    labels = vqseg.despeckle(GREY, "mean", threshold=9, mask=mask).array
    assert np.array_equal(labels, (1 + (smooth > 9)) * mask)
    assert np.array_equal(
        vqseg.despeckle(GREY, "mean", mask=mask).array, np.where(mask, smooth, GREY)
    )


@pytest.mark.parametrize("name", FILTERS)
def test_gaps_stay_gaps_and_darken_nothing(name):
    flat = np.full((40, 40), 50.0)
    flat[0, 0] += 1e-3  # a constant image has no regions
    expected = vqseg.despeckle(flat, name).array
    flat[10:20, 10:20] = expected[10:20, 10:20] = np.nan
    np.testing.assert_allclose(vqseg.despeckle(flat, name).array, expected, rtol=1e-4)


def test_frames_are_filtered_apart_and_slices_together():
    stack = np.array([GREY, 2 * GREY, 0 * GREY], float)
    loop = vqseg.despeckle(Image.from_array(stack, frame_axis=0), "median", size=3)
    assert np.array_equal(loop.array, ndimage.median_filter(stack, (1, 3, 3)))
    volume = vqseg.despeckle(stack, "median", size=(3, 5, 1))
    assert np.array_equal(volume.array, ndimage.median_filter(stack, (3, 5, 1)))
    single = vqseg.despeckle(stack[:1], "median", size=(3, 5, 1))
    assert np.array_equal(single.array, ndimage.median_filter(stack[:1], (1, 5, 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "lee"}, "no filter 'lee'"),
        ({"size": 4}, "odd number"),
        ({"size": 53}, "from 1 to 51"),
        ({"size": (3, 3, 3)}, "or 2 such"),
        ({"threshold": np.nan}, "threshold"),
        ({"noise": -1}, "standard deviation"),
        ({"filter": "mean", "noise": 2}, "takes no noise"),
        ({"regions": LESION}, "takes no regions"),
        ({"filter": "l2-mean"}, "down to -1"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        vqseg.despeckle(GREY - 1.0, **options)


def test_the_command_writes_pictures_floats_and_labels(cli, tmp_path):
    source = tmp_path / "image.png"
    vqseg.write(PHANTOM.image, source)
    smooth = vqseg.despeckle(GREY, "l2-mean", size=(5, 9)).array
    for name, options, expected in [
        ("a.png", [], np.rint(smooth)),
        ("b.tif", [], smooth),
        ("c.png", ["--threshold", 9], 1 + (smooth > 9)),
    ]:
        arguments = ["-o", tmp_path / name, "--filter", "l2-mean", "--size", "5,9", *options]
        assert cli("despeckle", source, *arguments).status == 0
        read = vqseg.read_labels if options else vqseg.read_image
        assert np.array_equal(read(tmp_path / name).array, expected)


def test_the_command_never_writes_over_an_input(cli, tmp_path):
    source, mask = tmp_path / "image.png", tmp_path / "mask.png"
    vqseg.write(PHANTOM.image, source)
    vqseg.write(PHANTOM.truth, mask)
    for output in (source, mask):
        run = cli("despeckle", source, "-o", output, "--mask", mask)
        assert run.status == 2
        assert "is an input" in run.err
