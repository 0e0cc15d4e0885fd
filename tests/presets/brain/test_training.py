import numpy as np
import pytest

import vqseg
from vqseg.presets.brain import preset
from vqseg.presets.contract import Task


def convention(brain):
    """A lab's own: the white matter at the front is a class apart."""
    is_front = np.linspace(-1, 1, brain.truth.shape[1])[:, None] > 0
    return np.where((brain.truth == 3) & is_front, 9, brain.truth).astype(np.uint8)


def sample(brain, truth, *channels):
    return preset.sample(Task(brain.image(*channels), brain.mask, has_mask=True), truth[np.newaxis])


@pytest.fixture(scope="module")
def model(make_brain):
    scans = [make_brain(seed) for seed in (1, 2)]
    return preset.learn([sample(scan, convention(scan), "t1", "t2") for scan in scans], 0)


def test_another_scale_voxel_size_and_axis_order(model, make_brain):
    other = make_brain(3, size=145, spacing=(1.6, 1.6, 2.2), bias=0.4)

    def turned(array):
        return array[:, ::-1].transpose(1, 2, 0)

    channels = [turned(other.channels["t1"]) * 0.01, turned(other.channels["t2"]) * 40]
    affine = (other.affine @ np.diag([1, -1, 1, 1]))[:, [1, 2, 0, 3]]
    image = vqseg.Image.from_array(channels, affine=affine, channel_axis=0)
    result = vqseg.segment(image, model=model)
    assert other.dice(result, (1, 2, 3, 9), turned(convention(other))) > 0.93


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, :, 28]])
def test_a_bare_array_or_slice_still_gets_its_tissues(model, brain, cut):
    channels = [brain.channels[name][cut] for name in ("t1", "t2")]
    labels = vqseg.segment(channels, model=model, spacing=2).labels.array
    assert (np.minimum(labels, 3) == brain.truth[cut])[brain.mask[cut]].mean() > 0.92


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ("t1", "1 channel.*T1-weighted, T2-weighted"),
        ("t2 t1", "channel 1 looks T2-weighted"),
        ("ir t2", "channel 1 looks fluid-suppressed"),
        ("t1 pd", "channel 2 looks proton-density"),
    ],
)
def test_wrong_channels_are_refused(model, brain, channels, message):
    with pytest.raises(vqseg.InputError, match=message):
        brain.segment(*channels.split(), model=model)


def test_scans_of_different_contrasts_are_refused(brain):
    samples = [sample(brain, brain.truth, name) for name in ("t1", "t2")]
    with pytest.raises(vqseg.InputError, match="Scan 2: channel 1 looks T2"):
        preset.learn(samples, 0)


def test_empty_labels_are_refused(brain):
    with pytest.raises(vqseg.InputError, match="0 throughout"):
        sample(brain, 0 * brain.truth, "t1")


def test_masks_of_lesions(make_brain):
    known, new = make_brain(1, lesions=12), make_brain(2, lesions=12)
    learned = preset.learn([sample(known, np.uint8(known.truth == 4) * 4, "t1", "ir")], 0)
    assert new.dice(new.segment("t1", "ir", model=learned), [4]) > 0.8
