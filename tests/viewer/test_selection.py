"""Sessions from napari's layers, which needs no display."""

import pytest

import vqseg
from vqseg import InputError

napari = pytest.importorskip("napari")

from napari.layers._source import layer_source  # noqa: E402

from vqseg.viewer.napari.selection import session_from_layers  # noqa: E402


def image_of(data, path=None, **options):
    with layer_source(path=str(path) if path else None):
        return session_from_layers([napari.layers.Image(data, **options)]).image


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"scale": (200, 100), "units": "um"}, (0.2, 0.1)),
        ({"scale": (0.05, 500), "units": ("cm", "um")}, (0.5, 0.5)),
        ({"units": "mm"}, (1, 1)),
        ({"scale": (0.5, 0.25)}, None),
        ({}, None),
    ],
)
@pytest.mark.parametrize("has_file", [False, True])
def test_the_scale_is_converted_from_its_units(lesion_file, options, spacing, has_file):
    image = image_of(vqseg.read_image(lesion_file).array, has_file and lesion_file, **options)
    assert image.grid.spacing == (spacing and pytest.approx(spacing))
    assert bool(image.sources) == has_file


def test_an_axis_of_time_makes_a_loop(rng):
    image = image_of(rng.random((6, 20, 30)), scale=(40, 2, 2), units=("ms", "mm", "mm"))
    assert (image.frames, image.grid.spacing) == (6, (2, 2))
    assert image.frame_interval == pytest.approx(0.04)


def test_a_files_axes_may_be_listed_the_other_way_round(rng, tmp_path):
    volume = rng.random((8, 10, 12))
    vqseg.write(vqseg.Image.from_array(volume, spacing=(1, 2, 3)), path := tmp_path / "a.nii")
    assert image_of(volume.T, path, scale=(3, 2, 1), units="mm").grid.spacing == (1, 2, 3)
    assert image_of(volume.T, path, scale=(6, 2, 1), units="mm").grid.spacing == (1, 2, 6)


def test_a_length_on_only_some_axes_is_refused(rng):
    with pytest.raises(InputError, match="a length for every axis"):
        image_of(rng.random((20, 30)), units=("pixel", "um"))
