"""Models that earlier releases stored give their labels again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import vqseg

STORED = Path(__file__).with_name("0.1.0")
KINDS = {
    "outline": "outline-v1", "regions": "regions", "l2lvq": "windows", "l2lvq-painted": "windows",
    "multispectral-merged": "codebook", "multispectral-painted": "network", "brain": "tissues",
    "brain-painted": "context", "brain-trained": "context",
}  # fmt: skip


def least_dice(found, expected):
    return min(vqseg.evaluate(found, expected, match=False).dice.values())


def applied(model):
    with np.load(STORED / "inputs.npz") as given:
        if model.preset in ("brain", "multispectral"):
            image = vqseg.Image.from_array(given["brain"], affine=given["affine"], channel_axis=0)
            return vqseg.segment(image, model=model, mask=given["mask"]).labels.array
        strokes = given["strokes"] if model.kind == "outline-v1" else None
        return vqseg.segment(given["picture"], model=model, scribbles=strokes).labels.array


@pytest.mark.parametrize("name", KINDS)
def test_a_model_of_format_1_gives_its_labels_and_is_saved_in_format_2(name, tmp_path):
    model = vqseg.load_model(STORED / f"{name}.vqseg")
    assert model.kind == KINDS[name]
    assert len(model.features) == model.prototypes.shape[1]
    labels = applied(model)
    with np.load(STORED / "labels.npz") as expected:
        assert least_dice(labels, expected[name]) > 0.95

    model.save(tmp_path / "new.vqseg")
    with zipfile.ZipFile(tmp_path / "new.vqseg") as archive:
        header = json.loads(archive.read("model.json"))
    assert (header["version"], header["kind"]) == (2, KINDS[name])
    np.testing.assert_array_equal(applied(vqseg.load_model(tmp_path / "new.vqseg")), labels)


def test_models_of_real_scans(data):
    folder = data.parent / "released" / "0.1.0"
    if not folder.is_dir():
        pytest.skip("the files of release 0.1.0 are not beside VQSEG_DATA")
    scores = {}
    for path in folder.glob("*.vqseg"):
        model = vqseg.load_model(path)
        if model.preset in ("brain", "multispectral"):
            result = vqseg.segment(
                folder / "brain.nii.gz", model=model, mask=folder / "mask.nii.gz"
            )
        else:
            strokes = folder / "strokes.png" if model.kind == "outline-v1" else None
            result = vqseg.segment(folder / "lesion.png", model=model, scribbles=strokes)
        scores[path.stem] = least_dice(result.labels, next(folder.glob(f"{path.stem}-labels.*")))
    assert len(scores) == 6
    assert min(scores.values()) > 0.95, scores
