import nibabel
import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.core.threads import thread_limit
from vqseg.imaging.filters import gaussian


@pytest.mark.parametrize(
    ("channels", "least"),
    [("t1", 0.94), ("t2", 0.93), ("pd", 0.82), ("ir", 0.9), ("t2 ir", 0.94), ("t1 t2 pd", 0.96)],
)
def test_every_contrast_gives_the_same_tissue_numbers(brain, channels, least):
    assert brain.dice(brain.segment(*channels.split())) > least


def test_anatomy_names_the_tissues_when_brightness_misleads(brain):
    assert brain.dice(brain.segment(1400 - brain.channels["t1"])) > 0.9


def test_order_of_channels_and_threads_change_nothing(brain):
    with thread_limit(1):
        first = brain.segment("t1", "t2", "pd")
    with thread_limit(3):
        second = brain.segment("pd", "t1", "t2")
    assert np.array_equal(first.labels.array, second.labels.array)


def test_order_and_direction_of_axes_change_nothing(brain):
    def turned(array):
        return array[::-1].transpose(2, 0, 1)

    affine = (brain.affine @ np.diag([-1, 1, 1, 1]))[:, [2, 0, 1, 3]]
    image = vqseg.Image.from_array(turned(brain.channels["t1"]), affine=affine)
    labels = vqseg.segment(image, "brain", mask=turned(brain.mask)).labels.array
    assert np.array_equal(labels, turned(brain.segment("t1").labels.array))


def test_contrasts_stacked_in_one_file_are_channels(brain, tmp_path):
    stacked = np.stack([brain.channels["t1"], brain.channels["t2"]], axis=-1)
    nibabel.save(nibabel.Nifti1Image(stacked, brain.affine), tmp_path / "both.nii")
    labels = vqseg.segment(tmp_path / "both.nii", "brain", mask=brain.mask).labels.array
    assert np.array_equal(labels, brain.segment("t1", "t2").labels.array)


def test_oblique_grid(brain):
    cos, sin = np.cos(0.5), np.sin(0.5)
    rotation = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    image = vqseg.Image.from_array(brain.channels["t1"], affine=rotation @ brain.affine)
    assert brain.dice(vqseg.segment(image, "brain", mask=brain.mask)) > 0.94


@pytest.mark.parametrize("kind", ["noise", "blurred", "shifted", "blobs", "half blank"])
def test_a_poor_channel_does_no_harm(brain, rng, kind):
    t2, noise = brain.channels["t2"], rng.random(brain.mask.shape)
    extra = {
        "noise": noise,
        "blurred": gaussian(brain.channels["t1"], 2),
        "shifted": np.roll(t2, 2, axis=0),
        "blobs": gaussian(noise, 3),
        "half blank": t2 * (np.arange(t2.shape[2]) > 20),
    }[kind]
    channels = ("t1", extra) if kind == "shifted" else (extra, "t1")  # the first stays in place
    assert brain.dice(brain.segment(*channels)) > brain.dice(brain.segment("t1")) - 0.01


def test_channels_help_against_noise(make_brain):
    noisy = make_brain(noise=0.1)
    assert noisy.dice(noisy.segment("t1", "t2", "ir")) > noisy.dice(noisy.segment("t1")) + 0.02


def test_smoothing_improves_on_the_nearest_prototype(make_brain):
    noisy = make_brain(noise=0.1, bias=0)
    result = noisy.segment("t1")
    gaps = np.abs(noisy.channels["t1"][..., None] - result.model.prototypes[:3, 0])
    plain = (1 + gaps.argmin(axis=-1)) * noisy.mask
    unsmoothed = np.mean([dice(plain == value, noisy.truth == value) for value in (1, 2, 3)])
    assert noisy.dice(result) > unsmoothed + 0.03


def test_strong_bias_is_removed_and_saved(make_brain):
    shaded, clean = make_brain(bias=0.8), make_brain(bias=0)
    result = shaded.segment("t1")
    assert shaded.dice(result) > 0.93
    white = clean.truth == 3
    ratio = result.map("corrected").array[white] / clean.channels["t1"][white]
    assert np.std(ratio) < 0.02
    field = shaded.channels["t1"][shaded.mask] / result.map("corrected").array[shaded.mask]
    assert np.log(field).mean() == pytest.approx(0, abs=0.01)


def test_a_large_lesion_is_not_taken_for_bias(brain):
    x, y, z = np.ogrid[tuple(map(slice, brain.mask.shape))]
    ball = (x - 18) ** 2 + (y - 35) ** 2 + (z - 30) ** 2 < 81
    corrected = brain.segment(brain.channels["t1"] + 500 * ball).map("corrected").array
    plain = brain.segment("t1").map("corrected").array
    assert np.median((corrected - plain)[ball & brain.mask]) == pytest.approx(500, rel=0.1)


@pytest.mark.parametrize("change", [lambda x: x * 1e-6, lambda x: (x - 650) / 200, np.int16])
def test_scale_offset_and_type(brain, change):
    assert brain.dice(brain.segment(change(brain.channels["t1"]))) > 0.94


def test_thick_slices(make_brain):
    thick = make_brain(spacing=(1.5, 1.5, 5))
    assert thick.dice(thick.segment("t1", "t2")) > 0.8


@pytest.mark.parametrize("cut", [np.s_[:, :, 28], np.s_[:, :, 28:29], np.s_[:, 35:38]])
def test_single_slices_and_slabs(brain, cut):
    labels = vqseg.segment(
        vqseg.Image.from_array(brain.channels["t1"][cut], spacing=2), "brain"
    ).labels.array
    assert (labels == brain.truth[cut])[brain.mask[cut]].mean() > 0.93


def test_probabilities_and_fractions(brain):
    result = brain.segment("t1", "t2")
    probabilities, fractions = result.probabilities.array, result.map("fractions").array
    for shares in (probabilities, fractions):
        np.testing.assert_allclose(shares.sum(axis=0), brain.mask, atol=1e-4)
    assert np.array_equal((1 + probabilities.argmax(axis=0)) * brain.mask, result.labels.array)
    # Noise-free signal is the tissues' own, mixed in those fractions.
    mixed = np.tensordot(result.model.prototypes[:3, 0], fractions, 1)
    assert np.std((mixed - result.map("corrected").array[0])[brain.mask]) < 35
    assert len(result.notes) == 1


def test_prototypes_are_in_the_inputs_units_and_apply_again(brain, tmp_path):
    result = brain.segment("t1", "t2")
    np.testing.assert_allclose(
        result.model.prototypes[:3], [[250, 1000], [650, 480], [900, 330]], rtol=0.1
    )
    result.model.save(tmp_path / "tissues.vqseg")
    again = brain.segment("t1", "t2", model=tmp_path / "tissues.vqseg")
    assert np.array_equal(again.labels.array, result.labels.array)


def test_doubtful_results_get_a_note(brain):
    assert "unusual" in brain.segment(brain.channels["t1"] > 700).notes[-1]
    cube = np.zeros_like(brain.mask)
    cube[20:32, 30:42, 24:36] = True
    assert "smaller than a brain" in brain.segment("t1", mask=cube).notes[-1]


def test_refusals(brain):
    with pytest.raises(vqseg.InputError, match="channel 2 has one value"):
        brain.segment("t1", np.ones(brain.mask.shape))
    with pytest.raises(vqseg.InputError, match="three tissues"):
        brain.segment("t1", classes=5)
    with pytest.raises(vqseg.InputError, match="at least 200"):
        brain.segment("t1", mask=brain.channels["t1"] >= np.sort(brain.channels["t1"], None)[-20])
    with pytest.raises(vqseg.InputError, match="9 frames"):
        vqseg.segment(vqseg.Image.from_array([brain.channels["t1"]] * 9, frame_axis=0), "brain")


def test_a_simulation_from_real_anatomy_keeps_its_volumes(data):
    folder = data / "brain/brainweb-2mm"
    result = vqseg.segment(folder / "t1.nii.gz", "brain", mask=folder / "mask.nii.gz")
    truth = vqseg.read_labels(folder / "labels.nii.gz")
    assert vqseg.evaluate(result.labels, truth).mean_dice > 0.925
    found, true = (np.bincount(each.array.ravel()) for each in (result.labels, truth))
    np.testing.assert_allclose(found, true, rtol=0.05)
    fractions = result.map("fractions").array.sum(axis=(1, 2, 3))
    np.testing.assert_allclose(fractions, true[1:], rtol=0.05)


def test_csf_that_shares_its_voxel_with_bone_is_not_white_matter(brain):
    rim = brain.mask & ~ndimage.binary_erosion(brain.mask) & (brain.truth == 1)
    labels = brain.segment(np.where(rim, 0.33, 1) * brain.channels["t2"]).labels.array
    assert np.mean(labels[rim] == 1) > 0.9


def test_deep_tissue_that_iron_darkens_is_not_csf(brain):
    deep = ndimage.binary_erosion(brain.truth == 3, iterations=2)
    deep[len(deep) // 3 :] = False
    labels = brain.segment(np.where(deep, 0.65, 1) * brain.channels["t2"]).labels.array
    assert np.mean(labels[deep] == 1) < 0.05


def test_cortex_at_the_edge_of_a_tight_mask_is_not_taken_for_bone(brain):
    tight = ndimage.binary_erosion(brain.mask, iterations=2)
    cortex = tight & ~ndimage.binary_erosion(tight) & (brain.truth == 2)
    assert np.mean(brain.segment("t2", mask=tight).labels.array[cortex] == 1) < 0.02
