import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix, f1_score, recall_score

import vqseg
from vqseg import InputError, Labels
from vqseg.analysis.evaluation import compare
from vqseg.analysis.metrics import Contingency


def disc(radius, shape=(60, 60)):
    return np.hypot(*(np.indices(shape) - 30)) <= radius


@given(st.integers(0, 99), st.sampled_from([3, 300, 70_000]))
def test_scores_match_scikit_learn(seed, top):
    rng = np.random.default_rng(seed)
    values = [0, 1, 2, top]
    truth = rng.choice(values, (9, 11, 5))
    labels = np.asfortranarray(
        np.where(rng.random(truth.shape) < 0.8, truth, rng.choice(values, truth.shape))
    )
    scores, flat = vqseg.evaluate(labels, truth), (truth.ravel(), labels.ravel())
    table = confusion_matrix(*flat)
    np.testing.assert_array_equal(scores.contingency.counts, table)
    np.testing.assert_allclose(list(scores.dice.values()), f1_score(*flat, average=None)[1:])
    np.testing.assert_allclose(
        list(scores.detection.values()), recall_score(*flat, average=None)[1:]
    )
    others = (truth != 1) & ((truth != 0) | (labels != 0))
    assert scores.false_alarms[1] == pytest.approx((labels[others] == 1).mean())


def test_hausdorff_matches_distance_transforms(rng):
    first, second = (ndimage.gaussian_filter(rng.normal(size=(20, 24, 16)), 2) > 0 for _ in "ab")
    spacing = (1, 0.5, 3)
    borders = [region & ~ndimage.binary_erosion(region) for region in (first, second)]
    expected = max(
        np.percentile(ndimage.distance_transform_edt(~b, spacing)[a], 95)
        for a, b in (borders, borders[::-1])
    )
    scores = vqseg.evaluate(Labels.from_array(first, spacing=spacing), second, match=False)
    assert (scores.hausdorff95[1], scores.unit) == (pytest.approx(expected), "mm")


@pytest.mark.parametrize("true_value", [1, 2, 255])
@pytest.mark.parametrize(("inside", "outside"), [(2, 1), (1, 2), (7, 0)])
@pytest.mark.parametrize("masked", [False, True])
def test_other_numbers_are_paired_by_overlap_and_said(true_value, inside, outside, masked):
    labels = np.where(disc(10), inside, outside) * (disc(28) if masked else 1)
    with pytest.warns(UserWarning, match=f"{inside} as {true_value}"):
        scores = vqseg.evaluate(labels, disc(12) * true_value)
    small, large = disc(10).sum(), disc(12).sum()
    assert scores.dice == {true_value: pytest.approx(2 * small / (small + large))}
    assert scores.false_alarms[true_value] == 0


def test_swapped_classes_are_scored_as_they_are_but_not_silently():
    truth = 1 + disc(12)
    with pytest.warns(UserWarning, match="overlap suggests 1 as 2, 2 as 1"):
        assert vqseg.evaluate(3 - truth, truth).mean_dice == 0
    assert compare(3 - truth, truth, match=True).mean_dice == 1


def test_named_classes_are_paired_by_name():
    """As when a LabelMe folder gains a name that comes first, after a model was trained on it."""
    regions = disc(20) + np.uint8(1) * disc(10)
    found = replace(Labels.from_array(regions), names={1: "gland", 2: "nodule"})
    truth = Labels.from_array(regions + (regions > 0))
    truth = replace(truth, names={1: "cyst", 2: "Gland", 3: "nodule"})
    with pytest.warns(UserWarning, match="1 as 2, 2 as 3, by name"):
        assert vqseg.evaluate(found, truth).dice == {2: 1, 3: 1}
    assert compare(found, truth, match=False).mean_dice == 0
    # Overlap would hide that these classes are confused.
    confused = replace(found, names={1: "nodule", 2: "gland"})
    assert compare(confused, truth).mean_dice == 0


def test_a_missed_class_scores_zero():
    truth = disc(25) * 1 + disc(20) + disc(15)
    scores = vqseg.evaluate(np.minimum(truth, 2), truth)
    assert (scores.dice[1], scores.dice[3], scores.notes) == (1, 0, ())
    assert scores.to_dict()["classes"][2]["hausdorff95_px"] is None
    assert vqseg.evaluate(0 * truth, truth).mean_dice == 0


def test_other_grids_are_refused():
    with pytest.raises(InputError, match="60×50"):
        vqseg.evaluate(disc(5), disc(5, (60, 50)))


@pytest.mark.parametrize("shift", [0, 5])
def test_many_numbered_objects_take_little_memory(shift):
    truth = np.kron(np.arange(1, 60**2 + 1).reshape(60, 60), np.ones((2, 2), int))
    compare(disc(5) * 2, disc(5)).to_dict()  # loads the code
    tracemalloc.start()
    scores = compare(truth + shift, truth).to_dict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the whole table alone would take 104 MB
    assert {(row["dice"], row["hausdorff95_px"]) for row in scores["classes"]} == {(1, 0)}
    assert scores["contingency"]["cells"][7] == [8, 8 + shift, 4]
    assert len(str(scores["notes"])) < 300


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6))
def test_pairing_by_overlap_is_the_best_there_is(seed, true_classes, given_classes):
    rng = np.random.default_rng(seed)
    truth, labels = (rng.integers(1, n + 1, (3, 3)) for n in (true_classes, given_classes))
    table = Contingency.of([(labels, truth)])
    rows, columns = linear_sum_assignment(table.counts, maximize=True)
    best = table.best_renaming()
    assert table.count_agreeing(best) >= table.counts[rows, columns].sum()
    assert len(set(best.values())) == len(rows)


def test_the_command_lists_only_the_pairs_that_occur_among_many(cli, tmp_path):
    np.save(path := tmp_path / "objects.npy", np.arange(100).reshape(10, 10))
    assert cli("evaluate", path, path).out.splitlines()[-1].split() == ["99", "99", "1"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_lesions_are_scored_one_by_one(order):
    truth, labels = np.zeros((2, 12, 12, 12), int)
    truth[1:4, 1:4, 1:4] = truth[4, 4, 4] = 1  # one lesion, joined at a corner
    truth[1, 8, 1:5] = truth[1, 10, 1:5] = truth[9, 9, 9] = 1
    labels[1, 1, 1] = labels[3, 3, 3] = 1  # two objects in one lesion
    labels[1, 8:11, 2] = 1  # one object over two lesions
    labels[9, 9, 10] = labels[6:8, 1, 1] = 1  # beside a lesion, and far from all
    scores = vqseg.evaluate(np.asarray(labels, order=order), truth)
    (row,) = scores.rows()
    assert (row["true_lesions"], row["lesion_detection"], row["false_lesions"]) == (4, 0.75, 2)
    assert row["volume_error"] == pytest.approx((8 - 37) / 37)


def test_lesions_that_only_one_map_has_are_missed_or_false():
    some, none = disc(5), np.zeros((60, 60), bool)
    keys = ("volume_error", "true_lesions", "lesion_detection", "false_lesions")
    for pair, expected in [((some, none), [None, 0, None, 1]), ((none, some), [-1, 1, 0, 0])]:
        (row,) = vqseg.evaluate(*pair).to_dict()["classes"]
        assert [row[key] for key in keys] == expected
