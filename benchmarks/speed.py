"""One table of the main jobs' speed beside their peers: python benchmarks/run.py speed [JOB...]

The jobs are those of QUICK, which take about three minutes together and can be named as "quick",
and those of SLOW, whose peers take minutes each. Give it idle cores, or set VQSEG_CLOCK=cpu and
VQSEG_THREADS=1. If VQSEG_BASELINE names a checkout of an earlier version, that is the peer of the
commands for a head and of training.
"""

import multiprocessing
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import best_time, clock, cpu_time, data_folder, duration, print_table, run_measured

import vqseg

COMMAND = (sys.executable, "-m", "vqseg")
BASELINE = os.environ.get("VQSEG_BASELINE")
IN_BASELINE = {"PYTHONPATH": str(Path(BASELINE, "src"))} if BASELINE else None


class Row(NamedTuple):
    job: str
    peer: str
    theirs: float  # seconds
    ours: float
    note: str = ""

    def cells(self):
        ratio = self.theirs / self.ours
        verdict = f"{ratio:.2f}×" if ratio >= 1 else f"{1 / ratio:.2f} times as long"
        return [self.job, self.peer, duration(self.theirs), duration(self.ours), verdict, self.note]


def in_turns(*jobs, repeats=5):
    """Each job's best time, warm. They take turns, so that all see the machine's speed drift."""
    rounds = [[best_time(job, 1, warm=not n) for job in jobs] for n in range(repeats)]
    return np.min(rounds, axis=0)


def quantizers(data, folder):
    import kernels

    return [Row(*job()) for job in (kernels.recall, kernels.nearest, kernels.fitting)]


def outlines(data, folder):
    from ultrasound import PROMPTS, SETS, cases, segmented
    from ultrasound_peers import walker

    def outline(image, prompt):
        return [labels.array for labels in segmented(image, prompt).alternatives]

    def time_each(method, prompt):
        scans = [scan[:2] for name in SETS for scan in cases(name, prompt)[:8]]
        return best_time(lambda: [method(*scan) for scan in scans], 3) / len(scans)

    theirs = time_each(walker, "scribbles")
    for prompt, given in PROMPTS.items():
        job = f"An outline, with alternatives: {given.lower()}"
        yield Row(job, "`random_walker`", theirs, time_each(outline, prompt))


def loop(data, folder):
    import cv2
    from loops import ours, real_heart

    frames, truth = (np.stack([cv2.resize(f, (800, 600)) for f in each]) for each in real_heart())
    frames = frames[[*range(18), *range(16, 0, -1)] * 3]
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    theirs = best_time(partial(flow.calc, frames[1], frames[0], None), 20)
    own = best_time(partial(ours, frames, truth[0] > 0), 3) / len(frames)
    yield Row("Following a heart, a frame of 600×800", "DIS flow", theirs, own)


def head(data, folder):
    def outputs(*names):
        return [part for name in names for part in (f"--{name}", folder / f"{name}.nii.gz")]

    def run(*options, env=None):
        peaks = []
        command = [*COMMAND, "segment", data / "heads/aomic/t1.nii.gz", "--preset", "brain"]
        command += outputs("output", "save-mask", "structures", *options)
        seconds = best_time(lambda: peaks.append(run_measured(*command, env=env)[1]), 2)
        return seconds, f"{max(peaks[1:]):.0f} MB"

    theirs, their_peak = run(env=IN_BASELINE)
    peer = f"The baseline, {their_peak}" if BASELINE else "Without morphometry"
    if BASELINE:
        yield Row("A raw 1 mm head to structures, as a command", peer, theirs, *run())
    job = "A raw head with parcels, thickness and MNI space"
    yield Row(job, peer, theirs, *run("parcels", "thickness", "mni-image"))


def batch(data, folder):
    from studies import CASES, PLAIN_LOOP, ultrasound_study

    table = ultrasound_study(folder)
    commands = [
        [sys.executable, "-c", PLAIN_LOOP, table],
        [*COMMAND, "batch", table, "--preset", "ultrasound", "-o"],
    ]

    def run(command):
        run_measured(*command, tempfile.mkdtemp(dir=folder), env={"VQSEG_THREADS": "1"})

    if hasattr(os, "sched_setaffinity"):  # which the commands inherit
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rounds = [[best_time(partial(run, c), 1, warm=False) for c in commands] for _ in range(2)]
    yield Row(f"A batch of {CASES} outlines on one core", "A plain loop", *np.min(rounds, axis=0))


def files(data, folder):
    import files

    channels, truth, frames = files.scans(1)
    files.save_series(folder / "series", channels[0].T)
    files.save_video(folder / "grey.mp4", frames)
    files.save_video(folder / "colour.mp4", np.stack([frames, frames, frames // 2], -1))
    for job, name, peer, read in [
        ("Read a DICOM series", "series", "pydicom", files.with_pydicom),
        ("Read a grey video", "grey.mp4", "PyAV", files.with_av),
        ("Read a colour video", "colour.mp4", "PyAV", files.with_av),
    ]:
        jobs = partial(read, folder / name), partial(files.read_all, folder / name)
        yield Row(job, peer, *in_turns(*jobs))
    series, path = vqseg.read_image(folder / "series"), folder / "labels.dcm"
    labels = vqseg.Labels(truth.T[np.newaxis], series.grid, sources=series.sources)
    jobs = partial(files.by_highdicom, series, truth.T, path), partial(vqseg.write, labels, path)
    yield Row("Write a DICOM SEG", "highdicom", *in_turns(*jobs, repeats=2))


def measure(data, folder):
    from measure import regionprops

    labels = vqseg.phantoms.brain_phantom(0, size=175, spacing=1).truth.array
    image = np.random.default_rng(0).integers(0, 255, labels.shape, np.uint8)
    jobs = partial(regionprops, labels, image, False), partial(vqseg.measure, labels, image)
    yield Row("`measure`, three tissues at 1 mm", "`regionprops`", *in_turns(*jobs))


def tissues(data, folder):
    import brain_peers as peers
    from brain import Brain

    scan = Brain(data / "brain/sim-noise3")
    ours = best_time(scan.segment, 3)
    peers.n4(scan.channels[:1, ::4, ::4, ::4], scan.mask[::4, ::4, ::4], (4, 4, 4))  # imports
    start = clock()
    peers.atropos(*peers.n4(scan.channels, scan.mask, scan.image.grid.spacing), 0.4)
    yield Row("Tissues in a mask, three channels", "N4 + Atropos", clock() - start, ours)


def deformable(data, folder):
    import ants
    from morphometry import register_timed, three_heads

    case = three_heads(data)[0]
    ours = min(register_timed(case, "deformable")[1] for _ in range(3))
    paths = data / "heads/mni152/t1.nii.gz", case / "t1.nii.gz", case / "structures.nii.gz"
    fixed, scan, labels = (ants.image_read(str(path)) for path in paths)
    start = cpu_time()
    ants.registration(fixed, scan * (labels > 0), "SyN", outprefix=f"{folder}/")
    yield Row("Deformable registration, in CPU time", "ANTs SyN", cpu_time() - start, ours)


def training(data, folder):
    from studies import write_table
    from trained import cases

    def train_quickly(some):
        return best_time(lambda: vqseg.train(some, "ultrasound", quick=True), 1, warm=False)

    some = cases("breast", "train")
    train_quickly(some[-2:])  # to warm up, on other images
    first, again = train_quickly(some[:10]), train_quickly(some[:11])
    rows = [(case.name, str(case.images[0]), str(case.labels)) for case in some[:10]]
    table = write_table(folder / "cases.csv", ("case", "image", "labels"), rows)
    start = clock()
    command = [*COMMAND, "train", table, "--preset", "ultrasound", "-o", folder / "full.vqseg"]
    run_measured(*command, env=IN_BASELINE)
    peer = "The baseline's `train`" if BASELINE else "Full training", clock() - start
    yield Row("Quick training on ten images", *peer, first)
    yield Row("Again, with one more label", *peer, again)


QUICK = quantizers, outlines, loop, head, batch, files, measure
SLOW = tissues, deformable, training


def run_job(job, data):
    warnings.simplefilter("ignore", vqseg.CheckWarning)
    with tempfile.TemporaryDirectory() as folder:
        return [row.cells() for row in job(data, Path(folder))]


def run_apart(jobs, data):
    """Yield the rows as they come. Each job has a process, so that no peer's threads linger."""
    for job in jobs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                yield from process.submit(run_job, job, data).result()
            except ImportError as error:
                yield [job.__name__, "", "", "", "", f"Skipped: {error}"]


def main(*names):
    choices = {job.__name__: [job] for job in QUICK + SLOW} | {"quick": QUICK, "slow": SLOW}
    if unknown := set(names) - choices.keys():
        sys.exit(f"There is no job {min(unknown)!r}. Choose from: {', '.join(choices)}.")
    jobs = [job for name in names or ("quick", "slow") for job in choices[name]]
    if data := data_folder():
        header = ["Job", "Peer", "Its time", "vqseg", "vqseg's speed", "Note"]
        print_table("Speed", header, run_apart(jobs, data))
