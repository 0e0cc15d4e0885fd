"""Models, projects and worklists that vqseg 0.2.0 stored open whole, and give their labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vqseg
from vqseg.viewer.worklist import Worklist

STORED = Path(__file__).with_name("0.2.0")
KINDS = {
    "regions": "regions",
    "l2lvq": "windows",
    "l2lvq-painted": "windows",
    "l2lvq-trained": "windows",
    "multispectral": "codebook",
    "multispectral-merged": "codebook",
    "multispectral-painted": "network",
    "multispectral-trained": "network",
    "brain": "tissues",
    "brain-painted": "context",
    "brain-trained": "context",
    "head": "guided tissues",
    "head-painted": "guided context",
}
PROJECTS = ["click", "box", "lasso", "strokes", "renamed", "empty", "assigned", "model"]
LEAST_DICE = 0.95
LEAST_DICE_AFRESH = 0.9  # for a project that holds no labels


def stored_labels(name):
    with np.load(STORED / "labels.npz") as labels:
        return labels[name]


def assert_close(labels, expected, least=LEAST_DICE):
    assert np.unique(labels.array).tolist() == np.unique(expected).tolist()
    for value in np.unique(expected):
        found, wanted = labels.array == value, expected == value
        assert 2 * (found & wanted).sum() / (found.sum() + wanted.sum()) >= least, value


def assert_whole(session, path):
    """The session has the classes, prompts and spacing that the project's file holds."""
    document, state = json.loads(path.read_text()), session.state
    assert not session.changed_inputs
    assert (state.preset, state.mode) == (document["preset"], document["mode"])
    assert document["classes"] == {
        str(value): {"name": name, "colour": state.colours[value]}
        for value, name in state.names.items()
    }
    assert state.assignment == {int(key): v for key, v in document["assignment"].items()}
    assert state.is_empty == document["no_object"]
    box = document["box"]
    assert state.prompts == ((vqseg.Box(box["bounds"], box["class"]),) if box else ())
    assert state.background == (1 if state.preset == "ultrasound" else None)
    runs = document["strokes"]["runs"].get("0")
    painted = session.scribbles.array.ravel(document["strokes"]["order"])
    assert (painted == (np.repeat(runs["values"], runs["lengths"]) if runs else 0)).all()
    if document["spacing"]:
        assert session.image.grid.spacing == pytest.approx(
            np.broadcast_to(document["spacing"], session.image.grid.ndim)
        )


def writable_copy(folder, target):
    shutil.copytree(folder, target, copy_function=shutil.copyfile)
    for path in [target, *target.rglob("*")]:
        path.chmod(0o700)
    return target


def statuses(worklist):
    return {name: str(worklist.status(name)) for name in worklist.names}


@pytest.mark.parametrize("name", KINDS)
def test_a_model_gives_its_labels(name):
    model = vqseg.load_model(STORED / f"{name}.vqseg")
    assert model.kind == KINDS[name]
    if name.startswith("head"):
        result = vqseg.segment(STORED / "head.nii.gz", model=model)
    elif model.preset in ("brain", "multispectral"):
        result = vqseg.segment(STORED / "brain.nii.gz", model=model, mask=STORED / "mask.nii.gz")
    else:
        result = vqseg.segment(STORED / "lesion.png", model=model)
    assert_close(result.labels, stored_labels(f"{name}.vqseg"))


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_shows_the_labels_that_it_holds(name):
    session = vqseg.Session.open(path := STORED / f"{name}.vqproj")
    assert_whole(session, path)
    assert not session.unsaved
    assert_close(session.labels, stored_labels(path.name))


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_without_labels_is_segmented_afresh(name):
    session = vqseg.Session.open(path := STORED / f"{name}-unlabelled.vqproj")
    assert_whole(session, path)
    assert_close(session.labels, stored_labels(f"{name}.vqproj"), LEAST_DICE_AFRESH)


def test_a_worklist_resumes_and_keeps_its_accepted_labels(tmp_path):
    study = writable_copy(STORED / "study", tmp_path / "study")
    projects = STORED / "study" / "labels.vqwork" / "projects"
    with Worklist(study) as worklist:
        assert statuses(worklist) == dict(
            zip("abcd", ["accepted", "no object", "started", "to do"], strict=True)
        )
        assert worklist.current == "c"
        assert_close(worklist.session.labels, stored_labels("study-c"), LEAST_DICE_AFRESH)
        for name in "cba":
            assert_whole(worklist.go_to(name), projects / f"{name}.vqproj")
        np.testing.assert_array_equal(worklist.session.labels.array, stored_labels("study-a"))
        assert worklist.go_to("d").state.names[2] == "cyst"


@pytest.fixture
def released(data):
    """Files that the release made from real scans."""
    if not (folder := data.parent / "released" / "0.2.0").is_dir():
        pytest.skip("the files of release 0.2.0 are not beside VQSEG_DATA")
    return folder


def labels_beside(folder, name):
    return vqseg.read_labels(next(folder.glob(f"{name}-labels.*"))).array


def test_models_of_real_scans(released):
    inputs = {"brain-trained": "brain.nii.gz", "ultrasound-trained": "heart.png"}
    assert {path.stem for path in released.glob("*.vqseg")} == set(inputs)
    for name, image in inputs.items():
        mask = released / "mask.nii.gz" if name == "brain-trained" else None
        result = vqseg.segment(released / image, model=released / f"{name}.vqseg", mask=mask)
        assert_close(result.labels, labels_beside(released, name))


def test_a_project_of_a_real_scan(released):
    (path,) = released.glob("*.vqproj")
    session = vqseg.Session.open(path)
    assert_whole(session, path)
    assert_close(session.labels, labels_beside(released, path.stem), LEAST_DICE_AFRESH)


def test_a_worklist_of_real_scans(released, tmp_path):
    projects = released / "study" / "labels.vqwork" / "projects"
    with Worklist(writable_copy(released / "study", tmp_path / "study")) as worklist:
        assert statuses(worklist) == {"heart1": "accepted", "heart2": "started", "heart3": "to do"}
        for name in ("heart2", "heart1"):
            assert_whole(worklist.go_to(name), projects / f"{name}.vqproj")
        accepted = labels_beside(released, "study-heart1")
        np.testing.assert_array_equal(worklist.session.labels.array, accepted)
