import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from scipy.special import ellipe

import vqseg
from vqseg import Image, Labels, measure


def ellipse(a, b, angle, spacing):
    y, x = np.meshgrid(*(np.arange(-70.13, 70, step) for step in spacing), indexing="ij")
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return (u / a) ** 2 + (v / b) ** 2 <= 1


def blobs(rng, shape):
    return np.digitize(ndimage.gaussian_filter(rng.normal(size=shape), 1), [0.02, 0.15])


@pytest.mark.parametrize("spacing", [(1, 1), (0.3, 0.7)])
@pytest.mark.parametrize("angle", [0, 0.4, np.pi / 4])
def test_an_ellipse_has_its_true_figures(spacing, angle):
    (row,) = measure(ellipse(60, 35, angle, spacing), spacing=spacing)
    assert row["area_mm2"] == pytest.approx(np.pi * 60 * 35, rel=0.003)
    assert row["perimeter_mm"] == pytest.approx(240 * ellipe(1 - (35 / 60) ** 2), rel=0.01)
    assert row["longest_diameter_mm"] == pytest.approx(120, abs=1)
    assert row["perpendicular_diameter_mm"] == pytest.approx(70, abs=1.5)
    cos, sin = np.cos(angle), np.sin(angle)
    assert row["width_mm"] == pytest.approx(np.hypot(120 * cos, 70 * sin), abs=1)
    assert row["depth_mm"] == pytest.approx(np.hypot(120 * sin, 70 * cos), abs=1)
    major, minor = 120 - min(spacing), 70 - min(spacing)  # through the outermost pixels' centres
    assert [row[f"ellipse_{key}_mm"] for key in ("major", "minor", "circumference")] == (
        pytest.approx([major, minor, 2 * major * ellipe(1 - (minor / major) ** 2)], rel=0.003)
    )


def test_width_and_depth_follow_the_picture_in_either_axis_order(tmp_path):
    labels = Labels.from_array(np.pad(np.ones((20, 10), int), 3), spacing=(0.5, 2))
    vqseg.write(labels, tmp_path / "a.tif")
    vqseg.write(vqseg.read_labels(tmp_path / "a.tif"), tmp_path / "a.nii")
    for source in (labels, tmp_path / "a.tif", tmp_path / "a.nii"):
        (row,) = measure(source)
        assert (row["width_mm"], row["depth_mm"]) == (20, 10)
    vqseg.write(Labels.from_array(labels.array), tmp_path / "scan.png")
    (row,) = measure(tmp_path / "a.nii", tmp_path / "scan.png")  # which takes the labels' spacing
    assert (row["width_mm"], row["depth_mm"]) == (20, 10)


def test_each_closed_object_s_ellipse_has_its_holes_filled(rng):
    cells = rng.random((5, 14, 6, 14)) > 0.15
    cells &= np.hypot(*np.ogrid[-6.5:7, -6.5:7])[:, None] < rng.uniform(4, 6.4, (5, 1, 6, 1))
    labels = cells.reshape(70, 84)
    numbers, count = ndimage.label(labels, np.ones((3, 3)))
    expected, holes = [], 0
    for part in (numbers == number + 1 for number in range(count)):
        filled = ndimage.binary_fill_holes(part)
        holes += (filled != part).sum()
        spread = np.cov(np.argwhere(filled).T, bias=True) + np.eye(2) / 12
        expected.append(4 * np.sqrt(np.linalg.eigvalsh(spread)) - 1)
    rows = measure(labels, objects=True)
    found = [(row["ellipse_minor_px"], row["ellipse_major_px"]) for row in rows]
    assert holes > 20
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), rtol=1e-5)
    assert measure(labels)[0]["ellipse_major_px"] == rows[0]["ellipse_major_px"]


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.3, 0.7)])
@pytest.mark.parametrize("angle", [0, 0.6, 2])
@pytest.mark.parametrize("bone", [1, 3, 12])
def test_open_and_cut_skulls_have_the_ellipse_of_the_whole(spacing, angle, bone):
    head = ellipse(60, 45, angle, spacing)
    skull = head & ~ellipse(60 - bone, 45 - bone, angle, spacing)
    y, x = np.indices(head.shape) / np.reshape(head.shape, (2, 1, 1)) - 0.5
    turns = np.arctan2(y, x) / (2 * np.pi) % 1
    cut = int(0.3 * len(head))
    shapes = {
        "small gap": skull & (np.abs(turns - 0.1) > 0.005),
        "a third missing": skull & (turns > 0.33),
        "two halves": skull & (turns % 0.5 > 0.08),
        "dashes": skull & (turns % 0.125 > 0.02),
        "cut skull": skull[cut:],
        "cut head": head[:-cut],
        "cut on two sides": head[:, int(0.2 * head.shape[1]) : int(0.8 * head.shape[1])],
    }
    if bone > 10:  # such thick dashes are objects in their own right
        del shapes["dashes"]
    whole = measure(head, spacing=spacing)[0]["ellipse_circumference_mm"]
    found = {
        name: measure(shape, spacing=spacing)[0]["ellipse_circumference_mm"]
        for name, shape in shapes.items()
    }
    assert found == pytest.approx(dict.fromkeys(shapes, whole), rel=0.01)


def test_an_outline_that_settles_no_ellipse_has_empty_cells():
    head = ellipse(60, 45, 0, (0.5, 0.5))
    y, x = np.indices(head.shape) - 140
    cross = (np.minimum(np.abs(y), np.abs(x)) < 5) & head
    for shape in (head[:90], cross, np.ones((50, 50), bool), head[138:146, 15:30]):
        (row,) = measure(shape)
        assert row["ellipse_major_px"] is row["ellipse_circumference_px"] is None


def test_classes_can_be_left_out():
    labels = np.array([[1, 2, 3], [1, 2, 3]])
    assert [row["class"] for row in measure(labels, without=1)] == [2, 3]
    assert [row["class"] for row in measure(labels, without=[1, 3])] == [2]


def test_a_rectangle_keeps_its_corners_and_a_hole_adds_its_outline():
    labels = np.ones((20, 10), int)
    assert measure(labels, spacing=(2, 1))[0]["perimeter_mm"] == 100
    labels[5:9, 3:6] = 0
    assert measure(labels)[0]["perimeter_px"] == 60 + 14


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.8, 0.8, 3)])
def test_a_ball_has_its_true_figures_on_an_oblique_grid(spacing):
    axes = np.meshgrid(*(np.arange(-25.2, 25, step) for step in spacing), indexing="ij")
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec([0.3, 0.2, 0.5]).as_matrix() * spacing
    (row,) = measure(Labels.from_array(np.linalg.norm(axes, axis=0) <= 20, affine=affine))
    assert row["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.01)
    assert row["surface_mm2"] == pytest.approx(4 * np.pi * 20**2, rel=0.01)
    assert row["longest_diameter_mm"] == pytest.approx(40, abs=1)


@pytest.mark.parametrize("shape", [(40, 30), (14, 12, 10)])
def test_objects_agree_with_plain_scipy(rng, shape):
    labels, image = blobs(rng, shape), rng.normal(size=shape)
    spacing = np.array([0.5, 0.7, 2][: len(shape)])
    rows = measure(labels, image, spacing=spacing, objects=True)
    expected = []
    for value in (1, 2):
        numbers, count = ndimage.label(labels == value, np.ones((3,) * len(shape)))
        for part in (numbers == number + 1 for number in range(count)):
            points = np.argwhere(part)
            longest = pdist(points * spacing).max(initial=0) + spacing.min()
            expected.append(
                (value, -len(points), -round(longest, 6), *points.mean(0), image[part].mean())
            )
    found = [
        (r["class"], -r["voxels"], -r["longest_diameter_mm"],
         *(r[f"centre_{a}"] for a in "ijk"[: len(shape)]), r["mean"])
        for r in rows
    ]  # fmt: skip
    np.testing.assert_allclose(found, sorted(expected), rtol=1e-5)
    for row in measure(labels, spacing=spacing):
        own = [each for each in rows if each["class"] == row["class"]]
        outline = next(key for key in row if key.startswith(("perimeter", "surface")))
        assert row["objects"] == len(own)
        assert row[outline] == pytest.approx(sum(each[outline] for each in own), rel=1e-5)
        assert row["longest_diameter_mm"] == own[0]["longest_diameter_mm"]


@pytest.mark.parametrize("shape", [(40, 30), (14, 12, 10)])
def test_memory_order_and_type_change_nothing(rng, shape):
    labels, spacing = blobs(rng, shape), (0.5, 0.7, 2)[: len(shape)]
    rows = measure(labels, spacing=spacing)
    others = measure(np.asfortranarray(labels * 300), spacing=spacing)
    for row, other in zip(rows, others, strict=True):
        assert other["class"] == 300 * row["class"]
        figures = (np.array(list(cells.values())[2:], float) for cells in (other, row))
        np.testing.assert_allclose(*figures, rtol=2e-3)


def test_means_leave_out_nan_and_name_their_channels():
    channels = np.array([[[1, 3, np.nan, 9]], [[np.nan, np.nan, np.nan, 5]]]).repeat(2, axis=1)
    image = Image.from_array(channels, channel_axis=0, spacing=2)
    (row,) = measure(np.array([[1, 1, 1, 0]] * 2), image)
    assert (row["mean_1"], row["mean_2"], row["area_mm2"]) == (2, None, 24)


@pytest.mark.parametrize("objects", [False, True])
def test_a_loop_has_rows_for_each_frame_and_says_where_a_class_is_lost(objects):
    frames = np.zeros((3, 8, 8), int)
    frames[0, :2, :2] = frames[2, :3, :3] = 4
    rows = measure(Labels.from_array(frames, frame_axis=0), objects=objects)
    assert [(r["frame"], r["class"], r["area_px2"], r["width_px"], r["state"]) for r in rows] == [
        (0, 4, 4, 2, "found"), (1, 4, 0, None, "lost"), (2, 4, 9, 3, "found"),
    ]  # fmt: skip


def test_a_pulsing_class_has_beats_and_its_background_has_none(cli, tmp_path):
    radii = 10 + 2 * np.cos((np.arange(40) - 3) * np.pi / 6)
    frames = 1 + (np.hypot(*(np.indices((28, 28)) - 13.7)) < radii[:, None, None])
    labels = replace(Labels.from_array(frames, spacing=2, frame_axis=0), frame_interval=0.05)
    rows = measure(labels, beats=True)
    assert [(r["class"], r["beat"], r["largest_frame"], r["smallest_frame"]) for r in rows] == [
        (2, 1, 3, 9), (2, 2, 15, 21), (2, 3, 27, 33),
    ]  # fmt: skip
    assert rows[0]["smallest_time_s"] == 0.45
    assert rows[0]["largest_area_mm2"] == 4 * (frames[3] == 2).sum()
    assert rows[0]["fractional_area_change"] == pytest.approx(1 - (8 / 12) ** 2, abs=0.01)
    vqseg.write(labels, path := tmp_path / "loop.tif")
    assert json.loads(cli("measure", path, "--beats", "--json").out) == rows
    assert "fractional_area_change" in cli("measure", path).out
    assert "no beats" in cli("measure", path, "--beats", "--without", 2).err


def test_uneven_frames_keep_their_times_and_a_known_background_is_not_guessed():
    radii = 30 + 4 * np.cos((np.arange(40) - 3) * np.pi / 6)
    frames = 1 + (np.hypot(*(np.indices((20, 60)) - [[[9.5]], [[5]]])) < radii[:, None, None])
    frames[:, :, -1] = 2  # so the object has all four corners
    times = tuple(np.cumsum([0] + [0.03, 0.03, 0.06] * 13).round(2).tolist())
    labels = replace(Labels.from_array(frames, frame_axis=0), frame_times=times)
    rows = measure(vqseg.Result(labels, None, (1, 2), {}, {}, background=1), beats=True)
    assert [(row["class"], row["smallest_time_s"]) for row in rows] == [
        (2, times[frame]) for frame in (9, 21, 33)
    ]
    assert tuple(row["time_s"] for row in measure(labels, without=1)) == times


def test_half_a_real_beat_is_one_beat(data):
    (row,) = measure(data / "ultrasound/loops/heart/mask.nii.gz", beats=True)
    assert (row["largest_frame"], row["smallest_frame"], row["whole"]) == (0, 17, False)
    assert row["fractional_area_change"] == pytest.approx(0.49, abs=0.005)


def test_one_label_map_gives_a_time_series_its_curve():
    series = Image.from_array(np.arange(3)[:, None, None] * np.ones((6, 6)), frame_axis=0)
    assert [row["mean"] for row in measure(np.ones((6, 6), int), series)] == [0, 1, 2]


def test_one_slice_of_a_volume_has_an_area():
    (row,) = measure(np.ones((4, 1, 6), int), spacing=(1, 9, 2), objects=True)
    assert (row["area_mm2"], row["centre_i"], row["centre_k"]) == (48, 1.5, 2.5)


def test_an_image_on_another_grid_is_refused():
    with pytest.raises(vqseg.InputError, match="grid"):
        measure(np.ones((8, 8), int), np.ones((9, 8)))


def test_the_command_prints_a_table_csv_or_json(cli, tmp_path):
    path = tmp_path / "labels.png"
    vqseg.write(Labels.from_array(np.pad(np.ones((20, 10), int), 3)), path)
    plain = cli("measure", path)
    assert "area_px2" in plain.out
    assert "in pixels" in plain.err
    assert json.loads(cli("measure", path, "--spacing", 0.5, "--json").out)[0]["area_mm2"] == 50
    (row,) = csv.DictReader(cli("measure", path, "--image", path, "--csv").out.splitlines())
    assert float(row["perimeter_px"]) == 60
    assert cli("measure", path, "--spacing", "0").status == 2


def test_perimeters_and_ellipses_agree_with_measured_head_circumferences(data):
    folder, errors, misses = data / "ultrasound/fetal-head", [], []
    for name, size, truth in list(csv.reader((folder / "circumference.csv").open()))[1:]:
        (mask,) = folder.glob(f"*/{name.removesuffix('.png')}_mask.png")
        (row,) = measure(mask, spacing=float(size))
        errors.append(row["perimeter_mm"] / float(truth) - 1)
        misses.append(row["ellipse_circumference_mm"] - float(truth))
    assert np.mean(np.abs(misses)) < 1.2
    assert np.median(np.abs(errors)) < 0.015
