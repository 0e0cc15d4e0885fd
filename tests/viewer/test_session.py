import subprocess
import sys

import numpy as np
import pytest

import vqseg
from vqseg import InputError
from vqseg.analysis.metrics import dice
from vqseg.viewer import Session
from vqseg.viewer.suggestions import suggest_places

INSIDE, AROUND = [(64, 65), (64, 95)], [(15, 30), (15, 130), (113, 130), (113, 30)]


def painted(image, preset=None, **options):
    session = Session(image, preset, **options)
    session.paint(2, INSIDE)
    session.paint(1, AROUND)
    return session


def test_the_first_preset_suits_the_scan(lesion_file, brain):
    slab = vqseg.Image.from_array(brain.image.array[0, ..., 9], affine=np.eye(4))
    sessions = [Session(lesion_file), Session(slab), Session(brain.image, mask=brain.mask)]
    assert [each.state.preset for each in sessions] == ["ultrasound", "multispectral", "brain"]


def test_a_head_needs_no_mask_to_start_as_a_brain(rng):
    head = vqseg.phantoms.head_phantom(spacing=4).image
    t1 = head.array[0].astype(np.float32)
    t1[0, 0, 0] = np.nan
    scans = [t1, rng.permutation(t1.ravel()).reshape(t1.shape), np.zeros_like(t1)]
    sessions = [Session(vqseg.Image.from_array(scan, affine=head.affine)) for scan in scans]
    assert [each.state.preset for each in sessions] == ["brain", "multispectral", "multispectral"]


def test_it_needs_neither_qt_nor_napari():
    code = "import sys, vqseg.viewer.live, vqseg.viewer.napari\n"
    code += "print({'qtpy', 'napari'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("preset", ["ultrasound", "l2lvq", "multispectral"])
def test_saved_strokes_give_the_same_labels_through_the_command(lesion_file, cli, preset):
    session, folder = painted(lesion_file, preset), lesion_file.parent
    session.edit_class(2, "cyst", "#123456")
    session.save_strokes(strokes := folder / "strokes.png")
    session.save_labels(folder / "window.png")
    out = folder / "command.png"
    assert not cli(
        "segment", lesion_file, "-o", out, "--preset", preset, "--scribbles", strokes
    ).status
    theirs, ours = vqseg.read_labels(out), vqseg.read_labels(folder / "window.png")
    assert np.array_equal(theirs.array, ours.array)
    assert theirs.array[64, 80] == 2
    assert (
        (theirs.names[2], theirs.colours[2])
        == (ours.names[2], ours.colours[2])
        == ("cyst", "#123456")
    )


def test_so_do_a_brains_strokes_and_its_assigned_model(brain_files, pure_voxels, cli):
    *images, mask = brain_files
    session, folder = Session(images, mask=mask), mask.parent
    command = ["segment", *images, "--mask", mask, "-o", out := folder / "out.nii.gz"]
    for value, voxel in pure_voxels.items():
        session.paint(value, voxel, width=3)
    session.save_strokes(strokes := folder / "strokes.nii.gz")
    assert not cli(*command, "--preset", "brain", "--scribbles", strokes).status
    assert np.array_equal(vqseg.read_labels(out).array, session.result.labels.array)

    for value, voxel in pure_voxels.items():
        session.assign(session.codebook.winners[voxel], value)
    session.save_model(model := folder / "assigned.vqseg")
    assert not cli(*command, "--model", model).status
    assert np.array_equal(vqseg.read_labels(out).array, session.result.labels.array)
    assert vqseg.load_model(model).class_names[2] == "grey matter"
    again = Session(images, mask=mask, model=model)
    assert again.state.mode == "assign"
    assert np.array_equal(again.result.labels.array, session.result.labels.array)


def test_measurements_and_report_follow_the_strokes(lesion, lesion_file):
    session = painted(lesion_file, spacing=0.5)
    assert dice(session.result.labels.array == 2, lesion.truth.array == 2) > 0.85
    area = session.measurements()[1]["area_mm2"]
    assert area == (session.result.labels.array == 2).sum() / 4
    session.paint(1, [(40, 55), (40, 105)], width=25)
    assert session.measurements()[1]["area_mm2"] < 0.9 * area
    session.edit_class(2, "<cyst>")
    session.save_report(report := lesion_file.with_suffix(".html"))
    assert "&lt;cyst&gt;" in report.read_text()


def test_every_edit_can_be_undone_and_redone(lesion):
    session = painted(lesion.image)
    edits = [
        lambda: session.add_class("vessel", "#AA0000"),
        lambda: session.paint(3, (5, 5)),
        lambda: session.paint(0, INSIDE[0]),
        lambda: session.edit_class(3, "vein"),
        lambda: session.assign([1, 2], 3),
        lambda: session.remove_class(3),
    ]
    works = [session.state.work]
    for edit in edits:
        edit()
        works.append(session.state.work)
    assert (session.state.strokes.values, session.state.assignment) == ({1, 2}, {})
    for work in works[-2::-1]:
        session.undo()
        assert session.state.work == work
    for work in works[1:]:
        session.redo()
        assert session.state.work == work


def test_a_new_name_does_not_segment_again(lesion):
    session = painted(lesion.image)
    before = session.result.labels
    session.edit_class(2, "cyst")
    assert session.result.labels.stack is before.stack
    assert session.result.labels.names[2] == "cyst"


def test_renaming_the_background_changes_no_label(lesion):
    labels = []
    for name in ("background", "liver"):
        session = Session(lesion.image, "ultrasound")
        session.edit_class(1, name)
        session.edit_class(2, "background" if name == "liver" else "cyst")
        session.draw_box(2, [(34, 50), (94, 110)])
        session.paint(1, [(15, 30), (15, 130)])
        labels.append(session.labels)
    assert np.array_equal(labels[0].array, labels[1].array)
    assert labels[1].names == {1: "liver", 2: "background"} and list(labels[1].colours) == [2]
    with pytest.raises(InputError, match="is the background"):
        session.remove_class(1)


def swapped_strokes(lesion):
    """1 in the object, and 2 around it."""
    strokes = painted(lesion.image).scribbles.array
    return np.choose(strokes, np.array([0, 2, 1], np.uint8))


@pytest.mark.parametrize("only_object", [False, True])
def test_strokes_from_a_file_have_the_roles_that_the_library_gives_them(lesion, only_object):
    strokes = swapped_strokes(lesion)
    strokes *= (strokes == 1) | (not only_object)
    session = Session(lesion.image, scribbles=strokes)
    assert session.state.names == {1: "object", 2: "background"}
    expected = vqseg.segment(lesion.image, "ultrasound", scribbles=strokes)
    assert np.array_equal(session.labels.array, expected.labels.array)


def test_classes_that_the_user_named_keep_their_roles_when_strokes_are_loaded(lesion):
    session = Session(lesion.image)
    session.edit_class(2, "cyst")
    session.load_strokes(swapped_strokes(lesion))
    assert session.state.names == {1: "background", 2: "cyst"}
    assert dice(session.labels.array == 2, lesion.truth.array == 2) > 0.85


def test_a_change_to_outlining_finds_the_background_among_the_strokes(lesion):
    session = Session(lesion.image, "multispectral", scribbles=swapped_strokes(lesion))
    assert session.state.background is None
    session.use("ultrasound")
    assert session.state.background == 2 and session.labels.array[55, 80] == 1


@pytest.mark.parametrize("preset", ["ultrasound", "multispectral"])
def test_label_values_above_255_survive_editing_and_saving(lesion_file, preset):
    strokes = np.choose(painted(lesion_file).scribbles.array, [0, 300, 2035])
    session = Session(lesion_file, preset, scribbles=strokes)
    session.paint(2035, (60, 80))
    assert np.unique(session.labels.array).tolist() == [300, 2035]
    session.save(path := lesion_file.with_suffix(".vqproj"))
    opened = Session.open(path)
    assert np.array_equal(opened.labels.array, session.labels.array)
    assert np.array_equal(opened.scribbles.array, session.scribbles.array)
    if preset == "multispectral":
        opened.assign(1, 2035)
        quick = opened.codebook.labels(opened.state.assignment)
        assert (quick == 2035).all() and (opened.labels.array == 2035).all()


def test_a_map_is_written_with_the_users_spacing(lesion_file):
    session = painted(lesion_file)
    session.calibrate([(0, 0), (0, 10)], 2.5)
    session.save_map("probabilities", path := lesion_file.with_name("posteriors.nrrd"))
    assert vqseg.read_image(path).grid.spacing == (0.25, 0.25)


def test_the_tree_splits_the_codebook(brain):
    codebook = Session(brain.image, mask=brain.mask).codebook
    inside = brain.mask.array > 0
    assert codebook.tree.prototypes == tuple(range(1, 33))
    assert len(list(codebook.tree)) == 63
    for branch in codebook.tree:
        voxels = np.isin(codebook.winners, branch.prototypes)
        assert branch.share == pytest.approx(voxels.sum() / inside.sum(), abs=1e-3)
        assert branch.profile == pytest.approx(brain.image.array[:, voxels].mean(axis=1), abs=15)
    sizes = [len(branch.prototypes) for branch in codebook.branches(5)]
    assert (sizes[0], sizes[-1], sorted(set(sizes))) == (1, 32, sizes)
    prototypes = codebook.model.arrays["codebook"]
    distances = np.linalg.norm(
        prototypes[np.subtract(codebook.similar([5]), 1)] - prototypes[4], axis=1
    )
    assert len(distances) == 31 and (np.diff(distances) >= 0).all()


def test_the_quick_labels_of_an_assignment_are_the_pipelines(brain):
    session = Session(brain.image, mask=brain.mask)
    for value, branch in enumerate(session.codebook.tree.children, 1):
        session.assign(branch.prototypes, value)
    session.assign([3, 30], 3)
    session.assign(range(10, 20), 0)
    quick = session.codebook.labels(session.state.assignment)
    assert np.array_equal(quick, session.result.labels.array)
    assert np.unique(quick).tolist() == [0, 1, 2, 3]


def test_suggestions_prefer_a_patch_of_doubt_to_a_border():
    doubt, strokes = np.zeros((200, 300), np.float32), np.zeros((200, 300), np.uint8)
    doubt[:, 149:152] = 1
    doubt[40:60, 40:60] = doubt[140:160, 240:260] = 0.8
    strokes[45:55, 61:66] = 1
    places = list(suggest_places(doubt, strokes, vqseg.Grid(doubt.shape), 0, 2))
    assert np.abs(np.subtract([p.voxel for p in places], [(150, 250), (50, 50)])).max() < 8


def test_uncertainty_lies_on_the_outline_and_not_on_strokes(lesion):
    session = painted(lesion.image)
    doubt = session.uncertainty()
    assert not doubt[session.scribbles.array > 0].any()
    best = session.suggestions()[0]
    assert doubt[best.voxel] > 0.3
    assert 18 < np.hypot(best.voxel[0] - 64, best.voxel[1] - 80) < 42


def test_a_loop_keeps_strokes_by_frame(lesion, tmp_path):
    loop = vqseg.Image.from_array(np.stack([lesion.image.array] * 3), frame_axis=0)
    session = Session(loop, "ultrasound")
    session.paint(2, INSIDE, frame=1)
    session.paint(1, AROUND, frame=1)
    session.save_strokes(strokes := tmp_path / "strokes.tif")
    assert vqseg.read_labels(strokes).array.any(axis=(1, 2)).tolist() == [False, True, False]
    labels = vqseg.segment(loop, "ultrasound", scribbles=strokes).labels.array
    assert np.array_equal(labels, session.result.labels.array)
    assert session.measurements(2)[1]["voxels"] == (labels[2] == 2).sum()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: s.result, "Paint a stroke"),
        (lambda s: s.paint(9, (1, 1)), "no class 9"),
        (lambda s: s.paint(1, (1, 1, 1)), "2 indices"),
        (lambda s: s.paint(1, (1, 1), frame=1), "frame 1"),
        (lambda s: s.assign(33, 1), "from 1 to 32"),
        (lambda s: s.edit_class(1, colour="red"), "#ff8800"),
        (lambda s: s.use("liver"), "no preset"),
        (lambda s: s.load_strokes(np.full((128, 160), 70000)), "Renumber"),
        (lambda s: s.load_strokes(np.ones((5, 5))), "grid"),
        (lambda s: s.save("work.json"), r"\.vqproj"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(lesion, misuse, message):
    session = Session(lesion.image)
    before = session.state
    with pytest.raises(InputError, match=message):
        misuse(session)
    assert session.state is before


@pytest.mark.parametrize("what", ["labels", "strokes", "model"])
def test_no_input_is_written_over(brain_files, what):
    *images, mask = brain_files
    session = Session(images, mask=mask)
    for path in brain_files:
        with pytest.raises(InputError, match="is an input"):
            getattr(session, f"save_{what}")(path)


def test_the_next_scan_takes_the_classes_and_the_model_if_it_is_alike(lesion_file, brain):
    first = painted(lesion_file, "l2lvq")
    first.save_model(model := lesion_file.with_suffix(".vqseg"))
    first = first.with_model(model)
    first.edit_class(2, "cyst", "#123456")
    second = Session(lesion_file).following(first)
    assert second.sources["model"].paths == (model,) and not second.unsaved
    assert (second.labels.array[64, 80], second.labels.names[2]) == (2, "cyst")
    assert not second.with_model(None).engine.can_label(second.state)
    other = Session(brain.image).following(first)
    assert "model" not in other.sources and "left behind" in other.notes[-1]


def test_a_class_that_the_model_lacks_is_labelled_without_it(lesion):
    session = painted(lesion.image, "l2lvq")
    session = session.with_model(session.result.model)
    session.paint(session.add_class("vessel"), [(30, 20), (100, 20)])
    assert session.result.classes == (1, 2, 3) and not session.result.settings["model"]
    assert "does not know 'vessel'" in session.result.notes[-1]


def test_widening_from_a_real_lesion_goes_in_small_steps(data):
    folder = data / "brain" / "ms-lesions"
    channels = [folder / f"{name}.nii.gz" for name in ("t1", "t2", "flair")]
    codebook = Session(channels, mask=folder / "mask.nii.gz").codebook
    lesions = codebook.winners[vqseg.read_labels(folder / "labels.nii.gz").array == 2]
    first = int(np.bincount(lesions).argmax())
    chosen = [first, *codebook.similar([first])[:4]]
    assert np.isin(lesions, chosen).mean() > 0.6
    assert np.isin(codebook.winners, chosen).sum() < 0.25 * np.count_nonzero(codebook.winners)
    assert max(len(codebook.branches(k)) for k in codebook.tree.prototypes) <= 10


def test_a_brain_is_segmented_again_when_a_painted_class_gets_another_meaning(brain, pure_voxels):
    session = Session(brain.image, "brain", mask=brain.mask)
    for value, voxel in pure_voxels.items():
        session.paint(value, voxel, width=3)
    assert session.labels.array.any() and session.engine.is_ready(session.state)
    session.edit_class(1, "resection cavity")
    assert not session.engine.is_ready(session.state)
