import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg import InputError, Labels, ventricle
from vqseg.analysis.ventricle import trace_view


def coordinates(tilt, spacing):
    """Millimetres towards the apex and across, from the middle of the image."""
    y, x = np.meshgrid(*(np.arange(-70.13, 70, step) for step in spacing), indexing="ij")
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    return -y * cos + x * sin, y * sin + x * cos


def radius(height, length, width, cut):
    """Of a spheroid that goes on for ``cut`` of a semi-axis below its equator."""
    semi_axis = length / (1 + cut)
    return width / 2 * np.sqrt(np.maximum(1 - ((height - cut * semi_axis) / semi_axis) ** 2, 0))


def cavity(length=85, width=48, tilt=0, spacing=(0.7, 0.7), cut=0.5):
    along, across = coordinates(tilt, spacing)
    height = along + 42  # the base, then, moves towards a still apex
    height -= 85 - length
    return (np.abs(across) < radius(height, length, width, cut)) & (height > 0)


def true_figures(length, width, cut=0.5):
    heights = np.linspace(0, length, 20_001)
    radii = radius(heights, length, width, cut)
    border = 2 * np.hypot(np.diff(heights), np.diff(radii)).sum()
    return np.pi * np.mean(radii**2) * length / 1000, border


def loop(strengths=(1, 1, 1), **shape):
    phases = np.concatenate([s * np.sin(np.arange(12) * np.pi / 12) ** 2 for s in strengths])
    frames = [cavity(85 - 13 * p, 48 - 14 * p, **shape) for p in np.roll(phases, 2)]
    return Labels.from_array(frames, spacing=shape.get("spacing", 0.7), frame_axis=0)


@pytest.mark.parametrize("cut", [0, 0.5, 0.75, 1])
@pytest.mark.parametrize("spacing", [(0.4, 0.4), (0.3, 0.6)])
@pytest.mark.parametrize("tilt", [0, 17, 45, 90, 160, 250])
def test_analytic_ventricles_have_their_true_figures(tilt, spacing, cut):
    frames = [cavity(85, 48, tilt, spacing, cut), cavity(72, 34, tilt, spacing, cut)]
    (beat,) = ventricle(frames, spacing=spacing)
    (edv, ed_border), (esv, es_border) = true_figures(85, 48, cut), true_figures(72, 34, cut)
    assert [beat["edv_ml"], beat["esv_ml"]] == pytest.approx([edv, esv], rel=0.02)
    assert beat["ejection_fraction"] == pytest.approx(1 - esv / edv, abs=0.01)
    assert [beat["ed_length_mm"], beat["es_length_mm"]] == pytest.approx([85, 72], rel=0.015)
    if cut < 1:  # a whole spheroid has no hinges
        assert beat["longitudinal_strain"] == pytest.approx(es_border / ed_border - 1, abs=0.01)


@pytest.mark.parametrize("tilt", [0, 70, 200])
@pytest.mark.parametrize(("length", "width", "cut"), [(85, 48, 0.5), (60, 58, 0), (70, 60, 0.5)])
def test_the_long_axis_joins_the_middle_of_the_base_to_the_apex(tilt, length, width, cut):
    spacing = (0.4, 0.6)
    (tracing,) = trace_view(cavity(length, width, tilt, spacing, cut), spacing=spacing).tracings
    ends = np.array([tracing.base, tracing.apex]).T
    along, across = (ndimage.map_coordinates(a, ends, order=1) for a in coordinates(tilt, spacing))
    assert along == pytest.approx([43 - length, 43], abs=0.6)
    assert across == pytest.approx([0, 0], abs=1.5)
    assert tracing.segments().shape == (22, 2, 2)


def test_all_frames_have_their_base_at_the_same_end():
    frames = [cavity(85, 48, tilt=5, cut=0.85), cavity(80, 45, tilt=175, cut=0.85)]
    first, second = trace_view(frames).tracings
    assert (first.apex - first.base) @ (second.apex - second.base) > 0


def test_a_loop_has_a_row_for_each_beat_and_their_medians():
    beats = ventricle(replace(loop((1, 0.5, 1), tilt=20), frame_interval=0.05))
    assert [(b["ed_frame"], b["es_frame"]) for b in beats] == [(2, 8), (14, 20), (26, 32)]
    assert beats[1]["es_time_s"] == 1
    weak, strong = true_figures(78.5, 41)[0], true_figures(72, 34)[0]
    assert [beat["esv_ml"] for beat in beats] == pytest.approx([strong, weak, strong], rel=0.02)
    assert beats.medians["esv_ml"] == beats[0]["esv_ml"]
    assert "ed_frame" not in beats.medians


def test_half_a_beat_of_a_failing_heart_is_measured():
    phases = np.sin(np.linspace(0, np.pi / 2, 10)) ** 2
    (beat,) = ventricle(np.array([cavity(85 - 2 * p, 60 - 3 * p) for p in phases]))
    assert beat["ejection_fraction"] == pytest.approx(1 - 83 / 85 * (57 / 60) ** 2, abs=0.01)


def test_two_views_give_elliptical_discs_along_the_longer_axis():
    first = [cavity(85, 48), cavity(72, 34)]
    second = [cavity(62, 30, tilt=30), cavity(74, 40, tilt=30)]  # end-systole first
    beats = ventricle(first, second, spacing=0.7)
    edv, esv = true_figures(85, (48 * 40) ** 0.5)[0], true_figures(72, (34 * 30) ** 0.5)[0]
    assert [beats[0]["edv_ml"], beats[0]["esv_ml"]] == pytest.approx([edv, esv], rel=0.02)
    assert beats[0]["second_ed_frame"] == 1
    assert "foreshortened" in beats.notes[0]


def test_without_a_spacing_there_are_only_ratios():
    first = [cavity(85, 48), cavity(72, 34)]
    finer = [cavity(85, 48, spacing=(0.4, 0.4)), cavity(72, 34, spacing=(0.4, 0.4))]
    for beats in (ventricle(first), ventricle(first, finer)):
        assert not any(key.endswith(("_ml", "_mm", "_px")) for key in beats[0])
        expected = 1 - 72 / 85 * (34 / 48) ** 2
        assert beats[0]["ejection_fraction"] == pytest.approx(expected, abs=0.01)
    scan = vqseg.Image.from_array(first[0], spacing=0.7)
    assert ventricle(first, image=scan) == ventricle(first, spacing=0.7)


def test_the_cavity_is_told_from_wall_atrium_and_background():
    along, across = coordinates(0, (0.7, 0.7))
    frames = []
    for mask in (cavity(85, 48), cavity(72, 34)):
        base = along[mask].min()
        labels = np.where(np.hypot(along, across) < 69, 1, 0)
        labels[(np.hypot(along - base + 10, across) < 16) & (along < base)] = 2
        labels[ndimage.binary_dilation(mask, iterations=10) & (along >= base)] = 3
        frames.append(np.where(mask, 7, labels))
    beats = ventricle(frames)
    assert beats == ventricle([frame == 7 for frame in frames]) == ventricle(frames, value=7)
    assert "Class 7" in beats.notes[0]
    with pytest.raises(InputError, match="hollow"):
        ventricle(frames, value=3)
    with pytest.raises(InputError, match="no class 9"):
        ventricle(frames, value=9)


def test_holes_specks_and_a_bad_frame_change_nothing():
    labels = loop()
    frames = labels.array.copy()
    frames[:, 90:96, 98:104], frames[:, 5:9, 5:9] = 0, 1
    frames[5, 100:104], frames[17] = 0, 0
    beats = ventricle(replace(labels, stack=frames))
    assert beats == ventricle(labels)
    assert "1 of 36 frames" in beats.notes[0]


Y, X = np.mgrid[-60:60, -60:60]
NOT_VENTRICLES = {
    "round": lambda s: np.hypot(Y, X) < 40 * s,
    "hollow": lambda s: np.abs(np.hypot(Y, 1.5 * X) - 45 * s) < 4,
    "strip": lambda s: np.hypot(Y / 55, X / 5) < s,
    "both ends": lambda s: (np.abs(Y) < 45 * s) & (np.abs(X) < 20 * s),
    "pieces": lambda s: np.hypot(Y / 2, np.abs(X) - 30) < 20 * s,
    "edge": lambda s: np.hypot((Y - 40) / 2, X) < 30 * s,
    "pixels": lambda s: np.hypot(Y / 2, X) < 2 * s,
    "no object": lambda s: Y > 100,
    "does not beat": lambda s: cavity(),
    "not an image": lambda s: X + 60,
}


@pytest.mark.parametrize("reason", NOT_VENTRICLES)
def test_what_cannot_be_a_ventricle_is_refused_with_the_reason(reason):
    with pytest.raises(InputError, match=reason):
        ventricle([NOT_VENTRICLES[reason](scale) for scale in (1, 0.8)])


def test_a_still_a_steady_loop_and_a_solid_are_refused():
    with pytest.raises(InputError, match="one frame"):
        ventricle(cavity())
    with pytest.raises(InputError, match="does not beat"):
        ventricle(np.array([np.roll(cavity(), shift, 1) for shift in range(12)]))
    solid = (Y / 50) ** 2 + (X / 25) ** 2 + (np.arange(-25, 25)[:, None, None] / 20) ** 2 < 1
    with pytest.raises(InputError, match="does not beat"):
        ventricle(solid)
    with pytest.raises(InputError, match="slices of a volume"):
        ventricle(solid[25:45])


def test_the_command_takes_loops_and_frames_in_any_format(cli, tmp_path):
    labels = loop(spacing=(0.6, 0.9))
    expected = ventricle(labels).medians
    vqseg.write(labels, tmp_path / "loop.nii.gz")
    slices = replace(labels.grid, shape=(*labels.grid.shape, 36), order="xyz")
    vqseg.write(Labels(np.moveaxis(labels.array, 0, 2)[None], slices), tmp_path / "slices.nii.gz")
    for name, frame in (("ed.png", 2), ("es.png", 8)):
        vqseg.write(Labels.from_array(labels.stack[frame]), tmp_path / name)
    pair = tmp_path / "ed.png", tmp_path / "es.png", "--spacing", "0.6,0.9"
    both = tmp_path / "loop.nii.gz", "--second-view", tmp_path / "loop.nii.gz"
    for arguments in ([tmp_path / "loop.nii.gz"], [tmp_path / "slices.nii.gz"], pair, both):
        row = json.loads(cli("ventricle", *arguments, "--json").out)[0]
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert "median" in cli("ventricle", tmp_path / "loop.nii.gz").out
    assert "--second-view" in cli("ventricle", *both[::2]).err


def test_the_report_draws_the_axis_on_the_cavity_in_each_view(cli, rng, tmp_path):
    labels = loop(tilt=30)
    speckle = (rng.rayleigh(50, labels.array.shape) / (1 + 3 * labels.array)).clip(1, 255)
    scan = vqseg.Image.from_array(speckle.astype("u1"), spacing=0.7, frame_axis=0)
    vqseg.write(labels, path := tmp_path / "Jane Doe.tif")
    vqseg.write(scan, tmp_path / "scan.tif")
    options = "--image", tmp_path / "scan.tif", "--second-view", path, "--report"
    assert cli("ventricle", path, *options, tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert (page.count("<image"), page.count("End-systole of"), "Jane" in page) == (2, 2, False)
    assert f"{100 * ventricle(labels).medians['ejection_fraction']:.2f}" in page
    axis = re.search(r'd="M([^M"]*)M[^"]*" stroke="#f0e442"', page)[1]
    base, apex = np.array(re.findall(r"[\d.]+", axis), float).reshape(2, 2) * 140.7 / 480 - 70.5
    towards_apex = np.array([np.sin(np.pi / 6), -np.cos(np.pi / 6)])  # right and up
    assert np.ravel([base, apex]) == pytest.approx(
        np.outer([-42, 43], towards_apex).ravel(), abs=1.5
    )
    assert cli("ventricle", path, "--report", path).status == 2


def test_a_study_and_a_result_s_report_have_the_ventricle_and_features(cli, rng, tmp_path):
    labels = loop((1,), spacing=(1.2, 1.2))
    noise = rng.normal(0, 4, labels.array.shape)
    scan = vqseg.Image.from_array((150 - 110.0 * labels.array + noise).astype("u1"), frame_axis=0)
    (tmp_path / "scans").mkdir()
    vqseg.write(scan, path := tmp_path / "scans/Jane Doe.tif")
    settings = {"classes": 2, "spacing": 1.2}
    study = vqseg.batch(
        path.parent, tmp_path / "out", "l2lvq", **settings, ventricle=True, features="shape", jobs=1
    )
    (beat,), expected = study.ventricle, ventricle(labels)[0]["ejection_fraction"]
    assert beat["median_ejection_fraction"] == pytest.approx(expected, abs=0.05)
    assert "solidity" in study.table.read_text()

    result, page = vqseg.segment(path, "l2lvq", **settings), tmp_path / "page.html"
    command = "segment", path, "-o", tmp_path / "labels.tif", "--preset", "l2lvq", "--ventricle"
    assert "--report" in cli(*command).err
    assert cli(*command, "--features", "texture", "--report", page).status == 0
    assert "End-systole of beat 1" in page.read_text("utf-8")
    assert "GLCM contrast" in page.read_text("utf-8")
    still = replace(result, labels=replace(result.labels, stack=result.labels.array[[0] * 12]))
    vqseg.write_report(still, path, page, ventricle=True)
    assert "does not beat" in page.read_text("utf-8")
    assert "Jane" not in page.read_text("utf-8")


def test_real_mitral_planes_are_found_from_the_cavity_alone(data):
    for path in sorted((data / "ultrasound/heart/beats").glob("*_labels.png")):
        labels = vqseg.read_labels(path).array
        (tracing,) = trace_view(labels == 1).tracings
        valve = np.argwhere((labels == 1) & ndimage.binary_dilation(labels == 3, iterations=2))
        assert np.linalg.norm(valve.mean(axis=0) - tracing.base) < 0.05 * tracing.length


def test_a_real_loop_contracts_steadily_and_its_placeholder_spacing_is_not_used(data):
    beats = ventricle(data / "ultrasound/loops/heart/mask.nii.gz")
    assert (np.diff(beats.views[0].volumes) < 0).all()
    assert [(beat["ed_frame"], beat["es_frame"]) for beat in beats] == [(0, 17)]
    assert "edv_ml" not in beats[0]


def test_a_second_image_without_its_labels_is_refused():
    with pytest.raises(InputError, match="--second-view"):
        ventricle([cavity(), cavity(75, 36)], second_image=np.zeros((9, 9)))
