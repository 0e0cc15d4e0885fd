"""Projects that vqseg 0.1.0 saved open whole, and show the labels that their user saw.

Those in ``version_1`` were made by that release, on phantoms. ``labels.npz`` has what it showed.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.viewer import Session

STORED = Path(__file__).with_name("version_1")


def assert_same(labels, expected):
    assert np.unique(labels).tolist() == np.unique(expected).tolist()
    for value in np.unique(expected):
        assert dice(labels == value, expected == value) >= 0.95


@pytest.mark.parametrize("path", sorted(STORED.glob("*.vqproj")), ids=lambda path: path.stem)
def test_every_kind_opens_whole(path):
    session, document = Session.open(path), json.loads(path.read_text())
    state = session.state
    assert document["version"] == 1 and not session.unsaved
    assert (state.preset, state.mode) == (document["preset"], document["mode"])
    for value, entry in document["classes"].items():
        assert entry == {"name": state.names[int(value)], "colour": state.colours[int(value)]}
    for frame, runs in document["strokes"]["runs"].items():
        painted = state.strokes[int(frame)].ravel(document["strokes"]["order"])
        assert np.array_equal(painted, np.repeat(runs["values"], runs["lengths"]))
    assert state.assignment == {int(key): v for key, v in document["assignment"].items()}
    if document["spacing"]:
        assert session.image.grid.spacing == (0.5, 0.5)
    assert_same(session.result.labels.array, np.load(STORED / "labels.npz")[path.stem])


def test_an_old_outline_lasts_until_an_edit_and_is_saved_in_the_new_format(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    session = Session.open(folder / "ultrasound.vqproj")
    old = session.labels.array
    session.paint(2, (40, 40))
    today = vqseg.segment(session.image, "ultrasound", scribbles=session.scribbles.array)
    assert np.array_equal(session.labels.array, today.labels.array)
    session.undo()
    session.save()
    assert json.loads(session.path.read_text())["version"] == 3
    assert np.array_equal(Session.open(session.path).labels.array, old)


@pytest.mark.parametrize(("name", "extension"), [("painted", "png"), ("assigned", "nii.gz")])
def test_the_released_projects_give_their_labels_again(data, name, extension):
    if not (folder := data.parent / "released" / "0.1.0").is_dir():
        pytest.skip("the files of earlier releases are not beside VQSEG_DATA")
    expected = vqseg.read_labels(folder / f"{name}-labels.{extension}").array
    assert_same(Session.open(folder / f"{name}.vqproj").result.labels.array, expected)
