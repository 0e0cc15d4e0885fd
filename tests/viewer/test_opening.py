"""What ``vqseg label`` says and opens before there is a window."""

import shutil
import sys

import pytest

from vqseg import InputError
from vqseg.viewer import Session, opening
from vqseg.viewer import napari as launch
from vqseg.viewer.worklist import Worklist


@pytest.fixture
def desktop(monkeypatch):
    """As if the extra and a display were there. Collects the sessions that would be shown."""
    monkeypatch.setattr(launch, "find_spec", bool)
    monkeypatch.setattr(launch, "run_window", (shown := []).append)
    monkeypatch.setenv("DISPLAY", "pretend")
    for name in ("WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    return shown


def test_without_the_extra(desktop, cli, lesion_file, monkeypatch):
    monkeypatch.setattr(launch, "find_spec", lambda name: name != "napari")
    run = cli("label", lesion_file)
    assert run.status == 2 and "pip install 'vqseg[viewer]'" in run.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display(desktop, cli, lesion_file, monkeypatch):
    monkeypatch.delenv("DISPLAY")
    run = cli("label", lesion_file)
    assert run.status == 2 and "ssh -X" in run.err and not desktop


def test_bad_input_is_refused_before_a_window_opens(desktop, cli, lesion_file):
    assert "does not exist" in cli("label", lesion_file.with_name("absent.png")).err
    assert "no scan" in cli("label", "--preset", "brain").err
    assert not desktop


def test_a_scan_opens_with_its_mask_and_strokes(desktop, cli, brain_files):
    *images, mask = brain_files
    assert not cli("label", *images, "--mask", mask, "--scribbles", mask).status
    (session,) = desktop
    assert session.state.preset == "brain" and session.state.strokes.values == {1}
    assert not session.unsaved


def test_a_project_opens(desktop, cli, lesion_file):
    session = Session(lesion_file, "l2lvq", spacing=0.5)
    session.paint(2, (9, 9))
    session.save(project := lesion_file.with_suffix(".vqproj"))
    assert not cli("label", project).status
    (opened,) = desktop
    assert (opened.state.preset, opened.image.grid.spacing) == ("l2lvq", (0.5, 0.5))
    assert opened.scribbles.array[9, 9] == 2
    with pytest.raises(InputError, match="its own seed"):
        opening.open_session([project], seed=1)


def test_a_folder_or_a_table_is_a_worklist(desktop, cli, study, tmp_path):
    (table := tmp_path / "cases.csv").write_text("case,image\nonly,scans/c.png\n")
    assert not cli("label", study).status and not cli("label", table, "-o", tmp_path / "w").status
    assert [work.names for work in desktop] == [[*"abcde"], ["only"]]
    assert desktop[1].folder == tmp_path / "w"
    assert "is for one scan" in cli("label", study, "--mask", study / "a.png").err
    assert "For one scan" in cli("label", study / "a.png", "-o", tmp_path / "w").err


def test_a_dicom_series_is_one_scan_and_ultrasound_files_are_many(data, tmp_path):
    derived = data / "formats" / "derived"
    assert opening.open_work([derived / "series-two-echoes"]).image.channels == 2
    with pytest.raises(InputError, match="gap"):
        opening.open_work([shutil.copytree(derived / "series-missing-slice", tmp_path / "gap")])
    (exam := tmp_path / "exam").mkdir()
    for name in ("ybr-422.dcm", "cine-h264.dcm"):
        shutil.copy(derived / name, exam)
    assert isinstance(opening.open_work([exam]), Worklist)
