"""Runs that share an output folder, and folders that release 0.2.0 wrote."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

import vqseg
from vqseg.pipeline.executors import Workers
from vqseg.pipeline.segment import Scan

NAMES = ["sub-1_run-1", "sub-1_run-2", "sub-2", "sub-3"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)


@pytest.fixture
def raw(tmp_path, rng):
    for name in NAMES:
        scan = vqseg.Image.from_array(rng.normal(np.repeat([20, 60], 4), size=(8, 8, 8)), spacing=2)
        vqseg.write(scan, tmp_path / f"raw/{name[:5]}/anat/{name}_T1w.nii.gz")
    return tmp_path / "raw"


def run(source, output, **options):
    return vqseg.batch(source, output, "multispectral", **({"classes": 2} | options))


def statuses(output):
    with (output / "volumes.csv").open() as file:
        return {row["case"]: row["status"] for row in csv.DictReader(file)}


def tables(output):
    return {path.name: path.read_bytes() for path in output.glob("[!.]*.*")}


def test_jobs_at_the_same_time_give_what_one_run_does(raw, tmp_path, monkeypatch):
    run(raw, tmp_path / "whole")
    choices = [{"subjects": 1, "runs": 2}, {"subjects": "3,2"}, {"runs": ["run-01"]}]
    segment, all_at_work = Scan.segment, Barrier(len(choices), timeout=60)

    def segment_together(scan, *arguments, **options):
        if "sub-3" not in scan.image.name:
            all_at_work.wait()
        return segment(scan, *arguments, **options)

    monkeypatch.setattr(Scan, "segment", segment_together)
    with ThreadPoolExecutor() as pool:
        studies = list(pool.map(lambda choice: run(raw, tmp_path / "out", **choice), choices))
    assert [[row["case"] for row in s.volumes] for s in studies] == [
        NAMES[1:2],
        NAMES[2:],
        NAMES[:1],
    ]
    assert tables(tmp_path / "out") == tables(tmp_path / "whole")
    assert not any(study.set_aside for study in studies)
    assert run(raw, tmp_path / "out").segmented == ()


def test_subjects_that_are_staged_one_at_a_time_add_up(cli, raw, tmp_path):
    out, staged = tmp_path / "out", tmp_path / "staged"
    (raw / "sub-2/anat/sub-2_T1w.nii.gz").write_text("damaged")
    for subject, status in ("sub-1", 0), ("sub-2", 1), ("sub-3", 0):
        shutil.rmtree(staged, ignore_errors=True)
        shutil.copytree(raw / subject, staged / subject)
        done = cli("batch", staged, "-o", out, "--preset", "multispectral", "--classes", 2)
        assert done.status == status
    assert statuses(out) == dict.fromkeys(NAMES, "ok") | {"sub-2": "failed"}
    assert "3 case(s) of other runs" in done.err


def test_a_case_leaves_when_it_is_excluded_or_deleted_and_other_settings_are_marked(raw, tmp_path):
    run(raw, out := tmp_path / "out")
    (raw / ".bidsignore").write_text("*run-2*")
    shutil.rmtree(out / "sub-3")
    study = run(raw / "sub-1", out, seed=1)
    assert statuses(out) == {"sub-1_run-1": "ok", "sub-2": "other settings"}
    assert "their files stay: sub-1_run-2." in study.remarks[-1]


def test_tables_add_up_and_each_withdraws_only_its_own_cases(raw, tmp_path):
    def run_table(name, *cases):
        lines = [f"{case},raw/sub-2/anat/sub-2_T1w.nii.gz" for case in cases]
        (tmp_path / name).write_text("\n".join(["case,image", *lines]))
        run(tmp_path / name, tmp_path / "out")
        return "".join(statuses(tmp_path / "out"))

    assert run_table("one.csv", "d", "a") == "da"
    assert run_table("two.csv", "c", "b") == "abcd"
    assert run_table("one.csv", "a") == "abc"


@pytest.mark.parametrize(
    ("source", "output", "labels"),
    [
        ("bids", "bids/derivatives/vqseg", "sub-1/anat/sub-1_dseg.nii.gz"),
        ("scans", "results", "a/labels.nii.gz"),
    ],
)
def test_a_folder_of_0_2_0_is_taken_up_and_keeps_its_edits(tmp_path, source, output, labels):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/0.2.0/batch.zip", tmp_path)
    source, out = tmp_path / source, tmp_path / output
    (out / labels).write_text("edited")
    (out / ".vqseg-lock").unlink()
    (out / ".vqseg-lock").symlink_to("annexed")
    first, second = statuses(out)
    (other := max(source.glob("sub-2" if source.name == "bids" else "b*"))).rename(
        tmp_path / "away"
    )
    study = run(source, out)
    assert [path.read_text() for path in study.set_aside] == ["edited"]
    assert statuses(out) == {first: "ok", second: "other settings"}
    (tmp_path / "away").rename(other)
    study = run(source, out)
    assert (study.segmented, study.set_aside) == ((second,), ())
    assert not list(out.rglob("sub-?_dseg.*"))
