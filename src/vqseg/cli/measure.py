"""vqseg measure and vqseg ventricle"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common
from vqseg.core.errors import InputError

csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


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
@common.features
@common.count("--bins", "Grey levels for texture.", 2, default=32)
@csv_option
@common.as_json
def measure(
    labels: Path,
    image: tuple[Path, ...],
    spacing: list[float] | None,
    objects: bool,
    without: tuple[int, ...],
    beats: bool,
    features: tuple[str, ...],
    bins: int,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Measure each class of a label map or a mask.

    Gives area or volume, perimeter, diameters, ellipse and mean intensity.
    """
    import vqseg
    from vqseg.core.image import SpacingNote

    _require_one_format(as_csv, as_json)
    as_text = not (as_csv or as_json)
    with common.showing_progress():
        scan = vqseg.read_image(*image) if image else None
        label_map = vqseg.read_labels(labels)
        make_rows = partial(vqseg.measure, label_map, scan, spacing=spacing, without=without)
        rows = make_rows(objects=objects, beats=beats, features=features, bins=bins)
        shows_beats = as_text and rows and "state" in rows[0]
        beat_rows = make_rows(beats=True) if shows_beats else []
    notes = scan.notes if scan else ()  # whether there is a spacing is judged from the rows
    common.print_notes(note for note in notes if not isinstance(note, SpacingNote))
    if not rows and beats:
        common.print_notes([f"No class of {labels} pulses, so there are no beats."])
    elif not rows:
        other = f" outside the classes {list(without)}" if without else ""
        common.print_notes([f"{labels} is 0 everywhere{other}: there is nothing to measure."])
    elif any(key.endswith(("_px", "_px2", "_px3")) for key in rows[0]):
        common.print_notes(["No spacing is known, so sizes are in pixels. Give --spacing for mm."])
    if as_text:  # sentences would widen the table
        reasons = dict.fromkeys((row["class"], row.pop("thickness_note", None)) for row in rows)
        common.print_notes(
            f"Class {value} has no thickness. {why}" for value, why in reasons if why
        )
    _print_rows(rows, as_csv, as_json)
    if beat_rows:
        print()
        _print_rows(beat_rows)


@click.command()
@click.argument("labels", type=Path, nargs=-1, required=True)
@common.file("--second-view", "The view at right angles; once for each file.", multiple=True)
@click.option("--value", type=click.IntRange(1), metavar="N", help="The cavity's class.")
@common.spacing
@common.file("--image", "The scan, for its spacing and frame times.")
@common.file("--second-image", "The second view's scan.")
@common.file("--report", "Write a page with the long axis, the discs and the volume curve.")
@csv_option
@common.as_json
def ventricle(
    labels: tuple[Path, ...],
    second_view: tuple[Path, ...],
    report: Path | None,
    as_csv: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the left ventricle's volumes, ejection fraction and strain.

    LABELS are those of an apical view: a cine loop, or an end-diastolic and an end-systolic frame.
    """
    import vqseg

    _require_one_format(as_csv, as_json)
    with common.showing_progress():
        beats = vqseg.ventricle(labels, second_view or None, **options)
    if report:
        from vqseg.analysis.report.ventricle import write_ventricle_report

        write_ventricle_report(beats, report)
    common.print_notes(beats.notes)
    rows = list(beats)
    if len(beats) > 1 and not (as_csv or as_json):
        rows.append({"beat": "median"} | beats.medians)
    _print_rows(rows, as_csv, as_json)


def _require_one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("Found both --csv and --json; give one of them.")


def _print_rows(rows: list[dict[str, Any]], as_csv: bool = False, as_json: bool = False) -> None:
    from vqseg.io import tables

    if as_json:
        print(json.dumps(rows, indent=1))
    elif rows and as_csv:
        print(tables.as_csv(rows), end="")
    elif rows:
        print(tables.as_text(rows))
