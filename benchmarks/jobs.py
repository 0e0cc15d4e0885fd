"""Every preset through the library and the command: three sizes, cold and warm, with memory."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, duration, print_table, run_measured

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.dabs import dabs
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.phantoms.strokes import Sketcher

COMMAND = (sys.executable, "-m", "vqseg")
PICTURES = {"small": (150, 190), "usual": (580, 830), "large": (1840, 2620)}
BRAIN_SPACINGS = {"small": 2.4, "usual": 1.05, "large": 0.49}
JOBS = [
    ("l2lvq", "picture", False),
    ("l2lvq", "picture", True),
    ("ultrasound", "picture", False),
    ("ultrasound", "picture", True),
    ("multispectral", "brain", False),
    ("multispectral", "brain", True),
    ("brain", "brain", False),
    ("brain", "brain", True),
]


def write_picture(folder, size):
    phantom = lesion_phantom(77, contrast=-5, outline="lobed", shape=PICTURES[size], display="log")
    strokes = Sketcher(phantom.truth.array == 2).draw(np.random.default_rng(0), "line", "arcs")
    vqseg.write(phantom.image, folder / "image.png")
    vqseg.write(replace(phantom.truth, stack=strokes[None]), folder / "scribbles.png")
    return [folder / "image.png"], {"scribbles": folder / "scribbles.png"}


def write_brain(folder, size):
    phantom = brain_phantom(77, size=175, spacing=BRAIN_SPACINGS[size], noise=0.05)
    channels = [folder / f"{name}.nii.gz" for name in phantom.image.channel_names[:3]]
    for channel, path in zip(phantom.image.array, channels, strict=False):
        vqseg.write(vqseg.Image.from_array(channel.astype("i2"), affine=phantom.image.affine), path)
    files = {name: folder / f"{name}.nii.gz" for name in ("mask", "scribbles")}
    vqseg.write(phantom.mask, files["mask"])
    vqseg.write(replace(phantom.truth, stack=dabs(phantom.truth.array)[None]), files["scribbles"])
    return channels, files


def presets(size, folder):
    inputs = {"picture": write_picture(folder, size), "brain": write_brain(folder, size)}
    rows = []
    for preset, kind, painted in JOBS:
        channels, files = inputs[kind]
        files = {name: path for name, path in files.items() if painted or name == "mask"}
        image = vqseg.read_image(*channels)
        labels = {name: vqseg.read_labels(path) for name, path in files.items()}
        library = best_time(partial(vqseg.segment, image, preset, **labels), 2)
        output = folder / f"labels{''.join(channels[0].suffixes)}"
        options = [part for name, path in files.items() for part in (f"--{name}", path)]
        command = (*COMMAND, "segment", *channels, "--preset", preset, "-o", output, *options)
        seconds, peak = min(run_measured(*command) for _ in range(2))
        job = f"`{preset}`, {'scribbles' if painted else 'no labels'}"
        rows.append([job, str(image.grid).split(" at")[0], duration(library), duration(seconds)])
        rows[-1].append(f"{peak:.0f} MB")
        if size == "small":  # compiling takes the same time at any size
            empty_cache = {"NUMBA_CACHE_DIR": str(folder / f"cache-{len(rows)}")}
            rows[-1].append(duration(run_measured(*command, env=empty_cache)[0]))
    header = ["Job", "Voxels", "Library", "Command", "Its peak", "First run"]
    print_table(f"Presets, {size} input", header[: len(rows[0])], rows)


def start_up(folder):
    (image,), files = write_picture(folder, "usual")
    segment = ("segment", image, "--scribbles", files["scribbles"], "--preset", "ultrasound")
    commands = {
        "`import sklearn.cluster`": (sys.executable, "-c", "import sklearn.cluster"),
        "`vqseg --help`": (*COMMAND, "--help"),
        "`vqseg segment`, one ultrasound image": (*COMMAND, *segment, "-o", folder / "labels.png"),
        "The same with `--report`": (
            *COMMAND, *segment, "-o", folder / "labels.png", "--report", folder / "report.html",
        ),
        "`vqseg measure`": (*COMMAND, "measure", folder / "labels.png"),
        "`vqseg evaluate`": (*COMMAND, "evaluate", folder / "labels.png", folder / "labels.png"),
        "`vqseg despeckle`": (*COMMAND, "despeckle", image, "-o", folder / "smooth.png"),
        "`vqseg info`": (*COMMAND, "info", image),
    }  # fmt: skip
    times = {name: min(run_measured(*c)[0] for _ in range(4)) for name, c in commands.items()}
    baseline = next(iter(times.values()))
    rows = [
        [name, duration(seconds), f"{seconds / baseline:.2f}"] for name, seconds in times.items()
    ]
    print_table("Whole commands, warm", ["Command", "Time", "Share of the import"], rows)


def main(*sections):
    """Sections: start-up, small, usual, large."""
    for section in sections or ("start-up", *PICTURES):
        with tempfile.TemporaryDirectory() as folder:
            (start_up if section == "start-up" else partial(presets, section))(Path(folder))
