"""A map that is described once reaches the library, the tables, the report and a batch."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Image, InputError, Output
from vqseg.core.outputs import OUTPUTS
from vqseg.core.result import Map
from vqseg.presets.multispectral import preset

SHAPE = (8, 10, 12)
NAMES = {1001: "Gyrus_L", 2035: "Gyrus_R"}


@pytest.fixture
def computed(monkeypatch):
    """Give the preset "multispectral" two more maps. Lists each computation of the slow one."""
    calls, segment = [], preset.segment

    def gyri():
        calls.append("gyri")
        return np.broadcast_to(np.repeat([1001, 2035], [4, 8]), (1, *SHAPE))

    def with_maps(task):
        outcome = segment(task)
        maps = {
            "spot": lambda: (np.indices(SHAPE).sum(axis=0) == 0)[np.newaxis],
            "gyri": Map(gyri, NAMES, checks=lambda: {"folding": 2.0}),
        }
        return replace(outcome, maps={**outcome.maps, **maps}, absent={"depth": "it is flat."})

    monkeypatch.setattr(preset, "segment", with_maps)
    for output in [
        Output("spot", "mask", "A spot", bids="desc-spot_mask", colour="#123456"),
        Output("gyri", "labels", "Two gyri", bids="seg-gyri_dseg", request="morphometry"),
        Output("depth", "measurement", "Depth", request="morphometry"),
    ]:
        monkeypatch.setitem(OUTPUTS, output.name, output)
    return calls


@pytest.fixture
def image(rng):
    halves = rng.normal(np.repeat([0, 50], 6), size=SHAPE)
    return replace(Image.from_array(halves, affine=np.diag([10, 10, 10, 1])), modality="MR")


@pytest.fixture
def result(computed, image):
    return vqseg.segment(image, "multispectral", classes=2)


def test_label_maps_hold_large_values_and_are_masked(computed, image):
    mask = np.indices(SHAPE)[0] > 0
    gyri = vqseg.segment(image, "multispectral", classes=2, mask=mask).map("gyri")
    assert np.unique(gyri.array[1:]).tolist() == [1001, 2035] and not gyri.array[0].any()
    assert gyri.names == NAMES and gyri.array.dtype == np.uint16


def test_a_slow_map_is_left_out_until_it_is_requested(result, computed, image, tmp_path):
    vqseg.write_report(result, image, tmp_path / "a.html")
    assert "A spot" in (tmp_path / "a.html").read_text("utf-8")
    assert vqseg.volumes(result)["spot_ml"] == 1
    with pytest.raises(InputError, match="not requested"):
        pickle.loads(pickle.dumps(result)).map("gyri")
    assert not computed and not result.checks

    row = vqseg.volumes(result, morphometry=True)
    assert (row["Gyrus_L_ml"], row["Gyrus_R_ml"]) == (320, 640)
    whole = result.request("morphometry")
    assert whole.checks == {"folding": 2.0}
    assert whole.request("morphometry").notes == ("This run has no depth: it is flat.",)
    assert pickle.loads(pickle.dumps(whole)).map("gyri").array.max() == 2035
    vqseg.write_report(whole, image, tmp_path / "a.html")
    assert "2035 Gyrus R</td><td>640.00 ml" in (tmp_path / "a.html").read_text("utf-8")


def test_notes_that_do_not_apply_to_the_run_are_dropped(image, tmp_path):
    import nibabel

    stored = nibabel.Nifti1Image(image.array, None)
    (tmp_path / "a.nii").write_bytes((content := stored.to_bytes())[:80] + bytes(12) + content[92:])
    notes = [
        vqseg.segment(tmp_path / "a.nii", "multispectral", classes=2, spacing=spacing).notes
        for spacing in (None, 2)
    ]
    assert ["spacing" in "".join(texts) for texts in notes] == [True, False]
