import base64
import io
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

import vqseg
from vqseg import Image, Labels
from vqseg.analysis.report.overlay import Painter
from vqseg.analysis.report.views import views_of
from vqseg.phantoms.speckle import lesion_phantom


def pictures(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def report(result, image, folder):
    vqseg.write_report(result, image, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def screen():
    picture = PIL.Image.new("L", (400, 300))
    PIL.ImageDraw.Draw(picture).text((10, 8), "DOE, JANE  1970-01-01", fill=255, font_size=16)
    array = np.array(picture)
    tissue = lesion_phantom(0, contrast=-8, shape=(220, 280), radius=40, display="log")
    array[70:290, 60:340] = tissue.image.array
    return array


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral"])
@pytest.mark.parametrize("extension", [".png", ".nii.gz"])
def test_a_screen_s_text_and_file_name_stay_off_the_page(screen, tmp_path, preset, extension):
    path = tmp_path / f"Doe_Jane{extension}"
    as_itk_would = Image.from_array(screen.T, affine=np.diag([-1, -1, 1, 1]))
    vqseg.write(Image.from_array(screen) if extension == ".png" else as_itk_would, path)
    result = vqseg.segment(path, preset, classes=2)
    page = report(replace(result, notes=(f"{path} was odd; see {path.name}.",)), path, tmp_path)
    assert "Doe_Jane" not in page
    assert "[file] was odd; see [file]." in page
    assert len(pictures(page)) == 3
    for picture in pictures(page):
        assert picture[: len(picture) // 6].max() < 10
        assert picture[len(picture) // 3 : -len(picture) // 8].max() > 30


def test_the_page_is_whole_self_contained_and_escaped(tmp_path):
    phantom = lesion_phantom(0, contrast=12, shape=(64, 64), radius=20)
    strokes = replace(phantom.truth, names={2: "<script>alert(1)</script>"})
    result = vqseg.segment(phantom.image, "multispectral", scribbles=strokes, spacing=0.5, seed=4)
    page = report(result, phantom.image, tmp_path)
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert f"<td>{(strokes.array == 2).sum() / 4:#.4g}</td>" in page
    for text in ("Uncertainty", "Prototypes", "Area (mm²)", "--seed 4", vqseg.__version__):
        assert text in page


def test_a_loop_has_curves(rng, tmp_path):
    loop = Image.from_array(rng.rayleigh(np.repeat([1, 3], 16), (9, 32, 32)), frame_axis=0)
    page = report(vqseg.segment(loop, "l2lvq"), loop, tmp_path)
    assert (page.count("<polyline"), page.count(">frame 8<")) == (2, 2)


def test_a_note_that_names_another_file_is_withheld(screen, tmp_path):
    result = vqseg.segment(screen, "multispectral", classes=2)
    notes = ("See scans/Doe for more.", "Doe.png was odd.", "Class 2 is 0.5 mm wide.")
    page = report(replace(result, notes=notes), screen, tmp_path)
    assert "Doe" not in page
    assert notes[2] in page


def test_the_page_says_what_was_blanked_and_no_more(screen, tmp_path):
    banner = np.pad(screen[:60], [(0, 200), (0, 0)])
    for picture, claim in [
        (screen, "What may not be tissue is blanked"),
        (screen[70:290, 60:340], "Nothing is blanked"),
        (banner, "The images are blanked"),
    ]:
        page = report(vqseg.segment(picture, "multispectral", classes=2), picture, tmp_path)
        assert (claim in page, page.count("blanked")) == (True, 1)
    assert not any(each.max() > 10 for each in pictures(page))


def test_checks_are_shown_and_the_background_is_not_measured(screen, tmp_path):
    result = vqseg.segment(screen, "multispectral", classes=2)
    assert "Checks" not in report(result, screen, tmp_path)
    sound = replace(result, checks={"doubt": 0.125, "novelty": 0.5}, background=2)
    page = report(sound, screen, tmp_path)
    assert ("<td>0.1250</td>" in page, "Check this result" in page) == (True, False)
    assert re.findall(r'<td class="text"><span[^>]*></span>(\d)', page) == ["1"]
    assert re.search(r"</span>2 +\(left clear\)", page)
    page = report(replace(result, checks={"novelty": 3.0, "registration": 2.0}), screen, tmp_path)
    assert "does not overlay the first. Unlike the training set: its features" in page


def test_a_loop_has_its_beats_and_no_lost_frames_in_its_curve(rng, tmp_path):
    radii = (12 + 4 * np.cos(np.arange(40) * np.pi / 6)) * (np.arange(40) != 39)
    discs = np.hypot(*np.mgrid[-20:20, -20:20]) < radii[:, None, None]
    loop = Image.from_array(rng.rayleigh(1 + 2 * discs), frame_axis=0)
    labels = Labels.from_array(1 + discs, frame_axis=0)
    result = replace(vqseg.segment(loop, "l2lvq"), labels=labels, background=1)
    page = report(result, loop, tmp_path)
    assert "<h3>Beats</h3>" in page
    assert [len(line.split()) for line in re.findall(r'points="([^"]*)"', page)] == [39]


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("sign", [1, -1])
def test_the_letters_are_right_however_the_volume_is_stored(axes, sign):
    ras = np.zeros((8, 10, 12), np.uint8)
    ras[-2:, -2:, -2:] = 1  # right, anterior, superior
    stored = ras.transpose(axes)[::sign, :, ::sign]
    affine = np.diag([1.0, 2, 3, 1])[:, [*axes, 3]] * [sign, 1, sign, 1]
    views = views_of(Labels.from_array(stored, affine=affine))
    assert [(view.letters, view.extent) for view in views] == [
        ("RLAP", (20, 8)), ("RLSI", (36, 8)), ("APSI", (36, 20)),
    ]  # fmt: skip
    assert all(view.cut(stored)[:2, :2].all() for view in views)  # at the top left


def test_the_planes_pass_through_a_small_lesion():
    labels = np.ones((40, 40, 40), np.uint8)
    labels[5:8, 30:33, 12:15] = 2
    assert all((view.cut(labels) == 2).any() for view in views_of(Labels.from_array(labels)))


def test_an_overlay_has_true_proportions_and_the_class_s_colour(rng):
    image = Image.from_array(rng.uniform(1, 2, (20, 40)), spacing=(2, 0.5))
    labels = Labels(np.pad(np.ones((1, 10, 10), np.uint8), [(0, 0), (5, 5), (15, 15)]), image.grid)
    painter = Painter(image, replace(labels, colours={1: "#ff0000"}), 200)
    picture = painter.overlay(painter.views[0]).astype(int)
    assert picture.shape == (200, 100, 3)
    redness = picture[..., 0] - picture[..., 1]
    assert (redness[50, 50] > 200, 0 < redness[100, 50] < 100, redness[10, 10]) == (True, True, 0)


def test_labels_of_another_scan_are_refused():
    with pytest.raises(vqseg.InputError, match="made from"):
        Painter(Image.from_array(np.ones((8, 8))), Labels.from_array(np.ones((8, 9))), 64)


def test_the_command_names_a_chosen_reading_by_its_number(tmp_path):
    image = lesion_phantom(shape=(64, 64)).image
    result = vqseg.segment(image, "l2lvq")
    readings = vqseg.Reading(2, 0.1, 1.2), vqseg.Reading(2, 0.4, 1.5)
    settings = {**result.settings, "reading": [2, 0.35, 1.4]}
    chosen = replace(result, settings=settings, list_readings=lambda: readings)
    assert "--reading 2</pre>" in report(chosen, image, tmp_path)
    assert "--reading" not in report(replace(result, settings=settings), image, tmp_path)
