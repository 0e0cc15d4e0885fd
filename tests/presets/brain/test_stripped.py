import numpy as np
import pytest

import vqseg


@pytest.fixture(scope="module")
def head(make_brain):
    return make_brain(scalp=True)


def test_a_stripped_scan_supplies_its_own_mask(brain):
    expected = brain.segment("t1", "t2").labels.array
    assert np.array_equal(brain.segment("t1", "t2", mask=None).labels.array, expected)


@pytest.mark.parametrize("background", [-3.25, 0, np.nan])
def test_any_blank_background_will_do(brain, background):
    scored = np.where(brain.mask, (brain.channels["t1"] - 650.123) / 200, background)
    assert np.array_equal(brain.segment(scored, mask=None).labels.array > 0, brain.mask)


def test_a_missing_voxel_is_no_mask(brain, head):
    stripped, whole = brain.channels["t1"].copy(), head.channels["t1"].copy()
    stripped[0, 0, 0] = whole[0, 0, 0] = np.nan
    assert np.array_equal(brain.segment(stripped, mask=None).labels.array > 0, brain.mask)
    with pytest.raises(vqseg.InputError, match="skull-stripped"):
        head.segment(whole, mask=None)


def test_a_channel_that_covers_less_is_no_mask(brain, head):
    def partly(scan):
        return np.where(np.arange(scan.shape[2]) < 12, np.nan, scan)

    result = brain.segment("t1", partly(brain.channels["t2"]), mask=None)
    assert np.array_equal(result.labels.array > 0, brain.mask)
    with pytest.raises(vqseg.InputError, match="skull-stripped"):
        head.segment("t1", partly(head.channels["t2"]), mask=None)


def test_ripples_from_resampling_are_background(brain, rng):
    halo = np.roll(brain.mask, 5, axis=0) | np.roll(brain.mask, -5, axis=0)
    rippled = brain.channels["t1"] + rng.normal(size=halo.shape) * halo
    assert np.array_equal(brain.segment(rippled, mask=None).labels.array > 0, brain.mask)


def test_one_stripped_channel_serves_for_all(head):
    result = head.segment("t1", head.channels["t2"] * head.mask, mask=None)
    assert np.array_equal(result.labels.array > 0, head.mask)


@pytest.mark.parametrize("channel", ["t1", "t2", "pd", "ir"])
@pytest.mark.parametrize("air", [0, 130])
def test_a_whole_head_is_refused_even_if_its_air_is_blank(head, channel, air):
    scan = head.channels[channel]
    with pytest.raises(vqseg.InputError, match="--mask"):
        head.segment(scan * (scan > air), mask=None)


def test_a_mask_of_the_whole_head_gets_a_note(head):
    assert "more than brain" in head.segment("t1", mask=head.channels["t1"] > 130).notes[0]
    assert "more than brain" not in " ".join(head.segment("t1").notes)


def test_nothing_invents_structures(brain):
    result = brain.segment("t1", "ir")
    assert "intensities alone" in result.notes[0]
    assert result.checks["novelty"] > 1
    assert np.array_equal(result.map("mask").array, brain.mask)
    for name in ("structures", "lesions"):
        with pytest.raises(vqseg.InputError, match="no human brain is recognised"):
            result.map(name)


@pytest.mark.parametrize("channel", ["t1", "t2", "ir"])
def test_nor_where_the_deep_structures_would_be_cut_off(brain, channel):
    top = brain.channels[channel] * (np.arange(brain.mask.shape[2]) > 22)
    assert "structures" not in brain.segment(top, mask=None).maps


def test_the_command_writes_nothing_if_it_has_no_structures(cli, brain, tmp_path):
    vqseg.write(brain.image("t1"), tmp_path / "t1.nii")
    outputs = ["-o", tmp_path / "labels.nii", "--structures", tmp_path / "structures.nii"]
    run = cli("segment", tmp_path / "t1.nii", "--preset", "brain", *outputs)
    assert run.status == 2
    assert "no structures" in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["t1.nii"]
