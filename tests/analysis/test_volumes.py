from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Image, Labels
from vqseg.core.result import Map


@pytest.fixture
def result(rng):
    """Two classes of 500 voxels, each of 6 mm³ on a sheared and mirrored grid."""
    affine = [[-1, 1, 0, 0], [0, 2, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]]
    halves = Image.from_array(rng.normal(np.repeat([0, 50], 5), size=(10, 10, 10)), affine=affine)
    return vqseg.segment(halves, "multispectral", classes=2)


def test_classes_are_summed_from_fractions_and_the_rest_is_counted(result):
    grid, lesions = result.labels.grid, np.zeros((1, 10, 10, 10), np.uint8)
    lesions[0, [0, 1, 5], [0, 1, 5], [0, 1, 5]] = 1
    fractions = np.float32([0.3, 0.7]).reshape(1, 2, 1, 1, 1) * np.ones(grid.shape)
    maps = {
        "fractions": lambda: Image(fractions, grid),
        "lesions": lambda: Labels(lesions, grid),
        "structures": lambda: Labels(24 * lesions, grid, {24: "CSF", 17: "Left-Hippocampus"}),
    }
    maps = {name: Map(compute, getattr(compute(), "names", {})) for name, compute in maps.items()}
    named = replace(result.labels, names={1: "CSF", 2: "grey matter"})
    assert vqseg.volumes(replace(result, labels=named, maps=maps)) == {
        "mask_ml": 6, "csf_ml": 1.8, "grey_matter_ml": 4.2, "lesions_ml": 0.018, "lesion_count": 2,
        "Left-Hippocampus_ml": 0, "CSF-24_ml": 0.018,
    }  # fmt: skip
    rows = vqseg.measure(replace(result, maps=maps))
    assert [(row["voxels"], row["volume_mm3"]) for row in rows] == [(500, 1800), (500, 4200)]


def test_all_columns_of_a_region_keep_one_name(result):
    own = Map(list, {24: "CSF"}, lambda: {"CSF_ml": 1.0, "CSF_abnormal": 1})
    named = replace(result.labels, names={1: "CSF"})
    row = vqseg.volumes(replace(result, labels=named, maps={"structures": own}))
    assert list(row)[1:] == ["csf_ml", "class_2_ml", "CSF-24_ml", "CSF-24_abnormal"]


def test_a_background_has_no_volume(result):
    assert vqseg.volumes(replace(result, background=1)) == {"class_2_ml": 3}


def test_a_scan_without_a_spacing_is_refused(rng):
    with pytest.raises(vqseg.InputError, match="one volume with a spacing"):
        vqseg.volumes(vqseg.segment(rng.random((8, 8, 8)), "multispectral", classes=2))


def test_a_request_that_the_preset_cannot_meet_leaves_a_note(result):
    (note,) = result.request("morphometry").notes
    assert note == "This run of the preset 'multispectral' has no 'morphometry' maps."
