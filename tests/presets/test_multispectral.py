import numpy as np
import pytest

import vqseg
from vqseg import Image, InputError
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.files import scribble_tissues


@pytest.fixture(scope="module")
def brain():
    return brain_phantom(spacing=3, bias=0.05)


@pytest.fixture(scope="module")
def codebook(brain):
    return vqseg.segment(brain.image, "multispectral", mask=brain.mask)


def test_without_classes_the_labels_are_prototypes(brain, codebook):
    labels = codebook.labels.array
    assert np.unique(labels).tolist() == list(range(33))
    means = [brain.image.array[:, labels == value].mean(axis=1) for value in range(1, 33)]
    np.testing.assert_allclose(codebook.model.prototypes, means, rtol=0.02)
    assert (np.diff(codebook.model.prototypes[:, 0]) >= 0).all()
    assert sorted({*codebook.model.arrays["splits"].ravel()}) == list(range(32))


def test_assigning_prototypes_gives_tissues(brain, codebook):
    names = ["", "CSF", "grey", "white"]
    majority = {
        value: names[np.bincount(brain.truth.array[codebook.labels.array == value]).argmax()]
        for value in range(1, 33)
    }
    result = vqseg.segment(
        brain.image, model=vqseg.assign(codebook.model, majority), mask=brain.mask
    )
    assert result.labels.names == {1: "CSF", 2: "grey", 3: "white"}
    assert vqseg.evaluate(result.labels, brain.truth).mean_dice > 0.9
    np.testing.assert_array_equal(result.map("prototypes").array, codebook.labels.array)
    inside = brain.mask.array != 0
    assert (result.probabilities.array.argmax(0) + 1 == result.labels.array)[inside].mean() > 0.999


def test_classes_merge_prototypes_darkest_first(brain):
    result = vqseg.segment(brain.image, "multispectral", mask=brain.mask, classes=3)
    assert vqseg.evaluate(result.labels, brain.truth).mean_dice > 0.85


def test_scribbles_train_a_network_that_suits_other_gains(brain):
    result = vqseg.segment(
        brain.image, "multispectral", mask=brain.mask, scribbles=scribble_tissues(brain.truth.array)
    )
    assert vqseg.evaluate(result.labels, brain.truth).mean_dice > 0.8
    other = brain_phantom(1, spacing=3, bias=0.05)
    channels = list(other.image.array * np.array([7, 0.01, 1, 300])[:, None, None, None])
    applied = vqseg.segment(channels, model=result.model, mask=other.mask.array)
    assert vqseg.evaluate(applied.labels, other.truth.array).mean_dice > 0.8
    with pytest.raises(InputError, match="expected 4 value"):
        vqseg.segment(channels[:2], model=result.model)


def test_memory_order_changes_nothing(brain, codebook):
    image = Image.from_array(np.asfortranarray(brain.image.array), channel_axis=0)
    labels = vqseg.segment(image, "multispectral", mask=brain.mask.array).labels.array
    np.testing.assert_array_equal(labels, codebook.labels.array)


@pytest.mark.parametrize("named", [True, False])
def test_a_series_is_clustered_by_course_not_brightness(rng, named):
    truth = rng.integers(1, 3, (12, 12, 3))
    courses = np.array([np.linspace(5, -5, 30), np.linspace(-5, 5, 30)])
    series = (
        courses[truth - 1]
        + rng.uniform(200, 900, (*truth.shape, 1))
        + rng.normal(size=(*truth.shape, 30))
    )
    image = Image.from_array(series, frame_axis=-1) if named else series
    np.testing.assert_array_equal(
        vqseg.segment(image, "multispectral", classes=2).labels.array, truth
    )


@pytest.mark.parametrize(
    ("case", "third", "least"), [("sim-noise3", "pd", 0.95), ("ms-lesions", "flair", 0.75)]
)
def test_real_scans_from_slices(data, case, third, least):
    folder = data / "brain" / case
    image = vqseg.read_image(*(folder / f"{name}.nii.gz" for name in ("t1", "t2", third)))
    result = vqseg.segment(
        image, "multispectral", mask=folder / "mask.nii.gz", scribbles=folder / "slices.nii.gz"
    )
    np.testing.assert_array_equal(result.labels.affine, image.affine)
    assert vqseg.evaluate(result.labels, folder / "labels.nii.gz").mean_dice >= least


def test_a_real_series_gives_one_map(data):
    image = vqseg.read_image(data / "timeseries/bold_1slice.nii.gz")
    labels = vqseg.segment(image, "multispectral", classes=4).labels
    assert (labels.frames, labels.grid.shape) == (1, image.grid.shape)
    assert np.unique(labels.array).tolist() == [1, 2, 3, 4]
