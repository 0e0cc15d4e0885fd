import json

import nibabel
import numpy as np
import PIL.Image


def test_json(cli, tmp_path):
    values = np.arange(120, dtype=np.float32).reshape(3, 4, 5, 2)
    values[0, 0, 0, 0] = np.nan
    file = nibabel.Nifti1Image(values, np.diag([-0.7, 2, 3, 1]))
    file.header["descrip"] = "Secretname"
    nibabel.save(file, tmp_path / "Secretname.nii")
    run = cli("info", tmp_path / "Secretname.nii", "--json")
    expected = {
        "shape": [3, 4, 5], "channels": 1, "frames": 2, "spacing_mm": [0.7, 2, 3],
        "orientation": "LAS", "range": [1, 119], "non_finite": 1,
    }  # fmt: skip
    assert {key: json.loads(run.out)[key] for key in expected} == expected
    assert "Secret" not in run.out + run.err


def test_an_uncalibrated_picture_says_so(cli, tmp_path):
    PIL.Image.new("RGB", (5, 4), "red").save(tmp_path / "a.png")
    assert json.loads(cli("info", tmp_path / "a.png", "--json").out)["spacing_mm"] is None
    text = cli("info", tmp_path / "a.png").out
    assert "4 × 5" in text
    assert "in pixels" in text


def test_bad_input(cli, tmp_path):
    (tmp_path / "a.nii").write_text("no image")
    run = cli("info", tmp_path / "a.nii")
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
