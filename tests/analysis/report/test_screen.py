"""What the pictures of a report and a batch's thumbnails show of a scanner's screen."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from scipy import ndimage

import vqseg
from vqseg import Image, Labels
from vqseg.analysis.report.overlay import Painter
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom

Y, X = np.mgrid[:360, :480]
SECTOR = (np.hypot(Y - 50, X - 240) < 290) & (abs(np.arctan2(X - 240, Y - 50)) < 0.7)


@cache
def screen(banner=70, ink=255, size=13):
    """A picture, and where its letters are."""
    letters = PIL.Image.new("L", (480, 360))
    text = "DOE, JANE   1961-04-12   ID 0042\nGENERAL HOSPITAL   Dr Roe"
    PIL.ImageDraw.Draw(letters).text((8, 2), text, 255, font_size=size, spacing=2)
    cover = np.asarray(letters) / 255
    tissue = lesion_phantom(contrast=-12, shape=Y.shape, radius=40, display="log").image.array
    return np.where(SECTOR, tissue, (Y < 46) * banner) * (1 - cover) + ink * cover, cover > 0.3


def spoiled(picture, noise=0, backdrop=0, quality=None, grain=0):
    added = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=picture.shape), grain)
    picture = np.maximum(picture, backdrop) + added * noise / added.std()
    picture = picture.round().clip(0, 255).astype(np.uint8)
    if quality:
        PIL.Image.fromarray(picture).save(file := io.BytesIO(), "jpeg", quality=quality)
        picture = np.array(PIL.Image.open(file))
    return picture


def shown(image, axis=None):
    """Where the first view, or the one along ``axis``, draws a label that is everywhere."""
    image = image if isinstance(image, Image) else Image.from_array(image)
    labels = Labels(np.ones((image.frames, *image.grid.shape), np.uint8), image.grid)
    painter = Painter(image, replace(labels, colours={1: "#ff0000"}), max(image.grid.shape))
    view = next(view for view in painter.views if axis in (None, view.axes[2]))
    drawn = painter.overlay(view)[..., 0] > 0
    assert not painter.scan(view)[~drawn].any()
    return drawn


SPOILINGS = [
    {},
    {"noise": 0.5},
    {"noise": 3, "quality": 70},
    {"noise": 15},
    {"backdrop": 40},
    {"backdrop": 40, "noise": 2},
    {"backdrop": 60, "noise": 6, "quality": 25},
    {"backdrop": 30, "noise": 8, "grain": 1},
]


@pytest.mark.parametrize("spoiling", SPOILINGS, ids=str)
@pytest.mark.parametrize("style", [(70, 255, 13), (0, 140, 10), (230, 60, 18)], ids=str)
def test_the_banner_is_blanked_and_the_tissue_shown(style, spoiling):
    picture, letters = screen(*style)
    drawn = shown(spoiled(picture, **spoiling))
    assert not drawn[letters].any()
    assert drawn[SECTOR].mean() > 0.93


@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize("grain", [0, 1])
@pytest.mark.parametrize("style", [(70, 255, 11), (0, 255, 13), (230, 60, 11)], ids=str)
def test_blurred_letters_in_noise_as_strong_as_speckle(style, grain, turns):
    picture, letters = (np.rot90(each, turns) for each in screen(*style))
    drawn = shown(spoiled(ndimage.gaussian_filter(picture, 1.2), 14, backdrop=40, grain=grain))
    assert not drawn[letters].any()
    assert drawn[tuple(np.array(drawn.shape) // 2)]


@pytest.mark.parametrize("display", ["envelope", "log"])
def test_a_picture_that_is_all_speckle_is_shown_whole(display):
    assert shown(lesion_phantom(display=display).image).all()


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_screen(turns):
    picture, letters = (np.rot90(each, turns) for each in screen())
    assert not shown(spoiled(picture, noise=2, backdrop=40))[letters].any()


def test_a_banner_drawn_over_tissue():
    picture, letters = screen()
    tissue = lesion_phantom(shape=Y.shape, display="log").image.array
    drawn = shown(spoiled(np.where(Y < 46, picture, tissue), noise=5, grain=1))
    assert (drawn[letters].any(), drawn[70:].all()) == (False, True)


def test_an_outlier_does_not_hide_the_text_from_the_search():
    picture, letters = screen()
    picture = spoiled(picture, noise=1, backdrop=40).astype(np.float32)
    picture[180, 240] = 1e6
    assert not shown(picture)[letters].any()


def test_text_that_only_a_later_frame_has():
    picture, letters = screen()
    frames = [spoiled(each, noise=1, backdrop=40) for each in (picture * SECTOR, picture)]
    assert not shown(Image.from_array(frames, frame_axis=0))[letters].any()


@pytest.mark.parametrize("axis", [0, 2])
def test_screens_stacked_as_a_volume(axis):
    picture, letters = screen()
    volume = np.stack([spoiled(picture, noise=2, backdrop=40)] * 4, axis)
    assert not shown(volume, axis)[letters].any()


def test_a_screenshot_that_says_mr():
    picture, letters = screen()
    assert not shown(replace(Image.from_array(picture), modality="MR"))[letters].any()


def test_a_head_is_not_taken_for_a_screen():
    phantom = brain_phantom(spacing=2)
    painter = Painter(phantom.image, phantom.truth, 200)
    whole = Painter(replace(phantom.image, modality="MR"), phantom.truth, 200)
    for view in painter.views:
        colours = [np.ptp(each.overlay(view), axis=-1) > 0 for each in (painter, whole)]
        assert np.array_equal(*colours)


@pytest.mark.parametrize("spoiling", SPOILINGS, ids=str)
@pytest.mark.parametrize(
    ("name", "rows", "tissue"), [("OBXXXX1A.dcm", 58, (100, 460)), ("US1_UNCR.dcm", 88, (150, 400))]
)
def test_real_screens(data, name, rows, tissue, spoiling):
    grey = vqseg.read_image(data / "formats" / "public" / name).grey()
    grey = grey * (255 / grey.max())
    drawn = shown(spoiled(grey, **spoiling))
    assert not drawn[:rows][grey[:rows] > 150].any()
    assert drawn[tissue]


def test_real_objects_are_shown(data):
    for path in sorted(data.glob("ultrasound/[bfl]*/test/*_mask.png"))[::5]:
        image = vqseg.read_image(path.with_name(path.name.replace("_mask", "")))
        assert shown(image)[vqseg.read_labels(path).array > 0].mean() > 0.98, path.name
