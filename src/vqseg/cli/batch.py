"""vqseg batch"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common
from vqseg.cli.train import Jobs, Scheduler

MOST_NOTES = 5  # the table has them all


def batch(
    cases: Annotated[
        Path,
        typer.Argument(
            metavar="CASES",
            help="A table with the columns case and image (or image_t1, image_t2, ...); a folder "
            "of scans; or a BIDS data set, whose results are BIDS derivatives.",
        ),
    ],
    output: common.Folder,
    preset: common.Preset = None,
    model: common.ModelFile = None,
    classes: common.Classes = None,
    spacing: common.Spacing = None,
    seed: common.Seed = 0,
    contrasts: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="BIDS: use just these in every scan, as in T1w,FLAIR."),
    ] = None,
    background: Annotated[
        bool, typer.Option(help="Whether the table has rows for the background.")
    ] = True,
    save_mask: Annotated[
        bool, typer.Option("--save-mask", help="Also write each object as a 0/1 mask.")
    ] = False,
    object_class: common.Object = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Segment a whole study. A second run does only what is missing or has changed."""
    import vqseg
    from vqseg.analysis.ranking import alarms, is_novel
    from vqseg.cohort.layout import BEATS, VOLUMES

    def print_failure(case: str, cause: str) -> None:
        print(f"Failed: {case}: {cause}", file=sys.stderr)

    with common.showing_progress():
        study = vqseg.batch(
            cases, output, preset, model=model, classes=classes,
            spacing=common.parse_spacing(spacing), seed=seed, contrasts=contrasts,
            background=background, save_mask=save_mask, object_class=object_class, jobs=jobs,
            scheduler=scheduler, on_failure=print_failure,
        )  # fmt: skip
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
        raise typer.Exit(1)
