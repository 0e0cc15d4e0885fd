"""Batch runs beside a plain loop over the library, long loops' memory, and training time."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from harness import duration, print_table, run_measured

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.loop import loop_phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.phantoms.strokes import Sketcher

CASES = 200
COMMAND = (sys.executable, "-m", "vqseg")
# What a user would write without batch: no table, no thumbnails, no records.
PLAIN_LOOP = """
import csv, sys, vqseg
from pathlib import Path
table, output, preset, extension = Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]
for row in csv.DictReader(table.open()):
    files = {key: table.parent / row[key] for key in ("mask", "scribbles") if row.get(key)}
    result = vqseg.segment(vqseg.read_image(table.parent / row["image"]), preset, **files)
    vqseg.write(result.labels, output / row["case"] / f"labels{extension}")
"""


def strokes_for(truth, seed):
    return vqseg.Labels.from_array(
        Sketcher(truth == 2).draw(np.random.default_rng(seed), "line", "arcs")
    )


def write_table(path, header, rows):
    path.write_text("\n".join(",".join(row) for row in [header, *rows]))
    return path


def ultrasound_study(folder, shape, painted):
    for seed in range(10):
        phantom = lesion_phantom(seed, contrast=-8, shape=shape, display="log")
        vqseg.write(phantom.image, folder / f"{seed}.png")
        vqseg.write(strokes_for(phantom.truth.array, seed), folder / f"{seed}s.png")
    rows = [(f"c{n}", f"{n % 10}.png", f"{n % 10}s.png" * painted) for n in range(CASES)]
    return write_table(folder / "cases.csv", ("case", "image", "scribbles"), rows)


def brain_study(folder, count, **options):
    for seed in range(2):
        phantom = brain_phantom(seed, **options)
        t1 = vqseg.Image(phantom.image.stack[0][np.newaxis, :1], phantom.image.grid)
        for name, item in [("t1", t1), ("mask", phantom.mask), ("truth", phantom.truth)]:
            vqseg.write(item, folder / f"{name}{seed}.nii.gz")
    rows = [(f"c{n}", f"t1{n % 2}.nii.gz", f"mask{n % 2}.nii.gz") for n in range(count)]
    return write_table(folder / "cases.csv", ("case", "image", "mask"), rows)


def overhead(table, preset, extension, title):
    folder = table.parent
    one = folder / "one.csv"
    one.write_text("\n".join(table.read_text().splitlines()[:2]))
    run_measured(*COMMAND, "batch", one, "-o", folder / "warm", "--preset", preset)
    rows = []
    for cores, env in [("All", {"VQSEG_THREADS": ""}), ("One", {"VQSEG_THREADS": "1"})]:
        plain = (
            sys.executable,
            "-c",
            PLAIN_LOOP,
            table,
            folder / f"loop{cores}",
            preset,
            extension,
        )
        command = (*COMMAND, "batch", table, "-o", folder / cores, "--preset", preset)
        loop, first, second = (run_measured(*c, env=env)[0] for c in (plain, command, command))
        rows.append([cores, *map(duration, (loop, first)), f"{first / loop:.2f}", duration(second)])
    header = ["Cores", "Plain loop", "Batch", "Ratio", "Second run"]
    print_table(f"{CASES} cases, {title}", header, rows)


def strokes(folder):
    overhead(ultrasound_study(folder, (600, 800), True), "ultrasound", ".png", "600×800, strokes")


def speckle(folder):
    overhead(ultrasound_study(folder, (256, 256), False), "l2lvq", ".png", "256×256, l2lvq")


def brains(folder):
    overhead(brain_study(folder, CASES), "brain", ".nii.gz", "2 mm brain phantoms")


def loop_memory(folder):
    phantom = loop_phantom(0, frames=20, shape=(480, 640))
    frames = [frame[0] for frame in phantom.image.stack]
    frames += frames[::-1]
    vqseg.write(strokes_for(phantom.truth.stack[0], 0), folder / "strokes.png")
    rows = []
    for preset, scribbles in [("l2lvq", ""), ("ultrasound", "strokes.png")]:
        peaks = []
        for count in (20, 200, 2000):  # the first only compiles
            if not (path := folder / f"{count}.tif").exists():
                tifffile.imwrite(
                    path, (frames[n % len(frames)] for n in range(count)), imagej=True,
                    shape=(count, *frames[0].shape), dtype=np.uint8, metadata={"axes": "TYX"},
                )  # fmt: skip
            table = write_table(
                folder / "loop.csv",
                ("case", "image", "scribbles"),
                [("loop", path.name, scribbles)],
            )
            output = folder / f"{preset}{count}"
            seconds, peak = run_measured(*COMMAND, "batch", table, "-o", output, "--preset", preset)
            peaks.append(peak)
        figures = [f"{peaks[1]:.0f} MB", f"{peaks[2]:.0f} MB", f"{peaks[2] / peaks[1]:.2f}"]
        rows.append([preset, *figures, duration(seconds)])
    header = ["Preset", "200 frames", "2,000 frames", "Ratio", "Time for 2,000"]
    print_table("Peak memory of a 480×640 loop", header, rows)


def full_size_brains(folder):
    table = brain_study(folder, 10, size=175, spacing=1)
    lines = table.read_text().splitlines()
    labelled = [f"{line},truth{n % 2}.nii.gz" for n, line in enumerate(lines[1:])]
    table.write_text("\n".join([f"{lines[0]},labels", *labelled]))
    model = folder / "lab.vqseg"
    jobs = {
        "train, with cross-validation": ("train", table, "-o", model, "--preset", "brain"),
        "batch with that model, scored": ("batch", table, "-o", folder / "out", "--model", model),
    }
    rows = []
    for title, arguments in jobs.items():
        seconds, peak = run_measured(*COMMAND, *arguments)
        rows.append([title, duration(seconds), f"{peak:.0f} MB"])
    print_table("Ten 1 mm brain phantoms", ["Job", "Time", "Peak of one process"], rows)
    written = sum(path.stat().st_size for path in (folder / "out").glob("*/*"))
    print(f"Written for each case: {written / 10e3:.0f} kB\n")


def coordinator(folder):
    """What the one process that hands out cases costs, with cases that cost next to nothing."""
    from distributed import LocalCluster

    vqseg.write(lesion_phantom(0, shape=(16, 16), radius=4).image, folder / "tiny.png")
    rows = []
    with LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for count in (20, 200, 2000):  # the first only warms the workers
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
    for part in (strokes, speckle, brains, loop_memory, full_size_brains, coordinator):
        if not sections or part.__name__ in sections:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
