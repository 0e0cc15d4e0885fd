"""Training on a user's own labels, and the model that then needs no prompt."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.phantoms.speckle import speckle
from vqseg.pipeline.segment import Scan
from vqseg.presets.outline.trained import samples as sampling

SHAPE = (120, 160)
ROWS, COLUMNS = np.indices(SHAPE)
CAVITY, WALL = 7, 300


def disc(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def organ(seed, is_absent=False):
    """A dark cavity in a bright wall, and its labels."""
    rng = np.random.default_rng(seed)
    centre, radius = rng.uniform(0.4, 0.6, 2) * SHAPE, rng.uniform(16, 24) * (not is_absent)
    labels = np.where(disc(*centre, radius), CAVITY, WALL * disc(*centre, 1.6 * radius))
    amplitude = np.select([labels == CAVITY, labels == WALL], [0.2, 2.5], 1)
    return (30 * speckle(amplitude, rng, 1)).clip(0, 255).astype(np.uint8), labels.astype(np.uint16)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """From a folder with an empty mask and an unlabelled picture, in a tenth of the usual steps."""
    pytest.importorskip("torch")
    from vqseg.presets.outline.trained import fine_tuning

    folder = tmp_path_factory.mktemp("labelled")
    for seed in range(9):
        grey, labels = organ(seed, is_absent=seed in (2, 5))
        vqseg.write(vqseg.Image.from_array(grey), folder / f"scan{seed}.png")
        if seed:
            vqseg.write(vqseg.Labels.from_array(labels), folder / f"scan{seed}_labels.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fine_tuning, "_STEPS", {1: 150})
        vqseg.train(folder, "ultrasound", jobs=1).save(folder / "own.vqseg")
    return vqseg.load_model(folder / "own.vqseg")


GREY, TRUTH = organ(20)


def test_it_segments_alone_in_the_labels_own_values(trained):
    result = vqseg.segment(GREY, model=trained)
    assert (result.classes, result.background) == ((0, CAVITY, WALL), 0)
    for value in (CAVITY, WALL):
        assert dice(result.labels.array == value, value == TRUTH) > 0.85
        assert trained.settings["cross_validation"]["dice"][str(value)] > 0.4
    chances = result.probabilities.array
    np.testing.assert_allclose(chances.sum(axis=0), 1, atol=1e-5)
    assert (np.take(result.classes, chances.argmax(axis=0)) == result.labels.array).mean() > 0.999
    assert set(trained.prototype_classes) == {0, CAVITY, WALL}
    assert "scan" not in str(trained.settings.values()).replace("'scans'", "")


def test_an_empty_mask_teaches_that_the_object_can_be_absent(trained):
    results = [vqseg.segment(organ(n, is_absent=True)[0], model=trained) for n in range(21, 27)]
    assert sum(result.labels.array.any() for result in results) <= 1


def test_loops_and_volumes_are_labelled_image_by_image(trained):
    greys = np.stack([organ(seed)[0] for seed in range(20, 25)])
    expected = np.stack([vqseg.segment(grey, model=trained).labels.array for grey in greys])
    loop = vqseg.segment(vqseg.Image.from_array(greys, frame_axis=0), model=trained)
    assert (loop.labels.array == expected).all()
    volume = vqseg.segment(np.moveaxis(greys, 0, 2), model=trained, spacing=(1, 1, 5))
    assert (np.moveaxis(volume.labels.array, 2, 0) == expected).all()
    assert volume.probabilities.array.shape == (3, *SHAPE, 5)


def test_strokes_correct_it_and_a_strange_value_is_background(trained):
    before = vqseg.segment(GREY, model=trained).labels.array
    row, column = np.argwhere(TRUTH == WALL)[0]
    stroke = disc(row + 4, column, 3)
    after = vqseg.segment(GREY, model=trained, scribbles=1 * stroke).labels.array
    assert not after[stroke].any()
    assert (after == before)[~disc(row + 4, column, 25)].all()
    agreeing = CAVITY * disc(*np.argwhere(TRUTH == CAVITY).mean(axis=0), 3)
    assert (vqseg.segment(GREY, model=trained, scribbles=agreeing).labels.array == before).all()


def test_a_stroke_adds_an_object_and_a_box_chooses_one(trained):
    other, truth = organ(22)
    pair, both = np.hstack([GREY, other]), np.hstack([TRUTH, truth])
    (top, left), (bottom, right) = np.argwhere(truth).min(axis=0), np.argwhere(truth).max(axis=0)
    boxed = vqseg.segment(pair, model=trained, box=(top, 160 + left, bottom, 160 + right))
    assert not boxed.labels.array[:, :160].any()
    assert dice(boxed.labels.array[:, 160:] == WALL, truth == WALL) > 0.8

    cyst = disc(18, 20, 11)
    grey = np.where(cyst, GREY // 8, GREY)
    clicked = vqseg.segment(grey, model=trained, scribbles=CAVITY * disc(18, 20, 2)).labels.array
    assert dice(clicked == CAVITY, cyst | (both[:, :160] == CAVITY)) > 0.85


def test_an_image_of_something_else_is_novel(trained):
    bands = (100 + 90 * np.sin(ROWS / 3) * np.cos(COLUMNS / 9)).astype(np.uint8)
    assert vqseg.segment(GREY, model=trained).checks["novelty"] < 1
    assert vqseg.segment(bands, model=trained).checks["novelty"] > 1


@pytest.mark.parametrize("change", [{"parts": 10**6}, {"background": 1}, {"mirror": None}])
def test_odd_settings_are_refused(trained, change):
    with pytest.raises(vqseg.InputError, match="damaged"):
        vqseg.segment(GREY, model=replace(trained, settings={**trained.settings, **change}))


def test_the_background_is_0_or_else_what_surrounds_the_labels():
    def classes(*truths):
        task = Scan(vqseg.Image.from_array(GREY)).task
        samples = [sampling.sample_images(task, truth[np.newaxis]) for truth in truths]
        return sampling._find_classes([image for sample in samples for image in sample])

    inside = TRUTH > 0
    assert classes(255 * inside) == (0, [255])
    assert classes(255 * ~inside) == (0, [255])  # a layer or an organ may fill the border
    assert classes(np.where(inside, 1, 2)) == (2, [1])
    assert classes(1 + inside, 2 * inside) == (1, [2])  # from segment, and from the viewer
    assert classes(1 + inside, (1 + inside) * (ROWS > 9)) == (0, [1, 2])
    with pytest.raises(vqseg.InputError, match="no object"):
        classes(0 * TRUTH)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 1, 1), (1, 1, 3)])
@pytest.mark.parametrize("drawn", [[20], [14, 20, 26], [19, 20], list(range(12, 30, 2))])
@pytest.mark.parametrize("axis", range(3))
def test_training_cuts_a_volume_along_its_labelled_slices(axis, drawn, spacing):
    ball = np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0) < 12
    labels = ball * np.isin(np.indices(ball.shape)[axis], drawn)
    task = Scan(vqseg.Image.from_array(1.0 * ball, spacing=spacing)).task
    sample = sampling.sample_images(task, labels[np.newaxis])
    assert len(sample) == len(drawn)
    assert all(dice(own.labels > 0, own.image > 127) > 0.99 for own in sample)


def test_slices_that_are_labelled_in_three_planes_are_all_learned():
    indices = np.indices((40, 40, 40))
    ball = np.linalg.norm(indices - 20, axis=0) < 12
    task = Scan(vqseg.Image.from_array(1.0 * ball)).task
    sample = sampling.sample_images(task, (ball & (indices == 20).any(axis=0))[np.newaxis])
    assert [own.slice_axis for own in sample] == [0, 1, 2]
    assert len(sampling.sample_images(task, ball[np.newaxis])) == 23 + 8  # whole, with empty ones


def test_a_series_of_volumes_is_learned_from_the_volume_that_has_labels():
    truth = np.zeros((3, 8, 20, 20), np.uint8)
    truth[1, 2:6, 5:15, 5:15] = 1
    task = Scan(vqseg.Image.from_array(100.0 * truth, frame_axis=0)).task
    sample = sampling.sample_images(task, truth)
    assert sum(own.labels.sum() for own in sample) == truth.sum()
    assert all(np.array_equal(own.labels > 0, own.image > 127) for own in sample)


def test_a_volume_is_turned_to_the_patients_directions_that_the_model_learned(trained):
    model = replace(trained, settings={**trained.settings, "slice_axis": 0, "axis_codes": "SPL"})
    slices = np.stack([organ(seed)[0] for seed in range(20, 23)])
    expected = vqseg.segment(slices, model=model).labels.array
    stored = slices.transpose(2, 0, 1)[::-1, :, ::-1]  # right, superior, anterior
    image = vqseg.Image.from_array(stored, affine=np.eye(4)[:, [0, 2, 1, 3]])
    labels = vqseg.segment(image, model=model).labels.array
    assert expected.any() and (labels[::-1, :, ::-1].transpose(1, 2, 0) == expected).all()


def test_a_click_takes_the_class_that_the_model_finds_or_else_has_to_name_one(trained):
    before = vqseg.segment(GREY, model=trained).labels.array
    centre = np.argwhere(TRUTH == CAVITY).mean(axis=0).round()
    assert (vqseg.segment(GREY, model=trained, click=centre).labels.array == before).all()
    cyst = disc(18, 20, 11)
    image = np.where(cyst, GREY // 8, GREY)
    with pytest.raises(vqseg.InputError, match="Say which"):
        vqseg.segment(GREY, model=trained, click=(18, 20))
    prompts = vqseg.Prompts([vqseg.Point((18, 20), CAVITY)])
    labels = vqseg.segment(image, model=trained, prompts=prompts).labels.array
    assert dice(labels == CAVITY, cyst | (TRUTH == CAVITY)) > 0.85
    with pytest.raises(vqseg.InputError, match="hold the value 2"):
        vqseg.segment(GREY, model=trained, prompts=vqseg.Prompts([vqseg.Point((18, 20), 2)]))
    with pytest.raises(vqseg.InputError, match="one of the model's objects"):
        vqseg.segment(GREY, model=trained, prompts=vqseg.Prompts(background=WALL))


def test_without_pytorch_it_segments_and_training_says_what_to_install(tmp_path):
    vqseg.write(vqseg.Image.from_array(GREY), tmp_path / "a.png")
    vqseg.write(vqseg.Labels.from_array(TRUTH), tmp_path / "a_labels.png")
    script = (
        "import sys, vqseg; sys.modules['torch'] = sys.modules['numba'] = None\n"
        "print(vqseg.segment('a.png', 'ultrasound', box=(30, 50, 90, 110)).classes)\n"
        "del sys.modules['numba']; vqseg.train('.', 'ultrasound')"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout == "(1, 2)\n"
    assert "InputError: Full training needs PyTorch" in run.stderr
