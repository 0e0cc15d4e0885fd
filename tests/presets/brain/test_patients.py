"""Heads with a tumour or a cavity, named contrasts, and series."""

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.pipeline.segment import Scan
from vqseg.presets.brain.contrasts import read_contrasts

GREY = ("Cortex", "Thalamus", "Caudate", "Putamen", "Pallidum", "Hippocampus", "Amygdala", "-area")


@pytest.fixture(scope="module")
def head(make_brain):
    return make_brain(head=True, spacing=2.5)


@pytest.fixture(scope="module")
def healthy(head):
    return Scan(head.image("t1"))


def ball(head, number, offset, radius):
    """Mark the brain within ``radius`` mm of a point near a structure."""
    centre = np.argwhere(head.structures == number).mean(axis=0) + np.divide(offset, 2.5)
    distances = 2.5 * np.linalg.norm(np.indices(head.mask.shape).T - centre, axis=-1).T
    return (distances < radius) & head.mask


@pytest.fixture(scope="module")
def tumour(head):
    """A mass that is dark in T1 and bright in FLAIR, and its result."""
    mass = ball(head, 12, (-8, 10, 14), 22)
    weight = ndimage.gaussian_filter(mass.astype(float), 0.6)
    t1, flair = (head.channels[name] for name in ("t1", "ir"))
    channels = [
        scan + weight * (factor * np.median(scan[head.truth == 3]) - scan) * 0.9
        for scan, factor in ((t1, 0.55), (flair, 1.9))
    ]
    scan = Scan(head.image(*channels))
    return mass, scan, scan.segment("brain")


def test_a_tumour_is_abnormal_and_nothing_else(tumour):
    mass, _, result = tumour
    found = result.map("abnormal").array > 0
    assert dice(found, mass) > 0.8
    assert np.array_equal(result.labels.array == 4, found)
    assert result.labels.names[4] == "abnormal"
    assert result.map("mask").array[found].all()
    assert not result.map("structures").array[found].any()
    assert not result.map("lesions").array[found].any()
    assert not result.map("fractions").array[:3, found].any()
    assert (result.probabilities.array[3, found] == 1).all()
    assert result.checks["abnormal"] > 1


def test_a_tumours_bright_rim_is_no_lesion(tumour):
    result = tumour[2]
    beside = ndimage.binary_dilation(result.map("abnormal").array)
    assert not result.map("lesions").array[beside].any()


def test_the_table_has_the_tumour_and_marks_what_it_touches(tumour):
    result = tumour[2]
    row = vqseg.volumes(result)
    assert [key for key in row if key.startswith("abnormal")] == ["abnormal_ml"]
    assert row["abnormal_ml"] == pytest.approx((result.labels.array == 4).sum() / 64, abs=0.01)
    assert row["Left-Putamen_abnormal"] == 1
    assert "Right-Putamen_abnormal" not in row
    parts = sum(row[f"{name}_ml"] for name in ("csf", "grey_matter", "white_matter", "abnormal"))
    assert parts == pytest.approx(row["mask_ml"], abs=0.1)


def test_a_tumour_is_not_taken_for_bias(head, tumour):
    mass, _, result = tumour
    before = head.segment("t1", "ir", mask=None).map("corrected").array[1]
    distance = ndimage.distance_transform_edt(~mass)
    around = (distance > 2) & (distance < 6) & (head.truth == 3)
    after = result.map("corrected").array[1]
    assert np.median(after[around] / before[around]) == pytest.approx(1, abs=0.015)


def test_a_healthy_head_has_nothing_abnormal(healthy):
    result = healthy.segment("brain")
    assert result.classes == (1, 2, 3)
    assert vqseg.volumes(result)["abnormal_ml"] == result.checks["abnormal"] == 0


def test_the_structures_add_up_to_the_tissues(healthy):
    result = healthy.segment("brain")
    row = vqseg.volumes(result)
    grey = sum(size for key, size in row.items() if key.removesuffix("_ml").endswith(GREY))
    assert grey + row["brainstem_grey_matter_ml"] == pytest.approx(row["grey_matter_ml"], abs=0.01)
    structures = sum(size for key, size in row.items() if not key[0].islower())
    assert structures == pytest.approx(row["mask_ml"], abs=0.05)


def test_no_solid_structure_covers_a_resection(head, healthy, rng):
    cavity = ndimage.binary_dilation(np.isin(head.structures, (17, 18)), iterations=2) & head.mask
    t1 = head.channels["t1"].copy()
    t1[cavity] = rng.normal(np.quantile(t1[head.structures == 4], 0.3), 20, cavity.sum())
    result = head.segment(t1, mask=None)
    before, after = (vqseg.volumes(run) for run in (healthy.segment("brain"), result))
    assert after["Left-Hippocampus_ml"] < 0.1 * before["Left-Hippocampus_ml"]
    assert np.isin(result.map("structures").array[cavity], (2, 3, 17, 18)).mean() < 0.1


@pytest.mark.parametrize(("value", "names"), [(4, {}), (9, {9: "Tumour"})])
def test_what_is_painted_abnormal_leaves_the_structures(head, healthy, value, names):
    """Nothing is found here without the strokes."""
    painted = ball(head, 12, (0, 0, 0), 9)
    strokes = np.where(painted, value, 0 if value == 4 else head.dabs()).astype(np.uint8)
    labels = vqseg.Labels(strokes[np.newaxis], healthy.image.grid, names)
    result = healthy.segment("brain", scribbles=labels)
    found = result.map("abnormal").array > 0
    assert found[painted].all()
    assert not found[len(found) // 2 + 2 :].any()  # though the other putamen looks the same
    assert np.array_equal(result.labels.array == value, found)
    assert result.classes == (1, 2, 3, value)
    assert not result.map("structures").array[found].any()
    assert vqseg.volumes(result)["Left-Putamen_abnormal"] == 1


def test_a_class_with_another_name_is_not_abnormal(head, healthy):
    strokes = np.uint8(4 * (head.structures == 12))[np.newaxis]
    labels = vqseg.Labels(strokes, healthy.image.grid, {4: "putamen"})
    assert not healthy.segment("brain", scribbles=labels).map("abnormal").array.any()


@pytest.mark.parametrize("denied", [False, True])
def test_a_stroke_of_a_tissue_keeps_a_finding_unless_it_crosses_it(head, tumour, denied):
    mass, scan, unpainted = tumour
    place = mass[:: 1 if denied else -1]
    strokes = np.uint8(3) * (ndimage.binary_erosion(place, iterations=6) & (head.truth == 3))
    labels = vqseg.Labels(strokes[np.newaxis], scan.image.grid, unpainted.labels.names)
    result = scan.segment("brain", scribbles=labels)
    expected = (unpainted.labels.array == 4) & (not denied)
    assert np.array_equal(result.labels.array == 4, expected)
    assert np.array_equal(result.map("abnormal").array, expected)
    assert (result.labels.array == unpainted.labels.array)[head.mask & ~mass].mean() > 0.95


def test_lesions_are_where_their_probability_passes_a_half(make_brain):
    patient = make_brain(1, head=True, spacing=3, lesions=15)
    result = patient.segment("t1", "ir", mask=None)
    probability = result.map("lesion_probability").array
    assert np.array_equal(probability > 0.5, result.map("lesions").array)
    truth = patient.truth == 4
    assert truth[probability > 0.9].mean() > truth[(probability > 0.1) & (probability < 0.5)].mean()
    assert 0 <= probability.min() < probability.max() <= 1


@pytest.mark.parametrize(
    ("name", "contrast"),
    [
        ("sub-01_T1w.nii.gz", "T1w"),
        ("sub-01_ce-gad_T1w.nii", "T1ce"),
        ("sub-01_acq-1.5T_FLAIR.nii.gz", "FLAIR"),
        ("sub-01_task-rest_bold.nii", "bold"),
        ("t2.nii", "T2w"),
        ("t2_tirm_dark-fluid.nii", None),
        ("patient_t2.nii", None),
        ("sag_T1_FLAIR.nii", None),
    ],
)
def test_only_a_plain_suffix_settles_a_contrast(name, contrast, tmp_path):
    vqseg.write(vqseg.Image.from_array(np.ones((2, 2, 2)), spacing=1), tmp_path / name)
    assert read_contrasts(vqseg.read_image(tmp_path / name), None) == [contrast]


def test_a_named_contrast_counts_and_a_disagreement_is_reported(healthy):
    result = healthy.segment("brain", contrasts=["FLAIR"])
    assert "lesions" in result.maps
    assert "taken as FLAIR, as it is named, but it looks like T1w" in " ".join(result.notes)
    assert result.checks["contrast"] > 1
    assert not healthy.segment("brain", contrasts="t1").notes


@pytest.mark.parametrize(
    ("preset", "contrasts", "message"),
    [
        ("brain", ["T1w", "T2w"], "2 contrast.s. for the 1 channel"),
        ("brain", ["T3w"], "expected one of T1w"),
        ("multispectral", ["T1w"], "takes no contrasts"),
    ],
)
def test_wrong_contrasts_are_refused(healthy, preset, contrasts, message):
    with pytest.raises(vqseg.InputError, match=message):
        healthy.segment(preset, contrasts=contrasts)


def test_an_offset_changes_no_volume(head, healthy):
    plain = vqseg.volumes(healthy.segment("brain"))
    shifted = vqseg.volumes(head.segment(head.channels["t1"] + 3000, mask=None))
    assert shifted == pytest.approx(plain, rel=0.002, abs=0.01)


def test_a_loose_mask_changes_no_volume(head, healthy):
    loose = head.segment("t1", mask=ndimage.binary_dilation(head.mask, iterations=2))
    assert vqseg.volumes(loose) == pytest.approx(vqseg.volumes(healthy.segment("brain")), rel=0.01)


@pytest.mark.parametrize(("kind", "frames"), [("bold", 30), ("dwi", 14), ("dwi", 4)])
def test_a_series_gets_its_mask(make_brain, rng, kind, frames):
    head = make_brain(head=True, spacing=3.5)
    t2 = head.channels["t2"] * np.where(head.mask, 1, 0.2)  # fat is suppressed
    weighted = t2 * np.where(head.truth == 1, 0.05, 0.45) if kind == "dwi" else t2
    series = np.abs(rng.normal([weighted, t2, *[weighted] * (frames - 2)], 0.05 * t2.max()))
    grid = head.image("t1").grid
    result = vqseg.segment(vqseg.Image(np.float32(series[:, np.newaxis]), grid), "brain")
    assert dice(result.map("mask").array > 0, head.mask) > 0.95
    assert "no T1-weighted channel" in " ".join(result.notes)


def test_vessels_with_contrast_agent_are_csf(head, healthy, rng):
    ridges = np.abs(ndimage.gaussian_filter(rng.normal(size=head.mask.shape), 2))
    vessels = (head.truth == 1) & (ridges < np.quantile(ridges, 0.2))
    t1 = head.channels["t1"]
    result = head.segment(np.where(vessels, 1.8 * np.median(t1[head.truth == 3]), t1), mask=None)
    assert np.mean(result.labels.array[vessels] <= 1) > 0.9
    assert "If that is contrast agent" in " ".join(result.notes)
    plain, enhanced = (vqseg.volumes(run) for run in (healthy.segment("brain"), result))
    for key in ("grey_matter_ml", "white_matter_ml"):
        assert enhanced[key] == pytest.approx(plain[key], rel=0.03)


@pytest.mark.parametrize("order", [1, -1])
def test_faint_values_beyond_a_channels_field_are_no_signal(head, healthy, rng, order):
    flair = head.channels["ir"].copy()
    back = int(np.quantile(np.nonzero(head.mask)[1], 0.25))
    flair[:, :back] = rng.uniform(0, 0.01 * flair[head.mask].mean(), flair[:, :back].shape)
    result = head.segment(*["t1", flair][::order], mask=None)
    assert f"Channel {2 if order == 1 else 1} misses" in " ".join(result.notes)
    whole, row = vqseg.volumes(healthy.segment("brain")), vqseg.volumes(result)
    assert row["grey_matter_ml"] == pytest.approx(whole["grey_matter_ml"], rel=0.03)
    assert row["abnormal_ml"] == 0
    assert row["lesions_ml"] < 0.5


def test_a_header_that_exchanges_front_and_top_is_refused(head):
    padded = np.pad(head.channels["t1"] ** 0.5, [(0, 0), (5, 5), (10, 10)], mode="edge")
    nodding = ndimage.rotate(padded, -25, (1, 2), False, order=1, mode="nearest")
    with pytest.raises(vqseg.InputError, match="no human head"):
        head.segment(nodding.swapaxes(1, 2)[:, ::-1, ::-1], mask=None)


def test_an_empty_skull_is_refused(data):
    with pytest.raises(vqseg.InputError, match="no human head"):
        vqseg.segment(data / "heads/odd/skull-ct.nii.gz", "brain")


def test_a_ventricle_counts_its_choroid_plexus(head, healthy, rng):
    t1 = head.channels["t1"].copy()
    plexus = ndimage.binary_erosion(head.structures == 4) & (rng.random(t1.shape) < 0.3)
    t1[plexus] = np.median(t1[head.structures == 3])
    runs = healthy.segment("brain"), head.segment(t1, mask=None)
    before, after = (vqseg.volumes(run)["Left-Lateral-Ventricle_ml"] for run in runs)
    assert before - after < 0.5 * plexus.sum() / 64
