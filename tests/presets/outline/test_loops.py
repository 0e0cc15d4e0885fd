"""Objects followed through loops."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from recipes.outline.moving import Movement, moving_phantom
from vqseg.analysis.beats import area_curves, find_beats
from vqseg.analysis.metrics import dice
from vqseg.core.frames import LazyStack
from vqseg.core.threads import thread_limit
from vqseg.phantoms.loop import loop_phantom
from vqseg.phantoms.speckle import speckle

from .drawing import Drawing

SHAPE = (120, 160)
ROWS, COLUMNS = np.indices(SHAPE)
DRAW = Drawing(SHAPE, blur=(0.8, 1.2))
disc, ring, scan, painted = DRAW.disc, DRAW.ring, DRAW.scan, DRAW.painted


def followed(frames, strokes, **options):
    scribbles = np.zeros(np.shape(frames), np.uint8)
    for frame, scribble in strokes.items():
        scribbles[frame] = scribble
    image = vqseg.Image.from_array(np.stack(frames), frame_axis=0)
    return vqseg.segment(image, "ultrasound", scribbles=scribbles if strokes else None, **options)


def scores(result, truth, value=2):
    return np.array(list(map(dice, result.labels.array == value, truth)))


def areas(result, value=2):
    return (result.labels.array == value).sum(axis=(1, 2))


def pieces(result, value):
    return {ndimage.label(each, np.ones((3, 3)))[1] for each in result.labels.array == value}


LESION, CAVITY, ORGAN = disc(60, 80, 24), disc(60, 80, 20), disc(60, 80, 32)
STROKES = painted((2, disc(60, 80, 4)), (1, ring(60, 80, 42)))
PATH = [disc(60, 50 + 3 * frame, 20) for frame in range(16)]
TRAVELLING = [scan(-10.0 * lesion, seed) for seed, lesion in enumerate(PATH)]


def beating(frames, seed=0):
    """A cavity (truth 2) in its wall (3), whose speckle lasts for a few frames."""
    still = 50 * np.log1p(scan(6.0 * ORGAN - 20 * CAVITY) / 12)
    labels = np.uint8(painted((2, ORGAN), (1, CAVITY)))
    loop = moving_phantom(still.astype(np.uint8), labels, Movement(20, valve=True), frames, seed)
    return loop.image.array, loop.truth.array


@pytest.mark.parametrize(
    ("key", "prompt"),
    [(0, "box"), (0, "click"), (8, "strokes"), (8, "ring"), (15, "finished"), (8, "finished")],
)
def test_any_prompt_on_any_frame_is_followed_both_ways(key, prompt):
    column = 50 + 3 * key
    dab, around = (2, disc(60, column, 3)), (1, ring(60, column, 32))
    drawn = {"click": painted(dab), "strokes": painted(dab, around), "ring": painted(around)}
    drawn["finished"] = 1 + PATH[key]
    if prompt == "box":
        result = followed(TRAVELLING, {}, box=(41, 31, 80, 70))
    else:
        result = followed(TRAVELLING, {key: drawn[prompt]})
    assert scores(result, PATH).min() > 0.88
    assert (result.background, result.notes) == (1, ())
    assert dice(result.probabilities.stack[5][1] > 0.5, result.labels.stack[5] == 2) > 0.99


@pytest.mark.parametrize(("contrast", "period"), [(6, 50), (-6, 1e9)])
def test_a_faint_lesion_in_fresh_speckle_is_held(contrast, period):
    loop = loop_phantom(1, frames=100, shape=(240, 320), contrast=contrast, period=period)
    result = vqseg.segment(loop.image, scribbles=loop.truth.stack[0])
    assert scores(result, loop.truth.array == 2)[-30:].mean() > 0.9
    assert not result.notes


def test_a_frozen_loop_keeps_the_outline_as_it_was_drawn():
    drawn = (abs(ROWS - 55) < 15) & (abs(COLUMNS - 85) < 30)  # not what the network would draw
    result = followed([scan(-8.0 * LESION)] * 30, {0: 1 + drawn})
    assert (result.labels.array == 1 + drawn).all()


def test_a_still_lesion_does_not_flicker():
    result = followed([scan(-8.0 * LESION, seed) for seed in range(12)], {0: STROKES})
    assert scores(result, result.labels.array[1:] == 2)[2:].min() > 0.96


@pytest.fixture(scope="module")
def heart_and_wall():
    frames, truth = beating(130)
    return followed(frames, {0: truth[0]}), truth


def assert_follows_heart_and_wall(result, truth, frames):
    labels, truth = result.labels.array[:frames], truth[:frames]
    assert np.mean(list(map(dice, labels[-40:] == 2, truth[-40:] == 2))) > 0.95
    assert np.mean(list(map(dice, labels[-40:] == 3, truth[-40:] == 3))) > 0.92
    found, true = ((each == 2).sum(axis=(1, 2)) for each in (labels, truth))
    assert np.corrcoef(found, true)[0, 1] > 0.97
    for one, other in zip(find_beats(found), find_beats(true), strict=True):
        assert abs(one.change - other.change) < 0.05


def test_a_heart_and_its_wall_move_together_through_every_beat(heart_and_wall):
    result, truth = heart_and_wall
    assert_follows_heart_and_wall(result, truth, 50)
    assert scores(result, truth == 2)[-40:].mean() > 0.95
    assert pieces(result, 1) == pieces(result, 2) == pieces(result, 3) == {1}  # so no gaps either
    assert len(find_beats(area_curves(result.labels)[2])) == 7


def test_a_faint_wall_is_held_after_the_slice_has_changed(heart_and_wall):
    assert_follows_heart_and_wall(*heart_and_wall, 130)


def test_between_two_key_frames_both_count():
    result = followed(
        [scan(-8.0 * LESION)] * 21, {0: 1 + disc(60, 80, 20), 20: 1 + disc(60, 80, 28)}
    )
    np.testing.assert_allclose(np.sqrt(areas(result) / np.pi), np.linspace(20, 28, 21), atol=0.6)


@pytest.mark.parametrize(("key", "corrected"), [(0, 8), (15, 7)])
def test_a_correction_improves_the_frames_on_both_sides(key, corrected):
    frames, bulge = [scan(-10.0 * LESION)] * 16, disc(60, 104, 14) & ~LESION
    strokes = {key: 1 + (LESION | bulge), corrected: painted((1, disc(60, 111, 5)))}
    left = (followed(frames, strokes).labels.array[:, bulge] == 2).mean(axis=1)
    assert left[key] == 1
    assert max(left[corrected - 2], left[corrected + 2], left[15 - key]) < 0.75
    assert abs(np.diff(left)).max() < 0.3


def test_strokes_that_the_outline_obeys_change_nothing():
    frames, truth = beating(24)
    alone = followed(frames, {0: 1 + (truth[0] == 2)})
    both = followed(frames, {0: 1 + (truth[0] == 2), 10: STROKES})
    assert (alone.labels.array == both.labels.array).all()


@pytest.mark.parametrize("key", [0, 3])
def test_an_object_marked_later_is_followed_back_past_the_first_key_frame(key):
    left, right = disc(60, 40, 20), disc(60, 115, 18)
    frames = [scan(-10.0 * left + 10 * right, seed) for seed in range(12)]
    first = painted((2, disc(60, 40, 3)), (1, ring(60, 40, 32)))
    result = followed(
        frames, {key: first, 9: painted((3, disc(60, 115, 3)), (1, ring(60, 115, 30)))}
    )
    assert min(*scores(result, [left] * 12), *scores(result, [right] * 12, 3)) > 0.88


def test_a_vanished_object_has_no_outline_until_it_returns():
    is_there = np.array([not 6 <= frame <= 13 for frame in range(20)])
    frames = [scan(-10.0 * LESION * there, seed) for seed, there in enumerate(is_there)]
    result = followed(frames, {0: STROKES})
    assert ((areas(result) > 0) == is_there).all()
    assert scores(result, [LESION] * 20)[is_there].min() > 0.88
    assert "class 2 is lost or out of the image in frames 6 to 13 (8 of 20)" in result.notes[0]
    assert result.checks["doubt"] > followed(frames[:6], {0: STROKES}).checks["doubt"] + 0.1


@pytest.mark.parametrize("is_speckle_new", [False, True])
def test_a_faint_object_that_fades_loses_its_outline(is_speckle_new):
    contrasts = np.interp(range(28), [8, 20], [-4, 0])
    frames = [scan(each * LESION, n * is_speckle_new) for n, each in enumerate(contrasts)]
    result = followed(frames, {0: 1 + LESION})
    assert areas(result)[:12].all() and not areas(result)[22:].any()
    assert "to 27" in result.notes[0]


def test_tissue_without_an_edge_or_in_a_shadow_keeps_its_outline():
    tissue = scan(0.0 * LESION)
    drifting = [np.roll(tissue, n, 1) for n in range(12)]
    shades = [1 - 0.07 * n * np.exp(-(((COLUMNS - 85) / 25) ** 2)) for n in range(12)]
    for frames in (drifting, [scan(-5.0 * LESION) * shade for shade in shades]):
        assert areas(followed(frames, {0: 1 + LESION})).min() > 0.9 * LESION.sum()


def test_a_small_lesion_in_coarse_speckle_is_not_given_up():
    loop = loop_phantom(0, frames=70, shape=(180, 240))
    assert not vqseg.segment(loop.image, scribbles=loop.truth.stack[0]).notes


def test_a_lost_object_is_not_confused_with_another_and_new_strokes_find_it():
    before, after = disc(30, 30, 14), disc(85, 125, 18)
    frames = [scan(-10.0 * (before if n < 3 else after), n) for n in range(9)]
    assert "frames 3 to 8" in followed(frames, {0: 1 + before}).notes[0]
    again = painted((2, disc(85, 125, 3)), (1, ring(85, 125, 30)))
    result = followed(frames, {0: 1 + before, 7: again})
    assert scores(result, [before] * 3 + [after] * 6).min() > 0.88
    assert not result.notes


def test_an_object_stays_in_the_field_and_is_lost_when_it_leaves():
    field, tissue = (COLUMNS < 125) & (COLUMNS > 8), scan(-12.0 * disc(60, 70, 18))
    frames = [np.uint8((np.roll(tissue, 4 * n, 1) + 5).clip(0, 255) * field) for n in range(22)]
    result = followed(frames, {0: 1 + disc(60, 70, 18)})
    assert scores(result, [disc(60, 70 + 4 * n, 18) & field for n in range(12)]).min() > 0.93
    assert (result.labels.array[:, :, 129:] == 1).all()
    assert not areas(result)[16:].any()
    assert "to 21" in result.notes[0]


def test_a_jerk_of_the_probe_loses_nothing():
    tissue = scan(-8.0 * LESION)
    result = followed([tissue] * 4 + [np.roll(tissue, 30, 1)] * 4, {0: 1 + LESION})
    assert scores(result, [LESION] * 4 + [np.roll(LESION, 30, 1)] * 4).min() > 0.96


def test_a_finished_outline_may_fill_most_of_the_frame_in_any_values():
    large = disc(60, 80, 62)
    result = followed([scan(-8.0 * large)] * 3, {1: np.where(large, 1, 7)})
    assert result.background == 7
    assert scores(result, [large] * 3, 1).min() > 0.99


def test_gain_offset_threads_and_oblong_pixels_change_little():
    frames, truth = beating(20)
    first = 1 + (truth[0] == 2)
    expected = followed(frames, {0: first}).labels.array
    with thread_limit(3):
        assert (followed(frames, {0: first}).labels.array == expected).all()
    assert scores(followed(1e-6 * frames + 1e-4, {0: first}), expected == 2).min() > 0.99
    oblong = followed(frames[:, ::2], {0: first[::2]}, spacing=(2, 1))
    assert scores(oblong, truth[:, ::2] == 2).mean() > 0.94


@pytest.mark.parametrize("shape", [(2, 2), (5, 400), (30, 30)])
@pytest.mark.parametrize("is_finished", [False, True])
def test_tiny_objects_and_blank_frames_give_the_strokes_values(rng, shape, is_finished):
    frames, strokes = rng.random((6, *shape)), np.full(shape, 4 * is_finished)
    frames[2], strokes.flat[[0, -1]] = 0, (4, 6)
    result = followed(frames, {0: strokes})
    assert set(np.unique(result.labels.array)) == {4, 6}
    assert np.isfinite(result.probabilities.array).all()


def test_a_frame_painted_as_background_alone_has_no_object():
    result = followed([scan(-8.0 * LESION)] * 12, {0: 1 + LESION, 9: np.ones(SHAPE)})
    assert (areas(result) > 0).tolist() == [True] * 5 + [False] * 7


def test_a_series_of_volumes_from_one_slice(rng):
    z, y, x = np.indices((40, 56, 64))
    balls = [(z - 20) ** 2 + (y - 28) ** 2 + (x - 26 - 3 * n) ** 2 < 13**2 for n in range(3)]
    strokes = np.zeros(z.shape, np.uint8)
    strokes[20] = painted((2, disc(28, 26, 3)), (1, ring(28, 26, 21)))[:56, :64]
    frames = [speckle(np.where(ball, 0.25, 1), rng, (0.7, 0.7)) for ball in balls]
    assert scores(followed(frames, {0: strokes}), balls).min() > 0.85


def test_memory_does_not_grow_with_the_length():
    def peak(count):
        image = vqseg.Image.from_array(np.stack(TRAVELLING[:2]), frame_axis=0)
        loop = replace(image, stack=LazyStack(count, lambda frame: image.stack[frame % 2]))
        tracemalloc.start()
        vqseg.segment(loop, "ultrasound", scribbles=1 + PATH[0])
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(2)
    assert peak(130) - peak(30) < 100 * 2000  # bytes: a mesh for each frame, and no image


def test_following_needs_no_numba():
    program = (
        "import sys, numpy, vqseg; frames = numpy.random.default_rng(0).random((3, 60, 60));"
        "image = vqseg.Image.from_array(frames, frame_axis=0);"
        "vqseg.segment(image, 'ultrasound', box=(9, 9, 40, 40)).labels.array;"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_real_heart_from_its_true_outline(data):
    folder = data / "ultrasound" / "loops" / "heart"
    truth = vqseg.read_labels(folder / "mask.nii.gz")
    first = replace(truth, stack=1 + np.uint8(truth.stack[0] > 0)[np.newaxis])
    result = vqseg.segment(folder / "image.nii.gz", "ultrasound", scribbles=first)
    assert scores(result, truth.array > 0).mean() > 0.95


def test_a_real_loop_beats_alike_in_two_formats_and_returns_to_its_start(data):
    curves, order = [], [*range(30), *range(28, -1, -1)]
    for name in ("public/examples_ybr_color.dcm", "derived/cine-h264.mp4"):
        image = vqseg.read_image(data / "formats" / name)
        result = followed([image.grey(frame) for frame in order], {}, box=(57, 156, 129, 200))
        assert dice(*result.labels.array[[0, -1]] == 2) > 0.95
        curves.append(areas(result)[:30])
    np.testing.assert_allclose(*curves, rtol=0.05)
    assert 19 <= curves[0].argmax() <= 22  # the atrium has just emptied
    assert 0.4 < 1 - curves[0].min() / curves[0].max() < 0.55  # as in a normal heart
