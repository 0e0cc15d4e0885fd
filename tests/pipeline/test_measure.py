import csv
import json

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
        assert list(other.values())[2:] == pytest.approx(list(row.values())[2:], rel=2e-3)


def test_means_leave_out_nan_and_name_their_channels():
    channels = np.array([[[1, 3, np.nan, 9]], [[np.nan, np.nan, np.nan, 5]]]).repeat(2, axis=1)
    image = Image.from_array(channels, channel_axis=0, spacing=2)
    (row,) = measure(np.array([[1, 1, 1, 0]] * 2), image)
    assert (row["mean_1"], row["mean_2"], row["area_mm2"]) == (2, None, 24)


def test_a_loop_has_rows_for_each_frame_and_no_gaps():
    frames = np.zeros((3, 8, 8), int)
    frames[0, :2, :2] = frames[2, :3, :3] = 4
    rows = measure(Labels.from_array(frames, frame_axis=0))
    assert [(r["frame"], r["class"], r["area_px2"]) for r in rows] == [
        (0, 4, 4), (1, 4, 0), (2, 4, 9),
    ]  # fmt: skip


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


def test_perimeters_agree_with_measured_head_circumferences(data):
    folder, errors = data / "ultrasound/fetal-head", []
    for name, size, truth in list(csv.reader((folder / "circumference.csv").open()))[1:]:
        (mask,) = folder.glob(f"*/{name.removesuffix('.png')}_mask.png")
        errors.append(measure(mask, spacing=float(size))[0]["perimeter_mm"] / float(truth) - 1)
    assert np.median(np.abs(errors)) < 0.015
