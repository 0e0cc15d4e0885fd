import numpy as np
import pytest

from vqseg.prototypes import lloyd
from vqseg.prototypes.lvq import Learner


def plainly(samples, weights, schedule, step, radius, shrink_time, importance, targets, classes):
    weights, counts = weights.copy(), np.zeros(len(weights))
    for time, x in enumerate(samples, 1):
        winner = np.square(x - weights).sum(axis=1).argmin()
        reach = (radius + 1) * max(shrink_time - time, 0) // max(shrink_time, 1)
        for j in np.flatnonzero(np.abs(np.arange(len(weights)) - winner) <= reach):
            counts[j] += importance[time - 1]
            divisor = {"constant": 1, "1/t": time, "1/n": counts[j]}[schedule]
            rate = min(step * importance[time - 1] / divisor, 1)
            sign = 1 if targets is None or targets[time - 1] == classes[j] else -1
            weights[j] = np.maximum(weights[j] + sign * rate * (x - weights[j]), 0)
    return weights


@pytest.mark.parametrize("features", [1, 16, 49])
@pytest.mark.parametrize(
    ("order", "schedule", "step", "radius", "supervised"),
    [
        (2, "constant", 0.05, 0, False),
        (2, "1/t", 1.0, 0, False),
        (2, "1/n", 0.9, 2, False),
        (1, "1/n", 1.0, 0, False),
        (3, "constant", 0.1, 1, False),
        (2, "constant", 0.1, 0, True),
    ],
)
def test_online_learning_follows_eq_3(rng, features, order, schedule, step, radius, supervised):
    samples, importance = rng.rayleigh(size=(200, features)), rng.uniform(0.5, 2, 200)
    start = rng.rayleigh(size=(5, features)) ** order
    targets, classes = (rng.integers(2, size=200), np.arange(5) % 2) if supervised else (None, None)
    learner = Learner(start, order, schedule, step, radius, 120, classes)
    for part in np.split(np.arange(200), [70]):
        learner.learn(samples, part, importance, targets)
    expected = plainly(
        samples**order, start, schedule, step, radius, 120, importance, targets, classes
    )
    np.testing.assert_allclose(learner.weights, expected, rtol=1e-9, atol=1e-12)


def test_batch_learning_rests_at_cell_means_and_revives_the_dead(rng):
    samples = rng.normal(size=(500, 2))
    prototypes, _ = lloyd.refine(samples, [[0, 0], [1e3, 0], [1e3, 0], [0, 1e3]], tolerance=0)
    winners = np.square(samples[:, None] - prototypes).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(prototypes, [samples[winners == j].mean(axis=0) for j in range(4)])
