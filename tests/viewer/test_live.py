"""The background workers, with the pipeline held at a gate where the order of events matters."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import vqseg
from vqseg.core import progress
from vqseg.viewer import Session
from vqseg.viewer.live import Live

PATIENCE = 120  # seconds; a first run compiles


class Watched(Live):
    def __init__(self, session):
        self.seen, self.changed = [], threading.Condition()
        super().__init__(session, self._note)

    def _note(self):
        with self.changed:
            self.seen.append(self.snapshot)
            self.changed.notify_all()

    def until(self, holds):
        with self.changed:
            assert self.changed.wait_for(lambda: holds(self.snapshot), PATIENCE)


class Gate:
    """Holds back every run on the whole scan, once it has its result."""

    def __init__(self, session, monkeypatch, hold=None):
        self.reached, self.opened, self.runs = threading.Event(), threading.Event(), 0
        segment = session.engine.scan.segment

        def held(*arguments, plane=None, **options):
            result = segment(*arguments, plane=plane, **options)
            if plane is None:
                self.runs += 1
                self.reached.set()
                (hold or self.opened.wait)(PATIENCE)
            return result

        monkeypatch.setattr(session.engine.scan, "segment", held)


@pytest.fixture
def session(brain, pure_voxels):
    session = Session(brain.image, "brain", mask=brain.mask)
    for value, voxel in pure_voxels.items():
        session.paint(value, voxel, width=3)
    return session


def test_the_slice_overtakes_an_older_volume_which_is_never_shown(
    session, pure_voxels, monkeypatch
):
    live, gate = Watched(session), Gate(session, monkeypatch)
    voxel = pure_voxels[3]
    live.update(plane=(2, voxel[2]))
    assert gate.reached.wait(PATIENCE)
    session.paint(1, voxel, width=3)
    live.update(plane=(2, voxel[2]))
    live.until(lambda shown: shown.labels.array[voxel] == 1)
    preview, since = live.snapshot, len(live.seen)
    assert preview.busy and not preview.labels.array[..., 0 : voxel[2]].any()

    gate.opened.set()
    live.wait()
    assert all(shown.labels.array[voxel] == 1 for shown in live.seen[since:])
    whole = session.result.labels.array
    assert np.array_equal(live.snapshot.labels.array, whole) and not live.snapshot.busy
    assert (preview.labels.array[..., voxel[2]] == whole[..., voxel[2]]).mean() > 0.99
    assert live.snapshot.measurements == session.measurements()


@pytest.mark.parametrize("axis", [0, 2])
def test_a_volumes_first_slice_is_outlined_as_a_picture(axis, monkeypatch):
    ball = vqseg.phantoms.lesion_phantom(shape=(48, 48, 48), contrast=-12, blur=1)
    session, voxel = Session(ball.image, "ultrasound"), np.array([24, 24, 24])
    session.paint(2, [voxel - 3 * np.eye(3)[1], voxel], width=1)
    live, gate = Watched(session), Gate(session, monkeypatch)
    live.update(plane=(axis, 24))
    assert gate.reached.wait(PATIENCE)
    shown, truth = (np.moveaxis(each.array, axis, 0) for each in (live.snapshot.labels, ball.truth))
    assert (shown[24] == truth[24]).mean() > 0.93 and not shown[:24].any()
    gate.opened.set()
    live.wait()
    session.paint(1, [voxel + 9], width=1)
    assert session.engine.preview(session.state, 0, (axis, 33), live.snapshot.labels.stack) is None
    live.close()


def test_outlining_needs_no_numba():
    program = (
        "import sys, vqseg, vqseg.viewer.live, vqseg.viewer.opening;"
        "session = vqseg.Session(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image);"
        "session.paint(2, [(32, 32)]); session.measurements(); session.suggestions();"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_burst_of_strokes_costs_one_more_volume(session, pure_voxels, monkeypatch):
    live, gate = Watched(session), Gate(session, monkeypatch)
    live.update()
    assert gate.reached.wait(PATIENCE)
    for step in range(5):
        session.paint(3, np.add(pure_voxels[3], (0, 0, step + 1)))
        live.update()
    gate.opened.set()
    live.wait()
    assert gate.runs == 2


def test_looking_around_or_renaming_does_not_start_again(session, monkeypatch):
    session.use("multispectral")
    live, gate = Watched(session), Gate(session, monkeypatch)
    live.update()
    assert gate.reached.wait(PATIENCE)
    session.edit_class(1, "fluid")
    live.update(plane=(0, 5), overlay="uncertainty")
    gate.opened.set()
    live.wait()
    assert gate.runs == 1 and live.snapshot.labels.names[1] == "fluid"
    assert np.array_equal(live.snapshot.uncertainty, session.uncertainty())


def test_closing_stops_a_long_run(session, monkeypatch):
    stopped = threading.Event()

    def endless(patience):
        try:
            while not stopped.wait(0.01):
                progress.announce("Working")
        finally:
            stopped.set()

    live = Watched(session)
    Gate(session, monkeypatch, endless)
    live.update()
    live.until(lambda shown: shown.busy == "Working")
    live.close()
    assert stopped.wait(PATIENCE)


def test_the_painted_frame_of_a_loop_comes_first(lesion, monkeypatch):
    session = Session(vqseg.Image.from_array([lesion.image.array] * 3, frame_axis=0), "ultrasound")
    live, gate = Watched(session), Gate(session, monkeypatch)
    session.paint(2, [(64, 65), (64, 95)], frame=1)
    live.update(frame=1)
    assert gate.reached.wait(PATIENCE)
    assert live.snapshot.labels.array[:, 55, 80].tolist() == [0, 2, 0]
    gate.opened.set()
    live.wait()
    assert live.snapshot.labels.array[:, 55, 80].tolist() == [2, 2, 2]


def test_an_error_takes_the_old_labels_away_until_it_is_mended(lesion):
    session = Session(lesion.image, "l2lvq")
    live = Watched(session)
    for edit, error in [
        (lambda: session.paint(2, (64, 80)), "at least two"),
        (lambda: session.paint(1, (9, 9)), ""),
        (session.undo, "at least two"),
        (session.redo, ""),
    ]:
        edit()
        live.update()
        live.wait()
        assert error in live.snapshot.error and bool(live.snapshot.error) == bool(error)
        assert (
            live.snapshot.labels.array.all() if not error else not live.snapshot.labels.array.any()
        )


def test_a_fault_becomes_a_message(session, monkeypatch):
    monkeypatch.setattr(session.engine.scan, "segment", lambda *_, **__: 1 / 0)
    live = Watched(session)
    live.update()
    live.wait()
    assert "ZeroDivisionError" in live.snapshot.error and not live.snapshot.busy
