"""Batch runs beside a plain loop over the library, long loops' memory, and training time."""

import sys
import tempfile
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
import csv, sys, time, vqseg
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


def ultrasound_study(folder, shape, strokes):
    for seed in range(10):
        phantom = lesion_phantom(seed, contrast=-8, shape=shape, display="log")
        vqseg.write(phantom.image, folder / f"{seed}.png")
        vqseg.write(strokes_for(phantom.truth.array, seed), folder / f"{seed}s.png")
    rows = [(f"c{n}", f"{n % 10}.png", f"{n % 10}s.png" * strokes) for n in range(CASES)]
    return write_table(folder / "cases.csv", ("case", "image", "scribbles"), rows)


def brain_study(folder, count, **options):
    for seed in range(2):
        phantom = brain_phantom(seed, **options)
        t1 = vqseg.Image(phantom.image.stack[0][np.newaxis, :1], phantom.image.grid)
        for name, item in [("t1", t1), ("mask", phantom.mask), ("truth", phantom.truth)]:
            vqseg.write(item, folder / f"{name}{seed}.nii.gz")
    rows = [(f"c{n}", f"t1{n % 2}.nii.gz", f"mask{n % 2}.nii.gz") for n in range(count)]
    return write_table(folder / "cases.csv", ("case", "image", "mask"), rows)


def overhead(folder):
    studies = [
        ("600×800, from strokes", "ultrasound", lambda f: ultrasound_study(f, (600, 800), True)),
        ("256×256, no labels", "l2lvq", lambda f: ultrasound_study(f, (256, 256), False)),
        ("2 mm brain phantom", "brain", lambda f: brain_study(f, CASES)),
    ]
    rows = []
    for title, preset, make in studies:
        place = Path(tempfile.mkdtemp(dir=folder))
        table = make(place)
        one = place / "one.csv"
        one.write_text("\n".join(table.read_text().splitlines()[:2]))
        run_measured(*COMMAND, "batch", one, "-o", place / "warm", "--preset", preset)
        extension = ".nii.gz" if preset == "brain" else ".png"
        loop, _ = run_measured(
            sys.executable, "-c", PLAIN_LOOP, table, place / "loop", preset, extension
        )
        command = (*COMMAND, "batch", table, "-o", place / "batch", "--preset", preset)
        first, second = (run_measured(*command)[0] for _ in range(2))
        rows.append(
            [
                title,
                preset,
                duration(loop),
                duration(first),
                f"{first / loop:.2f}",
                duration(second),
            ]
        )
    header = ["Cases", "Preset", "Plain loop", "Batch", "Ratio", "Second run"]
    print_table(f"{CASES} cases, each side a fresh process", header, rows)


def loop_memory(folder):
    phantom = loop_phantom(0, frames=20, shape=(480, 640))
    frames = [frame[0] for frame in phantom.image.stack]
    frames += frames[::-1]
    vqseg.write(strokes_for(phantom.truth.stack[0], 0), folder / "strokes.png")
    rows = []
    for preset, strokes in [("l2lvq", ""), ("ultrasound", "strokes.png")]:
        peaks = []
        for count in (20, 200, 2000):  # the first only compiles
            if not (path := folder / f"{count}.tif").exists():
                tifffile.imwrite(
                    path, (frames[n % len(frames)] for n in range(count)), imagej=True,
                    shape=(count, *frames[0].shape), dtype=np.uint8, metadata={"axes": "TYX"},
                )  # fmt: skip
            table = write_table(
                folder / "loop.csv", ("case", "image", "scribbles"), [("loop", path.name, strokes)]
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
    """What the one process that hands out cases costs, apart from any segmenting."""
    vqseg.write(lesion_phantom(0, shape=(32, 32), radius=8).image, folder / "tiny.png")
    rows = []
    for count in (200, 2000):
        table = write_table(
            folder / "tiny.csv", ("case", "image"), [(f"c{n}", "tiny.png") for n in range(count)]
        )
        command = (*COMMAND, "batch", table, "-o", folder / f"tiny{count}", "--preset", "l2lvq")
        run_measured(*command)
        seconds, peak = run_measured(*command)
        rows.append([count, duration(seconds), f"{peak:.0f} MB"])
    print_table(
        "Checking a finished study and rewriting its table and page",
        ["Cases", "Time", "Peak"],
        rows,
    )


def main():
    for part in (overhead, loop_memory, full_size_brains, coordinator):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
