"""Draw the README's figure: python -m recipes.overview_figure DATA docs/overview.jpg

DATA holds the public scans that docs/benchmarks.md describes. Those drawn here are under CC BY, and
none of them was trained on. The fetal heads are evenly spread over their test set.
"""

import csv
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import vqseg
from vqseg.analysis.report.overlay import painter_of

SIZE = 500
WIDTH, HEIGHT = 12.0, 7.0  # inches
CLICK_COLOUR = "#ffdc00"


def drawn(result, image, labels, plain=False, index=None):
    painter = painter_of(result, image, labels, SIZE, 1)
    view = painter.views[0] if index is None else replace(painter.views[0], index=index)
    return np.dstack([painter.scan(view)] * 3) if plain else painter.overlay(view)


def head(folder):
    """Axial slices above the eyes."""
    t1, flair = (folder / f"{name}.nii.gz" for name in ("t1", "flair"))
    image = vqseg.read_image(t1, flair)
    result = vqseg.segment(image, "brain")
    structures = result.map("structures")
    axis = painter_of(result, image, structures, SIZE, 1).views[0].axes[2]
    thalamus = round(np.percentile(np.nonzero(structures.array == 10)[axis], 65))
    registered = vqseg.resample(vqseg.read_image(flair), image.grid, vqseg.register(flair, t1))
    return {
        "T1, as scanned": drawn(result, image, structures, True, thalamus),
        "Tissues": drawn(result, image, result.labels, index=thalamus),
        "Structures": drawn(result, image, structures, index=thalamus),
        "Lesions, on the FLAIR": drawn(result, registered, result.map("lesions")),
    }


def clicked(folder, count):
    """Some of the scans that have a click: each one's file, and the click's."""
    clicks = sorted(folder.glob("*_click.png"))
    step = len(clicks) // count
    clicks = clicks[step // 2 :: step][:count]
    return [(click.with_name(click.name.replace("_click", "")), click) for click in clicks]


def outline(scan, click):
    """The picture, and where the click is in it."""
    image, dot = vqseg.read_image(scan), vqseg.read_labels(click).array
    result = vqseg.segment(image, "ultrasound", scribbles=dot)
    picture = drawn(result, image, result.labels)
    return picture, np.argwhere(dot).mean(axis=0) * len(picture) / len(dot)


def study(folder, count):
    """Each case's picture and head circumference, from one batch run."""
    with (folder / "circumference.csv").open() as file:
        spacings = {row[0]: row[1] for row in csv.reader(file)}
    cases = clicked(folder / "test", count)
    lines = [f"{scan.stem},{scan},{click},{spacings[scan.name]}" for scan, click in cases]
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "cases.csv")
        table.write_text("\n".join(["case,image,scribbles,spacing", *lines]))
        rows = vqseg.batch(table, Path(scratch, "out"), "ultrasound", background=False).rows
    return [
        (outline(*case)[0], f"{row['ellipse_circumference_mm']:.0f} mm")
        for case, row in zip(cases, rows, strict=True)
    ]


def main(data, output):
    data, figure = Path(data).resolve(), Figure((WIDTH, HEIGHT), facecolor="black")

    def text(x, y, words, **style):
        figure.text(x / WIDTH, 1 - y / HEIGHT, words, color="white", va="top", **style)

    def show(picture, x, y, width, height):
        axes = figure.add_axes(
            (x / WIDTH, 1 - (y + height) / HEIGHT, width / WIDTH, height / HEIGHT)
        )
        axes.imshow(picture)
        axes.set_axis_off()
        return axes

    text(0.15, 0.12, "A raw head", size=17, weight="bold")
    for place, (caption, picture) in enumerate(head(data / "heads/ms-visits/visit1").items()):
        show(picture, 3 * place, 0.45, 3, 2.95)
        text(3 * place + 1.5, 3.4, caption, size=13, ha="center")

    text(0.15, 3.85, "A click", size=17, weight="bold")
    breast = data / "ultrasound/breast/test"
    picture, (row, column) = outline(breast / "case026.png", breast / "case026_click.png")
    show(picture, 0.15, 4.25, 4.2, 2.6).plot(column, row, "o", color=CLICK_COLOUR, markersize=8)

    text(4.7, 3.85, "A study", size=17, weight="bold")
    text(11.85, 3.92, "Each head from one click, with its circumference", size=13, ha="right")
    for place, (picture, size) in enumerate(study(data / "ultrasound/fetal-head", 8)):
        x, y = 4.7 + 1.8 * (place % 4), 4.25 + 1.32 * (place // 4)
        show(picture, x, y, 1.75, 1.27)
        text(x + 0.03, y + 1.08, size, size=11)
    figure.savefig(output, dpi=110, pil_kwargs={"quality": 80, "optimize": True})


if __name__ == "__main__":
    main(*sys.argv[1:])
