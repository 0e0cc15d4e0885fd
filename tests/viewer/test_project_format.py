"""Version 1 of the project file, which every later vqseg must open."""

import json

import numpy as np
import pytest

from vqseg import InputError
from vqseg.viewer.project import read_project, write_project

VERSION_1 = """{
 "format": "vqseg-project",
 "version": 1,
 "sources": {"image": {"paths": ["scans/two.npy"], "sha256": "CHECKSUM"}},
 "spacing": [0.5, 0.25],
 "seed": 3,
 "preset": "multispectral",
 "mode": "assign",
 "classes": {"1": {"name": "fluid", "colour": "#0000ff"},
             "7": {"name": "l\\u00e9sion", "colour": "#ff8800"}},
 "assignment": {"1": 1, "3": 7},
 "codebook": {"channels": 1, "settings": {"features": ["channel 1"], "width": 0.1}, "arrays": {
   "prototypes": {"type": "float64", "values": [[10.0], [80.0], [100.0]]},
   "prototype_classes": {"type": "uint8", "values": [1, 2, 3]},
   "codebook": {"type": "float64", "values": [[0.1], [0.8], [1.0]]},
   "masses": {"type": "float64", "values": [0.5, 0.25, 0.25]},
   "centre": {"type": "float64", "values": [0.0]},
   "scale": {"type": "float64", "values": [1.0]},
   "splits": {"type": "int64", "values": [[0, 1], [1, 2]]},
   "split_widths": {"type": "float64", "values": [0.4, 0.1]}}},
 "strokes": {"shape": [3, 4], "frames": 1, "order": "C",
             "runs": {"0": {"values": [1, 0, 7], "lengths": [2, 9, 1]}}}
}"""
STROKES = [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 7]]


@pytest.fixture
def stored(tmp_path):
    (path := tmp_path / "old.vqproj").write_text(VERSION_1)
    return path


def test_version_1_is_read(stored):
    project = read_project(stored)
    state = project.state
    assert (state.preset, state.mode, project.seed) == ("multispectral", "assign", 3)
    assert state.names == {1: "fluid", 7: "lésion"}
    assert state.colours == {1: "#0000ff", 7: "#ff8800"}
    assert state.assignment == {1: 1, 3: 7}
    assert state.strokes[0].tolist() == STROKES
    assert state.spacing == (0.5, 0.25)
    assert project.sources["image"].paths == (stored.parent / "scans" / "two.npy",)
    assert project.codebook.prototype_classes.dtype == np.uint8


def test_what_is_read_is_written_again(stored):
    added = {
        "version": 3,
        "background": None,
        "prompts": [],
        "reading": None,
        "distances": [],
        "contrasts": None,
        "no_object": False,
        "labels": None,
    }
    write_project(read_project(stored), copy := stored.with_name("copy.vqproj"))
    assert json.loads(copy.read_text()) == json.loads(VERSION_1) | added


def test_a_later_version_asks_for_an_upgrade(stored):
    stored.write_text(VERSION_1.replace('"version": 1', '"version": 4'))
    with pytest.raises(InputError, match=r"format 4.*Upgrade"):
        read_project(stored)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("\n}", ""),
        ("vqseg-project", "vqseg-model"),
        ("[2, 9, 1]", "[2, 9000000000000, 1]"),
        ("[2, 9, 1]", "[2, 11, -1]"),
        ("[1, 0, 7]", "[1, 0, 8]"),
        ("[1, 0, 7]", "[1, 0, 700]"),
        ('{"0": {"values"', '{"1": {"values"'),
        ('"3": 7}', '"4": 7}'),
        ("#ff8800", "orange"),
        ('"uint8"', '"object"'),
        ("[1, 0, 7]", "[1, 0, 65543]"),
        ('"mode": "assign"', '"mode": null'),
    ],
)
def test_damage_is_refused_by_name(stored, good, bad):
    assert good in VERSION_1
    stored.write_text(VERSION_1.replace(good, bad))
    with pytest.raises(InputError, match=r"old\.vqproj is damaged"):
        read_project(stored)
