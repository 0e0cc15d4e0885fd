"""Ambiguous prompts: their readings, the choice of one, and the predicted error."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Point, Prompts, Reading
from vqseg.analysis.metrics import dice
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.readings import measure_slenderness, reading_logits, select_objects
from vqseg.presets.outline.segmenter import segmenter_factory, shipped_model
from vqseg.presets.outline.trained import quick
from vqseg.presets.outline.window import LogitMap, Window

from .drawing import Drawing

pytestmark = pytest.mark.filterwarnings("ignore::vqseg.CheckWarning")

DRAW = Drawing((240, 320))
CLICK = (120, 150)


def nested(seed=0, scale=1.0):
    """A core within a mass: a click in the core may mean either."""
    core, mass = (
        DRAW.oval(*CLICK, 24 * scale, 28 * scale),
        DRAW.oval(122, 156, 58 * scale, 72 * scale),
    )
    return DRAW.scan(-8.0 * core - 8.0 * mass, seed), core, mass


def objects_of(result):
    return [labels.array == 2 for labels in (result.labels, *result.alternatives)]


def best_index(result, truth):
    return int(np.argmax([dice(found, truth) for found in objects_of(result)]))


@pytest.mark.parametrize("seed", range(3))
def test_a_click_in_nested_objects_offers_both(seed):
    image, *truths = nested(seed)
    result = vqseg.segment(image, "outline", click=CLICK)
    found = objects_of(result)
    assert 2 <= len(found) == len(result.readings) <= 3
    for truth in truths:
        assert max(dice(own, truth) for own in found) > 0.85
    for index, own in enumerate(found):
        assert own[CLICK] and all(dice(own, other) < 0.9 for other in found[:index])
        assert result.readings[index].share == pytest.approx(own.mean(), rel=0.1)
    assert all(own.grid == result.labels.grid for own in result.alternatives)


def test_a_box_around_a_clear_object_has_one_reading_and_less_doubt_than_an_ambiguous_click():
    image = nested()[0]
    boxed = vqseg.segment(image, "outline", box=(62, 82, 182, 230))
    assert boxed.alternatives == boxed.readings == ()
    assert 2 * boxed.checks["doubt"] < vqseg.segment(image, "outline", click=CLICK).checks["doubt"]


@pytest.mark.parametrize("which", [1, 2])
def test_a_reading_of_one_scan_chooses_its_like_in_another(which):
    first, second = nested(), nested(1, 1.15)
    result = vqseg.segment(first[0], "outline", click=CLICK)
    prompts = Prompts([Point(CLICK)], reading=result.readings[best_index(result, first[which])])
    chosen = vqseg.segment(second[0], "outline", prompts=prompts)
    assert dice(chosen.labels.array == 2, second[which]) > 0.85
    assert best_index(chosen, second[3 - which]) > 0


def test_a_reading_changes_no_other_class():
    image, _, mass = nested()
    image = np.hstack([image, image])
    points = [Point(CLICK, 2), Point((120, 470), 3)]
    like = Reading(3, mass.mean() / 2, 1.2)
    plain, chosen = (
        vqseg.segment(image, "outline", prompts=Prompts(points, background=1, reading=own))
        for own in (None, like)
    )
    assert np.array_equal(plain.labels.array == 2, chosen.labels.array == 2)
    assert dice(chosen.labels.array[:, 320:] == 3, mass) > 0.85


def test_alternatives_of_a_nifti_file_are_those_of_its_array_and_survive_pickling(tmp_path):
    image = nested()[0].astype(np.float32)
    vqseg.write(vqseg.Image.from_array(image), tmp_path / "scan.nii.gz")
    stored = pickle.loads(
        pickle.dumps(vqseg.segment(tmp_path / "scan.nii.gz", "outline", click=CLICK))
    )
    expected = objects_of(vqseg.segment(image, "outline", click=CLICK))
    assert len(expected) > 1
    for found, own in zip(objects_of(stored), expected, strict=True):
        assert np.array_equal(found, own)


@pytest.mark.parametrize("kind", ["loop", "volume", "channels"])
def test_loops_volumes_and_channels_have_alternatives(kind, rng):
    radii = np.sqrt(np.square(np.indices((64, 64, 64)) - 32).sum(axis=0))
    truths = np.array([radii < 8, radii < 20])
    volume, click = 100 + 40 * truths.sum(axis=0) + rng.normal(0, 6, radii.shape), (32, 32, 32)
    image = vqseg.Image.from_array(volume)
    if kind != "volume":
        truths, click = truths[:, 32], click[1:]
        axis = {"frame_axis" if kind == "loop" else "channel_axis": 0}
        image = vqseg.Image.from_array(volume[31:34], **axis)
    found = objects_of(vqseg.segment(image, "outline", click=click))
    for truth in truths:
        assert max(dice(own, np.broadcast_to(truth, own.shape)) for own in found) > 0.8


def test_the_command_says_how_many_readings_there_are_and_writes_the_chosen_one(cli, tmp_path):
    image = tmp_path / "scan.tif"
    vqseg.write(vqseg.Image.from_array(nested()[0].astype(np.float32)), image)
    expected = objects_of(vqseg.segment(image, "outline", click=CLICK))
    words = "segment", image, "--preset", "outline", "--click", "120,150", "--reading"
    assert f"reading 2 of {len(expected)}" in cli(*words, 2, "-o", tmp_path / "two.png").out
    assert np.array_equal(vqseg.read_labels(tmp_path / "two.png").array == 2, expected[1])
    refused = cli(*words, 4, "-o", tmp_path / "four.png")
    assert (
        refused.status == 2 and "reading 4" in refused.err and not (tmp_path / "four.png").exists()
    )


@pytest.mark.parametrize("reading", [1, (2, 0.1, 1), Reading(2, 0, 1), Reading(2, 0.1, np.nan)])
def test_what_is_no_reading_is_refused(reading):
    with pytest.raises(vqseg.InputError, match="reading"):
        Prompts(reading=reading)


def test_doubt_is_high_where_a_click_shows_no_object():
    assert (
        vqseg.segment(DRAW.scan(np.zeros(DRAW.shape)), "outline", click=CLICK).checks["doubt"] > 0.3
    )


def test_a_stored_model_with_one_reading_still_outlines(tmp_path):
    """Models of format 2 may have three outputs, and no error model."""
    model = shipped_model()
    arrays = {name: own for name, own in model.arrays.items() if not name.startswith("error")}
    outputs = arrays["outputs"]
    merged = [
        outputs[:, [0, 6, 7, 8]].sum(axis=1),
        outputs[:, [1, 3, 4, 5]].sum(axis=1),
        outputs[:, 2],
    ]
    settings = {**model.settings, "network": {**model.settings["network"], "classes": 3}}
    arrays["outputs"] = np.column_stack(merged)
    replace(model, arrays=arrays, settings=settings).save(tmp_path / "one.vqseg")
    image, box = nested()[0], (62, 82, 182, 230)
    old, new = (vqseg.segment(image, model=own, box=box) for own in (tmp_path / "one.vqseg", model))
    assert dice(old.labels.array == 2, new.labels.array == 2) > 0.99
    assert vqseg.segment(image, model=tmp_path / "one.vqseg", click=CLICK).alternatives == ()


@pytest.mark.parametrize("name", ["error_hidden", "error_output"])
def test_a_damaged_error_model_is_refused(tmp_path, name):
    model = shipped_model()
    replace(model, arrays={**model.arrays, name: model.arrays[name][1:]}).save(
        tmp_path / "odd.vqseg"
    )
    with pytest.raises(vqseg.InputError, match="damaged"):
        vqseg.load_model(tmp_path / "odd.vqseg")


def test_each_readings_logits_are_the_odds_of_the_classes_that_hold_it():
    posteriors = np.array([0.4, 0.1, 0.05, 0.02, 0.03, 0.1, 0.05, 0.2, 0.05]).reshape(9, 1, 1)
    chances = 1 / (1 + np.exp(-reading_logits(posteriors).ravel()))
    assert chances == pytest.approx([0.3, 0.42, 0.28], abs=1e-5)


@pytest.mark.parametrize(("depth", "is_kept"), [(-1.0, False), (-6.0, True)])
def test_only_a_clear_hole_is_kept(depth, is_kept):
    logits = np.pad(np.pad(np.full((8, 8), depth), 10, constant_values=5), 10, constant_values=-5)
    found = select_objects(logits, Window.whole((48, 48)), ObjectPrompt())
    assert (found.logits[24, 24] < 0) == is_kept


def test_slenderness_is_1_for_a_disc_and_counts_in_millimetres():
    disc = LogitMap(Window.whole((48, 48)), 20 - np.hypot(*np.indices((48, 48), np.float32) - 23.5))
    assert measure_slenderness(disc, np.ones(2)) == pytest.approx(1, abs=0.06)
    assert measure_slenderness(disc, np.array([1, 3])) == pytest.approx(3, rel=0.1)


def test_a_window_fitted_to_anything_shows_part_of_the_image(rng):
    for low in rng.uniform(-150, 400, (300, 2)):
        window = Window(low, low + rng.uniform(1, 60, 2)).with_margin((200, 300), np.ones(2))
        assert (np.minimum(window.high, (200, 300)) - np.maximum(window.low, 0) >= 10).all()


def test_a_trained_class_is_not_redrawn_over_another(monkeypatch):
    window, (image, core, mass) = Window.whole(DRAW.shape), nested()
    shares = np.array([window.view(own, 64) for own in (core, mass & ~core)])
    drawn = LogitMap(window, 16 * window.view(mass, 96) - 8)
    monkeypatch.setattr(quick, "outline_objects", lambda *_: [drawn])
    prompted = segmenter_factory(shipped_model())(image, np.ones(2))
    segmenter = quick.QuickSegmenter(None, None, prompted)
    logits = segmenter._draw_borders(quick._Estimate(window, shares), None, True)[1]
    assert dice(logits[0] > 0, shares[0] > 0.5) > 0.9
