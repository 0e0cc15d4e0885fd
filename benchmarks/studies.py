"""Batch runs beside a plain loop over the library, training time, and the serial part."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import duration, print_table, run_measured

import vqseg
from recipes.outline.strokes import Sketcher
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom

CASES, BRAINS = 100, 4
COMMAND = (sys.executable, "-m", "vqseg")
# What a user would write without batch: no table, no thumbnails, no records.
PLAIN_LOOP = """
import csv, sys, vqseg
from pathlib import Path
table, output = map(Path, sys.argv[1:])
for row in csv.DictReader(table.open()):
    image, strokes = table.parent / row["image"], table.parent / row["scribbles"]
    result = vqseg.segment(image, "ultrasound", scribbles=strokes)
    vqseg.write(result.labels, output / row["case"] / "labels.png")
"""


def write_table(path, header, rows):
    path.write_text("\n".join(",".join(row) for row in [header, *rows]))
    return path


def ultrasound_study(folder):
    for seed in range(10):
        phantom = lesion_phantom(seed, contrast=-8, shape=(600, 800), display="log")
        drawn = Sketcher(phantom.truth.array == 2).draw(np.random.default_rng(seed), "line", "arcs")
        vqseg.write(phantom.image, folder / f"{seed}.png")
        vqseg.write(vqseg.Labels.from_array(drawn), folder / f"{seed}s.png")
    rows = [(f"c{n}", f"{n % 10}.png", f"{n % 10}s.png") for n in range(CASES)]
    return write_table(folder / "cases.csv", ("case", "image", "scribbles"), rows)


def outlines(folder):
    table, rows = ultrasound_study(folder), []
    for cores, env in [("All", {"VQSEG_THREADS": ""}), ("One", {"VQSEG_THREADS": "1"})]:
        plain = (sys.executable, "-c", PLAIN_LOOP, table, folder / f"loop{cores}")
        command = (*COMMAND, "batch", table, "-o", folder / cores, "--preset", "ultrasound")
        loop, first, second = (timed(*c, env=env) for c in (plain, command, command))
        ratios = (f"{ours / theirs:.2f}" for ours, theirs in zip(first, loop, strict=True))
        rows.append([cores, duration(loop[0]), duration(first[0]), *ratios, duration(second[0])])
    header = ["Cores", "Plain loop", "Batch", "Ratio", "In CPU time", "Second run"]
    print_table(f"{CASES} outlines from strokes, 600×800", header, rows)


def timed(*command, env):
    """A command's seconds on the clock, and those of CPU time with its workers."""
    before = sum(os.times()[2:4])
    seconds = run_measured(*command, env=env)[0]
    return seconds, sum(os.times()[2:4]) - before


def brains(folder):
    for seed in range(2):
        phantom = brain_phantom(seed, size=175, spacing=1)
        t1 = vqseg.Image(phantom.image.stack[0][np.newaxis, :1], phantom.image.grid)
        for name, item in [("image", t1), ("mask", phantom.mask), ("labels", phantom.truth)]:
            vqseg.write(item, folder / f"{name}{seed}.nii.gz")
    columns = ("image", "mask", "labels")
    cases = [(f"c{n}", *(f"{name}{n % 2}.nii.gz" for name in columns)) for n in range(BRAINS)]
    table = write_table(folder / "cases.csv", ("case", *columns), cases)
    model = folder / "lab.vqseg"
    jobs = {
        "train, with cross-validation": ("train", table, "-o", model, "--preset", "brain"),
        "batch with that model, scored": ("batch", table, "-o", folder / "out", "--model", model),
    }
    rows = []
    for title, arguments in jobs.items():
        seconds, peak = run_measured(*COMMAND, *arguments)
        rows.append([title, duration(seconds), f"{peak:.0f} MB"])
    print_table(f"{BRAINS} brain phantoms, 1 mm", ["Job", "Time", "Peak of one process"], rows)
    written = sum(path.stat().st_size for path in (folder / "out").glob("*/*"))
    print(f"Written for each case: {written / BRAINS / 1e3:.0f} kB\n")


def coordinator(folder):
    """What the one process that hands out cases costs, with cases that cost next to nothing."""
    from distributed import LocalCluster

    vqseg.write(lesion_phantom(0, shape=(16, 16), radius=4).image, folder / "tiny.png")
    rows = []
    with LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for count in (10, 100, 1000):  # the first only warms the workers
            names = [(f"c{n}", "tiny.png") for n in range(count)]
            table = write_table(folder / "tiny.csv", ("case", "image"), names)
            command = (*COMMAND, "batch", table, "-o", folder / str(count), "--preset", "l2lvq")
            before = time.process_time()  # the scheduler runs in this process
            run_measured(*command, "--scheduler", cluster.scheduler_address)
            scheduler = time.process_time() - before
            seconds, peak = run_measured(*command)
            rows.append([count, duration(scheduler), duration(seconds), f"{peak:.0f} MB"])
    header = ["Cases", "Dask scheduler's CPU", "Checking, table and page", "Its peak"]
    print_table("The serial part", header, rows[1:])


def main(*sections):
    for part in (outlines, brains, coordinator):
        if not sections or part.__name__ in sections:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
