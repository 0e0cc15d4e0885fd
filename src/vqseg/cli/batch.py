"""vqseg batch"""

import sys
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common

MOST_NOTES = 5  # the table has them all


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
    from vqseg.analysis.quality import alarms, is_novel
    from vqseg.pipeline.batch.layout import BEATS, VOLUMES

    def print_failure(case: str, cause: str) -> None:
        print(f"Failed: {case}: {cause}", file=sys.stderr)

    with common.showing_progress():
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
        f"{len(study.failures)} failed; {len(study.outliers)} unlike the rest."
    )
    if any(study.checks.values()):
        novel = sum(map(is_novel, study.checks.values()))
        unlike = f" ({novel} unlike the training set)" if novel else ""
        print(f"Check first: {', '.join(study.ranking[:5])}{unlike}")
    for name in [name for name in study.ranking[:5] if alarms(study.checks[name])]:
        print(f"  {name}: {'; '.join(alarms(study.checks[name]))}.")
    if study.volumes:
        print(f"Volumes: {study.table.with_name(VOLUMES)}")
    if study.beats:
        print(f"Beats: {study.table.with_name(BEATS)}")
    print(f"Table: {study.table}\nPage:  {study.page}")
    if study.failures:
        sys.exit(1)
