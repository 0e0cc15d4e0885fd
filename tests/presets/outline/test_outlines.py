"""Objects from strokes: stills, volumes and training."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from recipes.outline.strokes import Sketcher
from vqseg.analysis.metrics import dice
from vqseg.core.threads import thread_limit
from vqseg.phantoms.speckle import lesion_phantom, speckle
from vqseg.presets.outline import INPUTS
from vqseg.presets.outline.segmenter import SHIPPED, shipped_model

from .drawing import Drawing

SHAPE = (240, 320)
DRAW = Drawing(SHAPE)
oval, ring, scan, painted = DRAW.oval, DRAW.ring, DRAW.scan, DRAW.painted


def labels_of(image, scribbles, **options):
    return vqseg.segment(image, "ultrasound", scribbles=scribbles, **options).labels.array


LESION, LINE, AROUND = oval(120, 150, 40, 55), oval(120, 150, 2, 25), ring(120, 150, 85)
IMAGE, STROKES = scan(-8.0 * LESION), painted((2, LINE), (1, AROUND))


@pytest.mark.parametrize("decibels", [-8.0, 8.0])
@pytest.mark.parametrize(("inside", "outside"), [(2, 1), (1, 2), (300, 7)])
def test_the_object_is_the_class_that_is_surrounded(decibels, inside, outside):
    labels = labels_of(scan(decibels * LESION), painted((inside, LINE), (outside, AROUND)))
    assert set(np.unique(labels)) == {inside, outside}
    assert dice(labels == inside, LESION) > 0.95


@pytest.mark.parametrize(("value", "background"), [(1, 2), (2, 1), (5, 1)])
def test_one_dab_is_enough(value, background):
    labels = labels_of(IMAGE, painted((value, oval(115, 160, 2))))
    assert labels[0, 0] == background
    assert dice(labels == value, LESION) > 0.93


@pytest.mark.parametrize(("inside", "outside"), [(2, 1), (1, 2)])
@pytest.mark.parametrize("side", [oval(120, 235, 30, 2), oval(50, 150, 3)])
def test_strokes_on_one_side(inside, outside, side):
    labels = labels_of(IMAGE, painted((inside, LINE), (outside, side)))
    assert dice(labels == inside, LESION) > 0.93


@pytest.mark.parametrize(("inside", "outside"), [(2, 1), (1, 2)])
def test_a_click_and_a_correction_within_its_object(inside, outside):
    labels = labels_of(
        IMAGE, painted((inside, oval(120, 140, 2)), (outside, oval(120, 195, 12, 2)))
    )
    assert labels[0, 0] == outside
    assert dice(labels[:, :170] == inside, LESION[:, :170]) > 0.9


def test_a_lesion_of_two_decibels_is_outlined(rng):
    phantoms, scores = map(lesion_phantom, range(5)), []
    for phantom in phantoms:
        lesion = phantom.truth.array == 2
        strokes = Sketcher(lesion).draw(rng, "line", "arcs")
        scores.append(dice(labels_of(phantom.image, strokes) == 2, lesion))
    assert np.mean(scores) > 0.9


def test_an_object_far_longer_than_its_strokes_is_not_cut_off():
    vessel = oval(120, 160, 24, 140)
    strokes = painted((2, oval(120, 160, 2, 8)), (1, oval(82, 160, 2, 8) | oval(158, 160, 2, 8)))
    assert dice(labels_of(scan(-10.0 * vessel), strokes) == 2, vessel) > 0.9


def test_an_object_at_the_edge_reaches_it():
    lesion = oval(20, 150, 55)
    strokes = painted((2, oval(25, 150, 2, 25)), (1, ring(20, 150, 90)))
    labels = labels_of(scan(-10.0 * lesion), strokes)
    assert dice(labels == 2, lesion) > 0.94
    assert labels[0, 150] == 2


def test_several_objects_and_classes_but_not_an_unmarked_one():
    large, small, bright = oval(70, 80, 40), oval(190, 60, 13), oval(150, 220, 35)
    image = scan(-10.0 * (large | small | oval(50, 200, 18)) + 8 * bright)
    dabs = oval(70, 80, 2, 15) | oval(190, 60, 2)
    frame = ~np.pad(np.ones((230, 310), bool), 5)
    labels = labels_of(image, painted((1, dabs), (2, oval(150, 220, 2, 15)), (3, frame)))
    assert dice(labels == 1, large | small) > 0.93
    assert (labels[small] == 1).mean() > 0.75
    assert dice(labels == 2, bright) > 0.93
    assert labels[50, 200] == 3


def test_dabs_in_two_objects_leave_an_unmarked_background():
    left, right = oval(120, 80, 40), oval(120, 230, 35)
    strokes = painted((1, oval(120, 80, 3)), (2, oval(120, 230, 3)))
    labels = labels_of(scan(-12.0 * left + 10 * right), strokes)
    assert labels[0, 0] == 3
    assert min(dice(labels == 1, left), dice(labels == 2, right)) > 0.93


def test_a_class_within_another():
    cavity, organ = oval(120, 160, 35), oval(120, 160, 70)
    strokes = painted((3, oval(120, 160, 2, 15)), (2, ring(120, 160, 52)), (1, ring(120, 160, 100)))
    result = vqseg.segment(scan(8.0 * organ - 18 * cavity), "ultrasound", scribbles=strokes)
    labels, chances = result.labels.array, result.probabilities.array
    assert dice(labels == 3, cavity) > 0.92
    assert dice(labels == 2, organ & ~cavity) > 0.92
    np.testing.assert_allclose(chances.sum(axis=0), 1, atol=1e-5)
    assert (1 + chances.argmax(axis=0) == labels).mean() > 0.999


@pytest.mark.parametrize("value", [1, 2])
def test_a_correction_acts_nearby_and_not_far_away(value):
    before = labels_of(IMAGE, STROKES)
    stroke = oval(120, 192, 14, 2) if value == 1 else oval(120, 205, 2, 16)
    after = labels_of(IMAGE, np.where(stroke, value, STROKES))
    distance = ndimage.distance_transform_edt(~stroke)
    assert (after[distance < 3] == value).mean() > 0.85
    shift = sum(ndimage.distance_transform_edt(before == side) for side in (1, 2))
    assert shift[(before != after) & (distance > 40)].max(initial=0) < 4  # pixels, of a 47 radius


def test_a_stroke_along_the_border_moves_the_rest_by_a_pixel_or_two_at_most():
    stroke, before = oval(120, 204, 8, 2), labels_of(IMAGE, STROKES)
    changed = before != labels_of(IMAGE, np.where(stroke, 2, STROKES))
    shift = sum(ndimage.distance_transform_edt(before == side) for side in (1, 2))
    assert shift[changed & (ndimage.distance_transform_edt(~stroke) > 15)].max(initial=0) <= 2


def test_gain_offset_memory_order_and_threads_change_nothing():
    expected = labels_of(IMAGE, STROKES)
    assert dice(labels_of(1e-6 * IMAGE + 1e-4, STROKES) == 2, expected == 2) > 0.998
    with thread_limit(3):
        assert (labels_of(np.asfortranarray(IMAGE), STROKES) == expected).all()


def test_oblong_pixels_use_their_spacing():
    labels = labels_of(
        IMAGE[::4], painted((2, oval(120, 150, 5, 25)), (1, AROUND))[::4], spacing=(4, 1)
    )
    assert dice(labels == 2, LESION[::4]) > 0.93


def test_a_dark_object_does_not_spread_into_the_screens_border():
    lesion, field = oval(120, 75, 45), np.pad(np.ones((200, 220), bool), ((20, 20), (50, 50)))
    screen = np.rint(scan(-16.0 * lesion) * field).clip(0, 255).astype(np.uint8)
    labels = labels_of(screen, painted((2, oval(120, 85, 15, 2)), (1, ring(120, 75, 75) & field)))
    assert (labels[:, :46] == 1).all()
    assert dice(labels == 2, lesion & field) > 0.9


@pytest.mark.parametrize("shape", [(1, 9), (2, 2), (5, 400), (3, 4, 5), (30, 30)])
def test_tiny_and_flat_images_give_the_strokes_values(shape):
    strokes = np.zeros(shape, np.uint8)
    strokes.flat[[0, -1]] = 4, 6
    flat = np.zeros(shape)
    flat.flat[-1] = 1  # a wholly constant image is refused
    result = vqseg.segment(flat, "ultrasound", scribbles=strokes)
    assert set(np.unique(result.labels.array)) == {4, 6}
    assert np.isfinite(result.probabilities.array).all()


@pytest.mark.parametrize(("axis", "thickness"), [(0, 1), (0, 4), (2, 3)])
def test_a_volume_from_one_slice(rng, axis, thickness):
    z, y, x = np.indices((84, 90, 100))[:, ::thickness]
    lesion = ((z - 42) / 28) ** 2 + ((y - 45) / 20) ** 2 + ((x - 50) / 24) ** 2 < 1
    image = speckle(np.where(lesion, 0.4, 1), rng, (1 / thickness, 1))
    strokes = np.zeros(lesion.shape, np.uint8)
    strokes[48 // thickness] = Sketcher(lesion[48 // thickness]).draw(rng, "line", "arcs")
    image, strokes, lesion = (np.moveaxis(part, 0, axis) for part in (image, strokes, lesion))
    labels = labels_of(image, strokes, spacing=np.insert([1, 1], axis, thickness))
    assert dice(labels == 2, lesion) > 0.91


@pytest.mark.parametrize("prompt", ["click", "ring"])
def test_a_volume_from_a_click_or_a_ring_is_corrected_on_another_slice(rng, prompt):
    z, y, x = np.indices((60, 80, 80))
    lesion, around = (np.sqrt((z - 30) ** 2 + (y - 40) ** 2 + (x - 38) ** 2) < r for r in (20, 28))
    image, strokes = speckle(np.where(lesion, 0.35, 1), rng, 1), np.zeros(lesion.shape, np.uint8)
    if prompt == "click":
        strokes[32, 40, 40] = 2
    else:
        strokes[32] = around[32] & ~ndimage.binary_erosion(around[32], iterations=2)
    assert dice(labels_of(image, strokes) == 2, lesion) > 0.9
    strokes[24, 34:47, 50:52] = 1
    labels = labels_of(image, strokes)
    assert (labels[[23, 25], 36:45, 50:52] == 1).mean() > 0.8
    assert dice(labels[:, :, :40] == 2, lesion[:, :, :40]) > 0.9


def test_a_volumes_lobes_are_found_beyond_its_prompted_slice(rng):
    lesion = lesion_phantom(shape=(80,) * 3, outline="lobed", radius=24).truth.array == 2
    strokes = np.zeros(lesion.shape, np.uint8)
    strokes[40] = Sketcher(lesion[40]).draw(rng, "line", "arcs")
    assert dice(labels_of(speckle(np.where(lesion, 0.4, 1), rng, 1), strokes) == 2, lesion) > 0.89


BOX = (80, 95, 161, 206)


def test_a_tight_box_does_not_shrink_its_object():
    result = vqseg.segment(IMAGE, "ultrasound", box=BOX)
    assert (result.classes, result.background) == ((1, 2), 1)
    assert dice(result.labels.array == 2, LESION) > 0.95


def test_a_box_is_corrected_by_strokes_and_takes_their_value():
    cut = oval(120, 192, 14, 2)
    labels = labels_of(IMAGE, painted((1, cut)), box=BOX)
    assert (labels[oval(120, 197, 5, 3)] == 1).all()
    assert dice(labels[:, :170] == 2, LESION[:, :170]) > 0.93
    labels = labels_of(IMAGE, painted((5, LINE)), box=BOX)
    assert set(np.unique(labels)) == {1, 5}


@pytest.mark.parametrize(("value", "unused"), [(1, 2), (2, 1), (9, 1)])
@pytest.mark.parametrize("gap", [np.s_[:0], np.s_[116:124, 200:]])
def test_a_ring_alone_is_background_around_an_object(value, unused, gap):
    strokes = painted((value, ring(120, 150, 72)))
    strokes[gap] = 0
    result = vqseg.segment(IMAGE, "ultrasound", scribbles=strokes)
    assert result.background == result.labels.array[0, 0] == value
    assert dice(result.labels.array == unused, LESION) > 0.93


def test_each_ring_marks_an_object_but_not_a_loop_beside_free_strokes():
    left, right = oval(120, 80, 35), oval(120, 230, 30)
    image = scan(-10.0 * (left | right))
    both = labels_of(image, painted((1, ring(120, 80, 50) | ring(120, 230, 45))))
    assert dice(both == 2, left | right) > 0.93
    one = labels_of(
        image,
        painted(
            (2, oval(120, 80, 2, 15)),
            (1, ring(120, 230, 45) | oval(50, 60, 2, 30) | oval(190, 60, 2, 30)),
        ),
    )
    assert dice(one == 2, left) > 0.93


def test_a_picture_gives_the_same_labels_from_a_file_that_keeps_columns_first(tmp_path):
    vqseg.write(vqseg.Image.from_array(IMAGE.clip(0, 255).astype(np.uint8)), tmp_path / "a.png")
    vqseg.write(vqseg.read_image(tmp_path / "a.png"), tmp_path / "a.nii")
    rows_first = labels_of(tmp_path / "a.png", None, box=BOX)
    columns_first = labels_of(tmp_path / "a.nii", None, box=BOX)
    assert (rows_first == columns_first.T).all()


def test_doubt_lies_where_the_border_is_hidden():
    shadow = np.indices(SHAPE)[1] > 175
    clear, hidden = (
        vqseg.segment(image, "ultrasound", scribbles=STROKES)
        for image in (IMAGE, scan(-8.0 * (LESION | shadow)))
    )
    assert hidden.checks["doubt"] > clear.checks["doubt"]
    unsure = hidden.probabilities.array.min(axis=0) > 0.05
    assert unsure[:, 180:].sum() > 1.5 * unsure[:, :121].sum()


def test_the_shipped_model_is_small_and_credited_and_needs_a_prompt():
    model = shipped_model()
    assert SHIPPED.stat().st_size < 1_200_000
    assert sum("CC BY 4.0" in source for source in model.settings["trained_on"]) == 6
    assert model.prototypes.shape == (len(model.prototype_classes), len(model.features))
    with pytest.raises(vqseg.InputError, match="Nothing marks an object"):
        vqseg.segment(IMAGE, model=model)


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": list(reversed(INPUTS))},
        {"widths": [16, 32, 64, 10**6]},
        {"depths": [0, 1, 2, 10**9]},
        {"widths": "wide"},
        {"stride": 1},
        {"ndim": 3},
        {"path": "/etc/hostname"},
    ],
)
def test_a_network_that_is_not_what_it_says_is_refused(tmp_path, change):
    model = shipped_model()
    settings = {**model.settings, "network": {**model.settings["network"], **change}}
    replace(model, settings=settings).save(tmp_path / "odd.vqseg")
    with pytest.raises(vqseg.InputError, match="damaged"):
        vqseg.load_model(tmp_path / "odd.vqseg")


@pytest.mark.parametrize(
    ("name", "floor"), [("breast", 0.87), ("fetal-head", 0.96), ("heart", 0.78), ("liver", 0.75)]
)
def test_dice_on_real_scans(data, name, floor):
    scores = []
    for mask in (data / "ultrasound" / name / "test").glob("*_mask.png"):
        image, strokes = (str(mask).replace("_mask", part) for part in ("", "_scribbles"))
        scores.append(dice(labels_of(image, strokes) == 2, vqseg.read_labels(mask).array > 0))
    assert np.mean(scores) >= floor
