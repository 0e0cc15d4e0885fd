"""vqseg measure"""

from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common


def measure(
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A label map or a mask.")],
    image: Annotated[
        list[Path] | None,
        typer.Option(metavar="F", help="The scan, for intensities and spacing; once a channel."),
    ] = None,
    spacing: common.Spacing = None,
    objects: Annotated[
        bool, typer.Option("--objects", help="A row for each connected object.")
    ] = False,
    without: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="A class to leave out, such as the background."),
    ] = None,
    beats: Annotated[
        bool, typer.Option("--beats", help="For a loop: only a row for each beat.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: common.Json = False,
) -> None:
    """Measure each class: area or volume, perimeter, diameters, ellipse, mean intensity."""
    import json
    from functools import partial

    import vqseg
    from vqseg.io import tables

    if as_csv and as_json:
        raise vqseg.InputError("Found both --csv and --json; give one of them.")
    with common.showing_progress():
        scan = vqseg.read_image(*image) if image else None
        rows_of = partial(
            vqseg.measure, vqseg.read_labels(labels), scan,
            spacing=common.parse_spacing(spacing), without=without,
        )  # fmt: skip
        rows = rows_of(objects=objects, beats=beats)
        shows_both = rows and "state" in rows[0] and not (as_csv or as_json)
        shown = [rows, rows_of(beats=True) if shows_both else []]
    common.print_notes(scan.notes if scan else ())
    if not rows and beats:
        common.print_notes([f"No class of {labels} pulses, so there are no beats."])
    elif not rows:
        other = f" outside the classes {without}" if without else ""
        common.print_notes([f"{labels} is 0 everywhere{other}: there is nothing to measure."])
    elif any(key.endswith(("_px", "_px2", "_px3")) for key in rows[0]):
        common.print_notes(["No spacing is known, so sizes are in pixels. Give --spacing for mm."])
    if as_json:
        print(json.dumps(rows, indent=1))
    elif rows and as_csv:
        print(tables.as_csv(rows), end="")
    elif rows:
        print(*map(tables.as_text, filter(None, shown)), sep="\n\n")
