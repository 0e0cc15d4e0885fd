import csv
import json
import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import PIL.Image
import psutil
import pytest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.analysis.quality import find_outliers
from vqseg.core import progress
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.pipeline.batch.records import Job
from vqseg.pipeline.batch.worker import update_case
from vqseg.pipeline.executors import Workers
from vqseg.pipeline.segment import Scan

COUNT = 12


def make_study(folder, count=COUNT):
    lines = ["case,image,labels"]
    for seed in range(count):
        phantom = lesion_phantom(seed, contrast=12, shape=(64, 80), radius=20)
        vqseg.write(phantom.image, folder / f"{seed}.png")
        vqseg.write(phantom.truth, folder / f"{seed}_labels.png")
        lines.append(f"c{seed},{seed}.png,{seed}_labels.png")
    (folder / "cases.csv").write_text("\n".join(lines) + "\n")
    return folder / "cases.csv"


def results(folder):
    """Every file but the records, which hold times."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A study, and what a local run makes of it."""
    table = make_study(tmp_path_factory.mktemp("study"))
    return table, vqseg.batch(table, table.parent / "out", "l2lvq", jobs=2)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A small study. It runs in this process, which saves starting others."""
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)
    return make_study(tmp_path, 3)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as running:
        yield running


def test_library_command_and_batch_give_the_same_labels(cli, reference, tmp_path):
    table, study = reference
    image = table.with_name("3.png")
    cli("segment", image, "-o", tmp_path / "labels.png", "--preset", "l2lvq")
    expected = vqseg.segment(image, "l2lvq").labels.array
    assert study.labels["c3"] == table.parent / "out/c3/labels.png"
    for path in (study.labels["c3"], tmp_path / "labels.png"):
        np.testing.assert_array_equal(vqseg.read_labels(path).array, expected)
    row = [row for row in csv.DictReader(study.table.open()) if row["case"] == "c3"][1]
    assert int(row["voxels"]) == (expected == 2).sum()
    dice = vqseg.evaluate(expected, table.with_name("3_labels.png")).dice[2]
    assert float(row["dice"]) == pytest.approx(dice, abs=1e-6)


def test_a_cluster_gives_the_same_results_and_the_same_model(reference, cluster, tmp_path):
    table, study = reference
    vqseg.batch(table, tmp_path, "l2lvq", scheduler=cluster.scheduler_address)
    assert results(tmp_path) == results(study.table.parent)
    remote = vqseg.train(table, "l2lvq", folds=2, scheduler=cluster.scheduler_address)
    local = vqseg.train(table, "l2lvq", folds=2)
    np.testing.assert_array_equal(remote.prototypes, local.prototypes)
    assert remote.settings == local.settings


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_a_killed_worker_changes_no_result(reference, request, tmp_path, where):
    table, study = reference
    options, killed = {"jobs": 2}, []
    if where == "cluster":
        cluster = request.getfixturevalue("cluster")
        options["scheduler"] = cluster.scheduler_address

    def kill_midway(what, done, total):
        if what != "Reading labels" and done == 2 and not killed:
            if where == "cluster":
                killed.append(psutil.Process(cluster.workers[0].pid))
            else:
                children = psutil.Process().children()
                killed.append(next(c for c in children if "LokyProcess" in " ".join(c.cmdline())))
            killed[0].kill()

    with progress.listening(kill_midway):
        assert not vqseg.batch(table, tmp_path, "l2lvq", **options).failures
    assert killed
    assert not vqseg.batch(table, tmp_path, "l2lvq", **options).segmented
    assert results(tmp_path) == results(study.table.parent)


def test_a_killed_run_leaves_no_process_and_a_second_one_completes_it(reference, tmp_path):
    table, study = reference
    command = [sys.executable, "-m", "vqseg", "batch", table, "-o", tmp_path, "--preset", "l2lvq"]
    with subprocess.Popen([*command, "--jobs", "1"], stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not (tmp_path / "c1/result.json").exists():
            time.sleep(0.001)
        children = psutil.Process(run.pid).children()
        run.kill()
    deadline = time.monotonic() + 20
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    expected = results(study.table.parent)
    assert all(expected[k] == v for k, v in results(tmp_path).items() if "/." not in f"/{k}")
    (tmp_path / f"c{COUNT - 1}").mkdir(exist_ok=True)
    (tmp_path / f"c{COUNT - 1}/.partial-0-labels.png").write_text("cut off")
    assert 0 < len(vqseg.batch(table, tmp_path, "l2lvq").segmented) <= COUNT - 2
    assert results(tmp_path) == expected


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_second_run_does_only_what_is_missing_or_changed(table):
    out, image = table.with_name("out"), table.with_name("1.png")

    def again(**options):
        return vqseg.batch(table, out, **({"preset": "l2lvq"} | options)).segmented

    assert again() == ("c0", "c1", "c2")
    assert again() == ()
    image.touch()
    assert again() == ()
    before = image.stat()
    shutil.copyfile(table.with_name("2.png"), image)
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    (out / "c0/labels.png").unlink()
    assert again() == ("c0", "c1")
    assert len(again(classes=3)) == 3
    models = [vqseg.segment(table.with_name(f"{n}.png"), "l2lvq").model for n in (0, 2)]
    assert [len(again(model=models[n])) for n in (0, 0, 1)] == [3, 0, 3]


def test_cases_are_segmented_again_when_the_code_or_the_weights_change(table, monkeypatch):
    counts = []
    for version in "1+a", "1+a", "1+b":
        monkeypatch.setattr("vqseg.pipeline.batch.records.build_version", lambda v=version: v)
        counts.append(len(vqseg.batch(table, table.with_name("out"), "l2lvq").segmented))
    assert counts == [3, 0, 3]


def test_the_voxels_beside_a_header_count_as_input(tmp_path):
    import nibabel

    case, job = (
        Case("a", (tmp_path / "a.hdr",)),
        Job(tmp_path / "out", "l2lvq"),
    )
    for seed in (0, 1):
        voxels = np.random.default_rng(seed).integers(1, 255, (32, 40, 1), np.uint8)
        nibabel.save(nibabel.Nifti1Pair(voxels, np.eye(4)), case.images[0])
        assert update_case(job, case)[1]


def test_labels_that_were_edited_or_are_out_of_date_are_set_aside(table):
    out = table.with_name("out")
    vqseg.batch(table, out, "l2lvq")
    (out / "c0/labels.png").write_text("corrected by hand")
    table.with_name("1.png").write_text("damaged")
    table.with_name("2.png").rename(table.with_name("away.png"))
    study = vqseg.batch(table, out, "l2lvq")
    assert (study.segmented, list(study.failures)) == (("c0",), ["c1", "c2"])
    assert (out / "c0/edited-labels.png").read_text() == "corrected by hand"
    assert os.listdir(out / "c1") == ["outdated-labels.png"]  # noqa: PTH208
    table.with_name("away.png").rename(table.with_name("2.png"))
    assert vqseg.batch(table, out, "l2lvq").segmented == ()


def test_a_data_file_of_any_name_counts_as_input(table, rng):
    table.with_name("a.nhdr").write_text(
        "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 32 32\nencoding: raw\ndata file: pixels.raw\n"
    )
    table.write_text("case,image\na,a.nhdr\n")
    for _ in range(2):
        table.with_name("pixels.raw").write_bytes(rng.bytes(32 * 32))
        assert vqseg.batch(table, table.with_name("out"), "l2lvq").segmented == ("a",)


@pytest.mark.parametrize("gone", ["result.json", "thumbnail.jpg", None])
def test_every_round_of_edits_is_kept(table, gone):
    out = table.with_name("out")
    first = vqseg.batch(table, out, "l2lvq").labels["c0"].read_bytes()
    for text in (b"first edit", b"second edit"):
        (out / "c0/labels.png").write_bytes(text)
        for case in ("c0", "c1") if gone else ():
            (out / case / gone).unlink()
        (kept,) = vqseg.batch(table, out, "l2lvq").set_aside
        assert kept.read_bytes() == text
    assert {p.read_bytes() for p in out.glob("c0/*.png")} == {first, b"first edit", b"second edit"}


def test_the_user_s_own_files_in_the_output_folder_are_set_aside(cli, table):
    out = table.with_name("out")
    (out / "c0").mkdir(parents=True)
    names = ["c0/labels.png", "c0/result.json", "c0/thumbnail.jpg", "index.html", "review.csv"]
    for name in [*names, "beats.csv", ".partial-my-notes"]:
        (out / name).write_text(name)
    run = cli("batch", table, "-o", out, "--preset", "l2lvq")
    assert (run.status, run.err.count("Set aside")) == (0, len(names))
    assert sorted(path.read_text() for path in out.rglob("earlier-*")) == names
    (out / "measurements.csv").write_text("with my remarks")
    assert vqseg.batch(table, out, "l2lvq").set_aside == (out / "edited-measurements.csv",)
    assert vqseg.batch(table, out, "l2lvq", classes=3).set_aside == ()
    assert (out / "beats.csv").exists() and (out / ".partial-my-notes").exists()


def test_a_folder_of_the_first_release_resumes_and_loses_nothing(table):
    out = table.with_name("out")
    vqseg.batch(table, out, "l2lvq")
    for path in (out / ".vqseg-written.json", out / ".vqseg-cases.json", out / "review.csv"):
        path.unlink()
    for path in out.glob("*/result.json"):
        record = json.loads(path.read_text()) | {"settings": "of 0.1.0"}
        keys = ("settings", "inputs", "labels", "stamp", "label_file", "rows", "notes")
        path.write_text(json.dumps({key: record[key] for key in keys}))
    edits = {"c0/edited-labels.png": b"1", "c0/labels.png": b"2", "measurements.csv": b"3"}
    for name, content in edits.items():
        (out / name).write_bytes(content)
    study = vqseg.batch(table, out, "l2lvq", classes=3)
    assert len(study.segmented) == 3
    assert set(edits.values()) < set(results(out).values())
    assert {path.parent.name for path in study.set_aside} == {"c0", "out"}


def test_a_second_run_on_the_same_folder_is_refused(cli, table):
    out, second = table.with_name("out"), []

    def start_another(what, done, total):
        if done == 1:
            second.append(cli("batch", table, "-o", out, "--preset", "l2lvq", "--classes", 3))

    with progress.listening(start_another):
        study = vqseg.batch(table, out, "l2lvq")
    assert (second[0].status, "Another run" in second[0].err) == (2, True)
    assert len(study.segmented) == 3
    assert vqseg.batch(table, out, "l2lvq").segmented == ()


def test_no_name_of_a_file_or_folder_reaches_the_page(table):
    folder = table.with_name("Smith Jo")
    (folder / "Smith visit").mkdir(parents=True)
    (folder / "Smith visit/a Smith 1").write_bytes(bytes(128) + b"DICM and no more")
    (folder / "a.nhdr").write_text(
        "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 9 9\nencoding: raw\ndata file: Jo Smith\n"
    )
    (folder / "out").mkdir()
    (folder / "out/blocked").touch()
    cells = ["Smith Jo/Smith visit", "Smith Jo/Smith visit@7", "Smith Jo/a.nhdr", "Smith Jo/x@7"]
    lines = [f"c{n},{cell}" for n, cell in enumerate(cells)]
    table.write_text("\n".join(["case,image", "blocked,0.png", *lines]))
    study = vqseg.batch(table, folder / "out", "l2lvq")
    assert len(study.failures) == 5
    assert all("Smith" in cause for cause in study.failures.values())
    assert "Smith" not in study.page.read_text()
    assert "[file] does not exist" in study.page.read_text()


def test_each_case_has_its_own_spacing_and_a_change_of_it_is_noticed(table):
    def run(*cells):
        lines = [f"c{n},{cell}" for n, cell in enumerate(cells)]
        table.write_text("\n".join(["case,image,spacing,pixel size (mm)", *lines]))
        study = vqseg.batch(table, table.with_name("out"), "l2lvq", spacing=3)
        return study.segmented, [round(r["area_mm2"] / r["voxels"], 4) for r in study.rows[::2]]

    np.save(table.with_name("bare.npy"), vqseg.read_image(table.with_name("0.png")).array)
    assert run("0.png,0.5", "0.png", "bare.npy,,0.1") == (("c0", "c1", "c2"), [0.25, 9, 0.01])
    assert run("0.png,0.5x2", "0.png", "bare.npy,,0.1") == (("c0",), [1, 9, 0.01])
    table.write_text("case,image,pixel size\na,0.png,7\n")
    assert "overrule" in vqseg.batch(table, table.with_name("out"), "l2lvq").failures["a"]


def test_a_box_marks_each_case_s_object(table):
    truth = vqseg.read_labels(table.with_name("0_labels.png")).array == 2
    box = (*(np.argwhere(truth).min(0) - 2).tolist(), *(np.argwhere(truth).max(0) + 3).tolist())
    table.write_text(f'case,image,box\na,0.png,"{box}"\n')
    study = vqseg.batch(table, table.with_name("out"), "ultrasound")
    expected = vqseg.segment(table.with_name("0.png"), "ultrasound", box=box).labels.array
    np.testing.assert_array_equal(vqseg.read_labels(study.labels["a"]).array, expected)
    with pytest.raises(vqseg.InputError, match="takes none"):
        vqseg.batch(table, table.with_name("out"), "l2lvq")


def alter_results(monkeypatch, change):
    """Pass each result, and the number in its picture's name, through ``change``."""
    segment = Scan.segment

    def altered(scan, *arguments, **options):
        return change(segment(scan, *arguments, **options), int(scan.image.sources[0].stem))

    monkeypatch.setattr(Scan, "segment", altered)


def test_novel_cases_come_first_and_then_doubtful_ones(table, monkeypatch):
    checks = [{"doubt": d, "novelty": n} for d, n in [(0.1, 0.9), (0.3, 0.5), (0.0, 1.5)]]
    alter_results(monkeypatch, lambda result, number: replace(result, checks=checks[number]))
    for _ in range(2):
        with pytest.warns(vqseg.CheckWarning, match="Check c2:"):
            study = vqseg.batch(table, table.with_name("out"), "l2lvq")
        assert study.ranking == ("c2", "c1", "c0")
    assert study.table.with_name("review.csv").read_text().splitlines()[:3] == [
        "case,rank,doubt,novelty,reasons",
        "c2,1,0.0,1.5,Unlike the training set: its features lie far from every prototype",
        "c1,2,0.3,0.5,",
    ]
    page = study.page.read_text()
    marks = ["Unlike the training set", ">c2<", "Most doubtful first", ">c1<", ">c0<"]
    assert sorted(marks, key=page.index) == marks


def test_check_first_names_only_cases_that_have_a_reason(cli, table, monkeypatch):
    alter_results(monkeypatch, lambda result, n: replace(result, checks={"ghosting": 0.6 * n}))
    run = cli("batch", table, "-o", table.with_name("out"), "--preset", "l2lvq")
    assert "Check first: c2\n  c2: Ghosts" in run.out and "c1" not in run.out


def test_an_object_is_written_as_a_mask_and_listed_without_its_background(cli, table, monkeypatch):
    alter_results(monkeypatch, lambda result, _: replace(result, background=1))
    out = table.with_name("out")
    cli("batch", table, "-o", out, "--preset", "l2lvq", "--save-mask", "--no-background")
    labels, mask = (vqseg.read_labels(out / f"c0/{n}.png").array for n in ("labels", "mask"))
    np.testing.assert_array_equal(mask, labels == 2)
    assert [row["class"] for row in csv.DictReader((out / "measurements.csv").open())] == ["2"] * 3
    study = vqseg.batch(table, out, "l2lvq", save_mask=True)
    assert (study.segmented, len(study.rows)) == ((), 6)
    with pytest.raises(vqseg.InputError, match="is an input"):
        vqseg.batch([Case("c0", (table.with_name("0.png"),), out / "c0/mask.png")], out, "l2lvq")
    (out / "c1/mask.png").write_text("edited")
    assert vqseg.batch(table, out, "l2lvq").set_aside == (out / "c1/edited-mask.png",)
    assert not list(out.glob("*/mask.png"))


def test_a_scan_in_which_nothing_is_found_has_a_row_of_size_0(table, monkeypatch):
    def emptied(result, _):
        labels = replace(result.labels, stack=0 * result.labels.stack)
        return replace(result, labels=labels, classes=(0, 255), background=0)

    alter_results(monkeypatch, emptied)
    for number in range(3):
        truth = vqseg.read_labels(path := table.with_name(f"{number}_labels.png")).array == 2
        vqseg.write(vqseg.Labels.from_array(truth * 255 * bool(number)), path)
    rows = vqseg.batch(table, table.with_name("out"), "l2lvq").rows
    assert [(row["class"], row["area_mm2"], row.get("dice")) for row in rows] == [
        (255, 0, None), (255, 0, 0), (255, 0, 0),
    ]  # fmt: skip


def test_a_pulsing_loop_has_a_table_of_beats(table, rng):
    radii = 16 + 4 * np.cos((np.arange(26) - 2) * np.pi / 6)
    inside = np.hypot(*(np.indices((56, 56)) - 28)) < radii[:, None, None]
    frames = rng.normal(np.where(inside, 200, 40), 4).astype(np.uint8)
    vqseg.write(vqseg.Image.from_array(frames, frame_axis=0), table.with_name("loop.tif"))
    out = table.with_name("out")
    vqseg.batch([Case("a", (table.with_name("loop.tif"),))], out, "l2lvq")
    beats = csv.DictReader((out / "beats.csv").open())
    assert [(row["case"], row["largest_frame"], row["smallest_frame"]) for row in beats] == [
        ("a", "2", "8"), ("a", "14", "20"),
    ]  # fmt: skip
    shutil.rmtree(out / "a")
    vqseg.batch(table, out, "l2lvq")
    assert not (out / "beats.csv").exists()


def test_bad_cases_are_listed_first_and_stop_nothing(cli, table):
    table.with_name("Smith.png").write_text("damaged")
    table.write_text(table.read_text() + "bad,Smith.png,\nlost,Jones.png,\n")
    out = table.with_name("out")
    run = cli("batch", table, "-o", out, "--preset", "l2lvq")
    assert run.status == 1
    assert "3 segmented, 0 up to date, 2 failed" in run.out
    assert run.err.index("Jones.png does not exist") < run.err.index("Segmenting")
    failed = [row for row in csv.DictReader((out / "measurements.csv").open())][-2:]  # noqa: C416
    assert [(row["case"], row["status"]) for row in failed] == [
        ("bad", "failed"),
        ("lost", "failed"),
    ]
    assert "Smith.png" in failed[0]["notes"]
    page = (out / "index.html").read_text()
    assert page.index(">lost<") < page.index(">c0<")
    assert "Smith" not in page
    assert "Jones" not in page
    assert not (out / "bad").exists()


def test_names_stay_inside_the_folder_and_stay_text(table):
    names = ["../up", "/root", "..", "a/b", "a%2Fb", "007", "=A1", "<b>x", "index.html"]
    table.write_text("case,image\n" + "".join(f"{name},0.png\n" for name in names))
    before, out = set(table.parent.iterdir()), table.with_name("out")
    study = vqseg.batch(table, out, "l2lvq")
    assert set(table.parent.iterdir()) - before == {out}
    assert len(list(out.glob("*/labels.png"))) == len(names)
    assert folder_name(Case("007", ())) == "007"
    assert {"'007", "'=A1"} < {row["case"] for row in csv.DictReader(study.table.open())}
    assert "&lt;b&gt;x" in study.page.read_text()


def test_a_folder_works_in_place_of_a_table_even_with_the_output_inside(table):
    for _ in range(2):
        study = vqseg.batch(table.parent, table.with_name("out"), "l2lvq")
    assert list(study.labels) == ["0", "1", "2"]
    assert all(row["dice"] > 0.5 for row in study.rows)


def test_a_loop_has_rows_for_each_frame(table):
    frames = [vqseg.read_image(table.with_name(f"{n}.png")).array for n in range(3)]
    vqseg.write(vqseg.Image.from_array(frames, frame_axis=0), table.with_name("loop.tif"))
    study = vqseg.batch([Case("a", (table.with_name("loop.tif"),))], table.with_name("o"), "l2lvq")
    assert [row["frame"] for row in study.rows] == [0, 0, 1, 1, 2, 2]
    assert vqseg.read_labels(study.labels["a"]).frames == 3
    assert json.loads(study.labels["a"].with_name("result.json").read_text())["rows"]


def test_memory_does_not_grow_with_a_loop_s_length(tmp_path, rng):
    job, peaks = Job(tmp_path / "out", "l2lvq"), []
    frame = rng.rayleigh(np.repeat([10, 40], 150), (300, 300)).astype(np.uint8)
    for count in (2, 20, 120):  # the first only loads the code
        loop = np.broadcast_to(frame, (count, *frame.shape))
        vqseg.write(vqseg.Image.from_array(loop, frame_axis=0), tmp_path / f"{count}.tif")
        tracemalloc.start()
        update_case(job, Case(str(count), (tmp_path / f"{count}.tif",)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20 * frame.size


def test_an_output_that_would_land_on_an_input_is_refused(cli, table):
    (table.parent / "c0").mkdir()
    table.with_name("0_labels.png").rename(table.parent / "c0/labels.png")
    table.write_text(table.read_text().replace("0_labels", "c0/labels"))
    before = results(table.parent)
    run = cli("batch", table, "-o", table.parent, "--preset", "l2lvq")
    assert (run.status, results(table.parent)) == (2, before)
    assert "is an input" in run.err


@pytest.mark.parametrize(
    "options",
    [(), ("--preset", "liver"), ("--model", "none"), ("--preset", "brain", "--spacing", 0)],
)
def test_settings_that_would_fail_every_case_are_refused_at_once(cli, table, options):
    assert cli("batch", table, "-o", table.with_name("out"), *options).status == 2
    assert not table.with_name("out").exists()


def test_the_background_s_size_is_no_reason_to_check_a_case(table, monkeypatch):
    def with_background(result, number):
        stack = np.ones_like(result.labels.stack)
        stack[0, :4] = 2
        stack[0, 8:] = number > 0
        return replace(result, labels=replace(result.labels, stack=stack), background=1)

    alter_results(monkeypatch, with_background)
    table.write_text("case,image\n" + "".join(f"c{n},{min(n, 1)}.png\n" for n in range(6)))
    assert not vqseg.batch(table, table.with_name("out"), "l2lvq").outliers


def test_outliers_are_odd_in_size_classes_or_score():
    def case(area=100, dice=0.9, value=2):
        return [{"class": value, "voxels": 1, "area_mm2": area, "true_class": 2, "dice": dice}]

    usual = {f"c{n}": case(95 + n) for n in range(10)}
    odd = {"large": case(300), "poor": case(dice=0.6), "other": case(value=3)}
    assert find_outliers(usual) == {}
    assert list(find_outliers(usual | odd).items()) == [
        ("other", ["Class 2 is absent"]),
        ("large", ["Class 2 has 3 times the usual area"]),
        ("poor", ["Dice of class 2 is only 0.60"]),
    ]


def test_true_labels_whose_classes_clash_are_refused_before_any_work(table):
    def paint(seed, colour):
        labels = vqseg.read_labels(path := table.with_name(f"{seed}_labels.png"))
        rgb = np.multiply.outer(labels.array == 2, colour).astype(np.uint8)
        PIL.Image.fromarray(rgb).save(path)

    paint(0, (255, 0, 0))
    paint(1, (200, 0, 0))  # another class, which has the value 1 too
    with pytest.raises(vqseg.InputError, match=r"c0 give '#ff0000'.*c1 give '#c80000'"):
        vqseg.batch(table, table.parent / "out", "l2lvq")
    assert not results(table.parent / "out")
    paint(1, (255, 0, 0))
    assert not vqseg.batch(table, table.parent / "out", "l2lvq").failures


def test_scores_follow_the_names_when_the_truth_is_renumbered(table):
    model = vqseg.segment(table.with_name("0.png"), "l2lvq").model
    model = replace(model, class_names={1: "tissue", 2: "lesion"})
    for path in table.parent.glob("*_labels.png"):
        truth = vqseg.read_labels(path)
        swapped = vqseg.Labels(3 - truth.array[np.newaxis], truth.grid, {1: "lesion", 2: "tissue"})
        vqseg.write(swapped, path)
    rows = vqseg.batch(table, table.parent / "out", model=model).rows
    assert {(row["class"], row["true_class"]) for row in rows} == {(1, 2), (2, 1)}
    for row in rows:
        found = vqseg.segment(table.with_name(f"{row['case'][1:]}.png"), model=model).labels
        truth = vqseg.read_labels(table.with_name(f"{row['case'][1:]}_labels.png"))
        expected = dice(found.array == row["class"], truth.array == row["true_class"])
        assert row["dice"] == pytest.approx(expected, abs=1e-6)


def test_a_file_that_all_cases_share_is_digested_once(table, monkeypatch):
    digested, shared = [], table.with_name("0_labels.png")
    monkeypatch.setattr(
        "vqseg.pipeline.batch.records.file_digest", lambda path: digested.append(path) or ""
    )
    cases = [Case(f"c{n}", (table.with_name(f"{n}.png"),), labels=shared) for n in range(3)]
    assert not vqseg.batch(cases, table.parent / "out", "l2lvq").failures
    assert digested.count(shared) == 1
