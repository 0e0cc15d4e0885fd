import json
from itertools import product

import numpy as np
import pytest
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import regionprops

import vqseg
from vqseg import InputError, Labels, measure

SPACINGS = [(0.1, 0.1), (0.07, 0.16)]


def coordinates(tilt, spacing, reach=25):
    """Millimetres along a line that rises to the right by ``tilt`` degrees, and across it."""
    y, x = np.meshgrid(*(np.arange(-reach - 0.013, reach, s) for s in spacing), indexing="ij")
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    return x * cos - y * sin, x * sin + y * cos


def layer(mask, spacing):
    (row,) = measure(mask, spacing=spacing, features="thickness")
    assert row["thickness_note"] is None
    figures = [row[f"thickness_{key}_mm"] for key in ("mean", "min", "max")]
    return figures, row["midline_length_mm"], row["midline_angle_deg"]


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("tilt", [0, 12, 45, -70])
@pytest.mark.parametrize(
    ("radius", "thickness", "length"), [(40, 3, 40), (16, 6, 36), (60, 18, 30), (12, 4, 60)]
)
def test_a_curved_band_has_its_true_figures(spacing, tilt, radius, thickness, length):
    along, across = coordinates(tilt, spacing)
    across = across + radius - min(length**2 / (16 * radius), radius)
    is_band = np.abs(np.hypot(along, across) - radius) < thickness / 2
    mask = is_band & (np.abs(np.arctan2(along, across)) < length / radius / 2)
    figures, found_length, angle = layer(mask, spacing)
    assert figures == pytest.approx([thickness] * 3, rel=0.03)
    assert found_length == pytest.approx(length, rel=0.02)
    assert angle == pytest.approx(tilt, abs=1)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("tilt", [3, 25, -40])
def test_rounded_slanted_and_cut_ends_do_not_count(spacing, tilt):
    along, across = coordinates(tilt, spacing)
    is_band = np.abs(across) < 3
    for mask, length in [
        (np.hypot(np.maximum(np.abs(along) - 15, 0), across) < 3, 36),
        (is_band & (np.abs(along + 0.8 * across) < 18), 36),
        (is_band, 50 / np.cos(np.radians(tilt))),
    ]:
        figures, found_length, angle = layer(mask, spacing)
        assert figures == pytest.approx([6] * 3, rel=0.03)
        assert (found_length, angle) == pytest.approx((length, tilt), abs=0.7)


@pytest.mark.parametrize("spacing", SPACINGS)
def test_least_and_greatest_thickness_follow_a_wedge_and_a_bulge(spacing):
    along, across = coordinates(20, spacing)
    wedge = (np.abs(across) < 6 + along / 12) & (np.abs(along) < 18)
    assert layer(wedge, spacing)[0] == pytest.approx([12, 9, 15], rel=0.03)
    bulge = (np.abs(across) < 2 + 0.5 * np.cos(along * np.pi / 10)) & (np.abs(along) < 20)
    assert layer(bulge, spacing)[0] == pytest.approx([4, 3, 5], rel=0.03)


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_ring_has_no_ends_and_no_angle(spacing):
    along, across = coordinates(30, spacing)
    ring = (np.hypot(along, across) < 20) & (np.hypot(along - 1, across) > 15)
    ring &= np.hypot(along, across - 17.5) > 0.4  # a small hole
    figures, length, angle = layer(ring, spacing)
    assert figures == pytest.approx([5, 4, 6], rel=0.03)
    assert (length, angle) == (pytest.approx(35 * np.pi, rel=0.01), None)


def test_what_is_no_layer_gets_a_reason_and_no_number():
    u, v = coordinates(20, (0.3, 0.3))
    for mask, reason in [
        (np.hypot(u, v) < 15, "compact"),
        (np.hypot(u / 2, v) < 10, "compact"),
        (np.maximum(np.abs(u), np.abs(v)) < 12, "compact"),
        ((np.minimum(np.abs(u), np.abs(v)) < 2) & (np.hypot(u, v) < 20), "branched"),
        ((np.hypot(u, v) < 22) & (np.hypot(np.abs(u) - 10, v) > 8), "holes"),
        (np.hypot(u, v) < 0.5, "pixels"),
        (np.ones((3, 9, 30), bool), "2-D"),
    ]:
        (row,) = measure(mask, features=["thickness"])
        assert reason in row["thickness_note"]
        assert row["thickness_mean_px"] is row["midline_length_px"] is None


def test_real_layers_are_as_thick_as_their_area_and_length_say(data):
    for path in sorted((data / "shapes").glob("*/test/*_mask.png"))[::3]:
        row = measure(path, features="thickness", objects=True)[0]
        area = row["thickness_mean_px"] * row["midline_length_px"]
        assert area == pytest.approx(row["area_px2"], rel=0.06), path.name


def test_angles_are_as_on_the_screen_in_either_axis_order(tmp_path):
    along, across = coordinates(25, (0.3, 0.2))
    labels = Labels.from_array((np.abs(along) < 20) & (np.abs(across) < 3), spacing=(0.3, 0.2))
    vqseg.write(labels, tmp_path / "a.tif")
    vqseg.write(vqseg.read_labels(tmp_path / "a.tif"), tmp_path / "a.nii")
    for name in ("a.tif", "a.nii"):
        (row,) = measure(tmp_path / name, features="thickness,shape")
        assert [row["midline_angle_deg"], row["orientation_deg"]] == pytest.approx(
            [25, 25], abs=0.3
        )
        assert row["depth_to_width"] == pytest.approx(row["depth_mm"] / row["width_mm"])


def test_shape_agrees_with_scikit_image(rng):
    labels = ndimage.label(ndimage.gaussian_filter(rng.normal(size=(400, 400)), 14) > 0.005)[0]
    rows = measure(labels, features="shape")
    pairs = [(r, p) for r, p in zip(rows, regionprops(labels), strict=True) if p.area > 1500]
    assert len(pairs) >= 4
    for row, peer in pairs:
        assert row["solidity"] == pytest.approx(peer.solidity, abs=0.01)
        assert row["elongation"] == pytest.approx(
            peer.axis_minor_length / peer.axis_major_length, rel=1e-5
        )
        assert row["orientation_deg"] % 180 == pytest.approx(
            np.degrees(peer.orientation) + 90, abs=1e-4
        )
        circularity = 4 * np.pi * peer.area / peer.perimeter_crofton**2
        assert row["circularity"] == pytest.approx(circularity, rel=0.08)


def test_a_ball_is_round_and_solid_and_a_shell_is_not():
    radii = np.linalg.norm(np.mgrid[-22:22, -22:22, -22:22:2] + 0.3, axis=0)
    (ball,) = measure(radii < 20, spacing=(1, 1, 2), features="shape")
    keys = "solidity", "sphericity", "elongation", "flatness"
    assert [ball[key] for key in keys] == pytest.approx([1] * 4, abs=0.06)
    (shell,) = measure((radii < 20) & (radii > 16), spacing=(1, 1, 2), features="shape")
    assert shell["solidity"] == pytest.approx(1 - 0.8**3, abs=0.03)


def ibsi_phantom():
    """The digital phantom of the Image Biomarker Standardisation Initiative (CC BY 4.0)."""
    slices = [
        "14411 14611 41641 44641",
        "14411 11611 01311 44611",
        "14400 11111 11011 11611",
        "14400 11111 11111 11611",
    ]  # 0 is outside the region
    return np.array([[list(map(int, row)) for row in rows.split()] for rows in slices])


def test_ibsi_s_phantom_has_its_reference_values():
    image = ibsi_phantom()
    (row,) = measure(image > 0, image, spacing=2, features="all")
    reference = {
        "volume_mm3": 592, "elongation": 0.816, "flatness": 0.749, "mean": 2.15, "std": 3.05**0.5,
        "skewness": 1.08, "kurtosis": -0.355, "min": 1, "p10": 1, "median": 1, "p90": 4, "max": 6,
        "interquartile_range": 3,
    }  # fmt: skip
    assert {key: row[key] for key in reference} == pytest.approx(reference, rel=0.005)

    by_slice = [measure(plane > 0, plane, features="texture", bins=6)[0] for plane in image]
    averaged_in_2d = {
        "contrast": 5.28, "dissimilarity": 1.42, "inverse_difference": 0.678,
        "inverse_difference_moment": 0.619, "angular_second_moment": 0.368, "joint_entropy": 2.05,
        "joint_maximum": 0.519, "joint_average": 2.14, "joint_variance": 2.69,
        "correlation": -0.0121, "cluster_shade": 7.0, "cluster_prominence": 79.1,
    }  # fmt: skip
    found = {key: np.mean([row[f"glcm_{key}"] for row in by_slice]) for key in averaged_in_2d}
    assert found == pytest.approx(averaged_in_2d, rel=0.005)


def test_texture_agrees_with_scikit_image(rng):
    image = ndimage.gaussian_filter(rng.rayleigh(size=(60, 70)), (1, 2))
    mask = np.hypot(*np.ogrid[-30:30, -35:35]) < 25
    edges = np.linspace(image[mask].min(), image[mask].max(), 33)[:-1]
    levels = np.where(mask, np.digitize(image, edges), 0)
    matrix = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 33, symmetric=True)[1:, 1:]
    (row,) = measure(mask, image, features="texture")
    for ours, theirs in [
        ("contrast", "contrast"), ("dissimilarity", "dissimilarity"),
        ("correlation", "correlation"),
        ("inverse_difference_moment", "homogeneity"), ("angular_second_moment", "ASM"),
    ]:  # fmt: skip
        assert row[f"glcm_{ours}"] == pytest.approx(graycoprops(matrix, theirs).mean())


def test_texture_in_a_volume_averages_all_directions():
    image, contrasts = ibsi_phantom(), []
    level = {tuple(index): image[tuple(index)] for index in np.argwhere(image)}
    for step in set(product((-1, 0, 1), repeat=3)) - {(0, 0, 0)}:
        pairs = [(a, level.get(tuple(np.add(index, step)))) for index, a in level.items()]
        contrasts.append(np.mean([(a - b) ** 2 for a, b in pairs if b]))
    (row,) = measure(image > 0, image, features="texture", bins=6)
    assert row["glcm_contrast"] == pytest.approx(np.mean(contrasts))


def test_echogenicity_is_relative_to_nearby_tissue_inside_the_imaging_field(rng):
    y, x = np.mgrid[:300, :400]
    distance = np.hypot(y - 150, x - 112)
    image = rng.gamma(25, np.select([distance < 30, distance < 50], [2, 4], 6))
    image[(x < 80) | (x > 360) | (y < 30) | (y > 270)] = 0
    (row,) = measure(distance < 30, image.clip(0, 255).astype("u1"), features="echogenicity")
    assert row["surroundings_ratio"] == pytest.approx(0.5, abs=0.015)
    inside = image.astype("u1")[distance < 30]
    expected = [inside.std(), stats.skew(inside), stats.kurtosis(inside), stats.iqr(inside)]
    keys = "std", "skewness", "kurtosis", "interquartile_range"
    assert [row[key] for key in keys] == pytest.approx(expected, rel=1e-5)


def test_tiny_flat_and_undefined_regions_give_empty_cells():
    labels = np.zeros((3, 12, 12), int)
    labels[:2, 1, 1], labels[:, 5:9, 5:9], labels[:, 11] = 1, 2, 3
    channels = np.ones((3, 2, 12, 12))
    channels[:, 1, 5:9] = np.nan
    image = vqseg.Image.from_array(channels, frame_axis=0, channel_axis=1)
    rows = measure(labels, image, features="all", objects=True)
    json.dumps(rows, allow_nan=False)
    assert len({tuple(row) for row in rows}) == 1
    assert (rows[1]["std_1"], rows[1]["kurtosis_1"], rows[1]["glcm_contrast_1"]) == (0, 0, 0)
    assert rows[1]["median_2"] is rows[1]["glcm_contrast_2"] is rows[0]["elongation"] is None


def test_the_command_adds_features_and_explains_what_it_cannot(cli, tmp_path):
    labels = np.zeros((60, 90), int)
    labels[5:15, 5:85], labels[25:55, 25:55] = 1, 2
    vqseg.write(Labels.from_array(labels), path := tmp_path / "labels.png")
    run = cli("measure", path, "--features", "thickness")
    assert "thickness_mean_px" in run.out
    assert "Class 2 has no thickness" in run.err
    run = cli("measure", path, "--image", path, "--features", "shape,texture", "--json")
    assert {"solidity", "glcm_contrast"} <= json.loads(run.out)[0].keys()
    assert "--image" in cli("measure", path, "--features", "texture").err
    with pytest.raises(InputError, match="expected thickness, shape"):
        measure(labels, features=["thicknes"])
