"""Whole fits beside scikit-learn."""

import warnings
from functools import partial

import numpy as np
from harness import best_time, duration, print_table
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier

import vqseg

SIZES = (2_000, 50_000, 500_000)


def fits(estimator, *data, repeats=1):
    return estimator, best_time(lambda: estimator.fit(*data), repeats, warm=False)


def quantizers(count, rng, features=49):
    """The mean over several small tables, since the number of iterations varies much among them."""
    tables = [
        rng.rayleigh(rng.choice([1, 1.5, 2.5], (count, 1)), (count, features)).astype("f4")
        for _ in range(max(20_000 // count, 1))
    ]
    for name, ours, power in (
        (f"`L2LVQ(8)`, {features} features", vqseg.L2LVQ(8), 1),
        (f"`AnnealedVQ(32)`, {features} features", vqseg.AnnealedVQ(32), 2),
    ):
        ours.fit(tables[0][:3000])
        results = []
        for estimator, order in (ours, power), (KMeans(ours.n_prototypes, random_state=0), 2):
            runs = (fits(estimator, t**order, repeats=3 if count < 100_000 else 1) for t in tables)
            results.append(np.mean([(time, fit.inertia_) for fit, time in runs], axis=0))
        (seconds, error), (theirs, their_error) = results
        yield name, "`KMeans`", theirs, seconds, f"distortion {error / their_error:.3f}×"


def classifiers(count, rng):
    samples = rng.normal(size=(count + 20_000, 10)).astype("f4")
    targets = (samples[:, 0] * samples[:, 1] > 0) + (samples[:, 2] > 0.7).astype(int)
    peers = [HistGradientBoostingClassifier(random_state=0)]
    if count < 100_000:
        peers += [RandomForestClassifier(50, n_jobs=-1, random_state=0)]
        peers += [MLPClassifier(early_stopping=True, random_state=0)]
    yield from _classify("`GRBFClassifier`", vqseg.GRBFClassifier(), peers, samples, targets, count)

    targets = rng.integers(2, size=count + 20_000)
    samples = rng.rayleigh(1 + 0.3 * targets[:, None], (len(targets), 49)).astype("f4")
    ours = vqseg.L2LVQClassifier()
    yield from _classify("`L2LVQClassifier`", ours, peers[:1], samples, targets, count)


def _classify(name, ours, peers, samples, targets, count):
    def run(estimator):
        estimator, seconds = fits(estimator, samples[:count], targets[:count])
        return seconds, estimator.score(samples[count:], targets[count:])

    ours.fit(samples[:500], targets[:500])
    seconds, accuracy = run(ours)
    (theirs, their_accuracy), peer = min((run(p), type(p).__name__) for p in peers)
    yield (
        name,
        f"`{peer}`",
        theirs,
        seconds,
        f"accuracy {accuracy:.3f} against {their_accuracy:.3f}",
    )


def main(*sizes):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(1)
    results = [
        (f"{count:,}", *result)
        for count in map(int, sizes or SIZES)
        for job in (quantizers, classifiers, partial(quantizers, features=4))
        for result in job(count, rng)
    ]
    rows = [
        [name, count, peer, duration(theirs), duration(ours), f"{theirs / ours:.1f}×", check]
        for count, name, peer, theirs, ours, check in results
    ]
    print_table("Fits", ["Job", "Samples", "Peer", "Its time", "vqseg", "Ratio", "Check"], rows)
