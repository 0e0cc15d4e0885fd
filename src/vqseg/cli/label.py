"""vqseg label"""

from pathlib import Path
from typing import Any

import click

from vqseg.cli import common
from vqseg.core.errors import InputError


@click.command()
@click.argument("images", type=Path, nargs=-1, metavar="[IMAGE]...")
@common.output("Keep the work on several cases here instead.", "DIR", required=False)
@common.preset
@common.mask
@common.scribbles
@common.model
@common.spacing
@common.count("--seed", "Seed of the random numbers.", 0)
def label(images: tuple[Path, ...], output: Path | None, **options: Any) -> None:
    """Label a scan, or a whole study, in a window.

    IMAGE is the scan, a file for each channel, or a saved .vqproj project; or a folder or table of
    cases, to label in turn.
    """
    from vqseg.viewer.napari import require_window, run_window
    from vqseg.viewer.opening import open_work

    require_window()
    if not images and (output or any(options.values())):
        raise InputError("Found options but no scan. Name the scan that they are for.")
    with common.showing_progress():
        work = open_work(list(images), output, **options) if images else None
    run_window(work)
