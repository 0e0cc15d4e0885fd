"""The real napari window, driven with mouse and keys. On a server: xvfb-run -a pytest."""

import csv
import os
import subprocess
import sys
import threading
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.viewer import Session
from vqseg.viewer.napari import require_window

try:
    require_window()
except vqseg.InputError as reason:
    pytest.skip(str(reason), allow_module_level=True)

import napari
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import (
    QApplication,
    QColorDialog,
    QFileDialog,
    QInputDialog,
    QLineEdit,
    QMessageBox,
    QPushButton,
)

from vqseg.viewer.napari.panel import Panel
from vqseg.viewer.napari.window import open_window
from vqseg.viewer.worklist import Worklist

from .study import NESTED, RADIUS, centre, truth, write_nested_study, write_study
from .user import User

CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
Answer = QMessageBox.StandardButton
INSIDE, AROUND = [(64, 65), (64, 95)], [(15, 30), (15, 130), (113, 130), (113, 30)]


@pytest.fixture(autouse=True)
def _no_stray_errors(monkeypatch):
    """Qt prints what a slot raises, and goes on."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    monkeypatch.setattr(
        "vispy.util.event._handle_exception", lambda *_, **__: errors.append(sys.exception())
    )
    yield
    if errors:
        raise errors[0]


def close(user):
    user.panel.close_work()
    user.viewer.close()


@pytest.fixture(scope="module")
def shared_window():
    yield (user := User(open_window(None)))
    close(user)


@pytest.fixture
def sit(shared_window, tmp_path, monkeypatch):
    """Seat the user in front of a session."""
    monkeypatch.chdir(tmp_path)  # where unsaved work on an array is copied to

    def at(session):
        shared_window.panel.close_work()
        shared_window.panel.show_work(session)
        shared_window.focus()
        return shared_window

    yield at
    shared_window.panel.close_work()


def answering(*answers):
    """Answer the next dialogs, with buttons, file names, colours or numbers. Returns the rest."""
    left, timer = list(answers), QTimer()

    def answer():
        if not (dialog := QApplication.activeModalWidget()):
            return
        given = left.pop(0)
        if not left:
            timer.stop()
        if isinstance(dialog, QMessageBox):
            return dialog.button(given).click()
        if given is None:
            return dialog.reject()
        if isinstance(dialog, QColorDialog):
            dialog.setCurrentColor(QColor(given))
        elif isinstance(dialog, QInputDialog):
            dialog.setDoubleValue(given)
        else:
            assert isinstance(dialog, QFileDialog)
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(given))
        dialog.accept()

    timer.timeout.connect(answer)
    timer.start(20)
    return left


def choose(user, button, entry, *answers):
    left = answering(*answers) if answers else []
    button.menu().aboutToShow.emit()
    next(a for a in button.menu().actions() if a.text().startswith(entry)).trigger()
    user.focus()
    assert not left


def outline_the_lesion(user):
    user.drag(*INSIDE)
    user.key("1")
    user.drag(*AROUND)


def test_an_ultrasound_job(sit, lesion, lesion_file, cli):
    user, folder = sit(Session(lesion_file)), lesion_file.parent
    outline_the_lesion(user)
    strokes, labels = user.session.scribbles.array, np.array(user.editor.layers.labels.data)
    assert (strokes[64, 66:95] == 2).all() and (strokes[16:113, 130] == 1).all()
    assert dice(labels == 2, lesion.truth.array == 2) > 0.85
    assert user.editor.classes.topLevelItem(1).text(2) == str((labels == 2).sum())
    edge = np.flatnonzero(labels[:, 80] == 2)[0]
    assert max(user.sees((edge, 80))) == 255 and max(user.sees((edge - 1, 80))) == 0
    assert np.ptp(user.sees((edge, 80))) > 100 > 5 > np.ptp(user.sees((50, 80)))
    user.editor.display.overlay.setCurrentText("Filled")
    red, green, _ = user.sees((50, 80))
    assert green > red + 20

    for what, name in [("Labels", "l.png"), ("Strokes", "s.png"), ("Model", "m"), ("Report", "r")]:
        choose(user, user.panel.export_button, what, folder / name)
        assert user.message.startswith("Wrote")
    assert (folder / "r.html").exists() and vqseg.load_model(folder / "m.vqseg")
    options = "--preset", "ultrasound", "--scribbles", folder / "s.png"
    assert not cli("segment", lesion_file, "-o", folder / "c.png", *options).status
    for name in ("l.png", "c.png"):
        assert np.array_equal(vqseg.read_labels(folder / name).array, labels)


def test_click_box_lasso_and_calibration(sit, lesion, lesion_file):
    user, disc = sit(Session(lesion_file)), lesion.truth.array == 2
    loop = [(22, 80), (34, 115), (80, 122), (106, 85), (92, 42), (45, 42)]
    for key, gesture in [("k", [(64, 80)]), ("b", [(34, 50), (60, 70), (94, 110)]), ("l", loop)]:
        user.click("Clear")
        user.key(key)
        assert "<" not in user.viewer.help and "object" in user.viewer.help
        user.drag(*gesture)
        assert dice(np.array(user.editor.layers.labels.data) == 2, disc) > 0.85
        (prompt,) = user.session.state.prompts
        assert (prompt == vqseg.Box((34, 50, 95, 111), 2)) == (key == "b")
        assert (user.sees((34, 54)) == (255, 255, 0)) == (key == "b")
    user.click("Click")
    user.right_click((40, 80))
    assert user.editor.layers.labels.data[40, 80] == 1
    user.key("e")
    user.drag((40, 70), (40, 90))
    assert user.session.state.prompts == (prompt,)

    user.key("m")
    left = answering(20.0)
    user.drag((10, 10), (10, 60), (10, 110))
    user.focus()
    classes, pixels = user.editor.classes, (user.session.labels.array == 2).sum()
    assert not left and "mm" in classes.headerItem().text(2)
    assert float(classes.topLevelItem(1).text(2)) == pytest.approx(pixels * 0.04, abs=0.1)


def test_a_key_steps_through_the_readings_of_a_click(sit, tmp_path):
    truths = write_nested_study(tmp_path, "a")
    user = sit(Session(tmp_path / "a.png"))
    user.key("a")
    assert "no other reading" in user.message
    user.key("k")
    user.drag(NESTED)
    shown = [np.array(user.editor.layers.labels.data) == 2]
    count = len(user.session.result.readings)
    for number in [*range(2, count + 1), 1]:
        user.key("a")
        assert f"Reading {number} of {count}" in user.message
        shown.append(np.array(user.editor.layers.labels.data) == 2)
    assert np.array_equal(shown[0], shown[-1])
    assert all(max(dice(own, truth) for own in shown) > 0.85 for truth in truths)


def test_the_area_curve_follows_the_strokes_and_leads_to_a_frame(sit, lesion):
    pictures = np.stack([np.roll(lesion.image.array, 2 * frame, 1) for frame in range(5)])
    user = sit(Session(vqseg.Image.from_array(pictures, frame_axis=0), "ultrasound"))
    curve = user.editor.curve
    user.drag(*INSIDE)
    ((_, before),) = curve.curves
    assert before.tolist() == (user.session.labels.array == 2).sum(axis=(1, 2)).tolist()
    user.click(curve, QPoint(round(curve.x_of(3)), 40))
    assert user.editor.navigation.frame == 3
    user.drag((95, 86), (102, 86))
    assert user.session.state.key_frames == {0, 3} and curve.curves[0][1][3] > before[3]


def test_open_keeps_the_classes_the_brush_and_the_model(sit, lesion_file):
    user, model = sit(Session(lesion_file, "l2lvq")), lesion_file.with_name("lab.vqseg")
    user.key("]")
    outline_the_lesion(user)
    user.session.edit_class(2, "cyst")
    user.session.save_model(model)
    brush = user.editor.layers.strokes.brush_size
    choose(user, user.panel.open_button, "A model", model)
    choose(user, user.panel.open_button, "Scan", Answer.Discard, lesion_file)
    assert user.panel.model.text() == "Model: lab.vqseg" and user.session.state.is_blank
    assert (user.session.state.names[2], user.editor.layers.strokes.brush_size) == ("cyst", brush)
    assert user.editor.layers.labels.data[64, 80] == 2
    assert not list(lesion_file.parent.glob("*.vqproj"))


@pytest.mark.skipif(not find_spec("torch"), reason="needs the extra 'train'")
def test_a_study_is_labelled_trained_killed_and_exported(sit, tmp_path):
    names = [f"scan-{letter}" for letter in "abcdefghijklmnop"]
    folder, script = (
        write_study(tmp_path / "scans", names),
        Path(__file__).with_name("first_sitting.py"),
    )
    run = subprocess.run(
        [sys.executable, script, folder, tmp_path / "seen.npz"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode and (tmp_path / "seen.npz").exists(), run.stderr
    seen = dict(np.load(tmp_path / "seen.npz"))

    user = sit(worklist := Worklist(folder))
    table = user.panel.cases.table
    states = [table.topLevelItem(row).text(1) for row in range(14)]
    assert states == [*["accepted"] * 10, "no object", "accepted", "accepted", "started"]
    assert np.array_equal(user.session.scribbles.array, seen.pop("strokes"))
    assert worklist.current == worklist.names[13] and "model-1" in user.panel.model.text()
    user.key(Qt.Key.Key_Up)
    assert np.array_equal(user.editor.layers.labels.data, seen[worklist.names[12]])
    for _ in range(2):
        user.key(Qt.Key.Key_Down)
    assert worklist.current == worklist.names[14]

    user.click("Export all")
    user.wait_for_the_worklist()
    exported = folder / "labels.vqwork" / "export"
    rows = csv.DictReader((exported / "measurements.csv").read_text().splitlines())
    areas = {row["case"]: float(row["area_px2"]) for row in rows}
    assert list(areas) == names and areas[names[10]] == 0 and len(seen) == 12
    for name, shown in seen.items():
        labels = vqseg.read_labels(exported / "labels" / f"{name}.png").array
        assert np.array_equal(labels == 2, shown == 2) and areas[name] == (shown == 2).sum()
    for name in worklist.names[13:]:
        labels = vqseg.read_labels(exported / "unchecked" / f"{name}.png").array
        assert dice(labels == 2, truth(name)) > 0.8


def test_cases_of_any_size_and_kind_follow_each_other(sit, lesion, tmp_path):
    picture = lesion.image.array.clip(0, 255).astype(np.uint8)
    images = {
        "a.png": vqseg.Image.from_array(picture),
        "b.nrrd": vqseg.Image.from_array(picture[20:, 10:140] * 8.0, spacing=(0.2, 0.3)),
        "c.tif": vqseg.Image.from_array([picture] * 4, frame_axis=0),
        "d.tif": vqseg.Image.from_array([picture[:110]] * 2, frame_axis=0),
    }
    for name, image in images.items():
        vqseg.write(image, tmp_path / "scans" / name)
    user = sit(Worklist(tmp_path / "scans", preset="ultrasound"))
    user.key("b")
    for middle in [(64, 80), (44, 70), (64, 80), (64, 80)]:
        assert user.editor.tools.tool == "box" and not len(user.editor.layers.guides.data)
        assert len(user.viewer.layers) == 4 and user.editor.navigation.frame == 0
        assert 0 < max(user.sees(middle)) < 255 and np.ptp(user.sees(middle)) == 0
        user.drag(*np.add(middle, [(-30, -30), (0, 0), (30, 30)]))
        assert user.session.state.prompts[0].bounds[:2] == (middle[0] - 30, middle[1] - 30)
        assert np.array_equal(user.editor.layers.labels.data, user.session.labels.array)
        user.key(Qt.Key.Key_Right)
        user.key(Qt.Key.Key_Return)
    assert user.panel.cases.table.headerItem().text(0) == "4 of 4 checked"


def test_without_pytorch_training_says_what_to_install(sit, study, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    user = sit(Worklist(study))
    user.drag(centre("a"))
    user.key(Qt.Key.Key_Return)
    user.key("t")
    user.wait_for_the_worklist()
    assert "PyTorch" in user.panel.cases.message.text()


def test_an_outline_is_dragged_grown_and_measured(sit, lesion_file):
    user = sit(Session(lesion_file, box=(34, 50, 95, 111), spacing=0.5))
    user.key("v")
    handles, before = user.editor.layers.handles.data, user.session.labels.array == 2
    assert len(handles) == 12 and user.sees(handles[0]) == (255, 255, 255)
    user.drag((10, 10), (20, 20))  # on no outline
    assert not user.session.unsaved
    start = handles[handles[:, 1].argmax()]
    user.drag(start, np.add(start, (0, 6)), end := np.add(start, (0, 14)))
    moved = np.array(user.editor.layers.labels.data) == 2
    assert moved[*np.rint(end - (0, 2)).astype(int)] and not (before & ~moved).any()
    assert np.linalg.norm(user.editor.layers.handles.data - end, axis=1).min() < 1.5
    user.key("=")
    user.click("Grow")
    assert (user.session.labels.array == 2).sum() > moved.sum() + 300
    user.key("-")
    user.click("Shrink")
    assert np.array_equal(np.array(user.editor.layers.labels.data) == 2, moved)

    user.key("d")
    user.drag((10, 10), (20, 30), (40, 50))
    assert user.editor.layers.handles.text.values.tolist() == ["25.00 mm"]
    assert user.editor.figures.text() == "Distances: 25.00 mm"
    assert user.sees((25, 30)) == (0, 229, 255)
    choose(user, user.panel.export_button, "Distances", table := lesion_file.with_name("d.csv"))
    assert table.read_text().splitlines()[1].endswith(",25.0")
    user.key("z", CONTROL)
    assert not len(user.editor.layers.handles.data) and np.ptp(user.sees((25, 30))) == 0


def test_a_study_is_calibrated_at_once(sit, study):
    user = sit(Worklist(study))
    cases = user.panel.cases
    assert not cases.calibrate_button.isVisible()
    user.key("m")
    left = answering(20.0)
    user.drag((10, 10), (10, 60), (10, 110))
    user.focus()
    assert not left and cases.calibrate_button.isVisible()
    choose(user, cases.calibrate_button, "Cases of 96×112")
    user.key(Qt.Key.Key_Down)
    assert cases.worklist.current == "b"
    assert user.session.image.grid.spacing == pytest.approx((0.2, 0.2))


def test_checked_cases_are_exported_for_another_tool(sit, study):
    user = sit(Worklist(study))
    user.drag(centre("a"))
    user.key(Qt.Key.Key_Return)
    choose(user, user.panel.export_button, "Checked cases as COCO")
    user.wait_for_the_worklist()
    assert user.panel.cases.message.text().startswith("Wrote 1 checked")
    assert (study / "labels.vqwork" / "export" / "coco" / "annotations.json").exists()


def visible_buttons(user):
    buttons = user.panel.findChildren(QPushButton)
    return {button.text().split(" (")[0] for button in buttons if button.isVisible()}


def test_only_what_applies_is_shown(sit, study, brain):
    user = sit(Worklist(study))
    editor = user.editor
    assert user.window.width() - user.canvas.width() < 400  # both docks share one column
    assert {"Box", "Outline", "Calibrate"} <= visible_buttons(user)
    assert not visible_buttons(user) & {"Save project", "Grow"}
    hidden = editor.tabs.tabBar(), editor.display.preset, editor.ventricle, editor.curve
    assert not any(widget.isVisible() for widget in hidden)
    user = sit(Session(brain.image, "multispectral"))
    assert not visible_buttons(user) & {"Click", "Box", "Lasso", "Outline", "Calibrate"}
    assert user.editor.tabs.tabBar().isVisible() and user.editor.display.preset.isVisible()


def test_a_3_d_box_is_drawn_in_two_planes(sit):
    ball = vqseg.phantoms.lesion_phantom(shape=(40, 40, 40), radius=10, contrast=-12, blur=1)
    user = sit(Session(vqseg.Image.from_array(ball.image.array, affine=np.eye(4)), "outline"))
    user.editor.navigation.go_to(0, (20, 20, 20))
    user.key("b")
    user.drag((9, 9, 20), (30, 30, 20))
    user.key("o")
    user.drag((9, 20, 9), (30, 20, 30))
    assert user.session.state.prompts == (vqseg.Box((9, 9, 9, 31, 31, 31), 2),)
    assert dice(np.array(user.editor.layers.labels.data) == 2, ball.truth.array == 2) > 0.8
    for index, is_drawn in [(12, True), (35, False)]:
        user.editor.navigation.go_to(0, (20, index, 20))
        assert bool(len(user.editor.layers.guides.data)) == is_drawn


def test_a_ventricle_gets_its_axis_discs_volume_curve_and_table(sit, tmp_path):
    """Half an ellipsoid, whose radius and length fall to 0.7 and 0.85 of 25 and 80 mm."""
    y, x = np.ogrid[-95:15, -50:50]
    phases = (1 - np.cos(np.linspace(0, 2 * np.pi, 9))) / 2
    cavity = np.array([np.hypot(y / (80 - 12 * p), x / (25 - 7.5 * p)) < 1 for p in phases]) & (
        y < 0
    )
    frames = np.where(cavity, 30, 150).astype(np.uint8)
    vqseg.write(vqseg.Image.from_array(frames, frame_axis=0), tmp_path / "loops" / "a.tif")
    vqseg.write(
        vqseg.Labels.from_array(2 * cavity, frame_axis=0), tmp_path / "loops" / "a_labels.tif"
    )
    user = sit(Worklist(tmp_path / "loops", preset="ultrasound", spacing=1))
    user.click(user.editor.ventricle, QPoint(8, 10))
    assert user.editor.figures.text().startswith("EF 58%")
    ((_, volumes),) = user.editor.curve.curves
    assert volumes[[0, 4]] == pytest.approx([104.7, 43.6], rel=0.03)
    for length in (80, 68):
        lines = user.editor.layers.guides.data
        assert len(lines) == 22 and np.linalg.norm(lines[-2, 1]) == pytest.approx(length, abs=1.5)
        user.editor.navigation.go_to_frame(4)
        user.wait()
    choose(user, user.panel.export_button, "Report", tmp_path / "report.html")
    assert "jection fraction" in (tmp_path / "report.html").read_text()
    user.click("Export all")
    user.wait_for_the_worklist()
    table = tmp_path / "loops" / "labels.vqwork" / "export" / "ventricle.csv"
    (row,) = csv.DictReader(table.read_text().splitlines())
    assert float(row["ejection_fraction"]) == pytest.approx(1 - 0.7**2 * 0.85, abs=0.01)


def test_classes_above_255_are_drawn_and_painted(sit, lesion):
    strokes = np.zeros((128, 160), np.uint16)
    strokes[64, 65:95] = 1001
    user = sit(Session(lesion.image, scribbles=strokes))
    user.editor.display.overlay.setCurrentText("Filled")
    user.key("3")
    user.drag((50, 70), (50, 90))
    assert user.session.scribbles.array[50, 80] == user.editor.layers.labels.data[72, 80] == 1001
    assert np.ptp(user.sees((72, 80))) > 20 > np.ptp(user.sees((10, 10)))


def test_an_alarm_is_shown_and_outlasts_saving(sit, lesion_file, monkeypatch):
    user = sit(session := Session(lesion_file))
    segment, checks = session.engine.scan.segment, {"novelty": 2.0}
    monkeypatch.setattr(
        session.engine.scan, "segment", lambda *a, **k: replace(segment(*a, **k), checks=checks)
    )
    user.drag(*INSIDE)
    assert user.message.startswith("Unlike the training set") and user.panel.message.styleSheet()
    session.save(project := lesion_file.with_suffix(".vqproj"))
    assert sit(Session.open(project)).message.startswith("Unlike the training set")


def test_a_results_maps_are_shown_and_exported_and_abnormal_tissue_is_painted(sit, tmp_path):
    vqseg.write(vqseg.phantoms.head_phantom(spacing=3).image, path := tmp_path / "head.nii.gz")
    user = sit(Session(path, "brain"))
    user.editor.display.overlay.setCurrentText("Structures")
    user.wait()
    structures = user.session.result.map("structures").array
    assert structures.max() > 40 and np.array_equal(user.editor.layers.labels.data, structures)
    choose(user, user.panel.export_button, "Structures", tmp_path / "aseg.nii.gz")
    assert np.array_equal(vqseg.read_labels(tmp_path / "aseg.nii.gz").array, structures)

    deep = ndimage.distance_transform_edt(user.session.labels.array == 3)
    voxel = np.unravel_index(deep.argmax(), deep.shape)
    user.editor.navigation.go_to(0, voxel)
    user.editor.display.overlay.setCurrentText("Abnormal")
    user.key("4")
    user.drag(voxel)
    assert user.editor.layers.labels.data[voxel] == 1 and user.session.labels.array[voxel] == 4
    assert np.unique(user.session.labels.array).tolist() == [0, 1, 2, 3, 4]


def test_erase_undo_and_redo(sit, lesion):
    user = sit(Session(lesion.image))
    user.drag(*INSIDE)
    whole = user.session.scribbles.array
    user.click("Erase")
    user.drag((54, 80), (74, 80))
    assert user.session.scribbles.array[64, [70, 80]].tolist() == [2, 0]
    user.key("z", CONTROL)
    assert np.array_equal(user.session.scribbles.array, whole)
    assert user.sees((64, 80))[1] > user.sees((64, 80))[0] + 80
    user.click("Undo")
    assert not np.array(user.editor.layers.labels.data).any()
    user.key("z", CONTROL | SHIFT)
    assert user.editor.layers.labels.data[64, 80] == 2


def test_a_class_is_added_named_and_coloured(sit, lesion):
    user = sit(Session(lesion.image))
    user.click("Add class")
    for key in [*"vessel 1", Qt.Key.Key_Return]:
        user.key(key)
    user.drag((20, 20), (20, 40))
    assert user.session.state.names[3] == "vessel 1" and user.session.state.strokes.values == {3}
    classes = user.editor.classes
    left = answering("#0000ff")
    classes.itemDoubleClicked.emit(classes.currentItem(), 0)
    user.focus()
    assert not left and user.sees((20, 30))[2] > 200 > 60 > user.sees((20, 30))[0]
    user.click("Remove")
    assert list(user.session.state.names) == [1, 2] and not user.session.state.strokes.runs


def test_the_window_answers_while_the_worker_is_busy(sit, lesion, monkeypatch):
    user, gate = sit(Session(lesion.image)), threading.Event()
    segment = user.session.engine.scan.segment
    monkeypatch.setattr(
        user.session.engine.scan, "segment", lambda *a, **k: gate.wait(60) and segment(*a, **k)
    )
    for stroke in (INSIDE, [(50, 70), (50, 90)]):
        user.press_and_move(*stroke)
        user.release(stroke[-1])
        QTest.qWait(500)
    assert user.message == "Segmenting…" and user.session.scribbles.array[50, 80] == 2
    gate.set()
    user.wait()
    assert np.array_equal(user.editor.layers.labels.data, user.session.result.labels.array)


def test_errors_appear_in_the_window(sit, lesion_file):
    user = sit(Session(lesion_file, "l2lvq"))
    user.drag(*INSIDE)
    assert "needs at least two" in user.message
    user.key("1")
    user.drag(*AROUND)
    assert user.message == ""
    choose(user, user.panel.export_button, "Labels", lesion_file.with_suffix(".xyz"))
    assert "no format that vqseg writes" in user.message
    (broken := lesion_file.with_name("broken.png")).write_text("no picture")
    choose(user, user.panel.open_button, "Scan", Answer.Discard, broken)
    assert "broken.png" in user.message and user.session.state.strokes.values == {1, 2}


def test_a_brain_job_by_painting_in_three_planes(sit, brain, pure_voxels):
    user = sit(Session(brain.image, mask=brain.mask))
    for (value, voxel), hidden in zip(pure_voxels.items(), (2, 1, 0), strict=True):
        user.editor.navigation.go_to(0, voxel)
        assert user.editor.navigation.plane == (hidden, voxel[hidden])
        user.key(str(value))
        user.drag(voxel)
        dab = np.argwhere(user.session.scribbles.array == value)
        assert np.allclose(dab.mean(axis=0), voxel) and np.ptp(dab[:, hidden]) == 0
        user.key("o")
    labels = np.array(user.editor.layers.labels.data)
    assert np.array_equal(labels, user.session.result.labels.array)
    assert dice(labels == 3, brain.truth.array == 3) > 0.7

    for _ in range(2):
        user.key("s")
    assert np.array_equal(user.editor.layers.uncertainty.data, user.session.uncertainty())
    for place in user.session.suggestions()[:2]:
        user.key("n")
        assert user.editor.navigation.plane == (2, place.voxel[2])
        assert user.editor.layers.marker.data[0] == pytest.approx(place.voxel)


def test_a_brain_job_by_assigning(sit, brain, pure_voxels):
    user = sit(Session(brain.image, mask=brain.mask))
    user.open_tab(1)
    tree, codebook = user.editor.tree, user.session.codebook
    user.editor.navigation.go_to(0, pure_voxels[1])
    for value, voxel in pure_voxels.items():
        user.drag(voxel)
        assert tree.prototypes == (codebook.winners[voxel],)
        red, green, _ = user.sees(voxel)
        assert red > green + 100
        for keys in [("w",), ("w",), ("w", SHIFT)]:
            user.key(*keys)
        user.key(str(value))
        chosen = codebook.winners[voxel], codebook.similar([codebook.winners[voxel]])[0]
        assert tree.prototypes == tuple(sorted(chosen))
        assert {user.session.state.assignment[prototype] for prototype in chosen} == {value}
        assert user.editor.layers.labels.data[voxel] == value
    assert not user.session.state.strokes.runs

    tree.scrollToTop()
    user.click(tree.viewport(), tree.visualItemRect(tree.topLevelItem(0)).center())
    user.key("2")
    assert {user.session.state.assignment[k] for k in codebook.tree.children[0].prototypes} == {2}
    user.key("0")
    assert user.session.state.assignment.keys().isdisjoint(codebook.tree.children[0].prototypes)


@pytest.mark.parametrize("directions", [np.eye(3), [[0, -1, 0], [0, 0, 1], [-1, 0, 0]]])
def test_letters_and_proportions_are_true_however_the_file_lists_its_axes(sit, directions):
    affine, shape = np.eye(4), np.array([40, 40, 20])
    affine[:3, :3] = np.array(directions) * [1, 1, 2]
    centred = np.tensordot(affine[:3, :3], np.indices(shape) - shape.reshape(3, 1, 1, 1) // 2, 1)
    # Brightest at the patient's right, then at the front, then at the top.
    volume = 1 + np.tensordot([4, 2, 1], centred > 4, 1).astype(np.float32)
    user = sit(Session(vqseg.Image.from_array(volume, affine=affine)))
    overlays, sides = user.viewer.canvas.overlays, ("middle_left", "top_center")
    for name, left, top in [("Axial", 0, 1), ("Coronal", 0, 2), ("Sagittal", 1, 2)]:
        assert user.editor.display.plane.currentText() == name
        assert [overlays[f"vqseg_{side}"].text for side in sides] == ["RAS"[left], "RAS"[top]]
        picture, zoom = user.canvas.grabFramebuffer(), user.viewer.scene.camera.zoom
        x, y, far = picture.width() // 2, picture.height() // 2, int(17 * zoom)
        places = [(x - far, y), (x, y - far), (x + far, y), (x, y + far)]
        at_left, at_top, at_right, at_bottom = (picture.pixelColor(*p).red() for p in places)
        assert at_left > at_top > at_right == at_bottom > 0
        user.key("o")


def test_channels_and_frames_of_a_long_loop_are_read_when_shown(sit, lesion):
    asked, picture = set(), lesion.image.array.clip(0, 255).astype(np.uint8)

    def frame_at(index):
        asked.add(index)
        return np.stack([picture, np.full_like(picture, index % 256)])

    image = vqseg.Image(vqseg.core.frames.LazyStack(500, frame_at), lesion.image.grid)
    user = sit(Session(image, "l2lvq"))
    user.key(Qt.Key.Key_Right)
    user.key("c")
    assert user.editor.layers.scan.data[1, 0, 0] == 1 and len(asked) < 10
    user.drag(*INSIDE)
    assert list(user.session.state.strokes.runs) == [1]


def test_it_opens_from_naparis_menu_on_the_selected_layer(lesion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    viewer = napari.Viewer()
    theirs = viewer.add_image(lesion.image.array, scale=(500, 500), units="um")
    user = User(viewer.window.add_plugin_dock_widget("vqseg")[1])
    choose(user, user.panel.open_button, "The selected")
    assert np.allclose(user.editor.layers.scan.extent.world, theirs.extent.world)
    outline_the_lesion(user)
    assert user.session.measurements()[1]["area_mm2"] == pytest.approx(np.pi * 15**2, rel=0.2)
    left = answering(Answer.Save, None, Answer.Discard)  # closing a dock cannot be cancelled
    viewer.window.remove_dock_widget(user.panel)
    assert not left and len(viewer.layers) == 1
    viewer.close()


def test_closing_never_loses_strokes(sit, lesion_file):
    user, project = User(open_window(Session(lesion_file))), lesion_file.with_suffix(".vqproj")
    user.drag(*INSIDE)
    for answers in ([Answer.Cancel], [Answer.Save, None]):
        left = answering(*answers)
        user.window.close()
        assert not left and user.window.isVisible() and user.session.unsaved

    user.focus()
    left = answering(project)
    user.key("s", CONTROL)
    assert not left and not user.session.unsaved
    user.viewer.layers.clear()
    user.click("Brush")
    user.key("1")
    user.drag(*AROUND)
    labels, left = user.session.result.labels.array, answering(Answer.Save)
    assert user.window.close() is not False and not left
    close(user)

    user = sit(Session(lesion_file))
    choose(user, user.panel.open_button, "Scan", project)
    assert user.session.state.strokes.values == {1, 2}
    assert np.array_equal(user.editor.layers.labels.data, labels)


@pytest.mark.parametrize("name", ["ybr-422.dcm", "cine-h264.dcm", "micron.nii.gz"])
def test_real_files_show(sit, data, name):
    user = sit(Session(data / "formats" / "derived" / name))
    picture = user.session.image.stack[0].sum(axis=0, dtype=float)
    brightest = np.unravel_index(picture.argmax(), picture.shape)
    user.editor.navigation.go_to(0, brightest)
    assert max(user.sees(brightest)) > 100 and not user.editor.live.snapshot.error


def test_the_command_opens_the_window_and_survives_ctrl_c(lesion_file, cli, monkeypatch):
    panels = []

    def paint_then_interrupt():
        for widget in QApplication.allWidgets():
            is_open = isinstance(widget, Panel) and widget.editor
            if is_open and widget.editor.session.image.sources == (lesion_file,):
                panels.append(widget)
        User(panels[0]).drag(*INSIDE)
        raise KeyboardInterrupt

    monkeypatch.setattr(napari, "run", paint_then_interrupt)
    run = cli("label", lesion_file, "--preset", "l2lvq", "--spacing", "0.25")
    panels[0].viewer.close()
    rescued = lesion_file.with_name("lesion-rescued-1.vqproj")
    assert str(rescued) in run.err
    session = Session.open(rescued)
    assert (session.state.preset, session.image.grid.spacing) == ("l2lvq", (0.25, 0.25))
    assert session.scribbles.array[64, 80] == 2


def test_the_command_says_what_to_do_when_qt_cannot_start():
    done = subprocess.run(
        [sys.executable, "-m", "vqseg", "label"],
        env=os.environ | {"QT_QPA_PLATFORM": "absent"}, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 2 and "libxcb-cursor0" in done.stderr


def test_the_fourth_case_is_proposed_without_pressing_train(sit, study, tiny_weights, monkeypatch):
    monkeypatch.setenv("VQSEG_WEIGHTS", str(tiny_weights))
    user = sit(worklist := Worklist(study))
    user.key("b")
    for _ in range(3):
        place = np.array(centre(worklist.current))
        user.drag(place - RADIUS, place + RADIUS)
        user.key(Qt.Key.Key_Return)
        user.wait_for_the_worklist()
    fourth, shown = worklist.current, np.array(user.editor.layers.labels.data) == 2
    assert user.session.state.is_blank and dice(shown, truth(fourth)) > 0.8
    assert "learned from 3" in user.panel.cases.message.text()
    user.key(Qt.Key.Key_Return)
    user.wait_for_the_worklist()
    assert np.array_equal(worklist.load(fourth).labels.array == 2, shown)
    assert worklist.status(fourth) == "accepted" and not worklist.problems
    assert [path.name for path in (worklist.folder / "models").iterdir()] == ["latest.vqseg"]


def test_a_download_is_announced_and_labelling_goes_on_without_it(sit, study):
    user = sit(worklist := Worklist(study))
    assert "downloads DINOv2-small (88 MB)" in user.panel.cases.message.text()
    for _ in range(2):
        user.drag(centre(worklist.current))
        user.key(Qt.Key.Key_Return)
        user.wait_for_the_worklist()
    assert "could not be downloaded" in user.panel.cases.message.text()
    assert [worklist.status(name) for name in "abc"] == ["accepted", "accepted", "to do"]
