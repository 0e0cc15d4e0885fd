"""Whole fits, and scoring, beside scikit-learn and SciPy."""

import warnings

import numpy as np
from harness import best_time, duration, print_table
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.neural_network import MLPClassifier

import vqseg
from vqseg.phantoms.brain import brain_phantom

SIZES = (2_000, 50_000, 500_000)


def fits(estimator, *data):
    seconds = best_time(lambda: estimator.fit(*data), 2 if len(data[0]) < 100_000 else 1, False)
    return estimator, seconds


def quantizers(count, rng):
    windows = rng.rayleigh(rng.choice([1, 1.5, 2.5], (count, 1)), (count, 49)).astype("f4")
    squares = np.square(windows)
    for name, ours, given in (
        ("`L2LVQ(8)`, 49 features", vqseg.L2LVQ(8), windows),
        ("`AnnealedVQ(32)`, 49 features", vqseg.AnnealedVQ(32), squares),
    ):
        ours.fit(given[:3000])
        ours, seconds = fits(ours, given)
        peer, theirs = fits(KMeans(ours.n_prototypes, random_state=0), squares)
        yield name, "`KMeans`", theirs, seconds, f"distortion {ours.inertia_ / peer.inertia_:.3f}×"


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


def scoring():
    phantom = brain_phantom(size=175, spacing=1)
    truth = phantom.truth.array
    labels = vqseg.segment(phantom.image, "multispectral", mask=phantom.mask, classes=3).labels

    def peer():
        f1_score(truth.ravel(), labels.array.ravel(), average=None)
        for value in (1, 2, 3):
            regions = [each == value for each in (truth, labels.array)]
            a, b = (region & ~ndimage.binary_erosion(region) for region in regions)
            for source, target in ((a, b), (b, a)):
                np.percentile(ndimage.distance_transform_edt(~target)[source], 95)

    ours = best_time(lambda: vqseg.evaluate(labels, phantom.truth).rows(), 2)
    name = "`evaluate` with Hausdorff distances"
    return name, "scikit-learn and SciPy", best_time(peer, 1, False), ours, "a 1 mm brain"


def main(*sizes):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(1)
    results = [
        (f"{count:,}", *result)
        for count in map(int, sizes or SIZES)
        for job in (quantizers, classifiers)
        for result in job(count, rng)
    ]
    rows = [
        [name, count, peer, duration(theirs), duration(ours), f"{theirs / ours:.1f}×", check]
        for count, name, peer, theirs, ours, check in [*results, ("", *scoring())]
    ]
    print_table("Fits", ["Job", "Samples", "Peer", "Its time", "vqseg", "Ratio", "Check"], rows)
