import numpy as np
import pytest

import vqseg
from vqseg.core.threads import thread_limit
from vqseg.pipeline.segment import Scan


@pytest.fixture(scope="module")
def patient(make_brain):
    return make_brain(size=150, lesions=20)


def test_dabs_in_the_users_own_numbers(brain):
    truth = np.array([0, 30, 7, 12], np.uint8)[brain.truth]
    result = brain.segment("t1", scribbles=brain.dabs(truth))
    assert result.classes == (7, 12, 30)
    assert brain.dice(result, result.classes, truth) > brain.dice(brain.segment("t1")) - 0.01


def test_one_voxel_of_each_tissue_is_enough(brain):
    strokes = np.zeros_like(brain.truth)
    dabs = brain.dabs(count=1)
    for value in (1, 2, 3):
        strokes[tuple(np.argwhere(dabs == value)[4])] = value
    assert brain.dice(brain.segment("t1", scribbles=strokes)) > 0.94


def test_lesions_as_a_fourth_class(patient):
    result = patient.segment("t1", "t2", "ir", scribbles=patient.dabs())
    assert patient.dice(result, [4]) > 0.8
    assert patient.dice(result) > 0.94


@pytest.mark.parametrize("painted", [(3, 4), (4,)])
def test_unpainted_tissue_does_not_become_lesion(patient, painted):
    dabs = patient.dabs()
    result = patient.segment("t1", "t2", "ir", scribbles=dabs * np.isin(dabs, painted))
    assert result.classes == ((3, 4) if 3 in painted else (1, 4))
    assert patient.dice(result, [4]) > 0.8


def test_one_painted_tissue_is_told_from_the_rest(brain):
    assert brain.dice(brain.segment("t1", scribbles=(brain.dabs() == 3) * 3), [3]) > 0.95


def test_slices_teach_another_convention(brain):
    x, y, z = np.ix_(*(np.linspace(-1, 1, n) for n in brain.truth.shape))
    is_sulcus = (brain.truth == 1) & (x**2 + y**2 + z**2 > 0.3)
    truth = np.where(is_sulcus, 2, brain.truth)
    slices = truth * np.isin(np.arange(truth.shape[2]), [18, 27, 36])
    assert brain.dice(brain.segment("t1"), [1], truth) < 0.4
    assert brain.dice(brain.segment("t1", scribbles=slices), [1], truth) > 0.7


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_preview_is_that_slice_of_the_whole(brain, axis):
    scan, strokes = Scan(brain.image("t1"), brain.mask), brain.dabs()
    preview = scan.segment("brain", scribbles=strokes, plane=(axis, 22)).labels.array
    whole = brain.segment("t1", scribbles=strokes).labels.array
    assert np.array_equal(preview.take(22, axis), whole.take(22, axis))
    assert np.count_nonzero(preview) < 0.1 * np.count_nonzero(whole)
    empty = scan.segment("brain", scribbles=strokes, plane=(axis, 0)).labels.array
    assert not empty.take(0, axis).any()


def test_threads_change_nothing(patient):
    results = []
    for count in (1, 3):
        with thread_limit(count):
            results.append(patient.segment("t1", "ir", scribbles=patient.dabs()).labels.array)
    assert np.array_equal(*results)


def test_the_model_serves_another_scan(brain, make_brain, tmp_path):
    result = brain.segment("t1", "t2", scribbles=brain.dabs())
    model = result.model
    assert model.prototypes.shape[1] == len(model.features)
    assert np.median(model.prototypes[model.prototype_classes == 3, 0]) > 750
    np.testing.assert_allclose(result.probabilities.array.sum(axis=0), brain.mask, atol=1e-4)
    model.save(tmp_path / "dabs.vqseg")
    other = make_brain(1)
    assert other.dice(other.segment("t1", "t2", model=tmp_path / "dabs.vqseg")) > 0.94


def test_strokes_beside_the_brain_are_refused(brain):
    strokes = np.zeros_like(brain.truth)
    strokes[0, 0, :2] = 1, 2
    with pytest.raises(vqseg.InputError, match="no stroke lies on the brain"):
        brain.segment("t1", scribbles=strokes, mask=None)


def test_real_lesions(data):
    folder = data / "brain/ms-lesions"
    paths = [folder / f"{name}.nii.gz" for name in ("t1", "t2", "flair")]
    scan = Scan(vqseg.read_image(*paths), folder / "mask.nii.gz")
    for style, least in (("scribbles", 0.6), ("slices", 0.77)):
        labels = scan.segment("brain", scribbles=folder / f"{style}.nii.gz").labels
        assert vqseg.evaluate(labels, folder / "labels.nii.gz").dice[2] > least
