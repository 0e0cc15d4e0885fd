import itertools

import numpy as np
import pytest

from vqseg.presets.ultrasound.levels import Partition


def solved(costs, penalty, steps=(1, 1)):
    partition = Partition(costs.shape, np.array(steps, float))
    partition.improve(costs, np.full(len(costs), penalty / 2), 1500)
    return partition


@pytest.mark.parametrize("seed", range(4))
def test_a_chain_gets_the_best_of_all_labellings(seed):
    costs = np.random.default_rng(seed).normal(size=(3, 1, 1, 8))
    every = np.array(list(itertools.product(range(3), repeat=8)))
    energies = costs[every, 0, 0, range(8)].sum(axis=1) + (np.diff(every) != 0).sum(axis=1)
    assert solved(costs, 1).labels.ravel().tolist() == every[energies.argmin()].tolist()


@pytest.mark.parametrize(("gain", "is_kept"), [(0.16, False), (0.26, True)])
def test_a_disc_stays_if_its_area_pays_for_its_border(gain, is_kept):
    disc = np.hypot(*np.mgrid[-20:21, -20:21]) <= 10  # breaks even at 2 / radius
    costs = np.array([np.zeros((1, 41, 41)), np.where(disc, -gain, 1)[None]])
    assert solved(costs, 1).labels[0, 20, 20] == is_kept


def test_pictures_are_separate():
    costs = np.zeros((2, 2, 5, 5))
    costs[0, 0], costs[1, 1] = 5, 0.05
    assert solved(costs, 1).labels.mean(axis=(1, 2)).tolist() == [1, 0]


@pytest.mark.parametrize(("steps", "is_kept"), [((1, 1), False), ((4, 1), True)])
def test_thick_slices_are_less_tied(steps, is_kept):
    costs = np.zeros((2, 1, 7, 9))
    costs[1], costs[1, 0, 3] = 1, -1
    assert solved(costs, 1, steps).labels[0, 3].all() == is_kept


def test_a_part_that_saves_little_is_forbidden():
    costs = np.zeros((2, 1, 20, 20))
    costs[1], costs[1, 0, 2:10, 2:10], costs[1, 0, 14:17, 14:17] = 1, -2, -0.7
    partition, penalties = solved(costs, 0.3), np.full(2, 0.15)
    assert partition.labels[0, 15, 15] == 1
    partition.improve(partition.forbid_specks(costs, penalties, 6), penalties, 100)
    assert partition.labels[0, [5, 15], [5, 15]].tolist() == [1, 0]
