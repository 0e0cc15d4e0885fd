"""Prompts with their own classes and frames, several channels, and solid boxes."""

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg import Box, Image, InputError, Point, Polygon, Prompts
from vqseg.analysis.metrics import dice

from .drawing import Drawing

DRAWING = Drawing((120, 200))
LEFT, RIGHT = DRAWING.oval(60, 50, 25), DRAWING.oval(50, 150, 20, 28)
IMAGE = DRAWING.scan(-12.0 * (LEFT | RIGHT))
LEFT_BOX, RIGHT_BOX = (35, 25, 86, 76), (30, 122, 71, 179)
LASSO = [(20, 150), (30, 192), (80, 185), (82, 115), (28, 112)]


def labels_of(image=IMAGE, **prompts):
    return vqseg.segment(image, "outline", **prompts).labels.array


@pytest.mark.parametrize(
    "prompts",
    [
        {"box": [LEFT_BOX, RIGHT_BOX]},
        {"box": LEFT_BOX, "click": (50, 150)},
        {"box": LEFT_BOX, "polygon": LASSO},
        {"click": (60, 50), "polygon": [np.ravel(LASSO)]},
    ],
)
def test_each_prompt_marks_a_focus(prompts):
    assert dice(labels_of(**prompts) == 2, LEFT | RIGHT) > 0.93


def test_prompts_keep_their_classes_and_the_stated_background():
    prompts = Prompts([], [Box(LEFT_BOX, 1)], [Polygon(LASSO, 700)], background=5)
    labels = labels_of(prompts=prompts)
    assert min(dice(labels == 1, LEFT), dice(labels == 700, RIGHT)) > 0.93
    assert set(np.unique(labels)) == {1, 5, 700}


def test_a_stated_background_is_not_guessed_again():
    strokes = DRAWING.painted((1, DRAWING.disc(60, 50, 3)), (2, DRAWING.ring(60, 50, 40)))
    assert vqseg.segment(IMAGE, "outline", scribbles=strokes).background == 2
    result = vqseg.segment(IMAGE, "outline", prompts=Prompts(scribbles=strokes, background=1))
    assert result.background == result.labels.array[0, -1] == 1


def test_a_point_of_the_background_trims_an_object():
    prompts = Prompts([Point((60, 70), 1)], [Box(LEFT_BOX)], background=1)
    assert labels_of(prompts=prompts)[60, [50, 70, 72]].tolist() == [2, 1, 1]


def test_prompts_may_mark_any_frame():
    loop = Image.from_array([IMAGE] * 3, frame_axis=0)
    strokes = {1: DRAWING.painted((3, DRAWING.disc(50, 150, 3)))}
    prompts = Prompts(boxes=[Box(LEFT_BOX, 2, frame=2)], scribbles=strokes, background=1)
    first = labels_of(loop, prompts=prompts)[0]
    assert min(dice(first == 2, LEFT), dice(first == 3, RIGHT)) > 0.9


def test_the_command_takes_classes_frames_and_polygons(cli, tmp_path):
    vqseg.write(Image.from_array([IMAGE] * 2, frame_axis=0), scan := tmp_path / "loop.nii")
    options = ["--polygon", ",".join(map(str, np.ravel(LASSO))), "--box", "35,25,86,76"]
    options += ["--class", 7, "--frame", 1, "--background", 4, "--preset", "outline"]
    assert cli("segment", scan, "-o", tmp_path / "labels.nii", *options).status == 0
    labels = vqseg.read_labels(tmp_path / "labels.nii").array[0]
    assert set(np.unique(labels)) == {4, 7}
    assert dice(labels.squeeze() == 7, LEFT | RIGHT) > 0.9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Prompts([(3, 4)]), "list of vqseg.Point"),
        (lambda: Prompts([Point((3, 4), frame=1)]), "on frame 1"),
        (lambda: Prompts([Point((3, 4), 0)]), "unlabelled"),
        (lambda: Prompts([Point((3, 4), -1)]), "whole number from 0"),
        (lambda: Prompts([Point((3, 4, 5))]), "has 2 axes"),
        (lambda: Prompts(boxes=[Box(LEFT_BOX, 3)], background=3), "background's class"),
        (lambda: Prompts(polygons=[Polygon([(1, 1), (9, 9)])]), "three or more"),
        (lambda: Prompts(polygons=[Polygon([(1, 1), (5, 5), (9, 9)])]), "encloses nothing"),
        (lambda: Prompts(polygons=[Polygon(np.add(LASSO, 300))]), "outside the image"),
        (lambda: Prompts(scribbles={2: 1 * LEFT}), "for frame 2"),
        (lambda: Prompts(), "Nothing marks an object"),
        (lambda: {"points": []}, "expected vqseg.Prompts"),
    ],
)
def test_bad_prompts_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        labels_of(prompts=make())


@pytest.mark.parametrize("count", [1, 5])
def test_a_click_finds_one_small_object_among_many(count):
    drawing = Drawing((420, 560), (1, 1))
    rows, columns = np.indices(drawing.shape) % 46
    image = np.log(drawing.scan(-18.0 * (np.hypot(rows - 23, columns - 23) < 10)))
    clicks = [(23 + 46 * (n + 3), 23 + 92 * n) for n in range(count)]
    expected = np.any([drawing.disc(*click, 10) for click in clicks], axis=0)
    assert dice(labels_of(image, click=clicks) == 2, expected) > 0.88


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_each_object_is_found_in_the_channel_that_shows_it(order, rng):
    noise = rng.normal(size=(3, *LEFT.shape))
    channels = np.array([5 * LEFT, -5 * RIGHT, 0 * LEFT]) + noise
    channels = (channels * [[[1]], [[1e4]], [[1e-3]]])[list(order)]
    prompts = Prompts([Point((60, 50), 2), Point((50, 150), 3)], background=1)
    labels = labels_of(list(channels), prompts=prompts)
    assert min(dice(labels == 2, LEFT), dice(labels == 3, RIGHT)) > 0.95


def test_an_object_of_another_colour_is_found_in_a_loop(rng):
    rgb = np.where(LEFT[..., np.newaxis], (180, 90, 120), (80, 140, 120))  # as bright
    frames = rgb + rng.normal(0, 12, (2, *rgb.shape))
    loop = Image(np.moveaxis(frames, -1, 1), vqseg.Grid(LEFT.shape), colour=True)
    assert dice(labels_of(loop, click=(60, 50))[1] == 2, LEFT) > 0.93


@pytest.fixture(scope="module")
def head():
    """Two channels of a head with two foci, of which the first channel shows only one."""
    i, j, k = np.indices((56, 64, 48))
    brain = np.hypot(np.hypot(i - 28, (j - 32) / 1.15), (k - 24) / 0.85) < 25
    bent = np.hypot(np.hypot(i - 18 - 0.4 * (j - 30), (j - 30) / 2.2), k - 22) < 6
    ball = np.hypot(np.hypot(i - 41, j - 28), k - 26) < 6
    clean = np.array([brain + 0.6 * bent, brain + 0.4 * bent - 0.5 * ball])
    noise = np.random.default_rng(0).normal(0, 0.05, clean.shape)
    return list(ndimage.gaussian_filter(clean, (0, 0.6, 0.6, 0.6)) + noise), bent, ball


def test_a_solid_box_and_a_click_find_their_foci_in_a_volume(head):
    channels, bent, ball = head
    voxels = np.argwhere(bent)
    box = Box((*(voxels.min(axis=0) - 2), *(voxels.max(axis=0) + 3)), 3)
    result = vqseg.segment(channels, "outline", click=(41, 28, 26), prompts=Prompts(boxes=[box]))
    for value, truth in (3, bent), (2, ball):
        found = result.labels.array == value
        assert dice(found, truth) > 0.88
        assert found.sum() == pytest.approx(truth.sum(), rel=0.15)
    assert "taken for cubes" in result.notes[0]


def test_a_solid_box_bounds_its_object_and_a_flat_one_only_its_slice(head):
    channels, bent, _ = head
    solid = labels_of(channels[0], box=(6, 14, 14, 30, 32, 30), spacing=1) == 2
    assert not solid[:, 33:].any() and dice(solid[:, :32], bent[:, :32]) > 0.85
    flat = labels_of(channels[0], box=(11, 30, 15, 26, 31, 30), spacing=1) == 2
    assert dice(flat, bent) > 0.8


@pytest.mark.parametrize("dropped", [np.s_[1, :, 55:], np.s_[1]])
def test_nan_in_one_frame_leaves_the_others_whole(dropped):
    frames = np.stack([IMAGE] * 3)
    frames[dropped] = np.nan
    result = vqseg.segment(Image.from_array(frames, frame_axis=0), "ultrasound", click=(60, 50))
    labels = result.labels.array
    assert min(dice(labels[frame] == 2, LEFT) for frame in (0, 2)) > 0.93
    assert ((labels == 0) == np.isnan(frames)).all()
    assert not np.moveaxis(result.probabilities.array, 1, -1)[dropped].any()
    assert "only in frame 1 " in result.notes[0]


def test_notes_say_what_was_assumed():
    arc = DRAWING.ring(60, 50, 36) & ~DRAWING.disc(60, 90, 27)
    assert "close the gap" in vqseg.segment(IMAGE, "outline", scribbles=1 * arc).notes[0]
    prompts = Prompts([Point((5, 5), 1)], background=1)
    assert "Only the background" in vqseg.segment(IMAGE, "outline", prompts=prompts).notes[0]
    assert not vqseg.segment(IMAGE, "ultrasound", click=(60, 50)).notes


def test_a_wrong_imaging_field_does_not_cut_an_object(monkeypatch):
    field = np.indices(LEFT.shape)[0] > 52
    monkeypatch.setattr("vqseg.presets.ultrasound.preset.imaging_field", lambda image: field)
    result = vqseg.segment(DRAWING.scan(8.0 * LEFT), "ultrasound", box=LEFT_BOX)
    assert dice(result.labels.array == 2, LEFT) > 0.93
