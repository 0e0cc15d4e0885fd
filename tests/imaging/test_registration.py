import re
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation

import vqseg
from vqseg import Image, InputError, Labels
from vqseg.core.threads import thread_limit
from vqseg.io.channels import join_channels
from vqseg.phantoms.brain import brain_phantom


@pytest.fixture(scope="module")
def brain():
    return brain_phantom(bias=0.4, lesions=8)


@pytest.fixture(scope="module")
def channels(brain):
    pairs = zip(brain.image.channel_names, brain.image.array, strict=True)
    return {name: Image.from_array(array, affine=brain.image.affine) for name, array in pairs}


def rigid(degrees, shift, centre=(0, 0, 0)):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return from_matvec(turn, np.add(shift, centre) - turn @ centre)


def moved(item, motion):
    return replace(item, grid=replace(item.grid, affine=motion @ item.affine))


def slab(image, first, last, thickness=1):
    """Some slices, with ``thickness`` of them averaged into one."""
    values = image.array[..., first : last - (last - first) % thickness]
    values = values.reshape(*values.shape[:2], -1, thickness).mean(axis=-1)
    slices = from_matvec(np.diag([1.0, 1, thickness]), [0, 0, first + (thickness - 1) / 2])
    return Image.from_array(values, affine=image.affine @ slices)


def error(found, true, mask):
    """Mean millimetres over a mask."""
    points = apply_affine(mask.affine, np.argwhere(mask.array)[::50])
    return np.linalg.norm(apply_affine(found, points) - apply_affine(true, points), axis=1).mean()


@pytest.mark.parametrize(("name", "sign"), [("t2", 1), ("pd", -1), ("ir", 1)])
def test_the_largest_motions_between_contrasts(brain, channels, name, sign):
    true = rigid(sign * np.array([12, -12, 12]), [15, sign * 15, -15])
    found = vqseg.register(moved(channels[name], true), channels["t1"])
    assert error(found, true, brain.mask) < 0.1
    assert_allclose(found[:3, :3] @ found[:3, :3].T, np.eye(3), atol=1e-9)


def test_a_head_that_moved_within_its_grid_and_was_cut_off(brain, channels):
    true = rigid([-8, 5, 10], [9, -12, 7])
    moving = vqseg.resample(channels["t2"], brain.image.grid, np.linalg.inv(true))
    assert error(vqseg.register(moving, channels["t1"]), true, brain.mask) < 0.1


def test_thick_slices_of_part_of_the_brain_either_way_round(brain, channels):
    true = rigid([10, 8, -12], [-12, 15, 10])
    moving = moved(slab(channels["t2"], 14, 44, thickness=3), true)
    found = vqseg.register(moving, channels["t1"])
    assert error(found, true, brain.mask) < 0.25
    assert_allclose(vqseg.register(channels["t1"], moving) @ found, np.eye(4), atol=1e-9)


def test_far_origins_other_axes_z_scores_and_nan(brain, channels):
    true, values = rigid([5, 5, 5], [300, -200, 100]), channels["t2"].array
    values = (values - values.mean()) / values.std()
    values[20:24, 30:34, 20:24] = np.nan
    affine = (true @ brain.image.affine)[:, [2, 0, 1, 3]]
    moving = Image.from_array(values.transpose(2, 0, 1), affine=affine)
    assert error(vqseg.register(moving, channels["t1"]), true, brain.mask) < 0.1


def test_a_whole_head_against_a_stripped_brain(brain, channels):
    head, true = brain_phantom(scalp=True).image, rigid([9, -7, 12], [10, 10, -10])
    found = vqseg.register(moved(channels["t2"], true), head)
    assert error(found, true, brain.mask) < 0.15


def test_pictures_move_in_their_plane(channels):
    fixed, moving = (channels[name].array[..., 26] for name in ("t1", "t2"))
    moving = ndimage.shift(ndimage.rotate(moving, 9, reshape=False, order=1), (2, -3), order=1)
    found = vqseg.register(moving, fixed)
    assert_allclose(found[2], [0, 0, 1, 0], atol=1e-9)
    assert abs(np.degrees(np.arcsin(found[0, 1]))) == pytest.approx(9, abs=0.3)


def test_shapes_with_nothing_but_an_outline():
    fixed = np.zeros((40, 44, 36))
    fixed[8:30, 10:20, 8:26] = fixed[8:16, 10:34, 8:18] = 1
    found = vqseg.register(
        *(Image.from_array(a, affine=np.eye(4)) for a in (np.roll(fixed, 3, 1), fixed))
    )
    assert_allclose(found, rigid([0, 0, 0], [0, 3, 0]), atol=0.1)


@pytest.mark.parametrize("kind", ["noise", "constant", "tiny"])
def test_no_match_is_refused(channels, rng, kind):
    values = rng.random((2, 2, 2) if kind == "tiny" else (40, 40, 40)) * (kind != "constant")
    with pytest.raises(InputError, match="no rigid motion"):
        vqseg.register(Image.from_array(values, affine=channels["t1"].affine), channels["t1"])


def test_threads_change_nothing(channels):
    pair = moved(channels["t2"], rigid([3, 2, 1], [4, 0, 2])), channels["t1"]
    with thread_limit(1):
        alone = vqseg.register(*pair)
    with thread_limit(3):
        assert_array_equal(vqseg.register(*pair), alone)


def test_the_command(brain, channels, cli, tmp_path):
    true = rigid([0, 0, 5], [6, 0, 0])
    moving, fixed, out, truth = (tmp_path / f"{name}.nii" for name in ("t2", "t1", "out", "truth"))
    vqseg.write(moved(channels["t2"], true), moving)
    vqseg.write(moved(brain.truth, true), truth)
    vqseg.write(channels["t1"], fixed)
    run = cli("register", moving, fixed, "-o", out, "--motion", tmp_path / "motion.txt")
    assert "5.0°" in run.out
    assert error(np.loadtxt(tmp_path / "motion.txt"), true, brain.mask) < 0.1
    result = vqseg.read_image(out)
    assert result.grid.matches(brain.image.grid)
    assert np.corrcoef(result.array.ravel(), channels["t2"].array.ravel())[0, 1] > 0.999
    cli("register", moving, fixed, "-o", out, "--labels", truth)
    assert_array_equal(vqseg.read_labels(out).array, brain.truth.array)
    for given in moving, fixed:
        assert "is an input" in cli("register", moving, fixed, "-o", given).err


def test_the_brain_preset_moves_only_channels_that_are_off(brain, channels):
    true = rigid([0, 3, 0], [4, 0, 0])
    aligned = vqseg.segment([channels[n] for n in ("t1", "t2", "ir")], "brain", mask=brain.mask)
    scan = [channels["t1"], channels["t2"], moved(channels["ir"], true)]
    result = vqseg.segment(scan, "brain", mask=moved(brain.mask, true))  # drawn on the third
    assert not any("moved" in note for note in aligned.notes)
    (said,) = re.findall(r"Channel (\d) was moved by (\S+) mm", " ".join(result.notes))
    assert (said[0], float(said[1])) == ("3", pytest.approx(4.3, abs=0.5))
    assert_array_equal(result.labels.array > 0, brain.mask.array > 0)
    assert (result.labels.array == aligned.labels.array).mean() > 0.995


def test_a_trained_model_finds_the_same_lesions_in_a_shifted_channel(brain, channels):
    t1, flair = channels["t1"], channels["ir"]
    model = vqseg.segment([t1, flair], "brain", mask=brain.mask, scribbles=brain.truth).model
    shifted = Image.from_array(np.roll(flair.array, 2, axis=0), affine=flair.affine)
    before, after = (
        vqseg.segment([t1, each], model=model, mask=brain.mask).labels for each in (flair, shifted)
    )
    assert vqseg.evaluate(after, before).dice[4] > 0.95


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize("kind", ["cut", "zeros"])
def test_where_a_later_channel_ends_the_others_label(brain, channels, kind, has_mask):
    t1, t2 = channels["t1"], slab(channels["t2"], 0, 32)
    t2 = vqseg.resample(t2, t1.grid) if kind == "zeros" else t2
    result = vqseg.segment([t1, t2], "brain", mask=brain.mask if has_mask else None)
    alone = vqseg.segment(t1, "brain", mask=brain.mask).labels.array
    assert_array_equal(result.labels.array > 0, brain.mask.array > 0)
    assert (result.labels.array == alone)[..., 32:].mean() > 0.99
    assert not result.map("corrected").array[1, ..., 32:].any()
    assert any("labelled from the others" in note for note in result.notes)


def test_any_preset_takes_a_mask_on_a_later_channels_grid(brain, channels):
    t2 = slab(channels["t2"], 0, 52, thickness=2)
    mask = Labels.from_array(t2.array > t2.array.mean(), affine=t2.affine)
    result = vqseg.segment([channels["t1"], t2], "multispectral", mask=mask, classes=3)
    assert_array_equal(result.labels.array[..., :52] > 0, mask.array.repeat(2, axis=2))
    with pytest.raises(InputError, match="is on the grid"):
        vqseg.segment(channels["t1"], "multispectral", mask=mask)


def test_an_image_with_other_voxels_forgets_the_originals(channels):
    image = join_channels([channels["t1"], slab(channels["t2"], 0, 52, thickness=2)])
    assert list(replace(image, channel_names=("t1", "t2")).originals.channels) == [1]
    assert replace(image, stack=image.stack * 2).originals is None


@pytest.mark.parametrize("name", ["t2", "pd"])
def test_a_known_motion_at_1_mm(data, name):
    folder = data / "brain" / "sim-noise9"
    fixed, moving = (vqseg.read_image(folder / f"{each}.nii.gz") for each in ("t1", name))
    true = rigid([12, 12, -12], [-15, 15, 15], (90, 110, 90))
    found = vqseg.register(moved(moving, true), fixed)
    assert error(found, true, vqseg.read_labels(folder / "mask.nii.gz")) < 0.1


def test_three_real_contrasts_agree_with_each_other(data):
    folder = data / "heads" / "ms-visits" / "visit1"
    t1, t2, flair = (vqseg.read_image(folder / f"{n}.nii.gz") for n in ("t1", "t2", "flair"))
    head = Labels.from_array(t1.array > 200, affine=t1.affine)
    direct = vqseg.register(flair, t1)
    assert error(direct, np.eye(4), head) > 2
    assert error(vqseg.register(flair, t2) @ vqseg.register(t2, t1), direct, head) < 0.4
