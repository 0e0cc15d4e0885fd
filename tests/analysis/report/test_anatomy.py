import io
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

import vqseg
from vqseg import Image, Labels
from vqseg.analysis.report.overlay import painter_of, thumbnail
from vqseg.core.result import Map
from vqseg.pipeline.executors import Workers
from vqseg.pipeline.segment import Scan

RADII = np.linalg.norm(np.indices((60, 60, 60)) - 30, axis=0)  # in voxels of 2 mm


@pytest.fixture(scope="module")
def head():
    """Two tissues in a ball under a glaring scalp, and a result with all of a brain's maps."""
    brain, lesions = RADII < 12, np.zeros(RADII.shape, np.uint8)
    lesions[27:29, 27:29, 35:37] = lesions[33, 33, 25] = 1
    t1 = np.select([RADII < 7, brain, RADII < 15], [100, 60, 2000], 10)
    noise = np.random.default_rng(0).normal(0, 2, (2, *RADII.shape))
    image = Image.from_array(np.add([t1, 50 + 100 * lesions], noise), spacing=2, channel_axis=0)
    image = replace(image, channel_names=("t1", "flair"), modality="MR")
    result = vqseg.segment(image, "multispectral", classes=2, mask=brain)
    grid, names = image.grid, {17: "Left-Hippocampus", 53: "Right-Hippocampus"}
    maps = {
        "mask": lambda: Labels(brain[np.newaxis].astype(np.uint8), grid),
        "lesions": lambda: Labels(lesions[np.newaxis], grid),
        "structures": lambda: Labels(np.uint8(17) * (RADII < 5)[np.newaxis], grid, names),
        "corrected": lambda: Image(image.stack * brain, grid),
        "fractions": lambda: Image(np.stack([0.25 * brain, 0.75 * brain])[np.newaxis], grid),
    }
    maps = {
        name: Map(compute, names if name == "structures" else {}) for name, compute in maps.items()
    }
    model = replace(result.model, settings={"weights": [0.7, 0.3]})
    return replace(result, maps={**result.maps, **maps}, model=model), image


def test_the_report_has_weights_fractions_lesions_and_structures(head, tmp_path):
    vqseg.write_report(*head, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "t1, weight 70%" in page and "flair, weight 30%" in page
    assert f"<td>{0.75 * (RADII < 12).sum() * 0.008:.2f} ml" in page
    assert "lesion count</td><td>2<" in page and "lesions</td><td>0.07 ml" in page
    assert f"17 Left-Hippocampus</td><td>{(RADII < 5).sum() * 0.008:.2f} ml" in page
    assert "53 Right-Hippocampus</td><td>0.00 ml" in page


def test_pictures_are_cut_and_windowed_to_the_brain(head):
    result, image = head
    painter = painter_of(result, image, result.labels, 78)
    assert painter.views[0].extent == pytest.approx((78, 78))  # 46 mm, and 16 on each side
    assert painter.scan(painter.views[0])[39, 39] > 200


def test_a_thumbnail_ends_with_the_lesions_on_the_flair(head):
    picture = np.asarray(PIL.Image.open(io.BytesIO(thumbnail(*head, 100)))).astype(int)
    assert picture.shape == (100, 400, 3)
    flair = picture[:, 300:]
    is_red = flair[..., 0] - flair[..., 1] > 100
    assert 0 < is_red.mean() < 0.02
    assert np.ptp(flair[50, 30:45, 1]) < 40  # its brain is of one grey, unlike the T1's


def test_a_batch_writes_the_further_maps_beside_the_labels(head, tmp_path, monkeypatch):
    result, image = head
    monkeypatch.setattr("vqseg.pipeline.executors.LocalWorkers._results", Workers._results)
    monkeypatch.setattr(Scan, "segment", lambda *_, **__: result)
    vqseg.write(image, tmp_path / "a.nii.gz")
    study = vqseg.batch(tmp_path, tmp_path / "out", "multispectral")
    assert vqseg.read_labels(tmp_path / "out/a/structures.nii.gz").names[17] == "Left-Hippocampus"
    assert vqseg.read_labels(tmp_path / "out/a/lesions.nii.gz").array.sum() == 9
    assert (study.volumes[0]["lesion_count"], study.volumes[0]["lesions_ml"]) == (2, 0.072)
