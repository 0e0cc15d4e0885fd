"""Every job from file to file, through library, command and batch, at three sizes.

python benchmarks/run.py jobs [SECTION...] [SIZE...] [MODEL.vqseg]

The section "trained" first trains a model for minutes, unless it is given one.
"""

import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, duration, print_table, run_measured

import vqseg
from recipes.outline.strokes import Sketcher
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.files import scribble_tissues
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.loop import loop_phantom
from vqseg.phantoms.speckle import lesion_phantom

COMMAND = (sys.executable, "-m", "vqseg")
SIZES = ("small", "usual", "large")  # large has ten times the usual voxels
IMAGES = [(150, 190), (580, 830), (1840, 2620)]
LOOPS = [(10, (240, 320)), (60, (480, 640)), (600, (480, 640))]
VOLUMES = [(24, 48, 48), (90, 160, 160), (195, 345, 345)]
BRAIN_SPACINGS = [2.4, 1.05, 0.49]
BATCH_SECONDS = 2  # of work, or two cases


@dataclass
class Job:
    """One function of the library and the command of its name, on files."""

    title: str
    name: str
    inputs: list[Path]
    options: dict = field(default_factory=dict)
    output: Path | None = None

    def library(self):
        options = dict(self.options)
        if self.name == "segment":
            image, report = vqseg.read_image(*self.inputs), options.pop("report", None)
            result = vqseg.segment(image, **options)
            vqseg.write(result.labels, self.output)
            if report:
                vqseg.write_report(result, image, report)
        elif self.name == "register":
            moving, fixed = map(vqseg.read_image, self.inputs)
            motion = vqseg.register(moving, fixed)
            vqseg.write(vqseg.resample(moving, fixed.grid, motion), self.output)
        elif self.name == "despeckle":
            vqseg.write(vqseg.despeckle(*self.inputs), self.output)
        elif self.name == "evaluate":
            vqseg.evaluate(*self.inputs, match=False).rows()
        elif self.name == "measure":
            vqseg.measure(*self.inputs, **options)
        else:
            for _ in vqseg.read_image(*self.inputs).stack:
                pass

    def command(self):
        output = ["-o", self.output] if self.output else []
        return *COMMAND, self.name, *self.inputs, *output, *flags(self.options)

    def batch(self, count):
        """The command for ``count`` such cases."""
        folder = Path(tempfile.mkdtemp(dir=self.output.parent))
        cells = {f"image{place}": path for place, path in enumerate(self.inputs)}
        cells |= {key: self.options[key] for key in ("mask", "scribbles") if key in self.options}
        rows = [["case", *cells], *([n, *cells.values()] for n in range(count))]
        (folder / "cases.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        shared = {key: value for key, value in self.options.items() if key not in cells}
        return *COMMAND, "batch", folder / "cases.csv", "-o", folder / "out", *flags(shared)

    def row(self):
        seconds = best_time(self.library, 1, warm=False)
        if seconds < 4:  # what a longer one spent on loading hardly counts
            seconds = best_time(self.library, 3 if seconds < 0.1 else 1, warm=False)
        command, peak = run_measured(*self.command())
        row = [self.title, duration(seconds), duration(command), f"{peak:.0f} MB", "", ""]
        if self.name == "segment" and "report" not in self.options:
            count = int(np.clip(BATCH_SECONDS / seconds, 2, 40))
            total, peak = run_measured(*self.batch(count))
            row[-2:] = f"{duration(total / count)} (of {count})", f"{peak:.0f} MB"
        return row


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name}", value)]


def save(folder, extension, **items):
    for name, item in items.items():
        vqseg.write(item, folder / f"{name}{extension}")
    return [folder / f"{name}{extension}" for name in items]


def strokes_on(truth):
    return Sketcher(truth == 2).draw(np.random.default_rng(0), "line", "arcs")


def segmenting(title, images, **options):
    output = images[0].with_name(f"labels{''.join(images[0].suffixes)}")
    return Job(title, "segment", images, options, output)


def on_labels(outline, truth):
    """The jobs that follow a segmentation."""
    (image, *_), labels = outline.inputs, outline.output
    options = outline.options | {"report": labels.with_name("report.html")}
    return [
        replace(outline, title="The same with `--report`", options=options),
        Job("`measure`", "measure", [labels], {"image": image}),
        Job("`evaluate`", "evaluate", [labels, truth]),
        Job("`info`", "info", [image]),
    ]


def despeckling(image):
    return Job("`despeckle`", "despeckle", [image], output=image.with_name("smooth.tif"))


def image_files(folder, size, seed=77):
    phantom = lesion_phantom(seed, contrast=-5, outline="lobed", shape=IMAGES[size], display="log")
    strokes = replace(phantom.truth, stack=strokes_on(phantom.truth.array)[None])
    return save(folder, ".png", image=phantom.image, strokes=strokes, truth=phantom.truth)


def images(folder, size):
    image, strokes, truth = image_files(folder, size)
    outline = segmenting("An outline from strokes", [image], preset="ultrasound", scribbles=strokes)
    return [
        outline,
        *on_labels(outline, truth),
        despeckling(image),
        segmenting("Echo regions", [image], preset="ultrasound"),
        segmenting("`l2lvq`", [image], preset="l2lvq"),
    ]


def trained(folder, size, model=None):
    if model is None and not (model := folder.parent / "trained.vqseg").exists():
        for seed in range(6):
            image_files(folder / "cases" / str(seed), 0, seed)
        vqseg.train(folder / "cases", "ultrasound").save(model)
    return [segmenting("A trained model", image_files(folder, size)[:1], model=model)]


def loops(folder, size):
    frames, shape = LOOPS[size]
    phantom = loop_phantom(77, frames=min(frames, 20), shape=shape, period=20, display="log")
    places = np.arange(frames) % phantom.image.frames
    image, truth = (
        replace(each, stack=np.array(list(each.stack))[places])
        for each in (phantom.image, phantom.truth)
    )
    (strokes,) = save(
        folder, ".png", strokes=replace(truth, stack=strokes_on(truth.stack[0])[None])
    )
    image, truth = save(folder, ".tif", image=image, truth=truth)
    outline = segmenting("Followed from strokes", [image], preset="ultrasound", scribbles=strokes)
    return [outline, *on_labels(outline, truth), despeckling(image)]


def volumes(folder, size):
    phantom = lesion_phantom(77, contrast=-8, shape=VOLUMES[size], blur=1.5, display="log")
    middle, strokes = VOLUMES[size][0] // 2, np.zeros_like(phantom.truth.stack)
    strokes[0, middle] = strokes_on(phantom.truth.array[middle])
    image, strokes = save(
        folder, ".nii.gz", image=phantom.image, strokes=replace(phantom.truth, stack=strokes)
    )
    return [
        segmenting("An outline from one slice", [image], preset="ultrasound", scribbles=strokes),
        segmenting("Echo regions", [image], preset="ultrasound"),
        despeckling(image),
    ]


def channel_files(folder, image, count):
    channels = {
        name: vqseg.Image.from_array(channel.astype(np.int16), affine=image.affine)
        for name, channel in zip(image.channel_names[:count], image.array, strict=False)
    }
    return save(folder, ".nii.gz", **channels)


def brains(folder, size):
    phantom = brain_phantom(77, size=175, spacing=BRAIN_SPACINGS[size], noise=0.05)
    channels = channel_files(folder, phantom.image, 3)
    strokes = replace(phantom.truth, stack=scribble_tissues(phantom.truth.array)[None])
    mask, strokes, truth = save(
        folder, ".nii.gz", mask=phantom.mask, strokes=strokes, truth=phantom.truth
    )
    tissues = segmenting("`brain`, in a mask", channels, preset="brain", mask=mask)
    return [
        tissues,
        *on_labels(tissues, truth),
        Job("`register`", "register", channels[1::-1], output=folder / "moved.nii.gz"),
        segmenting("`brain`, from dabs", channels, preset="brain", mask=mask, scribbles=strokes),
        segmenting("`multispectral`", channels, preset="multispectral", mask=mask),
    ]


def heads(folder, size):
    t1 = channel_files(folder, head_phantom(77, spacing=BRAIN_SPACINGS[size]).image, 1)
    return [segmenting("`brain`, a whole head", t1, preset="brain")]


def start_up(folder):
    """The least of several runs, in turns, beside the import."""
    commands = {"`import sklearn.cluster`": (sys.executable, "-c", "import sklearn.cluster")}
    commands["`--help`"] = (*COMMAND, "--help")
    commands |= {job.title: job.command() for job in images(folder, 1)}
    rounds = [[run_measured(*command)[0] for command in commands.values()] for _ in range(3)]
    times = np.min(rounds, axis=0)
    rows = [[n, duration(t), f"{t / times[0]:.2f}"] for n, t in zip(commands, times, strict=True)]
    print_table("Whole commands on one image", ["Command", "Time", "Share of the import"], rows)


def first_run(folder):
    rows = []
    for section in images, brains:
        for job in section(folder / section.__name__, 0):
            cache = Path(tempfile.mkdtemp(dir=folder))
            seconds, _ = run_measured(*job.command(), env={"NUMBA_CACHE_DIR": str(cache)})
            rows += [[job.title, duration(seconds)]] * any(cache.rglob("*.nbc"))
    print_table("The commands that compile, on their first run", ["Command", "Time"], rows)


def main(*chosen):
    models = [Path(each).absolute() for each in chosen if each.endswith(".vqseg")]
    sections = {each.__name__: each for each in (images, loops, volumes, brains, heads)}
    sections["trained"] = partial(trained, model=next(iter(models), None))
    single = {"start-up": start_up, "first-run": first_run}
    sizes = [size for size in SIZES if size in chosen] or SIZES
    header = ["Job", "Library", "Command", "Its peak", "Batch, a case", "Its peak"]
    with tempfile.TemporaryDirectory() as top:
        for name in [each for each in single | sections if each in chosen] or single | sections:
            if name in single:
                single[name](Path(tempfile.mkdtemp(dir=top)))
            for size in sizes if name in sections else ():
                jobs = sections[name](Path(tempfile.mkdtemp(dir=top)), SIZES.index(size))
                image = vqseg.read_image(jobs[0].inputs[0])
                shape = "×".join(map(str, (image.frames, *image.grid.shape)[image.frames == 1 :]))
                print_table(f"{name.capitalize()}, {shape}", header, map(Job.row, jobs))
