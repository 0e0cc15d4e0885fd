"""Objects that are no compact masses: layers, sheets, walls and ragged margins."""

import numpy as np
import pytest

import vqseg
from vqseg.analysis.metrics import dice

from .drawing import Drawing

pytestmark = pytest.mark.filterwarnings("ignore::vqseg.CheckWarning")

DRAW = Drawing((300, 400))
ROWS, COLUMNS = np.indices(DRAW.shape)


def display(decibels, seed=0):
    return 20 * np.log10(DRAW.scan(decibels, seed) + 1)


def outline(image, **prompt):
    return vqseg.segment(image, "outline", **prompt).labels.array == 2


def box_of(mask):
    pixels = np.argwhere(mask)
    return *np.maximum(pixels.min(axis=0) - 3, 0), *np.minimum(pixels.max(axis=0) + 4, mask.shape)


@pytest.mark.parametrize("slope", [0, 0.12])
@pytest.mark.parametrize("prompt", ["click", "box"])
def test_a_layer_keeps_its_corners_and_a_sheet_its_whole_length(slope, prompt):
    depth = ROWS - 150 - slope * (COLUMNS - 200)
    layer, lower = abs(depth) < 45, abs(depth - 49.5) < 4.5
    image = display(14.0 * (lower | (abs(depth + 49.5) < 4.5)) - 5.0 * layer)
    for truth, click, floor in ((layer, (150, 200), 0.93), (lower, (199, 200), 0.75)):
        given = {"click": click} if prompt == "click" else {"box": box_of(truth)}
        found = outline(image, **given)
        assert dice(found, truth) > floor
        assert found.any(axis=0).mean() > 0.95


def test_a_closed_wall_leaves_out_its_cavity():
    cavity = DRAW.oval(150, 200, 60, 80)
    wall = DRAW.oval(150, 200, 85, 105) & ~cavity
    stroke = DRAW.oval(150, 200, 74, 94) & ~DRAW.oval(150, 200, 71, 91) & (ROWS < 190)
    strokes = DRAW.painted((2, stroke), (1, DRAW.ring(150, 200, 130)))
    found = outline(display(8.0 * wall - 15.0 * cavity), scribbles=strokes)
    assert dice(found, wall) > 0.88 and found[cavity].mean() < 0.1


def test_a_ragged_margin_keeps_most_of_its_concavity():
    offsets = (COLUMNS - 200) + 1j * (ROWS - 150)
    mass = abs(offsets) < 50 + 35 * np.cos(3.5 * np.angle(offsets)) ** 8
    found = outline(display(-14.0 * mass), box=box_of(mass))
    own, true = (1 - vqseg.measure(m, features=["shape"])[0]["solidity"] for m in (found, mass))
    assert 0.8 < own / true < 1.2


def test_calipers_are_no_walls():
    mass = DRAW.oval(150, 200, 50, 70)
    image = display(-9.0 * mass)
    marked = image.copy()
    marked[100:200:4, 200], marked[150, 130:270:4] = 70, 70
    for row, column in ((100, 200), (200, 200), (150, 130), (150, 270)):
        marked[row - 5 : row + 6, column], marked[row, column - 5 : column + 6] = 70, 70
    assert dice(outline(marked, click=(135, 180)), outline(image, click=(135, 180))) > 0.96


@pytest.mark.parametrize(
    ("name", "floor"), [("aponeurosis", 0.8), ("heart-wall", 0.77), ("muscle", 0.88)]
)
def test_dice_on_real_layers_and_walls(data, name, floor):
    scores = []
    for mask in (data / "shapes" / name / "test").glob("*_mask.png"):
        image, strokes = (str(mask).replace("_mask", part) for part in ("", "_scribbles"))
        scores.append(dice(outline(image, scribbles=strokes), vqseg.read_labels(mask).array > 0))
    assert np.mean(scores) >= floor


@pytest.mark.parametrize("prompt", [{"box": (2, 34, 50, 3, 95, 111)}, {"click": (2, 64, 80)}])
def test_slices_across_a_thin_slab_do_not_erase_the_prompted_one(prompt):
    lesion = vqseg.phantoms.lesion_phantom(shape=(128, 160), radius=28, contrast=-8)
    result = vqseg.segment(np.stack([lesion.image.array] * 5), "ultrasound", **prompt)
    assert dice(result.labels.array[2] == 2, lesion.truth.array == 2) > 0.8
