"""What ``vqseg label`` says and opens before there is a window."""

import sys

import pytest

from vqseg import InputError
from vqseg.viewer import Session, opening


@pytest.fixture
def desktop(monkeypatch):
    """As if the extra and a display were there. Collects the sessions that would be shown."""
    monkeypatch.setattr(opening, "find_spec", bool)
    monkeypatch.setattr(opening, "run_window", (shown := []).append)
    monkeypatch.setenv("DISPLAY", "pretend")
    for name in ("WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    return shown


def test_without_the_extra(desktop, cli, lesion_file, monkeypatch):
    monkeypatch.setattr(opening, "find_spec", lambda name: name != "napari")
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
