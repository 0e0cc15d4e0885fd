import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import vqseg
from vqseg import Image, InputError
from vqseg.analysis.metrics import dice
from vqseg.imaging.registration.template import mni152
from vqseg.imaging.warp import find_least_jacobians
from vqseg.phantoms.head import head_phantom
from vqseg.presets.brain.morphometry import matching
from vqseg.presets.brain.recognition import recognise


@pytest.fixture(scope="module")
def head():
    return head_phantom()


def channel(phantom, number):
    return Image(phantom.image.stack[:, number : number + 1], phantom.image.grid)


@pytest.fixture(scope="module")
def result(head):
    return vqseg.segment(channel(head, 0), "brain")


def centre_of(labels, *values):
    return apply_affine(labels.affine, np.argwhere(np.isin(labels.array, values)).mean(axis=0))


def test_the_regions_divide_the_cortex_and_lie_where_their_names_say(result):
    parcels, structures = result.map("parcels"), result.map("structures").array
    assert len(parcels.names) == 98
    assert np.array_equal(parcels.array % 2 == 1, structures == 3)
    assert np.array_equal(parcels.array > 0, np.isin(structures, (3, 42)))
    numbers = {name: value for value, name in parcels.names.items()}
    back_to_front = ["OccipitalPole", "SuperiorParietalLobule", "PostcentralGyrus"]
    back_to_front += ["PrecentralGyrus", "MiddleFrontalGyrus", "FrontalPole"]
    for side, sign in ("L", -1), ("R", 1):
        centres = np.array([centre_of(parcels, numbers[f"{n}_{side}"]) for n in back_to_front])
        assert (sign * centres[:, 0] > 0).all()
        assert (np.diff(centres[:, 1]) > 0).all()


def test_the_table_adds_up_and_grows_only_on_request(result):
    plain, row = vqseg.volumes(result), vqseg.volumes(result, morphometry=True)
    assert not [key for key in plain if "thickness" in key or "Cuneus" in key]
    lobes = [size for key, size in row.items() if key.endswith("Lobe_L_ml")]
    parts = [row[f"{name}_ml"] for name in result.map("parcels").names.values() if name[-1] == "L"]
    assert (len(lobes), len(parts)) == (5, 49)
    assert sum(lobes) == pytest.approx(row["Left-Cerebral-Cortex_ml"], abs=0.01)
    assert sum(parts) == pytest.approx(sum(lobes), abs=0.01)
    assert row["cortex_thickness_mm"] == pytest.approx(3, abs=0.5)  # the phantom's
    assert not result.map("thickness").array[result.map("parcels").array == 0].any()


@pytest.mark.parametrize("order", [1, -1])
def test_a_channel_that_misses_part_of_the_brain_leaves_the_thickness_alone(head, result, order):
    t1, flair = head.image.array[0], head.image.array[3].copy()
    flair[:, : int(np.quantile(np.nonzero(head.mask.array)[1], 0.05))] = 0
    image = Image.from_array([t1, flair][::order], affine=head.image.affine, channel_axis=0)
    partial = vqseg.segment(image, "brain")
    assert "misses" in " ".join(partial.notes)
    expected, found = (
        vqseg.volumes(run, morphometry=True)["cortex_thickness_mm"] for run in (result, partial)
    )
    assert found == pytest.approx(expected, abs=0.1)


def test_thick_slices_have_regions_but_no_thickness():
    result = vqseg.segment(channel(head_phantom(spacing=(2, 2, 4)), 0), "brain")
    row = vqseg.volumes(result, morphometry=True)
    assert "Cuneus_L_ml" in row
    assert "cortex_thickness_mm" not in row
    with pytest.raises(InputError, match="thinner than the scan's slices"):
        result.map("thickness")


def test_maps_in_mni_space_overlay_the_template_and_keep_their_volumes(result):
    template, fractions = mni152(), result.map("mni_fractions")
    assert fractions.grid.matches(template.grid)
    assert dice(fractions.array[1:].sum(axis=0) > 0.5, template.array > 110) > 0.9
    kept = result.map("mni_modulated").array.sum(axis=(1, 2, 3), dtype=float) / 1000
    row = vqseg.volumes(result)
    assert kept == pytest.approx(
        [row[f"{n}_ml"] for n in ("csf", "grey_matter", "white_matter")], 0.01
    )
    assert result.request("mni").checks["template fit"] < 1
    # The centres of the hippocampi in MNI space are near (±26, -21, -15).
    moved = vqseg.resample(result.map("structures"), template.grid, result.map("mni_transform"))
    assert np.linalg.norm(centre_of(moved, 17) - (-26, -21, -15)) < 4
    back = vqseg.resample(moved, result.labels.grid, result.map("mni_inverse"))
    assert (back.array == result.map("structures").array)[result.labels.array > 0].mean() > 0.97


def test_two_people_in_two_contrasts(head):
    other = head_phantom(1)
    turn = Rotation.from_euler("xyz", [12, -6, 8], degrees=True).as_matrix()
    true = from_matvec(turn * (1.08, 0.94, 1.02), [20, -10, 30])
    moving = replace(
        channel(other, 1), grid=replace(head.image.grid, affine=true @ head.image.affine)
    )
    warp = vqseg.register(moving, channel(head, 0), kind="deformable")
    assert find_least_jacobians(warp.field).min() > 0
    points = apply_affine(head.image.affine, np.argwhere(head.mask.array))
    errors = apply_affine(warp.affine, points) - apply_affine(true, points)
    assert np.linalg.norm(errors, axis=1).mean() < 1.5
    labels = replace(other.structures, grid=moving.grid)
    before, after = (
        dice(
            vqseg.resample(labels, head.image.grid, transform).array == 2,
            head.structures.array == 2,
        )
        for transform in (true, warp)
    )
    assert after > before + 0.03


def test_abnormal_tissue_does_not_pull_the_warp_and_a_wrong_match_trips_the_check(head):
    found = recognise(channel(head, 0), [None])
    posteriors, grid = found.posteriors, head.image.grid
    healthy = matching.describe_brain(grid, found.detection, posteriors, None)
    middle = np.argwhere(posteriors.brain).mean(axis=0) + np.array([20, 0, 10])
    cavity = np.linalg.norm(np.indices(posteriors.cells.shape).T - middle, axis=-1).T < 12
    damaged = replace(posteriors, probabilities=posteriors.probabilities * ~cavity)
    pulled, spared = (
        matching.find_warp(matching.describe_brain(grid, found.detection, damaged, mask), healthy)
        for mask in (None, cavity)
    )
    assert np.abs(pulled.field).max() > 1
    assert np.abs(spared.field).max() < 0.2
    shifted = replace(spared, affine=from_matvec(np.eye(3), [0, 8, 0]))
    assert matching.check_fit(healthy, healthy, shifted)["template fit"] > 1


def test_folds_tell_one_person_from_two(head):
    brains = []
    for image in channel(head, 0), channel(head, 1), channel(head_phantom(1), 0):
        found = recognise(image, [None])
        brains.append(matching.describe_brain(image.grid, found.detection, found.posteriors, None))
    same, other = (matching.correlate_folds(brains[0], each, np.eye(4)) for each in brains[1:])
    assert other < matching.SAME_FOLDS < same


def test_the_command_levels_a_head_and_refuses_a_wrong_name_first(head, cli, tmp_path):
    vqseg.write(channel(head, 0), scan := tmp_path / "t1.nii")
    arguments = "register", scan, "mni152", "-o", tmp_path / "out.nii"
    assert (
        ".nii.gz" in cli(*arguments, "--kind", "deformable", "--transform", tmp_path / "a.tfm").err
    )
    cli(*arguments, "--transform", tmp_path / "rigid.txt", "--inverse", tmp_path / "back.txt")
    rigid = np.loadtxt(tmp_path / "rigid.txt")
    assert np.allclose(np.loadtxt(tmp_path / "back.txt") @ rigid, np.eye(4), atol=1e-4)
    assert np.allclose(rigid[:3, :3] @ rigid[:3, :3].T, np.eye(3))
    assert np.linalg.norm(apply_affine(rigid, [-25, -20, -14]) - centre_of(head.structures, 17)) < 5
    assert vqseg.read_image(tmp_path / "out.nii").grid.matches(mni152().grid)


def test_a_plain_run_loads_none_of_it():
    code = "import sys, vqseg.presets.brain.preset, vqseg.pipeline.register, vqseg.io.transforms;"
    code += "sys.exit('vqseg.prototypes.kernels.warps' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_regions_of_a_real_head(data):
    folder = data / "heads/ixi/test/IXI052"
    found = vqseg.segment(folder / "t1.nii.gz", "brain").map("parcels")
    true = vqseg.read_labels(folder / "parcels.nii.gz")
    assert np.mean([dice(found.array == n, true.array == n) for n in found.names]) > 0.78


def test_a_real_cortex_that_loses_a_fifth_of_a_millimetre(data):
    folder = data / "heads/rescans/1003a"
    image = vqseg.read_image(folder / "t1.nii.gz")
    cortex = np.isin(vqseg.read_labels(folder / "structures.nii.gz").array, (3, 42))
    t1 = np.float32(image.array)
    grey, slopes = np.median(t1[cortex]), np.array(np.gradient(ndimage.gaussian_filter(t1, 0.5)))
    places = np.indices(t1.shape) + 0.2 * slopes / (np.linalg.norm(slopes, axis=0) + 1e-3)
    gain = ndimage.map_coordinates(t1, places).clip(grey) - t1.clip(grey)
    before, after = (
        vqseg.volumes(
            vqseg.segment(Image.from_array(array, affine=image.affine), "brain"), morphometry=True
        )
        for array in (t1, t1 + gain * ndimage.binary_dilation(cortex))
    )
    assert 0.16 < before["cortex_thickness_mm"] - after["cortex_thickness_mm"] < 0.24


@pytest.mark.parametrize(
    "pair", [("clinic/case465", "clinic/case755"), ("ixi/test/IXI057", "ixi/test/IXI059")]
)
def test_two_real_people_have_no_rigid_match(data, pair):
    with pytest.raises(InputError, match="Between people"):
        vqseg.register(*(data / "heads" / case / "t1.nii.gz" for case in pair))


@pytest.mark.parametrize("case", ["gliomas/2013-20", "clinic/case465"])
def test_one_person_has_a_rigid_match_even_in_poor_scans(data, case):
    found = vqseg.register(*(data / "heads" / case / f"{n}.nii.gz" for n in ("flair", "t1")))
    assert np.degrees(Rotation.from_matrix(found[:3, :3]).magnitude()) < 2  # they come registered
