"""vqseg segment"""

from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common


def segment(
    images: common.Images,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LABELS")],
    preset: common.Preset = None,
    classes: common.Classes = None,
    mask: common.Mask = None,
    scribbles: common.Scribbles = None,
    model: common.ModelFile = None,
    spacing: common.Spacing = None,
    seed: common.Seed = 0,
) -> None:
    """Segment one scan."""
    import vqseg

    with common.showing_progress():
        result = vqseg.segment(
            vqseg.read_image(*images), preset, classes=classes, mask=mask, scribbles=scribbles,
            model=model, spacing=common.parse_spacing(spacing), seed=seed,
        )  # fmt: skip
        vqseg.write(result.labels, output)
    common.print_notes(result.notes)
