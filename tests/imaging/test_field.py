import io
import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from scipy import ndimage

import vqseg
from vqseg import Image
from vqseg.imaging.field import imaging_field
from vqseg.phantoms.speckle import lesion_phantom

Y, X = np.mgrid[:480, :640]


def fan(apex, near, far, half_angle):
    radius = np.hypot(Y - apex, X - 320)
    return (radius >= near) & (radius <= far) & (abs(np.arctan2(X - 320, Y - apex)) <= half_angle)


FIELDS = {
    "linear": (Y >= 60) & (Y < 420) & (X >= 140) & (X < 500),
    "curved": fan(-60, 150, 480, 0.5),
    "sector": fan(55, 0, 360, 0.7),
}


def screen(field, background=0, display="log", blur=(1, 2), text_size=14):
    """A picture with text, a banner, a grey bar and a trace; and where those are."""
    tissue = lesion_phantom(contrast=0, shape=field.shape, display=display, blur=blur).image.array
    marks = PIL.Image.new("L", (640, 480))
    draw = PIL.ImageDraw.Draw(marks)
    draw.rectangle((0, 0, 640, 44), fill=90)
    draw.text((10, 4), "DOE^JANE  1961-04-12  ID 0042  GENERAL HOSPITAL", 255, font_size=text_size)
    draw.text((4, 60), "C5-1\n28Hz\nGn 60\nC 61\n3/3/4", 255, font_size=text_size)
    draw.text((220, 428), "LEFT KIDNEY LONG", 255, font_size=text_size)
    draw.line([(x, 465 + 8 * np.sin(x / 9)) for x in range(100, 540)], 200, 2)
    marks = np.array(marks)
    marks[100:356, 605:630] = np.arange(255, -1, -1)[:, None]
    return np.where(marks > 0, marks, np.where(field, tissue, background)).astype("u1"), marks > 0


def found(array, **options):
    return imaging_field(Image.from_array(array, **options))


def as_jpeg(picture):
    file = io.BytesIO()
    PIL.Image.fromarray(picture).save(file, "jpeg", quality=75)
    return np.array(PIL.Image.open(file))


def grabbed(picture):
    return (16 + 0.85 * picture + np.random.default_rng(0).normal(0, 1.5, picture.shape)).astype(
        "u1"
    )


def assert_is(field, truth, marks):
    assert not field[marks].any()
    assert field[truth].mean() > 0.97
    assert field[~truth].sum() < 0.04 * truth.sum()


@pytest.mark.parametrize("probe", FIELDS)
@pytest.mark.parametrize(
    "saved", [np.asarray, as_jpeg, grabbed, lambda p: p / 255, lambda p: p * np.uint16(257)]
)
def test_finds_the_field_however_the_screen_was_saved(probe, saved):
    picture, marks = screen(FIELDS[probe])
    assert_is(found(saved(picture)), FIELDS[probe], marks)


@pytest.mark.parametrize(
    "options",
    [
        {"background": 40},
        {"background": 255},
        {"display": "envelope"},
        {"blur": 0},
        {"text_size": 24},
    ],
)
def test_finds_the_field_on_other_screens(options):
    picture, marks = screen(FIELDS["sector"], **options)
    assert_is(found(picture), FIELDS["sector"], marks)


def test_a_banner_that_touches_the_field_is_left_out():
    truth = (Y >= 45) & (Y < 420) & (X >= 140) & (X < 500)
    picture, marks = screen(truth)
    assert_is(found(picture), truth, marks & (Y < 38))


@pytest.mark.parametrize("probe", FIELDS)
def test_black_anatomy_stays_in_the_field(probe):
    picture, marks = screen(FIELDS[probe])
    cyst, vessel = np.hypot(Y - 320, X - 320) < 45, abs(Y - 210) < 20
    picture[(cyst | vessel) & FIELDS[probe]] = 0
    assert_is(found(picture), FIELDS[probe], marks)


def test_a_grabbers_noise_does_not_make_smooth_tissue_blank():
    picture, marks = screen(FIELDS["sector"], blur=(2, 5))
    assert_is(found(grabbed(picture)), FIELDS["sector"], marks)


def test_a_cavity_that_opens_into_a_shadow_is_kept_with_its_calipers():
    picture, marks = screen(FIELDS["sector"])
    dark = (np.hypot(Y - 250, X - 320) < 60) | (Y > 250) & (abs(X - 320) < 40)
    picture[dark & FIELDS["sector"]] = 0
    picture[245:256, 320] = picture[250, 315:326] = 255
    field = found(picture)
    assert field[dark & (Y < 400)].all()
    assert not field[marks].any()


def test_crisp_layers_over_black_muscle_are_not_taken_for_text(data):
    image = vqseg.read_image(data / "ultrasound/more/carotid/140033VAS_slice_467.jpg")
    assert imaging_field(image).all()


def test_a_picture_needs_neither_numba_nor_scipy():
    script = (
        "import sys, numpy, vqseg; from vqseg.imaging.field import imaging_field;"
        "tissue = numpy.random.default_rng(0).random((200, 200));"
        "assert not imaging_field(vqseg.Image.from_array(numpy.pad(tissue, 50))).all();"
        "assert not {'numba', 'scipy', 'vqseg.prototypes'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("display", ["envelope", "log", "signal-dependent"])
@pytest.mark.parametrize("contrast", [0, -40, 20])
@pytest.mark.parametrize("blur", [0, (2, 3), (4, 6)])
def test_an_image_of_tissue_alone_is_kept_whole(display, contrast, blur):
    picture = lesion_phantom(display=display, contrast=contrast, blur=blur).image.array
    assert found(picture).all()
    assert found(picture[:128, :128]).all()  # the lesion fills a corner


def test_tissue_that_fades_to_black_is_kept_whole():
    picture = lesion_phantom(display="log").image.array - 1.1 * np.arange(256)[:, None]
    assert found(picture.clip(0).astype("u1")).all()


@pytest.mark.parametrize(
    "array", [np.zeros((99, 99)), np.ones((1, 1)), np.full((64, 64), np.nan), np.eye(200) > 0]
)
def test_images_without_tissue_are_kept_whole(array):
    assert found(array).all()


def test_a_loop_may_begin_with_a_blank_frame():
    picture, marks = screen(FIELDS["sector"])
    assert_is(found([0 * picture, picture, picture], frame_axis=0), FIELDS["sector"], marks)


@pytest.mark.parametrize("axis", [0, 2])
def test_screens_stacked_as_a_volume_lose_their_text(axis):
    picture, marks = screen(FIELDS["curved"])
    assert_is(found(np.stack([picture] * 5, axis)).take(2, axis), FIELDS["curved"], marks)


def test_a_volume_loses_its_padding_and_keeps_its_cyst():
    volume = lesion_phantom(shape=(48, 64, 64), contrast=-60, blur=1, display="log").image.array
    truth = ndimage.binary_erosion(np.ones(volume.shape), iterations=5)
    assert (found(volume * truth) == truth).mean() > 0.995


@pytest.mark.parametrize(
    ("name", "tissue", "furniture"),
    [
        ("OBXXXX1A.dcm", [(100, 460), (400, 460)], [(30, 100), (200, 20), (180, 788)]),
        ("US1_UNCR.dcm", [(130, 300), (300, 100)], [(30, 60), (368, 290), (465, 500)]),
        ("JPGLosslessP14SV1_1s_1f_8b.dcm", [(400, 480)], [(200, 975), (25, 60), (735, 200)]),
        ("examples_ybr_color.dcm", [(120, 180)], [(6, 25), (235, 150), (100, 310)]),
    ],
)
def test_real_screens(data, name, tissue, furniture):
    field = imaging_field(vqseg.read_image(data / "formats" / "public" / name))
    assert all(field[place] for place in tissue)
    assert not any(field[place] for place in furniture)


def test_real_objects_are_in_the_field(data):
    for path in sorted(data.glob("ultrasound/*/train/*_mask.png"))[::3]:
        image = vqseg.read_image(path.with_name(path.name.replace("_mask", "")))
        assert imaging_field(image)[vqseg.read_labels(path).array > 0].mean() > 0.99, path.name


def test_a_grey_bar_over_the_tissue_is_left_out():
    picture = lesion_phantom(shape=(480, 640), display="log").image.array.copy()
    picture[100:356, 601:622] = np.arange(255, -1, -1)[:, None]
    field = found(picture)
    assert not field[100:356, 601:622].any()
    assert field[:, :590].all()


def test_a_screen_kept_as_nifti_has_the_same_field(tmp_path):
    picture, _ = screen(FIELDS["curved"])
    for name in ("screen.png", "screen.nii"):
        source = (
            vqseg.read_image(tmp_path / "screen.png")
            if "nii" in name
            else Image.from_array(picture)
        )
        vqseg.write(source, tmp_path / name)
    field = imaging_field(vqseg.read_image(tmp_path / "screen.nii"))
    assert np.array_equal(field.squeeze().T, found(picture))


@pytest.mark.parametrize("background", [0, 50])
@pytest.mark.parametrize("has_fascicles", [True, False])
def test_a_black_muscle_under_the_skin_stays_in_the_field(background, has_fascicles, rng):
    image, marks = screen(FIELDS["linear"], background)
    streaks = ndimage.gaussian_filter(rng.normal(size=image.shape), (0.9, 14))
    muscle = FIELDS["linear"] & (Y > 78) & (Y < 220)
    image[muscle] = (has_fascicles * 90 * (streaks / streaks.std() - 0.6)).clip(0, 255)[muscle]
    skin = FIELDS["linear"] & (Y <= 78)
    image[skin] = ndimage.gaussian_filter(image, (1, 5))[skin]
    assert_is(found(image), FIELDS["linear"], marks)


@pytest.mark.parametrize("period", [10, 25])
def test_smooth_layers_are_not_taken_for_grey_bars(period, rng):
    ripples = 150 * ndimage.gaussian_filter(rng.normal(size=Y.shape), (4, 15))
    assert found((100 + 60 * np.sin(Y / period) + ripples).astype("u1")).all()
