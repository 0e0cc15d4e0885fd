import csv
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

import vqseg

OBLIQUE = np.array([[0, -2, 0.3, 9], [1, 0, 0, -4], [0, 0.2, 3, 1], [0, 0, 0, 1]])


def save(name, array, affine=OBLIQUE):
    nibabel.save(nibabel.Nifti1Image(np.asarray(array, np.float32), affine), name)


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    truth = np.broadcast_to(np.repeat([1, 2, 3], 8), (10, 12, 24))
    save("a.nii.gz", rng.normal(20 * truth, 2))
    save("b.nii.gz", rng.normal(900 - 200 * truth, 20))
    save("truth.nii.gz", truth)
    return truth


def test_command_and_library_agree_and_keep_the_affine(cli, truth):
    options = ["--preset", "multispectral", "--classes", 3, "--probabilities", "p.nii.gz"]
    assert (
        cli(
            "segment",
            "a.nii.gz",
            "b.nii.gz",
            "-o",
            "out/l.nii.gz",
            *options,
            "--save-model",
            "m.vqseg",
        ).status
        == 0
    )
    written = nibabel.load("out/l.nii.gz")
    np.testing.assert_allclose(written.affine, OBLIQUE, atol=1e-6)
    np.testing.assert_array_equal(written.dataobj, truth)
    np.testing.assert_array_equal(nibabel.load("p.nii.gz").get_fdata().argmax(axis=-1) + 1, truth)
    again = vqseg.segment(["a.nii.gz", "b.nii.gz"], model="m.vqseg")
    np.testing.assert_array_equal(again.labels.array, truth)
    assert (
        json.loads(cli("evaluate", "out/l.nii.gz", "truth.nii.gz", "--json").out)["mean_dice"] == 1
    )
    assert "Mean Dice 1.0000" in cli("evaluate", "out/l.nii.gz", "truth.nii.gz").out


@pytest.mark.parametrize("separator", ",;\t")
def test_an_edited_table_assigns_classes(cli, truth, separator):
    segment = ["segment", "a.nii.gz", "--preset", "multispectral", "-o", "l.nii.gz"]
    assert "--assign" in cli(*segment, "--table", "t.csv").err
    header, *rows = csv.reader(Path("t.csv").read_text("utf-8-sig").splitlines())
    for row in rows:
        row[1] = ["dark", "Middle", "bright"][round(float(row[3]) / 20) - 1]
    rows[1][1] = ""  # follows its neighbour
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["My table"], header, *rows[::-1]])
    assert cli(*segment, "--assign", "t.csv").status == 0
    np.testing.assert_array_equal(nibabel.load("l.nii.gz").dataobj, truth)

    segment[1] = "b.nii.gz"
    assert "another codebook" in cli(*segment, "--assign", "t.csv").err


def cut_off():
    Path("bad.nii.gz").write_bytes(Path("a.nii.gz").read_bytes()[:3000])


SHAPE = (10, 12, 24)
BAD = {
    "missing": (lambda: None, ["bad.nii.gz"], "bad.nii.gz"),
    "cut off": (cut_off, ["bad.nii.gz"], "bad.nii.gz"),
    "constant": (lambda: save("bad.nii.gz", np.full(SHAPE, 0.1)), ["bad.nii.gz"], "constant"),
    "all zero": (lambda: save("bad.nii.gz", np.zeros(SHAPE)), ["bad.nii.gz"], "constant"),
    "all NaN": (lambda: save("bad.nii.gz", np.full(SHAPE, np.nan)), ["bad.nii.gz"], "NaN"),
    "few values": (lambda: None, ["truth.nii.gz", "--classes", 5], "only 3 distinct"),
    "no classes": (lambda: None, ["a.nii.gz", "--classes", 0], "0 classes"),
    "empty mask": (
        lambda: save("bad.nii.gz", np.zeros(SHAPE)),
        ["a.nii.gz", "--mask", "bad.nii.gz"],
        "empty mask",
    ),
    "other grid": (
        lambda: save("bad.nii.gz", np.ones(SHAPE), OBLIQUE + np.eye(4, k=3) * 0.4),
        ["a.nii.gz", "--mask", "bad.nii.gz"],
        "grid",
    ),
    "one class": (
        lambda: save("bad.nii.gz", np.ones(SHAPE)),
        ["a.nii.gz", "--scribbles", "bad.nii.gz"],
        "at least two",
    ),
    "no strokes": (
        lambda: save("bad.nii.gz", np.zeros(SHAPE)),
        ["a.nii.gz", "--scribbles", "bad.nii.gz"],
        "no strokes",
    ),
    "no such map": (lambda: None, ["a.nii.gz", "--fractions", "f.nii.gz"], "no map 'fractions'"),
    "one name twice": (lambda: None, ["a.nii.gz", "--probabilities", "out.nii.gz"], "two outputs"),
    "over an input": (
        lambda: None,
        ["a.nii.gz", "--mask", "truth.nii.gz", "--save-model", "truth.nii.gz"],
        "is an input",
    ),
    "foreign model": (lambda: None, ["a.nii.gz", "--model", "b.nii.gz"], "not a vqseg model"),
}


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral"])
@pytest.mark.parametrize("fault", BAD)
def test_bad_input_exits_2_and_changes_nothing(cli, preset, fault):
    prepare, arguments, message = BAD[fault]
    prepare()
    Path("out.nii.gz").write_text("an earlier result")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = cli("segment", *arguments, "--preset", preset, "-o", "out.nii.gz")
    assert (run.status, run.out, run.err.count("Error")) == (2, "", 1)
    assert message in run.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_negative_values_are_refused_for_l2(cli, truth):
    save("signed.nii.gz", truth - 2)
    run = cli("segment", "signed.nii.gz", "--preset", "l2lvq", "-o", "out.nii.gz")
    assert run.status == 2 and "negative" in run.err


def test_grids_that_differ_by_rounding_are_one(cli):
    save("mask.nii.gz", np.ones(SHAPE), OBLIQUE + np.eye(4, k=3) * 1e-4)
    assert (
        cli(
            "segment", "a.nii.gz", "--preset", "l2lvq", "--mask", "mask.nii.gz", "-o", "l.npy"
        ).status
        == 0
    )
