"""The quantizers beside OpenCV, scikit-learn, MiniSom and faiss."""

from functools import partial

import numba
import numpy as np
from harness import best_time, duration, print_table

import vqseg
from vqseg.core.threads import parallel_map, thread_count
from vqseg.prototypes.grbf import fit_grbf
from vqseg.prototypes.kernels import lanes, windows
from vqseg.prototypes.kernels.extremes import extremes
from vqseg.prototypes.kernels.nearest import nearest as nearest_kernel
from vqseg.prototypes.kernels.registers import LAYOUT
from vqseg.prototypes.lvq import Learner


def clustered(count, features=4, seed=0):
    """Twelve overlapping Gaussian clusters of unequal size and shape."""
    rng = np.random.default_rng(seed)
    which = rng.choice(12, count, p=rng.dirichlet(np.full(12, 2.0)))
    centres, spreads = rng.normal(0, 3, (12, features)), rng.uniform(0.4, 1.4, (12, features))
    return (centres[which] + spreads[which] * rng.normal(size=(count, features))).astype("f4")


def recall(scale=1):
    import cv2

    frame = np.random.default_rng(0).rayleigh(40, (600 * scale, 800)).clip(0, 255).astype("u1")
    model = vqseg.segment(frame, "l2lvq", classes=8).model
    filters = np.square(model.prototypes).reshape(8, 7, 7).astype("f4")

    def peer():
        squares = np.square(frame, dtype="f4")
        least, labels = None, np.ones(frame.shape, "u1")
        for index, weights in enumerate(filters):
            distance = cv2.filter2D(
                squares, -1, -2 * weights, delta=float(np.square(weights).sum()),
                borderType=cv2.BORDER_REFLECT,
            )  # fmt: skip
            if least is None:
                least = distance
            else:
                nearer = cv2.compare(distance, least, cv2.CMP_LT)
                cv2.max(labels, cv2.bitwise_and(nearer, index + 1), labels)
                cv2.min(least, distance, least)
        return labels

    def ours():
        return vqseg.segment(frame, model=model).labels.array

    note = f"{(peer() == ours()).mean():.2%} of labels agree"
    job = f"Label {600 * scale}×800, 7×7 windows, 8 prototypes"
    return job, "OpenCV `filter2D`", best_time(peer, 20), best_time(ours, 50), note


def nearest(scale=1):
    from sklearn.cluster import KMeans

    samples = clustered(2_000_000 * scale)
    ours = vqseg.AnnealedVQ(32).fit(samples[:50_000])
    peer = KMeans(32, init=ours.prototypes_, n_init=1, max_iter=1).fit(ours.prototypes_)
    note = f"{(peer.predict(samples) == ours.predict(samples)).mean():.2%} agree"
    times = [best_time(lambda e=estimator: e.predict(samples), 15) for estimator in (peer, ours)]
    return f"Nearest of 32, {2 * scale} million × 4", "`KMeans.predict`", *times, note


def online(scale=1):
    from minisom import MiniSom

    samples = np.random.default_rng(0).rayleigh(1, (100_000 * scale, 49)).astype("f4")
    squares = np.square(samples)

    def peer():
        MiniSom(1, 8, 49, sigma=0.1, random_seed=0).train(squares, len(squares))

    def ours():
        vqseg.L2LVQ(8).partial_fit(samples)

    job = f"Online learning, {len(samples):,} × 49, 8 prototypes"
    return job, "MiniSom", best_time(peer, 2, warm=False), best_time(ours, 30), "one pass, in order"


def fitting(scale=1):
    import faiss
    from sklearn.cluster import KMeans

    samples = clustered(2_000_000 * scale)
    peer = faiss.Kmeans(4, 32, niter=100, max_points_per_centroid=4096, seed=0)
    ours = vqseg.AnnealedVQ(32)
    times = best_time(lambda: peer.train(samples), 3), best_time(lambda: ours.fit(samples), 5)
    reference = KMeans(32, random_state=0).fit(samples[:2_000_000]).score(samples)
    theirs = peer.index.search(samples, 1)[0].sum(dtype=float) / -reference
    note = f"distortion {ours.score(samples) / reference:.4f} of `KMeans`' (faiss {theirs:.4f})"
    return f"Fit 32 prototypes, {2 * scale} million × 4", "faiss", *times, note


@numba.njit(nogil=True)
def multiply_add(values):
    """Do nothing but multiply-adds in registers; return how many."""
    factor = lanes.load(lanes.zeros(values, 4), values, 0)
    a, b, c = factor, factor + 1, factor + 2
    for _ in range(5_000_000):
        a, b, c = a * values[0] + 1, b * values[0] + 1, c * values[0] + 1
    return 5_000_000 * 3 * lanes.width(a) * (lanes.total(a + b + c) > 0)


def limits():
    """The main kernels beside what this machine can do at best, on all cores."""
    rng = np.random.default_rng(0)
    work = partial(parallel_map, multiply_add, [np.full(64, 0.5, "f4")] * thread_count())
    peak = sum(work()) / best_time(work, 30)
    block = rng.random(1 << 26, "f4")
    bandwidth = block.nbytes / best_time(lambda: extremes(block))

    frame, filters = rng.integers(255, size=(1, 1800, 800), dtype="u1"), rng.random((8, 1, 7, 7))
    points = clustered(2_000_000)
    features = np.asfortranarray(rng.random((1_000_000, 16), "f4"))
    network = fit_grbf(features[:5000], rng.integers(3, size=5000), steps=1)
    labels, speckle = np.arange(8, dtype="u1"), rng.random((100_000, 49), "f4")
    jobs = [  # with the multiply-adds that each needs, and the bytes that it reads and writes
        ("Window recall", lambda: windows.recall(frame, filters, 1.0, labels),
         frame.size * 7 * 49 * 11 / 14, 2 * frame.size),
        ("Nearest prototype", lambda: nearest_kernel(points, points[:32]),
         points.size * 32, points.nbytes * 5 / 4),
        ("Online learning, on one core", lambda: Learner(speckle[:8] ** 2).learn(speckle),
         speckle.size * 10, speckle.nbytes),
        ("GRBF, 48 prototypes × 16", lambda: network.probabilities(features),
         len(features) * (16 * 16 + 48 * (16 + 5 + 3)), features.nbytes * 19 / 16),
    ]  # fmt: skip
    rows = []
    for name, job, operations, traffic in jobs:
        seconds = best_time(job, 10)
        shares = operations / seconds / peak, traffic / seconds / bandwidth
        rows.append([name, duration(seconds), *(f"{share:.0%}" for share in shares)])
    title = f"Of {peak / 1e9:.0f} billion multiply-adds and {bandwidth / 1e9:.0f} GB a second"
    print_table(title, ["Kernel", "Time", "Arithmetic", "Memory"], rows)


def main(scale=1):
    """``scale`` multiplies the sizes."""
    rows = []
    for job in (recall, nearest, online, fitting):
        name, peer, theirs, ours, note = job(int(scale))
        rows.append([name, peer, duration(theirs), duration(ours), f"{theirs / ours:.1f}×", note])
    print_table(
        f"Quantizers, with {LAYOUT}", ["Job", "Peer", "Its time", "vqseg", "Ratio", "Check"], rows
    )
    limits()
