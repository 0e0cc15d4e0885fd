"""Saving a session, and opening it again."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import InputError
from vqseg.viewer import Session
from vqseg.viewer.live import Live
from vqseg.viewer.opening import RecoveryCopy, find_recovery_copy, open_session


@pytest.fixture
def saved(brain_files, pure_voxels):
    *images, mask = brain_files
    session = Session(images, "multispectral", mask=mask, seed=2)
    session.add_class("lesion", "#ff00aa")
    for value, voxel in pure_voxels.items():
        session.paint(value, voxel)
        session.assign(session.codebook.winners[voxel], value)
    assert session.unsaved
    session.save(mask.parents[1] / "work.vqproj")
    return session


def test_a_moved_folder_restores_everything(saved, tmp_path):
    moved = saved.path.parent.rename(tmp_path / "elsewhere")
    session = Session.open(moved / "work.vqproj")
    assert session.state.names[3] == "lesion" and session.state.colours[3] == "#ff00aa"
    assert session.state.assignment == saved.state.assignment
    assert np.array_equal(session.scribbles.array, saved.scribbles.array)
    assert np.array_equal(session.result.labels.array, saved.result.labels.array)
    for each in (session, saved):
        each.use(mode="paint")
    assert np.array_equal(session.result.labels.array, saved.result.labels.array)
    assert not session.unsaved and not session.notes


def test_it_names_nothing_but_the_way_to_its_files(saved, tmp_path):
    text = saved.path.read_text()
    assert '"scans/t1.nii.gz"' in text
    assert tmp_path.name not in text and "study" not in text


def test_only_a_change_is_unsaved(saved):
    assert not saved.unsaved
    saved.paint(1, (3, 3, 3))
    assert saved.unsaved
    saved.undo()
    assert not saved.unsaved


def test_files_gathered_beside_the_project_are_found(saved, brain_files, tmp_path):
    (gathered := tmp_path / "gathered").mkdir()
    for path in [*brain_files, saved.path]:
        shutil.move(path, gathered)
    assert Session.open(gathered / "work.vqproj").image.sources[0].parent == gathered


def test_missing_files_can_be_named(saved, brain_files):
    t1 = brain_files[0].rename(brain_files[0].with_name("sub-01_t1.nii.gz"))
    with pytest.raises(InputError, match=r"t1.nii.gz is gone.*vqseg label PROJECT IMAGE"):
        Session.open(saved.path)
    assert not open_session([saved.path, t1, brain_files[1]]).notes


@pytest.mark.parametrize("changed", [1, 2])
def test_a_changed_file_is_refused_until_it_is_named(saved, brain_files, changed):
    image = vqseg.read_image(brain_files[changed])
    vqseg.write(vqseg.Image(image.stack[:, :, ::-1], image.grid), brain_files[changed])
    with pytest.raises(InputError, match="has changed since"):
        Session.open(saved.path)
    (note,) = Session.open(saved.path, image=brain_files[:2], mask=brain_files[2]).notes
    assert "not the one that was saved" in note


def test_a_scan_from_memory_must_be_given_again(lesion, tmp_path):
    session = Session(lesion.image)
    session.paint(2, (64, 80))
    session.save(path := tmp_path / "work.vqproj")
    with pytest.raises(InputError, match="came from no file"):
        Session.open(path)
    with pytest.raises(InputError, match="Give its own scan"):
        Session.open(path, image=lesion.image.array.T)
    assert Session.open(path, image=lesion.image).scribbles.array[64, 80] == 2


def test_a_scan_that_was_read_beforehand_is_found_again(brain_files, tmp_path):
    Session(vqseg.read_image(*brain_files[:2])).save(path := tmp_path / "work.vqproj")
    assert Session.open(path).image.channel_names == ("t1", "t2")


def test_a_mask_added_later_keeps_the_work(brain_files, pure_voxels, tmp_path):
    session = Session(brain_files[:2])
    session.assign(session.codebook.winners[pure_voxels[1]], 2)
    masked = session.with_mask(brain_files[2])
    assert masked.unsaved and masked.result.labels.array[0, 0, 0] == 0
    masked.save(path := tmp_path / "work.vqproj")
    assert np.array_equal(Session.open(path).result.labels.array, masked.result.labels.array)


def test_saved_labels_stand_whatever_would_be_computed_now(lesion_file, monkeypatch):
    session = Session(lesion_file)
    session.paint(2, [(64, 65), (64, 95)])
    session.calibrate([(0, 0), (0, 10)], 2.5)
    labels = session.labels
    session.save(path := lesion_file.with_suffix(".vqproj"))
    monkeypatch.setattr("vqseg.pipeline.segment.Scan.segment", lambda *_, **__: 1 / 0)
    again = Session.open(path)
    assert np.array_equal(again.labels.array, labels.array) and again.labels.names == labels.names
    assert again.labels.grid.spacing == (0.25, 0.25)
    path.write_text(path.read_text().replace('"zlib": ["', '"zlib": ["AAAA'))
    with pytest.raises(InputError, match="damaged"):
        Session.open(path)


def test_prompts_and_the_mark_for_no_object_are_saved(lesion_file):
    session, path = Session(lesion_file, box=(30, 40, 99, 120)), lesion_file.with_suffix(".vqproj")
    session.click(1, (5, 5))
    session.draw_lasso(session.add_class(), [(2.5, 2), (2, 30), (20, 9)])
    session.save(path)
    assert Session.open(path).state.prompts == session.state.prompts
    assert session.state.prompts[0] == vqseg.Box((30, 40, 99, 120), 2)
    session.mark_empty()
    session.save()
    assert (Session.open(path).labels.array == 1).all()


def test_saving_never_destroys_what_another_window_saved_meanwhile(saved):
    other = Session.open(saved.path)
    other.add_class("theirs")
    other.save()
    saved.add_class("ours")
    saved.save()
    theirs = Session.open(saved.path.with_name("edited-work.vqproj"))
    assert (Session.open(saved.path).state.names[4], theirs.state.names[4]) == ("ours", "theirs")


def test_unsaved_work_has_a_copy_for_as_long_as_it_is_unsaved(lesion_file):
    (earlier := lesion_file.with_name("lesion-rescued-1.vqproj")).write_text("of another day")
    session, rescue = Session(lesion_file), RecoveryCopy()
    for column in (20, 40):
        session.paint(2, (9, column))
        rescue.update(session)
        assert Session.open(rescue.path).scribbles.array[9, column] == 2
    session.save(lesion_file.with_suffix(".vqproj"))
    rescue.update(session)
    assert find_recovery_copy(session) == earlier and earlier.read_text() == "of another day"


@pytest.mark.parametrize("bad", ["[500, 5]", "[5, 5, 5]", '"here"'])
def test_a_damaged_prompt_is_refused(lesion_file, bad):
    Session(lesion_file, click=(61, 83)).save(path := lesion_file.with_suffix(".vqproj"))
    path.write_text(path.read_text().replace("[61, 83]", bad))
    with pytest.raises(InputError, match="damaged"):
        Session.open(path)


def as_format_2(path, names):
    """Rewrite a project of strokes as 0.2.0 saved it, with these names for the classes 1 and 2."""
    document = json.loads(path.read_text())
    del document["background"], document["prompts"], document["distances"]
    for value, name in zip("12", names, strict=True):
        document["classes"][value]["name"] = name
    path.write_text(json.dumps(document | {"version": 2, "box": None}))


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize(
    ("inside", "old_names", "names"),
    [
        (2, ["liver", "cyst"], ["liver", "cyst"]),
        (1, ["background", "object"], ["object", "background"]),
        (1, ["cyst", "background"], ["cyst", "background"]),
    ],
)
def test_format_2_gets_the_background_that_its_labels_had(
    lesion, lesion_file, has_labels, inside, old_names, names
):
    session = Session(lesion_file)
    session.set_background(3 - inside)
    session.paint(inside, [(64, 65), (64, 95)])
    session.paint(3 - inside, [(15, 30), (15, 130), (113, 130), (113, 30)])
    if has_labels:
        session.labels  # noqa: B018
    session.save(path := lesion_file.with_suffix(".vqproj"))
    as_format_2(path, old_names)
    opened = Session.open(path)
    assert (opened.state.background, list(opened.state.names.values())) == (3 - inside, names)
    assert np.array_equal(opened.labels.array, session.labels.array) and not opened.unsaved


def test_saved_labels_keep_their_notes_and_checks(lesion_file, monkeypatch):
    session = Session(lesion_file, click=(64, 80))
    segment = session.engine.scan.segment
    flagged = {"notes": (f"{lesion_file} is odd.",), "checks": {"novelty": 3.0}}
    monkeypatch.setattr(
        session.engine.scan, "segment", lambda *a, **k: replace(segment(*a, **k), **flagged)
    )
    session.labels  # noqa: B018
    session.save(path := lesion_file.with_suffix(".vqproj"))
    live = Live(Session.open(path), lambda: None)
    live.update()
    live.wait()
    assert live.snapshot.notes == ("The scan is odd.",) and "Unlike" in live.snapshot.alarms[0]


def test_stated_contrasts_reach_the_preset_and_are_saved(brain_files, tmp_path):
    Session(brain_files[:2], mask=brain_files[2], contrasts="T1w,T2w").save(tmp_path / "a.vqproj")
    assert Session.open(tmp_path / "a.vqproj").result.settings["contrasts"] == ["T1w", "T2w"]
