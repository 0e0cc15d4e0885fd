import weakref
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Image, Labels, presets
from vqseg.pipeline import train as training
from vqseg.presets.contract import Learned
from vqseg.presets.multispectral import preset


def scan(seed):
    rng = np.random.default_rng(seed)
    truth = np.where(np.arange(40) < 15 + seed, 3, 7) * np.ones((30, 1), int)
    return np.stack([truth, -truth]) + rng.normal(0, 0.5, (2, 30, 40)), truth


@pytest.fixture
def table(tmp_path):
    lines = ["case,image_t1,image_t2,labels"]
    for seed in range(4):
        channels, truth = scan(seed)
        for name, channel in zip("ab", channels, strict=True):
            vqseg.write(Image.from_array(channel, spacing=1), tmp_path / f"{name}{seed}.nii")
        vqseg.write(Labels.from_array(truth, spacing=1), tmp_path / f"truth{seed}.nii")
        lines.append(f"patient{seed},a{seed}.nii,b{seed}.nii,truth{seed}.nii")
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    return tmp_path / "cases.csv"


def test_the_model_learns_the_labels_values_and_holds_no_name(cli, table):
    path = table.with_name("lab.vqseg")
    run = cli("train", table, "-o", path, "--preset", "multispectral")
    assert run.status == 0
    assert "Cross-validated Dice, 3 folds" in run.out
    assert b"patient" not in path.read_bytes()
    model = vqseg.load_model(path)
    assert min(model.settings["cross_validation"]["dice"].values()) > 0.99
    channels, truth = scan(5)
    assert (vqseg.segment(list(channels), model=model).labels.array == truth).mean() > 0.99


def test_a_subject_s_sessions_are_held_out_together(table):
    # Both sessions have a class 9, which only a model that learned from one of them could know.
    for session in range(2):
        odd = np.where(scan(session)[1] == 3, 9, 7)
        vqseg.write(Labels.from_array(odd, spacing=1), table.with_name(f"truth{session}.nii"))
        vqseg.write(Image.from_array(odd * 5.0, spacing=1), table.with_name(f"a{session}.nii"))
        table.write_text(table.read_text().replace(f"patient{session}", f"sub-01_ses-{session}"))
    scores = training.run_training(table, "multispectral", 4).scores
    assert scores["sub-01_ses-0"][9] == scores["sub-01_ses-1"][9] == 0


def test_each_scan_is_scored_by_a_model_that_never_saw_it(table):
    # Only a model that learned from this scan could know its class 9.
    odd = np.where(scan(0)[1] == 3, 9, 7)
    vqseg.write(Labels.from_array(odd, spacing=1), table.with_name("truth0.nii"))
    vqseg.write(Image.from_array(odd * 5.0, spacing=1), table.with_name("a0.nii"))
    done = training.run_training(table, "multispectral", 4)
    assert done.model.classes == (3, 7, 9)
    assert done.scores["patient0"][9] == 0


def test_one_scan_is_in_memory_at_a_time(table, monkeypatch):
    opened, open_scan = [], training.open_scan

    def watched(*arguments):
        assert not any(image() for image in opened)
        scan = open_scan(*arguments)
        opened.append(weakref.ref(scan.image))
        return scan

    monkeypatch.setattr(training, "open_scan", watched)
    vqseg.train(table, "multispectral")
    assert len(opened) == 8


def test_processes_give_the_same_model_and_folds_can_be_skipped(table):
    here = vqseg.train(table, "multispectral", folds=0)
    assert "cross_validation" not in here.settings
    np.testing.assert_array_equal(
        vqseg.train(table, "multispectral", jobs=2).prototypes, here.prototypes
    )


def test_bad_cases_are_named_and_nothing_is_written(cli, table):
    arguments = ("train", table, "-o", table.with_name("lab.vqseg"), "--preset", "multispectral")
    table.with_name("a1.nii").write_text("damaged")
    assert "Case patient1" in cli(*arguments).err
    table.with_name("a1.nii").unlink()
    table.with_name("truth2.nii").unlink()
    run = cli(*arguments)
    assert run.status == 2
    assert "patient1" in run.err
    assert "patient2" in run.err
    assert not table.with_name("lab.vqseg").exists()


def test_a_table_without_labels_or_an_output_that_is_an_input_is_refused(cli, table):
    assert "is an input" in cli("train", table, "-o", table, "--preset", "brain").err
    table.write_text(table.read_text().replace("labels", "mask"))
    with pytest.raises(vqseg.InputError, match="column 'labels'"):
        vqseg.train(table, "multispectral")


def test_unlabelled_cases_are_passed_over(cli, table):
    table.write_text(table.read_text().replace("truth3.nii", ""))
    run = cli("train", table, "-o", table.with_name("lab.vqseg"), "--preset", "multispectral")
    assert "learned from 3 scans" in run.out
    assert "Passed over 1 case" in run.err


def test_a_preset_that_validates_itself_learns_once(cli, table, monkeypatch):
    learn, fits = preset.learn, []

    def learn_and_validate(samples, seed, options):
        fits.append(len(samples))
        return Learned(learn(samples, seed), {1: {3: 0.9, 7: 0.8}, 3: {3: 0.5}})

    declared = replace(presets.abilities("multispectral"), validates_itself=True)
    monkeypatch.setattr("vqseg.presets.multispectral.ABILITIES", declared)
    monkeypatch.setattr(preset, "learn_and_validate", learn_and_validate, raising=False)
    monkeypatch.delattr(preset, "learn")
    run = cli("train", table, "-o", table.with_name("lab.vqseg"), "--preset", "multispectral")
    assert fits == [4]
    assert "2 held-out" in run.out
    assert "patient3 (0.50), patient1 (0.85)" in run.out
    assert b"patient" not in table.with_name("lab.vqseg").read_bytes()
    validation = vqseg.load_model(table.with_name("lab.vqseg")).settings["cross_validation"]
    assert validation["dice"] == {"3": 0.7, "7": 0.8}
