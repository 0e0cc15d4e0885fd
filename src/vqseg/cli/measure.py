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
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: common.Json = False,
) -> None:
    """Measure each class: area or volume, perimeter, diameters, mean intensity."""
    import json

    import vqseg
    from vqseg.io import tables

    if as_csv and as_json:
        raise vqseg.InputError("Found both --csv and --json; give one of them.")
    with common.showing_progress():
        scan = vqseg.read_image(*image) if image else None
        rows = vqseg.measure(labels, scan, spacing=common.parse_spacing(spacing), objects=objects)
    common.print_notes(scan.notes if scan else ())
    if not rows:
        common.print_notes([f"{labels} is 0 everywhere: there is nothing to measure."])
    elif any(key.endswith("_px") for key in rows[0]):
        common.print_notes(["No spacing is known, so sizes are in pixels. Give --spacing for mm."])
    if as_json:
        print(json.dumps(rows, indent=1))
    elif rows:
        print(tables.as_csv(rows).rstrip("\n") if as_csv else tables.as_text(rows))
