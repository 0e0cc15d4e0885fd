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
            help="The scan, a file for each channel, or a saved .vqproj project.",
        ),
    ] = None,
    preset: common.Preset = None,
    mask: common.Mask = None,
    scribbles: common.Scribbles = None,
    model: common.ModelFile = None,
    spacing: common.Spacing = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="Random seed.")] = None,
) -> None:
    """Paint strokes or assign prototypes in a window."""
    from vqseg.viewer.opening import open_session, require_window, run_window

    require_window()
    options = {"mask": mask, "model": model, "spacing": common.parse_spacing(spacing), "seed": seed}
    if not images and (preset or scribbles or any(options.values())):
        raise InputError("Found options but no scan. Name the scan that they are for.")
    run_window(open_session(images, preset, scribbles, **options) if images else None)
