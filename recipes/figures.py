"""Draw the manual's figures: python -m recipes.figures DATA docs/figures [NAME...]

DATA holds the public scans that benchmarks/README.md describes. Those drawn here are under CC BY.
Except for the three that the figure of training names, none of them was trained on. That figure
needs the extra ``quick``.
"""

import csv
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.patches import Rectangle

import vqseg
from recipes.cine.heart import heart_phantom
from vqseg import phantoms, theory
from vqseg.analysis.report.overlay import painter_of

OUTLINE, PROMPT, TRUTH = "#00e0a0", "#ffdc00", "white"
BREASTS, FETAL_HEADS = "ultrasound/breast", "ultrasound/fetal-head"
BREAST_CASE = "case026"
WIDTH = 10  # inches


def make_panels(columns, rows=1, height=3.0):
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns).ravel()


def show(axes, image, title="", **style):
    axes.imshow(image, **{"cmap": "gray"} | style)
    axes.set_title(title, size=12)
    axes.set_axis_off()


def draw_outline(axes, mask, colour=OUTLINE):
    dashes, width = ("dashed", 1) if colour == TRUTH else ("solid", 1.8)
    axes.contour(mask, [0.5], colors=colour, linestyles=dashes, linewidths=width)


def draw_box(axes, box):
    top, left, bottom, right = box
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=PROMPT))


def get_object(result):
    return vqseg.object_mask(result).array


def read_box(scan):
    with scan.with_name("boxes.csv").open() as table:
        return next(tuple(map(int, box)) for case, *box in csv.reader(table) if case == scan.stem)


def read_companion(scan, role):
    return vqseg.read_labels(scan.with_name(f"{scan.stem}_{role}.png")).array


def choose_evenly(folder, count):
    """Choose scans that are evenly spread over a test set, so that none is picked by its result."""
    clicks = sorted(folder.glob("*_click.png"))
    step = len(clicks) // count
    return [c.with_name(c.name.replace("_click", "")) for c in clicks[step // 2 :: step][:count]]


def read_pixel_size(scan):
    with (scan.parents[1] / "circumference.csv").open() as table:
        return next(float(row[1]) for row in csv.reader(table) if row[0] == scan.name)


@cache
def segment_head(*files):
    image = vqseg.read_image(*files)
    return image, vqseg.segment(list(files), "brain")


def cut_axially(result, image, labels):
    """Prepare to draw the axial slice through the upper thalamus, which is above the eyes."""
    painter = painter_of(result, image, labels, size=400, views=1)
    view = painter.views[0]
    thalamus = np.nonzero(result.map("structures").array == 10)[view.axes[2]]
    return painter, replace(view, index=round(np.percentile(thalamus, 65)))


def show_head(axes, result, image, labels, title):
    painter, view = cut_axially(result, image, labels)
    show(axes, painter.overlay(view), title)


def list_visit(data):
    return [data / f"heads/ms-visits/visit1/{name}.nii.gz" for name in ("t1", "flair")]


def show_fetal_head(axes, scan):
    """Outline a head from its click, and return its circumference."""
    result = vqseg.segment(scan, "ultrasound", scribbles=read_companion(scan, "click"))
    show(axes, vqseg.read_image(scan).array)
    draw_outline(axes, get_object(result))
    return vqseg.measure(result, spacing=read_pixel_size(scan))[0]["ellipse_circumference_mm"]


def show_boxed_breast(axes, data, title):
    scan = data / BREASTS / f"test/{BREAST_CASE}.png"
    result = vqseg.segment(scan, "ultrasound", box=read_box(scan))
    show(axes, vqseg.read_image(scan).array, title)
    draw_box(axes, read_box(scan))
    draw_outline(axes, get_object(result))
    return scan, result


def draw_overview(data):
    figure = Figure((WIDTH, 2.7), layout="constrained")
    brain, lesions, breast, head = figure.subplots(1, 4, width_ratios=[0.75, 0.75, 1.35, 1.25])
    image, result = segment_head(*list_visit(data))
    thalamus = vqseg.volumes(result)["Left-Thalamus_ml"]
    title = f"A raw head\nLeft thalamus {thalamus:.1f} ml"
    show_head(brain, result, image, result.map("structures"), title)
    title = f"Its FLAIR\nLesions {vqseg.volumes(result)['lesions_ml']:.1f} ml"
    show_lesions(lesions, data, title)
    scan, mass = show_boxed_breast(breast, data, "")
    ratio = vqseg.measure(mass, image=scan, features="shape")[0]["depth_to_width"]
    breast.set_title(f"A breast lesion from a box\nDepth to width {ratio:.2f}", size=12)
    circumference = show_fetal_head(head, choose_evenly(data / FETAL_HEADS / "test", 1)[0])
    head.set_title(f"A fetal head from a click\nCircumference {circumference:.0f} mm", size=12)
    return figure


def draw_index(data):
    figure, (given, outlined, uncertain) = make_panels(3, height=3.4)
    image, box = phantoms.lesion_phantom(contrast=-6, outline="lobed").image, (45, 45, 211, 211)
    result = vqseg.segment(image, "ultrasound", box=box)
    show(given, image.array, "The phantom and the box")
    draw_box(given, box)
    show(outlined, image.array, "The outline")
    draw_outline(outlined, get_object(result))
    show(uncertain, 1 - result.probabilities.array.max(axis=0), "Its uncertainty", cmap="inferno")
    return figure


def show_lesions(axes, data, title):
    t1, flair = list_visit(data)
    image, result = segment_head(t1, flair)
    registered = vqseg.resample(vqseg.read_image(flair), image.grid, vqseg.register(flair, t1))
    painter = painter_of(result, registered, result.map("lesions"), size=400, views=1)
    show(axes, painter.overlay(painter.views[0]), title)


def draw_brain(data):
    figure, (raw, tissues, structures, lesions) = make_panels(4, height=3.2)
    image, result = segment_head(*list_visit(data))
    painter, view = cut_axially(result, image, result.labels)
    show(raw, painter.scan(view), "T1, as scanned")
    show_head(tissues, result, image, result.labels, "Tissues")
    show_head(structures, result, image, result.map("structures"), "Structures")
    show_lesions(lesions, data, "Lesions, on the FLAIR")
    return figure


def draw_morphometry(data):
    figure, (regions, thickness, warped, template) = make_panels(4, height=3.2)
    image, result = segment_head(data / "brain/ms-lesions/t1.nii.gz")
    show_head(regions, result, image, result.map("parcels"), "Cortical regions")
    painter, view = cut_axially(result, image, result.labels)
    show(thickness, painter.measurement(view, result.map("thickness"), 5), "Thickness, 0 to 5 mm")
    for axes, scan, title in [
        (warped, result.map("mni_image"), "In MNI space"),
        (template, vqseg.mni152(), "The template"),
    ]:
        level = round(np.linalg.solve(scan.affine, [0, 0, 12, 1])[2])
        show(axes, scan.array[::-1, ::-1, level].T, title)
    return figure


def draw_outlines(data):
    figure, (boxed, clicked, stroked) = make_panels(3, height=2.9)
    scan, _ = show_boxed_breast(boxed, data, "A box")
    for axes, role, title in (clicked, "click", "A click"), (stroked, "scribbles", "Strokes"):
        strokes = read_companion(scan, role)
        show(axes, vqseg.read_image(scan).array, title)
        draw_outline(axes, get_object(vqseg.segment(scan, "ultrasound", scribbles=strokes)))
        for value, colour in (1, "#ff5a3c"), (2, PROMPT):
            axes.plot(*np.nonzero(strokes == value)[::-1], ".", color=colour, markersize=1)
    for axes in boxed, clicked, stroked:
        draw_outline(axes, read_companion(scan, "mask") > 0, TRUTH)
    return figure


def draw_loops(data):
    figure = Figure((WIDTH, 3), layout="constrained")
    diastole, systole, curve = figure.subplots(1, 3, width_ratios=[1, 1, 1.5])
    heart = heart_phantom(seed=0, strength=0.8, frames=80)
    cavity = np.argwhere(heart.truth.array[0] == 2)
    box = (*(cavity.min(axis=0) - 2), *(cavity.max(axis=0) + 3))
    result = vqseg.segment(heart.image, "ultrasound", box=box)
    beat = vqseg.ventricle(result)[0]
    for axes, frame, title in [
        (diastole, beat["ed_frame"], "End-diastole"),
        (systole, beat["es_frame"], "End-systole"),
    ]:
        show(axes, heart.image.array[frame], title)
        draw_outline(axes, result.labels.array[frame] == 2)
    curve.plot((result.labels.array == 2).sum(axis=(1, 2)), color=OUTLINE, label="From a box")
    curve.plot((heart.truth.array == 2).sum(axis=(1, 2)), "--", color=TRUTH, label="True")
    curve.set(xlabel="Frame", ylabel="The cavity's area in pixels", ylim=(0, None))
    curve.legend(frameon=False)
    return figure


def draw_training(data):
    figure, panels = make_panels(3, rows=2, height=5.2)
    masks = sorted((data / BREASTS / "train").glob("*_mask.png"))[:3]
    scans = [mask.with_name(mask.name.replace("_mask", "")) for mask in masks]
    with tempfile.TemporaryDirectory() as folder:
        for file in *scans, *masks:
            shutil.copy(file, folder)
        model = vqseg.train(folder, "ultrasound", quick=True)
    for axes, scan in zip(panels, scans + choose_evenly(data / BREASTS / "test", 3), strict=True):
        show(axes, vqseg.read_image(scan).array, "Labelled" if scan in scans else "Found")
        if scan not in scans:
            draw_outline(axes, get_object(vqseg.segment(scan, model=model)))
        draw_outline(axes, read_companion(scan, "mask") > 0, TRUTH)
    return figure


def draw_measure(data):
    figure, (breast, head) = make_panels(2, height=3.8)
    scan, result = show_boxed_breast(breast, data, "")
    (row,) = vqseg.measure(result, image=scan, features="shape,echogenicity")
    names = ("solidity", "depth_to_width", "surroundings_ratio")
    breast.set_title(", ".join(f"{name} {row[name]:.2f}" for name in names), size=11)
    circumference = show_fetal_head(head, choose_evenly(data / FETAL_HEADS / "test", 1)[0])
    head.set_title(f"ellipse_circumference_mm {circumference:.0f}", size=11)
    return figure


def draw_studies(data):
    figure, panels = make_panels(4, rows=2, height=4)
    for axes, scan in zip(panels, choose_evenly(data / FETAL_HEADS / "test", 8), strict=True):
        axes.set_title(f"{show_fetal_head(axes, scan):.0f} mm", size=12)
    return figure


def draw_files(data):
    figure, (painted, read) = make_panels(2, height=2.6)
    rows, columns = np.mgrid[:120, :260]
    canvas = np.full((*rows.shape, 3), 255, np.uint8)
    colours = {25: (255, 0, 0), 60: (0, 0, 255), 95: (255, 255, 0)}  # by the stroke's row
    for row, colour in colours.items():
        is_near = abs(rows - row - 8 * np.sin(columns / 18)) < 6
        canvas[is_near & (abs(columns - 120) < 100)] = colour
    with tempfile.TemporaryDirectory() as folder:
        imsave(Path(folder, "strokes.png"), canvas)
        labels = vqseg.read_labels(Path(folder, "strokes.png")).array
    show(painted, canvas, "Painted in any program")
    show(read, labels, "Read as labels, with 0 for the canvas", vmin=0)
    for row in colours:
        read.text(235, row, labels[row - 8 : row + 8].max(), size=16, va="center")
    return figure


def draw_speckle(data):
    figure, (raw, regions, smooth) = make_panels(3, height=3.4)
    image = phantoms.lesion_phantom(contrast=-4, outline="lobed").image
    show(raw, image.array, "A lesion of −4 dB")
    show(regions, vqseg.segment(image, "ultrasound").labels.array, "Echo regions", vmin=0, vmax=3)
    filtered = vqseg.despeckle(image, "regions", size=15).array
    show(smooth, filtered, "Despeckled within them", vmin=0, vmax=image.array.max())
    return figure


def draw_sources(data):
    figure = Figure((WIDTH, 3.2), layout="constrained")
    lvq, annealed, learning = figure.subplots(1, 3, width_ratios=[1, 0.85, 1.3])
    lesion = phantoms.lesion_phantom(contrast=6).image
    show(lvq, vqseg.segment(lesion, "l2lvq").labels.array, "l2lvq, a lesion of +6 dB", vmin=0)
    brain = phantoms.brain_phantom(spacing=1.5)
    labels = vqseg.segment(brain.image, "multispectral", mask=brain.mask, classes=3).labels.array
    show(annealed, labels[:, ::-1, labels.shape[2] // 2].T, "multispectral, 3 classes")
    reference = theory.analyse(theory.contaminated_rayleigh())
    curve = theory.LearningCurve(reference, initial_error=[0.2, 1.0], step=0.002)
    times = np.geomspace(100, 100_000, 13).astype(int)
    run = theory.simulate(curve, times, runs=400)
    learning.loglog(times, curve.mean_square_error(times), color=OUTLINE, label="Predicted")
    learning.loglog(times, run.mean_square_error, "o", color=TRUTH, label="Simulated")
    learning.set(xlabel="Samples", ylabel="Mean square error J")
    learning.legend(frameon=False)
    return figure


def draw_models(data):
    figure, (*windows, classes) = make_panels(5, height=2.3)
    result = vqseg.segment(phantoms.lesion_phantom(contrast=8).image, "l2lvq", classes=4)
    prototypes, values = result.model.prototypes, result.model.prototype_classes
    for axes, prototype, value in zip(windows, prototypes, values, strict=True):
        show(axes, prototype.reshape(7, 7), f"Class {value}", vmin=0, vmax=prototypes.max())
    show(classes, result.labels.array, "The labels", vmin=0)
    return figure


FIGURES = {
    draw.__name__.removeprefix("draw_"): draw
    for draw in [
        draw_overview, draw_index, draw_brain, draw_morphometry, draw_outlines, draw_loops,
        draw_training, draw_measure, draw_studies, draw_files, draw_speckle, draw_sources,
        draw_models,
    ]
}  # fmt: skip


def main(data, folder, *names):
    matplotlib.style.use("dark_background")
    for name in names or FIGURES:
        figure = FIGURES[name](Path(data).resolve())
        path, encoding = Path(folder, f"{name}.jpg"), {"quality": 75, "optimize": True}
        figure.savefig(path, bbox_inches="tight", pil_kwargs=encoding)


if __name__ == "__main__":
    main(*sys.argv[1:])
