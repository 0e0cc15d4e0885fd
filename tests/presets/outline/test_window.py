import numpy as np
import pytest
from scipy import ndimage

from vqseg.analysis.metrics import dice
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs, logits_from_mask
from vqseg.presets.outline.rings import rings_in
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, pixels_of

SHAPE = (200, 260)
ROWS, COLUMNS = np.indices(SHAPE)


@pytest.mark.parametrize("ndim", [2, 3])
def test_values_move_between_windows_as_scipy_interpolates(rng, ndim):
    values = ndimage.gaussian_filter(rng.normal(size=[12] * ndim), 1.5).astype(np.float32)
    source = Window(np.full(ndim, 10.0), np.arange(ndim) * 7 + 46.0)
    window = Window(rng.uniform(5, 20, ndim), rng.uniform(35, 55, ndim))
    middles = window.low + (np.indices([9] * ndim).T + 0.5) * window.size / 9
    places = ((middles - source.low) / source.size * 12 - 0.5).T
    expected = ndimage.map_coordinates(values, places, order=1, mode="nearest")
    np.testing.assert_allclose(window.take(values, source, (9,) * ndim), expected, atol=5e-3)


@pytest.mark.parametrize("cells", [10, 48, 400])
def test_a_view_keeps_its_place_at_any_scale(cells):
    window = Window(np.array([20.3, 31.7]), np.array([171.2, 222.5]))
    rows, columns = (window.low + (np.indices((cells,) * 2).T + 0.5) * window.size / cells - 0.5).T
    view = window.view(2 * ROWS + COLUMNS, cells)
    np.testing.assert_allclose(view[1:-1, 1:-1], (2 * rows + columns)[1:-1, 1:-1], atol=1)


def test_a_region_survives_as_an_estimate_and_nothing_lies_beyond_its_window():
    region = np.hypot((ROWS - 90) / 30, (COLUMNS - 150) / 70) < 1
    logits = logits_from_mask(region, np.ones(2)).on(Window.whole(SHAPE), SHAPE)
    assert dice(logits > 0, region) > 0.99
    full = LogitMap(Window(np.array([50, 50]), np.array([90, 90])), np.ones((8, 8), np.float32))
    assert full.at(np.array([[60, 60], [10, 60], [60, 250]])).tolist() == [
        1,
        -MAX_LOGIT,
        -MAX_LOGIT,
    ]


def test_inputs_do_not_depend_on_gain_or_offset(rng):
    grey, window = rng.rayleigh(size=SHAPE), Window(np.array([-20, 30]), np.array([150, 200]))
    one, other = (encoder_inputs(g, window, ObjectPrompt(), None) for g in (grey, 3e4 * grey - 1e5))
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=1e-3)


def circle(row, column, radius, gap=0):
    turns = np.arctan2(ROWS - row, COLUMNS - column) / (2 * np.pi) % 1
    return (abs(np.hypot(ROWS - row, COLUMNS - column) - radius) < 1.2) & (turns >= gap)


TURNS = np.linspace(0, 1, 4000)
SPIRAL = np.zeros(SHAPE, bool)
SPIRAL[tuple((100 + 60 * TURNS * [np.sin(19 * TURNS), np.cos(19 * TURNS)]).astype(int))] = True


@pytest.mark.parametrize(
    ("strokes", "count"),
    [
        (circle(100, 100, 60), 1),
        (circle(100, 100, 60, gap=0.02), 1),
        (circle(100, 100, 60, gap=0.1), 1),
        (circle(100, 100, 60) & (abs(ROWS - 100) > 9), 1),  # in two pieces
        (circle(25, 30, 60), 1),  # in a corner
        (abs(ROWS + COLUMNS - 90) < 2, 0),  # straight across a corner
        (abs(abs(ROWS - 100) - 30) < 2, 0),  # two layers, from edge to edge
        (circle(20, 100, 60), 1),  # the picture's edge closes it
        (circle(60, 60, 40) | circle(150, 200, 9), 2),
        (circle(100, 100, 60) | circle(100, 100, 25), 1),
        (circle(100, 100, 60, gap=0.25), 0),
        (np.hypot(ROWS - 100, COLUMNS - 100) < 40, 0),
        (abs(ROWS - 100 - 8 * np.sin(COLUMNS / 80)) < 2, 0),
        (SPIRAL, 0),
    ],
)
def test_rings_are_told_from_other_strokes(strokes, count):
    assert len(rings_in(pixels_of(strokes), SHAPE)) == count


def test_a_ring_holds_what_was_drawn_around():
    (ring,) = rings_in(pixels_of(circle(100, 120, 60)), SHAPE)
    held = ObjectPrompt(ring=ring).encloses(pixels_of(ROWS >= 0)).reshape(SHAPE)
    assert dice(held, np.hypot(ROWS - 100, COLUMNS - 120) < 59) > 0.97
