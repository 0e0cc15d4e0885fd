"""vqseg label"""

import sys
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
@common.contrasts
@common.spacing
@common.count("--seed", "Seed of the random numbers.", 0)
@click.option(
    "--export",
    type=click.Choice(["labels", "coco", "imagej", "nnunet"]),
    help="Open no window, and write a study's labels: with its tables, or for another tool.",
)
def label(
    images: tuple[Path, ...], output: Path | None, export: str | None, **options: Any
) -> None:
    """Label a scan, or a whole study, in a window.

    IMAGE is the scan, a file for each channel, or a saved .vqproj project; or a folder or table of
    cases, to label in turn.
    """
    from vqseg.viewer.napari import require_window, run_window
    from vqseg.viewer.opening import open_work

    if export:
        return _export_study(images, output, export, options)
    require_window()
    if not images and (output or any(options.values())):
        raise InputError("Found options but no scan. Name the scan that they are for.")
    with common.showing_progress():
        work = open_work(list(images), output, **options) if images else None
    run_window(work)


def _export_study(
    sources: tuple[Path, ...], folder: Path | None, kind: str, options: dict[str, Any]
) -> None:
    from vqseg.viewer.opening import open_work
    from vqseg.viewer.worklist import Worklist
    from vqseg.viewer.worklist.export import export, export_as, name_cases_to_check

    with common.showing_progress():
        work = open_work(list(sources), folder, **options) if sources else None
        if not isinstance(work, Worklist):
            raise InputError("--export is for a study. Name its folder or its table of cases.")
        with work:
            done = export(work) if kind == "labels" else export_as(kind, work)
    print(f"{done.summarise()} {name_cases_to_check(done.alarms)}".strip())
    for name, problem in work.problems.items():
        print(f"{name}: {problem}", file=sys.stderr)
    if work.problems:
        sys.exit(1)
