"""Many cases in turn, with no window. The quick preset ``l2lvq`` does the training."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import InputError
from vqseg.analysis.metrics import dice
from vqseg.pipeline.segment import Scan
from vqseg.viewer.worklist import Status, Worklist, learning
from vqseg.viewer.worklist.export import export

from .study import NESTED, SHAPE, centre, truth, write_nested_study

TABLES = ("measurements", "cases")


def paint(worklist, value=2):
    row, column = centre(worklist.current)
    worklist.session.paint(value, [(row, column - 10), (row, column + 10)], width=9)
    worklist.session.paint(1, [(6, 6), (6, 105), (90, 105), (90, 6)], width=7)
    worklist.save()


def label(worklist, names):
    for name in names:
        worklist.go_to(name)
        paint(worklist)
        worklist.accept()


def states(worklist):
    return {name: str(worklist.status(name)) for name in sorted(worklist.names)}


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_work_comes_back_with_its_states_classes_and_labels(study, tmp_path, monkeypatch):
    with Worklist(study) as worklist:
        worklist.session.edit_class(2, "cyst", "#112233")
        label(worklist, "a")
        accepted = worklist.session.labels.array
        worklist.go_to(*worklist.unchecked()).mark_empty()
        worklist.accept()
        worklist.go_to(*worklist.neighbours(1))
        paint(worklist)
        worklist.remember_tool("lasso", 11)
        strokes = worklist.session.scribbles.array

    monkeypatch.setattr("vqseg.pipeline.segment.Scan.segment", lambda *_, **__: 1 / 0)
    with Worklist(study.rename(tmp_path / "moved") / "labels.vqwork") as worklist:
        assert list(states(worklist).values()) == [
            "accepted",
            "no object",
            "started",
            *["to do"] * 2,
        ]
        assert (worklist.current, worklist.record.tool, worklist.record.brush) == ("c", "lasso", 11)
        assert np.array_equal(worklist.session.scribbles.array, strokes)
        assert np.array_equal(worklist.go_to("a").labels.array, accepted)
        state = worklist.go_to("e").state
        assert (state.names[2], state.colours[2]) == ("cyst", "#112233")
        assert worklist.unchecked() == ["c", "d"]


def test_an_edit_takes_acceptance_back_and_undo_restores_it(study):
    with Worklist(study) as worklist:
        label(worklist, "a")
        for edit, status in [
            (lambda session: session.calibrate([(0, 0), (0, 10)], 5), Status.ACCEPTED),
            (lambda session: session.paint(2, (9, 9)), Status.STARTED),
            (lambda session: session.undo(), Status.ACCEPTED),
            (lambda session: session.clear(), Status.TO_DO),
        ]:
            edit(worklist.session)
            worklist.save()
            assert worklist.status("a") == status
        with pytest.raises(InputError, match="nothing to accept"):
            worklist.accept()


def test_only_checked_cases_are_trained_on(study, monkeypatch):
    learned, run = [], learning.run_training
    monkeypatch.setattr(
        learning,
        "run_training",
        lambda c, *rest, **named: learned.append([x.name for x in c]) or run(c, *rest, **named),
    )
    with Worklist(study, preset="l2lvq") as worklist:
        with pytest.raises(InputError, match="No case is accepted"):
            learning.train(worklist)
        label(worklist, "ab")
        worklist.go_to("c")
        paint(worklist)
        assert "without 1 started" in learning.summarise(worklist, learning.train(worklist))
        learning.propose(worklist)
        first, second = worklist.names[3:]
        assert worklist.checks(first)["doubt"] > worklist.checks(second)["doubt"]
        assert worklist.go_to(second).labels.array[centre(second)] == 2
        worklist.save()
        proposal = worklist.go_to(first).labels.array
        worklist.accept()
        learning.train(worklist)
        assert learned == [["a", "b"], ["a", "b", first]]
        assert worklist.status(second) == Status.PROPOSED and learning.list_unranked(worklist) == [
            second
        ]
        assert np.array_equal(worklist.load(first).labels.array, proposal)


def test_the_export_keeps_checked_and_unchecked_apart(study):
    with Worklist(study) as worklist:
        label(worklist, "a")
        worklist.session.calibrate([(0, 0), (0, 10)], 5)
        worklist.save()
        worklist.go_to("b").mark_empty()
        worklist.accept()
        worklist.go_to("c")
        paint(worklist)
        (study / "e.png").write_text("no picture")
        folder = export(worklist).folder
        mask = vqseg.read_labels(folder / "labels" / "a.png").array
        assert set(np.unique(mask)) == {0, 2} and dice(mask == 2, truth("a")) > 0.85
        assert not vqseg.read_labels(folder / "labels" / "b.png").array.any()
        a, b, c, d, e = table(folder / "measurements.csv")
        assert float(a["area_mm2"]) == (mask == 2).sum() / 4 and float(b["area_px2"]) == 0
        assert [row["status"] for row in (c, d, e)] == ["started", "to do", "failed"]
        cases = vqseg.io.datasets.cases.read_case_table(folder / "cases.csv")
        assert [bool(case.labels) for case in cases] == [True, True, False]
        assert cases[0].spacing == (0.5, 0.5) and not any(case.missing() for case in cases)

        assert (folder / "unchecked" / "c.png").exists()
        worklist.accept()
        (folder / "measurements.csv").write_text("my own notes")
        (kept,) = export(worklist).set_aside
        assert kept.read_text() == "my own notes" and len(table(folder / "measurements.csv")) == 5
        assert not (folder / "unchecked" / "c.png").exists()
    assert [case.name for case in vqseg.pipeline.cases.as_cases(study, None)] == [*"abcde"]


@pytest.mark.parametrize(("rest", "value"), [(0, 255), (0, 1), (1, 2), (0, 1001)])
def test_labels_that_came_with_the_cases_count_and_can_be_corrected(study, rest, value):
    given = np.where(truth("a"), value, rest).astype(np.uint16)
    vqseg.write(vqseg.Labels.from_array(given), study / "a_mask.png")
    vqseg.write(vqseg.Labels.from_array(np.zeros(SHAPE, np.uint8)), study / "b_mask.png")
    with Worklist(study) as worklist:
        session = worklist.session
        assert worklist.unchecked() == [*"cde"] and worklist.load("b").state.is_empty
        assert sorted(session.state.names.values()) == ["background", "object"]
        assert np.array_equal(session.labels.array == value, truth("a"))
        session.paint(session.state.background, centre("a"), width=1)
        worklist.accept()
        exported = vqseg.read_labels(export(worklist).folder / "labels" / "a.png").array
    assert np.argwhere(exported != value * truth("a")).tolist() == [list(centre("a"))]
    assert np.array_equal(vqseg.read_labels(study / "a_mask.png").array, given)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/[!.]*"))


def test_a_scan_out_of_reach_keeps_its_exported_labels_and_rows(study, tmp_path):
    with Worklist(study) as worklist:
        label(worklist, "ab")
        worklist.go_to("c")
        paint(worklist)
        folder = export(worklist).folder
        files, tables = files_in(folder), [table(folder / f"{t}.csv") for t in TABLES]
        for name in "bc":
            (study / f"{name}.png").rename(tmp_path / f"{name}.png")
        for _ in range(2):
            assert export(worklist).counts == {"labels": 1, "kept": 2}
        assert files_in(folder) == files and table(folder / "cases.csv") == tables[1]
        kept = table(folder / "measurements.csv")[1]
        assert kept["status"] == "kept" and ": b.png does not exist" in kept["notes"]
        assert study.name not in kept["notes"]
        assert kept | {"status": "accepted", "notes": ""} == tables[0][1]

    with Worklist(study) as worklist:  # which no longer lists them
        assert len(export(worklist).set_aside) == 2
    assert files_in(folder) == ["labels/a.png", "labels/outdated-b.png", "unchecked/outdated-c.png"]
    (tmp_path / "b.png").rename(study / "b.png")
    with Worklist(study) as worklist:
        assert export(worklist).counts == {"labels": 2}


def test_checked_labels_that_no_longer_hold_are_set_aside(study):
    vqseg.write(vqseg.Labels.from_array(2 * truth("b").astype("u1")), study / "b_labels.png")
    with Worklist(study) as worklist:
        label(worklist, "a")
        folder = export(worklist).folder
    (study / "b_labels.png").unlink()
    with Worklist(study) as worklist:
        worklist.session.paint(2, (9, 9))
        worklist.save()
        export(worklist)
    assert files_in(folder) == ["labels/outdated-a.png", "labels/outdated-b.png", "unchecked/a.png"]


def test_a_scan_that_is_back_as_it_was_is_accepted_again(study):
    original = (study / "a.png").read_bytes()
    with Worklist(study) as worklist:
        label(worklist, "a")
        worklist.go_to("c")
        shutil.copy(study / "b.png", study / "a.png")
        assert worklist.go_to("a").changed_inputs and worklist.status("a") == Status.STARTED
        worklist.go_to("c")
    (study / "a.png").write_bytes(original)
    with Worklist(study) as worklist:
        assert export(worklist).counts == {"labels": 1}


def test_the_export_gives_alarms_and_names_only_cases_that_have_one(study, monkeypatch):
    segment = Scan.segment

    def flag_b(scan, *arguments, **options):
        novelty = 2.0 if scan.image.sources[0].stem in "ab" else 0.5
        return replace(segment(scan, *arguments, **options), checks={"novelty": novelty})

    monkeypatch.setattr(Scan, "segment", flag_b)
    with Worklist(study) as worklist:
        label(worklist, "a")
        for name in "bc":
            worklist.go_to(name)
            paint(worklist)
        done = export(worklist)
    assert list(done.alarms) == ["b"]
    notes = [row["notes"][:6] for row in table(done.folder / "measurements.csv")]
    assert notes[:3] == ["Unlike", "Unlike", ""]


def test_a_case_whose_strokes_have_the_other_roles_gets_the_studys_values(study):
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[[6, 90], 6:105] = strokes[6:90, [6, 105]] = 2
    strokes[centre("b")] = 1
    vqseg.write(vqseg.Labels.from_array(strokes), study / "b_scribbles.png")
    with Worklist(study) as worklist:
        label(worklist, "a")
        assert worklist.go_to("b").state.names == {1: "background", 2: "object"}
        worklist.accept()
        exported = vqseg.read_labels(export(worklist).folder / "labels" / "b.png").array
    assert set(np.unique(exported)) == {0, 2} and dice(exported == 2, truth("b")) > 0.85


def test_one_drawn_length_calibrates_a_study_but_for_cases_with_their_own(study):
    small = vqseg.Image.from_array(vqseg.read_image(study / "e.png").array[:80])
    vqseg.write(small, study / "f.png")
    vqseg.write(vqseg.Image.from_array(small.array, spacing=0.7), study / "g.nrrd")

    def spacings(worklist):
        return [(worklist.load(name).image.grid.spacing or [None])[0] for name in "abcfg"]

    with Worklist(study) as worklist:
        with pytest.raises(InputError, match="Calibrate it first"):
            worklist.calibrate_study(same_size=True)
        label(worklist, "a")
        worklist.go_to("b").calibrate([(0, 0), (0, 10)], 9)
        worklist.go_to("c").calibrate([(0, 0), (0, 10)], 2)
        worklist.calibrate_study(same_size=True)
        assert spacings(worklist) == pytest.approx([0.2, 0.9, 0.2, None, 0.7])
        worklist.go_to("d").calibrate([(0, 0), (0, 10)], 5)
        worklist.calibrate_study(same_size=False)
    with Worklist(study) as worklist:
        assert spacings(worklist) == pytest.approx([0.5, 0.9, 0.5, 0.5, 0.7])
        assert worklist.status("a") == Status.ACCEPTED
        row = table(export(worklist).folder / "measurements.csv")[0]
        assert float(row["area_mm2"]) == int(row["voxels"]) / 4


def test_a_distance_is_kept_and_exported_and_takes_no_acceptance_back(study):
    with Worklist(study, spacing=0.5) as worklist:
        label(worklist, "a")
        for name in "ab":
            worklist.go_to(name).measure_distance([(0, 0), (30, 40)])
        worklist.save()
    with Worklist(study) as worklist:
        rows = table(export(worklist).folder / "distances.csv")
    found = [(row["case"], row["status"], float(row["length_mm"])) for row in rows]
    assert found == [("a", "accepted", 25), ("b", "started", 25)]


@pytest.mark.parametrize(
    ("kind", "entry"), [("coco", "annotations.json"), ("imagej", "."), ("nnunet", ".")]
)
def test_checked_cases_go_to_other_tools_and_come_back_as_a_study(study, cli, kind, entry):
    with Worklist(study) as worklist:
        worklist.session.edit_class(2, "cyst")
        label(worklist, "ab")
        shown = {name: worklist.load(name).labels.array == 2 for name in "ab"}
        worklist.go_to("c")
        paint(worklist)
    for folder in (kind, f"{kind}-2"):
        run = cli("label", study, "--export", kind)
        assert not run.status and "Wrote 2 checked case(s)" in run.out and folder in run.out
    with Worklist(worklist.folder / "export" / kind / entry, study.with_name("again")) as again:
        assert states(again) == {"a": "given", "b": "given"}
        for name, mask in shown.items():
            labels = again.go_to(name).labels
            (value,) = labels.colours
            assert labels.names[value] == "cyst" and np.array_equal(labels.array == value, mask)


def test_the_command_exports_a_study_and_names_what_it_cannot_read(study, cli):
    assert "no labelled case" in cli("label", study, "--export", "coco").err
    assert "is for a study" in cli("label", study / "a.png", "--export", "coco").err
    (study / "e.png").write_text("no image")
    run = cli("label", study, "--export", "labels")
    assert run.status == 1 and "1 failed" in run.out and "\ne: " in run.err


def test_given_labels_whose_values_mean_different_classes_are_refused(study):
    for name, organ in zip("ab", ["cyst", "vessel"], strict=True):
        labels = replace(vqseg.Labels.from_array(truth(name)), names={1: organ})
        vqseg.write(labels, study / f"{name}_labels.png")
        if name == "a":
            Worklist(study).close()
    with pytest.raises(InputError, match=r"'cyst'.*'vessel'"):
        Worklist(study)


def test_a_click_in_the_table_starts_its_case(study):
    (path := study / "cases.csv").write_text(
        "case,image,click\na,a.png,{} {}\n".format(*centre("a"))
    )
    with Worklist(path) as worklist:
        assert states(worklist) == {"a": "started"}
        assert worklist.session.state.prompts == (vqseg.Point(centre("a"), 2),)
        assert worklist.session.labels.array[truth("a") > 0].mean() > 1.7


def test_a_table_gives_spacing_and_prompts_and_may_change(study):
    path = study / "cases.csv"
    path.write_text("case,image,spacing\n../one,a.png,0.5\ntwo,gone.png,\nthree,c.png,\n")
    with Worklist(path, spacing=2) as worklist:
        assert worklist.session.image.grid.spacing == (0.5, 0.5)
        worklist.session.paint(2, centre("a"))
        worklist.accept()
        assert worklist.go_to(*worklist.unchecked()).image.grid.spacing == (2, 2)
        assert worklist.current == "three" and "does not exist" in worklist.problems["two"]
    assert len(list((study / "cases.vqwork" / "projects").glob("*.vqproj"))) == 1
    path.write_text("case,image,spacing\nnew,d.png,\n../one,a.png,0.25\n")
    with Worklist(path) as worklist:
        assert states(worklist) == {"../one": "accepted", "new": "to do"}
        assert worklist.load("../one").labels.grid.spacing == (0.25, 0.25)


def test_a_scan_that_changed_must_be_accepted_again(study):
    with Worklist(study) as worklist:
        label(worklist, "a")
        shutil.copy(study / "b.png", study / "a.png")
        with pytest.raises(InputError, match="No case is accepted"):
            learning.train(worklist)
        assert worklist.status("a") == Status.STARTED


def test_a_class_that_other_cases_use_stays(study):
    with Worklist(study) as worklist:
        paint(worklist, worklist.session.add_class("vessel"))
        with pytest.raises(InputError, match="Other scans use 'vessel'"):
            worklist.go_to("b").remove_class(3)
        worklist.session.remove_class(2)
        worklist.save()
        assert worklist.go_to("a").state.names == {1: "background", 3: "vessel"}


def test_one_window_at_a_time_and_one_study_a_folder(study, tmp_path):
    with Worklist(study, tmp_path / "work"), pytest.raises(InputError, match="Another run"):
        Worklist(study, tmp_path / "work")
    with pytest.raises(InputError, match="holds the work on"):
        Worklist(shutil.copytree(study, tmp_path / "other"), tmp_path / "work")
    assert not (study / "labels.vqwork").exists()


def test_a_damaged_record_is_refused_and_the_strokes_outlive_it(study):
    with Worklist(study) as worklist:
        label(worklist, "b")
    record = worklist.folder / "worklist.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        Worklist(study)
    record.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        Worklist(study)
    record.unlink()
    with Worklist(study) as worklist:
        assert worklist.status("b") == Status.STARTED and worklist.load("b").state.prompted


def test_the_interim_model_is_replaced_and_work_outlasts_it(study, tiny_weights, monkeypatch):
    monkeypatch.setenv("VQSEG_WEIGHTS", str(tiny_weights))
    with Worklist(study) as worklist:
        worklist.session.mark_empty()
        worklist.accept()
        assert learning.update(worklist) is None
        label(worklist, "b")
        first = learning.update(worklist).model
        worklist.rank({"c": {"doubt": 0.1}, "d": {"doubt": 0.05}, "e": {"doubt": 0.4}})
        assert worklist.unchecked() == ["e", "c", "d"]
        accepted = worklist.go_to("e").labels.array
        worklist.accept()
        worklist.go_to("c").paint(2, centre("c"))
        worklist.go_to("d")
        assert learning.update(worklist).scans == 3
    with Worklist(study) as worklist:
        assert np.array_equal(worklist.load("e").labels.array, accepted)
        assert worklist.load("c").labels.array[centre("c")] == 2
        assert [worklist.status(name) for name in "ce"] == [Status.STARTED, Status.ACCEPTED]
        worklist.use_model(first)  # the user's own choice stays
        learning.update(worklist)
        assert not worklist.learns_as_it_goes and worklist.model_file.name == "model-1.vqseg"


def test_accepted_cases_update_a_fully_trained_model(study, brief, tiny_weights, monkeypatch):
    monkeypatch.setenv("VQSEG_WEIGHTS", str(tiny_weights))
    with Worklist(study) as worklist:
        label(worklist, "a")
        trained = learning.train(worklist).model
        label(worklist, "b")
        assert worklist.learns_as_it_goes and learning.update(worklist).scans == 2
        latest, kept = map(vqseg.load_model, sorted((worklist.folder / "models").iterdir()))
    assert trained.kind == latest.kind == "combined"
    assert np.array_equal(latest.arrays["unet_kernel0"], trained.arrays["unet_kernel0"])
    assert not np.array_equal(latest.prototypes, trained.prototypes)
    assert np.array_equal(kept.prototypes, trained.prototypes)


def test_the_next_case_starts_with_the_like_reading_even_after_reopening(tmp_path):
    truths = write_nested_study(tmp_path, "abc")

    def shown(session):
        return int(np.argmax([dice(session.labels.array == 2, truth) for truth in truths]))

    with Worklist(tmp_path) as worklist:
        session = worklist.go_to("a")
        session.paint(2, NESTED)
        first = shown(session)
        assert session.next_reading()[0] == 2
        if shown(session) == first:
            session.next_reading()
        assert shown(session) != first
        worklist.save()
        worklist.go_to("b").paint(2, NESTED)
        assert shown(worklist.session) != first
        worklist.save()
    with Worklist(tmp_path) as worklist:
        assert shown(worklist.go_to("a")) != first
        session = worklist.go_to("c")
        session.paint(2, NESTED)
        assert shown(session) != first
        while session.next_reading()[0] != 1:
            pass
        assert shown(session) == first
        session.undo()
        assert session.state.reading is not None
