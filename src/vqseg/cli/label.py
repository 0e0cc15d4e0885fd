"""vqseg label"""

from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common
from vqseg.errors import InputError


def label(
    images: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="IMAGE...",
            help="The scan, a file for each channel, or a saved .vqproj project; or a folder or "
            "table of cases, to label in turn.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Keep the work on several cases here instead."
        ),
    ] = None,
    preset: common.Preset = None,
    mask: common.Mask = None,
    scribbles: common.Scribbles = None,
    model: common.ModelFile = None,
    spacing: common.Spacing = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="Random seed.")] = None,
) -> None:
    """Label a scan, or a whole study, in a window."""
    from vqseg.viewer.launch import require_window, run_window
    from vqseg.viewer.opening import open_work

    require_window()
    options = {"preset": preset, "mask": mask, "scribbles": scribbles, "model": model}
    numbers = {"spacing": common.parse_spacing(spacing), "seed": seed}
    if not images and (output or any((options | numbers).values())):
        raise InputError("Found options but no scan. Name the scan that they are for.")
    with common.showing_progress():
        work = open_work(images, output, **options, **numbers) if images else None
    run_window(work)
