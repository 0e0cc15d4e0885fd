"""Objects in volumes: shapes that are no balls, hints that mislead, channels and readings."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import vqseg
from vqseg import Box, Point, Prompts
from vqseg.analysis.metrics import dice
from vqseg.core.model import read_model
from vqseg.networks.models import layout_of, network_model
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.appearance import compare_intensities
from vqseg.presets.outline.readings import MEMBERSHIP
from vqseg.presets.outline.segmenter import shipped_model
from vqseg.presets.outline.solid_inputs import NO_VOXELS, Section, SolidPrompt
from vqseg.presets.outline.surface import _VIEWS, SHIPPED, SolidNetwork, shipped_network
from vqseg.presets.outline.tracks import Track, choose_track
from vqseg.presets.outline.window import LogitMap, Window

pytestmark = pytest.mark.filterwarnings("ignore::vqseg.CheckWarning")

Z, Y, X = np.indices((64, 64, 64)) - 32
RADII = np.sqrt(Z**2 + Y**2 + X**2)
BALL, CLICK, BOX = RADII < 16, (32, 32, 32), (14, 14, 14, 51, 51, 51)
WIDE_BOX = (10, 10, 10, 55, 55, 55)


def segment(volume, **prompt):
    channels = volume.reshape(-1, *volume.shape[-3:])
    image = vqseg.Image.from_array(channels, channel_axis=0, spacing=1)
    return vqseg.segment(image, "outline", **prompt)


def outline(volume, **prompt):
    return segment(volume, **prompt).labels.array == 2


def noisy(levels, rng):
    return 100 + levels + rng.normal(0, 6, np.shape(levels))


def test_a_winding_tube_is_followed_from_one_click(rng):
    tube = np.hypot(Y - 6 * np.sin(Z / 12), X) < 8
    assert dice(outline(speckle(np.where(tube, 0.35, 1), rng, 1), click=CLICK), tube) > 0.85


def test_a_box_gives_the_oblique_rod_in_it_and_no_ball(rng):
    rod = (np.hypot((Z - Y) / 2**0.5, X) < 6) & (RADII < 26)
    voxels = np.argwhere(rod)
    found = outline(noisy(30 * rod, rng), box=(*voxels.min(axis=0) - 2, *voxels.max(axis=0) + 3))
    assert dice(found, rod) > 0.88


@pytest.mark.parametrize("prompt", [{"click": CLICK}, {"box": BOX}])
@pytest.mark.parametrize(("channels", "shown"), [(1, 0), (2, 0), (2, 1), (4, 3)])
def test_the_volume_is_right_whichever_channel_shows_the_object(channels, shown, prompt, rng):
    found = outline(noisy(np.multiply.outer(30 * np.eye(channels)[shown], BALL), rng), **prompt)
    assert dice(found, BALL) > 0.93
    assert found.sum() == pytest.approx(BALL.sum(), rel=0.1)


@pytest.mark.parametrize("prompt", [{"click": CLICK}, {"box": (32, 12, 12, 33, 53, 53)}])
@pytest.mark.parametrize("contrast", [30, -30, 600])
def test_a_plain_object_is_whole_though_it_looks_like_a_stripped_head(contrast, prompt, rng):
    cube = np.max(np.abs([Z, Y, X]), axis=0) < 18
    for truth in (RADII < 19, cube):
        assert dice(outline(noisy(contrast * truth, rng), **prompt), truth) > 0.95


def test_a_faint_lesion_is_seen_beside_air_and_bone(rng):
    lesion = RADII < 11
    levels = np.select([Y < -17, np.hypot(Y - 17, X - 8) < 4], [-1100, 800], -40 * lesion)
    assert dice(outline(noisy(levels, rng), click=CLICK), lesion) > 0.9


def test_gain_and_offset_do_not_matter(rng):
    volume = noisy(20 * BALL, rng)
    assert dice(outline(volume, box=BOX), outline(1e-3 * volume - 5, box=BOX)) > 0.995


def test_a_hint_that_shows_only_a_part_is_overruled(rng):
    hint = Section((0, 32), (np.hypot(Y - 4, X) < 8)[32])
    network = shipped_network(noisy(30 * BALL, rng)[np.newaxis], np.ones(3))
    found = network.outline([SolidPrompt(np.array([CLICK]), NO_VOXELS, section=hint)])
    assert dice(found.on(Window.whole(BALL.shape), BALL.shape) > 0, BALL) > 0.9


@pytest.mark.parametrize(
    ("core", "rim", "prompts"),
    [
        (8, 40, Prompts([Point(CLICK)])),
        (15, 40, Prompts(boxes=[Box(WIDE_BOX)])),
        (15, 20, Prompts([Point(CLICK)], boxes=[Box(WIDE_BOX)])),
    ],
)
def test_each_reading_gives_its_own_solid_again(core, rim, prompts, rng):
    volume = noisy(np.select([core > RADII, RADII < 20], [80, rim]), rng)
    result = segment(volume, prompts=prompts)
    solids = [own.array == 2 for own in (result.labels, *result.alternatives)]
    assert len(solids) > 1 and all(dice(solids[0], own) < 0.88 for own in solids[1:])
    for reading, solid in zip(result.readings, solids, strict=True):
        assert dice(outline(volume, prompts=replace(prompts, reading=reading)), solid) == 1


@pytest.mark.parametrize("click", [None, CLICK])
def test_a_solid_box_offers_no_copies_of_itself_as_alternatives(click, rng):
    result = segment(noisy(10 * (RADII < 11) + 10 * BALL, rng), box=BOX, click=click)
    assert all(dice(own.array == 2, result.labels.array == 2) < 0.88 for own in result.alternatives)
    assert not segment(noisy(40 * BALL, rng), box=BOX, click=click).alternatives


@pytest.mark.parametrize("click", [None, CLICK])
def test_readings_that_differ_on_a_slice_but_grow_alike_count_as_one(click, rng):
    result = segment(noisy(60 * BALL + 20 * (RADII < 20), rng), box=WIDE_BOX, click=click)
    solids = [own.array == 2 for own in (result.labels, *result.alternatives)]
    assert len(solids) == max(len(result.readings), 1)
    assert all(dice(*pair) < 0.88 for pair in combinations(solids, 2))


def test_a_click_in_a_box_chooses_between_its_objects(rng):
    upper, lower = (RADII < 16) & (Y < -1), (RADII < 16) & (Y > 1)
    volume = noisy(30 * upper - 30 * lower, rng)
    for click, own in (((32, 24, 32), upper), ((32, 40, 32), lower)):
        assert np.mean(outline(volume, box=BOX, click=click)[own]) > 0.85


@pytest.mark.parametrize("prompt", [{"click": CLICK}, {"box": BOX}])
def test_doubt_is_low_for_a_clear_solid_and_high_for_an_invisible_one(prompt, rng):
    clear, invisible = (segment(noisy(level * BALL, rng), **prompt) for level in (40, 0))
    assert clear.checks["doubt"] < 0.06 < 0.2 < invisible.checks["doubt"]


@pytest.mark.parametrize(("doubts", "radius"), [((0.2, 0.5, 0.5), 6), ((0.5, 0.2, 0.2), 28)])
def test_the_solid_that_fits_the_surer_sections_is_chosen_though_outvoted(doubts, radius):
    tracks = []
    for axis, (size, doubt) in enumerate(zip((6, 28, 28), doubts, strict=True)):
        found = LogitMap(Window.whole(BALL.shape), np.where(size > RADII, 20.0, -20.0))
        section = Section((axis, 32), RADII[32] < size, doubt)
        tracks.append(Track(found, SolidPrompt(NO_VOXELS, NO_VOXELS, section=section), [found]))
    assert choose_track(tracks).found.area == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.05)


def test_each_view_turns_back_and_differs_from_the_others(rng):
    values = rng.random((3, 3, 3))
    assert all(np.array_equal(view.turn_back(view.turn(values)), values) for view in _VIEWS)
    assert len({view.turn(values).tobytes() for view in _VIEWS}) == len(_VIEWS)


def test_a_model_of_one_reading_does_without_the_3_d_network(rng, monkeypatch):
    monkeypatch.delattr(SolidNetwork, "outline")
    strokes = np.zeros(BALL.shape, np.uint8)
    strokes[32] = 2 * (RADII[32] < 5) + (abs(RADII[32] - 25) < 1)
    shipped = shipped_model()
    layout = replace(layout_of(shipped), classes=3)
    arrays = {name: shipped.arrays[name] for name in layout.shapes()}
    inside = arrays["outputs"] @ MEMBERSHIP[0]
    arrays["outputs"] = np.column_stack([1 - inside, inside, 0 * inside]).clip(0, 1)
    model = network_model("outline", "prompted", (1, 2, 2), layout, arrays, {})
    volume = speckle(np.where(BALL, 0.35, 1), rng, 1)
    result = vqseg.segment(volume, model=model, scribbles=strokes, spacing=1)
    assert dice(result.labels.array == 2, BALL) > 0.88


def test_intensities_are_compared_jointly():
    # Each channel alone is high in half of the object, and in half of its surroundings.
    first = np.where(X < 0, -1, 1).astype(np.float32)
    second, guess = np.where(BALL, first, -first), np.where(BALL, 1, -1).astype(np.float32)
    is_clear = (abs(X) > 3) & (abs(RADII - 16) > 3)
    assert abs(compare_intensities([first], guess)[is_clear]).max() < 0.1
    assert (guess * compare_intensities([first, second], guess))[is_clear].min() > 1


@pytest.mark.parametrize("axis", range(3))
def test_a_solids_cut_is_its_slice(axis, rng):
    logits = rng.normal(size=(6, 7, 8)).astype(np.float32)
    solid = LogitMap(Window(np.full(3, 10), 10 + np.array(logits.shape)), logits)
    assert solid.cut(axis, 13).logits == pytest.approx(logits.take(3, axis))


def test_the_3_d_network_is_small_and_credited():
    assert SHIPPED.stat().st_size < 1_200_000
    credits = " ".join(read_model(SHIPPED)[0].settings["trained_on"])
    assert all(source in credits for source in ("IXI", "SynthSeg", "BrEaST", "SOOP"))
