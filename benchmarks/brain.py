"""The preset 'brain' beside ANTs, DIPY, k-means and a random forest.

Sections: unlabelled, strokes, trained, changes, speed, command, forest_speed, scaling. Add
"alone" to leave the peers out of the first three, where they take half an hour or more.
"""

import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import brain_peers as peers
import numpy as np
from harness import best_time, data_folder, duration, print_table, run_measured
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.io.datasets.cases import Case
from vqseg.phantoms.brain import brain_phantom
from vqseg.pipeline.segment import Scan

TISSUE_SETS = ("brainweb-2mm", "sim-noise3", "sim-noise9", "sri24", "ixi/test")
LESIONS = "ms-lesions"
COLUMNS = ["Dice", "Worst class of any scan", "Volume error: CSF, GM, WM"]


@dataclass
class Brain:
    folder: Path

    def __post_init__(self):
        paths = (self.path(name) for name in ("t1", "t2", "pd", "flair"))
        self.paths = tuple(path for path in paths if path.exists())
        self.image = vqseg.read_image(*self.paths)
        self.channels, self.truth = self.image.stack[0], self.read("labels")
        self.mask = self.read("mask") > 0

    def path(self, name):
        return self.folder / f"{name}.nii.gz"

    def read(self, name):
        return vqseg.read_labels(self.path(name)).array

    def segment(self, **options):
        return vqseg.segment(self.image, "brain", mask=self.mask, **options).labels.array


def brains(folder):
    return [Brain(path.parent) for path in sorted(folder.rglob("t1.nii.gz"))]


def scores(results, scans, classes=(1, 2, 3)):
    """Dice and relative volume error, each as (scans, classes)."""
    pairs = [
        [(labels == value, scan.truth == value) for value in classes]
        for labels, scan in zip(results, scans, strict=True)
    ]
    overlap = [[dice(found, true) for found, true in row] for row in pairs]
    volume = [[found.sum() / true.sum() - 1 for found, true in row] for row in pairs]
    return np.array(overlap), np.array(volume)


def cells(score):
    overlap, volume = score
    errors = ", ".join(f"{100 * error:+.0f}" for error in volume.mean(axis=0))
    return [f"{overlap.mean():.3f}", f"{overlap.min():.3f}", f"{errors} %"]


def print_comparison(title, sets):
    """``sets`` maps each name to our score and the peers' scores by name."""
    rows, cuts = [], []
    for name, (ours, others) in sets.items():
        rows.append([name, "vqseg", *cells(ours), ""])
        if others:
            best = max(score[0].mean() for score in others.values())
            cuts.append(1 - (1 - ours[0].mean()) / (1 - best))
            rows[-1][-1] = f"{cuts[-1]:.0%}"
        rows += [["", peer, *cells(score), ""] for peer, score in others.items()]
    if cuts:
        rows.append(["Mean", "", "", "", "", f"{np.mean(cuts):.0%}"])
    print_table(title, ["Set", "Method", *COLUMNS, "Less error than the best peer"], rows)


def unsupervised_peers(scans):
    """Each peer's best setting, chosen on the very labels that score it."""
    tried = {}
    for scan in scans:
        corrected, region = peers.n4(scan.channels, scan.mask, scan.image.grid.spacing)
        jobs = {}
        for count in {1, len(corrected)}:
            used, images = "T1" if count == 1 else "all channels", corrected[:count]
            jobs["N4 + k-means", used] = partial(peers.kmeans, images, region)
            for weight in (0.1, 0.2, 0.4):
                job = partial(peers.atropos, images, region, weight)
                jobs["N4 + Atropos", f"{used}, MRF {weight}"] = job
        if scan.mask.sum() < 500_000:  # it takes minutes on a 1 mm scan
            for weight in (0.05, 0.2):
                job = partial(peers.hmrf, corrected[0].numpy(), scan.mask, weight)
                jobs["N4 + DIPY HMRF", f"β {weight}"] = job
        for key, job in jobs.items():
            tried.setdefault(key, []).append(job())
    scored = {key: scores(results, scans) for key, results in tried.items()}
    best = {
        peer: (peer, setting) for peer, setting in sorted(scored, key=lambda k: scored[k][0].mean())
    }
    return {f"{peer} ({setting})": scored[peer, setting] for peer, setting in best.values()}


def unlabelled(data, with_peers):
    sets = {}
    for name in TISSUE_SETS:
        scans = brains(data / name)
        ours = scores([scan.segment() for scan in scans], scans)
        sets[name] = ours, unsupervised_peers(scans) if with_peers else {}
    print_comparison("No labels", sets)


def count_lesions(found, true):
    """True lesions that are touched, all true lesions, and found ones that touch none."""
    (numbers, count), (guesses, guessed) = (
        ndimage.label(m, np.ones((3,) * 3)) for m in (true, found)
    )
    touched, confirmed = (len(np.unique(each[found & true])) for each in (numbers, guesses))
    return touched, count, guessed - confirmed


def strokes(data, with_peers):
    lesion_rows = []
    for style in ("scribbles", "slices"):
        sets = {}
        for name in (*TISSUE_SETS, LESIONS):
            scans, classes = brains(data / name), (2,) if name == LESIONS else (1, 2, 3)
            results = {"vqseg": [scan.segment(scribbles=scan.read(style)) for scan in scans]}
            if with_peers:
                results["Forest"] = [peers.forest(s.channels, s.mask, s.read(style)) for s in scans]
            scored = {method: scores(each, scans, classes) for method, each in results.items()}
            sets[name] = scored.pop("vqseg"), scored
        print_comparison(f"From {style}", sets)
        for method, (labels,) in results.items():
            touched, count, invented = count_lesions(labels == 2, scans[0].truth == 2)
            lesion_rows.append([style, method, f"{touched} of {count}", invented])
    print_table("Lesions", ["From", "Method", "Found", "Invented"], lesion_rows)


def train_on(scans, **options):
    cases = [
        Case(f"scan{place}", scan.paths, labels=scan.path("labels"), mask=scan.path("mask"))
        for place, scan in enumerate(scans)
    ]
    return vqseg.train(cases, "brain", **options)


def trained(data, with_peers):
    known, scans = brains(data / "ixi/train"), brains(data / "ixi/test")
    model, others = train_on(known, folds=0), {}
    if with_peers:
        tables = [peers.forest_features(s.channels, s.mask, s.image.affine) for s in known + scans]
        forest = peers.fit_forest(
            np.vstack([table[::10] for table in tables[: len(known)]]),
            np.concatenate([scan.truth[scan.mask][::10] for scan in known]),
        )
        results = [np.zeros_like(scan.truth) for scan in scans]
        for labels, scan, table in zip(results, scans, tables[len(known) :], strict=True):
            labels[scan.mask] = forest.predict(table)
        others["Forest with position"] = scores(results, scans)
    ours = scores([scan.segment(model=model) for scan in scans], scans)
    print_comparison("Trained on ten other scans", {"ixi/test": (ours, others)})


def changes(data, _):
    """No labels, on copies of two sets that were changed as real scans differ."""
    rows = {}
    for name in ("sim-noise9", "sri24"):
        scan = Brain(data / name)
        x, y, z = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in scan.mask.shape))
        noise = np.random.default_rng(0).random(scan.mask.shape, np.float32)
        t1, t2, pd = scan.channels
        everything, middle = np.s_[:], scan.mask.shape[2] // 2
        variants = {
            "T1, T2, PD": ([t1, t2, pd], everything),
            "T1 alone": ([t1], everything),
            "T2 alone": ([t2], everything),
            "PD alone": ([pd], everything),
            "T1 and a channel of noise": ([t1, noise], everything),
            "T1 and a T2 that starts 4 mm off": ([t1, np.roll(t2, 4, axis=0)], everything),
            "T1, z-scored": ([(t1 - t1[scan.mask].mean()) / t1[scan.mask].std()], everything),
            "T1, with twofold shading": (
                [t1 * np.exp(0.35 * (y + x * z) - 0.5 * x**2)],
                everything,
            ),
            "T1, every fifth slice": ([t1], np.s_[::5]),
            "T1, one slice": ([t1], np.s_[middle : middle + 1]),
        }
        for change, (channels, kept) in variants.items():
            affine = scan.image.affine @ np.diag([1, 1, kept.step or 1, 1])
            image = vqseg.Image.from_array(
                np.array(channels)[..., kept], affine=affine, channel_axis=0
            )
            labels = vqseg.segment(image, "brain", mask=scan.mask[..., kept]).labels.array
            overlap = np.mean([dice(labels == v, scan.truth[..., kept] == v) for v in (1, 2, 3)])
            rows.setdefault(change, [change]).append(f"{overlap:.3f}")
    print_table(
        "No labels, on changed scans: Dice", ["Given", "sim-noise9", "sri24"], rows.values()
    )


def speed(data, _):
    scan = Brain(data / "sim-noise3")
    ours = best_time(scan.segment)
    peers.n4(scan.channels[:1, ::4, ::4, ::4], scan.mask[::4, ::4, ::4], (4, 4, 4))  # imports
    start = time.perf_counter()
    peers.atropos(*peers.n4(scan.channels, scan.mask, scan.image.grid.spacing), 0.4)
    theirs = time.perf_counter() - start
    row = [duration(ours), duration(theirs), f"{theirs / ours:.0f}×"]
    print_table("No labels, sim-noise3, in memory", ["vqseg", "N4 + Atropos", "Ratio"], [row])


def command(data, _):
    scan = Brain(data / "sim-noise3")
    with tempfile.TemporaryDirectory() as folder:
        output, mask = Path(folder, "labels.nii.gz"), scan.path("mask")
        arguments = ["segment", *scan.paths, "-o", output, "--preset", "brain", "--mask", mask]
        ours = min(run_measured(sys.executable, "-m", "vqseg", *arguments) for _ in range(2))
        theirs = run_measured(sys.executable, peers.__file__, output, mask, *scan.paths)
    rows = [
        ["Time", duration(ours[0]), duration(theirs[0]), f"{theirs[0] / ours[0]:.0f}×"],
        ["Peak memory", f"{ours[1]:.0f} MB", f"{theirs[1]:.0f} MB", f"{theirs[1] / ours[1]:.1f}×"],
    ]
    title = "No labels, sim-noise3, from files to a file, with start-up"
    print_table(title, ["", "vqseg", "N4 + Atropos", "Ratio"], rows)


def forest_speed(data, _):
    scan, rows = Brain(data / "sim-noise3"), []
    for style in ("scribbles", "slices"):
        marks = scan.read(style)
        ours = best_time(partial(scan.segment, scribbles=marks), 3)
        theirs = best_time(partial(peers.forest, scan.channels, scan.mask, marks), 2, warm=False)
        rows.append([f"From {style}", duration(ours), duration(theirs), f"{theirs / ours:.1f}×"])
    again = partial(Scan(scan.image, scan.mask).segment, "brain", scribbles=scan.read("scribbles"))
    rows.append(["After a further stroke", duration(best_time(again)), "", ""])
    rows.append(["Its slice alone", duration(best_time(partial(again, plane=(2, 90)))), "", ""])
    training = best_time(partial(train_on, [scan] * 10), 1, warm=False)
    rows.append(["Training on ten copies, with cross-validation", duration(training), "", ""])
    print_table("With labels, sim-noise3", ["", "vqseg", "Forest", "Ratio"], rows)


def scaling():
    rows = []
    for spacing in (3, 1.4, 0.65):
        phantom = brain_phantom(size=170, spacing=spacing)
        job = partial(vqseg.segment, phantom.image, "brain", mask=phantom.mask)
        seconds = best_time(job, 2)
        tracemalloc.start()
        overlap = vqseg.evaluate(job().labels, phantom.truth).mean_dice
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        voxels = f"{phantom.mask.array.sum():,}"
        rows.append(
            [f"{spacing} mm", voxels, duration(seconds), f"{peak / 1e6:.0f} MB", f"{overlap:.3f}"]
        )
    header = ["Voxel size", "Brain voxels", "Time", "Working memory", "Dice"]
    print_table("No labels, four-channel phantoms", header, rows)


def main(*sections):
    chosen = set(sections) - {"alone"}
    wanted = [unlabelled, strokes, trained, changes, speed, command, forest_speed]
    wanted = [section for section in wanted if not chosen or section.__name__ in chosen]
    if wanted and (data := data_folder()):
        for section in wanted:
            section(data / "brain", "alone" not in sections)
    if not chosen or "scaling" in chosen:
        scaling()
