"""vqseg demo"""

from pathlib import Path

import click

from vqseg.cli import common

# Phantom, preset, whether it gets scribbles, and what that shows.
_RUNS = [
    ("lesion", "l2lvq", False, "The L2 LVQ paper's network, on 7×7 windows of a 2.2 dB lesion."),
    ("lesion", "ultrasound", False, "Prototypes of speckle statistics, with a spatial prior."),
    ("brain", "multispectral", True, "A GRBF network, trained on a few dabs of paint."),
    ("brain", "brain", False, "Tissue prototypes with partial volume, bias field and smoothing."),
]


@click.command()
@common.folder(default="demo")
def demo(output: Path) -> None:
    """Segment two simulated scans, and draw the results."""
    import vqseg
    from vqseg import progress
    from vqseg.atomic import sparing
    from vqseg.io.tables import as_text
    from vqseg.io.write import default_extension
    from vqseg.pipeline.evaluate import compare
    from vqseg.pipeline.phantoms import write_brain, write_lesion
    from vqseg.report.overlay import save_overlay
    from vqseg.report.page import Section, write_reports

    rows, sections = [], []
    with common.showing_progress():
        phantoms = {
            "lesion": write_lesion(output / "lesion"),
            "brain": write_brain(output / "brain"),
        }
        with sparing():
            for name, preset, painted, caption in progress.track(_RUNS, "Segmenting", len(_RUNS)):
                files = phantoms[name]
                channels = [
                    files[key] for key in files if key not in ("truth", "mask", "scribbles")
                ]
                image = vqseg.read_image(*channels)
                scribbles = files["scribbles"] if painted else None
                result = vqseg.segment(image, preset, mask=files.get("mask"), scribbles=scribbles)
                label_file = output / name / f"labels-{preset}{default_extension(image)}"
                vqseg.write(result.labels, label_file)
                picture = output / f"{name}-{preset}.png"
                save_overlay(image, result.labels, picture)

                score = compare(result.labels, files["truth"]).mean_dice
                given = "scribbles" if painted else "no labels"
                title = f"{name.capitalize()} phantom, preset {preset}, {given}"
                sections.append(Section(result, image, title, f"{caption} Mean Dice {score:.3f}."))
                rows.append(
                    {"phantom": name, "preset": preset, "from": given, "mean Dice": score}
                    | {"picture": str(picture)}
                )
            write_reports(sections, output / "report.html", title="vqseg demo")
    print(f"{as_text(rows)}\n\nOpen {output / 'report.html'} to see them.")
