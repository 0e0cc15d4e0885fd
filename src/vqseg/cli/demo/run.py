"""The demo: a raw head, a box and a study, on phantoms, drawn on one page."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vqseg.analysis.evaluation import compare
from vqseg.analysis.measure import measure
from vqseg.analysis.report.html import image_uri, write_page
from vqseg.analysis.report.overlay import Painter, painter_of, side_by_side
from vqseg.analysis.report.page import write_report
from vqseg.analysis.volumes import volumes
from vqseg.core import progress
from vqseg.core.files import atomic_write, protect_edits, refuse_unless_ours
from vqseg.core.image import Image, Labels
from vqseg.core.result import Result
from vqseg.io.display import encode_image
from vqseg.io.inputs import LabelsLike
from vqseg.io.read import read_image, read_labels
from vqseg.io.write import write
from vqseg.phantoms.files import scribble_tissues
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.phantom import Phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.pipeline.batch.run import batch
from vqseg.pipeline.batch.study import Study
from vqseg.pipeline.segment import segment

SUBJECTS = 4
CUT_OFF = 3  # the subject whose scan misses the top of the brain
PAGE = "report.html"
BOX = (45, 45, 211, 211)
FIGURE_SIZE = 400
# Typed in the demo's folder, these write what the functions below write.
COMMANDS = {
    "head": "vqseg segment t1.nii.gz flair.nii.gz --preset brain -o tissues.nii.gz "
    "--structures structures.nii.gz --lesions lesions.nii.gz",
    "box": "vqseg segment ultrasound.png --preset ultrasound "
    f"--box {','.join(map(str, BOX))} -o outline.png",
    "study": "vqseg batch study --preset brain -o results",
}


def write_scans(folder: Path) -> tuple[Phantom, Phantom]:
    """Write a head, an ultrasound image and a BIDS study. Return the first two's phantoms."""
    with protect_edits():
        for subject in progress.track(range(1, SUBJECTS + 1), "Simulating heads", SUBJECTS):
            t1 = _select_channel(head_phantom(subject), "t1")
            if subject == CUT_OFF:
                t1 = Image.from_array(t1.array[..., : t1.grid.shape[2] * 2 // 3], affine=t1.affine)
            write(t1, study_scan(folder, f"sub-{subject:02}"))
        head = head_phantom(spacing=1.5, lesions=12)
        write(_select_channel(head, "t1"), folder / "t1.nii.gz")
        write(_select_channel(head, "ir"), folder / "flair.nii.gz")
        lesion = lesion_phantom(contrast=-10, outline="lobed", blur=(1.0, 2.0), display="log")
        write(lesion.image, folder / "ultrasound.png")
    return head, lesion


def study_scan(folder: Path, case: str) -> Path:
    """Where a case of the study has its T1."""
    return folder / "study" / case / "anat" / f"{case}_T1w.nii.gz"


def _select_channel(phantom: Phantom, name: str) -> Image:
    channel = phantom.image.array[phantom.image.channel_names.index(name)]
    return replace(phantom.image, stack=channel[np.newaxis, np.newaxis], channel_names=(name,))


@dataclass(frozen=True)
class Figure:
    """An RGB image for the page, with the Dice of the labels that it shows."""

    caption: str
    rgb: np.ndarray
    dice: float | None = None

    @property
    def uri(self) -> str:
        return image_uri(encode_image(self.rgb, "jpeg"), "jpeg")


def run_demo(folder: Path) -> list[dict[str, Any]]:
    """Write the scans, the results and the page into ``folder``. Return a row for each score."""
    refuse_unless_ours(folder / PAGE)
    head, lesion = write_scans(folder)
    with protect_edits():
        tissues, head_figures = _segment_head(folder, head)
        outline, box_figures = _outline_lesion(folder, lesion)
    study, study_figures = _run_study(folder)
    figures = {
        "head": head_figures,
        "box": box_figures,
        "study": study_figures,
        "prototypes": _run_prototypes(head),
    }
    with protect_edits():
        for job, row in figures.items():
            with atomic_write(folder / "pictures" / f"{job}.png") as temporary:
                temporary.write_bytes(encode_image(side_by_side([p.rgb for p in row]), "png"))
        write_page(
            folder / PAGE,
            "cli/demo/demo.html",
            title="vqseg: a raw head, a box, a study",
            commands=COMMANDS,
            figures=figures,
            volumes=volumes(tissues),
            outline=measure(outline.labels, without=outline.background)[0],
            study=study,
            rows={row["case"]: row for row in study.volumes},
            cut_off=CUT_OFF,
        )
    return [
        {"job": job, "result": figure.caption, "Dice": figure.dice}
        for job, row in figures.items()
        for figure in row
        if figure.dice is not None
    ]


def _segment_head(folder: Path, phantom: Phantom) -> tuple[Result, list[Figure]]:
    progress.announce("Segmenting a raw head")
    flair = folder / "flair.nii.gz"
    image = read_image(folder / "t1.nii.gz", flair)
    result = segment(image, "brain")
    write(result.labels, folder / "tissues.nii.gz")
    for name in ("structures", "lesions"):
        write(result.map(name), folder / f"{name}.nii.gz")
    write_report(result, image, folder / "head.html")

    assert phantom.structures
    truth = phantom.truth.array  # lesions are 4 there, and white matter in the tissues
    shown: list[tuple[str, Image, Any, LabelsLike]] = [
        ("Tissues", image, result.labels, np.minimum(truth, 3)),
        ("32 structures", image, result.map("structures"), phantom.structures),
        ("Lesions, on the FLAIR", read_image(flair), result.map("lesions"), truth == 4),
    ]
    return result, [
        Figure("The T1, as scanned", _draw_scan(result, image)),
        *(
            Figure(caption, _draw_overlay(result, scan, labels), compare(labels, true).mean_dice)
            for caption, scan, labels, true in shown
        ),
    ]


def _outline_lesion(folder: Path, phantom: Phantom) -> tuple[Result, list[Figure]]:
    progress.announce("Outlining from a box")
    image = read_image(folder / "ultrasound.png")
    result = segment(image, "ultrasound", box=BOX)
    write(result.labels, folder / "outline.png")

    prompt = _draw_scan(result, image)
    top, left, bottom, right = (index * len(prompt) // len(image.array) for index in BOX)
    cv2.rectangle(prompt, (left, top), (right, bottom), (255, 220, 0), 2)
    return result, [Figure("The box", prompt), _draw_lesion("The outline", result, phantom)]


def _run_study(folder: Path) -> tuple[Study, list[Figure]]:
    study, figures = batch(folder / "study", folder / "results", "brain"), []
    for case in study.ranking:
        labels = read_labels(study.labels[case])
        painter = Painter(read_image(study_scan(folder, case)), labels, FIGURE_SIZE)
        figures.append(Figure(case, painter.overlay(painter.views[1])))
    return study, figures


def _run_prototypes(head: Phantom) -> list[Figure]:
    progress.announce("Segmenting with prototypes alone")
    faint = lesion_phantom()
    figures = [
        _draw_lesion(f"{preset}, no labels", segment(faint.image, preset), faint)
        for preset in ("ultrasound", "l2lvq")
    ]
    strokes = scribble_tissues(head.truth.array, 0)
    result = segment(head.image, "multispectral", mask=head.mask, scribbles=strokes)
    overlay = _draw_overlay(result, head.image, result.labels)
    dice = compare(result.labels, head.truth).mean_dice
    return [*figures, Figure("multispectral, from scribbles", overlay, dice)]


def _draw_lesion(caption: str, result: Result, phantom: Phantom) -> Figure:
    """Draw a result, with the Dice of the lesion alone since the background's would flatter."""
    overlay = _draw_overlay(result, phantom.image, result.labels)
    return Figure(caption, overlay, compare(result.labels, phantom.truth).dice[2])


def _draw_overlay(result: Result, image: Image, labels: Labels) -> np.ndarray:
    painter = painter_of(result, image, labels, FIGURE_SIZE, 1)
    return painter.overlay(painter.views[0])


def _draw_scan(result: Result, image: Image) -> np.ndarray:
    painter = painter_of(result, image, result.labels, FIGURE_SIZE, 1)
    return np.dstack([painter.scan(painter.views[0])] * 3)
