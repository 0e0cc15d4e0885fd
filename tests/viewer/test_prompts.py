"""Boxes, lassos, calibration and the mark for no object."""

import numpy as np
import pytest

import vqseg
from vqseg import InputError
from vqseg.analysis.metrics import dice
from vqseg.viewer import Session

CORNERS = [(94, 50), (34, 110)]
ANGLES = np.linspace(0, 6, 20)
LOOP = np.stack([64 + 42 * np.sin(ANGLES), 80 + 45 * np.cos(ANGLES)], axis=1)


def test_a_box_is_the_librarys(lesion):
    session = Session(lesion.image)
    session.draw_box(2, [(40, 60), (90, 100)])
    session.draw_box(2, CORNERS)  # drawn again, and better
    expected = vqseg.segment(lesion.image, "ultrasound", box=(34, 50, 95, 111)).labels.array
    assert np.array_equal(session.labels.array, expected) and not session.state.strokes.runs
    assert dice(expected == 2, lesion.truth.array == 2) > 0.9
    assert session.labels.names == {1: "background", 2: "object"}


@pytest.mark.parametrize("background", [1, 2])
def test_a_box_takes_any_class_and_strokes_correct_it(lesion, background):
    session = Session(lesion.image)
    session.set_background(background)
    session.draw_box(value := session.add_class("cyst"), CORNERS)
    session.paint(background, (38, 80), width=9)
    labels = session.result.labels.array
    assert (labels[64, 80], labels[38, 80], labels[0, 0]) == (value, background, background)
    assert session.result.probabilities.array[session.result.classes.index(value), 64, 80] > 0.5


def test_a_lasso_marks_an_object_of_the_chosen_class(lesion):
    session = Session(lesion.image)
    session.draw_lasso(value := session.add_class(), LOOP)
    assert session.state.prompts == (vqseg.Polygon(LOOP, value),) and not session.state.strokes.runs
    assert dice(session.labels.array == value, lesion.truth.array == 2) > 0.85
    session.undo()
    assert session.state.is_blank


def test_a_further_box_marks_a_further_object(lesion):
    session = Session(np.hstack([lesion.image.array] * 2), "ultrasound")
    session.draw_box(2, CORNERS)
    session.draw_box(2, np.add(CORNERS, (0, 160)))
    for half in np.hsplit(session.labels.array, 2):
        assert dice(half == 2, lesion.truth.array == 2) > 0.85


@pytest.mark.parametrize("is_loop", [True, False])
def test_a_box_on_a_later_frame_or_on_a_slice_stays_a_box(lesion, is_loop):
    pictures = np.stack([lesion.image.array] * 5)
    image = vqseg.Image.from_array(pictures, frame_axis=0 if is_loop else None)
    session = Session(image, "ultrasound")
    session.draw_box(2, CORNERS if is_loop else [(2, *c) for c in CORNERS], frame=2 * is_loop)
    bounds = (34, 50, 95, 111) if is_loop else (2, 34, 50, 3, 95, 111)
    assert session.state.prompts == (vqseg.Box(bounds, 2, 2 * is_loop),)
    assert dice(session.labels.array[2] == 2, lesion.truth.array == 2) > 0.85


def test_the_eraser_removes_the_prompts_that_it_touches(lesion):
    session = Session(lesion.image)
    session.draw_box(2, CORNERS)
    session.click(2, (64, 80))
    session.click(1, (40, 80))
    box, inside, _ = session.state.prompts
    session.paint(0, (41, 81), width=3)
    assert session.state.prompts == (box, inside)
    session.paint(0, [(70, 40), (70, 60)], width=1)
    assert session.state.prompts == (inside,)


@pytest.mark.parametrize("shape", [(160, 128), (160, 128, 1)])
def test_a_given_click_and_box_are_rows_and_columns_in_nifti(lesion, tmp_path, shape):
    image = vqseg.Image.from_array(lesion.image.array.T.reshape(shape), affine=np.eye(4))
    vqseg.write(image, path := tmp_path / "lesion.nii.gz")
    prompts = {"click": (60, 90), "box": (34, 50, 95, 111)}
    expected = vqseg.segment(path, "ultrasound", **prompts).labels.array
    assert np.array_equal(Session(path, "ultrasound", **prompts).labels.array, expected)


def test_a_drawn_length_calibrates_without_segmenting_again(lesion):
    session = Session(lesion.image.array, "ultrasound")
    session.paint(2, [(64, 65), (64, 95)])
    before = session.labels
    session.calibrate([(10, 10), (40, 50)], 10)
    assert session.labels.stack is before.stack
    assert session.measurements()[1]["area_mm2"] == pytest.approx((before.array == 2).sum() * 0.04)
    assert session.result.probabilities.grid.spacing == pytest.approx((0.2, 0.2))
    session.undo()
    assert "area_px2" in session.measurements()[1]


def test_calibration_keeps_the_shape_of_a_pixel(lesion):
    session = Session(lesion.image.array, spacing=(1, 2))
    session.calibrate([(0, 0), (0, 10)], 5)
    assert session.image.grid.spacing == (0.25, 0.5)


def test_no_object_holds_until_one_is_marked(lesion):
    session = Session(lesion.image)
    session.paint(2, (64, 80))
    session.mark_empty()
    assert (session.labels.array == 1).all() and not session.uncertainty().any()
    session.paint(2, [(64, 65), (64, 95)])
    assert not session.state.is_empty and session.labels.array[55, 80] == 2


@pytest.mark.parametrize(
    ("preset", "misuse", "message"),
    [
        ("ultrasound", lambda s: s.draw_box(2, [(5, 5), (6, 40)]), "too small"),
        ("ultrasound", lambda s: s.draw_lasso(2, [(5, 5), (40, 40)]), "encloses nothing"),
        ("ultrasound", lambda s: s.draw_lasso(2, [(5, 5)]), "encloses nothing"),
        ("ultrasound", lambda s: s.calibrate([(5, 5), (5, 5)], 10), "above 0"),
        ("ultrasound", lambda s: s.calibrate([(5, 5), (5, 9)], -1), "above 0"),
        ("ultrasound", lambda s: s.click(2, (500, 5)), "outside the image"),
        ("l2lvq", lambda s: s.draw_box(2, CORNERS), "takes no box"),
        ("multispectral", lambda s: s.mark_empty(), "no background"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(lesion, preset, misuse, message):
    session = Session(lesion.image, preset)
    before = session.state
    with pytest.raises(InputError, match=message):
        misuse(session)
    assert session.state is before
