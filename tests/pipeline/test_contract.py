"""What the pipeline hands a preset, and what it makes of the answer."""

from types import SimpleNamespace

import nibabel
import numpy as np
import pytest

import vqseg
from vqseg import Box, Image, InputError, Labels, Point, presets
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.presets.contract import Outcome

IMAGE = np.random.default_rng(0).random((20, 30))


@pytest.fixture
def tasks(monkeypatch):
    """Those given to a preset that finds the object 5 everywhere, and takes 9 for background."""
    seen = []
    model = SimpleNamespace(class_names={5: "lesion"})

    def segment(task):
        seen.append(task)
        labels = np.full((task.image.frames, *IMAGE.shape), 5)
        maps = {"probabilities": lambda: np.stack([0.0 * labels, labels / 5], axis=1)}
        return Outcome(labels, (0, 5), model, maps, (), {"doubt": 0.25}, 0, {9: 0})

    monkeypatch.setattr(presets, "load", lambda name: SimpleNamespace(segment=segment))
    return seen


def test_a_box_is_clipped_to_the_image(tasks):
    result = vqseg.segment(IMAGE, "ultrasound", box=np.array([-5.0, 3, 12, 99]))
    assert tasks[0].prompts.boxes == (Box((0, 3, 12, 30)),)
    assert result.settings["box"] == [0, 3, 12, 30]


def test_clicks_arrive_as_points(tasks, cli, tmp_path):
    np.save(scan := tmp_path / "scan.npy", IMAGE)
    arguments = "segment", scan, "-o", tmp_path / "labels.npy", "--preset", "ultrasound"
    cli(*arguments, "--click", "3,25", "--click", "19,0")
    assert tasks[0].prompts.points == (Point((3, 25), 2), Point((19, 0), 2))
    assert not tasks[0].scribbles


def test_a_click_gives_what_a_painted_pixel_does(tmp_path):
    image = lesion_phantom(contrast=-10, display="log").image
    painted = np.zeros(image.grid.shape, np.uint8)
    painted[120, 130] = 2
    result = vqseg.segment(image, "ultrasound", click=(120, 130))
    expected = vqseg.segment(image, "ultrasound", scribbles=painted)
    np.testing.assert_array_equal(result.labels.array, expected.labels.array)
    vqseg.write_report(result, image, tmp_path / "a.html")
    assert "ultrasound --click 120,130 --seed" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("click", "message"),
    [
        ((20, 3), "outside the image"), ((-1, 3), "outside the image"), ((0, 0), "the mask"),
        ((1, 2, 3), "two whole"), ([(1, 2), (3,)], "two whole"), ((), "two whole"), (7, "two"),
    ],
)  # fmt: skip
def test_a_bad_click_is_refused(click, message):
    with pytest.raises(InputError, match=message):
        vqseg.segment(IMAGE, "ultrasound", click=click, mask=IMAGE[0, 0] != IMAGE)


def test_the_command_takes_a_box_and_writes_the_object_alone(tasks, cli, tmp_path):
    np.save(scan := tmp_path / "scan.npy", IMAGE)
    arguments = "segment", scan, "-o", tmp_path / "labels.npy", "--preset", "ultrasound"
    assert cli(*arguments, "--box", "1, 2,10,20", "--save-mask", tmp_path / "mask.npy").status == 0
    assert tasks[0].prompts.boxes == (Box((1, 2, 10, 20)),)
    assert (np.load(tmp_path / "mask.npy") == 1).all()
    for text in "1,2,3", "1,2,3,4,5", "a,b,c,d", "1.5,2,3,4", "", "9,9,3,3":
        run = cli(*arguments, "--box", text)
        assert (run.status, "box" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((5, 5, 5, 9), "empty"), ((5, 9, 8, 2), "empty"), ((20, 0, 25, 9), "outside the image"),
        ((-9, -9, 0, 5), "outside the image"), ((1, 2, 3), "four whole"), ("1234", "four whole"),
        ((1, 2, 3, np.nan), "four whole"), (((1, 2), (3, 4)), "four whole"), (7, "four whole"),
    ],
)  # fmt: skip
def test_a_bad_box_is_refused(box, message):
    with pytest.raises(InputError, match=message):
        vqseg.segment(IMAGE, "ultrasound", box=box)


def test_a_box_needs_the_images_axes_the_mask_and_a_preset_that_takes_one():
    box = (1, 1, 9, 9)
    with pytest.raises(InputError, match="six whole"):
        vqseg.segment(np.stack([IMAGE] * 5), "ultrasound", box=box)
    with pytest.raises(InputError, match="outside the mask"):
        vqseg.segment(IMAGE, "ultrasound", box=box, mask=np.indices(IMAGE.shape)[0] > 10)
    with pytest.raises(InputError, match="'l2lvq' takes no box"):
        vqseg.segment(IMAGE, "l2lvq", box=box)


def test_a_stroke_can_stand_for_another_label(tasks):
    strokes = np.zeros(IMAGE.shape, np.uint8)
    strokes[0], strokes[5] = 9, 5
    named = Labels(strokes[np.newaxis], Image.from_array(IMAGE).grid, {9: "not this"})
    result = vqseg.segment(IMAGE, "ultrasound", scribbles=named)
    assert result.labels.array[[0, 1, 5], 0].tolist() == [0, 5, 5]
    assert result.probabilities.array[:, 0, 0].tolist() == [1, 0]
    assert result.labels.names == {5: "lesion"}
    assert (result.background, result.checks) == (0, {"doubt": 0.25})
    with pytest.raises(InputError, match="hold the value 3"):
        vqseg.segment(IMAGE, "ultrasound", scribbles=np.minimum(strokes, 3))


def test_a_scan_is_not_taken_for_strokes():
    with pytest.raises(InputError, match="not a scan"):
        vqseg.segment(IMAGE, "ultrasound", scribbles=(255 * IMAGE).astype(np.uint8))


def test_a_note_on_a_missing_spacing_lapses_once_one_is_given(tasks, tmp_path):
    file = nibabel.Nifti1Image(IMAGE, None)
    file.header["pixdim"][1:4] = 0
    (path := tmp_path / "scan.nii").write_bytes(
        file.header.binaryblock + file.to_bytes()[len(file.header.binaryblock) :]
    )
    assert "give a spacing" in vqseg.segment(path, "outline").notes[0]
    assert not vqseg.segment(path, "outline", spacing=0.3).notes
