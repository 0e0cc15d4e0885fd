"""vqseg batch"""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common

MOST_NOTES = MOST_CASES = 5  # to print; the tables have them all


def _bids_filter(name: str, *options: str) -> Any:
    text = f"BIDS: only these {name}. It may be repeated."
    return click.option(*options, name, multiple=True, metavar="LIST", help=text)


@click.command()
@click.argument("cases", type=Path)
@common.folder()
@common.preset
@common.model
@common.classes
@common.spacing
@common.seed
@click.option(
    "--contrasts", metavar="LIST", help="BIDS: use just these in every scan, as in T1w,FLAIR."
)
@_bids_filter("subjects", "--subject", "--participant-label")
@_bids_filter("sessions", "--session")
@_bids_filter("runs", "--run")
@_bids_filter("acquisitions", "--acquisition")
@click.option("--morphometry", is_flag=True, help="brain: add the cortex's regions and thickness.")
@click.option("--mni", is_flag=True, help="brain: add maps in MNI space, and lesion frequency.")
@click.option("--ventricle", is_flag=True, help="Cine loops: add volumes and ejection fraction.")
@common.features
@click.option(
    "--background/--no-background",
    default=True,
    help="Whether the table has rows for the background, as it has by default.",
)
@click.option("--save-mask", is_flag=True, help="Also write each object as a 0/1 mask.")
@common.object_class
@common.jobs
@common.scheduler
def batch(cases: Path, output: Path, **options: Any) -> None:
    """Segment a whole study. A second run does only what is missing or has changed.

    CASES is a table with the columns case and image (or image_t1, image_t2, ...); a folder of
    scans; or a BIDS data set, whose results are BIDS derivatives.
    """
    import vqseg
    from vqseg.pipeline.batch.study import BEATS, REGIONS, REVIEW, VENTRICLE, VOLUMES

    def print_failure(case: str, cause: str) -> None:
        print(f"Failed: {case}: {cause}", file=sys.stderr)

    with (
        common.showing_progress(),
        warnings.catch_warnings(action="ignore", category=vqseg.CheckWarning),  # printed below
    ):
        study = vqseg.batch(cases, output, on_failure=print_failure, **options)
    common.print_notes(study.remarks)
    notes = [f"{note} ({count} of the cases)" for note, count in study.notes.most_common()]
    if len(notes) > MOST_NOTES:  # most are then about one case's own figures
        shared = sum(count > 1 for count in study.notes.values())
        notes = [*notes[: min(shared, MOST_NOTES)], "The table has each case's own notes."]
    common.print_notes(notes)
    for path in study.set_aside:
        print(f"Set aside: {path}", file=sys.stderr)
    print(
        f"{len(study.segmented)} segmented, {len(study.labels) - len(study.segmented)} up to date, "
        f"{len(study.failures)} failed."
    )
    suspects = [name for name in study.ranking if study.reasons(name)]
    if suspects:
        print(f"Check first: {', '.join(suspects[:MOST_CASES])}")
    for name in suspects[:MOST_CASES]:
        print(f"  {name}: {'; '.join(study.reasons(name))}.")
    if len(suspects) > MOST_CASES:
        print(f"  And {len(suspects) - MOST_CASES} more, in {study.table.with_name(REVIEW)}.")
    for file in VOLUMES, REGIONS, BEATS, VENTRICLE:
        name = Path(file).stem  # of the study's attribute that has the table's rows
        if getattr(study, name):
            print(f"{name.capitalize()}: {study.table.with_name(file)}")
    print(f"Table: {study.table}\nPage:  {study.page}")
    if study.failures:
        sys.exit(1)
