"""vqseg measure"""

from pathlib import Path

import click

from vqseg.cli import common


@click.command()
@click.argument("labels", type=Path)
@common.file("--image", "The scan, for intensities and spacing; once a channel.", multiple=True)
@common.spacing
@click.option("--objects", is_flag=True, help="A row for each connected object.")
@click.option(
    "--without",
    type=int,
    multiple=True,
    metavar="N",
    help="A class to leave out, such as the background.",
)
@click.option("--beats", is_flag=True, help="For a loop: only a row for each beat.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@common.as_json
def measure(
    labels: Path,
    image: tuple[Path, ...],
    spacing: list[float] | None,
    objects: bool,
    without: tuple[int, ...],
    beats: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Measure each class of a label map or a mask.

    Gives area or volume, perimeter, diameters, ellipse and mean intensity.
    """
    import json
    from functools import partial

    import vqseg
    from vqseg.io import tables

    if as_csv and as_json:
        raise vqseg.InputError("Found both --csv and --json; give one of them.")
    with common.showing_progress():
        scan = vqseg.read_image(*image) if image else None
        read = vqseg.read_labels(labels)
        rows_of = partial(vqseg.measure, read, scan, spacing=spacing, without=without)
        rows = rows_of(objects=objects, beats=beats)
        shows_both = rows and "state" in rows[0] and not (as_csv or as_json)
        shown = [rows, rows_of(beats=True) if shows_both else []]
    common.print_notes(scan.notes if scan else ())
    if not rows and beats:
        common.print_notes([f"No class of {labels} pulses, so there are no beats."])
    elif not rows:
        other = f" outside the classes {list(without)}" if without else ""
        common.print_notes([f"{labels} is 0 everywhere{other}: there is nothing to measure."])
    elif any(key.endswith(("_px", "_px2", "_px3")) for key in rows[0]):
        common.print_notes(["No spacing is known, so sizes are in pixels. Give --spacing for mm."])
    if as_json:
        print(json.dumps(rows, indent=1))
    elif rows and as_csv:
        print(tables.as_csv(rows), end="")
    elif rows:
        print(*map(tables.as_text, filter(None, shown)), sep="\n\n")
