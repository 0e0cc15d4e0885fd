"""Every interface shows a check that is above its limit."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.pipeline.executors import Workers
from vqseg.presets.multispectral import preset

CASES = [
    ({"registration": 1.5}, "does not overlay the first"),
    ({"doubt": 0.5}, "Uncertain result"),
    ({"novelty": 3.0}, "far from every prototype"),
    ({"doubt": float("nan")}, "Uncertain result"),
    ({"new": float("nan")}, "Fails the check"),
    ({"registration": 1.0, "doubt": 0.2}, None),
]


@pytest.mark.parametrize(("checks", "words"), CASES)
def test_library_command_report_and_batch(checks, words, cli, tmp_path, monkeypatch, rng):
    segment = preset.segment
    monkeypatch.setattr(preset, "segment", lambda task: replace(segment(task), checks=checks))
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)
    (tmp_path / "scans").mkdir()
    np.save(scan := tmp_path / "scans/a.npy", rng.normal(np.repeat([0, 9], 8), size=(16, 16)))
    options, out = ("--preset", "multispectral", "--classes", 2), tmp_path / "out"

    with warnings.catch_warnings(record=True, action="always") as caught:
        vqseg.segment(scan, "multispectral", classes=2)
    assert [warning.filename for warning in caught] == [__file__] * bool(words)
    single = cli("segment", scan, "-o", out / "a.npy", "--report", out / "a.html", *options)
    study = cli("batch", scan.parent, "-o", out, *options)
    shown = ["".join(str(warning.message) for warning in caught), single.err, study.out]
    shown += [(out / name).read_text("utf-8") for name in ("a.html", "index.html", "review.csv")]
    for text in shown:
        assert {w for _, w in CASES if w and w in text} == {words} - {None}
