import csv
import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.phantoms.head import head_phantom
from vqseg.pipeline.executors import Workers
from vqseg.pipeline.segment import Scan

SCANS = ("sub-1/anat/sub-1_run-1_T1w", "sub-1/anat/sub-1_run-2_T1w", "sub-2/anat/sub-2_T1w")


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)


@pytest.fixture
def dataset(tmp_path, rng):
    """Tiny scans, of which two share a folder."""
    for name in (*SCANS, "sub-2/anat/sub-2_T2w"):
        halves = rng.normal(np.repeat([20, 60], 6), size=(12, 12, 12))
        vqseg.write(vqseg.Image.from_array(halves, spacing=2), tmp_path / f"raw/{name}.nii.gz")
    (tmp_path / "raw/dataset_description.json").write_text('{"Name": "Raw"}')
    return tmp_path / "raw"


def run(dataset, output=None, **options):
    output = output or dataset / "derivatives/vqseg"
    return vqseg.batch(dataset, output, "multispectral", **({"classes": 2} | options))


def contents(folder):
    """Every file but the records, which hold times."""
    files = (p for p in folder.rglob("*") if p.is_file() and not p.name.endswith("_record.json"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_head_gets_every_derivative_and_a_row_that_agrees_with_them(cli, tmp_path):
    phantom = head_phantom(0, spacing=3, lesions=6)
    for suffix, channel in [("T1w", 0), ("FLAIR", 3)]:
        scan = vqseg.Image(phantom.image.stack[0][np.newaxis, [channel]], phantom.image.grid)
        vqseg.write(scan, tmp_path / f"sub-1/ses-a/anat/sub-1_ses-a_{suffix}.nii.gz")
    output = tmp_path / "derivatives/vqseg"
    done = cli("batch", tmp_path, "-o", output, "--preset", "brain", "--morphometry", "--mni")
    assert done.status == 0
    (row,) = csv.DictReader((output / "volumes.csv").open())
    assert list(row.values())[:5] == ["sub-1_ses-a", "sub-1", "ses-a", "T1w FLAIR", "ok"]

    def file(ending):
        return output / f"sub-1/ses-a/anat/sub-1_ses-a_{ending}"

    def voxels(ending):
        return vqseg.read_image(file(f"{ending}.nii.gz")).array

    for column, amounts in {
        "mask_ml": voxels("desc-brain_mask"),
        "csf_ml": voxels("label-CSF_probseg"),
        "grey_matter_ml": voxels("label-GM_probseg"),
        "white_matter_ml": voxels("label-WM_probseg"),
        "lesions_ml": voxels("label-lesion_mask"),
    }.items():
        assert float(row[column]) == pytest.approx(amounts.sum() * 0.027, rel=1e-4), column
    assert voxels("label-GM_probseg")[voxels("seg-tissues_dseg") == 2].mean() > 0.6
    # A structure's volume is that of its own tissue, which its voxels hold mixed with others.
    thalamus = voxels("label-GM_probseg")[voxels("seg-aseg_dseg") == 10].sum() * 0.027
    assert float(row["Left-Thalamus_ml"]) == pytest.approx(thalamus, rel=0.05)
    space = "MNI152NLin2009aSym"
    modulated = voxels(f"space-{space}_label-GM_desc-modulated_probseg").sum(dtype=float) / 1000
    assert modulated == pytest.approx(float(row["grey_matter_ml"]), rel=0.03)
    frequency = vqseg.read_image(output / "mni_lesions_frequency.nii.gz").array
    np.testing.assert_array_equal(frequency, voxels(f"space-{space}_label-lesion_mask"))
    assert file(f"from-individual_to-{space}_mode-image_xfm.nii.gz").is_file()
    assert "Cuneus,left" in (output / "regions.csv").read_text()
    measured = csv.DictReader((output / "measurements.csv").open())
    grey = next(float(own["volume_mm3"]) for own in measured if own["class"] == "2")
    assert grey == pytest.approx(1000 * float(row["grey_matter_ml"]))
    tissues = list(csv.DictReader(file("seg-tissues_dseg.tsv").open(), delimiter="\t"))
    assert [(each["index"], each["abbreviation"], each["mapping"]) for each in tissues] == [
        ("1", "CSF", "3"), ("2", "GM", "1"), ("3", "WM", "2"),
    ]  # fmt: skip
    assert "\n17\tLeft-Hippocampus\t" in file("seg-aseg_dseg.tsv").read_text()
    sidecar = json.loads(file("desc-brain_mask.json").read_text())
    link = json.loads((output / "dataset_description.json").read_text())["DatasetLinks"]["raw"]
    sources = [output / link / uri.removeprefix("bids:raw:") for uri in sidecar["Sources"]]
    assert (sidecar["Type"], [path.is_file() for path in sources]) == ("Brain", [True, True])


def test_a_second_run_does_only_what_has_changed_and_keeps_what_was_edited(dataset):
    first = run(dataset)
    output, before = first.page.parent, contents(first.page.parent)
    assert first.segmented == ("sub-1_run-1", "sub-1_run-2", "sub-2")
    assert first.labels["sub-2"] == output / "sub-2/anat/sub-2_seg-tissues_dseg.nii.gz"
    assert (run(dataset).segmented, contents(output)) == ((), before)

    description = json.loads(before["dataset_description.json"]) | {"Authors": ["A"]}
    (output / "dataset_description.json").write_text(json.dumps(description))
    (output / "sub-1/anat/sub-1_run-1_seg-tissues_dseg.tsv").write_text("edited")
    (output / "sub-1/anat/.partial-0a-sub-1_run-1_seg-tissues_dseg.nii.gz").write_text("cut off")
    (dataset / "sub-2/anat/sub-2_T2w.nii.gz").rename(dataset / "sub-2/anat/sub-2_acq-x_T2w.nii.gz")
    study = run(dataset)
    assert study.segmented == ("sub-1_run-1", "sub-2")
    assert [path.read_text() for path in study.set_aside] == ["edited"]
    assert set(contents(output)) - set(before) == {
        "sub-1/anat/edited-sub-1_run-1_seg-tissues_dseg.tsv"
    }
    assert "acq-x_T2w" in (output / "sub-2/anat/sub-2_seg-tissues_dseg.json").read_text()
    assert json.loads((output / "dataset_description.json").read_text()) == description


def test_a_failed_scan_has_a_row_and_leaves_its_neighbour_s_results_alone(cli, dataset):
    output = run(dataset).page.parent
    before = contents(output)
    (dataset / f"{SCANS[0]}.nii.gz").write_text("damaged")
    done = cli("batch", dataset, "-o", output, "--preset", "multispectral", "--classes", 2)
    rows = list(csv.DictReader((output / "volumes.csv").open()))
    assert (done.status, [row["status"] for row in rows]) == (1, ["failed", "ok", "ok"])
    assert [row["class_1_ml"] for row in rows] == ["", "6.912", "6.912"]
    after = contents(output)
    assert [name for name in after if "run-1" in name] == [
        "sub-1/anat/outdated-sub-1_run-1_seg-tissues_dseg.nii.gz"
    ]
    assert all(after[name] == before[name] for name in before if "run-2" in name)


def test_at_most_one_sidecar_applies_to_each_file(dataset):
    def parts(path):
        return set(path.name.partition(".")[0].split("_"))

    anat = dataset / "sub-2/anat"
    for entities in "acq-x", "acq-x_ce-gad":
        (anat / f"sub-2_{entities}_T1w.nii.gz").write_bytes(
            (anat / "sub-2_T1w.nii.gz").read_bytes()
        )
    study = run(dataset, subjects="2")
    folder = study.labels["sub-2"].parent
    assert len(study.labels) == 3
    for scan in folder.glob("sub-*.nii.gz"):
        for extension, count in ("json", 1), ("tsv", "dseg" in parts(scan)):
            assert sum(parts(p) <= parts(scan) for p in folder.glob(f"sub-*.{extension}")) == count


@pytest.mark.parametrize("doi", [None, "doi:10.1234/abc"])
def test_no_folder_above_the_study_is_named_in_the_output(dataset, doi):
    source = dataset.rename(dataset.with_name("DOE_JANE"))
    (source / "dataset_description.json").write_text(json.dumps({"DatasetDOI": doi}))
    (source / f"{SCANS[0]}.nii.gz").write_text("damaged")
    (output := source.with_name("out")).mkdir()
    old = {"GeneratedBy": [{"Name": "vqseg", "Version": "0.2.0"}]}
    old["DatasetLinks"] = {"raw": source.as_uri()}
    (output / "dataset_description.json").write_text(json.dumps(old))
    study = run(source, output)
    assert "DOE_JANE" in study.failures["sub-1_run-1"] and SCANS[0] in study.volumes[0]["notes"]
    for path in filter(lambda path: path.is_file(), output.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"DOE_JANE" not in content and source.parent.name.encode() not in content, path
    links = json.loads((output / "dataset_description.json").read_text())["DatasetLinks"]
    assert links == {"raw": doi or "sourcedata/raw"}


def test_a_cluster_writes_the_same_derivatives(dataset):
    distributed = pytest.importorskip("distributed")
    local = run(dataset).page.parent
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        run(dataset, local.with_name("remote"), scheduler=cluster.scheduler_address)
    assert contents(local.with_name("remote")) == contents(local)


@pytest.mark.parametrize("place", [".", "sub-1", "sub-9/x", "derivatives/other"])
def test_results_never_go_into_another_data_set(dataset, place):
    (dataset / "derivatives/other").mkdir(parents=True)
    (dataset / "derivatives/other/dataset_description.json").write_text('{"Name": "Other"}')
    before = contents(dataset)
    with pytest.raises(vqseg.InputError, match="a folder of their own"):
        run(dataset, dataset / place)
    assert contents(dataset) == before


def test_the_contrasts_are_chosen_or_else_the_model_s(dataset):
    assert "differ in their contrasts" in run(dataset).page.read_text()
    study = run(dataset, contrasts="T1w")
    assert (study.segmented, study.remarks) == (("sub-2",), ())
    model = vqseg.segment(sorted(dataset.glob("sub-2/anat/*")), "multispectral", classes=2).model
    study = run(dataset, model=model, classes=None)
    assert list(study.labels) == ["sub-2"]
    assert "has no T2w" in study.failures["sub-1_run-1"]
    with pytest.raises(vqseg.InputError, match="no BIDS data set"):
        run(dataset / "sub-2/anat", dataset.with_name("out"), contrasts="T1w")


def test_the_page_puts_a_failed_check_first_and_says_what_it_means(dataset, monkeypatch):
    segment = Scan.segment

    def checked(scan, *arguments, **options):
        checks = {"registration": 0.9 * scan.image.channels}
        return replace(segment(scan, *arguments, **options), checks=checks)

    monkeypatch.setattr(Scan, "segment", checked)
    with pytest.warns(vqseg.CheckWarning):
        study = run(dataset)
    marks = [">sub-2<", "a channel does not overlay the first", ">sub-1_run-1<"]
    assert sorted(marks, key=study.page.read_text().index) == marks
    assert [row["alarms"][:19] for row in study.volumes] == ["", "", "Failed registration"]
