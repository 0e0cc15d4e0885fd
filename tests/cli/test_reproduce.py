import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_curve

from vqseg.cli.reproduce import learning, page
from vqseg.cli.reproduce.annealing import compare_routes, grow_tree
from vqseg.cli.reproduce.methods import BEST, NETWORK, TABLE
from vqseg.cli.reproduce.table import PAPER_FALSE_ALARMS, PRINTED, Estimate, Roc, compare, rates
from vqseg.phantoms.brain import brain_phantom

FILTERS = [name for name, printed in PRINTED.items() if printed.bracket]


@pytest.mark.parametrize("name", FILTERS)
def test_our_interpolation_gives_the_papers_last_column(name):
    false_alarms, detections, thresholds = np.transpose(PRINTED[name].bracket)
    roc = Roc(thresholds, false_alarms, detections)
    assert roc.detection_at(PAPER_FALSE_ALARMS) == pytest.approx(PRINTED[name].detection, abs=0.03)
    assert_allclose(roc.bracket(PAPER_FALSE_ALARMS), PRINTED[name].bracket)


def test_roc_matches_scikit_learn(rng):
    lesion = rng.random(500) < 0.3
    scores = np.rint(3 * rng.normal(lesion))
    roc = Roc.of(scores, lesion)
    expected = 100 * np.array(roc_curve(lesion, scores, drop_intermediate=False)[:2])
    assert_allclose([roc.false_alarms, roc.detections], expected, atol=1e-9)
    for false_alarms, detection, threshold in roc.bracket(15):
        assert_allclose(rates(scores > threshold, lesion), [false_alarms, detection])


def test_the_interval_is_students():
    assert_allclose(Estimate.of([1, 2, 3]), [2, 4.3027 / np.sqrt(3)], rtol=1e-4)


def test_the_filter_rows_match_the_paper():
    table = compare({name: TABLE[name] for name in PRINTED}, range(100), "")
    for name in FILTERS:
        assert table[name].at_paper.mean == pytest.approx(PRINTED[name].detection, abs=2.5)
    assert table[NETWORK].at_network.mean == pytest.approx(table[NETWORK].own[1].mean, abs=0.1)


def test_clusters_split_at_their_critical_widths():
    phantom = brain_phantom()
    splits = grow_tree(phantom, 0).splits
    correlation = np.corrcoef(phantom.image.array[:, phantom.truth.array > 0])
    assert splits[0].observed == pytest.approx(np.linalg.eigvalsh(correlation)[-1] ** 0.5, 0.02)
    assert len(splits) >= 7
    assert_allclose([p.observed for p in splits], [p.predicted for p in splits], rtol=0.05)


def test_both_routes_find_the_tissues():
    phantom = brain_phantom()
    routes = compare_routes(phantom, 0)
    assert np.min(list(routes.dice.values())) > 0.9
    sizes = np.bincount(routes.labels["Assignment"].array.ravel())[1:]
    assert routes.agreement.sum(axis=1).tolist() == sizes.tolist()


def test_the_command_writes_one_self_contained_page(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "RUNS", 10)
    monkeypatch.setattr(page, "MEMORISING", {})
    run = cli("reproduce", "-o", tmp_path / "out", "--seeds", 2)
    assert run.status == 0, run.err
    (path,) = (tmp_path / "out").glob("[!.]*")
    text = path.read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.{5})', text) == ["data:"] * 5
    for name in (NETWORK, BEST):
        measured = re.search(rf"^ *{name} +(\S+ ± \S+)", run.out, re.MULTILINE)[1]
        assert f"<b>{measured}</b>" in text
    assert "59.07" in text and "17.04240" in text
    assert not re.search(r"\b(nan|None|inf)\b", re.sub(r'src=".*?"', "", text))


def test_an_unwritable_folder_is_refused_before_the_work(cli, tmp_path):
    (tmp_path / "file").touch()
    run = cli("reproduce", "-o", tmp_path / "file")
    assert run.status == 2
    assert "cannot be written" in run.err and "Measuring" not in run.err
