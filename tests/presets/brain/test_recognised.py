"""Heads in which the networks find a human brain."""

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.pipeline.segment import Scan
from vqseg.presets.brain import preset
from vqseg.presets.brain.networks import FOLDER
from vqseg.presets.contract import Task


@pytest.fixture(scope="module")
def head(make_brain):
    return make_brain(head=True)


@pytest.fixture(scope="module")
def result(head):
    return head.segment("t1", mask=None)


@pytest.fixture(scope="module")
def patient(make_brain):
    return make_brain(1, head=True, lesions=15)


@pytest.fixture(scope="module")
def scan(patient):
    return Scan(patient.image("t1", "ir"))


def solid(result):
    volumes = vqseg.volumes(result)
    return np.array([volumes["grey_matter_ml"], volumes["white_matter_ml"]])


def test_a_raw_head_gives_its_mask_and_tissues(head, result):
    assert dice(result.map("mask").array > 0, head.mask) > 0.975
    assert np.array_equal(result.map("mask").array > 0, result.labels.array > 0)
    assert head.dice(result, (2, 3)) > 0.94
    assert not result.notes
    assert max(result.checks.values()) < 1


def test_structures_have_freesurfers_numbers_and_sides(head, result):
    structures = result.map("structures")
    assert len(structures.names) == 32
    assert structures.names[53] == "Right-Hippocampus"
    assert np.array_equal(structures.array > 0, result.labels.array > 0)
    for number in (2, 41, 3, 42, 4, 43, 8, 47, 10, 49, 12, 51, 16, 17, 53):
        assert dice(structures.array == number, head.structures == number) > 0.72, number


def test_deep_nuclei_are_grey_though_they_look_half_white(head, result):
    assert np.mean(result.labels.array[np.isin(head.structures, (10, 49, 12, 51))] == 2) > 0.9


@pytest.mark.parametrize("channel", ["t2", "pd", "ir"])
def test_any_contrast_alone(head, channel):
    result = head.segment(channel, mask=None)
    assert dice(result.labels.array > 0, head.mask) > 0.96
    assert head.dice(result, (2, 3)) > 0.85


def test_axes_scale_and_offset_change_nothing(head, result):
    def turned(array):
        return array[::-1, :, ::-1].transpose(2, 0, 1)

    affine = (head.affine @ np.diag([-1, 1, -1, 1]))[:, [2, 0, 1, 3]]
    image = vqseg.Image.from_array(turned(head.channels["t1"]) / 300 - 1, affine=affine)
    found = vqseg.segment(image, "brain").map("structures").array
    assert np.mean(found != turned(result.map("structures").array)) < 0.002


def test_thick_slices_that_miss_the_top(make_brain):
    thick = make_brain(head=True, spacing=(2, 2, 5))
    image = vqseg.Image.from_array(thick.channels["t1"][..., :-10], affine=thick.affine)
    result = vqseg.segment(image, "brain")
    assert dice(result.labels.array > 0, thick.mask[..., :-10]) > 0.96
    assert result.checks["cut-off brain"] > 1
    assert "outside the scan" in result.notes[0]


def test_a_stripped_brain_keeps_its_own_mask(head):
    result = head.segment(head.channels["t1"] * head.mask, mask=None)
    assert dice(result.labels.array > 0, head.mask) > 0.999
    assert dice(result.map("structures").array == 10, head.structures == 10) > 0.8


@pytest.mark.parametrize("channel", ["t1", "t2"])
def test_skull_and_scalp_in_a_wide_mask_get_0(head, result, channel):
    result = result if channel == "t1" else head.segment(channel, mask=None)
    outside = ndimage.distance_transform_edt(~head.mask, 2)
    wide = head.segment(channel, mask=outside < 10)
    assert np.mean(wide.labels.array[(outside > 3) & (outside < 10)] > 0) < 0.03
    np.testing.assert_allclose(solid(wide), solid(result), rtol=0.02)


def test_fat_at_the_rim_of_a_tight_mask_is_kept_out_of_white_matter(head, rng):
    rim = head.mask & ~ndimage.binary_erosion(head.mask) & (head.truth == 1)
    fat = rim & (rng.random(rim.shape) < 0.05)
    labels = head.segment(np.where(fat, 950, head.channels["t1"])).labels.array
    assert np.mean(labels[fat] == 3) < 0.5  # by its signal, all of it is


def test_a_mask_of_half_the_brain_is_kept_to_and_flagged(head):
    half = head.mask & (np.arange(len(head.mask)) < len(head.mask) // 2)[:, None, None]
    result = head.segment("t1", mask=half)
    assert not result.map("structures").array[~half].any()
    assert result.checks["implausible mask"] > 1


def test_volumes_follow_atrophy(head, result, rng):
    t1 = head.channels["t1"].copy()
    surface = np.argwhere((head.truth == 2) & ndimage.binary_dilation(head.truth == 1) & (t1 > 550))
    t1[tuple(rng.permutation(surface)[: np.count_nonzero(head.truth == 2) // 50].T)] = 250
    loss = 1 - solid(head.segment(t1, mask=None))[0] / solid(result)[0]
    assert 0.013 < loss < 0.03


def test_a_head_that_lies_otherwise_than_its_header_says_is_refused(head):
    with pytest.raises(vqseg.InputError, match="no human head"):
        head.segment(head.channels["t1"].transpose(1, 2, 0), mask=None)


def test_lesions_are_found_and_count_as_white_matter(patient, scan):
    result = scan.segment("brain")
    lesions = result.map("lesions").array > 0
    assert dice(lesions, patient.truth == 4) > 0.75
    assert (result.labels.array[lesions] == 3).all()
    assert np.isin(result.map("structures").array[lesions], (2, 41, 7, 46, 16)).all()
    assert result.model.settings["contrasts"] == ["T1-weighted", "fluid-suppressed (FLAIR)"]
    assert min(result.model.settings["weights"]) > 0.05
    assert result.checks["registration"] < 1


def test_a_channel_counts_on_the_border_where_it_agrees(head, rng):
    """This T2 tells grey from white matter well, but flow leaves its CSF anywhere."""
    t1 = head.channels["t1"] + rng.normal(0, 70, head.mask.shape)
    flow = ndimage.gaussian_filter(rng.normal(size=head.mask.shape), 2)
    t2 = head.channels["t2"] + (head.truth == 1) * 250 * np.tanh(flow / flow.std())
    alone, both = head.segment(t1), head.segment(t1, t2)
    assert head.dice(both, [3]) > head.dice(alone, [3]) + 0.005
    assert head.dice(both, [1]) > head.dice(alone, [1]) - 0.01
    assert both.model.settings["weights"][1] > 0.15


def test_ghosts_are_flagged(head):
    t1 = head.channels["t1"]
    wide = np.pad(t1, [(0, 0), (20, 20), (0, 0)])
    ghosts = 0.2 * sum(np.roll(wide, shift, axis=1) for shift in (-45, -30, 30, 45))
    assert head.segment(wide + ghosts * 0.8, mask=None).checks["ghosting"] > 1


def test_a_healthy_head_has_next_to_none(head):
    assert vqseg.volumes(head.segment("ir", "t1", mask=None))["lesions_ml"] < 0.5


def test_lesions_need_a_flair(result):
    with pytest.raises(vqseg.InputError, match="is a FLAIR"):
        result.map("lesions")


def test_a_channel_that_does_not_overlay_is_flagged(head):
    task = Task(head.image("t1", np.roll(head.channels["t2"], 3, axis=1)))
    assert preset.segment(task).checks["registration"] > 1


def test_one_dab_on_a_lesion_starts_from_all_that_were_found(patient, scan):
    unlabelled = dice(scan.segment("brain").map("lesions").array > 0, patient.truth == 4)
    result = scan.segment("brain", scribbles=patient.dabs(count=1))
    assert patient.dice(result, [4]) > unlabelled - 0.02
    assert np.array_equal(result.map("lesions").array, result.labels.array == 4)


def test_training_learns_structures_and_still_serves_a_slice(head, patient):
    def convention(brain):
        return np.where(np.isin(brain.structures, (17, 53)), 7, np.minimum(brain.truth, 3))

    sample = preset.sample(Task(patient.image("t1")), convention(patient)[np.newaxis])
    model = preset.learn([sample], 0)
    assert head.dice(head.segment("t1", mask=None, model=model), [7], convention(head)) > 0.7
    plane = (head.channels["t1"] * head.mask)[:, :, 62]
    labels = vqseg.segment(plane, model=model, spacing=2).labels.array
    assert np.mean((labels == head.truth[:, :, 62])[head.mask[:, :, 62]]) > 0.85


def test_one_oddly_labelled_patient_does_not_spoil_the_lesions(patient, scan, tmp_path):
    task, found = scan.task_for("brain"), scan.segment("brain").map("lesions").array > 0
    some = (patient.truth == 4) & (np.arange(len(found)) < len(found) // 2)[:, None, None]
    preset.learn([preset.sample(task, np.uint8(some)[np.newaxis] * 5)], 0).save(
        tmp_path / "a.vqseg"
    )
    result = scan.segment(model=tmp_path / "a.vqseg")
    assert np.array_equal(result.labels.array == 5, found)
    assert np.array_equal(result.probabilities.array[1] > 0.5, found)


def test_a_shipped_network_is_no_model_to_give(head):
    with pytest.raises(vqseg.InputError, match="Leave that model out"):
        head.segment("t1", model=FOLDER / "finder.vqseg")


def test_the_command(cli, tmp_path):
    assert cli("phantom", "head", "-o", tmp_path, "--lesions", "9", "--spacing", "2.5").status == 0
    files = {name: tmp_path / f"{name}.nii" for name in ("save-mask", "structures", "lesions")}
    options = [part for name, path in files.items() for part in (f"--{name}", path)]
    scans = [tmp_path / "t1.nii.gz", tmp_path / "ir.nii.gz"]
    assert (
        cli("segment", *scans, "--preset", "brain", "-o", tmp_path / "a.nii", *options).status == 0
    )
    assert vqseg.evaluate(files["save-mask"], tmp_path / "mask.nii.gz").dice[1] > 0.96
    assert vqseg.evaluate(files["structures"], tmp_path / "structures.nii.gz").dice[49] > 0.8
    assert vqseg.read_labels(files["lesions"]).array.any()


def test_a_real_head(data):
    folder = data / "heads/ixi/test/IXI052"
    found = vqseg.segment(folder / "t1.nii.gz", "brain").map("structures")
    true = vqseg.read_labels(folder / "structures.nii.gz")
    assert dice(found.array > 0, true.array > 0) > 0.97
    assert vqseg.evaluate(found, true).mean_dice > 0.8


def test_real_lesions_in_thick_slices(data):
    folder = data / "heads/clinic/case465"
    result = vqseg.segment([folder / "t1.nii.gz", folder / "flair.nii.gz"], "brain")
    assert vqseg.evaluate(result.map("lesions"), folder / "lesions.nii.gz").dice[1] > 0.68
