"""Editing outlines by hand, and measuring distances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import vqseg
from vqseg import InputError
from vqseg.analysis.metrics import dice
from vqseg.viewer import Session

ROWS, COLUMNS = np.indices((128, 160))
RADIUS = np.hypot(ROWS - 64, COLUMNS - 80)
DISC = RADIUS <= 30


def finished(image, labels, **options):
    """A session whose labels are exactly these."""
    session = Session(image, "ultrasound", **options)
    session.set_strokes(labels.astype(np.uint8))
    return session


@pytest.mark.parametrize("column", [124, 98])
def test_a_dragged_point_takes_the_outline_with_it_and_leaves_the_rest(lesion, column):
    session = Session(lesion.image, box=(34, 50, 95, 111))
    before = session.labels.array == 2
    session.move_outline(2, [(64, np.flatnonzero(before[64])[-1]), (64, column)])
    after = session.labels.array == 2
    assert abs(np.flatnonzero(after[64])[-1] - column) <= 1
    assert np.abs(ROWS[before != after] - 64).max() < 18 and COLUMNS[before != after].min() > 95
    assert ndimage.label(after)[1] == ndimage.label(~after)[1] == 1
    assert np.array_equal(session.result.labels.array, session.labels.array)
    session.undo()
    assert np.array_equal(session.labels.array == 2, before)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0, 2 * np.pi), st.floats(-12, 15))
def test_a_drag_in_any_direction_ends_on_the_outline(lesion, angle, pull):
    session, way = finished(lesion.image, 1 + DISC), np.array([np.sin(angle), np.cos(angle)])
    start, end = (64, 80) + 30 * way, (64, 80) + (30 + pull) * way
    session.move_outline(2, [start, end])
    after = session.labels.array == 2
    border = np.argwhere(after & ~ndimage.binary_erosion(after))
    assert np.linalg.norm(border - end, axis=1).min() < 1.6
    assert not (after != DISC)[np.hypot(ROWS - start[0], COLUMNS - start[1]) > 24].any()


def test_the_outline_of_a_hole_can_be_dragged(lesion):
    session = finished(lesion.image, 1 + (DISC & (RADIUS > 15)))
    session.move_outline(2, [(64, 95), (64, 102)])
    assert session.labels.array[64, [80, 100, 105, 115]].tolist() == [1, 1, 2, 1]


def test_what_an_inner_class_loses_goes_to_the_class_around_it(lesion):
    session = finished(lesion.image, 1 + DISC + (RADIUS <= 20))
    session.move_outline(3, [(64, 100), (64, 92)])
    session.grow(3, -2)
    assert np.array_equal(session.labels.array > 1, DISC) and session.labels.array[64, 96] == 2


def test_steps_of_growth_keep_a_disc_round_and_cancel_exactly(lesion):
    session = finished(lesion.image, 1 + DISC)
    for _ in range(10):
        session.grow(2)
    assert dice(session.labels.array == 2, RADIUS <= 39.8) > 0.995
    session.grow(2, -15)
    assert dice(session.labels.array == 2, RADIUS <= 25.2) > 0.99
    session.grow(2, 5)
    assert np.array_equal(session.labels.array == 2, DISC)


def test_growth_is_even_in_millimetres_and_stays_in_the_mask(lesion):
    session = finished(lesion.image.array, 1 + DISC, spacing=(2, 1), mask=COLUMNS < 113)
    session.grow(2, 6)
    rows, columns = np.nonzero(session.labels.array == 2)
    assert (rows.min(), columns.min(), columns.max()) == (31, 44, 112)


def test_a_prompt_adds_an_object_to_finished_labels_and_changes_no_other(lesion):
    session = Session(np.hstack([lesion.image.array] * 2), "ultrasound", click=(64, 80))
    session.grow(2, -8)
    first = session.labels.array[:, :160]
    session.click(2, (64, 80))
    session.draw_box(2, [(34, 210), (94, 270)])
    left, right = np.hsplit(session.labels.array, 2)
    assert np.array_equal(left, first) and dice(right == 2, lesion.truth.array == 2) > 0.85


def test_an_edited_frame_is_exact_and_its_neighbours_follow(lesion):
    session = Session(vqseg.Image.from_array([lesion.image.array] * 6, frame_axis=0), "ultrasound")
    session.draw_box(2, [(34, 50), (94, 110)])
    before = session.labels.array == 2
    session.grow(2, 5, frame=4)
    after = session.labels.array == 2
    assert np.array_equal(after[4], ndimage.distance_transform_edt(~before[4]) <= 5)
    assert after[5].sum() > 1.1 * before[5].sum() and dice(after[0], before[0]) > 0.98
    preview = Session(session.image, "ultrasound")
    preview.state = session.state
    shown = preview.engine.preview(session.state, 4, None, session.state.strokes.clear())
    assert np.array_equal(shown.stack[4] == 2, after[4])


def test_in_a_volume_a_drag_fixes_one_slice_and_growth_is_in_3_d():
    ball = vqseg.phantoms.lesion_phantom(shape=(40, 48, 48), contrast=-12, blur=1)
    session = Session(ball.image, "ultrasound", click=(20, 24, 24))
    before = session.labels.array == 2
    edge = np.flatnonzero(before[22, 24])[-1]
    session.move_outline(2, [(22, 24, edge), (22, 24, edge + 5)], axis=0)
    after = session.labels.array == 2
    assert after[22, 24, edge + 4] and not (before[22] & ~after[22]).any()
    assert dice(after, before) > 0.85
    session.grow(2, 2)
    assert np.array_equal(session.labels.array == 2, ndimage.distance_transform_edt(~after) <= 2)


def test_a_box_across_a_box_gives_it_a_depth():
    session = Session(np.random.default_rng(0).random((30, 40, 50)), "outline")
    session.draw_box(2, [(15, 10, 12), (15, 30, 40)])
    session.draw_box(2, [(5, 20, 14), (22, 20, 38)])
    assert session.state.prompts == (vqseg.Box((5, 10, 14, 23, 31, 39), 2),)
    session.draw_box(2, [(8, 12, 14), (8, 28, 38)])
    assert session.state.prompts == (vqseg.Box((5, 12, 14, 23, 29, 39), 2),)


def test_distances_follow_the_calibration_and_are_saved_and_erased(lesion_file):
    session = Session(lesion_file)
    assert session.measure_distance([(10, 10), (40, 50)]) == 50 and session.unsaved
    session.save(path := lesion_file.with_suffix(".vqproj"))
    session = Session.open(path)
    assert session.distances()[0]["length_px"] == 50
    session.calibrate([(0, 0), (0, 10)], 2)
    assert session.distances() == [
        {"distance": 1, "frame": 0, "start": "10 10", "end": "40 50", "length_mm": 10}
    ]
    session.paint(0, (25, 30))
    assert not session.distances()


def test_a_distance_is_true_in_oblong_pixels(lesion):
    session = Session(lesion.image.array, spacing=(0.3, 0.1))
    assert session.measure_distance([(0, 0), (10, 40)]) == pytest.approx(5)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: s.grow(1), "background has no outline"),
        (lambda s: s.grow(3), "no outline of"),
        (lambda s: s.grow(2, -40), "Nothing would be left"),
        (lambda s: s.grow(2, np.nan), "expected a number"),
        (lambda s: s.grow(2, frame=1), "frame 1"),
        (lambda s: s.move_outline(3, [(5, 5), (9, 9)]), "no outline of"),
        (lambda s: s.measure_distance([(5, 5), (5, 5)]), "two different points"),
        (lambda s: s.measure_distance([(5, 5), (5, 500)]), "within the image"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(lesion, misuse, message):
    session = finished(lesion.image, 1 + DISC)
    session.add_class()
    before = session.state
    with pytest.raises(InputError, match=message):
        misuse(session)
    assert session.state is before


def test_a_trained_models_outline_is_finished_on_the_users_background(data):
    if not (folder := data.parent / "released" / "0.2.0").is_dir():
        pytest.skip("the files of release 0.2.0 are not beside VQSEG_DATA")
    session = Session(folder / "heart.png", model=folder / "ultrasound-trained.vqseg")
    assert session.result.background == 0
    session.grow(1, 3)
    result = session.result
    assert result.background == result.labels.array[0, 0] == session.state.background
    assert set(result.classes) == set(np.unique(result.labels.array))
