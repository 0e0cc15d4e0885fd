"""What a study gains on request: the tidy table, maps in a template's space, and their mean."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg import Image, Labels, Output
from vqseg.core.outputs import OUTPUTS
from vqseg.core.result import Map
from vqseg.pipeline.batch.study import FREQUENCY_MAPS
from vqseg.pipeline.executors import Workers
from vqseg.presets.multispectral import preset

SPACE, SHAPE = "MNI152NLin2009cAsym", (4, 4, 4)
DESCRIBED = [
    Output("spot", "mask", "A spot", "desc-spot_mask"),
    Output("gyri", "labels", "Gyri", "seg-gyri_dseg", "morphometry"),
    Output("depth", "measurement", "Depth", "desc-gyri_depth", "morphometry", unit="mm"),
    Output("warped_spot", "mask", "It, warped", "desc-spot_mask", "mni", space=SPACE),
    Output("scaled", "fractions", "Modulated", "desc-modulated_probseg", "mni", space=SPACE),
]


@pytest.fixture
def raw(tmp_path, rng, monkeypatch):
    """Subject n has voxels of n mm, and in the template a spot of n planes."""
    segment = preset.segment

    def with_maps(task):
        outcome, planes = segment(task), round(task.image.grid.spacing[0])
        ones = np.ones((1, *task.image.grid.shape))
        spot = Labels.from_array(np.indices(SHAPE)[0] < planes, affine=np.eye(4))
        maps = {
            "spot": lambda: ones > 0,
            "gyri": Map(lambda: ones.astype(int), {1: "Gyrus_L", 2: "Gyrus_R"}),
            "depth": Map(
                lambda: 2.5 * ones[np.newaxis], figures=lambda: {"Gyrus_L_thickness_mm": 2.5}
            ),
            "warped_spot": Map(lambda: spot, checks=lambda: {"fit": 0.4 * planes}),
            "scaled": lambda: Image(np.full((1, 2, *SHAPE), 1.5), spot.grid),
        }
        return replace(outcome, maps={**outcome.maps, **maps})

    monkeypatch.setattr(preset, "segment", with_maps)
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)
    monkeypatch.setitem(FREQUENCY_MAPS, "warped_spot", "spots.nii.gz")
    for output in DESCRIBED:
        monkeypatch.setitem(OUTPUTS, output.name, output)
    for n in (1, 2, 3):
        scan = Image.from_array(rng.normal(np.repeat([20, 60], 5), size=(10, 10, 10)), spacing=n)
        vqseg.write(scan, tmp_path / f"raw/sub-{n}/anat/sub-{n}_T1w.nii.gz")
    table = "participant_id\tage\tregion\nsub-1\t30.5\t=north\nsub-2\tn/a\tsouth\n"
    (tmp_path / "raw/participants.tsv").write_text(table)
    return tmp_path / "raw"


def run(raw, **options):
    return vqseg.batch(raw, raw.with_name("out"), "multispectral", classes=2, **options)


def test_the_table_of_regions_is_tidy_and_joined_with_the_participants(raw):
    out = run(raw).table.parent
    assert not [*out.glob("regions.csv"), *out.rglob("*gyri*"), *out.rglob("*space*")]
    study = run(raw, morphometry=True)
    with (out / "regions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["region"] == "Gyrus"]
    keys = "participant_id", "age", "participant_region", "side", "volume_ml", "thickness_mm"
    assert [[row[key] for key in keys] for row in rows[:3]] == [
        ["sub-1", "30.5", "'=north", "left", "1.0", "2.5"],
        ["sub-1", "30.5", "'=north", "right", "0.0", ""],
        ["sub-2", "", "south", "left", "8.0", "2.5"],
    ]
    assert study.remarks == ("participants.tsv has no row for sub-3.",)
    assert "*_depth.*" in (out / ".bidsignore").read_text()


@pytest.mark.filterwarnings("ignore::vqseg.CheckWarning")
def test_the_frequency_map_follows_the_cases_as_they_come_and_go(raw):
    def frequencies(**options):
        run(raw, mni=True, **options)
        return vqseg.read_image(raw.with_name("out") / "spots.nii.gz").array[:, 0, 0].tolist()

    assert frequencies(subjects="1") == [1, 0, 0, 0]
    assert frequencies(subjects="2") == [1, 0.5, 0, 0]
    assert frequencies() == pytest.approx([1, 2 / 3, 1 / 3, 0])
    (raw / ".bidsignore").write_text("sub-1")
    assert frequencies() == [1, 1, 0.5, 0]
    assert not run(raw).set_aside
    assert not list(raw.with_name("out").rglob("*spots*"))


def test_warped_maps_share_their_original_s_sidecar_and_a_poor_fit_is_an_alarm(raw):
    with pytest.warns(vqseg.CheckWarning, match="Check sub-3:"):
        anat = run(raw, mni=True).labels["sub-1"].parent
    modulated = anat / f"sub-1_space-{SPACE}_label-class1_desc-modulated_probseg.nii.gz"
    assert vqseg.read_image(modulated).array.max() == 1.5
    assert not list(anat.glob("*space*.json"))
    sidecar = json.loads((anat / "sub-1_desc-spot_mask.json").read_text())
    assert sidecar["Description"] == f"A spot. With space-{SPACE}: It, warped."
    assert "SpatialReference" not in sidecar


def test_the_report_draws_a_map_of_real_numbers(raw, tmp_path):
    scan = raw / "sub-1/anat/sub-1_T1w.nii.gz"
    result = vqseg.segment(scan, "multispectral", classes=2)
    vqseg.write_report(result, scan, tmp_path / "a.html", morphometry=True)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "2.5 mm or more" in page and "Gyrus L</td><td>2.50 mm" in page
